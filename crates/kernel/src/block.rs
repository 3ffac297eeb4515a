//! What a kernel for a GPU has beyond one for a CPU.
//!
//! Its tile is the work of a block of threads. Every thread runs the whole kernel with scalars and
//! vectors of its own, and all of them share the scratch memory. Threads come in warps of [`WARP`].
//!
//! A kernel may place its scratch memory, copies and barriers itself, or leave that to [`crate::passes`].

use std::ops::Range;

use crate::ir::{Instruction, Kind, LaneOp, Op, Value};
use crate::{DType, Kernel, Scalar};

/// The threads that can exchange values without memory.
pub const WARP: usize = 32;
/// The registers of a multiprocessor.
pub const REGISTERS: usize = 1 << 16;
/// The threads that do a [`Dot`] together.
pub const DOT_THREADS: usize = 128;
/// The rows of a [`Dot`].
pub const DOT_ROWS: usize = 64;
/// The most that one asynchronous copy moves, and the alignment of every buffer of a block.
pub const PIECE_BYTES: usize = 16;
/// The size of a line of a [`Dot`]'s operand.
pub const LINE_BYTES: usize = 128;
/// The lines of a transposed operand of 16 bits that lie together: as many as a line has elements.
pub const PANEL_LINES: usize = 64;

/// The threads that run a tile, and what their code may assume.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Block {
    /// How many threads there are: a multiple of [`WARP`].
    pub threads: usize,
    /// How many blocks should fit a multiprocessor at once, which limits their registers.
    pub residents: usize,
    /// The results or their sources have only 16 bits, so `F32` division, roots and math functions may be off
    /// by 2^-15 of their value, and may flush denormals.
    pub is_coarse: bool,
    /// Every scalar that matters fits 32 bits, unless it comes from memory or from a vector.
    pub is_narrow: bool,
    /// A thread that has failed a check still stays inside its buffers. It then goes on without storing, so no
    /// branch keeps its loads from being issued together.
    pub outlives_checks: bool,
    /// For each argument, a power of two that divides it.
    pub multiples: Vec<i64>,
    /// For each slot that no launch still running can write, the bytes that are worth fetching before the launch can start.
    pub constants: Vec<Option<Range<usize>>>,
}

/// An operation that only a block has. The operands follow each name in parentheses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BlockOp {
    /// The number of this thread.
    Thread,
    /// Waits for all threads, or for all of its crew. It parts their accesses to scratch memory into before and after.
    Barrier,
    /// (vector, thread): the vector of that thread of the warp. The whole warp must take part.
    Exchange,
    /// (scratch pointer, buffer pointer, condition): starts to copy this many aligned bytes, which are 4, 8 or
    /// a piece, or to write zeros if the condition is zero.
    Copy(u8),
    /// Closes a group of this thread's copies.
    Commit,
    /// Waits until at most this many of this thread's groups of copies are unfinished.
    AwaitCopies(u8),
    /// (vector or scalar, bundle?): a list of values, last first, for an instruction that takes many.
    Bundle,
    /// (lhs, rhs, sums): starts a product. `lhs` is a pointer or a bundle, and `sums` a bundle.
    Dot(Dot),
    /// (dot): one vector of its sums. Until the dot has finished, only another dot may use it.
    Part(u8),
    /// Waits until at most this many dots are unfinished.
    AwaitDots(u8),
    /// The card's time in nanoseconds, as a scalar. The interpreter's stands still.
    Clock,
    /// Waits until the host and every card can see this thread's stores.
    Fence,
    /// (condition): bit `i` says whether it holds in thread `i` of the warp. The whole warp must take part.
    Ballot,
    /// (ok, detail): reports a fault with this code if `ok` is zero. Unlike at a check, the thread may go on.
    Report(u32),
    /// (pointer, vector, expected?): updates one element by lane 0 of the vector, atomically. Every lane of the result
    /// is what the element was. In scratch memory, barriers part such updates from loads and stores, and only integers
    /// can be updated.
    Atomic(Atomic),
    /// (scratch pointer, buffer, bundle, ring?): copies lines of a [`View`], as a [`Dot`] reads them. Only
    /// in a stage that does nothing else and that only dots read, on Hopper.
    /// The passes name the ring, and give it to one warp.
    Fetch(Fetch),

    /// Memory that the threads share. Only before the passes.
    Shared {
        /// Its size.
        bytes: u32,
        /// Its accesses have their barriers already.
        is_ordered: bool,
    },
    /// Opens a load part, and gives the buffer that this fills for what follows. The part may need no
    /// dot's result, and nothing that its loop carries. Only before the passes.
    Stage {
        /// The size of the buffer: a multiple of 1024.
        bytes: u32,
        /// How many such buffers there may be, so that loads can run ahead.
        buffers: u8,
    },
    /// Closes a load part. Only before the passes.
    Staged,
    /// The rest of the tile is written for this many threads, and takes the results so far from shared
    /// memory alone. Only before the passes, in a tile with fetches.
    Handover {
        /// A multiple of [`DOT_THREADS`].
        threads: u16,
    },

    /// (scratch pointer): a ring there. All threads declare it, and then pass a barrier. Only on Hopper.
    Ring(Ring),
    /// (ring): the buffer of this warp's next turn.
    Cursor,
    /// (ring): waits until that buffer is free, and holds it for writing.
    Claim,
    /// (ring): ends this warp's writes and its turn. Fetches may still be under way.
    Publish,
    /// (ring): waits until that buffer is full, holds it for reading, and ends the turn.
    Take,
    /// (ring): lets go of the oldest buffer that is held for reading, if more than this many are.
    Release(u8),
    /// The threads that come here are a crew from now on. Only the first crew may pass barriers.
    Crew {
        /// How many there are.
        threads: u16,
        /// What each may use, unless this is zero. The last crew gives up what the others gain.
        registers: u8,
    },
    /// Ends the thread.
    Leave,
}

