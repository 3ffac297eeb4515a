//! Views, copies, joins and new tensors. Here a tensor is only its values: strides are the caller's affair.

use seamweld_graph::{Border, Coordinate, DType, Elementwise, Literal, Result, Size, Value};

use super::Rule::{Many, One};
use super::{DEFAULT, Row, only_if};
use crate::call::Call;
use crate::program::Argument;

pub(super) const ROWS: &[Row] = &[
    ("alias", DEFAULT, One(same)),
    ("detach", DEFAULT, One(same)),
    ("clone", DEFAULT, One(same)),
    ("lift_fresh_copy", DEFAULT, One(same)),
    ("_to_copy", DEFAULT, One(convert)),
    ("convert_element_type", DEFAULT, One(same)),
    (
        "copy",
        DEFAULT,
        One(|call| call.graph.broadcast(call.tensor(1)?, &call.shape(call.tensor(0)?))),
    ),
    ("view", DEFAULT, One(reshape)),
    ("_unsafe_view", DEFAULT, One(reshape)),
    ("view", &["dtype"], One(|call| call.graph.bitcast(call.tensor(0)?, call.dtype()))),
    ("permute", DEFAULT, One(permute)),
    ("expand", DEFAULT, One(expand)),
    ("squeeze", &["default", "dim", "dims"], One(squeeze)),
    ("unsqueeze", DEFAULT, One(unsqueeze)),
    (
        "select",
        &["int"],
        One(|call| call.along(1).and_then(|(x, axis)| call.graph.at(x, axis, call.size(2)?))),
    ),
    ("slice", &["Tensor"], One(|call| slice(call, call.tensor(0)?, 1))),
    (
        "split_with_sizes",
        DEFAULT,
        Many(|call| call.along(2).and_then(|(x, axis)| call.graph.split(x, axis, &call.sizes(1)?))),
    ),
    ("diagonal", DEFAULT, One(diagonal)),
    ("unfold", DEFAULT, One(unfold)),
    ("as_strided", DEFAULT, One(strided)),
    ("flip", DEFAULT, One(flip)),
    ("repeat", DEFAULT, One(repeat)),
    ("cat", DEFAULT, One(concatenate)),
    ("constant_pad_nd", DEFAULT, One(pad_with_value)),
    ("reflection_pad1d", DEFAULT, One(|call| pad(call, Border::Reflect))),
    ("reflection_pad2d", DEFAULT, One(|call| pad(call, Border::Reflect))),
    ("reflection_pad3d", DEFAULT, One(|call| pad(call, Border::Reflect))),
    ("replication_pad1d", DEFAULT, One(|call| pad(call, Border::Edge))),
    ("replication_pad2d", DEFAULT, One(|call| pad(call, Border::Edge))),
    ("replication_pad3d", DEFAULT, One(|call| pad(call, Border::Edge))),
    ("reflection_pad1d_backward", DEFAULT, One(|call| pad_backward(call, Border::Reflect))),
    ("reflection_pad2d_backward", DEFAULT, One(|call| pad_backward(call, Border::Reflect))),
    ("reflection_pad3d_backward", DEFAULT, One(|call| pad_backward(call, Border::Reflect))),
    ("replication_pad1d_backward", DEFAULT, One(|call| pad_backward(call, Border::Edge))),
    ("replication_pad2d_backward", DEFAULT, One(|call| pad_backward(call, Border::Edge))),
    ("replication_pad3d_backward", DEFAULT, One(|call| pad_backward(call, Border::Edge))),
    ("slice_scatter", DEFAULT, One(replace_slice)),
    ("select_scatter", DEFAULT, One(replace_position)),
    ("diagonal_scatter", DEFAULT, One(replace_diagonal)),
    ("full", DEFAULT, One(|call| full(call, &call.sizes(0)?))),
    ("full_like", DEFAULT, One(|call| full(call, &call.shape(call.tensor(0)?)))),
    ("scalar_tensor", DEFAULT, One(|call| call.operand(0, call.dtype()))),
    ("empty", &["memory_format"], One(empty)),
    ("empty_strided", DEFAULT, One(empty)),
    ("empty_permuted", DEFAULT, One(empty)),
    ("arange", &["start_step"], One(range)),
];

