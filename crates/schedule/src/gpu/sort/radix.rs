//! Sorts long rows a byte of the key at a time, from the lowest on.
//!
//! For each byte, one launch counts the entries of each tile by that *digit*, the next sums the counts along the row,
//! and the last moves each entry to where the sums and its rank within the tile say.

use seamweld_graph::Size;
use seamweld_kernel::DType::{self, I32, I64, U32};
use seamweld_kernel::block::{Atomic, WARP};
use seamweld_kernel::ir::LaneOp;
use seamweld_kernel::{Binary, Comparison, Pointer, Scalar, Vector};

use super::entries::Entry;
use super::{Route, Sort};
use crate::Step;
use crate::gpu::facts::{Facts, Threads};
use crate::tile::Tile;

const DIGIT_BITS: i64 = 8;
/// A block has a thread for each digit.
const DIGITS: i64 = 1 << DIGIT_BITS;
const LANES: i64 = WARP as i64;
const WARPS: i64 = DIGITS / LANES;
/// The fewest and the most entries of a thread.
const EACH: [i64; 2] = [4, 16];
const ADDITION: Atomic = Atomic { dtype: U32, combine: Some(LaneOp::Add), is_ordered: false };

/// The launches for one byte.
struct Radix<'s> {
    sort: &'s Sort<'s>,
    byte: usize,
    from: Option<usize>,
    /// The entries of a thread.
    each: i64,
}

pub(super) fn steps(sort: &Sort, facts: &mut Facts) -> Vec<(Step, Size)> {
    let (keys, bytes) = (sort.rows.count() * sort.positions.count(), sort.format.key.bytes());
    // Results are the same either way, so the hint needs no guard.
    let share = facts.context.guards.hint(&keys) / (2 * facts.gpu.multiprocessors as i64 * DIGITS);
    let each = 1 << share.clamp(EACH[0], EACH[1]).ilog2();
    let (mut steps, mut from) = (Vec::new(), None);
    for byte in 0..bytes {
        let (radix, counts) = (Radix { sort, byte, from, each }, sort.next_slot(&steps));
        let (sums, to) = (counts + 1, (byte + 1 < bytes).then_some(counts + 2));
        let table = radix.lines() * radix.pitch() * U32.bytes() as i64;
        steps.push((radix.count(counts, facts), table.clone()));
        steps.push((radix.sum(counts, sums, facts), table));
        steps.push((radix.spread(sums, to, facts), &keys * sort.format.bytes()));
        from = to;
    }
    steps
}

