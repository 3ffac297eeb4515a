use seamweld_kernel::DType::{F32, I32};
use seamweld_kernel::ir::{LaneOp, Op};
use seamweld_kernel::*;

use crate::run;

fn start() -> (Builder, Address) {
    let mut builder = Builder::new(4);
    let buffer = builder.buffer(0).into();
    (builder, buffer)
}

fn number(builder: &mut Builder, value: i64) -> Vector {
    builder.constant(Literal::from_i64(I32, value))
}

fn assert_text(builder: Builder, expected: &str) {
    let text = builder.finish().to_string();
    let lines =
        |text: &str| text.trim().lines().map(|line| line.trim().to_owned()).collect::<Vec<_>>();
    assert_eq!(lines(&text)[1..], lines(expected), "{text}");
}

#[test]
fn invariants_leave_loops_but_not_lone_ifs() {
    let (mut builder, buffer) = start();
    let (zero, count) = (builder.int(0), builder.argument(0));
    builder.begin_if(count, &[]);
    let (index, _) = builder.begin_loop(zero, count, 4, &[]);
    builder.begin_if(index, &[]);
    let invariant = builder.splat(I32, count);
    let varying = builder.splat(I32, index);
    let sum = builder.binary(Binary::Add, I32, invariant, varying);
    assert_eq!(builder.binary(Binary::Add, I32, varying, invariant), sum);
    builder.store(I32, Address { index: Some(index), ..buffer }, sum, None);
    builder.end_if(&[]);
    builder.end_loop(&[]);
    builder.end_if(&[]);
    assert_text(
        builder,
        "%0 = buffer(0)
         %1 = int(0)
         %2 = argument(0)
         if %2
           %4 = splat %2
           %5 = loop(step 4) %1, %2
             if %5
               %7 = splat %5
               %8 = add.i32 %4, %7
               store.contiguous.i32(+0) %0, index %5, value %8
             end
           end
         end",
    );
}

#[test]
fn what_is_known_or_unused_vanishes() {
    let (mut builder, buffer) = start();
    let (first, zero, four) = (builder.argument(0), builder.int(0), builder.int(4));
    let last = builder.add(first, four);
    let loaded = builder.load(I32, buffer, None);
    builder.load(I32, buffer.plus(4), None);
    builder.repeat(zero, first, 1, &[loaded], |builder, _, x| {
        vec![builder.unary(Unary::Neg, I32, x[0])]
    });
    builder.repeat(last, first, 1, &[], |builder, _, _| {
        builder.store(I32, buffer, loaded, None);
        vec![]
    });
    builder.repeat(first, last, 4, &[], |builder, index, _| {
        let left = builder.sub(last, index);
        let (all, none) = (builder.lanes_between(zero, left), builder.lanes_between(left, four));
        let one = number(builder, 1);
        let same = builder.binary(Binary::Mul, I32, one, loaded);
        builder.store(I32, Address { index: Some(last), ..buffer }, same, Some(all));
        builder.store(I32, buffer, same, Some(none));
        vec![]
    });
    assert_text(
        builder,
        "%0 = buffer(0)
         %1 = argument(0)
         %2 = load.contiguous.i32(+0) %0
         store.contiguous.i32(+16) %0, index %1, value %2",
    );
}

#[test]
fn carries_change_together_and_ifs_keep_their_initial_values() {
    let (mut builder, buffer) = start();
    let (zero, trips, one) = (builder.int(0), builder.argument(0), builder.int(1));
    let initial = [0, 1, 0].map(|value| number(&mut builder, value));
    let last = builder.repeat(zero, trips, 1, &initial, |builder, index, carried| {
        let &[previous, current, total] = carried else { unreachable!() };
        let is_odd = builder.and(index, one);
        builder.begin_if(is_odd, &[total, current]);
        let sum = builder.binary(Binary::Add, I32, total, current);
        let results = builder.end_if(&[sum, total]);
        vec![current, builder.binary(Binary::Add, I32, previous, current), results[0]]
    });
    builder.store(I32, buffer, last[0], None);
    builder.store(I32, buffer.plus(4), last[2], None);
    let kernel = builder.finish();
    // Fibonacci numbers, and the sum of every other one.
    for (trips, expected) in [(-1, (0, 0)), (1, (1, 0)), (10, (55, 1 + 3 + 8 + 21 + 55))] {
        let mut output = [-1; 8];
        run(kernel.clone(), &mut output, &[trips]).unwrap();
        assert_eq!((output[0], output[4]), expected);
    }
}

#[test]
fn scalar_rewrites_keep_their_values() {
    type Pair = (fn(&mut Builder, Scalar, Scalar) -> Scalar, fn(i64, i64) -> i64);
    let ops: [Pair; 7] = [
        (Builder::add, i64::wrapping_add),
        (Builder::sub, i64::wrapping_sub),
        (Builder::mul, i64::wrapping_mul),
        (Builder::min, i64::min),
        (Builder::and, |a, b| a & b),
        (Builder::or, |a, b| a | b),
        (Builder::less, |a, b| (a < b).into()),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        let mut builder = Builder::new(4);
        let arguments = [random.i64(-9..9), random.i64(-9..9)];
        let mut values =
            vec![(builder.argument(0), arguments[0]), (builder.argument(1), arguments[1])];
        values.extend([1, random.i64(-3..4)].map(|constant| (builder.int(constant), constant)));
        for _ in 0..4 {
            let [a, b] = [(); 2].map(|()| values[random.usize(..values.len())]);
            let (build, evaluate) = ops[random.usize(..ops.len())];
            values.push((build(&mut builder, a.0, b.0), evaluate(a.1, b.1)));
        }
        let ((scalar, detail), never) = (values[values.len() - 1], builder.int(0));
        builder.check(never, 7, scalar);
        assert_eq!(run(builder.finish(), &mut [], &arguments), Err(Fault { code: 7, detail }));
    }
}

#[test]
fn interleaving_takes_turns_and_waits_for_shared_values() {
    let (mut builder, buffer) = start();
    let x = builder.load(F32, buffer, None);
    let results = builder.interleave(2, |builder, stream| {
        let own = builder.load(F32, buffer.plus(stream as i64), None);
        let own = if stream == 0 { builder.unary(Unary::Floor, F32, own) } else { own };
        let shared = builder.unary(Unary::Sqrt, F32, x);
        builder.binary(Binary::Div, F32, own, shared)
    });
    results.into_iter().for_each(|result| builder.store(F32, buffer, result, None));
    let kernel = builder.finish();
    let letters = kernel.instructions().iter().filter_map(|instruction| match instruction.op {
        Op::Load(_) => Some('l'),
        Op::Lanewise(LaneOp::Sqrt, _) => Some('s'),
        Op::Lanewise(LaneOp::Div, _) => Some('d'),
        _ => None,
    });
    assert_eq!(letters.collect::<String>(), "lllsdd");
}

#[test]
#[should_panic(expected = "outside its loop")]
fn a_value_cannot_leave_its_loop() {
    let (mut builder, _) = start();
    let (zero, count) = (builder.int(0), builder.argument(0));
    let (index, _) = builder.begin_loop(zero, count, 1, &[]);
    builder.end_loop(&[]);
    builder.add(index, count);
}

#[test]
#[cfg(debug_assertions)]
#[should_panic(expected = "cannot take [Pointer, Bits32]")]
fn the_verifier_refuses_a_vector_of_the_wrong_width() {
    let (mut builder, buffer) = start();
    let narrow = builder.load(I32, buffer, None);
    builder.store(DType::I64, buffer, narrow, None);
    builder.finish();
}
