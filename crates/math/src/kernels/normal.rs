//! Normal numbers from uniform ones, and the logarithm that they and the other laws take.

use std::f64::consts::{LN_2, TAU};

use seamweld_kernel::DType;

use super::{Beside, Lanes, build, provided};

/// Two independent normal numbers from two uniform ones. The angle is in turns, so reducing it is exact, and within
/// an eighth of a turn a few of Taylor's terms reach the last place.
pub fn box_muller(first: Lanes, second: Lanes) -> [Lanes; 2] {
    let (radius, terms) =
        (log_times(first, -2.0).sqrt(), if first.dtype == DType::F32 { 5 } else { 9 });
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

/// The normal quantile over `2u - 1`, for `v = 4u(1 - u)` down to `exp(-6.25)`, as a numerator and a denominator in
/// `v`. They are minimax fits of the relative error, good to 1.3e-7 for `f32` and 1e-12 for `f64`.
#[rustfmt::skip]
const CENTRES: [[&[f64]; 2]; 2] = [
    [
        &[1.64906933e-9, 3.35053665e-6, 0.000994657809, 0.0671184162, 1.1618974, 5.0761002, 4.6656043, 0.433101033],
        &[4.0502361e-10, 9.74898191e-7, 0.000334242506, 0.0263894643, 0.554342143, 3.15110992, 4.36755144, 1.0],
    ],
    [
        &[1.60701192730667e-17, 1.17614731301415e-13, 1.66975837077161e-10, 7.63106275686022e-8,
          1.36527075834344e-5, 0.00104980735889091, 0.0362809981296701, 0.571750513572929, 4.06364630489417,
          12.5007157120396, 15.2100421259232, 6.00656191701463, 0.42478497180203, -0.00723352967750454],
        &[3.71690749355326e-18, 3.10557538297945e-14, 4.8463810656941e-11, 2.41292727027044e-8, 4.704357661692e-6,
          0.000396449361665034, 0.015172985352382, 0.269011280430095, 2.20168624372289, 8.07976024753645,
          12.4330398833067, 6.96492307723667, 1.0],
    ],
];

/// The same beyond, as a polynomial in the root of `-ln v` from 2.5 to 6.5, which is mapped to -1..1. They are
/// least-squares fits of the relative error on Chebyshev nodes, good to 2e-7 for `f32` and 2e-12 for `f64`.
#[rustfmt::skip]
const TAILS: [&[f64]; 2] = [
    &[6.14441001, 2.85736842, 0.00183733939, -0.00482946609, 0.00349399414, -0.00215045275, 0.000523291831,
      0.000286547875, 0.00112956463, -0.00199091294, 0.00081591677],
    &[6.14440976640131, 2.85736982186525, 0.00185229540489631, -0.00486765719762703, 0.00334748059470213,
      -0.00185620055400576, 0.00100489561243636, -0.000653261397432649, 0.000588124222873622,
      -0.000649415621975265, 0.000733127214068988, -0.000680039362571275, 0.000383075451091089,
      -0.000122838525597951, 0.000115625486175005, 1.92100235032414e-05, -0.00031354018685283,
      0.000220609629067196, 9.4066242779453e-05, -0.000112684894084818, -5.00858984265599e-06,
      1.67494219279556e-05],
];

/// `v`, and what [`CENTRES`] give for it. This is the part of [`quantiles`] that has no branch.
pub fn centre(u: Lanes) -> [Lanes; 2] {
    let v = u * (-4.0).beside(u).mul_add(u, 4.0);
    let [numerator, denominator] = CENTRES[u.dtype.bytes() / 8].map(|terms| polynomial(v, terms));
    [v, numerator / denominator]
}

/// The normal quantiles of numbers between 0 and 1. One in a thousand is in a tail.
pub fn quantiles(uniforms: [Lanes; 4]) -> [Lanes; 4] {
    uniforms.map(|u| {
        let [v, ratio] = centre(u);
        let is_tail = v.less((-6.25_f64).exp());
        let ratio = provided(is_tail.any(), &[ratio], || {
            let root = log_times(v, -1.0).sqrt();
            let tail = polynomial(root.mul_add(0.5, -2.25), TAILS[u.dtype.bytes() / 8]);
            vec![is_tail.select(tail, ratio)]
        });
        ratio[0] * u.mul_add(2.0, -1.0)
    })
}

/// `factor ln x` for a positive, normal, finite number. That of an `f32` needs no division: the polynomial is a
/// least-squares fit of `ln(1 + f) / f`, good to 4e-8.
pub fn log_times(x: Lanes, factor: f64) -> Lanes {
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
    if x.dtype == DType::F64 {
        return x.like(build(|builder| builder.log_of_normal(x.dtype, x.vector))) * factor;
    }
    let exponent = (x.signed() - i64::from(std::f32::consts::FRAC_1_SQRT_2.to_bits())) & !0x7f_ffff;
    let fraction = (x.signed() - exponent).read_as(DType::F32) - 1.0;
    let whole = exponent.cast(DType::F32) * (factor * LN_2 / f64::from(1 << 23));
    polynomial(fraction, &RATIO.map(|term| factor * term)).mul_add(fraction, whole)
}

pub fn log(x: Lanes) -> Lanes {
    log_times(x, 1.0)
}

/// Horner's rule, from the constant term up.
pub fn polynomial(x: Lanes, coefficients: &[f64]) -> Lanes {
    let (highest, rest) = coefficients.split_last().expect("a polynomial has a term");
    rest.iter().rev().fold(highest.beside(x), |sum, &coefficient| sum.mul_add(x, coefficient))
}

/// With the constant first, a processor needs no test for NaN.
pub fn at_least(x: Lanes, bound: f64) -> Lanes {
    bound.beside(x).max(x)
}

pub fn at_most(x: Lanes, bound: f64) -> Lanes {
    bound.beside(x).min(x)
}
