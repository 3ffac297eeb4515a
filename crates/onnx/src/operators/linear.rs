//! Products of matrices and tensors.

use seamweld_graph::{
    Combiner, DType, Elementwise, Formula, Graph, Literal, Loop, Result, Value, ensure,
};

use super::{MANY, Operator, one};
use crate::call::{Call, missing};

pub(super) const OPERATORS: &[Operator] = &[
    one("Det", 1, "", |call| call.operand(0).and_then(|x| call.widened(x, determinant))),
    one("Einsum", MANY, "equation", einsum),
    one("Gemm", 3, "alpha beta transA transB", gemm),
    one("GroupedMatMul", 4, "transB", grouped_matmul),
    one("MatMul", 2, "", |call| call.operands().and_then(|[left, right]| call.matmul(left, right))),
];

/// Gaussian elimination with partial pivoting. Rows are marked as used instead of being exchanged.
fn determinant(graph: &mut Graph, x: Value) -> Result<Value> {
    let (shape, rank) = (graph.node(x).shape.clone(), graph.rank(x));
    ensure!(
        rank >= 2 && graph.guards.equal(&shape[rank - 2], &shape[rank - 1]),
        "the matrices must be square"
    );
    let (order, down) = (shape[rank - 2].clone(), rank - 2);
    let one = graph.full(&shape[..down], Literal::from_i64(graph.dtype(x), 1))?;
    let all = graph.full(&shape[..rank - 1], Literal::from_i64(DType::Bool, 1))?;
    let (product, matrix, is_free) = (graph.carry(one)?, graph.carry(x)?, graph.carry(all)?);
    let rows = graph.iota(&order)?;
    let step = graph.slice_of(rows)?;
    let column = graph.take(matrix, rank - 1, step)?;
    let sizes = graph.build(is_free.select(column.abs(), -1))?;
    let best = graph
        .arg_extreme(sizes, Combiner::Max, down, false)
        .and_then(|best| graph.unsqueeze(best, &[down]))?;
    let pivot = graph.take_along(column, down, best)?;
    let is_best = graph.build(rows.equals(best))?;
    let row = graph
        .unsqueeze(is_best, &[rank - 1])
        .and_then(|is_best| graph.sum(is_best.select(matrix, 0), &[down]))?;
    let passed = graph.sum((is_free & rows.less(best)).cast(DType::I32), &[down])?;
    let factors = graph.build(pivot.equals(0).select(0, column / pivot))?;
    let eliminated =
        matrix - graph.unsqueeze(factors, &[rank - 1])? * graph.unsqueeze(row, &[down])?;
    let signed =
        (passed & 1).equals(0).select(product, -product) * graph.squeeze(pivot, &[down])?;
    let nexts = [graph.build(signed)?, graph.build(eliminated)?, graph.build(is_free & !is_best)?];
    let body =
        Loop { carries: &[product, matrix, is_free], slices: &[step], nexts: &nexts, stacked: &[] };
    Ok(graph.repeat(order, body)?[0])
}

fn einsum(call: &mut Call) -> Result<Value> {
    let equation = call.text("equation")?.ok_or_else(|| missing("equation"))?;
    call.all_operands().and_then(|operands| call.einsum(equation, &operands))
}

pub(super) fn gemm(call: &mut Call) -> Result<Value> {
    let (left, right) = (transposed_if(call, 0, "transA")?, transposed_if(call, 1, "transB")?);
    ensure!(call.rank(right) == 2, "the second input must be a matrix");
    let product = call.matmul(left, right)?;
    let (alpha, beta) = (call.float("alpha", 1.0)?, call.float("beta", 1.0)?);
    let whole = alpha.fract() == 0.0 && beta.fract() == 0.0;
    ensure!(whole || call.dtype(product).is_float(), "integers need a whole alpha and beta");
    let scaled = |x: Value, factor: f64| if factor == 1.0 { Formula::from(x) } else { x * factor };
    let mut result = scaled(product, alpha);
    if let Some(addend) = call.optional(2)?.filter(|_| beta != 0.0) {
        let (addend, shape) = (call.build(scaled(addend, beta))?, call.node(product).shape.clone());
        result = result + call.broadcast(addend, &shape)?;
    }
    call.build(result)
}

fn grouped_matmul(call: &mut Call) -> Result<Value> {
    let ([rows, _, groups], weights) = (call.operands()?, transposed_if(call, 1, "transB")?);
    let chosen = call.take(weights, 0, groups)?;
    let mut result = Formula::from(call.einsum("mk,mskn->msn", &[rows, chosen])?);
    if let Some(bias) = call.optional(3)? {
        result = result + call.take(bias, 0, groups)?;
    }
    call.build(result)
}

/// An input with its last two axes exchanged, if it has two and the attribute `flag` says so.
pub(super) fn transposed_if(call: &mut Call, position: usize, flag: &str) -> Result<Value> {
    let x = call.operand(position)?;
    let rank = call.rank(x);
    if call.flag(flag, false)? && rank >= 2 { call.transpose(x, rank - 2, rank - 1) } else { Ok(x) }
}
