//! Methods that reject candidates. They draw those from a private Philox stream.

use std::f64::consts::TAU;

use seamweld_kernel::{DType, Unary};

use super::normal::{at_least, box_muller, log, polynomial};
use super::stream::philox;
use super::{Beside, Int, Lanes, fold, provided};

/// The cube of this is the number of attempts. The chance that so many are all rejected is below 1e-30.
const LEVELS: usize = 4;
/// The fewest with which Philox's authors found it to pass BigCrush, even on counters that only count.
const ROUNDS: i64 = 7;

/// A value, which is accepted if its margin is positive.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub value: Lanes,
    pub margin: Lanes,
}

/// The stream of candidates that two outputs choose.
pub struct Private {
    pub outputs: [Lanes; 2],
    pub purpose: usize,
    /// That of its uniform numbers.
    pub dtype: DType,
    /// Whether the first attempt is made before the loop.
    pub is_first_apart: bool,
}

impl Private {
    /// Four positive numbers. An `f32` may round to one.
    pub fn uniforms(&self, attempt: Int) -> [Lanes; 4] {
        let ([first, second], word) =
            (self.outputs, |int| Lanes::splat(self.outputs[0].dtype, int));
        let counter = [first, word(attempt), second, word(self.purpose.into())];
        let step = 0.5_f64.powi(32);
        philox(ROUNDS, &[counter], [word(0.into()); 2])[0].map(|word| match self.dtype {
            DType::F32 => (word >> 1).signed().cast(DType::F32).mul_add(2.0 * step, step),
            _ => word.signed().cast(DType::F64).mul_add(step, 0.5 + 0.5 * step),
        })
    }

    /// In each of the places that `propose` fills, the first candidate that is accepted.
    pub fn first_accepted<const N: usize>(
        &self,
        propose: &impl Fn([Lanes; 4]) -> [Candidate; N],
    ) -> [Candidate; N] {
        let attempt = |number: Int| {
            let candidates = propose(self.uniforms(number));
            [candidates.map(|own| own.margin), candidates.map(|own| own.value)].concat()
        };
        let is_done = |state: &[Lanes], at: usize| state[at % N].greater(0.0);
        let while_open = |state: &[Lanes], body: &dyn Fn() -> Vec<Lanes>| {
            let are_done = (1..N).fold(is_done(state, 0), |all, at| all & is_done(state, at));
            provided((!are_done).any(), state, body)
        };
        let retry = |number: Int, state: Vec<Lanes>| {
            while_open(&state, &|| {
                let kept = |(at, new)| is_done(&state, at).select(state[at], new);
                attempt(number).into_iter().enumerate().map(kept).collect()
            })
        };
        let start = match self.is_first_apart {
            true => attempt(0.into()),
            false => vec![Lanes::splat(self.dtype, 0.into()); 2 * N],
        };
        // No loop can be left early, so the attempts come in ever longer runs.
        let first_of = |level: Int| level * level * level + usize::from(self.is_first_apart);
        let found = while_open(&start, &|| {
            fold((0, LEVELS), 1, &start, |level, state| {
                while_open(&state, &|| {
                    fold((first_of(level), first_of(level + 1)), 1, &state, retry)
                })
            })
        });
        std::array::from_fn(|at| Candidate { margin: found[at], value: found[N + at] })
    }
}

/// Proposes an integer below `count`. Each gets `1 / scale` words, and the words that are left over are rejected.
pub fn integer(count: Lanes, scale: Lanes) -> impl Fn([Lanes; 4]) -> [Candidate; 1] {
    move |uniforms| {
        let candidates = uniforms.map(|u| (u * 2_f64.powi(32) * scale).unary(Unary::Floor));
        let first = |earlier: Lanes, later| earlier.less(count).select(earlier, later);
        let value = candidates.into_iter().reduce(first).expect("there are four");
        [Candidate { value, margin: count - value }]
    }
}

