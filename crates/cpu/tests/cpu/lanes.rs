//! Operations across lanes, and scalars, against plain Rust.

use seamweld_kernel::DType::*;
use seamweld_kernel::*;

use crate::harness::{Engine, from_bytes, pairs, to_bytes};

fn counting(dtype: DType, count: usize) -> Vec<Literal> {
    (0..count).map(|index| Literal::from_i64(dtype, index as i64)).collect()
}

/// Runs `body` on `rows` vectors that count up from zero, and returns what it makes of them.
fn rearrange(
    (engine, lanes): (Engine, usize),
    dtype: DType,
    rows: usize,
    body: impl FnOnce(&mut Builder, &[Vector]) -> Vec<Vector>,
) -> Vec<usize> {
    let mut builder = Builder::new(lanes);
    let start = Address::from(builder.buffer(0));
    let row = |row: usize| start.plus((row * lanes) as i64);
    let loaded: Vec<_> = (0..rows).map(|index| builder.load(dtype, row(index), None)).collect();
    let results = body(&mut builder, &loaded);
    (0..).zip(&results).for_each(|(index, &vector)| builder.store(dtype, row(index), vector, None));
    let mut bytes = to_bytes(&counting(dtype, rows * lanes));
    engine.run(&builder.finish(), &[Span::of(&mut bytes)], &[]).unwrap();
    from_bytes(dtype, &bytes)[..results.len() * lanes]
        .iter()
        .map(|item| item.to_i64() as usize)
        .collect()
}

#[test]
fn transposes() {
    for dtype in [F32, I64] {
        for setting @ (_, lanes) in Engine::with_lanes(&[dtype]) {
            let expected: Vec<_> =
                (0..lanes * lanes).map(|index| index % lanes * lanes + index / lanes).collect();
            assert_eq!(
                rearrange(setting, dtype, lanes, Builder::transpose),
                expected,
                "{setting:?}"
            );
        }
    }
}

#[test]
fn shuffles_of_lanes_within_blocks_and_of_blocks() {
    let mut random = fastrand::Rng::with_seed(2);
    for dtype in [I32, F64] {
        for setting @ (_, lanes) in Engine::with_lanes(&[dtype]) {
            let block = 16 / dtype.bytes();
            for round in 0..600 {
                let sources = if round % 2 == 0 { lanes } else { 2 * lanes };
                let picks: Vec<_> = (0..lanes).map(|_| random.usize(..sources)).collect();
                let source = |lane: usize| match round % 3 {
                    0 => picks[lane],
                    1 => {
                        picks[lane % block] / lanes * lanes
                            + lane / block * block
                            + picks[lane % block] % block
                    }
                    _ => picks[lane / block] / block * block + lane % block,
                };
                let expected: Vec<_> = (0..lanes).map(source).collect();
                let pattern: Vec<_> = expected.iter().map(|&source| source as u8).collect();
                let actual = rearrange(setting, dtype, 2, |builder, x| {
                    vec![builder.shuffle(x[0], x[1], &pattern)]
                });
                assert_eq!(actual, expected, "{setting:?}");
            }
        }
    }
}

#[test]
fn reductions_see_every_lane() {
    use Combiner::*;
    for dtype in DType::ALL {
        let cases: &[(Combiner, f64, f64)] = match dtype {
            Bool => &[(Min, 1.0, 0.0), (Min, 1.0, 1.0), (Max, 0.0, 1.0), (Max, 0.0, 0.0)],
            _ if dtype.is_integer() => {
                &[(Sum, 0.0, 5.0), (Product, 1.0, 5.0), (Min, 9.0, 5.0), (Max, 2.0, 5.0)]
            }
            _ => &[(Sum, 0.0, 5.0), (Max, -9.0, -5.0), (Min, 1.0, f64::NAN), (Max, 1.0, f64::NAN)],
        };
        for ((engine, lanes), &(combiner, usual, odd)) in Engine::with_lanes(&[dtype])
            .into_iter()
            .flat_map(|setting| cases.iter().map(move |case| (setting, case)))
        {
            let diagonal = |index: usize| if index / lanes == index % lanes { odd } else { usual };
            let input: Vec<_> =
                (0..lanes * lanes).map(|index| Literal::from_f64(dtype, diagonal(index))).collect();
            let output = engine.map(lanes, &[&input], dtype, |builder, x| {
                builder.reduce_lanes(combiner, dtype, x[0])
            });
            let is_right =
                |item: &Literal| item.to_f64() == odd || item.to_f64().is_nan() && odd.is_nan();
            assert!(output.iter().all(is_right), "{combiner:?} of {dtype} on {engine:?} x {lanes}");
        }
    }
}

