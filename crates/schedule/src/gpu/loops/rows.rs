//! Reductions and scans: a team of threads makes as many passes over a row as it needs.
//!
//! A row that fits the team's registers is read once. A longer one is read again in each pass, from the
//! second-level cache.

use seamweld_fuse::{Operation, TermId, typical};
use seamweld_kernel::{Scalar, Vector};

use super::Work;
use super::team::{ENOUGH_THREADS, Team, Total};
use crate::Step;
use crate::axes::{self, Axis};
use crate::gpu::facts::{Facts, Threads};
use crate::gpu::space::{Evaluated, Space};
use crate::tile::{Chunk, Pass, Passes, Tile, combiner};

/// The most points that a thread works on side by side, and so keeps in its registers.
const MOST_POINTS: i64 = 8;
/// Lengths are told apart up to here.
const LONGEST: i64 = 1 << 14;

/// One thread's work on its row.
struct Row<'s> {
    inner: &'s Space,
    team: Team,
    member: Scalar,
    /// The row's own elements.
    chunk: Chunk,
    exists: Scalar,
    /// What is known at each of the points that the thread works on side by side.
    points: Vec<Evaluated>,
}

pub(super) fn step(work: &Work, outer: Vec<Axis>, inner: Vec<Axis>, facts: &mut Facts) -> Step {
    let body = work.body;
    let is_along = runs_along(work, &outer, &inner, facts.symbol_count());
    let (outer, inner) = match is_along {
        true => (Space::new(outer, 1), work.vectors_along(inner, facts)),
        false => (work.vectors_along(outer, facts), Space::new(inner, 1)),
    };
    let is_scan = axes::has_scan(body, &work.terms);
    let length = facts.class(&inner.count(), 32, LONGEST);
    let rows = outer.count().as_constant().unwrap_or_else(|| {
        let mut limits = [512, ENOUGH_THREADS].into_iter();
        match limits.find(|limit| facts.context.guards.at_most(&outer.count(), &(*limit).into())) {
            Some(limit) => limit.min(ENOUGH_THREADS / 16),
            None => ENOUGH_THREADS,
        }
    });
    let team = Team::new(is_along, is_scan, rows, length);
    let (lanes, count) = (outer.width * inner.width, team.size * team.rows);
    // A block of 1024 threads leaves each 64 registers.
    let most_points = if count * lanes > 4096 { MOST_POINTS / 2 } else { MOST_POINTS };
    let points = (length + team.size - 1) / team.size;
    let is_resident = points <= most_points && length < LONGEST;

    let counts = [axes::count(&outer.axes), axes::count(&inner.axes)];
    let mut tile = facts.start(body, &work.terms, Threads { count, lanes, residents: 1 }, &counts);
    let passes = Passes::new(body, &tile.outputs(), &inner.axes);
    let (index, (slot, member)) = (tile.builder.tile(), team.seat(&mut tile));
    let number = tile.join(index, team.rows, slot);
    let point = outer.point(&mut tile, number, team.rows);
    let chunk = outer.bind(&mut tile, point.number);
    let points = vec![Vec::new(); points.min(most_points) as usize];
    let mut row = Row { inner: &inner, team, member, chunk, exists: point.exists, points };
    if is_resident && row.points.len() == 1 {
        // With what later passes need too, a short row waits for memory once.
        let start = tile.builder.int(0);
        row.points[0] = tile.load_ahead(&work.terms, |tile| row.bind(tile, start, 0).0);
    }
    passes.passes.iter().for_each(|pass| row.pass(&mut tile, pass, is_resident));
    let is_first = tile.is_below(member, 1);
    let is_writer = tile.builder.and(is_first, point.exists);
    tile.store_if(is_writer, &passes.results, chunk);

    let kind = if is_along { "rows" } else { "columns" };
    let summary = format!(
        "[{}] {kind} of [{}], {} threads each",
        outer.describe(),
        inner.describe(),
        team.size
    );
    facts.finish(tile, outer.count().ceil_div(team.rows), summary)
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

impl Row<'_> {
    /// Binds the thread's point number `copy` from `start` on. Returns its elements, and whether it exists.
    fn bind(&self, tile: &mut Tile, start: Scalar, copy: usize) -> (Chunk, Scalar) {
        let number = tile.builder.add(start, self.member);
        let number = tile.plus(number, copy as i64 * self.team.size);
        let point = self.inner.point(tile, number, self.team.size * self.points.len() as i64);
        let chunk = self.inner.bind(tile, point.number);
        (if self.team.is_along { chunk } else { self.chunk }, point.exists)
    }

    fn pass(&mut self, tile: &mut Tile, pass: &Pass, is_resident: bool) {
        let body = tile.body;
        tile.hoist(pass.roots(body), axes::variables(&self.inner.axes), self.chunk);
        let start = |id: &TermId| {
            let (combiner, dtype) = (combiner(body, *id), body.term(*id).dtype);
            Total { combiner, dtype, vector: tile.builder.constant(combiner.identity(dtype)) }
        };
        let mut totals: Vec<_> = pass.running.iter().map(start).collect();
        let zero = tile.builder.int(0);
        if is_resident {
            self.points = self.visit(tile, pass, zero, &mut totals);
        } else {
            let (end, step) =
                (tile.size(&self.inner.count()), self.team.size * self.points.len() as i64);
            let (start, carried) = tile.builder.begin_loop(zero, end, step, &vectors(&totals));
            set_vectors(&mut totals, carried);
            self.visit(tile, pass, start, &mut totals);
            let last = tile.builder.end_loop(&vectors(&totals));
            set_vectors(&mut totals, last);
        }
        let is_reduction =
            |(id, _): &(TermId, Total)| matches!(body.term(*id).operation, Operation::Reduce(_));
        let (ids, mut totals): (Vec<_>, Vec<_>) =
            pass.running.iter().copied().zip(totals).filter(is_reduction).unzip();
        self.team.combine(tile, &mut totals);
        ids.into_iter().zip(totals).for_each(|(id, total)| tile.assume(id, total.vector));
    }

    /// Does a pass's work at the thread's points from `start` on, and returns what is then known at each.
    fn visit(
        &self,
        tile: &mut Tile,
        pass: &Pass,
        start: Scalar,
        totals: &mut [Total],
    ) -> Vec<Evaluated> {
        let mut evaluate = |tile: &mut Tile, copy: usize| {
            let (chunk, exists) = self.bind(tile, start, copy);
            tile.assume_all(&self.points[copy]);
            for (id, total) in pass.running.iter().zip(&mut *totals) {
                self.accumulate(tile, *id, total, chunk, exists);
            }
            pass.outputs.iter().for_each(|output| _ = tile.vector(output.value, chunk));
            tile.evaluated()
        };
        let points: Vec<_> =
            (0..self.points.len()).map(|copy| tile.scoped(|tile| evaluate(tile, copy))).collect();
        tile.store_points(&pass.outputs, points.len(), |tile, copy| {
            let (chunk, exists) = self.bind(tile, start, copy);
            tile.assume_all(&points[copy]);
            (chunk, tile.builder.and(exists, self.exists))
        });
        points
    }

    /// Takes one point into `total`. A reduction with two operands sums their products.
    fn accumulate(
        &self,
        tile: &mut Tile,
        id: TermId,
        total: &mut Total,
        chunk: Chunk,
        exists: Scalar,
    ) {
        let (term, Total { combiner, dtype, vector }) = (tile.body.term(id), *total);
        let operands: Vec<_> =
            term.operands.iter().map(|operand| tile.vector(*operand, chunk)).collect();
        if let Operation::Scan(_) = term.operation {
            let scanned = self.team.scan(tile, total, operands[0]);
            return tile.assume(id, scanned);
        }
        let next = match operands[..] {
            [a, b] => tile.builder.multiply_add(dtype, a, b, vector),
            _ => tile.builder.binary(combiner.binary(), dtype, vector, operands[0]),
        };
        total.vector = tile.either(exists, next, vector);
    }
}

fn vectors(totals: &[Total]) -> Vec<Vector> {
    totals.iter().map(|total| total.vector).collect()
}

fn set_vectors(totals: &mut [Total], vectors: Vec<Vector>) {
    totals.iter_mut().zip(vectors).for_each(|(total, vector)| total.vector = vector);
}
