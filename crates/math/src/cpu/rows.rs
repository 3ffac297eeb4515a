//! A matrix that is packed once, in panels of rows, for the products of many threads.

use seamweld_device::Topology;

use super::pack::pack;
use super::tiles::{Tiles, tile_height};
use super::{Temporary, pieces};
use crate::element::ONE;
use crate::kernels::tile::Prefetch;
use crate::operand::Band;
use crate::{Element, View};

/// Blocks of it start at whole panels. Only those that were written can be read.
pub(crate) struct Rows {
    panels: Temporary,
    columns: usize,
}

impl Rows {
    /// A routine halves a larger matrix before it packs any, which bounds the memory that it takes.
    pub const LARGEST_ORDER: usize = 4096;

    pub fn new(element: Element, [rows, columns]: [usize; 2]) -> Self {
        let height = tile_height(element);
        Self {
            panels: Temporary::dense(element, [height, rows.div_ceil(height) * columns]),
            columns,
        }
    }

    /// The panel that starts at `row`, from `column` on, and those after it.
    fn from(&self, [row, column]: [usize; 2]) -> View {
        assert!(row.is_multiple_of(self.panels.rows), "a block starts within a panel");
        self.panels.from(0, row / self.panels.rows * self.columns + column)
    }

    pub fn write(&self, block: View, [row, column]: [usize; 2]) {
        if block.is_empty() {
            return;
        }
        // Whole rows lie as a product packs them, and all go in one pass.
        let height = if block.columns == self.columns { block.rows } else { self.panels.rows };
        for own in pieces(0..block.rows, height) {
            let target = self.from([row + own.start, column]);
            pack(&block.into(), own, 0..block.columns, target);
        }
    }

    /// Subtracts from a `band` of `c` the product of `b` and the block that starts at a corner.
    pub fn subtract(&self, [row, column]: [usize; 2], b: View, band: Band, c: View) {
        let (height, depth) = (self.panels.rows, b.rows);
        assert!(c.columns == b.columns && c.is_plain(), "shapes differ");
        let fitting = Topology::get().l2_bytes / 2 / (depth * c.element.bytes());
        for own in pieces(0..c.rows, fitting.next_multiple_of(height)) {
            let a = self.from([row + own.start, column]);
            let (band, c) = (band.from(own.start, 0), c.rows(own));
            let tiles = Tiles {
                panel_step: Some(height * self.columns),
                prefetch: Prefetch::Factors,
                ..Tiles::in_place(-ONE, a, b, ONE, c)
            };
            if band.covers(c.shape()) {
                tiles.run();
            } else if !band.misses(c.shape()) {
                tiles.run_in(band);
            }
        }
    }

    /// The same for the product of some `steps` of its first rows, and the adjoint of those of its second.
    #[cfg(feature = "lapack")]
    pub fn subtract_square(
        &self,
        [first, second]: [std::ops::Range<usize>; 2],
        steps: std::ops::Range<usize>,
        band: Band,
        c: View,
    ) {
        for own in pieces(0..second.len(), self.panels.rows) {
            let b = self
                .from([second.start + own.start, steps.start])
                .block(0..own.len(), 0..steps.len())
                .adjoint();
            self.subtract([first.start, steps.start], b, band.from(0, own.start), c.columns(own));
        }
    }
}
