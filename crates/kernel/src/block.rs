//! What a kernel for a GPU has beyond one for a CPU.
//!
//! Its tile is the work of a block of threads. Every thread runs the whole kernel with scalars and
//! vectors of its own, and all of them share the scratch memory. Threads come in warps of [`WARP`].

use crate::DType;

/// The threads that can exchange values without memory.
pub const WARP: usize = 32;
/// The threads that do a [`Dot`] together.
pub const DOT_THREADS: usize = 128;
/// The rows of a [`Dot`].
pub const DOT_ROWS: usize = 64;
/// What one asynchronous copy moves, and the alignment of every buffer of a block.
pub const PIECE_BYTES: usize = 16;
/// The size of a line of a [`Dot`]'s operand.
pub const LINE_BYTES: usize = 128;
/// The lines of a transposed operand that lie together.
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
    /// For each argument, a power of two that divides it.
    pub multiples: Vec<i64>,
}

/// An operation that only a block has. The operands follow each name in parentheses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BlockOp {
    /// The number of this thread.
    Thread,
    /// Waits for all threads. It parts their accesses to scratch memory into before and after.
    Barrier,
    /// (vector, thread): the vector of that thread of the warp. The whole warp must take part.
    Exchange,
    /// (scratch pointer, buffer pointer, condition): starts to copy one aligned piece, or to write
    /// zeros if the condition is zero.
    Copy,
    /// Closes a group of this thread's copies.
    Commit,
    /// Waits until at most this many of this thread's groups of copies are unfinished.
    AwaitCopies(u8),
    /// (vector, bundle?): a list of vectors, last first, for an instruction that takes many.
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
}

impl BlockOp {
    /// Whether the instruction matters even if nothing uses its value.
    pub const fn has_effect(self) -> bool {
        !matches!(self, Self::Thread | Self::Exchange | Self::Bundle | Self::Part(_))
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
    /// Whether each operand's lines are steps of depth, and not rows or columns. Only for 16 bits.
    pub is_transposed: [bool; 2],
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
            (outer * bytes / LINE_BYTES * PANEL_LINES + step, outer * bytes % LINE_BYTES)
        } else {
            (outer, step * bytes)
        };
        line * LINE_BYTES + (byte ^ (line % 8 * PIECE_BYTES))
    }
}
