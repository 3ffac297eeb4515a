//! Computes several neighbouring windows at once, as in pooling and depthwise convolution, so that they
//! share the loads of their overlap and of their weights; or several rows, so that they share their stores.

use seamweld_fuse::{Affine, Body, Operation, Store, Term, TermId, Variable};
use seamweld_graph::Size;

use super::order::Order;
use crate::axes::Axis;
use crate::tile::{MOST_INTERLEAVED, UNROLLED_TRIPS};

/// `body` with as many neighbours side by side as divide its rows evenly and fit the `registers`, if its windows overlap.
pub(super) fn side_by_side(body: &Body, order: &Order, registers: i64) -> Option<(Body, Order)> {
    /// Their sums and a line of weights just fit sixteen registers.
    const MOST_WINDOWS: i64 = 7;
    let (row, tap) = (order.rows.last()?, order.inner.last()?);
    // In the gradient of a filter, its taps are the rows.
    let slides = (order.column().is_some() && overlaps(body, row, tap)) || overlaps(body, tap, row);
    let extent = row.extent.as_constant()?;
    let is_simple = row.parts.len() == 1
        && body.terms.iter().filter(|term| matches!(term.operation, Operation::Reduce(_))).count()
            == 1
        && !has_lookups(body);
    let is_strided = |term: &Term| matches!(&term.operation, Operation::Load { access, .. } if access.at.step(order.along()).as_constant().is_none_or(|step| step > 1));
    // Loads with gaps take registers for their shuffles.
    let most = if body.terms.iter().any(is_strided) { registers / 4 - 1 } else { MOST_WINDOWS };
    let copies = (2..=most).rev().find(|copies| extent % copies == 0)?;
    (is_simple && slides).then(|| {
        let mut order = order.clone();
        order.rows.last_mut().expect("there is a row").extent = (extent / copies).into();
        (replicate(body, row.variable, copies), order)
    })
}

/// `body` with the rows side by side whose elements take turns in memory, as the phases of an upsampled line do.
pub(super) fn in_turns(body: &Body, order: &Order) -> Option<(Body, Order)> {
    /// More would take long to compile.
    const MOST_TERMS: i64 = 256;
    let at = &body.stores[0].access.at;
    let turns = at
        .step(order.column()?.variable)
        .as_constant()
        .filter(|own| (2..=MOST_INTERLEAVED).contains(own))?;
    let fills_gaps =
        |row: &Axis| row.parts.len() == 1 && row.extent.is(turns) && at.step(row.variable).is(1);
    let place = order.rows.iter().position(fills_gaps)?;
    (!has_lookups(body) && turns * body.terms.len() as i64 <= MOST_TERMS).then(|| {
        let mut order = order.clone();
        (replicate(body, order.rows.remove(place).variable, turns), order)
    })
}

fn has_lookups(body: &Body) -> bool {
    body.terms.iter().any(|term| matches!(term.operation, Operation::Lookup { .. }))
}

/// Whether the windows of neighbours along `row` share elements along `tap`.
pub(super) fn overlaps(body: &Body, row: &Axis, tap: &Axis) -> bool {
    let strides = 1..tap.extent.as_constant().filter(|taps| *taps <= UNROLLED_TRIPS).unwrap_or(0);
    body.terms.iter().any(|term| {
        let Operation::Load { access, .. } = &term.operation else { return false };
        let (along, within) = (access.at.step(row.variable), access.at.step(tap.variable));
        !within.is(0)
            && strides.clone().any(|stride| along == &within * stride || within == &along * stride)
    })
}

fn replicate(body: &Body, variable: Variable, copies: i64) -> Body {
    let mut wide = Body { terms: Vec::new(), stores: Vec::new(), ..body.clone() };
    wide.extents[variable.0] = body.extents[variable.0].floor_div(copies);
    let mut renamed: Vec<TermId> = vec![TermId(0); body.terms.len()];
    for copy in 0..copies {
        let shift = |affine: &mut Affine| {
            let step: Size = affine.step(variable);
            *affine = affine.shifted(&(&step * copy));
            affine.add_step(variable, step * (copies - 1));
        };
        for (index, term) in body
            .terms
            .iter()
            .enumerate()
            .filter(|(_, term)| copy == 0 || term.variables.contains(variable))
        {
            let mut term = term.clone();
            term.operands.iter_mut().for_each(|operand| *operand = renamed[operand.0]);
            term.operation.affines_mut().for_each(shift);
            renamed[index] = TermId(wide.terms.len());
            wide.terms.push(term);
        }
        for store in &body.stores {
            let mut store = Store { value: renamed[store.value.0], ..store.clone() };
            shift(&mut store.access.at);
            wide.stores.push(store);
        }
    }
    wide
}
