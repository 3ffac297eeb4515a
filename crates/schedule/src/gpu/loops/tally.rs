//! Combines the updates of a scatter in a table of integers, by atomics.
//!
//! Atomics on one address take turns. If a small table gets many updates, as a histogram does, each block therefore
//! fills a copy in shared memory, and combines only that with the table.

use seamweld_graph::Size;
use seamweld_kernel::DType::{self, I64, U32, U64};
use seamweld_kernel::block::Atomic;
use seamweld_kernel::ir::LaneOp;
use seamweld_kernel::{Binary, Combiner, Comparison, Pointer, Scalar, Vector};

use super::table::{Slots, Spot, Table};
use crate::Step;
use crate::gpu::facts::Facts;
use crate::gpu::space::Space;
use crate::tile::Tile;

const THREADS: i64 = 512;
/// How many updates a thread loads at once.
const TOGETHER: i64 = 4;
/// Measured on an H200: one block on each multiprocessor is slower, and four are no faster.
const RESIDENTS: i64 = 2;
const MOST_ENTRIES: i64 = 4096;
/// A copy repays its filling from this many updates for each entry on, and it takes this many to keep a card busy.
const UPDATES_AN_ENTRY: i64 = 4;
const FEWEST_COPIES: i64 = 32;

pub(super) struct Tally<'t> {
    pub table: &'t Table<'t>,
    /// The free axes, an element at a time.
    pub free: &'t Space,
    pub slots: Slots<'t>,
    /// A sum, a minimum or a maximum.
    pub combiner: Combiner,
    pub dtype: DType,
    /// What an update brings, and where the entry of a place is.
    pub value: &'t dyn Fn(&mut Tile, Spot) -> Vector,
    pub entry: &'t dyn Fn(&mut Tile, Spot) -> Pointer,
}

impl Tally<'_> {
    pub fn step(&self, action: &str, facts: &mut Facts) -> Step {
        let [updates, entries] =
            [&self.table.updates, &self.table.places].map(|count| count * self.free.count());
        // Results are the same for any number of copies, so the hints need no guard.
        let [many, few] = [&updates, &entries].map(|count| facts.context.guards.hint(count));
        let copies = many / few.saturating_mul(UPDATES_AN_ENTRY).max(1);
        if copies >= FEWEST_COPIES && few <= MOST_ENTRIES {
            let most = RESIDENTS * facts.gpu.multiprocessors as i64;
            let copies = copies.min(most).min(many / (THREADS * TOGETHER) + 1);
            let room = facts.class(&entries, 1, 2 * MOST_ENTRIES);
            let tile = self.in_copies([updates, entries], copies, room, facts);
            let summary =
                format!("{action} a {}, in {copies} copies", self.table.scatter.describe());
            return facts.finish(tile, copies.into(), summary);
        }
        let mut visit = self.table.each_update(self.free, self.slots, facts);
        let (tile, spot) = (&mut visit.tile, visit.spot);
        let (value, entry) = ((self.value)(tile, spot), (self.entry)(tile, spot));
        tile.when(spot.exists, |tile| _ = self.combine(tile, self.dtype, entry, value));
        self.table.finish(visit, action, facts)
    }

    fn in_copies(
        &self,
        [updates, entries]: [Size; 2],
        copies: i64,
        room: i64,
        facts: &mut Facts,
    ) -> Tile<'_> {
        let step = copies * THREADS * TOGETHER;
        let mut tile = self.table.start(&(&updates + step), self.free, THREADS, self.slots, facts);
        let copy = tile.builder.shared(room as usize * self.dtype.bytes());
        let identity = tile.builder.constant(self.combiner.identity(self.dtype));
        each_entry(&mut tile, &entries, |tile, number| {
            tile.store_element(self.dtype, copy, number, identity)
        });
        let (index, thread) = (tile.builder.tile(), tile.builder.thread());
        let (first, end) = (tile.times(index, THREADS * TOGETHER), tile.size(&updates));
        let (start, _) = tile.builder.begin_loop(first, end, step, &[]);
        let first = tile.builder.add(start, thread);
        self.fill(&mut tile, copy, first);
        tile.builder.end_loop(&[]);
        each_entry(&mut tile, &entries, |tile, number| {
            let total = tile.load_element(self.dtype, copy, number);
            let counts = tile.builder.compare(Comparison::NotEqual, self.dtype, total, identity);
            let counts = tile.builder.any(counts);
            tile.when(counts, |tile| {
                let spot = self.table.bind_place(tile, self.free, number);
                let entry = (self.entry)(tile, spot);
                self.combine(tile, self.dtype, entry, total);
            })
        });
        tile
    }

    /// Combines this thread's next updates, from number `first` on, with `copy`.
    fn fill(&self, tile: &mut Tile, copy: Pointer, first: Scalar) {
        let load = |tile: &mut Tile, turn: i64| {
            let number = tile.plus(first, turn * THREADS);
            let spot = self.table.bind_update(tile, self.free, number);
            (spot, (self.value)(tile, spot))
        };
        for (spot, value) in
            Vec::from_iter((0..TOGETHER).map(|turn| tile.scoped(|tile| load(tile, turn))))
        {
            let entry = spot.entry_in(tile, copy, self.dtype, &self.free.count());
            tile.when(spot.exists, |tile| match (self.combiner, self.dtype) {
                (Combiner::Sum, I64 | U64) => self.add_by_halves(tile, entry, value),
                _ => _ = self.combine(tile, self.dtype, entry, value),
            });
        }
    }

    /// Shared memory adds only 32 bits at once, and would try a wider sum again whenever two threads meet.
    fn add_by_halves(&self, tile: &mut Tile, entry: Pointer, value: Vector) {
        let high = tile.builder.binary_with(Binary::ShiftRight, U64, value, 32);
        let [low, high] = [value, high].map(|half| tile.builder.cast(U64, U32, half));
        let (earlier, builder) = (self.combine(tile, U32, entry, low), &mut tile.builder);
        let sum = builder.binary(Binary::Add, U32, earlier, low);
        let has_wrapped = builder.compare(Comparison::Less, U32, sum, low);
        let carry = builder.cast(DType::Bool, U32, has_wrapped);
        let (high, four) = (builder.binary(Binary::Add, U32, high, carry), builder.int(4));
        let (counts, entry) = (builder.cast(U32, DType::Bool, high), builder.advance(entry, four));
        let counts = builder.any(counts);
        tile.when(counts, |tile| _ = self.combine(tile, U32, entry, high));
    }

    /// Returns what was at `entry`.
    fn combine(&self, tile: &mut Tile, dtype: DType, entry: Pointer, value: Vector) -> Vector {
        let combine = Some(match self.combiner {
            Combiner::Sum => LaneOp::Add,
            Combiner::Min => LaneOp::Min,
            Combiner::Max => LaneOp::Max,
            Combiner::Product => unreachable!("no atomic multiplies"),
        });
        tile.builder.atomic(Atomic { dtype, combine, is_ordered: false }, entry, value, None)
    }
}

/// Shares the numbers below `count` among the threads of a block.
fn each_entry(tile: &mut Tile, count: &Size, body: impl FnOnce(&mut Tile, Scalar)) {
    let (thread, end) = (tile.builder.thread(), tile.size(count));
    let (number, _) = tile.builder.begin_loop(thread, end, THREADS, &[]);
    tile.scoped(|tile| body(tile, number));
    tile.builder.end_loop(&[]);
}
