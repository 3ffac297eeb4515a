//! Computes only the part of each value that is used. A classifier reads one token of its last layer, and a
//! decoder one position of its logits, so most of the work just before that is wasted.

use seamweld_graph::{Coordinate, Graph, Node, Op, Size, Value};

use super::copy;
use super::views::view;
use crate::facts::{count, is_elementwise};

/// For each axis, the start and length of the used part, unless all of it is used.
type Part = Vec<Option<(Size, Size)>>;

/// `source` with its values cut down to their used parts, if that makes some contraction smaller.
pub(super) fn narrow(source: &Graph) -> Option<Graph> {
    let parts = used_parts(source);
    let is_narrowed = |value: &Value| parts[value.index()].iter().flatten().any(Option::is_some);
    source
        .values()
        .filter(is_narrowed)
        .find(|value| matches!(source.node(*value).op, Op::Contract { .. }))?;

    let mut graph = super::restart(source);
    let mut rebuilt: Vec<Option<Value>> = vec![None; source.len()];
    for value in source.values() {
        let (node, Some(part)) = (source.node(value), &parts[value.index()]) else { continue };
        graph.set_origin(node.origin.clone());
        let operand = |(operand, wanted): (&Value, Part)| {
            let held = parts[operand.index()].as_ref().expect("an operand is used");
            cut(&mut graph, rebuilt[operand.index()].expect("operands come first"), held, &wanted)
        };
        let wanted = operand_parts(source, node, part);
        let operands = node.operands.iter().zip(wanted.clone()).map(operand).collect();
        let op = match &node.op {
            Op::View(coordinates) => Op::View(
                coordinates
                    .iter()
                    .zip(&wanted[0])
                    .map(|(own, range)| rebased(own, part, range))
                    .collect(),
            ),
            op => op.clone(),
        };
        let shape = narrowed(&node.shape, part)[..].into();
        rebuilt[value.index()] =
            Some(copy(&mut graph, &Node { op, operands, shape, ..node.clone() }));
    }
    source.outputs().iter().for_each(|output| {
        graph.output(&output.name, rebuilt[output.value.index()].expect("outputs are used"))
    });
    Some(graph)
}

/// The part of each value that is computed: what its users agree on, if its operation can do just that.
fn used_parts(graph: &Graph) -> Vec<Option<Part>> {
    let mut parts: Vec<Option<Part>> = vec![None; graph.len()];
    graph.outputs().iter().for_each(|output| {
        parts[output.value.index()] = Some(vec![None; graph.rank(output.value)])
    });
    // What follows from constants alone is computed once, whole, and a slice of it might be symbolic.
    let varies = super::follows_from_inputs(graph);
    for value in graph.values().rev() {
        let (node, Some(mut part)) = (graph.node(value), parts[value.index()].take()) else {
            continue;
        };
        (0..part.len())
            .filter(|axis| !varies[value.index()] || !can_narrow(graph, node, *axis))
            .for_each(|axis| part[axis] = None);
        for (operand, wanted) in node.operands.iter().zip(operand_parts(graph, node, &part)) {
            let agreed = parts[operand.index()].get_or_insert_with(|| wanted.clone());
            agreed
                .iter_mut()
                .zip(wanted)
                .filter(|(own, wanted)| *own != wanted)
                .for_each(|(own, _)| *own = None);
        }
        parts[value.index()] = Some(part);
    }
    parts
}

fn can_narrow(graph: &Graph, node: &Node, axis: usize) -> bool {
    match &node.op {
        Op::Reshape => carried_axis(graph, node, axis).is_some(),
        // Weights stay whole, so that plans for different outputs share them.
        Op::Contract { depth, .. } => axis < graph.rank(node.operands[0]) - depth,
        op => is_elementwise(op) || matches!(op, Op::View(_) | Op::Reduce { .. }),
    }
}

/// The axis of a reshape's operand that `axis` is, unchanged.
fn carried_axis(graph: &Graph, reshape: &Node, axis: usize) -> Option<usize> {
    let (from, before) = (graph.shape(reshape.operands[0]), count(&reshape.shape[..axis]));
    (0..from.len()).find(|own| from[*own] == reshape.shape[axis] && count(&from[..*own]) == before)
}

/// What `part` of `node` needs of each operand.
fn operand_parts(graph: &Graph, node: &Node, part: &Part) -> Vec<Part> {
    let mut parts: Vec<Part> =
        node.operands.iter().map(|operand| vec![None; graph.rank(*operand)]).collect();
    if let Op::View(coordinates) = &node.op {
        let range = |(coordinate, extent): (&Coordinate, &Size)| {
            let (start, length) = match coordinate.terms[..] {
                [] => (Size::ZERO, Size::ONE),
                [(axis, 1)] => part[axis].clone().unwrap_or((Size::ZERO, node.shape[axis].clone())),
                _ => return None,
            };
            (length != *extent).then(|| (start + &coordinate.offset, length))
        };
        parts[0] = coordinates.iter().zip(graph.shape(node.operands[0])).map(range).collect();
        return parts;
    }
    for (axis, range) in part.iter().enumerate().filter(|(_, range)| range.is_some()) {
        match &node.op {
            Op::Reshape => {
                parts[0][carried_axis(graph, node, axis).expect("only such axes are narrowed")] =
                    range.clone()
            }
            Op::Reduce { axes, .. } => {
                parts[0]
                    [axes.iter().fold(axis, |own, reduced| own + usize::from(*reduced <= own))] =
                    range.clone()
            }
            Op::Contract { batch, .. } if axis >= *batch => parts[0][axis] = range.clone(),
            _ => parts.iter_mut().for_each(|operand| operand[axis] = range.clone()),
        }
    }
    parts
}

/// A coordinate of a view, counted from the starts of the view's `part` and of its operand's `range`.
fn rebased(coordinate: &Coordinate, part: &Part, range: &Option<(Size, Size)>) -> Coordinate {
    let moved: Size = coordinate.terms.iter().map(|(axis, step)| start(&part[*axis]) * *step).sum();
    Coordinate { offset: &coordinate.offset + moved - start(range), ..coordinate.clone() }
}

/// The `wanted` part of a value, of which `value` is the `held` part.
fn cut(graph: &mut Graph, value: Value, held: &Part, wanted: &Part) -> Value {
    let coordinate = |axis: usize| Coordinate {
        offset: start(&wanted[axis]) - start(&held[axis]),
        ..Coordinate::axis(axis)
    };
    let shape = narrowed(graph.shape(value), wanted);
    if held == wanted {
        value
    } else {
        view(graph, value, (0..shape.len()).map(coordinate).collect(), &shape)
    }
}

fn start(range: &Option<(Size, Size)>) -> Size {
    range.as_ref().map_or(Size::ZERO, |(start, _)| start.clone())
}

fn narrowed(shape: &[Size], part: &Part) -> Vec<Size> {
    shape
        .iter()
        .zip(part)
        .map(|(extent, range)| range.as_ref().map_or(extent, |(_, length)| length).clone())
        .collect()
}
