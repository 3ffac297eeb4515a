//! From the values and vectors of two halves to those of the whole.

use super::iterate::ascending;
use super::secular::{Root, Secular};
use crate::cpu::{Cpu, Temporary};
use crate::element::{ONE, ZERO};
use crate::engine::Engine;
use crate::rotation::givens_matrix;
use crate::{Element, View};

/// In the basis of the halves' vectors, the whole is `diag(d) + rho z zᵀ`. For singular values it is `diag(d)`, with
/// `z` in the place of the row before `half`, whose value is zero.
pub(super) struct Halves {
    pub half: usize,
    pub z: Vec<f64>,
    pub rho: f64,
    pub are_singular: bool,
    pub left: Option<View>,
    /// The eigenvectors, or the right singular vectors.
    pub right: View,
}

/// Which rows of a vector of the two halves are not zero.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Support {
    Top,
    Both,
    Bottom,
}

/// The columns of the halves' vectors.
struct Parted {
    /// Those that the coupling changes, by ascending value.
    kept: Vec<usize>,
    deflated: Vec<usize>,
    supports: Vec<Support>,
}

impl Cpu {
    /// Leaves the values ascending.
    pub(super) fn merge(self, d: &mut [f64], mut halves: Halves) {
        let Parted { kept, deflated, supports } = self.deflate(d, &mut halves);
        let Halves { half, rho, are_singular: are_squared, .. } = halves;
        let mut secular =
            Secular { poles: select(d, &kept), z: select(&halves.z, &kept), rho, are_squared };
        let cpu = self.at_most(kept.len() / 64);
        let roots = cpu.map(kept.len(), |index| secular.root(index));
        secular.fit(&roots);
        let values: Vec<_> =
            roots.iter().map(|&root| secular.value(root)).chain(select(d, &deflated)).collect();
        let order = ascending(&values);
        d.copy_from_slice(&select(&values, &order));

        // Sorting the old vectors by their support leaves a block of zeros out of each half of the product.
        let mut grouped: Vec<_> = (0..kept.len()).collect();
        grouped.sort_by_key(|&index| supports[kept[index]]);
        (secular.poles, secular.z) =
            (select(&secular.poles, &grouped), select(&secular.z, &grouped));
        let sources = [select(&kept, &grouped), deflated].concat();
        let before = |support| sources[..kept.len()].partition_point(|&at| supports[at] < support);
        let mix = |q: View, mixing: Temporary| {
            let [old, new] = [(); 2].map(|()| self.temporary(q.element, q.shape()));
            sources
                .iter()
                .enumerate()
                .for_each(|(to, &from)| self.copy(q.column(from), old.column(to)));
            for (rows, used) in [
                (0..half, 0..before(Support::Bottom)),
                (half..q.rows, before(Support::Both)..kept.len()),
            ] {
                let (old, new) =
                    (old.block(rows.clone(), used.clone()), new.block(rows, 0..kept.len()));
                self.multiply(ONE, old, mixing.rows(used), ZERO, new);
            }
            for (to, &from) in order.iter().enumerate() {
                self.copy(if from < kept.len() { &new } else { &old }.column(from), q.column(to));
            }
        };
        mix(halves.right, cpu.mixing(&secular, &roots, halves.right.element, None));
        if let Some(left) = halves.left {
            // A left vector is the matrix times the right one, and `z` times that is -1 by the secular equation.
            secular.z.iter_mut().zip(&secular.poles).for_each(|(z, pole)| *z *= pole);
            let coupling_row = sources.iter().position(|&at| at == half - 1);
            mix(left, cpu.mixing(&secular, &roots, left.element, coupling_row));
        }
    }

    /// The unit vectors of `roots`, which have -1 in `coupling_row` before they are scaled.
    fn mixing(
        self,
        secular: &Secular,
        roots: &[Root],
        element: Element,
        coupling_row: Option<usize>,
    ) -> Temporary {
        let mixing = self.temporary(element, [roots.len(); 2]);
        let columns = *mixing;
        self.split(roots.len(), 1, |range| {
            let vector = self.temporary(Element::F64, [roots.len(), 1]);
            for index in range {
                secular.vector(roots[index], *vector);
                coupling_row.inspect(|&row| vector.set(row, 0, -ONE));
                let scale = Self::SERIAL.norm(*vector).recip();
                Self::SERIAL.combine(scale.into(), *vector, ZERO, columns.column(index));
            }
        });
        mixing
    }

    /// Sets aside the vectors that have no weight to speak of. Of two nearly equal values, a rotation takes all the
    /// weight from one.
    fn deflate(self, d: &mut [f64], halves: &mut Halves) -> Parted {
        let Halves { half, ref mut z, rho, are_singular, left, right } = *halves;
        let coupling = rho * z.iter().map(|z| z * z).sum::<f64>().sqrt();
        let largest = d.iter().fold(coupling, |largest, x| largest.max(x.abs()));
        let tolerance = (2.0 * right.element.epsilon() * largest).max(f64::EPSILON.powi(3));
        let support = |at| if at < half { Support::Top } else { Support::Bottom };
        let (mut kept, mut deflated, mut supports) =
            (Vec::new(), Vec::new(), (0..d.len()).map(support).collect::<Vec<_>>());
        // The coupling row's own pole is always kept, so it needs some weight, and the others some distance from it.
        let pinned = are_singular.then_some(half - 1);
        if let Some(row) = pinned {
            d.iter_mut().for_each(|value| *value = value.max(0.25 * tolerance));
            (d[row], z[row]) = (0.0, z[row].abs().max(0.25 * tolerance).copysign(z[row]));
            supports[row] = Support::Both;
        }
        for next in ascending(d) {
            if rho * z[next].abs() <= tolerance && Some(next) != pinned {
                deflated.push(next);
                continue;
            }
            if let Some(last) = kept.last().copied().filter(|&last| Some(last) != pinned) {
                let length = (z[last] * z[last] + z[next] * z[next]).sqrt();
                let (c, s, gap) = (z[next] / length, -z[last] / length, d[next] - d[last]);
                if (gap * c * s).abs() <= tolerance {
                    for q in left.into_iter().chain([right]) {
                        self.rotate(givens_matrix(c, s.into()), q.column(last), q.column(next));
                    }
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
        Parted { kept, deflated, supports }
    }
}

fn select<T: Copy>(all: &[T], positions: &[usize]) -> Vec<T> {
    positions.iter().map(|&at| all[at]).collect()
}
