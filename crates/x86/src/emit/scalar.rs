//! Scalar arithmetic, and conditions.

use iced_x86::Code;
use iced_x86::Register::{self, AL, EDX, RAX, RDX};
use seamweld_kernel::ir::{Op, ScalarOp, Value};

use super::Emitter;
use crate::assembler::{Condition, Memory, Operand, avx, x86};
use crate::forms::TESTPS;

impl Emitter<'_> {
    pub(super) fn scalar(&mut self, op: ScalarOp, a: Value, b: Value) {
        match op {
            ScalarOp::Add => self.add(a, b),
            ScalarOp::Sub => self.overwrite(Code::Sub_r64_rm64, Code::Sub_rm64_imm32, (a, b)),
            ScalarOp::And => {
                self.overwrite(Code::And_r64_rm64, Code::And_rm64_imm32, self.spent_first(a, b))
            }
            ScalarOp::Or => {
                self.overwrite(Code::Or_r64_rm64, Code::Or_rm64_imm32, self.spent_first(a, b))
            }
            ScalarOp::Mul => self.multiply(a, b),
            ScalarOp::MulHigh => {
                let a = self.scalar_source(a, RAX);
                self.fetch(RDX, b);
                let result = self.result();
                x86!(self.assembler, VEX_Mulx_r64_r64_rm64, result, RAX, a);
            }
            ScalarOp::Div => {
                let divisor = self.register(b);
                self.fetch(RAX, a);
                self.divide(divisor);
                let result = self.result();
                self.copy(result, RAX.into());
            }
            ScalarOp::ShiftRight => {
                let count = self.known_int(b).expect("the count is a constant") as u8;
                let result = self.result_from(a);
                x86!(self.assembler, Shr_rm64_imm8, result, count);
            }
            ScalarOp::Min | ScalarOp::Max => {
                let (a, b) = self.spent_first(a, b);
                let b = self.scalar_source(b, RAX);
                let result = self.result_from(a);
                x86!(self.assembler, Cmp_r64_rm64, result, b);
                let replace =
                    if op == ScalarOp::Min { Condition::NotLess } else { Condition::Less };
                self.assembler.encode(replace.conditional_move(), &[result.into(), b]);
            }
            ScalarOp::Less | ScalarOp::Equal => self.condition_as_scalar(),
        }
    }

    pub(super) fn add(&mut self, a: Value, b: Value) {
        let is_folded = |value: Value| self.analysis.facts[value.index()].folded;
        let (a, b) = if is_folded(a) { (b, a) } else { (a, b) };
        let sum = if is_folded(b) {
            let product = &self.kernel[b];
            let scale = self.known_int(product.operand(1)).expect("the factor is a constant");
            Memory::at(self.register(a), 0)
                .indexed(self.register(product.operand(0)), scale as usize)
        } else {
            match (self.held(a), self.held(b), self.immediate(b)) {
                (Some(a), Some(b), _) => Memory::at(a, 0).indexed(b, 1),
                (Some(a), _, Some(Operand::Int(offset))) => Memory::at(a, offset),
                _ => {
                    return self.overwrite(
                        Code::Add_r64_rm64,
                        Code::Add_rm64_imm32,
                        self.spent_first(a, b),
                    );
                }
            }
        };
        let result = self.result();
        x86!(self.assembler, Lea_r64_m, result, sum);
    }

    fn multiply(&mut self, a: Value, b: Value) {
        match self.immediate(b) {
            Some(Operand::Int(factor @ 1..)) if factor.count_ones() == 1 && self.is_spent(a) => {
                let result = self.result_from(a);
                x86!(self.assembler, Shl_rm64_imm8, result, factor.ilog2() as u8);
            }
            Some(factor) => {
                let a = self.source(a);
                let result = self.result();
                x86!(self.assembler, Imul_r64_rm64_imm32, result, a, factor);
            }
            None => self.overwrite(Code::Imul_r64_rm64, Code::INVALID, self.spent_first(a, b)),
        }
    }

    /// Divides `rax`, unsigned. A zero divisor gives zero.
    pub(super) fn divide(&mut self, divisor: Register) {
        x86!(self.assembler, Xor_r32_rm32, EDX, EDX);
        x86!(self.assembler, Test_rm64_r64, divisor, divisor);
        x86!(self.assembler, Cmove_r64_rm64, RAX, RDX);
        let by_zero = self.assembler.jump(Some(Condition::Equal));
        x86!(self.assembler, Div_rm64, divisor);
        self.assembler.land(by_zero);
    }

    pub(super) fn choose(&mut self, condition: Value, a: Value, b: Value) {
        let condition = self.flags(condition);
        let (condition, a, b) =
            if self.is_spent(a) { (condition.negated(), b, a) } else { (condition, a, b) };
        let a = self.scalar_source(a, RAX);
        let result = self.result_from(b);
        self.assembler.encode(condition.conditional_move(), &[result.into(), a]);
    }

    /// The current instruction, a comparison, as 0 or 1.
    pub(super) fn condition_as_scalar(&mut self) {
        let condition = self.comparison(self.current());
        self.assembler.encode(condition.set(), &[AL.into()]);
        let result = self.result();
        x86!(self.assembler, Movzx_r32_rm8, result.full_register32(), AL);
    }

    /// Sets the flags, and returns the state in which `value` is not zero.
    pub(super) fn flags(&mut self, value: Value) -> Condition {
        if self.analysis.facts[value.index()].folded {
            return self.comparison(value);
        }
        match self.scalar_source(value, RAX) {
            Operand::Register(register) => x86!(self.assembler, Test_rm64_r64, register, register),
            memory => x86!(self.assembler, Cmp_rm64_imm32, memory, Operand::Int(0)),
        }
        Condition::NotEqual
    }

    fn comparison(&mut self, value: Value) -> Condition {
        let instruction = &self.kernel[value];
        let a = instruction.operand(0);
        if instruction.op == Op::Any {
            match self.register(a) {
                mask if mask.is_k() => x86!(self.assembler, VEX_Kortestw_kr_kr, mask, mask),
                mask => avx!(self.assembler, TESTPS, mask, mask),
            }
            return Condition::NotEqual;
        }
        let b = instruction.operand(1);
        if let Some(b) = self.immediate(b) {
            let a = self.source(a);
            x86!(self.assembler, Cmp_rm64_imm32, a, b);
        } else {
            let (a, b) = (self.register(a), self.scalar_source(b, RAX));
            x86!(self.assembler, Cmp_r64_rm64, a, b);
        }
        if instruction.op == Op::Scalar(ScalarOp::Less) {
            Condition::Less
        } else {
            Condition::Equal
        }
    }

    /// An instruction that overwrites its first operand.
    fn overwrite(&mut self, code: Code, with_immediate: Code, (a, b): (Value, Value)) {
        let (code, b) = match self.immediate(b) {
            Some(immediate) => (with_immediate, immediate),
            None => (code, self.scalar_source(b, RAX)),
        };
        let result = self.result_from(a);
        self.assembler.encode(code, &[result.into(), b]);
    }

    fn spent_first(&self, a: Value, b: Value) -> (Value, Value) {
        if self.is_spent(b) { (b, a) } else { (a, b) }
    }

    pub(super) fn immediate(&self, value: Value) -> Option<Operand> {
        i32::try_from(self.known_int(value)?).ok().map(Operand::Int)
    }

    /// `value` as a register or memory operand. A constant goes through `scratch`.
    pub(super) fn scalar_source(&mut self, value: Value, scratch: Register) -> Operand {
        if self.known_int(value).is_none() {
            return self.source(value);
        }
        self.fetch(scratch, value);
        scratch.into()
    }
}
