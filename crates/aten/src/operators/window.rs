//! Convolution and pooling, forward and backward.

use seamweld_graph::{Combiner, DType, Elementwise, Formula, Pooling, Result, Size, Value, Window};

use super::Rule::{Many, One};
use super::{DEFAULT, Row, only_if};
use crate::call::Call;

pub(super) const ROWS: &[Row] = &[
    ("convolution", DEFAULT, One(convolution)),
    ("convolution_backward", DEFAULT, Many(convolution_backward)),
    ("max_pool2d_with_indices", DEFAULT, Many(|call| max_pool(call, 2))),
    ("max_pool3d_with_indices", DEFAULT, Many(|call| max_pool(call, 3))),
    ("max_pool2d_with_indices_backward", DEFAULT, One(|call| max_pool_backward(call, 2))),
    ("max_pool3d_with_indices_backward", DEFAULT, One(|call| max_pool_backward(call, 3))),
    ("avg_pool2d", DEFAULT, One(|call| average_pool(call, 2))),
    ("avg_pool3d", DEFAULT, One(|call| average_pool(call, 3))),
    ("avg_pool2d_backward", DEFAULT, One(|call| average_pool_backward(call, 2))),
    ("avg_pool3d_backward", DEFAULT, One(|call| average_pool_backward(call, 3))),
    ("_adaptive_avg_pool2d", DEFAULT, One(|call| adaptive_pool(call, 2))),
    ("_adaptive_avg_pool3d", DEFAULT, One(|call| adaptive_pool(call, 3))),
    ("_adaptive_avg_pool2d_backward", DEFAULT, One(|call| adaptive_pool_backward(call, 2))),
    ("_adaptive_avg_pool3d_backward", DEFAULT, One(|call| adaptive_pool_backward(call, 3))),
];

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
    let sizes = kernel_sizes(call, weights);
    let mut windows = windows(call, &sizes, [3, 4], Some(5))?;
    if !call.flag(6) {
        return call.graph.convolution(x, weights, bias, &windows, groups);
    }
    for (window, extra) in windows.iter_mut().zip(each_axis(call, 7, sizes.len(), &[0])?) {
        window.padding[1] = &window.padding[1] - extra;
    }
    call.graph.transposed_convolution(x, weights, bias, &windows, groups)
}

fn kernel_sizes(call: &mut Call, weights: Value) -> Vec<i64> {
    call.shape(weights).iter().skip(2).map(|size| call.graph.guards.fix(size)).collect()
}

