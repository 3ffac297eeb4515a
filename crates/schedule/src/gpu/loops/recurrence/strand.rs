//! The kernel of one strand. Its carries take turns between two buffers in shared memory, its weights are loaded once,
//! and each trip loads the slices of the next.

use seamweld_fuse::{Affine, TermId};
use seamweld_graph::Size;
use seamweld_kernel::{DType, Pointer, Scalar, Vector};

use super::form::{Carry, Form, Threading};
use super::{Role, Trip};
use crate::gpu::facts::{Facts, Threads};
use crate::gpu::loops::team::Total;
use crate::gpu::space::{Evaluated, Space};
use crate::terms::is_reduction;
use crate::tile::{Chunk, Output, Place, Tile};
use crate::{Step, axes};

struct Strand<'s> {
    trip: &'s Trip<'s>,
    form: &'s Form,
    /// The two buffers of each carry.
    buffers: Vec<Pointer>,
    /// This thread's number in its team, and whether it stores.
    member: Scalar,
    is_writer: Scalar,
    single: Chunk,
}

/// Where a weight's vector waits.
enum Kept {
    InRegisters(Vector),
    Shared(DType, Pointer),
}

pub(super) fn step(trip: &Trip, form: &Form, facts: &mut Facts) -> Step {
    let threads = Threads { count: form.threads.count, lanes: trip.inner.width, residents: 1 };
    let counts = Vec::from_iter(trip.bytes.iter().map(|bytes| bytes * &trip.count));
    let mut tile = facts.start(trip.body, &trip.terms, threads, &counts);
    let strand = Strand::new(trip, form, &mut tile);
    strand.run(&mut tile);
    let [strands, points, inner] = [&form.strands, &form.points, &trip.inner].map(Space::describe);
    let summary =
        format!("{} trips of [{strands}] strands, each [{points}] rows of [{inner}]", trip.count);
    facts.finish(tile, form.strands.count(), summary)
}

impl<'s> Strand<'s> {
    fn new(trip: &'s Trip, form: &'s Form, tile: &mut Tile) -> Self {
        let (index, thread) = (tile.builder.tile(), tile.builder.thread());
        let (point, member) = tile.split(thread, form.threads.team);
        let point = form.points.point(tile, point, form.threads.count / form.threads.team);
        form.strands.bind(tile, index);
        let (single, is_first) = (form.points.bind(tile, point.number), tile.is_below(member, 1));
        let allocate =
            |carry: &Carry| tile.builder.shared_with_own_barriers(2 * carry.bytes() as usize);
        let buffers = form.carries.iter().map(allocate).collect();
        Self {
            trip,
            form,
            buffers,
            member,
            is_writer: tile.builder.and(is_first, point.exists),
            single,
        }
    }

    fn run(&self, tile: &mut Tile) {
        let (weights, biases) = (self.keep_weights(tile), &self.trip.biases);
        let biases = tile.scoped(|tile| self.evaluate(tile, biases));
        let (zero, trips) = (tile.builder.int(0), tile.size(&self.trip.count));
        let (slices, first): (Vec<_>, Vec<_>) = self.load_slices(tile, zero).into_iter().unzip();
        self.copy_carries(tile, zero, true);
        tile.builder.barrier();
        let (number, loaded) = tile.builder.begin_loop(zero, trips, 1, &first);
        let (next, last) = (tile.plus(number, 1), tile.plus(trips, -1));
        let ahead = tile.builder.min(next, last);
        let ahead = Vec::from_iter(self.load_slices(tile, ahead).into_iter().map(|(_, own)| own));
        tile.scoped(|tile| {
            tile.assume_all(&biases);
            for (id, vector) in slices.into_iter().zip(loaded) {
                let is_mask = tile.body.term(id).dtype == DType::Bool;
                let vector = if is_mask { vector } else { tile.first_everywhere(vector) };
                tile.assume(id, vector);
            }
            self.point_loads_at(tile, number);
            self.reduce(tile, &weights);
            self.store(tile, number);
        });
        tile.builder.barrier();
        tile.builder.end_loop(&ahead);
        self.copy_carries(tile, trips, false);
    }

    fn evaluate(&self, tile: &mut Tile, terms: &[TermId]) -> Evaluated {
        terms.iter().map(|id| (*id, tile.vector(*id, self.single))).collect()
    }

    /// Binds this thread's inner vector of one `turn`. Returns it, and whether it exists.
    fn bind(&self, tile: &mut Tile, turn: i64) -> (Chunk, Scalar) {
        let (inner, team) = (&self.trip.inner, self.form.threads.team);
        let number = tile.plus(self.member, turn * team);
        let point =
            inner.point(tile, number, if turn + 1 < self.form.threads.turns { 1 } else { team });
        (inner.bind(tile, point.number), point.exists)
    }

    /// For each turn, each of the weights. Only its own thread reads what one puts in shared memory.
    fn keep_weights(&self, tile: &mut Tile) -> Vec<Vec<Kept>> {
        let Threading { count: threads, turns, turns_in_registers, shared_bytes: bytes, .. } =
            self.form.threads;
        let mut free = (bytes > 0).then(|| tile.builder.shared_with_own_barriers(bytes as usize));
        let mut keep = |tile: &mut Tile, id: TermId, chunk: Chunk, turn: i64| {
            let (vector, dtype) = (tile.vector(id, chunk), tile.body.term(id).dtype.working());
            let Some(free) = free.as_mut().filter(|_| turn >= turns_in_registers) else {
                return Kept::InRegisters(vector);
            };
            let (thread, all) = (tile.builder.thread(), tile.builder.int(threads));
            let bytes = tile.lanes() * dtype.bytes() as i64;
            let own = tile.advance(*free, thread, bytes);
            *free = tile.advance(*free, all, bytes);
            tile.builder.store(dtype, own.into(), vector, None);
            Kept::Shared(dtype, own)
        };
        let mut of_turn = |tile: &mut Tile, turn: i64| {
            let (chunk, _) = self.bind(tile, turn);
            self.trip.weights.iter().map(|id| keep(tile, *id, chunk, turn)).collect()
        };
        (0..turns).map(|turn| tile.scoped(|tile| of_turn(tile, turn))).collect()
    }

