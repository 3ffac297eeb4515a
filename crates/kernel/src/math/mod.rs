//! The math functions for `F32` and `F64`, written once for every device.
//!
//! Each states a bound on its error, in units in the last place (ULP), for all arguments, denormals
//! included. The bounds are measured against the C library in `F64`, not proved: on samples, and for
//! `F32` exp, sigmoid, tanh and erf on every argument from -128 to -1/128. Special values follow C.
//! Without FMA, `F32` tanh and erf may be off by one more.
//!
//! The coefficients are minimax fits of the relative error of the whole function: Lawson's iteration
//! of weighted least squares on Chebyshev nodes, rounding the lowest coefficients first and fitting
//! the rest again. Tables start at the constant term.

#![forbid(unsafe_code)]

mod exponential;
mod logarithm;
mod philox;
mod product;
mod remainder;
mod saturating;
mod trigonometric;

pub(crate) use exponential::{exp, exp_m1};
pub(crate) use logarithm::{log, log_1p, log_of_normal, pow};
pub(crate) use remainder::remainder;
pub(crate) use saturating::{erf, sigmoid, tanh};
pub(crate) use trigonometric::{atan, cos, sin};

use std::f64::consts;

use crate::builder::Term;
use crate::semantics::power_of_two;

/// Numbers for `F32`, and their counterparts for `F64`.
struct Table(&'static [f64], &'static [f64]);

impl Table {
    fn of(&self, x: Term) -> &'static [f64] {
        x.by_width(self.0, self.1)
    }
}

/// ln 2, and what rounding it to the type leaves over.
const LN_2: Table = Table(&[consts::LN_2, -1.9046542e-9], &[consts::LN_2, 2.3190468138462996e-17]);

/// Horner's rule.
fn polynomial<'a>(x: Term<'a>, coefficients: &[f64]) -> Term<'a> {
    let (&highest, rest) = coefficients.split_last().expect("a polynomial has a term");
    rest.iter()
        .rev()
        .fold(x.like(highest), |sum, &coefficient| x.like(coefficient).add_product(sum, x))
}

/// How many bits of the significand are stored.
fn fraction_bits(x: Term) -> i64 {
    x.by_width(23, 52)
}

fn smallest_normal(x: Term) -> f64 {
    x.by_width(f32::MIN_POSITIVE.into(), f64::MIN_POSITIVE)
}

/// Adding this rounds a small number to an integer, which then shows in the sum's lowest bits.
fn rounder(x: Term) -> f64 {
    1.5 * power_of_two(fraction_bits(x))
}

/// `a * b` and its rounding error.
fn exact_product<'a>(a: Term<'a>, b: Term<'a>) -> (Term<'a>, Term<'a>) {
    let product = a * b;
    (product, a.mul_sub(b, product))
}

/// A denormal `x` times a power of two that makes it normal, and the mask of those lanes.
fn normalise(x: Term<'_>) -> (Term<'_>, Term<'_>) {
    let is_denormal = x.less(smallest_normal(x));
    (x.except(is_denormal, x * power_of_two(fraction_bits(x))), is_denormal)
}
