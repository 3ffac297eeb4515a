//! Kernels as text, one instruction a line.

use std::fmt::{self, Display, Formatter};

use crate::ir::{Access, Instruction, Kernel, Kind, Op, Value};

impl Display for Kernel {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        let threads = self.block.as_ref().map(|block| format!("{} threads with ", block.threads));
        writeln!(formatter, "kernel of {}{} lanes", threads.unwrap_or_default(), self.lanes)?;
        let mut indent = 2;
        for (position, instruction) in self.instructions.iter().enumerate() {
            indent -= if instruction.op == Op::End { 2 } else { 0 };
            write!(formatter, "{:indent$}", "")?;
            if instruction.kind != Kind::Nothing {
                write!(formatter, "{} = ", Value::at(position))?;
            }
            write!(formatter, "{}", describe(instruction, self.lanes).to_lowercase())?;
            let labels = match instruction.op {
                Op::Load(_) | Op::Store(_) => ["", "index ", "mask ", "value "],
                _ => [""; 4],
            };
            for (slot, operand) in instruction.operands.iter().enumerate() {
                if let Some(operand) = operand {
                    let separator = if slot == 0 { " " } else { ", " };
                    write!(formatter, "{separator}{}{operand}", labels[slot])?;
                }
            }
            writeln!(formatter)?;
            indent += if instruction.op.is_head() { 2 } else { 0 };
        }
        Ok(())
    }
}

impl Display for Value {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        write!(formatter, "%{}", self.index())
    }
}

impl Display for Access {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?}.{}({:+})", self.layout, self.dtype, self.offset)
    }
}

fn describe(instruction: &Instruction, lanes: usize) -> String {
    match instruction.op {
        Op::Constant(bits) => match instruction.kind {
            Kind::Bits32 => format!("constant({bits:#x}; {:?})", f32::from_bits(bits as u32)),
            Kind::Bits64 => format!("constant({bits:#x}; {:?})", f64::from_bits(bits)),
            _ => format!("mask({bits:#b})"),
        },
        Op::Block(op) => format!("{op:?}"),
        Op::Scalar(op) => format!("{op:?}"),
        Op::Lanewise(op, dtype) => format!("{op:?}.{dtype}"),
        Op::Compare(comparison, dtype) => format!("{comparison:?}.{dtype}"),
        Op::Convert(conversion) => format!("{conversion:?}"),
        Op::Shuffle(pattern) => format!("shuffle{:?}", &pattern[..lanes]),
        Op::Load(access) => format!("load.{access}"),
        Op::Store(access) => format!("store.{access}"),
        Op::Loop { step } => format!("loop(step {step})"),
        op => format!("{op:?}"),
    }
}
