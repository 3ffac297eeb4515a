//! Reductions, scans, softmax and normalisation.

use seamweld_graph::{Combiner, DType, Elementwise, Formula, Graph, Result, Size, Value};

use super::Rule::{Many, One};
use super::{DEFAULT, Row};
use crate::call::Call;
use crate::program::Argument;

pub(super) const ROWS: &[Row] = &[
    ("sum", &["default", "dim_IntList"], One(|call| combine(call, Combiner::Sum))),
    ("prod", &["default", "dim_int"], One(|call| combine(call, Combiner::Product))),
    ("amax", DEFAULT, One(|call| combine(call, Combiner::Max))),
    ("amin", DEFAULT, One(|call| combine(call, Combiner::Min))),
    ("max", DEFAULT, One(|call| combine(call, Combiner::Max))),
    ("min", DEFAULT, One(|call| combine(call, Combiner::Min))),
    ("any", &["default", "dim", "dims"], One(any)),
    ("mean", &["default", "dim"], One(mean)),
    ("var", &["correction"], One(|call| Ok(variance(call, DType::F64)?[0]))),
    (
        "std",
        &["correction"],
        One(|call| variance(call, DType::F64).and_then(|both| call.graph.build(both[0].sqrt()))),
    ),
    ("var_mean", &["correction"], Many(|call| variance(call, call.dtype().working()))),
    ("argmax", DEFAULT, One(|call| position(call, Combiner::Max))),
    ("argmin", DEFAULT, One(|call| position(call, Combiner::Min))),
    (
        "max",
        &["dim"],
        Many(|call| Ok(vec![combine(call, Combiner::Max)?, position(call, Combiner::Max)?])),
    ),
    (
        "min",
        &["dim"],
        Many(|call| Ok(vec![combine(call, Combiner::Min)?, position(call, Combiner::Min)?])),
    ),
    ("cumsum", DEFAULT, One(|call| scan(call, Combiner::Sum))),
    ("cumprod", DEFAULT, One(|call| scan(call, Combiner::Product))),
    ("cummax", DEFAULT, Many(|call| running_extreme(call, Combiner::Max))),
    ("cummin", DEFAULT, Many(|call| running_extreme(call, Combiner::Min))),
    ("_softmax", DEFAULT, One(|call| row_wise(call, Graph::softmax))),
    ("_log_softmax", DEFAULT, One(|call| row_wise(call, Graph::log_softmax))),
    ("native_layer_norm", DEFAULT, Many(layer_norm)),
];

/// The reduced axes, in order. None, or an empty list, means all.
fn reduced_axes(call: &mut Call) -> Result<Vec<usize>> {
    let rank = call.graph.rank(call.tensor(0)?);
    let mut axes =
        if let Argument::DType(_) = call.argument(1) { Vec::new() } else { call.axes(1, rank)? };
    axes.sort_unstable();
    Ok(if axes.is_empty() { (0..rank).collect() } else { axes })
}

/// `reduced` with its `axes` put back, if the flag at `position` asks for that.
fn keeping(call: &mut Call, position: usize, reduced: Value, axes: &[usize]) -> Result<Value> {
    if call.flag(position) { call.graph.unsqueeze(reduced, axes) } else { Ok(reduced) }
}

/// The first argument in the result's type, and then in the type that it is computed in.
fn source(call: &mut Call) -> Result<Value> {
    let x = call.operand(0, call.dtype())?;
    call.cast(x, call.dtype().working())
}

fn combine(call: &mut Call, combiner: Combiner) -> Result<Value> {
    let (x, axes) = (source(call)?, reduced_axes(call)?);
    let reduced = call.graph.reduce(x, call.combiner(combiner), &axes)?;
    keeping(call, 2, reduced, &axes)
}

fn any(call: &mut Call) -> Result<Value> {
    let x = call.operand(0, DType::Bool)?;
    // Alone among reductions, it takes an empty list to mean no axes.
    let axes = if matches!(call.argument(1), Argument::List(axes) if axes.is_empty()) {
        Vec::new()
    } else {
        reduced_axes(call)?
    };
    let reduced = call.graph.reduce(x, Combiner::Max, &axes)?;
    keeping(call, 2, reduced, &axes)
}

fn mean(call: &mut Call) -> Result<Value> {
    let (x, axes) = (source(call)?, reduced_axes(call)?);
    let mean = call.graph.mean(x, &axes)?;
    keeping(call, 2, mean, &axes)
}

