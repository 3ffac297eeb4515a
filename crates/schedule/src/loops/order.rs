//! Chooses the order of a group's loops and the axis that its lanes run along.

use seamweld_fuse::{Access, Affine, Body, Nest, Operation, TermId, Variable, Variables, typical};
use seamweld_graph::{Guards, Size};

use super::windows;
use crate::Context;
use crate::axes::{self, Axis, NO_VARIABLE};
use crate::terms::stored_terms;
use crate::tile::{Abreast, is_transposed};

#[derive(Clone)]
pub(super) struct Order {
    /// The outer axes that the lanes do not run along.
    pub rows: Vec<Axis>,
    pub inner: Vec<Axis>,
    pub lanes: Lanes,
    pub abreast: Abreast,
}

#[derive(Clone)]
pub(super) enum Lanes {
    /// Along the last inner axis.
    Along,
    /// Across rows, along this outer axis.
    Across(Axis),
}

impl Order {
    fn new(rows: Vec<Axis>, inner: Vec<Axis>, lanes: Lanes) -> Self {
        Self { rows, inner, lanes, abreast: Abreast::ALONE }
    }

    pub fn column(&self) -> Option<&Axis> {
        match &self.lanes {
            Lanes::Along => None,
            Lanes::Across(column) => Some(column),
        }
    }

    /// The variable that differs between lanes.
    pub fn along(&self) -> Variable {
        self.column().or(self.inner.last()).map_or(NO_VARIABLE, |axis| axis.variable)
    }

    pub fn describe(&self) -> String {
        let extents = |axes: &[Axis]| {
            axes.iter().map(|axis| axis.extent.to_string()).collect::<Vec<_>>().join(" x ")
        };
        let outer = extents(&self.rows.iter().chain(self.column()).cloned().collect::<Vec<_>>());
        match self.lanes {
            _ if self.inner.is_empty() => format!("elementwise [{outer}]"),
            Lanes::Along => format!("[{outer}] rows of [{}]", extents(&self.inner)),
            Lanes::Across(_) => format!("[{outer}] columns of [{}]", extents(&self.inner)),
        }
    }
}

pub(super) fn choose(body: &Body, context: &mut Context) -> Order {
    let symbol_count = context.guards.hints().len();
    let terms = stored_terms(body);
    let stores: Vec<&Affine> = body.stores.iter().map(|store| &store.access.at).collect();
    let affines = [stores.clone(), axes::affines_of(body, &terms)].concat();
    let (outer, inner) = match &body.nest {
        Nest::Rows { outer, inner } => (outer, inner),
        Nest::Serial(variables) => return serial(body, axes::merge(body, variables, &affines)),
        Nest::Product(_) => unreachable!("products have their own schedule"),
    };
    let loads = axes::load_addresses(body, &terms, symbol_count);
    let guides = if inner.is_empty() { [stores, loads].concat() } else { [loads, stores].concat() };
    let sorted = |variables| axes::in_memory_order(variables, &guides, symbol_count);
    let is_scan = axes::has_scan(body, &terms);
    let inner = if is_scan { inner.clone() } else { sorted(inner) };
    let [outer, inner] = [sorted(outer), inner].map(|order| axes::merge(body, &order, &affines));
    let model = Model {
        body,
        terms: &terms,
        outer: &outer,
        inner: &inner,
        lanes: context.machine.target.vector_bytes as i64 / 4,
        symbol_count,
    };
    let Some(best) = model.best(is_scan, &mut context.guards) else {
        return Order::new(outer, inner, Lanes::Across(Axis::none()));
    };

    let (mut rows, mut inner) = (outer.clone(), inner.clone());
    if best >= outer.len() {
        inner[best - outer.len()..].rotate_left(1);
        return Order::new(rows, inner, Lanes::Along);
    }
    let column = rows.remove(best);
    let is_staged = |row: &Axis| {
        terms.iter().any(|id| is_transposed(body, *id, row, column.variable, symbol_count))
    };
    if let Some(staged) = rows.iter().rposition(is_staged).filter(|_| inner.is_empty()) {
        rows[staged..].rotate_left(1);
    }
    // With the lanes along a line, the taps that neighbouring lines share go innermost.
    let is_shared = |tap: &Axis| rows.last().is_some_and(|row| windows::overlaps(body, row, tap));
    if let Some(tap) = inner.iter().rposition(is_shared).filter(|_| !is_scan) {
        inner[tap..].rotate_left(1);
    }
    Order::new(rows, inner, Lanes::Across(column))
}

/// Whether points that differ along `axis` never write one element of a scatter's result.
pub(super) fn is_apart(body: &Body, axis: &Axis) -> bool {
    !body.stores[0].access.at.step(axis.variable).is(0)
}

