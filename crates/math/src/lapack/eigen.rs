//! Symmetric and Hermitian eigenproblems.

use super::iterate::{Follower, diagonalise, normalise};
use super::{Reflectors, hermitian, lower, reals};
use crate::cpu::{Cpu, pieces};
use crate::element::{ONE, ZERO};
use crate::engine::Engine;
use crate::operand::Band;
use crate::{Element, Operand, Pencil, Structure, Triangle, View};

/// How many columns are reduced before the rest is brought up to date.
const BLOCK: usize = 32;

impl Cpu {
    /// `sytrd` and `hetrd`: `a = q t qᴴ`, where `t` has the real diagonal `d`, and `e` beside it.
    pub fn tridiagonalise(self, a: &Operand, d: View, e: View, taus: View) {
        let (order, is_upper) = (d.rows, a.stored() == Triangle::Upper);
        assert!(
            a.shape() == [order; 2] && e.rows == order.saturating_sub(1) && taus.rows == e.rows,
            "shapes differ"
        );
        let [a, d, e, taus] =
            [a.view, d, e, taus].map(|view| if is_upper { view.flip() } else { view });
        self.updating_lower(a, false, |a| {
            // Each reflector's vector is followed by the one that it pairs with, and `swapped` has them the other way.
            let [pairs, swapped] = [(); 2].map(|()| self.temporary(a.element, [order, 2 * BLOCK]));
            for block in pieces(0..e.rows, BLOCK) {
                let [pairs, swapped] = [*pairs, *swapped];
                for (done, at) in block.clone().enumerate() {
                    taus.set(
                        at,
                        0,
                        self.reduce_column(
                            a.from(at, at),
                            [pairs.from(at, 0), swapped.from(at, 0)],
                            done,
                        ),
                    );
                }
                let [left, right] =
                    [pairs, swapped].map(|view| view.block(block.end..order, 0..2 * block.len()));
                self.multiply_in(
                    Band::LOWER,
                    -ONE,
                    &left.into(),
                    &right.adjoint().into(),
                    ONE,
                    a.from(block.end, block.end),
                );
            }
            self.make_real(a.diagonal());
            self.copy(a.diagonal().part(0), d);
            self.copy(a.from(order.min(1), 0).diagonal().part(0), e);
        });
    }

    /// Reduces the first column of `a - pairs swappedᴴ`, where `done` pairs are filled, and fills the next.
    fn reduce_column(self, a: View, [pairs, swapped]: [View; 2], done: usize) -> crate::Number {
        let [known, mirrored] = [pairs, swapped].map(|view| view.columns(0..2 * done));
        self.multiply_vector(-ONE, &known.into(), mirrored.row(0).conj(), ONE, a.column(0));
        let tau = self.reflector(a.column(0).from(1, 0));
        let [v, w] = [0, 1].map(|side| pairs.column(2 * done + side).from(1, 0));
        self.copy(a.column(0).from(1, 0), v);
        v.set(0, 0, ONE);
        let weights = self.temporary(a.element, [2 * done, 1]);
        self.multiply_vector(ONE, &mirrored.from(1, 0).adjoint().into(), v, ZERO, *weights);
        self.multiply_vector(tau, &hermitian(a.from(1, 1)), v, ZERO, w);
        self.multiply_vector(-tau, &known.from(1, 0).into(), *weights, ONE, w);
        self.combine(-0.5 * tau * self.dot(w.conj(), v), v, ONE, w);
        let pair = |view: View| view.block(1..a.rows, 2 * done..2 * done + 2);
        self.copy(pair(pairs).flip_columns(), pair(swapped));
        tau
    }

    /// `syevd` and `heevd`: the eigenvalues, ascending, and if `wants_vectors` the eigenvectors, in all of `a`. A
    /// matrix with a NaN or an infinity gets NaN for results, and an `info` that is not zero.
    pub fn eigen(self, a: &Operand, values: View, wants_vectors: bool) -> usize {
        self.eigen_in(*self.written_out(a), values, wants_vectors.then_some(a.view))
    }

    fn written_out(self, a: &Operand) -> crate::cpu::Temporary {
        let full = self.temporary(a.view.element, a.shape());
        self.expand(&Operand { structure: Structure::Hermitian, ..*a }, [0, 0], *full);
        full
    }

    /// `a` is whole, has contiguous columns, and is overwritten.
    fn eigen_in(self, a: View, values: View, vectors: Option<View>) -> usize {
        let order = a.rows;
        assert!(a.columns == order && values.rows == order, "shapes differ");
        let Some(factor) = self.moderate(a) else {
            [values]
                .into_iter()
                .chain(vectors)
                .for_each(|result| self.fill(f64::NAN.into(), result));
            return order;
        };
        let [beside, taus] = [a.element.real(), a.element]
            .map(|element| self.temporary(element, [order.saturating_sub(1), 1]));
        self.tridiagonalise(&hermitian(a), values, *beside, *taus);
        let (mut d, mut e) = (reals(values), reals(*beside));
        let scale = normalise(&mut d, &mut e);
        let converged = match vectors {
            None => diagonalise(&mut d, &mut e, Follower::new(self, a.rows(0..0))),
            Some(vectors) => {
                let real = self.temporary(Element::F64, a.shape());
                self.clear(*real);
                let converged = self.divide(&mut d, &mut e, *real);
                self.make_real(vectors);
                self.copy(*real, vectors.part(0));
                self.reflect(&Reflectors::of_tridiagonal(&hermitian(a), *taus), vectors);
                converged
            }
        };
        d.iter().enumerate().for_each(|(at, value)| values.set(at, 0, value * scale / factor));
        if converged { 0 } else { order }
    }

    /// `sygvd` and `hegvd`: as [`Self::eigen`], leaving the Cholesky factor in `b`. If `b` is not positive definite,
    /// `info` is its own plus the order.
    pub fn eigen_of_pencil(
        self,
        pencil: Pencil,
        [a, b]: [&Operand; 2],
        values: View,
        wants_vectors: bool,
    ) -> usize {
        let info = self.cholesky(b);
        if info != 0 {
            return values.rows + info;
        }
        let factor = lower(if b.stored() == Triangle::Lower { b.view } else { b.view.adjoint() });
        let standard = self.written_out(a);
        for side in [*standard, standard.adjoint()] {
            match pencil {
                Pencil::AxLambdaBx => self.solve(ONE, &factor, side),
                _ => self.multiply_in_place(ONE, &factor.adjoint(), side),
            }
        }
        let info = self.eigen_in(*standard, values, wants_vectors.then_some(a.view));
        match pencil {
            _ if !wants_vectors => {}
            Pencil::BaxLambdaX => self.multiply_in_place(ONE, &factor, a.view),
            _ => self.solve(ONE, &factor.adjoint(), a.view),
        }
        info
    }
}
