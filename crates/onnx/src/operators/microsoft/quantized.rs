//! Operators on quantised tensors. Each is written as the arithmetic that it stands for.

use seamweld_graph::{
    Binary, DType, Elementwise, Error, Formula, Function, Graph, Literal, Result, Size, Tensor,
    Unary, Value, ensure,
};

use super::fused::plus;
use crate::call::Call;
use crate::operators::linear::transposed_if;
use crate::operators::quantize::{dequantize, quantize, quantize_dynamically, to_integers};
use crate::operators::recurrent::QUANTIZED_LSTM;
use crate::operators::window::{average_pool, windowed};
use crate::operators::{MANY, Operator, one};

const BLOCKED: &str = "K N accuracy_level bits=2|4|8 block_size weight_prepacked=0";
const POOLED: &str = windowed!("ceil_mode channels_last=0 count_include_pad");

pub(crate) const OPERATORS: &[Operator] = &[
    one("com.microsoft.DequantizeLinear", 3, "axis", dequantize),
    QUANTIZED_LSTM,
    one("com.microsoft.DynamicQuantizeMatMul", 5, "", dynamic_matmul),
    one(
        "com.microsoft.GatherBlockQuantized",
        4,
        "bits=2|4|8 block_size gather_axis=0 quantize_axis=1|-1",
        gather_blocks,
    ),
    one("com.microsoft.MatMulIntegerToFloat", 7, "", matmul_to_float),
    one("com.microsoft.MatMulNBits", 6, BLOCKED, blocked_matmul),
    one("com.microsoft.QGemm", 9, "alpha transA transB", gemm),
    one("com.microsoft.QLinearAdd", 8, "", |call| binary(call, Binary::Add)),
    one("com.microsoft.QLinearAveragePool", 5, POOLED, |call| unary(call, average_pool)),
    one("com.microsoft.QLinearConcat", MANY, "axis", concat),
    one("com.microsoft.QLinearGlobalAveragePool", 5, "channels_last", global_average),
    one("com.microsoft.QLinearLeakyRelu", 5, "alpha", leaky_relu),
    one("com.microsoft.QLinearMul", 8, "", |call| binary(call, Binary::Mul)),
    one("com.microsoft.QLinearSigmoid", 5, "", |call| {
        unary(call, |call, x| call.unary(Unary::Sigmoid, x))
    }),
    one("com.microsoft.QLinearSoftmax", 5, "axis opset", softmax),
    one("com.microsoft.QuantizeLinear", 3, "axis", quantize),
];

/// Integers, with their scale and their zero point.
type Parts = [Option<Value>; 3];

fn parts(call: &Call, positions: [usize; 3]) -> Result<Parts> {
    Ok([
        Some(call.operand(positions[0])?),
        call.optional(positions[1])?,
        call.optional(positions[2])?,
    ])
}

/// The integers less their zero point, as `i32`.
fn centred(graph: &mut Graph, [integers, _, zero]: Parts) -> Result<Value> {
    let integers = integers.ok_or_else(|| Error::invalid("an input is missing"))?.cast(DType::I32);
    graph.build(zero.into_iter().fold(integers, |integers, zero| integers - zero.cast(DType::I32)))
}

fn scale([_, scale, _]: Parts) -> Formula {
    scale.map_or(1.into(), Formula::from)
}

/// The product of two quantised matrices, as floats.
pub(crate) fn scaled_product(graph: &mut Graph, left: Parts, right: Parts) -> Result<Value> {
    let (first, second) = (centred(graph, left)?, centred(graph, right)?);
    let scales = graph.build(scale(left) * scale(right))?;
    let product = graph.matmul(first, second)?.cast(DType::F32) * scales.cast(DType::F32);
    let dtype = graph.dtype(scales);
    graph.build(product.cast(dtype))
}

fn matmul_to_float(call: &mut Call) -> Result<Value> {
    let (left, right) = (parts(call, [0, 2, 4])?, parts(call, [1, 3, 5])?);
    scaled_product(call, left, right).and_then(|product| plus(call, product, &[6]))
}

