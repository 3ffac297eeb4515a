//! Random numbers. A generator is only a position in a stream: on the native back end, the values depend on neither
//! the device nor the threads, nor on how the draws are cut into calls.

mod generator;

use crate::call::{Argument, Call};
use crate::cpu::code::{Kernels, target};
use crate::kernels::distribution::Law;
use crate::kernels::stream::Stream;
use crate::queue::Request;
use crate::site::Site;
use crate::{Backend, Element, Output, Queue, Result, Routine, Stored, View};

pub use generator::{Algorithm, Generator, Modulus, Position};

/// The values that one launch makes on a CPU, and the most on a GPU.
const CPU_PIECE: usize = 32 << 10;
#[cfg(feature = "cuda")]
const GPU_PIECE: usize = 1 << 31;

/// A distribution and its parameters. The continuous ones fill `f32` or `f64`, and the discrete ones `i32`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Distribution {
    /// From `low` to `high`, which rounding may reach or pass. For `i32`, `high` is left out, and all
    /// the rest are equally likely.
    Uniform {
        low: f64,
        high: f64,
    },
    /// The same, but never outside the bounds.
    UniformAccurate {
        low: f64,
        high: f64,
    },
    /// By Box and Muller's method.
    Gaussian {
        mean: f64,
        deviation: f64,
    },
    /// By the inverse of the distribution function.
    GaussianIcdf {
        mean: f64,
        deviation: f64,
    },
    /// `shift + scale exp(x)`, where `x` is as for `Gaussian`.
    Lognormal {
        mean: f64,
        deviation: f64,
        shift: f64,
        scale: f64,
    },
    LognormalIcdf {
        mean: f64,
        deviation: f64,
        shift: f64,
        scale: f64,
    },
    /// Never below `shift`.
    Exponential {
        shift: f64,
        scale: f64,
    },
    /// Never below `shift`.
    Gamma {
        shape: f64,
        shift: f64,
        scale: f64,
    },
    /// Within `shift` and `shift + scale`.
    Beta {
        p: f64,
        q: f64,
        shift: f64,
        scale: f64,
    },
    /// One with this probability, and else zero.
    Bernoulli {
        probability: f64,
    },
    /// The failures before the first success.
    Geometric {
        probability: f64,
    },
    /// The mean is at most 1e9.
    Poisson {
        mean: f64,
    },
    /// The generator's own outputs: `u32`, or `u64` from MCG59.
    Bits,
    /// `u32` or `u64` in which every bit is uniform. Only from Philox and MCG59.
    UniformBits,
}

/// A request for values, from where a generator stands.
#[derive(Clone, Copy)]
pub struct Draw {
    pub(crate) generator: Generator,
    pub distribution: Distribution,
    law: Law,
    parameters: [f64; 4],
}

impl Distribution {
    /// Its formula and parameters for elements of a type, or the parameter that is wrong and why.
    fn law(
        self,
        algorithm: Algorithm,
        element: Element,
    ) -> Result<(Law, [f64; 4]), (&'static str, &'static str)> {
        use Distribution::*;
        let require =
            |holds: bool, name, problem| if holds { Ok(()) } else { Err((name, problem)) };
        let largest = if element == Element::F32 { f32::MAX.into() } else { f64::MAX };
        let finite = |value: f64, name| {
            require(value.abs() <= largest, name, "must be finite").map(|()| value)
        };
        let positive = |value: f64, name| {
            require(value > 0.0, name, "must be positive").and(finite(value, name))
        };
        let (law, parameters) = match self {
            Uniform { low, high } | UniformAccurate { low, high } => {
                let (is_integer, range) =
                    (element == Element::I32, finite(high, "high")? - finite(low, "low")?);
                require(
                    range > 0.0 && range <= largest,
                    "high",
                    "must be above `low`, by a finite amount",
                )?;
                let holds = |bound: f64| bound.fract() == 0.0 && bound.abs() <= 2_f64.powi(31);
                require(
                    !is_integer || holds(low) && holds(high),
                    "low",
                    "and `high` must be integers of 32 bits",
                )?;
                if is_integer {
                    let share = |outputs: f64| (outputs / range).floor();
                    let shares = [algorithm.distinct_outputs(), 2_f64.powi(32)].map(share);
                    return Ok((Law::Integer, [low, range, shares[0].recip(), shares[1].recip()]));
                }
                let [scale, shift] = algorithm.scaling(low, high, element);
                let is_plain = matches!(self, Uniform { .. });
                (
                    if is_plain { Law::Uniform } else { Law::ClampedUniform },
                    [scale, shift, low, high],
                )
            }
            Gaussian { mean, deviation } | GaussianIcdf { mean, deviation } => {
                let law =
                    if matches!(self, Gaussian { .. }) { Law::BoxMuller } else { Law::Quantile };
                (law, [finite(mean, "mean")?, positive(deviation, "deviation")?, 0.0, 0.0])
            }
            Lognormal { mean, deviation, shift, scale }
            | LognormalIcdf { mean, deviation, shift, scale } => {
                let law = if matches!(self, Lognormal { .. }) {
                    Law::ExpBoxMuller
                } else {
                    Law::ExpQuantile
                };
                (
                    law,
                    [
                        finite(mean, "mean")?,
                        positive(deviation, "deviation")?,
                        finite(shift, "shift")?,
                        positive(scale, "scale")?,
                    ],
                )
            }
            Exponential { shift, scale } => {
                (Law::Exponential, [finite(shift, "shift")?, positive(scale, "scale")?, 0.0, 0.0])
            }
            Gamma { shape, shift, scale } => (
                Law::Gamma,
                [
                    finite(shift, "shift")?,
                    positive(scale, "scale")?,
                    positive(shape, "shape")?,
                    0.0,
                ],
            ),
            Beta { p, q, shift, scale } => (
                Law::Beta,
                [
                    finite(shift, "shift")?,
                    positive(scale, "scale")?,
                    positive(p, "p")?,
                    positive(q, "q")?,
                ],
            ),
            Bernoulli { probability } => {
                require((0.0..=1.0).contains(&probability), "probability", "must be from 0 to 1")?;
                (Law::Bernoulli, [probability; 4])
            }
            Geometric { probability } => {
                require(
                    probability > 0.0 && probability < 1.0,
                    "probability",
                    "must be between 0 and 1",
                )?;
                (Law::Geometric, [(-probability).ln_1p(); 4])
            }
            Poisson { mean } => {
                require(positive(mean, "mean")? <= 1e9, "mean", "must be at most 1e9")?;
                (if mean < 10.0 { Law::SearchedPoisson } else { Law::RejectedPoisson }, [mean; 4])
            }
            Bits => {
                let own = if algorithm == Algorithm::Mcg59 { Element::U64 } else { Element::U32 };
                return require(element == own, "out", "must hold u32, or u64 for MCG59")
                    .map(|()| (Law::Bits, [0.0; 4]));
            }
            UniformBits => {
                require(
                    !algorithm.scales_in_f64(),
                    "generator",
                    "must be Philox or MCG59, whose moduli are powers of two",
                )?;
                return require(element == Element::U32, "out", "must hold u32 or u64")
                    .map(|()| (Law::HighBits, [0.0; 4]));
            }
        };
        match self {
            Bernoulli { .. } | Geometric { .. } | Poisson { .. } => {
                require(element == Element::I32, "out", "must hold i32")
            }
            _ => require(
                matches!(element, Element::F32 | Element::F64),
                "out",
                "must hold f32 or f64",
            ),
        }
        .map(|()| (law, parameters))
    }
}

