//! A few long rows, each cut into parts for several blocks.
//!
//! Each pass is then a launch. It leaves the totals of every part in memory, and the launches after it combine
//! those. A scan takes two: one for the totals, and one in which each part starts from those before it.

use seamweld_fuse::TermId;
use seamweld_graph::Size;
use seamweld_kernel::{Address, Scalar};

use super::row::Row;
use super::rows::Rows;
use super::team::Total;
use crate::gpu::facts::Facts;
use crate::terms::is_scan;
use crate::tile::{Passes, Tile, round_up};
use crate::{Recipe, Step};

/// Room for a total of any type.
const TOTAL_BYTES: i64 = 8;

pub(super) struct Split<'r> {
    rows: &'r Rows<'r>,
    parts: i64,
    is_scan: bool,
    /// The terms whose totals each pass but the last leaves.
    totals: Vec<Vec<TermId>>,
    pass_count: usize,
}

/// The totals of one pass in memory. For each term and each part, they are those of all rows.
#[derive(Clone, Copy)]
struct Left<'t> {
    terms: &'t [TermId],
    slot: usize,
    parts: i64,
}

impl<'r> Split<'r> {
    /// `None` if the rows mix scans and reductions.
    pub fn new(rows: &'r Rows, parts: i64, facts: &mut Facts) -> Option<Self> {
        let (body, passes) = (rows.work.body, rows.start(facts, &[], &[]).1.passes);

        let scans =
            passes.iter().flat_map(|pass| &pass.running).filter(|id| is_scan(body, **id)).count();
        let is_scan = passes.len() == 1 && scans == passes[0].running.len() && scans > 0;
        let pass_count = passes.len();
        let totals: Vec<_> =
            passes.into_iter().map(|pass| pass.running).filter(|ids| !ids.is_empty()).collect();
        (scans == 0 || is_scan).then_some(Self { rows, parts, is_scan, totals, pass_count })
    }

    pub fn recipe(&self, facts: &mut Facts) -> Recipe {
        let (mut preparations, mut earlier) = (Vec::new(), Vec::new());
        let first_slot = self.rows.work.body.fixed_slots.len();
        for terms in &self.totals {
            let mut left = Left { terms, slot: first_slot + preparations.len(), parts: self.parts };
            preparations.push((self.launch(&earlier, Some(left), facts), self.bytes(left)));
            if self.rows.is_in_strips && earlier.len() + 1 < self.pass_count {
                let merged = Left { slot: left.slot + 1, parts: 1, ..left };
                preparations.push((self.merge(left, merged, facts), self.bytes(merged)));
                left = merged;
            }
            earlier.push(left);
        }
        Recipe { preparations, step: self.launch(&earlier, None, facts) }
    }

    fn bytes(&self, left: Left) -> Size {
        self.term_bytes(left) * left.terms.len() as i64
    }

    fn term_bytes(&self, left: Left) -> Size {
        round_up(&(self.rows.outer.count() * self.rows.outer.width * left.parts * TOTAL_BYTES), 16)
    }

    /// The launch that follows those which have left their `earlier` totals. All but the last leave their `own`.
    fn launch(&self, earlier: &[Left], own: Option<Left>, facts: &mut Facts) -> Step {
        let number = if self.is_scan { 0 } else { earlier.len() };
        let merging = self.rows.merging();
        let (rows, parts) =
            if number < self.pass_count { (self.rows, self.parts) } else { (&merging, 1) };
        let reads = Vec::from_iter(earlier.iter().map(|left| left.slot));
        let (mut tile, Passes { passes, results, .. }) =
            rows.start(facts, &reads, own.map(|left| left.slot).as_slice());
        let (pass, index) = (passes.get(number), tile.builder.tile());
        let (part, block) = tile.divide(index, &rows.blocks());
        let mut row = Row::new(rows, &mut tile, block);
        row.keep_part(&mut tile, part, parts);

        let mut start =
            pass.map_or_else(Vec::new, |pass| Total::identities(&mut tile, &pass.running));
        for left in earlier {
            let totals = self.gather(&mut tile, &row, *left, self.is_scan.then_some(part));
            match self.is_scan {
                true => start = totals,
                false => left
                    .terms
                    .iter()
                    .zip(totals)
                    .for_each(|(id, total)| tile.assume(*id, total.vector)),
            }
        }
        row.is_scanning = own.is_none();
        let mut totals = pass.map_or_else(Vec::new, |pass| row.pass(&mut tile, pass, start, false));
        if let Some(own) = own {
            rows.team.combine(&mut tile, &mut totals);
            self.leave(&mut tile, &row, &totals, own, part);
        } else {
            let is_first = tile.is_below(part, 1);
            let is_writer = tile.builder.and(is_first, row.is_writer);
            tile.store_if(is_writer, &results, row.chunk);
        }
        let summary = format!("{}, launch {} in {parts} parts", rows.describe(), earlier.len());
        facts.finish(tile, rows.blocks() * parts, summary)
    }

