//! The protocol buffer that describes a graph.
//!
//! Every number here is part of the format. New ones may be added; none may change or be reused.

use std::collections::BTreeMap;

use prost::Message;

use crate::size::Function;
use crate::{Binary, Combiner, Comparison, DType, Error, Nesting, Result, Unary};

const FLAT: &Nesting = &Nesting::FLAT;
const SIZE: &Nesting = &Nesting(&[(2, &Nesting(&[(3, FLAT)]))]);
pub const DESCRIPTION: Nesting = Nesting(&[(3, SIZE), (6, &Nesting(&[(10, FLAT)]))]);

#[derive(Clone, PartialEq, Message)]
pub struct Description {
    #[prost(btree_map = "string, string", tag = "1")]
    pub metadata: BTreeMap<String, String>,
    #[prost(message, repeated, tag = "2")]
    pub symbols: Vec<Symbol>,
    #[prost(message, repeated, tag = "3")]
    pub sizes: Vec<Size>,
    #[prost(message, repeated, tag = "4")]
    pub guards: Vec<Guard>,
    #[prost(string, repeated, tag = "5")]
    pub origins: Vec<String>,
    #[prost(message, repeated, tag = "6")]
    pub nodes: Vec<Node>,
    #[prost(message, repeated, tag = "7")]
    pub outputs: Vec<Output>,
    #[prost(string, repeated, tag = "8")]
    pub options: Vec<String>,
    #[prost(message, optional, tag = "9")]
    pub kernel: Option<Kernel>,
}

/// A block kernel. It stays text, so that loading passes it through every check again.
#[derive(Clone, PartialEq, Message)]
pub struct Kernel {
    /// MLIR.
    #[prost(string, tag = "1")]
    pub text: String,
    /// The name of its function there.
    #[prost(string, tag = "2")]
    pub entry: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Symbol {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(int64, tag = "2")]
    pub hint: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Size {
    #[prost(sint64, tag = "1")]
    pub constant: i64,
    #[prost(message, repeated, tag = "2")]
    pub terms: Vec<Term>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Term {
    #[prost(sint64, tag = "1")]
    pub coefficient: i64,
    #[prost(uint32, repeated, tag = "2")]
    pub symbols: Vec<u32>,
    #[prost(message, repeated, tag = "3")]
    pub calls: Vec<Pair>,
}

/// A function or a relation, and the two sizes that it takes.
#[derive(Clone, PartialEq, Message)]
pub struct Pair {
    #[prost(uint32, tag = "1")]
    pub kind: u32,
    #[prost(uint32, tag = "2")]
    pub left: u32,
    #[prost(uint32, tag = "3")]
    pub right: u32,
}

pub type Guard = Pair;

/// Each primitive uses the fields that it needs.
#[derive(Clone, PartialEq, Message)]
pub struct Node {
    #[prost(uint32, tag = "1")]
    pub primitive: u32,
    #[prost(uint32, repeated, tag = "2")]
    pub operands: Vec<u32>,
    #[prost(uint32, tag = "3")]
    pub dtype: u32,
    #[prost(uint32, repeated, tag = "4")]
    pub shape: Vec<u32>,
    #[prost(uint32, tag = "5")]
    pub origin: u32,
    #[prost(uint32, tag = "6")]
    pub operation: u32,
    #[prost(uint32, repeated, tag = "7")]
    pub axes: Vec<u32>,
    #[prost(uint32, repeated, tag = "8")]
    pub sizes: Vec<u32>,
    #[prost(uint64, tag = "9")]
    pub bits: u64,
    #[prost(message, repeated, tag = "10")]
    pub coordinates: Vec<Coordinate>,
    #[prost(sint64, repeated, tag = "11")]
    pub picks: Vec<i64>,
    #[prost(string, tag = "12")]
    pub name: String,
    #[prost(uint64, tag = "13")]
    pub offset: u64,
    #[prost(fixed32, tag = "14")]
    pub checksum: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct Coordinate {
    #[prost(uint32, tag = "1")]
    pub offset: u32,
    #[prost(uint32, repeated, tag = "2")]
    pub axes: Vec<u32>,
    #[prost(sint64, repeated, tag = "3")]
    pub steps: Vec<i64>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Output {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(uint32, tag = "2")]
    pub node: u32,
}

/// An enumeration whose variants have fixed numbers in the format.
pub trait Tagged: Sized {
    fn tag(self) -> u32;
    fn from_tag(tag: u32) -> Result<Self>;
}

macro_rules! tags {
    (enum $type:ident: $($variant:ident = $tag:literal),*) => {
        #[derive(Clone, Copy)]
        pub enum $type { $($variant),* }
        tags!($type: $($variant = $tag),*);
    };
    ($type:ident: $($variant:ident = $tag:literal),*) => {
        impl Tagged for $type {
            fn tag(self) -> u32 {
                match self { $(Self::$variant => $tag),* }
            }

            fn from_tag(tag: u32) -> Result<Self> {
                match tag {
                    $($tag => Ok(Self::$variant),)*
                    _ => Err(Error::unsupported(format!(
                        "this release knows no {} with the number {tag}",
                        stringify!($type).to_lowercase()
                    ))),
                }
            }
        }
    };
}

tags!(enum Primitive: Input = 1, Constant = 2, Literal = 3, Size = 4, Iota = 5, Unary = 6, Binary = 7,
    Compare = 8, Select = 9, Cast = 10, Bitcast = 11, Reshape = 12, View = 13, Pad = 14, Concat = 15,
    Gather = 16, Scatter = 17, Reduce = 18, Scan = 19, Contract = 20, Sort = 21, Call = 22,
    Carry = 23, Slice = 24, Repeat = 25);
tags!(enum Relation: Equal = 1, NotEqual = 2, AtMost = 3);
tags!(Function: Quotient = 1, Minimum = 2, Maximum = 3);
tags!(DType: F64 = 1, F32 = 2, F16 = 3, BF16 = 4, I64 = 5, I32 = 6, I16 = 7, I8 = 8, U64 = 9, U32 = 10,
    U16 = 11, U8 = 12, Bool = 13);
tags!(Unary: Neg = 1, Abs = 2, Not = 3, Floor = 4, Ceil = 5, Round = 6, Trunc = 7, Sqrt = 8, Exp = 9,
    ExpM1 = 10, Log = 11, Log1p = 12, Sin = 13, Cos = 14, Atan = 15, Tanh = 16, Erf = 17, Sigmoid = 18);
tags!(Binary: Add = 1, Sub = 2, Mul = 3, Div = 4, Rem = 5, Pow = 6, Min = 7, Max = 8, And = 9, Or = 10,
    Xor = 11, ShiftLeft = 12, ShiftRight = 13, Philox = 14);
tags!(Comparison: Equal = 1, NotEqual = 2, Less = 3, LessOrEqual = 4);
tags!(Combiner: Sum = 1, Product = 2, Min = 3, Max = 4);
