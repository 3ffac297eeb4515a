//! Writes a sort as reductions and elementwise work, which every device runs in parallel.
//!
//! Short rows count each element's rank. A few of many are found among the best groups. Whatever is left goes
//! through a bitonic network. All of them order pairs of an integer key and a position, so the result is stable.

use seamweld_graph::{
    Combiner, DType, Elementwise, Error, Formula, Graph, Literal, Op, Pick, Size, Value, ensure,
};

use super::{bitonic, copy, filled, is_zero, with_operands};
use crate::Products;

type Result<T> = std::result::Result<T, Error>;

/// Up to this length, comparing all pairs in one kernel beats the many kernels of a network.
const LONGEST_COUNTED: i64 = 256;
/// A GPU compares about this many pairs on each multiprocessor while it would start the launches of a network.
const PAIRS_A_MULTIPROCESSOR: i64 = 1 << 17;

/// `source` for sizes like `hints` with its sorts written out, if it has any.
pub(super) fn expand(source: &Graph, hints: &[i64], products: Products) -> Result<Option<Graph>> {
    if !source.values().any(|value| matches!(source.node(value).op, Op::Sort { .. })) {
        return Ok(None);
    }
    let (mut graph, mut rebuilt) = (source.with_hints(hints), Vec::new());
    for value in source.values() {
        let node = with_operands(source.node(value), &rebuilt);
        graph.set_origin(node.origin.clone());
        rebuilt.push(Some(match node.op {
            Op::Sort { .. } if node.shape.iter().any(|extent| is_zero(&mut graph, extent)) => {
                filled(&mut graph, Literal::from_i64(DType::I64, 0), &node.shape)?
            }
            Op::Sort { axis, is_descending } => {
                sort(&mut graph, node.operands[0], axis, is_descending, &node.shape, products)?
            }
            _ => copy(&mut graph, &node),
        }));
    }
    for output in source.outputs() {
        graph.output(&output.name, rebuilt[output.value.index()].expect("every node is rebuilt"));
    }
    Ok(Some(graph))
}

fn sort(
    graph: &mut Graph,
    x: Value,
    axis: usize,
    is_descending: bool,
    shape: &[Size],
    products: Products,
) -> Result<Value> {
    let (last, length) = (shape.len() - 1, graph.length(x, axis)?);
    ensure!(
        graph.guards.at_most(&length, &(1 << 30).into()),
        "at most 2^30 elements can be sorted"
    );
    let keys = keys(graph, x, is_descending)?;
    let rows = graph.transpose(keys, axis, last).and_then(|keys| graph.flatten(keys, 0..last))?;
    let positions = first(graph, rows, &shape[axis], products)?;
    let mut turned = shape.to_vec();
    turned.swap(axis, last);
    let positions = graph.reshape(positions, &turned)?;
    graph.transpose(positions, axis, last).and_then(|positions| graph.cast(positions, DType::I64))
}

/// Signed integers that ascend in the wanted order.
fn keys(graph: &mut Graph, x: Value, is_descending: bool) -> Result<Value> {
    let dtype = graph.dtype(x);
    let signed = if dtype.bytes() == 8 { DType::I64 } else { DType::I32 };
    let highest = graph.literal(Combiner::Min.identity(signed))?;
    let keys = match dtype {
        _ if dtype.is_float() => {
            // The cast rounds a 16-bit float as a store would, and the sum leaves only one zero.
            let exact = graph.push(Op::Cast, &[x], dtype, graph.node(x).shape.clone());
            let wide = graph.widen(exact).and_then(|wide| graph.build(wide + 0))?;
            let bits = graph.bitcast(wide, signed)?;
            wide.differs(wide).select(highest, bits.less(0).select(bits ^ highest, bits))
        }
        DType::U32 | DType::U64 => graph.bitcast(x, signed)? ^ !highest,
        _ => x.cast(signed),
    };
    graph.build(if is_descending { !keys } else { keys })
}

/// The `i32` positions of the `count` least of each row of `keys`, in order.
fn first(graph: &mut Graph, keys: Value, count: &Size, products: Products) -> Result<Value> {
    let length = graph.length(keys, 1)?;
    let positions = if count.is(1) {
        let position = graph.arg_extreme(keys, Combiner::Min, 1, false)?;
        graph.unsqueeze(position, &[1]).and_then(|position| graph.cast(position, DType::I32))
    } else if is_better_by_groups(graph, keys, count, products)? {
        by_groups(graph, keys, count, products)
    } else {
        let positions = positions(graph, &length, 1, 2)?;
        by_comparing(graph, [keys, positions], count, products)
    }?;
    // This changes nothing, but shows whoever gathers with them that they need no check.
    graph.build(positions.maximum(0).minimum(length - 1))
}

