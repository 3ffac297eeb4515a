//! Operators that rearrange, cut, join and pad.

use seamweld_graph::{Border, DType, Elementwise, Error, Literal, Result, Size, Value, ensure};

use super::{MANY, Operator, one, several};
use crate::call::{Call, missing};

pub(super) const OPERATORS: &[Operator] = &[
    one("CenterCropPad", 2, "axes", center_crop_pad),
    one("Concat", MANY, "axis", concat),
    one("DepthToSpace", 1, "blocksize mode=DCR|CRD", depth_to_space),
    one("Expand", 2, "", expand),
    one("Flatten", 1, "axis", flatten),
    one("Pad", 4, "mode=constant|edge|reflect|wrap pads value", pad),
    one("Reshape", 2, "allowzero", reshape),
    one("Slice", 5, "starts ends axes", slice),
    one("SpaceToDepth", 1, "blocksize mode=DCR|CRD", space_to_depth),
    several("Split", 2, "axis split num_outputs", split),
    one("Squeeze", 2, "axes", squeeze),
    one("Tile", 2, "", tile),
    one("Transpose", 1, "perm", transpose),
    one("Trilu", 2, "upper", triangle),
    one("Unsqueeze", 2, "axes", unsqueeze),
];

fn concat(call: &mut Call) -> Result<Value> {
    let parts = call.all_operands()?;
    let axis = call.axis(call.required_int("axis")?, parts[0])?;
    call.concat(&parts, axis)
}

fn expand(call: &mut Call) -> Result<Value> {
    let (x, wanted) = (call.operand(0)?, call.known_sizes(1)?);
    let own = call.node(x).shape.clone();
    call.broadcast_shapes(&own, &wanted).and_then(|shape| call.broadcast(x, &shape))
}

fn flatten(call: &mut Call) -> Result<Value> {
    let x = call.operand(0)?;
    let rank = call.rank(x);
    let axis = if call.int("axis", 1)? == rank as i64 { rank } else { call.axis(1, x)? };
    let (rows, columns) = call.shape(x).split_at(axis);
    let shape = [rows.iter().product(), columns.iter().product()];
    call.reshape(x, &shape)
}

fn reshape(call: &mut Call) -> Result<Value> {
    let (x, mut shape) = (call.operand(0)?, call.known_sizes(1)?);
    let (own, zero_copies) = (call.node(x).shape.clone(), !call.flag("allowzero", false)?);
    let mut inferred = None;
    for (axis, length) in shape.iter_mut().enumerate() {
        if call.guards.less(length, &Size::ZERO) {
            let valid = call.guards.fix(length) == -1 && inferred.replace(axis).is_none();
            ensure!(valid, "only one size of a new shape can be negative, and it must be -1");
            *length = Size::ONE;
        } else if zero_copies
            && own.get(axis) != Some(length)
            && !call.guards.less(&Size::ZERO, length)
        {
            *length = call.length(x, axis)?;
        }
    }
    if let Some(axis) = inferred {
        let (all, others): (Size, Size) = (own.iter().product(), shape.iter().product());
        shape[axis] = all.exact_div(&others).unwrap_or_else(|| all.floor_div(&others));
    }
    call.reshape(x, &shape)
}

fn slice(call: &mut Call) -> Result<Value> {
    let mut x = call.operand(0)?;
    let rank = call.rank(x);
    let starts = call.list("starts", 1)?.ok_or_else(|| missing("starts"))?;
    let ends = call.list("ends", 2)?.ok_or_else(|| missing("ends"))?;
    let axes = call.axes(3, rank)?.unwrap_or_else(|| (0..starts.len()).collect());
    let steps = call.list("steps", 4)?.unwrap_or_else(|| vec![Size::ONE; starts.len()]);
    let alike = [ends.len(), axes.len(), steps.len()] == [starts.len(); 3];
    ensure!(alike, "starts, ends, axes and steps must be equally long");
    for (position, &axis) in axes.iter().enumerate() {
        let (mut start, step) = (starts[position].clone(), call.guards.fix(&steps[position]));
        // Unlike Python, the standard moves a backward start that is before the axis onto it.
        let first = -call.length(x, axis)?;
        if step < 0 && call.guards.less(&start, &first) {
            start = Size::ZERO;
        }
        // Converters write the largest integer for "to the end", whichever way the slice runs.
        let open =
            step < 0 && [i64::MAX, i32::MAX.into()].iter().any(|&end| ends[position].is(end));
        let end = if open { i64::MIN.into() } else { ends[position].clone() };
        x = call.slice(x, axis, &start, &end, step)?;
    }
    Ok(x)
}

fn split(call: &mut Call) -> Result<Vec<Value>> {
    let (x, count) = (call.operand(0)?, call.output_count());
    let axis = call.axis(0, x)?;
    let whole = call.length(x, axis)?;
    let lengths =
        call.list("split", 1)?.filter(|lengths| !lengths.is_empty()).unwrap_or_else(|| {
            let each = whole.ceil_div(count);
            let mut lengths = vec![each.clone(); count.saturating_sub(1)];
            lengths.push(whole - each * lengths.len() as i64);
            lengths
        });
    let declared = call.int("num_outputs", count as i64)?;
    let agree = lengths.len() == count && declared == count as i64;
    ensure!(agree, "the number of pieces is not that of the {count} outputs");
    call.split(x, axis, &lengths)
}

fn squeeze(call: &mut Call) -> Result<Value> {
    let x = call.operand(0)?;
    let shape = call.node(x).shape.clone();
    let axes = match call.axes(1, shape.len())?.filter(|axes| !axes.is_empty()) {
        Some(axes) => axes,
        None => {
            (0..shape.len()).filter(|&axis| call.guards.equal(&shape[axis], &Size::ONE)).collect()
        }
    };
    call.squeeze(x, &axes)
}

