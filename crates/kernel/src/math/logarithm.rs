//! `log(x) = e ln(2) + 2 atanh(s)`, with `x = 2^e (1 + f)`, `1 + f` within a factor of `sqrt(2)` of 1,
//! and `s = f / (2 + f)`.

use std::f64::consts::FRAC_1_SQRT_2;

use super::exponential::exp_of_sum;
use super::{LN_2, Table, exact_product, fraction_bits, normalise, polynomial};
use crate::builder::Term;
use crate::ir::Rounding;
use crate::semantics::power_of_two;

/// `(2 atanh(s) - 2 s) / s^3` in `s^2`.
const FROM_CUBE: Table = Table(
    &[0.66666776, 0.3997757, 0.2987135],
    &[
        0.6666666666666735,
        0.3999999999940988,
        0.28571428743488414,
        0.22222198455787912,
        0.18183570679192546,
        0.15313881350816774,
        0.14797709926158864,
    ],
);

/// `(2 atanh(s) - 2 s - 2 s^3 / 3) / s^5` in `s^2`.
const FROM_FIFTH: Table = Table(
    &[0.40000153, 0.28547087, 0.23419763],
    &[
        0.40000000000002284,
        0.2857142857008685,
        0.22222222522141583,
        0.18181784175469717,
        0.15386766104814797,
        0.1325661384482425,
        0.1319822286826816,
    ],
);

/// Within 1.5 ULP.
pub(crate) fn log(x: Term<'_>) -> Term<'_> {
    log_plus(x, x.like(0))
}

/// [`log`] of a positive, normal, finite number.
pub(crate) fn log_of_normal(x: Term<'_>) -> Term<'_> {
    let (field, f) = split(x);
    compose(field - exponent_bias(x), f, x.like(0))
}

/// Within 2 ULP.
pub(crate) fn log_1p(x: Term<'_>) -> Term<'_> {
    let sum = x + 1.0;
    log_plus(sum, (x - (sum - 1.0)) / sum) | x.sign()
}

/// Within 4 ULP.
pub(crate) fn pow<'a>(x: Term<'a>, y: Term<'a>) -> Term<'a> {
    if let Some(power) = y.known().and_then(|y| simple_power(x, y.to_f64())) {
        return power;
    }
    let size = x.abs();
    let (log_high, log_low) = precise_log(size);
    let (high, error) = exact_product(y, special_logs(size, log_high));
    let magnitude = exp_of_sum(high, y.mul_add(log_low, error));

    let is_whole = |y: Term<'a>| y.round(Rounding::TowardZero).equal(y);
    let signed = magnitude.except(is_whole(y) & !is_whole(y * 0.5), magnitude | x.sign());
    let is_complex = x.less(0.0) & x.greater(f64::NEG_INFINITY) & !is_whole(y);
    let is_one = y.equal(0.0) | x.equal(1.0) | (size.equal(1.0) & y.abs().equal(f64::INFINITY));
    signed.except(is_complex, f64::NAN).except(is_one, 1.0)
}

/// The constant exponents that models use, in a few instructions.
fn simple_power(x: Term<'_>, exponent: f64) -> Option<Term<'_>> {
    // Unlike `sqrt`, `pow` gives +0 for -0 and +inf for -inf.
    let root = || (x + 0.0).except(x.equal(f64::NEG_INFINITY), f64::INFINITY).sqrt();
    Some(match exponent {
        -1.0 => x.like(1.0) / x,
        -0.5 => x.like(1.0) / root(),
        0.0 => x.like(1.0),
        0.5 => root(),
        1.0 => x,
        2.0 => x * x,
        3.0 => x * x * x,
        4.0 => (x * x) * (x * x),
        _ => return None,
    })
}

/// `log(x) + small`.
fn log_plus<'a>(x: Term<'a>, small: Term<'a>) -> Term<'a> {
    let (e, f) = decompose(x);
    special_logs(x, compose(e, f, small))
}

/// `e ln(2) + log(1 + f) + small`.
fn compose<'a>(e: Term<'a>, f: Term<'a>, small: Term<'a>) -> Term<'a> {
    let s = f / (f + 2.0);
    let square = s * s;
    // Since 2 s = f - s f, the leading term can be the exact f.
    let correction = f.sub_product(square, polynomial(square, FROM_CUBE.of(f)));
    let low = e.mul_add(LN_2.of(f)[1], small).sub_product(s, correction);
    e.mul_add(LN_2.of(f)[0], f + low)
}

/// `log(x)` as a sum of two floats. `pow` multiplies its error by up to 745.
fn precise_log<'a>(x: Term<'a>) -> (Term<'a>, Term<'a>) {
    let (e, f) = decompose(x);
    let (divisor, divisor_low) = ordered_sum(x.like(2.0), f);
    let inverse = x.like(1.0) / divisor;
    let s = f * inverse;
    let s_low = f.sub_product(s, divisor).sub_product(s, divisor_low) * inverse;

    let (square, square_low) = exact_product(s, s);
    let (cube, cube_error) = exact_product(square, s);
    let rest = square * polynomial(square, FROM_FIFTH.of(x));
    let (factor, factor_error) = ordered_sum(x.like(2.0 / 3.0), rest);
    let factor_low = factor_error + x.by_width(-1.9868216e-8, 3.700743415417188e-17);
    let (tail, tail_error) = exact_product(cube, factor);
    let tail_low =
        square_low.mul_add(s, cube_error).mul_add(factor, cube.mul_add(factor_low, tail_error));

    let (head, head_error) = exact_product(e, x.like(LN_2.of(x)[0]));
    let (partial, partial_error) = ordered_sum(head, s + s);
    let (high, high_error) = ordered_sum(partial, tail);
    let slope = polynomial(square, &[2.0; 3]);
    let low = s_low.mul_add(slope, tail_low) + e.mul_add(LN_2.of(x)[1], head_error);
    (high, low + partial_error + high_error)
}

/// `large + small` and its rounding error, where `large` is zero or the larger in size.
fn ordered_sum<'a>(large: Term<'a>, small: Term<'a>) -> (Term<'a>, Term<'a>) {
    let sum = large + small;
    (sum, small - (sum - large))
}

