//! From one definition to all of its symbols.

use std::ffi::c_int;

use seamweld_math::{Complex32, Complex64, Field, Number};

/// A size, a stride or a count.
pub type Int = isize;
pub type Scalar = Number;
pub type Real = f64;
/// A position that counts from 1, or 0 for none.
pub type Index = usize;

/// An option: a capital letter from Fortran, or one of CBLAS's codes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Choice(pub c_int);

/// The caller's memory.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Array(pub *mut u8);

/// An argument that Fortran passes by reference. Only a caller makes one, and vouches for it.
#[repr(transparent)]
pub struct Reference<T>(*const T);

/// How CBLAS passes a scalar of this type.
pub trait Passed {
    type ByC;
}

/// An argument as it arrives, which stands for a `T`.
pub trait Decode<T> {
    fn decode(self) -> T;
}

macro_rules! decode {
    ($($raw:ty => $type:ty: |$value:ident| $decoded:expr;)*) => {$(
        impl Decode<$type> for $raw {
            #[inline]
            fn decode(self) -> $type {
                let $value = self;
                $decoded
            }
        }
    )*};
}
decode! {
    i32 => Int: |value| value as Int;
    i64 => Int: |value| value as Int;
    u8 => Choice: |letter| Choice(letter.to_ascii_uppercase().into());
    c_int => Choice: |code| Choice(code);
    f32 => Real: |value| value.into();
    f64 => Real: |value| value;
    Array => Array: |array| array;
}

macro_rules! scalars {
    ($($type:ty: $by_c:ty),*) => {$(
        decode! { $type => Scalar: |value| value.number(); }
        impl Passed for $type {
            type ByC = $by_c;
        }
    )*};
}
scalars!(f32: f32, f64: f64, Complex32: Reference<Complex32>, Complex64: Reference<Complex64>);

impl<T: Decode<U>, U> Decode<U> for Reference<T> {
    #[inline]
    fn decode(self) -> U {
        // SAFETY: the calling convention makes it point at such a value.
        unsafe { self.0.read_unaligned() }.decode()
    }
}

/// The type of a routine's elements, by the letters before its name.
macro_rules! element {
    (s) => {
        f32
    };
    (d) => {
        f64
    };
    (c) => {
        seamweld_math::Complex32
    };
    (z) => {
        seamweld_math::Complex64
    };
    (is) => {
        element!(s)
    };
    (id) => {
        element!(d)
    };
    (ic) => {
        element!(c)
    };
    (iz) => {
        element!(z)
    };
    (sc) => {
        element!(c)
    };
    (dz) => {
        element!(z)
    };
    (cs) => {
        element!(c)
    };
    (zd) => {
        element!(z)
    };
    (ds) => {
        element!(s)
    };
    (sds) => {
        element!(s)
    };
}

/// The type that an argument arrives as.
macro_rules! raw {
    ($any:ident $prefix:ident $int:ty, Array) => { $crate::export::Array };
    (fortran $prefix:ident $int:ty, Choice) => { $crate::export::Reference<u8> };
    (fortran $prefix:ident $int:ty, Scalar) => { $crate::export::Reference<element!($prefix)> };
    (fortran $prefix:ident $int:ty, $kind:ident) => { $crate::export::Reference<raw!(c $prefix $int, $kind)> };
    ($c:ident $prefix:ident $int:ty, Choice) => { std::ffi::c_int };
    ($c:ident $prefix:ident $int:ty, Int) => { $int };
    ($c:ident $prefix:ident $int:ty, Scalar) => { <element!($prefix) as $crate::export::Passed>::ByC };
    ($c:ident $prefix:ident $int:ty, Real) => { <element!($prefix) as seamweld_math::Field>::Real };
}

/// The type that a result leaves as, or with a value, that value.
macro_rules! result {
    ($any:ident $prefix:ident $int:ty, Scalar) => { element!($prefix) };
    ($any:ident $prefix:ident $int:ty, Real) => { raw!(c $prefix $int, Real) };
    ($any:ident $prefix:ident $int:ty, f64) => { f64 };
    (fortran $prefix:ident $int:ty, Index) => { $int };
    (c $prefix:ident $int:ty, Index) => { usize };
    (fortran Index = $value:expr) => { $value as _ };
    (c Index = $value:expr) => { $value.saturating_sub(1) };
    ($any:ident $kind:ident = $value:expr) => { seamweld_math::Field::from_number($value.into()) };
}

