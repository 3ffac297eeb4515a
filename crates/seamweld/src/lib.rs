//! Seamweld compiles tensor graphs into fused kernels, in milliseconds, and runs them.
//!
//! Load a [`Model`] from a file, or build a [`graph::Graph`]. It is compiled when it first meets some shapes, and any
//! number of threads may then run it at once.
//!
//! ```
//! use seamweld::graph::{Binary, Graph};
//! use seamweld::{DType, Model, Options, View};
//!
//! let mut graph = Graph::new();
//! let length = graph.symbol("length", 8);
//! let x = graph.input("x", DType::F32, &[length])?;
//! let square = graph.binary(Binary::Mul, x, x)?;
//! graph.output("square", square);
//!
//! let model = Model::from_graph(graph, &Options::default())?;
//! let outputs = model.run(&[("x", View::new(&[3], &[1.0_f32, 2.0, 3.0]))])?;
//! assert_eq!(outputs[0].to_vec::<f32>(), [1.0, 4.0, 9.0]);
//! # Ok::<(), seamweld::Error>(())
//! ```

#![forbid(unsafe_code)]

mod call;
mod device;
pub mod explain;
mod file;
mod flags;
mod kernel;
mod load;
mod mlir;
mod model;
mod options;
mod port;
mod trace;

pub use bytes::Bytes;
pub use call::{Call, LaunchTime, View};
pub use device::Device;
pub use explain::Explanation;
pub use file::write_atomically;
pub use flags::Flags;
pub use kernel::Kernel;
pub use load::Loaded;
pub use model::Model;
pub use options::Options;

pub use seamweld_aten as aten;
pub use seamweld_compiler::{
    Architecture, Buffer, Contents, Error, GridKernel, Interrupt, Layout, Operand, Parameter,
    Precision, Prepared, Reading, Result, RunError, Scope, Stage, SuperKernel, TaskTime, Verified,
    compare, tolerance, tuning_cache,
};
pub use seamweld_device::{Recycled, cuda};
pub use seamweld_graph::{self as graph, Axis, DType, Declaration as Port, Tensor};
pub use seamweld_kernel::Target;
#[cfg(feature = "math")]
pub use seamweld_math as math;
pub use seamweld_mlir::Entry;
pub use trace::chrome_trace;

/// Runs the manual's examples as tests.
#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
#[doc = include_str!("../../../docs/rust.md")]
struct Manual;
