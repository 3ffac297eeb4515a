//! Runs the threads of a block one after the other, each as far as it gets without the others.

use std::collections::VecDeque;

use super::memory::{Place, SCRATCH};
use super::ring::RingState;
use super::{Lanes, Thread, pair};
use crate::block::{BlockOp, Dot, LINE_BYTES, PIECE_BYTES, WARP};
use crate::ir::{Instruction, Kind, LaneOp, MAX_LANES, Op, Value};
use crate::{DType, Fault, Literal, semantics};

/// What a thread has started and not yet waited for.
#[derive(Default)]
pub(super) struct Pending {
    open_copies: Vec<(Place, usize)>,
    copies: VecDeque<Vec<(Place, usize)>>,
    /// What each dot reads.
    dots: VecDeque<Vec<Place>>,
    /// The result of the latest dot.
    sums: Vec<Lanes>,
    /// The size of its crew, once it has one.
    crew: Option<usize>,
}

pub(super) fn run(threads: &mut [Thread]) -> Result<(), Fault> {
    loop {
        let mut has_signalled = false;
        for warp in threads.chunks_mut(WARP) {
            has_signalled |= run_warp(warp)?;
        }
        let crew = threads[0].pending.crew.unwrap_or(threads.len());
        let crew = &mut threads[..crew];
        if crew.iter().all(|thread| thread.next_op() == Some(Op::Block(BlockOp::Barrier))) {
            meeting_point(crew);
            crew[0].memory.borrow_mut().phase += 1;
            crew.iter_mut().for_each(|thread| thread.position += 1);
        } else if !has_signalled {
            let waiting = threads.iter().find(|thread| thread.next_op().is_some());
            let Some(Thread { number, position, .. }) = waiting else { return Ok(()) };
            panic!("thread {number} waits forever at %{position}");
        }
    }
}

/// Runs a warp until it must wait for others, or to the end. Says whether it changed a ring.
fn run_warp(warp: &mut [Thread]) -> Result<bool, Fault> {
    let mut has_signalled = false;
    loop {
        warp.iter_mut().try_for_each(Thread::run_alone)?;
        let Some(instruction) = meeting_point(warp) else { return Ok(has_signalled) };
        let Op::Block(op) = instruction.op else { unreachable!("a thread runs the rest alone") };
        match op {
            BlockOp::Barrier => return Ok(has_signalled),
            BlockOp::Exchange => exchange(warp, &instruction),
            BlockOp::Ballot => ballot(warp, &instruction),
            BlockOp::Dot(dot) => {
                (0..WARP).for_each(|index| multiply(warp, index, dot, &instruction))
            }
            BlockOp::Fetch(_) => warp[0].fetch(&instruction),
            _ => {
                let (ring, number) = (warp[0].place(instruction.operand(0)), warp[0].number / WARP);
                if !warp[0].memory.borrow_mut().signal(op, ring, number) {
                    return Ok(has_signalled);
                }
                has_signalled = true;
            }
        }
        warp.iter_mut().for_each(|thread| thread.position += 1);
    }
}

