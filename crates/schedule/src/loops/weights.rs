//! Rearranges weights that a kernel would otherwise gather again and again, such as the filters of a depthwise
//! convolution: once if they are constant, and otherwise before each launch.

use seamweld_fuse::{
    Access, Affine, Body, Nest, Operation, Store, Term, TermId, Variables, typical,
};
use seamweld_graph::Size;

use super::order::{self, Order};
use crate::axes;
use crate::{Context, Step};

/// Whether the load `id` reads a box of constant shape with no conditions, and does so many times.
pub(crate) fn can_rearrange(body: &Body, id: TermId, symbol_count: usize) -> bool {
    /// With fewer gathers of each element, or in all, a launch would not pay.
    const FEWEST_READS: [i64; 2] = [32, 1 << 15];
    let term = body.term(id);
    let Operation::Load { slot, access, conditions } = &term.operation else { return false };
    let is_constant = |size: &Size| size.as_constant().is_some();
    let is_used_once = body.stores.iter().all(|store| body.fixed_slots[store.slot]);
    let count = |variables: Variables| {
        typical(&body.count(&Vec::from_iter(variables.iter())), symbol_count)
    };
    let is_reread = || {
        let all = body.terms.iter().map(|own| own.variables).collect();
        body.band.is_empty()
            && count(all - term.variables) >= FEWEST_READS[0]
            && count(all) >= FEWEST_READS[1]
    };
    !is_used_once
        && (body.fixed_slots[*slot] || is_reread())
        && conditions.is_empty()
        && !access.at.variables().meets(body.band.iter().collect())
        && access.lookups.is_empty()
        && is_constant(&access.at.offset)
        && access
            .at
            .steps()
            .iter()
            .all(|(variable, step)| is_constant(step) && is_constant(&body.extents[variable.0]))
}

/// `body` reading new slots in place of its strided weights, and the steps that fill those slots.
pub(super) fn rearrange(
    body: &Body,
    order: &Order,
    context: &mut Context,
) -> Option<(Body, Vec<(Step, Size)>)> {
    let along = order.along();
    let loops = order.rows.iter().chain(&order.inner).chain(order.column());
    let loop_variables: Vec<_> = loops.flat_map(|axis| &axis.parts).copied().collect();
    let mut rearranged = None;
    for (index, term) in body.terms.iter().enumerate() {
        let Operation::Load { access, .. } = &term.operation else { continue };
        let step = access.at.step(along);
        if step.is(0)
            || step.is(1)
            || !can_rearrange(body, TermId(index), context.guards.hints().len())
        {
            continue;
        }
        let (body, preparations) = rearranged.get_or_insert_with(|| (body.clone(), Vec::new()));
        let variables: Vec<_> = loop_variables
            .iter()
            .copied()
            .filter(|variable| term.variables.contains(*variable))
            .collect();
        let (slot, at) = (body.fixed_slots.len(), axes::flat(body, &variables));
        body.fixed_slots.push(true);
        let bytes = body.count(&variables) * term.dtype.bytes() as i64;
        let copy =
            copy_body(body, term, slot, &at, Nest::Rows { outer: variables, inner: Vec::new() });
        preparations.push((super::step(&copy, &order::choose(&copy, context), context), bytes));
        body.terms[index].operation = Operation::Load {
            slot,
            access: Access { at, lookups: Vec::new() },
            conditions: Vec::new(),
        };
    }
    rearranged
}

fn copy_body(body: &Body, load: &Term, slot: usize, at: &Affine, nest: Nest) -> Body {
    let store = Store {
        slot,
        access: Access { at: at.clone(), lookups: Vec::new() },
        value: TermId(0),
        combiner: None,
    };
    Body {
        extents: body.extents.clone(),
        terms: vec![load.clone()],
        stores: vec![store],
        nest,
        fixed_slots: body.fixed_slots.clone(),
        band: Vec::new(),
    }
}
