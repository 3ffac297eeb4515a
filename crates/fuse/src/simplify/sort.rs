//! Brings a sort into a form that its device runs in parallel. Each orders pairs of an integer key and a position, so
//! the result is stable.
//!
//! A few of many are found among the best groups. A GPU has a schedule for whatever is left. For a processor that
//! becomes reductions and elementwise work: short rows count each element's rank, and others go through a bitonic
//! network.

use seamweld_graph::{
    Combiner, DType, Elementwise, Error, Formula, Graph, Literal, Op, Pick, Size, Value, ensure,
};

use super::{bitonic, copy, filled, follows_from_inputs, is_zero, with_operands};
use crate::Products;

type Result<T> = std::result::Result<T, Error>;

/// Up to this length, comparing all pairs in one kernel beats the many kernels of a network.
const LONGEST_COUNTED: i64 = 256;
/// Measured on an H200: from about this many keys for each multiprocessor on, dropping most groups repays its launches.
const MANY_KEYS: i64 = 1 << 15;

/// `source` for sizes like `hints` with its sorts written out, if it has any.
pub(super) fn expand(source: &Graph, hints: &[i64], products: Products) -> Result<Option<Graph>> {
    if !source.values().any(|value| matches!(source.node(value).op, Op::Sort { .. })) {
        return Ok(None);
    }
    let (mut graph, mut rebuilt) = (source.with_hints(hints), Vec::new());
    let varies = follows_from_inputs(source);
    for value in source.values() {
        let node = with_operands(source.node(value), &rebuilt);
        graph.set_origin(node.origin.clone());
        rebuilt.push(Some(match node.op {
            Op::Sort { .. } if node.shape.iter().any(|extent| is_zero(&mut graph, extent)) => {
                filled(&mut graph, Literal::from_i64(DType::I64, 0), &node.shape)?
            }
            Op::Sort { axis, is_descending } => {
                // The processor sorts weights, once.
                let gpu = (!products.is_processor() && varies[value.index()]).then_some(products);
                let (x, count) = (node.operands[0], &node.shape[axis]);
                sort(&mut graph, x, axis, is_descending, count, gpu)?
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
    count: &Size,
    gpu: Option<Products>,
) -> Result<Value> {
    let length = graph.length(x, axis)?;
    ensure!(
        graph.guards.at_most(&length, &(1 << 30).into()),
        "at most 2^30 elements can be sorted"
    );
    let keys = keys(graph, x, is_descending)?;
    if let Some(gpu) = gpu.filter(|_| !count.is(1)) {
        let narrow = graph.cast(keys, signed_like(graph.dtype(x)))?;
        return on_gpu(graph, narrow, axis, count, gpu);
    }
    in_rows(graph, keys, axis, count, first)
}

/// The `i64` positions along `axis` that `find` gives for a matrix of such rows.
fn in_rows(
    graph: &mut Graph,
    keys: Value,
    axis: usize,
    count: &Size,
    find: impl FnOnce(&mut Graph, Value, &Size) -> Result<Value>,
) -> Result<Value> {
    let (last, length) = (graph.rank(keys) - 1, graph.length(keys, axis)?);
    let turned = graph.transpose(keys, axis, last)?;
    let shape = [&graph.shape(turned)[..last], std::slice::from_ref(count)].concat();
    let positions = graph.flatten(turned, 0..last).and_then(|rows| find(graph, rows, count))?;
    let positions =
        in_range(graph, positions, length).and_then(|own| graph.reshape(own, &shape))?;
    graph.transpose(positions, axis, last).and_then(|positions| graph.cast(positions, DType::I64))
}

/// This changes nothing, but shows whoever gathers with `positions` that they need no check.
fn in_range(graph: &mut Graph, positions: Value, length: Size) -> Result<Value> {
    graph.build(positions.maximum(0).minimum(length - 1))
}

fn signed_like(dtype: DType) -> DType {
    match dtype.bytes() {
        1 => DType::I8,
        2 => DType::I16,
        4 => DType::I32,
        _ => DType::I64,
    }
}

/// Signed integers that ascend in the wanted order. They have 32 or 64 bits, but would fit the size of `x`'s elements.
fn keys(graph: &mut Graph, x: Value, is_descending: bool) -> Result<Value> {
    let dtype = graph.dtype(x);
    let (narrow, wide) =
        (signed_like(dtype), if dtype.bytes() == 8 { DType::I64 } else { DType::I32 });
    let highest =
        graph.literal(Literal::from_i64(wide, Combiner::Min.identity(narrow).to_i64()))?;
    let keys = match dtype {
        _ if dtype.is_float() => {
            // The cast rounds a 16-bit float as a store would.
            let exact = graph.push(Op::Cast, &[x], dtype, graph.node(x).shape.clone());
            let bits = graph.bitcast(exact, narrow).and_then(|bits| graph.cast(bits, wide))?;
            // Both zeros become one.
            let number = bits.less(0).select(!highest - bits, bits);
            exact.differs(exact).select(highest, number)
        }
        DType::U8 | DType::U16 | DType::U32 | DType::U64 => {
            graph.bitcast(x, narrow)?.cast(wide) ^ !highest
        }
        _ => x.cast(wide),
    };
    graph.build(if is_descending { !keys } else { keys })
}

/// The positions along `axis` of the `count` least `keys`, by sorts that are left to the schedule.
fn on_gpu(
    graph: &mut Graph,
    keys: Value,
    axis: usize,
    count: &Size,
    gpu: Products,
) -> Result<Value> {
    let (length, all) = (graph.length(keys, axis)?, crate::facts::count(graph.shape(keys)));
    let many = MANY_KEYS * gpu.multiprocessors;
    if graph.guards.at_most(&(count * 32), &length) && graph.guards.at_most(&many.into(), &all) {
        return in_rows(graph, keys, axis, count, |graph, rows, count| {
            by_groups_on_gpu(graph, rows, count, gpu)
        });
    }
    graph.sort(keys, axis, false, count.clone())
}

fn by_groups_on_gpu(graph: &mut Graph, keys: Value, count: &Size, gpu: Products) -> Result<Value> {
    let groups = Groups::new(graph, keys, count)?;
    let chosen =
        on_gpu(graph, groups.least, 1, count, gpu).and_then(|own| graph.cast(own, DType::I32))?;
    // Equal keys must stay in the order of their positions.
    let order = graph.sort(chosen, 1, false, count.clone())?;
    let chosen = graph.take_along(chosen, 1, order)?;
    let [candidates, _] = groups.members(graph, chosen)?;
    let best = on_gpu(graph, candidates, 1, count, gpu)?;
    let [group, member] =
        [best / groups.width, best & (groups.width - 1)].map(|own| graph.build(own));
    let group =
        in_range(graph, group?, count.clone()).and_then(|own| graph.take_along(chosen, 1, own))?;
    graph.build(group.cast(DType::I64) * groups.width + member?)
}

/// The `i32` positions of the `count` least of each row of `keys`, in order.
fn first(graph: &mut Graph, keys: Value, count: &Size) -> Result<Value> {
    let length = graph.length(keys, 1)?;
    if count.is(1) {
        let position = graph.arg_extreme(keys, Combiner::Min, 1, false)?;
        graph.unsqueeze(position, &[1]).and_then(|position| graph.cast(position, DType::I32))
    } else if is_better_by_groups(graph, keys, count)? {
        by_groups(graph, keys, count)
    } else {
        let positions = positions(graph, &length, 1, 2)?;
        by_comparing(graph, [keys, positions], count)
    }
}

/// Whether the `count` least of each row are few enough to be sought among the best groups.
fn is_better_by_groups(graph: &mut Graph, keys: Value, count: &Size) -> Result<bool> {
    /// Counting so many pairs takes far longer than the kernels of another level do.
    const MANY_PAIRS: i64 = 1 << 21;
    let [rows, length] = [graph.length(keys, 0)?, graph.length(keys, 1)?];
    let pairs = (rows * &length * &length).as_constant();
    let is_costly = pairs >= Some(MANY_PAIRS) && is_short(graph, &length);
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
fn by_comparing(graph: &mut Graph, pairs: [Value; 2], count: &Size) -> Result<Value> {
    let length = graph.length(pairs[0], 1)?;
    if is_short(graph, &length) {
        by_counting(graph, pairs, count)
    } else {
        bitonic::least(graph, pairs, count)
    }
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

fn by_groups(graph: &mut Graph, keys: Value, count: &Size) -> Result<Value> {
    let groups = Groups::new(graph, keys, count)?;
    let (chosen, length) = (first(graph, groups.least, count)?, graph.length(groups.least, 1)?);
    let pairs = in_range(graph, chosen, length).and_then(|chosen| groups.members(graph, chosen))?;
    by_comparing(graph, pairs, count)
}

/// Rows cut into runs. The `count` least of a row lie in the `count` groups whose least are least.
struct Groups {
    /// `[rows, groups, width]`.
    keys: Value,
    least: Value,
    /// A power of two.
    width: i64,
}

impl Groups {
    fn new(graph: &mut Graph, keys: Value, count: &Size) -> Result<Self> {
        let [rows, length] = [graph.length(keys, 0)?, graph.length(keys, 1)?];
        let width = 1_i64 << ((graph.guards.hint(&length) / graph.guards.hint(count)).ilog2() / 2);
        let groups = length.ceil_div(width);
        graph.guards.at_most(count, &groups);
        let keys = padded(graph, keys, &groups * width)?;
        let keys = graph.reshape(keys, &[rows, groups, width.into()])?;
        Ok(Self { keys, least: graph.reduce(keys, Combiner::Min, &[2])?, width })
    }

    /// Rows of the keys in the `chosen` groups, and of their positions.
    fn members(&self, graph: &mut Graph, chosen: Value) -> Result<[Value; 2]> {
        let shape = [graph.shape(chosen), &[self.width.into()]].concat();
        let (picks, index) =
            ([Pick::Axis(0), Pick::Index(0), Pick::Axis(2)], graph.unsqueeze(chosen, &[2])?);
        let candidates = graph.gather(self.keys, &picks, &[index], &shape)?;
        let places = index * self.width + positions(graph, &self.width.into(), 2, 3)?;
        let places = graph.build(places)?;
        Ok([graph.flatten(candidates, 1..3)?, graph.flatten(places, 1..3)?])
    }
}

/// Rows of `length`, whose new elements come after all the others.
pub(super) fn padded(graph: &mut Graph, keys: Value, length: Size) -> Result<Value> {
    let (extra, last) =
        (length - graph.length(keys, 1)?, Combiner::Min.identity(graph.dtype(keys)));
    graph.pad(keys, &[Size::ZERO; 2], &[Size::ZERO, extra], last)
}
