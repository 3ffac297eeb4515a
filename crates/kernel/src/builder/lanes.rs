//! The vector instructions of the IR, with their folding rules.

use super::{Builder, Scalar, Vector};
use crate::ir::{Conversion, Kind, LaneOp, Op};
use crate::semantics::{self, low_bits};
use crate::{Comparison, DType, Literal};

/// The type that elements of `dtype` are computed in.
pub(super) const fn lane_type(dtype: DType) -> DType {
    match dtype {
        DType::F16 | DType::BF16 => DType::F32,
        DType::I8 | DType::I16 | DType::U8 | DType::U16 => DType::I32,
        _ => dtype,
    }
}

impl Builder {
    /// `literal` in every lane.
    pub fn constant(&mut self, literal: Literal) -> Vector {
        let bits = match literal.dtype {
            DType::Bool => return self.uniform_mask(literal.bits != 0),
            DType::F16 => semantics::convert(Conversion::F16ToF32, literal.bits),
            DType::BF16 => literal.bits << 16,
            DType::I8 | DType::I16 => literal.to_i64() as u64,
            _ => literal.bits,
        };
        self.bits(Kind::of(literal.dtype), bits)
    }

    /// `number` as a `dtype` in every lane.
    pub fn integer(&mut self, dtype: DType, number: i64) -> Vector {
        self.constant(Literal::from_i64(dtype, number))
    }

    /// `scalar` cast to `dtype`, an integer type or `Bool`, in every lane.
    pub fn splat(&mut self, dtype: DType, scalar: Scalar) -> Vector {
        assert!(!dtype.is_float(), "scalars are integers");
        if let Some(value) = self.known(scalar) {
            return self.constant(Literal::from_i64(dtype, value));
        }
        if dtype == DType::Bool {
            let (all, none) = (self.int(self.lanes as i64), self.int(0));
            let count = self.choose(scalar, all, none);
            return self.first_lanes(count);
        }
        let vector = Vector(self.pure(Op::Splat, Kind::of(dtype), &[scalar.0]));
        self.wrap(dtype, vector)
    }

    /// 0, 1, 2, ... as integers of `dtype`.
    pub fn lane_indices(&mut self, dtype: DType) -> Vector {
        Vector(self.pure(Op::LaneIndices, Kind::of(dtype), &[]))
    }

    /// The mask of `low <= lane < high`, for any bounds.
    pub fn lanes_between(&mut self, low: Scalar, high: Scalar) -> Vector {
        let (below, within) = (self.first_lanes(low), self.first_lanes(high));
        self.lanewise(LaneOp::AndNot, DType::Bool, &[below, within])
    }

    /// `a` where the mask is set, else `b`.
    pub fn select(&mut self, mask: Vector, a: Vector, b: Vector) -> Vector {
        match self.known_mask(mask) {
            Some(true) => a,
            Some(false) => b,
            None if a == b => a,
            None if self.kind(a) == Kind::Mask => {
                let a = self.lanewise(LaneOp::And, DType::Bool, &[mask, a]);
                let b = self.lanewise(LaneOp::AndNot, DType::Bool, &[mask, b]);
                self.lanewise(LaneOp::Or, DType::Bool, &[a, b])
            }
            None => Vector(self.pure(Op::Select, self.kind(a), &[mask.0, a.0, b.0])),
        }
    }

    fn first_lanes(&mut self, count: Scalar) -> Vector {
        match self.known(count) {
            Some(count) => self.bits(Kind::Mask, low_bits(count.clamp(0, 64) as usize)),
            None => Vector(self.pure(Op::FirstLanes, Kind::Mask, &[count.0])),
        }
    }

    fn all_ones(&self, kind: Kind) -> u64 {
        low_bits(match kind {
            Kind::Mask => self.lanes,
            Kind::Bits32 => 32,
            _ => 64,
        })
    }

    /// A constant, from as many of `bits` as it has room for.
    pub(super) fn bits(&mut self, kind: Kind, bits: u64) -> Vector {
        Vector(self.pure(Op::Constant(bits & self.all_ones(kind)), kind, &[]))
    }

    pub(super) fn uniform_mask(&mut self, set: bool) -> Vector {
        self.bits(Kind::Mask, if set { u64::MAX } else { 0 })
    }

    pub(super) fn known_bits(&self, vector: Vector) -> Option<u64> {
        if let Op::Constant(bits) = self.instruction(vector.0).op { Some(bits) } else { None }
    }