fn unsqueeze(call: &mut Call) -> Result<Value> {
    let (x, list) = (call.operand(0)?, call.list("axes", 1)?.ok_or_else(|| missing("axes"))?);
    let rank = call.rank(x) + list.len();
    call.distinct_axes(&list, rank).and_then(|axes| call.unsqueeze(x, &axes))
}

fn tile(call: &mut Call) -> Result<Value> {
    let (x, counts) = (call.operand(0)?, call.known_sizes(1)?);
    ensure!(counts.len() == call.rank(x), "there must be one repeat count for each axis");
    counts.iter().enumerate().try_fold(x, |x, (axis, count)| call.tile(x, axis, count))
}

fn transpose(call: &mut Call) -> Result<Value> {
    let x = call.operand(0)?;
    let rank = call.rank(x);
    let order = match call.ints("perm")? {
        Some(order) => {
            call.distinct_axes(&Vec::from_iter(order.iter().map(|&axis| axis.into())), rank)?
        }
        None => (0..rank).rev().collect(),
    };
    call.permute(x, &order)
}

fn triangle(call: &mut Call) -> Result<Value> {
    let (x, upper) = (call.operand(0)?, call.flag("upper", true)?);
    let diagonal = call.scalar(1)?.map_or_else(|| call.size(0), Ok)?;
    call.triangle(x, diagonal, upper)
}

fn pad(call: &mut Call) -> Result<Value> {
    let x = call.operand(0)?;
    let (rank, dtype) = (call.rank(x), call.dtype(x));
    let pads = call.list("pads", 1)?.ok_or_else(|| missing("pads"))?;
    let axes = call.axes(3, rank)?.unwrap_or_else(|| (0..rank).collect());
    ensure!(
        pads.len() == 2 * axes.len(),
        "{} axes need two pads each, not {} in all",
        axes.len(),
        pads.len()
    );
    let mut widths = vec![<[Size; 2]>::default(); rank];
    for (position, &axis) in axes.iter().enumerate() {
        widths[axis] = [pads[position].clone(), pads[position + axes.len()].clone()];
    }
    let fill = Border::Fill(Literal::from_f64(dtype, call.float("value", 0.0)?));
    let modes = [
        ("constant", fill),
        ("edge", Border::Edge),
        ("reflect", Border::Reflect),
        ("wrap", Border::Wrap),
    ];
    let border = call.choice("mode", &modes)?;
    // Exporters write an empty tensor for "the default".
    let value = call
        .optional(2)?
        .filter(|&value| border == fill && !call.shape(value).contains(&Size::ZERO));
    let Some(value) = value else { return call.border(x, &widths, border) };
    if let Some(literal) = call.as_literal(value) {
        return call.border(x, &widths, Border::Fill(literal));
    }
    let [yes, no] = [1, 0].map(|truth| Literal::from_i64(DType::Bool, truth));
    let shape = call.node(x).shape.clone();
    let inside =
        call.full(&shape, yes).and_then(|all| call.border(all, &widths, Border::Fill(no)))?;
    let padded = inside.select(call.border(x, &widths, fill)?, call.reshape(value, &[])?);
    call.build(padded)
}

fn center_crop_pad(call: &mut Call) -> Result<Value> {
    let (x, lengths) = (call.operand(0)?, call.known_sizes(1)?);
    let (rank, zero) = (call.rank(x), Literal::from_i64(call.dtype(x), 0));
    let axes = call.attribute_axes(rank)?.unwrap_or_else(|| (0..rank).collect());
    ensure!(lengths.len() == axes.len(), "there must be one length for each axis");
    let mut widths = vec![<[Size; 2]>::default(); rank];
    for (&axis, length) in axes.iter().zip(lengths) {
        let growth = length - call.length(x, axis)?;
        let crops = call.guards.less(&growth, &Size::ZERO);
        let before = if crops { growth.ceil_div(2) } else { growth.floor_div(2) };
        widths[axis] = [before.clone(), growth - before];
    }
    call.border(x, &widths, Border::Fill(zero))
}

/// The image and its shape, the block size, and whether a block's channels come before its place.
fn blocks(call: &Call) -> Result<(Value, [Size; 4], i64, bool)> {
    let (x, block) = (call.operand(0)?, call.required_int("blocksize")?);
    ensure!(block > 0, "the block size must be positive");
    let shape = call
        .shape(x)
        .to_vec()
        .try_into()
        .map_err(|_| Error::invalid("the input must have rank 4"))?;
    Ok((x, shape, block, call.choice("mode", &[("DCR", false), ("CRD", true)])?))
}

fn depth_to_space(call: &mut Call) -> Result<Value> {
    let (x, [batch, channels, height, width], block, channels_first) = blocks(call)?;
    let channels = channels.floor_div(block).floor_div(block);
    let mut depth = [block.into(), block.into(), channels.clone()];
    depth.rotate_right(channels_first.into());
    let order = if channels_first { [0, 1, 4, 2, 5, 3] } else { [0, 3, 4, 1, 5, 2] };
    let moved = call.reshape_axes(x, 1..2, &depth).and_then(|split| call.permute(split, &order))?;
    call.reshape(moved, &[batch, channels, height * block, width * block])
}

fn space_to_depth(call: &mut Call) -> Result<Value> {
    let (x, [_, _, height, width], block, channels_first) = blocks(call)?;
    let space = [height.floor_div(block), block.into(), width.floor_div(block), block.into()];
    let order = if channels_first { [0, 1, 3, 5, 2, 4] } else { [0, 3, 5, 1, 2, 4] };
    let moved = call.reshape_axes(x, 2..4, &space).and_then(|split| call.permute(split, &order))?;
    call.flatten(moved, 1..4)
}
