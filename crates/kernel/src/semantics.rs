//! What each pure instruction computes, for the interpreter and for constant folding.
//! A lane is its bits, zero-extended to 64.

use half::{bf16, f16};

use crate::ir::{Conversion, LaneOp, Rounding, ScalarOp};
use crate::{Comparison, DType, Literal};

/// The low `count` bits, for a count up to 64.
pub(crate) fn low_bits(count: usize) -> u64 {
    !u64::MAX.unbounded_shl(count as u32)
}

pub(crate) fn scalar(op: ScalarOp, a: i64, b: i64) -> i64 {
    match op {
        ScalarOp::Add => a.wrapping_add(b),
        ScalarOp::Sub => a.wrapping_sub(b),
        ScalarOp::Mul => a.wrapping_mul(b),
        ScalarOp::MulHigh => ((u128::from(a as u64) * u128::from(b as u64)) >> 64) as i64,
        ScalarOp::Div => (a as u64).checked_div(b as u64).unwrap_or(0) as i64,
        ScalarOp::ShiftRight => (a as u64 >> b) as i64,
        ScalarOp::Min => a.min(b),
        ScalarOp::Max => a.max(b),
        ScalarOp::And => a & b,
        ScalarOp::Or => a | b,
        ScalarOp::Less => (a < b).into(),
        ScalarOp::Equal => (a == b).into(),
    }
}

#[inline]
pub(crate) fn lanewise(op: LaneOp, dtype: DType, [a, b, c]: [u64; 3]) -> u64 {
    match op {
        LaneOp::And => a & b,
        LaneOp::AndNot => !a & b,
        LaneOp::Or => a | b,
        LaneOp::Xor => a ^ b,
        LaneOp::DotWords => {
            dot(0, 16, |shift| i64::from((a >> shift) as i16) * i64::from((b >> shift) as i16))
        }
        LaneOp::DotBytes => {
            dot(c, 8, |shift| i64::from((a >> shift) as u8) * i64::from((b >> shift) as i8))
        }
        LaneOp::DotPairs => dot_pairs(a, b, c),
        _ => match dtype {
            DType::F32 => single(op, [a, b, c].map(to_f32)).to_bits().into(),
            DType::F64 => double(op, [a, b, c].map(f64::from_bits)).to_bits(),
            _ => integer(op, dtype, a, b) & low_bits(8 * dtype.bytes()),
        },
    }
}

fn dot(sum: u64, width: usize, product: impl Fn(usize) -> i64) -> u64 {
    sum.wrapping_add_signed((0..32).step_by(width).map(product).sum()) & low_bits(32)
}

fn dot_pairs(a: u64, b: u64, sum: u64) -> u64 {
    let flush = |x: f32| if x.is_subnormal() { 0.0_f32.copysign(x) } else { x };
    let add = |sum, shift: u32| {
        let [a, b] = [a, b].map(|pair| flush(to_f32(pair >> shift << 16)));
        flush(a.mul_add(b, sum))
    };
    [16, 0].into_iter().fold(flush(to_f32(sum)), add).to_bits().into()
}

macro_rules! float_arithmetic {
    ($name:ident, $float:ty) => {
        #[inline]
        fn $name(op: LaneOp, [a, b, c]: [$float; 3]) -> $float {
            match op {
                LaneOp::Add => a + b,
                LaneOp::Sub => a - b,
                LaneOp::Mul => a * b,
                LaneOp::Div | LaneOp::DivInRange => a / b,
                LaneOp::Min if a < b || a.is_nan() => a,
                LaneOp::Max if a > b || a.is_nan() => a,
                LaneOp::Min | LaneOp::Max => b,
                LaneOp::Sqrt => a.sqrt(),
                LaneOp::Exp2 if a < -126.0 => 0.0,
                LaneOp::Exp2 => a.exp2(),
                LaneOp::Round(Rounding::NearestEven) => a.round_ties_even(),
                LaneOp::Round(Rounding::Down) => a.floor(),
                LaneOp::Round(Rounding::Up) => a.ceil(),
                LaneOp::Round(Rounding::TowardZero) => a.trunc(),
                LaneOp::MulAdd => a.mul_add(b, c),
                LaneOp::MulSub => a.mul_add(b, -c),
                LaneOp::NegMulAdd => (-a).mul_add(b, c),
                LaneOp::Scale => {
                    let half = b as i64 >> 1;
                    a * power_of_two(half) as $float * power_of_two(b as i64 - half) as $float
                }
                _ => unreachable!("{op:?} does not take floats"),
            }
        }
    };
}
float_arithmetic!(single, f32);
float_arithmetic!(double, f64);

