//! Makes one scatter of several that add into zeros and are then summed, as in the gradient of an interpolation.
//! Each would fill a result of its own, and read the updates' operands again.

use seamweld_graph::{Binary, Combiner, Coordinate, Error, Graph, Node, Op, Size, Value};

use super::{copy, views, with_operands};
use crate::facts::{self, Facts};
use crate::grouping::MOST_STACKED;

/// A sum of scatters that are alike, and of at most one other term.
#[derive(Clone)]
struct Sum {
    other: Option<Value>,
    /// Each is a scatter, or the same rearrangement of one.
    terms: Vec<Value>,
}

/// `source` with such scatters joined, if it has any.
pub(super) fn join(source: &Graph) -> Result<Option<Graph>, Error> {
    if source.values().filter(|value| adds_into_zeros(source, *value)).nth(1).is_none() {
        return Ok(None);
    }
    let sums = sums(source, &facts::gather(source));
    let mut graph = super::restart(source);
    let mut rebuilt: Vec<Option<Value>> = vec![None; source.len()];
    for value in source.values() {
        graph.set_origin(source.node(value).origin.clone());
        rebuilt[value.index()] = Some(match &sums[value.index()] {
            Some(sum) if sum.terms.len() > 1 => joined(&mut graph, sum, &rebuilt)?,
            _ => match with_operands(source.node(value), &rebuilt) {
                // It may undo the rearrangement of a joined scatter, which can then be an output itself.
                Node { op: Op::View(coordinates), operands, shape, .. } => {
                    views::view(&mut graph, operands[0], coordinates, &shape)
                }
                node => copy(&mut graph, &node),
            },
        });
    }
    for output in source.outputs() {
        graph.output(&output.name, rebuilt[output.value.index()].expect("all was rebuilt"));
    }
    Ok(Some(graph))
}

/// The sum that each value is, unless it is part of a longer one.
fn sums(graph: &Graph, facts: &[Facts]) -> Vec<Option<Sum>> {
    let is_term = |value: Value| {
        let scatter = scatter_of(graph, value);
        adds_into_zeros(graph, scatter)
            && [value, scatter].iter().all(|own| facts[own.index()].users == 1)
    };
    let mut sums: Vec<Option<Sum>> = vec![None; graph.len()];
    for value in graph.values().filter(|value| facts[value.index()].users > 0) {
        let node = graph.node(value);
        let (Op::Binary(Binary::Add), &[left, right]) = (&node.op, &node.operands[..]) else {
            continue;
        };
        let (earlier, term) = if is_term(right) { (left, right) } else { (right, left) };
        if !is_term(term) {
            continue;
        }
        let grows = |sum: &mut Sum| {
            facts[earlier.index()].users == 1
                && sum.terms.len() < MOST_STACKED
                && are_alike(graph, [sum.terms[0], term])
        };
        let mut sum = sums[earlier.index()].take_if(grows).unwrap_or_else(|| {
            match is_term(earlier) && are_alike(graph, [earlier, term]) {
                true => Sum { other: None, terms: vec![earlier] },
                false => Sum { other: Some(earlier), terms: Vec::new() },
            }
        });
        sum.terms.push(term);
        sums[value.index()] = Some(sum);
    }
    sums
}

/// Narrow floats are left apart: each addition rounds them, and a longer sum would lose more.
fn adds_into_zeros(graph: &Graph, value: Value) -> bool {
    let node = graph.node(value);
    matches!(node.op, Op::Scatter { combiner: Some(Combiner::Sum), .. })
        && !node.dtype.is_half()
        && graph
            .as_literal(views::origin(graph, node.operands[0]).0)
            .is_some_and(|base| base.bits == 0)
}

fn scatter_of(graph: &Graph, term: Value) -> Value {
    let node = graph.node(term);
    if facts::is_view(&node.op) { node.operands[0] } else { term }
}

fn are_alike(graph: &Graph, terms: [Value; 2]) -> bool {
    let [first, second] = terms.map(|term| {
        let scatter = graph.node(scatter_of(graph, term));
        let kinds = scatter.operands.iter().map(|own| (graph.dtype(*own), graph.shape(*own)));
        let indices = scatter.operands[2..].iter().map(|index| {
            let (source, coordinates) = views::origin(graph, *index);
            (graph.shape(source), coordinates)
        });
        (&graph.node(term).op, &scatter.op, Vec::from_iter(kinds), Vec::from_iter(indices))
    });
    // The updates get one more axis.
    first == second && first.2[1].1.len() < seamweld_graph::MAX_RANK
}

fn joined(graph: &mut Graph, sum: &Sum, rebuilt: &[Option<Value>]) -> Result<Value, Error> {
    let new = |value: &Value| rebuilt[value.index()].expect("terms come first");
    let terms = Vec::from_iter(sum.terms.iter().map(new));
    let scatters =
        Vec::from_iter(terms.iter().map(|own| graph.node(scatter_of(graph, *own)).clone()));
    let operands = |place: usize| Vec::from_iter(scatters.iter().map(|own| own.operands[place]));
    let (mut scatter, rank) = (scatters[0].clone(), graph.rank(operands(1)[0]));
    // A bad index may be that of any of them.
    graph.set_origin(format!("{} to {}", scatter.origin, scatters[terms.len() - 1].origin).into());
    scatter.operands[1] = graph.stack(&operands(1), rank)?;
    let shape = graph.shape(scatter.operands[1]).to_vec();
    for place in 2..scatter.operands.len() {
        scatter.operands[place] = stacked_indices(graph, &operands(place), &shape)?;
    }
    let mut total = copy(graph, &scatter);
    if scatter_of(graph, terms[0]) != terms[0] {
        let view = Node { operands: [total][..].into(), ..graph.node(terms[0]).clone() };
        total = copy(graph, &view);
    }
    sum.other.map_or(Ok(total), |other| graph.binary(Binary::Add, new(&other), total))
}

/// `indices` along the last axis of `shape`. They are stacked before they are broadcast, in case that is stored.
fn stacked_indices(graph: &mut Graph, indices: &[Value], shape: &[Size]) -> Result<Value, Error> {
    let sources = Vec::from_iter(indices.iter().map(|own| views::origin(graph, *own).0));
    let mut coordinates = views::origin(graph, indices[0]).1;
    coordinates.insert(0, Coordinate::axis(shape.len() - 1));
    let stack = graph.stack(&sources, 0)?;
    Ok(views::view(graph, stack, coordinates, shape))
}
