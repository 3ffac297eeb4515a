//! The operators. Each is one row in the table of its family, and at most one function.

mod attention;
mod bits;
mod control;
mod elementwise;
mod generate;
mod index;
mod layout;
mod linear;
mod linear_attention;
mod microsoft;
mod normalize;
mod quantize;
mod random;
mod recurrent;
mod reduce;
mod resize;
mod sample;
mod select;
mod sequence;
mod signal;
mod window;

use std::sync::LazyLock;

use hashbrown::HashMap;
use seamweld_graph::{Result, Value};

use crate::call::Call;
use crate::import::Item;

/// The oldest opset that can be imported.
pub const OLDEST_OPSET: i64 = 7;
/// The newest opset that can be imported.
pub const NEWEST_OPSET: i64 = 29;

/// Any number of inputs.
const MANY: usize = usize::MAX;

const FAMILIES: &[(&str, &[Operator])] = &[
    ("Elementwise", elementwise::OPERATORS),
    ("Constants and shapes", generate::OPERATORS),
    ("Layout", layout::OPERATORS),
    ("Indexing", index::OPERATORS),
    ("Selection", select::OPERATORS),
    ("Reductions", reduce::OPERATORS),
    ("Normalisation and losses", normalize::OPERATORS),
    ("Products", linear::OPERATORS),
    ("Attention", attention::OPERATORS),
    ("Convolution and pooling", window::OPERATORS),
    ("Resizing", resize::OPERATORS),
    ("Sampling", sample::OPERATORS),
    ("Quantisation", quantize::OPERATORS),
    ("Signals", signal::OPERATORS),
    ("Packing", bits::OPERATORS),
    ("Randomness", random::OPERATORS),
    ("Recurrent layers", recurrent::OPERATORS),
    ("Control", control::OPERATORS),
    ("Sequences and optionals", sequence::OPERATORS),
    ("Fused by ONNX Runtime", microsoft::fused::OPERATORS),
    ("Its attention", microsoft::attention::OPERATORS),
    ("Its quantisation", microsoft::quantized::OPERATORS),
];

/// The names of the supported operators, sorted within each family.
pub fn supported_operators() -> impl Iterator<Item = (&'static str, Vec<&'static str>)> {
    FAMILIES.iter().copied().map(|(family, operators)| {
        let mut names: Vec<_> = operators.iter().map(|operator| operator.name).collect();
        names.sort_unstable();
        (family, names)
    })
}

pub(crate) fn find(name: &[u8]) -> Option<&'static Operator> {
    static BY_NAME: LazyLock<HashMap<&[u8], &Operator>> = LazyLock::new(|| {
        let operators = FAMILIES.iter().flat_map(|&(_, operators)| operators);
        operators.map(|operator| (operator.name.as_bytes(), operator)).collect()
    });
    BY_NAME.get(name).copied()
}

/// A row of a table.
pub(crate) struct Operator {
    /// Outside the standard domain, it starts with its domain and a dot.
    pub name: &'static str,
    /// The most inputs that it takes.
    pub inputs: usize,
    /// The attributes that it understands in any opset, with spaces between them. One that takes only some
    /// texts or numbers lists them, as in `mode=edge|wrap`, so that others are refused when a model is opened.
    attributes: &'static str,
    builder: Builder,
}

enum Builder {
    One(fn(&mut Call) -> Result<Value>),
    Several(fn(&mut Call) -> Result<Vec<Value>>),
    Items(fn(&mut Call) -> Result<Vec<Item>>),
}

impl Operator {
    /// Each attribute's name, and the texts that it may hold if it is a choice.
    pub fn attributes(&self) -> impl Iterator<Item = (&'static str, Option<&'static str>)> {
        let split = |entry: &'static str| {
            entry.split_once('=').map_or((entry, None), |(name, texts)| (name, Some(texts)))
        };
        self.attributes.split_ascii_whitespace().map(split)
    }

    pub fn build(&self, call: &mut Call) -> Result<Vec<Item>> {
        match self.builder {
            Builder::One(build) => Ok(vec![Item::Tensor(build(call)?)]),
            Builder::Several(build) => Ok(build(call)?.into_iter().map(Item::Tensor).collect()),
            Builder::Items(build) => build(call),
        }
    }
}

/// An operator that gives one tensor.
const fn one(
    name: &'static str,
    inputs: usize,
    attributes: &'static str,
    build: fn(&mut Call) -> Result<Value>,
) -> Operator {
    Operator { name, inputs, attributes, builder: Builder::One(build) }
}

/// An operator that gives several tensors.
const fn several(
    name: &'static str,
    inputs: usize,
    attributes: &'static str,
    build: fn(&mut Call) -> Result<Vec<Value>>,
) -> Operator {
    Operator { name, inputs, attributes, builder: Builder::Several(build) }
}

/// An operator whose results need not be tensors.
const fn items(
    name: &'static str,
    inputs: usize,
    attributes: &'static str,
    build: fn(&mut Call) -> Result<Vec<Item>>,
) -> Operator {
    Operator { name, inputs, attributes, builder: Builder::Items(build) }
}