fn dynamic_matmul(call: &mut Call) -> Result<Value> {
    let (x, right) = (call.operand(0)?, parts(call, [1, 2, 3])?);
    let left = quantize_dynamically(call, x)?.map(Some);
    scaled_product(call, left, right).and_then(|product| plus(call, product, &[4]))
}

fn gemm(call: &mut Call) -> Result<Value> {
    let (mut left, mut right) = (parts(call, [0, 1, 2])?, parts(call, [3, 4, 5])?);
    (left[0], right[0]) =
        (Some(transposed_if(call, 0, "transA")?), Some(transposed_if(call, 3, "transB")?));
    let (first, second) = (centred(call, left)?, centred(call, right)?);
    let sums = call.matmul(first, second).and_then(|sums| plus(call, sums, &[6]))?;
    let real = sums.cast(DType::F32) * (scale(left) * scale(right) * call.float("alpha", 1.0)?);
    if call.optional(7)?.is_some() { requantize(call, real, 7, 0) } else { call.build(real) }
}

/// The input at `first` as floats, by the scale and the zero point that follow it.
fn real(call: &mut Call, first: usize) -> Result<Value> {
    let parts = parts(call, [first, first + 1, first + 2])?;
    let real = centred(call, parts)?.cast(DType::F32) * scale(parts);
    call.build(real)
}

/// `real` by the scale at `position` and the zero point after it, in the type of that or else of input `like`.
fn requantize(
    call: &mut Call,
    real: impl Into<Formula>,
    position: usize,
    like: usize,
) -> Result<Value> {
    let (ratio, zero) = (real.into() / call.operand(position)?, call.optional(position + 1)?);
    let dtype = call.dtype(zero.map_or_else(|| call.operand(like), Ok)?);
    to_integers(call, ratio, zero, dtype)
}

fn unary(
    call: &mut Call,
    compute: impl FnOnce(&mut Call, Value) -> Result<Value>,
) -> Result<Value> {
    let result = real(call, 0).and_then(|x| compute(call, x))?;
    requantize(call, result, 3, 0)
}

fn binary(call: &mut Call, binary: Binary) -> Result<Value> {
    let (left, right) = (real(call, 0)?, real(call, 3)?);
    call.binary(binary, left, right).and_then(|result| requantize(call, result, 6, 0))
}

fn leaky_relu(call: &mut Call) -> Result<Value> {
    let slope = call.float("alpha", 0.01)?;
    unary(call, |call, x| call.apply(Function::LeakyRelu { slope }, x))
}

fn softmax(call: &mut Call) -> Result<Value> {
    unary(call, |call, x| {
        let axis = call.axis(-1, x)?;
        let end = if call.int("opset", 13)? < 13 { call.rank(x) } else { axis + 1 };
        call.softmax(x, &Vec::from_iter(axis..end))
    })
}

fn global_average(call: &mut Call) -> Result<Value> {
    unary(call, |call, x| {
        let shift = usize::from(call.flag("channels_last", false)?);
        let axes = Vec::from_iter((2..call.rank(x)).map(|axis| axis - shift));
        call.mean(x, &axes).and_then(|mean| call.unsqueeze(mean, &axes))
    })
}

fn concat(call: &mut Call) -> Result<Value> {
    let parts = (2..call.input_count().max(3))
        .step_by(3)
        .map(|first| real(call, first))
        .collect::<Result<Vec<_>>>()?;
    let axis = call.axis(call.required_int("axis")?, parts[0])?;
    call.concat(&parts, axis).and_then(|whole| requantize(call, whole, 0, 2))
}

