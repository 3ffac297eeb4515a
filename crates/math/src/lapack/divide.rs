//! The vectors of tridiagonal and bidiagonal matrices by division into halves, which leaves most of the work to
//! products. The matrices are normalised, and the results, which are real, hold zeros at first.

use std::f64::consts::FRAC_1_SQRT_2;

use super::follower::Follower;
use super::iterate::{diagonalise, singular_values};
use super::merge::Halves;
use crate::View;
use crate::cpu::{Cpu, middle};
use crate::element::ONE;
use crate::engine::Engine;
use crate::rotation::givens_matrix;

/// The largest matrix that goes to the QR iteration.
pub(super) const MOST_UNDIVIDED: usize = 32;

impl Cpu {
    /// Cuppen's method. Leaves the eigenvalues in `d` and the eigenvectors in `q`, ascending. Returns whether it
    /// converged.
    pub(super) fn divide_tridiagonal(self, d: &mut [f64], e: &mut [f64], q: View) -> bool {
        if d.len() <= MOST_UNDIVIDED {
            return diagonalise(d, e, q.element.epsilon(), Follower::new(self, Some(q)));
        }
        let half = middle(d.len());
        let coupling = e[half - 1];
        d[half - 1..=half].iter_mut().for_each(|x| *x -= coupling.abs());
        let converged =
            self.divide_tridiagonal(&mut d[..half], &mut e[..half - 1], q.block(0..half, 0..half))
                & self.divide_tridiagonal(&mut d[half..], &mut e[half..], q.from(half, half));
        let z = facing_rows(q, half, [FRAC_1_SQRT_2, FRAC_1_SQRT_2.copysign(coupling)]);
        self.merge(
            d,
            Halves {
                half,
                z,
                rho: 2.0 * coupling.abs(),
                are_singular: false,
                left: None,
                right: q,
            },
        );
        converged
    }

    /// Gu and Eisenstat's method, for an upper bidiagonal matrix of `rows` rows. It may have one more column, whose
    /// element of `d` is zero and whose vector stays last. Leaves the singular values in `d` and their vectors in `u`
    /// and `v`, ascending if it was divided. Returns whether it converged.
    pub(super) fn divide_bidiagonal(
        self,
        d: &mut [f64],
        e: &mut [f64],
        rows: usize,
        u: Option<View>,
        v: View,
    ) -> bool {
        if rows <= MOST_UNDIVIDED {
            let followers = [u, Some(v)].map(|vectors| Follower::new(self, vectors));
            return singular_values(d, e, rows, v.element.epsilon(), followers);
        }
        // The row before `half` belongs to neither half, which leaves the first with one more column than rows.
        let (half, columns) = (middle(rows), d.len());
        let row = half - 1;
        let factors = [std::mem::take(&mut d[row]), e[row]];
        let (top, bottom) = (u.map(|u| u.block(0..row, 0..row)), u.map(|u| u.from(half, half)));
        let converged = self.divide_bidiagonal(
            &mut d[..half],
            &mut e[..row],
            row,
            top,
            v.block(0..half, 0..half),
        ) & self.divide_bidiagonal(
            &mut d[half..],
            &mut e[half..],
            rows - half,
            bottom,
            v.from(half, half),
        );
        u.inspect(|u| u.set(row, row, ONE));
        let mut z = facing_rows(v, half, factors);
        // Of two columns whose value is zero, one can take all the weight.
        if let Some(extra) = z.pop_if(|_| columns > rows).filter(|&extra| extra != 0.0) {
            let length = z[row].hypot(extra);
            self.rotate(
                givens_matrix(z[row] / length, (extra / length).into()),
                v.column(row),
                v.column(rows),
            );
            z[row] = length;
        }
        self.merge(
            &mut d[..rows],
            Halves { half, z, rho: 1.0, are_singular: true, left: u, right: v.columns(0..rows) },
        );
        converged
    }
}

/// The last row of the first half's vectors and the first row of the second half's, each times its factor.
fn facing_rows(q: View, half: usize, factors: [f64; 2]) -> Vec<f64> {
    let entry = |(at, side): (usize, usize)| factors[side] * q.get(half - 1 + side, at).re;
    (0..q.columns).map(|at| (at, usize::from(at >= half))).map(entry).collect()
}
