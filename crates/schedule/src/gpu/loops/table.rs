//! Long scatters whose updates each get a thread, and meet in a table with an entry for each place.

use seamweld_fuse::{Operation, TermId};
use seamweld_graph::Size;
use seamweld_kernel::block::Atomic;
use seamweld_kernel::ir::LaneOp;
use seamweld_kernel::{DType, Pointer, Scalar, Vector};

use super::scatter::Scatter;
use super::{THREADS, first_point};
use crate::Step;
use crate::gpu::facts::{Facts, Threads};
use crate::gpu::space::Space;
use crate::tile::{Chunk, Tile};

pub(super) struct Table<'s> {
    pub scatter: &'s Scatter<'s>,
    /// Neither counts the free axes.
    pub updates: Size,
    pub places: Size,
}

/// A kernel with a thread for each free point of each update, or of each place.
pub(super) struct Visit<'s> {
    pub tile: Tile<'s>,
    /// The numbers of this thread's update, of its place and of its free point.
    pub update: Scalar,
    pub place: Scalar,
    pub point: Scalar,
    pub chunk: Chunk,
    pub exists: Scalar,
    threads: Size,
}

/// The slots that a kernel reads and writes, besides the scatter's own.
type Slots<'a> = [&'a [usize]; 2];

impl<'s> Table<'s> {
    pub fn new(scatter: &'s Scatter<'s>) -> Self {
        let places = scatter.lookups.iter().map(|id| extent(scatter, *id)).product::<Size>();
        let [updates, places] =
            [scatter.walked.count(), places].map(|count| count * scatter.picked.count());
        Self { scatter, updates, places }
    }

    pub fn each_update(&self, free: &Space, slots: Slots, facts: &mut Facts) -> Visit<'s> {
        let Scatter { lookups, picked, walked, .. } = self.scatter;
        let mut visit = self.start(&self.updates, free, slots, facts);
        let tile = &mut visit.tile;
        let (row, step) = tile.divide(visit.update, &walked.count());
        picked.bind(tile, row);
        walked.bind(tile, step);
        visit.place = lookups.iter().fold(row, |place, lookup| {
            let earlier = tile.times(place, extent(self.scatter, *lookup));
            let position = tile.scalar_lookup(*lookup);
            tile.builder.add(earlier, position)
        });
        visit
    }

    pub fn each_place(&self, free: &Space, slots: Slots, facts: &mut Facts) -> Visit<'s> {
        let mut visit = self.start(&self.places, free, slots, facts);
        let tile = &mut visit.tile;
        let row = self.scatter.lookups.iter().rev().fold(visit.place, |place, lookup| {
            let (earlier, position) = tile.divide(place, extent(self.scatter, *lookup));
            tile.assume_position(*lookup, position);
            earlier
        });
        self.scatter.picked.bind(tile, row);
        visit
    }

    fn start(&self, count: &Size, free: &Space, slots: Slots, facts: &mut Facts) -> Visit<'s> {
        const WIDEST_ENTRY: i64 = 8;
        let (work, threads) = (self.scatter.work, count * free.count());
        let counts = [&threads * free.width, &self.places * free.count() * WIDEST_ENTRY];
        let block = Threads { count: THREADS, lanes: free.width, residents: 1 };
        let mut tile = facts.start_with(work.body, &work.terms, block, &counts, slots);
        let thread = first_point(&mut tile, THREADS);
        let (exists, last) = (tile.is_below(thread, &threads), tile.size(&(&threads - 1)));
        let thread = tile.builder.min(thread, last);
        let (number, point) = tile.divide(thread, &free.count());
        let chunk = free.bind(&mut tile, point);
        Visit { tile, update: number, place: number, point, chunk, exists, threads }
    }

    pub fn finish(&self, visit: Visit, action: &str, facts: &mut Facts) -> Step {
        let summary = format!("{action} a {}", self.scatter.describe());
        facts.finish(visit.tile, visit.threads.ceil_div(THREADS), summary)
    }
}

impl Visit<'_> {
    /// This thread's entry in a slot that has `points` of them for each place.
    pub fn entry(&mut self, slot: usize, dtype: DType, points: &Size) -> Pointer {
        let (table, mut index) = (self.tile.slot(slot), self.tile.times(self.place, points));
        if !points.is(1) {
            index = self.tile.builder.add(index, self.point);
        }
        self.tile.advance(table, index, dtype.bytes() as i64)
    }

    /// Combines `vector` with the element at `pointer`, atomically.
    pub fn combine(&mut self, combine: LaneOp, dtype: DType, pointer: Pointer, vector: Vector) {
        let atomic = Atomic { dtype, combine: Some(combine), is_ordered: false };
        self.tile.when(self.exists, |tile| _ = tile.builder.atomic(atomic, pointer, vector, None));
    }

    pub fn clear(&mut self, dtype: DType, entry: Pointer) {
        let zero = self.tile.zero(dtype);
        self.tile.builder.store(dtype, entry.into(), zero, None);
    }
}

fn extent<'w>(scatter: &Scatter<'w>, lookup: TermId) -> &'w Size {
    match &scatter.work.body.term(lookup).operation {
        Operation::Lookup { extent, .. } => extent,
        _ => unreachable!("addresses use only lookups"),
    }
}
