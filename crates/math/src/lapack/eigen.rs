//! Symmetric and Hermitian eigenproblems.

use super::cholesky::lower_factor;
use super::divide::MOST_UNDIVIDED;
use super::follower::Follower;
use super::iterate::{diagonalise, normalise};
use super::tiny_eigen::eigen_if_tiny;
use super::unblocked::Padded;
use super::{Reflectors, hermitian, reals};
use crate::cpu::{Cpu, Temporary, pieces};
use crate::element::{ONE, ZERO};
use crate::engine::Engine;
use crate::kernels::reflect::Job;
use crate::operand::Band;
use crate::{Number, Operand, Pencil, Structure, Triangle, View};

/// How many columns are reduced before the rest is brought up to date.
const BLOCK: usize = 32;
/// Once the rest has so few elements, it is reduced without blocks. It is then still wider than a block.
const MOST_UNBLOCKED: usize = 40 << 10;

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
        let is_small = |done: usize| a.from(done, done).len() <= MOST_UNBLOCKED;
        let blocked = (0..order).step_by(BLOCK).find(|&done| is_small(done)).unwrap_or(0);
        if blocked > 0 {
            self.updating_lower(a, false, |a| self.reduce_blocks(a, taus.rows(0..blocked)));
        }
        if order > 0 {
            let rest = a.from(blocked, blocked);
            let padded = Padded::new(a.element, rest.shape());
            Self::SERIAL.expand(&hermitian(rest), [0, 0], padded.view);
            padded.reduce(Job::Tridiagonalise, taus.from(blocked, 0), None);
            Self::SERIAL.copy_in(Band::LOWER, padded.view, rest);
        }
        for at in 0..order {
            a.set(at, at, a.get(at, at).re);
            d.set(at, 0, a.get(at, at));
        }
        (0..e.rows).for_each(|at| e.set(at, 0, a.get(at + 1, at)));
    }

    /// Reduces a column for each of `taus`.
    fn reduce_blocks(self, a: View, taus: View) {
        // Each reflector's vector is followed by the one that it pairs with, and `swapped` has them the other way.
        let both = [(); 2].map(|()| self.temporary(a.element, [a.rows, 2 * BLOCK]));
        let from = |row: usize| both.each_ref().map(|vectors| vectors.from(row, 0));
        for block in pieces(0..taus.rows, BLOCK) {
            for (done, at) in block.clone().enumerate() {
                taus.set(at, 0, self.reduce_column(a.from(at, at), from(at), done));
            }
            let ([pairs, swapped], rest) = (from(block.end), a.from(block.end, block.end));
            self.multiply_in(
                Band::LOWER,
                -ONE,
                &pairs.into(),
                &swapped.adjoint().into(),
                ONE,
                rest,
            );
        }
    }

    /// Reduces the first column of `a - pairs swappedᴴ`, where `done` pairs are filled, and fills the next.
    fn reduce_column(self, a: View, [pairs, swapped]: [View; 2], done: usize) -> Number {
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
        let vectors = wants_vectors.then_some(a.view);
        eigen_if_tiny(a, values, vectors)
            .unwrap_or_else(|| self.eigen_in(*self.written_out(a), values, vectors))
    }

    fn written_out(self, a: &Operand) -> Temporary {
        self.expanded(&Operand { structure: Structure::Hermitian, ..*a })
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
        let (epsilon, real) = (a.element.epsilon(), vectors.map(|vectors| vectors.part(0)));
        let converged = match real {
            Some(real) if order > MOST_UNDIVIDED => {
                let q = self.zeros(real.element, a.shape());
                let converged = self.divide_tridiagonal(&mut d, &mut e, *q);
                self.copy(*q, real);
                converged
            }
            _ => diagonalise(&mut d, &mut e, epsilon, Follower::new(self, real)),
        };
        if let Some(vectors) = vectors {
            self.make_real(vectors);
            self.reflect(&Reflectors::of_tridiagonal(&hermitian(a), *taus), vectors);
        }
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
        let factor = lower_factor(b);
        let standard = self.written_out(a);
        for side in [*standard, standard.adjoint()] {
            match pencil {
                Pencil::AxLambdaBx => self.solve(ONE, &factor, side),
                _ => self.multiply_in_place(ONE, &factor.adjoint(), side),
            }
        }
        let vectors = wants_vectors.then_some(a.view);
        let info = eigen_if_tiny(&hermitian(*standard), values, vectors)
            .unwrap_or_else(|| self.eigen_in(*standard, values, vectors));
        match pencil {
            _ if !wants_vectors => {}
            Pencil::BaxLambdaX => self.multiply_in_place(ONE, &factor, a.view),
            _ => self.solve(ONE, &factor.adjoint(), a.view),
        }
        info
    }
}
