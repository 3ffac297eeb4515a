//! Scalars and pointers. Constants are kept on the right, and added last, so that they end up in
//! immediates and address offsets.

use super::{Builder, Pointer, Scalar};
use crate::ir::{Kind, Op, ScalarOp, Value};
use crate::semantics;

impl Builder {
    /// The start of the call's buffer in `slot`.
    pub fn buffer(&mut self, slot: usize) -> Pointer {
        Pointer(self.pure(Op::Buffer(slot as u32), Kind::Pointer, &[]))
    }

    /// The call's scalar in `slot`.
    pub fn argument(&mut self, slot: usize) -> Scalar {
        Scalar(self.pure(Op::Argument(slot as u32), Kind::Scalar, &[]))
    }

    /// The number of this tile.
    pub fn tile(&mut self) -> Scalar {
        Scalar(self.pure(Op::Tile, Kind::Scalar, &[]))
    }

    /// This thread's scratch memory, 64-byte aligned.
    pub fn scratch(&mut self) -> Pointer {
        Pointer(self.pure(Op::Scratch, Kind::Pointer, &[]))
    }

    /// A constant.
    pub fn int(&mut self, value: i64) -> Scalar {
        Scalar(self.pure(Op::Int(value), Kind::Scalar, &[]))
    }

    /// The value of `scalar`, if it is a constant.
    pub fn known(&self, scalar: Scalar) -> Option<i64> {
        if let Op::Int(value) = self.instruction(scalar.0).op { Some(value) } else { None }
    }

    /// Whether the way in which `scalar` is computed shows it to be a multiple of `factor`, a power of two.
    pub fn is_multiple(&self, scalar: Scalar, factor: i64) -> bool {
        let instruction = self.instruction(scalar.0);
        let is_so = |slot: usize| self.is_multiple(Scalar(instruction.operand(slot)), factor);
        match instruction.op {
            Op::Int(value) => value % factor == 0,
            Op::Scalar(ScalarOp::Mul) => is_so(1) || is_so(0),
            Op::Scalar(ScalarOp::Add | ScalarOp::Sub) => is_so(1) && is_so(0),
            _ => false,
        }
    }

    /// `a + b`.
    pub fn add(&mut self, a: Scalar, b: Scalar) -> Scalar {
        let ((a, a_constant), (b, b_constant)) = (self.split(a), self.split(b));
        let sum = match (a, b) {
            (Some(a), Some(b)) => Some(self.scalar(ScalarOp::Add, a, b)),
            _ => a.or(b),
        };
        self.join(sum, a_constant.wrapping_add(b_constant))
    }

    /// `a - b`.
    pub fn sub(&mut self, a: Scalar, b: Scalar) -> Scalar {
        let ((a_variable, a_constant), (b_variable, b_constant)) = (self.split(a), self.split(b));
        let constant = a_constant.wrapping_sub(b_constant);
        match (a_variable, b_variable) {
            (a, None) => self.join(a, constant),
            (a, b) if a == b => self.int(constant),
            (None, Some(b)) => {
                let a = self.int(constant);
                self.scalar(ScalarOp::Sub, a, b)
            }
            (Some(a), Some(b)) => {
                let difference = match self.operands_of(Op::Scalar(ScalarOp::Add), a.0) {
                    Some((left, right)) if left == b.0 => Scalar(right),
                    Some((left, right)) if right == b.0 => Scalar(left),
                    _ => self.scalar(ScalarOp::Sub, a, b),
                };
                self.join(Some(difference), constant)
            }
        }
    }

    /// `a * b`.
    pub fn mul(&mut self, a: Scalar, b: Scalar) -> Scalar {
        match (self.known(a), self.known(b)) {
            (Some(factor), _) => self.times(b, factor),
            (_, Some(factor)) => self.times(a, factor),
            _ => self.scalar(ScalarOp::Mul, a, b),
        }
    }

