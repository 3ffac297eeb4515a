//! What lies upstream of each node. Grouping walks the graph backwards, and looks ahead through these.

use seamweld_graph::{Binary, Graph, Node, Op, Pick, Size, Unary, Value};

use crate::Products;

/// The cost of whatever cannot be recomputed at will.
pub(crate) const UNBOUNDED: usize = usize::MAX;

/// Writing a value and reading it back takes about as long as this many instructions an element.
pub(crate) const STORE_COST: usize = 32;
/// Repeating this many instructions takes about as long as one more launch.
pub(crate) const LAUNCH_COST: f64 = 32_768.0;

/// Past this many columns, or this depth, a chain of two products is not attention: its tiles would
/// each recompute the first product.
const ATTENTION_WIDTH: i64 = 512;
/// From this many elements on, an operand with no batch is likely to be a layer's weights.
const LARGE_WEIGHTS: i64 = 1 << 14;

#[derive(Clone, Default)]
pub(crate) struct Facts {
    /// How many operands and outputs name this node.
    pub users: usize,
    /// Computed from constants alone, with constant sizes.
    pub is_static: bool,
    /// Made element by element from packed codes, which its reader must widen itself to keep them small.
    pub is_unpacked: bool,
    /// Computed from literals and sizes alone: one value for all elements.
    pub is_uniform: bool,
    /// Roughly the instructions that recompute one element from values that are in memory anyway.
    pub cost: usize,
    /// An expensive value that its users take apart. It is stored, so that each part is cheap.
    pub is_divided: bool,
    /// A concatenation whose parts are better written in place than chosen among at each element.
    pub is_assembled: bool,
    /// A contraction of the same size that this node could be the epilogue of.
    pub product: Option<Value>,
    /// The latest reduction that this node could share a kernel with.
    pub reduction: Option<Value>,
    /// Only rearranges a computed value that nothing else uses.
    pub is_sole_rearrangement: bool,
}

pub(crate) fn gather(graph: &Graph) -> Vec<Facts> {
    let mut facts = vec![Facts::default(); graph.len()];
    let mut is_sliced = vec![false; graph.len()];
    graph.outputs().iter().for_each(|output| facts[output.value.index()].users += 1);
    for value in graph.values().rev() {
        let node = graph.node(value);
        if facts[value.index()].users > 0 {
            node.operands.iter().for_each(|operand| facts[operand.index()].users += 1);
            if is_slice(graph, node) {
                is_sliced[node.operands[0].index()] = true;
            }
        }
    }
    for value in graph.values() {
        let users = facts[value.index()].users;
        if users > 0 {
            let own = derive(graph, value, &facts);
            // A product with other users is stored itself, and in fewer bytes.
            let is_needed = |product: Value| {
                !is_widening(graph, graph.node(value)) || facts[product.index()].users == 1
            };
            let is_divided = own.cost == UNBOUNDED
                && users > 1
                && is_sliced[value.index()]
                && own.product.is_some_and(is_needed);
            facts[value.index()] = Facts { users, is_divided, ..own };
        }
    }
    facts
}

fn derive(graph: &Graph, value: Value, facts: &[Facts]) -> Facts {
    let node = graph.node(value);
    let operands = || node.operands.iter().map(|operand| (*operand, &facts[operand.index()]));
    let is_unpacked = crate::simplify::unpacks(graph, node)
        || ((is_elementwise(&node.op) || is_view(&node.op))
            && operands().any(|(_, operand)| operand.is_unpacked));
    // The processor computes what is static, and has no schedule for a sort.
    let is_static = has_constant_sizes(node)
        && !matches!(node.op, Op::Sort { .. })
        && !is_unpacked
        && operands().all(|(_, operand)| operand.is_static);
    let mut own = Facts { is_static, is_unpacked, cost: own_cost(node), ..Facts::default() };
    match node.op {
        Op::Literal(_) | Op::Size(_) => own.is_uniform = true,
        Op::Contract { .. } => own.product = Some(value),
        Op::Reduce { .. } => own.reduction = Some(value),
        Op::Pack => {}
        // A kernel counts in the narrower type from the start.
        Op::Cast if graph.node(node.operands[0]).op == Op::Iota => {}
        _ if own.cost == UNBOUNDED => {}
        _ => {
            own.is_uniform = (is_elementwise(&node.op) || is_view(&node.op))
                && operands().all(|(_, operand)| operand.is_uniform);
            for (source, operand) in operands() {
                if operand.is_uniform {
                    continue;
                }
                if is_in_order(&graph.node(source).op)
                    || is_total(graph, source)
                    || operand.is_divided
                    || operand.is_assembled
                    || (operand.is_static && !is_static)
                {
                    own.cost = own.cost.saturating_add(1);
                    continue;
                }
                own.cost = own.cost.saturating_add(operand.cost);
                own.reduction = own.reduction.max(operand.reduction);
                if operand.product.is_some() && count(graph.shape(source)) == count(&node.shape) {
                    own.product = own.product.max(operand.product);
                    own.is_sole_rearrangement = is_view(&node.op)
                        && operand.users == 1
                        && (operand.is_sole_rearrangement || !is_view(&graph.node(source).op));
                }
            }
        }
    }
    own.is_assembled =
        matches!(node.op, Op::Concat { .. }) && !is_cheap_to_select(graph, node, own.cost, facts);
    own
}

