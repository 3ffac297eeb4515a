//! Every exact element operation on every type, against plain Rust.

use seamweld_kernel::DType::*;
use seamweld_kernel::ir::LaneOp;
use seamweld_kernel::*;

use crate::harness::{Engine, pairs, random_literal};

fn samples(dtype: DType) -> Vec<Literal> {
    let mut random = fastrand::Rng::with_seed(1);
    let small =
        [0, 1, -1, 2, -2, 3, 5, 7, -7, 8, 15, 16, 31, 32, 33, 63, 64, 100, 255, 256, 1 << 31];
    // Just off the midpoints of bf16 and f32, where rounding twice goes wrong.
    let near_ties =
        [(1 << 30) + (1 << 22) + 1, (1 << 62) + (1 << 54) + 1, i64::MIN + (1 << 39) + 1];
    let mut samples: Vec<_> =
        small.into_iter().chain(near_ties).map(|int| Literal::from_i64(dtype, int)).collect();
    samples.extend([Combiner::Min, Combiner::Max].map(|combiner| combiner.identity(dtype)));
    samples.extend((0..10).map(|_| random_literal(&mut random, dtype)));
    if dtype.is_float() {
        let ties =
            [1.0 + 1.0 / 256.0 + 1e-12, 1.0 + 1.0 / 2048.0 + 1e-12, 1.0 + 3.0 / 256.0 - 1e-12];
        let odd =
            [-0.0, 0.5, -1.5, 2.5, 0.3, 3e9, 1e19, 1e-40, 5e-324, 65519.0, 3.4e38, 1e308, f64::NAN];
        samples.extend(odd.into_iter().chain(ties).map(|float| Literal::from_f64(dtype, float)));
        samples.push(Literal { dtype, bits: 3 });
    }
    samples
}

fn integer(literal: Literal) -> i128 {
    if literal.dtype == U64 { literal.bits.into() } else { literal.to_i64().into() }
}

fn wrapped(dtype: DType, value: i128) -> Literal {
    Literal::from_i64(dtype, value as i64)
}

/// `value` rounded once to `dtype`.
fn rounded(dtype: DType, value: f64) -> Literal {
    let (precision, lowest) = match dtype {
        F16 => (11, -24),
        BF16 => (8, -133),
        _ => return Literal::from_f64(dtype, value),
    };
    let exponent = (value.to_bits() >> 52 & 0x7ff) as i32 - 1023;
    let step = 2_f64.powi((exponent + 1 - precision).max(lowest));
    Literal::from_f64(dtype, (value / step).round_ties_even() * step)
}

/// Holds every engine to `expected`, which returns `None` where the result is unspecified.
fn check(
    name: &str,
    inputs: &[&[Literal]],
    output: DType,
    body: impl Fn(&mut Builder, &[Vector]) -> Vector,
    expected: impl Fn(&[Literal]) -> Option<Literal>,
) {
    for (engine, lanes) in Engine::with_lanes(&[inputs[0][0].dtype, output]) {
        for (row, actual) in engine.map(lanes, inputs, output, &body).into_iter().enumerate() {
            let operands: Vec<_> = inputs.iter().map(|column| column[row]).collect();
            let Some(expected) = expected(&operands) else { continue };
            let both_nan = actual.to_f64().is_nan() && expected.to_f64().is_nan();
            assert!(
                actual == expected || both_nan,
                "{name} of {operands:x?} is {actual}, not {expected}, on {engine:?} x {lanes}"
            );
        }
    }
}

fn unary(op: Unary, x: Literal) -> Literal {
    let float = x.to_f64();
    let result = match op {
        Unary::Not if x.dtype == Bool => return wrapped(Bool, 1 - integer(x)),
        Unary::Not => return wrapped(x.dtype, !integer(x)),
        Unary::Neg if x.dtype.is_integer() => return wrapped(x.dtype, -integer(x)),
        Unary::Abs if x.dtype.is_integer() => return wrapped(x.dtype, integer(x).abs()),
        Unary::Neg => -float,
        Unary::Abs => float.abs(),
        Unary::Floor => float.floor(),
        Unary::Ceil => float.ceil(),
        Unary::Round => float.round_ties_even(),
        Unary::Trunc => float.trunc(),
        _ => float.sqrt(),
    };
    rounded(x.dtype, result)
}