    /// What the point of this thread takes from the slices of trip `number`, outside its reductions.
    fn load_slices(&self, tile: &mut Tile, number: Scalar) -> Evaluated {
        let trip = self.trip;
        let is_slice = |id: &TermId| trip.is_slice(*id) && !trip.is_inner(*id);
        tile.scoped(|tile| {
            self.point_loads_at(tile, number);
            self.evaluate(tile, &Vec::from_iter(trip.terms.iter().copied().filter(is_slice)))
        })
    }

    fn point_loads_at(&self, tile: &mut Tile, number: Scalar) {
        for &id in &self.trip.terms {
            if let Some((slot, at)) = self.trip.changing_load(id) {
                let place = self.place(tile, slot, at, tile.body.term(id).dtype, number);
                tile.set_home(id, place);
            }
        }
    }

    /// Where trip `number` finds or leaves the element `at` of `slot`.
    fn place(
        &self,
        tile: &mut Tile,
        slot: usize,
        at: &Affine,
        dtype: DType,
        number: Scalar,
    ) -> Place {
        let (carry, number) = match self.trip.roles[slot] {
            Role::First(carry) => (carry, number),
            Role::Last(carry) => (carry, tile.plus(number, 1)),
            _ => {
                let all = tile.slot(slot);
                return Place::new(
                    tile.advance(all, number, &self.trip.bytes[slot]),
                    at.clone(),
                    dtype,
                );
            }
        };
        let mut within = at.clone();
        within.add_scaled(&self.form.carries[carry].start, &Size::from(-1));
        Place::new(self.buffer(tile, carry, number), within, dtype)
    }

    /// The buffer of `carry` that trip `number` reads.
    fn buffer(&self, tile: &mut Tile, carry: usize, number: Scalar) -> Pointer {
        let (_, turn) = tile.split(number, 2);
        tile.advance(self.buffers[carry], turn, self.form.carries[carry].bytes())
    }

    /// Fills the buffers of trip `number` with the first values, or else stores them as the last.
    fn copy_carries(&self, tile: &mut Tile, number: Scalar, is_first: bool) {
        for (slot, role) in self.trip.roles.iter().enumerate() {
            let ((&Role::First(carry), true) | (&Role::Last(carry), false)) = (role, is_first)
            else {
                continue;
            };
            let Carry { dtype, ref start, elements } = self.form.carries[carry];
            let whole = Place::new(tile.slot(slot), start.clone(), dtype);
            let (whole, shared) =
                (tile.address(&whole, axes::NO_VARIABLE), self.buffer(tile, carry, number));
            let whole = tile.pointer_to(whole, dtype);
            let (thread, end) = (tile.builder.thread(), tile.builder.int(elements));
            let (index, _) = tile.builder.begin_loop(thread, end, self.form.threads.count, &[]);
            let ends = if is_first { [whole, shared] } else { [shared, whole] };
            let [from, to] = ends.map(|own| tile.advance(own, index, dtype.bytes() as i64));
            let element = tile.builder.load_splat(dtype, from.into());
            tile.builder.store(dtype, to.into(), element, self.single.tail);
            tile.builder.end_loop(&[]);
        }
    }

    /// Makes every reduction known to all of its team.
    fn reduce(&self, tile: &mut Tile, weights: &[Vec<Kept>]) {
        let body = self.trip.body;
        let reductions =
            Vec::from_iter(self.trip.terms.iter().copied().filter(|id| is_reduction(body, *id)));
        let mut totals = Total::identities(tile, &reductions);
        for (turn, weights) in (0..).zip(weights) {
            tile.scoped(|tile| {
                let (chunk, exists) = self.bind(tile, turn);
                for (id, kept) in self.trip.weights.iter().zip(weights) {
                    let vector = match *kept {
                        Kept::InRegisters(vector) => vector,
                        Kept::Shared(dtype, own) => tile.builder.load(dtype, own.into(), None),
                    };
                    tile.assume(*id, vector);
                }
                for (id, total) in reductions.iter().zip(&mut totals) {
                    let next = total.with(tile, *id, chunk);
                    total.vector = tile.either(exists, next, total.vector);
                }
            });
        }
        for (id, Total { combiner, dtype, vector }) in reductions.into_iter().zip(totals) {
            let own = tile.across_lanes(combiner, dtype, vector);
            let all = tile.across_threads(combiner, dtype, own, (self.form.threads.team, 1));
            tile.assume(id, all);
        }
    }

    fn store(&self, tile: &mut Tile, number: Scalar) {
        let body = self.trip.body;
        let outputs = Vec::from_iter(body.stores.iter().map(|store| {
            let dtype = body.term(store.value).dtype;
            Output::new(store.value, self.place(tile, store.slot, &store.access.at, dtype, number))
        }));
        tile.store_points(&outputs, 1, |_, _| (self.single, self.is_writer));
    }
}
