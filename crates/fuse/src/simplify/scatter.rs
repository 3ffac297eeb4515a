//! Moves the channels of a scatter last, so that each index serves whole vectors of them.
//!
//! The backward pass of indexing an image, as resizing and unfolding do, is such a scatter into zeros.

use seamweld_graph::{Error, Graph, Node, Op, Pick, Value};

use crate::typical;

/// With fewer, transposing the updates and the result would cost more than it saves.
const FEWEST_CHANNELS: i64 = 8;

/// The scatter `node` with the last axis that its indices ignore moved to the end, unless it is there.
pub(super) fn channels_last(graph: &mut Graph, node: &Node) -> Result<Option<Value>, Error> {
    let Op::Scatter { picks, combiner } = &node.op else {
        unreachable!("the caller matched a scatter")
    };
    let (base, updates) = (node.operands[0], node.operands[1]);
    let kept = picks.iter().enumerate().rev().find_map(|(axis, pick)| match pick {
        Pick::Axis(walked) => Some((axis, *walked)),
        Pick::Index(_) => None,
    });
    let Some((axis, walked)) = kept.filter(|(axis, _)| axis + 1 < picks.len()) else {
        return Ok(None);
    };
    let ignores = |index: &Value| match &graph.node(*index).op {
        Op::View(coordinates) => {
            coordinates.iter().flat_map(|own| &own.terms).all(|(own, _)| *own != walked)
        }
        _ => false,
    };
    if graph.as_literal(base).is_none()
        || typical(&graph.shape(updates)[walked], graph.symbol_names().len()) < FEWEST_CHANNELS
        || !node.operands[2..].iter().all(ignores)
    {
        return Ok(None);
    }
    let moved = |rank: usize, axis: usize| {
        Vec::from_iter((0..rank).filter(|own| *own != axis).chain([axis]))
    };
    let (of_base, of_updates) = (moved(picks.len(), axis), moved(graph.rank(updates), walked));
    let place = |order: &[usize], axis: usize| {
        order.iter().position(|own| *own == axis).expect("it is a permutation")
    };
    let picks = Vec::from_iter(of_base.iter().map(|axis| match picks[*axis] {
        Pick::Axis(walked) => Pick::Axis(place(&of_updates, walked)),
        index => index,
    }));
    let base = graph.permute(base, &of_base)?;
    let turned = node.operands[1..]
        .iter()
        .map(|own| graph.permute(*own, &of_updates))
        .collect::<Result<Vec<_>, _>>()?;
    let result = graph.scatter(base, turned[0], &picks, &turned[1..], *combiner)?;
    graph
        .permute(result, &Vec::from_iter((0..picks.len()).map(|axis| place(&of_base, axis))))
        .map(Some)
}
