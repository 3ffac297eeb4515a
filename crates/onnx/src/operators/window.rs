//! Convolution and pooling.

use seamweld_graph::{
    Combiner, Elementwise, Function, Graph, Literal, Pooling, Result, Size, Value, Window, ensure,
};

use super::{Operator, one, several};
use crate::call::{Call, missing};

/// The attributes that place a window, and some more.
macro_rules! windowed {
    ($more:literal) => {
        concat!("auto_pad=NOTSET||VALID|SAME_UPPER|SAME_LOWER kernel_shape pads strides ", $more)
    };
}
pub(super) use windowed;

pub(super) const CONVOLUTION: &str = windowed!("dilations group");
const TRANSPOSED: &str = windowed!("dilations group output_padding output_shape");
const AVERAGE: &str = windowed!("ceil_mode count_include_pad dilations");
const NORM: &str = windowed!("ceil_mode dilations p");
const MAXIMUM: &str = windowed!("ceil_mode dilations storage_order");

pub(super) const OPERATORS: &[Operator] = &[
    one("AveragePool", 1, AVERAGE, |call| average_pool(call, call.operand(0)?)),
    several("CausalConvWithState", 4, "activation=none|silu|swish dilation", causal_convolution),
    one("Col2Im", 3, "dilations pads strides", columns_to_image),
    one("Conv", 3, CONVOLUTION, |call| convolution(call, call.operands()?, call.optional(2)?)),
    one("ConvTranspose", 3, TRANSPOSED, transposed_convolution),
    one("GlobalAveragePool", 1, "", |call| global(call, Graph::mean)),
    one("GlobalLpPool", 1, "p", global_lp_pool),
    one("GlobalMaxPool", 1, "", global_max_pool),
    one("LpPool", 1, NORM, lp_pool),
    several("MaxPool", 1, MAXIMUM, max_pool),
    one("MaxUnpool", 3, "kernel_shape pads strides", max_unpool),
];

#[derive(Clone, Copy, PartialEq)]
enum AutoPad {
    Explicit,
    None,
    /// Enough to keep the length, with any odd element after the axis.
    Upper,
    /// The same, with any odd element before it.
    Lower,
}

impl AutoPad {
    fn of(call: &Call) -> Result<Self> {
        let modes = [
            ("NOTSET", Self::Explicit),
            ("", Self::Explicit),
            ("VALID", Self::None),
            ("SAME_UPPER", Self::Upper),
            ("SAME_LOWER", Self::Lower),
        ];
        call.choice("auto_pad", &modes)
    }

    fn keeps_length(self) -> bool {
        matches!(self, Self::Upper | Self::Lower)
    }

    fn share(self, total: Size) -> [Size; 2] {
        let (less, more) = (total.floor_div(2), total.ceil_div(2));
        if self == Self::Upper { [less, more] } else { [more, less] }
    }
}

/// An attribute with `count` numbers, which are all `default` if it is absent.
fn per_axis(call: &Call, name: &str, count: usize, default: i64) -> Result<Vec<i64>> {
    let list = call
        .ints(name)?
        .filter(|list| !list.is_empty())
        .map_or(vec![default; count], <[_]>::to_vec);
    ensure!(
        list.len() == count,
        "attribute '{name}' must have {count} numbers, not {}",
        list.len()
    );
    Ok(list)
}

/// The windows that the attributes describe, with their explicit padding.
pub(super) fn explicit_windows(call: &Call, kernel: &[i64]) -> Result<Vec<Window>> {
    let rank = kernel.len();
    let (strides, dilations) =
        (per_axis(call, "strides", rank, 1)?, per_axis(call, "dilations", rank, 1)?);
    let explicit = AutoPad::of(call)? == AutoPad::Explicit;
    let pads = if explicit { per_axis(call, "pads", 2 * rank, 0)? } else { vec![0; 2 * rank] };
    let window = |axis: usize| Window {
        size: kernel[axis],
        stride: strides[axis],
        dilation: dilations[axis],
        padding: [pads[axis].into(), pads[axis + rank].into()],
    };
    Ok((0..rank).map(window).collect())
}

