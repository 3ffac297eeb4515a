//! Loops and conditions.

use seamweld_kernel::ir::{Instruction, Op, ScalarOp, Value};

use crate::code::{Register, define, emit};
use crate::scalar::Scalar;
use crate::{Emitter, Held};

impl Emitter<'_> {
    pub(crate) fn begin_region(&mut self, head: &Instruction) -> Held {
        let (position, first) = (self.values.len(), self.scalar(head.operand(0)));
        self.regions.push(position);
        let Op::Loop { step } = head.op else {
            let runs = self.truth(first);
            emit!(self, "@!{runs} bra after{position}");
            return Held::Nothing;
        };
        let end = self.scalar(head.operand(1));
        let class = self.class_for(&[first, end]);
        let start = self.integer(first, class);
        let index = define!(self, class, "mov.{class}", start);
        let index = Scalar::new(index, first.zeros.min(step.trailing_zeros()));
        let runs = self.is_below(index, end);
        emit!(self, "@!{runs} bra after{position}");
        self.code.label(format_args!("again{position}"));
        // Schedules unroll what pays, and the driver compiles short code sooner.
        emit!(self, ".pragma \"nounroll\"");
        Held::Scalar(index)
    }

    pub(crate) fn end_region(&mut self) {
        let position = self.regions.pop().expect("regions nest");
        self.update_carries();
        let head = &self.kernel.instructions()[position];
        if let Op::Loop { step } = head.op {
            let (index, end) = (self.scalar(Value::at(position)), self.scalar(head.operand(1)));
            let bits = self.class_for(&[index]).bits();
            emit!(self, "add.s{bits} {0}, {0}, {step}", index.source);
            let repeats = self.is_below(index, end);
            emit!(self, "@{repeats} bra again{position}");
        }
        self.code.label(format_args!("after{position}"));
    }

    fn is_below(&mut self, index: Scalar, end: Scalar) -> Register {
        let is_below = self.compute(ScalarOp::Less, index, end);
        self.truth(is_below)
    }

    /// All carries change at once, so one that another takes its value from is set aside first.
    fn update_carries(&mut self) {
        let mut moves = Vec::new();
        for position in self.kernel.run_before(self.values.len(), Op::Yield) {
            let [carry, next] =
                [0, 1].map(|slot| self.lanes(self.kernel.instructions()[position].operand(slot)));
            moves.extend(carry.into_iter().zip(next).filter(|(carry, next)| carry != next));
        }
        for index in 0..moves.len() {
            if moves.iter().any(|(carry, _)| *carry == moves[index].1) {
                moves[index].1 = self.copy_of(&[moves[index].1])[0];
            }
        }
        moves
            .into_iter()
            .for_each(|(carry, next)| emit!(self, "mov.{} {carry}, {next}", carry.class));
    }
}
