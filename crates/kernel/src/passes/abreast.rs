//! Makes one kernel of several, whose tiles run side by side in one launch.

use super::rewriter::Rewriter;
use crate::block::Block;
use crate::ir::{Instruction, Op};
use crate::{Builder, Kernel};

/// A kernel that has been through the other passes and fetches nothing, with its place in the whole.
pub struct Member<'k> {
    /// The kernel.
    pub kernel: &'k Kernel,
    /// The new number of each of its slots.
    pub slots: Vec<usize>,
    /// What is added to its fault codes.
    pub first_fault: u32,
}

/// A kernel that takes the tiles of `members` in turn. They must agree in threads, lanes and coarseness. Its arguments
/// are those of each member, each time followed by the number of the tile after that member's last.
pub fn abreast(members: &[Member]) -> Kernel {
    let mut builder = Builder::for_block(members[0].kernel.lanes, common_block(members));
    let (tile, mut start, mut first_argument) = (builder.tile(), builder.int(0), 0);
    for member in members {
        let count = block(member).multiples.len();
        let (end, before) = (builder.argument(first_argument + count), builder.int(-1));
        let own = builder.sub(tile, start);
        let bounds = [builder.less(before, own), builder.less(tile, end)];
        let is_own = builder.and(bounds[0], bounds[1]);
        builder.begin_if(is_own, &[]);
        let mut rewriter = Rewriter::onto(member.kernel, builder);
        for (position, instruction) in member.kernel.instructions.iter().enumerate() {
            let mut instead = |op| {
                let renamed = rewriter.renamed(position).expect("nothing is left out");
                rewriter.builder.append(Instruction { op, ..renamed })
            };
            let name = match instruction.op {
                Op::Tile => own.value(),
                Op::Buffer(slot) => instead(Op::Buffer(member.slots[slot as usize] as u32)),
                Op::Argument(slot) => instead(Op::Argument(first_argument as u32 + slot)),
                Op::Check(code) => instead(Op::Check(member.first_fault + code)),
                _ => {
                    rewriter.copy(position);
                    continue;
                }
            };
            rewriter.names[position] = Some(name);
        }
        builder = rewriter.builder;
        builder.end_if(&[]);
        (start, first_argument) = (end, first_argument + count + 1);
    }
    builder.finish()
}

fn block<'k>(member: &Member<'k>) -> &'k Block {
    member.kernel.block.as_ref().expect("only blocks run abreast")
}

fn common_block(members: &[Member]) -> Block {
    let mut constants = vec![None; members.iter().map(|member| member.slots.len()).sum()];
    for member in members {
        member
            .slots
            .iter()
            .zip(&block(member).constants)
            .for_each(|(slot, bytes)| constants[*slot].clone_from(bytes));
    }
    let blocks = || members.iter().map(block);
    Block {
        residents: blocks().map(|block| block.residents).min().unwrap_or(1),
        is_narrow: blocks().all(|block| block.is_narrow),
        outlives_checks: blocks().all(|block| block.outlives_checks),
        multiples: blocks().flat_map(|block| block.multiples.iter().copied().chain([1])).collect(),
        constants,
        ..block(&members[0]).clone()
    }
}
