//! The error bounds of the math functions. The judge is the C library in `f64`, so for `f64` a bound
//! is a distance from that library's result.

use fastrand::Rng;
use seamweld_kernel::DType::{F32, F64};
use seamweld_kernel::*;

use crate::harness::{Engine, pairs, random_literal};

unsafe extern "C" {
    safe fn erf(x: f64) -> f64;
}

fn specials(dtype: DType) -> Vec<Literal> {
    let sizes = [
        0.0, 5e-324, 1e-310, 1e-45, 1e-39, 0.5, 1.0, 2.0, 3.0, 4.0, 88.72, 88.73, 103.9, 104.0,
        1e4, 1e10,
    ];
    let limits = [709.78, 709.79, 745.0, 746.0, f32::MAX.into(), f64::MAX, f64::INFINITY, f64::NAN];
    // Where exp, sigmoid, tanh and erf of `f32` are furthest off.
    let worst = [2.9397976, 16.762545, 6.992834, 3.3377686];
    let all = sizes.into_iter().chain(limits).chain(worst);
    all.flat_map(|size| [size, -size]).map(|value| Literal::from_f64(dtype, value)).collect()
}

fn sweep(dtype: DType) -> Vec<Literal> {
    let mut random = Rng::with_seed(3);
    let mut arguments = specials(dtype);
    for turn in 0..20_000 {
        arguments.push(random_literal(&mut random, dtype));
        let spread =
            [0.01, 1.0, 4.0, 10.0, 110.0, 760.0].map(|range| (2.0 * random.f64() - 1.0) * range);
        let near_roots = [1.0 + spread[0], f64::from(turn) * std::f64::consts::FRAC_PI_2];
        arguments.extend(
            spread.into_iter().chain(near_roots).map(|value| Literal::from_f64(dtype, value)),
        );
    }
    arguments
}

/// The error in units of the last place. NaN, and the sign, must match.
fn error(actual: Literal, exact: f64) -> f64 {
    let (value, nearest) = (actual.to_f64(), Literal::from_f64(actual.dtype, exact).to_f64());
    if value.is_nan() || exact.is_nan() {
        return if value.is_nan() == exact.is_nan() { 0.0 } else { f64::INFINITY };
    }
    if value.is_sign_negative() != exact.is_sign_negative()
        || exact == 0.0 && value != 0.0 && actual.dtype == F32
    {
        return f64::INFINITY;
    }
    if nearest.is_infinite() {
        return if value == nearest { 0.0 } else { f64::INFINITY };
    }
    let (epsilon, smallest) = match actual.dtype {
        F32 => (f32::EPSILON.into(), f32::MIN_POSITIVE.into()),
        _ => (f64::EPSILON, f64::MIN_POSITIVE),
    };
    let binade = f64::from_bits(exact.to_bits() & 0x7ff << 52).max(smallest);
    (value - exact).abs() / (binade * epsilon)
}

/// The interpreter is slow, so it gets the special values and the start of the sweep.
fn hold(
    name: &str,
    inputs: &[&[Literal]],
    bound: f64,
    body: impl Fn(&mut Builder, &[Vector]) -> Vector,
    error: impl Fn(usize, Literal) -> f64,
) {
    let dtype = inputs[0][0].dtype;
    for engine in Engine::all() {
        let count = inputs[0].len().min(if engine.0.is_some() { usize::MAX } else { 5000 });
        let inputs: Vec<_> = inputs.iter().map(|column| &column[..count]).collect();
        let results = engine.map(engine.most_lanes(&[dtype]), &inputs, dtype, &body);
        let errors = results.iter().enumerate().map(|(row, &result)| (error(row, result), row));
        let (worst, row) = errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
        let arguments: Vec<_> = inputs.iter().map(|column| column[row].to_f64()).collect();
        let report = format!(
            "{name} of {dtype} {arguments:?} is {}: {worst:.2} ULP on {engine:?}",
            results[row]
        );
        println!("{report}");
        assert!(worst <= bound, "{report}");
    }
}

fn hold_unary(op: Unary, bounds: [f64; 2], error: impl Fn(f64, Literal) -> f64) {
    for (dtype, bound) in [F32, F64].into_iter().zip(bounds) {
        let arguments = sweep(dtype);
        let body = |builder: &mut Builder, x: &[Vector]| builder.unary(op, dtype, x[0]);
        hold(&format!("{op:?}"), &[&arguments], bound, body, |row, result| {
            error(arguments[row].to_f64(), result)
        });
    }
}

macro_rules! bounds {
    ($($name:ident: $op:ident, $exact:expr, $bounds:expr;)*) => {$(
        #[test]
        fn $name() {
            hold_unary(Unary::$op, $bounds, |x, result| error(result, $exact(x)));
        }
    )*};
}