fn same(call: &mut Call) -> Result<Value> {
    call.tensor(0)
}

/// A float that does not fit an integer type has no defined result. For the device "cpu" it gets the one of x86's
/// instructions: the lowest wide integer, which then wraps.
fn convert(call: &mut Call) -> Result<Value> {
    let (x, dtype) = (call.tensor(0)?, call.dtype());
    if !call.graph.dtype(x).is_float() || !dtype.is_integer() {
        return Ok(x);
    }
    let (wide, lowest) = match dtype {
        DType::I64 | DType::U8 => (DType::I64, i64::MIN),
        _ => (DType::I32, i32::MIN.into()),
    };
    let x = call.graph.widen(x)?;
    let fits = x.less(-(lowest as f64));
    let is_cpu = call.text(3) == Some("cpu");
    call.graph.build(if is_cpu { fits.select(x.cast(wide), lowest) } else { x.cast(wide) })
}

/// Strides and the offset count the first argument's elements in row-major order.
fn strided(call: &mut Call) -> Result<Value> {
    let (x, shape, strides) = (call.tensor(0)?, call.sizes(1)?, call.ints(2)?);
    let offset = if call.has(3) { call.size(3)? } else { Size::ZERO };
    let moves = |(axis, step): &(usize, i64)| {
        *step != 0 && shape.get(*axis).is_none_or(|length| !length.is(1))
    };
    let terms = strides.into_iter().enumerate().filter(moves).collect();
    let flat = call.graph.flatten(x, 0..call.graph.rank(x))?;
    call.graph.view(flat, vec![Coordinate { offset, terms }], &shape)
}

fn reshape(call: &mut Call) -> Result<Value> {
    let (x, mut shape) = (call.tensor(0)?, call.sizes(1)?);
    if let Some(open) = shape.iter().position(|length| length.is(-1)) {
        let (total, known) =
            (call.graph.shape(x).iter().product::<Size>(), -shape.iter().product::<Size>());
        shape[open] = total.exact_div(&known).unwrap_or_else(|| total.floor_div(known));
    }
    call.graph.reshape(x, &shape)
}

fn permute(call: &mut Call) -> Result<Value> {
    let x = call.tensor(0)?;
    let order = call.axes(1, call.graph.rank(x))?;
    call.graph.permute(x, &order)
}

fn expand(call: &mut Call) -> Result<Value> {
    let (x, mut shape) = (call.tensor(0)?, call.sizes(1)?);
    for (length, own) in shape
        .iter_mut()
        .rev()
        .zip(call.graph.shape(x).iter().rev())
        .filter(|(length, _)| length.is(-1))
    {
        *length = own.clone();
    }
    call.graph.broadcast(x, &shape)
}

fn squeeze(call: &mut Call) -> Result<Value> {
    let (x, shape) = call.tensor(0).map(|x| (x, call.shape(x)))?;
    let mut axes =
        if call.has(1) { call.axes(1, shape.len())? } else { (0..shape.len()).collect() };
    axes.retain(|axis| call.graph.guards.equal(&shape[*axis], &Size::ONE));
    call.graph.squeeze(x, &axes)
}

fn unsqueeze(call: &mut Call) -> Result<Value> {
    let x = call.tensor(0)?;
    let axis = call.axis(1, call.graph.rank(x) + 1)?;
    call.graph.unsqueeze(x, &[axis])
}

/// The axis, start, end and step of a slice of `x`, from the arguments at `first` on.
fn bounds(call: &mut Call, x: Value, first: usize) -> Result<(usize, Size, Size, i64)> {
    let axis = call.axis(first, call.graph.rank(x))?;
    let start = if call.has(first + 1) { call.size(first + 1)? } else { Size::ZERO };
    let end = call
        .size(first + 2)
        .ok()
        .filter(|end| !end.is(i64::MAX))
        .map_or_else(|| call.graph.length(x, axis), Ok)?;
    Ok((axis, start, end, call.int(first + 3)?))
}

fn slice(call: &mut Call, x: Value, first: usize) -> Result<Value> {
    let (axis, start, end, step) = bounds(call, x, first)?;
    call.graph.slice(x, axis, &start, &end, step)
}

