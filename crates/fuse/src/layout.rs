//! The order of an intermediate's axes in memory.
//!
//! A value is laid out as its producer finds cheapest to write: the axis that the producer runs along
//! goes innermost. A convolution therefore writes channels last, unless they are few, and what follows it keeps them there.
//! Only a reader that is tied to the caller's layout, and cannot transpose, has its way.

use seamweld_graph::{Graph, Size};

use crate::grouping::{Definition, Draft, Grouping};
use crate::{Affine, Body, Home, Nest, Operation, Products, Variable, Variables, typical};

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

/// Lays out what reductions and gathers read like the input or output that they walk beside it.
pub(crate) fn follow_readers(graph: &Graph, grouping: &mut Grouping) {
    let mut wanted = Vec::new();
    for draft in grouping.drafts.iter().filter(|draft| !draft.has_product()) {
        if draft.regions[0].inner.is_none() && !draft.has_lookups() {
            continue;
        }
        let Some(along) = callers_variable(graph, grouping, draft) else { continue };
        for (storage, at) in loads(grouping, draft) {
            wanted.extend(
                at.iter().position(|own| own.step(along).is(1)).map(|axis| (storage, axis)),
            );
        }
    }
    for (storage, axis) in wanted {
        let storage = &mut grouping.storage[storage];
        if storage.strides.is_empty()
            && storage.band_axes.is_empty()
            && matches!(storage.home, Home::Arena)
        {
            storage.strides = strides(graph.shape(storage.value), Some(axis));
        }
    }
}

/// The variable that is contiguous in an input or an output which `draft` touches at every point.
fn callers_variable(graph: &Graph, grouping: &Grouping, draft: &Draft) -> Option<Variable> {
    const SHORTEST: i64 = 4;
    let writes = draft.writes.iter().map(|write| (write.storage, resolved(draft, &write.at)));
    writes.chain(loads(grouping, draft)).find_map(|(storage, at)| {
        let storage = &grouping.storage[storage];
        let is_whole = at.iter().map(Affine::variables).collect::<Variables>()
            == draft.outer(0) | draft.inner(0);
        if !is_whole || !matches!(storage.home, Home::Input(_) | Home::Output(_)) {
            return None;
        }
        let length =
            |own: &Variable| typical(&draft.domain.extents()[own.0], graph.symbol_names().len());
        let address = Affine::dot(&at, &storage.strides);
        let contiguous =
            address.steps().iter().filter(|(_, step)| step.is(1)).map(|(variable, _)| *variable);
        contiguous.max_by_key(length).filter(|own| length(own) >= SHORTEST)
    })
}

fn loads<'a>(
    grouping: &'a Grouping,
    draft: &'a Draft,
) -> impl Iterator<Item = (usize, Vec<Affine>)> {
    let loads = draft.instances.iter().filter(|own| matches!(own.definition, Definition::Load));
    loads
        .filter_map(|own| Some((grouping.storage_of[own.value.index()]?, resolved(draft, &own.at))))
}

fn resolved(draft: &Draft, at: &[Affine]) -> Vec<Affine> {
    let mut at = at.to_vec();
    at.iter_mut().for_each(|coordinate| draft.domain.resolve(coordinate));
    at
}

/// The strides of a value of `shape` that `body` writes at `at`.
pub(crate) fn choose(
    body: &Body,
    at: &[Affine],
    shape: &[Size],
    symbol_count: usize,
    products: Products,
) -> Vec<Size> {
    let along = running_variable(body, symbol_count, products);
    // A processor merges results that take turns, as those of a channel's few filters do.
    let steps = if products.is_processor() { 1..=4 } else { 1..=1 };
    let axis_with =
        |step| at.iter().position(|own| along.is_some_and(|along| own.step(along).is(step)));
    let innermost = steps.into_iter().find_map(axis_with);
    let is_summed_over = innermost.is_none() && along.is_some() && !products.is_processor();
    strides(shape, if is_summed_over { next_axis(body, at, symbol_count) } else { innermost })
}

/// The axis of `at` along which the largest load takes the shortest steps, such as the groups of a convolution that
/// sums over their channels.
fn next_axis(body: &Body, at: &[Affine], symbol_count: usize) -> Option<usize> {
    let steps = largest_load(body, symbol_count)
        .filter(|_| matches!(body.nest, Nest::Rows { .. }))?
        .steps();
    let axis_of = |(variable, step): &(Variable, Size)| {
        Some((typical(step, symbol_count), at.iter().position(|own| !own.step(*variable).is(0))?))
    };
    steps.iter().filter_map(axis_of).min().map(|(_, axis)| axis)
}

/// The variable that `body` would rather keep in the lanes of its vectors.
fn running_variable(body: &Body, symbol_count: usize, products: Products) -> Option<Variable> {
    if let Nest::Product(id) = body.nest
        && let Operation::Product(product) = &body.term(id).operation
    {
        let mut columns = product.columns.iter().copied();
        if !products.is_processor() {
            return columns.next_back();
        }
        // The phases of a transposed convolution come after its outputs.
        let column = columns.max_by_key(|own| typical(&body.extents[own.0], symbol_count).min(8));
        let is_turned = product.depth.len() > 1
            && fills_far_more(body, product.rows.last().copied(), column, symbol_count);
        return if is_turned { product.rows.last().copied() } else { column };
    }
    let steps = largest_load(body, symbol_count)?.steps();
    let contiguous = steps.iter().filter(|(_, step)| step.is(1)).map(|(variable, _)| *variable);
    contiguous.max_by_key(|variable| typical(&body.extents[variable.0], symbol_count))
}

fn largest_load(body: &Body, symbol_count: usize) -> Option<&Affine> {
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
    Some(largest)
}

/// Whether the `pixels` of a convolution's line would leave far fewer lanes idle than its `outputs`.
fn fills_far_more(
    body: &Body,
    pixels: Option<Variable>,
    outputs: Option<Variable>,
    symbol_count: usize,
) -> bool {
    const LANES: u64 = 16;
    let busy_share = |variable: Option<Variable>| {
        let length = typical(&body.count(&variable), symbol_count) as u64;
        length as f64 / length.next_multiple_of(LANES) as f64
    };
    busy_share(pixels) > 1.4 * busy_share(outputs)
}
