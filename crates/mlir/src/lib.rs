//! The front end for MLIR: linalg, HFusion and Torch on tensors, and Triton and HIVM kernels.
//!
//! [`Function::parse`] reads text and picks the entry. A function on tensors becomes a graph for given shapes, and a
//! kernel a block program.

#![forbid(unsafe_code)]

mod export;
mod function;
mod import;
mod syntax;

pub use export::hfusion;
pub use function::{Entry, Function, Kind, Strictness};
pub use seamweld_graph::Declaration;
pub use syntax::{MAX_BYTES, MAX_DEPTH, MAX_OPERATIONS};
