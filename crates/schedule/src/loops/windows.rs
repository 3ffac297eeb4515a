//! Computes several neighbouring windows at once, as in pooling and depthwise convolution, so that they
//! share the loads of their overlap and of their weights; or several rows, so that they share their stores.

use seamweld_fuse::{Affine, Body, Operation, Store, Term, TermId, Variable};
use seamweld_graph::{Guards, Size};

use super::order::Order;
use crate::Context;
use crate::axes::{self, Axis};
use crate::terms::is_reduction;
use crate::tile::{Abreast, MOST_INTERLEAVED, UNROLLED_TRIPS};

/// Their sums and a line of weights just fit sixteen registers.
const MOST_WINDOWS: i64 = 7;
/// So many share most of what they can, and waste little at the end of a line of any length.
const ENOUGH_WINDOWS: i64 = 4;
const LONGEST_RAGGED: i64 = 1024;
/// The longest line of taps that is written out, if each is a few instructions.
const MOST_TAPS: i64 = 32;

/// `body` with as many neighbours side by side as fit the registers, if they have loads to share.
pub(super) fn side_by_side(
    body: &Body,
    order: &Order,
    context: &mut Context,
) -> Option<(Body, Order)> {
    let (row, tap) = (order.rows.last()?, order.inner.last()?);
    let is_across = order.column().is_some();
    let shares_taps = is_across && overlaps(body, row, tap);
    // In the gradient of a filter, its taps are the rows.
    let slides = shares_taps || overlaps(body, tap, row) || (is_across && is_padded(body, order));
    if !slides || row.parts.len() > 1 || has_lookups(body) {
        return None;
    }
    let most = most_windows(body, order, context.machine.target.vector_registers as i64);
    // A tile then takes whole lines. One of open length counts as short only in an image.
    let is_short =
        row.extent.as_constant().map_or(order.inner.len() > 1, |own| own <= LONGEST_RAGGED);
    let count = count_in_line(&row.extent, most, is_across && is_short, &mut context.guards)?;
    let (mut wide, mut order) = (replicate(body, row.variable, count), order.clone());
    let is_even = row.extent.exact_div(&count.into()).is_some();
    if is_even {
        stretch(&mut wide, row.variable, count);
    }
    order.abreast = Abreast {
        ragged_count: (!is_even).then_some(count),
        most_taps: if shares_taps { MOST_TAPS } else { UNROLLED_TRIPS },
    };
    order.rows.last_mut().expect("there is a row").extent = row.extent.ceil_div(count);
    Some((wide, order))
}

fn most_windows(body: &Body, order: &Order, registers: i64) -> i64 {
    let is_strided = |term: &Term| {
        matches!(&term.operation, Operation::Load { access, .. }
            if access.at.step(order.along()).as_constant().is_none_or(|step| step > 1))
    };
    // Loads with gaps take registers for their shuffles.
    let most = if body.terms.iter().any(is_strided) { registers / 4 - 1 } else { MOST_WINDOWS };
    let reductions = (0..body.terms.len()).filter(|own| is_reduction(body, TermId(*own))).count();
    (most + 1).checked_div(reductions as i64).unwrap_or(0).min(most)
}

/// How many of a line's `windows` go together. If that `may_be_ragged`, the last ones overlap those before.
pub(crate) fn count_in_line(
    windows: &Size,
    most: i64,
    may_be_ragged: bool,
    guards: &mut Guards,
) -> Option<i64> {
    let enough = most.min(ENOUGH_WINDOWS);
    let Some(windows) = windows.as_constant() else {
        return (may_be_ragged && enough > 1 && guards.at_most(&enough.into(), windows))
            .then_some(enough);
    };
    let even = (2..=most).rev().find(|count| windows % count == 0);
    if !may_be_ragged || even >= Some(enough) {
        return even;
    }
    // What a group cannot share costs about half a window.
    (2..=most.min(windows)).min_by_key(|count| (windows + count - 1) / count * (2 * count + 1))
}

