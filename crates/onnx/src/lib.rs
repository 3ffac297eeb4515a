//! The ONNX front end: from a file to a [`Graph`](seamweld_graph::Graph).
//!
//! [`Model::open`] decodes the file, finds its weights, inlines its functions and sorts its nodes.
//! [`Model::import`] then builds a graph for one set of input shapes, as often as needed. Weights
//! stay in the mapped file. Nothing here optimises or knows of devices.

#![forbid(unsafe_code)]

mod call;
mod import;
mod model;
mod operators;
mod program;
pub mod proto;
mod weights;

pub use model::Model;
pub use operators::{NEWEST_OPSET, OLDEST_OPSET, supported_operators};
pub use seamweld_graph::{Axis, Declaration, Error, ErrorKind, Result};
