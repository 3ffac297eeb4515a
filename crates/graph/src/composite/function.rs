//! Elementwise functions that are not primitives.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, LN_2};

use crate::{Elementwise, Formula, Graph, Result, Value, ensure};

/// An activation or other function of one element.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Function {
    Relu,
    /// `slope * x` below zero.
    LeakyRelu {
        slope: f64,
    },
    /// 0 up to `threshold`, and `x` above it.
    ThresholdedRelu {
        threshold: f64,
    },
    /// `scale * x` above zero, and `scale * alpha * (exp(x / width) - 1)` below: ELU, SELU and CELU.
    Elu {
        alpha: f64,
        scale: f64,
        width: f64,
    },
    Gelu,
    /// GELU's approximation by a hyperbolic tangent.
    GeluTanh,
    /// `x * sigmoid(alpha * x)`, which for an `alpha` of 1 is SiLU.
    Swish {
        alpha: f64,
    },
    /// `slope * x + offset`, clamped between 0 and 1.
    HardSigmoid {
        slope: f64,
        offset: f64,
    },
    HardSwish,
    Softplus,
    Softsign,
    Mish,
    /// 0 within `threshold` of zero, and beyond it `x` moved towards zero by `bias`.
    Shrink {
        threshold: f64,
        bias: f64,
    },
    /// -1, 0 or 1, and NaN for NaN.
    Sign,
    Reciprocal,
    Tan,
    Asin,
    Acos,
    Sinh,
    Cosh,
    Asinh,
    Acosh,
    Atanh,
}

/// Beyond this, `x^2 + 1` rounds to `x^2` even in `f64`, while `x^2` itself may soon overflow.
const DWARFS_ONE: f64 = 1e9;

impl Graph {
    /// `function` of each element.
    pub fn apply(&mut self, function: Function, x: Value) -> Result<Value> {
        if matches!(function, Function::Relu | Function::Sign) {
            return self.build(function.of(x));
        }
        ensure!(self.dtype(x).is_float(), "{function:?} takes floats, not {}", self.dtype(x));
        self.widened(x, |graph, x| graph.build(function.of(x)))
    }

    /// The remainder of division rounded down, which has the sign of `divisor`, as in Python.
    pub fn floor_mod(&mut self, x: Value, divisor: Value) -> Result<Value> {
        let (rest, dtype) = (self.build(x % divisor)?, self.dtype(x));
        let positive = self.as_literal(divisor).is_some_and(|literal| literal.to_f64() > 0.0);
        if dtype.is_integer() && positive {
            return self.build(rest.less(0).select(rest + divisor, rest));
        }
        let zero = divisor.less(0).select(-0.0, 0.0);
        let moved = (rest.less(0) ^ divisor.less(0)).select(rest + divisor, rest);
        self.build(rest.equals(0).select(zero, moved))
    }
}

impl Function {
    fn of(self, x: Value) -> Formula {
        match self {
            Self::Relu => x.maximum(0),
            Self::LeakyRelu { slope } => x.less(0).select(x * slope, x),
            Self::ThresholdedRelu { threshold } => x.at_most(threshold).select(0, x),
            Self::Elu { alpha, scale, width } => {
                x.less(0).select((x / width).exp_m1() * (scale * alpha), x * scale)
            }
            Self::Gelu => x * 0.5 * ((x * FRAC_1_SQRT_2).erf() + 1),
            // (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel for negative u.
            Self::GeluTanh => {
                let scale = 2.0 * FRAC_2_PI.sqrt();
                x * (x * (x * x * (0.044715 * scale) + scale)).sigmoid()
            }
            Self::Swish { alpha: 1.0 } => x * x.sigmoid(),
            Self::Swish { alpha } => x * (x * alpha).sigmoid(),
            Self::HardSigmoid { slope, offset } => (x * slope + offset).maximum(0).minimum(1),
            Self::HardSwish => x * Self::HardSigmoid { slope: 1.0 / 6.0, offset: 0.5 }.of(x),
            Self::Softplus => x.maximum(0) + (-x.abs()).exp().log_1p(),
            Self::Softsign => x / (x.abs() + 1),
            Self::Mish => x * Self::Softplus.of(x).tanh(),
            Self::Shrink { threshold, bias } => {
                x.less(-threshold).select(x + bias, x.at_most(threshold).select(0, x - bias))
            }
            Self::Sign => x.less(0).select(-1, Formula::from(0).less(x).select(1, x)),
            Self::Reciprocal => 1.0 / x,
            Self::Tan => x.sin() / x.cos(),
            Self::Asin => (x / ((1.0 - x) * (x + 1)).sqrt()).atan(),
            Self::Acos => ((1.0 - x) / (x + 1)).sqrt().atan() * 2,
            Self::Sinh => x.tanh() * Self::Cosh.of(x),
            // Squaring the root overflows only where the result does.
            Self::Cosh => {
                let root = || (x.abs() * 0.5).exp();
                root() * 0.5 * root() + 0.5 / (root() * root())
            }
            Self::Asinh => {
                let near = (x.abs() + x * x / ((x * x + 1).sqrt() + 1)).log_1p();
                Self::Sign.of(x) * x.abs().less(DWARFS_ONE).select(near, x.abs().log() + LN_2)
            }
            Self::Acosh => {
                let near = (x - 1 + (x - 1).sqrt() * (x + 1).sqrt()).log_1p();
                x.less(DWARFS_ONE).select(near, x.log() + LN_2)
            }
            Self::Atanh => (x.log_1p() - (-x).log_1p()) * 0.5,
        }
    }
}
