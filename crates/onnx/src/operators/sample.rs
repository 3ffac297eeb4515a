//! Operators that read an image at positions that come from data.

use seamweld_graph::{
    DType, Elementwise, Error, Filter, Formula, GridSampling, Literal, Outside, Result, Rounding,
    Size, Value, ensure,
};

use super::window::{explicit_windows, kernel_of};
use super::{Operator, one};
use crate::call::Call;

const DEFORMABLE: &str = "dilations group kernel_shape offset_group pads strides";
const GRID: &str = "align_corners mode=linear|bilinear|nearest|cubic|bicubic \
    padding_mode=zeros|border|reflection";
const REGIONS: &str = "coordinate_transformation_mode=half_pixel|output_half_pixel mode=avg \
    output_height output_width sampling_ratio spatial_scale";

pub(super) const OPERATORS: &[Operator] = &[
    one("AffineGrid", 2, "align_corners", affine_grid),
    one("DeformConv", 5, DEFORMABLE, deformable_convolution),
    one("GridSample", 2, GRID, grid_sample),
    one("RoiAlign", 3, REGIONS, align_regions),
];

fn affine_grid(call: &mut Call) -> Result<Value> {
    let (theta, shape, corners) =
        (call.operand(0)?, call.known_sizes(1)?, call.flag("align_corners", false)?);
    ensure!(matches!(shape.len(), 4 | 5), "the size must have 4 or 5 elements");
    let rank = shape.len();
    call.widened(theta, |graph, theta| {
        let matrices = graph.place(theta, &[0, rank - 1, rank], rank + 1)?;
        let mut grid = Formula::from(graph.at(matrices, rank, rank - 2)?);
        for (column, (axis, length)) in shape.iter().enumerate().skip(2).rev().enumerate() {
            let index = graph.positions(length, axis - 1, rank)?.cast(graph.dtype(theta));
            let unit = if corners {
                index * 2 / (length - 1).maximum(1)
            } else {
                (index * 2 + 1) / length
            };
            grid = grid + graph.at(matrices, rank, column)? * (unit - 1);
        }
        graph.build(grid)
    })
}

fn grid_sample(call: &mut Call) -> Result<Value> {
    let ([x, grid], corners) = (call.operands()?, call.flag("align_corners", false)?);
    let cubic = Filter::Cubic(-0.75);
    let filters = [
        ("linear", Filter::Linear),
        ("bilinear", Filter::Linear),
        ("nearest", Filter::Nearest(Rounding::HalfEven)),
        ("cubic", cubic),
        ("bicubic", cubic),
    ];
    let mirror = if corners { Outside::MirrorAtCentres } else { Outside::MirrorAtEdges };
    let paddings = [("zeros", Outside::Zero), ("border", Outside::Edge), ("reflection", mirror)];
    let (filter, outside) =
        (call.choice("mode", &filters)?, call.choice("padding_mode", &paddings)?);
    call.sample_grid(x, grid, GridSampling { filter, outside, aligns_corners: corners })
}

fn deformable_convolution(call: &mut Call) -> Result<Value> {
    let ([x, weights, offsets], dtype) = (call.operands()?, call.dtype(call.operand(0)?));
    let kernel = kernel_of(call, weights)?;
    let (windows, count) = (explicit_windows(call, &kernel)?, kernel.len());
    ensure!(call.rank(x) == count + 2 && call.rank(offsets) == count + 2, "the ranks must agree");
    let (sets, groups) = (Size::from(call.int("offset_group", 1)?), call.int("group", 1)?);
    // Samples are [batch, offset groups, their channels, kernel.., steps..].
    let rank = 3 + 2 * count;
    let layout = Vec::from_iter(
        [sets.clone(), Size::ONE].into_iter().chain(kernel.iter().map(|&size| size.into())),
    );
    let offsets = call.widen(offsets)?;
    let offsets = call.reshape_axes(offsets, 1..2, &[&layout[..], &[count.into()]].concat())?;
    let mut positions = Vec::new();
    for (axis, window) in windows.iter().enumerate() {
        let offset = call.at(offsets, 3 + count, axis)?;
        let steps = call.length(offset, 3 + count + axis)?;
        let start =
            call.positions(steps, 3 + count + axis, rank)? * window.stride - &window.padding[0];
        let regular = start + call.positions(window.size, 3 + axis, rank)? * window.dilation;
        let position = regular.cast(call.dtype(offset)) + offset;
        positions.push(call.build(position)?);
    }
    let x = call.widen(x).and_then(|x| call.unflatten(x, 1, sets))?;
    let mut samples = call.sample(x, &positions, Filter::Linear, Outside::Zero)?;
    if let Some(mask) = call.optional(4)? {
        let mask = call.widen(mask).and_then(|mask| call.reshape_axes(mask, 1..2, &layout))?;
        samples = call.build(samples * mask)?;
    }
    let samples =
        call.flatten(samples, 1..3 + count).and_then(|all| call.unflatten(all, 1, groups))?;
    let weights = call.widen(weights).and_then(|weights| call.flatten(weights, 1..2 + count))?;
    let weights = call.unflatten(weights, 0, groups)?;
    let result = call.einsum("ngd...,god->ngo...", &[samples, weights])?;
    let result = call.flatten(result, 1..3)?;
    let bias = call.optional(3)?.map(|bias| call.per_channel(bias, result)).transpose()?;
    call.affine(result, None, bias, dtype)
}

fn align_regions(call: &mut Call) -> Result<Value> {
    let ([x, regions, images], ratio) = (call.operands()?, call.int("sampling_ratio", 0)?);

    if ratio <= 0 {
        return Err(Error::unsupported(
            "a sampling ratio that depends on the regions is not supported",
        ));
    }
    let modes = [("half_pixel", true), ("output_half_pixel", false)];
    let centred = call.opset() >= 16 && call.choice("coordinate_transformation_mode", &modes)?;
    let (scale, bins) = (
        call.float("spatial_scale", 1.0)?,
        [call.int("output_height", 1)?, call.int("output_width", 1)?],
    );
    ensure!(
        call.rank(x) == 4 && call.rank(images) == 1,
        "the input must have rank 4, and the indices rank 1"
    );
    call.widened(x, |graph, x| {
        // Samples are [regions, channels, rows, columns, and the rows and columns in a bin].
        let (real, regions) = (graph.dtype(x), graph.place(regions, &[0, 6], 7)?);
        let (mut positions, mut near) =
            (Vec::new(), Formula::from(graph.literal(Literal::from_i64(DType::Bool, 1))?));
        for (axis, bins) in bins.into_iter().enumerate() {
            let [start, end] = [1, 3].map(|column| graph.at(regions, 6, column - axis));
            let [start, end] = [start?, end?]
                .map(|bound| bound.cast(real) * scale - if centred { 0.5 } else { 0.0 });
            let extent =
                if centred { end - start.clone() } else { (end - start.clone()).maximum(1) };
            let within = (graph.positions(ratio, 4 + axis, 6)?.cast(real) + 0.5) / ratio;
            let bin = graph.positions(bins, 2 + axis, 6)?.cast(real);
            let position = graph.build(start + (bin + within) * (extent / bins))?;
            near = near & !position.less(-1) & position.at_most(graph.length(x, 2 + axis)?);
            positions.push(position);
        }
        let chosen = graph.take(x, 0, images)?;
        let samples = graph.sample(chosen, &positions, Filter::Linear, Outside::Edge)?;
        graph.mean(near.select(samples, 0), &[4, 5])
    })
}