/// Whether the `count` least of each row are few enough to be sought among the best groups.
fn is_better_by_groups(
    graph: &mut Graph,
    keys: Value,
    count: &Size,
    products: Products,
) -> Result<bool> {
    // Counting so many pairs takes far longer than the kernels of another level do.
    let many_pairs = if products.is_processor() { 1 << 21 } else { 1 << 26 };
    let [rows, length] = [graph.length(keys, 0)?, graph.length(keys, 1)?];
    let pairs = (rows * &length * &length).as_constant();
    let is_costly = pairs >= Some(many_pairs) && is_short(graph, &length);
    Ok(if is_costly {
        graph.guards.at_most(&(count * 4), &length) && length.as_constant() > Some(32)
    } else {
        !is_short(graph, &length) && graph.guards.at_most(&(count * 32), &length)
    })
}

fn is_short(graph: &mut Graph, length: &Size) -> bool {
    graph.guards.at_most(length, &LONGEST_COUNTED.into())
}

/// The positions of the `count` least `pairs` of each row.
fn by_comparing(
    graph: &mut Graph,
    pairs: [Value; 2],
    count: &Size,
    products: Products,
) -> Result<Value> {
    let [rows, length] = [graph.length(pairs[0], 0)?, graph.length(pairs[0], 1)?];
    let most = Size::from(products.multiprocessors * PAIRS_A_MULTIPROCESSOR);
    let is_counted = is_short(graph, &length)
        || (!products.is_processor() && graph.guards.at_most(&(rows * &length * &length), &most));
    if is_counted { by_counting(graph, pairs, count) } else { bitonic::least(graph, pairs, count) }
}

pub(super) fn precedes(
    [key, position]: [Value; 2],
    [other_key, other_position]: [Value; 2],
) -> Formula {
    key.less(other_key) | (key.equals(other_key) & position.less(other_position))
}

pub(super) fn positions(
    graph: &mut Graph,
    length: &Size,
    axis: usize,
    rank: usize,
) -> Result<Value> {
    graph.positions(length, axis, rank).and_then(|positions| graph.cast(positions, DType::I32))
}

fn by_counting(graph: &mut Graph, [keys, places]: [Value; 2], count: &Size) -> Result<Value> {
    let down = [graph.unsqueeze(keys, &[2])?, graph.unsqueeze(places, &[2])?];
    let across = [graph.unsqueeze(keys, &[1])?, graph.unsqueeze(places, &[1])?];
    let ranks = graph.sum(precedes(down, across).cast(DType::I32), &[1])?;
    let is_here = graph.unsqueeze(ranks, &[2])?.equals(positions(graph, count, 2, 3)?);
    graph.sum(is_here.select(down[1], 0), &[1])
}

/// The `count` least lie in the `count` groups whose least are least.
fn by_groups(graph: &mut Graph, keys: Value, count: &Size, products: Products) -> Result<Value> {
    let [rows, length] = [graph.length(keys, 0)?, graph.length(keys, 1)?];
    let width = 1_i64 << ((graph.guards.hint(&length) / graph.guards.hint(count)).ilog2() / 2);
    let groups = length.ceil_div(width);
    let grouped = padded(graph, keys, &groups * width)?;
    let grouped = graph.reshape(grouped, &[rows.clone(), groups.clone(), width.into()])?;
    let least = graph.reduce(grouped, Combiner::Min, &[2])?;
    graph.guards.at_most(count, &groups);
    let chosen = first(graph, least, count, products)?;
    let (picks, index) =
        ([Pick::Axis(0), Pick::Index(0), Pick::Axis(2)], graph.unsqueeze(chosen, &[2])?);
    let candidates =
        graph.gather(grouped, &picks, &[index], &[rows, count.clone(), width.into()])?;
    let places = index * width + positions(graph, &width.into(), 2, 3)?;
    let places = graph.build(places)?;
    let pairs = [graph.flatten(candidates, 1..3)?, graph.flatten(places, 1..3)?];
    by_comparing(graph, pairs, count, products)
}

/// Rows of `length`, whose new elements come after all the others.
pub(super) fn padded(graph: &mut Graph, keys: Value, length: Size) -> Result<Value> {
    let (extra, last) =
        (length - graph.length(keys, 1)?, Combiner::Min.identity(graph.dtype(keys)));
    graph.pad(keys, &[Size::ZERO; 2], &[Size::ZERO, extra], last)
}