impl BlockOp {
    /// Whether the instruction matters even if nothing uses its value.
    pub const fn has_effect(self) -> bool {
        use BlockOp::*;
        !matches!(self, Thread | Exchange | Ballot | Bundle | Part(_) | Shared { .. } | Cursor)
    }
}

/// An atomic update of one element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Atomic {
    /// An integer of 32 or 64 bits, or for a sum `F16`, `F32` or `F64`.
    pub dtype: DType,
    /// `Add`, `Min`, `Max`, `And`, `Or` or `Xor`. With none, the element is replaced if it is the expected one.
    pub combine: Option<LaneOp>,
    /// Whether it orders the thread's other accesses, as a lock does.
    pub is_ordered: bool,
}

/// Buffers that some warps fill in turn, and others read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ring {
    /// The size of one buffer.
    pub bytes: u32,
    /// How many there are, up to 16.
    pub buffers: u8,
    /// How many warps write each.
    pub writers: u8,
    /// How many warps read each.
    pub readers: u8,
    /// Whether only fetches write it and only dots read it, and no thread by itself.
    pub is_fetched: bool,
}

impl Ring {
    /// The buffers, and two counters for each.
    pub const fn whole_bytes(self) -> u32 {
        (self.bytes + 16) * self.buffers as u32
    }
}

/// What one [`BlockOp::Fetch`] copies: a line along the first axis of its view, at consecutive positions of
/// the second. What lies past the end of an axis is zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fetch {
    /// The size of an element.
    pub element_bytes: u8,
    /// Up to 256.
    pub lines: u16,
}

/// A number that is known when a launch starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Count {
    /// This one.
    Constant(i64),
    /// The argument in this slot.
    Argument(u32),
}

impl Count {
    /// Its value in a launch with these arguments.
    pub fn of(self, arguments: &[i64]) -> i64 {
        match self {
            Self::Constant(count) => count,
            Self::Argument(slot) => arguments[slot as usize],
        }
    }
}

/// A tensor within a buffer. Its offset and its steps are multiples of a piece, but the first step is one element.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct View {
    /// What is copied at a time.
    pub fetch: Fetch,
    /// The buffer's slot.
    pub slot: usize,
    /// In bytes.
    pub offset: Count,
    /// The length and the step in bytes of two to five axes, from the innermost out.
    pub axes: Vec<[Count; 2]>,
}

/// One axis of the view that a fetch reads. Its length and its step are constants or arguments.
#[derive(Clone, Copy)]
pub struct ViewAxis {
    /// Where the fetch starts.
    pub position: Scalar,
    /// In elements.
    pub length: Scalar,
    /// In bytes.
    pub step: Scalar,
}

impl Kernel {
    /// The view that `instruction`, a fetch, reads; and its position along each axis.
    pub fn view(&self, instruction: &Instruction) -> (View, Vec<Value>) {
        let (Op::Block(BlockOp::Fetch(fetch)), Op::Buffer(slot)) =
            (instruction.op, self[instruction.operand(1)].op)
        else {
            panic!("a fetch reads a whole buffer")
        };
        let count = |value: Value| match self[value].op {
            Op::Int(count) => Count::Constant(count),
            Op::Argument(slot) => Count::Argument(slot),
            _ => panic!("a view is made of constants and arguments"),
        };
        let scalars = self.bundle(instruction.operand(2));
        let (corner, axes) =
            scalars[1..].chunks(3).map(|axis| (axis[0], [count(axis[1]), count(axis[2])])).unzip();
        (View { fetch, slot: slot as usize, offset: count(scalars[0]), axes }, corner)
    }

