//! The instructions of a block of threads.

use super::{Builder, Pointer, Scalar, Vector};
use crate::block::{Block, BlockOp, Dot, WARP};
use crate::ir::{Instruction, Kind, Op, Value};
use crate::{Comparison, DType};

/// Where the first operand of a dot is.
#[derive(Clone, Copy)]
pub enum Factor<'a> {
    /// In scratch memory.
    Lines(Pointer),
    /// Spread over the threads as sums are. The dot rounds it to its type.
    Vectors(&'a [Vector]),
}

impl Builder {
    /// Starts a kernel whose tile is run by a block of threads, each with vectors of `lanes` lanes.
    pub fn for_block(lanes: usize, block: Block) -> Self {
        assert!(block.threads.is_multiple_of(WARP), "a block is made of whole warps");
        Self { block: Some(block), ..Self::new(lanes) }
    }

    pub(crate) fn is_coarse(&self) -> bool {
        self.block.as_ref().is_some_and(|block| block.is_coarse)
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

    /// Starts to copy an aligned piece from a buffer to scratch memory, or zeros unless `is_read`.
    pub fn copy(&mut self, destination: Pointer, source: Pointer, is_read: Scalar) {
        self.block_op(BlockOp::Copy, Kind::Nothing, &[destination.0, source.0, is_read.0]);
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
            Factor::Vectors(vectors) => self.bundle(vectors),
        };
        let operands = [lhs, rhs.0, self.bundle(sums)];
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

    fn bundle(&mut self, vectors: &[Vector]) -> Value {
        let append = |rest: Option<Value>, vector: &Vector| {
            let operands: Vec<_> = [vector.0].into_iter().chain(rest).collect();
            Some(self.block_op(BlockOp::Bundle, Kind::Bundle, &operands))
        };
        vectors.iter().fold(None, append).expect("a bundle has a vector")
    }

    fn block_op(&mut self, op: BlockOp, kind: Kind, operands: &[Value]) -> Value {
        self.pinned(Instruction::new(Op::Block(op), kind, operands))
    }
}
