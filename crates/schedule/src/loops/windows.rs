//! Computes several neighbouring windows at once, as in pooling and depthwise convolution, so that they
//! share the loads of their overlap and of their weights.

use seamweld_fuse::{Affine, Body, Operation, Store, TermId, Variable};
use seamweld_graph::Size;

use super::order::Order;
use crate::axes::Axis;
use crate::tile::UNROLLED_TRIPS;

/// `body` with as many neighbours side by side as divide its rows evenly, up to `most`, if its windows overlap.
pub(super) fn side_by_side(body: &Body, order: &Order, most: i64) -> Option<(Body, Order)> {
    let (row, tap, _) = (order.rows.last()?, order.inner.last()?, order.column()?);
    let extent = row.extent.as_constant()?;
    let is_simple = row.parts.len() == 1
        && body.terms.iter().filter(|term| matches!(term.operation, Operation::Reduce(_))).count()
            == 1
        && !body.terms.iter().any(|term| matches!(term.operation, Operation::Lookup { .. }));
    let copies = (2..=most).rev().find(|copies| extent % copies == 0)?;
    (is_simple && overlaps(body, row, tap)).then(|| {
        let mut order = order.clone();
        order.rows.last_mut().expect("there is a row").extent = (extent / copies).into();
        (replicate(body, row.variable, copies), order)
    })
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