impl Radix<'_> {
    fn span(&self) -> i64 {
        self.each * DIGITS
    }

    fn tiles_a_row(&self) -> Size {
        self.sort.positions.count().ceil_div(self.span())
    }

    /// A table has a line for each digit of each row.
    fn lines(&self) -> Size {
        self.sort.rows.count() * DIGITS
    }

    /// A line has an element for each tile, and one for their total.
    fn pitch(&self) -> Size {
        self.tiles_a_row() + 1
    }

    fn finish(&self, tile: Tile, tiles: Size, action: &str, facts: &mut Facts) -> Step {
        facts.finish(
            tile,
            tiles,
            format!("{action} byte {} in a {}", self.byte, self.sort.describe()),
        )
    }

    /// This tile's row, and its number in that.
    fn locate(&self, tile: &mut Tile) -> (Scalar, Scalar) {
        let index = tile.builder.tile();
        tile.divide(index, &self.tiles_a_row())
    }

    fn line(&self, tile: &mut Tile, table: usize, line: Scalar) -> Pointer {
        let table = tile.slot(table);
        tile.advance(table, line, self.pitch() * U32.bytes() as i64)
    }

    /// The line of this thread's digit in this tile's row.
    fn own_line(&self, tile: &mut Tile, table: usize) -> Pointer {
        let ((row, _), digit) = (self.locate(tile), tile.builder.thread());
        let line = tile.join(row, DIGITS, digit);
        self.line(tile, table, line)
    }

    /// This thread's entries. They are in the order of the warps, then of this list, and then of the lanes. Those past
    /// the end of the row have the highest digit, so they stay last.
    fn read(&self, tile: &mut Tile) -> Vec<Entry> {
        let (sort, (row, number), thread) = (self.sort, self.locate(tile), tile.builder.thread());
        let (warp, lane) = tile.split(thread, LANES);
        let within = tile.join(warp, self.each * LANES, lane);
        let first = tile.join(number, self.span(), within);
        let read = |turn: i64| {
            let position = tile.plus(first, turn * LANES);
            match self.from {
                Some(slot) => {
                    sort.load(tile, slot, &sort.positions.count(), row, position, self.span())
                }
                None => sort.evaluate(tile, row, position, self.span()),
            }
        };
        (0..self.each).map(read).collect()
    }

    fn digit(&self, tile: &mut Tile, entry: &Entry) -> Vector {
        self.sort.format.byte(&mut tile.builder, entry, self.byte)
    }

    /// The element of `counters` for the digit of `entry`.
    fn counter(&self, tile: &mut Tile, counters: Pointer, entry: &Entry) -> Pointer {
        let digit = self.digit(tile, entry);
        let digit = tile.builder.first_lane(U32, digit);
        tile.advance(counters, digit, U32.bytes() as i64)
    }

    fn count(&self, counts: usize, facts: &mut Facts) -> Step {
        let route = Route { from: self.from, to: Some(counts) };
        let mut tile = self.sort.start(block(1), route, &[], facts);
        let (entries, counters) = (self.read(&mut tile), cleared_counters(&mut tile, 1));
        for entry in entries {
            let (counter, one) =
                (self.counter(&mut tile, counters, &entry), tile.builder.integer(U32, 1));
            tile.builder.atomic(ADDITION, counter, one, None);
        }
        let (digit, (_, number)) = (tile.builder.thread(), self.locate(&mut tile));
        let (count, line) =
            (tile.load_element(U32, counters, digit), self.own_line(&mut tile, counts));
        tile.store_element(U32, line, number, count);
        self.finish(tile, self.sort.rows.count() * self.tiles_a_row(), "counting", facts)
    }

    /// A warp for each line gives each of its elements the sum of those before it.
    fn sum(&self, counts: usize, sums: usize, facts: &mut Facts) -> Step {
        const MOST_EACH: i64 = 16;
        let each = facts.context.guards.hint(&self.pitch().ceil_div(LANES)).min(MOST_EACH);
        let route = Route { from: Some(counts), to: Some(sums) };
        let mut tile = self.sort.start(block(1), route, &[], facts);
        let (index, thread) = (tile.builder.tile(), tile.builder.thread());
        let (warp, lane) = tile.split(thread, LANES);
        let line = tile.join(index, WARPS, warp);
        let lines = [counts, sums].map(|table| self.line(&mut tile, table, line));
        let (start, end, zero) = (tile.builder.int(0), tile.size(&self.pitch()), tile.zero(U32));
        let (first, earlier) = tile.builder.begin_loop(start, end, each * LANES, &[zero]);
        let first = tile.builder.add(first, lane);
        let numbers = Vec::from_iter((0..each).map(|turn| tile.plus(first, turn * LANES)));
        let total = self.sum_some(&mut tile, lines, &numbers, earlier[0]);
        tile.builder.end_loop(&[total]);
        self.finish(tile, self.lines().floor_div(WARPS), "summing the counts of", facts)
    }

    /// Stores the sums before the elements with these `numbers`, and returns that after the warp's last.
    fn sum_some(
        &self,
        tile: &mut Tile,
        [counts, sums]: [Pointer; 2],
        numbers: &[Scalar],
        earlier: Vector,
    ) -> Vector {
        let load = |number: &Scalar| {
            let (exists, zero) = (tile.is_below(*number, self.tiles_a_row()), tile.builder.int(0));
            let number = tile.builder.choose(exists, *number, zero);
            // No sum that is stored has what stands in past the end.
            tile.load_element(U32, counts, number)
        };
        let counts = Vec::from_iter(numbers.iter().map(load));
        // The branches of the stores would keep these from overlapping.
        let in_warp =
            Vec::from_iter(counts.into_iter().map(|count| sums_in_warp(tile, U32, count)));
        numbers.iter().zip(in_warp).fold(earlier, |earlier, (number, (before, total))| {
            let sum = tile.builder.binary(Binary::Add, U32, earlier, before);
            let exists = tile.is_below(*number, self.pitch());
            tile.when(exists, |tile| tile.store_element(U32, sums, *number, sum));
            tile.builder.binary(Binary::Add, U32, earlier, total)
        })
    }

    /// A tile is first sorted in shared memory, so that neighbouring threads write neighbours.
    fn spread(&self, sums: usize, to: Option<usize>, facts: &mut Facts) -> Step {
        /// Measured on an H200: a third block would leave too few registers.
        const RESIDENTS: usize = 2;
        let (sort, span) = (self.sort, self.span());
        let mut tile = sort.start(block(RESIDENTS), Route { from: self.from, to }, &[sums], facts);
        let (entries, line) = (self.read(&mut tile), self.own_line(&mut tile, sums));
        let numbers = [self.locate(&mut tile).1, tile.size(&self.tiles_a_row())];
        let in_row = numbers.map(|number| tile.load_element(U32, line, number));
        let (counters, thread) = (cleared_counters(&mut tile, WARPS), tile.builder.thread());
        let (warp, _) = tile.split(thread, LANES);
        let own = tile.advance(counters, warp, DIGITS * U32.bytes() as i64);
        let ranks =
            Vec::from_iter(entries.iter().map(|entry| self.rank_in_warp(&mut tile, own, entry)));
        let shifts = start_digits(&mut tile, counters, in_row);
        let shared = tile.builder.shared((span * sort.format.bytes()) as usize);
        let shared = sort.format.entries(&mut tile, shared, &span.into());
        for (entry, rank) in entries.iter().zip(ranks) {
            let place = self.plus_counter(&mut tile, own, entry, rank);
            let place = tile.builder.first_lane(U32, place);
            shared.store(&mut tile, place, entry);
        }
        for turn in 0..self.each {
            let place = tile.plus(thread, turn * DIGITS);
            let (entry, number) = (shared.load(&mut tile, place), tile.builder.splat(U32, place));
            let rank = self.plus_counter(&mut tile, shifts, &entry, number);
            self.write(&mut tile, to, rank, &entry);
        }
        self.finish(tile, sort.rows.count() * self.tiles_a_row(), "moving by", facts)
    }

    fn plus_counter(
        &self,
        tile: &mut Tile,
        counters: Pointer,
        entry: &Entry,
        number: Vector,
    ) -> Vector {
        let counter = self.counter(tile, counters, entry);
        let start = tile.builder.load(U32, counter.into(), None);
        tile.builder.binary(Binary::Add, U32, start, number)
    }

    /// How many entries of this warp have the digit of `entry` and come before it. They are added to `counters`.
    fn rank_in_warp(&self, tile: &mut Tile, counters: Pointer, entry: &Entry) -> Vector {
        let (digit, thread) = (self.digit(tile, entry), tile.builder.thread());
        let (peers, (_, lane)) = (peers(tile, digit), tile.split(thread, LANES));
        let (counter, builder) = (self.counter(tile, counters, entry), &mut tile.builder);
        let [all, zero] = [-1, 0].map(|number| builder.integer(U32, number));
        let lane = builder.splat(U32, lane);
        let from_here = builder.binary(Binary::ShiftLeft, U32, all, lane);
        let earlier = builder.lanewise(LaneOp::AndNot, U32, &[from_here, peers]);
        let is_first = builder.compare(Comparison::Equal, I32, earlier, zero);
        let (is_first, count) = (builder.any(is_first), builder.count_ones(peers));
        builder.begin_if(is_first, &[zero]);
        let start = builder.atomic(ADDITION, counter, count, None);
        let start = builder.end_if(&[start])[0];
        // Waiting for the first's answer also keeps the warp's updates in order.
        let lower = builder.binary_with(Binary::Sub, U32, peers, 1);
        let before_first = builder.lanewise(LaneOp::AndNot, U32, &[peers, lower]);
        let first = builder.count_ones(before_first);
        let first = builder.first_lane(U32, first);
        let (start, earlier) = (builder.exchange(start, first), builder.count_ones(earlier));
        builder.binary(Binary::Add, U32, start, earlier)
    }

    /// Only the ranks of padding are past the end, or any after a fault.
    fn write(&self, tile: &mut Tile, to: Option<usize>, rank: Vector, entry: &Entry) {
        let (sort, (row, _)) = (self.sort, self.locate(tile));
        let length = if to.is_some() { sort.positions.count() } else { sort.ranks.count() };
        let end = tile.size(&length);
        let limit = tile.builder.splat(U32, end);
        let exists = tile.builder.compare(Comparison::Less, U32, rank, limit);
        let (exists, rank) = (tile.builder.any(exists), tile.builder.first_lane(U32, rank));
        tile.when(exists, |tile| {
            let Some(to) = to else { return sort.conclude(tile, row, rank, entry) };
            let start = tile.builder.mul(row, end);
            let index = tile.builder.add(start, rank);
            sort.entries(tile, to, &length).store(tile, index, entry);
        })
    }
}