#[test]
fn unary_operations() {
    use Unary::*;
    for dtype in DType::ALL {
        let ops: &[Unary] = match dtype {
            Bool => &[Not],
            _ if dtype.is_integer() => &[Neg, Abs, Not],
            _ => &[Neg, Abs, Floor, Ceil, Round, Trunc, Sqrt],
        };
        for &op in ops {
            let body = |builder: &mut Builder, x: &[Vector]| builder.unary(op, dtype, x[0]);
            check(&format!("{op:?}"), &[&samples(dtype)], dtype, body, |x| Some(unary(op, x[0])));
        }
    }
}

fn float_binary(op: Binary, dtype: DType, a: f64, b: f64) -> Option<Literal> {
    let result = match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        Binary::Rem => a % b,
        _ if a == 0.0 && b == 0.0 => return None,
        _ if a.is_nan() || b.is_nan() => f64::NAN,
        Binary::Min => a.min(b),
        _ => a.max(b),
    };
    Some(rounded(dtype, if dtype == F64 { result } else { (result as f32).into() }))
}

fn integer_binary(op: Binary, dtype: DType, a: i128, b: i128) -> Literal {
    let count = if (0..8 * dtype.bytes() as i128).contains(&b) { b } else { 64 };
    let result = match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a.wrapping_mul(b),
        Binary::Div => a.checked_div(b).unwrap_or(0),
        Binary::Rem => a.checked_rem(b).unwrap_or(0),
        Binary::Pow if b < 0 && a.abs() != 1 => 0,
        Binary::Pow => {
            let (high, low) = ((b.abs() >> 32) as u32, b.unsigned_abs() as u32);
            a.wrapping_pow(high)
                .wrapping_pow(1 << 16)
                .wrapping_pow(1 << 16)
                .wrapping_mul(a.wrapping_pow(low))
        }
        Binary::Min => a.min(b),
        Binary::Max => a.max(b),
        Binary::And => a & b,
        Binary::Or => a | b,
        Binary::Xor => a ^ b,
        Binary::ShiftLeft => a << count,
        Binary::Philox => unreachable!("the graphs' tests compare it with the evaluator's"),
        Binary::ShiftRight => a >> count,
    };
    wrapped(dtype, result)
}

fn binary(op: Binary, a: Literal, b: Literal) -> Option<Literal> {
    if a.dtype.is_float() {
        float_binary(op, a.dtype, a.to_f64(), b.to_f64())
    } else {
        Some(integer_binary(op, a.dtype, integer(a), integer(b)))
    }
}

pub fn exact_binaries(dtype: DType) -> &'static [Binary] {
    use Binary::*;
    match dtype {
        Bool => &[Min, Max, And, Or, Xor],
        _ if dtype.is_float() => &[Add, Sub, Mul, Div, Rem, Min, Max],
        _ => &[Add, Sub, Mul, Div, Rem, Pow, Min, Max, And, Or, Xor, ShiftLeft, ShiftRight],
    }
}

#[test]
fn binary_operations() {
    for dtype in DType::ALL {
        let (a, b) = pairs(&samples(dtype), &samples(dtype));
        for &op in exact_binaries(dtype) {
            let body = |builder: &mut Builder, x: &[Vector]| builder.binary(op, dtype, x[0], x[1]);
            check(&format!("{op:?}"), &[&a, &b], dtype, body, |x| binary(op, x[0], x[1]));
        }
    }
}

