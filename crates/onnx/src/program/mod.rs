//! A model with its names resolved to slots, its functions inlined and its nodes in order, so that
//! importing it looks nothing up.

mod order;
mod resolve;

use std::sync::Arc;

use seamweld_graph::Tensor;

use crate::operators::Operator;

/// The place of one named value. Each is written once, before it is read.
pub(crate) type Slot = usize;

pub(crate) struct Program {
    /// For each slot, the initializer that it starts with.
    pub initializers: Vec<Option<(Arc<str>, Tensor)>>,
    pub body: Body,
    pub output_names: Vec<String>,
}

/// The main graph, or one in an attribute.
pub(crate) struct Body {
    pub inputs: Vec<Slot>,
    pub steps: Vec<Step>,
    pub outputs: Vec<Slot>,
}

/// One node of a supported operator, with only attributes that it understands.
pub(crate) struct Step {
    pub operator: &'static Operator,
    pub opset: i64,
    pub name: Arc<str>,
    pub inputs: Vec<Option<Slot>>,
    pub outputs: Vec<Option<Slot>>,
    pub attributes: Vec<(&'static str, Attribute)>,
}

pub(crate) enum Attribute {
    Float(f32),
    Int(i64),
    Text(String),
    Tensor(Tensor),
    Body(Body),
    Floats(Vec<f32>),
    Ints(Vec<i64>),
    Texts(Vec<String>),
}
