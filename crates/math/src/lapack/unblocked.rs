//! Reflectors one at a time, for matrices so small or so thin that blocks of them would cost more than they save.

use crate::cpu::code::{Kernels, target};
use crate::cpu::{Cpu, Temporary};
use crate::engine::Engine;
use crate::kernels::reflect::{Job, Reflect, SPARE_COLUMNS};
use crate::{Element, View};

/// A matrix as the kernels of reflectors need it.
pub(super) struct Padded {
    pub view: View,
    _memory: Temporary,
}

impl Padded {
    /// With unspecified elements.
    #[inline(always)]
    pub fn new(element: Element, [rows, columns]: [usize; 2]) -> Self {
        let height = target().vector_bytes / element.bytes();
        let end = (rows + height - 1) & !(height - 1);
        let memory = Temporary::new(element, [end, columns + SPARE_COLUMNS]);
        if end > rows {
            Cpu::SERIAL.clear(memory.block(end - height..end, 0..columns));
        }
        Self { view: memory.block(0..rows, 0..columns), _memory: memory }
    }

    /// Calls `action` on a copy of `a`, and copies back.
    #[inline(always)]
    pub fn updating(a: View, action: impl FnOnce(&Self)) {
        let padded = Self::new(a.element, a.shape());
        Cpu::SERIAL.copy(a, padded.view);
        action(&padded);
        Cpu::SERIAL.copy(padded.view, a);
    }

    /// Does a job that makes a reflector for each of `taus`, and if it bidiagonalises, for each of `row_taus`.
    pub fn reduce(&self, job: Job, taus: View, row_taus: Option<View>) {
        let [rows, columns] = self.view.shape();
        let fits = match job {
            Job::Qr => taus.rows <= rows.min(columns),
            Job::Tridiagonalise => rows == columns && taus.rows < rows,
            _ => {
                rows >= columns
                    && taus.rows == columns
                    && row_taus.is_some_and(|own| own.rows == columns)
            }
        };
        assert!(fits, "shapes differ");
        // SAFETY: these shapes are what each job needs.
        let run = |taus, other| unsafe { self.run(job, 0, taus, other) };
        Cpu::SERIAL.updating(taus, |taus| match row_taus {
            Some(row_taus) => Cpu::SERIAL.updating(row_taus, |row_taus| run(taus, row_taus)),
            None => run(taus, taus),
        });
    }

    /// Does a job that applies the reflectors below the diagonal of `vectors` to the rows from `top` on, which is a
    /// multiple of a vector.
    pub fn apply(&self, job: Job, top: usize, vectors: View, taus: View) {
        assert!(
            vectors.shape() == [self.view.rows - top, taus.rows]
                && taus.rows <= vectors.rows
                && (top * taus.element.bytes()).is_multiple_of(target().vector_bytes),
            "shapes differ"
        );
        Cpu::SERIAL.reading(vectors, |vectors| {
            // SAFETY: there is a column of the right length for each tau.
            Cpu::SERIAL.reading(taus, |taus| unsafe { self.run(job, top, taus, vectors) });
        });
    }

    /// # Safety
    /// `taus` and `other` must be plain, and have the shapes that the job needs.
    #[inline(always)]
    unsafe fn run(&self, job: Job, top: usize, taus: View, other: View) {
        static KERNELS: Kernels<Reflect> = Kernels::new();
        let (a, element) = (self.view.from(top, 0), self.view.element);
        assert!(
            element.is_field() && taus.element == element && other.element == element,
            "types differ"
        );
        let arguments =
            [a.rows as i64, a.columns as i64, a.steps()[1], taus.rows as i64, other.steps()[1]];
        // SAFETY: the matrix has its padding and its spare columns, and the caller vouches for the rest.
        unsafe {
            KERNELS.run(Reflect { job, element }, [a.start, taus.start, other.start], &arguments)
        };
    }
}
