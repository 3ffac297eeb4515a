//! Does one tile of a kernel inside another.

use super::rewriter::Rewriter;
use crate::ir::Op;
use crate::{Builder, Kernel, Pointer, Scalar};

/// What a launch would give to a tile.
pub struct Given<'g> {
    /// The number of the tile.
    pub tile: Scalar,
    /// The start of each buffer.
    pub buffers: &'g [Pointer],
    /// The scalar arguments.
    pub arguments: &'g [Scalar],
    /// The start of the scratch memory.
    pub scratch: Pointer,
}

/// `builder` with the instructions of `kernel` added. Both are for a CPU, with the same lanes.
pub fn inline(builder: Builder, kernel: &Kernel, given: &Given) -> Builder {
    assert_eq!(builder.lanes(), kernel.lanes, "an inlined kernel has the lanes of its host");
    let mut rewriter = Rewriter::onto(kernel, builder);
    for (position, instruction) in kernel.instructions.iter().enumerate() {
        rewriter.names[position] = Some(match instruction.op {
            Op::Tile => given.tile.value(),
            Op::Buffer(slot) => given.buffers[slot as usize].value(),
            Op::Argument(slot) => given.arguments[slot as usize].value(),
            Op::Scratch => given.scratch.value(),
            _ => {
                rewriter.copy(position);
                continue;
            }
        });
    }
    rewriter.builder
}
