//! The types of elements. Kernels are generated for a type, so the code around them needs only its name.

use half::{bf16, f16};
use num_complex::{Complex32, Complex64};
use seamweld_kernel::DType;

/// A scalar of any type, which it holds exactly.
pub type Number = Complex64;

pub(crate) const ZERO: Number = Number::ZERO;
pub(crate) const ONE: Number = Number::ONE;

/// The type of an element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
#[allow(missing_docs)]
pub enum Element {
    F32,
    F64,
    C32,
    C64,
    F16,
    BF16,
    I8,
    U8,
    I32,
    U32,
    U64,
}

impl Element {
    /// Its size in memory.
    #[inline]
    pub const fn bytes(self) -> usize {
        // Written as a shift, so that dividing by it is one too.
        1 << match self {
            Self::I8 | Self::U8 => 0,
            Self::F16 | Self::BF16 => 1,
            Self::F32 | Self::I32 | Self::U32 => 2,
            Self::F64 | Self::C32 | Self::U64 => 3,
            Self::C64 => 4,
        }
    }

    /// Whether it has a real and an imaginary part.
    #[inline]
    pub const fn is_complex(self) -> bool {
        matches!(self, Self::C32 | Self::C64)
    }

    /// Whether it is one of the four types that every routine takes.
    #[inline]
    pub const fn is_field(self) -> bool {
        matches!(self, Self::F32 | Self::F64 | Self::C32 | Self::C64)
    }

    /// The type of its parts.
    #[inline]
    pub const fn real(self) -> Self {
        match self {
            Self::C32 => Self::F32,
            Self::C64 => Self::F64,
            _ => self,
        }
    }

    #[inline]
    pub(crate) const fn parts(self) -> usize {
        1 + self.is_complex() as usize
    }

    /// The type of its parts, to a kernel.
    #[inline]
    pub(crate) const fn dtype(self) -> DType {
        match self {
            Self::F32 | Self::C32 => DType::F32,
            Self::F64 | Self::C64 => DType::F64,
            Self::F16 => DType::F16,
            Self::BF16 => DType::BF16,
            Self::I8 => DType::I8,
            Self::U8 => DType::U8,
            Self::I32 => DType::I32,
            Self::U32 => DType::U32,
            Self::U64 => DType::U64,
        }
    }

    /// The field that holds every element of this type and of `other`.
    #[inline]
    pub(crate) const fn join(self, other: Self) -> Self {
        const fn is_wide(element: Element) -> bool {
            matches!(element, Element::F64 | Element::C64 | Element::I32 | Element::U32)
        }
        match (self.is_complex(), is_wide(self) || is_wide(other)) {
            (false, false) => Self::F32,
            (false, true) => Self::F64,
            (true, false) => Self::C32,
            (true, true) => Self::C64,
        }
    }

    /// `number` as two arguments of a kernel that computes in this field.
    #[inline]
    pub(crate) fn bits(self, number: Number) -> [i64; 2] {
        match self.real() {
            Self::F64 => [number.re.to_bits() as i64, number.im.to_bits() as i64],
            _ => [(number.re as f32).to_bits().into(), (number.im as f32).to_bits().into()],
        }
    }

    /// The smallest normal number of this field.
    #[inline]
    pub(crate) fn tiny(self) -> f64 {
        if self.real() == Self::F32 { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE }
    }

    /// The distance from one to the next number of this field.
    #[inline]
    pub(crate) fn epsilon(self) -> f64 {
        if self.real() == Self::F32 { f32::EPSILON.into() } else { f64::EPSILON }
    }
}

impl std::fmt::Display for Element {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        // To a user of NumPy, c64 would be its complex64, which is our `C32`.
        let kind = if self.is_complex() { "complex " } else { "" };
        formatter.write_str(&format!("{kind}{:?}", self.real()).to_lowercase())
    }
}

mod private {
    pub trait Sealed {}
}

/// A type that matrices and vectors can hold.
pub trait Stored: private::Sealed + Copy + Default + Send + Sync + 'static {
    /// Its name.
    const ELEMENT: Element;
}

/// `f32`, `f64`, or a complex number made of either: what every routine takes.
pub trait Field: Stored {
    /// The type of its parts.
    type Real: Field<Real = Self::Real>;

    /// The same value.
    fn number(self) -> Number;

    /// The nearest value.
    fn from_number(number: Number) -> Self;
}

macro_rules! stored {
    ($($type:ty: $element:ident),*) => {$(
        impl private::Sealed for $type {}
        impl Stored for $type {
            const ELEMENT: Element = Element::$element;
        }
    )*};
}
stored!(f32: F32, f64: F64, Complex32: C32, Complex64: C64, f16: F16, bf16: BF16);
stored!(i8: I8, u8: U8, i32: I32, u32: U32, u64: U64);

macro_rules! fields {
    ($($real:ty, $complex:ty;)*) => {$(
        impl Field for $real {
            type Real = Self;

            #[inline]
            fn number(self) -> Number {
                Number::new(self.into(), 0.0)
            }

            #[inline]
            fn from_number(number: Number) -> Self {
                number.re as Self
            }
        }

        impl Field for $complex {
            type Real = $real;

            #[inline]
            fn number(self) -> Number {
                Number::new(self.re.into(), self.im.into())
            }

            #[inline]
            fn from_number(number: Number) -> Self {
                Self::new(number.re as $real, number.im as $real)
            }
        }
    )*};
}
fields!(f32, Complex32; f64, Complex64;);
