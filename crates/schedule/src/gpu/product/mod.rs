//! Contractions: matrix products, convolutions and attention.
//!
//! Both operands are staged in scratch memory, a line of depth at a time; the kernel's passes move that
//! ahead of the dots. A convolution differs only in where its lines come from.

mod attention;
mod epilogue;
mod form;
mod grid;
mod matrix;
mod operand;
mod squares;

use seamweld_fuse::{
    Access, Affine, Body, Nest, Operation, Store, Term, TermId, Variable, Variables,
};
use seamweld_graph::Size;
use seamweld_kernel::{Combiner, DType};

use super::facts::Facts;
use super::loops;
use crate::tile::working_type;
use crate::{Recipe, Step, axes};
use form::{Form, Unit};

pub(super) fn schedule(body: &Body, id: TermId, facts: &mut Facts) -> Recipe {
    /// With no more rows than this, a product takes as long as reading its second operand.
    const FEW_ROWS: i64 = 2;
    let form = Form::new(body, id, facts.symbol_count());
    let lhs_terms = axes::nest_terms(body, [form.operands[0]]);
    let scores = lhs_terms
        .iter()
        .copied()
        .find(|id| matches!(body.term(*id).operation, Operation::Product(_)));
    if scores.is_some()
        || lhs_terms.iter().any(|id| matches!(body.term(*id).operation, Operation::Reduce(_)))
    {
        return match scores.and_then(|scores| attention::recipe(body, &form, scores, facts)) {
            Some(recipe) => recipe,
            None => in_steps(body, &form, scores, facts),
        };
    }
    let mut body = body.clone();
    let is_streamed = facts.context.guards.at_most(&body.count(&form.rows), &FEW_ROWS.into());
    let unit = Unit::new(&body, &form.operands, facts.gpu.precision);
    let dtype =
        if is_streamed || unit.dtype.bytes() > 2 { body.term(id).dtype } else { unit.dtype };
    let packing = pack(&mut body, &form, dtype, facts);
    let mut recipe =
        if is_streamed { streamed(body, &form, facts) } else { in_parts(body, form, unit, facts) };
    recipe.preparations.splice(..0, packing);
    recipe
}

/// A product as a reduction, in which a team of threads streams each column.
fn streamed(mut body: Body, form: &Form, facts: &mut Facts) -> Recipe {
    body.terms[form.term.0].operation = Operation::Reduce(Combiner::Sum);
    let outer = [&form.batch[..], &form.columns, &form.rows].concat();
    body.nest = Nest::Rows { outer, inner: form.depth.clone() };
    loops::recipe(&body, facts)
}

/// A product of matrices. If it is small and deep, one launch sums parts of its depth and a second sums those.
fn in_parts(mut body: Body, mut form: Form, unit: Unit, facts: &mut Facts) -> Recipe {
    let (id, lhs, part) = (form.term, form.operands[0], Variable(body.extents.len()));
    // The first operand's place among the terms goes to the partial sums, so nothing else may need it.
    let may_split = unit.dtype.is_float()
        && part.0 < Variables::CAPACITY / 2
        && !axes::nest_terms(&body, body.stores.iter().flat_map(Store::roots)).contains(&lhs);
    let parts = if may_split { matrix::parts(&body, &form, unit, facts) } else { 1 };
    if parts == 1 {
        return matrix::step(&body, &form, unit, None, facts).into();
    }
    let (whole, outer) =
        (body.term(id).clone(), [&form.batch[..], &form.rows, &form.columns].concat());
    let variables = [&[part], &outer[..]].concat();
    body.extents.push(parts.into());
    body.terms[id.0].dtype = working_type(whole.dtype);
    let (partial, bytes) = split_off(&mut body, id, &variables, working_type(whole.dtype), false);
    form.batch.insert(0, part);
    let partial = matrix::step(&partial, &form, unit, Some(part), facts);

    let sum =
        Term { operation: Operation::Reduce(Combiner::Sum), operands: [lhs][..].into(), ..whole };
    body.terms[lhs.0] = std::mem::replace(&mut body.terms[id.0], sum);
    body.nest = Nest::Rows { outer, inner: vec![part] };
    Recipe { preparations: vec![(partial, bytes)], step: loops::step(&body, facts) }
}

