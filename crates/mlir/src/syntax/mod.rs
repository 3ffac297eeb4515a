//! MLIR's text, read into operations in their generic form.
//!
//! There is no grammar for each operation. Custom syntax is a sequence of a few kinds of piece (operands, keywords,
//! lists, attributes, types and regions), and a small table says what the generic form calls them. So an unknown
//! operation still parses, and is named only if the entry needs it.

mod attribute;
mod cursor;
mod custom;
mod operation;
mod source;
mod types;

use std::ops::Range;

use bytes::Bytes;
use rustc_hash::FxHashMap;
use seamweld_graph::Result;

pub use attribute::{Affine, AffineMap, AffineOp, Attribute, Elements};
pub use source::Source;
pub use types::{Shaped, Type};

/// The longest text, in bytes.
pub const MAX_BYTES: usize = 2 << 30;
/// How deep regions, attributes, types and expressions may nest.
pub const MAX_DEPTH: usize = 64;
/// The most operations in a file, and the most that one function may expand to.
pub const MAX_OPERATIONS: usize = 1_000_000;
/// The most operands, types, attributes and items of lists. Each takes far more memory than text.
const MAX_ITEMS: usize = 16_000_000;
/// In a list of sizes or offsets: the next operand.
pub const DYNAMIC: i64 = i64::MIN;

/// An SSA value, numbered within its split.
pub type Name = u32;

/// The text between two `// -----` lines.
#[derive(Debug, Default)]
pub struct Split {
    pub operations: Vec<Operation>,
    pub resources: FxHashMap<String, Bytes>,
    /// The text of each location that has an alias.
    pub locations: FxHashMap<String, Range<usize>>,
}

#[derive(Clone, Debug, Default)]
pub struct Operation {
    pub name: String,
    pub results: Vec<Name>,
    pub operands: Vec<Name>,
    pub attributes: Vec<(String, Attribute)>,
    pub regions: Vec<Region>,
    pub successors: Vec<Successor>,
    /// The types of the results, where the text spells them.
    pub types: Vec<Type>,
    /// The types that the text claims for operands.
    pub claims: Vec<(Name, Type)>,
    /// Where the name starts.
    pub offset: usize,
    /// The text of its `loc(...)`.
    pub location: Range<usize>,
}

pub type Region = Vec<Block>;

#[derive(Clone, Debug, Default)]
pub struct Block {
    pub label: String,
    pub arguments: Vec<Name>,
    pub operations: Vec<Operation>,
}

#[derive(Clone, Debug)]
pub struct Successor {
    pub label: String,
    pub arguments: Vec<Name>,
}

/// Reads the part of `source` in `range`.
pub fn parse(source: &Source, range: Range<usize>) -> Result<Split> {
    cursor::Parser::new(source, range).split()
}

impl Operation {
    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|(key, _)| key == name).map(|(_, value)| value)
    }

    /// Whether an attribute or a keyword is there and not false.
    pub fn flag(&self, name: &str) -> bool {
        !matches!(self.attribute(name), None | Some(Attribute::Bool(false)))
    }

    /// The word that an attribute holds, as `add` in `#linalg.binary_fn<add>`.
    pub fn word(&self, name: &str) -> Option<&str> {
        self.attribute(name)?.word()
    }

    /// One of `spellings`: given by name or by number in an attribute, or as a bare keyword.
    pub fn choice(&self, name: &str, spellings: &[&'static str]) -> Option<&'static str> {
        match self.attribute(name) {
            Some(&Attribute::Int(number)) => spellings.get(number as usize).copied(),
            Some(other) => spellings.iter().copied().find(|own| other.word() == Some(own)),
            None => spellings.iter().copied().find(|own| self.flag(own)),
        }
    }

    /// Calls `visit` on every operation in its regions.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Operation)) {
        for operation in self.regions.iter().flatten().flat_map(|block| &block.operations) {
            visit(operation);
            operation.walk(visit);
        }
    }
}
