//! The instructions of a block of threads.

use super::{Builder, Pointer, Scalar, Vector};
use crate::block::{Atomic, Block, BlockOp, Dot, Fetch, ViewAxis, WARP};
use crate::ir::{Instruction, Kind, LaneOp, Op, Value};
use crate::{Comparison, DType};

/// Where the first operand of a dot is.
#[derive(Clone, Copy)]
pub enum Factor<'a> {
    /// In scratch memory.
    Lines(Pointer),
    /// Spread over the threads as sums are. The dot rounds it to its type.
    Vectors(&'a [Vector]),
}

/// The passes work on untyped values.
macro_rules! untyped {
    ($($typed:ident),*) => {$(
        impl $typed {
            pub(crate) fn of(value: Value) -> Self {
                Self(value)
            }

            pub(crate) fn value(self) -> Value {
                self.0
            }
        }
    )*};
}

untyped!(Scalar, Pointer, Vector);

impl Builder {
    /// Starts a kernel whose tile is run by a block of threads, each with vectors of `lanes` lanes.
    pub fn for_block(lanes: usize, block: Block) -> Self {
        assert!(block.threads.is_multiple_of(WARP), "a block is made of whole warps");
        Self { block: Some(block), ..Self::new(lanes) }
    }

    pub(crate) fn is_coarse(&self) -> bool {
        self.block.as_ref().is_some_and(|block| block.is_coarse)
    }

    /// Whether the code after a failed check runs, as [`Block::outlives_checks`] says.
    pub fn outlives_checks(&self) -> bool {
        self.block.as_ref().is_some_and(|block| block.outlives_checks)
    }

    /// The number of this thread in its block.
    pub fn thread(&mut self) -> Scalar {
        Scalar(self.pure(Op::Block(BlockOp::Thread), Kind::Scalar, &[]))
    }

    /// Waits for all the threads of the block.
    pub fn barrier(&mut self) {
        self.block_op(BlockOp::Barrier, Kind::Nothing, &[]);
    }

    /// The card's time in nanoseconds.
    pub fn clock(&mut self) -> Scalar {
        Scalar(self.block_op(BlockOp::Clock, Kind::Scalar, &[]))
    }

    /// Waits until the host and every card can see this thread's stores.
    pub fn fence(&mut self) {
        self.block_op(BlockOp::Fence, Kind::Nothing, &[]);
    }

    /// The `vector` of thread number `source` of this warp. The whole warp must take part.
    pub fn exchange(&mut self, vector: Vector, source: Scalar) -> Vector {
        if self.kind(vector) == Kind::Mask {
            let (one, zero) = (self.bits(Kind::Bits32, 1), self.bits(Kind::Bits32, 0));
            let flags = self.select(vector, one, zero);
            let flags = self.exchange(flags, source);
            return self.compare_lanes(Comparison::NotEqual, DType::I32, flags, zero);
        }
        Vector(self.block_op(BlockOp::Exchange, self.kind(vector), &[vector.0, source.0]))
    }

    /// Starts to copy 4, 8 or 16 aligned `bytes` from a buffer to scratch memory, or zeros unless `is_read`.
    pub fn copy(&mut self, bytes: usize, to: Pointer, from: Pointer, is_read: Scalar) {
        self.block_op(BlockOp::Copy(bytes as u8), Kind::Nothing, &[to.0, from.0, is_read.0]);
    }

    /// Closes a group of copies.
    pub fn commit(&mut self) {
        self.block_op(BlockOp::Commit, Kind::Nothing, &[]);
    }

    /// Waits for all of this thread's groups of copies but the latest `pending`.
    pub fn await_copies(&mut self, pending: usize) {
        self.block_op(BlockOp::AwaitCopies(pending as u8), Kind::Nothing, &[]);
    }

    /// Starts `sums + lhs x rhs`. Until it has been awaited, only another dot may use the result.
    pub fn dot(&mut self, dot: Dot, lhs: Factor, rhs: Pointer, sums: &[Vector]) -> Vec<Vector> {
        assert_eq!(sums.len(), Dot::vectors(dot.columns.into(), self.lanes), "a sum is missing");
        let lhs = match lhs {
            Factor::Lines(pointer) => pointer.0,
            Factor::Vectors(vectors) => self.bundle(vectors.iter().map(|vector| vector.0)),
        };
        let operands = [lhs, rhs.0, self.bundle(sums.iter().map(|sum| sum.0))];
        let whole = self.block_op(BlockOp::Dot(dot), Kind::Bundle, &operands);
        let kind = Kind::of(dot.sum_type());
        (0..sums.len() as u8)
            .map(|number| Vector(self.block_op(BlockOp::Part(number), kind, &[whole])))
            .collect()
    }

