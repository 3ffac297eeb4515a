//! Bunch and Kaufman's factorisation of a symmetric or Hermitian matrix that may be indefinite.

use crate::cpu::Cpu;
use crate::element::{ONE, ZERO};
use crate::engine::Engine;
use crate::operand::Band;
use crate::{Operand, Structure, Triangle, View};

const BLOCK: usize = 48;
/// `(1 + √17) / 8`, which bounds the growth of the elements best.
const THRESHOLD: f64 = 0.640_388_203_202_207_6;

/// A panel in progress. The rest of the matrix is `a - l wᵀ`, or `a - l wᴴ`, and is worked out a column at a time.
struct Panel {
    cpu: Cpu,
    a: View,
    /// Unlike the factor's columns in `a`, these two follow every exchange of rows.
    l: View,
    w: View,
    is_hermitian: bool,
}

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
        let [l, w] = [(); 2].map(|()| self.temporary(a.element, [a.rows, BLOCK + 1]));
        let (mut first, mut info) = (0, 0);
        while first < a.rows {
            let panel = Panel {
                cpu: self,
                a: a.from(first, first),
                l: l.from(first, 0),
                w: w.from(first, 0),
                is_hermitian,
            };
            let mut done = 0;
            while done < BLOCK.min(panel.a.rows) {
                let (row, size, is_singular) = panel.step(done);
                let pivot = (first + row + 1) as i32;
                pivots[first + done..][..size].fill(if size == 1 { pivot } else { -pivot });
                info = if info == 0 && is_singular { first + done + 1 } else { info };
                done += size;
            }
            let [l, w] = [panel.l, panel.w].map(|factor| factor.block(done..factor.rows, 0..done));
            let mirrored = w.t().conj_if(is_hermitian).into();
            self.multiply_in(
                Band::LOWER,
                -ONE,
                &l.into(),
                &mirrored,
                ONE,
                panel.a.from(done, done),
            );
            first += done;
        }
        info
    }
}

impl Panel {
    /// Works out `column` of the rest, from row `step` down, into column `slot` of `w`.
    fn fetch(&self, step: usize, column: usize, slot: usize) -> View {
        let Self { cpu, a, l, w, is_hermitian } = *self;
        let (target, above) = (w.column(slot).from(step, 0), column - step);
        cpu.copy(a.row(column).rows(step..column).conj_if(is_hermitian), target.rows(0..above));
        cpu.copy(a.column(column).from(column, 0), target.from(above, 0));
        let factors = w.row(column).rows(0..step).conj_if(is_hermitian);
        cpu.multiply_vector(-ONE, &l.block(step..a.rows, 0..step).into(), factors, ONE, target);
        if is_hermitian {
            target.set(above, 0, target.get(above, 0).re);
        }
        target
    }

    /// Eliminates one or two columns. Returns the row that was brought in, how many, and whether the column was zero.
    fn step(&self, step: usize) -> (usize, usize, bool) {
        let (cpu, own) = (self.cpu, self.fetch(step, step, step));
        let largest =
            |x: View| if x.is_empty() { 0.0 } else { x.get(cpu.greatest(x), 0).l1_norm() };
        let (diagonal, below) = (own.get(0, 0).l1_norm(), largest(own.from(1, 0)));
        let is_singular = diagonal.is_nan() || diagonal == 0.0 && below == 0.0;
        let (mut row, mut size) = (step, 1);
        if diagonal < THRESHOLD * below {
            let at = 1 + cpu.greatest(own.from(1, 0));
            let other = self.fetch(step, step + at, step + 1);
            let across = largest(other.rows(0..at)).max(largest(other.from(at + 1, 0)));
            if diagonal < THRESHOLD * below * (below / across) {
                row = step + at;
                if other.get(at, 0).l1_norm() >= THRESHOLD * across {
                    cpu.copy(other, own)
                } else {
                    size = 2
                }
            }
        }
        self.exchange(step + size - 1, row);
        self.divide(step, size, is_singular);
        (row, size, is_singular)
    }

    /// Exchanges two rows and columns of the rest, of which the first is about to be overwritten.
    fn exchange(&self, first: usize, second: usize) {
        let Self { cpu, a, l, w, is_hermitian } = *self;
        if first != second {
            let column = a.column(first);
            a.set(second, second, column.get(first, 0));
            cpu.copy(
                column.rows(first + 1..second).conj_if(is_hermitian),
                a.row(second).rows(first + 1..second),
            );
            cpu.copy(column.from(second + 1, 0), a.column(second).from(second + 1, 0));
            for factor in [l, w].map(|factor| factor.columns(0..first + 1)) {
                cpu.swap(factor.row(first), factor.row(second));
            }
        }
    }

    /// Stores the block of the diagonal, and the columns below it times its inverse.
    fn divide(&self, step: usize, size: usize, is_singular: bool) {
        let Self { cpu, a, l, w, is_hermitian } = *self;
        let [a, l, w] = [a, l, w].map(|matrix| matrix.block(step..a.rows, step..step + size));
        let (below, solved) = (w.from(size, 0), l.from(size, 0));
        if size == 1 {
            cpu.combine(if is_singular { ONE } else { w.get(0, 0).finv() }, below, ZERO, solved);
        } else {
            // Everything is divided by the element off the diagonal first, which is the largest.
            let corner = w.get(1, 0);
            let corners = [corner, if is_hermitian { corner.conj() } else { corner }];
            let ratios = [w.get(1, 1).fdiv(corners[0]), w.get(0, 0).fdiv(corners[1])];
            let inverse = (ratios[0] * ratios[1] - ONE).finv();
            for own in 0..2 {
                cpu.combine(ratios[own], below.column(own), ZERO, solved.column(own));
                cpu.combine(-ONE, below.column(1 - own), ONE, solved.column(own));
                cpu.scale(inverse.fdiv(corners[1 - own]), solved.column(own));
            }
        }
        cpu.combine_in(Band::LOWER, ONE, w.rows(0..size), ZERO, a.rows(0..size));
        cpu.copy(solved, a.from(size, 0));
    }
}
