//! Sorts parts of rows in shared memory, and keeps the least of each.

use std::collections::BTreeMap;

use seamweld_graph::Size;
use seamweld_kernel::Scalar;
use seamweld_kernel::block::LINE_BYTES;

use super::entries::{Entries, Entry};
use super::exchanges::{Pass, below, deposit, exchanges, passes};
use super::{Route, Sort};
use crate::Step;
use crate::gpu::facts::{Facts, Threads};
use crate::gpu::space::Point;
use crate::tile::Tile;

/// A block has at least 2^7 threads, and each holds four to sixteen entries.
const THREAD_BITS: u32 = 7;
const HELD_BITS: [u32; 2] = [2, 4];
/// The longest part. Measured on an H200: rows of that length take half as long as by radix passes.
const MOST_BITS: u32 = 13;
/// A row that is cut anyway is sooner done in shorter parts. Later launches only merge, which takes fewer steps.
const FIRST_PART_BITS: u32 = 11;
const LATER_PART_BITS: u32 = 12;

/// One launch. The entries of a tile have *places*, which number its parts and then the entries of each.
struct Round<'s> {
    sort: &'s Sort<'s>,
    route: Route,
    /// The entries of a row.
    length: Size,
    part_bits: u32,
    tile_bits: u32,
    held_bits: u32,
}

/// A place whose bits are partly known only to the thread.
#[derive(Clone, Copy)]
struct Place {
    own: Scalar,
    known: u32,
}

/// `None` if too many entries of each row are wanted.
pub(super) fn steps(sort: &Sort, facts: &mut Facts) -> Option<Vec<(Step, Size)>> {
    let fits = |bits: &u32| slots(sort, *bits) * sort.format.bytes() <= facts.gpu.room(1);
    let most = (0..=MOST_BITS).rev().find(fits)?;
    let (kept, mut bits) = (sort.rank_bits, sort.position_bits);
    if bits > most && kept >= most {
        return None;
    }
    let (mut steps, mut from, mut length) = (Vec::new(), None, sort.positions.count());
    loop {
        let usual = if from.is_none() {
            FIRST_PART_BITS.max(kept + 1)
        } else {
            LATER_PART_BITS.max(kept + 2)
        };
        let longest = usual.min(most);
        // Twice as many are no reason for another launch, and a row that is wanted whole cannot be cut.
        let is_last = bits <= (longest + 1).min(most);
        let part_bits = if is_last { bits } else { longest };
        let route = Route { from, to: (!is_last).then(|| sort.next_slot(&steps)) };
        let round = Round::new(sort, route, length, part_bits, facts);
        (from, length, bits) = (route.to, round.survivors(), bits - part_bits + kept);
        steps.push((round.step(facts), sort.rows.count() * &length * sort.format.bytes()));
        if is_last {
            return Some(steps);
        }
    }
}

/// A gap follows each line of shared memory, so that threads whose places lie a power of two apart use other banks.
fn line(sort: &Sort) -> i64 {
    (LINE_BYTES / sort.format.words[0].bytes()) as i64
}

/// The entries that `2^bits` places take with their gaps.
fn slots(sort: &Sort, bits: u32) -> i64 {
    (1 << bits) + (1 << bits) / line(sort)
}

impl<'s> Round<'s> {
    fn new(sort: &'s Sort, route: Route, length: Size, part_bits: u32, facts: &Facts) -> Self {
        // Results are the same either way, so the hint needs no guard.
        let parts =
            facts.context.guards.hint(&(sort.rows.count() * length.ceil_div(1_i64 << part_bits)));
        let share = parts.saturating_mul(1 << part_bits) / (2 * facts.gpu.multiprocessors as i64);
        let [fewest, most] = HELD_BITS;
        let tile_bits =
            share.max(1).ilog2().clamp(THREAD_BITS + fewest, THREAD_BITS + most).max(part_bits);
        let held_bits = (tile_bits - THREAD_BITS).min(most);
        Self { sort, route, length, part_bits, tile_bits, held_bits }
    }

    fn threads(&self) -> i64 {
        1 << (self.tile_bits - self.held_bits)
    }

    fn parts_a_row(&self) -> Size {
        match self.route.to {
            Some(_) => self.length.ceil_div(1_i64 << self.part_bits),
            None => Size::ONE,
        }
    }

    fn parts(&self) -> Size {
        self.sort.rows.count() * self.parts_a_row()
    }

    fn parts_a_tile(&self) -> i64 {
        1 << (self.tile_bits - self.part_bits)
    }

    /// The entries of a row that are kept.
    fn survivors(&self) -> Size {
        self.parts_a_row() * (1_i64 << self.sort.rank_bits)
    }

    fn step(&self, facts: &mut Facts) -> Step {
        let Self { sort, route, .. } = *self;
        let threads = Threads { count: self.threads(), lanes: 1, residents: 1 };
        let (mut tile, slots) =
            (sort.start(threads, route, &[], facts), slots(sort, self.tile_bits));
        let shared = tile.builder.shared_with_own_barriers((slots * sort.format.bytes()) as usize);
        let shared = sort.format.entries(&mut tile, shared, &slots.into());
        let sorted = if route.from.is_some() { sort.rank_bits } else { 0 };
        let exchanges = exchanges([sorted, sort.rank_bits, self.part_bits]);
        for (number, pass) in
            passes(&exchanges, below(self.tile_bits), self.held_bits).iter().enumerate()
        {
            let thread = tile.builder.thread();
            let busy = Size::from(1_i64 << pass.spread.count_ones());
            let has_work = Point::among(&mut tile, thread, &busy, self.threads()).exists;
            tile.when(has_work, |tile| self.pass(tile, pass, number == 0, &shared));
            tile.builder.barrier();
        }
        self.write(&mut tile, &shared);
        let summary = format!("network of {} in a {}", 1 << self.part_bits, sort.describe());
        facts.finish(tile, self.parts().ceil_div(self.parts_a_tile()), summary)
    }

