//! Random operators. They give new numbers on each call, and the same series of calls for the same seed.

use seamweld_graph::{DType, Elementwise, Literal, Result, Size, Value, ensure};

use super::{Operator, one, several};
use crate::call::{Call, missing};

pub(super) const OPERATORS: &[Operator] = &[
    one("Bernoulli", 1, "dtype seed", bernoulli),
    several("Dropout", 3, "ratio seed", dropout),
    one("Multinomial", 1, "dtype sample_size seed", multinomial),
    one("RandomNormal", 0, "dtype mean scale seed shape", normal),
    one("RandomNormalLike", 1, "dtype mean scale seed", normal),
    one("RandomUniform", 0, "dtype high low seed shape", uniform),
    one("RandomUniformLike", 1, "dtype high low seed", uniform),
];

/// The key, the shape and the type of the result.
fn request(call: &mut Call) -> Result<(Value, Vec<Size>, DType)> {
    let (shape, dtype) = match call.optional(0)? {
        Some(like) => (call.shape(like).to_vec(), call.dtype(like)),
        None => (call.list("shape", 0)?.ok_or_else(|| missing("shape"))?, DType::F32),
    };
    Ok((call.random_key()?, shape, call.element_type("dtype")?.unwrap_or(dtype)))
}

fn uniform(call: &mut Call) -> Result<Value> {
    let ((key, shape, dtype), low, high) =
        (request(call)?, call.float("low", 0.0)?, call.float("high", 1.0)?);
    let unit = call.uniform(key, &shape, dtype)?;
    call.build(unit * (high - low) + low)
}

fn normal(call: &mut Call) -> Result<Value> {
    let ((key, shape, dtype), mean, scale) =
        (request(call)?, call.float("mean", 0.0)?, call.float("scale", 1.0)?);
    let unit = call.normal(key, &shape, dtype)?;
    call.build(unit * scale + mean)
}

/// True with these probabilities.
fn chance(call: &mut Call, shape: &[Size], probabilities: Value) -> Result<Value> {
    let (key, probabilities) = (call.random_key()?, call.widen(probabilities)?);
    let dtype = call.dtype(probabilities);
    call.uniform(key, shape, dtype).and_then(|unit| call.build(unit.less(probabilities)))
}

fn bernoulli(call: &mut Call) -> Result<Value> {
    let x = call.operand(0)?;
    let (shape, dtype) =
        (call.node(x).shape.clone(), call.element_type("dtype")?.unwrap_or(call.dtype(x)));
    chance(call, &shape, x).and_then(|truths| call.cast(truths, dtype))
}

fn dropout(call: &mut Call) -> Result<Vec<Value>> {
    let x = call.operand(0)?;
    let (shape, dtype) = (call.node(x).shape.clone(), call.dtype(x));
    let training =
        call.scalar(2)?.filter(|mode| call.as_literal(*mode).is_none_or(|mode| mode.bits != 0));
    let Some(is_training) = training else {
        let ones = Literal::from_i64(if call.opset() < 10 { dtype } else { DType::Bool }, 1);
        return Ok(vec![x, call.full(&shape, ones)?]);
    };
    let ratio = call.scalar(1)?.map_or(0.5.into(), |ratio| ratio.cast(DType::F32));
    let share = call.build(1.0 - is_training.select(ratio, 0))?;
    let is_kept = chance(call, &shape, share)?;
    let scaled = call.widened(x, |graph, x| {
        graph.build(is_kept.select(x * (1.0 / share).cast(graph.dtype(x)), 0))
    })?;
    Ok(vec![scaled, is_kept])
}

fn multinomial(call: &mut Call) -> Result<Value> {
    let logits = call.operand(0).and_then(|logits| call.widen(logits))?;
    ensure!(call.rank(logits) == 2, "the input must have rank 2");
    let shape = [call.length(logits, 0)?, call.int("sample_size", 1)?.into()];
    let (key, dtype, result) =
        (call.random_key()?, call.dtype(logits), call.element_type("dtype")?);
    let (weights, draws) = (call.softmax(logits, &[1])?, call.uniform(key, &shape, dtype)?);
    call.choose(weights, draws, result.unwrap_or(DType::I32))
}
