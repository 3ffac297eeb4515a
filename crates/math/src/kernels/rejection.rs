//! Methods that reject candidates. They draw those from a private Philox stream.

use std::f64::consts::TAU;

use seamweld_kernel::{DType, Unary};

use super::distribution::{box_muller, log, polynomial};
use super::stream::philox;
use super::{Beside, Int, Lanes, fold, provided};
use crate::Element;

/// The chance that so many candidates are all rejected is below 1e-24.
const ATTEMPTS: usize = 40;

/// The stream of candidates of one value.
pub struct Private {
    pub key: [Lanes; 2],
    pub purpose: usize,
    /// Whether the first candidate is made before the loop.
    pub is_first_apart: bool,
}

impl Private {
    /// `propose` takes four uniform numbers, and gives a candidate and its verdict.
    pub fn candidate(
        &self,
        attempt: Int,
        propose: impl Fn([Lanes; 4]) -> (Lanes, Lanes),
    ) -> (Lanes, Lanes) {
        let counter = [attempt, self.purpose.into(), 0.into(), 0.into()];
        let words = philox(counter.map(|int| Lanes::splat(DType::U32, int)), self.key);
        propose(
            words.map(|word| (word.signed().cast(DType::F64) + 0.5).mul_add(0.5_f64.powi(32), 0.5)),
        )
    }

    /// The first candidate that is accepted.
    pub fn first_accepted(&self, propose: impl Fn([Lanes; 4]) -> (Lanes, Lanes)) -> Lanes {
        let zero = Lanes::zero(Element::F64);
        let attempt = |attempt: Int, state: &[Lanes], is_open: Lanes| {
            let (candidate, is_good) = self.candidate(attempt, &propose);
            vec![
                (is_open & is_good).select(candidate, state[0]),
                is_good.select(1.0.beside(zero), state[1]),
            ]
        };
        let rest = |first: usize, state: &[Lanes]| {
            fold((first, ATTEMPTS), 1, state, |number, state| {
                let is_open = state[1].equal(0.0);
                provided(is_open.any(), &state, || attempt(number, &state, is_open))
            })
        };
        if !self.is_first_apart {
            return rest(0, &[zero, zero])[0];
        }
        let state = attempt(0.into(), &[zero, zero], zero.equal(0.0));
        provided(state[1].equal(0.0).any(), &state, || rest(1, &state))[0]
    }

    /// An integer below `count`. Each gets `1 / scale` words, and the words that are left over are rejected.
    pub fn integer(&self, count: Lanes, scale: Lanes) -> Lanes {
        self.first_accepted(|uniforms| {
            let candidates = uniforms.map(|u| (u * 2_f64.powi(32) * scale).unary(Unary::Floor));
            let first = |earlier: Lanes, later| earlier.less(count).select(earlier, later);
            let candidate = candidates.into_iter().reduce(first).expect("there are four");
            (candidate, candidate.less(count))
        })
    }
}

/// Proposes the logarithm of a gamma variate, by Marsaglia and Tsang's method. A shape below one is raised by one, and
/// made up for by a power of a uniform number.
pub fn log_gamma(shape: Lanes) -> impl Fn([Lanes; 4]) -> (Lanes, Lanes) {
    let is_small = shape.less(1.0);
    let (d, power) = (
        is_small.select(shape + 1.0, shape) - 1.0 / 3.0,
        is_small.select(shape.recip().min(1e300), 0.0),
    );
    move |[first, second, test, boost]| {
        let normal = box_muller(first, second)[0];
        let step = normal * (d * 9.0).sqrt().recip();
        let (log_cube, excess) =
            (step.unary(Unary::Log1p) * 3.0, step * (step * (step + 3.0) + 3.0));
        let bound = (log_cube - excess).mul_add(d, normal * normal * 0.5);
        (log(boost).mul_add(power, log_cube + log(d)), step.greater(-1.0) & log(test).less(bound))
    }
}

/// Hörmann's transformed rejection (1993), for a mean of ten or more.
pub fn poisson(mean: Lanes) -> impl Fn([Lanes; 4]) -> (Lanes, Lanes) {
    let b = mean.sqrt().mul_add(2.53, 0.931);
    let (a, hat) = (b.mul_add(0.02483, -0.059), (b - 3.4).recip().mul_add(1.1328, 1.1239));
    move |[u, v, ..]| {
        let (centred, edge) = (u - 0.5, -(u - 0.5).abs() + 0.5);
        let count = (a * 2.0 / edge + b).mul_add(centred, mean + 0.43).unary(Unary::Floor);
        let density = count.mul_add(log(mean), -mean) - log_factorial(count);
        (count, count.greater(-0.5) & log(v * hat / (a / (edge * edge) + b)).less(density))
    }
}

/// Stirling's series, eight steps further on, where three terms are enough.
fn log_factorial(count: Lanes) -> Lanes {
    let (x, steps) = (
        count + 9.0,
        (2..=8).fold(count + 1.0, |product, step| product * (count + f64::from(step))),
    );
    let series = polynomial((x * x).recip(), &[1.0 / 12.0, -1.0 / 360.0, 1.0 / 1260.0]) / x;
    (x - 0.5).mul_add(log(x), series - x) + 0.5 * TAU.ln() - log(steps)
}
