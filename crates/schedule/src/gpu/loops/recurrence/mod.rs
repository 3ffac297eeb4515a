//! All the trips of a small loop in one launch, since a launch for each would take several times as long as its work.
//!
//! The body must be one group, with at most one level of reductions. Its *strands*, such as the rows of a batch, are the
//! points of outer variables that never read each other's carries. Each strand is a block, so a barrier parts its trips.

mod form;
mod strand;

use seamweld_fuse::{Affine, Body, Fused, Group, Home, Nest, Operation, TermId, Variable};
use seamweld_graph::{Recurrence, Size};
use seamweld_kernel::DType;

use crate::gpu::Gpu;
use crate::gpu::facts::{Facts, piece_lanes};
use crate::gpu::space::Space;
use crate::terms::{combines, is_lookup, is_reduction, literal, stored_terms};
use crate::{Context, Recipe, axes};
use form::Form;

/// What a slot is to the loop.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Invariant,
    /// The first value of the carry with this number, or its last.
    First(usize),
    Last(usize),
    /// It has a part for each trip.
    Slices,
}

/// The body of a loop, as far as it does not depend on how that is shared out.
struct Trip<'b> {
    body: &'b Body,
    terms: Vec<TermId>,
    roles: Vec<Role>,
    /// The size of each slot in one trip.
    bytes: Vec<Size>,
    count: Size,
    inner: Space,
    /// The terms that differ from trip to trip.
    changing: Vec<TermId>,
    /// What does not change and is an operand of what does: over the inner variables, and otherwise.
    weights: Vec<TermId>,
    biases: Vec<TermId>,
}

/// The launch of the whole loop whose body is `fused`, if that is suitable.
pub(crate) fn whole_loop(
    fused: &Fused,
    recurrence: &Recurrence,
    gpu: Gpu,
    context: &mut Context,
) -> Option<Recipe> {
    let [group] = Vec::from_iter(fused.groups.iter().filter(|group| !group.is_setup))[..] else {
        return None;
    };
    let (facts, Nest::Rows { outer, inner }) = (&mut Facts::new(gpu, context), &group.body.nest)
    else {
        return None;
    };
    let trip = Trip::new(fused, group, recurrence, [outer, inner], facts)?;
    let form = Form::choose(&trip, outer, recurrence.carries.len(), facts)?;
    let has_trips = facts.context.guards.at_most(&Size::ONE, &recurrence.trips);
    has_trips.then(|| strand::step(&trip, &form, facts).into())
}

pub(crate) fn has_a_part_for_each_trip(home: &Home, recurrence: &Recurrence) -> bool {
    role(home, recurrence) == Role::Slices
}

fn role(home: &Home, recurrence: &Recurrence) -> Role {
    match *home {
        Home::Input(input) if recurrence.slices.contains(&input) => Role::Slices,
        Home::Input(input) => recurrence
            .carries
            .iter()
            .position(|own| *own == Some(input))
            .map_or(Role::Invariant, Role::First),
        Home::Output(output) if output < recurrence.carries.len() => Role::Last(output),
        Home::Output(_) => Role::Slices,
        _ => Role::Invariant,
    }
}

impl<'b> Trip<'b> {
    fn new(
        Fused { graph, storage, .. }: &Fused,
        group: &'b Group,
        recurrence: &Recurrence,
        [outer, inner]: [&[Variable]; 2],
        facts: &mut Facts,
    ) -> Option<Self> {
        let (body, terms) = (&group.body, stored_terms(&group.body));
        let describe = |own: &usize| {
            let (home, node) = (&storage[*own].home, graph.node(storage[*own].value));
            (
                role(home, recurrence),
                node.shape.iter().product::<Size>() * node.dtype.bytes() as i64,
            )
        };
        let (roles, bytes) = group.slots.iter().map(describe).unzip();
        let axes = axes::merge(body, inner, &axes::affines_of(body, &terms));
        let width = facts.width(&axes, piece_lanes(DType::F32));
        let (count, (changing, weights, biases)) = (recurrence.trips.clone(), <_>::default());
        let mut trip = Self {
            body,
            terms,
            roles,
            bytes,
            count,
            inner: Space::new(axes, width),
            changing,
            weights,
            biases,
        };
        trip.changing = trip.changing_terms();
        (trip.weights, trip.biases) =
            trip.invariant_operands().into_iter().partition(|id| trip.is_inner(*id));
        let stores_points =
            body.stores.iter().all(|own| own.access.at.variables() == outer.iter().collect());
        (stores_points && trip.terms.iter().all(|id| trip.can_evaluate(*id))).then_some(trip)
    }

    fn can_evaluate(&self, id: TermId) -> bool {
        let (body, term) = (self.body, self.body.term(id));
        match self.changing_load(id) {
            Some(_) => term.operation.conditions().is_empty(),
            None if is_reduction(body, id) => !body
                .reachable([term.operands[0]], |_| true)
                .into_iter()
                .any(|own| combines(body, own)),
            None => !combines(body, id) && !is_lookup(body, id),
        }
    }

    /// The slot and the address of `id`, if it loads what differs from trip to trip.
    fn changing_load(&self, id: TermId) -> Option<(usize, &'b Affine)> {
        let Operation::Load { slot, access, .. } = &self.body.term(id).operation else {
            return None;
        };
        (self.roles[*slot] != Role::Invariant).then_some((*slot, &access.at))
    }

    fn changing_terms(&self) -> Vec<TermId> {
        self.terms.iter().fold(Vec::new(), |mut changing, &id| {
            let changes = self.changing_load(id).is_some()
                || is_reduction(self.body, id)
                || self.body.term(id).operands.iter().any(|operand| changing.contains(operand));
            changing.extend(changes.then_some(id));
            changing
        })
    }

    fn invariant_operands(&self) -> Vec<TermId> {
        let is_operand = |id: &TermId| {
            !self.changing.contains(id)
                && literal(self.body, *id).is_none()
                && self.changing.iter().any(|user| self.body.term(*user).operands.contains(id))
        };
        self.terms.iter().copied().filter(is_operand).collect()
    }

    /// Whether `id` loads from a slice.
    fn is_slice(&self, id: TermId) -> bool {
        self.changing_load(id).is_some_and(|(slot, _)| self.roles[slot] == Role::Slices)
    }

    fn is_inner(&self, id: TermId) -> bool {
        self.body.term(id).variables.meets(axes::variables(&self.inner.axes))
    }
}