const INTS: [i64; 14] =
    [i64::MIN, -(1 << 32), -3, 0, 1, 3, 4, 7, 8, 15, 16, 257, (1 << 32) + 2, i64::MAX];

/// An argument, or the same number as a constant.
fn operand(builder: &mut Builder, slot: usize, value: i64, constants: usize) -> Scalar {
    if constants >> slot & 1 == 1 { builder.int(value) } else { builder.argument(slot) }
}

fn operand_cases() -> impl Iterator<Item = (i64, i64, usize)> {
    INTS.into_iter().flat_map(|a| {
        INTS.into_iter().flat_map(move |b| (0..4).map(move |constants| (a, b, constants)))
    })
}

#[test]
fn lanes_between_takes_any_bounds() {
    for (engine, lanes) in Engine::with_lanes(&[]) {
        for (low, high, constants) in operand_cases() {
            let mut builder = Builder::new(lanes);
            let bounds = [(0, low), (1, high)]
                .map(|(slot, value)| operand(&mut builder, slot, value, constants));
            let (mask, output) = (builder.lanes_between(bounds[0], bounds[1]), builder.buffer(0));
            builder.store(Bool, output.into(), mask, None);
            let mut flags = vec![9_u8; lanes];
            engine.run(&builder.finish(), &[Span::of(&mut flags)], &[low, high]).unwrap();
            let expected: Vec<_> =
                (0..lanes as i64).map(|lane| u8::from((low..high).contains(&lane))).collect();
            assert_eq!(flags, expected, "{low}..{high} on {engine:?}");
        }
    }
}

#[test]
fn scalar_arithmetic_reaches_a_fault_unchanged() {
    type Case = (fn(&mut Builder, Scalar, Scalar) -> Scalar, fn(i64, i64) -> Option<i64>);
    let cases: [Case; 11] = [
        (Builder::add, |a, b| Some(a.wrapping_add(b))),
        (Builder::sub, |a, b| Some(a.wrapping_sub(b))),
        (Builder::mul, |a, b| Some(a.wrapping_mul(b))),
        (Builder::div, |a, b| (a >= 0 && b >= 0).then(|| a.checked_div(b).unwrap_or(0))),
        (Builder::rem, |a, b| (a >= 0 && b > 0).then(|| a % b)),
        (Builder::min, |a, b| Some(a.min(b))),
        (Builder::max, |a, b| Some(a.max(b))),
        (Builder::and, |a, b| Some(a & b)),
        (Builder::or, |a, b| Some(a | b)),
        (Builder::less, |a, b| Some((a < b).into())),
        (Builder::equal, |a, b| Some((a == b).into())),
    ];
    for (code, (build, expected)) in (0..).zip(cases) {
        for (a, b, constants) in operand_cases() {
            let Some(detail) = expected(a, b) else { continue };
            let mut builder = Builder::new(4);
            let operands =
                [(0, a), (1, b)].map(|(slot, value)| operand(&mut builder, slot, value, constants));
            let (result, never) = (build(&mut builder, operands[0], operands[1]), builder.int(0));
            builder.check(never, code, result);
            let kernel = builder.finish();
            for engine in Engine::all() {
                assert_eq!(
                    engine.run(&kernel, &[], &[a, b]),
                    Err(Fault { code, detail }),
                    "{a}, {b} in {kernel}"
                );
            }
        }
    }
}

/// Such a choice has an instruction of its own on x86, which must treat NaNs and zeros alike.
#[test]
fn a_choice_between_compared_floats_keeps_the_bits_of_one() {
    for (dtype, is_least) in [(F32, true), (F32, false), (F64, true), (F64, false)] {
        let edges =
            [f64::NAN, f64::NEG_INFINITY, -0.0, 0.0, 1.0].map(|x| Literal::from_f64(dtype, x));
        let (left, right) = pairs(&edges, &edges);
        let choose = |(&a, &b): (&Literal, &Literal)| {
            let holds = if is_least { a.to_f64() < b.to_f64() } else { b.to_f64() < a.to_f64() };
            if holds { a.bits } else { b.bits }
        };
        let expected: Vec<_> = left.iter().zip(&right).map(choose).collect();
        for (engine, lanes) in Engine::with_lanes(&[dtype]) {
            let actual = engine.map(lanes, &[&left, &right], dtype, |builder, x| {
                let [a, b] = if is_least { [x[0], x[1]] } else { [x[1], x[0]] };
                let holds = builder.compare(Comparison::Less, dtype, a, b);
                builder.select(holds, x[0], x[1])
            });
            assert_eq!(actual.iter().map(|x| x.bits).collect::<Vec<_>>(), expected, "{engine:?}");
        }
    }
}
