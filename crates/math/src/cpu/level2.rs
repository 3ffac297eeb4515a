//! A matrix and vectors: products, solves and updates, for every structure and storage.

use std::ops::RangeInclusive;

use super::code::target;
use super::oriented::{MOST_SLIGHT_BYTES, Oriented};
use super::triangular::by_elements;
use super::{Cpu, pieces, share_of};
use crate::element::{ONE, ZERO};
use crate::engine::Engine;
use crate::kernels::sweep::Job;
use crate::operand::{Band, Storage};
use crate::{Number, Operand, View};

/// A symmetric or triangular product is cut into one part for each this many bytes, for threads to share.
const PART_BYTES: usize = 256 << 10;
const MOST_PARTS: usize = 32;
/// So is a general one of this size, whose rows would leave many threads short pieces of each column.
const LEAST_PARTED_BYTES: usize = 16 << 20;
const PARTED_ROWS: RangeInclusive<usize> = 256..=4096;
/// So many rows of a column stream as fast as more.
const LONG_COLUMN: usize = 4096;
/// Strips take the transpose of so short columns sooner than a sweep, however many there are.
const SHORT_COLUMN_BYTES: usize = 512;

impl Cpu {
    /// Calls `action` on `a`, or on a copy if neither its rows nor its columns are contiguous.
    #[inline(always)]
    fn oriented(self, a: &Operand, action: impl FnOnce(Oriented)) {
        let mut copy = None;
        action(Oriented::of(a).unwrap_or_else(|| {
            let view = **copy.insert(self.copied(a.view));
            Oriented { stored: Operand { view, ..*a }, is_transposed: false }
        }));
    }

    /// `y = alpha a x + beta y`.
    #[inline(always)]
    pub fn multiply_vector(self, alpha: Number, a: &Operand, x: View, beta: Number, y: View) {
        assert!(a.shape() == [y.rows, x.rows] && x.columns == 1 && y.columns == 1, "shapes differ");
        match Oriented::of(a) {
            _ if a.view.is_empty() || alpha == ZERO => self.scale_in(Band::ALL, beta, y),
            Some(a) if a.is_slight() && x.is_plain() && y.is_plain() => {
                a.in_strips(alpha, x, beta, y)
            }
            _ => self.multiply_any_vector(alpha, &{ *a }, x, beta, y),
        }
    }

    fn multiply_any_vector(self, alpha: Number, a: &Operand, x: View, beta: Number, y: View) {
        self.oriented(a, |a| {
            self.reading(x, |x| {
                self.updating(y, |y| self.multiply_plain_vector(alpha, &a, x, beta, y))
            });
        });
    }

    #[inline(always)]
    fn multiply_plain_vector(self, alpha: Number, a: &Oriented, x: View, beta: Number, y: View) {
        let Operand { view, storage, .. } = a.stored;
        let is_whole = a.stored.is_general() && storage == Storage::Full;
        let height = view.rows * view.element.bytes();
        if a.is_slight() {
            a.in_strips(alpha, x, beta, y);
        } else if is_whole && !a.is_transposed && height <= 4 * target().vector_bytes {
            for columns in pieces(0..view.columns, MOST_SLIGHT_BYTES / height) {
                let beta = if columns.start == 0 { beta } else { ONE };
                let piece = Oriented { stored: view.columns(columns.clone()).into(), ..*a };
                piece.in_strips(alpha, x.rows(columns), beta, y);
            }
        } else if is_whole && a.is_transposed && height <= SHORT_COLUMN_BYTES {
            self.streaming(a.effort()).split(y.rows, 16, |rows| {
                a.rows(rows.clone()).in_strips(alpha, x, beta, y.rows(rows))
            });
        } else {
            self.scale_in(Band::ALL, beta, y);
            self.add_product(alpha, a, x, y);
        }
    }

