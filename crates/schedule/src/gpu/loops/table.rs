//! Long scatters whose updates each get a thread, and meet in a table with an entry for each place.

use seamweld_fuse::{Operation, TermId};
use seamweld_graph::Size;
use seamweld_kernel::{DType, Pointer, Scalar};

use super::scatter::Scatter;
use super::{MANY_THREADS, THREADS, first_point};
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
    pub spot: Spot,
    blocks: Size,
}

/// What a thread works on.
#[derive(Clone, Copy)]
pub(super) struct Spot {
    /// The numbers of its update, of its place and of its free point.
    pub update: Scalar,
    place: Scalar,
    point: Scalar,
    pub chunk: Chunk,
    pub exists: Scalar,
}

/// The slots that a kernel reads and writes, besides the scatter's own.
pub(super) type Slots<'a> = [&'a [usize]; 2];

impl<'s> Table<'s> {
    pub fn new(scatter: &'s Scatter<'s>) -> Self {
        let places = scatter.lookups.iter().map(|id| extent(scatter, *id)).product::<Size>();
        let [updates, places] =
            [scatter.walked.count(), places].map(|count| count * scatter.picked.count());
        Self { scatter, updates, places }
    }

    pub fn each_update(&self, free: &Space, slots: Slots, facts: &mut Facts) -> Visit<'s> {
        self.visit(&self.updates, Self::bind_update, free, slots, facts)
    }

    pub fn each_place(&self, free: &Space, slots: Slots, facts: &mut Facts) -> Visit<'s> {
        self.visit(&self.places, Self::bind_place, free, slots, facts)
    }

    fn visit(
        &self,
        count: &Size,
        bind: fn(&Self, &mut Tile, &Space, Scalar) -> Spot,
        free: &Space,
        slots: Slots,
        facts: &mut Facts,
    ) -> Visit<'s> {
        let threads = count * free.count();
        // Results have the same bits either way, so the hint needs no guard.
        let block =
            if facts.context.guards.hint(&threads) >= MANY_THREADS { 4 * THREADS } else { THREADS };
        let mut tile = self.start(&threads, free, block, slots, facts);
        let number = first_point(&mut tile, block);
        Visit { spot: bind(self, &mut tile, free, number), tile, blocks: threads.ceil_div(block) }
    }

    /// Binds the one with `number` among the free points of all updates.
    pub fn bind_update(&self, tile: &mut Tile, free: &Space, number: Scalar) -> Spot {
        let Scatter { lookups, picked, walked, .. } = self.scatter;
        let spot = Spot::bind(tile, &self.updates, free, number);
        let (row, step) = tile.divide(spot.update, &walked.count());
        picked.bind(tile, row);
        walked.bind(tile, step);
        let place = lookups.iter().fold(row, |place, lookup| {
            let earlier = tile.times(place, extent(self.scatter, *lookup));
            let position = tile.scalar_lookup(*lookup);
            tile.builder.add(earlier, position)
        });
        Spot { place, ..spot }
    }

    /// The same among those of all places.
    pub fn bind_place(&self, tile: &mut Tile, free: &Space, number: Scalar) -> Spot {
        let spot = Spot::bind(tile, &self.places, free, number);
        let row = self.scatter.lookups.iter().rev().fold(spot.place, |place, lookup| {
            let (earlier, position) = tile.divide(place, extent(self.scatter, *lookup));
            tile.assume_position(*lookup, position);
            earlier
        });
        self.scatter.picked.bind(tile, row);
        spot
    }

    /// Starts a kernel for so many free `points`, in blocks of `count` threads.
    pub fn start(
        &self,
        points: &Size,
        free: &Space,
        count: i64,
        slots: Slots,
        facts: &mut Facts,
    ) -> Tile<'s> {
        const WIDEST_ENTRY: i64 = 8;
        let counts = [points * free.width, &self.places * free.count() * WIDEST_ENTRY];
        let (work, block) = (self.scatter.work, Threads { count, lanes: free.width, residents: 1 });
        facts.start_with(work.body, &work.terms, block, &counts, slots)
    }

    pub fn finish(&self, visit: Visit, action: &str, facts: &mut Facts) -> Step {
        let summary = format!("{action} a {}", self.scatter.describe());
        facts.finish(visit.tile, visit.blocks, summary)
    }
}

impl Spot {
    fn bind(tile: &mut Tile, count: &Size, free: &Space, number: Scalar) -> Self {
        let points = count * free.count();
        let (exists, last) = (tile.is_below(number, &points), tile.size(&(&points - 1)));
        let number = tile.builder.min(number, last);
        let (number, point) = tile.divide(number, &free.count());
        Self { update: number, place: number, point, chunk: free.bind(tile, point), exists }
    }

    /// Its entry in a slot that has `points` of them for each place.
    pub fn entry(self, tile: &mut Tile, slot: usize, dtype: DType, points: &Size) -> Pointer {
        let table = tile.slot(slot);
        self.entry_in(tile, table, dtype, points)
    }

    pub fn entry_in(self, tile: &mut Tile, table: Pointer, dtype: DType, points: &Size) -> Pointer {
        let mut index = tile.times(self.place, points);
        if !points.is(1) {
            index = tile.builder.add(index, self.point);
        }
        tile.advance(table, index, dtype.bytes() as i64)
    }
}

impl Visit<'_> {
    /// Sets this thread's entry to zero. The arguments are those of [`Spot::entry`].
    pub fn clear(&mut self, slot: usize, dtype: DType, points: &Size) {
        let (entry, zero) =
            (self.spot.entry(&mut self.tile, slot, dtype, points), self.tile.zero(dtype));
        self.tile.builder.store(dtype, entry.into(), zero, None);
    }
}

fn extent<'w>(scatter: &Scatter<'w>, lookup: TermId) -> &'w Size {
    match &scatter.work.body.term(lookup).operation {
        Operation::Lookup { extent, .. } => extent,
        _ => unreachable!("addresses use only lookups"),
    }
}