/// The gradients of the input, the weights and the bias.
fn convolution_backward(call: &mut Call) -> Result<Vec<Value>> {
    let (gradient, x, weights) = (call.tensor(0)?, call.tensor(1)?, call.tensor(2)?);
    let (sizes, groups, shape) = (kernel_sizes(call, weights), call.int(9)?, call.shape(x));
    let windows = windows(call, &sizes, [4, 5], Some(6))?;
    let (is_transposed, graph) = (call.flag(7), &mut *call.graph);
    let of_bias =
        graph.sum(gradient, &Vec::from_iter((0..shape.len()).filter(|axis| *axis != 1)))?;
    if !is_transposed {
        return Ok(vec![
            graph.convolution_input_gradient(gradient, weights, x, &windows, groups)?,
            graph.convolution_weights_gradient(x, gradient, &windows, groups)?,
            of_bias,
        ]);
    }
    let mut of_input = graph.convolution(gradient, weights, None, &windows, groups)?;
    for (axis, length) in shape.iter().enumerate() {
        of_input = graph.slice_axis(of_input, axis, Size::ZERO, length.clone(), 1)?;
    }
    Ok(vec![of_input, graph.convolution_weights_gradient(gradient, x, &windows, groups)?, of_bias])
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
        let plane = shape[2..].iter().product::<Size>();
        let (positions, dtype) = (call.graph.iota(&plane)?, call.graph.position_type(&plane));
        let positions = call.graph.cast(positions, dtype)?;
        let positions = call.graph.reshape(positions, &shape[2..])?;
        let positions = call.graph.unsqueeze(positions, &[0, 1])?;
        let positions = call.graph.max_pool_labels(x, positions, &pooling, true)?;
        Ok(vec![call.graph.pool(x, Combiner::Max, &pooling)?, call.cast(positions, DType::I64)?])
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

fn max_pool_backward(call: &mut Call, rank: usize) -> Result<Value> {
    let sizes = each_axis(call, 2, rank, &[1])?;
    let pooling =
        Pooling { windows: windows(call, &sizes, [3, 4], Some(5))?, round_up: call.flag(6) };
    let results = batched(call, rank, |call, gradient| {
        let (gradient, shape) = (call.graph.widen(gradient)?, batched_input(call, rank)?);
        let positions = call.graph.reshape(call.tensor(7)?, &call.shape(gradient))?;
        Ok(vec![call.graph.max_pool_gradient(gradient, positions, &shape, &pooling)?])
    });
    Ok(results?[0])
}

/// The shape of the input of a pooling's backward pass, with a batch axis.
fn batched_input(call: &mut Call, rank: usize) -> Result<Vec<Size>> {
    let mut shape = call.shape(call.tensor(1)?);
    if shape.len() == rank + 1 {
        shape.insert(0, Size::ONE);
    }
    Ok(shape)
}

fn average_pool_backward(call: &mut Call, rank: usize) -> Result<Value> {
    let sizes = each_axis(call, 2, rank, &[1])?;
    let pooling = Pooling { windows: windows(call, &sizes, [3, 4], None)?, round_up: call.flag(5) };
    let results = batched(call, rank, |call, gradient| {
        let (gradient, shape) = (call.graph.widen(gradient)?, batched_input(call, rank)?);
        let count = match call.has(7) {
            true => call.number(7)?.into(),
            false => call.graph.window_counts(&shape, gradient, &pooling, call.flag(6))?,
        };
        let shares = call.graph.build(gradient / count)?;
        Ok(vec![call.graph.sum_pool_gradient(shares, &shape, &pooling)?])
    });
    Ok(results?[0])
}

fn adaptive_pool(call: &mut Call, rank: usize) -> Result<Value> {
    let (x, counts) = (call.operand(0, call.dtype().working())?, call.sizes(1)?);
    let (sums, shape) = (adaptive_sums(call, x, &counts)?, call.shape(x));
    over_spans(call, sums, &shape, rank)
}

fn adaptive_pool_backward(call: &mut Call, rank: usize) -> Result<Value> {
    let (gradient, shape) = (call.operand(0, call.dtype().working())?, call.shape(call.tensor(1)?));
    let shares = over_spans(call, gradient, &shape, rank)?;
    adaptive_sums(call, shares, &shape[shape.len().saturating_sub(rank)..])
}

fn adaptive_sums(call: &mut Call, x: Value, counts: &[Size]) -> Result<Value> {
    let axes = (0..call.graph.rank(x)).rev().zip(counts.iter().rev());
    axes.into_iter().try_fold(x, |x, (axis, count)| call.graph.adaptive_sums(x, axis, count))
}

/// Each of `pooled` over the number of elements that it covers, on the last `rank` axes of `shape`.
fn over_spans(call: &mut Call, pooled: Value, shape: &[Size], rank: usize) -> Result<Value> {
    let (mut elements, dtype) = (Formula::from(1), call.graph.dtype(pooled));
    for (axis, length) in shape.iter().enumerate().rev().take(rank) {
        let count = call.graph.length(pooled, axis)?;
        let [start, end] = call.graph.adaptive_spans(length, &count, axis, shape.len())?;
        elements = elements * (end - start).cast(dtype);
    }
    call.graph.build(pooled / elements)
}
