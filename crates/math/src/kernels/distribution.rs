//! From a generator's outputs to the values of a distribution.
//!
//! Each value takes one output, or two values share two. A method that rejects candidates draws them from a private
//! Philox stream, whose key is two outputs; so it too takes a fixed number from the generator.

use std::f64::consts::{LN_2, TAU};

use seamweld_kernel::{DType, Unary};

use super::rejection::{Private, log_gamma, poisson};
use super::stream::Share;
use super::{Beside, Lanes, fold, interleave, provided};
use crate::Element;
use crate::random::Algorithm;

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
    /// the fifth is only that. If its thread is alone, what the four do before their first branch is interleaved.
    pub fn shape(
        self,
        algorithm: Algorithm,
        element: Element,
        words: [Lanes; 5],
        parameters: &[Lanes; 4],
        share: &Share,
    ) -> [Lanes; 4] {
        let is_abreast = share.is_alone;
        let (dtype, [first, second, third, fourth]) = (self.dtype(element), *parameters);
        let float = |word: Lanes, dtype: DType| match (word.dtype, dtype) {
            (DType::U64, DType::F64) if !share.converts_wide => algorithm.float_by_bits(word),
            _ => word.signed().cast(dtype),
        };
        let unit = |word: Lanes| {
            let [scale, shift] = algorithm.scaling(0.0, 1.0, Element::F64);
            match algorithm.scales_in_f64() {
                true => (float(word, DType::F64) * scale).cast(dtype),
                false => float(word, dtype).mul_add(scale, shift),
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
        let inside = |u: Lanes| u.max(gap).min(1.0 - 2.0 * gap);
        let private = |at: usize, purpose: usize| Private {
            key: [words[at & !1], words[at | 1]].map(|word| algorithm.high_bits(word)),
            purpose: 2 * purpose + at % 2,
            is_first_apart: is_abreast,
        };
        let begin = |purpose: usize, propose: &dyn Fn([Lanes; 4]) -> (Lanes, Lanes)| {
            interleave(4, |at| private(at, purpose).candidate(0.into(), propose).0)
        };
        match self {
            _ if !is_abreast => {}
            Self::Quantile | Self::ExpQuantile => {
                interleave(4, |at| central_quantile(inside(unit(words[at]).max(least)))[1])
            }
            Self::Gamma => begin(0, &log_gamma(third)),
            Self::Beta => [(0, third), (1, fourth)]
                .into_iter()
                .for_each(|(purpose, shape)| begin(purpose, &log_gamma(shape))),
            Self::RejectedPoisson => begin(0, &poisson(first)),
            _ => {}
        }
        let value = |at: usize| {
            let (u, pair) = (unit(words[at]).max(least), [words[at & !1], words[at | 1]]);
            let normal = || match self.makes_pairs() {
                true => box_muller(unit(pair[0]).max(least), unit(pair[1]))[at % 2],
                false => normal_quantile(inside(u)),
            };
            let gamma = |purpose: usize, shape: Lanes| {
                private(at, purpose).first_accepted(log_gamma(shape))
            };
            let scaled = || float(words[at], first.dtype) * first + second;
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
                            is_kept.select(
                                own,
                                Private { key, purpose: 0, is_first_apart: false }
                                    .integer(second, fourth),
                            ),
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
                Self::Gamma => gamma(0, third).unary(Unary::Exp).mul_add(second, first),
                Self::Beta => (gamma(0, third) - gamma(1, fourth))
                    .unary(Unary::Sigmoid)
                    .mul_add(second, first),
                Self::Bernoulli => (u.less(first) | first.equal(1.0)).select(1.0.beside(u), 0.0),
                Self::Geometric => (log(u) / first).unary(Unary::Floor).min(f64::from(i32::MAX)),
                Self::SearchedPoisson => search_poisson(u, first),
                Self::RejectedPoisson => private(at, 0).first_accepted(poisson(first)),
            }
            .cast(element.dtype())
        };
        [0, 1, 2, 3].map(value)
    }
}

impl Algorithm {
    /// The `f64` nearest to a linear generator's output. Half a word in the low bits of a large float needs no
    /// conversion, and only the last sum is rounded.
    fn float_by_bits(self, word: Lanes) -> Lanes {
        let [low_unit, high_unit] = [52, 84].map(|power| 2_f64.powi(power));
        let within = |half: Lanes, unit: f64| half.read_as(DType::F64) | unit;
        if self != Self::Mcg59 {
            return within(word, low_unit) - low_unit;
        }
        (within(word >> 32, high_unit) - (high_unit + low_unit))
            + within(word & 0xffff_ffff, low_unit)
    }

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

pub fn log(x: Lanes) -> Lanes {
    x.unary(Unary::Log)
}

/// Horner's rule, from the constant term up.
pub fn polynomial(x: Lanes, coefficients: &[f64]) -> Lanes {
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
pub fn box_muller(first: Lanes, second: Lanes) -> [Lanes; 2] {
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

/// `w`, and the first polynomial.
fn central_quantile(u: Lanes) -> [Lanes; 2] {
    let w = minus_twice_log(u * 4.0 * (-u + 1.0)) * 0.5;
    [w, polynomial(w.mul_add(0.32, -1.0), QUANTILES[u.dtype.bytes() / 8][0])]
}

fn normal_quantile(u: Lanes) -> Lanes {
    let ([w, central], tail) = (central_quantile(u), QUANTILES[u.dtype.bytes() / 8][1]);
    let is_tail = w.greater(6.25);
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
