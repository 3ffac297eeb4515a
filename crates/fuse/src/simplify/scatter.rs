//! Rearranges a scatter so that each index serves whole vectors: of its channels, or else of another axis.
//!
//! The backward pass of indexing an image, as resizing and unfolding do, is such a scatter into zeros.

use seamweld_graph::{Combiner, Coordinate, Error, Graph, Node, Op, Pick, Value};

use super::views;
use crate::typical;

/// With fewer, transposing the updates and the result would cost more than it saves.
const FEWEST_CHANNELS: i64 = 8;

pub(super) fn in_vectors(graph: &mut Graph, node: &Node) -> Result<Option<Value>, Error> {
    channels_last(graph, node)?.map_or_else(|| axis_by_axis(graph, node), |own| Ok(Some(own)))
}

/// A sum into zeros whose two indices each follow one axis of an image, as a scatter of its rows and then one of
/// its columns. That serves where there are too few channels.
fn axis_by_axis(graph: &mut Graph, node: &Node) -> Result<Option<Value>, Error> {
    let (Op::Scatter { picks, combiner: sum @ Some(Combiner::Sum) }, &[base, updates, _, _]) =
        (&node.op, &node.operands[..])
    else {
        return Ok(None);
    };
    let (rank, symbol_count) = (picks.len(), graph.symbol_names().len());
    let zero = graph.as_literal(base).filter(|own| own.bits == 0 && !node.dtype.is_half());
    let (Some(zero), [kept @ .., Pick::Index(row), Pick::Index(column)]) = (zero, &picks[..])
    else {
        return Ok(None);
    };
    let [rows, columns] =
        [row, column].map(|number| views::origin(graph, node.operands[2 + number]));
    let follows = |coordinates: &[Coordinate], axis: usize| {
        coordinates.iter().flat_map(|own| &own.terms).all(|term| term.0 == axis)
    };
    let mut shape = graph.shape(updates).to_vec();
    let is_separable = shape.len() == rank
        && kept.iter().copied().eq((0..rank - 2).map(Pick::Axis))
        && follows(&rows.1, rank - 2)
        && follows(&columns.1, rank - 1);
    let [height, lines] = [&node.shape[..], &shape]
        .map(|own| own.get(rank - 2).map_or(0, |own| typical(own, symbol_count)));
    if !is_separable || !(FEWEST_CHANNELS..=2 * lines).contains(&height) {
        return Ok(None);
    }
    let mut result = updates;
    for (axis, (indices, coordinates)) in [(rank - 2, rows), (rank - 1, columns)] {
        let indices = views::view(graph, indices, coordinates, &shape);
        let mut picks = Vec::from_iter((0..rank).map(Pick::Axis));
        (picks[axis], shape[axis]) = (Pick::Index(0), node.shape[axis].clone());
        let zeros = super::filled(graph, zero, &shape)?;
        result = graph.scatter(zeros, result, &picks, &[indices], *sum)?;
    }
    Ok(channels_last(graph, &graph.node(result).clone())?.or(Some(result)))
}

/// The scatter `node` with the last axis that its indices ignore moved to the end, unless it is there.
fn channels_last(graph: &mut Graph, node: &Node) -> Result<Option<Value>, Error> {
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
