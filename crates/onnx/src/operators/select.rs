//! Operators that choose elements by their values. Most give results whose length depends on data.

use seamweld_graph::{
    Combiner, DType, Elementwise, Formula, Literal, Loop, Result, Size, Value, ensure,
};

use super::{Operator, one, several};
use crate::call::{Call, resolve_axis};

pub(super) const OPERATORS: &[Operator] = &[
    one("Compress", 2, "axis", compress),
    one("NonMaxSuppression", 5, "center_point_box", suppress),
    one("NonZero", 1, "", non_zero),
    several("TopK", 2, "axis k largest sorted", top),
    several("Unique", 1, "axis sorted", unique),
];

fn top(call: &mut Call) -> Result<Vec<Value>> {
    let x = call.operand(0)?;
    let count =
        call.optional_int("k")?.map_or_else(|| call.known_size(1), |count| Ok(count.into()))?;
    let (axis, is_descending) = (call.axis(-1, x)?, call.flag("largest", true)?);
    let positions = call.sort(x, axis, is_descending, count)?;
    Ok(vec![call.take_along(x, axis, positions)?, positions])
}

/// The positions of the true elements of a tensor, counted in row-major order.
fn true_positions(call: &mut Call, truths: Value) -> Result<Value> {
    let rank = call.rank(truths);
    let flat = call.flatten(truths, 0..rank)?;
    let count = call.count(flat)?;
    call.positions_of_true(flat, count)
}

/// For each axis of `shape`, where row-major `positions` lie along it.
fn unravel(call: &mut Call, mut positions: Value, shape: &[Size]) -> Result<Vec<Value>> {
    let mut coordinates = Vec::new();
    for length in shape.iter().skip(1).rev() {
        coordinates.insert(0, call.build(positions % length)?);
        positions = call.build(positions / length)?;
    }
    coordinates.insert(0, positions);
    Ok(coordinates)
}

fn non_zero(call: &mut Call) -> Result<Value> {
    let x = call.operand(0)?;
    let (shape, truths) = (call.node(x).shape.clone(), call.cast(x, DType::Bool)?);
    let positions = true_positions(call, truths)?;
    unravel(call, positions, &shape).and_then(|coordinates| call.stack(&coordinates, 0))
}

/// The first input and the axis to choose along. With no attribute, that is the one axis of the flattened input.
fn along(call: &mut Call) -> Result<(Value, usize)> {
    let x = call.operand(0)?;
    let rank = call.rank(x);
    match call.optional_int("axis")? {
        Some(axis) => Ok((x, resolve_axis(axis, rank)?)),
        None => Ok((call.flatten(x, 0..rank)?, 0)),
    }
}

fn compress(call: &mut Call) -> Result<Value> {
    let ((x, axis), condition) = (along(call)?, call.operand(1)?);
    let length = call.length(x, axis)?.minimum(call.length(condition, 0)?);
    let condition = call.slice_axis(condition, 0, Size::ZERO, length, 1)?;
    true_positions(call, condition).and_then(|positions| call.take(x, axis, positions))
}

fn unique(call: &mut Call) -> Result<Vec<Value>> {
    let (x, axis) = along(call)?;
    let (length, rank) = (call.length(x, axis)?, call.rank(x));
    let others = Vec::from_iter((0..rank).filter(|own| *own != axis).chain([axis]));
    let digits = call.permute(x, &others).and_then(|turned| call.flatten(turned, 0..rank - 1))?;
    let order = lexicographic_order(call, digits)?;
    let (place, sorted) = (call.iota(&length)?, call.take(digits, 1, order)?);
    let before =
        call.build((place - 1).maximum(0)).and_then(|before| call.take(sorted, 1, before))?;
    let differs =
        call.build(sorted.differs(before) & (sorted.equals(sorted) | before.equals(before)))?;
    let is_first = call
        .reduce(differs, Combiner::Max, &[0])
        .and_then(|any| call.build(any | place.equals(0)))?;
    let starts = true_positions(call, is_first)?;
    let (count, end) = (call.length(starts, 0)?, call.sizes(std::slice::from_ref(&length))?);
    let ends = call
        .concat(&[starts, end], 0)
        .and_then(|all| call.slice_axis(all, 0, Size::ONE, count.clone(), 1))?;
    let (mut firsts, mut counts) = (call.take(order, 0, starts)?, call.build(ends - starts)?);
    let runs =
        call.cast(is_first, DType::I64).and_then(|ones| call.scan(ones, Combiner::Sum, 0))?;
    let mut inverse =
        call.build(runs - 1).and_then(|runs| call.put_along(order, 0, order, runs, None))?;
    if !call.flag("sorted", true)? {
        let (order, numbers) = (call.sort(firsts, 0, false, count.clone())?, call.iota(count)?);
        (firsts, counts) = (call.take(firsts, 0, order)?, call.take(counts, 0, order)?);
        inverse = call
            .put_along(order, 0, order, numbers, None)
            .and_then(|new| call.take(new, 0, inverse))?;
    }
    Ok(vec![call.take(x, axis, firsts)?, firsts, inverse, counts])
}

