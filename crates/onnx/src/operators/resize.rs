//! Operators that change the size of an image.

use seamweld_graph::{
    Alignment, Error, Filter, Resize, ResizedAxis, Result, Rounding, Size, Value, ensure,
};

use super::{Operator, one};
use crate::call::Call;

const RESIZE: &str = "antialias axes cubic_coeff_a exclude_outside extrapolation_value \
    coordinate_transformation_mode=half_pixel|half_pixel_symmetric|pytorch_half_pixel|align_corners|\
    asymmetric|tf_half_pixel_for_nn|tf_crop_and_resize \
    keep_aspect_ratio_policy=stretch|not_larger|not_smaller mode=nearest|linear|cubic \
    nearest_mode=round_prefer_floor|round_prefer_ceil|floor|ceil";

pub(super) const OPERATORS: &[Operator] = &[
    one("Resize", 4, RESIZE, |call| if call.opset() < 11 { upsample(call) } else { resize(call) }),
    one("Upsample", 2, "mode=nearest|linear|bilinear scales", upsample),
];

/// A new length, and the scale if that is not exactly the ratio of the lengths.
type Target = (Size, Option<f64>);

fn resize(call: &mut Call) -> Result<Value> {
    let x = call.operand(0)?;
    let rank = call.rank(x);
    let axes = call.attribute_axes(rank)?.unwrap_or_else(|| (0..rank).collect());
    let sizes =
        call.item(3).is_some().then(|| call.known_sizes(3)).transpose()?.unwrap_or_default();
    let targets = match sizes.is_empty() {
        true => call.known_floats(2).and_then(|scales| scaled(call, &axes, &scales))?,
        false => sized(call, &axes, sizes)?,
    };
    let alignments = alignments(call, axes.len())?;
    let roundings = [
        ("round_prefer_floor", Rounding::HalfDown),
        ("round_prefer_ceil", Rounding::HalfUp),
        ("floor", Rounding::Down),
        ("ceil", Rounding::Up),
    ];
    let filters = [
        ("nearest", Filter::Nearest(call.choice("nearest_mode", &roundings)?)),
        ("linear", Filter::Linear),
        ("cubic", Filter::Cubic(call.float("cubic_coeff_a", -0.75)?)),
    ];
    let options = Resize {
        filter: call.choice("mode", &filters)?,
        antialias: call.flag("antialias", false)?,
        exclude_outside: call.flag("exclude_outside", false)?,
    };
    let resized =
        |((axis, (length, scale)), alignment)| ResizedAxis { axis, length, scale, alignment };
    let axes = Vec::from_iter(axes.into_iter().zip(targets).zip(alignments).map(resized));
    call.resize(x, &axes, options)
}

/// Upsample, and Resize in opset 10.
fn upsample(call: &mut Call) -> Result<Value> {
    let mut x = call.operand(0)?;
    let scales = match call.floats("scales")? {
        Some(scales) => scales.iter().map(|&scale| scale.into()).collect(),
        None => call.known_floats(1)?,
    };
    let axes = Vec::from_iter(0..call.rank(x));
    let linear =
        call.choice("mode", &[("nearest", false), ("linear", true), ("bilinear", true)])?;
    for (axis, (length, scale)) in scaled(call, &axes, &scales)?.into_iter().enumerate() {
        let rounding = if scales[axis] < 1.0 { Rounding::Up } else { Rounding::Down };
        let filter = if linear { Filter::Linear } else { Filter::Nearest(rounding) };
        let resized = ResizedAxis { axis, length, scale, alignment: Alignment::Start };
        x = call.resize(
            x,
            &[resized],
            Resize { filter, antialias: false, exclude_outside: false },
        )?;
    }
    Ok(x)
}

fn scaled(call: &mut Call, axes: &[usize], scales: &[f64]) -> Result<Vec<Target>> {
    ensure!(scales.len() == axes.len(), "there must be one scale or size for each axis");
    let x = call.operand(0)?;
    let target = |(&axis, &scale): (&usize, &f64)| {
        ensure!(scale > 0.0, "scales must be positive");
        let old = call.length(x, axis)?;
        // A scale of few bits keeps the length symbolic. Any other rounds as an f32 product does.
        let length = match scale * 256.0 {
            whole if whole.fract() == 0.0 => (old * whole as i64).floor_div(256),
            _ => ((call.guards.fix(&old) as f32 * scale as f32) as i64).into(),
        };
        Ok((length, Some(scale)))
    };
    axes.iter().zip(scales).map(target).collect()
}

fn sized(call: &mut Call, axes: &[usize], sizes: Vec<Size>) -> Result<Vec<Target>> {
    ensure!(sizes.len() == axes.len(), "there must be one size for each axis");
    let policies = [
        ("stretch", None),
        ("not_larger", Some(f64::min as fn(_, _) -> _)),
        ("not_smaller", Some(f64::max)),
    ];
    let Some(choose) = call.choice("keep_aspect_ratio_policy", &policies)? else {
        return Ok(sizes.into_iter().map(|length| (length, None)).collect());
    };
    let shape = call.node(call.operand(0)?).shape.clone();
    let old = Vec::from_iter(axes.iter().map(|&axis| call.guards.fix(&shape[axis]) as f64));
    let ratios = sizes.iter().zip(&old).map(|(new, old)| call.guards.fix(new) as f64 / old);
    let scale = ratios.reduce(choose).ok_or_else(|| Error::invalid("there are no sizes"))?;
    Ok(old.iter().map(|old| (((old * scale).round() as i64).into(), Some(scale))).collect())
}

fn alignments(call: &mut Call, count: usize) -> Result<Vec<Alignment>> {
    let modes = [
        ("half_pixel", Some(Alignment::Centres)),
        ("half_pixel_symmetric", Some(Alignment::CentresSymmetric)),
        ("pytorch_half_pixel", Some(Alignment::CentresOrStart)),
        ("align_corners", Some(Alignment::Corners)),
        ("asymmetric", Some(Alignment::Start)),
        ("tf_half_pixel_for_nn", Some(Alignment::CentresFromEdge)),
        ("tf_crop_and_resize", None),
    ];
    if let Some(alignment) = call.choice("coordinate_transformation_mode", &modes)? {
        return Ok(vec![alignment; count]);
    }
    let (bounds, outside) = (call.known_floats(1)?, call.float("extrapolation_value", 0.0)?);
    ensure!(bounds.len() == 2 * count, "the region needs a start and an end for each axis");
    let region =
        |axis| Alignment::Region { start: bounds[axis], end: bounds[axis + count], outside };
    Ok((0..count).map(region).collect())
}
