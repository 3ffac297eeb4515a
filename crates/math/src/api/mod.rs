//! The typed, safe face: operands that borrow their memory, and a method of [`Queue`](crate::Queue) for each family
//! of routines.

mod blas;
mod buffer;
#[cfg(feature = "lapack")]
mod lapack;
mod matrix;

pub use blas::{rotg, rotmg};
pub use buffer::{Buffer, Source};
pub use matrix::{Input, Matrix, MatrixMut, Order, Output, Reading, Region, Writing};

/// A [`Call`](crate::call::Call) of a routine on operands that convert to regions.
macro_rules! call {
    ($routine:ident $(, $operand:expr)*) => {
        $crate::call::Call::new($crate::Routine::$routine, &[$($operand.into().argument),*])
    };
}
use call;
