//! Chooses the form of a sum: one reduction, two, or a contraction.

use seamweld_graph::{Binary, Combiner, Coordinate, DType, Error, Graph, Node, Op, Size, Value};

use super::pixels::innermost_axis;
use super::views::view;
use crate::facts::count;
use crate::{Products, typical};

/// The elements of one partial result of a split reduction.
const CHUNK: i64 = 8192;
/// A reduction of this length for each of its rows is split so that threads can share it. The thread count
/// has no say, since it must not change a sum. One down columns is split from this length on, so that its
/// single running sum stays accurate.
const SHARED_LENGTH: i64 = 1 << 15;
/// From this length on every reduction is split, which also bounds the scratch that holds a row.
const LONGEST_ROW: i64 = 1 << 18;

/// A product with fewer columns than this would leave most of each vector idle.
const FEWEST_COLUMNS: i64 = 4;
/// With no more rows than this, a streamed product takes as long as reading its second operand.
pub(super) const FEW_ROWS: i64 = 2;
/// As many, where the other form would first have to copy a gathered operand, such as the experts of a mixture, or
/// would have no tensor cores for its mostly empty tiles.
pub(crate) const FEW_GATHERING_ROWS: i64 = 8;

/// A batch of matrices up to this size would fill an eighth of each tile, which only tensor cores can afford.
const TINY_SIDE: i64 = 16;
/// A linear layer within these bounds takes about as long as a launch. As a sum it shares one with its neighbours, such
/// as the gates of a recurrent cell.
const MOST_BRIEF_ROWS: i64 = 64;
const MOST_BRIEF_PRODUCTS: i64 = 1 << 20;

/// A reduction of `source`, in two stages if it is long.
pub(super) fn reduce(
    graph: &mut Graph,
    source: Value,
    combiner: Combiner,
    axes: &[usize],
) -> Result<Value, Error> {
    reduce_among(graph, source, combiner, axes, true)
}

/// The same, but unless it `is_shared` among threads, only for the sake of accuracy and memory.
pub(super) fn reduce_among(
    graph: &mut Graph,
    source: Value,
    combiner: Combiner,
    axes: &[usize],
    is_shared: bool,
) -> Result<Value, Error> {
    let shape = graph.node(source).shape.clone();
    let kept_axes: Vec<_> = (0..shape.len()).filter(|axis| !axes.contains(axis)).collect();
    let kept: Vec<_> = kept_axes.iter().map(|axis| shape[*axis].clone()).collect();
    let length: Size = axes.iter().map(|axis| &shape[*axis]).product();
    if length.is(1) {
        let coordinates = (0..shape.len())
            .map(|axis| kept_axes.binary_search(&axis).map_or(Coordinate::at(0), Coordinate::axis));
        return Ok(view(graph, source, coordinates.collect(), &kept));
    }
    let guards = &mut graph.guards;
    let is_down_columns = axes.last().is_some_and(|last| !count(&shape[last + 1..]).is(1));
    let is_long = guards.at_most(&SHARED_LENGTH.into(), &length)
        && (is_down_columns
            || guards.at_most(&LONGEST_ROW.into(), &length)
            || is_shared && guards.at_most(&(count(&kept) * SHARED_LENGTH), &length));
    if !is_long {
        return Ok(graph.push(
            Op::Reduce { combiner, axes: axes.to_vec() },
            &[source],
            graph.dtype(source),
            kept[..].into(),
        ));
    }
    in_f32(graph, [source], |graph, [source]| split(graph, source, combiner, axes, CHUNK))
}

