//! The threads that share a row, and how they combine what each has found.

use seamweld_fuse::TermId;
use seamweld_kernel::block::WARP;
use seamweld_kernel::{Address, Combiner, DType, Scalar, Vector};

use super::{MANY_THREADS, THREADS};
use crate::gpu::facts::power_of_two_above;
use crate::tile::{Chunk, Tile, combiner};

/// Fewer threads than this leave a large card partly idle.
pub(super) const ENOUGH_THREADS: i64 = 1 << 16;

/// Loads in flight for each thread, where there are threads enough.
const POINTS: i64 = 4;

#[derive(Clone, Copy)]
pub(super) struct Team {
    /// Whether lanes and neighbouring threads run along a row, and not across rows.
    pub is_along: bool,
    pub size: i64,
    /// How many teams a block has.
    pub rows: i64,
}

/// A thread's share of a reduction.
#[derive(Clone, Copy)]
pub(super) struct Total {
    pub combiner: Combiner,
    pub dtype: DType,
    pub vector: Vector,
}

impl Total {
    /// The totals of these reductions and scans before any element.
    pub fn identities(tile: &mut Tile, ids: &[TermId]) -> Vec<Self> {
        let identity = |id: &TermId| {
            let (combiner, dtype) = (combiner(tile.body, *id), tile.body.term(*id).dtype);
            Self { combiner, dtype, vector: tile.builder.constant(combiner.identity(dtype)) }
        };
        ids.iter().map(identity).collect()
    }

    /// Itself with the operand of the reduction `id` at `chunk`.
    pub fn with(self, tile: &mut Tile, id: TermId, chunk: Chunk) -> Vector {
        match &tile.factors(id, chunk)[..] {
            [a, b] => tile.builder.multiply_add(self.dtype, a[0], b[0], self.vector),
            own => tile.builder.binary(self.combiner.binary(), self.dtype, self.vector, own[0][0]),
        }
    }

    /// A loop whose `body` updates `totals`.
    pub fn carry(
        tile: &mut Tile,
        totals: &mut [Self],
        [first, end]: [Scalar; 2],
        step: i64,
        body: impl FnOnce(&mut Tile, Scalar, &mut [Self]),
    ) {
        let vectors = |totals: &[Self]| Vec::from_iter(totals.iter().map(|total| total.vector));
        let set = |totals: &mut [Self], vectors: Vec<Vector>| {
            totals.iter_mut().zip(vectors).for_each(|(total, vector)| total.vector = vector)
        };
        let (index, carried) = tile.builder.begin_loop(first, end, step, &vectors(totals));
        set(totals, carried);
        body(tile, index, totals);
        let last = tile.builder.end_loop(&vectors(totals));
        set(totals, last);
    }
}

impl Team {
    /// The team for `rows` rows of `length` points, which have `lanes`. If they lie across, so many `sharers` had best be
    /// in one block.
    pub fn new(
        is_along: bool,
        is_scan: bool,
        [rows, length]: [i64; 2],
        lanes: i64,
        sharers: Option<i64>,
    ) -> Self {
        /// Across rows, this many threads read 64 bytes together.
        const NEIGHBOURS: i64 = 4;
        let neighbours =
            sharers.map(power_of_two_above).filter(|count| (NEIGHBOURS..=THREADS).contains(count));
        // Single elements take more threads for as many bytes, if there are rows to spare.
        let neighbours = neighbours.unwrap_or(if lanes == 1 && rows >= 1024 {
            4 * NEIGHBOURS
        } else {
            NEIGHBOURS
        });
        let (wanted, length) =
            (power_of_two_above(ENOUGH_THREADS / rows), power_of_two_above(length));
        // Single elements take more loads for as many bytes in flight, and fewer exchanges for each.
        let points = match length {
            256.. if lanes == 1 && is_along => 4 * POINTS,
            64.. if lanes == 1 && is_along => 2 * POINTS,
            _ => POINTS,
        };
        let size = match (is_along, is_scan) {
            (true, true) => length.min(WARP as i64),
            // Such a row is read again in each pass. Several small blocks then compute while others wait for memory.
            (true, false) if length > 1024 * POINTS && rows >= 512 && lanes > 1 => 2 * THREADS,
            (true, false) => wanted.min(512).max(length / points).min(length).min(1024),
            (false, true) => 1,
            (false, false) => wanted.min(length / POINTS).clamp(1, 512 / neighbours),
        };
        // Where the threads just fill the card, one large block for each multiprocessor reads the longest runs, and
        // has all its shared memory.
        let is_full = size >= WARP as i64 && rows * size == ENOUGH_THREADS && sharers.is_none();
        let neighbours = if is_full { neighbours.max(512 / size) } else { neighbours };
        Self::in_block(is_along, size, if is_along { 1 } else { neighbours }, rows)
    }

