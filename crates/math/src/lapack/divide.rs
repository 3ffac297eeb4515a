//! The eigenvectors of a tridiagonal matrix by Cuppen's division, which leaves most of the work to products. They
//! are orthogonal because they are built from Gu and Eisenstat's recomputed weights.

use super::follower::Follower;
use super::iterate::{ascending, diagonalise};
use crate::cpu::{Cpu, middle};
use crate::element::{ONE, ZERO};
use crate::engine::Engine;
use crate::rotation::givens_matrix;
use crate::{Element, View};

/// The largest matrix that goes to the QR iteration.
pub(super) const MOST_UNDIVIDED: usize = 32;
/// Enough for bisection alone to find a root, although interpolation takes about four.
const MOST_STEPS: usize = 400;

/// Which rows of an eigenvector of the two halves are not zero.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Support {
    Top,
    Both,
    Bottom,
}

/// The eigenproblem of `diag(poles) + rho z zᵀ`, whose poles ascend strictly.
struct Secular {
    poles: Vec<f64>,
    z: Vec<f64>,
    rho: f64,
}

/// An eigenvalue as a pole and an offset, from which its distance to every pole follows accurately.
#[derive(Clone, Copy)]
struct Root {
    origin: f64,
    offset: f64,
}

impl Root {
    fn gap_to(self, pole: f64) -> f64 {
        (pole - self.origin) - self.offset
    }
}

impl Cpu {
    /// Leaves the eigenvalues of a normalised matrix in `d`, ascending, and its eigenvectors in `q`, which holds
    /// zeros at first. Returns whether it converged.
    pub(super) fn divide(self, d: &mut [f64], e: &mut [f64], epsilon: f64, q: View) -> bool {
        if d.len() <= MOST_UNDIVIDED {
            return diagonalise(d, e, epsilon, Follower::new(self, Some(q)));
        }
        let half = middle(d.len());
        let coupling = e[half - 1];
        d[half - 1..=half].iter_mut().for_each(|x| *x -= coupling.abs());
        let converged =
            self.divide(&mut d[..half], &mut e[..half - 1], epsilon, q.block(0..half, 0..half))
                & self.divide(&mut d[half..], &mut e[half..], epsilon, q.from(half, half));
        self.merge(d, q, half, coupling);
        converged
    }

    fn merge(self, d: &mut [f64], q: View, half: usize, coupling: f64) {
        let (order, rho) = (d.len(), 2.0 * coupling.abs());
        let weight = |at: usize| {
            if at < half { q.get(half - 1, at).re } else { coupling.signum() * q.get(half, at).re }
        };
        let mut z: Vec<_> =
            (0..order).map(|at| weight(at) * std::f64::consts::FRAC_1_SQRT_2).collect();
        let mut supports: Vec<_> =
            (0..order).map(|at| if at < half { Support::Top } else { Support::Bottom }).collect();
        let (kept, deflated) = self.deflate(d, &mut z, rho, q, &mut supports);
        let of_kept = |values: &[f64]| kept.iter().map(|&at| values[at]).collect();
        let secular = Secular { poles: of_kept(d), z: of_kept(&z), rho };
        let cpu = self.at_most(kept.len() / 64);
        let roots = cpu.map(kept.len(), |index| secular.root(index));
        let weights = cpu.map(kept.len(), |index| secular.weight(index, &roots));

        // Sorting the old vectors by their support leaves a block of zeros out of each half of the product.
        let mut grouped: Vec<_> = (0..kept.len()).collect();
        grouped.sort_by_key(|&index| supports[kept[index]]);
        let mixing = self.temporary(Element::F64, [kept.len(); 2]);
        let (mixing, [old, new]) =
            (*mixing, [(); 2].map(|()| self.temporary(Element::F64, q.shape())));
        cpu.each(kept.len(), &|index| {
            let mut vector: Vec<_> = grouped
                .iter()
                .map(|&at| weights[at] / roots[index].gap_to(secular.poles[at]))
                .collect();
            let vector = View::of(&mut vector);
            Self::SERIAL.combine(
                Self::SERIAL.norm(vector).recip().into(),
                vector,
                ZERO,
                mixing.column(index),
            );
        });
        let columns = grouped.iter().map(|&index| kept[index]).chain(deflated.iter().copied());
        columns.enumerate().for_each(|(to, from)| self.copy(q.column(from), old.column(to)));
        let before = |support| grouped.partition_point(|&index| supports[kept[index]] < support);
        for (rows, used) in [
            (0..half, 0..before(Support::Bottom)),
            (half..order, before(Support::Both)..kept.len()),
        ] {
            self.multiply(
                ONE,
                old.block(rows.clone(), used.clone()),
                mixing.rows(used),
                ZERO,
                new.block(rows, 0..kept.len()),
            );
        }
        let values: Vec<_> = roots
            .iter()
            .map(|root| root.origin + root.offset)
            .chain(deflated.iter().map(|&at| d[at]))
            .collect();
        for (to, from) in ascending(&values).into_iter().enumerate() {
            d[to] = values[from];
            self.copy(
                if from < kept.len() { new.column(from) } else { old.column(from) },
                q.column(to),
            );
        }
    }

