//! Operands, jumps and the constant pool, over iced's bare encoder.

#![forbid(unsafe_code)]

use iced_x86::{Code, Encoder, Instruction, OpKind, Register};
use rustc_hash::FxHashMap;

use crate::forms::Form;

/// Encodes one instruction of a fixed size: `x86!(assembler, Mov_r64_rm64, a, b)`.
macro_rules! x86 {
    ($assembler:expr, $code:ident $(, $operand:expr)*) => {{
        let operands = [$($crate::assembler::Operand::from($operand)),*];
        $assembler.encode(iced_x86::Code::$code, &operands)
    }};
}

/// Encodes a form at the size of its widest register: `avx!(assembler, ADDPS, a, b, c)`.
macro_rules! avx {
    ($assembler:expr, $form:expr $(, $operand:expr)*) => {{
        let operands = [$($crate::assembler::Operand::from($operand)),*];
        $assembler.encode_form($form, &operands)
    }};
}
pub(crate) use {avx, x86};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operand {
    Register(Register),
    Memory(Memory),
    Byte(u8),
    /// An immediate that is sign-extended to 64 bits.
    Int(i32),
    /// A write mask, which takes no operand's place. Unset lanes keep what they had.
    Merging(Register),
    /// A write mask whose unset lanes become zero.
    Zeroing(Register),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Memory {
    pub base: Register,
    pub index: Register,
    pub scale: u8,
    pub offset: i32,
    /// Whether one element stands for a whole vector.
    pub broadcast: bool,
}

impl Memory {
    pub const fn at(base: Register, offset: i32) -> Self {
        Self { base, index: Register::None, scale: 1, offset, broadcast: false }
    }

    pub const fn indexed(self, index: Register, scale: usize) -> Self {
        Self { index, scale: scale as u8, ..self }
    }
}

impl From<Register> for Operand {
    fn from(register: Register) -> Self {
        Self::Register(register)
    }
}

impl From<Memory> for Operand {
    fn from(memory: Memory) -> Self {
        Self::Memory(memory)
    }
}

impl From<u8> for Operand {
    fn from(byte: u8) -> Self {
        Self::Byte(byte)
    }
}

/// The vector register with the number of `register` that holds `bytes`.
pub(crate) fn resized(register: Register, bytes: usize) -> Register {
    vector_register(register.number(), bytes)
}

pub(crate) fn vector_register(number: usize, bytes: usize) -> Register {
    let first = match bytes {
        64 => Register::ZMM0,
        32 => Register::YMM0,
        _ => Register::XMM0,
    };
    first + number as u32
}

/// A state of the flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Condition {
    Equal,
    NotEqual,
    Less,
    NotLess,
}

impl Condition {
    pub fn negated(self) -> Self {
        self.pick([Self::NotEqual, Self::Equal, Self::NotLess, Self::Less])
    }

    pub fn set(self) -> Code {
        self.pick([Code::Sete_rm8, Code::Setne_rm8, Code::Setl_rm8, Code::Setge_rm8])
    }

    pub fn conditional_move(self) -> Code {
        self.pick([
            Code::Cmove_r64_rm64,
            Code::Cmovne_r64_rm64,
            Code::Cmovl_r64_rm64,
            Code::Cmovge_r64_rm64,
        ])
    }

    fn jump(self) -> Code {
        self.pick([Code::Je_rel32_64, Code::Jne_rel32_64, Code::Jl_rel32_64, Code::Jge_rel32_64])
    }

    fn pick<T: Copy>(self, choices: [T; 4]) -> T {
        choices[self as usize]
    }
}

/// A forward jump that has no destination yet.
#[must_use]
#[derive(Debug)]
pub(crate) struct Jump {
    end: usize,
}

/// The constants of a kernel followed by its code. It runs at any 64-byte aligned address.
pub struct Image {
    /// Constants and code.
    pub bytes: Vec<u8>,
    pub(crate) code_start: usize,
    /// Where among the bytes a call starts.
    pub entry: usize,
}

/// The address that code is encoded at. Constants grow down from it, so each has its distance from
/// the code as soon as it is used.
const ORIGIN: i32 = 1 << 30;

/// Each constant fills a cache line, so that it serves as an operand of any size.
type Constant = [u32; 16];

pub(crate) struct Assembler {
    encoder: Encoder,
    evex: bool,
    position: usize,
    /// The end of each forward jump, and its destination.
    landings: Vec<(usize, usize)>,
    constants: FxHashMap<Constant, usize>,
}

impl Assembler {
    pub fn new(evex: bool, expected_bytes: usize) -> Self {
        let encoder = Encoder::try_with_capacity(64, expected_bytes).expect("64 is a bitness");
        Self { encoder, evex, position: 0, landings: Vec::new(), constants: FxHashMap::default() }
    }

    pub fn position(&self) -> usize {
        self.position
    }

    pub fn encode_form(&mut self, form: Form, operands: &[Operand]) {
        let bytes = operands.iter().fold(16, |bytes, operand| match operand {
            Operand::Register(register) => register.size().max(bytes),
            Operand::Memory(memory) => memory.index.size().max(bytes),
            _ => bytes,
        });
        self.encode(form.code(bytes, self.evex), operands);
    }

