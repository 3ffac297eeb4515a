//! Views, pieces and borders.

use seamweld_graph::{Border, DType, Elementwise, Result, Size, Value, ensure};

use super::Passed::{Int, Own};
use super::like;
use crate::call::Call;
use crate::operators::Rule::{Many, One};
use crate::operators::{DEFAULT, Row, layout, only_if};

pub(super) const ROWS: &[Row] = &[
    ("broadcast_to", DEFAULT, Many(|call| like(call, "expand", &[Own(0), Own(1)]))),
    ("reshape", DEFAULT, Many(|call| like(call, "view", &[Own(0), Own(1)]))),
    ("flatten", &["using_ints"], One(flatten)),
    ("unflatten", &["int"], One(unflatten)),
    ("transpose", &["int"], One(transpose)),
    ("t", DEFAULT, One(|call| reversed(call, call.tensor(0)?))),
    ("stack", DEFAULT, One(stack)),
    (
        "expand_as",
        DEFAULT,
        One(|call| call.graph.broadcast(call.tensor(0)?, &call.shape(call.tensor(1)?))),
    ),
    (
        "view_as",
        DEFAULT,
        One(|call| call.graph.reshape(call.tensor(0)?, &call.shape(call.tensor(1)?))),
    ),
    ("movedim", &["int"], One(move_axis)),
    ("narrow", DEFAULT, One(narrow)),
    ("split", &["sizes"], Many(|call| like(call, "split_with_sizes", &[Own(0), Own(1), Own(2)]))),
    ("split", &["Tensor"], Many(|call| pieces(call, call.size(1)?))),
    ("chunk", DEFAULT, Many(chunk)),
    ("unbind", &["int"], Many(unbind)),
    ("pad", DEFAULT, Many(pad)),
    ("tril", DEFAULT, One(|call| triangle(call, false))),
    ("triu", DEFAULT, One(|call| triangle(call, true))),
    ("roll", DEFAULT, One(roll)),
    ("repeat_interleave", &["self_int"], One(repeat_each)),
    ("one_hot", DEFAULT, One(one_hot)),
];

fn flatten(call: &mut Call) -> Result<Value> {
    let (x, first) = call.along(1)?;
    let last = call.axis(2, call.graph.rank(x))?;
    only_if(first <= last, "its axes are out of order")?;
    call.graph.flatten(x, first..last + 1)
}

fn unflatten(call: &mut Call) -> Result<Value> {
    let ((x, axis), mut lengths) = (call.along(1)?, call.sizes(2)?);
    let known: Size = lengths.iter().filter(|length| !length.is(-1)).product();
    let rest = call.graph.length(x, axis)?.floor_div(known);
    lengths.iter_mut().filter(|length| length.is(-1)).for_each(|length| *length = rest.clone());
    call.graph.reshape_axes(x, axis..axis + 1, &lengths)
}

fn transpose(call: &mut Call) -> Result<Value> {
    let (x, first) = call.along(1)?;
    let second = call.axis(2, call.graph.rank(x))?;
    call.graph.transpose(x, first, second)
}

pub(super) fn reversed(call: &mut Call, x: Value) -> Result<Value> {
    call.graph.permute(x, &Vec::from_iter((0..call.graph.rank(x)).rev()))
}

fn stack(call: &mut Call) -> Result<Value> {
    let parts = Vec::from_iter(call.tensors(0)?.into_iter().flatten());
    let axis = call.axis(1, parts.first().map_or(0, |part| call.graph.rank(*part)) + 1)?;
    call.graph.stack(&parts, axis)
}

fn move_axis(call: &mut Call) -> Result<Value> {
    let (x, from) = call.along(1)?;
    let mut order = Vec::from_iter((0..call.graph.rank(x)).filter(|axis| *axis != from));
    order.insert(call.axis(2, call.graph.rank(x))?, from);
    call.graph.permute(x, &order)
}

fn narrow(call: &mut Call) -> Result<Value> {
    let ((x, axis), mut start) = (call.along(1)?, call.size(2)?);
    if call.graph.guards.less(&start, &Size::ZERO) {
        start = start + call.graph.length(x, axis)?;
    }
    call.graph.slice_axis(x, axis, start, call.size(3)?, 1)
}

