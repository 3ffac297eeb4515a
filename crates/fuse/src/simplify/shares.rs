//! Spreads a small product over more of a device, by cutting its depth into shares. Adding those up would take a
//! launch, so this is only for a product that goes on into a norm, whose launch does it for nothing.

use seamweld_graph::{Binary, DType, Error, Graph, Node, Op, Size, Value};

use super::reductions::is_weights;
use crate::Products;
use crate::facts::{count, is_elementwise, is_view};

/// The rows and the columns of a tile that is worth a multiprocessor, and the least depth.
const TILE: i64 = 64;
const SHALLOWEST: i64 = 384;
const MOST_SHARES: i64 = 4;

/// For each node, whether a reduction takes in something that is made from it element by element.
pub(super) fn reaches_reduction(graph: &Graph) -> Vec<bool> {
    let mut reaches = vec![false; graph.len()];
    for value in graph.values().rev() {
        let node = graph.node(value);
        let passes_on = matches!(node.op, Op::Reduce { .. })
            || (reaches[value.index()] && (is_elementwise(&node.op) || is_view(&node.op)));
        node.operands.iter().for_each(|operand| reaches[operand.index()] |= passes_on);
    }
    reaches
}

pub(super) fn in_shares(
    graph: &mut Graph,
    node: &Node,
    products: Products,
) -> Result<Option<Value>, Error> {
    let Some((shares, depth)) = shares(graph, node, products) else { return Ok(None) };
    let ([lhs, rhs], last) =
        ([0, 1].map(|side| node.operands[side]), graph.rank(node.operands[0]) - 1);
    let cut = [shares, depth / shares].map(Size::from);
    let order = Vec::from_iter([last].into_iter().chain(0..last).chain([last + 1]));
    let lhs =
        graph.reshape_axes(lhs, last..last + 1, &cut).and_then(|lhs| graph.permute(lhs, &order))?;
    let rhs = graph.reshape_axes(rhs, 0..1, &cut)?;
    let shape = [shares.into()].into_iter().chain(node.shape.iter().cloned()).collect();
    let partial = graph.push(Op::Contract { batch: 1, depth: 1 }, &[lhs, rhs], DType::F32, shape);
    let mut sum = graph.at(partial, 0, 0)?;
    for share in 1..shares {
        sum =
            graph.at(partial, 0, share).and_then(|share| graph.binary(Binary::Add, sum, share))?;
    }
    graph.cast(sum, node.dtype).map(Some)
}

/// How many shares there should be, if several, and the whole depth.
fn shares(graph: &mut Graph, node: &Node, products: Products) -> Option<(i64, i64)> {
    let [lhs, rhs] = node.operands[..] else { unreachable!("a contraction has two operands") };
    let is_linear = node.op == Op::Contract { batch: 0, depth: 1 } && is_weights(graph, rhs);
    if !is_linear || !matches!(node.dtype, DType::F16 | DType::BF16 | DType::F32) {
        return None;
    }
    let (rows, columns) = node.shape.split_at(graph.rank(lhs) - 1);
    let (depth, across) =
        (graph.shape(rhs)[0].as_constant()?, count(columns).ceil_div(TILE).as_constant()?);
    let fits = |shares: &i64| {
        let most_rows = products.multiprocessors / (across * shares) * TILE;
        depth % (shares * TILE) == 0
            && depth / shares >= SHALLOWEST
            && most_rows > 0
            && graph.guards.at_most(&count(rows), &most_rows.into())
    };
    [MOST_SHARES, MOST_SHARES / 2].into_iter().find(fits).map(|shares| (shares, depth))
}
