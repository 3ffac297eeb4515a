//! Makes plain memory of an operand that many tiles would otherwise each pass through their registers, which takes
//! several times as long as their dots. The filters of a convolution that have their taps last are such an operand.

use seamweld_fuse::{Affine, Body, Operation, TermId, Variable};
use seamweld_graph::Size;

use super::form::{Form, Unit};
use super::operand::Operand;
use crate::gpu::facts::Facts;
use crate::gpu::preparation::in_lines;
use crate::terms::{is_load, is_lookup};
use crate::{Step, axes};

/// With fewer rows or columns on the other side, an operand is read too seldom.
const FEWEST_READERS: i64 = 256;
/// An operand that is computed is quicker to stage than one that is gathered, and needs this size to repay a launch.
const FEWEST_COMPUTED: i64 = 1 << 20;

/// The launches that write operands in whole pieces, where that pays.
pub(super) fn copies(
    body: &mut Body,
    form: &Form,
    unit: Unit,
    facts: &mut Facts,
) -> [Option<(Step, Size)>; 2] {
    let sides = [&form.rows, &form.columns];
    let operands = [0, 1].map(|side| {
        Operand::new(body, form.operands[side], [sides[side], &form.depth], unit, facts)
    });
    let are_suitable =
        [0, 1].map(|side| !operands[side].is_copied && is_suitable(body, form, side, unit, facts));
    // Lines of any length can be fetched, if each starts a piece and the other operand is fetched too.
    let may_pad = are_suitable != [false; 2]
        && facts.gpu.has_fetches
        && (0..2).all(|side| {
            (are_suitable[side] || operands[side].can_be_fetched())
                && facts.context.guards.at_most(&FEWEST_READERS.into(), &body.count(sides[side]))
        });
    [0, 1].map(|side| {
        let is_ready = may_pad && operands[side].can_be_fetched();
        let mut layouts = [[sides[side], &form.depth], [&form.depth, sides[side]]];
        layouts.rotate_left(operands[side].prefers_outer.into());
        let is_whole =
            |line: &[Variable]| body.count(line).exact_div(&unit.lanes().into()).is_some();
        let [across, along] = layouts.into_iter().find(|[_, line]| may_pad || is_whole(line))?;
        let lines = [&form.batch[..], across].concat();
        (are_suitable[side] && !is_ready)
            .then(|| in_lines(body, form.operands[side], [&lines, along], facts))
    })
}

fn is_suitable(body: &Body, form: &Form, side: usize, unit: Unit, facts: &mut Facts) -> bool {
    let [own, other] = [side, 1 - side].map(|side| [&form.rows, &form.columns][side]);
    let (id, variables) = (form.operands[side], [&form.batch[..], own, &form.depth].concat());
    let (term, fewest) = (body.term(id), if is_load(body, id) { 0 } else { FEWEST_COMPUTED });
    term.dtype.is_half()
        && term.dtype == unit.dtype
        && term.variables == variables.iter().collect()
        && !axes::nest_terms(body, [id])
            .iter()
            .any(|id| is_lookup(body, *id) || is_windows(body, *id))
        && facts.context.guards.at_most(&FEWEST_READERS.into(), &body.count(other))
        && facts.context.guards.at_most(&fewest.into(), &body.count(&variables))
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
