//! Runs the threads of a block one after the other, each as far as it gets without the others.

use std::collections::VecDeque;

use super::memory::{Place, SCRATCH};
use super::{Lanes, Thread, pair};
use crate::block::{BlockOp, Dot, PIECE_BYTES, WARP};
use crate::ir::{Instruction, Kind, LaneOp, MAX_LANES, Op, Value};
use crate::{DType, Fault, Literal, semantics};

/// What a thread has started and not yet waited for.
#[derive(Default)]
pub(super) struct Pending {
    open_copies: Vec<Place>,
    copies: VecDeque<Vec<Place>>,
    /// What each dot reads.
    dots: VecDeque<Vec<Place>>,
    /// The result of the latest dot.
    sums: Vec<Lanes>,
}

pub(super) fn run(threads: &mut [Thread]) -> Result<(), Fault> {
    loop {
        threads.chunks_mut(WARP).try_for_each(run_warp)?;
        let Some(_) = meeting_point(threads) else { return Ok(()) };
        threads[0].memory.borrow_mut().phase += 1;
        threads.iter_mut().for_each(|thread| thread.position += 1);
    }
}

/// Runs a warp to its next barrier, or to the end.
fn run_warp(warp: &mut [Thread]) -> Result<(), Fault> {
    loop {
        warp.iter_mut().try_for_each(Thread::run_alone)?;
        let Some(instruction) = meeting_point(warp) else { return Ok(()) };
        match instruction.op {
            Op::Block(BlockOp::Exchange) => exchange(warp, &instruction),
            Op::Block(BlockOp::Dot(dot)) => {
                (0..WARP).for_each(|index| multiply(warp, index, dot, &instruction))
            }
            _ => return Ok(()),
        }
        warp.iter_mut().for_each(|thread| thread.position += 1);
    }
}

/// The instruction that all of `threads` wait at, unless they have ended.
fn meeting_point(threads: &[Thread]) -> Option<Instruction> {
    let position = threads[0].position;
    assert!(
        threads.iter().all(|thread| thread.position == position),
        "threads that must meet at %{position} have gone different ways"
    );
    threads[0].kernel.instructions.get(position).copied()
}

fn exchange(warp: &mut [Thread], instruction: &Instruction) {
    for index in 0..WARP {
        let source = warp[index].scalar(instruction.operand(1)) as usize % WARP;
        let lanes = warp[source].values[instruction.operand(0).index()];
        let position = warp[index].position;
        warp[index].values[position] = lanes;
    }
}

/// Computes one thread's share of a dot.
fn multiply(warp: &mut [Thread], index: usize, dot: Dot, instruction: &Instruction) {
    let [lhs, rhs, sums] = [0, 1, 2].map(|slot| instruction.operand(slot));
    let (thread, depth) = (&warp[index], usize::from(dot.depth));
    let (lanes, mut touched) = (thread.kernel.lanes, Vec::new());
    let position = |vector, lane| Dot::position(thread.number, vector, lane, lanes);
    let mut from_scratch = |side: usize, pointer: Value, outer: usize| -> Vec<u64> {
        let (buffer, start) = thread.place(pointer);
        assert!(buffer == SCRATCH && start % 1024 == 0, "an operand of a dot is misplaced");
        let element = |step| {
            let place = (buffer, start + dot.offset(side, outer, step) as i64);
            touched.push(place);
            widen(dot, thread.memory.borrow_mut().read(thread.number, place, dot.dtype.bytes()))
        };
        (0..depth).map(element).collect()
    };
    let rows = [0, 1].map(|half| match thread.kernel[lhs].kind {
        Kind::Pointer => from_scratch(0, lhs, position(half, 0)[0]),
        _ => row_of_bundle(&warp[index / 4 * 4..][..4], lhs, half, dot),
    });
    let mut sums = thread.bundle(sums);
    for (number, halves) in sums.chunks_mut(2).enumerate() {
        for lane in 0..lanes {
            let column = from_scratch(1, rhs, position(2 * number, lane)[1]);
            for (sum, row) in halves.iter_mut().zip(&rows) {
                let factors = row.iter().zip(&column);
                sum[lane] = factors.fold(sum[lane], |sum, (a, b)| multiply_add(dot, *a, *b, sum));
            }
        }
    }
    warp[index].pending.sums = sums;
    warp[index].pending.dots.push_back(touched);
}