fn block(residents: usize) -> Threads {
    Threads { count: DIGITS, lanes: 1, residents }
}

/// Shared memory with `sets` of a zero for each digit.
fn cleared_counters(tile: &mut Tile, sets: i64) -> Pointer {
    let counters = tile.builder.shared((sets * DIGITS) as usize * U32.bytes());
    let (thread, zero) = (tile.builder.thread(), tile.zero(U32));
    for set in 0..sets {
        let index = tile.plus(thread, set * DIGITS);
        tile.store_element(U32, counters, index, zero);
    }
    counters
}

/// A bit for each thread of the warp that has the same `digit`.
fn peers(tile: &mut Tile, digit: Vector) -> Vector {
    let builder = &mut tile.builder;
    let [all, zero] = [-1, 0].map(|number| builder.integer(U32, number));
    (0..DIGIT_BITS).fold(all, |peers, bit| {
        let own = builder.binary_with(Binary::And, U32, digit, 1 << bit);
        let is_set = builder.compare(Comparison::NotEqual, I32, own, zero);
        let vote = builder.any(is_set);
        let votes = builder.ballot(vote);
        let (votes, turn) = (builder.splat(U32, votes), builder.select(is_set, zero, all));
        let alike = builder.binary(Binary::Xor, U32, votes, turn);
        builder.binary(Binary::And, U32, peers, alike)
    })
}