/// Marsaglia and Tsang's method (2000): `d (1 + s)³` for a normal `s`, where `d` is the shape less a third.
///
/// A shape below one is raised by one, and made up for by `exp(-e / shape)` for an exponential `e`. The margin is such
/// a number: it is what an exponential one has left over a threshold, and so has no memory of the candidate.
#[derive(Clone, Copy)]
pub struct Gamma {
    scale: Lanes,
    deviation: Lanes,
    /// `3d`.
    weight: Lanes,
}

impl Gamma {
    pub fn new(shape: Lanes) -> Self {
        let d = shape.less(1.0).select(shape + 1.0, shape) - 1.0 / 3.0;
        // One candidate in `36d` is rejected. Where that is less than rounding would reject, none is.
        let weight = d.less(1e11).select(d * 3.0, 0.0);
        Self { scale: d, deviation: (d.sqrt() * 3.0).recip(), weight }
    }

    pub fn halved(self) -> Self {
        Self { scale: self.scale * 0.5, ..self }
    }

    /// The factor of `-e`. Those of tiny shapes shrink together, by the `least` of them, to stay finite.
    pub fn power(shape: Lanes, least: Lanes) -> Lanes {
        let one = 1.0.beside(shape);
        let numerator = if shape.dtype == DType::F32 { one } else { one.min(least * 1e300) };
        shape.less(1.0).select(numerator / shape, 0.0)
    }

    pub fn propose(self, [radius, angle, tests @ ..]: [Lanes; 4]) -> [Candidate; 2] {
        let normals = box_muller(radius, angle);
        [0, 1].map(|at| {
            // A root that is not positive becomes one that no test passes.
            let root = at_least(normals[at].mul_add(self.deviation, 1.0), 1e-30);
            let step = root - 1.0;
            let remainder = log(root).sub_product(polynomial(step, &[1.0, -0.5, 1.0 / 3.0]), step);
            let margin = (remainder * self.weight) - log(tests[at]);
            Candidate { value: root * root * (root * self.scale), margin }
        })
    }
}

/// Hörmann's transformed rejection (1993), for a mean of ten or more.
pub fn poisson(mean: Lanes) -> impl Fn([Lanes; 4]) -> [Candidate; 2] {
    let b = mean.sqrt().mul_add(2.53, 0.931);
    let (a, hat) = (b.mul_add(0.02483, -0.059), (b - 3.4).recip().mul_add(1.1328, 1.1239));
    let propose = move |u: Lanes, v: Lanes| {
        let centred = u - 0.5;
        let steepness = (0.5.beside(u) - centred.abs()).recip();
        let count = steepness.mul_add(a * 2.0, b).mul_add(centred, mean + 0.43).unary(Unary::Floor);
        let slope = (steepness * steepness).mul_add(a, b);
        let (stirling, steps) = log_factorial(count);
        let density = count.mul_add(log(mean), -mean) - stirling;
        let margin = density + log(slope * steps / (v * hat));
        Candidate { value: count, margin: count.greater(-0.5).select(margin, 0.0) }
    };
    move |uniforms| [0, 2].map(|at| propose(uniforms[at], uniforms[at + 1]))
}

/// The logarithm of the factorial of `count + 8`, for which three terms of Stirling's series are enough; and the
/// product of its last eight factors.
fn log_factorial(count: Lanes) -> (Lanes, Lanes) {
    let x = count + 9.0;
    let (inverse, shared) = (x.recip(), count * x);
    // Factors from opposite ends differ only in a constant.
    let [a, b, c, d] = [8.0, 14.0, 18.0, 20.0].map(|constant| shared + constant);
    let series = polynomial(inverse * inverse, &[1.0 / 12.0, -1.0 / 360.0, 1.0 / 1260.0]);
    ((x - 0.5).mul_add(log(x), series.mul_add(inverse, 0.5 * TAU.ln()) - x), a * b * (c * d))
}
