//! Bunch and Kaufman's factorisation of a symmetric or Hermitian matrix that may be indefinite.

use crate::cpu::Cpu;
use crate::cpu::code::Kernels;
use crate::element::{ONE, ZERO};
use crate::engine::Engine;
use crate::kernels::indefinite::Indefinite;
use crate::operand::Band;
use crate::{Operand, Structure, Triangle, View};

/// How many columns are eliminated before the rest is brought up to date.
const BLOCK: usize = 32;

impl Cpu {
    /// `sytrf` and `hetrf`. A block of two has the same negative pivot twice.
    pub fn factor_indefinite(self, a: &Operand, pivots: &mut [i32]) -> usize {
        let (order, is_hermitian) = (pivots.len(), a.structure == Structure::Hermitian);
        assert!(a.shape() == [order; 2], "there is a pivot for each row");
        let is_upper = a.stored() == Triangle::Upper;
        let view = if is_upper { a.view.flip() } else { a.view };
        let info = self.updating_lower(view, false, |a| self.factor_lower(a, is_hermitian, pivots));
        if !is_upper {
            return info;
        }
        pivots.reverse();
        pivots.iter_mut().for_each(|pivot| *pivot = pivot.signum() * (order as i32 + 1) - *pivot);
        if info == 0 { 0 } else { order + 1 - info }
    }

    fn factor_lower(self, a: View, is_hermitian: bool, pivots: &mut [i32]) -> usize {
        static KERNELS: Kernels<Indefinite> = Kernels::new();
        assert!(a.element.is_field(), "only a field has factors");
        let recipe =
            Indefinite { element: a.element, is_hermitian: is_hermitian && a.element.is_complex() };
        let both = self.temporary(a.element, [a.rows, 2 * (2 * BLOCK).min(a.rows)]);
        let [l, w] = [0, both.columns / 2].map(|first| both.from(0, first));
        let (mut done, mut info) = (0, 0);
        while done < a.rows {
            let (first, rest) = (done, a.from(done, done));
            let count = if rest.rows <= 2 * BLOCK { rest.rows } else { BLOCK };
            let buffers = [rest.start, l.start, w.start, pivots[first..].as_mut_ptr().cast()];
            let arguments =
                [rest.rows as i64, count as i64, a.steps()[1], l.steps()[1], first as i64 + 1];
            // SAFETY: a temporary's columns are whole vectors, and there is one more than `count` if the matrix has it.
            unsafe { KERNELS.run(recipe, buffers, &arguments) };
            while done < first + count {
                let (pivot, is_single) = (a.get(done, done), pivots[done] > 0);
                info = if info == 0 && is_single && (pivot == ZERO || pivot.is_nan()) {
                    done + 1
                } else {
                    info
                };
                done += if is_single { 1 } else { 2 };
            }
            let [l, w] =
                [l, w].map(|factor| factor.block(done - first..rest.rows, 0..done - first));
            let mirrored = w.t().conj_if(is_hermitian).into();
            self.multiply_in(Band::LOWER, -ONE, &l.into(), &mirrored, ONE, a.from(done, done));
        }
        info
    }
}
