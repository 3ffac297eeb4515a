//! Rearranges long sums down a few columns, as over an image's pixels in norms and global pools, so that threads can
//! share them and vectors are full.

use std::ops::RangeInclusive;

use seamweld_graph::{Combiner, Error, Graph, Node, Op, Size, Value};

use super::reductions::{self, in_f32, split};
use super::views::reshape;
use crate::facts::{count, is_elementwise};

/// A long reduction of `source` in two stages, if it goes down the pixels of an image whose channels lie last. Those
/// are too few for threads to share, and one tile would pass over the whole image.
pub(super) fn reduce(
    graph: &mut Graph,
    source: Value,
    combiner: Combiner,
    axes: &[usize],
) -> Result<Option<Value>, Error> {
    const PIXELS: i64 = 512;
    const MOST_CHANNELS: i64 = 512;
    let node = graph.node(source);
    let is_channels_last = innermost_axis(graph, source).is_some_and(|axis| {
        axis < axes[0] && node.shape[axis].as_constant().is_some_and(|count| count <= MOST_CHANNELS)
    });
    let length: Size = axes.iter().map(|axis| &node.shape[*axis]).product();
    if let &[axis] = axes
        && let Some(total) = folded(graph, source, combiner, axis)?
    {
        return Ok(Some(total));
    }
    if !is_channels_last || graph.guards.less(&length, &(4 * PIXELS).into()) {
        return Ok(None);
    }
    in_f32(graph, [source], |graph, [source]| split(graph, source, combiner, axes, PIXELS))
        .map(Some)
}

/// A long reduction down a few contiguous columns, as one down lines of several rows, which fill whole vectors.
pub(super) fn folded(
    graph: &mut Graph,
    source: Value,
    combiner: Combiner,
    axis: usize,
) -> Result<Option<Value>, Error> {
    const ROWS_A_LINE: i64 = 16;
    const LINES_A_PART: i64 = 512;
    const FEWEST_ROWS: i64 = 1 << 15;
    const FEW_COLUMNS: RangeInclusive<i64> = 2..=7;
    let mut shape = graph.shape(source).to_vec();
    let [rows, columns] = [&shape[axis..=axis], &shape[axis + 1..]]
        .map(|axes| count(axes).as_constant().unwrap_or(0));
    if rows < FEWEST_ROWS
        || !FEW_COLUMNS.contains(&columns)
        || innermost_axis(graph, source) <= Some(axis)
    {
        return Ok(None);
    }
    let (lines, rest) = (rows / ROWS_A_LINE, rows % ROWS_A_LINE);
    shape.splice(axis..=axis, [lines, ROWS_A_LINE].map(Size::from));
    let total = in_f32(graph, [source], |graph, [source]| {
        let parts = graph.split(source, axis, &[rows - rest, rest].map(Size::from))?;
        let in_lines = reshape(graph, parts[0], &shape)?;
        let line = split(graph, in_lines, combiner, &[axis], LINES_A_PART)?;
        let total = reductions::reduce(graph, line, combiner, &[axis])?;
        if rest == 0 {
            return Ok(total);
        }
        let last = reductions::reduce(graph, parts[1], combiner, &[axis])?;
        graph.binary(combiner.binary(), total, last)
    });
    total.map(Some)
}

/// Whether a reduction of `source` goes down wide columns, and is so large that a GPU's schedule cuts it into strips,
/// but not so large that the sum of one would be inaccurate.
pub(crate) fn is_in_strips(graph: &Graph, source: Value, axes: &[usize]) -> bool {
    const ELEMENTS: RangeInclusive<i64> = 1 << 22..=1 << 29;
    const FEWEST_COLUMNS: i64 = 32;
    let shape = graph.shape(source);
    let is_wide =
        |axis: usize| !axes.contains(&axis) && shape[axis].as_constant() >= Some(FEWEST_COLUMNS);
    count(shape).as_constant().is_some_and(|elements| ELEMENTS.contains(&elements))
        && innermost_axis(graph, source).is_some_and(is_wide)
}

/// The axis of `value` that is likely to be contiguous in memory.
pub(crate) fn innermost_axis(graph: &Graph, value: Value) -> Option<usize> {
    const ANCESTORS: usize = 24;
    innermost_by(graph, value, ANCESTORS)
}

/// The same, judged by up to `depth` of its ancestors.
fn innermost_by(graph: &Graph, value: Value, depth: usize) -> Option<usize> {
    let node = graph.node(value);
    let inherited = || innermost_by(graph, node.operands[0], depth - 1);
    match &node.op {
        Op::View(_) if is_broadcast(node) => None,
        Op::View(coordinates) if depth > 0 => coordinates[inherited()?].as_axis(),
        Op::Reshape if depth > 0 => {
            reshaped_axis(graph.shape(node.operands[0]), inherited()?, &node.shape)
        }
        Op::Reduce { axes, .. } if depth > 0 => {
            let axis = inherited()?;
            axes.binary_search(&axis).err().map(|before| axis - before)
        }
        Op::Concat { axis } if axis + 1 < node.shape.len() && depth > 0 => inherited(),
        op if (is_elementwise(op) || matches!(op, Op::Pad { .. })) && depth > 0 => inherited(),
        _ => node.shape.iter().rposition(|extent| !extent.is(1)),
    }
}

/// The first of the axes of `shape` that `axis` of `source` is cut into, unless it is merged with another.
fn reshaped_axis(source: &[Size], axis: usize, shape: &[Size]) -> Option<usize> {
    let boundary =
        |own: usize| (0..=shape.len()).rfind(|end| count(&shape[..*end]) == count(&source[..own]));
    boundary(axis + 1).and(boundary(axis)).filter(|own| *own < shape.len())
}

fn is_broadcast(node: &Node) -> bool {
    let Op::View(coordinates) = &node.op else { return false };
    let moves =
        |axis: usize| coordinates.iter().flat_map(|own| &own.terms).any(|term| term.0 == axis);
    (0..node.shape.len()).any(|axis| !node.shape[axis].is(1) && !moves(axis))
}
