//! Typed vectors with operators, so that expansions read as formulas.

use std::cell::RefCell;
use std::ops;

use super::lanes::lane_type;
use super::{Builder, Scalar, Vector};
use crate::ir::{Conversion, Kind, LaneOp, Rounding};
use crate::{Comparison, DType, Literal};

/// A vector, the type that its lanes are read as, and the builder that its operators write to.
#[derive(Clone, Copy)]
pub(crate) struct Term<'a> {
    builder: &'a RefCell<Builder>,
    pub vector: Vector,
    pub dtype: DType,
}

impl Builder {
    /// Builds `formula` of `vector`, read as the lane type of `dtype`.
    pub(super) fn formula(
        &mut self,
        dtype: DType,
        vector: Vector,
        formula: impl for<'a> FnOnce(Term<'a>) -> Term<'a>,
    ) -> Vector {
        let builder = RefCell::new(std::mem::replace(self, Self::vacant(self.lanes)));
        let result = formula(Term { builder: &builder, vector, dtype: lane_type(dtype) }).vector;
        *self = builder.into_inner();
        result
    }
}

/// What can stand beside a term: another one, or a number that takes its type.
pub(crate) trait Operand: Copy {
    fn beside(self, term: Term) -> Vector;
}

impl Operand for Term<'_> {
    fn beside(self, _: Term) -> Vector {
        self.vector
    }
}

impl Operand for Vector {
    fn beside(self, _: Term) -> Vector {
        self
    }
}

impl Operand for f64 {
    fn beside(self, term: Term) -> Vector {
        term.build(|builder| builder.constant(Literal::from_f64(term.dtype, self)))
    }
}

/// Integers stand for their bits, whatever the term's type.
impl Operand for i64 {
    fn beside(self, term: Term) -> Vector {
        term.build(|builder| builder.bits(Kind::of(term.dtype), self as u64))
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $op:ident),*) => {$(
        impl<T: Operand> ops::$name<T> for Term<'_> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.apply(LaneOp::$op, other)
            }
        }
    )*};
}
operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, BitAnd bitand And, BitOr bitor Or);
operators!(BitXor bitxor Xor, Shl shl ShiftLeft, Shr shr ShiftRight);

impl ops::Neg for Term<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        if self.dtype.is_float() { self ^ self.sign_bit() } else { self.like(0) - self }
    }
}

impl ops::Not for Term<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self ^ -1
    }
}

impl<'a> Term<'a> {
    pub fn build<T>(self, action: impl FnOnce(&mut Builder) -> T) -> T {
        action(&mut self.builder.borrow_mut())
    }

    /// `other` as a term of this type.
    pub fn like(self, other: impl Operand) -> Self {
        Self { vector: other.beside(self), ..self }
    }

