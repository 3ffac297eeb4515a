//! Element types, and the operations on single elements that graphs and kernels share.
//!
//! The comments here are the contract: the reference evaluator and the generated code each
//! implement them independently. Integer arithmetic wraps at the width of its type, and nothing traps.

use std::cmp::Ordering;
use std::fmt;

/// The type of a tensor's elements, as they are stored in memory (little-endian).
///
/// Casts round to nearest even between floats and from integers, wrap between integers, and give
/// `x != 0` for `Bool`. From a float to an integer they truncate; a value that is out of range or
/// NaN gives an unspecified integer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs)]
pub enum DType {
    F64,
    F32,
    F16,
    BF16,
    I64,
    I32,
    I16,
    I8,
    U64,
    U32,
    U16,
    U8,
    /// One byte: zero is false and anything else is true. True is written as one.
    Bool,
}

impl DType {
    /// Every element type.
    pub const ALL: [Self; 13] = {
        use DType::*;
        [F64, F32, F16, BF16, I64, I32, I16, I8, U64, U32, U16, U8, Bool]
    };

    /// The size of one element in memory.
    pub const fn bytes(self) -> usize {
        match self {
            Self::F64 | Self::I64 | Self::U64 => 8,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::F16 | Self::BF16 | Self::I16 | Self::U16 => 2,
            Self::I8 | Self::U8 | Self::Bool => 1,
        }
    }

    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F64 | Self::F32 | Self::F16 | Self::BF16)
    }

    /// Whether this is a floating-point type of 16 bits.
    pub const fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::BF16)
    }

    /// The type that this is computed in.
    pub const fn working(self) -> Self {
        if self.is_half() { Self::F32 } else { self }
    }

    /// Whether this is a signed integer type.
    pub const fn is_signed(self) -> bool {
        matches!(self, Self::I64 | Self::I32 | Self::I16 | Self::I8)
    }

    /// Whether this is a signed or unsigned integer type.
    pub const fn is_integer(self) -> bool {
        !self.is_float() && !matches!(self, Self::Bool)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&format!("{self:?}").to_lowercase())
    }
}

/// An operation on one element. The result has the operand's type. From `Floor` on they take floats
/// only, and treat NaN, infinities and signed zero as C does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Unary {
    Neg,
    Abs,
    /// Bitwise on integers, logical on `Bool`.
    Not,
    Floor,
    Ceil,
    /// To the nearest integer, ties to even.
    Round,
    Trunc,
    Sqrt,
    Exp,
    /// `exp(x) - 1`, accurate near zero.
    ExpM1,
    Log,
    /// `log(1 + x)`, accurate near zero.
    Log1p,
    Sin,
    Cos,
    Atan,
    Tanh,
    Erf,
    /// `1 / (1 + exp(-x))`.
    Sigmoid,
}

impl Unary {
    /// Whether it takes one instruction.
    pub const fn is_cheap(self) -> bool {
        use Unary::*;
        matches!(self, Neg | Abs | Not | Floor | Ceil | Round | Trunc)
    }
}

/// An operation on two elements of one type. The result has that type.
/// `Bool` takes only `Min`, `Max`, `And`, `Or` and `Xor`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Integers truncate; `x / 0` is 0, and the lowest integer over -1 wraps to itself.
    Div,
    /// The exact remainder of truncating division (C's `%` and `fmod`). For integers `x % 0` is 0.
    Rem,
    /// C's `pow` for floats. Integers wrap; a negative exponent gives 0 unless the base is 1 or -1.
    Pow,
    /// NaN if either operand is NaN. Of two zeros, either.
    Min,
    /// NaN if either operand is NaN. Of two zeros, either.
    Max,
    And,
    Or,
    Xor,
    /// A count that is negative or at least the type's width shifts every bit out.
    ShiftLeft,
    /// Arithmetic for signed types. Counts are treated as for `ShiftLeft`.
    ShiftRight,
    /// For `U64`: the first two words of Philox4x32-10 for this counter and this key.
    Philox,
}

/// A comparison of two elements of one type. With a NaN operand only `NotEqual` is true.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
}

/// How reductions, scans and scatters combine elements. On `Bool`, `Min` is "all" and `Max` is "any".
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Combiner {
    Sum,
    Product,
    Min,
    Max,
}

