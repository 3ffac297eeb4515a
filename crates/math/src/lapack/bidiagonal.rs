//! The reduction of a general matrix to a real bidiagonal one.

use super::unblocked::Padded;
use crate::cpu::{Cpu, pieces};
use crate::element::{ONE, ZERO};
use crate::engine::Engine;
use crate::kernels::reflect::Job;
use crate::{Number, View};

/// How many columns and rows are reduced before the rest is brought up to date.
const BLOCK: usize = 32;
/// Once the rest has so few elements, or is only two blocks wide, it is reduced without blocks.
const MOST_UNBLOCKED: usize = 40 << 10;

impl Cpu {
    /// `gebrd`: `a = q b pᴴ`, where `b` has the diagonal `d`, and `e` above it, or below if `a` is wide.
    pub fn bidiagonalise(self, a: View, [d, e]: [View; 2], [q_taus, p_taus]: [View; 2]) {
        if a.rows < a.columns {
            return self.bidiagonalise(a.adjoint(), [d, e], [p_taus, q_taus]);
        }
        let order = a.columns;
        assert!(
            [d, q_taus, p_taus].iter().all(|x| x.rows == order)
                && e.rows == order.saturating_sub(1),
            "shapes differ"
        );
        let is_small = |rest: View| rest.columns <= 2 * BLOCK || rest.len() <= MOST_UNBLOCKED;
        let blocked =
            (0..order).step_by(BLOCK).find(|&done| is_small(a.from(done, done))).unwrap_or(0);
        if blocked > 0 {
            self.updating(a, |a| {
                self.reduce_lines(a, [q_taus, p_taus].map(|taus| taus.rows(0..blocked)))
            });
        }
        Padded::updating(a.from(blocked, blocked), |rest| {
            rest.reduce(Job::Bidiagonalise, q_taus.from(blocked, 0), Some(p_taus.from(blocked, 0)));
        });
        (0..d.rows).for_each(|at| d.set(at, 0, a.get(at, at)));
        (0..e.rows).for_each(|at| e.set(at, 0, a.get(at, at + 1)));
    }

    /// Reduces a column and a row for each pair of taus.
    fn reduce_lines(self, a: View, [q_taus, p_taus]: [View; 2]) {
        // The rest of the matrix is `a - left rightᴴ`. Each reflector adds a column to both.
        let [left, right] = a.shape().map(|rows| self.temporary(a.element, [rows, 2 * BLOCK]));
        for block in pieces(0..q_taus.rows, BLOCK) {
            for (done, at) in block.clone().enumerate() {
                let (rest, left, right) = (a.from(at, at), left.from(at, 0), right.from(at, 0));
                q_taus.set(at, 0, self.reduce_line(rest, left, right, 2 * done));
                let (rest, right) = (rest.from(0, 1).adjoint(), right.from(1, 0));
                p_taus.set(at, 0, self.reduce_line(rest, right, left, 2 * done + 1));
            }
            let [left, right] = [*left, *right].map(|view| view.from(block.end, 0));
            self.multiply(-ONE, left, right.adjoint(), ONE, a.from(block.end, block.end));
        }
    }

    /// Reduces the first column of `a - left rightᴴ`, where `done` columns of both are filled, and fills the next.
    fn reduce_line(self, a: View, left: View, right: View, done: usize) -> Number {
        let (v, w) = (left.column(done), right.column(done).from(1, 0));
        let [left, right] = [left, right].map(|view| view.columns(0..done));
        self.copy(a.column(0), v);
        self.multiply_vector(-ONE, &left.into(), right.row(0).conj(), ONE, v);
        let tau = self.reflector(v);
        self.copy(v, a.column(0));
        v.set(0, 0, ONE);
        let weights = self.temporary(a.element, [done, 1]);
        self.multiply_vector(ONE, &left.adjoint().into(), v, ZERO, *weights);
        self.multiply_vector(tau, &a.from(0, 1).adjoint().into(), v, ZERO, w);
        self.multiply_vector(-tau, &right.from(1, 0).into(), *weights, ONE, w);
        tau
    }
}