    #[inline]
    fn add_product(self, alpha: Number, a: &Oriented, x: View, y: View) {
        let (cpu, columns) = (self.streaming(a.effort()), a.stored.view.columns);
        let is_whole = a.stored.is_general() && a.stored.storage == Storage::Full;
        let is_in_parts =
            !a.is_transposed && a.bytes() >= LEAST_PARTED_BYTES && PARTED_ROWS.contains(&y.rows);
        if is_whole && !is_in_parts {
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
        // Each has sums of its own, which must be few beside a band's diagonals.
        let diagonals =
            if is_whole { columns } else { (a.stored.band.below + a.stored.band.above) as usize };
        let parts = 1 << (a.bytes() / PART_BYTES).min(diagonals / 32).clamp(1, MOST_PARTS).ilog2();
        if parts < 2 {
            return a.sweep(Job::Multiply, 0..columns, alpha, [x, y]);
        }
        let sums = self.temporary(y.element, [y.rows, parts]);
        let sums = *sums;
        cpu.each(parts, &|part| {
            Self::SERIAL.clear(sums.column(part));
            a.sweep(Job::Multiply, share_of(&a.stored, part, parts), alpha, [x, sums.column(part)]);
        });
        // The sums lie in other cores' caches, and so come slowly.
        cpu.streaming(4 * sums.len() * y.element.bytes()).split(y.rows, 64, |rows| {
            let (sums, y) = (sums.rows(rows.clone()), y.rows(rows));
            (0..parts).for_each(|part| Self::SERIAL.combine(ONE, sums.column(part), ONE, y));
        });
    }

    /// `x = a x` for a triangular `a`.
    #[inline(always)]
    pub fn multiply_vector_in_place(self, a: &Operand, x: View) {
        assert!(
            a.shape() == [x.rows; 2] && x.columns == 1 && a.structure.is_triangular(),
            "shapes differ"
        );
        match Oriented::of(a) {
            _ if x.is_empty() || by_elements(false, a, x) => {}
            Some(a) if a.is_slight() && x.is_plain() => a.in_strips(ONE, x, ZERO, x),
            _ => self.multiply_any_vector_in_place(&{ *a }, x),
        }
    }

    fn multiply_any_vector_in_place(self, a: &Operand, x: View) {
        match Oriented::of(a) {
            Some(a) if a.is_slight() => self.updating(x, |x| a.in_strips(ONE, x, ZERO, x)),
            _ => self.multiply_any_vector(ONE, a, *self.copied(x), ZERO, x),
        }
    }

    /// Solves `a x = b` for a triangular `a`, where `x` holds `b` at first.
    pub fn solve_vector(self, a: &Operand, x: View) {
        assert!(
            a.shape() == [x.rows; 2] && x.columns == 1 && a.structure.is_triangular(),
            "shapes differ"
        );
        if x.is_empty() || by_elements(true, a, x) {
            return;
        }
        self.oriented(a, |a| self.updating(x, |x| a.sweep(Job::Solve, 0..x.rows, ONE, [x, x])));
    }

    /// `a += alpha x yᵀ`, or `alpha x yᴴ` if `a` is Hermitian. If `is_mirrored`, its mirror image is added too.
    #[inline(always)]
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
        let job = if is_mirrored { Job::UpdateTwice } else { Job::Update };
        let direct = Oriented { stored: *a, is_transposed: false };
        let is_plain =
            a.view.row_step == 1 && a.view.is_plain() && x.is_plain() && y.has_dense_columns();
        if is_plain
            && !(is_mirrored && y.is_conjugated)
            && self.streaming(2 * direct.bytes()) == Self::SERIAL
        {
            let job = if y.is_conjugated { Job::UpdateByAdjoint } else { job };
            return direct.sweep(job, 0..y.rows, alpha, [x, y]);
        }
        self.add_any_outer_product(job, alpha, [x, y], &{ *a });
    }

    fn add_any_outer_product(self, job: Job, alpha: Number, [x, y]: [View; 2], a: &Operand) {
        let Some(oriented) = Oriented::of(a) else {
            let dense =
                |view| self.add_any_outer_product(job, alpha, [x, y], &Operand { view, ..*a });
            return self.updating(a.view, dense);
        };
        let flips = oriented.stored.view.is_conjugated;
        let alpha = if flips { alpha.conj() } else { alpha };
        let [x, y] = if oriented.is_transposed { [y, x] } else { [x, y] }
            .map(|vector| vector.conj_if(flips));
        let (cpu, stored) = (self.streaming(2 * oriented.bytes()), oriented.stored.conj_if(flips));
        let oriented = Oriented { stored, is_transposed: false };
        // Each thread makes its own copy of a strided vector, which takes less time than reading a distant core's.
        cpu.each(cpu.threads, &|part| {
            let columns = share_of(&stored, part, cpu.threads);
            Self::SERIAL.reading(x, |x| {
                Self::SERIAL.reading(y, |y| oriented.sweep(job, columns, alpha, [x, y]))
            });
        });
    }
}
