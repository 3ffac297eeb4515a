//! BLAS, LAPACK and random numbers behind one API, on CPUs and NVIDIA GPUs.
//!
//! ```
//! use seamweld_math::{Matrix, MatrixMut, Queue, Triangle};
//!
//! let queue = Queue::cpu()?;
//! let (a, mut gram) = ([1.0, 2.0, 3.0, 4.0, 5.0, 7.0], [0.0; 4]);
//! let a = Matrix::row_major(&a, 3, 2);
//! let mut gram = MatrixMut::row_major(&mut gram, 2, 2);
//! queue.gemm(1.0, a.t(), a, 0.0, &mut gram)?;
//! queue.potrf(gram.symmetric(Triangle::Lower))?;
//! # Ok::<(), seamweld_math::Error>(())
//! ```
//!
//! A [`Queue`] joins a device and its back ends. An operand carries its layout, its transposition, its structure
//! and its batch, so one method serves a whole family of routines: [`Queue::gemv`] is also `gbmv`, `symv` and `hpmv`,
//! and their batches.
//!
//! Inside, a method becomes a [`raw::Call`], which is checked against one table and handed to a [`Backend`]. Types
//! are values from there on, since each kernel is generated for its type when it is first needed.

mod api;
mod call;
mod cpu;
mod element;
mod engine;
mod error;
#[cfg(any(feature = "system", feature = "vendor"))]
mod foreign;
#[cfg(feature = "cuda")]
mod gpu;
mod kernels;
#[cfg(feature = "lapack")]
mod lapack;
mod native;
mod operand;
mod queue;
#[cfg(feature = "rng")]
mod random;
mod rotation;
mod routine;
mod site;
mod step;
mod view;

pub use api::{
    Buffer, Input, Matrix, MatrixMut, Order, Output, Reading, Region, Source, Writing, rotg, rotmg,
};
pub use call::{Pencil, Side, Transpose};
pub use element::{Element, Field, Number, Stored};
pub use error::{Error, Result};
#[cfg(feature = "system")]
pub use foreign::System;
#[cfg(feature = "vendor")]
pub use foreign::Vendor;
pub use half::{bf16, f16};
pub use native::Native;
pub use num_complex::{Complex32, Complex64};
pub use operand::{Structure, Triangle};
pub use queue::{Backend, Chain, Queue};
#[cfg(feature = "rng")]
pub use random::{Algorithm, Distribution, Generator};
pub use routine::Routine;
pub use seamweld_device::cuda::Stream;
pub use site::Device;

use operand::Operand;
use view::View;

/// The layer below the typed API, for faces in other languages: operands of any type, and the native routines.
pub mod raw {
    pub use crate::call::{Argument, Call, Outcome};
    pub use crate::cpu::Cpu;
    pub use crate::cpu::code::prepare;
    pub use crate::engine::Engine;
    pub use crate::error::{catch, set_last_resort};
    #[cfg(feature = "lapack")]
    pub use crate::lapack::Reflectors;
    pub use crate::operand::{Band, Operand};
    pub use crate::rotation::*;
    pub use crate::view::View;
}

/// Runs the manual's example as a test.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/math.md")]
struct Manual;
