//! Operations that move data between lanes.

use super::lanes::lane_type;
use super::{Builder, Scalar, Vector};
use crate::ir::{Kind, MAX_LANES, Op};
use crate::{Combiner, DType, Unary, semantics};

impl Builder {
    /// Lane 0 of a vector of integers.
    pub fn first_lane(&mut self, dtype: DType, vector: Vector) -> Scalar {
        assert!(dtype.is_integer(), "scalars are integers");
        let dtype = if dtype == DType::U64 { DType::I64 } else { lane_type(dtype) };
        match self.known_bits(vector) {
            Some(bits) => self.int(semantics::extend(dtype, bits)),
            None => Scalar(self.pure(Op::FirstLane(dtype), Kind::Scalar, &[vector.0])),
        }
    }

    /// The condition that some lane of `mask` is set.
    pub fn any(&mut self, mask: Vector) -> Scalar {
        match self.known_bits(mask) {
            Some(bits) => self.int((bits != 0).into()),
            None => Scalar(self.pure(Op::Any, Kind::Scalar, &[mask.0])),
        }
    }

    /// Lane `i` is `(a ++ b)[pattern[i]]`. Not for masks.
    pub fn shuffle(&mut self, a: Vector, b: Vector, pattern: &[u8]) -> Vector {
        assert_eq!(pattern.len(), self.lanes, "a pattern names a source for each lane");
        self.shuffle_by(a, b, |lane| pattern[lane].into())
    }

    pub(super) fn shuffle_by(
        &mut self,
        a: Vector,
        b: Vector,
        source: impl Fn(usize) -> usize,
    ) -> Vector {
        let lanes = self.lanes;
        assert!(self.kind(a) != Kind::Mask, "masks cannot be shuffled");
        assert!((0..lanes).all(|lane| source(lane) < 2 * lanes), "a pattern is out of range");
        let a = if (0..lanes).all(|lane| source(lane) >= lanes) { b } else { a };
        let b = if (0..lanes).all(|lane| source(lane) < lanes) { a } else { b };
        let sources = if a == b { lanes } else { 2 * lanes };
        let mut pattern = [0; MAX_LANES];
        (0..lanes).for_each(|lane| pattern[lane] = (source(lane) & (sources - 1)) as u8);
        let is_identity = (0..lanes).all(|lane| usize::from(pattern[lane]) == lane);
        if is_identity || a == b && self.known_bits(a).is_some() {
            return a;
        }
        Vector(self.pure(Op::Shuffle(pattern), self.kind(a), &[a.0, b.0]))
    }

    /// All lanes combined, in every lane. Lane `i` meets lane `i + lanes / 2` first.
    pub fn reduce_lanes(&mut self, combiner: Combiner, dtype: DType, mut vector: Vector) -> Vector {
        if dtype == DType::Bool {
            if matches!(combiner, Combiner::Min | Combiner::Product) {
                let unset = self.unary(Unary::Not, dtype, vector);
                let any_unset = self.reduce_lanes(Combiner::Max, dtype, unset);
                return self.unary(Unary::Not, dtype, any_unset);
            }
            let any = self.any(vector);
            return self.splat(dtype, any);
        }
        for level in (0..self.lanes.ilog2()).rev() {
            let partners = self.shuffle_by(vector, vector, |lane| lane ^ (1 << level));
            vector = self.binary(combiner.binary(), dtype, partners, vector);
        }
        vector
    }

    /// The columns of a square of `lanes` rows. Not for masks.
    pub fn transpose(&mut self, rows: &[Vector]) -> Vec<Vector> {
        let lanes = self.lanes;
        assert_eq!(rows.len(), lanes, "only a square can be transposed");
        let block = lanes.min(if self.kind(rows[0]) == Kind::Bits64 { 2 } else { 4 });
        let mut rows = rows.to_vec();
        // Each round parts the even units of two rows from the odd ones: first elements within 128-bit
        // blocks, then whole blocks. Vector units do both in one instruction, with no index table.
        for distance in (0..lanes.ilog2()).map(|level| 1 << level) {
            let (unit, group) = if distance < block { (1, block) } else { (block, lanes) };
            for upper in (0..lanes).filter(|row| row & distance == 0) {
                let (a, b) = (rows[upper], rows[upper + distance]);
                for odd in 0..2 {
                    rows[upper + odd * distance] = self.shuffle_by(a, b, |lane| {
                        let within = lane % group;
                        let source = (within / unit * 2 + odd) * unit + within % unit;
                        source / group * lanes + (lane - within) + source % group
                    });
                }
            }
        }
        rows
    }
}
