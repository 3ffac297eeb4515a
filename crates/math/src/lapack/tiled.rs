//! Cholesky's method on square tiles, with no barrier between its steps.
//!
//! A thread takes the next tile, down one column after another. It subtracts the products of the tiles to its left as
//! those become ready, and then factors or solves it. So each tile is written once, in one core's cache, and the few
//! on the critical path overlap with all the rest.

use std::ops::{Range, RangeInclusive};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use seamweld_device::spin_until;

use super::lower;
use crate::View;
use crate::cpu::{Cpu, Rows, Temporary, pieces};
use crate::element::ONE;
use crate::engine::Engine;
use crate::operand::Band;

/// Those of the matrices that tiles suit.
pub(super) const ORDERS: RangeInclusive<usize> = 256..=Rows::LARGEST_ORDER;
/// Larger tiles are no faster on one thread, and lengthen the critical path.
const SIDE: usize = 64;
/// The depth of one product.
const DEPTH: usize = 4 * SIDE;

struct Tiled {
    a: View,
    /// The finished tiles below the diagonal, as the factors of products.
    packed: Rows,
    /// For each row of tiles, how many are finished.
    finished: Vec<AtomicUsize>,
    /// Set when a tile can never be finished.
    is_abandoned: AtomicBool,
    info: AtomicUsize,
}

/// Tells the other threads to stop waiting if this one leaves early, as by a panic.
struct Abandon<'t>(&'t AtomicBool);

impl Drop for Abandon<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// Factors the lower triangle, and returns LAPACK's `info`.
pub(super) fn cholesky(cpu: Cpu, a: View) -> usize {
    let count = a.rows.div_ceil(SIDE);
    let tiled = Tiled {
        a,
        packed: Rows::new(a.element, a.shape()),
        finished: (0..count).map(|_| AtomicUsize::new(0)).collect(),
        is_abandoned: false.into(),
        info: 0.into(),
    };
    let tiles =
        Vec::from_iter((0..count).flat_map(|column| (column..count).map(move |row| [row, column])));
    // Whatever a tile waits for was taken before it, and so is being worked on.
    let (next, cpu) = (AtomicUsize::new(0), cpu.at_most(tiles.len() / 2));
    cpu.on_each_thread(|| {
        let abandon = Abandon(&tiled.is_abandoned);
        while let Some(tile) = tiles.get(next.fetch_add(1, Relaxed)) {
            if tiled.finish(*tile).is_none() {
                return;
            }
        }
        std::mem::forget(abandon);
    });
    tiled.info.into_inner()
}

impl Tiled {
    fn span(&self, tile: usize) -> Range<usize> {
        tile * SIDE..self.a.rows.min((tile + 1) * SIDE)
    }

    fn wait(&self, row: usize, tiles: usize) -> Option<()> {
        while !spin_until(|| self.finished[row].load(Acquire) >= tiles) {
            if self.is_abandoned.load(Relaxed) {
                return None;
            }
        }
        Some(())
    }

    /// `None` if the matrix turns out not to be definite, here or earlier.
    fn finish(&self, [row, column]: [usize; 2]) -> Option<()> {
        let (rows, columns) = (self.span(row), self.span(column));
        let band = if row == column { Band::LOWER } else { Band::ALL };
        let home = self.a.block(rows.clone(), columns.clone());
        let tile = Temporary::new(home.element, home.shape());
        Cpu::SERIAL.copy_in(band, home, *tile);
        // The last tile to the left comes late, so all the others go first.
        let late = columns.start.saturating_sub(SIDE);
        for steps in pieces(0..late, DEPTH).chain(pieces(late..columns.start, DEPTH)) {
            [row, column].into_iter().try_for_each(|own| self.wait(own, steps.end / SIDE))?;
            self.packed.subtract_square([rows.clone(), columns.clone()], steps, band, *tile);
        }
        if row == column {
            let info = Cpu::SERIAL.cholesky_lower(*tile);
            Cpu::SERIAL.copy_in(band, *tile, home);
            if info != 0 {
                self.info.store(rows.start + info, Relaxed);
                return None;
            }
            self.finished[row].store(column + 1, Release);
        } else {
            self.wait(column, column + 1)?;
            let diagonal = self.a.block(columns.clone(), columns.clone());
            Cpu::SERIAL.solve(ONE, &lower(diagonal), tile.adjoint());
            self.packed.write(*tile, [rows.start, columns.start]);
            self.finished[row].store(column + 1, Release);
            Cpu::SERIAL.copy(*tile, home);
        }
        Some(())
    }
}
