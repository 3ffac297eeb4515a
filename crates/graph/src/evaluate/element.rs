//! The operations on single elements, as their definitions describe them.

use crate::{Binary, Comparison, DType, Literal, Unary};

/// A type wide enough to compute in: `f64` for floats, and `i128` for integers and `Bool`.
pub(super) trait Wide: Copy + PartialOrd {
    fn widen(literal: Literal) -> Self;
    fn narrow(self, dtype: DType) -> Literal;
    fn binary(self, binary: Binary, other: Self) -> Self;
    fn multiply_add(self, left: Self, right: Self) -> Self;
}

pub(crate) fn cast(x: Literal, dtype: DType) -> Literal {
    match dtype {
        _ if x.dtype == dtype => x,
        _ if x.dtype.is_float() => x.to_f64().narrow(dtype),
        DType::F64 => x.to_f64().narrow(dtype),
        DType::F32 | DType::F16 | DType::BF16 => sticky_double(i128::widen(x)).narrow(dtype),
        _ => i128::widen(x).narrow(dtype),
    }
}

/// An `f64` that rounds to a narrower float as this integer of 64 bits would. The nearest one may not.
fn sticky_double(whole: i128) -> f64 {
    const EXCESS: i128 = (1 << (64 - f64::MANTISSA_DIGITS)) - 1;
    let is_exact = whole.abs() >> f64::MANTISSA_DIGITS == 0 || whole & EXCESS == 0;
    (if is_exact { whole } else { whole & !EXCESS | (EXCESS + 1) }) as f64
}

pub(super) fn unary(unary: Unary, x: Literal) -> Literal {
    if !x.dtype.is_float() {
        let value = i128::widen(x);
        let result = match unary {
            Unary::Neg => -value,
            Unary::Abs => value.abs(),
            Unary::Not if x.dtype == DType::Bool => 1 - value,
            Unary::Not => !value,
            _ => unreachable!("{unary:?} takes floats"),
        };
        return result.narrow(x.dtype);
    }
    let value = x.to_f64();
    let result = match unary {
        Unary::Neg => -value,
        Unary::Abs => value.abs(),
        Unary::Not => unreachable!("Not takes no floats"),
        Unary::Floor => value.floor(),
        Unary::Ceil => value.ceil(),
        Unary::Round => value.round_ties_even(),
        Unary::Trunc => value.trunc(),
        Unary::Sqrt => value.sqrt(),
        Unary::Exp => value.exp(),
        Unary::ExpM1 => value.exp_m1(),
        Unary::Log => value.ln(),
        Unary::Log1p => value.ln_1p(),
        Unary::Sin => value.sin(),
        Unary::Cos => value.cos(),
        Unary::Atan => value.atan(),
        Unary::Tanh => value.tanh(),
        Unary::Erf => libm::erf(value),
        Unary::Sigmoid => 1.0 / (1.0 + (-value).exp()),
    };
    result.narrow(x.dtype)
}

pub(super) fn binary(binary: Binary, left: Literal, right: Literal) -> Literal {
    if left.dtype.is_float() {
        left.to_f64().binary(binary, right.to_f64()).narrow(left.dtype)
    } else {
        i128::widen(left).binary(binary, i128::widen(right)).narrow(left.dtype)
    }
}

pub(super) fn compare(comparison: Comparison, left: Literal, right: Literal) -> bool {
    fn test<T: Wide>(comparison: Comparison, left: Literal, right: Literal) -> bool {
        let (left, right) = (T::widen(left), T::widen(right));
        match comparison {
            Comparison::Equal => left == right,
            Comparison::NotEqual => left != right,
            Comparison::Less => left < right,
            Comparison::LessOrEqual => left <= right,
        }
    }
    if left.dtype.is_float() {
        test::<f64>(comparison, left, right)
    } else {
        test::<i128>(comparison, left, right)
    }
}

impl Wide for f64 {
    fn widen(literal: Literal) -> Self {
        literal.to_f64()
    }

    fn narrow(self, dtype: DType) -> Literal {
        Literal::from_f64(dtype, self)
    }

    fn binary(self, binary: Binary, other: Self) -> Self {
        match binary {
            Binary::Add => self + other,
            Binary::Sub => self - other,
            Binary::Mul => self * other,
            Binary::Div => self / other,
            Binary::Rem => self % other,
            Binary::Pow => self.powf(other),
            Binary::Min | Binary::Max if self.is_nan() || other.is_nan() => f64::NAN,
            Binary::Min => self.min(other),
            Binary::Max => self.max(other),
            _ => unreachable!("{binary:?} takes no floats"),
        }
    }

    #[inline(always)]
    fn multiply_add(self, left: Self, right: Self) -> Self {
        self + left * right
    }
}

impl Wide for i128 {
    fn widen(literal: Literal) -> Self {
        if literal.dtype == DType::U64 { literal.bits.into() } else { literal.to_i64().into() }
    }

    fn narrow(self, dtype: DType) -> Literal {
        Literal::from_i64(dtype, self as i64)
    }

    fn binary(self, binary: Binary, other: Self) -> Self {
        // Shifting by 64 leaves nothing of any type's bits.
        let count = || if (0..64).contains(&other) { other } else { 64 };
        match binary {
            Binary::Add => self.wrapping_add(other),
            Binary::Sub => self.wrapping_sub(other),
            Binary::Mul => self.wrapping_mul(other),
            Binary::Div => self.checked_div(other).unwrap_or(0),
            Binary::Rem => self.checked_rem(other).unwrap_or(0),
            Binary::Pow => power(self, other),
            Binary::Min => self.min(other),
            Binary::Max => self.max(other),
            Binary::And => self & other,
            Binary::Or => self | other,
            Binary::Xor => self ^ other,
            Binary::ShiftLeft => self << count(),
            Binary::ShiftRight => self >> count(),
            Binary::Philox => philox(self as u64, other as u64).into(),
        }
    }

    fn multiply_add(self, left: Self, right: Self) -> Self {
        self.wrapping_add(left.wrapping_mul(right))
    }
}

fn philox(counter: u64, key: u64) -> u64 {
    let halves = |wide: u64| [wide as u32, (wide >> 32) as u32];
    let ([mut first, mut second], [mut third, mut fourth]) = (halves(counter), [0; 2]);
    let mut key = halves(key);
    for _ in 0..10 {
        let (left, right) =
            (halves(0xD251_1F53 * u64::from(first)), halves(0xCD9E_8D57 * u64::from(third)));
        [first, second, third, fourth] =
            [right[1] ^ second ^ key[0], right[0], left[1] ^ fourth ^ key[1], left[0]];
        key = [key[0].wrapping_add(0x9E37_79B9), key[1].wrapping_add(0xBB67_AE85)];
    }
    u64::from(second) << 32 | u64::from(first)
}

fn power(base: i128, exponent: i128) -> i128 {
    if exponent < 0 && base.abs() != 1 {
        return 0;
    }
    (0..64).rev().fold(1, |result: i128, bit| {
        let factor = if exponent.abs() >> bit & 1 == 1 { base } else { 1 };
        result.wrapping_mul(result).wrapping_mul(factor)
    })
}