impl<B: Backend> Queue<B> {
    /// Fills the vector `out` with values of `distribution`, and moves `generator` past them.
    pub fn generate<'a, T: Stored>(
        &self,
        generator: &mut Generator,
        distribution: Distribution,
        out: impl Output<'a, T>,
    ) -> Result<()> {
        self.generate_into(generator, distribution, out.into().argument)
    }

    /// As [`Self::generate`], for elements of any type.
    pub fn generate_into(
        &self,
        generator: &mut Generator,
        distribution: Distribution,
        out: Argument,
    ) -> Result<()> {
        let mut call = Call::new(Routine::Generate, &[out]);
        call.check(self.card())?;
        let out = &mut call.arguments[0].operand.view;
        let is_contiguous = out.has_dense_columns();
        if distribution == Distribution::UniformBits && out.element == Element::U64 && is_contiguous
        {
            *out = View { element: Element::U32, rows: 2 * out.rows, row_step: 1, ..*out };
        }
        let (element, length) = (out.element, out.rows);
        if call.count != 1 || !is_contiguous {
            return call.refuse("out", "must be one contiguous vector");
        }
        let (law, parameters) = distribution
            .law(generator.algorithm(), element)
            .or_else(|(name, problem)| call.refuse(name, problem))?;
        let draw = Draw { generator: *generator, distribution, law, parameters };
        self.dispatch(
            Request { draw: Some(&draw), ..self.request(Routine::Generate, element, length) },
            &call,
        )?;
        generator.pass(length, law.makes_pairs());
        Ok(())
    }
}

impl Draw {
    /// Fills `out` on the native back end.
    pub(crate) fn run(&self, site: &Site, mut out: View) {
        if let Some(pair) =
            self.generator.unfinished_pair().filter(|_| self.law.makes_pairs() && !out.is_empty())
        {
            self.launch(site, pair, 1, out.rows(0..1));
            out = out.from(1, 0);
        }
        let (cpu, size) = match site {
            Site::Cpu(cpu) => (cpu.streaming(16 * out.rows), CPU_PIECE),
            #[cfg(feature = "cuda")]
            Site::Gpu(_) => (crate::cpu::Cpu::SERIAL, GPU_PIECE),
        };
        cpu.each(out.rows.div_ceil(size), &|index| {
            let rows = index * size..out.rows.min((index + 1) * size);
            self.launch(
                site,
                self.generator.position().skipped(rows.start as u128),
                0,
                out.rows(rows),
            );
        });
    }

    /// Fills `out` with the values from `position` on, but for the first `unwanted`.
    fn launch(&self, site: &Site, position: Position, unwanted: usize, out: View) {
        static KERNELS: Kernels<Stream> = Kernels::new();
        let (algorithm, element, word) = (self.generator.algorithm(), out.element, position.word());
        let recipe = Stream {
            algorithm,
            law: self.law,
            element,
            is_odd: self.law.makes_pairs() && word % 2 == 1,
        };
        let (skipped, field) = (
            word - usize::from(recipe.is_odd) + unwanted,
            self.law.parameter_type(algorithm, element),
        );
        let arguments = |stride: usize| {
            let mut arguments = vec![(out.rows + skipped) as i64, skipped as i64];
            position.describe(stride, &mut arguments);
            arguments.extend(self.parameters.map(|parameter| field.bits(parameter.into())[0]));
            arguments
        };
        match site {
            Site::Cpu(_) => {
                let start = out.start.wrapping_sub(skipped * element.bytes());
                // SAFETY: the kernel stores the elements of `out`, and masks those before and after.
                unsafe { KERNELS.run(recipe, [start], &arguments(recipe.lanes(*target()))) };
            }
            #[cfg(feature = "cuda")]
            Site::Gpu(gpu) => gpu.fill_randomly(recipe, out, skipped, &arguments),
        }
    }
}
