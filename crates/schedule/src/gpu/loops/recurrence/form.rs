//! Cuts a loop's body into strands, and shares out one of them among the threads of a block.

use seamweld_fuse::{Affine, TermId, Variable, Variables};
use seamweld_kernel::DType;
use seamweld_kernel::block::{PIECE_BYTES, REGISTERS, WARP};

use super::{Role, Trip};
use crate::axes;
use crate::gpu::facts::Facts;
use crate::gpu::space::{Space, ceil_div};

const LANES: i64 = WARP as i64;
/// Every thread repeats the work that follows its team's reductions. Measured on an H200: the second number is better
/// only if the weights need its registers, and more threads are worse.
const USUAL_THREADS: [i64; 2] = [128, 256];
const MOST_THREADS: i64 = 1024;
/// A team's member should have this many terms of a sum, and a strand this many in all.
const FEWEST_TERMS: i64 = 16;
const FEWEST_IN_A_STRAND: i64 = 64;
/// A thread's code has no loop over these.
const MOST_TURNS: i64 = 64;
/// One multiprocessor takes about as long for this many instructions as the whole card does for a small launch.
const MOST_WORK: i64 = 1 << 18;
/// The instructions that it could have run while it loads an element from memory.
const LOAD_COST: i64 = 16;
/// The registers that a thread needs beside what it keeps from trip to trip.
const WORKING_REGISTERS: i64 = 64;

pub(super) struct Form {
    pub strands: Space,
    /// Those of one strand.
    pub points: Space,
    pub carries: Vec<Carry>,
    pub threads: Threading,
}

/// One strand's part of a carry.
pub(super) struct Carry {
    pub dtype: DType,
    /// Where it starts in the whole.
    pub start: Affine,
    pub elements: i64,
}

#[derive(Clone, Copy)]
pub(super) struct Threading {
    pub count: i64,
    /// How many share a point, and the inner vectors that each of those takes.
    pub team: i64,
    pub turns: i64,
    /// For how many turns the weights stay in registers, and the shared memory that the others take.
    pub turns_in_registers: i64,
    pub shared_bytes: i64,
}

impl Form {
    /// The most strands that are each worth a block, if the card holds about all of them at once. More would wait for
    /// the whole loop of others.
    pub fn choose(
        trip: &Trip,
        outer: &[Variable],
        carries: usize,
        facts: &mut Facts,
    ) -> Option<Self> {
        let cuts = (0..=outer.len()).map(|cut| outer.split_at(cut));
        let mut forms =
            Vec::from_iter(cuts.filter_map(|parts| Self::new(trip, parts, carries, facts)));
        let is_worth_a_block = |form: &Self| {
            let terms = form.points.count() * axes::count(&trip.inner.axes);
            terms.as_constant() >= Some(FEWEST_IN_A_STRAND)
        };
        forms.truncate(forms.iter().rposition(is_worth_a_block).unwrap_or(0) + 1);
        let form = forms.pop()?;
        let residents = (2 * USUAL_THREADS[1] / form.threads.count).max(1);
        let most = residents * facts.gpu.multiprocessors as i64;
        facts.context.guards.at_most(&form.strands.count(), &most.into()).then_some(form)
    }

    /// `None` if those are no `strands`, or one is too much for a block.
    fn new(
        trip: &Trip,
        (strands, points): (&[Variable], &[Variable]),
        carries: usize,
        facts: &Facts,
    ) -> Option<Self> {
        /// Each piece of shared memory may have to start this much later.
        const SLACK: i64 = 1024;
        let (body, room) = (trip.body, facts.gpu.room(1));
        let carries = (0..carries).map(|number| Carry::new(trip, number, strands.iter().collect()));
        let carries = carries
            .map(|carry| carry.filter(|own| own.elements <= room))
            .collect::<Option<Vec<_>>>()?;
        let count = body.count(points).as_constant().filter(|count| *count <= MOST_THREADS)?;
        let vectors = trip.inner.count().as_constant().filter(|own| *own <= MOST_TURNS * LANES)?;
        let [few, more] = USUAL_THREADS.map(|usual| Threading::new(trip, count, vectors, usual));
        let threads = if few.shared_bytes == 0 && few.turns <= MOST_TURNS { few } else { more };
        let carried = carries.iter().map(|carry| 2 * carry.bytes() + SLACK).sum::<i64>();
        let fits = threads.turns <= MOST_TURNS
            && threads.work(trip) <= MOST_WORK
            && carried + threads.shared_bytes + SLACK <= room;
        let mut affines = axes::affines_of(body, &trip.terms);
        affines.extend(body.stores.iter().map(|store| &store.access.at));
        let [strands, points] =
            [strands, points].map(|own| Space::new(axes::merge(body, own, &affines), 1));
        fits.then_some(Self { strands, points, carries, threads })
    }
}