/// The variance and the mean, computed in `dtype`. One pass measures both from a rough mean.
fn variance(call: &mut Call, dtype: DType) -> Result<Vec<Value>> {
    let (x, axes) = (call.operand(0, dtype)?, reduced_axes(call)?);
    let correction = if call.has(2) { call.number(2)? } else { 1.0 };
    let count: Size = axes.iter().map(|axis| &call.graph.shape(x)[*axis]).product();
    let graph = &mut *call.graph;
    let (rough, count) = (rough_mean(graph, x, &axes, &count)?, Formula::from(count).cast(dtype));
    let centre = graph.spread_like(rough, &axes, x)?;
    let (squares, drift) =
        (graph.sum((x - centre) * (x - centre), &axes)?, graph.mean(x - centre, &axes)?);
    let has_overflowed = squares.equals(f64::INFINITY) & drift.abs().less(f64::INFINITY);
    let squares = has_overflowed.select(squares, squares - drift * drift * count.clone());
    let variance = graph.build(squares.maximum(0) / (count - correction).maximum(0))?;
    let mean = graph.build(rough + drift)?;
    [variance, mean].into_iter().map(|reduced| keeping(call, 3, reduced, &axes)).collect()
}

/// A finite number near the mean of `count` elements.
fn rough_mean(graph: &mut Graph, x: Value, axes: &[usize], count: &Size) -> Result<Value> {
    /// In a shorter batch, rounding leaves the mean of the elements themselves near enough.
    const FEWEST_SHIFTED: i64 = 64;
    let is_batch = axes.first() == Some(&0)
        && !graph.shape(x)[0].is(1)
        && graph.guards.at_most(&FEWEST_SHIFTED.into(), count);
    let mean = if is_batch { mean_of_batch(graph, x, axes, count) } else { graph.mean(x, axes) }?;
    graph.build(mean.abs().less(f64::INFINITY).select(mean, 0))
}

/// Measured from the first element, so that a long running sum errs by a part of the spread and not of the mean.
///
/// Of a large batch only the first sixteenth counts, which saves a pass. Its mean lies within four deviations of the
/// true one whatever the data, and so costs the variance four bits at most.
fn mean_of_batch(graph: &mut Graph, x: Value, axes: &[usize], count: &Size) -> Result<Value> {
    const FEWEST_SAMPLED: i64 = 4096;
    let share = if graph.guards.at_most(&FEWEST_SAMPLED.into(), count) { 16 } else { 1 };
    let sample = graph.slice_axis(x, 0, Size::ZERO, graph.shape(x)[0].ceil_div(share), 1)?;
    let first = axes.iter().rev().try_fold(x, |x, axis| graph.at(x, *axis, 0))?;
    let origin = graph.spread_like(first, axes, sample)?;
    let distance = graph.mean(sample - origin, axes)?;
    graph.build(first + distance)
}

fn position(call: &mut Call, extreme: Combiner) -> Result<Value> {
    let (x, axes) = (call.tensor(0)?, reduced_axes(call)?);
    let (x, axis) = match axes[..] {
        [axis] => (x, axis),
        _ => (call.graph.reshape(x, &[call.graph.shape(x).iter().product()])?, 0),
    };
    let position = call.graph.arg_extreme(x, extreme, axis, false)?;
    keeping(call, 2, position, &axes)
}

/// As in eager mode, the running value of an `f32` scan is an `f64`.
fn scan(call: &mut Call, combiner: Combiner) -> Result<Value> {
    let (x, combiner) = (source(call)?, call.combiner(combiner));
    let x = if call.dtype() == DType::F32 { call.cast(x, DType::F64)? } else { x };
    call.axes(1, call.graph.rank(x))?
        .into_iter()
        .try_fold(x, |x, axis| call.graph.scan(x, combiner, axis))
}

/// The extreme so far, and the last position that has it.
fn running_extreme(call: &mut Call, extreme: Combiner) -> Result<Vec<Value>> {
    let ((x, axis), shape) = (call.along(1)?, call.shape(call.tensor(0)?));
    let graph = &mut *call.graph;
    let best = graph.scan(x, extreme, axis)?;
    let positions = graph.positions(graph.length(x, axis)?, axis, graph.rank(x))?;
    let records = graph.build((x.equals(best) | x.differs(x)).select(positions, 0))?;
    let latest = graph.scan(records, Combiner::Max, axis)?;
    Ok(vec![graph.reshape(best, &shape)?, graph.reshape(latest, &shape)?])
}

fn row_wise(
    call: &mut Call,
    function: fn(&mut Graph, Value, &[usize]) -> Result<Value>,
) -> Result<Value> {
    let (x, axes) = (source(call)?, reduced_axes(call)?);
    function(call.graph, x, &axes)
}

fn layer_norm(call: &mut Call) -> Result<Vec<Value>> {
    let (x, epsilon) = (call.tensor(0)?, call.number(4)?);
    let rank = call.graph.rank(x);
    let axes: Vec<_> = (rank.saturating_sub(call.sizes(1)?.len())..rank).collect();
    let normalized = call.graph.normalize(x, &axes, epsilon)?;
    let result = call.graph.affine(
        normalized.value,
        call.optional_tensor(2)?,
        call.optional_tensor(3)?,
        call.dtype(),
    )?;
    Ok(vec![
        result,
        call.graph.unsqueeze(normalized.mean, &axes)?,
        call.graph.unsqueeze(normalized.inverse_deviation, &axes)?,
    ])
}
