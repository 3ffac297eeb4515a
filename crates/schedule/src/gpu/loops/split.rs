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
use crate::tile::{Pass, Passes, Tile, round_up};
use crate::{Recipe, Step};

/// Room for a total of any type.
const TOTAL_BYTES: i64 = 8;

pub(super) struct Split<'r> {
    rows: &'r Rows<'r>,
    parts: i64,
    is_scan: bool,
    /// The terms whose totals each launch but the last leaves.
    totals: Vec<Vec<TermId>>,
}

impl<'r> Split<'r> {
    /// `None` if the rows mix scans and reductions.
    pub fn new(rows: &'r Rows, parts: i64, facts: &mut Facts) -> Option<Self> {
        let (body, passes) = (rows.work.body, rows.start(facts, &[], &[]).1.passes);

        let scans =
            passes.iter().flat_map(|pass| &pass.running).filter(|id| is_scan(body, **id)).count();
        let is_scan = passes.len() == 1 && scans == passes[0].running.len() && scans > 0;
        let totals: Vec<_> =
            passes.into_iter().map(|pass| pass.running).filter(|ids| !ids.is_empty()).collect();
        (scans == 0 || is_scan).then_some(Self { rows, parts, is_scan, totals })
    }

    pub fn recipe(&self, facts: &mut Facts) -> Recipe {
        let preparation = |(number, ids): (usize, &Vec<TermId>)| {
            (self.launch(number, facts), self.term_bytes() * ids.len() as i64)
        };
        let preparations = self.totals.iter().enumerate().map(preparation).collect();
        Recipe { preparations, step: self.launch(self.totals.len(), facts) }
    }

    /// The totals of one term: for each part, those of all rows.
    fn term_bytes(&self) -> Size {
        round_up(&(self.rows.outer.count() * self.rows.outer.width * self.parts * TOTAL_BYTES), 16)
    }

    fn slot(&self, launch: usize) -> usize {
        self.rows.work.body.fixed_slots.len() + launch
    }

    fn launch(&self, number: usize, facts: &mut Facts) -> Step {
        let (reads, is_last) =
            (Vec::from_iter((0..number).map(|own| self.slot(own))), number == self.totals.len());
        let writes = Vec::from_iter((!is_last).then(|| self.slot(number)));
        let (mut tile, Passes { passes, results, .. }) = self.rows.start(facts, &reads, &writes);
        let pass = passes.get(if self.is_scan { 0 } else { number });
        let (index, parts) = (tile.builder.tile(), if pass.is_some() { self.parts } else { 1 });
        let (part, block) = tile.divide(index, &self.rows.blocks());
        let mut row = Row::new(self.rows, &mut tile, block);
        row.keep_part(&mut tile, part, parts);

        let all = tile.builder.int(self.parts);
        let mut start =
            pass.map_or_else(Vec::new, |pass| Total::identities(&mut tile, &pass.running));
        for (launch, ids) in self.totals[..number].iter().enumerate() {
            let totals =
                self.gather(&mut tile, &row, launch, if self.is_scan { part } else { all });
            match self.is_scan {
                true => start = totals,
                false => {
                    ids.iter().zip(totals).for_each(|(id, total)| tile.assume(*id, total.vector))
                }
            }
        }
        match pass {
            Some(pass) if is_last => drop(row.pass(&mut tile, pass, start, false)),
            Some(pass) => self.leave_totals(&mut tile, &mut row, (pass, start), number, part),
            None => {}
        }
        if is_last {
            let is_first = tile.is_below(part, 1);
            let is_writer = tile.builder.and(is_first, row.is_writer);
            tile.store_if(is_writer, &results, row.chunk);
        }
        let summary = format!("{}, launch {number} in {parts} parts", self.rows.describe());
        facts.finish(tile, self.rows.blocks() * parts, summary)
    }

    fn leave_totals(
        &self,
        tile: &mut Tile,
        row: &mut Row,
        (pass, start): (&Pass, Vec<Total>),
        launch: usize,
        part: Scalar,
    ) {
        row.is_scanning = false;
        let mut totals = row.pass(tile, pass, start, false);
        self.rows.team.combine(tile, &mut totals);
        tile.when(row.is_writer, |tile| {
            for (index, total) in totals.iter().enumerate() {
                let address = self.address(tile, row, (launch, index), total, part);
                tile.builder.store(total.dtype.working(), address, total.vector, row.chunk.tail);
            }
        });
    }

    /// Where a part's total of term number `index` of a launch is.
    fn address(
        &self,
        tile: &mut Tile,
        row: &Row,
        (launch, index): (usize, usize),
        total: &Total,
        part: Scalar,
    ) -> Address {
        let (slot, start) =
            (tile.slot(self.slot(launch)), tile.size(&(self.term_bytes() * index as i64)));
        let (pointer, earlier) =
            (tile.builder.advance(slot, start), tile.times(part, self.rows.outer.count()));
        let point = tile.builder.add(earlier, row.number);
        tile.advance(pointer, point, self.rows.outer.width * total.dtype.working().bytes() as i64)
            .into()
    }

    /// The totals that a launch left for the parts before `end`, combined.
    fn gather(&self, tile: &mut Tile, row: &Row, launch: usize, end: Scalar) -> Vec<Total> {
        let (team, mut totals) = (self.rows.team, Total::identities(tile, &self.totals[launch]));
        let (zero, last, together) = (
            tile.builder.int(0),
            tile.builder.int(self.parts - 1),
            (self.parts / team.size).clamp(1, 8),
        );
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
                        let address = self.address(tile, row, (launch, index), total, part);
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