fn replace_slice(call: &mut Call) -> Result<Value> {
    let (base, part) = (call.tensor(0)?, call.operand(1, call.dtype())?);
    let (axis, start, end, step) = bounds(call, base, 2)?;
    let length = call.graph.length(base, axis)?;
    if step != 1 {
        let positions = call.graph.positions(length, axis, call.graph.rank(base))?;
        let positions = call.graph.slice(positions, axis, &start, &end, step)?;
        let positions = call.graph.broadcast(positions, &call.shape(part))?;
        return call.graph.put_along(base, axis, positions, part, None);
    }
    let before = call.graph.slice(base, axis, &Size::ZERO, &start, 1)?;
    let resume = call.graph.length(before, axis)? + call.graph.length(part, axis)?;
    let after = call.graph.slice(base, axis, &resume, &length, 1)?;
    let joined = call.graph.concat(&[before, part, after], axis)?;
    call.graph.conform(joined, &call.shape(base))
}

fn replace_position(call: &mut Call) -> Result<Value> {
    let ((base, axis), part) = (call.along(2)?, call.operand(1, call.dtype())?);
    let (length, mut position) = (call.graph.length(base, axis)?, call.size(3)?);
    if call.graph.guards.less(&position, &Size::ZERO) {
        position = position + &length;
    }
    let (positions, part) = (
        call.graph.positions(length, axis, call.graph.rank(base))?,
        call.graph.unsqueeze(part, &[axis])?,
    );
    call.graph.build(positions.equals(position).select(part, base))
}

fn replace_diagonal(call: &mut Call) -> Result<Value> {
    let (base, part, offset) = (call.tensor(0)?, call.operand(1, call.dtype())?, call.int(2)?);
    let shape = call.shape(base);
    let (down, across) = (call.axis(3, shape.len())?, call.axis(4, shape.len())?);
    // The diagonal starts in the first row, or else in the first column.
    let (along, graph) = (if offset < 0 { across } else { down }, &mut *call.graph);
    let others = (0..shape.len()).filter(|axis| ![down, across].contains(axis));
    let part = graph.place(part, &Vec::from_iter(others.chain([along])), shape.len())?;
    let (missing, zero) =
        (&shape[along] - graph.length(part, along)?, Literal::from_i64(graph.dtype(part), 0));
    let part = graph.border_axis(part, along, [Size::ZERO, missing], Border::Fill(zero))?;
    let [row, column] = [down, across].map(|axis| graph.positions(&shape[axis], axis, shape.len()));
    graph.build((column? - row?).equals(offset).select(part, base))
}

fn diagonal(call: &mut Call) -> Result<Value> {
    let (x, offset) = (call.tensor(0)?, call.int(1)?);
    let lengths = call.shape(x);
    let (row, column) = (call.axis(2, lengths.len())?, call.axis(3, lengths.len())?);
    let kept: Vec<_> = (0..lengths.len()).filter(|axis| ![row, column].contains(axis)).collect();
    let (down, right) = ((-offset).max(0), offset.max(0));
    let length = (&lengths[row] - down).minimum(&lengths[column] - right).maximum(0);
    let coordinate = |axis: usize| match kept.binary_search(&axis) {
        Ok(own) => Coordinate::axis(own),
        Err(_) => Coordinate {
            offset: if axis == row { down } else { right }.into(),
            ..Coordinate::axis(kept.len())
        },
    };
    let shape: Vec<_> = kept.iter().map(|axis| lengths[*axis].clone()).chain([length]).collect();
    call.graph.view(x, (0..lengths.len()).map(coordinate).collect(), &shape)
}

fn unfold(call: &mut Call) -> Result<Value> {
    let ((x, axis), window, step) = (call.along(1)?, call.size(2)?, call.int(3)?);
    only_if(x == call.tensor(0)?, "the tensor has no axes")?;
    let mut shape = call.shape(x);
    let mut coordinates: Vec<_> = (0..shape.len()).map(Coordinate::axis).collect();
    coordinates[axis].terms = vec![(axis, step), (shape.len(), 1)];
    shape[axis] = (&shape[axis] - &window).floor_div(step) + 1;
    shape.push(window);
    call.graph.view(x, coordinates, &shape)
}

