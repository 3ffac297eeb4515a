//! Reductions and scans: a team of threads makes as many passes over a row as it needs.
//!
//! A row that fits the team's registers is read once. A longer one is read again in each pass, from
//! shared memory or a cache.

use seamweld_fuse::{Affine, Body, Operation, TermId, Variables, typical};
use seamweld_graph::Size;

use super::row::Row;
use super::skew::Skew;
use super::split::Split;
use super::stash::Stash;
use super::team::{ENOUGH_THREADS, Team, Total};
use super::{THREADS, Work, streams};
use crate::axes::{self, Axis};
use crate::gpu::Gpu;
use crate::gpu::facts::{Facts, Threads};
use crate::gpu::space::{Space, ceil_div};
use crate::terms::is_scan;
use crate::tile::{Pass, Passes, Tile};
use crate::{Recipe, Step};

/// The most points that a thread works on side by side, and so keeps in its registers.
const MOST_POINTS: i64 = 8;
/// As many, for a window that is all one thread's, so that the places of its points are constants.
const WINDOW_POINTS: i64 = 64;
const FEWEST_ROWS: i64 = 16;
const FEW_ROWS: i64 = 512;
/// Lengths are told apart up to here. Fusion has split the reductions that are much longer.
pub(super) const LONGEST: i64 = 1 << 14;
const LONGEST_SCAN: i64 = 1 << 20;

/// The rows of a group, and the threads that work on each.
#[derive(Clone)]
pub(super) struct Rows<'w> {
    pub work: &'w Work<'w>,
    pub outer: Space,
    pub inner: Space,
    pub skew: Option<Skew>,
    pub team: Team,
    /// The matrices that it streams.
    pub weights: Vec<TermId>,
    /// How many points a thread works on side by side.
    pub together: i64,
    /// Whether those are all its points.
    pub is_resident: bool,
    /// How many parts each row had best be cut into.
    pub parts: i64,
    /// Whether those are so many that a launch of its own combines them.
    pub is_in_strips: bool,
}

impl<'w> Rows<'w> {
    pub fn new(work: &'w Work, mut outer: Vec<Axis>, inner: Vec<Axis>, facts: &mut Facts) -> Self {
        let is_along = runs_along(work, &outer, &inner, facts.symbol_count());
        if let Some((at, variables)) = largest_load(work, facts.symbol_count()).filter(|_| is_along)
        {
            // An axis of indices takes the longest steps.
            outer.sort_by_key(|axis| {
                !(variables.contains(axis.variable) && at.step(axis.variable).is(0))
            });
        }
        // Rows that read the same memory go into one block, whose cache then serves all but the first.
        let sharing = sharing_axis(work, &outer, facts.symbol_count());
        if let Some((index, _)) = sharing.filter(|_| is_along) {
            outer[index..].rotate_left(1);
        }
        let (outer, inner) = match is_along {
            true => (Space::new(outer, 1), work.vectors_along(inner, facts)),
            false => (work.vectors_along(outer, facts), Space::new(inner, 1)),
        };
        let skewed = is_along.then(|| Skew::new(work, &inner, facts)).flatten();
        let (skew, inner) = skewed.map_or((None, inner), |(skew, inner)| (Some(skew), inner));
        let has_scan = axes::has_scan(work.body, &work.terms);
        let longest = if has_scan { LONGEST_SCAN } else { LONGEST };
        let length = facts.class(&inner.count(), 32, longest);
        let rows = row_class(&outer.count(), length, facts);
        // A few rows are done sooner by more blocks.
        let sharers = sharing
            .filter(|(index, _)| !is_along && index + 2 == outer.axes.len() && rows > FEW_ROWS);
        let sharers = sharers.and_then(|(index, count)| {
            Some(count * outer.axes[index + 1].extent.as_constant()? / outer.width)
        });
        let weights = if is_along { streams::weights(work.body) } else { Vec::new() };
        // With more rows, each thread takes a larger part of one.
        let as_if = facts
            .context
            .machine
            .tuning
            .candidate
            .resize(rows.into())
            .as_constant()
            .unwrap_or(rows);
        let lanes = outer.width * inner.width;
        let team = match weights.iter().filter(|id| **id == weights[0]).count() {
            0 => Team::new(is_along, has_scan, [as_if, length], lanes, sharers),
            sums => Team::streaming(rows, length, sums as i64),
        };
        let most_points = most_points(work, team, [&outer, &inner], length);
        let points = ceil_div(length, team.size);
        // Rounds of equal size leave the fewest points past the end.
        let together = ceil_div(points, ceil_div(points, most_points));
        let is_resident = points <= most_points && length < longest;
        // One more launch takes about as long as three rounds of loads.
        let room = 2 * ENOUGH_THREADS / (rows.max(1) * team.size);
        let parts = room.min(points / most_points).min(64 * team.size);
        Self {
            work,
            outer,
            inner,
            skew,
            team,
            weights,
            together,
            is_resident,
            parts: if parts < 4 { 1 } else { parts },
            is_in_strips: false,
        }
    }