/// Turns the warps' `counters` into the places in the sorted tile at which their entries start. Returns for each digit
/// what turns such a place into a rank in the row, given how often this thread's is `earlier` in that and in all.
fn start_digits(tile: &mut Tile, counters: Pointer, [earlier, in_all]: [Vector; 2]) -> Pointer {
    let thread = tile.builder.thread();
    let indices = Vec::from_iter((0..WARPS).map(|warp| tile.plus(thread, warp * DIGITS)));
    let counts = Vec::from_iter(indices.iter().map(|own| tile.load_element(U32, counters, *own)));
    let in_tile = counts.iter().copied().reduce(|a, b| tile.builder.binary(Binary::Add, U32, a, b));
    let [mut place, rank] = sums_in_block(tile, [in_tile.expect("there are warps"), in_all]);
    let rank = tile.builder.binary(Binary::Add, U32, rank, earlier);
    let shift = tile.builder.binary(Binary::Sub, U32, rank, place);
    let shifts = tile.builder.shared(DIGITS as usize * U32.bytes());
    tile.store_element(U32, shifts, thread, shift);
    for (index, count) in indices.into_iter().zip(counts) {
        tile.store_element(U32, counters, index, place);
        place = tile.builder.binary(Binary::Add, U32, place, count);
    }
    shifts
}

/// The sums of two `U32`s over the threads before this one. They go side by side, as the halves of a word.
fn sums_in_block(tile: &mut Tile, numbers: [Vector; 2]) -> [Vector; 2] {
    let [low, high] = numbers.map(|number| tile.builder.cast(U32, I64, number));
    let high = tile.builder.binary_with(Binary::ShiftLeft, I64, high, 32);
    let both = tile.builder.binary(Binary::Or, I64, high, low);
    let ((before, total), thread) = (sums_in_warp(tile, I64, both), tile.builder.thread());
    let (totals, (warp, lane)) =
        (tile.builder.shared(WARPS as usize * I64.bytes()), tile.split(thread, LANES));
    let is_first = tile.is_below(lane, 1);
    tile.when(is_first, |tile| tile.store_element(I64, totals, warp, total));
    let sums = (0..WARPS - 1).fold(before, |sum, other| {
        let (other, zero) = (tile.builder.int(other), tile.zero(I64));
        let (is_earlier, total) =
            (tile.builder.less(other, warp), tile.load_element(I64, totals, other));
        let term = tile.either(is_earlier, total, zero);
        tile.builder.binary(Binary::Add, I64, sum, term)
    });
    let high = tile.builder.binary_with(Binary::ShiftRight, I64, sums, 32);
    [sums, high].map(|half| tile.builder.cast(I64, U32, half))
}

/// The sum of `number` over the threads of the warp before this one, and over all of them.
fn sums_in_warp(tile: &mut Tile, dtype: DType, number: Vector) -> (Vector, Vector) {
    let thread = tile.builder.thread();
    (0..LANES.ilog2()).fold((tile.zero(dtype), number), |(before, total), level| {
        let distance = tile.builder.int(1 << level);
        let (partner, is_later) =
            (tile.builder.xor(thread, distance), tile.builder.and(thread, distance));
        let theirs = tile.builder.exchange(total, partner);
        let [more, total] =
            [before, total].map(|sum| tile.builder.binary(Binary::Add, dtype, sum, theirs));
        (tile.either(is_later, more, before), total)
    })
}