/// `e` and `f` for a positive, finite `x`.
fn decompose(x: Term<'_>) -> (Term<'_>, Term<'_>) {
    let (normal, was_denormal) = normalise(x);
    let ((field, f), bias) = (split(normal), exponent_bias(x));
    (field - was_denormal.select(x.like(bias + fraction_bits(x) as f64), bias), f)
}

/// `e` plus its [bias](exponent_bias), and `f`, for a positive, normal `x`.
fn split(x: Term<'_>) -> (Term<'_>, Term<'_>) {
    let bits = fraction_bits(x);
    let lowest = x.like(FRAC_1_SQRT_2).unsigned();
    let shifted = x.unsigned() + (x.like(1.0).unsigned() - lowest);
    let f = ((shifted & ((1 << bits) - 1)) + lowest).float() - 1.0;
    // In the low bits of a float whose last place is 1, the exponent field needs no conversion.
    ((shifted >> bits).float() | power_of_two(bits), f)
}

fn exponent_bias(x: Term) -> f64 {
    power_of_two(fraction_bits(x)) + x.by_width(127.0, 1023.0)
}

fn special_logs<'a>(x: Term<'a>, log: Term<'a>) -> Term<'a> {
    let finite = log.except(x.equal(0.0), f64::NEG_INFINITY).except(x.less(0.0), f64::NAN);
    x.less(f64::INFINITY).select(finite, x)
}

#[cfg(test)]
mod tests {
    use crate::{Builder, DType, Literal, Unary};

    /// The builder folds constants with the interpreter's arithmetic, and equal constants are one vector.
    #[test]
    fn the_logarithm_of_a_normal_number_is_the_general_one() {
        let mut builder = Builder::new(4);
        for (dtype, reach) in [(DType::F32, 126), (DType::F64, 1022)] {
            for step in -3 * reach..=3 * reach {
                let x = builder.constant(Literal::from_f64(dtype, (f64::from(step) / 3.0).exp2()));
                assert_eq!(builder.log_of_normal(dtype, x), builder.unary(Unary::Log, dtype, x));
            }
        }
    }
}
