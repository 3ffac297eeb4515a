//! Products of matrices and tensors.

use seamweld_graph::{Formula, Result, Value, ensure};

use super::{MANY, Operator, one};
use crate::call::{Call, missing};

pub(super) const OPERATORS: &[Operator] = &[
    one("Einsum", MANY, "equation", einsum),
    one("Gemm", 3, "alpha beta transA transB", gemm),
    one("GroupedMatMul", 4, "transB", grouped_matmul),
    one("MatMul", 2, "", |call| call.operands().and_then(|[left, right]| call.matmul(left, right))),
];

fn einsum(call: &mut Call) -> Result<Value> {
    let equation = call.text("equation")?.ok_or_else(|| missing("equation"))?;
    call.all_operands().and_then(|operands| call.einsum(equation, &operands))
}

fn gemm(call: &mut Call) -> Result<Value> {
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
fn transposed_if(call: &mut Call, position: usize, flag: &str) -> Result<Value> {
    let x = call.operand(position)?;
    let rank = call.rank(x);
    if call.flag(flag, false)? && rank >= 2 { call.transpose(x, rank - 2, rank - 1) } else { Ok(x) }
}
