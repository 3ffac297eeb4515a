//! The primitives that move elements.

use std::iter;

use super::element;
use crate::tensor::reserve;
use crate::{Combiner, Comparison, Coordinate, DType, Error, Literal, Pick, Result, Tensor};

pub(super) fn view(
    source: &Tensor,
    coordinates: &[Coordinate],
    symbols: &[i64],
    shape: &[usize],
) -> Result<Tensor> {
    let (mut start, mut steps) = (0, vec![0; shape.len()]);
    for (coordinate, stride) in coordinates.iter().zip(strides(source.shape())) {
        start += coordinate.offset.evaluate(symbols) * stride;
        // Along an axis of length 1 a step is never taken, and so may be of any size.
        for &(axis, step) in coordinate.terms.iter().filter(|&&(axis, _)| shape[axis] > 1) {
            steps[axis] += step * stride;
        }
    }
    let elements = offsets(shape, start, steps).map(|offset| source.get(offset).bits);
    Tensor::from_bits(source.dtype(), shape, elements)
}

pub(super) fn pad(
    source: &Tensor,
    before: &[usize],
    fill: Literal,
    shape: &[usize],
) -> Result<Tensor> {
    let mut result = collect(iter::repeat_n(fill.bits, shape.iter().product()))?;
    let steps = strides(shape);
    let start = before.iter().zip(&steps).map(|(&width, step)| width as i64 * step).sum();
    for (offset, element) in offsets(source.shape(), start, steps).zip(source.iter()) {
        result[offset] = element.bits;
    }
    Tensor::from_bits(fill.dtype, shape, result)
}

pub(super) fn concat(parts: &[&Tensor], axis: usize, shape: &[usize]) -> Result<Tensor> {
    let rows: usize = shape[..axis].iter().product();
    let elements = (0..rows).flat_map(|row| {
        parts.iter().flat_map(move |part| {
            let width = part.len() / rows;
            (row * width..(row + 1) * width).map(|offset| part.get(offset).bits)
        })
    });
    Tensor::from_bits(parts[0].dtype(), shape, elements)
}

pub(super) fn gather(
    source: &Tensor,
    picks: &[Pick],
    indices: &[&Tensor],
    shape: &[usize],
) -> Result<Tensor> {
    let offsets = picked_offsets(source.shape(), picks, indices, shape)?;
    Tensor::from_bits(source.dtype(), shape, offsets.iter().map(|&offset| source.get(offset).bits))
}

pub(super) fn scatter(
    base: &Tensor,
    updates: &Tensor,
    picks: &[Pick],
    indices: &[&Tensor],
    combiner: Option<Combiner>,
) -> Result<Tensor> {
    let mut result = collect(base.iter())?;
    let offsets = picked_offsets(base.shape(), picks, indices, updates.shape())?;
    for (offset, update) in offsets.into_iter().zip(updates.iter()) {
        result[offset] = match combiner {
            Some(combiner) => element::binary(combiner.binary(), result[offset], update),
            None => update,
        };
    }
    Tensor::from_bits(base.dtype(), base.shape(), result.iter().map(|element| element.bits))
}

pub(super) fn sort(
    x: &Tensor,
    axis: usize,
    is_descending: bool,
    shape: &[usize],
) -> Result<Tensor> {
    let (length, stride) = (x.shape()[axis], strides(shape)[axis] as usize);
    let is_nan = |element: Literal| element.to_f64().is_nan();
    let is_below = |a, b| element::compare(Comparison::Less, a, b) || (is_nan(b) && !is_nan(a));
    let mut result = collect(iter::repeat_n(0, shape.iter().product()))?;
    for line in 0..x.len() / length {
        let (outer, inner) = (line / stride, line % stride);
        let at = |position: &usize| x.get((outer * length + position) * stride + inner);
        let mut order = collect(0..length)?;
        order.sort_by(|a, b| {
            let (a, b) = if is_descending { (at(b), at(a)) } else { (at(a), at(b)) };
            is_below(b, a).cmp(&is_below(a, b))
        });
        for (place, position) in order.into_iter().take(shape[axis]).enumerate() {
            result[(outer * shape[axis] + place) * stride + inner] = position as u64;
        }
    }
    Tensor::from_bits(DType::I64, shape, result)
}

/// For each position of the shape `walked`, the offset that it picks in the shape `indexed`.
fn picked_offsets(
    indexed: &[usize],
    picks: &[Pick],
    indices: &[&Tensor],
    walked: &[usize],
) -> Result<Vec<usize>> {
    let strides = strides(indexed);
    let mut steps = vec![0; walked.len()];
    for (pick, stride) in picks.iter().zip(&strides) {
        if let Pick::Axis(axis) = pick {
            steps[*axis] += stride;
        }
    }
    let mut result = collect(offsets(walked, 0, steps))?;
    for ((pick, &stride), &length) in picks.iter().zip(&strides).zip(indexed) {
        if let Pick::Index(position) = pick {
            for (offset, index) in result.iter_mut().zip(indices[*position].iter()) {
                *offset += resolve(index, length)? * stride as usize;
            }
        }
    }
    Ok(result)
}

fn resolve(index: Literal, length: usize) -> Result<usize> {
    let (value, length): (i128, _) = (element::Wide::widen(index), length as i128);
    if (-length..length).contains(&value) {
        return Ok(value.rem_euclid(length) as usize);
    }
    Err(Error::out_of_range(index, length))
}

/// The row-major strides of a shape, in elements.
pub(super) fn strides(shape: &[usize]) -> Vec<i64> {
    (0..shape.len()).map(|axis| shape[axis + 1..].iter().product::<usize>() as i64).collect()
}

/// `start + position . steps` for each position of `shape`, in row-major order.
pub(crate) fn offsets(
    shape: &[usize],
    start: i64,
    steps: Vec<i64>,
) -> impl ExactSizeIterator<Item = usize> + '_ {
    let (mut position, mut next) = (vec![0; shape.len()], start);
    (0..shape.iter().product()).map(move |_| {
        let offset = next;
        for axis in (0..shape.len()).rev() {
            if position[axis] + 1 < shape[axis] {
                position[axis] += 1;
                next += steps[axis];
                break;
            }
            next -= steps[axis] * position[axis] as i64;
            position[axis] = 0;
        }
        offset as usize
    })
}

/// The items in a vector, or an error if there is no memory for them.
pub(super) fn collect<T>(items: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    let mut vector = reserve(items.len())?;
    vector.extend(items);
    Ok(vector)
}
