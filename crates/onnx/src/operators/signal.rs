//! Window functions and Fourier transforms. A transform is a product with its matrix.

use std::f64::consts::TAU;

use seamweld_graph::{
    Border, Coordinate, DType, Elementwise, Formula, Graph, Literal, Result, Size, Value, ensure,
};

use super::{Operator, one};
use crate::call::{Call, resolve_axis};

pub(super) const OPERATORS: &[Operator] = &[
    one("BlackmanWindow", 1, "output_datatype periodic", |call| window(call, [0.42, 0.5, 0.08])),
    one("DFT", 3, "axis inverse onesided", fourier),
    one("HammingWindow", 1, "alpha beta output_datatype periodic", hamming_window),
    one("HannWindow", 1, "output_datatype periodic", |call| window(call, [0.5, 0.5, 0.0])),
    one("MelWeightMatrix", 5, "output_datatype", mel_weights),
    one("STFT", 4, "onesided", short_time_fourier),
];

fn hamming_window(call: &mut Call) -> Result<Value> {
    let [alpha, beta] = if call.opset() < 29 { [25.0 / 46.0, 21.0 / 46.0] } else { [0.54, 0.46] };
    window(call, [call.float("alpha", alpha)?, call.float("beta", beta)?, 0.0])
}

fn window(call: &mut Call, [constant, first, second]: [f64; 3]) -> Result<Value> {
    let length = call.known_size(0)?;
    let period = &length - i64::from(!call.flag("periodic", true)?);
    let angle = call.iota(length)?.cast(DType::F64) * TAU / period;
    let result = constant - first * angle.clone().cos() + second * (angle * 2).cos();
    let dtype = call.element_type("output_datatype")?.unwrap_or(DType::F32);
    call.build(result.cast(dtype))
}

fn mel_weights(call: &mut Call) -> Result<Value> {
    let (bands, length) = (call.known_size(0)?, call.known_size(1)?);
    let mut real = |position| {
        call.operand(position).and_then(|x| call.reshape(x, &[])).map(|x| x.cast(DType::F64))
    };
    let mel = |hertz: Formula| (hertz / 700).log_1p();
    let (rate, low, high) = (real(2)?, mel(real(3)?), mel(real(4)?));
    let point = call.iota(&bands + 2)?.cast(DType::F64);
    let hertz = (point * ((high - low.clone()) / (&bands + 2)) + low).exp_m1() * 700;
    let edges = call.build((hertz * (&length + 1) / rate).floor())?;
    let [start, peak, end] =
        [0, 1, 2].map(|shift| call.slice_axis(edges, 0, shift.into(), bands.clone(), 1));
    let (start, peak, end) = (start?, peak?, end?);
    let bin =
        call.positions(length.floor_div(2) + 1, 0, 2).and_then(|bin| call.cast(bin, DType::F64))?;
    let slope = bin.less(peak).select((bin - start) / (peak - start), (end - bin) / (end - peak));
    let dtype = call.element_type("output_datatype")?.unwrap_or(DType::F32);
    call.build(bin.equals(peak).select(1, slope.maximum(0)).cast(dtype))
}

fn fourier(call: &mut Call) -> Result<Value> {
    let (x, inverse, one_sided) =
        (call.operand(0)?, call.flag("inverse", false)?, call.flag("onesided", false)?);
    let axis = match call.item(2) {
        Some(_) => call.known_size(2).map(|axis| call.guards.fix(&axis))?,
        None => call.int("axis", if call.opset() < 20 { 1 } else { -2 })?,
    };
    let (rank, zero) = (call.rank(x), Literal::from_i64(call.dtype(x), 0));
    let axis = resolve_axis(axis, rank)?;
    ensure!(axis + 1 < rank, "the last axis holds the real and imaginary parts");
    let own = call.length(x, axis)?;
    let implied = if inverse && one_sided { (&own - 1) * 2 } else { own.clone() };
    let length = if call.item(1).is_some() { call.known_size(1)? } else { implied };
    let read = if inverse && one_sided { length.floor_div(2) + 1 } else { length.clone() };
    let x = call.border_axis(x, axis, [Size::ZERO, read - own], Border::Fill(zero))?;
    let x = call.transpose(x, axis, rank - 2)?;
    let result = transform(call, x, &length, inverse, one_sided)?;
    call.transpose(result, axis, rank - 2)
}

fn short_time_fourier(call: &mut Call) -> Result<Value> {
    let (signal, step, window) = (call.operand(0)?, call.known_size(1)?, call.optional(2)?);
    let step = call.guards.fix(&step);
    ensure!(
        call.rank(signal) == 3 && step > 0,
        "the signal must have rank 3, and the step be positive"
    );
    let shape = call.node(signal).shape.clone();
    let length = match (call.item(3), window) {
        (Some(_), _) => call.known_size(3)?,
        (None, Some(window)) => call.length(window, 0)?,
        (None, None) => shape[1].clone(),
    };
    let count = (&shape[1] - &length).floor_div(step) + 1;
    let sample = Coordinate { offset: Size::ZERO, terms: vec![(1, step), (2, 1)] };
    let coordinates = vec![Coordinate::axis(0), sample, Coordinate::axis(3)];
    let mut frames = call.view(
        signal,
        coordinates,
        &[shape[0].clone(), count, length.clone(), shape[2].clone()],
    )?;
    if let Some(window) = window {
        frames = call.place(window, &[0], 2).and_then(|window| call.build(frames * window))?;
    }
    let one_sided = call.flag("onesided", true)?;
    transform(call, frames, &length, false, one_sided)
}

/// The transform of `[.., samples, parts]`, where the parts are real, or real and imaginary.
fn transform(
    graph: &mut Graph,
    x: Value,
    length: &Size,
    inverse: bool,
    one_sided: bool,
) -> Result<Value> {
    let rank = graph.rank(x);
    let (samples, parts) = (graph.length(x, rank - 2)?, graph.length(x, rank - 1)?);
    ensure!(matches!(graph.guards.fix(&parts), 1 | 2), "the last axis must have length 1 or 2");
    let bins = if one_sided && !inverse { length.floor_div(2) + 1 } else { length.clone() };
    let (sample, part) = (graph.positions(samples, 0, 4)?, graph.positions(parts, 1, 4)?);
    let bin = graph.positions(bins, 2, 4)?;
    let result_part = graph.positions(if one_sided && inverse { 1 } else { 2 }, 3, 4)?;
    // Reducing the product first keeps the angle exact.
    let angle =
        (sample * bin % length).cast(DType::F64) * if inverse { TAU } else { -TAU } / length;
    let sine = angle.clone().sin() * (result_part - part).cast(DType::F64);
    let mut matrix = part.equals(result_part).select(angle.cos(), sine);

    if inverse && one_sided {
        // Each bin also stands for its mirror image, unless it is its own.
        matrix = matrix * (sample * 2 % length).equals(0).select(1, 2);
    }
    graph.widened(x, |graph, x| {
        let matrix = graph.build(matrix.cast(graph.dtype(x)))?;
        let sums = graph.contract(x, matrix, 0, 2)?;
        if inverse { graph.build(sums / length) } else { Ok(sums) }
    })
}