    /// Parts the eigenpairs of the halves into those that the coupling changes, ascending, and the others. Of two
    /// nearly equal values, a rotation takes all the weight from one.
    fn deflate(
        self,
        d: &mut [f64],
        z: &mut [f64],
        rho: f64,
        q: View,
        supports: &mut [Support],
    ) -> (Vec<usize>, Vec<usize>) {
        let tolerance = 4.0 * f64::EPSILON * d.iter().fold(rho, |largest, x| largest.max(x.abs()));
        let (mut kept, mut deflated) = (Vec::<usize>::new(), Vec::new());
        for next in ascending(d) {
            if rho * z[next].abs() <= tolerance.max(f64::EPSILON.powi(3)) {
                deflated.push(next);
                continue;
            }
            if let Some(&last) = kept.last() {
                let length = z[last].hypot(z[next]);
                let (c, s, gap) = (z[next] / length, -z[last] / length, d[next] - d[last]);
                if (gap * c * s).abs() <= tolerance.max(f64::EPSILON.powi(3)) {
                    self.rotate(givens_matrix(c, s.into()), q.column(last), q.column(next));
                    (d[last], d[next], z[next]) =
                        (d[last] + gap * s * s, d[next] - gap * s * s, length);
                    if supports[last] != supports[next] {
                        supports[next] = Support::Both;
                    }
                    deflated.extend(kept.pop());
                }
            }
            kept.push(next);
        }
        (kept, deflated)
    }
}

impl Secular {
    /// The sum of `z² / gap` over some poles, and its derivative.
    fn terms(&self, poles: std::ops::Range<usize>, root: Root) -> (f64, f64) {
        self.poles[poles.clone()].iter().zip(&self.z[poles]).fold(
            (0.0, 0.0),
            |(sum, slope), (&pole, z)| {
                let ratio = z / root.gap_to(pole);
                (sum + z * ratio, slope + ratio * ratio)
            },
        )
    }

    /// Eigenvalue number `index`, by interpolation with the two nearest poles, within a shrinking bracket.
    fn root(&self, index: usize) -> Root {
        let (count, poles) = (self.poles.len(), &self.poles);
        if count == 1 {
            return Root { origin: poles[0], offset: self.rho * self.z[0] * self.z[0] };
        }
        let (is_last, split) = (index + 1 == count, (index + 1).min(count - 1));
        let width = if is_last { 2.0 * self.rho } else { poles[index + 1] - poles[index] };
        let (mut root, mut bracket) =
            (Root { origin: poles[index], offset: 0.5 * width }, [0.0, width]);
        for step in 0..MOST_STEPS {
            let [(below, below_slope), (above, above_slope)] =
                [0..split, split..count].map(|poles| self.terms(poles, root));
            let (value, slope) = (self.rho.recip() + below + above, below_slope + above_slope);
            if step == 0 && !is_last && value < 0.0 {
                (root, bracket) =
                    (Root { origin: poles[index + 1], offset: -0.5 * width }, [-width, 0.0]);
            }
            let noise =
                self.rho.recip() + 2.0 * (below.abs() + above.abs()) + root.offset.abs() * slope;
            if value.abs() <= f64::EPSILON * noise {
                break;
            }
            bracket[usize::from(value > 0.0)] = root.offset;
            let [left, right] = [split - 1, split].map(|pole| root.gap_to(poles[pole]));
            let (a, b) = ((left + right) * value - left * right * slope, left * right * value);
            let c = value - left * below_slope - right * above_slope;
            let radical = (a * a - 4.0 * b * c).abs().sqrt() * if is_last { 1.0 } else { -1.0 };
            let guess = root.offset
                + if a * radical >= 0.0 {
                    (a + radical) / (2.0 * c)
                } else {
                    2.0 * b / (a - radical)
                };
            let is_inside = |offset: f64| bracket[0] < offset && offset < bracket[1];
            match [guess, 0.5 * (bracket[0] + bracket[1])]
                .into_iter()
                .find(|&offset| is_inside(offset))
            {
                Some(offset) if guess != root.offset => root.offset = offset,
                _ => break,
            }
        }
        root
    }

    /// The element of `z`, up to a common factor, for which `roots` are the exact eigenvalues.
    fn weight(&self, index: usize, roots: &[Root]) -> f64 {
        let own = self.poles[index];
        let factors = roots.iter().zip(&self.poles).enumerate();
        let product: f64 = factors
            .map(|(at, (root, pole))| root.gap_to(own) / if at == index { 1.0 } else { own - pole })
            .product();
        product.abs().sqrt().copysign(self.z[index])
    }
}
