//! Solves with many right-hand sides. The triangle is packed once, and each thread takes a strip of the columns through
//! all of it, so that they stay in its cache and no step waits for another thread.

use super::tiles::tile_height;
use super::triangular::largest_block;
use super::{Cpu, Rows, from_both_ends, pieces};
use crate::operand::{Band, Triangle};
use crate::{Operand, Structure, View};

/// The order of the blocks on the diagonal.
const BLOCK: usize = 256;
const FEWEST_COLUMNS: usize = 256;

/// Whether strips suit the transpose of `x`.
#[inline]
pub(super) fn are_suitable(x: &View) -> bool {
    (largest_block(x.element) + 1..=Rows::LARGEST_ORDER).contains(&x.columns)
        && x.column_step == 1
        && x.rows >= FEWEST_COLUMNS
}

impl Cpu {
    /// `b = a⁻¹ b`.
    pub(super) fn solve_in_strips(self, a: &Operand, b: View) {
        let (is_lower, is_unit) =
            (a.stored() == Triangle::Lower, a.structure == Structure::UnitTriangular);
        let (packed, mut blocks) =
            (self.beside_the_blocks(a), Vec::from_iter(pieces(0..b.rows, BLOCK)));
        if !is_lower {
            blocks.reverse();
        }
        self.split(b.columns, self.share_of_panels(&b.t()), |columns| {
            let b = b.columns(columns);
            for block in &blocks {
                let (solved, u) =
                    (b.rows(block.clone()), a.view.block(block.clone(), block.clone()).t());
                Self::SERIAL.by_panels(
                    true,
                    is_unit,
                    if is_lower { u } else { u.flip() },
                    solved.t(),
                    !is_lower,
                );
                let rest = if is_lower { block.end..b.rows } else { 0..block.start };
                packed.subtract([rest.start, block.start], solved, Band::ALL, b.rows(rest));
            }
        });
    }

    /// The triangle without the blocks on its diagonal.
    fn beside_the_blocks(self, a: &Operand) -> Rows {
        let (order, packed) = (a.view.rows, Rows::new(a.view.element, a.shape()));
        let panels = Vec::from_iter(pieces(0..order, tile_height(a.view.element)));
        self.each(panels.len(), &|index| {
            let rows = panels[from_both_ends(index, panels.len())].clone();
            let block = rows.start / BLOCK * BLOCK;
            let columns = if a.stored() == Triangle::Lower {
                0..block
            } else {
                order.min(block + BLOCK)..order
            };
            packed.write(a.view.block(rows.clone(), columns.clone()), [rows.start, columns.start]);
        });
        packed
    }
}
