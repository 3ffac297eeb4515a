//! One thread's part in the passes over a row.

use seamweld_fuse::{Operation, TermId};
use seamweld_kernel::Scalar;

use super::Work;
use super::rows::Rows;
use super::stash::Stash;
use super::team::Total;
use crate::axes;
use crate::gpu::space::{Evaluated, Point};
use crate::terms::is_scan;
use crate::tile::{Chunk, Pass, Tile, round_up};

/// One thread's work on its row.
pub(super) struct Row<'s> {
    pub rows: &'s Rows<'s>,
    pub member: Scalar,
    pub number: Scalar,
    /// The row's own elements.
    pub chunk: Chunk,
    exists: Scalar,
    /// Whether this is the one thread that stores them.
    pub is_writer: Scalar,
    /// The first point that the team visits, and the end.
    bounds: [Scalar; 2],
    /// If not, a pass over scans only finds their totals.
    pub is_scanning: bool,
    /// What is known at each of the points that the thread works on side by side.
    points: Vec<Evaluated>,
    pub stash: Option<Stash>,
    stretch: Stretch,
}

/// What the points at hand are.
#[derive(Clone, Copy, PartialEq)]
enum Stretch {
    /// Some may lie past the end.
    Any,
    /// All exist.
    Inside,
    /// The single elements around the vectors of a skewed row.
    Ends,
}

impl<'s> Row<'s> {
    /// Binds this thread's row, in block `index` of the rows.
    pub fn new(rows: &'s Rows, tile: &mut Tile, index: Scalar) -> Self {
        let (slot, member) = rows.team.seat(tile);
        let number = tile.join(index, rows.team.rows, slot);
        let (Point { number, exists }, is_first) =
            (rows.outer.point(tile, number, rows.team.rows), tile.is_below(member, 1));
        Self {
            rows,
            member,
            number,
            chunk: rows.outer.bind(tile, number),
            exists,
            is_writer: tile.builder.and(is_first, exists),
            bounds: [tile.builder.int(0), tile.size(&rows.inner.count())],
            is_scanning: true,
            stash: None,
            stretch: Stretch::Any,
            points: vec![Vec::new(); rows.together as usize],
        }
    }

    /// With what later passes need too, a short row waits for memory once. Constants go first, since they need not
    /// wait for the launch before; and then indices, which as inputs of the call may not either.
    pub fn load_ahead(&mut self, tile: &mut Tile) {
        let Rows { work: Work { body, terms, .. }, inner, weights, .. } = self.rows;
        let turn = |id: &TermId| match body.term(*id).operation {
            Operation::Load { slot, .. } if body.fixed_slots[slot] => 0,
            _ if body.term(*id).dtype.is_integer() => 1,
            _ => 2,
        };
        let (inner, mut results) = (axes::variables(&inner.axes), Vec::new());
        for number in 0..3 {
            let terms = terms.iter().filter(|id| turn(id) == number);
            let (along, own): (Vec<TermId>, Vec<_>) =
                terms.partition(|id| body.term(**id).variables.meets(inner));
            for copy in 0..self.points.len() {
                let loaded =
                    tile.load_ahead(&along, |tile| self.bind(tile, self.bounds[0], copy).0);
                self.points[copy].extend(loaded);
            }
            let loaded = tile.load_ahead(&own, |_| self.chunk);
            tile.assume_all(&loaded);
            results.extend(loaded.into_iter().filter(|(id, _)| own.contains(id)));
        }
        if !weights.is_empty() {
            tile.pin(&results);
        }
    }

    /// Narrows the row to one of `parts` parts.
    pub fn keep_part(&mut self, tile: &mut Tile, part: Scalar, parts: i64) {
        let length =
            tile.size(&round_up(&self.rows.inner.count().ceil_div(parts), self.rows.stride()));
        let first = tile.builder.mul(part, length);
        let end = tile.builder.add(first, length);
        self.bounds = [first, tile.builder.min(end, self.bounds[1])];
    }

    /// Binds the thread's point number `copy` from `start` on. Returns its elements, and whether it exists.
    fn bind(&self, tile: &mut Tile, start: Scalar, copy: usize) -> (Chunk, Scalar) {
        let Rows { inner, team, skew, .. } = self.rows;
        let number = tile.builder.add(start, self.member);
        match skew {
            Some(skew) if self.stretch == Stretch::Ends => return skew.bind_single(tile, number),
            Some(skew) => skew.bind_start(tile),
            None => {}
        }
        let number = tile.plus(number, copy as i64 * team.size);
        let point = inner.point(
            tile,
            number,
            if self.stretch == Stretch::Inside { 1 } else { self.rows.stride() },
        );
        let chunk = inner.bind(tile, point.number);
        (if team.is_along { chunk } else { self.chunk }, point.exists)
    }