/// A step that the host runs once. Its operands are not rearranged first, as weights that it reads often would be.
fn on_host(mut body: Body, facts: &mut Facts) -> Step {
    body.fixed_slots.fill(false);
    crate::loops::schedule(&body, facts.context).step
}

/// Whether `id` has the same value at each of its points in every call.
fn is_fixed(body: &Body, id: TermId) -> bool {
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

/// If the second operand is weights, has the host write each column of them as `dtype`, once.
fn pack(body: &mut Body, form: &Form, dtype: DType, facts: &mut Facts) -> Option<(Step, Size)> {
    let rhs = form.operands[1];
    let variables = [&form.batch[..], &form.columns, &form.depth].concat();
    let term = body.term(rhs);
    let is_packed = matches!(&term.operation, Operation::Load { access, conditions, .. }
        if conditions.is_empty() && access.at == axes::flat(body, &variables) && term.dtype == dtype);
    let is_weights = term.variables == variables.iter().collect()
        && !form.columns.is_empty()
        && is_fixed(body, rhs);
    if is_packed || !is_weights {
        return None;
    }
    let (mut packing, bytes) = split_off(body, rhs, &variables, dtype, true);
    packing.nest = Nest::Rows { outer: variables, inner: Vec::new() };
    Some((on_host(packing, facts), bytes))
}

/// Attention that is no softmax, or too wide for one block: its scores and weights go through memory.
fn in_steps(body: &Body, form: &Form, scores: Option<TermId>, facts: &mut Facts) -> Recipe {
    let (mut body, mut stages) = (body.clone(), Vec::new());
    let (lhs, outer) = (form.operands[0], [&form.batch[..], &form.rows].concat());
    let variables = [&outer[..], &form.depth].concat();
    let multiply = |body: &Body, id: TermId, facts: &mut Facts| {
        let form = Form::new(body, id, facts.symbol_count());
        matrix::step(body, &form, Unit::new(body, &form.operands, facts.gpu.precision), None, facts)
    };
    if let Some(scores) = scores {
        let dtype = body.term(scores).dtype;
        let (first, bytes) = split_off(&mut body, scores, &variables, dtype, false);
        stages.push((multiply(&first, scores, facts), bytes));
    }
    if scores != Some(lhs) {
        let dtype = body.term(lhs).dtype;
        let (mut weights, bytes) = split_off(&mut body, lhs, &variables, dtype, false);
        weights.nest = Nest::Rows { outer, inner: form.depth.clone() };
        stages.push((loops::step(&weights, facts), bytes));
    }
    Recipe { preparations: stages, ..multiply(&body, form.term, facts).into() }
}

/// Makes `body` load the term `id` from a new slot, in which it is dense over `variables`. Returns the
/// body that writes the slot, and its size.
fn split_off(
    body: &mut Body,
    id: TermId,
    variables: &[Variable],
    dtype: DType,
    is_fixed: bool,
) -> (Body, Size) {
    let slot = body.fixed_slots.len();
    body.fixed_slots.push(is_fixed);
    let access = Access { at: axes::flat(body, variables), lookups: Vec::new() };
    let (mut writer, mut value) = (body.clone(), id);
    if dtype != body.term(id).dtype {
        value = TermId(writer.terms.len());
        writer.terms.push(Term {
            operation: Operation::Cast,
            operands: [id][..].into(),
            dtype,
            ..body.term(id).clone()
        });
    }
    writer.stores = vec![Store { slot, access: access.clone(), value, combiner: None }];
    let operation = Operation::Load { slot, access, conditions: Vec::new() };
    body.terms[id.0] =
        Term { operation, operands: <_>::default(), dtype, variables: variables.iter().collect() };
    (writer, body.count(variables) * dtype.bytes() as i64)
}
