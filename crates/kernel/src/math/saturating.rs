//! The S-shaped functions of neural networks.

use super::exponential::{exp_m1, overflowing, signed_exp};
use super::polynomial;
use crate::builder::Term;
use crate::ir::LaneOp;

/// `x P(x^2) / Q(x^2)` in `F32`.
struct OddRational {
    numerator: &'static [f64],
    denominator: &'static [f64],
    /// The first argument at which the computed ratio reaches 1, found by trying all before it.
    /// Clamping there keeps results within [-1, 1] and makes the limits exact.
    limit: f64,
}

impl OddRational {
    fn at<'a>(&self, x: Term<'a>) -> Term<'a> {
        let x = x.max(-self.limit).min(self.limit);
        let square = x * x;
        let division = if x.has_slow_division() { LaneOp::DivInRange } else { LaneOp::Div };
        let ratio = (x * polynomial(square, self.numerator))
            .apply(division, polynomial(square, self.denominator));
        if x.has_fma() {
            return ratio;
        }
        // Other roundings reach 1 elsewhere.
        ratio.abs().min(1.0).except(x.abs().equal(self.limit), 1.0) | x.sign()
    }
}

const TANH: OddRational = OddRational {
    numerator: &[1.0, 0.13458876, 0.0035889652, 2.2197095e-5, 1.569642e-8],
    denominator: &[1.0, 0.46792206, 0.026229717, 0.0003440334, 8.702216e-7],
    limit: 7.9911656,
};

const ERF: OddRational = OddRational {
    numerator: &[1.12837911, 0.20589712, 0.054558784, 0.004360338, 0.00028620637, 1.7758726e-6],
    denominator: &[1.0, 0.5158033, 0.120294034, 0.016175501, 0.0012839253, 3.531313e-5],
    limit: 3.6234071,
};

/// `log2(1 - erf(x)) / x`, for `0 <= x <= 4`. Beyond that it keeps falling. Up to 3, `1 - erf(x)` is
/// good to 11 bits too, which the negative side of GELU needs.
const ERF_COARSE: &[f64] = &[-1.6278722, -0.91912633, -0.14661068, 0.027744036, -0.0024703585];

/// `erf(x) / x - 1` in `x^2`, for `|x| <= 1`.
const ERF_NEAR: &[f64] = &[
    0.12837916709551256,
    -0.37612638903183443,
    0.11283791670942017,
    -0.026866170642839325,
    0.005223977604254572,
    -0.0008548325852074096,
    0.00012055291532986818,
    -1.4924676976438132e-5,
    1.6446734449477449e-6,
    -1.620351512524601e-7,
    1.3699751022630548e-8,
    -7.759894194453189e-10,
];

/// `(1 - erf(x)) exp(x^2)` in `1 / (x + 2) - 1 / 4`, for `1 <= x <= 6`.
const ERF_FAR: &[f64] = &[
    0.25539567631050575,
    1.7087433896558286,
    3.866531107879504,
    5.054629185046568,
    0.9556204541249279,
    -7.16540086637957,
    -3.4698961525601684,
    16.088703138054026,
    2.853209683353995,
    -45.68901613074641,
    28.964989166453556,
    111.64048759711845,
    -212.2445627509481,
];

/// Within 4 ULP, except that a result below a quarter of the smallest normal number is zero.
pub(crate) fn sigmoid(x: Term<'_>) -> Term<'_> {
    if x.is_coarse() {
        return x.like(1.0) / ((x * -std::f64::consts::LOG2_E).exp2() + 1.0);
    }
    // Past 40 the result is 1, and going on would only make denormals.
    let divisor = signed_exp(-1.0, x.max(-overflowing(x)).min(40.0)) + 1.0;
    if !x.has_slow_division() {
        return x.like(1.0) / divisor;
    }
    // This brings the divisor into range, and an infinite one still gives zero.
    let scale = 0.5_f64.powi(64);
    x.like(1.0).apply(LaneOp::DivInRange, (divisor * scale).min(2_f64.powi(100))) * scale
}

/// Within 6 ULP for `F32` and 3 ULP for `F64`, and never outside [-1, 1].
pub(crate) fn tanh(x: Term<'_>) -> Term<'_> {
    if !x.is_wide() {
        return TANH.at(x);
    }
    let grown = exp_m1(x.abs().min(20.0) * 2.0);
    (grown / (grown + 2.0)) | x.sign()
}

/// Within 6.5 ULP for `F32` and 2 ULP for `F64`, and never outside [-1, 1]. In a coarse kernel, within
/// 2^-15 of the result.
pub(crate) fn erf(x: Term<'_>) -> Term<'_> {
    if x.is_coarse() {
        let size = x.abs();
        let far = x.like(1.0) - (size * polynomial(size, ERF_COARSE)).exp2();
        // Near zero that difference has lost its digits, and the first term of the series is enough.
        return size.less(0.008).select(x * std::f64::consts::FRAC_2_SQRT_PI, far | x.sign());
    }
    if !x.is_wide() {
        return ERF.at(x);
    }
    let size = x.abs().min(6.0);
    let square = size * size;
    let near = size.mul_add(polynomial(square, ERF_NEAR), size);
    let tail = polynomial(x.like(1.0) / (size + 2.0) - 0.25, ERF_FAR);
    let far = x.like(1.0).sub_product(tail, signed_exp(-1.0, square));
    size.less(1.0).select(near, far) | x.sign()
}