/// Reduces the innermost `chunk` elements or so, and then the rest.
pub(super) fn split(
    graph: &mut Graph,
    source: Value,
    combiner: Combiner,
    axes: &[usize],
    chunk: i64,
) -> Result<Value, Error> {
    let shape = graph.node(source).shape.clone();
    let mut inner_length = Size::ONE;
    let mut cut = axes.len() - 1;
    while cut > 0 && graph.guards.at_most(&(&inner_length * &shape[axes[cut]]), &chunk.into()) {
        inner_length = inner_length * &shape[axes[cut]];
        cut -= 1;
    }
    let (axis, inner_axes) = (axes[cut], &axes[cut + 1..]);
    let partial =
        match inner_length.as_constant().map(|length| chunk / length).filter(|step| *step > 1) {
            Some(step) => {
                let chunks = in_chunks(graph, source, axis, step, combiner)?;
                let within_chunk: Vec<_> = axes[cut..].iter().map(|axis| axis + 1).collect();
                graph.reduce(chunks, combiner, &within_chunk)?
            }
            None => graph.reduce(source, combiner, inner_axes)?,
        };
    reduce(graph, partial, combiner, &axes[..=cut])
}

/// At most `most`, and if possible a divisor of `extent`.
fn chunk_length(extent: &Size, most: i64) -> i64 {
    let divides = |step: &i64| extent.as_constant().is_some_and(|extent| extent % step == 0);
    (most / 2 + 1..=most).rev().find(divides).unwrap_or(most)
}

/// `source` with `axis` cut into chunks of at most `most` elements, which become a new axis after it.
pub(super) fn in_chunks(
    graph: &mut Graph,
    source: Value,
    axis: usize,
    most: i64,
    combiner: Combiner,
) -> Result<Value, Error> {
    let mut shape = graph.shape(source).to_vec();
    let step = chunk_length(&shape[axis], most);
    let chunks = shape[axis].ceil_div(step);
    let before = vec![Size::ZERO; shape.len()];
    let mut after = before.clone();
    after[axis] = &chunks * step - &shape[axis];
    let padded = graph.pad(source, &before, &after, combiner.identity(graph.dtype(source)))?;
    let mut coordinates: Vec<_> =
        (0..shape.len()).map(|own| Coordinate::axis(own + usize::from(own > axis))).collect();
    coordinates[axis].terms = vec![(axis, step), (axis + 1, 1)];
    shape.splice(axis..=axis, [chunks, step.into()]);
    Ok(view(graph, padded, coordinates, &shape))
}

pub(super) fn scan(
    graph: &mut Graph,
    node: &Node,
    combiner: Combiner,
    axis: usize,
) -> Result<Option<Value>, Error> {
    if node.shape[axis].is(1) {
        return Ok(Some(node.operands[0]));
    }
    if node.dtype != DType::Bool {
        return Ok(None);
    }
    // Masks cannot be shuffled across lanes.
    let bytes = graph.cast(node.operands[0], DType::U8)?;
    let scanned = graph.scan(bytes, combiner, axis)?;
    graph.cast(scanned, DType::Bool).map(Some)
}

