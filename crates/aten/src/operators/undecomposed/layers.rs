//! The layers of `torch.nn`.

use seamweld_graph::{
    Alignment, DType, Elementwise, Error, Filter, Function, Resize, ResizedAxis, Result, Rounding,
    Size, Value,
};

use super::Passed::{Absent, Int, Own, True};
use super::like;
use super::movement::reversed;
use crate::call::Call;
use crate::operators::Rule::{Many, One};
use crate::operators::{DEFAULT, Row, attention, only_if};

pub(super) const ROWS: &[Row] = &[
    ("conv1d", DEFAULT, Many(convolution)),
    ("conv2d", DEFAULT, Many(convolution)),
    ("conv3d", DEFAULT, Many(convolution)),
    ("batch_norm", DEFAULT, One(batch_norm)),
    (
        "adaptive_avg_pool2d",
        DEFAULT,
        Many(|call| like(call, "_adaptive_avg_pool2d", &[Own(0), Own(1)])),
    ),
    (
        "max_pool2d",
        DEFAULT,
        Many(|call| like(call, "max_pool2d_with_indices", &[0, 1, 2, 3, 4, 5].map(Own))),
    ),
    ("hardswish", DEFAULT, One(|call| call.graph.apply(Function::HardSwish, call.tensor(0)?))),
    ("mish", DEFAULT, One(|call| call.graph.apply(Function::Mish, call.tensor(0)?))),
    ("softmax", &["int"], Many(|call| like(call, "_softmax", &[Own(0), Own(1)]))),
    ("log_softmax", &["int"], Many(|call| like(call, "_log_softmax", &[Own(0), Own(1)]))),
    (
        "layer_norm",
        DEFAULT,
        Many(|call| like(call, "native_layer_norm", &[Own(0), Own(1), Own(2), Own(3), Own(4)])),
    ),
    ("linear", DEFAULT, One(linear)),
    ("dropout", DEFAULT, One(|call| only_if(!call.flag(2), "it is training").and(call.tensor(0)))),
    ("conv_transpose1d", DEFAULT, Many(transposed_convolution)),
    ("conv_transpose2d", &["input"], Many(transposed_convolution)),
    ("conv_transpose3d", &["input"], Many(transposed_convolution)),
    ("relu6", DEFAULT, Many(|call| like(call, "clamp", &[Own(0), Int(0), Int(6)]))),
    ("hardsigmoid", DEFAULT, One(|call| call.graph.apply(HARD_SIGMOID, call.tensor(0)?))),
    ("softplus", DEFAULT, One(softplus)),
    ("prelu", DEFAULT, One(prelu)),
    ("glu", DEFAULT, One(gated)),
    ("rms_norm", DEFAULT, One(rms_norm)),
    ("group_norm", DEFAULT, One(|call| group_norm(call, call.size(1)?, [2, 3, 4]))),
    ("instance_norm", DEFAULT, One(instance_norm)),
    ("scaled_dot_product_attention", DEFAULT, One(attend)),
    (
        "upsample_nearest2d",
        &["default", "vec"],
        One(|call| upsample(call, Filter::Nearest(Rounding::Down))),
    ),
    ("upsample_bilinear2d", &["default", "vec"], One(|call| upsample(call, Filter::Linear))),
];

const HARD_SIGMOID: Function = Function::HardSigmoid { slope: 1.0 / 6.0, offset: 0.5 };

fn convolution(call: &mut Call) -> Result<Vec<Value>> {
    like(
        call,
        "convolution",
        &[Own(0), Own(1), Own(2), Own(3), Own(4), Own(5), Absent, Absent, Own(6)],
    )
}

fn batch_norm(call: &mut Call) -> Result<Value> {
    only_if(!call.flag(5), "it is training")?;
    let (dtype, epsilon) = (call.dtype().working(), call.number(7)?);
    let x = call.operand(0, dtype)?;
    let others = Vec::from_iter((0..call.graph.rank(x)).filter(|axis| *axis != 1));
    let per_channel = |call: &mut Call, position: usize| {
        let values = call.operand(position, dtype)?;
        call.graph.spread_like(values, &others, x)
    };
    let mut y = (x - per_channel(call, 3)?) / (per_channel(call, 4)? + epsilon).sqrt();
    if call.has(1) {
        y = y * per_channel(call, 1)?;
    }
    if call.has(2) {
        y = y + per_channel(call, 2)?;
    }
    call.graph.build(y)
}

