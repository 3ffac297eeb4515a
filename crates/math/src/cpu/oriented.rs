//! A matrix as the kernels of level 2 take it, and their launches.

use std::ops::Range;

use super::code::{Kernels, target};
use super::streaming_lanes;
use crate::kernels::Scale;
use crate::kernels::stored::Form;
use crate::kernels::strip::{BandStrips, Strips};
use crate::kernels::sweep::{Job, Sweep};
use crate::operand::{Storage, Triangle};
use crate::{Number, Operand, Structure, View};

/// Strips go across a matrix several times, so it should stay in the L1 cache or near it.
pub(super) const MOST_SLIGHT_BYTES: usize = 64 << 10;
/// From these heights on, an update of a whole matrix and of a triangle gains by aligning each column's stores.
const LEAST_ALIGNED_BYTES: usize = 256;
const LEAST_ALIGNED_ORDER: usize = 320;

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

    /// The bytes that count towards more threads. Real elements take half the time a byte, and handing work to a
    /// distant core takes 2 µs.
    #[inline]
    pub fn effort(&self) -> usize {
        self.bytes() / if self.stored.view.element.is_complex() { 1 } else { 2 }
    }

    /// Whether the product with a vector is better done in strips than in a sweep.
    #[inline(always)]
    pub fn is_slight(&self) -> bool {
        let Operand { view, band, storage, structure } = &self.stored;
        let bytes = view.element.bytes();
        // The limits are where the two are about as fast, with AVX-512 and with AVX2.
        if *storage == Storage::Banded {
            let widest = match self.is_transposed {
                _ if structure.is_mirrored() => 112,
                true => 192,
                false => 6 * target().vector_bytes,
            };
            return (band.below + band.above) as usize * bytes <= widest;
        }
        if structure.is_mirrored() {
            return view.rows * view.element.real().bytes() <= 448;
        }
        self.bytes() <= MOST_SLIGHT_BYTES
    }

    /// The form and the first arguments of a kernel that takes these vectors too.
    #[inline(always)]
    fn describe(&self, [x, y]: [&View; 2]) -> (Form, [i64; 4]) {
        let Operand { view, band, structure, storage } = self.stored;
        let element = view.element;
        assert!(element.is_field() && x.element == element && y.element == element, "types differ");
        let is_lower = self.stored.stored() == Triangle::Lower;
        let (is_transposed, is_conjugated) = (self.is_transposed, view.is_conjugated);
        let is_known = storage == Storage::Packed && view.rows <= Form::MOST_KNOWN;
        let order = if is_known { view.rows as u8 } else { 0 };
        let [rows, columns] = view.shape().map(|size| size as i64);
        (
            Form { element, structure, storage, is_lower, is_transposed, is_conjugated, order },
            [rows, view.steps()[1], rows.min(band.below as i64), columns.min(band.above as i64)],
        )
    }

    /// Whether its columns start anywhere in a vector of memory, and are long enough to make up for finding out where.
    #[inline(always)]
    fn is_worth_aligning(&self) -> bool {
        let View { start, rows, column_step, element, .. } = self.stored.view;
        if !self.stored.is_general() {
            return rows >= LEAST_ALIGNED_ORDER;
        }
        let starts = start.addr() | (column_step.unsigned_abs() * element.bytes());
        rows * element.bytes() >= LEAST_ALIGNED_BYTES && starts & (target().vector_bytes - 1) != 0
    }

    /// Does `job` on some of the stored columns.
    #[inline(always)]
    pub fn sweep(&self, job: Job, columns: Range<usize>, alpha: Number, [x, y]: [View; 2]) {
        static KERNELS: Kernels<Sweep> = Kernels::new();
        let (form, [rows, step, below, above]) = self.describe([&x, &y]);
        debug_assert!(form.order == 0 || columns.len() == form.order.into(), "it is done whole");
        // The lanes would decide the order of a sum, which must not depend on a thread's share.
        let updates = !matches!(job, Job::Multiply | Job::Solve);
        let lanes = streaming_lanes(form.element, if updates { self.bytes() } else { 0 }) as u8;
        let aligns = updates && self.is_worth_aligning();
        let address = self.stored.view.start.addr() as i64;
        let [re, im] = form.element.bits(alpha);
        let arguments =
            [rows, step, below, above, columns.start as i64, columns.end as i64, re, im, address];
        // SAFETY: the kernel touches the stored elements of these columns, and the vectors, which are contiguous
        // and whose lengths the callers have checked.
        unsafe {
            KERNELS.run(
                Sweep { job, form, lanes, aligns },
                [self.stored.view.start, x.start, y.start],
                &arguments,
            )
        };
    }

    /// `y = alpha a x + beta y`, where `alpha` is not zero.
    #[inline(always)]
    pub fn in_strips(&self, alpha: Number, x: View, beta: Number, y: View) {
        static DENSE: Kernels<Strips> = Kernels::new();
        static BANDED: Kernels<BandStrips> = Kernels::new();
        let (view, (form, [rows, step, below, above])) =
            (&self.stored.view, self.describe([&x, &y]));
        let ([a, b], [c, d]) = (form.element.bits(alpha), form.element.bits(beta));
        let (scales, buffers) =
            ([Scale::of(alpha), Scale::of(beta)], [view.start, x.start, y.start]);
        let arguments = [rows, step, below, above, view.columns as i64, a, b, c, d];
        let parts = view.rows * form.element.parts();
        let lanes_for = |parts: usize| {
            let widest = target().vector_bytes >> form.element.real().bytes().ilog2();
            parts.next_power_of_two().min(widest).max(4)
        };
        if form.storage == Storage::Banded {
            let lanes = lanes_for(match form.directions() {
                [true, false] => parts,
                // A vector holds a piece of one column's band.
                [false, _] => (below + above + 1) as usize * form.element.parts(),
                // The strips at the corners are the slow ones, so they should be few among the others.
                [true, true] => (parts / 4).max(8),
            }) as u8;
            // SAFETY: as for a sweep.
            unsafe { BANDED.run(BandStrips { form, scales, lanes }, buffers, &arguments) };
            return;
        }
        let (lanes, tallest) = (lanes_for(parts), Strips::vectors(form));
        let before_last = (parts - 1) >> lanes.ilog2();
        let last_vectors = (before_last & (tallest - 1)) as u8 + 1;
        let recipe = Strips {
            form,
            scales,
            lanes: lanes as u8,
            last_vectors,
            is_short: before_last < tallest,
        };
        // SAFETY: as for a sweep.
        unsafe { DENSE.run(recipe, buffers, &arguments) };
    }

    /// Some of the rows of the general, full matrix that is meant.
    #[inline]
    pub fn rows(self, rows: Range<usize>) -> Self {
        let view = self.stored.view.t_if(self.is_transposed).rows(rows).t_if(self.is_transposed);
        Self { stored: view.into(), ..self }
    }
}
