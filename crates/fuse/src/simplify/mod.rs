//! Rewrites a graph into one that fuses better. No rule changes a result by more than rounding, for
//! NaN, infinities and signed zeros too.

mod algebra;
mod bitonic;
mod channels;
mod codes;
mod dilated;
mod few_rows;
mod groups;
mod inverse;
mod join;
mod narrow;
mod packed;
mod pixels;
mod quantized;
mod queries;
mod reductions;
mod scatter;
mod shares;
mod sort;
mod spreads;
mod views;
mod winograd;

use seamweld_graph::{Combiner, Error, Graph, Literal, Node, Op, Port, Size, Value};
use smallvec::SmallVec;

use crate::Products;
use crate::facts::{count, is_elementwise};
pub(crate) use codes::unpacks;
pub(crate) use pixels::{innermost_axis, is_in_strips};
pub use queries::are_few_queries;
pub(crate) use queries::mixes_for_few;
pub(crate) use reductions::FEW_GATHERING_ROWS;

/// What the rewrites of contractions may do.
struct Leeway {
    products: Products,
    winograd: winograd::Allowance,
    /// Whether the node at hand goes on into a reduction.
    reaches_reduction: bool,
    /// Whether it is a product of attention that a GPU streams.
    is_streamed: bool,
}

/// The part of `source` that `outputs` need, simplified for sizes like `hints`.
///
/// Afterwards an axis is either the constant zero or guarded to be positive, and only outputs are empty.
pub(crate) fn simplify(
    source: &Graph,
    hints: &[i64],
    outputs: &[usize],
    products: Products,
) -> Result<Graph, Error> {
    // Joining comes first and sees no sizes, so that every plan of a model shares the joined weights.
    let joined = join::join_projections(source)?;
    let source = joined.as_ref().unwrap_or(source);
    let winograd = if products.are_cheap {
        winograd::Allowance::NONE
    } else {
        winograd::Allowance::of(source)
    };
    let mut leeway = Leeway { products, winograd, reaches_reduction: false, is_streamed: false };
    let expanded = sort::expand(source, hints, products)?;
    let start = expanded.as_ref().map_or_else(|| source.with_hints(hints), restart);
    let source = expanded.as_ref().unwrap_or(source);
    let outputs: Vec<_> = outputs.iter().map(|index| &source.outputs()[*index]).collect();
    let mut graph = rewrite_all(source, &outputs, start, &mut leeway)?;
    if let Some(narrowed) = narrow::narrow(&graph) {
        // Narrower nodes may have other best forms.
        let outputs = Vec::from_iter(narrowed.outputs());
        graph = rewrite_all(&narrowed, &outputs, restart(&narrowed), &mut leeway)?;
    }
    let joined = if products.is_processor() { spreads::join(&graph)? } else { None };
    Ok(joined.unwrap_or(graph))
}

/// The inputs and guards of `source`, for a pass to build on.
fn restart(source: &Graph) -> Graph {
    let mut graph = source.with_hints(source.guards.hints());
    graph.guards = source.guards.clone();
    graph
}

/// Adds to `graph` what `outputs` need of `source`, a node at a time.
fn rewrite_all(
    source: &Graph,
    outputs: &[&Port],
    mut graph: Graph,
    leeway: &mut Leeway,
) -> Result<Graph, Error> {
    let needed = source
        .needed_for(&outputs.iter().map(|output| output.value).collect::<Vec<_>>(), |_| false);
    let mut rebuilt: Vec<Option<Value>> = vec![None; source.len()];
    let reaches_reduction = shares::reaches_reduction(source);
    let is_streamed = queries::find(source, leeway.products, &mut graph.guards);
    for value in source.values().filter(|value| needed[value.index()]) {
        leeway.reaches_reduction = reaches_reduction[value.index()];
        leeway.is_streamed = is_streamed[value.index()];
        let node = with_operands(source.node(value), &rebuilt);
        graph.set_origin(node.origin.clone());
        let simpler = rewrite(&mut graph, &node, leeway)
            .map_err(|error| error.within(format_args!("node '{}'", node.origin)))?;
        rebuilt[value.index()] = Some(simpler);
    }
    outputs.iter().for_each(|output| {
        graph.output(&output.name, rebuilt[output.value.index()].expect("outputs are needed"))
    });
    Ok(graph)
}

fn rewrite(graph: &mut Graph, node: &Node, leeway: &mut Leeway) -> Result<Value, Error> {
    if node.shape.iter().any(|extent| is_zero(graph, extent)) {
        let shape: Vec<_> = node
            .shape
            .iter()
            .map(|extent| if is_zero(graph, extent) { Size::ZERO } else { extent.clone() })
            .collect();
        return filled(graph, Literal::from_i64(node.dtype, 0), &shape);
    }
    if leeway.products.is_processor()
        && is_elementwise(&node.op)
        && let Some(on_images) = groups::elementwise(graph, node)
    {
        let image = rewrite(graph, &on_images, leeway)?;
        return views::reshape(graph, image, &node.shape);
    }
    let simpler = match &node.op {
        _ if node.operands.iter().any(|operand| is_empty(graph, *operand)) => {
            Some(without_empty_operands(graph, node)?)
        }
        Op::View(coordinates) => {
            Some(views::view(graph, node.operands[0], coordinates.clone(), &node.shape))
        }
        Op::Reshape => Some(views::reshape(graph, node.operands[0], &node.shape)?),
        Op::Gather(picks) => views::constant_gather(graph, node, picks),
        Op::Scatter { .. } if leeway.products.is_processor() => scatter::in_vectors(graph, node)?,
        Op::Scatter { .. } => inverse::as_gathers(graph, node)?,
        Op::Binary(binary) => algebra::binary(graph, node, *binary)?,
        Op::Cast => {
            algebra::cast(graph, node)?.or_else(|| packed::sums(graph, node, leeway.products))
        }
        Op::Reduce { combiner, axes } => {
            Some(reduction(graph, node, *combiner, axes, leeway.products)?)
        }
        Op::Scan { combiner, axis } => reductions::scan(graph, node, *combiner, *axis)?,
        Op::Contract { batch, depth } => contraction(graph, node, *batch, *depth, leeway)?,
        _ => None,
    };
    Ok(simpler.unwrap_or_else(|| copy(graph, node)))
}

