//! Least squares, by QR.

use super::{Reflectors, first_zero, upper};
use crate::View;
use crate::cpu::Cpu;
use crate::element::ONE;
use crate::engine::Engine;
use crate::operand::Band;

impl Cpu {
    /// `gels`: the least-squares or the least-norm solution of `a x = b`, or of `aᴴ x = b`, for `a` of full rank.
    /// `b` has as many rows as the longer side of `a`, and its first rows hold the data and then `x`.
    pub fn least_squares(self, a: View, is_adjoint: bool, b: View) -> usize {
        let is_wide = a.rows < a.columns;
        let tall = if is_wide { a.adjoint() } else { a };
        assert!(b.rows == tall.rows, "shapes differ");
        let (rank, is_overdetermined) = (tall.columns, is_wide == is_adjoint);
        let is_zero = |column| self.magnitudes(tall.column(column)) == 0.0;
        if b.columns == 0 || (0..rank).all(is_zero) {
            self.clear(b);
            return 0;
        }
        let (data, solution) =
            if is_overdetermined { (b, b.rows(0..rank)) } else { (b.rows(0..rank), b) };
        let [a_factor, b_factor] = [a, data].map(|matrix| self.moderate(matrix).unwrap_or(1.0));
        let taus = self.temporary(a.element, [rank, 1]);
        self.qr(tall, *taus);
        let (q, r, info) =
            (Reflectors::of_qr(tall, *taus), upper(tall.rows(0..rank)), first_zero(tall));
        if info == 0 && is_overdetermined {
            self.reflect(&q.adjoint(), b);
            self.solve(ONE, &r, solution);
            self.scale(b_factor.recip().into(), b.from(rank, 0));
        } else if info == 0 {
            self.solve(ONE, &r.adjoint(), data);
            self.clear(b.from(rank, 0));
            self.reflect(&q, b);
        }
        let root = a_factor.sqrt() / b_factor.sqrt();
        (0..2).for_each(|_| self.scale(root.into(), solution));
        self.scale_in(Band::UPPER, a_factor.recip().into(), tall);
        info
    }
}
