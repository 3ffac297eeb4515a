//! Random operators. A call's numbers follow from its seed and from its place in the program.

use seamweld_graph::{DType, Elementwise, Literal, Result, Size, Value};

use super::Rule::{Many, One};
use super::{DEFAULT, Row, only_if};
use crate::call::Call;

pub(super) const ROWS: &[Row] = &[
    ("rand", DEFAULT, One(|call| uniform(call, &call.sizes(0)?, call.dtype()))),
    ("rand_like", DEFAULT, One(|call| uniform(call, &like(call)?, call.dtype()))),
    ("randn", DEFAULT, One(|call| normal(call, &call.sizes(0)?))),
    ("randn_like", DEFAULT, One(|call| normal(call, &like(call)?))),
    ("bernoulli", DEFAULT, One(|call| chance(call, 0))),
    ("bernoulli", &["p"], One(|call| chance(call, 1))),
    ("randperm", DEFAULT, One(permutation)),
    ("native_dropout", DEFAULT, Many(dropout)),
];

fn like(call: &Call) -> Result<Vec<Size>> {
    call.tensor(0).map(|x| call.shape(x))
}

fn uniform(call: &mut Call, shape: &[Size], dtype: DType) -> Result<Value> {
    only_if(dtype.is_float(), "its type is no float")?;
    call.random_key().and_then(|key| call.graph.uniform(key, shape, dtype))
}

fn normal(call: &mut Call, shape: &[Size]) -> Result<Value> {
    only_if(call.dtype().is_float(), "its type is no float")?;
    call.random_key().and_then(|key| call.graph.normal(key, shape, call.dtype()))
}

/// True with the probabilities at `position`.
fn chance(call: &mut Call, position: usize) -> Result<Value> {
    let dtype = if call.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
    let (draws, shares) = (uniform(call, &like(call)?, dtype)?, call.operand(position, dtype)?);
    call.graph.build(draws.less(shares))
}

fn permutation(call: &mut Call) -> Result<Value> {
    let length = call.size(0)?;
    let keys = uniform(call, std::slice::from_ref(&length), DType::F64)?;
    call.graph.sort(keys, 0, false, length)
}

fn dropout(call: &mut Call) -> Result<Vec<Value>> {
    let (shape, dtype) = (like(call)?, call.dtype().working());
    let (x, share) = (call.operand(0, dtype)?, 1.0 - call.number(1)?);
    if call.has(2) && !call.flag(2) {
        return Ok(vec![x, call.graph.full(&shape, Literal::from_i64(DType::Bool, 1))?]);
    }
    let is_kept =
        uniform(call, &shape, DType::F32).and_then(|x| call.graph.build(x.less(share)))?;
    let scale = if share == 0.0 { 0.0 } else { share.recip() };
    // A product, because a dropped NaN stays one.
    Ok(vec![call.graph.build(x * is_kept.cast(dtype) * scale)?, is_kept])
}
