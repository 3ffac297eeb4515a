//! A matrix as the kernels of level 2 take it, and their launches.

use std::ops::Range;

use super::code::{Kernels, target};
use super::streaming_lanes;
use crate::kernels::Scale;
use crate::kernels::stored::Form;
use crate::kernels::strip::Strips;
use crate::kernels::sweep::{Job, Sweep};
use crate::operand::{Storage, Triangle};
use crate::{Number, Operand, Structure, View};

/// Strips go across a matrix several times, so it should stay in the L1 cache or near it.
pub(super) const MOST_SLIGHT_BYTES: usize = 64 << 10;

/// A matrix whose columns are contiguous, and whether its transpose is meant.
#[derive(Clone, Copy)]
pub(super) struct Oriented {
    pub stored: Operand,
    pub is_transposed: bool,
}

impl Oriented {
    #[inline(always)]
    pub fn of(a: &Operand) -> Option<Self> {
        let view = &a.view;
        let is_transposed = match a.storage {
            Storage::Full => {
                view.prefers_rows() && view.column_step == 1 || !view.has_dense_columns()
            }
            _ => view.row_step != 1,
        };
        let stored = a.t_if(is_transposed);
        stored.view.has_dense_columns().then_some(Self {
            stored: stored.conj_if(is_transposed && a.structure == Structure::Hermitian),
            is_transposed: is_transposed && !a.structure.is_mirrored(),
        })
    }

    #[inline(always)]
    pub fn bytes(&self) -> usize {
        let Operand { view, band, .. } = &self.stored;
        let height = view.rows.min((band.below + band.above + 1) as usize);
        let is_triangle = !self.stored.is_general() && self.stored.storage != Storage::Banded;
        height * view.columns * view.element.bytes() / if is_triangle { 2 } else { 1 }
    }

    /// Whether the product with a vector is better done in strips than in a sweep.
    #[inline(always)]
    pub fn is_slight(&self) -> bool {
        let Operand { view, band, storage, structure } = &self.stored;
        // The bytes of a column at which they are as fast, as measured with AVX-512 and with AVX2.
        let even = target().vector_registers * target().vector_bytes / 8;
        let even = match self.is_transposed {
            // In place, a sweep needs a copy too.
            true if structure.is_triangular() && *storage != Storage::Banded => 2 * even,
            false if !structure.is_mirrored() => 3 * even,
            _ => even,
        };
        match storage {
            Storage::Banded => {
                (band.below + band.above) as usize * view.element.bytes() <= even / 2
            }
            _ => {
                view.rows * view.element.bytes() <= even
                    && (self.bytes() <= MOST_SLIGHT_BYTES || self.column_lanes() > 0)
            }
        }
    }

    /// As [`Strips::column_lanes`].
    #[inline(always)]
    fn column_lanes(&self) -> usize {
        let Operand { view, storage, .. } = &self.stored;
        let is_short = self.is_transposed
            && self.stored.is_general()
            && *storage == Storage::Full
            && view.rows * view.element.bytes() <= target().vector_bytes;
        if is_short { (view.rows * view.element.parts()).next_power_of_two().max(4) } else { 0 }
    }

    /// The form and the first arguments of a kernel that takes these vectors too.
    #[inline(always)]
    fn describe(&self, [x, y]: [&View; 2]) -> (Form, [i64; 4]) {
        let Operand { view, band, structure, storage } = self.stored;
        let element = view.element;
        assert!(element.is_field() && x.element == element && y.element == element, "types differ");
        let is_lower = self.stored.stored() == Triangle::Lower;
        let (is_transposed, is_conjugated) = (self.is_transposed, view.is_conjugated);
        let [rows, columns] = view.shape().map(|size| size as i64);
        (
            Form { element, structure, storage, is_lower, is_transposed, is_conjugated },
            [rows, view.steps()[1], rows.min(band.below as i64), columns.min(band.above as i64)],
        )
    }

    /// Does `job` on some of the stored columns.
    #[inline(always)]
    pub fn sweep(&self, job: Job, columns: Range<usize>, alpha: Number, [x, y]: [View; 2]) {
        static KERNELS: Kernels<Sweep> = Kernels::new();
        let (form, [rows, step, below, above]) = self.describe([&x, &y]);
        // The lanes would decide the order of a sum, which must not depend on a thread's share.
        let streamed = if matches!(job, Job::Multiply | Job::Solve) { 0 } else { self.bytes() };
        let lanes = streaming_lanes(form.element, streamed) as u8;
        let [re, im] = form.element.bits(alpha);
        let arguments =
            [rows, step, below, above, columns.start as i64, columns.end as i64, re, im];
        // SAFETY: the kernel touches the stored elements of these columns, and the vectors, which are contiguous
        // and whose lengths the callers have checked.
        unsafe {
            KERNELS.run(
                Sweep { job, form, lanes },
                [self.stored.view.start, x.start, y.start],
                &arguments,
            )
        };
    }

    /// `y = alpha a x + beta y`, where `alpha` is not zero.
    #[inline(always)]
    pub fn in_strips(&self, alpha: Number, x: View, beta: Number, y: View) {
        static KERNELS: Kernels<Strips> = Kernels::new();
        let (view, (form, [rows, step, below, above])) =
            (&self.stored.view, self.describe([&x, &y]));
        let ([a, b], [c, d]) = (form.element.bits(alpha), form.element.bits(beta));
        let recipe = Strips {
            form,
            scales: [Scale::of(alpha), Scale::of(beta)],
            column_lanes: self.column_lanes() as u8,
        };
        let arguments = [rows, step, below, above, view.columns as i64, a, b, c, d];
        // SAFETY: as for a sweep.
        unsafe { KERNELS.run(recipe, [view.start, x.start, y.start], &arguments) };
    }

    /// Some of the rows of the general, full matrix that is meant.
    #[inline]
    pub fn rows(self, rows: Range<usize>) -> Self {
        let view = self.stored.view.t_if(self.is_transposed).rows(rows).t_if(self.is_transposed);
        Self { stored: view.into(), ..self }
    }
}