impl Threading {
    /// About the `usual` number of threads, for so many `points` with so many inner `vectors`.
    fn new(trip: &Trip, points: i64, vectors: i64, usual: i64) -> Self {
        let most_members = (usual / points).min(vectors * trip.inner.width / FEWEST_TERMS);
        let team = 1 << most_members.clamp(1, LANES).ilog2();
        let (count, turns) = (ceil_div(points * team, LANES) * LANES, ceil_div(vectors, team));
        let element_bytes = |id: &TermId| trip.body.term(*id).dtype.bytes().max(4) as i64;
        let turn_bytes = trip.weights.iter().map(element_bytes).sum::<i64>() * trip.inner.width;
        let registers = (REGISTERS as i64 / count).min(255) - WORKING_REGISTERS;
        let turns_in_registers = turns.min(4 * registers / turn_bytes.max(1));
        let shared_bytes = (turns - turns_in_registers) * count * turn_bytes;
        Self { count, team, turns, turns_in_registers, shared_bytes }
    }

    /// Roughly the instructions of all threads in one trip.
    fn work(self, trip: &Trip) -> i64 {
        let cost = |id: &TermId| {
            let once = if trip.is_slice(*id) {
                LOAD_COST
            } else {
                trip.body.term(*id).operation.cost() as i64
            };
            if trip.is_inner(*id) { once * self.turns * trip.inner.width } else { once }
        };
        self.count * trip.changing.iter().map(cost).sum::<i64>()
    }
}

impl Carry {
    /// `None` unless each of the `strands` reads and writes only its own run of the carry with `number`.
    fn new(trip: &Trip, number: usize, strands: Variables) -> Option<Self> {
        let body = trip.body;
        let stores = body.stores.iter().filter(|own| trip.roles[own.slot] == Role::Last(number));
        let store = stores.clone().next()?;
        let (dtype, start) = (body.term(store.value).dtype, part(&store.access.at, strands));
        let whole = trip.bytes[store.slot].floor_div(dtype.bytes() as i64);
        let step = start.steps().iter().filter_map(|(_, step)| step.as_constant()).min();
        let elements = if strands.is_empty() { whole.as_constant() } else { step }?;
        let is_own = |at: &Affine| {
            let mut ends = [at.offset.as_constant()?; 2];
            for (variable, step) in at.steps().iter().filter(|(own, _)| !strands.contains(*own)) {
                let reach = (step * (&body.extents[variable.0] - 1)).as_constant()?;
                ends[usize::from(reach > 0)] += reach;
            }
            Some(part(at, strands) == start && ends[0] >= 0 && ends[1] < elements)
        };
        let loads = trip.terms.iter().filter_map(|id| trip.changing_load(*id));
        let loads = loads.filter(|(slot, _)| trip.roles[*slot] == Role::First(number));
        let mut all = loads.map(|(_, at)| at).chain(stores.map(|own| &own.access.at));
        let is_apart =
            start.steps().iter().all(|(_, step)| step.exact_div(&elements.into()).is_some());
        (all.all(|at| is_own(at) == Some(true)) && is_apart).then_some(Self {
            dtype,
            start,
            elements,
        })
    }

    /// In whole pieces.
    pub fn bytes(&self) -> i64 {
        (self.elements as usize * self.dtype.bytes()).next_multiple_of(PIECE_BYTES) as i64
    }
}

/// What `variables` add to `at`.
fn part(at: &Affine, variables: Variables) -> Affine {
    let mut part = Affine::default();
    for (variable, step) in at.steps().iter().filter(|(own, _)| variables.contains(*own)) {
        part.add_step(*variable, step.clone());
    }
    part
}
