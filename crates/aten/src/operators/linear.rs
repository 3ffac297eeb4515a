//! Products, attention, convolution and pooling.

use seamweld_graph::{
    Attention, Combiner, DType, Elementwise, Pooling, Result, Size, Value, Window,
};

use super::Rule::{Many, One};
use super::{DEFAULT, Row, only_if};
use crate::call::{Call, working_type};

pub(super) const ROWS: &[Row] = &[
    ("mm", DEFAULT, One(|call| product(call, 0))),
    ("bmm", DEFAULT, One(|call| product(call, 0))),
    ("addmm", DEFAULT, One(add_product)),
    ("_scaled_dot_product_flash_attention_for_cpu", DEFAULT, Many(attention)),
    ("convolution", DEFAULT, One(convolution)),
    ("max_pool2d_with_indices", DEFAULT, Many(|call| max_pool(call, 2))),
    ("max_pool3d_with_indices", DEFAULT, Many(|call| max_pool(call, 3))),
    ("avg_pool2d", DEFAULT, One(|call| average_pool(call, 2))),
    ("avg_pool3d", DEFAULT, One(|call| average_pool(call, 3))),
];

fn product(call: &mut Call, first: usize) -> Result<Value> {
    call.graph.matmul(call.tensor(first)?, call.tensor(first + 1)?)
}

/// `beta * bias + alpha * product`. With a `beta` of zero the bias is not read, even if it is NaN.
fn add_product(call: &mut Call) -> Result<Value> {
    let dtype = working_type(call.dtype());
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

/// The result, and for the backward pass the logarithm of each row's sum.
fn attention(call: &mut Call) -> Result<Vec<Value>> {
    only_if(call.number(3)? == 0.0, "it has dropout")?;
    let operands @ [query, key, _] = [call.tensor(0)?, call.tensor(1)?, call.tensor(2)?];
    let scale = call.has(6).then(|| call.number(6)).transpose()?;
    let mut options = Attention { scale, bias: call.optional_tensor(5)?, cap: None, visible: None };
    if call.flag(4) {
        let queries = call.graph.positions(call.graph.length(query, 2)?, 0, 2)?;
        let keys = call.graph.positions(call.graph.length(key, 2)?, 1, 2)?;
        options.visible = Some(call.graph.build(keys.at_most(queries))?);
    }
    let attended = call.graph.attention(operands, options)?;
    let totals = call.graph.log_sum_exp(attended.masked, &[3])?;
    Ok(vec![attended.output, call.graph.build(totals.equals(f64::NEG_INFINITY).select(0, totals))?])
}

/// A setting for each of `rank` axes. One value serves for all, and none means `default`.
fn each_axis(call: &mut Call, position: usize, rank: usize, default: &[i64]) -> Result<Vec<i64>> {
    let values = call.ints(position)?;
    Ok(if values.is_empty() { default } else { &values }
        .iter()
        .copied()
        .cycle()
        .take(rank)
        .collect())
}

/// Windows of these sizes, from the arguments at these positions: strides, padding and dilations.
fn windows(
    call: &mut Call,
    sizes: &[i64],
    [strides, padding]: [usize; 2],
    dilations: Option<usize>,
) -> Result<Vec<Window>> {
    let rank = sizes.len();
    let (strides, padding) =
        (each_axis(call, strides, rank, sizes)?, each_axis(call, padding, rank, &[0])?);
    let dilations =
        dilations.map_or(Ok(vec![1; rank]), |position| each_axis(call, position, rank, &[1]))?;
    let window = |axis: usize| Window {
        size: sizes[axis],
        stride: strides[axis],
        dilation: dilations[axis],
        padding: [0, 1].map(|_| padding[axis].into()),
    };
    Ok((0..rank).map(window).collect())
}

fn convolution(call: &mut Call) -> Result<Value> {
    let (x, weights, bias, groups) =
        (call.tensor(0)?, call.tensor(1)?, call.optional_tensor(2)?, call.int(8)?);
    let sizes: Vec<_> =
        call.shape(weights).iter().skip(2).map(|size| call.graph.guards.fix(size)).collect();
    let mut windows = windows(call, &sizes, [3, 4], Some(5))?;
    if !call.flag(6) {
        return call.graph.convolution(x, weights, bias, &windows, groups);
    }
    for (window, extra) in windows.iter_mut().zip(each_axis(call, 7, sizes.len(), &[0])?) {
        window.padding[1] = &window.padding[1] - extra;
    }
    call.graph.transposed_convolution(x, weights, bias, &windows, groups)
}

/// Runs `pool` on the first argument, which may lack its batch axis.
fn batched(
    call: &mut Call,
    rank: usize,
    pool: impl FnOnce(&mut Call, Value) -> Result<Vec<Value>>,
) -> Result<Vec<Value>> {
    let x = call.tensor(0)?;
    let added: &[usize] = if call.graph.rank(x) == rank + 1 { &[0] } else { &[] };
    let x = call.graph.unsqueeze(x, added)?;
    pool(call, x)?.into_iter().map(|result| call.graph.squeeze(result, added)).collect()
}

fn max_pool(call: &mut Call, rank: usize) -> Result<Vec<Value>> {
    let sizes = each_axis(call, 1, rank, &[1])?;
    let pooling =
        Pooling { windows: windows(call, &sizes, [2, 3], Some(4))?, round_up: call.flag(5) };
    batched(call, rank, |call, x| {
        let shape = call.shape(x);
        let positions = call.graph.iota(shape[2..].iter().product::<Size>())?;
        let positions = call.graph.reshape(positions, &shape[2..])?;
        let positions = call.graph.broadcast(positions, &shape)?;
        Ok(vec![
            call.graph.pool(x, Combiner::Max, &pooling)?,
            call.graph.max_pool_labels(x, positions, &pooling)?,
        ])
    })
}

fn average_pool(call: &mut Call, rank: usize) -> Result<Value> {
    only_if(call.dtype() != DType::I64, "it averages integers")?;
    let sizes = each_axis(call, 1, rank, &[1])?;
    let pooling = Pooling { windows: windows(call, &sizes, [2, 3], None)?, round_up: call.flag(4) };
    let results = batched(call, rank, |call, x| {
        if !call.has(6) {
            return Ok(vec![call.graph.average_pool(x, &pooling, call.flag(5))?]);
        }
        let (x, divisor) = (call.graph.widen(x)?, call.number(6)?);
        let sums = call.graph.pool(x, Combiner::Sum, &pooling)?;
        Ok(vec![call.graph.build(sums / divisor)?])
    });
    Ok(results?[0])
}
