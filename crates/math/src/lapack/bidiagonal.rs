//! The reduction of a general matrix to a real bidiagonal one.

use crate::cpu::{Cpu, pieces};
use crate::element::{ONE, ZERO};
use crate::engine::Engine;
use crate::{Number, View};

/// How many columns and rows are reduced before the rest is brought up to date.
const BLOCK: usize = 32;

impl Cpu {
    /// `gebrd`: `a = q b pᴴ`, where `b` has the diagonal `d`, and `e` above it, or below if `a` is wide.
    pub fn bidiagonalise(self, a: View, [d, e]: [View; 2], [q_taus, p_taus]: [View; 2]) {
        if a.rows < a.columns {
            return self.bidiagonalise(a.adjoint(), [d, e], [p_taus, q_taus]);
        }
        let [rows, order] = a.shape();
        assert!(
            [d, q_taus, p_taus].iter().all(|x| x.rows == order)
                && e.rows == order.saturating_sub(1),
            "shapes differ"
        );
        self.updating(a, |a| {
            // The rest of the matrix is `a - left rightᴴ`. Each reflector adds a column to both.
            let [left, right] =
                [rows, order].map(|rows| self.temporary(a.element, [rows, 2 * BLOCK]));
            for block in pieces(0..order, BLOCK) {
                for (done, at) in block.clone().enumerate() {
                    let (rest, left, right) = (a.from(at, at), left.from(at, 0), right.from(at, 0));
                    q_taus.set(at, 0, self.reduce_line(rest, left, right, 2 * done));
                    let (rest, right) = (rest.from(0, 1).adjoint(), right.from(1, 0));
                    p_taus.set(
                        at,
                        0,
                        if rest.is_empty() {
                            ZERO
                        } else {
                            self.reduce_line(rest, right, left, 2 * done + 1)
                        },
                    );
                }
                let [left, right] = [*left, *right]
                    .map(|view| view.block(block.end..view.rows, 0..2 * block.len()));
                self.multiply(-ONE, left, right.adjoint(), ONE, a.from(block.end, block.end));
            }
            self.copy(a.diagonal().part(0), d);
            self.copy(a.from(0, order.min(1)).diagonal().part(0), e);
        });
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