    /// The team for lines of weights. Their loads start early, so a warp that needs no barrier is done soonest.
    /// If so many `sums` share each load, a thread takes more of a line, since it has as many to combine.
    pub fn streaming(rows: i64, length: i64, sums: i64) -> Self {
        let (length, points) =
            (power_of_two_above(length), POINTS * power_of_two_above(sums).min(4));
        // Very many short lines would make more blocks than the card can start.
        let fewest =
            if rows >= MANY_THREADS / 4 { (length / 2).clamp(1, WARP as i64) } else { WARP as i64 };
        Self::in_block(true, (length / points).clamp(fewest, 512).min(length), 1, rows)
    }

    fn in_block(is_along: bool, size: i64, fewest_teams: i64, rows: i64) -> Self {
        let threads = if size == 1 && rows >= MANY_THREADS { 2 * THREADS } else { THREADS };
        let teams = (threads / size).max(fewest_teams);
        Self { is_along, size, rows: teams.min(power_of_two_above(rows)).max(WARP as i64 / size) }
    }

    /// This thread's team within the block, and its place in that.
    pub fn seat(self, tile: &mut Tile) -> (Scalar, Scalar) {
        let thread = tile.builder.thread();
        if self.is_along {
            return tile.split(thread, self.size);
        }
        let (member, team) = tile.split(thread, self.rows);
        (team, if self.size == 1 { tile.builder.int(0) } else { member })
    }

    /// Gives every member the whole of each total: within warps first, and then through scratch memory.
    pub fn combine(self, tile: &mut Tile, totals: &mut [Total]) {
        let stride = if self.is_along { 1 } else { self.rows };
        let in_warp = (WARP as i64 / stride).clamp(1, self.size);
        for Total { combiner, dtype, vector } in &mut *totals {
            if self.is_along {
                *vector = tile.across_lanes(*combiner, *dtype, *vector);
            }
            *vector = tile.across_threads(*combiner, *dtype, *vector, (in_warp, stride));
        }
        let warps = self.size / in_warp;
        if warps == 1 || totals.is_empty() {
            return;
        }
        let (width, (team, member)) =
            (if self.is_along { 1 } else { tile.lanes() }, self.seat(tile));
        let (warp, within) = tile.split(member, in_warp);
        let (is_first, zero, end) =
            (tile.is_below(within, 1), tile.builder.int(0), tile.builder.int(width));
        let (lanes, pitch) = (tile.builder.lanes_between(zero, end), self.rows * width);
        let mut shares = Vec::new();
        for total in &*totals {
            let dtype = total.dtype.working();
            let pointer = tile.builder.shared((warps * pitch) as usize * dtype.bytes());
            let pointer = tile.advance(pointer, team, width * dtype.bytes() as i64);
            let own = Address { pointer, index: Some(tile.times(warp, pitch)), offset: 0 };
            tile.when(is_first, |tile| tile.builder.store(dtype, own, total.vector, Some(lanes)));
            shares.push((Address::from(pointer), dtype));
        }
        for (total, (first, dtype)) in totals.iter_mut().zip(shares) {
            let builder = &mut tile.builder;
            let load = |warp: i64| match self.is_along {
                true => builder.load_splat(dtype, first.plus(warp * pitch)),
                false => builder.load(dtype, first.plus(warp * pitch), None),
            };
            let shares: Vec<_> = (0..warps).map(load).collect();
            let combine = |a, b| builder.binary(total.combiner.binary(), total.dtype, a, b);
            total.vector = shares.into_iter().reduce(combine).expect("there are several warps");
        }
    }

    /// The running combination of each member's `values` in turn, after `total`, which becomes their last.
    pub fn scan(self, tile: &mut Tile, total: &mut Total, values: Vector) -> Vector {
        let Total { combiner, dtype, vector } = *total;
        let combine = |tile: &mut Tile, a, b| tile.builder.binary(combiner.binary(), dtype, a, b);
        if !self.is_along {
            total.vector = combine(tile, vector, values);
            return total.vector;
        }
        let (identity, thread, (_, member)) = (
            tile.builder.constant(combiner.identity(dtype)),
            tile.builder.thread(),
            self.seat(tile),
        );
        let mut running = identity;
        let own = tile.scan_lanes(combiner, dtype, values, &mut running);
        let from_earlier = |tile: &mut Tile, running: Vector, distance: i64| {
            let (source, is_first) =
                (tile.plus(thread, WARP as i64 - distance), tile.is_below(member, distance));
            let earlier = tile.builder.exchange(running, source);
            tile.either(is_first, identity, earlier)
        };
        for level in 0..self.size.ilog2() {
            let earlier = from_earlier(tile, running, 1 << level);
            running = combine(tile, earlier, running);
        }
        let (before, start) = (from_earlier(tile, running, 1), tile.first_everywhere(vector));
        let (before, last) = (combine(tile, start, before), tile.builder.int(self.size - 1));
        let last = tile.builder.or(thread, last);
        let whole = tile.builder.exchange(running, last);
        total.vector = combine(tile, start, whole);
        combine(tile, before, own)
    }
}
