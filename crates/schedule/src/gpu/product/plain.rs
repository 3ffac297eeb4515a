//! Makes plain memory of an operand that many tiles would otherwise each pass through their registers, which takes
//! several times as long as their dots. The filters of a convolution that have their taps last are such an operand.

use seamweld_fuse::{Affine, Body, Operation, TermId, Variable};
use seamweld_graph::Size;

use super::form::{Form, Unit};
use super::operand::Operand;
use crate::gpu::facts::Facts;
use crate::gpu::preparation::rearrange;
use crate::terms::{is_load, is_lookup};
use crate::{Step, axes};

/// With fewer rows or columns on the other side, an operand is read too seldom.
const FEWEST_READERS: i64 = 256;
/// An operand that is computed is quicker to stage than one that is gathered, and needs this size to repay a launch.
const FEWEST_COMPUTED: i64 = 1 << 20;

/// The launch that writes the operand on one `side` in whole pieces, if that pays.
pub(super) fn copy(
    body: &mut Body,
    form: &Form,
    side: usize,
    unit: Unit,
    facts: &mut Facts,
) -> Option<(Step, Size)> {
    let [own, other] = [side, 1 - side].map(|side| [&form.rows, &form.columns][side]);
    let (id, depth) = (form.operands[side], &form.depth);
    let is_whole = |line: &[Variable]| body.count(line).exact_div(&unit.lanes().into()).is_some();
    let [across, along] =
        [[own, depth], [depth, own]].into_iter().find(|[_, line]| is_whole(line))?;
    let (order, term) = ([&form.batch[..], across, along].concat(), body.term(id));
    let fewest = if is_load(body, id) { 0 } else { FEWEST_COMPUTED };
    let is_suitable = term.dtype.is_half()
        && term.dtype == unit.dtype
        && term.variables == order.iter().collect()
        && !axes::nest_terms(body, [id])
            .iter()
            .any(|id| is_lookup(body, *id) || is_windows(body, *id))
        && !Operand::new(body, id, [own, depth], unit, facts).is_copied
        && facts.context.guards.at_most(&FEWEST_READERS.into(), &body.count(other))
        && facts.context.guards.at_most(&fewest.into(), &body.count(&order));
    is_suitable.then(|| rearrange(body, id, order, unit.dtype, facts))
}

/// Whether `id` loads the same elements at many points, so that a copy would be far larger. A part of a concatenation
/// seems to, but its conditions do not.
fn is_windows(body: &Body, id: TermId) -> bool {
    let Operation::Load { access, conditions, .. } = &body.term(id).operation else { return false };
    match &conditions[..] {
        [] => slides(body, &access.at),
        _ => conditions.iter().any(|condition| slides(body, condition)),
    }
}

/// Whether `at` has fewer values than points.
fn slides(body: &Body, at: &Affine) -> bool {
    let reach = |(variable, step): &(Variable, Size)| {
        step.maximum(-step.clone()) * (&body.extents[variable.0] - 1)
    };
    let points = body.count(&Vec::from_iter(at.variables().iter()));
    !points.is_at_most(&(at.steps().iter().map(reach).sum::<Size>() + 1))
}
