//! Sums and searches over a vector, or over two.

use seamweld_kernel::{Combiner, Kernel, Target};

use super::{
    Beside, Int, Lanes, Piece, Recipe, arguments, buffer, fold, in_pairs, lanes, provided,
    write_within,
};
use crate::Element;

/// What a vector is reduced to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Measure {
    Dot,
    /// With the first vector conjugated.
    ConjugateDot,
    /// The sum of the absolute values of all parts.
    Magnitudes,
    Squares,
    /// Of the elements times a factor.
    ScaledSquares,
    /// The position of the first NaN, or else of the first element of the greatest magnitude.
    Greatest,
    /// The position of the first NaN, or else of the first element of the least magnitude.
    Least,
}

/// The arithmetic of a reduction, on any device.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Reduction {
    pub measure: Measure,
    pub element: Element,
    /// The type that it computes in.
    pub field: Element,
}

impl Reduction {
    #[inline]
    pub fn is_search(self) -> bool {
        matches!(self.measure, Measure::Greatest | Measure::Least)
    }

    /// What is known of no elements: a sum, or a [`rank`] and a position.
    pub fn start(self) -> Vec<Lanes> {
        let zero = Lanes::zero(self.field);
        if self.is_search() { vec![zero.signed() - 1, zero.signed()] } else { vec![zero] }
    }

    /// Takes in the elements that `load` gives of each vector, which are at `positions`.
    pub fn absorb(
        self,
        state: &mut [Lanes],
        load: impl Fn(usize) -> Lanes,
        (positions, mask): (Lanes, Option<Lanes>),
        factor: Lanes,
    ) {
        let (dtype, x) = (self.field.dtype(), load(0).cast(self.field.dtype()));
        let square = |x: Lanes| x.mul_add(x.read_as(dtype), state[0]);
        state[0] = match self.measure {
            Measure::Dot | Measure::ConjugateDot => {
                let x = x.conj_if(self.measure == Measure::ConjugateDot);
                x.mul_add(load(1).cast(dtype), state[0])
            }
            Measure::Magnitudes => state[0] + x.abs(),
            Measure::Squares => square(x),
            Measure::ScaledSquares => square(x * factor),
            Measure::Greatest | Measure::Least => {
                let rank = rank(x, self.measure == Measure::Least).within(mask, -1);
                return keep_higher(state, rank, positions);
            }
        };
    }

    /// Joins the lanes. The first two then hold the sum, or the rank and the position.
    pub fn finish(self, state: &[Lanes]) -> Lanes {
        if !self.is_search() {
            return Lanes::sum_each(state);
        }
        let [rank, position] = best_of_lanes(state);
        Lanes::complex(rank, position)
    }

    /// Joins what is known of two sets of elements.
    #[cfg(feature = "cuda")]
    pub fn merge(self, a: &[Lanes], b: &[Lanes]) -> Vec<Lanes> {
        if self.is_search() { better(a, b) } else { vec![a[0] + b[0]] }
    }
}

/// An integer that orders elements by magnitude, or the reverse, with every NaN above them all.
pub fn rank(x: Lanes, is_reversed: bool) -> Lanes {
    let (magnitude, bits) = (x.magnitude(), x.magnitude().abs().signed());
    let infinity = f64::INFINITY.beside(magnitude).signed();
    let rank = bits.min(infinity + 1);
    if is_reversed { rank.greater(infinity).select(rank, infinity - rank) } else { rank }
}

/// Updates a rank and its position with a later candidate.
pub fn keep_higher(state: &mut [Lanes], rank: Lanes, positions: Lanes) {
    let is_higher = rank.greater(state[0]);
    (state[0], state[1]) =
        (is_higher.select(rank, state[0]), is_higher.select(positions, state[1]));
}

/// The higher of two ranks with its position, or the earlier of equals.
#[cfg(feature = "cuda")]
pub fn better(a: &[Lanes], b: &[Lanes]) -> Vec<Lanes> {
    let wins = a[0].greater(b[0]) | (a[0].equal(b[0]) & a[1].less(b[1]));
    vec![wins.select(a[0], b[0]), wins.select(a[1], b[1])]
}

/// The highest rank of all the lanes and its first position, in every lane.
pub fn best_of_lanes(state: &[Lanes]) -> [Lanes; 2] {
    let highest = state[0].reduce(Combiner::Max);
    [highest, highest.equal(state[0]).select(state[1], i64::from(i32::MAX)).reduce(Combiner::Min)]
}

/// How many vectors a search takes at once.
const SEARCHED_VECTORS: usize = 8;

/// A reduction on a CPU.
pub struct Walk<'a> {
    pub reduction: Reduction,
    /// Gives a piece of the first or the second vector.
    pub load: &'a dyn Fn(usize, Piece) -> Lanes,
    /// Whether a piece with a mask can only be one element.
    pub is_strided: bool,
    pub factor: Lanes,
    /// How many sums hide the latency of one.
    pub copies: usize,
}

