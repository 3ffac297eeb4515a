//! Operators that make tensors from attributes and shapes.

use seamweld_graph::{
    DType, Elementwise, Error, Formula, Literal, Result, Size, Tensor, Value, ensure,
};

use super::{Operator, one};
use crate::call::{Call, resolve_axis};

pub(super) const OPERATORS: &[Operator] = &[
    one("Constant", 0, "value value_float value_floats value_int value_ints", constant),
    one("ConstantOfShape", 1, "value", constant_of_shape),
    one("EyeLike", 1, "dtype k", eye_like),
    one("OneHot", 3, "axis", one_hot),
    one("Range", 3, "stash_type", range),
    one("Shape", 1, "start end", shape),
    one("Size", 1, "", size),
];

fn constant(call: &mut Call) -> Result<Value> {
    let tensor = if let Some(tensor) = call.tensor("value")? {
        tensor
    } else if let Some(float) = call.optional_float("value_float")? {
        Tensor::from_slice(&[], &[float as f32])?
    } else if let Some(floats) = call.floats("value_floats")? {
        Tensor::from_slice(&[floats.len()], floats)?
    } else if let Some(ints) = call.ints("value_ints")? {
        Tensor::from_slice(&[ints.len()], ints)?
    } else {
        Tensor::from_slice(&[], &[call.required_int("value_int")?])?
    };
    call.constant(tensor)
}

fn constant_of_shape(call: &mut Call) -> Result<Value> {
    let (shape, value) = (call.known_sizes(0)?, call.tensor("value")?);
    ensure!(value.as_ref().is_none_or(|value| value.len() == 1), "the value must have one element");
    call.full(&shape, value.map_or(Literal::from_i64(DType::F32, 0), |value| value.get(0)))
}

fn eye_like(call: &mut Call) -> Result<Value> {
    let x = call.operand(0)?;
    let [rows, columns] = &call.node(x).shape.clone()[..] else {
        return Err(Error::invalid("the input must be a matrix"));
    };
    let dtype = call.element_type("dtype")?.unwrap_or(call.dtype(x));
    let diagonal = (call.iota(columns)? - call.positions(rows, 0, 2)?).equals(call.int("k", 0)?);
    call.build(diagonal.cast(dtype))
}

fn one_hot(call: &mut Call) -> Result<Value> {
    let ([indices, _, values], depth) = (call.operands()?, call.known_size(1)?);
    let rank = call.rank(indices) + 1;
    let axis = resolve_axis(call.int("axis", -1)?, rank)?;
    let index = call.cast(indices, DType::I64).and_then(|index| call.unsqueeze(index, &[axis]))?;
    let wrapped = index.less(0).select(index + &depth, index);
    let hot = wrapped.equals(call.positions(depth, axis, rank)?);
    let result = hot.select(call.at(values, 0, 1)?, call.at(values, 0, 0)?);
    call.build(result)
}

fn range(call: &mut Call) -> Result<Value> {
    let mut scalar = |position| call.operand(position).and_then(|x| call.reshape(x, &[]));
    let [start, limit, delta] = [scalar(0)?, scalar(1)?, scalar(2)?];
    let step = call.known_floats(2)?[0];
    ensure!(step != 0.0, "the step of a range cannot be 0");
    let (dtype, count) = if call.dtype(start).is_float() {
        // ONNX Runtime counts in f64, which matters when the limit is nearly on a step.
        let [start, limit] = [start, limit].map(|bound| bound.cast(DType::F64));
        let count = call.build(((limit - start) / step).ceil())?;
        let count = call.fold_sizes(count)?.remove(0);
        (call.widen(delta).map(|delta| call.dtype(delta))?, count)
    } else {
        (DType::I64, (call.known_size(1)? - call.known_size(0)?).ceil_div(call.known_size(2)?))
    };
    let count = if call.guards.less(&count, &Size::ZERO) { Size::ZERO } else { count };
    let mut result: Formula = call.iota(count)?.cast(dtype);
    if step != 1.0 {
        result = result * delta.cast(dtype);
    }
    if call.as_literal(start).is_none_or(|start| start.bits != 0) {
        result = result + start.cast(dtype);
    }
    let result = result.cast(call.dtype(start));
    call.build(result)
}

fn shape(call: &mut Call) -> Result<Value> {
    let shape = call.node(call.operand(0)?).shape.clone();
    let rank = shape.len() as i64;
    let clamp = |bound: i64| (if bound < 0 { bound + rank } else { bound }).clamp(0, rank) as usize;
    let (start, end) = (clamp(call.int("start", 0)?), clamp(call.int("end", rank)?));
    call.sizes(&shape[start..end.max(start)])
}

fn size(call: &mut Call) -> Result<Value> {
    let count: Size = call.shape(call.operand(0)?).iter().product();
    call.size(count)
}
