//! Loops: variables put in the order of memory, and merged where every address lets them.

use seamweld_fuse::{Affine, Body, Operation, Term, TermId, Variable, Variables, typical};
use seamweld_graph::Size;

use crate::terms::{is_product, is_scan};

/// Stands in for the vector axis of work that has none.
pub(crate) const NO_VARIABLE: Variable = Variable(Variables::CAPACITY - 1);
/// The row within a tile, for addressing scratch memory.
pub(crate) const TILE_ROW: Variable = Variable(Variables::CAPACITY - 2);

/// The row within a block of rows that go through their passes together.
pub(crate) const BLOCK_ROW: Variable = Variable(Variables::CAPACITY - 3);

/// One loop over one or more variables.
#[derive(Clone)]
pub(crate) struct Axis {
    /// The innermost of the variables. It runs over the whole extent while the others stay at zero.
    pub variable: Variable,
    pub parts: Vec<Variable>,
    pub extent: Size,
}

impl Axis {
    /// An axis of one element that nothing depends on.
    pub fn none() -> Self {
        Self { variable: NO_VARIABLE, parts: Vec::new(), extent: Size::ONE }
    }

    /// The position along this axis, in terms of its parts.
    pub fn position(&self, body: &Body) -> Affine {
        flat(body, &self.parts)
    }
}

/// The row-major position in the box of `variables`.
pub(crate) fn flat(body: &Body, variables: &[Variable]) -> Affine {
    Affine::flat(variables.iter().map(|variable| (*variable, &body.extents[variable.0])))
}

pub(crate) fn count(axes: &[Axis]) -> Size {
    axes.iter().map(|axis| &axis.extent).product()
}

pub(crate) fn variables(axes: &[Axis]) -> Variables {
    axes.iter().flat_map(|axis| &axis.parts).collect()
}

/// `variables` from the largest step to the smallest, by the first of `guides` that has the variable.
pub(crate) fn in_memory_order(
    variables: &[Variable],
    guides: &[&Affine],
    symbol_count: usize,
) -> Vec<Variable> {
    let step = |variable: Variable| {
        guides.iter().map(|guide| guide.step(variable)).find(|step| !step.is(0))
    };
    let mut ordered = variables.to_vec();
    ordered.sort_by_cached_key(|variable| {
        std::cmp::Reverse(step(*variable).map_or(i64::MAX, |step| typical(&step, symbol_count)))
    });
    ordered
}

/// The fewest loops that visit `variables` in order and keep each of `affines` affine.
pub(crate) fn merge(body: &Body, variables: &[Variable], affines: &[&Affine]) -> Vec<Axis> {
    let mut axes: Vec<Axis> = Vec::new();
    for &variable in variables {
        let extent = &body.extents[variable.0];
        let continues = |axis: &&mut Axis| {
            affines
                .iter()
                .all(|affine| affine.step(axis.variable) == affine.step(variable) * extent)
        };
        match axes.last_mut().filter(continues) {
            Some(axis) => {
                axis.parts.push(variable);
                (axis.variable, axis.extent) = (variable, &axis.extent * extent);
            }
            None => axes.push(Axis { variable, parts: vec![variable], extent: extent.clone() }),
        }
    }
    axes
}

/// The terms that `roots` need, down to products but not into them.
pub(crate) fn nest_terms(body: &Body, roots: impl IntoIterator<Item = TermId>) -> Vec<TermId> {
    body.reachable(roots, |id| !is_product(body, id))
}

/// Whether one of `terms` is a scan. It keeps the order of its axis, even where a reshape has cut that in parts.
pub(crate) fn has_scan(body: &Body, terms: &[TermId]) -> bool {
    terms.iter().any(|id| is_scan(body, *id))
}

pub(crate) fn affines_of<'a>(body: &'a Body, terms: &[TermId]) -> Vec<&'a Affine> {
    terms.iter().flat_map(|id| body.term(*id).operation.affines()).collect()
}

/// The addresses of [`loads`].
pub(crate) fn load_addresses<'a>(
    body: &'a Body,
    terms: &[TermId],
    symbol_count: usize,
) -> Vec<&'a Affine> {
    loads(body, terms, symbol_count).into_iter().map(|(at, _)| at).collect()
}

/// The loads among `terms` with their addresses: data before weights, and larger before smaller.
pub(crate) fn loads<'a>(
    body: &'a Body,
    terms: &[TermId],
    symbol_count: usize,
) -> Vec<(&'a Affine, &'a Term)> {
    let mut loads: Vec<_> = terms
        .iter()
        .filter_map(|id| match &body.term(*id).operation {
            Operation::Load { slot, access, .. } => {
                Some((body.fixed_slots[*slot], &access.at, body.term(*id)))
            }
            _ => None,
        })
        .collect();
    // Rows that indices pick count in full, and single elements not at all.
    let size = |at: &Affine, load: &Term| match at.steps() {
        [] => 1,
        _ => typical(&body.count(&Vec::from_iter(load.variables.iter())), symbol_count),
    };
    loads.sort_by_cached_key(|(is_fixed, at, load)| (*is_fixed, std::cmp::Reverse(size(at, load))));
    loads.into_iter().map(|(_, at, load)| (at, load)).collect()
}