/// A contraction that could not reuse what it loads, as a product and a sum: a depthwise convolution, a
/// matrix times a vector, an outer product.
pub(super) fn thin_contraction(
    graph: &mut Graph,
    node: &Node,
    batch: usize,
    depth: usize,
    products: Products,
) -> Result<Option<Value>, Error> {
    let [lhs, rhs] = node.operands[..] else { unreachable!("a contraction has two operands") };
    let (rank, rows_end) = (node.shape.len(), graph.rank(lhs) - depth);
    let depth_shape = graph.shape(lhs)[rows_end..].to_vec();
    let (rows, columns) = (count(&node.shape[batch..rows_end]), count(&node.shape[rows_end..]));
    // A sequence that attends to itself is thin only when it is tiny, and is then best left as one kernel.
    if batch > 0 && rows.as_constant().is_none() && (rows == columns || rows == count(&depth_shape))
    {
        return Ok(None);
    }
    if products.is_processor() && is_dense_convolution(graph, lhs, rows_end) {
        return Ok(None);
    }
    // A GPU's smallest tile has 32 columns, and each of a batch takes one.
    let fewest = FEWEST_COLUMNS + i64::from(products.stream_few_rows && batch > 0);
    let has_few_columns = graph.guards.less(&columns, &fewest.into());
    if has_few_columns {
        // It is the second operand's stride, and only a known one is loaded without a gather.
        graph.guards.fix(&columns);
    }
    let is_wide_linear =
        batch == 0 && node.dtype.bytes() > 2 && !products.round_to_bf16 && is_weights(graph, rhs);
    let most_rows = match products.stream_few_rows {
        true if (is_wide_linear || stems_from(graph, rhs, |op| matches!(op, Op::Gather(_))))
            && rows.as_constant().is_some() =>
        {
            FEW_GATHERING_ROWS
        }
        true => FEW_ROWS,
        // One row is worth a contraction only against weights, which are packed once.
        false => i64::from(!is_weights(graph, rhs)),
    };
    let is_within = |size: &Size, most: i64| size.as_constant().is_some_and(|size| size <= most);
    let is_brief = depth == 1
        && is_within(&rows, MOST_BRIEF_ROWS)
        && is_within(&(&count(&node.shape) * &depth_shape[0]), MOST_BRIEF_PRODUCTS);
    let is_thin = count(&depth_shape).is(1)
        || (products.keeps_weights && batch == 0)
        || (products.stream_few_rows && is_wide_linear && is_brief)
        || (products.stream_few_rows
            && batch > 0
            && node.dtype.bytes() > 2
            && [&rows, &columns, &count(&depth_shape)]
                .into_iter()
                .all(|size| is_within(size, TINY_SIDE)))
        || has_few_columns
        || (most_rows > 0 && graph.guards.at_most(&rows, &most_rows.into()));
    if !is_thin {
        return Ok(None);
    }
    let shape = [&node.shape[..], &depth_shape].concat();
    let depth_axes = rank..rank + depth;
    let part = pixels_a_part(graph, node, &depth_shape).filter(|_| !products.is_processor());
    let product = in_f32(graph, [lhs, rhs], |graph, [lhs, rhs]| {
        let lhs = view(
            graph,
            lhs,
            (0..rows_end).chain(depth_axes.clone()).map(Coordinate::axis).collect(),
            &shape,
        );
        let rhs = view(
            graph,
            rhs,
            (0..batch)
                .chain(depth_axes.clone())
                .chain(rows_end..rank)
                .map(Coordinate::axis)
                .collect(),
            &shape,
        );
        let terms = graph.binary(Binary::Mul, lhs, rhs)?;
        let axes = Vec::from_iter(depth_axes);
        match part {
            Some(part) => split(graph, terms, Combiner::Sum, &axes, part),
            None => reduce(graph, terms, Combiner::Sum, &axes),
        }
    });
    product.map(Some)
}

/// For the gradient of depthwise filters with the channels last: the pixels of a partial sum. A GPU's thread then takes
/// several taps through its part of the image, where each tap would read all of it.
fn pixels_a_part(graph: &Graph, node: &Node, depth: &[Size]) -> Option<i64> {
    const PARTIAL_SUMS: i64 = 1 << 21;
    const FEWEST_PIXELS: i64 = 2048;
    let (Op::Contract { batch: 1, .. }, [_, .., line]) = (&node.op, depth) else { return None };
    let [pixels, results, line] = [&count(depth), &count(&node.shape), line].map(Size::as_constant);
    let is_channels_last = node.operands.iter().any(|own| innermost_axis(graph, *own) == Some(0));
    let part = (pixels?.saturating_mul(results?) / PARTIAL_SUMS).max(line?);
    (is_channels_last && pixels? >= FEWEST_PIXELS && 2 * part <= pixels?).then_some(part)
}

/// Whether `windows`, whose depth starts at axis `rows_end`, slide along a long line through several channels.
pub(super) fn is_dense_convolution(graph: &Graph, windows: Value, rows_end: usize) -> bool {
    const SHORTEST_LINE: i64 = 16;
    let Node { op: Op::View(coordinates), shape, .. } = graph.node(windows) else { return false };
    let is_deep = |term: &(usize, i64)| term.0 >= rows_end;
    let slides = |own: &Coordinate| {
        own.terms.iter().any(is_deep) && own.terms.iter().any(|term| term.0 + 1 == rows_end)
    };
    coordinates.iter().any(slides)
        && coordinates.iter().any(|own| own.as_axis().is_some_and(|axis| axis >= rows_end))
        && typical(&shape[rows_end - 1], graph.symbol_names().len()) >= SHORTEST_LINE
}

