//! Joins projections of one input into a single contraction, as with the queries, keys and values of
//! attention.
//!
//! A joined projection gives up its epilogue, apart from a bias, so only those are joined whose results go
//! on into a product of computed values, which can apply the rest to its operands.

use std::collections::BTreeMap;

use seamweld_graph::{Binary, Coordinate, Error, Graph, Op, Size, Value};

use super::{copy, with_operands};
use crate::facts::{self, is_elementwise, is_view};

/// Packing reads every part for every column, so the number of parts is kept small.
const MOST_PARTS: usize = 4;

/// `source` with its projections joined, if it has any.
pub(super) fn join_projections(source: &Graph) -> Result<Option<Graph>, Error> {
    let facts = facts::gather(source);
    let families = families(source, &facts);
    if families.is_empty() {
        return Ok(None);
    }
    let mut graph = super::restart(source);
    let mut rebuilt: Vec<Option<Value>> = vec![None; source.len()];
    // Weights go first, so that those of a whole family exist when its first member is reached.
    let (weights, others): (Vec<_>, Vec<_>) = source
        .values()
        .filter(|value| facts[value.index()].users > 0)
        .partition(|value| facts[value.index()].is_static);
    for value in weights.into_iter().chain(others) {
        graph.set_origin(source.node(value).origin.clone());
        if let Some(family) = families.get(&value) {
            join(source, &facts, family, &mut graph, &mut rebuilt)?;
        } else if rebuilt[value.index()].is_none() {
            rebuilt[value.index()] =
                Some(copy(&mut graph, &with_operands(source.node(value), &rebuilt)));
        }
    }
    for output in source.outputs() {
        graph.output(&output.name, rebuilt[output.value.index()].expect("outputs have users"));
    }
    Ok(Some(graph))
}

/// The projections to join, by the first of each family.
fn families(graph: &Graph, facts: &[facts::Facts]) -> BTreeMap<Value, Vec<Value>> {
    let mut feeds_product = vec![false; graph.len()];
    let mut by_input: BTreeMap<(Value, usize), Vec<Value>> = BTreeMap::new();
    for value in graph.values().rev().filter(|value| facts[value.index()].users > 0) {
        let node = graph.node(value);
        let is_computed = |operand: usize| !facts[node.operands[operand].index()].is_static;
        let passes_on = match node.op {
            Op::Contract { .. } if is_computed(1) => is_computed(0),
            Op::Contract { batch: 0, depth } => {
                if feeds_product[value.index()]
                    && is_computed(0)
                    && !super::quantized::is_quantized(graph, node.operands[1])
                    && !super::codes::is_unpacked(graph, node.operands[1])
                    && graph.rank(node.operands[1]) == depth + 1
                {
                    by_input.entry((node.operands[0], depth)).or_default().insert(0, value);
                }
                false
            }
            ref op => {
                feeds_product[value.index()]
                    && (is_elementwise(op) || is_view(op) || matches!(op, Op::Concat { .. }))
            }
        };
        node.operands.iter().for_each(|operand| feeds_product[operand.index()] |= passes_on);
    }
    let families = by_input
        .values()
        .flat_map(|members| members.chunks(MOST_PARTS))
        .filter(|family| family.len() > 1);
    families.map(|family| (family[0], family.to_vec())).collect()
}

fn join(
    source: &Graph,
    facts: &[facts::Facts],
    family: &[Value],
    graph: &mut Graph,
    rebuilt: &mut [Option<Value>],
) -> Result<(), Error> {
    let operand = |member: &Value, index: usize| {
        rebuilt[source.node(*member).operands[index].index()].expect("operands come first")
    };
    let weights: Vec<_> = family.iter().map(|member| operand(member, 1)).collect();
    let depth = graph.rank(weights[0]) - 1;
    let joined_weights = graph.concat(&weights, depth)?;
    let joined = graph.contract(operand(&family[0], 0), joined_weights, 0, depth)?;
    let biased: Option<(Vec<_>, Vec<_>)> =
        family.iter().map(|member| bias(source, facts, *member)).collect();
    let (results, joined) = match biased {
        None => (family.to_vec(), joined),
        Some((sums, biases)) => {
            let biases: Vec<_> = biases
                .iter()
                .map(|bias| rebuilt[bias.index()].expect("weights come first"))
                .collect();
            let (biases, shape) = (graph.concat(&biases, 0)?, graph.node(joined).shape.clone());
            let biases = graph.broadcast(biases, &shape)?;
            (sums, graph.binary(Binary::Add, joined, biases)?)
        }
    };
    let mut start = Size::ZERO;
    for (member, weights) in results.iter().zip(weights) {
        let width = graph.shape(weights)[depth].clone();
        rebuilt[member.index()] = Some(graph.slice_axis(
            joined,
            graph.rank(joined) - 1,
            start.clone(),
            width.clone(),
            1,
        )?);
        start = start + width;
    }
    Ok(())
}

/// The sum and the vector of weights, if all that happens to `projection` is that a bias is added.
fn bias(graph: &Graph, facts: &[facts::Facts], projection: Value) -> Option<(Value, Value)> {
    let sum = graph
        .values()
        .skip(projection.index())
        .find(|value| graph.node(*value).operands.contains(&projection))?;
    let other = *graph.node(sum).operands.iter().find(|operand| **operand != projection)?;
    let (bias, last) = (*graph.node(other).operands.first()?, graph.rank(projection) - 1);
    let is_bias = graph.node(sum).op == Op::Binary(Binary::Add)
        && graph.node(other).op == Op::View(vec![Coordinate::axis(last)])
        && graph.shape(bias) == &graph.shape(projection)[last..]
        && facts[bias.index()].is_static;
    (is_bias && facts[projection.index()].users == 1 && facts[sum.index()].users > 0)
        .then_some((sum, bias))
}