fn windows(call: &Call, x: Value, kernel: &[i64]) -> Result<Vec<Window>> {
    let (mut windows, auto) = (explicit_windows(call, kernel)?, AutoPad::of(call)?);
    for (axis, window) in (2..).zip(&mut windows).filter(|_| auto.keeps_length()) {
        let length = call.length(x, axis)?;
        let covered = (length.ceil_div(window.stride) - 1) * window.stride + window.extent();
        window.padding = auto.share((covered - length).maximum(0));
    }
    Ok(windows)
}

pub(super) fn kernel_of(call: &mut Call, weights: Value) -> Result<Vec<i64>> {
    let shape = call.node(weights).shape.clone();
    let kernel: Vec<i64> = shape.iter().skip(2).map(|length| call.guards.fix(length)).collect();
    let declared = call.ints("kernel_shape")?.unwrap_or(&kernel);
    ensure!(
        declared == kernel,
        "kernel_shape is {declared:?}, but that of the weights is {kernel:?}"
    );
    Ok(kernel)
}

pub(super) fn convolution(
    call: &mut Call,
    [x, weights]: [Value; 2],
    bias: Option<Value>,
) -> Result<Value> {
    let kernel = kernel_of(call, weights)?;
    let (windows, groups) = (windows(call, x, &kernel)?, call.int("group", 1)?);
    call.convolution(x, weights, bias, &windows, groups)
}

fn transposed_convolution(call: &mut Call) -> Result<Value> {
    let ([x, weights], bias, auto) = (call.operands()?, call.optional(2)?, AutoPad::of(call)?);
    let kernel = kernel_of(call, weights)?;
    let mut windows = explicit_windows(call, &kernel)?;
    let extra = per_axis(call, "output_padding", kernel.len(), 0)?;
    // Some writers put the batch and the channels in front.
    let wanted = call.ints("output_shape")?.filter(|list| !list.is_empty());
    let wanted = wanted.map(|list| &list[list.len().saturating_sub(kernel.len())..]);
    ensure!(wanted.is_none_or(|list| list.len() == kernel.len()), "output_shape is too short");
    for (axis, window) in windows.iter_mut().enumerate() {
        let length = call.length(x, 2 + axis)?;
        let full = (&length - 1) * window.stride + window.extent() + extra[axis];
        let same = auto.keeps_length().then(|| length * window.stride);
        if let Some(wanted) = wanted.map(|list| list[axis].into()).or(same) {
            let excess = full - wanted;
            let short = call.guards.less(&excess, &Size::ZERO);
            window.padding = if short { [Size::ZERO, excess] } else { auto.share(excess) };
        }
        window.padding[1] = &window.padding[1] - extra[axis];
    }
    let groups = call.int("group", 1)?;
    call.transposed_convolution(x, weights, bias, &windows, groups)
}

fn causal_convolution(call: &mut Call) -> Result<Vec<Value>> {
    let ([x, weights], bias) = (call.operands()?, call.optional(2)?);
    let (kernel, dtype) = (kernel_of(call, weights)?, call.dtype(x));
    ensure!(kernel.len() == 1 && call.rank(x) == 3, "the input and the weights must have rank 3");
    let window = Window { dilation: call.int("dilation", 1)?, ..Window::new(kernel[0]) };
    let (shape, history) = (call.node(x).shape.clone(), window.extent() - 1);
    let zeros = call.full(
        &[shape[0].clone(), shape[1].clone(), history.clone()],
        Literal::from_i64(dtype, 0),
    )?;
    let past = call.optional(3)?.unwrap_or(zeros);
    let whole = call.concat(&[past, x], 2)?;
    let state = call.slice_axis(whole, 2, shape[2].clone(), history, 1)?;
    if call.guards.equal(&shape[2], &Size::ZERO) {
        return Ok(vec![x, state]);
    }
    let activated =
        call.choice("activation", &[("none", false), ("silu", true), ("swish", true)])?;
    let result = call.widened(whole, |graph, whole| {
        let (weights, bias) =
            (graph.widen(weights)?, bias.map(|bias| graph.widen(bias)).transpose()?);
        let groups = graph.guards.fix(&shape[1]);
        let result = graph.convolution(whole, weights, bias, &[window], groups)?;
        if activated { graph.apply(Function::Swish { alpha: 1.0 }, result) } else { Ok(result) }
    })?;
    Ok(vec![result, state])
}

