//! From a generator's outputs to the values of a distribution.
//!
//! Each value takes one output, or two values share two. A method that rejects candidates draws them from a private
//! Philox stream, whose key is two outputs; so it too takes a fixed number from the generator.

use std::f64::consts::{LN_2, TAU};

use seamweld_kernel::{DType, Unary};

use super::stream::philox;
use super::{Beside, Int, Lanes, fold, provided};
use crate::Element;
use crate::random::Algorithm;

/// The chance that so many candidates are all rejected is below 1e-24.
const ATTEMPTS: usize = 40;
/// Poisson's tail beyond so many terms is below 1e-30 for the means that are searched.
const TERMS: usize = 64;

/// A formula, with what its parameters are.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Law {
    Bits,
    /// The highest 32 bits of MCG59.
    HighBits,
    /// The scale and the shift of an output.
    Uniform,
    /// Those, and the bounds.
    ClampedUniform,
    /// The least value, how many there are, and the reciprocals of the outputs and of the private words that each gets.
    Integer,
    /// The mean and the deviation.
    BoxMuller,
    Quantile,
    /// Those, the shift and the scale.
    ExpBoxMuller,
    ExpQuantile,
    /// The shift and the scale.
    Exponential,
    /// Those and the shape.
    Gamma,
    /// Those and both shapes.
    Beta,
    /// The probability.
    Bernoulli,
    /// The logarithm of the probability of a failure.
    Geometric,
    /// The mean, which is below ten.
    SearchedPoisson,
    /// The mean.
    RejectedPoisson,
}

impl Law {
    pub fn makes_pairs(self) -> bool {
        matches!(
            self,
            Self::BoxMuller | Self::ExpBoxMuller | Self::Gamma | Self::Beta | Self::RejectedPoisson
        )
    }

    /// The type that it computes in.
    pub fn dtype(self, element: Element) -> DType {
        match self {
            Self::Bits | Self::HighBits => element.dtype(),
            Self::Gamma | Self::Beta => DType::F64,
            _ if element == Element::F32 => DType::F32,
            _ => DType::F64,
        }
    }

    /// The type of its parameters. A uniform value is scaled in the type that its generator prescribes.
    pub fn parameter_type(self, algorithm: Algorithm, element: Element) -> Element {
        let is_scaled = matches!(self, Self::Uniform | Self::ClampedUniform);
        let is_narrow =
            self.dtype(element).bytes() == 4 && !(is_scaled && algorithm.scales_in_f64());
        if is_narrow { Element::F32 } else { Element::F64 }
    }

