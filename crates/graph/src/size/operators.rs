//! Conversions to sizes, and their sums, differences and products.

use std::iter::{Product, Sum};
use std::ops::{Add, Mul, Neg, Sub};

use smallvec::SmallVec;

use super::{Form, MAX_FACTORS, Size, Term};

impl Size {
    fn plus(&self, other: &Size) -> Size {
        self.plus_multiple(other, 1).unwrap_or(Size::SATURATED)
    }

    fn minus(&self, other: &Size) -> Size {
        self.plus_multiple(other, -1).unwrap_or(Size::SATURATED)
    }

    fn times(&self, other: &Size) -> Size {
        let product = match (self.as_constant(), other.as_constant()) {
            (Some(0), _) | (_, Some(0)) => Some(Size::ZERO),
            (Some(i64::MAX), _) | (_, Some(i64::MAX)) => None,
            (Some(factor), _) => Size::ZERO.plus_multiple(other, factor),
            (_, Some(factor)) => Size::ZERO.plus_multiple(self, factor),
            (None, None) => self.times_polynomial(other),
        };
        product.unwrap_or(Size::SATURATED)
    }

    /// `self + other * factor`, unless that overflows.
    fn plus_multiple(&self, other: &Size, factor: i64) -> Option<Size> {
        if self.is(i64::MAX) || other.is(i64::MAX) {
            return None;
        }
        let constant = self.constant().checked_add(other.constant().checked_mul(factor)?)?;
        match (self.as_constant(), other.as_constant()) {
            (Some(_), Some(_)) => return Some(constant.into()),
            (_, Some(0)) => return Some(self.clone()),
            (Some(0), _) if factor == 1 => return Some(other.clone()),
            _ => {}
        }
        let mut terms = Vec::with_capacity(self.terms().len() + other.terms().len());
        terms.extend_from_slice(self.terms());
        for Term { factors, coefficient } in other.terms() {
            let coefficient = coefficient.checked_mul(factor)?;
            terms.push(Term { factors: factors.clone(), coefficient });
        }
        Some(Size::from_terms(terms, constant))
    }

    fn times_polynomial(&self, other: &Size) -> Option<Size> {
        if self.terms().len() * other.terms().len() > MAX_FACTORS {
            return None;
        }
        let mut terms = Vec::new();
        for (left, left_factors) in self.products().chain([(self.constant(), &[][..])]) {
            for (right, right_factors) in other.products().chain([(other.constant(), &[][..])]) {
                let coefficient = left.checked_mul(right)?;
                if coefficient != 0 {
                    let mut factors: SmallVec<_> =
                        left_factors.iter().chain(right_factors).cloned().collect();
                    factors.sort_unstable();
                    terms.push(Term { factors, coefficient });
                }
            }
        }
        Some(Size::from_terms(terms, 0))
    }
}

macro_rules! operator {
    ($trait:ident, $method:ident, $implementation:ident) => {
        operator!($trait, $method, $implementation, Size);
        operator!($trait, $method, $implementation, &Size);
    };
    ($trait:ident, $method:ident, $implementation:ident, $left:ty) => {
        impl $trait<Size> for $left {
            type Output = Size;
            fn $method(self, other: Size) -> Size {
                self.$implementation(&other)
            }
        }

        impl $trait<&Size> for $left {
            type Output = Size;
            fn $method(self, other: &Size) -> Size {
                self.$implementation(other)
            }
        }

        impl $trait<i64> for $left {
            type Output = Size;
            fn $method(self, other: i64) -> Size {
                self.$implementation(&other.into())
            }
        }
    };
}

operator!(Add, add, plus);
operator!(Sub, sub, minus);
operator!(Mul, mul, times);

impl Neg for &Size {
    type Output = Size;
    fn neg(self) -> Size {
        Size::ZERO.minus(self)
    }
}

impl Neg for Size {
    type Output = Size;
    fn neg(self) -> Size {
        -&self
    }
}

impl Sum for Size {
    fn sum<I: Iterator<Item = Size>>(sizes: I) -> Size {
        sizes.fold(Size::ZERO, Add::add)
    }
}

impl<'a> Sum<&'a Size> for Size {
    fn sum<I: Iterator<Item = &'a Size>>(sizes: I) -> Size {
        sizes.fold(Size::ZERO, Add::add)
    }
}

impl Product for Size {
    fn product<I: Iterator<Item = Size>>(sizes: I) -> Size {
        sizes.fold(Size::ONE, Mul::mul)
    }
}

impl<'a> Product<&'a Size> for Size {
    fn product<I: Iterator<Item = &'a Size>>(sizes: I) -> Size {
        sizes.fold(Size::ONE, Mul::mul)
    }
}

impl Default for Size {
    fn default() -> Self {
        Self::ZERO
    }
}

impl From<i64> for Size {
    #[inline]
    fn from(constant: i64) -> Self {
        Self(Form::Constant(constant))
    }
}

impl From<i32> for Size {
    #[inline]
    fn from(constant: i32) -> Self {
        i64::from(constant).into()
    }
}

impl From<usize> for Size {
    #[inline]
    fn from(constant: usize) -> Self {
        i64::try_from(constant).map_or(Self::SATURATED, Self::from)
    }
}

impl From<&Size> for Size {
    #[inline]
    fn from(size: &Size) -> Self {
        size.clone()
    }
}