/// A scatter keeps its order. Its last axis goes into the lanes if they cannot collide, and have one index.
fn serial(body: &Body, mut rows: Vec<Axis>) -> Order {
    let lookups = Vec::from_iter(body.stores.iter().flat_map(|store| &store.access.lookups));
    let suits_lanes = |axis: &mut Axis| {
        is_apart(body, axis)
            && lookups
                .iter()
                .all(|(lookup, _)| !body.term(*lookup).variables.contains(axis.variable))
    };
    let column = rows.pop_if(suits_lanes).unwrap_or_else(Axis::none);
    rows.sort_by_key(|axis| !is_apart(body, axis));
    Order::new(rows, Vec::new(), Lanes::Across(column))
}

/// Counts the instructions for one outer point, with the lanes along each axis in turn.
struct Model<'a> {
    body: &'a Body,
    terms: &'a [TermId],
    outer: &'a [Axis],
    inner: &'a [Axis],
    lanes: i64,
    symbol_count: usize,
}

impl Model<'_> {
    /// The best axis, counting through the outer ones and then the inner.
    fn best(&self, is_scan: bool, guards: &mut Guards) -> Option<usize> {
        let axes: Vec<_> = self.outer.iter().chain(self.inner).collect();
        // A symbolic axis is taken to be long until it wins, so that only winners cost a guard.
        let mut lengths: Vec<_> = axes.iter().map(|axis| axis.extent.as_constant()).collect();
        loop {
            let cost = |index: &usize| {
                self.cost(
                    axes[*index],
                    *index >= self.outer.len(),
                    lengths[*index].unwrap_or(self.lanes),
                )
            };
            let keeps_order =
                |index: &usize| !is_scan || !(self.outer.len()..axes.len() - 1).contains(index);
            let best = (0..axes.len())
                .rev()
                .filter(keeps_order)
                .min_by(|a, b| cost(a).total_cmp(&cost(b)))?;
            if lengths[best].is_some() || axes.len() == 1 {
                return Some(best);
            }
            let is_below = |limit: &i64| guards.less(&axes[best].extent, &Size::from(*limit));
            lengths[best] = Some(
                [8, 3]
                    .into_iter()
                    .take_while(is_below)
                    .last()
                    .map_or(self.lanes, |limit| limit / 2),
            );
        }
    }

    fn cost(&self, axis: &Axis, is_inner: bool, length: i64) -> f64 {
        /// Combining the lanes of one reduction, which is mostly latency.
        const COMBINE: f64 = 16.0;
        /// A step of a sum that has no other beside it, and is too long for the processor to start the next early.
        const LATENCY: f64 = 4.0;
        const LONG_CHAIN: f64 = 64.0;
        let inner = axes::variables(self.inner);
        let row_length = typical(&axes::count(self.inner), self.symbol_count) as f64;
        let busy_lanes = length as f64 / (length as u64).div_ceil(self.lanes as u64) as f64;
        let is_one_chain =
            !is_inner && length <= self.lanes && row_length >= LONG_CHAIN && self.inner.len() == 1;
        let repeats = |variables: Variables| match (variables.meets(inner), is_inner) {
            (true, _) => row_length / busy_lanes,
            (false, true) => 1.0,
            (false, false) => 1.0 / busy_lanes,
        };
        let terms = self.terms.iter().map(|id| {
            let term = self.body.term(*id);
            match &term.operation {
                Operation::Reduce(_) | Operation::Scan(_) => {
                    let step = if is_one_chain { LATENCY } else { 1.0 };
                    repeats(inner) * step + if is_inner { COMBINE } else { 0.0 }
                }
                Operation::Load { access, .. } => {
                    let is_staged = self.inner.is_empty()
                        && self.outer.iter().any(|row| {
                            is_transposed(self.body, *id, row, axis.variable, self.symbol_count)
                        });
                    let is_rearranged =
                        super::weights::can_rearrange(self.body, *id, self.symbol_count);
                    let cost = self.access_cost(access, axis, busy_lanes);
                    repeats(term.variables)
                        * if is_rearranged {
                            1.0
                        } else if is_staged {
                            cost.min(6.0)
                        } else {
                            cost
                        }
                }
                operation => repeats(term.variables) * operation.cost() as f64,
            }
        });
        let stores = self.body.stores.iter().map(|store| {
            repeats(store.access.at.variables())
                * 2.0
                * self.access_cost(&store.access, axis, busy_lanes)
        });
        terms.chain(stores).sum()
    }

    fn access_cost(&self, access: &Access, axis: &Axis, busy_lanes: f64) -> f64 {
        let is_gather = access
            .lookups
            .iter()
            .any(|(lookup, _)| self.body.term(*lookup).variables.contains(axis.variable));
        match access.at.step(axis.variable).as_constant() {
            Some(0 | 1) if !is_gather => 1.0,
            Some(step @ (-1 | 2..=4)) if !is_gather => 2.0 * step.abs() as f64,
            _ => 8.0 + 2.0 * busy_lanes,
        }
    }
}
