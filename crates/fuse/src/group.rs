//! A fused group: expressions over loop variables, and where their results go.
//!
//! Views are gone by now; they live on in the addresses of loads and stores. Equal expressions are one
//! term, and a term follows its operands.

use std::sync::Arc;

use seamweld_graph::{Binary, Combiner, Comparison, DType, Literal, Size, Unary, Value};
use smallvec::SmallVec;

use crate::{Affine, Variable, Variables};

/// The work of one kernel, bound to storage.
pub struct Group {
    /// What it computes.
    pub body: Body,
    /// The storage of each slot: those read, then those written.
    pub slots: Vec<usize>,
    /// How many of the slots are only read.
    pub reads: usize,
    /// Whether it reads only constants, and so runs once.
    pub is_setup: bool,
    /// What each `Lookup` reports when its index is out of range.
    pub faults: Vec<String>,
    /// The name of the source node that it ends in.
    pub origin: Arc<str>,
    /// The nodes that it computes, in the graph's order.
    pub values: Vec<Value>,
    /// Whether each of its bands follows the same band of the group before it.
    pub continues_band: bool,
}

/// What a group computes. Groups with equal bodies share a kernel.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Body {
    /// The extent of each variable; none is zero.
    pub extents: Vec<Size>,
    /// The expressions.
    pub terms: Vec<Term>,
    /// The results.
    pub stores: Vec<Store>,
    /// The loops around them.
    pub nest: Nest,
    /// Whether each slot holds the same bytes on every call.
    pub fixed_slots: Vec<bool>,
    /// Variables around the nest, if it runs in turns with other groups: each does all its work for one point of these,
    /// which is a band, and then the next group does.
    pub band: Vec<Variable>,
}

/// The loops of a group. Lists of variables are outermost first in the source graph's terms.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Nest {
    /// Independent points, each with reductions and stores that range over `inner`.
    Rows {
        /// The variables of the points.
        outer: Vec<Variable>,
        /// The variables of every `Reduce`, `Scan` and `Sort`; empty for elementwise work.
        inner: Vec<Variable>,
    },
    /// The stores are elementwise in this `Product` term, and range over its batch, rows and columns.
    Product(TermId),
    /// Stores may collide, so these variables must be walked in order.
    Serial(Vec<Variable>),
}

/// The index of a term in its body.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TermId(pub usize);

/// One expression.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Term {
    /// What it does.
    pub operation: Operation,
    /// What it does that to.
    pub operands: SmallVec<[TermId; 3]>,
    /// The type of its result.
    pub dtype: DType,
    /// The variables that its result depends on.
    pub variables: Variables,
}

/// What a term does. A list of conditions holds where each of its functions is at least zero.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Operation {
    /// A constant.
    Literal(Literal),
    /// The value of the address itself.
    Index(Access),
    /// Whether the conditions hold.
    Within(Vec<Affine>),
    /// An element of a slot.
    Load {
        /// The slot.
        slot: usize,
        /// The element.
        access: Access,
        /// Where these fail, nothing is read and the result is zero.
        conditions: Vec<Affine>,
    },
    /// The operand as a checked position along an axis; a negative one counts from the end. It is an `I64`, or an
    /// `I32` if that holds the operand and every offset that it leads to.
    Lookup {
        /// The length of the axis.
        extent: Size,
        /// Where these fail, nothing is checked and the result is zero.
        conditions: Vec<Affine>,
        /// The index of the group's message for a position out of range, unless there can be none. The operand is then
        /// only clamped: after an earlier fault, or where it is not used, it may be anything.
        fault: Option<u32>,
    },
    /// As in the graph.
    Unary(Unary),
    /// As in the graph.
    Binary(Binary),
    /// As in the graph.
    Compare(Comparison),
    /// As in the graph.
    Select,
    /// As in the graph. To a 16-bit float it rounds, even from the same type.
    Cast,
    /// As in the graph.
    Bitcast,
    /// Combines the operand over the inner variables, or over the depth of the enclosing product.
    Reduce(Combiner),
    /// The running combination of the operand along the one inner variable.
    Scan(Combiner),
    /// The position along the inner variables of the operand's element that has some rank, from the least on and among
    /// equals by position. The rank is the term's variable that is not an outer one. Only a GPU gets this, with signed
    /// integers, and as the one result of its group.
    Sort,
    /// The sum over the depth of the first operand times the second. The first may itself reduce over
    /// that depth and contain a product whose columns are that depth: this is attention.
    Product(Box<Product>),
}

