//! The front end for PyTorch's ATen operators.
//!
//! A [`Program`] is a list of functional operator calls with their arguments in schema order, which is
//! how both FX graphs and the Torch dialect of MLIR hold them. Each call names the types of its results,
//! so PyTorch's own rules decide those; shapes are worked out here, as symbolic sizes.

#![forbid(unsafe_code)]

mod call;
mod operators;
mod program;

pub use operators::supported;
pub use program::{Argument, Expression, Input, Instruction, Program, Reference};
