//! Factors such as alpha and beta, for which a kernel is specialised.

use super::Lanes;
use crate::{Element, Number};

/// What a kernel may assume of a factor.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Scale {
    /// What it multiplies is not even read.
    Zero,
    One,
    Real,
    Complex,
}

impl Scale {
    #[inline]
    pub fn of(number: Number) -> Self {
        match (number.re, number.im) {
            (0.0, 0.0) => Self::Zero,
            (1.0, 0.0) => Self::One,
            (_, 0.0) => Self::Real,
            _ => Self::Complex,
        }
    }

    /// The factor that is the call's next argument.
    pub fn argument(self, element: Element) -> Factor {
        let value = Lanes::argument(if self == Self::Complex { element } else { element.real() });
        Factor { scale: self, value }
    }
}

/// A factor such as alpha, in a kernel.
#[derive(Clone, Copy)]
pub struct Factor {
    scale: Scale,
    pub value: Lanes,
}

impl Factor {
    /// `sum` plus this times what `term` gives. `None` is zero.
    pub fn add_to(self, sum: Option<Lanes>, term: impl FnOnce() -> Lanes) -> Option<Lanes> {
        match (self.scale, sum) {
            (Scale::Zero, _) => sum,
            (Scale::One, None) => Some(term()),
            (Scale::One, Some(sum)) => Some(sum + term()),
            (_, None) => Some(term() * self.value),
            (_, Some(sum)) => Some(term().mul_add(self.value, sum)),
        }
    }
}
