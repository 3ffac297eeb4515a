//! The element operations on every type, expanded into the instructions of the IR.

use super::lanes::lane_type;
use super::{Builder, Term, Vector};
use crate::ir::{Conversion, LaneOp, Rounding};
use crate::{Binary, Comparison, DType, Unary, math};

impl Builder {
    /// `op` of each lane. Results of type `F16` or `BF16` keep the precision of `F32`.
    pub fn unary(&mut self, op: Unary, dtype: DType, vector: Vector) -> Vector {
        self.formula(dtype, vector, |x| match op {
            Unary::Neg => wrap(dtype, -x),
            Unary::Abs if dtype.is_float() || dtype.is_signed() => wrap(dtype, x.abs()),
            Unary::Abs => x,
            Unary::Not => wrap(dtype, !x),
            _ if !dtype.is_float() => panic!("{op:?} does not take {dtype}"),
            Unary::Floor => x.round(Rounding::Down),
            Unary::Ceil => x.round(Rounding::Up),
            Unary::Round => x.round(Rounding::NearestEven),
            Unary::Trunc => x.round(Rounding::TowardZero),
            Unary::Sqrt => x.sqrt(),
            Unary::Exp => math::exp(x),
            Unary::ExpM1 => math::exp_m1(x),
            Unary::Log => math::log(x),
            Unary::Log1p => math::log_1p(x),
            Unary::Sin => math::sin(x),
            Unary::Cos => math::cos(x),
            Unary::Atan => math::atan(x),
            Unary::Tanh => math::tanh(x),
            Unary::Erf => math::erf(x),
            Unary::Sigmoid => math::sigmoid(x),
        })
    }

    /// [`Unary::Log`] of positive, normal, finite numbers, in two thirds of the instructions.
    pub fn log_of_normal(&mut self, dtype: DType, vector: Vector) -> Vector {
        self.formula(dtype, vector, math::log_of_normal)
    }

    /// `op` of each pair of lanes. An accumulator is best passed as `a`.
    pub fn binary(&mut self, op: Binary, dtype: DType, a: Vector, b: Vector) -> Vector {
        self.formula(dtype, a, |a| {
            let b = a.like(b);
            match op {
                Binary::And => a & b,
                Binary::Or => a | b,
                Binary::Xor => a ^ b,
                Binary::Min if dtype == DType::Bool => a & b,
                Binary::Max if dtype == DType::Bool => a | b,
                _ if dtype == DType::Bool => panic!("{op:?} does not take {dtype}"),
                Binary::Min => a.min(b),
                Binary::Max => a.max(b),
                Binary::Add => wrap(dtype, a + b),
                Binary::Sub => wrap(dtype, a - b),
                Binary::Mul => wrap(dtype, a * b),
                Binary::Div if dtype.is_float() => a / b,
                Binary::Rem if dtype.is_float() => math::remainder(a, b),
                Binary::Pow if dtype.is_float() => math::pow(a, b),
                Binary::Div => wrap(dtype, quotient(a, b)),
                Binary::Rem => (a - quotient(a, b) * b).except(b.equal(0), 0),
                Binary::Pow => wrap(dtype, integer_power(a, b, dtype)),
                Binary::ShiftLeft => wrap(dtype, a << b),
                Binary::ShiftRight => a >> b,
                Binary::Philox => philox(a, b),
            }
        })
    }

    /// `op` of each lane and `number`.
    pub fn binary_with(&mut self, op: Binary, dtype: DType, vector: Vector, number: i64) -> Vector {
        let number = self.integer(dtype, number);
        self.binary(op, dtype, vector, number)
    }

    /// The mask of the lanes for which the comparison holds.
    pub fn compare(
        &mut self,
        comparison: Comparison,
        dtype: DType,
        a: Vector,
        b: Vector,
    ) -> Vector {
        self.formula(dtype, a, |a| match (dtype, comparison) {
            (DType::Bool, Comparison::Equal) => !(a ^ b),
            (DType::Bool, Comparison::NotEqual) => a ^ b,
            (DType::Bool, Comparison::Less) => a.apply(LaneOp::AndNot, b),
            (DType::Bool, Comparison::LessOrEqual) => !a | b,
            _ => a.compare(comparison, b),
        })
    }

    /// `a * b + c`, rounded once for floats where there is FMA. The builder fuses no other product.
    pub fn multiply_add(&mut self, dtype: DType, a: Vector, b: Vector, c: Vector) -> Vector {
        if dtype.is_float() && self.has_fma {
            self.lanewise(LaneOp::MulAdd, lane_type(dtype), &[a, b, c])
        } else {
            self.formula(dtype, a, |a| wrap(dtype, a * b + c))
        }
    }

    /// `c - a * b` for floats, rounded as [`multiply_add`](Self::multiply_add) is.
    pub fn multiply_subtract(&mut self, dtype: DType, a: Vector, b: Vector, c: Vector) -> Vector {
        self.formula(dtype, a, |a| {
            if a.has_fma() { a.like(c).sub_product(a, b) } else { a.like(c) - a * b }
        })
    }

