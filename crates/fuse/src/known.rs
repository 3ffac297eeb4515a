//! Small values that follow from the graph alone, such as the positions that a resize reads.

use std::collections::HashMap;

use seamweld_graph::{Graph, Op, Tensor, Value, evaluate};

use crate::facts::count;

/// The reference evaluator takes about a millisecond for this many elements.
const MOST_ELEMENTS: i64 = 1 << 17;
const MOST_NODES: usize = 64;

/// The contents of `value`, if they depend on no input and no symbol, and are soon computed.
pub(crate) fn contents(graph: &Graph, value: Value) -> Option<Tensor> {
    let (mut needed, mut next, mut elements) = (vec![value], 0, 0_i64);
    while let Some(node) = needed.get(next).map(|own| graph.node(*own)) {
        elements = elements.saturating_add(count(&node.shape).as_constant()?);
        let is_symbolic = match &node.op {
            Op::Size(size) => size.as_constant().is_none(),
            Op::View(coordinates) => {
                coordinates.iter().any(|own| own.offset.as_constant().is_none())
            }
            Op::Pad { before, .. } => before.iter().any(|own| own.as_constant().is_none()),
            _ => false,
        };
        if node.op.is_given() || is_symbolic || elements > MOST_ELEMENTS || next == MOST_NODES {
            return None;
        }
        for operand in &node.operands {
            if !needed.contains(operand) {
                needed.push(*operand);
            }
        }
        next += 1;
    }
    evaluate(graph, graph.guards.hints(), &HashMap::new(), &[value]).ok()?.pop()
}