impl Combiner {
    /// The operation that combines two elements.
    pub const fn binary(self) -> Binary {
        match self {
            Self::Sum => Binary::Add,
            Self::Product => Binary::Mul,
            Self::Min => Binary::Min,
            Self::Max => Binary::Max,
        }
    }

    /// The result of combining no elements.
    pub fn identity(self, dtype: DType) -> Literal {
        let all_ones = u64::MAX >> (64 - 8 * dtype.bytes());
        let highest = match dtype {
            DType::Bool => 1,
            _ if dtype.is_signed() => all_ones >> 1,
            _ => all_ones,
        };
        match self {
            Self::Sum => Literal::from_f64(dtype, 0.0),
            Self::Product => Literal::from_f64(dtype, 1.0),
            Self::Min if dtype.is_float() => Literal::from_f64(dtype, f64::INFINITY),
            Self::Max if dtype.is_float() => Literal::from_f64(dtype, f64::NEG_INFINITY),
            Self::Min => Literal { dtype, bits: highest },
            Self::Max => Literal { dtype, bits: if dtype.is_signed() { highest + 1 } else { 0 } },
        }
    }
}

/// One element, held as the bits it has in memory so that it can be hashed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Literal {
    /// The element's type.
    pub dtype: DType,
    /// Its bytes in memory, zero-extended.
    pub bits: u64,
}

impl Literal {
    /// `value` cast to `dtype`.
    pub fn from_f64(dtype: DType, value: f64) -> Self {
        let bits = match dtype {
            DType::F64 => value.to_bits(),
            DType::F32 => (value as f32).to_bits().into(),
            DType::F16 => half::f16::from_f32(sticky_single(value)).to_bits().into(),
            DType::BF16 => half::bf16::from_f32(sticky_single(value)).to_bits().into(),
            DType::Bool => (value != 0.0).into(),
            DType::U64 => value as u64,
            _ => return Self::from_i64(dtype, value as i64),
        };
        Self { dtype, bits }
    }

    /// `value` cast to `dtype`.
    pub fn from_i64(dtype: DType, value: i64) -> Self {
        if dtype.is_integer() {
            Self { dtype, bits: value as u64 & (u64::MAX >> (64 - 8 * dtype.bytes())) }
        } else {
            Self::from_f64(dtype, value as f64)
        }
    }

    /// The element cast to `f64`.
    pub fn to_f64(self) -> f64 {
        match self.dtype {
            DType::F64 => f64::from_bits(self.bits),
            DType::F32 => f32::from_bits(self.bits as u32).into(),
            DType::F16 => half::f16::from_bits(self.bits as u16).into(),
            DType::BF16 => half::bf16::from_bits(self.bits as u16).into(),
            DType::U64 => self.bits as f64,
            _ => self.to_i64() as f64,
        }
    }

    /// The element cast to `i64`.
    pub fn to_i64(self) -> i64 {
        let unused_bits = 64 - 8 * self.dtype.bytes();
        match self.dtype {
            DType::Bool => (self.bits != 0).into(),
            dtype if dtype.is_float() => self.to_f64() as i64,
            dtype if dtype.is_signed() => (self.bits as i64) << unused_bits >> unused_bits,
            _ => self.bits as i64,
        }
    }
}

/// An `f32` that rounds to a narrower float as `value` would: whatever is cut off leaves a one in the
/// last place. `half`'s own conversions from `f64` forget those bits, and so see ties that are none.
fn sticky_single(value: f64) -> f32 {
    let nearest = value as f32;
    match f64::from(nearest).abs().partial_cmp(&value.abs()) {
        Some(Ordering::Greater) => f32::from_bits((nearest.to_bits() - 1) | 1),
        Some(Ordering::Less) => f32::from_bits(nearest.to_bits() | 1),
        _ => nearest,
    }
}

impl fmt::Display for Literal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.dtype {
            DType::F64 => write!(formatter, "{:?}", self.to_f64()),
            DType::U64 => write!(formatter, "{}", self.bits),
            dtype if dtype.is_float() => write!(formatter, "{:?}", self.to_f64() as f32),
            _ => write!(formatter, "{}", self.to_i64()),
        }
    }
}
