//! Simplification, fusion and layout: a graph becomes a list of groups, each the work of one kernel.
//!
//! Nothing here knows a device. Every decision that depends on a size asks the graph's guards, so the
//! result serves all the shapes that pass them.

#![forbid(unsafe_code)]

mod affine;
mod bands;
mod domain;
mod facts;
mod group;
mod grouping;
mod known;
mod layout;
mod lower;
mod range;
mod simplify;

use seamweld_graph::{Error, Graph, Port, Size, Tensor, Value, ensure};

pub use affine::{Affine, Variable, Variables, typical};
pub use group::{Access, Body, Group, Nest, Operation, Product, Store, Term, TermId};
pub use simplify::are_few_queries;

/// A graph cut into groups that exchange values through storage.
pub struct Fused {
    /// The simplified graph. Its guards are what fusion assumed.
    pub graph: Graph,
    /// The groups, in the order in which they run.
    pub groups: Vec<Group>,
    /// Every value that is held in memory.
    pub storage: Vec<Storage>,
    /// Why each stored intermediate was not fused into its users.
    pub refusals: Vec<Refusal>,
}

/// Memory that holds one value of the graph.
pub struct Storage {
    /// The value.
    pub value: Value,
    /// Who provides the memory.
    pub home: Home,
    /// The step of each axis, in elements. The layout is dense.
    pub strides: Vec<Size>,
    /// If it only passes between the groups of a [band](Body::band): the axes of which it holds one position.
    pub band_axes: Vec<usize>,
}

/// Who provides a piece of memory, and how long it lasts.
#[derive(Clone)]
pub enum Home {
    /// The caller's input with this index.
    Input(usize),
    /// The caller's output with this index.
    Output(usize),
    /// A weight.
    Constant(Tensor),
    /// Computed once from constants, and only read afterwards.
    Prepared,
    /// An intermediate of one call.
    Arena,
}

impl Home {
    /// Whether the contents are the same on every call.
    pub fn is_fixed(&self) -> bool {
        matches!(self, Self::Constant(_) | Self::Prepared)
    }
}

/// A value that had to be stored.
pub struct Refusal {
    /// The value.
    pub value: Value,
    /// Why its users could not compute it themselves.
    pub reason: &'static str,
}

/// How a device multiplies matrices.
#[derive(Clone, Copy, Debug, Default)]
pub struct Products {
    /// So quickly that no memory traffic should be spent on making products fewer.
    pub are_cheap: bool,
    /// With a few rows it is better off reducing products, which fuse with the reductions around them.
    pub stream_few_rows: bool,
    /// How many tiles of a product it takes to keep a GPU busy. It is zero for a processor.
    pub multiprocessors: i64,
    /// It keeps a loop's weights in registers from trip to trip, so a product by them is a reduction for any number of rows.
    pub keeps_weights: bool,
    /// It takes `bf16` two to a word.
    pub pack_bf16: bool,
    /// The operands of `f32` products may be rounded to `bf16`.
    pub round_to_bf16: bool,
    /// What may not be fused around them, or anywhere else.
    pub fusion: Fusion,
}

impl Products {
    /// Whether launches are cheap, and a tile is one thread with vectors and a large cache of its own.
    pub(crate) fn is_processor(self) -> bool {
        self.multiprocessors == 0
    }
}

/// Limits that a user sets on fusion. The default has none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fusion {
    /// Each operation is a kernel.
    pub is_off: bool,
    /// The most independent results that may join one kernel.
    pub most_siblings: Option<usize>,
    /// No reduction is split only for threads to share it.
    pub shares_no_sums: bool,
}

/// Fuses the part of `graph` that `outputs` (indices into its outputs) need, for sizes like `hints`.
pub fn fuse(
    graph: &Graph,
    hints: &[i64],
    outputs: &[usize],
    products: Products,
) -> Result<Fused, Error> {
    let is_wanted =
        |&(input, output): &(usize, usize)| (input, outputs.iter().position(|own| *own == output));
    let updates = Vec::from_iter(graph.updates().iter().map(is_wanted));
    let mut graph = simplify::simplify(graph, hints, outputs, products)?;
    let mut guards = graph.guards.clone();
    let facts = facts::gather(&graph);
    let mut grouping = grouping::group(&graph, &facts, &updates, products, &mut guards);
    for (input, _) in updates {
        let Port { name, value } = &graph.inputs()[input];
        let is_unread = grouping.storage_of[value.index()].is_none();
        ensure!(
            is_unread,
            "'{name}' is updated in place, so only the scatter that gives its output can read it"
        );
    }
    if !products.fusion.is_off {
        if products.is_processor() {
            bands::find(&graph, &mut grouping, &mut guards);
        }
        layout::follow_readers(&graph, &mut grouping);
    }
    let groups = lower::lower(&graph, &mut grouping, products, &mut guards);
    graph.guards = guards;
    Ok(Fused { graph, groups, storage: grouping.storage, refusals: grouping.refusals })
}
