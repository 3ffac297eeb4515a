//! Eigenproblems so small that launching a kernel for a step would take longer than the step. They are solved on the
//! stack, in double precision, with the same reflectors and the same iteration as larger ones.

use num_complex::ComplexFloat;

use super::iterate::{Follow, diagonalise, normalise, power_of_two_near};
use crate::{Number, Operand, Triangle, View};

/// Up to this order it is the faster way in every type.
const MOST_TINY: usize = 8;
/// A column whose squares sum to less is nothing beside a largest element of one.
const LEAST_SQUARES: f64 = 1e-200;

/// `f64` or its complex type.
trait Scalar: ComplexFloat<Real = f64> + From<f64> + Into<Number> {
    fn of(number: Number) -> Self;
    fn times(self, factor: f64) -> Self;

    fn square(self) -> f64 {
        (self * self.conj()).re()
    }
}

impl Scalar for f64 {
    fn of(number: Number) -> Self {
        number.re
    }

    fn times(self, factor: f64) -> Self {
        self * factor
    }
}

impl Scalar for Number {
    fn of(number: Number) -> Self {
        number
    }

    fn times(self, factor: f64) -> Self {
        self * factor
    }
}

/// A matrix, by columns.
type Columns<T, const N: usize> = [[T; N]; N];

/// As `Cpu::eigen`, or `None`, with nothing written, if `a` is not tiny or holds a NaN or an infinity.
pub(super) fn eigen_if_tiny(a: &Operand, values: View, vectors: Option<View>) -> Option<usize> {
    assert!(a.shape() == [values.rows; 2], "shapes differ");
    let lower = if a.stored() == Triangle::Upper { a.view.adjoint() } else { a.view };
    let solve = match (lower.element.is_complex(), lower.rows) {
        (false, 1..=4) => solve::<f64, 4>,
        (false, 5..=MOST_TINY) => solve::<f64, MOST_TINY>,
        (true, 1..=4) => solve::<Number, 4>,
        (true, 5..=MOST_TINY) => solve::<Number, MOST_TINY>,
        _ => return None,
    };
    solve(lower, values, vectors)
}

/// The arrays have room for order `N`, and zeros beyond the matrix.
fn solve<T: Scalar, const N: usize>(
    lower: View,
    values: View,
    vectors: Option<View>,
) -> Option<usize> {
    let order = lower.rows.min(N);
    let (mut a, first_scale) = normalised::<T, N>(lower)?;
    let (mut d, mut e, mut taus) = ([0.0; N], [0.0; N], [T::zero(); N]);
    for at in 0..order - 1 {
        d[at] = a[at][at].re();
        (e[at], taus[at]) = reduce_column(&mut a[..order], at);
    }
    d[order - 1] = a[order - 1][order - 1].re();
    let (d, e) = (&mut d[..order], &mut e[..order - 1]);
    let scale = normalise(d, e);
    let follower =
        vectors.map(|result| Vectors { columns: product_of(&a, &taus[..order - 1]), result });
    let converged = diagonalise(d, e, lower.element.epsilon(), follower);
    d.iter().enumerate().for_each(|(at, value)| values.set(at, 0, value * scale * first_scale));
    Some(if converged { 0 } else { order })
}

/// The whole Hermitian matrix over a power of two near its largest element, and that power.
fn normalised<T: Scalar, const N: usize>(lower: View) -> Option<(Columns<T, N>, f64)> {
    let (mut a, mut largest) = ([[T::zero(); N]; N], 0_f64);
    let triangle = || (0..lower.rows).flat_map(|row| (0..=row).map(move |column| (row, column)));
    let mut is_finite = true;
    triangle().for_each(|(row, column)| {
        let entry = lower.get(row, column);
        let entry = T::of(if row == column { entry.re.into() } else { entry });
        is_finite &= entry.is_finite();
        largest = largest.max(entry.re().abs().max(entry.im().abs()));
        a[column][row] = entry;
    });
    let scale = power_of_two_near(largest);
    triangle().for_each(|(row, column)| {
        let entry = a[column][row].times(scale.recip());
        (a[row][column], a[column][row]) = (entry.conj(), entry);
    });
    is_finite.then_some((a, scale))
}