fn linear(call: &mut Call) -> Result<Value> {
    let weights = reversed(call, call.tensor(1)?)?;
    let product = call.graph.matmul(call.tensor(0)?, weights)?;
    match call.optional_tensor(2)? {
        Some(bias) => call.graph.build(product + bias.cast(call.dtype())),
        None => Ok(product),
    }
}

fn transposed_convolution(call: &mut Call) -> Result<Vec<Value>> {
    like(
        call,
        "convolution",
        &[Own(0), Own(1), Own(2), Own(3), Own(4), Own(7), True, Own(5), Own(6)],
    )
}

fn softplus(call: &mut Call) -> Result<Value> {
    let (x, slope, threshold) =
        (call.operand(0, call.dtype().working())?, call.number(1)?, call.number(2)?);
    let scaled = call.graph.build(x * slope)?;
    let soft = call.graph.apply(Function::Softplus, scaled)?;
    call.graph.build(scaled.at_most(threshold).select(soft / slope, x))
}

fn prelu(call: &mut Call) -> Result<Value> {
    let (x, slopes) = (call.tensor(0)?, call.tensor(1)?);
    let slopes = match call.graph.rank(x) {
        0 | 1 => call.graph.reshape(slopes, &[])?,
        _ => call
            .at_least_1d(slopes)
            .and_then(|slopes| call.graph.place(slopes, &[1], call.graph.rank(x)))?,
    };
    call.graph.build(x.less(0).select(x * slopes, x))
}

fn gated(call: &mut Call) -> Result<Value> {
    let (x, axis) = call.along(1)?;
    let half = call.graph.length(x, axis)?.floor_div(2);
    let halves = call.graph.split(x, axis, &[half.clone(), half])?;
    call.graph.build(halves[0] * halves[1].sigmoid())
}

fn rms_norm(call: &mut Call) -> Result<Value> {
    let (x, count) = (call.tensor(0)?, call.sizes(1)?.len());
    let usual = if call.dtype() == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
    let (epsilon, rank) = (if call.has(3) { call.number(3)? } else { usual }, call.graph.rank(x));
    let axes = Vec::from_iter(rank.saturating_sub(count)..rank);
    call.graph.rms_norm(x, &axes, call.optional_tensor(2)?, epsilon)
}

/// The scale, the bias and epsilon are at these positions.
fn group_norm(call: &mut Call, groups: Size, [scale, bias, epsilon]: [usize; 3]) -> Result<Value> {
    let (x, epsilon) = (call.tensor(0)?, call.number(epsilon)?);
    call.graph.group_norm(
        x,
        &groups,
        call.optional_tensor(scale)?,
        call.optional_tensor(bias)?,
        epsilon,
    )
}

fn instance_norm(call: &mut Call) -> Result<Value> {
    only_if(call.flag(5) && !call.has(3), "it keeps running statistics")?;
    group_norm(call, call.graph.length(call.tensor(0)?, 1)?, [1, 2, 7])
}

fn attend(call: &mut Call) -> Result<Value> {
    let operands = [call.tensor(0)?, call.tensor(1)?, call.tensor(2)?];
    let options = attention::options(call, operands, [4, 5, 3, 6])?;
    Ok(call.graph.attention(operands, options)?.output)
}

/// The arguments are the image, its new size, for a linear filter whether corners are aligned, and the scales.
fn upsample(call: &mut Call, filter: Filter) -> Result<Value> {
    let (x, lengths) = (call.tensor(0)?, call.sizes(1)?);
    let (alignment, first) = match filter {
        Filter::Linear if call.flag(2) => (Alignment::Corners, 3),
        Filter::Linear => (Alignment::Centres, 3),
        _ => (Alignment::Start, 2),
    };
    let scales = [call.floats(first), call.floats(first + 1)].concat();
    let describe = |index: usize| {
        let (axis, scale) = (index + 2, scales.get(index).copied().filter(|_| scales.len() == 2));
        let length = match (lengths.get(index), scale) {
            (Some(length), _) => length.clone(),
            (None, Some(scale)) if scale.fract() == 0.0 => {
                call.graph.length(x, axis)? * scale as i64
            }
            (None, Some(scale)) => {
                let old = call.graph.length(x, axis)?;
                ((call.graph.guards.fix(&old) as f64 * scale) as i64).into()
            }
            (None, None) => return Err(Error::invalid("it has neither a size nor a scale")),
        };
        let scale = scale.filter(|_| alignment != Alignment::Corners);
        Ok(ResizedAxis { axis, length, scale, alignment })
    };
    let axes = (0..2).map(describe).collect::<Result<Vec<_>>>()?;
    call.graph.resize(x, &axes, Resize { filter, antialias: false, exclude_outside: false })
}
