//! Softmax, normalisations and losses.

use seamweld_graph::{
    Combiner, DType, Elementwise, Formula, Graph, Pooling, Result, Size, Value, Window, ensure,
};

use super::reduce::euclidean_norm;
use super::{Operator, one, several};
use crate::call::Call;

pub(super) const OPERATORS: &[Operator] = &[
    several("BatchNormalization", 5, "epsilon momentum spatial training_mode", batch_norm),
    one("GroupNormalization", 3, "epsilon num_groups stash_type", group_norm),
    one("Hardmax", 1, "axis", |call| along_axis(call, hardmax)),
    one("InstanceNormalization", 3, "epsilon", instance_norm),
    one("LRN", 1, "alpha beta bias size", local_response_norm),
    several("LayerNormalization", 3, "axis epsilon stash_type", layer_norm),
    one("LogSoftmax", 1, "axis", |call| along_axis(call, Graph::log_softmax)),
    one("LpNormalization", 1, "axis p", lp_norm),
    one("MeanVarianceNormalization", 1, "axes epsilon", mean_variance_norm),
    one("NegativeLogLikelihoodLoss", 3, "ignore_index reduction=mean|sum|none", |call| {
        loss(call, call.operand(0)?)
    }),
    one("RMSNormalization", 2, "axis epsilon stash_type", rms_norm),
    one("Softmax", 1, "axis", |call| along_axis(call, Graph::softmax)),
    several("SoftmaxCrossEntropyLoss", 3, "ignore_index reduction=mean|sum|none", cross_entropy),
];

/// Before opset 13 these operators work on all axes from `axis` on.
fn along_axis(
    call: &mut Call,
    function: fn(&mut Graph, Value, &[usize]) -> Result<Value>,
) -> Result<Value> {
    let x = call.operand(0)?;
    let axes = if call.opset() < 13 { trailing_axes(call, 1)? } else { vec![call.axis(-1, x)?] };
    function(call, x, &axes)
}

fn trailing_axes(call: &Call, default: i64) -> Result<Vec<usize>> {
    let x = call.operand(0)?;
    Ok((call.axis(default, x)?..call.rank(x)).collect())
}

fn hardmax(graph: &mut Graph, x: Value, axes: &[usize]) -> Result<Value> {
    let (axis, shape) = (axes[0], graph.node(x).shape.clone());
    let flat = graph.flatten(x, axis..axis + axes.len())?;
    let best = graph.arg_extreme(flat, Combiner::Max, axis, false)?;
    let positions = graph.positions(graph.length(flat, axis)?, axis, graph.rank(flat))?;
    let best = graph.spread_like(best, &[axis], flat)?;
    let hot = graph.build(positions.equals(best).cast(graph.dtype(x)))?;
    graph.reshape(hot, &shape)
}

/// The first input in the type that statistics are taken in, which is never below `f32`.
fn stashed(call: &mut Call) -> Result<Value> {
    let x = call.operand(0)?;
    if call.element_type("stash_type")? == Some(DType::F64) {
        call.cast(x, DType::F64)
    } else {
        Ok(x)
    }
}

fn layer_norm(call: &mut Call) -> Result<Vec<Value>> {
    let ([x, scale], bias, axes) = (call.operands()?, call.optional(2)?, trailing_axes(call, -1)?);
    let (wide, epsilon, dtype) = (stashed(call)?, call.float("epsilon", 1e-5)?, call.dtype(x));
    let normalized = call.normalize(wide, &axes, epsilon)?;
    let mut results = vec![call.affine(normalized.value, Some(scale), bias, dtype)?];
    let stash = call.element_type("stash_type")?.unwrap_or(DType::F32);
    let statistics = [normalized.mean, normalized.inverse_deviation];
    for statistic in statistics.into_iter().take(call.output_count().saturating_sub(1)) {
        results.push(call.cast(statistic, stash).and_then(|x| call.unsqueeze(x, &axes))?);
    }
    Ok(results)
}

pub(super) fn rms_norm(call: &mut Call) -> Result<Value> {
    let (scale, axes, epsilon) =
        (call.operand(1)?, trailing_axes(call, -1)?, call.float("epsilon", 1e-5)?);
    let (x, dtype) = (stashed(call)?, call.dtype(scale));
    let x = call.widen(x)?;
    call.rms_norm(x, &axes, Some(scale), epsilon).and_then(|result| call.cast(result, dtype))
}

fn instance_norm(call: &mut Call) -> Result<Value> {
    let ([x, scale, bias], epsilon) = (call.operands()?, call.float("epsilon", 1e-5)?);
    let channels = call.length(x, 1)?;
    call.group_norm(x, &channels, Some(scale), Some(bias), epsilon)
}

fn group_norm(call: &mut Call) -> Result<Value> {
    let ([x, mut scale, mut bias], epsilon) = (call.operands()?, call.float("epsilon", 1e-5)?);
    let (groups, dtype) = (Size::from(call.required_int("num_groups")?), call.dtype(x));
    // Before opset 21 there is a scale and a bias for each group.
    if call.opset() < 21 && call.length(scale, 0)? == groups {
        let count = call.length(x, 1)?.floor_div(&groups);
        (scale, bias) = (call.repeat_each(scale, 0, &count)?, call.repeat_each(bias, 0, &count)?);
    }
    let wide = stashed(call)?;
    let result = call.group_norm(wide, &groups, Some(scale), Some(bias), epsilon)?;
    call.cast(result, dtype)
}

