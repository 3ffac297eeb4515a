//! `exp(x) = 2^n exp(r)`, with `n` an integer and `|r| <= ln(2) / 2`.

use std::f64::consts::LOG2_E;

use super::{LN_2, Table, polynomial, rounder};
use crate::builder::Term;
use crate::ir::LaneOp;

/// `(exp(r) - 1) / r`.
const EXP: Table = Table(
    &[0.9999997, 0.49999145, 0.16667648, 0.04189853, 0.008289836],
    &[
        1.0,
        0.5000000000000011,
        0.16666666666666424,
        0.04166666666652666,
        0.00833333333348735,
        0.0013888888944483101,
        0.00019841269522306856,
        2.4801492254796758e-5,
        2.7557571938740944e-6,
        2.763054098863032e-7,
        2.5004771259294283e-8,
    ],
);

/// `(exp(r) - 1 - r) / r^2`.
const EXP_M1: Table = Table(
    &[0.49999997, 0.16666543, 0.041667495, 0.008366552, 0.0013865292],
    &[
        0.5,
        0.16666666666666677,
        0.041666666666666616,
        0.008333333333321443,
        0.0013888888888918772,
        0.00019841269886571082,
        2.4801587247729484e-5,
        2.755724377524818e-6,
        2.755734423243486e-7,
        2.5109186468783135e-8,
        2.0892133446563242e-9,
    ],
);

/// Within 3 ULP; in a coarse kernel, `3 + 1.5 |x|`.
pub(crate) fn exp(x: Term<'_>) -> Term<'_> {
    if x.is_coarse() { (x * LOG2_E).exp2() } else { signed_exp(1.0, clamp(x)) }
}

/// Within 2.5 ULP.
pub(crate) fn exp_m1(x: Term<'_>) -> Term<'_> {
    let (n, r) = reduce(1.0, x.max(-50.0).min(overflowing(x)));
    let small = (r * r).mul_add(polynomial(r, EXP_M1.of(x)), r);
    // Half of 2^n, because 2^n itself can overflow where the result does not.
    let half_scale = x.like(0.5).apply(LaneOp::Scale, n);
    let half = small.mul_add(half_scale, half_scale - 0.5);
    (half + half).except(x.abs().less(1e-17), x)
}

/// `exp(high + low)`, where `low` is no more than a few rounding errors of `high`.
pub(super) fn exp_of_sum<'a>(high: Term<'a>, low: Term<'a>) -> Term<'a> {
    let clamped = clamp(high);
    let (n, r) = reduce(1.0, clamped);
    expand(1.0, n, r + clamped.equal(high).select(low, 0))
}

/// `exp(sign * x)` for an exponent that has been clamped. The sign costs no instruction.
pub(super) fn signed_exp(sign: f64, x: Term<'_>) -> Term<'_> {
    let (n, r) = reduce(sign, x);
    expand(sign, n, r)
}

/// An argument just past the last one whose exponential is finite.
pub(super) fn overflowing(x: Term) -> f64 {
    x.by_width(88.8, 709.9)
}

/// The lower bound is far enough out to round straight to zero: denormals are slow on some CPUs.
fn clamp(x: Term<'_>) -> Term<'_> {
    x.max(x.by_width(-150.0, -1000.0)).min(overflowing(x))
}

/// `n` and `r` such that `sign * x = n ln(2) + sign * r`.
fn reduce(sign: f64, x: Term<'_>) -> (Term<'_>, Term<'_>) {
    let n = x.like(rounder(x)).add_product(x, sign * LOG2_E) - rounder(x);
    let [high, low] = [0, 1].map(|part| -sign * LN_2.of(x)[part]);
    (n, n.mul_add(high, x).add_product(n, low))
}

fn expand<'a>(sign: f64, n: Term<'a>, r: Term<'a>) -> Term<'a> {
    let table = EXP.of(r);
    let mut coefficients = [1.0; 16];
    for (degree, coefficient) in (1..).zip(table) {
        coefficients[degree] = coefficient * sign.powi(degree as i32);
    }
    polynomial(r, &coefficients[..=table.len()]).apply(LaneOp::Scale, n)
}