/// A position in elements: an affine part plus looked-up positions times their steps.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Access {
    /// The affine part.
    pub at: Affine,
    /// `Lookup` terms and their steps.
    pub lookups: Vec<(TermId, Size)>,
}

/// The roles of the variables in a contraction.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Product {
    /// Both operands may depend on these.
    pub batch: Vec<Variable>,
    /// Only the first operand may depend on these.
    pub rows: Vec<Variable>,
    /// Only the second operand may depend on these.
    pub columns: Vec<Variable>,
    /// These are summed over.
    pub depth: Vec<Variable>,
}

/// A result written to memory.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Store {
    /// The slot.
    pub slot: usize,
    /// The element.
    pub access: Access,
    /// What is written.
    pub value: TermId,
    /// How it is combined with what is there, if it does not replace it.
    pub combiner: Option<Combiner>,
}

impl Body {
    /// The term with this index.
    pub fn term(&self, id: TermId) -> &Term {
        &self.terms[id.0]
    }

    /// The number of points in the box of `variables`.
    pub fn count<'a>(&self, variables: impl IntoIterator<Item = &'a Variable>) -> Size {
        variables.into_iter().map(|variable| &self.extents[variable.0]).product()
    }

    /// The terms that `roots` need, in increasing order, looking into those that `open` accepts.
    pub fn reachable(
        &self,
        roots: impl IntoIterator<Item = TermId>,
        open: impl Fn(TermId) -> bool,
    ) -> Vec<TermId> {
        let mut needed = vec![false; self.terms.len()];
        roots.into_iter().for_each(|root| needed[root.0] = true);
        for (index, term) in self.terms.iter().enumerate().rev() {
            if needed[index] && open(TermId(index)) {
                term.operands.iter().for_each(|operand| needed[operand.0] = true);
            }
        }
        (0..needed.len()).filter(|&index| needed[index]).map(TermId).collect()
    }
}

impl Store {
    /// The terms that this store needs.
    pub fn roots(&self) -> impl Iterator<Item = TermId> {
        self.access.lookups.iter().map(|(lookup, _)| *lookup).chain([self.value])
    }
}

impl Operation {
    /// Every affine function in the operation.
    pub fn affines(&self) -> impl Iterator<Item = &Affine> {
        let (access, conditions): (_, &[Affine]) = match self {
            Self::Index(access) => (Some(&access.at), &[]),
            Self::Load { access, conditions, .. } => (Some(&access.at), conditions),
            Self::Within(conditions) | Self::Lookup { conditions, .. } => (None, conditions),
            _ => (None, &[]),
        };
        access.into_iter().chain(conditions)
    }

    /// Where a load reads, or a test of the position holds: where none of these is negative.
    pub fn conditions(&self) -> &[Affine] {
        match self {
            Self::Load { conditions, .. } | Self::Within(conditions) => conditions,
            _ => &[],
        }
    }

    /// Every affine function in the operation, to be changed.
    pub fn affines_mut(&mut self) -> impl Iterator<Item = &mut Affine> {
        let (access, conditions): (_, &mut [Affine]) = match self {
            Self::Index(access) => (Some(&mut access.at), &mut []),
            Self::Load { access, conditions, .. } => (Some(&mut access.at), conditions),
            Self::Within(conditions) | Self::Lookup { conditions, .. } => (None, conditions),
            _ => (None, &mut []),
        };
        access.into_iter().chain(conditions)
    }

    /// Roughly how many vector instructions the operation takes.
    pub fn cost(&self) -> usize {
        match self {
            Self::Literal(_) => 0,
            Self::Unary(unary) => crate::facts::unary_cost(*unary),
            Self::Binary(binary) => crate::facts::binary_cost(*binary),
            _ => 1,
        }
    }
}
