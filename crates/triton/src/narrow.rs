//! Whether a launch's scalars all fit 32 bits, in which a GPU computes twice as fast or more.

use seamweld_kernel::Kernel;
use seamweld_kernel::block::BlockOp;
use seamweld_kernel::ir::{Kind, Op, ScalarOp};

/// The least and the greatest value of a scalar.
type Interval = [i128; 2];

/// Whether every scalar of `kernel` that is computed from `arguments` and the numbers of `tiles` fits an `i32`.
/// Those that come from memory or from a vector stay wide, and so need not.
pub fn fits_32_bits(kernel: &Kernel, arguments: &[i64], tiles: usize) -> bool {
    let mut intervals = Vec::<Option<Interval>>::new();
    for instruction in kernel.instructions() {
        let operand = |slot: usize| intervals[instruction.operand(slot).index()];
        let interval = match instruction.op {
            _ if instruction.kind != Kind::Scalar => None,
            Op::Int(number) => Some([number.into(); 2]),
            Op::Argument(slot) => Some([arguments[slot as usize].into(); 2]),
            Op::Tile => Some([0, tiles as i128 - 1]),
            Op::Block(BlockOp::Thread) => Some([0, 1023]),
            Op::Any => Some([0, 1]),
            Op::Scalar(op) => match (op, operand(0), operand(1)) {
                (ScalarOp::Div | ScalarOp::MulHigh | ScalarOp::ShiftRight, Some([least, _]), _)
                | (ScalarOp::Div, _, Some([least, _]))
                    if least < 0 =>
                {
                    return false;
                }
                (_, Some(a), Some(b)) => Some(combine(op, a, b)),
                (ScalarOp::Less | ScalarOp::Equal, ..) => Some([0, 1]),
                _ => None,
            },
            Op::Choose => operand(1).zip(operand(2)).map(|(a, b)| match operand(0) {
                Some([0, 0]) => b,
                Some([least, _]) if least > 0 => a,
                _ => [a[0].min(b[0]), a[1].max(b[1])],
            }),
            Op::Loop { step } => match (operand(0), operand(1)) {
                (Some(start), Some(end)) if end[1] + i128::from(step) <= i32::MAX.into() => {
                    Some([start[0], start[0].max(end[1] - 1)])
                }
                _ => return false,
            },
            _ => None,
        };
        let fits = interval.into_iter().flatten().all(|limit| i32::try_from(limit).is_ok());
        if !fits && !matches!(instruction.op, Op::Int(_)) {
            return false;
        }
        intervals.push(interval);
    }
    true
}

fn combine(op: ScalarOp, [a, b]: Interval, [c, d]: Interval) -> Interval {
    let all_ones = |most: i128| (most as u128 + 1).next_power_of_two() as i128 - 1;
    match op {
        ScalarOp::Add => [a + c, b + d],
        ScalarOp::Sub => [a - d, b - c],
        ScalarOp::Mul => {
            let corners = [a * c, a * d, b * c, b * d];
            [i128::min, i128::max].map(|extreme| corners.into_iter().fold(corners[0], extreme))
        }
        ScalarOp::MulHigh if c == d && b <= i32::MAX.into() => {
            [a, b].map(|limit| (limit * i128::from(c as u64)) >> 64)
        }
        ScalarOp::Div => [if c == 0 { 0 } else { a / d }, b / c.max(1)],
        ScalarOp::ShiftRight => [a >> c, b >> c],
        ScalarOp::Min => [a.min(c), b.min(d)],
        ScalarOp::Max => [a.max(c), b.max(d)],
        ScalarOp::And if a >= 0 && c >= 0 => [0, b.min(d)],
        ScalarOp::And if a >= 0 || c >= 0 => [0, if a >= 0 { b } else { d }],
        ScalarOp::Or if a >= 0 && c >= 0 => [a.max(c), all_ones(b.max(d))],
        ScalarOp::Less => [(b < c).into(), (a < d).into()],
        ScalarOp::Equal => [(a == b && c == d && a == c).into(), (a <= d && c <= b).into()],
        ScalarOp::And | ScalarOp::Or | ScalarOp::MulHigh => [i64::MIN.into(), i64::MAX.into()],
    }
}