#[test]
fn binary_operations_with_a_constant_on_either_side() {
    for dtype in DType::ALL {
        let column = samples(dtype);
        for (&op, &constant) in
            exact_binaries(dtype).iter().flat_map(|op| column.iter().map(move |x| (op, x)))
        {
            for side in 0..2 {
                let body = |builder: &mut Builder, x: &[Vector]| {
                    let operands = [x[0], builder.constant(constant)];
                    builder.binary(op, dtype, operands[side], operands[1 - side])
                };
                let expected =
                    |x: &[Literal]| binary(op, [x[0], constant][side], [constant, x[0]][side]);
                check(
                    &format!("{op:?} with {constant} on side {side}"),
                    &[&column],
                    dtype,
                    body,
                    expected,
                );
            }
        }
    }
}

#[test]
fn comparisons_and_selection() {
    use Comparison::*;
    for dtype in DType::ALL {
        let (a, b) = pairs(&samples(dtype), &samples(dtype));
        for comparison in [Equal, NotEqual, Less, LessOrEqual] {
            let holds = |x: &[Literal]| {
                let order = match dtype.is_float() {
                    true => x[0].to_f64().partial_cmp(&x[1].to_f64()),
                    false => integer(x[0]).partial_cmp(&integer(x[1])),
                };
                match comparison {
                    Equal => order.is_some_and(|order| order.is_eq()),
                    NotEqual => order.is_none_or(|order| order.is_ne()),
                    Less => order.is_some_and(|order| order.is_lt()),
                    LessOrEqual => order.is_some_and(|order| order.is_le()),
                }
            };
            let name = format!("{comparison:?}");
            let compare = |builder: &mut Builder, x: &[Vector]| {
                builder.compare(comparison, dtype, x[0], x[1])
            };
            check(&name, &[&a, &b], Bool, compare, |x| Some(wrapped(Bool, holds(x).into())));
            let select = |builder: &mut Builder, x: &[Vector]| {
                let mask = compare(builder, x);
                builder.select(mask, x[1], x[0])
            };
            check(&name, &[&a, &b], dtype, select, |x| Some(x[usize::from(holds(x))]));
        }
    }
}

#[test]
fn multiply_add_rounds_once() {
    for dtype in DType::ALL.into_iter().filter(|dtype| !matches!(dtype, Bool | F16 | BF16)) {
        let (a, b) = pairs(&samples(dtype), &samples(dtype));
        let product = |(&a, &b)| unary(Unary::Neg, binary(Binary::Mul, a, b).unwrap());
        let c: Vec<_> = a.iter().zip(&b).map(product).collect();
        let body = |builder: &mut Builder, x: &[Vector]| match dtype {
            F32 | F64 => builder.lanewise(LaneOp::MulAdd, dtype, x),
            _ => builder.multiply_add(dtype, x[0], x[1], x[2]),
        };
        check("multiply_add", &[&a, &b, &c], dtype, body, |x| {
            let [a, b, c] = [0, 1, 2].map(|slot| x[slot].to_f64());
            Some(match dtype {
                F64 => rounded(dtype, a.mul_add(b, c)),
                F32 => rounded(dtype, (a as f32).mul_add(b as f32, c as f32).into()),
                _ => wrapped(dtype, 0),
            })
        });
    }
}

/// Each product lies halfway between two singles, and the addend is too small for a double to keep.
#[test]
fn a_tiny_addend_breaks_a_tie() {
    let cases = (1..200).step_by(2).flat_map(|odd| {
        let a = 1.0 + f64::from(odd) / 4096.0;
        [(1.0, 1e-30), (1.0, -1e-30), (-1.0, 1e-30), (-1.0, -1e-30)]
            .map(|(sign, c)| [a, sign * 4097.0 / 4096.0, c])
    });
    let column =
        |slot: usize| Vec::from_iter(cases.clone().map(|case| Literal::from_f64(F32, case[slot])));
    let body = |builder: &mut Builder, x: &[Vector]| builder.lanewise(LaneOp::MulAdd, F32, x);
    check("MulAdd", &[&column(0), &column(1), &column(2)], F32, body, |x| {
        let [a, b, c] = [0, 1, 2].map(|slot| x[slot].to_f64() as f32);
        Some(rounded(F32, a.mul_add(b, c).into()))
    });
}

