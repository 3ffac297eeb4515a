//! The kernel IR: what one tile of work does, in terms of scalars, pointers and vectors.
//!
//! Schedules write kernels through [`Builder`], which expands every typed element operation and math
//! function into the few instructions of [`ir`]. Emitters read only those. [`Interpreter`] is their
//! meaning.

pub mod block;
mod builder;
mod element;
mod interpreter;
mod interval;
pub mod ir;
mod math;
pub mod passes;
mod print;
mod program;
mod semantics;
pub mod tasks;
mod verify;

pub use builder::{Address, Builder, Factor, Pointer, Route, Scalar, Streaming, Vector};
pub use element::{Binary, Combiner, Comparison, DType, Literal, Unary};
pub use interpreter::Interpreter;
pub use interval::Interval;
pub use ir::{Cache, Kernel};
pub use program::{Call, Dots, Fault, Program, Span, Target};