    /// What every lane of `mask` is, if that is known.
    pub fn known_mask(&self, mask: Vector) -> Option<bool> {
        let bits = self.known_bits(mask)?;
        (bits == 0 || bits == self.all_ones(Kind::Mask)).then_some(bits != 0)
    }

    /// One instruction of the IR on vectors of a 32- or 64-bit type, folded if it can be.
    pub fn lanewise(&mut self, op: LaneOp, dtype: DType, operands: &[Vector]) -> Vector {
        let kind = Kind::of(dtype);
        let mut vectors: [Vector; 3] = std::array::from_fn(|slot| operands[slot % operands.len()]);
        let known = vectors.map(|vector| self.known_bits(vector));
        if let [Some(a), Some(b), Some(c)] = known {
            return self.bits(kind, semantics::lanewise(op, dtype, [a, b, c]));
        }
        if op.commutes() && (known[0].is_some(), vectors[0].0) > (known[1].is_some(), vectors[1].0)
        {
            vectors.swap(0, 1);
        }
        if op.arity() == 2
            && let Some(simpler) = self.simplify(op, dtype, vectors[0], vectors[1])
        {
            return simpler;
        }
        let values = vectors.map(|vector| vector.0);
        Vector(self.pure(Op::Lanewise(op, dtype), kind, &values[..operands.len()]))
    }

    /// Identities that hold for every operand, signed zeros and NaN included.
    fn simplify(&mut self, op: LaneOp, dtype: DType, a: Vector, b: Vector) -> Option<Vector> {
        use LaneOp::*;
        let kind = Kind::of(dtype);
        let ones = self.all_ones(kind);
        match (op, self.known_bits(a)) {
            (And | Or | Min | Max, _) if a == b => return Some(a),
            (AndNot, Some(bits)) => {
                let kept = self.bits(kind, !bits);
                return Some(self.lanewise(And, dtype, &[b, kept]));
            }
            _ => {}
        }
        let bits = self.known_bits(b)?;
        let number = Literal { dtype, bits }.to_f64();
        match op {
            Or | Xor | Sub | ShiftLeft | ShiftRight if bits == 0 => Some(a),
            And | AndNot if bits == 0 => Some(b),
            And if bits == ones => Some(a),
            Or if bits == ones => Some(b),
            Mul | Div if number == 1.0 => Some(a),
            Add if bits == 0 && dtype.is_integer() => Some(a),
            Mul if bits == 0 && dtype.is_integer() => Some(b),
            Mul | Div if dtype.is_integer() && bits.is_power_of_two() => {
                let count = self.bits(kind, bits.ilog2().into());
                Some(self.lanewise(
                    if op == Mul { ShiftLeft } else { ShiftRight },
                    dtype,
                    &[a, count],
                ))
            }
            Div if dtype.is_float() && has_exact_reciprocal(number) => {
                let reciprocal = self.constant(Literal::from_f64(dtype, 1.0 / number));
                Some(self.lanewise(Mul, dtype, &[a, reciprocal]))
            }
            _ => None,
        }
    }

    pub(super) fn compare_lanes(
        &mut self,
        how: Comparison,
        dtype: DType,
        a: Vector,
        b: Vector,
    ) -> Vector {
        match (self.known_bits(a), self.known_bits(b)) {
            (Some(a), Some(b)) => self.uniform_mask(semantics::compare(how, dtype, a, b)),
            _ => Vector(self.pure(Op::Compare(how, dtype), Kind::Mask, &[a.0, b.0])),
        }
    }

    pub(super) fn convert(&mut self, conversion: Conversion, vector: Vector) -> Vector {
        let (_, kind) = conversion.kinds();
        // What a cast has rounded needs no rounding when it is stored.
        let widened = *self.instruction(vector.0);
        if conversion == Conversion::F32ToBF16
            && matches!(widened.op, Op::Lanewise(LaneOp::ShiftLeft, _))
            && self.known_bits(Vector(widened.operand(1))) == Some(16)
            && self.instruction(widened.operand(0)).op == Op::Convert(conversion)
        {
            return Vector(widened.operand(0));
        }
        match self.known_bits(vector) {
            Some(bits) => self.bits(kind, semantics::convert(conversion, bits)),
            None => Vector(self.pure(Op::Convert(conversion), kind, &[vector.0])),
        }
    }
}

/// Whether `number` is a power of two whose reciprocal is normal in every float type of a lane.
fn has_exact_reciprocal(number: f64) -> bool {
    number.to_bits() & low_bits(52) == 0 && (1e-30..1e30).contains(&number.abs())
}
