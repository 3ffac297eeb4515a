//! Terms that an earlier step stores: weights that the host packs once, and the stages of one group.

use seamweld_fuse::{Affine, Body, Nest, Operation, Store, Term, TermId, Variable};
use seamweld_graph::Size;
use seamweld_kernel::DType;

use super::facts::{Facts, MOST_LANES};
use super::loops;
use crate::terms::{access, push_over};
use crate::tile::round_up;
use crate::{Step, axes};

/// A step that the host runs once. Like any work on constants alone, it needs no operand rearranged first.
pub(super) fn on_host(mut body: Body, facts: &mut Facts) -> Step {
    body.fixed_slots.fill(true);
    crate::loops::schedule(&body, facts.context).step
}

/// Whether `id` has the same value at each of its points in every call.
pub(super) fn is_fixed(body: &Body, id: TermId) -> bool {
    let is_constant = |size: &Size| size.as_constant().is_some();
    let is_constant_at = |at: &Affine| {
        is_constant(&at.offset) && at.steps().iter().all(|(_, step)| is_constant(step))
    };
    axes::nest_terms(body, [id]).into_iter().map(|id| body.term(id)).all(|term| {
        term.operation.affines().all(is_constant_at)
            && term.variables.iter().all(|variable| is_constant(&body.extents[variable.0]))
            && match &term.operation {
                Operation::Load { slot, .. } => body.fixed_slots[*slot],
                Operation::Lookup { extent, .. } => is_constant(extent),
                _ => true,
            }
    })
}

/// If `id` is weights over `variables`, has the host write them in that order as `dtype`, once.
pub(super) fn pack(
    body: &mut Body,
    id: TermId,
    variables: Vec<Variable>,
    dtype: DType,
    facts: &mut Facts,
) -> Option<(Step, Size)> {
    let term = body.term(id);
    /// Lines this long are read as quickly wherever they lie.
    const LONG_LINE: i64 = 256;
    let line =
        variables.last().filter(|last| body.extents[last.0].as_constant() >= Some(LONG_LINE));
    let is_in_lines =
        |at: &Affine| line.is_some_and(|line| facts.is_aligned(at, *line, MOST_LANES));
    let is_packed = matches!(&term.operation, Operation::Load { access, conditions, .. }
    if conditions.is_empty() && term.dtype == dtype && access.lookups.is_empty()
        && (access.at == axes::flat(body, &variables) || is_in_lines(&access.at)));
    let is_weights = term.variables == variables.iter().collect() && is_fixed(body, id);
    (is_weights && !is_packed).then(|| rearrange(body, id, variables, dtype, facts))
}

/// Has `id` written in the order of `variables` as `dtype`: by the host if it is fixed, and otherwise by a launch.
pub(super) fn rearrange(
    body: &mut Body,
    id: TermId,
    variables: Vec<Variable>,
    dtype: DType,
    facts: &mut Facts,
) -> (Step, Size) {
    let is_fixed = is_fixed(body, id);
    let (writer, bytes) = split_off(body, id, &variables, dtype, is_fixed);
    (write(writer, variables, is_fixed, facts), bytes)
}

/// The same for some `lines` that run `along` other variables, where each line starts a piece.
pub(super) fn in_lines(
    body: &mut Body,
    id: TermId,
    [lines, along]: [&[Variable]; 2],
    facts: &mut Facts,
) -> (Step, Size) {
    /// Lines this long start a line of the cache too.
    const LONG_LINE: i64 = 1024;
    let (length, dtype, is_fixed) = (body.count(along), body.term(id).dtype, is_fixed(body, id));
    let is_long = length.as_constant().is_some_and(|own| own >= LONG_LINE && own % MOST_LANES != 0);
    let pitch = round_up(&length, if is_long { 8 * MOST_LANES } else { MOST_LANES });
    let mut at = axes::flat(body, along);
    at.add_scaled(&axes::flat(body, lines), &pitch);
    let bytes = body.count(lines) * &pitch * dtype.bytes() as i64;
    let mut writer = split_off_at(body, id, at, dtype, is_fixed);
    if let ([variable], true) = (along, pitch != length && !is_fixed) {
        lengthen(&mut writer, *variable, pitch);
    }
    (write(writer, [lines, along].concat(), is_fixed, facts), bytes)
}

fn write(mut writer: Body, variables: Vec<Variable>, is_fixed: bool, facts: &mut Facts) -> Step {
    writer.nest = Nest::Rows { outer: variables, inner: Vec::new() };
    if is_fixed { on_host(writer, facts) } else { loops::step(&writer, facts) }
}

/// Lets `variable` run on to `extent`, with nothing more to read, so that threads can store whole pieces.
fn lengthen(body: &mut Body, variable: Variable, extent: Size) {
    let length = std::mem::replace(&mut body.extents[variable.0], extent);
    for term in body.terms.iter_mut().filter(|term| term.variables.contains(variable)) {
        if let Operation::Load { conditions, .. } = &mut term.operation {
            conditions.push(Affine::from(variable).distance_to(&length - 1));
        }
    }
}

/// Makes `body` load the term `id` from a new slot, in which it is dense over `variables`. Returns the
/// body that writes the slot, and its size.
pub(super) fn split_off(
    body: &mut Body,
    id: TermId,
    variables: &[Variable],
    dtype: DType,
    is_fixed: bool,
) -> (Body, Size) {
    let writer = split_off_at(body, id, axes::flat(body, variables), dtype, is_fixed);
    (writer, body.count(variables) * dtype.bytes() as i64)
}

fn split_off_at(body: &mut Body, id: TermId, at: Affine, dtype: DType, is_fixed: bool) -> Body {
    let (slot, variables, access) = (body.fixed_slots.len(), at.variables(), access(at));
    body.fixed_slots.push(is_fixed);
    let (mut writer, mut value) = (body.clone(), id);
    if dtype != body.term(id).dtype {
        value = push_over(&mut writer, Operation::Cast, &[id], dtype, body.term(id).variables);
    }
    writer.stores = vec![Store { slot, access: access.clone(), value, combiner: None }];
    let operation = Operation::Load { slot, access, conditions: Vec::new() };
    body.terms[id.0] = Term { operation, operands: <_>::default(), dtype, variables };
    writer
}