bounds! {
    exp_keeps_its_bound: Exp, f64::exp, [3.0; 2];
    exp_m1_keeps_its_bound: ExpM1, f64::exp_m1, [2.5; 2];
    log_keeps_its_bound: Log, f64::ln, [1.5; 2];
    log_1p_keeps_its_bound: Log1p, f64::ln_1p, [2.0; 2];
    sin_keeps_its_bound: Sin, f64::sin, [3.0; 2];
    cos_keeps_its_bound: Cos, f64::cos, [3.0; 2];
    atan_keeps_its_bound: Atan, f64::atan, [2.5; 2];
    tanh_keeps_its_bound: Tanh, f64::tanh, [6.0, 3.0];
    erf_keeps_its_bound: Erf, erf, [6.5, 2.0];
}

/// These lie closest to a multiple of `pi / 2`, where the C library itself is off by 8 ULP. The exact
/// values are from mpmath at 2000 bits.
#[test]
fn cos_keeps_its_bound_at_the_hardest_arguments() {
    let single = (F32, 16367173.0 * 2_f64.powi(72), -1.6147697982476211e-9);
    let double = (F64, 6381956970095103.0 * 2_f64.powi(797), -4.687165924254628e-19);
    for (dtype, x, exact) in [single, double] {
        let body = |builder: &mut Builder, x: &[Vector]| builder.unary(Unary::Cos, dtype, x[0]);
        hold("Cos", &[&[Literal::from_f64(dtype, x)]], 3.0, body, |_, result| error(result, exact));
    }
}

#[test]
fn sigmoid_keeps_its_bound() {
    hold_unary(Unary::Sigmoid, [4.0; 2], |x, result| {
        let exact = 1.0 / (1.0 + (-x).exp());
        let smallest =
            if result.dtype == F32 { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE };
        if result.bits == 0 && exact < smallest / 4.0 { 0.0 } else { error(result, exact) }
    });
}

#[test]
fn saturating_functions_reach_one_and_never_pass_it() {
    for op in [Unary::Tanh, Unary::Erf, Unary::Sigmoid] {
        hold_unary(op, [0.0; 2], |x, result| {
            let excess = result.to_f64().abs() - 1.0;
            if x > 40.0 { excess.abs() } else { excess.max(0.0) }
        });
    }
}

#[test]
fn pow_keeps_its_bound() {
    let mut random = Rng::with_seed(4);
    for dtype in [F32, F64] {
        let (mut bases, mut exponents) = pairs(&specials(dtype), &specials(dtype));
        for base in sweep(dtype) {
            // Exponents that take the result all over its range.
            let range = if dtype == F32 { 105.0 } else { 750.0 };
            let exponent = (2.0 * random.f64() - 1.0) * range / base.to_f64().abs().ln();
            bases.push(base);
            exponents.push(Literal::from_f64(
                dtype,
                if base.to_f64() < 0.0 { exponent.round() } else { exponent },
            ));
        }
        let judge = |base: Literal, exponent: Literal, result| {
            error(result, base.to_f64().powf(exponent.to_f64()))
        };
        let body =
            |builder: &mut Builder, x: &[Vector]| builder.binary(Binary::Pow, dtype, x[0], x[1]);
        hold("Pow", &[&bases, &exponents], 4.0, body, |row, result| {
            judge(bases[row], exponents[row], result)
        });

        let bases = &sweep(dtype)[..20_000];
        for exponent in [-1.0, -0.5, 0.0, 0.5, 1.0, 2.0, 3.0, 4.0, 2.5]
            .map(|value| Literal::from_f64(dtype, value))
        {
            let body = |builder: &mut Builder, x: &[Vector]| {
                let exponent = builder.constant(exponent);
                builder.binary(Binary::Pow, dtype, x[0], exponent)
            };
            hold(&format!("Pow {exponent}"), &[bases], 4.0, body, |row, result| {
                judge(bases[row], exponent, result)
            });
        }
    }
}

#[test]
fn the_remainder_is_exact() {
    for dtype in [F32, F64] {
        let dividends = &sweep(dtype)[..40_000];
        let mut divisors = dividends.to_vec();
        Rng::with_seed(5).shuffle(&mut divisors);
        divisors.iter_mut().step_by(7).for_each(|divisor| divisor.bits >>= 4 * dtype.bytes());
        let body =
            |builder: &mut Builder, x: &[Vector]| builder.binary(Binary::Rem, dtype, x[0], x[1]);
        let judge =
            |row: usize, result| error(result, dividends[row].to_f64() % divisors[row].to_f64());
        hold("Rem", &[dividends, &divisors], 0.0, body, judge);
    }
}
