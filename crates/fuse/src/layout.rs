//! The order of an intermediate's axes in memory.
//!
//! A value is laid out as its producer finds cheapest to write: the axis that the producer runs along
//! goes innermost. A convolution therefore writes channels last, and what follows it keeps them there.

use seamweld_graph::Size;

use crate::{Affine, Body, Nest, Operation, Variable, typical};

pub(crate) fn row_major(shape: &[Size]) -> Vec<Size> {
    strides(shape, None)
}

/// Row-major strides for `shape`, but with `innermost` moved to the end.
fn strides(shape: &[Size], innermost: Option<usize>) -> Vec<Size> {
    let mut strides = vec![Size::ZERO; shape.len()];
    let mut step = Size::ONE;
    for axis in
        innermost.into_iter().chain((0..shape.len()).rev().filter(|axis| Some(*axis) != innermost))
    {
        strides[axis] = step.clone();
        step = step * &shape[axis];
    }
    strides
}

/// The strides of a value of `shape` that `body` writes at `at`.
pub(crate) fn choose(body: &Body, at: &[Affine], shape: &[Size], symbol_count: usize) -> Vec<Size> {
    let along = running_variable(body, symbol_count);
    strides(
        shape,
        along.and_then(|along| at.iter().position(|coordinate| coordinate.step(along).is(1))),
    )
}

/// The variable that `body` would rather keep in the lanes of its vectors.
fn running_variable(body: &Body, symbol_count: usize) -> Option<Variable> {
    if let Nest::Product(id) = body.nest
        && let Operation::Product(product) = &body.term(id).operation
    {
        return product.columns.last().copied();
    }
    let loads = body.terms.iter().filter_map(|term| match &term.operation {
        Operation::Load { slot, access, .. } => Some((*slot, term.variables, &access.at)),
        _ => None,
    });
    // Among loads of one size the first wins, and data wins over weights.
    let (_, _, largest) = loads.rev().max_by_key(|(slot, variables, _)| {
        (
            typical(
                &variables.iter().map(|variable| &body.extents[variable.0]).product(),
                symbol_count,
            ),
            !body.fixed_slots[*slot],
        )
    })?;
    let contiguous =
        largest.steps().iter().filter(|(_, step)| step.is(1)).map(|(variable, _)| *variable);
    contiguous.max_by_key(|variable| typical(&body.extents[variable.0], symbol_count))
}