    /// Waits for all dots but the latest `pending`.
    pub fn await_dots(&mut self, pending: usize) {
        self.block_op(BlockOp::AwaitDots(pending as u8), Kind::Nothing, &[]);
    }

    /// Bit `i` says whether `condition` holds in thread `i` of this warp. The whole warp must take part.
    pub fn ballot(&mut self, condition: Scalar) -> Scalar {
        Scalar(self.block_op(BlockOp::Ballot, Kind::Scalar, &[condition.0]))
    }

    /// Reports a fault if `ok` is zero, and lets the thread go on to meet the others.
    pub fn report(&mut self, ok: Scalar, code: u32, detail: Scalar) {
        self.block_op(BlockOp::Report(code), Kind::Nothing, &[ok.0, detail.0]);
    }

    /// Updates the element at `pointer`. See [`BlockOp::Atomic`].
    pub fn atomic(
        &mut self,
        atomic: Atomic,
        pointer: Pointer,
        vector: Vector,
        expected: Option<Vector>,
    ) -> Vector {
        let operands =
            Vec::from_iter([pointer.0, vector.0].into_iter().chain(expected.map(|own| own.0)));
        Vector(self.block_op(BlockOp::Atomic(atomic), self.kind(vector), &operands))
    }

    /// `2^x` for `F32`, within 2 ULP, with denormal results flushed to zero.
    pub fn exp2(&mut self, x: Vector) -> Vector {
        Vector(self.pure(Op::Lanewise(LaneOp::Exp2, DType::F32), Kind::Bits32, &[x.0]))
    }

    /// How many bits of each `U32` are set.
    pub fn count_ones(&mut self, x: Vector) -> Vector {
        self.lanewise(LaneOp::CountOnes, DType::U32, &[x])
    }

    /// Memory that the threads share. [`lower`](crate::passes::lower) gives it a place and its barriers.
    pub fn shared(&mut self, bytes: usize) -> Pointer {
        let shared = BlockOp::Shared { bytes: bytes as u32, is_ordered: false };
        Pointer(self.block_op(shared, Kind::Pointer, &[]))
    }

    /// The same, but the caller places the barriers. It needs none between accesses that stay with one thread.
    pub fn shared_with_own_barriers(&mut self, bytes: usize) -> Pointer {
        let shared = BlockOp::Shared { bytes: bytes as u32, is_ordered: true };
        Pointer(self.block_op(shared, Kind::Pointer, &[]))
    }

    /// Opens a load part, and returns the buffer that it fills. See [`BlockOp::Stage`].
    pub fn begin_stage(&mut self, bytes: usize, buffers: usize) -> Pointer {
        let stage = BlockOp::Stage { bytes: bytes as u32, buffers: buffers as u8 };
        Pointer(self.block_op(stage, Kind::Pointer, &[]))
    }

    /// Closes a load part.
    pub fn end_stage(&mut self) {
        self.block_op(BlockOp::Staged, Kind::Nothing, &[]);
    }

    /// Copies lines of the [`View`](crate::block::View) that starts `offset` bytes into `buffer`.
    pub fn fetch(
        &mut self,
        fetch: Fetch,
        destination: Pointer,
        (buffer, offset): (Pointer, Scalar),
        axes: &[ViewAxis],
    ) {
        let scalars = axes.iter().flat_map(|axis| [axis.position.0, axis.length.0, axis.step.0]);
        let view = self.bundle([offset.0].into_iter().chain(scalars));
        self.block_op(BlockOp::Fetch(fetch), Kind::Nothing, &[destination.0, buffer.0, view]);
    }

    /// Leaves the rest of the tile to `threads` other threads. See [`BlockOp::Handover`].
    pub fn hand_over(&mut self, threads: usize) {
        self.block_op(BlockOp::Handover { threads: threads as u16 }, Kind::Nothing, &[]);
    }

    /// Appends an instruction that opens or closes no region, and whose operands are this builder's.
    pub(crate) fn append(&mut self, instruction: Instruction) -> Value {
        let op = instruction.op;
        let is_pinned = op.has_effect() || matches!(op, Op::Load(_) | Op::Block(_));
        if is_pinned && op != Op::Block(BlockOp::Thread) {
            return self.pinned(instruction);
        }
        self.pure(op, instruction.kind, &Vec::from_iter(instruction.inputs()))
    }

    fn bundle(&mut self, values: impl Iterator<Item = Value>) -> Value {
        let append = |rest: Option<Value>, value: Value| {
            let operands: Vec<_> = [value].into_iter().chain(rest).collect();
            Some(self.block_op(BlockOp::Bundle, Kind::Bundle, &operands))
        };
        values.fold(None, append).expect("a bundle has a value")
    }

    fn block_op(&mut self, op: BlockOp, kind: Kind, operands: &[Value]) -> Value {
        self.pinned(Instruction::new(Op::Block(op), kind, operands))
    }
}
