//! Covers the part of a block of a product that is within a triangle.

use std::ops::Range;

use super::code::target;
use super::product::work;
use super::tiles::{Tiles, tile_height};
use super::{Cpu, Temporary};
use crate::View;
use crate::element::{ONE, ZERO};
use crate::engine::Engine;
use crate::operand::Band;

/// With less work than this, a square is done whole sooner than in stairs.
const LEAST_IN_STAIRS: usize = 32 << 10;

impl Tiles {
    /// As [`Self::run`], within `band`.
    pub fn run_in(&self, band: Band) {
        let square = Temporary::dense(self.c.element, [tile_height(self.c.element); 2]);
        self.halve(band, 0..self.c.rows, 0..self.c.columns, &square);
    }

    /// Some rows and columns. The rows are whole panels, or lie within one.
    #[inline(always)]
    fn part(&self, rows: &Range<usize>, columns: Range<usize>) -> Self {
        let (element, height) = (self.c.element, tile_height(self.c.element));
        let offset = (rows.start >> height.ilog2()) * self.panel_step.unwrap_or(height)
            + (rows.start & (height - 1));
        let a = View { start: self.a.start.wrapping_add(offset * element.bytes()), ..self.a };
        Self {
            a,
            b: self.b.columns(columns.clone()),
            c: self.c.block(rows.clone(), columns),
            ..*self
        }
    }

    /// The columns that the diagonal does not meet in these rows go as usual. The rest are halved, down to a panel.
    fn halve(&self, band: Band, rows: Range<usize>, columns: Range<usize>, square: &View) {
        let clamp =
            |column: isize| column.clamp(columns.start as isize, columns.end as isize) as usize;
        let [top, end] = [rows.start, rows.end].map(|row| row as isize);
        let whole = clamp(end - band.below)..clamp(top + band.above);
        if !whole.is_empty() {
            self.part(&rows, whole).run();
        }
        let beside = |diagonal: isize| clamp(top + diagonal)..clamp(end + diagonal);
        for crossed in [beside(-band.below), beside(band.above)] {
            let middle = rows.start + (rows.len() / 2).next_multiple_of(square.rows);
            match rows.len() {
                _ if crossed.is_empty() => {}
                length if length <= square.rows => self.cross(band, rows.clone(), crossed, square),
                _ => {
                    self.halve(band, rows.start..middle, crossed.clone(), square);
                    self.halve(band, middle..rows.end, crossed, square);
                }
            }
        }
    }

    /// Does a part that the diagonal crosses through a square on the side. That is filled in stairs, which leave out
    /// the vectors beyond the band.
    fn cross(&self, band: Band, rows: Range<usize>, columns: Range<usize>, square: &View) {
        let (band, element) = (band.from(rows.start, columns.start), square.element);
        let sums = square.block(0..rows.len(), 0..columns.len());
        let pays = work(element, sums.shape(), self.b.rows) >= LEAST_IN_STAIRS;
        let stair = if pays { target().vector_bytes / element.bytes() } else { square.rows };
        let clamp = |row: isize| row.clamp(0, sums.rows as isize) as usize;
        let mut left = 0;
        while left < sums.columns {
            let right = (left + stair).min(sums.columns);
            let down = clamp(left as isize - band.above)..clamp(right as isize + band.below);
            let shifted = |range: &Range<usize>, by| range.start + by..range.end + by;
            let step =
                self.part(&shifted(&down, rows.start), shifted(&(left..right), columns.start));
            Self { alpha: ONE, beta: ZERO, c: sums.block(down, left..right), ..step }.run();
            left = right;
        }
        Cpu::SERIAL.combine_in(band, self.alpha, sums, self.beta, self.c.block(rows, columns));
    }
}
