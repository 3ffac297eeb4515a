//! Gaussian elimination with partial pivoting. Pivots count from 1: row `i` was exchanged with row `pivots[i] - 1`.

use super::{first_zero, is_tiny, run_panel, run_tiny, unit_lower, upper};
use crate::View;
use crate::cpu::code::target;
use crate::cpu::{Cpu, Multipliers, Panels, from_both_ends, middle};
use crate::element::{ONE, ZERO};
use crate::engine::Engine;
use crate::kernels::panel::Task;
use crate::kernels::tiny;
use crate::kernels::tiny_factor::Job;
use crate::operand::Band;

/// From so many vectors on, a column is tall.
const TALL_VECTORS: usize = 6;
const NARROWEST_PANEL: usize = 32;

impl Cpu {
    /// `getrf`: `a = p l u`.
    pub fn lu(self, a: View, pivots: &mut [i32]) -> usize {
        assert!(pivots.len() == a.rows.min(a.columns), "there is a pivot for each step");
        if is_tiny(a) {
            run_tiny(Job::Lu, a, pivots);
        } else if !a.is_empty() {
            self.updating(a, |a| match Panels::of(a, NARROWEST_PANEL) {
                Some(panels) => self.eliminate_by_panels(&panels, a, pivots),
                None => self.eliminate(a, pivots),
            });
        }
        first_zero(a)
    }

    fn eliminate_by_panels(self, panels: &Panels, a: View, pivots: &mut [i32]) {
        let (width, mut unwritten) = (panels.width, pivots.chunks_mut(panels.width));
        panels.factorise(
            self,
            |panel| {
                let pivots = unwritten.next().expect("each panel has its pivots");
                Self::SERIAL.eliminate(a.block(panel.start..a.rows, panel.clone()), pivots);
                (Multipliers::of(a.block(panel.end..a.rows, panel.clone())), panel, &*pivots)
            },
            |cpu, (multipliers, panel, pivots), columns| {
                let right = a.block(panel.start..a.rows, columns);
                let top = cpu.solve_top(a.from(panel.start, panel.start), pivots, right);
                multipliers.subtract(cpu, top, right.from(top.rows, 0));
            },
        );
        (0..).zip(&mut *pivots).for_each(|(row, pivot)| *pivot += row - row % width as i32);
        // The first panels have the most rows to exchange, so the threads get them in turns.
        let count = pivots.len().div_ceil(width) - 1;
        self.each(count, &|index| {
            let panel = from_both_ends(index, count);
            let columns = panel * width..(panel + 1) * width;
            Self::SERIAL.interchange(a.columns(columns.clone()), pivots, columns.end, false);
        });
    }

    /// Exchanges the rows of `right`, and turns its top into rows of `u`, which it returns.
    fn solve_top(self, factors: View, pivots: &[i32], right: View) -> View {
        let (steps, top) = (pivots.len(), right.rows(0..pivots.len()));
        self.interchange(right, pivots, 0, false);
        self.solve(ONE, &unit_lower(factors.block(0..steps, 0..steps)), top);
        top
    }

    fn eliminate(self, a: View, pivots: &mut [i32]) {
        let ([rows, columns], steps) = (a.shape(), pivots.len());
        if columns <= 8 || columns <= 24 && rows <= 24 {
            let is_tall = rows * a.element.bytes() > TALL_VECTORS * target().vector_bytes;
            let task = if is_tall { Task::TallLu } else { Task::Lu };
            // SAFETY: no half is empty, and there is a pivot for each step.
            unsafe { run_panel(task, a, pivots.as_mut_ptr().cast(), 0) };
            return;
        }
        let half = if columns > 2 * steps { steps } else { middle(steps) };
        let (left, right) = (a.columns(0..half), a.columns(half..columns));
        self.eliminate(left, &mut pivots[..half]);
        let top = self.solve_top(left, &pivots[..half], right);
        if half == steps {
            return;
        }
        self.multiply(-ONE, left.from(half, 0), top, ONE, right.from(half, 0));
        self.eliminate(right.from(half, 0), &mut pivots[half..]);
        pivots[half..].iter_mut().for_each(|pivot| *pivot += half as i32);
        self.interchange(left, pivots, half, false);
    }

    /// Applies the pivots from `first` on to the rows of `a`, or undoes them.
    fn interchange(self, a: View, pivots: &[i32], first: usize, undoes: bool) {
        let is_inside = |&pivot: &i32| (1..=a.rows).contains(&(pivot as usize));
        assert!(
            pivots.len() <= a.rows && pivots[first..].iter().all(is_inside),
            "a pivot is out of range"
        );
        if !a.has_dense_columns() {
            let swap = |row: usize| self.swap(a.row(row), a.row(pivots[row] as usize - 1));
            let rows = (first..pivots.len()).filter(|&row| pivots[row] as usize != row + 1);
            return if undoes { rows.rev().for_each(swap) } else { rows.for_each(swap) };
        }
        let (task, a) = (
            if undoes { Task::InterchangeBack } else { Task::Interchange },
            a.conj_if(a.is_conjugated),
        );
        self.streaming(32 * (pivots.len() - first) * a.columns).split(a.columns, 4, |columns| {
            // SAFETY: there is a pivot for each of these rows, and it names a row of `a`.
            unsafe {
                run_panel(
                    task,
                    a.block(0..pivots.len(), columns),
                    pivots.as_ptr().cast_mut().cast(),
                    first,
                )
            };
        });
    }

    /// `getrs`: solves with the factors that [`Self::lu`] left in `a`, or with their transpose.
    pub fn solve_lu(self, a: View, transposes: bool, pivots: &[i32], b: View) {
        if transposes {
            self.solve(ONE, &upper(a).t(), b);
            self.solve(ONE, &unit_lower(a).t(), b);
            self.interchange(b, pivots, 0, true);
        } else {
            self.interchange(b, pivots, 0, false);
            self.solve(ONE, &unit_lower(a), b);
            self.solve(ONE, &upper(a), b);
        }
    }

    /// `gesv`: factors `a`, and solves unless it is singular.
    pub fn solve_general(self, a: View, pivots: &mut [i32], b: View) -> usize {
        let info = self.lu(a, pivots);
        if info == 0 {
            self.solve_lu(a, false, pivots, b);
        }
        info
    }

    /// `getri`: replaces the factors in `a` with the inverse.
    pub fn invert_lu(self, a: View, pivots: &[i32]) -> usize {
        let info = first_zero(a);
        if info == 0 && is_tiny(a) {
            let mut places: [i32; tiny::SIDE] = std::array::from_fn(|column| column as i32);
            let places = &mut places[..a.rows];
            pivots
                .iter()
                .enumerate()
                .for_each(|(row, &pivot)| places.swap(row, pivot as usize - 1));
            run_tiny(Job::InvertLu, a, places);
        } else if info == 0 {
            let (factor, below) = (self.temporary(a.element, a.shape()), Band::LOWER.strict());
            self.copy_in(below, a, *factor);
            self.scale_in(below, ZERO, a);
            self.invert_lower(a.t());
            self.solve(ONE, &unit_lower(*factor).t(), a.t());
            self.interchange(a.t(), pivots, 0, true);
        }
        info
    }
}