/// `body` with a few rows side by side: those whose elements take turns in memory, as the phases of an upsampled line
/// do, or those that read the same windows, as the filters of one channel do.
pub(super) fn in_turns(body: &Body, order: &Order) -> Option<(Body, Order)> {
    /// More would take long to compile.
    const MOST_TERMS: i64 = 256;
    let (at, column) = (&body.stores[0].access.at, order.column()?.variable);
    let turns_of = |row: &Axis| {
        let turns = row.extent.as_constant().filter(|own| (2..=MOST_INTERLEAVED).contains(own))?;
        let fills_gaps = at.step(column).is(turns) && at.step(row.variable).is(1);
        let shares_windows =
            is_padded(body, order) && conditions(body).all(|own| own.step(row.variable).is(0));
        let is_innermost = order.rows.last().is_some_and(|last| last.variable == row.variable);
        (row.parts.len() == 1 && (fills_gaps || (shares_windows && is_innermost))).then_some(turns)
    };
    let (place, turns) =
        order.rows.iter().enumerate().find_map(|(place, row)| Some((place, turns_of(row)?)))?;
    (!has_lookups(body) && turns * body.terms.len() as i64 <= MOST_TERMS).then(|| {
        let mut order = order.clone();
        let variable = order.rows.remove(place).variable;
        let mut wide = replicate(body, variable, turns);
        stretch(&mut wide, variable, turns);
        (wide, order)
    })
}

fn has_lookups(body: &Body) -> bool {
    body.terms.iter().any(|term| matches!(term.operation, Operation::Lookup { .. }))
}

fn conditions(body: &Body) -> impl Iterator<Item = &Affine> {
    body.terms.iter().flat_map(|term| term.operation.conditions())
}

/// Whether the windows slide into padding, all the lanes at once. The parts of a split sum do not: each starts where
/// the last one ends.
fn is_padded(body: &Body, order: &Order) -> bool {
    let slides = |condition: &Affine, tap: &Axis| {
        let span = condition.step(tap.variable) * (&tap.extent - 1);
        let mut outer = (condition.variables() - axes::variables(&order.inner)).iter();
        outer.any(|own| {
            Size::ONE.is_at_most(&condition.step(own)) && condition.step(own).is_at_most(&span)
        })
    };
    conditions(body)
        .any(|own| own.step(order.along()).is(0) && order.inner.iter().any(|tap| slides(own, tap)))
}

/// Whether the windows of neighbours along `row` share elements along `tap`.
pub(super) fn overlaps(body: &Body, row: &Axis, tap: &Axis) -> bool {
    let cost = body.terms.iter().filter(|term| term.variables.contains(tap.variable));
    let is_light = cost.map(|term| term.operation.cost()).sum::<usize>() <= 8;
    let most = if is_light { MOST_TAPS } else { UNROLLED_TRIPS };
    let strides = 1..tap.extent.as_constant().filter(|taps| *taps <= most).unwrap_or(0);
    body.terms.iter().any(|term| {
        let Operation::Load { access, .. } = &term.operation else { return false };
        let (along, within) = (access.at.step(row.variable), access.at.step(tap.variable));
        !within.is(0)
            && strides.clone().any(|stride| along == &within * stride || within == &along * stride)
    })
}

/// `body` at `count` consecutive positions of `variable`.
fn replicate(body: &Body, variable: Variable, count: i64) -> Body {
    let mut wide = Body { terms: Vec::new(), stores: Vec::new(), ..body.clone() };
    let mut renamed: Vec<TermId> = vec![TermId(0); body.terms.len()];
    for copy in 0..count {
        let shift = |affine: &mut Affine| *affine = affine.shifted(&(affine.step(variable) * copy));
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

/// Makes each step of `variable` pass `count` of its positions.
fn stretch(body: &mut Body, variable: Variable, count: i64) {
    body.extents[variable.0] = body.extents[variable.0].floor_div(count);
    let loads = body.terms.iter_mut().flat_map(|term| term.operation.affines_mut());
    for affine in loads.chain(body.stores.iter_mut().map(|store| &mut store.access.at)) {
        affine.add_step(variable, affine.step(variable) * (count - 1));
    }
}
