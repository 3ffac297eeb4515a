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
mod plain;
mod shape;
mod squares;

use seamweld_fuse::{Body, Nest, Operation, Term, TermId, Variable, Variables};
use seamweld_kernel::block::DOT_ROWS;
use seamweld_kernel::{Combiner, DType};

use super::facts::Facts;
use super::preparation::{pack, split_off};
use super::{Precision, loops};
use crate::terms::{is_product, stored_terms};
use crate::{Recipe, axes};
use form::{Form, Unit};

pub(super) fn schedule(body: &Body, id: TermId, facts: &mut Facts) -> Recipe {
    let form = Form::new(body, id, facts.symbol_count());
    let lhs_terms = axes::nest_terms(body, [form.operands[0]]);
    let scores = lhs_terms.iter().copied().find(|id| is_product(body, *id));
    if let Some(recipe) = scores.and_then(|own| {
        attention::grouped(body, &form, own, facts)
            .or_else(|| attention::streamed::recipe(body, &form, own, facts))
    }) {
        return recipe;
    }
    if scores.is_some()
        || lhs_terms.iter().any(|id| matches!(body.term(*id).operation, Operation::Reduce(_)))
    {
        let fused = scores.filter(|_| !is_quicker_in_steps(body, &form, facts));
        return match fused.and_then(|scores| attention::recipe(body, &form, scores, facts)) {
            Some(recipe) => recipe,
            None => in_steps(body, &form, scores, facts),
        };
    }
    let mut body = body.clone();
    let unit = Unit::new(&body, &form.operands, facts.gpu.precision).for_matrices(&body);
    let dtype = if unit.dtype.bytes() > 2 { body.term(id).dtype } else { unit.dtype };
    let variables = match unit.has_squares() {
        true => [&form.batch[..], &form.depth, &form.columns].concat(),
        false => [&form.batch[..], &form.columns, &form.depth].concat(),
    };
    let packing = (!form.columns.is_empty())
        .then(|| pack(&mut body, form.operands[1], variables, dtype, facts));
    let copies = plain::copies(&mut body, &form, unit, facts);
    let mut recipe = match epilogue::is_overwhelming(&body, &form, unit, facts) {
        true => before_epilogue(body, form, unit, facts),
        false => in_parts(body, form, unit, facts),
    };
    recipe.preparations.splice(..0, packing.into_iter().chain(copies).flatten());
    recipe
}

/// A product that is stored, and a second launch for its epilogue.
fn before_epilogue(mut body: Body, form: Form, unit: Unit, facts: &mut Facts) -> Recipe {
    let (outer, dtype) =
        ([&form.batch[..], &form.rows, &form.columns].concat(), body.term(form.term).dtype);
    let (product, bytes) = split_off(&mut body, form.term, &outer, dtype, false);
    let product = matrix::step(&product, &form, unit, None, facts);
    body.nest = Nest::Rows { outer, inner: Vec::new() };
    Recipe { preparations: vec![(product, bytes)], step: loops::step(&body, facts) }
}

/// A product of matrices. If it is small and deep, one launch sums parts of its depth and a second sums those.
fn in_parts(mut body: Body, mut form: Form, unit: Unit, facts: &mut Facts) -> Recipe {
    let (id, lhs, part) = (form.term, form.operands[0], Variable(body.extents.len()));
    // The first operand's place among the terms goes to the partial sums, so nothing else may need it.
    let may_split = unit.dtype.is_float()
        && part.0 < Variables::CAPACITY / 2
        && !stored_terms(&body).contains(&lhs);
    let parts = if may_split { shape::parts(&body, &form, unit, facts) } else { 1 };
    if parts == 1 {
        return matrix::step(&body, &form, unit, None, facts).into();
    }
    let (whole, outer) =
        (body.term(id).clone(), [&form.batch[..], &form.rows, &form.columns].concat());
    let variables = [&[part], &outer[..]].concat();
    body.extents.push(parts.into());
    body.terms[id.0].dtype = whole.dtype.working();
    let (partial, bytes) = split_off(&mut body, id, &variables, whole.dtype.working(), false);
    form.batch.insert(0, part);
    let partial = matrix::step(&partial, &form, unit, Some(part), facts);

    let sum =
        Term { operation: Operation::Reduce(Combiner::Sum), operands: [lhs][..].into(), ..whole };
    body.terms[lhs.0] = std::mem::replace(&mut body.terms[id.0], sum);
    body.nest = Nest::Rows { outer, inner: vec![part] };
    Recipe { preparations: vec![(partial, bytes)], step: loops::step(&body, facts) }
}

/// Whether attention over many keys had best store its scores, if those are of a bounded size. Its own dots have a
/// quarter of the rate of squares, and its tiles, which each walk all the keys, may be too few for the card.
fn is_quicker_in_steps(body: &Body, form: &Form, facts: &mut Facts) -> bool {
    const FEWEST_KEYS: i64 = 512;
    const MOST_SCORES: i64 = 1 << 25;
    /// The keys that a tile walks while two more launches would start.
    const LONG_WALK: i64 = 2048;
    let is_f32 = |id: TermId| body.term(form::source(body, id).0).dtype == DType::F32;
    let [batches, rows, keys] = [&form.batch, &form.rows, &form.depth].map(|own| body.count(own));
    let (gpu, guards) = (facts.gpu, &mut facts.context.guards);
    let tiles = &batches * rows.ceil_div(DOT_ROWS);
    let is_slow = match gpu.precision != Precision::BF16 && form.operands.into_iter().all(is_f32) {
        true => guards.at_most(&FEWEST_KEYS.into(), &keys),
        false => {
            guards.at_most(&LONG_WALK.into(), &keys)
                && guards.at_most(&tiles, &(gpu.multiprocessors / 8).into())
        }
    };
    is_slow && guards.at_most(&(batches * rows * keys), &MOST_SCORES.into())
}

/// Attention whose scores and weights go through memory.
fn in_steps(body: &Body, form: &Form, scores: Option<TermId>, facts: &mut Facts) -> Recipe {
    let (mut body, mut stages) = (body.clone(), Vec::new());
    // The option `tf32` leaves attention in `F32`.
    let precision =
        Some(facts.gpu.precision).filter(|own| *own != Precision::Tf32).unwrap_or_default();
    let (lhs, outer) = (form.operands[0], [&form.batch[..], &form.rows].concat());
    let variables = [&outer[..], &form.depth].concat();
    let unit =
        |body: &Body, form: &Form| Unit::new(body, &form.operands, precision).for_matrices(body);
    if let Some(scores) = scores {
        let dtype = body.term(scores).dtype;
        let (first, bytes) = split_off(&mut body, scores, &variables, dtype, false);
        let form = Form::new(&first, scores, facts.symbol_count());
        stages.push((matrix::step(&first, &form, unit(&first, &form), None, facts), bytes));
    }
    if scores != Some(lhs) {
        let dtype = body.term(lhs).dtype;
        let (mut weights, bytes) = split_off(&mut body, lhs, &variables, dtype, false);
        weights.nest = Nest::Rows { outer, inner: form.depth.clone() };
        stages.push((loops::step(&weights, facts), bytes));
    }
    let form = Form::new(&body, form.term, facts.symbol_count());
    let unit = unit(&body, &form);
    let mut recipe = in_parts(body, form, unit, facts);
    recipe.preparations.splice(..0, stages);
    recipe
}