impl Walk<'_> {
    /// What is known of a range of parts.
    pub fn over(&self, (start, end): (Int, Int)) -> Vec<Lanes> {
        let is_search = self.reduction.is_search();
        let block = lanes() * if is_search { SEARCHED_VECTORS } else { self.copies };
        let whole = start + (end - start).max(0) / block * block;
        let state = provided(start.less(whole), &self.reduction.start(), || {
            if is_search { self.search((start, whole)) } else { self.sum((start, whole)) }
        });
        self.singly((whole, end), &state)
    }

    fn absorb(&self, piece: Piece, state: &mut [Lanes]) {
        let integers = state[0].signed().dtype;
        let positions = Lanes::indices(integers) + Lanes::splat(integers, piece.at);
        self.reduction.absorb(
            state,
            |side| (self.load)(side, piece),
            (positions, piece.mask),
            self.factor,
        );
    }

    fn singly(&self, (start, end): (Int, Int), state: &[Lanes]) -> Vec<Lanes> {
        let parts = self.reduction.element.parts();
        fold((start, end), if self.is_strided { parts } else { lanes() }, state, |at, mut state| {
            let mask =
                Some(Lanes::between(0, if self.is_strided { parts.into() } else { end - at }));
            self.absorb(Piece { at, mask, copy: 0 }, &mut state);
            state
        })
    }

    fn pieces(at: Int, count: usize) -> impl Iterator<Item = Piece> {
        (0..count).map(move |copy| Piece { at: at + copy * lanes(), mask: None, copy })
    }

    fn sum(&self, range: (Int, Int)) -> Vec<Lanes> {
        let Reduction { measure, field, .. } = self.reduction;
        let each =
            if matches!(measure, Measure::Dot | Measure::ConjugateDot) { field.parts() } else { 1 };
        let zeros = self.reduction.start().repeat(self.copies * each);
        let sums = fold(range, lanes() * self.copies, &zeros, |at, mut sums| {
            for (piece, sums) in Self::pieces(at, self.copies).zip(sums.chunks_mut(each)) {
                match each {
                    1 => self.absorb(piece, sums),
                    _ => (self.load)(0, piece).add_by_parts((self.load)(1, piece), sums, None),
                }
            }
            sums
        });
        let joined =
            sums.chunks(each).map(|sums| Lanes::join_parts(sums, measure == Measure::ConjugateDot));
        vec![in_pairs(joined.collect(), |a, b| a + b)]
    }

    /// Finds the first block that has the best element, and then the element.
    fn search(&self, range: (Int, Int)) -> Vec<Lanes> {
        let (is_least, block) =
            (self.reduction.measure == Measure::Least, lanes() * SEARCHED_VECTORS);
        let best = fold(range, block, &self.reduction.start(), |at, mut best| {
            let (integers, zero) = (best[0].dtype, Lanes::zero(self.reduction.field.real()));
            // As integers, NaNs are above infinity. With this added, they wrap around to below all numbers.
            let most = i64::MAX >> (64 - 8 * integers.bytes());
            let shift = if is_least {
                most.beside(best[0]) - f64::INFINITY.beside(zero).signed()
            } else {
                zero.signed()
            };
            let key = |piece| (self.load)(0, piece).magnitude().signed() + shift;
            let keys = Self::pieces(at, SEARCHED_VECTORS).map(key).collect();
            let extreme = in_pairs(keys, |a, b| if is_least { a.min(b) } else { a.max(b) }) - shift;
            keep_higher(
                &mut best,
                rank(extreme.read_as(zero.dtype), is_least),
                Lanes::splat(integers, at),
            );
            best
        });
        let start = best_of_lanes(&best)[1].first();
        self.singly((start, start + block), &self.reduction.start())
    }
}

/// Buffers: two vectors, and two parts of the field for the sum, or for the rank and the position in parts.
/// Arguments: the length, both steps in elements, and the factor.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Reduce {
    pub reduction: Reduction,
    pub is_strided: bool,
    /// Whether the vector has only a few elements.
    pub is_short: bool,
    /// The most lanes that are of use. Fewer are sooner joined, and a strided vector takes four.
    pub lanes: u8,
}

impl Recipe for Reduce {
    fn write(self, target: Target) -> Kernel {
        let Self { reduction, is_strided, is_short, lanes } = self;
        let Reduction { measure, element, field } = reduction;
        write_within(target, field, lanes, || {
            let (vectors, out) = ([element; 2].map(buffer), buffer(field.real()));
            let ([length, steps @ ..], parts) = (arguments::<3>(), element.parts());
            let load = |side: usize, piece: Piece| match (is_strided, piece.mask) {
                (false, mask) => vectors[side].at(piece.at).load(mask),
                (true, None) => {
                    (vectors[side] + piece.at * steps[side]).gather(steps[side] * parts)
                }
                (true, mask) => vectors[side].at(piece.at * steps[side]).load(mask),
            };
            // A dot waits for its two loads.
            let is_dot = matches!(measure, Measure::Dot | Measure::ConjugateDot);
            let copies = if is_dot || is_strided { 4 } else { 8 };
            let walk = Walk {
                reduction,
                load: &load,
                is_strided,
                factor: Lanes::argument(field.real()),
                copies,
            };
            let range = (0.into(), length * parts);
            let state =
                if is_short { walk.singly(range, &reduction.start()) } else { walk.over(range) };
            out.store(reduction.finish(&state), Some(Lanes::between(0, 2)));
        })
    }
}
