//! Indices and addresses, with operators.

use std::ops;

use seamweld_kernel::{Address, Builder, Cache, Pointer, Scalar};

use super::{Lanes, build};
use crate::Element;

/// An `i64` that all lanes share. Conditions are 0 or 1.
#[derive(Clone, Copy)]
pub struct Int(pub Scalar);

macro_rules! constants {
    ($($type:ty),*) => {$(
        impl From<$type> for Int {
            fn from(value: $type) -> Self {
                Self(build(|builder| builder.int(value as i64)))
            }
        }
    )*};
}
constants!(i32, usize);

macro_rules! operators {
    ($($name:ident $method:ident $op:ident),*) => {$(
        impl<T: Into<Int>> ops::$name<T> for Int {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.apply(Builder::$op, other.into())
            }
        }
    )*};
}
operators!(Add add add, Sub sub sub, Mul mul mul, Div div div, Rem rem rem, BitAnd bitand and);

impl Int {
    fn apply(self, op: fn(&mut Builder, Scalar, Scalar) -> Scalar, other: Self) -> Self {
        Self(build(|builder| op(builder, self.0, other.0)))
    }

    pub fn min(self, other: impl Into<Self>) -> Self {
        self.apply(Builder::min, other.into())
    }

    pub fn max(self, other: impl Into<Self>) -> Self {
        self.apply(Builder::max, other.into())
    }

    pub fn less(self, other: impl Into<Self>) -> Self {
        self.apply(Builder::less, other.into())
    }

    pub fn equal(self, other: impl Into<Self>) -> Self {
        self.apply(Builder::equal, other.into())
    }

    /// For a condition: `then` if it holds, else `otherwise`.
    pub fn choose(self, then: impl Into<Self>, otherwise: impl Into<Self>) -> Self {
        let (then, otherwise) = (then.into(), otherwise.into());
        Self(build(|builder| builder.choose(self.0, then.0, otherwise.0)))
    }
}

/// The address of an element. Adding to it counts parts.
#[derive(Clone, Copy)]
pub struct Place {
    pub address: Address,
    pub element: Element,
}

impl<T: Into<Int>> ops::Add<T> for Place {
    type Output = Self;

    fn add(mut self, parts: T) -> Self {
        let bytes = self.bytes(parts.into());
        self.address.pointer = build(|builder| builder.advance(self.address.pointer, bytes.0));
        self
    }
}

impl Place {
    pub fn new(pointer: Pointer, element: Element) -> Self {
        Self { address: pointer.into(), element }
    }

    fn bytes(self, parts: Int) -> Int {
        parts * self.element.real().bytes()
    }

    /// As `self + parts`, but as an index register, which all the lines that a loop walks can share.
    pub fn at(mut self, parts: impl Into<Int>) -> Self {
        self.address.index = Some(parts.into().0);
        self
    }

    /// Consecutive parts. Lanes outside the mask are zero.
    pub fn load(self, mask: Option<Lanes>) -> Lanes {
        let (dtype, mask) = (self.element.dtype(), mask.map(|mask| mask.vector));
        Lanes::new(build(|builder| builder.load(dtype, self.address, mask)), self.element)
    }

    pub fn store(self, lanes: Lanes, mask: Option<Lanes>) {
        let (dtype, mask) = (self.element.dtype(), mask.map(|mask| mask.vector));
        build(|builder| builder.store(dtype, self.address, lanes.vector, mask));
    }

    /// The element, in every lane or pair of lanes.
    pub fn splat(self) -> Lanes {
        let part = |part| {
            let (dtype, address) = (self.element.dtype(), self.address.plus(part));
            Lanes::new(build(|builder| builder.load_splat(dtype, address)), self.element.real())
        };
        if self.element.is_complex() { Lanes::complex(part(0), part(1)) } else { part(0) }
    }

    /// Elements that are `step` parts apart, in a kernel of four lanes.
    pub fn gather(self, step: Int) -> Lanes {
        if self.element.is_complex() {
            let [low, high] = [0, 1].map(|at| self.at(step * at).load(Some(Lanes::between(0, 2))));
            return low.shuffle(high, |lane| lane / 2 * 2 + lane);
        }
        let part = |lane: usize| self.at(step * lane).splat();
        // Any lane of a splat will do, and these patterns are one instruction each.
        let pattern = if self.element.bytes() == 8 { [0, 4, 2, 6] } else { [0, 4, 1, 5] };
        let [low, high] =
            [0, 2].map(|first| part(first).shuffle(part(first + 1), |lane| pattern[lane]));
        low.shuffle(high, |lane| lane / 2 * 4 + lane)
    }

    /// Stores the first element of `lanes`.
    pub fn store_one(self, lanes: Lanes) {
        self.store(lanes, Some(Lanes::between(0, self.element.parts())));
    }

    /// The integer here.
    #[cfg(feature = "lapack")]
    pub fn int(self) -> Int {
        Int(build(|builder| builder.load_scalar(self.element.dtype(), self.address)))
    }

    /// Hints that the cache line `bytes` further on is needed soon.
    pub fn prefetch(self, bytes: usize, cache: Cache) {
        build(|builder| builder.prefetch(self.address.pointer, bytes as i64, cache));
    }
}
