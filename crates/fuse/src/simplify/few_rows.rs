//! A few rows times a large matrix, as a sum for each row. One kernel then makes them all from one load of the matrix.

use seamweld_graph::{Binary, Combiner, Coordinate, Error, Graph, Node, Op, Value};

use super::pixels::innermost_axis;
use super::reductions::{
    FEW_GATHERING_ROWS, FEW_ROWS, in_chunks, in_f32, is_dense_convolution, is_weights, reduce,
};
use super::views::view;
use crate::facts::count;
use crate::{Products, typical};

/// With fewer elements, what this saves takes less time than a launch for whatever follows.
const LARGE: i64 = 1 << 20;
/// A GPU's tile takes longer to start than to go through less depth than this.
const DEEP: i64 = 256;
/// Enough to fill a GPU whose threads each take several.
const MANY_PIXELS: i64 = 1 << 18;
/// Measured on a Zen 5: with lanes along the depth, more rows than this are sooner done in tiles.
const MOST_ALONG_DEPTH: i64 = 4;
/// A processor's strips of columns go down this many lines, so that the next strip finds their pages and prefetches.
const BAND: i64 = 64;

/// Whether a GPU had best multiply a large matrix and a few lines in tiles, however empty. As a reduction, each line
/// would read the matrix in short runs, or be read with gaps itself.
pub(super) fn is_better_in_tiles(graph: &Graph, node: &Node, products: Products) -> bool {
    let (&Op::Contract { batch: 0, depth }, &[lhs, rhs]) = (&node.op, &node.operands[..]) else {
        return false;
    };
    let (row_axes, column_axes) = node.shape.split_at(graph.rank(lhs) - depth);
    let [rows, columns, length] = [row_axes, column_axes, &graph.shape(rhs)[..depth]]
        .map(|axes| typical(&count(axes), graph.symbol_names().len()));
    let is_along_columns = !is_weights(graph, rhs) && innermost_axis(graph, rhs) >= Some(depth);
    // Windows that slide along the lines of planes read long runs, and share them.
    let is_planar =
        rows >= MANY_PIXELS && !node.dtype.is_half() && innermost_axis(graph, lhs).is_none();
    let has_short_runs = match rows > columns {
        true if is_dense_convolution(graph, lhs, row_axes.len()) => !is_planar,
        true => is_along_columns && columns > 1,
        false => is_along_columns && rows > 1 && node.dtype.is_half(),
    };
    !products.is_processor()
        && has_short_runs
        && length >= DEEP
        && rows.max(columns).saturating_mul(length) >= 4 * LARGE
}

/// The contraction `node` in that form, if it gains.
pub(super) fn contraction(
    graph: &mut Graph,
    node: &Node,
    products: Products,
) -> Result<Option<Value>, Error> {
    let (&Op::Contract { batch: 0, depth }, &[lhs, rhs]) = (&node.op, &node.operands[..]) else {
        return Ok(None);
    };
    let (rows_end, shape) = (graph.rank(lhs) - depth, graph.shape(rhs).to_vec());
    let [rows, elements] =
        [&node.shape[..rows_end], &shape].map(|axes| count(axes).as_constant().unwrap_or(0));
    let is_wide = node.dtype.is_float() && !node.dtype.is_half() && !products.round_to_bf16;
    let is_along_columns = innermost_axis(graph, rhs) >= Some(depth);
    let most_rows = match (products.is_processor(), is_weights(graph, rhs)) {
        _ if elements < LARGE || count(&shape[..depth]).is(1) => 0,
        // A processor packs weights once, but anything else in every call, which takes longer than these products.
        (true, false) if is_wide && is_along_columns => FEW_GATHERING_ROWS,
        (true, false) if is_wide => MOST_ALONG_DEPTH,
        // A GPU's cache serves a second row almost as well, and tensor cores take more.
        (false, true) if rows <= FEW_ROWS && elements >= 8 * LARGE => FEW_ROWS,
        (false, true) if rows > FEW_ROWS && is_wide => FEW_GATHERING_ROWS,
        (false, false) if (is_wide || !is_along_columns) && elements >= 8 * LARGE => FEW_ROWS,
        _ => 0,
    };
    if !(2..=most_rows).contains(&rows) {
        return Ok(None);
    }
    let is_in_bands = products.is_processor() && is_along_columns && depth == 1;
    let lhs = graph.flatten(lhs, 0..rows_end)?;
    let sum = |row: i64| {
        in_f32(graph, [lhs, rhs], |graph, [lhs, rhs]| {
            let along = [Coordinate::at(row)].into_iter().chain((0..depth).map(Coordinate::axis));
            let row = view(graph, lhs, along.collect(), &shape);
            let terms = graph.binary(Binary::Mul, row, rhs)?;
            if is_in_bands {
                let bands = in_chunks(graph, terms, 0, BAND, Combiner::Sum)?;
                return reduce(graph, bands, Combiner::Sum, &[1]);
            }
            reduce(graph, terms, Combiner::Sum, &Vec::from_iter(0..depth))
        })
    };
    let sums = (0..rows).map(sum).collect::<Result<Vec<_>, _>>()?;
    let mut all = graph.stack(&sums, 0)?;
    if is_in_bands {
        all = reduce(graph, all, Combiner::Sum, &[1])?;
    }
    graph.reshape(all, &node.shape).map(Some)
}