/// Turns column `at` into its reflector's vector, and reflects the later columns from both sides. Returns what is left
/// beside the diagonal, and the reflector's tau.
fn reduce_column<T: Scalar, const N: usize>(a: &mut [[T; N]], at: usize) -> (f64, T) {
    let (head, below) = (a[at][at + 1], at + 2..a.len());
    let rest: f64 = a[at][below.clone()].iter().map(|x| x.square()).sum();
    let squares = head.square() + rest;
    if squares < LEAST_SQUARES || rest == 0.0 && head.im() == 0.0 {
        return (head.re(), T::zero());
    }
    let beta = -squares.sqrt().copysign(head.re());
    let gap = head - beta.into();
    let (tau, inverse) = (gap.times(-beta.recip()), gap.conj().times(gap.square().recip()));
    let v: [T; N] = std::array::from_fn(|row| match row {
        _ if row <= at => T::zero(),
        _ if row == at + 1 => T::one(),
        _ => a[at][row] * inverse,
    });
    let later = at + 1..a.len();
    let w = later.clone().fold([T::zero(); N], |w, column| added(w, tau * v[column], &a[column]));
    let w = added(w, (tau * dot(&w, &v)).times(-0.5), &v);
    for column in later {
        a[column] = added(added(a[column], -w[column].conj(), &v), -v[column].conj(), &w);
    }
    a[at] = v;
    (beta, tau)
}

/// The product of the reflectors whose vectors are the first columns of `a`.
fn product_of<T: Scalar, const N: usize>(a: &Columns<T, N>, taus: &[T]) -> Columns<T, N> {
    let mut q = [[T::zero(); N]; N];
    (0..N).for_each(|at| q[at][at] = T::one());
    for (at, &tau) in taus.iter().enumerate().rev().filter(|(_, tau)| !tau.is_zero()) {
        for column in &mut q[at + 1..=taus.len()] {
            *column = added(*column, -tau * dot(&a[at], column), &a[at]);
        }
    }
    q
}

/// `xᴴ y`
#[inline(always)]
fn dot<T: Scalar, const N: usize>(x: &[T; N], y: &[T; N]) -> T {
    (1..N).fold(x[0].conj() * y[0], |sum, row| sum + x[row].conj() * y[row])
}

/// `y + factor x`
#[inline(always)]
fn added<T: Scalar, const N: usize>(y: [T; N], factor: T, x: &[T; N]) -> [T; N] {
    std::array::from_fn(|row| y[row] + factor * x[row])
}

/// Columns that take each rotation at once, while the iteration waits for its next root.
struct Vectors<T, const N: usize> {
    columns: Columns<T, N>,
    result: View,
}

impl<T: Scalar, const N: usize> Follow for Vectors<T, N> {
    #[inline(always)]
    fn rotate(&mut self, [first, second]: [usize; 2], (cosine, sine): (f64, f64)) {
        let (x, y) = (self.columns[first], self.columns[second]);
        self.columns[first] = std::array::from_fn(|row| x[row].times(cosine) + y[row].times(sine));
        self.columns[second] = std::array::from_fn(|row| y[row].times(cosine) - x[row].times(sine));
    }

    fn finish_ascending(self, values: &[f64]) {
        for (from, (column, value)) in self.columns.iter().zip(values).enumerate() {
            let is_before =
                |&(at, other): &(usize, &f64)| other.total_cmp(value).then(at.cmp(&from)).is_lt();
            let to = values.iter().enumerate().filter(is_before).count();
            (0..values.len()).for_each(|row| self.result.set(row, to, column[row]));
        }
    }
}