    /// The values that four consecutive outputs give. Each word is also part of the key of the value before it, and
    /// the fifth is only that.
    pub fn shape(
        self,
        algorithm: Algorithm,
        element: Element,
        words: [Lanes; 5],
        parameters: &[Lanes; 4],
    ) -> [Lanes; 4] {
        let (dtype, [first, second, third, fourth]) = (self.dtype(element), *parameters);
        let unit = |word: Lanes| {
            let [scale, shift] = algorithm.scaling(0.0, 1.0, Element::F64);
            match algorithm.scales_in_f64() {
                true => (word.signed().cast(DType::F64) * scale).cast(dtype),
                false => word.signed().cast(dtype).mul_add(scale, shift),
            }
        };
        // A uniform number may be 0, or round to 1, and neither has a logarithm or a quantile.
        let is_narrow = dtype == DType::F32;
        let gap = 0.5_f64.powi(if is_narrow {
            25
        } else if algorithm == Algorithm::Mcg59 {
            54
        } else {
            33
        });
        let least = 0.5_f64.powi(if algorithm == Algorithm::Philox4x32x10 && is_narrow {
            25
        } else if algorithm == Algorithm::Mcg59 {
            60
        } else {
            33
        });
        let value = |at: usize| {
            let (u, pair) = (unit(words[at]).max(least), [words[at & !1], words[at | 1]]);
            let normal = || match self.makes_pairs() {
                true => box_muller(unit(pair[0]).max(least), unit(pair[1]))[at % 2],
                false => normal_quantile(u.max(gap).min(1.0 - 2.0 * gap)),
            };
            let private = |purpose: usize| Private {
                key: pair.map(|word| algorithm.high_bits(word)),
                purpose: 2 * purpose + at % 2,
            };
            let scaled = || words[at].signed().cast(first.dtype) * first + second;
            match self {
                Self::Bits => words[at],
                Self::HighBits => algorithm.high_bits(words[at]),
                Self::Uniform => scaled(),
                Self::Integer => {
                    let key = [words[at], words[at + 1]].map(|word| algorithm.high_bits(word));
                    let own = (algorithm.rank(key[0]) * third).unary(Unary::Floor);
                    let is_kept = own.less(second);
                    let value = provided((!is_kept).any(), &[own], || {
                        vec![
                            is_kept
                                .select(own, Private { key, purpose: 0 }.integer(second, fourth)),
                        ]
                    });
                    value[0] + first
                }
                Self::ClampedUniform => scaled().max(third).min(fourth),
                Self::BoxMuller | Self::Quantile => normal().mul_add(second, first),
                Self::ExpBoxMuller | Self::ExpQuantile => {
                    normal().mul_add(second, first).unary(Unary::Exp).mul_add(fourth, third)
                }
                Self::Exponential => first.sub_product(log(u).min(0.0), second),
                Self::Gamma => private(0).log_gamma(third).unary(Unary::Exp).mul_add(second, first),
                Self::Beta => (private(0).log_gamma(third) - private(1).log_gamma(fourth))
                    .unary(Unary::Sigmoid)
                    .mul_add(second, first),
                Self::Bernoulli => (u.less(first) | first.equal(1.0)).select(1.0.beside(u), 0.0),
                Self::Geometric => (log(u) / first).unary(Unary::Floor).min(f64::from(i32::MAX)),
                Self::SearchedPoisson => search_poisson(u, first),
                Self::RejectedPoisson => private(0).poisson(first),
            }
            .cast(element.dtype())
        };
        [0, 1, 2, 3].map(value)
    }
}

impl Algorithm {
    fn high_bits(self, word: Lanes) -> Lanes {
        if self == Self::Mcg59 { word >> 27 } else { word }.cast(DType::U32)
    }

    /// How many values the high bits of an output can have. MCG31m1 never gives zero.
    pub(crate) fn distinct_outputs(self) -> f64 {
        match self.recurrence().filter(|_| self.scales_in_f64()) {
            Some((moduli, _)) => (moduli[0].value() - u64::from(self == Self::Mcg31m1)) as f64,
            None => 2_f64.powi(32),
        }
    }

    /// The place of `high_bits` among those values, plus a half, so that rounding cannot change the whole part of a
    /// quotient. Philox's outputs are in the order of signed integers, as for its uniform floats.
    fn rank(self, high_bits: Lanes) -> Lanes {
        let signed =
            if self == Self::Philox4x32x10 { high_bits } else { high_bits ^ (1_i64 << 31) };
        let least = f64::from(i32::MIN) + f64::from(self == Self::Mcg31m1);
        signed.signed().cast(DType::F64) + (0.5 - least)
    }
}

fn log(x: Lanes) -> Lanes {
    x.unary(Unary::Log)
}

/// Horner's rule, from the constant term up.
fn polynomial(x: Lanes, coefficients: &[f64]) -> Lanes {
    let (highest, rest) = coefficients.split_last().expect("a polynomial has a term");
    rest.iter().rev().fold(highest.beside(x), |sum, &coefficient| sum.mul_add(x, coefficient))
}

/// `-2 ln u` for a normal number up to one, which spares an `f32` the special cases of a general logarithm. The
/// polynomial is a least-squares fit of `ln(1 + f) / f`, good to 4e-8.
fn minus_twice_log(u: Lanes) -> Lanes {
    const RATIO: [f64; 9] = [
        1.0,
        -0.49999999,
        0.33333972,
        -0.250010305,
        0.199606605,
        -0.165868307,
        0.149493299,
        -0.142037743,
        0.085185411,
    ];
    if u.dtype == DType::F64 {
        return (log(u) * -2.0).abs();
    }
    let exponent = (u.signed() - i64::from(std::f32::consts::FRAC_1_SQRT_2.to_bits())) & !0x7f_ffff;
    let fraction = (u.signed() - exponent).read_as(DType::F32) - 1.0;
    let whole = exponent.cast(DType::F32) * (-2.0 * LN_2 / f64::from(1 << 23));
    polynomial(fraction, &RATIO.map(|term| -2.0 * term)).mul_add(fraction, whole)
}

