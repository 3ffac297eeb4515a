//! Matrix products and distances.

use seamweld_graph::{Combiner, DType, Elementwise, Formula, Graph, Result, Value};

use super::Rule::One;
use super::{DEFAULT, Row};
use crate::call::Call;

pub(super) const ROWS: &[Row] = &[
    ("mm", DEFAULT, One(|call| product(call, 0))),
    ("bmm", DEFAULT, One(|call| product(call, 0))),
    ("addmm", DEFAULT, One(add_product)),
    ("_cdist_forward", DEFAULT, One(all_distances)),
    ("_pdist_forward", DEFAULT, One(pair_distances)),
];

fn product(call: &mut Call, first: usize) -> Result<Value> {
    call.graph.matmul(call.tensor(first)?, call.tensor(first + 1)?)
}

/// `beta * bias + alpha * product`. With a `beta` of zero the bias is not read, even if it is NaN.
fn add_product(call: &mut Call) -> Result<Value> {
    let dtype = call.dtype().working();
    let (product, bias, beta, alpha) = (
        product(call, 1)?,
        call.operand(0, dtype)?,
        call.operand(3, dtype)?,
        call.operand(4, dtype)?,
    );
    let scaled = call.cast(product, dtype)? * alpha;
    let is_ignored = call.number(3)? == 0.0;
    call.graph.build(if is_ignored { scaled } else { scaled + bias * beta })
}

/// From each row of the first argument to each row of the second.
fn all_distances(call: &mut Call) -> Result<Value> {
    let (x, y, power) = (call.tensor(0)?, call.tensor(1)?, call.number(2)?);
    let x = call.graph.unsqueeze(x, &[call.graph.rank(x).saturating_sub(1)])?;
    let y = call.graph.unsqueeze(y, &[call.graph.rank(y).saturating_sub(2)])?;
    distance(call, x, y, power)
}

/// From each row to each later one.
fn pair_distances(call: &mut Call) -> Result<Value> {
    let (x, power) = (call.tensor(0)?, call.number(1)?);
    let rows = call.graph.length(x, 0)?;
    let pairs = (&rows * (&rows - 1)).floor_div(2);
    // Counted from the end, the pairs of a row start at a triangular number.
    let back = call.graph.iota(&pairs).and_then(|pair| call.graph.build(-pair + (pairs - 1)))?;
    let root = (back * 8 + 1).cast(DType::F64).sqrt();
    let level = call.graph.build(((root - 1) * 0.5).cast(DType::I64))?;
    let first = call.graph.build(-level + (&rows - 2))?;
    let second = call.graph.build(level * (level + 1) / 2 - back + (&rows - 1))?;
    let (first, second) = (call.graph.take(x, 0, first)?, call.graph.take(x, 0, second)?);
    distance(call, first, second, power)
}

/// A norm of the difference along the last axis.
fn distance(call: &mut Call, x: Value, y: Value, power: f64) -> Result<Value> {
    let dtype = call.dtype().working();
    let gap = call.graph.build(x.cast(dtype) - y.cast(dtype))?;
    vector_norm(call.graph, gap, &[call.graph.rank(gap) - 1], power)
}

pub(super) fn vector_norm(
    graph: &mut Graph,
    x: Value,
    axes: &[usize],
    power: f64,
) -> Result<Value> {
    let size = graph.build(x.abs())?;
    let norm: Formula = match power {
        0.0 => graph.sum(size.ceil().minimum(1), axes)?.into(),
        2.0 => graph.sum(x * x, axes)?.sqrt(),
        f64::INFINITY => graph.reduce(size, Combiner::Max, axes)?.maximum(0),
        f64::NEG_INFINITY => graph.reduce(size, Combiner::Min, axes)?.into(),
        _ => graph.sum(size.pow(power), axes)?.pow(power.recip()),
    };
    graph.build(norm)
}
