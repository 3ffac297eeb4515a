//! What the passes ask of a kernel: how its regions nest, and who touches its shared memory.

use std::ops::Range;

use crate::Kernel;
use crate::block::BlockOp;
use crate::ir::Op;

pub(super) struct Outline<'k> {
    pub kernel: &'k Kernel,
    /// For each instruction, the head of the region around it.
    parents: Vec<Option<usize>>,
    /// For each instruction the position after it; for a head, that after its region.
    ends: Vec<usize>,
    /// In order.
    pub touches: Vec<Touch>,
}

/// An access to what a `Shared` or a `Stage` gave.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Touch {
    pub position: usize,
    /// The position of the `Shared` or the `Stage`.
    pub allocation: usize,
    pub manner: Manner,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Manner {
    Read,
    Write,
    /// A write that must be awaited.
    Copy,
    /// An atomic update.
    Update,
}

impl<'k> Outline<'k> {
    pub fn new(kernel: &'k Kernel) -> Self {
        let count = kernel.instructions.len();
        let (mut parents, mut ends) = (Vec::with_capacity(count), Vec::from_iter(1..=count));
        let (mut heads, mut touches, mut roots) = (Vec::new(), Vec::new(), vec![None; count]);
        for (position, instruction) in kernel.instructions.iter().enumerate() {
            parents.push(heads.last().copied());
            let root = |slot: usize| roots[instruction.operand(slot).index()];
            let mut touch = |slot: usize, manner| {
                touches.extend(root(slot).map(|allocation| Touch { position, allocation, manner }))
            };
            match instruction.op {
                Op::Loop { .. } | Op::If => heads.push(position),
                Op::End => ends[heads.pop().expect("regions nest")] = position + 1,
                Op::Load(_) => touch(0, Manner::Read),
                Op::Store(_) => touch(0, Manner::Write),
                Op::Block(BlockOp::Atomic(_)) => touch(0, Manner::Update),
                Op::Block(BlockOp::Dot(_)) => (0..2).for_each(|slot| touch(slot, Manner::Read)),
                Op::Block(BlockOp::Copy(_) | BlockOp::Fetch(_)) => touch(0, Manner::Copy),
                Op::Block(BlockOp::Shared { .. } | BlockOp::Stage { .. }) => {
                    roots[position] = Some(position)
                }
                Op::Advance => roots[position] = root(0),
                _ => {}
            }
        }
        Self { kernel, parents, ends, touches }
    }

    pub fn op(&self, position: usize) -> Op {
        self.kernel.instructions[position].op
    }

    pub fn all(&self) -> Range<usize> {
        0..self.ends.len()
    }

    /// The operations of a block in `range`, with their positions.
    pub fn block_ops(&self, range: Range<usize>) -> impl Iterator<Item = (usize, BlockOp)> {
        range.filter_map(|position| match self.op(position) {
            Op::Block(op) => Some((position, op)),
            _ => None,
        })
    }

    pub fn parent(&self, position: usize) -> Option<usize> {
        self.parents[position]
    }

    /// An instruction, and the heads of the regions around it from the inside out.
    pub fn ancestry(&self, position: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(position), |inner| self.parents[*inner])
    }

    /// What holds `position` directly within the region of `parent`.
    pub fn holder(&self, position: usize, parent: Option<usize>) -> usize {
        let mut ancestry = self.ancestry(position);
        ancestry.find(|own| self.parents[*own] == parent).expect("the region holds the position")
    }

    /// An instruction, or the whole region of a head.
    pub fn span(&self, position: usize) -> Range<usize> {
        position..self.ends[position]
    }

    /// What the region of `head` holds.
    pub fn body(&self, head: usize) -> Range<usize> {
        head + 1..self.ends[head] - 1
    }

    /// The instructions of `range` that no region within it holds.
    pub fn items(&self, range: Range<usize>) -> impl Iterator<Item = usize> {
        let starts = std::iter::successors(Some(range.start), |own| self.ends.get(*own).copied());
        starts.take_while(move |position| *position < range.end)
    }

    /// The load part that the `Stage` at `position` opens.
    pub fn load_part(&self, position: usize) -> Range<usize> {
        let mut later = self.block_ops(position..self.ends.len());
        position..later.find(|(_, op)| *op == BlockOp::Staged).expect("a stage ends").0 + 1
    }

    /// The positions at which `allocation` is read, or else written.
    pub fn uses(&self, allocation: usize, are_reads: bool) -> impl Iterator<Item = usize> {
        let own = self.touches.iter().filter(move |touch| {
            touch.allocation == allocation && (touch.manner == Manner::Read) == are_reads
        });
        own.map(|touch| touch.position)
    }
}