/// A very deep contraction with a small result, as a sum of shallower ones that threads can share.
pub(super) fn deep_contraction(
    graph: &mut Graph,
    node: &Node,
    batch: usize,
    depth: usize,
    products: Products,
) -> Result<Option<Value>, Error> {
    const SMALL_RESULT: i64 = 128 * 128;
    let [lhs, rhs] = node.operands[..] else { unreachable!("a contraction has two operands") };
    let (length, rows_end) =
        (graph.shape(rhs).get(batch).cloned().unwrap_or_default(), graph.rank(lhs) - depth);
    let is_small =
        count(&node.shape).as_constant().is_some_and(|elements| elements <= SMALL_RESULT);
    // A GPU's schedule makes its own parts of such a depth, in two launches. They are too few to keep a deeper sum accurate.
    let is_split_later = !products.is_processor()
        && node.dtype.is_float()
        && length.as_constant().is_some_and(|length| length <= 128 * CHUNK);
    if is_split_later
        || depth != 1
        || !is_small
        || graph.guards.less(&length, &SHARED_LENGTH.into())
    {
        return Ok(None);
    }
    // A last chunk that is padded would have every operand copied, so what is left over gets a product of its own.
    let rest =
        length.as_constant().map_or(0, |length| length % chunk_length(&length.into(), CHUNK));
    let sum = in_f32(graph, [lhs, rhs], |graph, [lhs, rhs]| {
        let mut cut = |x, axis| graph.split(x, axis, &[&length - rest, rest.into()]);
        let (lefts, rights) = (cut(lhs, rows_end)?, cut(rhs, batch)?);
        let lhs = in_chunks(graph, lefts[0], rows_end, CHUNK, Combiner::Sum)?;
        let order: Vec<_> =
            (0..batch).chain([rows_end]).chain(batch..rows_end).chain([rows_end + 1]).collect();
        let lhs = graph.permute(lhs, &order)?;
        let rhs = in_chunks(graph, rights[0], batch, CHUNK, Combiner::Sum)?;
        let partial = graph.contract(lhs, rhs, batch + 1, 1)?;
        let sum = reduce(graph, partial, Combiner::Sum, &[batch])?;
        if rest == 0 {
            return Ok(sum);
        }
        let last = graph.contract(lefts[1], rights[1], batch, 1)?;
        graph.binary(Binary::Add, sum, last)
    });
    sum.map(Some)
}

/// Whether `value` is made from a constant by a few steps along first operands, as weights are.
pub(super) fn is_weights(graph: &Graph, value: Value) -> bool {
    stems_from(graph, value, |op| matches!(op, Op::Constant(_)))
}

pub(super) fn stems_from(graph: &Graph, value: Value, is_source: impl Fn(&Op) -> bool) -> bool {
    let ancestors =
        std::iter::successors(Some(value), |value| graph.node(*value).operands.first().copied());
    ancestors.take(8).any(|value| is_source(&graph.node(value).op))
}

/// Runs `compute` on f32 copies of 16-bit floats, so that what it stores in between is not rounded.
pub(super) fn in_f32<const N: usize>(
    graph: &mut Graph,
    mut operands: [Value; N],
    compute: impl FnOnce(&mut Graph, [Value; N]) -> Result<Value, Error>,
) -> Result<Value, Error> {
    let dtype = graph.dtype(operands[0]);
    if !dtype.is_half() {
        return compute(graph, operands);
    }
    for operand in &mut operands {
        *operand = graph.cast(*operand, DType::F32)?;
    }
    let result = compute(graph, operands)?;
    graph.cast(result, dtype)
}
