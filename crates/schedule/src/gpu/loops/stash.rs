//! The start of rows that are too long for registers, kept in shared memory for the passes after the first.
//!
//! Each thread reads back only what it has loaded itself.

use seamweld_fuse::TermId;
use seamweld_kernel::{Address, Pointer, Scalar};

use crate::tile::{Chunk, Tile};

/// One load at the first `points` points of each row of a block.
#[derive(Clone, Copy)]
pub(super) struct Stash {
    term: TermId,
    memory: Pointer,
    /// How many rows the block has.
    rows: i64,
    pub points: i64,
    /// Whether an earlier pass has filled it.
    is_full: bool,
}

impl Stash {
    /// As many whole `stride`s of `term` as fit in `room` bytes, if any do.
    pub fn new(
        tile: &mut Tile,
        term: TermId,
        rows: i64,
        [stride, length]: [i64; 2],
        room: i64,
    ) -> Option<Self> {
        let point_bytes = rows * tile.lanes() * tile.body.term(term).dtype.bytes() as i64;
        let points = (room / point_bytes).min(length) / stride * stride;
        let memory = (points > 0).then(|| tile.builder.shared((points * point_bytes) as usize))?;
        Some(Self { term, memory, rows, points, is_full: false })
    }

    pub fn filled(self) -> Self {
        Self { is_full: true, ..self }
    }

    /// Makes the term known at this thread's point among those from `first` on, which is bound.
    pub fn visit(self, tile: &mut Tile, first: Scalar, chunk: Chunk) {
        let (dtype, thread) = (tile.body.term(self.term).dtype, tile.builder.thread());
        let vector = tile.join(first, self.rows, thread);
        let address = Address {
            pointer: self.memory,
            index: Some(tile.times(vector, tile.lanes())),
            offset: 0,
        };
        if self.is_full {
            let kept = tile.builder.load(dtype, address, None);
            tile.assume(self.term, kept);
        } else {
            let loaded = tile.vector(self.term, chunk);
            tile.builder.store(dtype, address, loaded, None);
        }
    }
}
