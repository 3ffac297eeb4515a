//! Linear quantisation to integers of 8 bits and more.

use seamweld_graph::{Combiner, DType, Elementwise, Formula, Graph, Result, Size, Value, ensure};

use super::window::{CONVOLUTION, convolution};
use super::{Operator, one, several};
use crate::call::Call;

pub(super) const OPERATORS: &[Operator] = &[
    one("ConvInteger", 4, CONVOLUTION, |call| integer_convolution(call, [0, 2, 1, 3], None)),
    one("DequantizeLinear", 3, "axis block_size output_dtype", dequantize),
    several("DynamicQuantizeLinear", 1, "", |call| {
        call.operand(0).and_then(|x| quantize_dynamically(call, x)).map(Vec::from)
    }),
    one("MatMulInteger", 4, "", |call| integer_matmul(call, [0, 2, 1, 3])),
    one("QLinearConv", 9, CONVOLUTION, quantized_convolution),
    one("QLinearMatMul", 8, "", quantized_matmul),
    one("QuantizeLinear", 3, "axis block_size output_dtype precision saturate", quantize),
];

pub(super) fn quantize(call: &mut Call) -> Result<Value> {
    let [x, scale] = call.operands()?;
    let zero = call.optional(2)?.map(|zero| along_axis(call, zero, x)).transpose()?;
    let dtype = zero
        .map(|zero| call.dtype(zero))
        .or(call.element_type("output_dtype")?)
        .unwrap_or(DType::U8);
    let own = Some(call.dtype(scale)).filter(|dtype| dtype.is_float());
    let precision = call.element_type("precision")?.or(own).unwrap_or(DType::F32);
    let ratio = x.cast(precision) / along_axis(call, scale, x)?.cast(precision);
    to_integers(call, ratio, zero, dtype)
}

pub(super) fn dequantize(call: &mut Call) -> Result<Value> {
    let [x, scale] = call.operands()?;
    let dtype = call.element_type("output_dtype")?.unwrap_or(call.dtype(scale));
    let mut centred = x.cast(DType::F32);
    if let Some(zero) = call.optional(2)? {
        centred = centred - along_axis(call, zero, x)?.cast(DType::F32);
    }
    let result = centred * along_axis(call, scale, x)?.cast(DType::F32);
    call.build(result.cast(dtype))
}

/// The first input as bytes, with their scale and their zero point.
pub(super) fn quantize_dynamically(graph: &mut Graph, x: Value) -> Result<[Value; 3]> {
    let axes = Vec::from_iter(0..graph.rank(x));
    let low = graph.reduce(x, Combiner::Min, &axes)?.minimum(0);
    let range = graph.reduce(x, Combiner::Max, &axes)?.maximum(0) - low.clone();
    let scale = graph.build(range.clone().equals(0).select(1, range / 255))?;
    let zero = to_integers(graph, -low / scale, None, DType::U8)?;
    Ok([to_integers(graph, x / scale, Some(zero), DType::U8)?, scale, zero])
}

fn quantized_matmul(call: &mut Call) -> Result<Value> {
    let sums = integer_matmul(call, [0, 2, 3, 5])?;
    let left = call.operand(1).and_then(|scale| per_row(call, scale))?;
    requantize(call, sums, left, call.operand(4)?)
}

fn quantized_convolution(call: &mut Call) -> Result<Value> {
    let sums = integer_convolution(call, [0, 2, 3, 5], call.optional(8)?)?;
    let (scale, rank) = (call.operand(4)?, call.rank(sums));
    let weights = on_axis(call, scale, 1, rank)?;
    requantize(call, sums, call.operand(1)?, weights)
}

/// `i32` sums of products at these scales, quantised by inputs 6 and 7.
fn requantize(call: &mut Call, sums: Value, left: Value, right: Value) -> Result<Value> {
    let (output, zero) = (call.operand(6)?, call.operand(7)?);
    let [sums, left, right, output] = [sums, left, right, output].map(|x| x.cast(DType::F32));
    let dtype = call.dtype(zero);
    to_integers(call, sums * (left * right / output), Some(zero), dtype)
}

/// The positions are those of the left operand, its zero point, and the same for the right.
fn integer_matmul(call: &mut Call, positions: [usize; 4]) -> Result<Value> {
    let left = centred(call, positions[0], positions[1], per_row)?;
    let right = centred(call, positions[2], positions[3], |_, zero| Ok(zero))?;
    call.matmul(left, right)
}

fn integer_convolution(
    call: &mut Call,
    positions: [usize; 4],
    bias: Option<Value>,
) -> Result<Value> {
    let x = centred(call, positions[0], positions[1], |call, zero| call.reshape(zero, &[]))?;
    let rank = call.rank(x);
    let weights =
        centred(call, positions[2], positions[3], |call, zero| on_axis(call, zero, 0, rank))?;
    convolution(call, [x, weights], bias)
}

/// An input less its zero point, as `i32`.
fn centred(
    call: &mut Call,
    x: usize,
    zero: usize,
    place: impl FnOnce(&mut Call, Value) -> Result<Value>,
) -> Result<Value> {
    let mut result = call.operand(x)?.cast(DType::I32);
    if let Some(zero) = call.optional(zero)? {
        result = result - place(call, zero)?.cast(DType::I32);
    }
    call.build(result)
}

/// `ratio` rounded, moved by `zero`, and clamped to the range of `dtype`.
pub(super) fn to_integers(
    graph: &mut Graph,
    ratio: Formula,
    zero: Option<Value>,
    dtype: DType,
) -> Result<Value> {
    ensure!(dtype.is_integer() && dtype.bytes() <= 2, "{dtype} is not a type to quantise to");
    let mut result = ratio.round().cast(DType::F32);
    if let Some(zero) = zero {
        result = result + zero.cast(DType::F32);
    }
    let [low, high] = [Combiner::Max, Combiner::Min].map(|bound| bound.identity(dtype).to_f64());
    graph.build(result.maximum(low).minimum(high).cast(dtype))
}

/// A scale or zero point for the whole of `x`, for each slice, or for each block along the axis.
fn along_axis(call: &mut Call, parameter: Value, x: Value) -> Result<Value> {
    if call.shape(parameter).iter().all(|length| length.is(1)) {
        return call.reshape(parameter, &[]);
    }
    let (axis, shape) = (call.axis(1, x)?, call.node(x).shape.clone());
    let placed = match call.int("block_size", 0)? {
        0 => call.place(parameter, &[axis], shape.len())?,
        block => {
            let repeated = call.repeat_each(parameter, axis, &block.into())?;
            call.slice_axis(repeated, axis, Size::ZERO, shape[axis].clone(), 1)?
        }
    };
    call.broadcast(placed, &shape)
}

fn per_row(call: &mut Call, parameter: Value) -> Result<Value> {
    if call.rank(parameter) == 1 { on_axis(call, parameter, 0, 2) } else { Ok(parameter) }
}

fn on_axis(call: &mut Call, parameter: Value, axis: usize, rank: usize) -> Result<Value> {
    let single = call.shape(parameter).iter().all(|length| length.is(1));
    if single { call.reshape(parameter, &[]) } else { call.place(parameter, &[axis], rank) }
}
