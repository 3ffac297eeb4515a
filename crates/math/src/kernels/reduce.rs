//! Sums and searches over a vector, or over two.

use seamweld_kernel::{Builder, Combiner, Kernel, Target};

use super::{Beside, Int, Lanes, Piece, Recipe, along, arguments, buffer, fold, write};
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
pub fn better(a: &[Lanes], b: &[Lanes]) -> Vec<Lanes> {
    let wins = a[0].greater(b[0]) | (a[0].equal(b[0]) & a[1].less(b[1]));
    vec![wins.select(a[0], b[0]), wins.select(a[1], b[1])]
}

/// The highest rank of all the lanes and its first position, in every lane.
pub fn best_of_lanes(state: &[Lanes]) -> [Lanes; 2] {
    let highest = state[0].reduce(Combiner::Max);
    [highest, highest.equal(state[0]).select(state[1], i64::from(i32::MAX)).reduce(Combiner::Min)]
}

/// Buffers: two vectors, and two parts of the field for the sum, or for the rank and the position in parts.
/// Arguments: the length, both steps and the factor.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Reduce {
    pub reduction: Reduction,
    pub is_strided: bool,
}

impl Recipe for Reduce {
    fn write(self, target: Target) -> Kernel {
        let Self { reduction, is_strided } = self;
        let Reduction { element, field, .. } = reduction;
        let width = if is_strided { 4 } else { target.vector_bytes / field.real().bytes() };
        write(Builder::for_target(width, target), || {
            let (vectors, out) = ([element; 2].map(buffer), buffer(field.real()));
            let ([length, steps @ ..], parts) = (arguments::<3>(), element.parts());
            let (factor, start) = (Lanes::argument(field.real()), reduction.start());
            let integers = start[0].signed().dtype;
            let absorb = |piece: Piece, indices: [Int; 2], state: &mut [Lanes]| {
                let positions = Lanes::indices(integers) + Lanes::splat(integers, piece.at);
                let load = |side: usize| (vectors[side] + indices[side]).load(piece.mask);
                reduction.absorb(state, load, (positions, piece.mask), factor);
            };
            let states = if is_strided {
                fold((0, length), 1, &start, |index, mut state| {
                    let piece =
                        Piece { at: index * parts, mask: Some(Lanes::between(0, parts)), copy: 0 };
                    absorb(piece, steps.map(|step| index * step), &mut state);
                    state
                })
            } else {
                // A dot waits for its two loads, and a search has two chains of its own.
                let is_dot = matches!(reduction.measure, Measure::Dot | Measure::ConjugateDot);
                let unroll = if is_dot && !element.is_complex() {
                    4
                } else {
                    target.vector_registers / 4 / start.len()
                };
                along((0.into(), length * parts), unroll, &start.repeat(unroll), |piece, states| {
                    absorb(piece, [piece.at; 2], &mut states[piece.copy * start.len()..]);
                })
            };
            let mut states: Vec<_> = states.chunks(start.len()).map(<[_]>::to_vec).collect();
            while states.len() > 1 {
                states = states.chunks(2).map(|pair| reduction.merge(&pair[0], &pair[1])).collect();
            }
            out.store(reduction.finish(&states[0]), Some(Lanes::between(0, 2)));
        })
    }
}
