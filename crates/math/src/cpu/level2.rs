//! A matrix and vectors: products, solves and updates, for every structure and storage.

use std::ops::Range;

use super::Cpu;
use super::code::Kernels;
use crate::element::{ONE, ZERO};
use crate::engine::Engine;
use crate::kernels::sweep::{Job, Sweep};
use crate::operand::{Band, Storage, Triangle};
use crate::{Number, Operand, Structure, View};

/// A symmetric or triangular product is cut into one part for each this many bytes, for threads to share.
const PART_BYTES: usize = 256 << 10;
const MOST_PARTS: usize = 32;
/// So many rows of a column stream as fast as more.
const LONG_COLUMN: usize = 4096;

/// A matrix whose columns are contiguous, and whether its transpose is meant.
#[derive(Clone, Copy)]
struct Oriented {
    stored: Operand,
    is_transposed: bool,
}

impl Oriented {
    #[inline]
    fn of(a: &Operand) -> Option<Self> {
        let view = &a.view;
        let is_transposed = match a.storage {
            Storage::Full => {
                view.prefers_rows() && view.column_step == 1 || !view.has_dense_columns()
            }
            _ => view.row_step != 1,
        };
        let stored = a.t_if(is_transposed);
        stored.view.has_dense_columns().then(|| match a.structure {
            Structure::Symmetric => Self { stored, is_transposed: false },
            Structure::Hermitian => {
                Self { stored: stored.conj_if(is_transposed), is_transposed: false }
            }
            _ => Self { stored, is_transposed },
        })
    }

    #[inline]
    fn bytes(&self) -> usize {
        let Operand { view, band, .. } = &self.stored;
        let height = view.rows.min((band.below + band.above + 1) as usize);
        height * view.columns * view.element.bytes() / if self.stored.is_general() { 1 } else { 2 }
    }

    /// Does `job` on some of the stored columns.
    #[inline]
    fn sweep(&self, job: Job, columns: Range<usize>, alpha: Number, [x, y]: [View; 2]) {
        static KERNELS: Kernels<Sweep> = Kernels::new();
        let Operand { view, band, structure, storage } = self.stored;
        let element = view.element;
        assert!(element.is_field() && x.element == element && y.element == element, "types differ");
        let is_lower = self.stored.stored() == Triangle::Lower;
        let (is_transposed, is_conjugated) = (self.is_transposed, view.is_conjugated);
        let recipe =
            Sweep { job, element, structure, storage, is_lower, is_transposed, is_conjugated };
        let [re, im] = element.bits(alpha);
        let [first, end, rows] = [columns.start, columns.end, view.rows].map(|size| size as i64);
        let arguments =
            [first, end, rows, view.steps()[1], band.below as i64, band.above as i64, re, im];
        // SAFETY: the kernel touches the stored elements of these columns, and the vectors, which are contiguous
        // and whose lengths the callers have checked.
        unsafe { KERNELS.run(recipe, [view.start, x.start, y.start], &arguments) };
    }

    /// Some of the rows of the general, full matrix that is meant.
    #[inline]
    fn rows(self, rows: Range<usize>) -> Self {
        let view = self.stored.view.t_if(self.is_transposed).rows(rows).t_if(self.is_transposed);
        Self { stored: view.into(), ..self }
    }
}

impl Cpu {
    /// Calls `action` on `a`, or on a copy if neither its rows nor its columns are contiguous.
    #[inline]
    fn oriented(self, a: &Operand, action: impl FnOnce(Oriented)) {
        let mut copy = None;
        action(Oriented::of(a).unwrap_or_else(|| {
            let view = **copy.insert(self.copied(a.view));
            Oriented { stored: Operand { view, ..*a }, is_transposed: false }
        }));
    }

    /// `y = alpha a x + beta y`.
    pub fn multiply_vector(self, alpha: Number, a: &Operand, x: View, beta: Number, y: View) {
        assert!(a.shape() == [y.rows, x.rows] && x.columns == 1 && y.columns == 1, "shapes differ");
        self.scale_in(Band::ALL, beta, y);
        if a.view.is_empty() || alpha == ZERO {
            return;
        }
        self.oriented(a, |a| {
            self.reading(x, |x| self.updating(y, |y| self.add_product(alpha, &a, x, y)));
        });
    }

