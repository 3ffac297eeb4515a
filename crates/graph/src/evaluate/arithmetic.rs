//! The primitives that combine many elements into one.

use std::iter;

use super::element::Wide;
use super::movement::{collect, offsets, strides};
use crate::{Combiner, DType, Op, Result, Tensor};

/// How many rows of a contraction share one pass over its right operand, which is not in cache.
const ROW_BLOCK: usize = 16;

/// A reduction, scan or contraction with a result that is not empty.
pub(super) fn accumulate<T: Wide>(
    op: &Op,
    operands: &[&Tensor],
    dtype: DType,
    shape: &[usize],
) -> Result<Tensor> {
    let results: Vec<T> = match op {
        Op::Reduce { combiner, axes } => reduce(operands[0], *combiner, axes, shape)?,
        Op::Scan { combiner, axis } => scan(operands[0], *combiner, *axis)?,
        Op::Contract { batch, depth } => contract(operands[0], operands[1], *batch, *depth, shape)?,
        _ => unreachable!("{op} does not accumulate"),
    };
    Tensor::from_bits(dtype, shape, results.iter().map(|result| result.narrow(dtype).bits))
}

/// A contraction of words that each hold several steps of depth. See [`Op::Pack`].
pub(super) fn contract_packed(
    operands: &[&Tensor],
    (batch, depth): (usize, usize),
    dtype: DType,
    shape: &[usize],
) -> Result<Tensor> {
    let types = if dtype.is_float() { [DType::BF16; 2] } else { [DType::U8, DType::I8] };
    let (count, width) = (4 / types[0].bytes(), 8 * types[0].bytes());
    // The parts of a word become one more axis of depth, after the others.
    let unpack = |side: usize, axis: usize| {
        let (words, mut shape) = (operands[side], operands[side].shape().to_vec());
        let run: usize = shape[axis..].iter().product();
        shape.insert(axis, count);
        let part = |index: usize| {
            let word = words.get(index / (run * count) * run + index % run).bits;
            word >> (index / run % count * width) & ((1 << width) - 1)
        };
        Tensor::from_bits(types[side], &shape, (0..words.len() * count).map(part))
    };
    let (left, right) = (unpack(0, operands[0].shape().len())?, unpack(1, batch + depth)?);
    // A sum of products of bytes is exact in `f64`.
    let sums = contract::<f64>(&left, &right, batch, depth + 1, shape)?;
    let narrow =
        |sum: &f64| if dtype.is_float() { sum.narrow(dtype) } else { (*sum as i128).narrow(dtype) };
    Tensor::from_bits(dtype, shape, sums.iter().map(|sum| narrow(sum).bits))
}

fn reduce<T: Wide>(
    x: &Tensor,
    combiner: Combiner,
    axes: &[usize],
    shape: &[usize],
) -> Result<Vec<T>> {
    let mut results = identities::<T>(x, combiner, shape)?;
    let mut steps = strides(shape);
    axes.iter().for_each(|&axis| steps.insert(axis, 0));
    for (offset, element) in offsets(x.shape(), 0, steps).zip(x.iter()) {
        results[offset] = results[offset].binary(combiner.binary(), T::widen(element));
    }
    Ok(results)
}

fn scan<T: Wide>(x: &Tensor, combiner: Combiner, axis: usize) -> Result<Vec<T>> {
    let mut results = collect(x.iter().map(T::widen))?;
    let stride = strides(x.shape())[axis] as usize;
    for block in results.chunks_mut(stride * x.shape()[axis]) {
        for offset in stride..block.len() {
            block[offset] = block[offset - stride].binary(combiner.binary(), block[offset]);
        }
    }
    Ok(results)
}

fn contract<T: Wide>(
    left: &Tensor,
    right: &Tensor,
    batch_axes: usize,
    depth_axes: usize,
    shape: &[usize],
) -> Result<Vec<T>> {
    let mut results = identities::<T>(left, Combiner::Sum, shape)?;
    let batches: usize = shape[..batch_axes].iter().product();
    let depth: usize = right.shape()[batch_axes..][..depth_axes].iter().product();
    let columns: usize = right.shape()[batch_axes + depth_axes..].iter().product();
    let rows = results.len() / batches / columns;
    let (left, right) = (collect(left.iter().map(T::widen))?, collect(right.iter().map(T::widen))?);
    for batch in 0..batches {
        for first_row in (0..rows).step_by(ROW_BLOCK) {
            for step in 0..depth {
                let factors = &right[(batch * depth + step) * columns..][..columns];
                for row in first_row..rows.min(first_row + ROW_BLOCK) {
                    let scale = left[(batch * rows + row) * depth + step];
                    let sums = &mut results[(batch * rows + row) * columns..][..columns];
                    for (sum, &factor) in sums.iter_mut().zip(factors) {
                        *sum = sum.multiply_add(scale, factor);
                    }
                }
            }
        }
    }
    Ok(results)
}

fn identities<T: Wide>(like: &Tensor, combiner: Combiner, shape: &[usize]) -> Result<Vec<T>> {
    collect(iter::repeat_n(T::widen(combiner.identity(like.dtype())), shape.iter().product()))
}