/// Two independent normal numbers from two uniform ones. The angle is in turns, so reducing it is exact, and within
/// an eighth of a turn a few of Taylor's terms reach the last place.
fn box_muller(first: Lanes, second: Lanes) -> [Lanes; 2] {
    let (radius, terms) =
        (minus_twice_log(first).sqrt(), if first.dtype == DType::F32 { 5 } else { 9 });
    let rounder =
        if first.dtype == DType::F32 { 1.5 * 2_f64.powi(23) } else { 1.5 * 2_f64.powi(52) };
    let shifted = second.mul_add(4.0, rounder);
    let (quarters, rest) = (shifted.signed(), second.sub_product(shifted - rounder, 0.25));
    let [sine, cosine] = [1, 0].map(|lowest: i32| {
        let term = |index: i32| {
            (-1_f64).powi(index)
                * (1..=2 * index + lowest).map(|factor| TAU / f64::from(factor)).product::<f64>()
        };
        polynomial(rest * rest, &(0..terms).map(term).collect::<Vec<_>>())
    });
    let (sine, is_even, to_sign) =
        (sine * rest, (quarters & 1).equal(0), 8 * first.dtype.bytes() as i64 - 2);
    [(sine, cosine, quarters), (cosine, sine, quarters + 1)]
        .map(|(even, odd, turns)| (is_even.select(even, odd) * radius) ^ ((turns & 2) << to_sign))
}

/// The normal quantile over `2u - 1`, as polynomials in `w = -ln(4u(1 - u))` below 6.25 and in its root up to 6.5,
/// each mapped to -1..1. They are least-squares fits of the relative error on Chebyshev nodes, good to 2e-7 for
/// `f32` and 2e-12 for `f64`.
#[rustfmt::skip]
const QUANTILES: [[&[f64]; 2]; 2] = [
    [
        &[2.33862072, 1.06135925, -0.0833297608, -0.0319674612, 0.0251921911, -0.00585255113, -0.00182862503,
          0.00175147293, -0.000317319815, -0.000184975067, 8.26752681e-05],
        &[6.14441001, 2.85736842, 0.00183733939, -0.00482946609, 0.00349399414, -0.00215045275, 0.000523291831,
          0.000286547875, 0.00112956463, -0.00199091294, 0.00081591677],
    ],
    [
        &[2.3386207100266, 1.06135924594121, -0.0833290935281647, -0.0319675161681802, 0.0251848268065976,
          -0.00585104592511226, -0.00179844442460369, 0.00174299619662273, -0.000373909323435641,
          -0.000165297576066114, 0.000132042106595504, -2.12782148233743e-05, -1.59211163148107e-05,
          1.01357593597404e-05, -9.6758994441372e-07, -1.56739444493318e-06, 7.66921965157611e-07,
          4.47947459067146e-08, -1.45914085092351e-07, 2.42045001107734e-08, 1.19244282400446e-08,
          -3.04367467400508e-09],
        &[6.14440976640131, 2.85736982186525, 0.00185229540489631, -0.00486765719762703, 0.00334748059470213,
          -0.00185620055400576, 0.00100489561243636, -0.000653261397432649, 0.000588124222873622,
          -0.000649415621975265, 0.000733127214068988, -0.000680039362571275, 0.000383075451091089,
          -0.000122838525597951, 0.000115625486175005, 1.92100235032414e-05, -0.00031354018685283,
          0.000220609629067196, 9.4066242779453e-05, -0.000112684894084818, -5.00858984265599e-06,
          1.67494219279556e-05],
    ],
];

fn normal_quantile(u: Lanes) -> Lanes {
    let ([centre, tail], w) =
        (QUANTILES[u.dtype.bytes() / 8], minus_twice_log(u * 4.0 * (-u + 1.0)) * 0.5);
    let (central, is_tail) = (polynomial(w.mul_add(0.32, -1.0), centre), w.greater(6.25));
    let ratio = provided(is_tail.any(), &[central], || {
        vec![is_tail.select(polynomial(w.sqrt().mul_add(0.5, -2.25), tail), central)]
    });
    ratio[0] * u.mul_add(2.0, -1.0)
}

