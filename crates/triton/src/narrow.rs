//! Whether a launch's scalars all fit 32 bits, in which a GPU computes twice as fast or more.

use seamweld_kernel::block::BlockOp;
use seamweld_kernel::ir::{Kind, Op, ScalarOp};
use seamweld_kernel::{Interval, Kernel};

/// Whether every scalar of `kernel` that is computed from `arguments` and the numbers of `tiles` fits an `i32`.
/// Those that come from memory or from a vector stay wide, and so need not.
pub fn fits_32_bits(kernel: &Kernel, arguments: &[i64], tiles: usize) -> bool {
    let mut intervals = Vec::<Option<Interval>>::new();
    for instruction in kernel.instructions() {
        let operand = |slot: usize| intervals[instruction.operand(slot).index()];
        let interval = match instruction.op {
            _ if instruction.kind != Kind::Scalar => None,
            Op::Int(number) => Some(Interval::point(number)),
            Op::Argument(slot) => Some(Interval::point(arguments[slot as usize])),
            Op::Tile => Some(Interval::new(0, tiles as i128 - 1)),
            Op::Block(BlockOp::Thread) => Some(Interval::new(0, 1023)),
            Op::Any => Some(Interval::TRUTH),
            Op::Scalar(op) => match (op, operand(0), operand(1)) {
                (ScalarOp::Div | ScalarOp::MulHigh | ScalarOp::ShiftRight, Some(own), _)
                | (ScalarOp::Div, _, Some(own))
                    if own.low < 0 =>
                {
                    return false;
                }
                (_, Some(a), Some(b)) => Some(a.apply(op, b)),
                (ScalarOp::Less | ScalarOp::Equal, ..) => Some(Interval::TRUTH),
                _ => None,
            },
            Op::Choose => operand(1)
                .zip(operand(2))
                .map(|(a, b)| operand(0).unwrap_or(Interval::TRUTH).choose(a, b)),
            Op::Loop { step } => match (operand(0), operand(1)) {
                (Some(start), Some(end)) if end.high <= i64::from(i32::MAX) - i64::from(step) => {
                    Some(Interval::new(start.low, start.low.max(end.high.saturating_sub(1))))
                }
                _ => return false,
            },
            _ => None,
        };
        let fits =
            interval.into_iter().flat_map(Interval::ends).all(|limit| i32::try_from(limit).is_ok());
        if !fits && !matches!(instruction.op, Op::Int(_)) {
            return false;
        }
        intervals.push(interval);
    }
    true
}
