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
            // Halves are added, which gives the same for any rotation of the lanes.
            let levels = self.field.parts().ilog2()..lanes().ilog2();
            return levels
                .rev()
                .fold(state[0], |sum, level| sum + sum.shuffle(sum, |lane| lane ^ 1 << level));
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
    /// To load vectors that are aligned in memory: how many parts before the range one starts. No result depends on
    /// that number.
    pub skew: Option<Int>,
}

impl Walk<'_> {
    /// What is known of a range of parts.
    pub fn over(&self, (start, end): (Int, Int)) -> Vec<Lanes> {
        let nothing = self.reduction.start();
        if self.reduction.is_search() {
            let is_long = (start + lanes() * SEARCHED_VECTORS - 1).less(end);
            let state = provided(is_long, &nothing, || self.search((start, end)));
            return provided(state[0].less(0).any(), &state, || {
                self.singly((start, end), &nothing)
            });
        }
        let block = lanes() * self.copies;
        let whole = start + (end - start).max(0) / block * block;
        let is_long = start.less(whole);
        let summed = if self.skew.is_some() { is_long.choose(end, start) } else { whole };
        self.singly((summed, end), &provided(is_long, &nothing, || self.sum((start, summed))))
    }

    /// The same for the first few `parts`, with no loop.
    pub fn written_out(&self, parts: usize) -> Vec<Lanes> {
        let mut state = self.reduction.start();
        for at in (0..parts).step_by(lanes()) {
            let mask = Some(Lanes::between(0, parts - at));
            self.absorb(Piece { at: at.into(), mask, copy: 0 }, &mut state);
        }
        state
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

    fn pieces(at: Int, count: usize) -> impl DoubleEndedIterator<Item = Piece> {
        (0..count).map(move |copy| Piece { at: at + copy * lanes(), mask: None, copy })
    }

    /// The range holds a block, and only whole ones unless there is a skew. Its parts are dealt in turn to the lanes of all the
    /// sums. The skew only rotates that ring, which the joining of halves does not notice.
    fn sum(&self, (start, end): (Int, Int)) -> Vec<Lanes> {
        let Reduction { measure, field, .. } = self.reduction;
        let each =
            if matches!(measure, Measure::Dot | Measure::ConjugateDot) { field.parts() } else { 1 };
        let add = |piece: Piece, sums: &mut [Lanes]| match each {
            1 => self.absorb(piece, sums),
            _ => (self.load)(0, piece).add_by_parts((self.load)(1, piece), sums, None),
        };
        let (mut sums, mut start) = (self.reduction.start().repeat(self.copies * each), start);
        if let Some(skew) = self.skew {
            let mask = Some(Lanes::between(skew, lanes()));
            add(Piece { at: start - skew, mask, copy: 0 }, &mut sums[(self.copies - 1) * each..]);
            start = start - skew + lanes();
        }
        let block = lanes() * self.copies;
        let whole = start + (end - start) / block * block;
        sums = fold((start, whole), block, &sums, |at, mut sums| {
            Self::pieces(at, self.copies)
                .zip(sums.chunks_mut(each))
                .for_each(|(piece, sums)| add(piece, sums));
            sums
        });
        let indices = Lanes::indices(sums[0].signed().dtype);
        let rest = Lanes::splat(indices.dtype, end - whole);
        for (piece, sums) in Self::pieces(whole, self.copies)
            .zip(sums.chunks_mut(each))
            .filter(|_| self.skew.is_some())
        {
            let mask = Some((indices + (piece.copy * lanes()) as i64).less(rest));
            add(Piece { mask, ..piece }, sums);
        }
        while sums.len() > each {
            let later = sums.split_off(sums.len() / 2);
            sums = sums.into_iter().zip(later).map(|(a, b)| a + b).collect();
        }
        vec![Lanes::join_parts(&sums, measure == Measure::ConjugateDot)]
    }

    /// Finds the first block that has the best element, and then the element. The range holds a block, and the first
    /// and the last may overlap others. If there is a NaN, some lane's rank is negative, and the rest means nothing.
    fn search(&self, (start, end): (Int, Int)) -> Vec<Lanes> {
        let (is_least, block) =
            (self.reduction.measure == Measure::Least, lanes() * SEARCHED_VECTORS);
        let zero = Lanes::zero(self.reduction.field.real());
        let (integers, nowhere) = (zero.signed().dtype, i64::from(i32::MAX));
        let beats = |a: Lanes, b: Lanes| if is_least { a.less(b) } else { a.greater(b) };
        // As integers, NaNs are above all numbers. Every instruction set has a maximum of 32 bits.
        let keeps_nans = !is_least && integers.bytes() == 4;
        let pick = |a: Lanes, b: Lanes| match keeps_nans {
            true => a.signed().max(b.signed()).read_as(a.dtype),
            false => beats(a, b).select(a, b),
        };
        let worst = if is_least { f64::INFINITY.beside(zero) } else { zero };
        // A comparison of floats overlooks a NaN, but a sum of magnitudes is one only if a term is.
        let carried = [worst, Lanes::splat(integers, start), zero];
        let found = fold(
            (self.skew.map_or(start, |skew| start - skew), end),
            block,
            &carried,
            |at, found| {
                let at = self.skew.map_or(at, |_| at.max(start)).min(end - block);
                let magnitudes = self.magnitudes(at);
                let extreme = in_pairs(magnitudes.clone(), pick);
                vec![
                    pick(extreme, found[0]),
                    beats(extreme, found[0]).select(Lanes::splat(integers, at), found[1]),
                    found[2]
                        + if keeps_nans { extreme } else { in_pairs(magnitudes, |a, b| a + b) },
                ]
            },
        );
        let best = (0..lanes().ilog2())
            .fold(found[0], |best, level| pick(best.shuffle(best, |lane| lane ^ 1 << level), best));
        let at = found[0].equal(best).select(found[1], nowhere).reduce(Combiner::Min).first();
        let at = at.min(end - block);
        let positions = Self::pieces(at, SEARCHED_VECTORS).rev().fold(
            nowhere.beside(found[1]),
            |later, piece| {
                let own = Lanes::indices(integers)
                    + Lanes::splat(integers, at)
                    + (piece.copy * lanes()) as i64;
                (self.load)(0, piece).magnitude().equal(best).select(own, later)
            },
        );
        vec![found[2].equal(found[2]).select(rank(best, is_least), -1), positions]
    }

    /// Those of a block's elements, in any order.
    fn magnitudes(&self, at: Int) -> Vec<Lanes> {
        let parts: Vec<_> =
            Self::pieces(at, SEARCHED_VECTORS).map(|piece| (self.load)(0, piece).abs()).collect();
        let join = |pair: &[Lanes]| pair[0].read_as(pair[0].dtype).add_neighbours(pair[1]);
        if parts[0].is_complex { parts.chunks(2).map(join).collect() } else { parts }
    }
}

/// Buffers: two vectors, and two parts of the field for the sum, or for the rank and the position in parts.
/// Arguments: the length, both steps in elements, the first vector's address in elements, and the factor.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Reduce {
    pub reduction: Reduction,
    pub is_strided: bool,
    /// Whether the loads of the first vector are aligned.
    pub aligns: bool,
    /// The most lanes that are of use. A strided vector takes four.
    pub lanes: u8,
}

impl Recipe for Reduce {
    fn write(self, target: Target) -> Kernel {
        let Self { reduction, is_strided, aligns, lanes } = self;
        let Reduction { measure, element, field } = reduction;
        write_within(target, field, lanes, || {
            let (vectors, out) = ([element; 2].map(buffer), buffer(field.real()));
            let ([length, steps @ .., address], parts) = (arguments::<4>(), element.parts());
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
                skew: aligns.then(|| (address * parts) & (super::lanes() - 1)),
            };
            let state = walk.over((0.into(), length * parts));
            out.store(reduction.finish(&state), Some(Lanes::between(0, 2)));
        })
    }
}
