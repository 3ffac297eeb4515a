//! Large factorisations, a panel at a time. One thread factors the next panel while the others apply the last one.

use std::ops::{ControlFlow, Range};
use std::sync::{Mutex, OnceLock};

use seamweld_device::Pool;

use super::product::{WORK_FOR_A_THREAD, work};
use super::tiles::tile_height;
use super::{Cpu, Rows, pieces};
use crate::View;
use crate::operand::Band;

const FEWEST_STEPS: usize = 192;
/// A taller matrix has most of its work in its panels, and is better halved.
const MOST_ROWS_TO_A_COLUMN: usize = 8;
/// Panels grow by their least width for so many steps, and strips half as fast. Narrow ones keep more threads busy, and
/// wide ones make fewer passes over the matrix.
const STEPS_TO_WIDEN: usize = 1024;
const MOST_WIDENING: usize = 6;
/// Whole tiles of a product.
const NARROWEST_STRIP: usize = 24;
/// From so many multiply-adds on, all threads update the next panel before one factors it.
const LEAST_SHARED_UPDATE: usize = 4 << 20;

/// How a matrix is cut into the panels that are factored, and the strips of columns that they are applied to. That
/// depends on its shape alone, and so do the sums.
pub(crate) struct Panels {
    a: View,
    pub width: usize,
    strip: usize,
}

impl Panels {
    /// `None` if panels do not pay.
    pub fn of(a: View, narrowest: usize) -> Option<Self> {
        let steps = a.rows.min(a.columns);
        let widening = ((steps + STEPS_TO_WIDEN / 2) / STEPS_TO_WIDEN).clamp(1, MOST_WIDENING);
        let pays = steps >= FEWEST_STEPS && a.rows <= MOST_ROWS_TO_A_COLUMN * a.columns;
        pays.then_some(Self {
            a,
            width: narrowest * widening,
            strip: NARROWEST_STRIP * widening.div_ceil(2),
        })
    }

    /// Has `factor` take the columns of each panel in turn, and `apply` take what it gave to all later columns.
    pub fn factorise<F: Send + Sync>(
        &self,
        cpu: Cpu,
        mut factor: impl FnMut(Range<usize>) -> F + Send,
        apply: impl Fn(Cpu, &F, Range<usize>) + Sync,
    ) {
        let Self { a, width, .. } = *self;
        let cpu = cpu.at_most(work(a.element, a.shape(), width) / WORK_FOR_A_THREAD);
        let mut last = factor(0..width);
        for panel in pieces(width..a.rows.min(a.columns), width) {
            let is_shared = (a.rows - panel.start) * width * width >= LEAST_SHARED_UPDATE;
            if is_shared {
                apply(cpu, &last, panel.clone());
            }
            let lead = || {
                if !is_shared {
                    apply(Cpu::SERIAL, &last, panel.clone());
                }
                factor(panel.clone())
            };
            last = self.beside(cpu, lead, panel.end, |strip| apply(Cpu::SERIAL, &last, strip));
        }
        if a.columns > a.rows {
            apply(cpu, &last, a.rows..a.columns);
        }
    }

    /// Runs `lead` on this thread, while the others `update` the strips from column `first` on. They are dealt out
    /// from the right, so that each stays in one core's cache from panel to panel.
    fn beside<T: Send + Sync>(
        &self,
        cpu: Cpu,
        lead: impl FnMut() -> T + Send,
        first: usize,
        update: impl Fn(Range<usize>) + Sync,
    ) -> T {
        let (columns, others) = (self.a.columns, (cpu.threads - 1).max(1));
        let share = (columns - first).div_ceil(self.strip * others).max(1);
        let (lead, outcome) = (Mutex::new(lead), OnceLock::new());
        let lead = || lead.lock().expect("only this thread takes it")();
        Pool::global().run(cpu.threads, (1 + others) * share, |index, seat| {
            match (index / share, index % share) {
                // Temporaries that a thief made would pile up with this thread, which drops them.
                (0, _) if seat != 0 => {}
                (0, _) => _ = outcome.get_or_init(lead),
                (owner, turn) => {
                    let end = columns.saturating_sub((turn * others + owner - 1) * self.strip);
                    if end > first {
                        update(first.max(end.saturating_sub(self.strip))..end);
                    }
                }
            }
            ControlFlow::Continue(())
        });
        outcome.into_inner().unwrap_or_else(lead)
    }
}

/// The part of a factored panel below its diagonal, packed once for all the strips.
pub(crate) struct Multipliers(Rows);

impl Multipliers {
    pub fn of(below: View) -> Self {
        let packed = Rows::new(below.element, below.shape());
        packed.write(below, [0, 0]);
        Self(packed)
    }

    /// Subtracts their product with `b` from `c`.
    pub fn subtract(&self, cpu: Cpu, b: View, c: View) {
        cpu.split(c.rows, tile_height(c.element), |rows| {
            self.0.subtract([rows.start, 0], b, Band::ALL, c.rows(rows))
        });
    }
}
