//! The distributions, and the checks of their parameters.

use super::Algorithm;
use crate::Element;
use crate::kernels::distribution::Law;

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

impl Distribution {
    /// Its formula and parameters for elements of a type, or the parameter that is wrong and why.
    pub(super) fn law(
        self,
        algorithm: Algorithm,
        element: Element,
    ) -> Result<(Law, [f64; 4]), (&'static str, &'static str)> {
        use Distribution::*;
        let require =
            |holds: bool, name, problem| if holds { Ok(()) } else { Err((name, problem)) };
        let (largest, too_large) = match element {
            Element::F32 => (f32::MAX.into(), "must be finite in f32, the type of `out`"),
            _ => (f64::MAX, "must be finite"),
        };
        let finite =
            |value: f64, name| require(value.abs() <= largest, name, too_large).map(|()| value);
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
                match shape {
                    ..1.0 => Law::SmallGamma,
                    1.0 => Law::Exponential,
                    _ => Law::Gamma,
                },
                [
                    finite(shift, "shift")?,
                    positive(scale, "scale")?,
                    positive(shape, "shape")?,
                    0.0,
                ],
            ),
            Beta { p, q, shift, scale } => {
                let (shift, scale) = (finite(shift, "shift")?, positive(scale, "scale")?);
                match (positive(p, "p")?, positive(q, "q")?) {
                    (_, 1.0) => (Law::Root, [shift, scale, p, 0.0]),
                    (1.0, _) => (Law::MirroredRoot, [shift, scale, q, 0.0]),
                    (1.0.., 1.0..) => (Law::Beta, [shift, scale, p, q]),
                    _ => (Law::SmallBeta, [shift, scale, p, q]),
                }
            }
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
                (Law::Geometric, [(-probability).ln_1p().recip().max(f64::MIN); 4])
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