    /// Whether `pointer` is into a buffer that no launch still running can write.
    pub fn is_constant(&self, mut pointer: Value) -> bool {
        while self[pointer].op == Op::Advance {
            pointer = self[pointer].operand(0);
        }
        let constants = self.block.as_ref().map_or(&[][..], |block| &block.constants);
        matches!(self[pointer].op, Op::Buffer(slot) if matches!(constants.get(slot as usize), Some(Some(_))))
    }

    /// Whether any of its instructions is a block operation that passes `test`.
    pub fn has(&self, test: impl Fn(BlockOp) -> bool) -> bool {
        self.instructions
            .iter()
            .any(|instruction| matches!(instruction.op, Op::Block(op) if test(op)))
    }

    /// The registers that each thread must be able to have: its dots' sums cannot wait in memory.
    pub fn least_registers(&self) -> usize {
        const BESIDE_SUMS: usize = 64;
        // A dot whose first operand is in registers keeps the sums of another alive, as in attention.
        let widest = |lhs: Kind| {
            let sums = self.instructions.iter().filter_map(|instruction| match instruction.op {
                Op::Block(BlockOp::Dot(dot)) if self[instruction.operand(0)].kind == lhs => {
                    Some(usize::from(dot.columns) * dot.sum_type().bytes() / 8)
                }
                _ => None,
            });
            sums.max().unwrap_or(0)
        };
        (BESIDE_SUMS + widest(Kind::Pointer) + widest(Kind::Bundle)).min(255)
    }

    /// The distinct views that its fetches read.
    pub fn views(&self) -> Vec<View> {
        let mut views = Vec::new();
        for instruction in &self.instructions {
            if let Op::Block(BlockOp::Fetch(_)) = instruction.op {
                let view = self.view(instruction).0;
                views.extend((!views.contains(&view)).then_some(view));
            }
        }
        views
    }
}

/// `sums + lhs x rhs` for [`DOT_ROWS`] rows, by [`DOT_THREADS`] consecutive threads. The order of the
/// sum is unspecified but fixed.
///
/// An operand in scratch memory starts at a multiple of 1024 bytes and is made of lines, whose pieces
/// are shuffled so that the tensor cores read them without conflicts: see [`Dot::offset`]. The sums are
/// spread over the threads as [`Dot::position`] says, and so is a first operand that is a bundle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Dot {
    /// The operands: a float, `I32` or `I64`. The sums of 16-bit floats are `F32`.
    pub dtype: DType,
    /// `F32` operands are cut to ten bits of fraction. Only for operands in scratch memory.
    pub is_tf32: bool,
    /// A multiple of four vectors, up to 256.
    pub columns: u16,
    /// A multiple of 32 bytes, up to a line.
    pub depth: u8,
    /// Whether each operand's lines are steps of depth, and not rows or columns. Only for 16 bits, and for whole
    /// lines of `F64` in a kernel without checks.
    pub is_transposed: [bool; 2],
    /// How many of the rows and of the columns matter. The others need not be written, and have unspecified sums.
    pub used: [u16; 2],
}

impl Dot {
    /// The type of the sums.
    pub const fn sum_type(self) -> DType {
        if self.dtype.bytes() == 2 { DType::F32 } else { self.dtype }
    }

    /// How many vectors hold a thread's share of `columns` columns.
    pub const fn vectors(columns: usize, lanes: usize) -> usize {
        columns / (2 * lanes)
    }

    /// The row and the column that a lane of one of a thread's vectors holds.
    pub const fn position(thread: usize, vector: usize, lane: usize, lanes: usize) -> [usize; 2] {
        let row = thread % DOT_THREADS / WARP * 16 + vector % 2 * 8 + thread % WARP / 4;
        [row, vector / 2 * 4 * lanes + lane / 2 * 8 + thread % 4 * 2 + lane % 2]
    }

    /// The byte offset of the element of operand `side` at a row or column, and a step of depth.
    pub const fn offset(self, side: usize, outer: usize, step: usize) -> usize {
        let bytes = self.dtype.bytes();
        let (line, byte) = if self.is_transposed[side] {
            (outer * bytes / LINE_BYTES * (LINE_BYTES / bytes) + step, outer * bytes % LINE_BYTES)
        } else {
            (outer, step * bytes)
        };
        line * LINE_BYTES + (byte ^ (line % 8 * PIECE_BYTES))
    }
}