/// `2^exponent`, where that is a normal number.
pub(crate) fn power_of_two(exponent: i64) -> f64 {
    f64::from_bits((exponent.wrapping_add(1023) as u64) << 52)
}

fn integer(op: LaneOp, dtype: DType, a: u64, b: u64) -> u64 {
    match op {
        LaneOp::Add => a.wrapping_add(b),
        LaneOp::Sub => a.wrapping_sub(b),
        LaneOp::Mul => a.wrapping_mul(b),
        LaneOp::MulHigh => (a * b) >> 32,
        LaneOp::MulHalves => u64::from(a as u32) * u64::from(b as u32),
        LaneOp::Div => a.checked_div(b).unwrap_or(0),
        LaneOp::Min if !dtype.is_signed() => (extend(dtype, a) as u64).min(extend(dtype, b) as u64),
        LaneOp::Max if !dtype.is_signed() => (extend(dtype, a) as u64).max(extend(dtype, b) as u64),
        LaneOp::Min => extend(dtype, a).min(extend(dtype, b)) as u64,
        LaneOp::Max => extend(dtype, a).max(extend(dtype, b)) as u64,
        LaneOp::CountOnes => (a as u32).count_ones().into(),
        LaneOp::ShiftLeft => a.unbounded_shl(b.min(64) as u32),
        LaneOp::ShiftRight if dtype.is_signed() => (extend(dtype, a) >> b.min(63)) as u64,
        LaneOp::ShiftRight => a.unbounded_shr(b.min(64) as u32),
        _ => unreachable!("{op:?} does not take integers"),
    }
}

pub(crate) fn compare(comparison: Comparison, dtype: DType, a: u64, b: u64) -> bool {
    let order = if dtype.is_float() {
        Literal { dtype, bits: a }.to_f64().partial_cmp(&Literal { dtype, bits: b }.to_f64())
    } else {
        Some(extend(dtype, a).cmp(&extend(dtype, b)))
    };
    order.map_or(comparison == Comparison::NotEqual, |order| match comparison {
        Comparison::Equal => order.is_eq(),
        Comparison::NotEqual => order.is_ne(),
        Comparison::Less => order.is_lt(),
        Comparison::LessOrEqual => order.is_le(),
    })
}

pub(crate) fn convert(conversion: Conversion, bits: u64) -> u64 {
    let from_f32 = |value: f32| u64::from(value.to_bits());
    match conversion {
        Conversion::F16ToF32 => from_f32(f16::from_bits(bits as u16).to_f32()),
        Conversion::F32ToF16 => f16::from_f32(to_f32(bits)).to_bits().into(),
        Conversion::F32ToBF16 => bf16::from_f32(to_f32(bits)).to_bits().into(),
        Conversion::F32ToF64 => f64::from(to_f32(bits)).to_bits(),
        Conversion::F64ToF32 => from_f32(f64::from_bits(bits) as f32),
        Conversion::I32ToF32 => from_f32(bits as i32 as f32),
        Conversion::F32ToI32 => truncate(to_f32(bits).into(), 32),
        Conversion::I32ToF64 => f64::from(bits as i32).to_bits(),
        Conversion::F64ToI32 => truncate(f64::from_bits(bits), 32),
        Conversion::I64ToF32 => from_f32(bits as i64 as f32),
        Conversion::I64ToF64 => (bits as i64 as f64).to_bits(),
        Conversion::F64ToI64 => truncate(f64::from_bits(bits), 64),
        Conversion::I32ToI64 => bits as i32 as u64,
        Conversion::U32ToI64 | Conversion::I64ToI32 => bits & low_bits(32),
    }
}

/// Out of range this gives the lowest integer, as x86 does, so that the two can be compared.
fn truncate(value: f64, width: usize) -> u64 {
    let fits = value.abs() < power_of_two(width as i64 - 1);
    if fits { value as i64 as u64 & low_bits(width) } else { 1 << (width - 1) }
}

/// The integer that `bits` hold.
pub(crate) fn extend(dtype: DType, bits: u64) -> i64 {
    Literal { dtype, bits }.to_i64()
}

fn to_f32(bits: u64) -> f32 {
    f32::from_bits(bits as u32)
}
