//! Sizes and guards, held to plain integer arithmetic on random expressions.

use fastrand::Rng;
use seamweld_graph::{Guards, Size};

use crate::positions;

/// Every assignment of small values to three symbols.
fn assignments() -> Vec<Vec<i64>> {
    let value = |&index: &usize| [0, 1, 2, 5, 12][index];
    positions(&[5; 3]).iter().map(|position| position.iter().map(value).collect()).collect()
}

fn floor_div(left: i64, right: i64) -> i64 {
    if right == 0 { 0 } else { (left as f64 / right as f64).floor() as i64 }
}

/// A random size, and its value at each of `points`, worked out without it.
fn expression(random: &mut Rng, depth: usize, points: &[Vec<i64>]) -> (Size, Vec<i64>) {
    if depth == 0 || random.u8(..6) == 0 {
        let (symbol, constant) = (random.usize(..3), random.i64(-4..9));
        return match random.bool() {
            true => (Size::symbol(symbol), points.iter().map(|point| point[symbol]).collect()),
            false => (constant.into(), vec![constant; points.len()]),
        };
    }
    let [(left, lefts), (right, rights)] = [(); 2].map(|()| expression(random, depth - 1, points));
    let (size, plain): (Size, fn(i64, i64) -> i64) = match random.u8(..7) {
        0 => (left + right, |x, y| x + y),
        1 => (left - right, |x, y| x - y),
        2 => (left * right, |x, y| x * y),
        3 => (left.floor_div(right), floor_div),
        4 => (left.ceil_div(right), |x, y| -floor_div(-x, y)),
        5 => (left.minimum(right), i64::min),
        _ => (left.maximum(right), i64::max),
    };
    (size, lefts.into_iter().zip(rights).map(|(x, y)| plain(x, y)).collect())
}

#[test]
fn arithmetic_and_proofs_agree_with_integers() {
    let (points, mut proofs) = (assignments(), 0);
    for seed in 0..6000 {
        let (size, values) = expression(&mut Rng::with_seed(seed), 3, &points);
        let found = Vec::from_iter(points.iter().map(|point| size.evaluate(point)));
        assert_eq!(found, values, "seed {seed}: {size}");
        let lowest = *values.iter().min().unwrap();
        assert!(!(&size - (lowest + 1)).is_nonnegative(), "seed {seed}: {size} can be {lowest}");
        proofs += usize::from(size.is_nonnegative());
    }
    assert!(proofs > 2000, "only {proofs} sizes were proved non-negative");
}

#[test]
fn products_divide_exactly() {
    for seed in 0..2000 {
        let mut random = Rng::with_seed(seed);
        let [(first, _), (second, _)] = [(); 2].map(|()| expression(&mut random, 2, &[]));
        let expected = (!second.is(0)).then(|| first.clone());
        assert_eq!((&first * &second).exact_div(&second), expected, "seed {seed}");
    }
    assert_eq!((Size::symbol(0) * 6 + 1).exact_div(&Size::from(2)), None);
}

#[test]
fn answers_stand_wherever_their_guards_hold() {
    let points = assignments();
    for seed in 0..1000 {
        let mut random = Rng::with_seed(seed);
        let hint = random.usize(..points.len());
        let mut guards = Guards::new(points[hint].clone());
        for _ in 0..4 {
            let [(left, lefts), (right, rights)] =
                [(); 2].map(|()| expression(&mut random, 1, &points));
            let (answer, plain): (bool, fn(&i64, &i64) -> bool) = match random.u8(..3) {
                0 => (guards.equal(&left, &right), i64::eq),
                1 => (guards.less(&left, &right), i64::lt),
                _ => (guards.at_most(&left, &right), i64::le),
            };
            assert!(guards.hold(&points[hint]), "seed {seed}");
            for point in (0..points.len()).filter(|&point| guards.hold(&points[point])) {
                assert_eq!(plain(&lefts[point], &rights[point]), answer, "seed {seed}");
            }
        }
    }
}

#[test]
fn provable_questions_record_nothing_and_others_record_once() {
    let (n, mut guards) = (Size::symbol(0), Guards::new(vec![1]));
    assert!(guards.at_most(&(n.floor_div(3) * 3), &n));
    assert!(guards.less(&n.minimum(7), &Size::from(8)));
    assert!(!guards.equal(&n, &Size::from(-1)));
    assert!(guards.recorded().is_empty());
    assert!(guards.less(&Size::ZERO, &n) && guards.at_most(&Size::ZERO, &(&n - 1)));
    assert!(!guards.equal(&n, &Size::ZERO));
    assert_eq!(guards.recorded().len(), 1);
    assert_eq!(guards.first_failing(&[0]).unwrap().to_string(), "1 <= s0");
}

#[test]
fn equal_sizes_compare_equal() {
    let (a, b) = (Size::symbol(0), Size::symbol(1));
    assert_eq!((&a + &b) * (&a - &b), &a * &a - &b * &b);
    assert_eq!((&a * 4 + 2).floor_div(8), a.floor_div(2));
    assert_eq!(a.ceil_div(2).ceil_div(2), a.ceil_div(4));
    assert_eq!(a.minimum(&b), b.minimum(&a));
}

#[test]
fn overflow_saturates_and_stays_saturated() {
    let (n, huge) = (Size::symbol(0), Size::from(1_i64 << 62));
    assert_eq!((&huge * 4 - &huge).floor_div(8), Size::SATURATED);
    assert_eq!(&n * &huge * 4 - 1, Size::SATURATED);
    assert_eq!((&n * &n - 5).evaluate(&[1 << 40]), i64::MAX);
    let tangled = (0..100_000).fold(n.clone(), |size, step| size.floor_div(&n + step) + 1);
    assert_eq!(tangled, Size::SATURATED);
}

#[test]
fn a_chain_of_divisions_by_the_last_result_stays_small() {
    let symbols = [1000, 7];
    let (mut size, mut expected) = (Size::symbol(1) + 1, symbols[1] + 1);
    for _ in 0..20 {
        size = Size::symbol(0).ceil_div(&size) + 1;
        expected = (symbols[0] + expected - 1) / expected + 1;
    }
    assert_eq!(size.evaluate(&symbols), expected);
    assert!(size.is_nonnegative());
}
