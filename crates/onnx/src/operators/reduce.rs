//! Operators that combine the elements along axes.

use seamweld_graph::{Border, Combiner, DType, Elementwise, Graph, Result, Size, Value};

use super::{Operator, one};
use crate::call::{Call, resolve_axis};

const REDUCTION: &str = "axes keepdims noop_with_empty_axes";

pub(super) const OPERATORS: &[Operator] = &[
    one("ArgMax", 1, "axis keepdims select_last_index", |call| arg(call, Combiner::Max)),
    one("ArgMin", 1, "axis keepdims select_last_index", |call| arg(call, Combiner::Min)),
    one("CumProd", 2, "exclusive reverse", |call| cumulative(call, Combiner::Product)),
    one("CumSum", 2, "exclusive reverse", |call| cumulative(call, Combiner::Sum)),
    one("LogCumSumExp", 1, "axis", cumulative_log_sum_exp),
    one("ReduceL1", 2, REDUCTION, |call| reduce(call, |graph, x, axes| graph.sum(x.abs(), axes))),
    one("ReduceL2", 2, REDUCTION, |call| real(call, euclidean_norm)),
    one("ReduceLogSum", 2, REDUCTION, |call| real(call, log_sum)),
    one("ReduceLogSumExp", 2, REDUCTION, |call| real(call, Graph::log_sum_exp)),
    one("ReduceMax", 2, REDUCTION, |call| combine(call, Combiner::Max)),
    one("ReduceMean", 2, REDUCTION, |call| reduce(call, Graph::mean)),
    one("ReduceMin", 2, REDUCTION, |call| combine(call, Combiner::Min)),
    one("ReduceProd", 2, REDUCTION, |call| combine(call, Combiner::Product)),
    one("ReduceSum", 2, REDUCTION, |call| combine(call, Combiner::Sum)),
    one("ReduceSumSquare", 2, REDUCTION, |call| reduce(call, sum_of_squares)),
];

fn reduce(
    call: &mut Call,
    reduction: impl FnOnce(&mut Graph, Value, &[usize]) -> Result<Value>,
) -> Result<Value> {
    let x = call.operand(0)?;
    let rank = call.rank(x);
    let mut axes = call.axes(1, rank)?.unwrap_or_default();
    if axes.is_empty() && !call.flag("noop_with_empty_axes", false)? {
        axes.extend(0..rank);
    }
    let reduced = reduction(call, x, &axes)?;
    if call.flag("keepdims", true)? { call.unsqueeze(reduced, &axes) } else { Ok(reduced) }
}

fn combine(call: &mut Call, combiner: Combiner) -> Result<Value> {
    reduce(call, |graph, x, axes| graph.reduce(x, combiner, axes))
}

/// A reduction that needs floats, whatever the tensor's type is.
fn real(
    call: &mut Call,
    reduction: fn(&mut Graph, Value, &[usize]) -> Result<Value>,
) -> Result<Value> {
    reduce(call, |graph, x, axes| {
        let dtype = graph.dtype(x);
        let real = if dtype.is_float() { graph.widen(x) } else { graph.cast(x, DType::F64) }?;
        reduction(graph, real, axes).and_then(|reduced| graph.cast(reduced, dtype))
    })
}

fn sum_of_squares(graph: &mut Graph, x: Value, axes: &[usize]) -> Result<Value> {
    graph.widened(x, |graph, x| graph.sum(x * x, axes))
}

pub(super) fn euclidean_norm(graph: &mut Graph, x: Value, axes: &[usize]) -> Result<Value> {
    graph.sum(x * x, axes).and_then(|sum| graph.build(sum.sqrt()))
}

fn log_sum(graph: &mut Graph, x: Value, axes: &[usize]) -> Result<Value> {
    graph.sum(x, axes).and_then(|sum| graph.build(sum.log()))
}

fn arg(call: &mut Call, extreme: Combiner) -> Result<Value> {
    let x = call.operand(0)?;
    let (axis, last) = (call.axis(0, x)?, call.flag("select_last_index", false)?);
    let position = call.arg_extreme(x, extreme, axis, last)?;
    if call.flag("keepdims", true)? { call.unsqueeze(position, &[axis]) } else { Ok(position) }
}

fn cumulative_log_sum_exp(call: &mut Call) -> Result<Value> {
    let x = call.operand(0)?;
    call.axis(0, x).and_then(|axis| call.cumulative_log_sum_exp(x, axis))
}

fn cumulative(call: &mut Call, combiner: Combiner) -> Result<Value> {
    let (x, axis) = (call.operand(0)?, call.known_size(1)?);
    let axis = resolve_axis(call.guards.fix(&axis), call.rank(x))?;
    let reverse = call.flag("reverse", false)?;
    let turn = |call: &mut Call, x| if reverse { call.flip(x, axis) } else { Ok(x) };
    let mut x = turn(call, x)?;
    if call.flag("exclusive", false)? {
        let identity = Border::Fill(combiner.identity(call.dtype(x)));
        x = call.border_axis(x, axis, [Size::ONE, -Size::ONE], identity)?;
    }
    call.scan(x, combiner, axis).and_then(|scanned| turn(call, scanned))
}