    /// `a / b` for operands that are not negative; `a / 0` is 0. A constant divisor costs no division.
    pub fn div(&mut self, a: Scalar, b: Scalar) -> Scalar {
        match self.known(b) {
            Some(0) => b,
            Some(1) => a,
            Some(divisor @ 2..) if divisor.count_ones() == 1 => {
                self.with_constant(ScalarOp::ShiftRight, a, divisor.ilog2().into())
            }
            Some(divisor @ 2..) => {
                // The dividend has 63 bits, so a rounded-up reciprocal of 64 bits is exact.
                let shift = divisor.ilog2();
                let reciprocal = (1_u128 << (64 + shift)).div_ceil(divisor as u128);
                let product = self.with_constant(ScalarOp::MulHigh, a, reciprocal as i64);
                self.with_constant(ScalarOp::ShiftRight, product, shift.into())
            }
            _ if self.known(a) == Some(0) => a,
            _ => self.scalar(ScalarOp::Div, a, b),
        }
    }

    /// `a - a / b * b` for operands that are not negative.
    pub fn rem(&mut self, a: Scalar, b: Scalar) -> Scalar {
        if let Some(divisor @ 1..) = self.known(b)
            && divisor.count_ones() == 1
        {
            let low_bits = self.int(divisor - 1);
            return self.and(a, low_bits);
        }
        let quotient = self.div(a, b);
        let multiple = self.mul(quotient, b);
        self.sub(a, multiple)
    }

    /// The lower of two scalars.
    pub fn min(&mut self, a: Scalar, b: Scalar) -> Scalar {
        match self.known_gap(a, b) {
            Some(gap) => {
                if gap < 0 {
                    b
                } else {
                    a
                }
            }
            None => self.scalar(ScalarOp::Min, a, b),
        }
    }

    /// The higher of two scalars.
    pub fn max(&mut self, a: Scalar, b: Scalar) -> Scalar {
        match self.known_gap(a, b) {
            Some(gap) => {
                if gap < 0 {
                    a
                } else {
                    b
                }
            }
            None => self.scalar(ScalarOp::Max, a, b),
        }
    }

    /// Bitwise and.
    pub fn and(&mut self, a: Scalar, b: Scalar) -> Scalar {
        let (a, b) = self.ordered(a, b);
        match self.known(b) {
            Some(0) => b,
            Some(1) if self.is_condition(a) => a,
            _ if a == b => a,
            _ => self.scalar(ScalarOp::And, a, b),
        }
    }

    /// Bitwise or.
    pub fn or(&mut self, a: Scalar, b: Scalar) -> Scalar {
        let (a, b) = self.ordered(a, b);
        match self.known(b) {
            Some(0) => a,
            Some(1) if self.is_condition(a) => b,
            _ if a == b => a,
            _ => self.scalar(ScalarOp::Or, a, b),
        }
    }

    /// The condition `a < b`.
    pub fn less(&mut self, a: Scalar, b: Scalar) -> Scalar {
        match self.known_gap(a, b) {
            Some(gap) => self.int((gap > 0).into()),
            None => self.scalar(ScalarOp::Less, a, b),
        }
    }

    /// The condition `a == b`.
    pub fn equal(&mut self, a: Scalar, b: Scalar) -> Scalar {
        match self.known_gap(a, b) {
            Some(gap) => self.int((gap == 0).into()),
            None => self.scalar(ScalarOp::Equal, a, b),
        }
    }

    /// `a` if the condition is not zero, else `b`.
    pub fn choose(&mut self, condition: Scalar, a: Scalar, b: Scalar) -> Scalar {
        match self.known(condition) {
            Some(0) => b,
            None if a != b => Scalar(self.pure(Op::Choose, Kind::Scalar, &[condition.0, a.0, b.0])),
            _ => a,
        }
    }

    /// `pointer + bytes`. The result may lie outside its buffer; only accesses must not.
    pub fn advance(&mut self, pointer: Pointer, bytes: Scalar) -> Pointer {
        let (mut pointer, offset) = self.split_pointer(pointer);
        let (variable, constant) = self.split(bytes);
        if let Some(variable) = variable {
            pointer = Pointer(self.pure(Op::Advance, Kind::Pointer, &[pointer.0, variable.0]));
        }
        self.join_pointer(pointer, offset.wrapping_add(constant))
    }

