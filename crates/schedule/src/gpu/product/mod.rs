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
mod shape;
mod squares;

use seamweld_fuse::{Body, Nest, Operation, Store, Term, TermId, Variable, Variables};
use seamweld_kernel::Combiner;

use super::facts::Facts;
use super::loops;
use super::preparation::{pack, split_off};
use crate::tile::working_type;
use crate::{Recipe, axes};
use form::{Form, Unit};

pub(super) fn schedule(body: &Body, id: TermId, facts: &mut Facts) -> Recipe {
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
    let unit = Unit::new(&body, &form.operands, facts.gpu.precision);
    let dtype = if unit.dtype.bytes() > 2 { body.term(id).dtype } else { unit.dtype };
    let variables = match shape::with_squares(&body, &form, unit, facts).has_squares {
        true => [&form.batch[..], &form.depth, &form.columns].concat(),
        false => [&form.batch[..], &form.columns, &form.depth].concat(),
    };
    let packing = (!form.columns.is_empty())
        .then(|| pack(&mut body, form.operands[1], variables, dtype, facts));
    let mut recipe = in_parts(body, form, unit, facts);
    recipe.preparations.splice(..0, packing.flatten());
    recipe
}

/// A product of matrices. If it is small and deep, one launch sums parts of its depth and a second sums those.
fn in_parts(mut body: Body, mut form: Form, unit: Unit, facts: &mut Facts) -> Recipe {
    let (id, lhs, part) = (form.term, form.operands[0], Variable(body.extents.len()));
    // The first operand's place among the terms goes to the partial sums, so nothing else may need it.
    let may_split = unit.dtype.is_float()
        && part.0 < Variables::CAPACITY / 2
        && !axes::nest_terms(&body, body.stores.iter().flat_map(Store::roots)).contains(&lhs);
    let parts = if may_split { shape::parts(&body, &form, unit, facts) } else { 1 };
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
