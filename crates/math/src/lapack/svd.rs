//! The singular value decomposition.

use super::divide::MOST_UNDIVIDED;
use super::follower::Follower;
use super::iterate::{normalise, singular_values};
use super::{Reflectors, reals, upper};
use crate::cpu::Cpu;
use crate::engine::Engine;
use crate::{Element, View};

impl Cpu {
    /// `gesvd`: `a = u diag(values) vt`, with the values descending. `u` has no columns, one for each value, or is
    /// square; and so with the rows of `vt`. Either may lie where `a` does, which is otherwise only read. A matrix
    /// with a NaN or an infinity gets NaN for results, and an `info` that is not zero.
    pub fn svd(self, a: View, values: View, u: View, vt: View) -> usize {
        if a.rows < a.columns {
            return self.svd(a.adjoint(), values, vt.adjoint(), u.adjoint());
        }
        let ([rows, order], a) = (a.shape(), self.copied(a));
        assert!(values.rows == order && u.rows == rows && vt.columns == order, "shapes differ");
        let Some(factor) = self.moderate(*a) else {
            [values, u, vt].into_iter().for_each(|result| self.fill(f64::NAN.into(), result));
            return order;
        };
        self.set_identity(u);
        let converged = if 5 * rows < 8 * order {
            self.svd_of_tall(*a, values, u, vt)
        } else {
            // A triangle is cheaper to reduce than all these rows.
            let taus = self.temporary(a.element, [order, 1]);
            self.qr(*a, *taus);
            let r = self.expanded(&upper(a.rows(0..order)));
            let converged =
                self.svd_of_tall(*r, values, u.block(0..order, 0..order.min(u.columns)), vt);
            self.reflect(&Reflectors::of_qr(*a, *taus), u);
            converged
        };
        self.scale(factor.recip().into(), values);
        if converged { 0 } else { order }
    }

    /// `u` holds the identity at first.
    fn svd_of_tall(self, a: View, values: View, u: View, vt: View) -> bool {
        let (order, real) = (a.columns, a.element.real());
        let (beside, taus) = (
            self.temporary(real, [order.saturating_sub(1), 1]),
            self.temporary(a.element, [order, 2]),
        );
        self.bidiagonalise(a, [values, *beside], [taus.column(0), taus.column(1)]);
        let (mut d, mut e) = (reals(values), reals(*beside));
        let scale = normalise(&mut d, &mut e);
        let sides = [u, vt.adjoint()];
        let leading = sides.map(|side| (!side.is_empty()).then(|| side.block(0..order, 0..order)));
        let converged = self.svd_of_bidiagonal(
            &mut d,
            &mut e,
            real,
            leading.map(|side| side.map(|vectors| vectors.part(0))),
        );
        d.iter().enumerate().for_each(|(at, value)| values.set(at, 0, value * scale));
        for (side, vectors) in
            sides.into_iter().enumerate().filter(|(_, vectors)| !vectors.is_empty())
        {
            self.make_real(vectors.block(0..order, 0..order));
            let count = if side == 0 { order } else { a.rows };
            self.reflect(
                &Reflectors::of_bidiagonal(a, taus.column(side), count, side == 1),
                vectors,
            );
        }
        converged
    }

    /// Leaves the singular values of a normalised matrix in `d`, descending. Returns whether it converged.
    fn svd_of_bidiagonal(
        self,
        d: &mut [f64],
        e: &mut [f64],
        real: Element,
        sides: [Option<View>; 2],
    ) -> bool {
        let order = d.len();
        // Rotations of narrow numbers cost half as much, and the secular equations no less.
        if order * real.bytes() <= MOST_UNDIVIDED * size_of::<f64>()
            || sides.iter().all(Option::is_none)
        {
            let followers = sides.map(|vectors| Follower::new(self, vectors));
            return singular_values(d, e, order, real.epsilon(), followers);
        }
        let (u, v) = (sides[0].map(|_| self.zeros(real, [order; 2])), self.zeros(real, [order; 2]));
        let converged = self.divide_bidiagonal(d, e, order, u.as_deref().copied(), *v);
        d.reverse();
        for (ascending, side) in [u, Some(v)].iter().zip(sides) {
            if let (Some(ascending), Some(side)) = (ascending, side) {
                self.copy(ascending.flip_columns(), side);
            }
        }
        converged
    }
}
