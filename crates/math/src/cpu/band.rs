//! Covers the part of a block of a product that is within a triangle.

use std::ops::Range;

use super::code::target;
use super::pieces;
use super::tiles::{Tiles, tile_height};
use crate::View;
use crate::kernels::tile::{Cover, Prefetch};
use crate::operand::Band;

impl Tiles {
    /// As [`Self::run`], within a triangle.
    pub fn run_in(&self, band: Band) {
        let ([rows, columns], height) = (self.c.shape(), tile_height(self.c.element));
        let is_lower = band.above < band.below;
        let diagonal =
            Diagonal { is_lower, shift: if is_lower { band.above } else { -band.below } };
        self.halve(diagonal, 0..rows, 0..columns);
        // The panels that hold a whole square of the diagonal are alike, and go as one batch.
        let last_whole = (columns as isize - diagonal.shift).min(rows as isize) - height as isize;
        let mut top = 0;
        while top < rows {
            let is_whole = (-diagonal.shift..=last_whole).contains(&(top as isize));
            let count =
                if is_whole { ((last_whole as usize - top) >> height.ilog2()) + 1 } else { 1 };
            self.in_stairs(diagonal, top..rows.min(top + height), count);
            top += count * height;
        }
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

    /// Does the columns that the diagonal does not cross in these rows. The rest are halved, down to a panel.
    fn halve(&self, diagonal: Diagonal, rows: Range<usize>, columns: Range<usize>) {
        let (crossed, height) = (diagonal.crossed(&rows, &columns), tile_height(self.c.element));
        let whole =
            if diagonal.is_lower { columns.start..crossed.start } else { crossed.end..columns.end };
        if !whole.is_empty() {
            self.part(&rows, whole).run();
        }
        if rows.len() > height && !crossed.is_empty() {
            let middle = rows.start + (rows.len() / 2).next_multiple_of(height);
            self.halve(diagonal, rows.start..middle, crossed.clone());
            self.halve(diagonal, middle..rows.end, crossed);
        }
    }

    /// Does the columns that the diagonal crosses in `count` panels, of which `rows` is the first. Each stair takes
    /// those that it crosses in one vector, and leaves out the vectors beyond.
    fn in_stairs(&self, diagonal: Diagonal, rows: Range<usize>, count: usize) {
        let (element, height) = (self.c.element, tile_height(self.c.element) as isize);
        for own in pieces(rows.clone(), target().vector_bytes >> element.bytes().ilog2()) {
            let columns = diagonal.crossed(&own, &(0..self.c.columns));
            if columns.is_empty() {
                continue;
            }
            let (cover, rows) = match diagonal.is_lower {
                true => (Cover::LowerStairs, own.start..rows.end),
                false => (Cover::UpperStairs, rows.start..own.end),
            };
            let first_row = (columns.start as isize - diagonal.shift) as usize - own.start;
            let stairs = Some((cover, first_row));
            let mut tiles =
                Self { count, stairs, prefetch: Prefetch::Nothing, ..self.part(&rows, columns) };
            tiles.a.batch_step = self.panel_step.map_or(height, |step| step as isize);
            tiles.b.batch_step = height * self.b.column_step;
            tiles.c.batch_step = height * (1 + self.c.column_step);
            tiles.run();
        }
    }
}

/// The edge of a triangle, which belongs to it.
#[derive(Clone, Copy)]
struct Diagonal {
    is_lower: bool,
    /// The column in which it meets row 0.
    shift: isize,
}

impl Diagonal {
    /// Those of `columns` in which it meets `rows`.
    fn crossed(self, rows: &Range<usize>, columns: &Range<usize>) -> Range<usize> {
        let column = |row: usize| {
            (row as isize + self.shift).clamp(columns.start as isize, columns.end as isize) as usize
        };
        column(rows.start)..column(rows.end)
    }
}