    pub fn encode(&mut self, code: Code, operands: &[Operand]) {
        let mut instruction = Instruction::default();
        instruction.set_code(code);
        for (slot, &operand) in (0..).zip(operands) {
            match operand {
                Operand::Register(register) => instruction.set_op_register(slot, register),
                Operand::Memory(memory) => {
                    instruction.set_op_kind(slot, OpKind::Memory);
                    instruction.set_memory_base(memory.base);
                    instruction.set_memory_index(memory.index);
                    instruction.set_memory_index_scale(memory.scale.into());
                    instruction.set_memory_displacement64(i64::from(memory.offset) as u64);
                    // The encoder takes a size of one to mean the shortest that fits.
                    instruction.set_memory_displ_size((memory.offset != 0).into());
                    instruction.set_is_broadcast(memory.broadcast);
                }
                Operand::Byte(byte) => {
                    instruction.set_op_kind(slot, OpKind::Immediate8);
                    instruction.set_immediate8(byte);
                }
                Operand::Int(int) => {
                    instruction.set_op_kind(slot, OpKind::Immediate32to64);
                    instruction.set_immediate32to64(int.into());
                }
                Operand::Merging(mask) | Operand::Zeroing(mask) => {
                    instruction.set_op_mask(mask);
                    instruction.set_zeroing_masking(matches!(operand, Operand::Zeroing(_)));
                }
            }
        }
        self.write(&instruction);
    }

    /// Sets a general register, leaving the flags alone.
    pub fn load_int(&mut self, register: Register, value: i64) {
        let instruction = match (u32::try_from(value), i32::try_from(value)) {
            (Ok(value), _) => {
                Instruction::with2(Code::Mov_r32_imm32, register.full_register32(), value)
            }
            (_, Ok(value)) => Instruction::with2(Code::Mov_rm64_imm32, register, value),
            _ => Instruction::with2(Code::Mov_r64_imm64, register, value),
        };
        self.write(&instruction.expect("the immediate fits"));
    }

    fn write(&mut self, instruction: &Instruction) {
        match self.encoder.encode(instruction, ORIGIN as u64 + self.position as u64) {
            Ok(bytes) => self.position += bytes,
            Err(error) => panic!("cannot encode {:?}: {error}", instruction.code()),
        }
    }

    /// Jumps to an earlier position, always or on a condition.
    pub fn jump_back(&mut self, condition: Option<Condition>, destination: usize) {
        let code = condition.map_or(Code::Jmp_rel32_64, Condition::jump);
        let is_near = self.position - destination <= 126;
        self.branch(if is_near { code.as_short_branch() } else { code }, destination);
    }

    pub fn jump(&mut self, condition: Option<Condition>) -> Jump {
        self.branch(condition.map_or(Code::Jmp_rel32_64, Condition::jump), self.position);
        Jump { end: self.position }
    }

    fn branch(&mut self, code: Code, destination: usize) {
        let instruction = Instruction::with_branch(code, ORIGIN as u64 + destination as u64);
        self.write(&instruction.expect("the code is a branch"));
    }

    /// Makes `jump` arrive here.
    pub fn land(&mut self, jump: Jump) {
        self.landings.push((jump.end, self.position));
    }

    pub fn align(&mut self, bytes: usize) {
        // The long no-operations that both vendors recommend, of one to eight bytes.
        const NOPS: [&[u8]; 8] = [
            &[0x90],
            &[0x66, 0x90],
            &[0x0f, 0x1f, 0],
            &[0x0f, 0x1f, 0x40, 0],
            &[0x0f, 0x1f, 0x44, 0, 0],
            &[0x66, 0x0f, 0x1f, 0x44, 0, 0],
            &[0x0f, 0x1f, 0x80, 0, 0, 0, 0],
            &[0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0],
        ];
        let end = self.position.next_multiple_of(bytes);
        while self.position < end {
            let nop = NOPS[(end - self.position).min(NOPS.len()) - 1];
            nop.iter().for_each(|&byte| self.encoder.write_u8(byte));
            self.position += nop.len();
        }
    }

    /// A constant vector, given by its 32-bit words.
    pub fn words(&mut self, word: impl FnMut(usize) -> u32) -> Memory {
        let count = self.constants.len();
        let index = *self.constants.entry(std::array::from_fn(word)).or_insert(count);
        Memory::at(Register::RIP, ORIGIN - ((index + 1) * size_of::<Constant>()) as i32)
    }

    /// A constant vector of 32- or 64-bit lanes.
    pub fn lanes(&mut self, wide: bool, lane: impl Fn(usize) -> u64) -> Memory {
        self.words(|word| if wide { lane(word / 2) >> (word % 2 * 32) } else { lane(word) } as u32)
    }

    pub fn finish(mut self, entry: usize) -> Image {
        let code_start = self.constants.len() * size_of::<Constant>();
        let mut bytes = Vec::with_capacity(code_start + self.position);
        bytes.resize(code_start, 0);
        for (constant, index) in self.constants {
            let start = code_start - (index + 1) * size_of::<Constant>();
            bytes[start..][..size_of::<Constant>()]
                .copy_from_slice(constant.map(u32::to_le_bytes).as_flattened());
        }
        bytes.extend(self.encoder.take_buffer());
        for (end, destination) in self.landings {
            let distance = (destination - end) as u32;
            bytes[code_start + end - 4..][..4].copy_from_slice(&distance.to_le_bytes());
        }
        Image { bytes, code_start, entry: code_start + entry }
    }
}