fn reduction(
    graph: &mut Graph,
    node: &Node,
    combiner: Combiner,
    axes: &[usize],
    products: Products,
) -> Result<Value, Error> {
    let (source, is_shared) = (node.operands[0], !products.fusion.shares_no_sums);
    if is_shared && products.is_processor() && !axes.is_empty() {
        if let Some(total) = groups::reduce(graph, node, combiner, axes)? {
            return Ok(total);
        }
        if let Some(total) = pixels::reduce(graph, source, combiner, axes)? {
            return Ok(total);
        }
    }
    let is_trivial = count(&node.shape) == count(graph.shape(source));
    if !products.is_processor() && !is_trivial && is_in_strips(graph, source, axes) {
        return Ok(copy(graph, node));
    }
    if let (false, &[axis]) = (products.is_processor(), axes)
        && let Some(total) = pixels::folded(graph, source, combiner, axis)?
    {
        return Ok(total);
    }
    reductions::reduce_among(graph, source, combiner, axes, is_shared)
}

fn contraction(
    graph: &mut Graph,
    node: &Node,
    batch: usize,
    depth: usize,
    leeway: &mut Leeway,
) -> Result<Option<Value>, Error> {
    let is_packed = graph.dtype(node.operands[0]) != node.dtype;
    if is_packed || leeway.is_streamed {
        return Ok(None);
    }
    let mut better = codes::contraction(graph, node, leeway.products)?;
    if better.is_none() {
        better = few_rows::contraction(graph, node, leeway.products)?;
    }
    if better.is_none() && !few_rows::is_better_in_tiles(graph, node, leeway.products) {
        better = reductions::thin_contraction(graph, node, batch, depth, leeway.products)?;
    }
    if better.is_none() && leeway.products.is_processor() {
        better = quantized::contraction(graph, node, batch, depth)?;
    }
    if better.is_none() && leeway.products.is_processor() {
        better = dilated::convolution(graph, node, leeway)?;
    }
    if better.is_none() {
        let turn = if leeway.products.is_processor() { channels::first } else { channels::last };
        better = turn(graph, node)?;
    }
    if better.is_none() {
        better = winograd::convolution(graph, node, &mut leeway.winograd)?;
    }
    if better.is_none() {
        better = reductions::deep_contraction(graph, node, batch, depth, leeway.products)?;
    }
    if better.is_none() && leeway.reaches_reduction {
        better = shares::in_shares(graph, node, leeway.products)?;
    }
    if better.is_none() {
        better = packed::in_pairs(graph, node, leeway.products)?;
    }
    Ok(better)
}

/// A node that has elements although an operand has none.
fn without_empty_operands(graph: &mut Graph, node: &Node) -> Result<Value, Error> {
    match &node.op {
        Op::Reduce { combiner, .. } => filled(graph, combiner.identity(node.dtype), &node.shape),
        Op::Contract { .. } => filled(graph, Literal::from_i64(node.dtype, 0), &node.shape),
        Op::Pad { fill, .. } => filled(graph, *fill, &node.shape),
        Op::Scatter { .. } => Ok(node.operands[0]),
        Op::Concat { .. } => {
            let operands =
                node.operands.iter().copied().filter(|part| !is_empty(graph, *part)).collect();
            Ok(copy(graph, &Node { operands, ..node.clone() }))
        }
        _ => Err(Error::new(
            seamweld_graph::ErrorKind::OutOfRange,
            "it takes elements from an empty tensor",
        )),
    }
}

/// For each value, whether it depends on the contents of an input.
fn follows_from_inputs(graph: &Graph) -> Vec<bool> {
    let mut varies = vec![false; graph.len()];
    for (value, node) in graph.values().map(|value| (value, graph.node(value))) {
        varies[value.index()] = matches!(node.op, Op::Input(_))
            || node.operands.iter().any(|operand| varies[operand.index()]);
    }
    varies
}

fn is_zero(graph: &mut Graph, extent: &Size) -> bool {
    graph.guards.at_most(extent, &Size::ZERO)
}

fn is_empty(graph: &Graph, value: Value) -> bool {
    graph.shape(value).iter().any(|extent| extent.is(0))
}

fn filled(graph: &mut Graph, literal: Literal, shape: &[Size]) -> Result<Value, Error> {
    let scalar = graph.literal(literal)?;
    graph.broadcast(scalar, shape)
}

fn with_operands(node: &Node, rebuilt: &[Option<Value>]) -> Node {
    let operands: SmallVec<_> = node
        .operands
        .iter()
        .map(|operand| rebuilt[operand.index()].expect("operands come first"))
        .collect();
    Node { operands, ..node.clone() }
}

fn copy(graph: &mut Graph, node: &Node) -> Value {
    graph.push(node.op.clone(), &node.operands, node.dtype, node.shape.clone())
}
