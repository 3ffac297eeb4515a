//! The bytes of each buffer that some tiles of a kernel can touch.
//!
//! The kernel's scalars and pointers are followed through its instructions as intervals, so this holds for every
//! schedule and needs nothing of them. It may overestimate, and an address from data stands for the whole buffer.

use std::ops::Range;

use seamweld_kernel::block::BlockOp;
use seamweld_kernel::ir::{Access, Instruction, Kind, Layout, Op, ScalarOp};
use seamweld_kernel::{Interval, Kernel};

/// The part of `offsets` that lies in a buffer of `bytes`, as addresses from `start` on.
pub(super) fn placed(offsets: Interval, start: usize, bytes: usize) -> Interval {
    let (low, high) = (offsets.low.max(0), offsets.high.min(bytes as i64 - 1));
    if low > high { Interval::NONE } else { Interval::new(start as i64 + low, start as i64 + high) }
}

/// A scalar, or a pointer's offset with the slot of its buffer.
#[derive(Clone, Copy)]
struct Known {
    range: Interval,
    slot: Option<u32>,
}

/// The instructions of a kernel that bear on its addresses.
pub(super) struct Addressing<'a> {
    kernel: &'a Kernel,
    arguments: &'a [i64],
    relevant: Vec<(usize, &'a Instruction)>,
    known: Vec<Known>,
}

impl<'a> Addressing<'a> {
    pub fn new(kernel: &'a Kernel, arguments: &'a [i64]) -> Self {
        let is_relevant = |instruction: &Instruction| {
            matches!(instruction.kind, Kind::Scalar | Kind::Pointer)
                || matches!(
                    instruction.op,
                    Op::If | Op::End | Op::Load(_) | Op::Store(_) | Op::Block(_)
                )
        };
        let relevant =
            kernel.instructions().iter().enumerate().filter(|(_, own)| is_relevant(own)).collect();
        let known = vec![Known { range: Interval::ALL, slot: None }; kernel.instructions().len()];
        Self { kernel, arguments, relevant, known }
    }

    /// Widens each slot's interval in `touched` by what `tiles` access.
    pub fn add(&mut self, tiles: Range<usize>, touched: &mut [Interval]) {
        // How deep we are in a region that these tiles never enter.
        let mut skipped = 0;
        for &(index, instruction) in &self.relevant {
            if skipped > 0 {
                skipped = skipped + usize::from(instruction.op.is_head())
                    - usize::from(instruction.op == Op::End);
                continue;
            }
            let operand = |slot| self.known[instruction.operand(slot).index()];
            let (mut slot, mut touch) = (None, |pointer: Known, bytes: Interval| {
                pointer.slot.inspect(|slot| {
                    touched[*slot as usize] =
                        touched[*slot as usize].hull(pointer.range.plus(bytes))
                });
            });
            let range = match instruction.op {
                Op::Int(value) => Interval::point(value),
                Op::Argument(slot) => Interval::point(self.arguments[slot as usize]),
                Op::Tile => Interval::new(tiles.start as i64, tiles.end as i64 - 1),
                Op::Block(BlockOp::Thread) => Interval::new(
                    0,
                    self.kernel.block.as_ref().map_or(0, |block| block.threads as i64 - 1),
                ),
                Op::Scalar(op) => operand(0).range.apply(op, operand(1).range),
                Op::Any => Interval::TRUTH,
                Op::Choose => operand(0).range.choose(operand(1).range, operand(2).range),
                Op::Buffer(own) => {
                    slot = Some(own);
                    Interval::point(0)
                }
                Op::Advance => {
                    slot = operand(0).slot;
                    operand(0).range.plus(operand(1).range)
                }
                Op::Loop { step } => {
                    let indices = indices(operand(0).range, operand(1).range, step.into());
                    skipped = usize::from(indices.is_none());
                    indices.unwrap_or(Interval::ALL)
                }
                Op::If => {
                    skipped = usize::from(operand(0).range == Interval::point(0));
                    continue;
                }
                Op::Load(access) | Op::Store(access) => {
                    let index = instruction.operands[1]
                        .map_or(Interval::point(0), |index| self.known[index.index()].range);
                    touch(operand(0), reach(access, index, self.kernel.lanes() as i64));
                    Interval::ALL
                }
                op => {
                    let bytes = if let Op::Block(BlockOp::Copy(bytes)) = op {
                        Interval::new(0, i64::from(bytes) - 1)
                    } else {
                        Interval::ALL
                    };
                    instruction.inputs().for_each(|input| touch(self.known[input.index()], bytes));
                    Interval::ALL
                }
            };
            self.known[index] = Known { range, slot };
        }
    }
}

/// The indices of a loop, unless it never runs.
fn indices(start: Interval, end: Interval, step: i128) -> Option<Interval> {
    let ([first, latest_start], [_, end]) = (start.ends(), end.ends());
    let slack = if first == latest_start { (end - 1 - first) % step } else { 0 };
    (first < end).then(|| Interval::new(first, end - 1 - slack))
}

/// The bytes that an access can touch, counted from its pointer. A vector of indices is any index.
fn reach(access: Access, index: Interval, lanes: i64) -> Interval {
    let (bytes, lanes) = (access.dtype.bytes() as i64, Interval::new(0, lanes - 1));
    let elements = match access.layout {
        Layout::Scalar | Layout::Splat | Layout::Indexed => index,
        Layout::Contiguous | Layout::Streaming => index.plus(lanes),
        Layout::Strided => index.apply(ScalarOp::Mul, lanes),
    };
    let offset = i64::from(access.offset);
    elements
        .apply(ScalarOp::Mul, Interval::point(bytes))
        .plus(Interval::new(offset, offset + bytes - 1))
}