/// The order of the columns of `digits`, by one stable sort for each row from the last to the first.
fn lexicographic_order(call: &mut Call, digits: Value) -> Result<Value> {
    let (rows, length) = (call.length(digits, 0)?, call.length(digits, 1)?);
    let order = call.iota(&length).and_then(|first| call.carry(first))?;
    let row = call.flip(digits, 0).and_then(|reversed| call.slice_of(reversed))?;
    let moves = call.take(row, 0, order).and_then(|keys| call.sort(keys, 0, false, length))?;
    let nexts = [call.take(order, 0, moves)?];
    Ok(call
        .repeat(rows, Loop { carries: &[order], slices: &[row], nexts: &nexts, stacked: &[] })?[0])
}

/// Each trip takes the best box that is left in every class of every image, and drops those that it overlaps.
fn suppress(call: &mut Call) -> Result<Value> {
    let [boxes, scores] = call.operands()?;
    ensure!(
        call.rank(boxes) == 3 && call.rank(scores) == 3,
        "the boxes and the scores must have rank 3"
    );
    let shape = call.node(scores).shape.clone();
    if shape.iter().any(|length| call.guards.equal(length, &Size::ZERO)) {
        return call.full(&[Size::ZERO, 3.into()], Literal::from_i64(DType::I64, 0));
    }
    let most = call.scalar(2)?.map_or(Formula::from(0).cast(DType::I64), Formula::from);
    let passes = call.scalar(4)?.map_or(scores.equals(scores), |least| least.less(scores));
    let unpicked = call.full(&shape, Literal::from_i64(DType::I64, i64::MAX))?;
    let first = [
        call.build(Formula::from(0).less(most.clone()))?,
        call.size(0)?,
        call.build(passes)?,
        unpicked,
    ];
    let carries = first.map(|first| call.carry(first)).into_iter().collect::<Result<Vec<_>>>()?;
    let [_, trip, is_left, ranks] = carries[..] else { unreachable!("there are four") };
    let contenders =
        call.build(is_left.select(scores.maximum(f64::from(f32::MIN)), f64::NEG_INFINITY))?;
    let best = call
        .arg_extreme(contenders, Combiner::Max, 2, false)
        .and_then(|best| call.unsqueeze(best, &[2]))?;
    let is_best =
        call.iota(&shape[2]).and_then(|boxes| call.build(boxes.equals(best) & is_left))?;
    let limit = call.scalar(3)?.map_or(Formula::from(0), Formula::from);
    let stays = is_left & !is_best & !limit.less(overlap(call, boxes, best)?);
    let stays = call.build(stays)?;
    let goes_on = call.reduce(stays, Combiner::Max, &[0, 1, 2])? & (trip + 1).less(most);
    let nexts =
        [call.build(goes_on)?, call.build(trip + 1)?, stays, call.select(is_best, trip, ranks)?];
    let ranks = call.repeat_while(shape[2].clone(), &carries, &nexts)?[3];
    let is_picked = call.build(ranks.less(&shape[2]))?;
    let picked = true_positions(call, is_picked)?;
    let ranks = call.flatten(ranks, 0..3).and_then(|flat| call.take(flat, 0, picked))?;
    let (keys, count) = (call.build(picked - picked % &shape[2] + ranks)?, call.length(picked, 0)?);
    let ordered = call.sort(keys, 0, false, count).and_then(|order| call.take(picked, 0, order))?;
    unravel(call, ordered, &shape).and_then(|coordinates| call.stack(&coordinates, 1))
}

/// The intersection over the union of each box and the `[images, classes, 1]` best of its class.
fn overlap(call: &mut Call, boxes: Value, best: Value) -> Result<Formula> {
    let (is_centred, best) = (call.flag("center_point_box", false)?, call.squeeze(best, &[2])?);
    let (mut common, mut areas) = (Formula::from(1), [Formula::from(1), Formula::from(1)]);
    for axis in 0..2 {
        let (first, second) = (call.at(boxes, 2, axis)?, call.at(boxes, 2, axis + 2)?);
        let bounds = match is_centred {
            true => [first - second / 2, first + second / 2],
            false => [first.minimum(second), first.maximum(second)],
        };
        let [low, high] = bounds.map(|bound| -> Result<_> {
            let all = call.build(bound)?;
            let chosen = call.take_along(all, 1, best)?;
            Ok([call.unsqueeze(all, &[1])?, call.unsqueeze(chosen, &[2])?])
        });
        let (low, high) = (low?, high?);
        common = common * (high[0].minimum(high[1]) - low[0].maximum(low[1])).maximum(0);
        areas = [0, 1].map(|side| areas[side].clone() * (high[side] - low[side]));
    }
    let [own, chosen] = areas;
    Ok(common.clone() / (own + chosen - common))
}