/// The least count whose cumulative probability reaches `u`.
fn search_poisson(u: Lanes, mean: Lanes) -> Lanes {
    let first = (-mean).unary(Unary::Exp);
    let found =
        fold((1, TERMS), 1, &[0.0.beside(u), first, u.min(1.0 - 1e-12) - first], |index, state| {
            let is_beyond = state[2].greater(0.0);
            provided(is_beyond.any(), &state, || {
                let count = Lanes::splat(DType::I32, index).cast(u.dtype);
                let term = state[1] * mean / count;
                vec![is_beyond.select(count, state[0]), term, state[2] - term]
            })
        });
    found[0]
}

/// The stream of candidates of one value.
struct Private {
    key: [Lanes; 2],
    purpose: usize,
}

impl Private {
    /// The first candidate that is accepted. `propose` takes four uniform numbers, and gives one and its verdict.
    fn first_accepted(&self, propose: impl Fn([Lanes; 4]) -> (Lanes, Lanes)) -> Lanes {
        let (zero, word) = (Lanes::zero(Element::F64), |int: Int| Lanes::splat(DType::U32, int));
        let outcome = fold((0, ATTEMPTS), 1, &[zero, zero], |attempt, state| {
            let is_open = state[1].equal(0.0);
            provided(is_open.any(), &state, || {
                let words =
                    philox([attempt, self.purpose.into(), 0.into(), 0.into()].map(word), self.key);
                let (candidate, is_good) = propose(words.map(|word| {
                    (word.signed().cast(DType::F64) + 0.5).mul_add(0.5_f64.powi(32), 0.5)
                }));
                vec![
                    (is_open & is_good).select(candidate, state[0]),
                    is_good.select(1.0.beside(zero), state[1]),
                ]
            })
        });
        outcome[0]
    }

    /// An integer below `count`. Each gets `1 / scale` words, and the words that are left over are rejected.
    fn integer(&self, count: Lanes, scale: Lanes) -> Lanes {
        self.first_accepted(|uniforms| {
            let candidates = uniforms.map(|u| (u * 2_f64.powi(32) * scale).unary(Unary::Floor));
            let first = |earlier: Lanes, later| earlier.less(count).select(earlier, later);
            let candidate = candidates.into_iter().reduce(first).expect("there are four");
            (candidate, candidate.less(count))
        })
    }

    /// The logarithm of a gamma variate, by Marsaglia and Tsang's method. A shape below one is raised by one, and
    /// made up for by a power of a uniform number.
    fn log_gamma(&self, shape: Lanes) -> Lanes {
        let is_small = shape.less(1.0);
        let (d, power) = (
            is_small.select(shape + 1.0, shape) - 1.0 / 3.0,
            is_small.select(shape.recip().min(1e300), 0.0),
        );
        self.first_accepted(|[first, second, test, boost]| {
            let normal = box_muller(first, second)[0];
            let step = normal * (d * 9.0).sqrt().recip();
            let (log_cube, excess) =
                (step.unary(Unary::Log1p) * 3.0, step * (step * (step + 3.0) + 3.0));
            let bound = (log_cube - excess).mul_add(d, normal * normal * 0.5);
            (
                log(boost).mul_add(power, log_cube + log(d)),
                step.greater(-1.0) & log(test).less(bound),
            )
        })
    }

    /// Hörmann's transformed rejection (1993), for a mean of ten or more.
    fn poisson(&self, mean: Lanes) -> Lanes {
        let b = mean.sqrt().mul_add(2.53, 0.931);
        let (a, hat) = (b.mul_add(0.02483, -0.059), (b - 3.4).recip().mul_add(1.1328, 1.1239));
        self.first_accepted(|[u, v, ..]| {
            let (centred, edge) = (u - 0.5, -(u - 0.5).abs() + 0.5);
            let count = (a * 2.0 / edge + b).mul_add(centred, mean + 0.43).unary(Unary::Floor);
            let density = count.mul_add(log(mean), -mean) - log_factorial(count);
            (count, count.greater(-0.5) & log(v * hat / (a / (edge * edge) + b)).less(density))
        })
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
