//! The tensor IR: graphs of a few primitives over symbolic sizes.
//!
//! A [`Graph`] is built for one set of hints, the values of its symbols. Whatever building assumed
//! about them is in its [`Guards`], and the graph means the same for all symbols that pass those.
//! [`evaluate`] defines that meaning. Nothing here optimises.
//!
//! ```
//! use seamweld_graph::{DType, Function, Graph};
//!
//! let mut graph = Graph::new();
//! let rows = graph.symbol("rows", 8);
//! let x = graph.input("x", DType::F32, &[rows, 768.into()])?;
//! let bias = graph.input("bias", DType::F32, &[768.into()])?;
//! let sum = graph.build(x + bias)?;
//! let y = graph.apply(Function::Gelu, sum)?;
//! graph.output("y", y);
//! # Ok::<(), seamweld_graph::Error>(())
//! ```

#![deny(unsafe_code)]

mod build;
mod census;
mod composite;
mod declaration;
mod error;
mod evaluate;
mod fold;
mod formula;
mod graph;
mod guards;
mod mapping;
mod measure;
mod node;
mod print;
mod questions;
mod repeat;
mod size;
mod stages;
pub mod swm;
mod tensor;
mod verify;

pub use census::{MAX_FIELDS, Nesting};
pub use composite::{
    Alignment, Attended, Attention, Border, Filter, Function, GridSampling, Normalized, Outside,
    Pooling, Resize, ResizedAxis, Rounding, Window,
};
pub use declaration::{Axis, Declaration};
pub use error::{Error, ErrorKind, Result};
pub use evaluate::evaluate;
pub use fold::Folder;
pub use formula::{Elementwise, Formula};
pub use graph::{Graph, MAX_NODES, Port};
pub use guards::{Guard, Guards};
pub use mapping::{MappedFile, refuse_lfs_pointer};
pub use measure::{Measurement, Oracle, Reading};
pub use node::{Coordinate, Node, Op, Pick, Shape, Value};
pub use questions::{Question, Questions};
pub use repeat::{Loop, Recurrence, Repetition};
pub use seamweld_kernel::{Binary, Combiner, Comparison, DType, Literal, Unary};
pub use size::Size;
pub use stages::{Origin, Stage, Stages, Step};
pub use tensor::{Element, Tensor, byte_count};
pub use verify::MAX_RANK;
