//! Merges chains of views, and recognises gathers that are views.

use seamweld_graph::{Coordinate, Error, Graph, Node, Op, Pick, Size, Value};

use crate::domain::wide_axes;

/// A view of `source`, taken from what `source` itself views.
pub(super) fn view(
    graph: &mut Graph,
    source: Value,
    coordinates: Vec<Coordinate>,
    shape: &[Size],
) -> Value {
    let (source, mut coordinates) =
        through(graph, source, &coordinates).unwrap_or((source, coordinates));
    coordinates
        .iter_mut()
        .for_each(|coordinate| coordinate.terms.retain(|(axis, _)| !shape[*axis].is(1)));
    let is_identity = graph.shape(source) == shape
        && coordinates
            .iter()
            .enumerate()
            .all(|(axis, coordinate)| shape[axis].is(1) || coordinate.as_axis() == Some(axis));
    if is_identity {
        source
    } else {
        graph.push(Op::View(coordinates), &[source], graph.dtype(source), shape.into())
    }
}

/// `value` with one element along each axis that it is broadcast along.
pub(super) fn without_repeats(graph: &mut Graph, value: Value) -> Value {
    let Node { op: Op::View(coordinates), operands, shape, .. } = graph.node(value).clone() else {
        return value;
    };
    let moves =
        |axis: usize| coordinates.iter().flat_map(|own| &own.terms).any(|term| term.0 == axis);
    let kept = |axis: usize| if moves(axis) { shape[axis].clone() } else { Size::ONE };
    let shape = Vec::from_iter((0..shape.len()).map(kept));
    view(graph, operands[0], coordinates, &shape)
}

/// What `value` shows through any number of views, and at which coordinates.
pub(super) fn origin(graph: &Graph, mut value: Value) -> (Value, Vec<Coordinate>) {
    let mut coordinates = Vec::from_iter((0..graph.rank(value)).map(Coordinate::axis));
    while let Some(earlier) = through(graph, value, &coordinates) {
        (value, coordinates) = earlier;
    }
    (value, coordinates)
}

/// The same elements as `source` has at `coordinates`, in what it views.
fn through(
    graph: &Graph,
    source: Value,
    coordinates: &[Coordinate],
) -> Option<(Value, Vec<Coordinate>)> {
    let Node { op: Op::View(earlier), operands, .. } = graph.node(source) else { return None };
    let composed = earlier.iter().map(|coordinate| compose(coordinate, coordinates));
    Some((operands[0], composed.collect::<Option<_>>()?))
}

/// `outer` with its axes replaced by the coordinates `inner`, unless a step overflows.
fn compose(outer: &Coordinate, inner: &[Coordinate]) -> Option<Coordinate> {
    let mut composed = Coordinate::at(&outer.offset);
    for &(through, factor) in &outer.terms {
        composed.offset = composed.offset + &inner[through].offset * factor;
        for &(axis, step) in &inner[through].terms {
            let step = step.checked_mul(factor)?;
            match composed.terms.iter_mut().find(|(own, _)| *own == axis) {
                Some((_, own)) => *own = own.checked_add(step)?,
                None => composed.terms.push((axis, step)),
            }
        }
    }
    composed.terms.retain(|(_, step)| *step != 0);
    composed.terms.sort_unstable();
    Some(composed)
}

pub(super) fn reshape(
    graph: &mut Graph,
    mut source: Value,
    shape: &[Size],
) -> Result<Value, Error> {
    if let Some(literal) = graph.as_literal(source) {
        return super::filled(graph, literal, shape);
    }
    if graph.node(source).op == Op::Reshape {
        source = graph.node(source).operands[0];
    }
    let (from, to) = (wide_axes(graph.shape(source)), wide_axes(shape));
    if !from.iter().map(|axis| &graph.shape(source)[*axis]).eq(to.iter().map(|axis| &shape[*axis]))
    {
        return Ok(graph.push(Op::Reshape, &[source], graph.dtype(source), shape.into()));
    }
    let mut coordinates = vec![Coordinate::at(0); graph.rank(source)];
    from.into_iter().zip(to).for_each(|(from, to)| coordinates[from] = Coordinate::axis(to));
    Ok(view(graph, source, coordinates, shape))
}

/// The gather as a view, if each of its index tensors is one constant in range.
pub(super) fn constant_gather(graph: &mut Graph, node: &Node, picks: &[Pick]) -> Option<Value> {
    let source = node.operands[0];
    let mut coordinates = Vec::new();
    for (pick, extent) in picks.iter().zip(graph.node(source).shape.clone().iter()) {
        coordinates.push(match *pick {
            Pick::Axis(axis) => Coordinate::axis(axis),
            Pick::Index(number) => {
                let index = graph.as_literal(node.operands[1 + number])?;
                let position = if index.to_f64() < 0.0 {
                    extent + index.to_i64()
                } else {
                    index.to_i64().into()
                };
                let is_in_range = graph.guards.at_most(&Size::ZERO, &position)
                    && graph.guards.less(&position, extent);
                is_in_range.then(|| Coordinate::at(position))?
            }
        });
    }
    Some(view(graph, source, coordinates, &node.shape))
}
