//! From a builder to a kernel: removes what is dead and numbers the rest in order.

use super::Builder;
use crate::ir::{Instruction, Kernel, Op, Value};

impl Builder {
    /// The kernel, without the values, loads, carries and regions that nothing needs.
    pub fn finish(mut self) -> Kernel {
        assert!(self.regions.is_empty(), "a loop or an if has not ended");
        let mut order = std::mem::take(&mut self.innermost().body);
        let live = self.liveness(&order);
        order.retain(|value| live[value.index()]);
        let instructions = self.renumber(&order);
        let kernel = Kernel { lanes: self.lanes, instructions, block: self.block };
        if cfg!(debug_assertions)
            && let Err(error) = kernel.verify()
        {
            panic!("{error} in this {kernel}");
        }
        kernel
    }

    fn liveness(&self, order: &[Value]) -> Vec<bool> {
        // Beside its operands, an instruction needs the head of its region and its other half: the
        // yield of a carry, or the end of a head.
        let mut needs = vec![[None; 2]; self.instructions.len()];
        let mut heads = Vec::new();
        let mut work = Vec::new();
        for &value in order {
            let instruction = self.instruction(value);
            needs[value.index()][0] = heads.last().copied();
            match instruction.op {
                Op::Loop { .. } | Op::If => heads.push(value),
                Op::Yield => needs[instruction.operand(0).index()][1] = Some(value),
                Op::End => needs[heads.pop().expect("regions nest").index()][1] = Some(value),
                op if op.has_effect() => work.push(value),
                _ => {}
            }
        }
        let mut live = vec![false; self.instructions.len()];
        work.iter().for_each(|value| live[value.index()] = true);
        while let Some(value) = work.pop() {
            let others = needs[value.index()].into_iter().flatten();
            for needed in self.instruction(value).inputs().chain(others) {
                if !std::mem::replace(&mut live[needed.index()], true) {
                    work.push(needed);
                }
            }
        }
        live
    }

    /// Inside an `if`, the carry stands in for its initial value, so that one register can hold both.
    fn renumber(&self, order: &[Value]) -> Vec<Instruction> {
        let mut names = vec![None; self.instructions.len()];
        let mut shadowed = Vec::new();
        let mut marks = Vec::new();
        let mut instructions = Vec::with_capacity(order.len());
        for (position, &value) in order.iter().enumerate() {
            let mut instruction = *self.instruction(value);
            instruction.operands = instruction.operands.map(|operand| names[operand?.index()]);
            instructions.push(instruction);
            names[value.index()] = Some(Value::at(position));
            if instruction.op.is_head() {
                marks.push(shadowed.len());
            }
            if instruction.op == Op::If {
                let before = order[..position].iter().rev().map(|&v| (v, self.instruction(v)));
                for (carry, instruction) in before.take_while(|(_, carry)| carry.op == Op::Carry) {
                    let initial = instruction.operand(0);
                    if !matches!(self.instruction(initial).op, Op::Constant(_)) {
                        shadowed.push((initial, names[initial.index()]));
                        names[initial.index()] = names[carry.index()];
                    }
                }
            } else if instruction.op == Op::End {
                for (initial, name) in shadowed.drain(marks.pop().expect("regions nest")..).rev() {
                    names[initial.index()] = name;
                }
            }
        }
        instructions
    }
}