/// The codes of `bits` bits in each row of `bytes`, lowest first.
fn codes(graph: &mut Graph, bytes: Value, bits: i64) -> Result<Value> {
    ensure!([2, 4, 8].contains(&bits), "a code cannot have {bits} bits");
    if bits == 8 {
        return Ok(bytes);
    }
    let (rank, shifts) = (graph.rank(bytes), Vec::from_iter((0..8_u8).step_by(bits as usize)));
    let shifts = graph.constant(Tensor::from_slice(&[shifts.len()], &shifts)?)?;
    let shifted = graph
        .unsqueeze(bytes, &[rank])
        .and_then(|bytes| graph.binary(Binary::ShiftRight, bytes, shifts))?;
    graph
        .build(shifted & ((1_i64 << bits) - 1))
        .and_then(|codes| graph.flatten(codes, rank - 1..rank + 1))
}

/// Rows of floats from rows of bytes, which have a scale and a zero point for each block.
fn unblocked(call: &mut Call, bytes: Value, scales: Value, zeros: Option<Value>) -> Result<Value> {
    let (bits, block, rank) =
        (call.int("bits", 4)?, call.int("block_size", 128)?, call.rank(scales));
    ensure!(
        call.dtype(bytes) == DType::U8 && block > 0 && rank > 0,
        "the weights must be blocks of bytes"
    );
    let (dtype, blocks) = (call.dtype(scales), call.length(scales, rank - 1)?);
    let codes_here = codes(call, bytes, bits)?;
    let length = call.length(codes_here, rank - 1)?;
    let (before, mut after) = (vec![Size::ZERO; rank], vec![Size::ZERO; rank]);
    after[rank - 1] = &blocks * block - &length;
    ensure!(call.guards.at_most(&length, &(&blocks * block)), "there are too few scales");
    let in_blocks = call
        .pad(codes_here, &before, &after, Literal::from_i64(DType::U8, 0))
        .and_then(|whole| call.unflatten(whole, rank - 1, blocks.clone()))?;
    let for_each_block = |call: &mut Call, own| {
        let own = call.slice_axis(own, rank - 1, Size::ZERO, blocks.clone(), 1)?;
        call.cast(own, DType::F32).and_then(|own| call.unsqueeze(own, &[rank]))
    };
    let zeros: Formula = match zeros {
        Some(packed) if call.dtype(packed) == DType::U8 => {
            codes(call, packed, bits).and_then(|zeros| for_each_block(call, zeros))?.into()
        }
        Some(zeros) => for_each_block(call, zeros)?.into(),
        None => (1_i64 << (bits - 1)).into(),
    };
    let real = (in_blocks.cast(DType::F32) - zeros) * for_each_block(call, scales)?;
    let rows =
        call.build(real.cast(dtype)).and_then(|real| call.flatten(real, rank - 1..rank + 1))?;
    call.slice_axis(rows, rank - 1, Size::ZERO, length, 1)
}

fn blocked_matmul(call: &mut Call) -> Result<Value> {
    ensure!(call.optional(4)?.is_none(), "a group index is not supported");
    let ([x, bytes, scales], rows, depth) =
        (call.operands()?, call.required_int("N")?, call.required_int("K")?);
    let by_row = |call: &mut Call, own| {
        let axes = 0..call.rank(own);
        call.flatten(own, axes).and_then(|flat| call.unflatten(flat, 0, rows))
    };
    let (bytes, scales) = (by_row(call, bytes)?, by_row(call, scales)?);
    let zeros = call.optional(3)?.map(|zeros| by_row(call, zeros)).transpose()?;
    let weights = unblocked(call, bytes, scales, zeros)
        .and_then(|all| call.slice_axis(all, 1, Size::ZERO, depth.into(), 1))?;
    let product = call.transpose(weights, 0, 1).and_then(|weights| call.matmul(x, weights))?;
    plus(call, product, &[5])
}

fn gather_blocks(call: &mut Call) -> Result<Value> {
    let [bytes, indices, scales] = call.operands()?;
    ensure!(call.rank(bytes) == 2, "the table must be a matrix");
    let zeros = call.optional(3)?.map(|zeros| call.take(zeros, 0, indices)).transpose()?;
    let (bytes, scales) = (call.take(bytes, 0, indices)?, call.take(scales, 0, indices)?);
    unblocked(call, bytes, scales, zeros)
}