    /// `b - a`, where the two differ by a constant. Index arithmetic is taken not to overflow.
    pub(super) fn known_gap(&self, a: Scalar, b: Scalar) -> Option<i64> {
        let ((a, a_constant), (b, b_constant)) = (self.split(a), self.split(b));
        (a == b).then(|| b_constant.saturating_sub(a_constant))
    }

    /// `scalar` as a variable part plus a constant.
    pub(super) fn split(&self, scalar: Scalar) -> (Option<Scalar>, i64) {
        if let Some(constant) = self.known(scalar) {
            return (None, constant);
        }
        let (variable, constant) =
            self.constant_operand(Op::Scalar(ScalarOp::Add), scalar.0).unwrap_or((scalar.0, 0));
        (Some(Scalar(variable)), constant)
    }

    fn join(&mut self, variable: Option<Scalar>, constant: i64) -> Scalar {
        match variable {
            None => self.int(constant),
            Some(variable) if constant == 0 => variable,
            Some(variable) => self.with_constant(ScalarOp::Add, variable, constant),
        }
    }

    /// `pointer` as a base plus a constant number of bytes.
    pub(super) fn split_pointer(&self, pointer: Pointer) -> (Pointer, i64) {
        let (base, offset) =
            self.constant_operand(Op::Advance, pointer.0).unwrap_or((pointer.0, 0));
        (Pointer(base), offset)
    }

    pub(super) fn join_pointer(&mut self, base: Pointer, offset: i64) -> Pointer {
        if offset == 0 {
            return base;
        }
        let offset = self.int(offset);
        Pointer(self.pure(Op::Advance, Kind::Pointer, &[base.0, offset.0]))
    }

    /// `a ^ b`.
    pub fn xor(&mut self, a: Scalar, b: Scalar) -> Scalar {
        let (either, both) = (self.or(a, b), self.and(a, b));
        self.sub(either, both)
    }

    pub(super) fn times(&mut self, scalar: Scalar, factor: i64) -> Scalar {
        let (variable, constant) = self.split(scalar);
        let product = variable.filter(|_| factor != 0).map(|variable| {
            match self.constant_operand(Op::Scalar(ScalarOp::Mul), variable.0) {
                _ if factor == 1 => variable,
                Some((inner, other)) => self.times(Scalar(inner), factor.wrapping_mul(other)),
                None => self.with_constant(ScalarOp::Mul, variable, factor),
            }
        });
        self.join(product, constant.wrapping_mul(factor))
    }

    fn operands_of(&self, op: Op, value: Value) -> Option<(Value, Value)> {
        let instruction = self.instruction(value);
        (instruction.op == op).then(|| (instruction.operand(0), instruction.operand(1)))
    }

    fn constant_operand(&self, op: Op, value: Value) -> Option<(Value, i64)> {
        let (left, right) = self.operands_of(op, value)?;
        Some((left, self.known(Scalar(right))?))
    }

    fn is_condition(&self, scalar: Scalar) -> bool {
        let instruction = self.instruction(scalar.0);
        match instruction.op {
            Op::Scalar(ScalarOp::Less | ScalarOp::Equal) | Op::Any => true,
            Op::Scalar(ScalarOp::And) => self.is_condition(Scalar(instruction.operand(1))),
            _ => false,
        }
    }

    /// The canonical order for operands that commute.
    fn ordered(&self, a: Scalar, b: Scalar) -> (Scalar, Scalar) {
        let rank = |scalar| (self.known(scalar).is_some(), scalar.0);
        if rank(a) <= rank(b) { (a, b) } else { (b, a) }
    }

    fn with_constant(&mut self, op: ScalarOp, a: Scalar, constant: i64) -> Scalar {
        let b = self.int(constant);
        self.scalar(op, a, b)
    }

    fn scalar(&mut self, op: ScalarOp, a: Scalar, b: Scalar) -> Scalar {
        if let (Some(a), Some(b)) = (self.known(a), self.known(b)) {
            return self.int(semantics::scalar(op, a, b));
        }
        let (a, b) = match op {
            ScalarOp::Sub | ScalarOp::Div | ScalarOp::ShiftRight | ScalarOp::Less => (a, b),
            _ => self.ordered(a, b),
        };
        Scalar(self.pure(Op::Scalar(op), Kind::Scalar, &[a.0, b.0]))
    }
}
