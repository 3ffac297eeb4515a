//! The text of one entry, and its registers. A register has a width but no type.

use std::fmt::{self, Arguments, Display, Formatter, Write};

use seamweld_kernel::DType;
use seamweld_kernel::ir::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Class {
    Truth,
    Word,
    Double,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Register {
    pub class: Class,
    number: u32,
}

/// How the names of each class's registers start.
const LETTERS: [char; 3] = ['p', 'r', 'd'];

pub(crate) const FALSE: Register = Register { class: Class::Truth, number: 0 };
pub(crate) const TRUE: Register = Register { class: Class::Truth, number: 1 };

/// Registers in braces.
pub(crate) struct List<'a>(pub &'a [Register]);

pub(crate) struct Code {
    text: String,
    counts: [u32; 3],
    /// Where the instructions that only define a register start in the text.
    definitions: Vec<(usize, Register)>,
}

/// Appends an instruction, written as for `format!`.
macro_rules! emit {
    ($emitter:ident, $($format:tt)*) => {
        $emitter.code.statement(format_args!($($format)*))
    };
}

/// Appends an instruction whose result is a new register of a class, and returns that.
macro_rules! define {
    ($emitter:ident, $class:expr, $opcode:literal, $($operand:expr),*) => {
        $emitter.code.define($class, format_args!($opcode), &[$(&$operand),*])
    };
}

pub(crate) use {define, emit};

impl Class {
    pub fn of(kind: Kind) -> Self {
        match kind {
            Kind::Mask => Self::Truth,
            Kind::Bits64 => Self::Double,
            _ => Self::Word,
        }
    }

    pub fn bits(self) -> u32 {
        if self == Self::Double { 64 } else { 32 }
    }

    fn letter(self) -> char {
        LETTERS[self as usize]
    }
}

/// PTX's name for a type.
pub(crate) fn type_name(dtype: DType) -> &'static str {
    match dtype {
        DType::F64 => "f64",
        DType::F32 => "f32",
        DType::F16 => "f16",
        DType::BF16 => "bf16",
        DType::I64 => "s64",
        DType::I32 => "s32",
        DType::I16 => "s16",
        DType::I8 => "s8",
        DType::U64 => "u64",
        DType::U32 => "u32",
        DType::U16 => "u16",
        DType::U8 | DType::Bool => "u8",
    }
}

impl Code {
    pub fn new() -> Self {
        let text = format!("  mov.pred {FALSE}, 0;\n  not.pred {TRUE}, {FALSE};\n");
        Self { text, counts: [2, 0, 0], definitions: Vec::new() }
    }

    pub fn register(&mut self, class: Class) -> Register {
        self.counts[class as usize] += 1;
        Register { class, number: self.counts[class as usize] - 1 }
    }

    pub fn registers(&mut self, class: Class, count: usize) -> Vec<Register> {
        (0..count).map(|_| self.register(class)).collect()
    }

    pub fn statement(&mut self, statement: Arguments) {
        self.append(format_args!("  {statement};\n"));
    }

    pub fn label(&mut self, label: Arguments) {
        self.append(format_args!("{label}:\n"));
    }

    pub fn define(
        &mut self,
        class: Class,
        opcode: Arguments,
        operands: &[&dyn Display],
    ) -> Register {
        let result = self.register(class);
        self.definitions.push((self.text.len(), result));
        self.append(format_args!("  {opcode} {result}"));
        operands.iter().for_each(|operand| self.append(format_args!(", {operand}")));
        self.text.push_str(";\n");
        result
    }

    /// The lines without the definitions that nothing mentions later, last first. Many lanes are never used,
    /// and the driver compiles short code sooner.
    fn live_lines(&self) -> Vec<&str> {
        let mut is_mentioned = self.counts.map(|count| vec![false; count as usize]);
        let (mut definitions, mut start) =
            (self.definitions.iter().rev().peekable(), self.text.len());
        let is_live = |line: &&str| {
            start -= line.len();
            if let Some((_, register)) = definitions.next_if(|(own, _)| *own == start)
                && !is_mentioned[register.class as usize][register.number as usize]
            {
                return false;
            }
            for name in line.split('%').skip(1) {
                let class = LETTERS.iter().position(|letter| name.starts_with(*letter));
                let digits = name[1..].split(|letter: char| !letter.is_ascii_digit()).next();
                if let Some((class, Ok(number))) = class.zip(digits.map(str::parse::<usize>)) {
                    is_mentioned[class][number] = true;
                }
            }
            true
        };
        self.text.split_inclusive('\n').rev().filter(is_live).collect()
    }

    fn append(&mut self, text: Arguments) {
        self.text.write_fmt(text).expect("writing to a string succeeds");
    }
}

impl Display for Code {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        for class in [Class::Truth, Class::Word, Class::Double] {
            let count = self.counts[class as usize].max(1);
            writeln!(out, "  .reg .{class} %{}<{count}>;", class.letter())?;
        }
        out.write_str("  .reg .b16 %low, %high;\n")?;
        self.live_lines().into_iter().rev().try_for_each(|line| out.write_str(line))
    }
}

impl Display for Class {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        out.write_str(["pred", "b32", "b64"][*self as usize])
    }
}

impl Display for Register {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        write!(out, "%{}{}", self.class.letter(), self.number)
    }
}

impl Display for List<'_> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        for (index, register) in self.0.iter().enumerate() {
            write!(out, "{}{register}", if index == 0 { "{" } else { ", " })?;
        }
        out.write_str("}")
    }
}