#[test]
fn a_sum_of_products_is_fused_wherever_there_is_fma() {
    for dtype in [F32, F64] {
        let [third, three, minus_one] =
            [1.0 / 3.0, 3.0, -1.0].map(|x| [Literal::from_f64(dtype, x)]);
        for (engine, lanes) in Engine::with_lanes(&[dtype]) {
            let error = engine.map(lanes, &[&third, &three, &minus_one], dtype, |builder, x| {
                builder.multiply_add(dtype, x[0], x[1], x[2])
            });
            assert_eq!(error[0].to_f64() != 0.0, engine.target().has_fma, "{dtype} on {engine:?}");
        }
    }
}

#[test]
fn every_half_widens_and_rounds_to_even() {
    let halves = Vec::from_iter((0..1 << 16).map(|bits| Literal { dtype: F16, bits }));
    let widened = Vec::from_iter(halves.iter().map(|half| rounded(F32, half.to_f64())));
    // Halfway to the next, and a single's step to either side of that.
    let ties = widened.windows(2).flat_map(|pair| {
        let tie = rounded(F32, pair[0].to_f64().midpoint(pair[1].to_f64()));
        [-1, 0, 1]
            .map(|step| Literal { bits: tie.bits.wrapping_add_signed(step) & 0xffff_ffff, ..tie })
    });
    for (input, to) in [(halves, F32), (ties.collect(), F16)] {
        let body = |builder: &mut Builder, x: &[Vector]| builder.cast(input[0].dtype, to, x[0]);
        check("cast", &[&input], to, body, |x| cast(x[0], to));
    }
}

fn cast(x: Literal, to: DType) -> Option<Literal> {
    if to == Bool {
        return Some(wrapped(Bool, (x.to_f64() != 0.0).into()));
    }
    Some(match (x.dtype.is_float(), to) {
        (true, _) if to.is_float() => rounded(to, x.to_f64()),
        (true, _) => {
            let whole = x.to_f64() as i128;
            return Some(wrapped(to, whole))
                .filter(|&result| integer(result) == whole && !x.to_f64().is_nan());
        }
        (false, F64) => rounded(to, integer(x) as f64),
        (false, F32) => rounded(to, (integer(x) as f32).into()),
        (false, F16 | BF16) => {
            // Bits too low for an f64 only break ties, so one of them can stand for all.
            let size = integer(x).abs();
            let kept = if size >> 53 == 0 {
                size
            } else {
                size & !0xfff | i128::from(size & 0xfff != 0) << 11
            };
            rounded(to, (kept * integer(x).signum()) as f64)
        }
        (false, _) => wrapped(to, integer(x)),
    })
}

#[test]
fn casts_between_all_types() {
    for (from, to) in DType::ALL.into_iter().flat_map(|from| DType::ALL.map(|to| (from, to))) {
        let body = |builder: &mut Builder, x: &[Vector]| builder.cast(from, to, x[0]);
        check(&format!("cast to {to}"), &[&samples(from)], to, body, |x| cast(x[0], to));
        // Storing would hide a lane that was left unrounded or unwrapped.
        let wide = if to.is_float() { F64 } else { I64 };
        let widened = |builder: &mut Builder, x: &[Vector]| {
            let narrow = body(builder, x);
            builder.cast(to, wide, narrow)
        };
        check(&format!("cast through {to}"), &[&samples(from)], wide, widened, |x| {
            cast(cast(x[0], to)?, wide)
        });
        if from.bytes() == to.bytes() && to != Bool {
            let body = |builder: &mut Builder, x: &[Vector]| builder.bitcast(from, to, x[0]);
            let expected =
                |x: &[Literal]| (!x[0].to_f64().is_nan()).then_some(Literal { dtype: to, ..x[0] });
            check(&format!("bitcast to {to}"), &[&samples(from)], to, body, expected);
        }
    }
}