/// The number of tensors in a list, which the instruction must have results for.
fn count(call: &mut Call, count: &Size) -> Result<i64> {
    let (count, most) = (call.graph.guards.fix(count), call.instruction.results.len());
    ensure!(count <= most as i64, "it makes {count} tensors, and the limit is {most}");
    Ok(count)
}

/// Pieces of `length` along the axis of the third argument. The last may be shorter.
fn pieces(call: &mut Call, length: Size) -> Result<Vec<Value>> {
    let (x, axis) = call.along(2)?;
    let whole = call.graph.length(x, axis)?;
    ensure!(call.graph.guards.less(&Size::ZERO, &length), "its pieces are empty");
    let others = count(call, &whole.ceil_div(&length))?.max(1) - 1;
    let mut lengths = vec![length.clone(); others as usize];
    lengths.push(whole - length * others);
    call.graph.split(x, axis, &lengths)
}

fn chunk(call: &mut Call) -> Result<Vec<Value>> {
    let ((x, axis), count) = (call.along(2)?, call.int(1)?);
    ensure!(count > 0, "it asks for {count} chunks");
    pieces(call, call.graph.length(x, axis)?.ceil_div(count))
}

fn unbind(call: &mut Call) -> Result<Vec<Value>> {
    let (x, axis) = call.along(1)?;
    let count = count(call, &call.graph.length(x, axis)?)?;
    (0..count).map(|position| call.graph.at(x, axis, position)).collect()
}

fn pad(call: &mut Call) -> Result<Vec<Value>> {
    let border = match call.text(2) {
        Some("reflect") => Border::Reflect,
        Some("replicate") => Border::Edge,
        Some("circular") => Border::Wrap,
        mode => {
            only_if(mode == Some("constant"), "its mode is not known")?;
            let fill = if call.has(3) { Own(3) } else { Int(0) };
            return like(call, "constant_pad_nd", &[Own(0), Own(1), fill]);
        }
    };
    Ok(vec![layout::pad(call, border)?])
}

fn triangle(call: &mut Call, is_upper: bool) -> Result<Value> {
    let diagonal = call.operand(1, DType::I64)?;
    call.graph.triangle(call.tensor(0)?, diagonal, is_upper)
}

/// Without axes, it rolls the elements in their order.
fn roll(call: &mut Call) -> Result<Value> {
    let (x, shifts) = (call.tensor(0)?, call.sizes(1)?);
    let (shape, mut axes) = (call.shape(x), call.axes(2, call.graph.rank(x))?);
    let mut rolled = x;
    if axes.is_empty() {
        (rolled, axes) = (call.graph.flatten(x, 0..shape.len())?, vec![0]);
    }
    ensure!(axes.len() == shifts.len(), "it has {} shifts for {} axes", shifts.len(), axes.len());
    for (axis, shift) in axes.into_iter().zip(shifts) {
        let length = call.graph.length(rolled, axis)?;
        let moved = &shift - shift.floor_div(length.maximum(1)) * &length;
        let parts = call.graph.split(rolled, axis, &[length - &moved, moved])?;
        rolled = call.graph.concat(&[parts[1], parts[0]], axis)?;
    }
    call.graph.reshape(rolled, &shape)
}

fn repeat_each(call: &mut Call) -> Result<Value> {
    let x = call.tensor(0)?;
    let (x, axis) = if call.has(2) {
        call.along(2)?
    } else {
        (call.graph.flatten(x, 0..call.graph.rank(x))?, 0)
    };
    call.graph.repeat_each(x, axis, &call.size(1)?)
}

fn one_hot(call: &mut Call) -> Result<Value> {
    let (labels, classes) = (call.operand(0, DType::I64)?, call.size(1)?);
    only_if(!classes.is(-1), "its number of classes depends on the labels")?;
    let labels = call.graph.unsqueeze(labels, &[call.graph.rank(labels)])?;
    let classes = call.graph.iota(classes)?;
    call.graph.build(labels.equals(classes))
}