    /// `sums` plus the products of the four unsigned bytes in each lane of `a` and the signed ones of `b`.
    /// `is_native` says that the processor has one instruction for it.
    pub fn dot_bytes(&mut self, a: Vector, b: Vector, sums: Vector, is_native: bool) -> Vector {
        if is_native {
            return self.lanewise(LaneOp::DotBytes, DType::I32, &[a, b, sums]);
        }
        // In the high half of a word a byte needs no extension of its sign, and counts 256 times.
        const LOW: i64 = 0x00ff_00ff;
        self.formula(DType::I32, a, |a| {
            let b = a.like(b);
            let even = (a & LOW).apply(LaneOp::DotWords, (b << 8) & !LOW);
            let odd = ((a >> 8) & LOW).apply(LaneOp::DotWords, b & !LOW);
            a.like(sums) + ((even + odd) >> 8)
        })
    }

    pub(super) fn wrap(&mut self, dtype: DType, vector: Vector) -> Vector {
        self.formula(dtype, vector, |x| wrap(dtype, x))
    }
}

/// Extends the low bits of each lane again, if `dtype` is a narrow integer.
pub(super) fn wrap(dtype: DType, x: Term<'_>) -> Term<'_> {
    match dtype {
        DType::I8 => (x.signed() << 24) >> 24,
        DType::I16 => (x.signed() << 16) >> 16,
        DType::U8 => x & 0xff,
        DType::U16 => x & 0xffff,
        _ => x,
    }
}

fn philox<'a>(counter: Term<'a>, key: Term<'a>) -> Term<'a> {
    let halves = |wide: Term<'a>| {
        [wide, wide >> 32].map(|half| half.convert(Conversion::I64ToI32, DType::U32))
    };
    let ([low, high], key) = (halves(counter), halves(key).map(|half| half.vector));
    let zero = low.like(0).vector;
    let words = low.build(|builder| builder.philox([low.vector, high.vector, zero, zero], key));
    let [low, high] =
        [0, 1].map(|word| low.like(words[word]).convert(Conversion::U32ToI64, DType::U64));
    low | (high << 32)
}

fn quotient<'a>(a: Term<'a>, b: Term<'a>) -> Term<'a> {
    if a.dtype.is_signed() {
        let magnitude = quotient(a.abs().unsigned(), b.abs().unsigned()).signed();
        return magnitude.except((a ^ b).less(0), -magnitude);
    }
    match b.known().map(|literal| literal.bits) {
        Some(divisor @ 3..) if !a.is_wide() && !divisor.is_power_of_two() => {
            // The reciprocal needs 33 bits. Its top bit adds `a`, and averaging avoids the overflow.
            let shift = divisor.ilog2();
            let reciprocal = (1_u128 << (33 + shift)).div_ceil(divisor.into());
            let high = a.apply(LaneOp::MulHigh, reciprocal as i64);
            (((a - high) >> 1) + high) >> i64::from(shift)
        }
        None if !a.is_wide() && a.build(|builder| builder.block.is_none()) => {
            quotient_by_floats(a, b)
        }
        _ => a / b,
    }
}

/// The quotient of `U32`s, for processors, which cannot divide vectors of integers.
fn quotient_by_floats<'a>(a: Term<'a>, b: Term<'a>) -> Term<'a> {
    let cast = |x: Term<'a>, to| {
        x.read_as(to).like(x.build(|builder| builder.cast(x.dtype, to, x.vector)))
    };
    // Four roundings add less than 2^-21, so no estimate is too large, and each falls short by at most 2^-20 and a
    // fraction. The first leaves a quotient below 2^13, and the second one below 2.
    let divisor = cast(b, DType::F32);
    let reciprocal = divisor.like(1.0 - 0.5_f64.powi(21)) / divisor.max(1.0);
    let estimate = |x: Term<'a>| cast(x, DType::F32) * reciprocal;
    let first = cast(estimate(a), DType::U32);
    let most = first + cast(estimate(a - first * b), DType::I32).unsigned();
    (a - most * b).less(b).select(most, most + 1).except(b.equal(0), 0)
}

fn integer_power<'a>(base: Term<'a>, exponent: Term<'a>, dtype: DType) -> Term<'a> {
    let step = |[power, square, bits]: [Term<'a>; 3]| {
        [(bits & 1).equal(0).select(power, power * square), square * square, bits >> 1]
    };
    let mut state = [base.like(1), base, exponent.unsigned()];
    if let Some(known) = exponent.known() {
        for _ in 0..u64::BITS - known.bits.leading_zeros() {
            state = step(state);
        }
    } else {
        let width = base.build(|builder| builder.int(8 * dtype.bytes() as i64));
        state = Term::repeat(state, width, |_, state| step(state));
    }
    if !dtype.is_signed() {
        return state[0];
    }
    // The powers of 1 and -1 depend only on the exponent's lowest bit, whatever its sign.
    state[0].except(exponent.less(0) & base.abs().differs(1), 0)
}