    fn pass(&self, tile: &mut Tile, pass: &Pass, is_first: bool, shared: &Entries) {
        let (first, own) = (pass.exchanges[0], spread_thread(tile, pass.spread));
        let turned = tile.builder.int((first.mirrored & pass.spread).into());
        let mirror = tile.builder.xor(own, turned);
        let place =
            |known: u32| Place { own: if known & first.bit == 0 { own } else { mirror }, known };
        let load = |known: u32| match is_first {
            true => (known, self.read(tile, place(known))),
            false => {
                let slot = self.slot(tile, place(known));
                (known, shared.load(tile, slot))
            }
        };
        let numbers = 0..1 << pass.held.count_ones();
        let mut held = BTreeMap::from_iter(numbers.map(|own| deposit(own, pass.held)).map(load));
        for exchange in &pass.exchanges {
            for low in Vec::from_iter(held.keys().copied().filter(|own| own & exchange.bit == 0)) {
                let high = low ^ ((exchange.bit | exchange.mirrored) & pass.held);
                let pair = self.sort.format.in_order(&mut tile.builder, &held[&low], &held[&high]);
                held.extend([low, high].into_iter().zip(pair));
            }
            held.retain(|known, _| !exchange.is_dropping || known & exchange.bit == 0);
        }
        for (known, entry) in held {
            let slot = self.slot(tile, place(known));
            shared.store(tile, slot, &entry);
        }
    }

    /// Where `place` is in shared memory.
    fn slot(&self, tile: &mut Tile, Place { own, known }: Place) -> Scalar {
        let (line, known) = (line(self.sort), i64::from(known));
        let (gaps, _) = tile.split(own, line);
        let slot = tile.builder.add(own, gaps);
        tile.plus(slot, known + known / line)
    }

    /// The part among all that has number `part` in this tile.
    fn part(&self, tile: &mut Tile, part: Scalar) -> Point {
        let index = tile.builder.tile();
        let part = tile.join(index, self.parts_a_tile(), part);
        Point::among(tile, part, &self.parts(), self.parts_a_tile())
    }

    /// The entry that starts at `place`.
    fn read(&self, tile: &mut Tile, place: Place) -> Entry {
        let (sort, span) = (self.sort, 1_i64 << self.part_bits);
        let (part, within) = place.split(tile, self.part_bits);
        let part = part.number(tile);
        let part = self.part(tile, part);
        let (row, part) = tile.divide(part.number, &self.parts_a_row());
        let Some(slot) = self.route.from else {
            // Keys may start anywhere in their part, so neighbouring threads take neighbours.
            let held_bits = self.held_bits.min(self.part_bits);
            let (thread, turn) = within.split(tile, held_bits);
            let (thread, turn) = (thread.number(tile), i64::from(turn.known));
            let within = tile.plus(thread, turn * (span >> held_bits));
            let position = tile.join(part, span, within);
            return sort.evaluate(tile, row, position, span);
        };
        let within = within.number(tile);
        let position = tile.join(part, span, within);
        sort.load(tile, slot, &self.length, row, position, span)
    }

    /// Neighbouring threads write neighbours among the kept entries.
    fn write(&self, tile: &mut Tile, shared: &Entries) {
        let (sort, threads) = (self.sort, self.threads());
        let count = self.parts_a_tile() << sort.rank_bits;
        for known in (0..count as u32).step_by(threads as usize) {
            let number = Place { own: tile.builder.thread(), known };
            let is_kept = Point::among(tile, number.own, &count.into(), threads).exists;
            let (part, rank) = number.split(tile, sort.rank_bits);
            let own = tile.join(part.own, 1 << self.part_bits, rank.own);
            let slot =
                self.slot(tile, Place { own, known: part.known << self.part_bits | rank.known });
            let (part, rank) = (part.number(tile), rank.number(tile));
            let part = self.part(tile, part);
            let mut exists = tile.builder.and(is_kept, part.exists);
            if self.route.to.is_none() {
                let is_wanted = sort.ranks.point(tile, rank, 1 << sort.rank_bits).exists;
                exists = tile.builder.and(exists, is_wanted);
            }
            tile.when(exists, |tile| {
                let entry = shared.load(tile, slot);
                let Some(to) = self.route.to else {
                    return sort.conclude(tile, part.number, rank, &entry);
                };
                let index = tile.join(part.number, 1 << sort.rank_bits, rank);
                sort.entries(tile, to, &self.survivors()).store(tile, index, &entry);
            });
        }
    }
}

impl Place {
    /// The bits from `bit` on, and those below.
    fn split(self, tile: &mut Tile, bit: u32) -> (Self, Self) {
        let (high, low) = tile.split(self.own, 1 << bit);
        (
            Self { own: high, known: self.known >> bit },
            Self { own: low, known: self.known & below(bit) },
        )
    }

    fn number(self, tile: &mut Tile) -> Scalar {
        tile.plus(self.own, self.known.into())
    }
}

/// The bits of this thread's number, moved to those that `mask` has.
fn spread_thread(tile: &mut Tile, mut mask: u32) -> Scalar {
    let (mut rest, mut spread) = (tile.builder.thread(), tile.builder.int(0));
    while mask != 0 {
        let start = mask.trailing_zeros();
        let length = (mask >> start).trailing_ones();
        let (higher, run) = tile.split(rest, 1 << length);
        (rest, spread) = (higher, tile.join(run, 1 << start, spread));
        mask &= !below(start + length);
    }
    spread
}