fn pooling(call: &Call) -> Result<(Value, Pooling)> {
    let (x, kernel) =
        (call.operand(0)?, call.ints("kernel_shape")?.ok_or_else(|| missing("kernel_shape"))?);
    let round_up = call.flag("ceil_mode", false)? && !AutoPad::of(call)?.keeps_length();
    Ok((x, Pooling { windows: windows(call, x, kernel)?, round_up }))
}

/// `x` has the shape of the first input.
pub(super) fn average_pool(call: &mut Call, x: Value) -> Result<Value> {
    let ((_, pooling), count_padding) = (pooling(call)?, call.flag("count_include_pad", false)?);
    call.average_pool(x, &pooling, count_padding)
}

fn max_pool(call: &mut Call) -> Result<Vec<Value>> {
    let (x, pooling) = pooling(call)?;
    let mut results = vec![call.pool(x, Combiner::Max, &pooling)?];
    if call.output_count() > 1 {
        let mut order = Vec::from_iter(0..call.rank(x));
        if call.flag("storage_order", false)? {
            order[2..].reverse();
        }
        let stored = Vec::from_iter(order.iter().map(|&axis| call.shape(x)[axis].clone()));
        let offsets = call.iota(stored.iter().product::<Size>())?;
        let offsets =
            call.reshape(offsets, &stored).and_then(|offsets| call.permute(offsets, &order))?;
        results.push(call.max_pool_labels(x, offsets, &pooling, false)?);
    }
    Ok(results)
}

fn lp_pool(call: &mut Call) -> Result<Value> {
    let (_, pooling) = pooling(call)?;
    p_norm(call, |graph, powers| graph.pool(powers, Combiner::Sum, &pooling))
}

fn global_lp_pool(call: &mut Call) -> Result<Value> {
    let axes = Vec::from_iter(2..call.rank(call.operand(0)?));
    p_norm(call, |graph, powers| {
        graph.sum(powers, &axes).and_then(|sum| graph.unsqueeze(sum, &axes))
    })
}

fn p_norm(call: &mut Call, add: impl FnOnce(&mut Graph, Value) -> Result<Value>) -> Result<Value> {
    let (x, p) = (call.operand(0)?, call.int("p", 2)? as f64);
    call.widened(x, |graph, x| {
        let sum = graph.build(x.abs().pow(p)).and_then(|powers| add(graph, powers))?;
        graph.build(sum.pow(1.0 / p))
    })
}

fn global_max_pool(call: &mut Call) -> Result<Value> {
    global(call, |graph, x, axes| graph.reduce(x, Combiner::Max, axes))
}

fn global(
    call: &mut Call,
    reduction: fn(&mut Graph, Value, &[usize]) -> Result<Value>,
) -> Result<Value> {
    let x = call.operand(0)?;
    let axes = Vec::from_iter(2..call.rank(x));
    reduction(call, x, &axes).and_then(|reduced| call.unsqueeze(reduced, &axes))
}

fn max_unpool(call: &mut Call) -> Result<Value> {
    let ((x, pooling), offsets) = (pooling(call)?, call.operand(1)?);
    let mut shape = call.shape(x).to_vec();
    ensure!(shape.len() == pooling.windows.len() + 2, "kernel_shape does not fit the input");
    for (length, window) in shape[2..].iter_mut().zip(&pooling.windows) {
        *length =
            (&*length - 1) * window.stride + window.extent() - window.padding.iter().sum::<Size>();
    }
    let shape = call.list("output_shape", 2)?.unwrap_or(shape);
    let zero = Literal::from_i64(call.dtype(x), 0);
    let zeros = call.full(&[shape.iter().product()], zero)?;
    let [offsets, x] = [offsets, x].map(|value| {
        let rank = call.rank(value);
        call.flatten(value, 0..rank)
    });
    call.put_along(zeros, 0, offsets?, x?, None).and_then(|flat| call.reshape(flat, &shape))
}

fn columns_to_image(call: &mut Call) -> Result<Value> {
    let (x, lengths, block) = (call.operand(0)?, call.known_sizes(1)?, call.known_sizes(2)?);
    let kernel: Vec<i64> = block.iter().map(|length| call.guards.fix(length)).collect();
    let windows = explicit_windows(call, &kernel)?;
    let channels = call.length(x, 1)?.floor_div(block.iter().product::<Size>());
    call.unflatten(x, 1, channels)
        .and_then(|patches| call.fold_patches(patches, &windows, &lengths))
}
