//! Finds the reductions whose windows slide over an image, as in pooling and depthwise convolution.

use seamweld_fuse::{Affine, Body, Nest, Operation, Store, TermId, Variable, typical};
use seamweld_graph::Size;

use super::Work;
use super::windows::Windows;
use crate::axes::{self, Axis};
use crate::gpu::facts::Facts;
use crate::gpu::preparation::rearrange;
use crate::loops::can_rearrange;
use crate::{Recipe, Step};

/// With fewer windows for each tap, a team for each window is done sooner.
const WINDOWS_A_TAP: i64 = 24;

/// The group's launches, if it reduces many windows that overlap.
pub(super) fn recipe(body: &Body, facts: &mut Facts) -> Option<Recipe> {
    let Nest::Rows { outer, inner } = &body.nest else { return None };
    let (work, symbol_count) = (Work::new(body), facts.symbol_count());
    let image = *axes::load_addresses(body, &work.terms, symbol_count).first()?;
    let is_reduced = |store: &Store| !store.access.at.variables().meets(inner.iter().collect());
    let taps = body.count(inner).as_constant()?;
    let outer = order(&work, image, outer, symbol_count);
    let inner = axes::in_memory_order(inner, &[image], symbol_count);
    let is_suitable = body.stores.iter().all(is_reduced)
        && !work.has_lookups()
        && !is_dense(body, image, &inner, &outer)
        && !axes::has_scan(body, &work.terms)
        && sliding(image, &work.merge(&outer), &work.merge(&inner), symbol_count).is_some()
        && facts.context.guards.at_most(&(Size::from(taps) * WINDOWS_A_TAP), &body.count(&outer));
    if !is_suitable {
        return None;
    }
    let mut packed = body.clone();
    let preparations =
        pack_weights(&mut packed, &work, image, &[&inner[..], &outer].concat(), facts);
    let work = Work::new(&packed);
    let windows = Windows::new(&work, image, work.merge(&outer), work.merge(&inner), facts)?;
    Some(Recipe { preparations, step: windows.step(facts) })
}

/// Whether each window has long runs of the image to itself, such as all the channels of a pixel. A team reads those
/// better.
fn is_dense(body: &Body, image: &Affine, inner: &[Variable], outer: &[Variable]) -> bool {
    const LONG_RUN: i64 = 16;
    let is_contiguous = |variable: &&Variable| image.step(**variable).is(1);
    let run = body.count(inner.iter().filter(is_contiguous)).as_constant();
    let slides = |variable: &Variable| (1..LONG_RUN).any(|step| image.step(*variable).is(step));
    run >= Some(LONG_RUN) && !outer.iter().any(slides)
}

/// `outer` as the image lies in memory, but with the outputs of a group last if there are enough for a vector.
fn order(work: &Work, image: &Affine, outer: &[Variable], symbol_count: usize) -> Vec<Variable> {
    let result = &work.body.stores[0].access.at;
    let is_in_group = |variable: &Variable| {
        result.step(*variable).is(1)
            && image.step(*variable).is(0)
            && work.body.extents[variable.0].exact_div(&4.into()).is_some()
    };
    let guides = if outer.iter().any(is_in_group) { [result, image] } else { [image, result] };
    axes::in_memory_order(outer, &guides, symbol_count)
}

/// Has the weights that the lanes would gather stored in the order of `variables`.
fn pack_weights(
    packed: &mut Body,
    work: &Work,
    image: &Affine,
    variables: &[Variable],
    facts: &mut Facts,
) -> Vec<(Step, Size)> {
    let (body, symbol_count) = (work.body, facts.symbol_count());
    let is_gathered = |id: &&TermId| {
        let Operation::Load { access, .. } = &body.term(**id).operation else { return false };
        let step = variables.last().map_or(Size::ZERO, |last| access.at.step(*last));
        !step.is(0) && !step.is(1) && access.at != *image && can_rearrange(body, **id, symbol_count)
    };
    let pack = |id: &TermId| {
        let own = variables.iter().filter(|own| body.term(*id).variables.contains(**own));
        rearrange(packed, *id, own.copied().collect(), body.term(*id).dtype, facts)
    };
    work.terms.iter().filter(is_gathered).map(pack).collect()
}

/// Whether the windows along `line` read some of the same elements of `image`, along `taps`.
pub(super) fn slides(image: &Affine, line: &Axis, taps: &Axis, symbol_count: usize) -> bool {
    let [between, within] = [line, taps].map(|axis| image.step(axis.variable));
    let is_few_steps = |long: &Size, short: &Size, axis: &Axis| {
        let steps = long.exact_div(short).and_then(|steps| steps.as_constant());
        steps.is_some_and(|steps| steps.abs() < typical(&axis.extent, symbol_count))
    };
    !between.is(0)
        && !within.is(0)
        && (is_few_steps(&between, &within, taps) || is_few_steps(&within, &between, line))
}

/// The places of an axis along which windows slide, and of its taps. It is the last of `outer` only if no other will
/// do, since neighbouring threads read that one together.
pub(super) fn sliding(
    image: &Affine,
    outer: &[Axis],
    inner: &[Axis],
    symbol_count: usize,
) -> Option<(usize, usize)> {
    let last = outer.len().checked_sub(1)?;
    (0..last).rev().chain([last]).find_map(|line| {
        Some((
            line,
            inner.iter().rposition(|taps| slides(image, &outer[line], taps, symbol_count))?,
        ))
    })
}