fn batch_norm(call: &mut Call) -> Result<Vec<Value>> {
    let ([x, scale, bias, mean, variance], epsilon) =
        (call.operands()?, call.float("epsilon", 1e-5)?);
    let shape = call.node(x).shape.clone();
    let x = if shape.len() == 1 { call.unsqueeze(x, &[1])? } else { x };
    let mut statistics = [mean, variance];
    let mut running = Vec::new();
    if call.flag("training_mode", false)? {
        let axes = Vec::from_iter((0..shape.len()).filter(|&axis| axis != 1));
        let (batch, momentum) = (call.normalize(x, &axes, epsilon)?, call.float("momentum", 0.9)?);
        statistics = [batch.mean, batch.variance];
        for (old, new) in [mean, variance].into_iter().zip(statistics) {
            let blend = old.cast(call.dtype(new)) * momentum + new * (1.0 - momentum);
            let blend = blend.cast(call.dtype(old));
            running.push(call.build(blend)?);
        }
    }
    let result = call.batch_norm(x, statistics, [scale, bias], epsilon)?;
    running.insert(0, call.reshape(result, &shape)?);
    Ok(running)
}

fn mean_variance_norm(call: &mut Call) -> Result<Value> {
    let (x, epsilon) = (call.operand(0)?, call.float("epsilon", 1e-9)?);
    let rank = call.rank(x);
    let mut axes = call.attribute_axes(rank)?.unwrap_or(vec![0, 2, 3]);
    if axes.is_empty() {
        axes.extend(0..rank);
    }
    call.widened(x, |graph, x| {
        let statistics = graph.normalize(x, &axes, 0.0)?;
        let mean = graph.spread_like(statistics.mean, &axes, x)?;
        let scale = graph.spread_like(1.0 / (statistics.variance.sqrt() + epsilon), &axes, x)?;
        graph.build((x - mean) * scale)
    })
}

fn lp_norm(call: &mut Call) -> Result<Value> {
    let (x, p) = (call.operand(0)?, call.int("p", 2)?);
    let axes = [call.axis(-1, x)?];
    ensure!(p == 1 || p == 2, "p must be 1 or 2");
    call.widened(x, |graph, x| {
        let norm =
            if p == 1 { graph.sum(x.abs(), &axes) } else { euclidean_norm(graph, x, &axes) }?;
        let divisor = graph.spread_like(norm.equals(0).select(1, norm), &axes, x)?;
        graph.build(x / divisor)
    })
}

fn local_response_norm(call: &mut Call) -> Result<Value> {
    let (x, size) = (call.operand(0)?, call.required_int("size")?);
    ensure!(
        size > 0 && call.rank(x) >= 2,
        "the size must be positive, and the input have channels"
    );
    let (alpha, beta, bias) =
        (call.float("alpha", 1e-4)?, call.float("beta", 0.75)?, call.float("bias", 1.0)?);
    let mut windows = vec![Window::new(1); call.rank(x) - 1];
    windows[0] =
        Window { padding: [((size - 1) / 2).into(), (size / 2).into()], ..Window::new(size) };
    call.widened(x, |graph, x| {
        // The channels become the first spatial axis of a pooling.
        let squares = graph.build(x * x).and_then(|squares| graph.unsqueeze(squares, &[1]))?;
        let sums = graph.pool(squares, Combiner::Sum, &Pooling { windows, round_up: false })?;
        let sums = graph.squeeze(sums, &[1])?;
        graph.build(x * (sums * (alpha / size as f64) + bias).pow(-beta))
    })
}

fn cross_entropy(call: &mut Call) -> Result<Vec<Value>> {
    let scores = call.operand(0)?;
    let (dtype, wide) = (call.dtype(scores), call.widen(scores)?);
    let logs = call.log_softmax(wide, &[1])?;
    Ok(vec![loss(call, logs)?, call.cast(logs, dtype)?])
}

/// The negative log likelihood of the node's targets, given `[batch, classes, ..]` logarithms.
fn loss(call: &mut Call, logs: Value) -> Result<Value> {
    let (dtype, logs) = (call.dtype(call.operand(0)?), call.widen(logs)?);
    let target = call.operand(1).and_then(|target| call.cast(target, DType::I64))?;
    let ignored = call.optional_int("ignore_index")?.map(|index| target.equals(index));
    let unless_ignored =
        |x: Formula| ignored.clone().map_or(x.clone(), |ignored| ignored.select(0, x));
    let class = call.build(unless_ignored(target.into()))?;
    let picked = call.unsqueeze(class, &[1]).and_then(|index| call.take_along(logs, 1, index))?;
    let picked = call.squeeze(picked, &[1])?;
    let weight = match call.optional(2)? {
        Some(weights) => call.take(weights, 0, class)?.into(),
        None => Formula::from(1),
    };
    let weight = unless_ignored(weight.cast(call.dtype(logs)));
    let losses = call.build(unless_ignored(-picked * weight.clone()))?;
    let (axes, shape) = (Vec::from_iter(0..call.rank(losses)), call.node(losses).shape.clone());
    let weights = call.build(weight).and_then(|weight| call.broadcast(weight, &shape))?;
    let (sum, total) = (call.sum(losses, &axes)?, call.sum(weights, &axes)?);
    let reductions = [("mean", call.build(sum / total)?), ("sum", sum), ("none", losses)];
    call.choice("reduction", &reductions).and_then(|result| call.cast(result, dtype))
}
