//! Finds attention with a few queries. Its products are thin, but a GPU has one kernel for the two of them, so they
//! must stay as they are.

use seamweld_graph::{DType, Graph, Guards, Node, Op, Size, Value};

use crate::Products;
use crate::facts::{self, count};

/// Whether a GPU streams the keys past so many `queries`, and does not take them in tiles.
pub fn are_few_queries(queries: &Size, keys: &Size, guards: &mut Guards) -> bool {
    match queries.as_constant() {
        Some(queries) => queries <= super::FEW_GATHERING_ROWS,
        // A sequence that attends to itself is short only by chance, which is not worth a plan.
        None => queries != keys && guards.at_most(queries, &super::reductions::FEW_ROWS.into()),
    }
}

/// Whether `value` is a contraction that weighs values for a few queries.
pub(crate) fn mixes_for_few(graph: &Graph, value: Value, guards: &mut Guards) -> bool {
    let node = graph.node(value);
    let Op::Contract { batch, depth } = node.op else { return false };
    let weights = &graph.shape(node.operands[0])[batch..];
    let (queries, keys) = weights.split_at(weights.len() - depth);
    node.dtype.working() == DType::F32 && are_few_queries(&count(queries), &count(keys), guards)
}

/// Whether the depth of the contraction `value` is as long as the columns of `scores`. The gradient of depthwise filters
/// follows a product and a norm too, but sums over rows.
fn sums_over_columns(graph: &Graph, value: Value, scores: Value) -> bool {
    let [(depth, _), (_, columns)] = [value, scores].map(|own| {
        let Node { op: Op::Contract { batch, depth }, operands, .. } = graph.node(own) else {
            unreachable!("both are products")
        };
        graph.shape(operands[1])[*batch..].split_at(*depth)
    });
    count(depth) == count(columns)
}

/// For each node, whether it is one of the products of such an attention.
pub(super) fn find(graph: &Graph, products: Products, guards: &mut Guards) -> Vec<bool> {
    let mut found = vec![false; graph.len()];
    if products.is_processor() || products.fusion.is_off {
        return found;
    }
    let facts = facts::gather(graph);
    for value in graph.values().filter(|value| facts[value.index()].product == Some(*value)) {
        let weights = &facts[graph.node(value).operands[0].index()];
        if let Some((scores, _)) = weights.product.zip(weights.reduction)
            && facts::is_attention(graph, value, &facts, products)
            && sums_over_columns(graph, value, scores)
            && mixes_for_few(graph, value, guards)
        {
            (found[scores.index()], found[value.index()]) = (true, true);
        }
    }
    found
}