    /// Takes this thread's points into `totals`. Going backwards, it starts with what the caches still hold.
    pub fn pass(
        &mut self,
        tile: &mut Tile,
        pass: &Pass,
        mut totals: Vec<Total>,
        is_backwards: bool,
    ) -> Vec<Total> {
        let (rows, stride) = (self.rows, self.rows.stride());
        tile.hoist(pass.roots(tile.body), axes::variables(&rows.inner.axes), self.chunk);
        if rows.skew.is_some() {
            // Only the first part of a row takes its ends, since the others start too late for any.
            self.stretch = Stretch::Ends;
            self.visit(tile, pass, self.bounds[0], &mut totals, None);
            self.stretch = Stretch::Any;
        }
        if rows.is_resident {
            self.points = self.visit(tile, pass, self.bounds[0], &mut totals, None);
            return totals;
        }
        let mut bounds = self.bounds;
        if let Some(stash) = self.stash {
            bounds[0] = tile.builder.int(stash.points);
            Total::carry(
                tile,
                &mut totals,
                [self.bounds[0], bounds[0]],
                stride,
                |tile, start, totals| {
                    self.visit(tile, pass, start, totals, Some(stash));
                },
            );
            self.stash = Some(stash.filled());
        }
        let mut stretches = self.stretches(tile, bounds);
        if is_backwards {
            stretches.reverse();
        }
        for ([first, end], stretch) in stretches {
            self.stretch = stretch;
            Total::carry(tile, &mut totals, [first, end], stride, |tile, mut start, totals| {
                if is_backwards {
                    let last = last_start(tile, [first, end], stride);
                    let ends = tile.builder.add(last, first);
                    start = tile.builder.sub(ends, start);
                }
                self.visit(tile, pass, start, totals, None);
            });
        }
        self.stretch = Stretch::Any;
        totals
    }

    /// `bounds` in parts, of which all points exist or not. For single elements, asking that takes as long as
    /// the work itself, so only a last stride does.
    fn stretches(&self, tile: &mut Tile, [first, end]: [Scalar; 2]) -> Vec<([Scalar; 2], Stretch)> {
        let (Rows { inner, outer, .. }, stride) = (self.rows, self.rows.stride());
        if inner.width * outer.width > 1 || inner.count().exact_div(&stride.into()).is_some() {
            return vec![([first, end], Stretch::Any)];
        }
        // A part may start past the end.
        let end = tile.builder.max(end, first);
        let past = tile.plus(end, 1);
        let rest = last_start(tile, [first, past], stride);
        vec![([first, rest], Stretch::Inside), ([rest, end], Stretch::Any)]
    }

    /// Does a pass's work at the thread's points from `start` on, and returns what is then known at each.
    fn visit(
        &self,
        tile: &mut Tile,
        pass: &Pass,
        start: Scalar,
        totals: &mut [Total],
        stash: Option<Stash>,
    ) -> Vec<Evaluated> {
        let outputs = if self.is_scanning || !axes::has_scan(tile.body, &pass.running) {
            &pass.outputs[..]
        } else {
            &[]
        };
        let known = if self.stretch == Stretch::Ends { &[Vec::new()] } else { &self.points[..] };
        let points = tile.side_by_side(known.len(), |tile, copy| {
            let (chunk, exists) = self.bind(tile, start, copy);
            tile.assume_all(&known[copy]);
            if let Some(stash) = stash {
                let first = tile.plus(start, copy as i64 * self.rows.team.size);
                stash.visit(tile, first, chunk);
            }
            for (id, total) in pass.running.iter().zip(&mut *totals) {
                self.accumulate(tile, *id, total, chunk, exists);
            }
            outputs.iter().for_each(|output| _ = tile.vector(output.value, chunk));
            tile.evaluated()
        });
        tile.store_points(outputs, points.len(), |tile, copy| {
            let (chunk, exists) = self.bind(tile, start, copy);
            tile.assume_all(&points[copy]);
            (chunk, tile.builder.and(exists, self.exists))
        });
        points
    }

    /// Takes one point into `total`.
    fn accumulate(
        &self,
        tile: &mut Tile,
        id: TermId,
        total: &mut Total,
        chunk: Chunk,
        exists: Scalar,
    ) {
        if self.is_scanning && is_scan(tile.body, id) {
            let values = tile.vector(tile.body.term(id).operands[0], chunk);
            let scanned = self.rows.team.scan(tile, total, values);
            return tile.assume(id, scanned);
        }
        let mut next = total.with(tile, id, chunk);
        if let Some(lane) = chunk.tail.filter(|_| self.stretch == Stretch::Ends) {
            next = tile.builder.select(lane, next, total.vector);
        }
        total.vector = tile.either(exists, next, total.vector);
    }
}

/// Where the last `stride` of some points starts.
fn last_start(tile: &mut Tile, [first, end]: [Scalar; 2], stride: i64) -> Scalar {
    let last = tile.plus(end, -1);
    let distance = tile.builder.sub(last, first);
    let (strides, _) = tile.split(distance, stride);
    tile.join(strides, stride, first)
}