    /// The launches, with the rows cut into parts if that pays.
    pub fn recipe(&self, facts: &mut Facts) -> Recipe {
        let strips = self.in_strips(facts);
        let rows = strips.as_ref().unwrap_or(self);
        match (rows.parts > 1).then(|| Split::new(rows, rows.parts, facts)).flatten() {
            Some(split) => split.recipe(facts),
            None => rows.step(facts).into(),
        }
    }

    /// Whether `id` is a load of another element at each point.
    pub fn is_streamed(&self, id: TermId) -> bool {
        let term = self.work.body.term(id);
        matches!(term.operation, Operation::Load { .. })
            && term.operands.is_empty()
            && [&self.outer, &self.inner]
                .iter()
                .all(|space| term.variables.meets(axes::variables(&space.axes)))
    }

    /// One launch, in which a team does all of a row.
    pub fn step(&self, facts: &mut Facts) -> Step {
        let (mut tile, passes) = self.start(facts, &[], &[]);
        let index = tile.builder.tile();
        let mut row = Row::new(self, &mut tile, index);
        let waits_long = !self.weights.is_empty() || self.work.has_lookups();
        if self.is_resident && (self.together == 1 || waits_long) {
            row.load_ahead(&mut tile);
        }
        row.stash = self.stash(&mut tile, &passes.passes, facts.gpu);
        let body = self.work.body;
        for (number, pass) in passes.passes.iter().enumerate() {
            let is_backwards = number % 2 == 1 && !axes::has_scan(body, &pass.running);
            let start = Total::identities(&mut tile, &pass.running);
            let totals = pass.running.iter().zip(row.pass(&mut tile, pass, start, is_backwards));
            let (ids, mut totals): (Vec<TermId>, Vec<_>) =
                totals.filter(|(id, _)| !is_scan(body, **id)).unzip();
            self.team.combine(&mut tile, &mut totals);
            for (id, Total { vector, .. }) in ids.into_iter().zip(totals) {
                let differs =
                    self.team.is_along || body.term(id).variables.contains(row.chunk.variable);
                let is_wasteful = !differs && body.term(id).dtype.is_float();
                let vector = if is_wasteful { tile.first_everywhere(vector) } else { vector };
                tile.assume(id, vector);
            }
        }
        tile.store_if(row.is_writer, &passes.results, row.chunk);
        facts.finish(tile, self.blocks(), self.describe())
    }

    /// Room for what the first pass loads, if no other block needs the multiprocessor's shared memory and the
    /// caches would not hold all rows.
    fn stash(&self, tile: &mut Tile, passes: &[Pass], gpu: Gpu) -> Option<Stash> {
        /// What is left for the team's totals, and as a cache.
        const SPARE_BYTES: i64 = 32 << 10;
        let (body, blocks, length) =
            (self.work.body, self.blocks().as_constant()?, self.inner.count().as_constant()?);
        let [first, _, ..] = passes else { return None };
        let is_reread = |id: &TermId| passes[1..].iter().any(|pass| reads(body, pass).contains(id));
        let term =
            reads(body, first).into_iter().filter(|id| self.is_streamed(*id)).find(is_reread)?;
        let multiprocessors = gpu.multiprocessors as i64;
        let is_worthwhile = !self.is_resident
            && !axes::has_scan(body, &self.work.terms)
            && (multiprocessors / 2..=multiprocessors).contains(&blocks);
        is_worthwhile.then(|| {
            Stash::new(
                tile,
                term,
                self.team.rows,
                [self.stride(), length],
                gpu.room(1) - SPARE_BYTES,
            )
        })?
    }