    /// The same bits, read as `dtype`.
    pub fn read_as(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    pub fn is_wide(self) -> bool {
        self.dtype.bytes() == 8
    }

    /// `narrow` for 32-bit lanes and `wide` for 64-bit ones.
    pub fn by_width<T>(self, narrow: T, wide: T) -> T {
        if self.is_wide() { wide } else { narrow }
    }

    pub fn signed(self) -> Self {
        self.read_as(self.by_width(DType::I32, DType::I64))
    }

    pub fn unsigned(self) -> Self {
        self.read_as(self.by_width(DType::U32, DType::U64))
    }

    pub fn float(self) -> Self {
        self.read_as(self.by_width(DType::F32, DType::F64))
    }

    pub fn sign_bit(self) -> i64 {
        self.by_width(1 << 31, i64::MIN)
    }

    /// The value in every lane, if this is a constant.
    pub fn known(self) -> Option<Literal> {
        let bits = self.builder.borrow().known_bits(self.vector)?;
        Some(Literal { dtype: self.dtype, bits })
    }

    fn lanewise(self, op: LaneOp, operands: &[Vector]) -> Self {
        self.like(self.build(|builder| builder.lanewise(op, self.dtype, operands)))
    }

    pub fn apply(self, op: LaneOp, other: impl Operand) -> Self {
        self.lanewise(op, &[self.vector, other.beside(self)])
    }

    /// `self * factor + addend`, rounded once.
    pub fn mul_add(self, factor: impl Operand, addend: impl Operand) -> Self {
        self.lanewise(LaneOp::MulAdd, &[self.vector, factor.beside(self), addend.beside(self)])
    }

    /// `self + a * b`, where rounding the product too does little harm.
    pub fn add_product(self, a: Self, b: impl Operand) -> Self {
        if self.has_fma() { a.mul_add(b, self) } else { self + a * b }
    }

    pub fn has_fma(self) -> bool {
        self.builder.borrow().has_fma
    }

    /// `self * factor - subtrahend`, rounded once.
    pub fn mul_sub(self, factor: impl Operand, subtrahend: impl Operand) -> Self {
        self.lanewise(LaneOp::MulSub, &[self.vector, factor.beside(self), subtrahend.beside(self)])
    }

    /// `self - a * b`, rounded once.
    pub fn sub_product(self, a: Self, b: impl Operand) -> Self {
        self.lanewise(LaneOp::NegMulAdd, &[a.vector, b.beside(self), self.vector])
    }

    pub fn sqrt(self) -> Self {
        self.lanewise(LaneOp::Sqrt, &[self.vector])
    }

    /// Whether this is an `F32` of which only 16 bits will be kept.
    pub fn is_coarse(self) -> bool {
        self.dtype == DType::F32 && self.builder.borrow().is_coarse()
    }

    /// Whether this is an `F32` in a block that divides exactly, which takes a branch unless the range is known.
    pub fn has_slow_division(self) -> bool {
        self.dtype == DType::F32 && self.builder.borrow().block.is_some() && !self.is_coarse()
    }

    pub fn exp2(self) -> Self {
        self.lanewise(LaneOp::Exp2, &[self.vector])
    }

    pub fn round(self, rounding: Rounding) -> Self {
        self.lanewise(LaneOp::Round(rounding), &[self.vector])
    }

    pub fn abs(self) -> Self {
        if self.dtype.is_float() { self & !self.sign_bit() } else { self.max(-self) }
    }

    /// Only the sign bit.
    pub fn sign(self) -> Self {
        self & self.sign_bit()
    }

    pub fn min(self, other: impl Operand) -> Self {
        self.extreme(LaneOp::Min, self.like(other))
    }

    pub fn max(self, other: impl Operand) -> Self {
        self.extreme(LaneOp::Max, self.like(other))
    }

    fn extreme(self, op: LaneOp, other: Self) -> Self {
        if self.dtype == DType::U64 {
            let keep = if op == LaneOp::Min { self.less(other) } else { other.less(self) };
            return keep.select(self, other);
        }
        // x86 passes on a NaN in the second operand for free and has to test the first. So a constant
        // goes first, and otherwise the newcomer, which keeps the test off an accumulator's chain.
        if self.known().is_some() { self.apply(op, other) } else { other.apply(op, self) }
    }

    pub fn compare(self, how: Comparison, other: impl Operand) -> Self {
        let other = self.like(other);
        let (a, b) = match (self.dtype, how) {
            (DType::U32 | DType::U64, Comparison::Less | Comparison::LessOrEqual) => {
                (self ^ self.sign_bit(), other ^ self.sign_bit())
            }
            _ => (self, other),
        };
        let dtype = if self.dtype.is_float() { self.dtype } else { self.signed().dtype };
        let mask = self.build(|builder| builder.compare_lanes(how, dtype, a.vector, b.vector));
        self.like(mask).read_as(DType::Bool)
    }

    pub fn less(self, other: impl Operand) -> Self {
        self.compare(Comparison::Less, other)
    }

    pub fn greater(self, other: impl Operand) -> Self {
        self.like(other).less(self)
    }

    pub fn equal(self, other: impl Operand) -> Self {
        self.compare(Comparison::Equal, other)
    }

    pub fn differs(self, other: impl Operand) -> Self {
        self.compare(Comparison::NotEqual, other)
    }

    /// For a mask: `a` where it is set, else `b`.
    pub fn select(self, a: Self, b: impl Operand) -> Self {
        let b = b.beside(a);
        a.like(self.build(|builder| builder.select(self.vector, a.vector, b)))
    }

    /// `other` where `mask` is set, else this.
    pub fn except(self, mask: Self, other: impl Operand) -> Self {
        mask.select(self.like(other), self)
    }

    pub fn convert(self, conversion: Conversion, to: DType) -> Self {
        self.like(self.build(|builder| builder.convert(conversion, self.vector))).read_as(to)
    }

    /// A loop over `0..trips` that carries terms.
    pub fn repeat<const N: usize>(
        carried: [Self; N],
        trips: Scalar,
        body: impl FnOnce(Scalar, [Self; N]) -> [Self; N],
    ) -> [Self; N] {
        let first = carried[0];
        let terms =
            |vectors: Vec<Vector>| std::array::from_fn(|slot| carried[slot].like(vectors[slot]));
        let (index, current) = first.build(|builder| {
            let zero = builder.int(0);
            builder.begin_loop(zero, trips, 1, &carried.map(|term| term.vector))
        });
        let next = body(index, terms(current)).map(|term| term.vector);
        terms(first.build(|builder| builder.end_loop(&next)))
    }
}