fn ballot(warp: &mut [Thread], instruction: &Instruction) {
    let votes =
        warp.iter().rev().map(|thread| u64::from(thread.scalar(instruction.operand(0)) != 0));
    let bits = votes.fold(0, |bits, vote| bits << 1 | vote);
    warp.iter_mut().for_each(|thread| thread.values[thread.position] = pair(bits, 0));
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
        if outer >= usize::from(dot.used[side]) {
            // A NaN, so that nothing can rely on these sums.
            return vec![u64::MAX >> (64 - 8 * dot.sum_type().bytes()); depth];
        }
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
            BlockOp::Barrier
            | BlockOp::Exchange
            | BlockOp::Ballot
            | BlockOp::Dot(_)
            | BlockOp::Fetch(_)
            | BlockOp::Claim
            | BlockOp::Publish
            | BlockOp::Take
            | BlockOp::Release(_) => return false,
            BlockOp::Shared { .. }
            | BlockOp::Stage { .. }
            | BlockOp::Staged
            | BlockOp::Handover { .. } => {
                panic!("the kernel has not been through the passes")
            }
            BlockOp::Ring(ring) => {
                let (_, start) = self.place(instruction.operand(0));
                self.values[self.position] = pair(start as u64, SCRATCH);
                if self.number == 0 {
                    let warps = self.kernel.block.as_ref().map_or(0, |block| block.threads / WARP);
                    self.memory.borrow_mut().rings.push(RingState::new(ring, start, warps));
                }
            }
            BlockOp::Cursor => {
                let mut memory = self.memory.borrow_mut();
                let ring = memory.ring(self.place(instruction.operand(0))).expect("it is a ring");
                self.values[self.position] =
                    pair(ring.cursor(self.number / WARP).start as u64, SCRATCH);
            }
            BlockOp::Crew { threads, .. } => self.pending.crew = Some(threads.into()),
            BlockOp::Leave => self.position = self.kernel.instructions.len() - 1,
            BlockOp::Thread => self.values[self.position] = pair(self.number as u64, 0),
            BlockOp::Clock => self.values[self.position] = pair(0, 0),
            BlockOp::Bundle | BlockOp::Fence | BlockOp::Report(_) => {}
            BlockOp::Atomic(atomic) => self.update(instruction, atomic),
            BlockOp::Part(number) => {
                self.values[self.position] = self.pending.sums[usize::from(number)]
            }
            BlockOp::Copy(bytes) => self.copy(instruction, bytes.into()),
            BlockOp::Commit => {
                self.pending.copies.push_back(std::mem::take(&mut self.pending.open_copies))
            }
            BlockOp::AwaitCopies(pending) => {
                for (place, bytes) in all_but(&mut self.pending.copies, pending) {
                    self.memory.borrow_mut().set_in_flight(place, bytes, false);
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

    fn copy(&mut self, instruction: &Instruction, bytes: usize) {
        let [to, from] = [0, 1].map(|slot| self.place(instruction.operand(slot)));
        let is_read = self.scalar(instruction.operand(2)) != 0;
        assert!((to.1 | from.1) % bytes as i64 == 0, "a copy is not aligned");
        let (mut memory, size) = (self.memory.borrow_mut(), bytes.min(8));
        for word in (0..bytes as i64).step_by(size) {
            let bits =
                if is_read { memory.read(self.number, (from.0, from.1 + word), size) } else { 0 };
            memory.write(self.number, (to.0, to.1 + word), size, bits);
        }
        memory.set_in_flight(to, bytes, true);
        self.pending.open_copies.push((to, bytes));
    }

    fn fetch(&self, instruction: &Instruction) {
        let ((view, corner), (_, start)) =
            (self.kernel.view(instruction), self.place(instruction.operand(0)));
        let axes: Vec<_> =
            view.axes.iter().map(|axis| axis.map(|count| count.of(self.arguments))).collect();
        let (offset, bytes) =
            (view.offset.of(self.arguments), usize::from(view.fetch.element_bytes));
        let is_whole = |bytes: i64| bytes >= 0 && bytes % PIECE_BYTES as i64 == 0;
        assert!(
            start % 1024 == 0
                && is_whole(offset)
                && axes[0][1] == bytes as i64
                && axes[1..].iter().all(|[_, step]| is_whole(*step))
                && axes.iter().all(|[length, _]| (1..1 << 31).contains(length)),
            "a fetch cannot read {axes:?} at {offset}"
        );
        let mut memory = self.memory.borrow_mut();
        for line in 0..usize::from(view.fetch.lines) {
            for byte in (0..LINE_BYTES).step_by(bytes) {
                let moves = [byte / bytes, line, 0, 0, 0];
                let mut places = corner.iter().zip(moves).zip(&axes);
                let source = places.try_fold(offset, |offset, ((first, moved), [length, step])| {
                    let position = self.scalar(*first) + moved as i64;
                    (0..*length).contains(&position).then(|| offset + position * step)
                });
                let read = |offset| memory.read(self.number, (view.slot as u64, offset), bytes);
                let bits = source.map_or(0, read);
                let within = line * LINE_BYTES + (byte ^ (line % 8 * PIECE_BYTES));
                memory.write(self.number, (SCRATCH, start + within as i64), bytes, bits);
            }
        }
    }

    fn next_op(&self) -> Option<Op> {
        self.kernel.instructions.get(self.position).map(|instruction| instruction.op)
    }

    fn place(&self, pointer: Value) -> Place {
        let lanes = &self.values[pointer.index()];
        (lanes[1], lanes[0] as i64)
    }

    fn bundle(&self, bundle: Value) -> Vec<[u64; MAX_LANES]> {
        self.kernel.bundle(bundle).into_iter().map(|vector| self.values[vector.index()]).collect()
    }
}

fn all_but<T>(groups: &mut VecDeque<Vec<T>>, latest: u8) -> impl Iterator<Item = T> {
    groups.drain(..groups.len().saturating_sub(latest.into())).flatten()
}