fn flip(call: &mut Call) -> Result<Value> {
    let x = call.tensor(0)?;
    call.axes(1, call.graph.rank(x))?.into_iter().try_fold(x, |x, axis| call.graph.flip(x, axis))
}

fn repeat(call: &mut Call) -> Result<Value> {
    let (x, counts) = (call.tensor(0)?, call.sizes(1)?);
    let x = call
        .graph
        .unsqueeze(x, &(0..counts.len().saturating_sub(call.graph.rank(x))).collect::<Vec<_>>())?;
    counts.iter().enumerate().try_fold(x, |x, (axis, count)| call.graph.tile(x, axis, count))
}

fn concatenate(call: &mut Call) -> Result<Value> {
    let parts: Vec<_> = call.tensors(0)?.into_iter().flatten().collect();
    let rank = parts.iter().map(|part| call.graph.rank(*part)).max().unwrap_or(0);
    let axis = call.axis(1, rank)?;
    // An empty list of numbers may stand among tensors of any rank.
    let parts: Vec<_> = parts.into_iter().filter(|part| call.graph.rank(*part) == rank).collect();
    let parts =
        parts.into_iter().map(|part| call.cast(part, call.dtype())).collect::<Result<Vec<_>>>()?;
    call.graph.concat(&parts, axis)
}

fn pad_with_value(call: &mut Call) -> Result<Value> {
    let fill = match call.argument(2) {
        Argument::Int(_) => Literal::from_i64(call.dtype(), call.int(2)?),
        _ => Literal::from_f64(call.dtype(), call.number(2)?),
    };
    pad(call, Border::Fill(fill))
}

pub(super) fn pad(call: &mut Call, border: Border) -> Result<Value> {
    let widths = widths(call, 1, border)?;
    call.graph.border(call.tensor(0)?, &widths, border)
}

fn pad_backward(call: &mut Call, border: Border) -> Result<Value> {
    let (gradient, widths) = (call.operand(0, call.dtype().working())?, widths(call, 2, border)?);
    let mut padded =
        widths.into_iter().enumerate().filter(|(_, pair)| !pair.iter().all(|own| own.is(0)));
    padded.try_fold(gradient, |gradient, (axis, pair)| {
        call.graph.border_gradient(gradient, axis, pair, border)
    })
}

/// The border's widths for each axis. They come in pairs, from the last axis backwards.
fn widths(call: &mut Call, position: usize, border: Border) -> Result<Vec<[Size; 2]>> {
    let sizes = call.sizes(position)?;
    let is_cropped = sizes.iter().any(|width| call.graph.guards.less(width, &Size::ZERO));
    only_if(
        matches!(border, Border::Fill(_)) || !is_cropped,
        "it crops what it reflects or repeats",
    )?;
    let mut widths = vec![[Size::ZERO; 2]; call.graph.rank(call.tensor(0)?)];
    widths
        .iter_mut()
        .rev()
        .zip(sizes.chunks_exact(2))
        .for_each(|(widths, pair)| widths.clone_from_slice(pair));
    Ok(widths)
}

fn full(call: &mut Call, shape: &[Size]) -> Result<Value> {
    let fill = call.operand(1, call.dtype())?;
    call.graph.broadcast(fill, shape)
}

fn empty(call: &mut Call) -> Result<Value> {
    call.graph.full(&call.sizes(0)?, Literal::from_i64(call.dtype(), 0))
}

fn range(call: &mut Call) -> Result<Value> {
    if let (Ok(start), Ok(end), Ok(_)) = (call.size(0), call.size(1), call.size(2)) {
        let step = call.int(2)?;
        let positions = call.graph.iota(((end - &start) * step.signum()).ceil_div(step.abs()))?;
        return call.graph.build(if start.is(0) && step == 1 {
            positions.into()
        } else {
            positions * step + start
        });
    }
    only_if(call.dtype().is_float(), "its bounds are floats and its type is not")?;
    let (start, end, step) = (call.number(0)?, call.number(1)?, call.number(2)?);
    let positions = call.graph.iota(((end - start) / step).ceil() as i64)?;
    call.graph.build(positions.cast(DType::F64) * step + start)
}