    /// Combines many parts once, where each block of the next pass would have to.
    fn merge(&self, parts: Left, whole: Left, facts: &mut Facts) -> Step {
        let rows = self.rows.merging();
        let (mut tile, _) = rows.start(facts, &[parts.slot], &[whole.slot]);
        let (block, part) = (tile.builder.tile(), tile.builder.int(0));
        let row = Row::new(&rows, &mut tile, block);
        let totals = self.gather(&mut tile, &row, parts, None);
        self.leave(&mut tile, &row, &totals, whole, part);
        facts.finish(
            tile,
            rows.blocks(),
            format!("{}, merging {} parts", rows.describe(), parts.parts),
        )
    }

    fn leave(&self, tile: &mut Tile, row: &Row, totals: &[Total], left: Left, part: Scalar) {
        tile.when(row.is_writer, |tile| {
            for (index, total) in totals.iter().enumerate() {
                let address = self.address(tile, row, (left, index), total, part);
                tile.builder.store(total.dtype.working(), address, total.vector, row.chunk.tail);
            }
        });
    }

    /// Where a part's total of term number `index` is.
    fn address(
        &self,
        tile: &mut Tile,
        row: &Row,
        (left, index): (Left, usize),
        total: &Total,
        part: Scalar,
    ) -> Address {
        let (slot, start) =
            (tile.slot(left.slot), tile.size(&(self.term_bytes(left) * index as i64)));
        let (pointer, earlier) =
            (tile.builder.advance(slot, start), tile.times(part, self.rows.outer.count()));
        let point = tile.builder.add(earlier, row.number);
        tile.advance(pointer, point, self.rows.outer.width * total.dtype.working().bytes() as i64)
            .into()
    }

    /// The totals that were `left` for all parts, or those before `end`, combined.
    fn gather(&self, tile: &mut Tile, row: &Row, left: Left, end: Option<Scalar>) -> Vec<Total> {
        let (team, mut totals) = (row.rows.team, Total::identities(tile, left.terms));
        let (zero, last, together) = (
            tile.builder.int(0),
            tile.builder.int(left.parts - 1),
            (left.parts / team.size).clamp(1, 8),
        );
        let end = end.unwrap_or_else(|| tile.builder.int(left.parts));
        let lanes = row.chunk.tail.expect("a point has lanes");
        Total::carry(
            tile,
            &mut totals,
            [zero, end],
            together * team.size,
            |tile, first, totals| {
                for copy in 0..together {
                    let part = tile.builder.add(first, row.member);
                    let part = tile.plus(part, copy * team.size);
                    let (exists, part) =
                        (tile.builder.less(part, end), tile.builder.min(part, last));
                    for (index, total) in totals.iter_mut().enumerate() {
                        let address = self.address(tile, row, (left, index), total, part);
                        let own = tile.builder.load(total.dtype.working(), address, Some(lanes));
                        let next = tile.builder.binary(
                            total.combiner.binary(),
                            total.dtype,
                            total.vector,
                            own,
                        );
                        let next = tile.builder.select(lanes, next, total.vector);
                        total.vector = tile.either(exists, next, total.vector);
                    }
                }
            },
        );
        team.combine(tile, &mut totals);
        totals
    }
}
