//! Loops, conditions and checks. The carries of a region are the parameters of its blocks.

use std::ops::Range;

use cranelift_codegen::ir::Block;
use cranelift_codegen::ir::types::I64;
use seamweld_kernel::ir::{Instruction, Op, Value};
use smallvec::smallvec;

use super::{Emitter, Pieces};
use crate::writer::Term;

pub(super) struct Region {
    head: Value,
    body: Block,
    exit: Block,
}

impl<'a> Emitter<'a> {
    /// Returns the index of a loop.
    pub(super) fn begin_region(&mut self, head: &Instruction) -> Pieces<'a> {
        let (writer, position) = (self.writer, self.values.len());
        let (body, exit) = (writer.new_block(), writer.new_block());
        self.regions.push(Region { head: Value::at(position), body, exit });
        let carries = self.kernel.run_before(position, Op::Carry);
        let (first, initial) = (self.scalar(head.operand(0)), self.terms(carries.clone()));
        if head.op == Op::If {
            writer.branch(first, (body, &[]), (exit, &initial));
            writer.enter(body);
            return Pieces::new();
        }
        let runs = first.less(self.scalar(head.operand(1)));
        writer.branch(runs, (body, &[&initial[..], &[first]].concat()), (exit, &initial));
        writer.enter(body);
        self.receive(carries);
        smallvec![writer.parameter(I64)]
    }

    pub(super) fn end_region(&mut self) -> Pieces<'a> {
        let Region { head, body, exit } = self.regions.pop().expect("regions nest");
        let yields = self.kernel.run_before(self.values.len(), Op::Yield);
        let next = self.terms(yields.clone());
        if let Op::Loop { step } = self.kernel[head].op {
            let index = self.scalar(head) + i64::from(step);
            let repeats = index.less(self.scalar(self.kernel[head].operand(1)));
            self.writer.branch(repeats, (body, &[&next[..], &[index]].concat()), (exit, &next));
        } else {
            self.writer.jump((exit, &next));
        }
        self.writer.enter(exit);
        self.receive(yields);
        Pieces::new()
    }

    fn terms(&self, positions: Range<usize>) -> Vec<Term<'a>> {
        self.values[positions].iter().flatten().copied().collect()
    }

    /// From here on, the values at `positions` are parameters of the current block.
    fn receive(&mut self, positions: Range<usize>) {
        for piece in self.values[positions].iter_mut().flatten() {
            *piece = self.writer.parameter(piece.ty());
        }
    }

    pub(super) fn check(&self, code: u32, ok: Term<'a>, detail: Value) -> Pieces<'a> {
        let writer = self.writer;
        let (passed, failed) = (writer.new_block(), writer.new_block());
        writer.branch(ok, (passed, &[]), (failed, &[]));
        writer.enter_cold(failed);
        writer.leave([writer.int(i64::from(code) + 1), self.scalar(detail)]);
        writer.enter(passed);
        Pieces::new()
    }

    /// What `usual` gives if the condition is not zero, and else what `rare` does.
    pub(super) fn either(
        &self,
        condition: Term<'a>,
        usual: impl FnOnce() -> Pieces<'a>,
        rare: impl FnOnce() -> Pieces<'a>,
    ) -> Pieces<'a> {
        let writer = self.writer;
        let [usual_block, rare_block, exit] = [(); 3].map(|()| writer.new_block());
        writer.branch(condition, (usual_block, &[]), (rare_block, &[]));
        writer.enter_cold(rare_block);
        writer.jump((exit, &rare()));
        writer.enter(usual_block);
        let pieces = usual();
        writer.jump((exit, &pieces));
        writer.enter(exit);
        pieces.iter().map(|piece| writer.parameter(piece.ty())).collect()
    }
}
