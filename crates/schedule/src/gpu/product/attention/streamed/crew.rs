//! Shares the rows and the keys among blocks.

use seamweld_kernel::block::WARP;

use super::Stream;
use crate::gpu::facts::{Facts, power_of_two_above};
use crate::gpu::space::ceil_div;

/// The threads of a block that has a multiprocessor to itself, and of one that shares it.
const LONE_THREADS: i64 = 512;
const SHARING_THREADS: i64 = 128;
/// How many of the latter it takes to keep a multiprocessor's loads in flight.
const RESIDENTS: i64 = 3;
/// A thread has registers for this many vectors of queries, and as many of sums.
pub(super) const ROW_VECTORS: i64 = 4;
/// How many keys a team has in flight, unless it takes more and has the registers.
const KEYS: i64 = 4;
/// Symbolic keys are told apart up to here.
const MANY_KEYS: i64 = 1024;

/// The work of one block.
#[derive(Clone, Copy)]
pub(super) struct Crew {
    pub threads: i64,
    pub rows: i64,
    /// How many keys a team has in flight.
    pub together: i64,
    /// Whether those are all its keys.
    pub is_resident: bool,
    pub parts: i64,
}

impl Crew {
    /// A block that needs only one round of loads is done soonest. Failing that, rows share as many loads as they can.
    pub fn new(stream: &Stream, facts: &mut Facts) -> Self {
        let multiprocessors = facts.gpu.multiprocessors as i64;
        let (batches, keys) = (
            facts.class(&stream.batch.count(), 1, 512),
            facts.class(&stream.keys.count(), 256, MANY_KEYS),
        );
        let is_bounded = keys < MANY_KEYS || stream.keys.count().as_constant().is_some();
        let all_rows = stream.rows.count().as_constant().expect("only constant axes are rows");
        let vectors = stream.vectors(&stream.depth).max(stream.vectors(&stream.columns));
        let tiles = |rows: i64| batches * ceil_div(all_rows, rows);
        let crew = |rows: i64, most_threads: i64| {
            let most = (if rows == 1 { 2 * KEYS } else { KEYS } / vectors).max(1);
            let threads = power_of_two_above(keys * stream.team / most.min(KEYS))
                .clamp(power_of_two_above(rows) * WARP as i64, most_threads);
            let wanted = ceil_div(keys, threads / stream.team);
            let is_resident = is_bounded && wanted <= most;
            Self { threads, rows, together: wanted.min(most), is_resident, parts: 1 }
        };
        let lone = (1..=all_rows.min(2 / vectors)).map(|rows| crew(rows, LONE_THREADS));
        let lone =
            lone.filter(|crew| crew.is_resident).find(|crew| tiles(crew.rows) <= multiprocessors);
        lone.unwrap_or_else(|| {
            let rows = ceil_div(all_rows, ceil_div(all_rows, ROW_VECTORS / vectors));
            let crew = crew(rows, SHARING_THREADS);
            let rounds =
                if is_bounded { ceil_div(keys, crew.stride(stream.team)) } else { i64::MAX };
            let parts = (RESIDENTS * multiprocessors / tiles(rows)).min(SHARING_THREADS);
            Self { parts: parts.min(rounds).max(1), ..crew }
        })
    }

    /// The keys that a block has in flight, with teams of this size.
    pub fn stride(self, team: i64) -> i64 {
        self.threads / team * self.together
    }

    pub fn residents(self) -> usize {
        if self.threads > SHARING_THREADS { 1 } else { RESIDENTS as usize }
    }
}

/// The threads of a block that merges the `parts` of a row, with teams of this size.
pub(super) fn merging_threads(parts: i64, team: i64) -> i64 {
    power_of_two_above(parts * team / KEYS).clamp(WARP as i64, LONE_THREADS)
}