/// Defines routines: their conventions, their names as prefixes and a stem, their arguments and their body.
///
/// The conventions are `fortran`, `c`, and `layout` for CBLAS routines whose first argument is the layout. A body
/// gets a [`Call`](crate::call::Call), and fails with the name of an argument that is wrong. Where a call can be over
/// in nanoseconds the body is inlined, so that each symbol has its own, for its type.
macro_rules! routine {
    ($($(#[$attribute:meta])* [$($conventions:ident)*] $($prefixes:tt $stem:ident)|+ ($call:ident $(, $name:ident: $kind:ident)* $(,)?)
        $(-> $result:ident)? $body:block)*) => {$(
        #[allow(unused_imports, clippy::too_many_arguments, clippy::unused_unit)]
        const _: () = {
            use $crate::export::{Array, Choice, Index, Int, Real, Scalar};
            const NAMES: &[&str] = &[$(stringify!($name)),*];

            $(#[$attribute])*
            fn body($call: &$crate::call::Call, $($name: $kind),*) -> routine!(@type $($result)?) {
                $call.guard(#[inline(always)] || $body)
            }
            routine!(@stems [$($conventions)*] [$($prefixes $stem)+] [($($name: $kind),*) $($result)?]);
        };
    )*};
    (@type) => { () };
    (@type $result:ident) => { $result };
    (@stems $conventions:tt [$([$($prefix:ident)*] $stem:ident)+] $signature:tt) => {
        $($(routine!(@conventions $conventions $prefix $stem $signature);)*)+
    };
    (@conventions [$($convention:ident)*] $prefix:ident $stem:ident $signature:tt) => {
        $(routine!(@names $convention $prefix $stem $signature);)*
    };
    (@names fortran $prefix:ident $stem:ident $signature:tt) => {
        routine!(@symbol fortran [] "" "_" i32, $prefix $stem $signature);
        routine!(@symbol fortran [] "scipy_" "_" i32, $prefix $stem $signature);
        routine!(@symbol fortran [] "scipy_" "_64_" i64, $prefix $stem $signature);
    };
    (@names c $($rest:tt)*) => { routine!(@cblas [] $($rest)*); };
    (@names layout $($rest:tt)*) => { routine!(@cblas [layout] $($rest)*); };
    (@cblas $layout:tt $prefix:ident $stem:ident $signature:tt) => {
        routine!(@symbol c $layout "cblas_" "" i32, $prefix $stem $signature);
        routine!(@symbol c $layout "scipy_cblas_" "" i32, $prefix $stem $signature);
        routine!(@symbol c $layout "scipy_cblas_" "64_" i64, $prefix $stem $signature);
    };
    (@symbol $convention:ident [$($layout:ident)?] $before:literal $after:literal $int:ty, $prefix:ident $stem:ident
        [($($name:ident: $kind:ident),*) $($result:ident)?]) => {
        const _: () = {
            #[unsafe(export_name = concat!($before, stringify!($prefix), stringify!($stem), $after))]
            extern "C" fn symbol($($layout: std::ffi::c_int,)? $($name: raw!($convention $prefix $int, $kind)),*)
                $(-> result!($convention $prefix $int, $result))?
            {
                static SYMBOL: $crate::call::Symbol = $crate::call::Symbol {
                    name: [$before, stringify!($prefix), stringify!($stem), $after],
                    arguments: NAMES,
                    element: <element!($prefix) as seamweld_math::Stored>::ELEMENT,
                    is_wide: size_of::<$int>() == 8,
                };
                let call = $crate::call::Call::new(&SYMBOL, [$($layout,)? $crate::call::COLUMN_MAJOR][0]);
                let _value = body(&call, $($crate::export::Decode::decode($name)),*);
                $(result!($convention $result = _value))?
            }
        };
    };
}