/// One row of a first operand that four neighbouring threads hold.
fn row_of_bundle(threads: &[Thread], bundle: Value, half: usize, dot: Dot) -> Vec<u64> {
    let mut row = vec![0; dot.depth.into()];
    for thread in threads {
        let lanes = thread.kernel.lanes;
        for (number, vector) in thread.bundle(bundle).iter().enumerate().skip(half).step_by(2) {
            for (lane, &bits) in vector[..lanes].iter().enumerate() {
                let value = Literal { dtype: dot.sum_type(), bits }.to_f64();
                let is_rounded = dot.dtype != dot.sum_type();
                row[Dot::position(thread.number, number, lane, lanes)[1]] = if is_rounded {
                    widen(dot, Literal::from_f64(dot.dtype, value).bits)
                } else {
                    bits
                };
            }
        }
    }
    row
}

/// An operand's element as one of the sums' type.
fn widen(dot: Dot, bits: u64) -> u64 {
    match dot.dtype {
        DType::F16 | DType::BF16 => {
            Literal::from_f64(DType::F32, Literal { dtype: dot.dtype, bits }.to_f64()).bits
        }
        _ if dot.is_tf32 => bits & !0x1fff,
        _ => bits,
    }
}

fn multiply_add(dot: Dot, a: u64, b: u64, sum: u64) -> u64 {
    let dtype = dot.sum_type();
    if dtype.is_float() {
        return semantics::lanewise(LaneOp::MulAdd, dtype, [a, b, sum]);
    }
    semantics::lanewise(LaneOp::Add, dtype, [a.wrapping_mul(b), sum, 0])
}

impl Thread<'_> {
    /// Runs an instruction of a block, and says whether that was possible without other threads.
    pub(super) fn step_in_block(&mut self, op: BlockOp, instruction: &Instruction) -> bool {
        match op {
            BlockOp::Barrier | BlockOp::Exchange | BlockOp::Dot(_) => return false,
            BlockOp::Thread => self.values[self.position] = pair(self.number as u64, 0),
            BlockOp::Clock => self.values[self.position] = pair(0, 0),
            BlockOp::Bundle | BlockOp::Fence => {}
            BlockOp::Part(number) => {
                self.values[self.position] = self.pending.sums[usize::from(number)]
            }
            BlockOp::Copy => self.copy(instruction),
            BlockOp::Commit => {
                self.pending.copies.push_back(std::mem::take(&mut self.pending.open_copies))
            }
            BlockOp::AwaitCopies(pending) => {
                for place in all_but(&mut self.pending.copies, pending) {
                    self.memory.borrow_mut().set_in_flight(place, PIECE_BYTES, false);
                }
            }
            // A dot may read its operands at any time until now.
            BlockOp::AwaitDots(pending) => {
                for place in all_but(&mut self.pending.dots, pending) {
                    self.memory.borrow_mut().read(self.number, place, 1);
                }
            }
        }
        true
    }

    fn copy(&mut self, instruction: &Instruction) {
        let [to, from] = [0, 1].map(|slot| self.place(instruction.operand(slot)));
        let is_read = self.scalar(instruction.operand(2)) != 0;
        assert!((to.1 | from.1) % PIECE_BYTES as i64 == 0, "a copy is not aligned");
        let mut memory = self.memory.borrow_mut();
        for word in (0..PIECE_BYTES as i64).step_by(8) {
            let bits =
                if is_read { memory.read(self.number, (from.0, from.1 + word), 8) } else { 0 };
            memory.write(self.number, (to.0, to.1 + word), 8, bits);
        }
        memory.set_in_flight(to, PIECE_BYTES, true);
        self.pending.open_copies.push(to);
    }

    fn place(&self, pointer: Value) -> Place {
        let lanes = &self.values[pointer.index()];
        (lanes[1], lanes[0] as i64)
    }

    fn bundle(&self, bundle: Value) -> Vec<[u64; MAX_LANES]> {
        self.kernel.bundle(bundle).into_iter().map(|vector| self.values[vector.index()]).collect()
    }
}

fn all_but(groups: &mut VecDeque<Vec<Place>>, latest: u8) -> impl Iterator<Item = Place> {
    groups.drain(..groups.len().saturating_sub(latest.into())).flatten()
}