/// Whether `value` is the second stage of a split reduction, which its users find in memory.
fn is_total(graph: &Graph, value: Value) -> bool {
    let reduces = |value: Value| matches!(graph.node(value).op, Op::Reduce { .. });
    reduces(value) && reduces(graph.node(value).operands[0])
}

fn is_cheap_to_select(graph: &Graph, concat: &Node, cost: usize, facts: &[Facts]) -> bool {
    let parts = || concat.operands.iter().map(|part| &facts[part.index()]);
    let is_plain =
        parts().len() <= 4 && parts().all(|part| part.product.is_none() && !part.is_assembled);
    let elements = crate::typical(&count(&concat.shape), graph.symbol_names().len());
    (is_plain && (cost <= STORE_COST || cost == UNBOUNDED))
        || (cost <= 4 * STORE_COST && elements as f64 * cost as f64 <= LAUNCH_COST)
}

/// Whether the contraction `value` takes row-wise work on another product of two computed values.
pub(crate) fn is_attention(
    graph: &Graph,
    value: Value,
    facts: &[Facts],
    products: Products,
) -> bool {
    let is_narrow =
        |axes: &[Size]| count(axes).as_constant().is_some_and(|count| count <= ATTENTION_WIDTH);
    let computed_rhs = |value: Value| match graph.node(value) {
        Node { op: Op::Contract { batch, depth }, operands, .. }
            if !facts[operands[1].index()].is_static =>
        {
            Some(graph.shape(operands[1])[*batch..].split_at(*depth))
        }
        _ => None,
    };
    let (node, mixed) = (graph.node(value), &facts[graph.node(value).operands[0].index()]);
    // Each tile of a processor would pack the weights of both layers again.
    let is_perceptron = matches!(node.op, Op::Contract { batch: 0, .. })
        && mixed.reduction.is_none()
        && count(graph.shape(node.operands[1])).as_constant() >= Some(LARGE_WEIGHTS);
    !(is_perceptron && products.is_processor())
        && computed_rhs(value).is_some_and(|(_, columns)| is_narrow(columns))
        && mixed.product.and_then(computed_rhs).is_some_and(|(depth, _)| is_narrow(depth))
}

pub(crate) fn own_cost(node: &Node) -> usize {
    match &node.op {
        Op::Literal(_) | Op::Size(_) | Op::Reshape | Op::View(_) => 0,
        Op::Reduce { .. } | Op::Contract { .. } => UNBOUNDED,
        op if is_in_order(op) => UNBOUNDED,
        Op::Unary(unary) => unary_cost(*unary),
        Op::Binary(binary) => binary_cost(*binary),
        // Whole rows are plain loads.
        Op::Gather(_) if takes_rows(node) => 1,
        Op::Gather(_) => 8,
        Op::Input(_) | Op::Iota if node.dtype.bytes() == 8 => 4,
        _ => 1,
    }
}

/// Whether `node` is a gather that keeps the last axis.
pub(crate) fn takes_rows(node: &Node) -> bool {
    matches!(&node.op, Op::Gather(picks) if picks.last() == node.shape.len().checked_sub(1).map(Pick::Axis).as_ref())
}

pub(crate) fn unary_cost(unary: Unary) -> usize {
    match unary {
        _ if unary.is_cheap() => 1,
        Unary::Sqrt => 8,
        _ => 16,
    }
}

pub(crate) fn binary_cost(binary: Binary) -> usize {
    match binary {
        Binary::Div => 8,
        Binary::Rem | Binary::Pow => 40,
        Binary::Philox => 150,
        _ => 1,
    }
}

pub(crate) fn count(shape: &[Size]) -> Size {
    shape.iter().product()
}

/// Whether `op` needs a group of its own, which takes in only elementwise work on its operands.
pub(crate) fn is_in_order(op: &Op) -> bool {
    matches!(op, Op::Scan { .. } | Op::Scatter { .. } | Op::Sort { .. })
}

pub(crate) fn is_view(op: &Op) -> bool {
    matches!(op, Op::Reshape | Op::View(_))
}

pub(crate) fn is_elementwise(op: &Op) -> bool {
    matches!(
        op,
        Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Select | Op::Cast | Op::Bitcast
    )
}

pub(crate) fn is_widening(graph: &Graph, node: &Node) -> bool {
    node.op == Op::Cast && graph.dtype(node.operands[0]).bytes() < node.dtype.bytes()
}

/// Whether `node` views only part of some axis of its operand.
fn is_slice(graph: &Graph, node: &Node) -> bool {
    let Op::View(coordinates) = &node.op else { return false };
    coordinates.iter().zip(graph.shape(node.operands[0])).any(|(coordinate, extent)| {
        match coordinate.terms[..] {
            [] => !extent.is(1),
            [(axis, step)] => step == 1 && node.shape[axis] != *extent,
            _ => false,
        }
    })
}

fn has_constant_sizes(node: &Node) -> bool {
    let is_constant = |size: &Size| size.as_constant().is_some();
    node.shape.iter().all(is_constant)
        && match &node.op {
            Op::Input(_) => false,
            Op::Size(size) => is_constant(size),
            Op::View(coordinates) => {
                coordinates.iter().all(|coordinate| is_constant(&coordinate.offset))
            }
            Op::Pad { before, .. } => before.iter().all(is_constant),
            _ => true,
        }
}
