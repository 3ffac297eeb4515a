//! Writes a kernel anew, an instruction at a time, so that a pass can leave some out and add others.
//!
//! Whatever needs a value that was left out is left out too, and the builder drops what nothing needs.

use crate::block::{Block, BlockOp};
use crate::ir::{Instruction, Kind, Op, Value};
use crate::{Builder, Kernel, Pointer, Scalar, Vector};

pub(super) struct Rewriter<'k> {
    kernel: &'k Kernel,
    pub builder: Builder,
    /// The new value of each old one.
    pub names: Vec<Option<Value>>,
    /// For each open region: whether it is a loop, whether it was left out, and what stands for its carries.
    regions: Vec<(bool, bool, Vec<Option<Vector>>)>,
}

impl<'k> Rewriter<'k> {
    pub fn new(kernel: &'k Kernel) -> Self {
        Self::for_block(kernel, kernel.block.clone().expect("only a block shares memory"))
    }

    pub fn for_block(kernel: &'k Kernel, block: Block) -> Self {
        Self::onto(kernel, Builder::for_block(kernel.lanes, block))
    }

    pub fn onto(kernel: &'k Kernel, builder: Builder) -> Self {
        Self { kernel, builder, names: vec![None; kernel.instructions.len()], regions: Vec::new() }
    }

    /// The new value of an operand of the instruction at `position`.
    pub fn operand(&self, position: usize, slot: usize) -> Option<Value> {
        self.names[self.kernel.instructions[position].operand(slot).index()]
    }

    /// Appends an operation that the old kernel does not have.
    pub fn add(&mut self, op: BlockOp, kind: Kind, operands: &[Value]) -> Value {
        self.builder.append(Instruction::new(Op::Block(op), kind, operands))
    }

    /// The address `bytes` past `pointer`.
    pub fn advance(&mut self, pointer: Value, bytes: Scalar) -> Value {
        self.builder.advance(Pointer::of(pointer), bytes).value()
    }

    /// Copies the instruction at `position`, unless it has an effect and `has_effects` is false.
    pub fn copy_if(&mut self, position: usize, has_effects: bool) {
        if has_effects || !self.kernel.instructions[position].op.has_effect() {
            self.copy(position)
        } else {
            self.names[position] = None
        }
    }

    pub fn copy(&mut self, position: usize) {
        match self.kernel.instructions[position].op {
            Op::Carry | Op::Yield => {}
            Op::Loop { .. } | Op::If => self.open(position),
            Op::End => self.close(position),
            _ => self.names[position] = self.renamed(position).map(|new| self.builder.append(new)),
        }
    }

    /// The instruction at `position` with the new values of its operands, if they all have one.
    pub fn renamed(&self, position: usize) -> Option<Instruction> {
        let mut instruction = self.kernel.instructions[position];
        for operand in instruction.operands.iter_mut().flatten() {
            *operand = self.names[operand.index()]?;
        }
        Some(instruction)
    }

    fn open(&mut self, head: usize) {
        let (carries, renamed) = (self.kernel.run_before(head, Op::Carry), self.renamed(head));
        let mut carried: Vec<_> =
            carries.clone().map(|carry| self.operand(carry, 0).map(Vector::of)).collect();
        let (initial, zero) =
            (Vec::from_iter(carried.iter().flatten().copied()), self.builder.int(0));
        let operand = |slot| renamed.map_or(zero, |head| Scalar::of(head.operand(slot)));
        let op = self.kernel.instructions[head].op;
        if let Op::Loop { step } = op {
            let (index, inner) =
                self.builder.begin_loop(operand(0), operand(1), step.into(), &initial);
            carried.iter_mut().flatten().zip(inner).for_each(|(carry, inner)| *carry = inner);
            self.names[head] = Some(index.value());
        } else {
            self.builder.begin_if(operand(0), &initial);
        }
        carries.zip(&carried).for_each(|(carry, new)| self.names[carry] = new.map(Vector::value));
        self.regions.push((op != Op::If, renamed.is_none(), carried));
    }

    fn close(&mut self, end: usize) {
        let (is_loop, is_left_out, carried) = self.regions.pop().expect("regions nest");
        let yields = self.kernel.run_before(end, Op::Yield);
        self.names[yields.clone()].fill(None);
        let kept: Vec<_> =
            yields.zip(carried).filter_map(|(own, carry)| Some((own, carry?))).collect();
        let next = kept.iter().map(|(own, carry)| self.operand(*own, 1).map_or(*carry, Vector::of));
        let next: Vec<_> = next.collect();
        let last = if is_loop { self.builder.end_loop(&next) } else { self.builder.end_if(&next) };
        for ((own, _), last) in kept.into_iter().zip(last) {
            self.names[own] = self.operand(own, 1).filter(|_| !is_left_out).map(|_| last.value());
        }
    }
}