    #[inline]
    fn add_product(self, alpha: Number, a: &Oriented, x: View, y: View) {
        // Real elements take half the time a byte, and handing work to a distant core takes 2 µs.
        let effort = a.bytes() / if a.stored.view.element.is_complex() { 1 } else { 2 };
        let (cpu, columns) = (self.streaming(effort), a.stored.view.columns);
        if a.stored.is_general() && a.stored.storage == Storage::Full {
            // Short pieces of columns stream badly, so then each thread takes only one.
            let share = y.rows.div_ceil(cpu.threads).next_multiple_of(16).min(LONG_COLUMN);
            return cpu.split(y.rows, if a.is_transposed { 8 } else { share }, |rows| {
                let a = a.rows(rows.clone());
                let (y, columns) = (y.rows(rows), a.stored.view.columns);
                if cpu.threads == 1 || a.is_transposed {
                    return a.sweep(Job::Multiply, 0..columns, alpha, [x, y]);
                }
                // Every few columns write all these rows, and two threads' ends would share a cache line.
                let own = Self::SERIAL.copied(y);
                a.sweep(Job::Multiply, 0..columns, alpha, [x, *own]);
                Self::SERIAL.copy(*own, y);
            });
        }
        // The parts do not depend on the threads, and a power of two most often divides among them.
        let parts = 1 << (a.bytes() / PART_BYTES).clamp(1, MOST_PARTS).ilog2();
        if parts < 2 || a.stored.storage == Storage::Banded {
            return a.sweep(Job::Multiply, 0..columns, alpha, [x, y]);
        }
        let sums = self.temporary(y.element, [y.rows, parts]);
        let sums = *sums;
        cpu.each(parts, &|part| {
            Self::SERIAL.clear(sums.column(part));
            a.sweep(
                Job::Multiply,
                share_of_triangle(&a.stored, part, parts),
                alpha,
                [x, sums.column(part)],
            );
        });
        (0..parts).for_each(|part| self.combine(ONE, sums.column(part), ONE, y));
    }

    /// `x = a x` for a triangular `a`.
    pub fn multiply_vector_in_place(self, a: &Operand, x: View) {
        self.multiply_vector(ONE, a, *self.copied(x), ZERO, x);
    }

    /// Solves `a x = b` for a triangular `a`, where `x` holds `b` at first.
    pub fn solve_vector(self, a: &Operand, x: View) {
        assert!(a.shape() == [x.rows; 2] && x.columns == 1 && !a.is_general(), "shapes differ");
        if !x.is_empty() {
            self.oriented(a, |a| self.updating(x, |x| a.sweep(Job::Solve, 0..x.rows, ONE, [x, x])));
        }
    }

    /// `a += alpha x yᵀ`, or `alpha x yᴴ` if `a` is Hermitian. If `is_mirrored`, its mirror image is added too.
    pub fn add_outer_product(
        self,
        alpha: Number,
        [x, y]: [View; 2],
        a: &Operand,
        is_mirrored: bool,
    ) {
        assert!(a.shape() == [x.rows, y.rows] && x.columns == 1 && y.columns == 1, "shapes differ");
        if a.view.is_empty() || alpha == ZERO {
            return;
        }
        let Some(oriented) = Oriented::of(a) else {
            let dense =
                |view| self.add_outer_product(alpha, [x, y], &Operand { view, ..*a }, is_mirrored);
            return self.updating(a.view, dense);
        };
        let flips = oriented.stored.view.is_conjugated;
        let alpha = if flips { alpha.conj() } else { alpha };
        let [x, y] = if oriented.is_transposed { [y, x] } else { [x, y] }
            .map(|vector| vector.conj_if(flips));
        let job = if is_mirrored { Job::UpdateTwice } else { Job::Update };
        let (cpu, stored) = (self.streaming(2 * oriented.bytes()), oriented.stored.conj_if(flips));
        let oriented = Oriented { stored, is_transposed: false };
        self.reading(x, |x| {
            self.reading(y, |y| {
                if stored.is_general() || cpu.threads == 1 {
                    return cpu
                        .split(y.rows, 1, |columns| oriented.sweep(job, columns, alpha, [x, y]));
                }
                let share = |part| share_of_triangle(&stored, part, cpu.threads);
                cpu.each(cpu.threads, &|part| oriented.sweep(job, share(part), alpha, [x, y]));
            });
        });
    }
}

/// The columns of one of `parts` shares of a triangle that have equal areas.
fn share_of_triangle(a: &Operand, part: usize, parts: usize) -> Range<usize> {
    let order = a.view.columns;
    let edge = |part: usize| (order as f64 * (part as f64 / parts as f64).sqrt()) as usize;
    match a.stored() {
        Triangle::Upper => edge(part)..edge(part + 1),
        Triangle::Lower => order - edge(parts - part)..order - edge(parts - part - 1),
    }
}