    /// Starts a kernel that also reads and writes these slots.
    pub fn start(
        &self,
        facts: &mut Facts,
        reads: &[usize],
        writes: &[usize],
    ) -> (Tile<'w>, Passes) {
        let (count, lanes) = (self.team.size * self.team.rows, self.outer.width * self.inner.width);
        let counts = [axes::count(&self.outer.axes), axes::count(&self.inner.axes)];

        let (threads, Work { body, terms, .. }) =
            (Threads { count, lanes, residents: 1 }, self.work);
        let mut tile = facts.start_with(body, terms, threads, &counts, [reads, writes]);
        let passes = Passes::new(body, &tile.outputs(), &self.inner.axes);
        (tile, passes)
    }

    pub fn blocks(&self) -> Size {
        self.outer.count().ceil_div(self.team.rows)
    }

    /// The points that a team visits at once.
    pub fn stride(&self) -> i64 {
        self.team.size * self.together
    }

    pub fn describe(&self) -> String {
        let (kind, threads) = (if self.team.is_along { "rows" } else { "columns" }, self.team.size);
        format!(
            "[{}] {kind} of [{}], {threads} threads each",
            self.outer.describe(),
            self.inner.describe()
        )
    }
}

/// A constant `count` of rows of this `length`, or else a number that stands for its class.
fn row_class(count: &Size, length: i64, facts: &mut Facts) -> i64 {
    count.as_constant().unwrap_or_else(|| {
        // So few rows get larger teams, or are cut into parts, if they are long.
        let fewest = (length > ENOUGH_THREADS / FEW_ROWS).then_some(FEWEST_ROWS);
        let mut limits = fewest.into_iter().chain([FEW_ROWS, ENOUGH_THREADS]);
        let limit = limits.find(|limit| facts.context.guards.at_most(count, &(*limit).into()));
        limit.map_or(ENOUGH_THREADS, |limit| limit.min(ENOUGH_THREADS / 16))
    })
}

/// How many points a thread of `team` has the registers for.
fn most_points(work: &Work, team: Team, [outer, inner]: [&Space; 2], length: i64) -> i64 {
    // A multiprocessor with 1024 threads leaves each 64 registers.
    let elements = team.size * team.rows * outer.width * inner.width;
    let is_long = team.is_along
        && inner.width > 1
        && length > 2 * MOST_POINTS * team.size
        && team.size == 2 * THREADS;
    let is_crowded = is_long || elements > 4096 || (elements == 4096 && work.has_lookups());
    let is_window = !team.is_along
        && team.size == 1
        && inner.axes.len() > 1
        && inner.count().as_constant().is_some_and(|count| count <= WINDOW_POINTS);
    // More single elements pay only if a row is then read once.
    let fits_singles = team.is_along && length <= 2 * MOST_POINTS * team.size.min(512);
    match (is_window, is_crowded) {
        (true, _) => WINDOW_POINTS,
        (_, true) => MOST_POINTS / 2,
        _ if inner.width == 1 && fits_singles => 2 * MOST_POINTS,
        _ => MOST_POINTS,
    }
}

/// The terms that a pass evaluates.
fn reads(body: &Body, pass: &Pass) -> Vec<TermId> {
    body.reachable(pass.roots(body), |id| !matches!(body.term(id).operation, Operation::Reduce(_)))
}

/// The address of the largest load, and all that it depends on.
fn largest_load<'w>(work: &Work<'w>, symbol_count: usize) -> Option<(&'w Affine, Variables)> {
    axes::loads(work.body, &work.terms, symbol_count)
        .first()
        .map(|(at, load)| (*at, load.variables))
}

/// The place and the length of a short axis along which the largest load stays the same.
pub(super) fn sharing_axis(
    work: &Work,
    outer: &[Axis],
    symbol_count: usize,
) -> Option<(usize, i64)> {
    let (_, variables) = largest_load(work, symbol_count)?;
    let index = outer.iter().rposition(|axis| !variables.contains(axis.variable))?;
    Some((index, outer[index].extent.as_constant().filter(|count| *count <= 16)?))
}

/// Whether the largest load takes shorter steps along a row than from one row to the next.
fn runs_along(work: &Work, outer: &[Axis], inner: &[Axis], symbol_count: usize) -> bool {
    let loads = axes::load_addresses(work.body, &work.terms, symbol_count);
    let step = |axes: &[Axis]| {
        let steps =
            axes.last().into_iter().flat_map(|axis| loads.iter().map(|at| at.step(axis.variable)));
        steps.map(|step| typical(&step, symbol_count)).find(|step| *step > 0).unwrap_or(i64::MAX)
    };
    step(inner) <= step(outer)
}
