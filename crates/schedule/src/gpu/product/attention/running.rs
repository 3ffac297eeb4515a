//! A softmax that takes its logits a step at a time. A thread has two rows, whose vectors alternate.

use std::f64::consts::LOG2_E;

use seamweld_kernel::{Binary, Combiner, Comparison, DType, Scalar, Unary, Vector};

use super::softmax::Softmax;
use super::{F32, constant, unless_empty};
use crate::tile::{Chunk, Tile};

/// The threads that share a row, and how far apart they are.
const SHARERS: (i64, i64) = (4, 1);

/// Vectors that are still to be multiplied by `unit`, which is above zero and the same in every lane.
#[derive(Clone)]
pub(super) struct Logits {
    pub vectors: Vec<Vector>,
    pub unit: Vector,
}

/// What a thread knows of its rows.
pub(super) struct Running {
    maxima: [Vector; 2],
    /// Only this thread's share of the exponentials.
    totals: [Vector; 2],
    /// The exponentials times the values.
    pub sums: Vec<Vector>,
}

impl Logits {
    pub fn replaced_if(
        &self,
        tile: &mut Tile,
        condition: Scalar,
        other: impl FnOnce(&mut Tile) -> Self,
    ) -> Self {
        if tile.builder.known(condition) == Some(0) {
            return self.clone();
        }
        tile.builder.begin_if(condition, &[&self.vectors[..], &[self.unit]].concat());
        let other = tile.scoped(other);
        let mut vectors = tile.builder.end_if(&[other.vectors, vec![other.unit]].concat());
        let unit = vectors.pop().expect("it came last");
        Self { vectors, unit: tile.first_everywhere(unit) }
    }

    /// With each row's shift taken off.
    fn shifted(&self, tile: &mut Tile, shifts: [Vector; 2]) -> Self {
        let shift = |(index, vector): (usize, &Vector)| {
            let logits = tile.builder.binary(Binary::Mul, F32, *vector, self.unit);
            tile.builder.binary(Binary::Sub, F32, logits, shifts[index % 2])
        };
        Self {
            vectors: self.vectors.iter().enumerate().map(shift).collect(),
            unit: constant(tile, 1.0),
        }
    }

    /// `exp(logits - shifts)` to about 16 bits, in two instructions each. That would lose too much of a large
    /// shift, which is therefore taken off first.
    fn quick_exponentials(&self, tile: &mut Tile, shifts: [Vector; 2]) -> Vec<Vector> {
        let (limit, zero, base) = (constant(tile, 64.0), tile.zero(F32), constant(tile, LOG2_E));
        let builder = &mut tile.builder;
        let [upper, lower] = shifts.map(|shift| builder.unary(Unary::Abs, F32, shift));
        let largest = builder.binary(Binary::Max, F32, upper, lower);
        let is_small = builder.compare(Comparison::Less, F32, largest, limit);
        let is_large = builder.unary(Unary::Not, DType::Bool, is_small);
        let is_large = builder.any(is_large);
        let logits = self.replaced_if(tile, is_large, |tile| self.shifted(tile, shifts));
        let builder = &mut tile.builder;
        let factor = builder.binary(Binary::Mul, F32, logits.unit, base);
        let offsets = shifts.map(|shift| {
            let left = builder.select(is_small, shift, zero);
            let left = builder.unary(Unary::Neg, F32, left);
            builder.binary(Binary::Mul, F32, left, base)
        });
        let exponential = |(index, vector): (usize, &Vector)| {
            let exponent = builder.multiply_add(F32, *vector, factor, offsets[index % 2]);
            builder.exp2(exponent)
        };
        logits.vectors.iter().enumerate().map(exponential).collect()
    }
}

/// This thread's vectors of one row, combined.
fn combine(tile: &mut Tile, combiner: Combiner, vectors: &[Vector], half: usize) -> Vector {
    let own = vectors.iter().copied().skip(half).step_by(2);
    let all = own.reduce(|a, b| tile.builder.binary(combiner.binary(), F32, a, b));
    tile.across_lanes(combiner, F32, all.expect("a row has logits"))
}

impl Running {
    pub fn start(tile: &mut Tile, sums: Vec<Vector>) -> Self {
        Self { maxima: [constant(tile, f64::NEG_INFINITY); 2], totals: [tile.zero(F32); 2], sums }
    }

    /// What a loop carries.
    pub fn vectors(&self) -> Vec<Vector> {
        [&self.maxima[..], &self.totals, &self.sums].concat()
    }

    pub fn of(tile: &mut Tile, vectors: &[Vector]) -> Self {
        let [maxima, totals] =
            [[0, 1], [2, 3]].map(|pair| pair.map(|index| tile.first_everywhere(vectors[index])));
        Self { maxima, totals, sums: vectors[4..].to_vec() }
    }

    /// The exponentials of `logits`, with the sums brought to the same scale.
    pub fn update(&mut self, tile: &mut Tile, logits: Logits, will_round: bool) -> Vec<Vector> {
        let earlier = self.maxima;
        let shifts = [0, 1].map(|half| {
            let own = combine(tile, Combiner::Max, &logits.vectors, half);
            let highest = tile.across_threads(Combiner::Max, F32, own, SHARERS);
            let highest = tile.builder.binary(Binary::Mul, F32, highest, logits.unit);
            self.maxima[half] = tile.builder.binary(Binary::Max, F32, earlier[half], highest);
            unless_empty(tile, self.maxima[half], self.maxima[half], 0.0)
        });
        let exponentials = if will_round {
            logits.quick_exponentials(tile, shifts)
        } else {
            let shifted = logits.shifted(tile, shifts).vectors.into_iter();
            shifted.map(|vector| tile.builder.unary(Unary::Exp, F32, vector)).collect()
        };
        for half in [0, 1] {
            let (added, builder) =
                (combine(tile, Combiner::Sum, &exponentials, half), &mut tile.builder);
            let growth = builder.binary(Binary::Sub, F32, earlier[half], shifts[half]);
            let decay = builder.unary(Unary::Exp, F32, growth);
            self.totals[half] = builder.multiply_add(F32, self.totals[half], decay, added);
            for sum in self.sums.iter_mut().skip(half).step_by(2) {
                *sum = builder.binary(Binary::Mul, F32, *sum, decay);
            }
        }
        exponentials
    }

    /// The sums as `softmax` weighs them. `bind` binds one of the two rows.
    pub fn results(
        mut self,
        tile: &mut Tile,
        softmax: &Softmax,
        bind: impl Fn(&mut Tile, usize) -> Chunk,
    ) -> Vec<Vector> {
        for half in [0, 1] {
            let total = tile.across_threads(Combiner::Sum, F32, self.totals[half], SHARERS);
            let sums = self.sums.iter_mut().skip(half).step_by(2);
            tile.scoped(|tile| {
                let chunk = bind(tile, half);
                softmax.normalise(tile, [self.maxima[half], total], chunk, sums);
            });
        }
        self.sums
    }
}
