//! The x86-64 emitter: kernel IR to AVX-512 or AVX2 machine code.
//!
//! `analysis` looks ahead over the kernel once. `emit` then walks it once, choosing instructions and
//! registers as it goes, and `code` makes the result executable.

mod analysis;
mod assembler;
mod code;
mod emit;
mod forms;
mod isa;

use std::fmt::Write;

use iced_x86::{Decoder, DecoderOptions, FastFormatter};
use seamweld_kernel::{Kernel, Target};

pub use code::Code;
pub use isa::Isa;

/// Why code cannot run on this machine.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The CPU has none of our instruction sets.
    #[error("this CPU is not supported: it needs x86-64 with AVX2, FMA, F16C and BMI2")]
    UnsupportedCpu,
    /// `SEAMWELD_ISA` names no instruction set.
    #[error("SEAMWELD_ISA is `{0}`, but it must be `avx512` or `avx2`")]
    UnknownIsa(String),
    /// `SEAMWELD_ISA` names an instruction set that the CPU lacks.
    #[error("SEAMWELD_ISA asks for {0}, which this CPU does not have")]
    MissingIsa(&'static str),
    /// The system refused memory for the code.
    #[error("cannot map executable memory for a kernel: {0}")]
    Memory(#[from] std::io::Error),
}

/// The result of detection or compilation.
pub type Result<T> = std::result::Result<T, Error>;

/// Builds the encoder's tables now, which takes about a millisecond. The first [`compile`] does so otherwise.
pub fn prepare() {
    drop(assembler::Assembler::new(false, 0));
}

/// Translates `kernel` into code that is ready to run.
///
/// # Panics
///
/// If the kernel has fewer than four lanes, or its vectors do not fit the registers of `isa`.
pub fn compile(kernel: &Kernel, isa: Isa) -> Result<Code> {
    Code::new(&emit::translate(kernel, isa.target()), kernel)
}

/// The assembly that `kernel` compiles to for `target`, which this CPU need not support.
/// Each line starts with its offset; the constants lie before the first.
///
/// # Panics
///
/// As for [`compile`].
pub fn disassemble(kernel: &Kernel, target: Target) -> String {
    let image = emit::translate(kernel, target);
    let code = &image.bytes[image.code_start..];
    let mut formatter = FastFormatter::new();
    formatter.options_mut().set_space_after_operand_separator(true);
    formatter.options_mut().set_use_hex_prefix(true);
    formatter.options_mut().set_uppercase_hex(false);
    let mut text = String::new();
    for instruction in Decoder::with_ip(64, code, image.code_start as u64, DecoderOptions::NONE) {
        if instruction.ip() == image.entry as u64 {
            text.push_str("entry:\n");
        }
        write!(text, "{:#06x}  ", instruction.ip()).expect("a string accepts text");
        formatter.format(&instruction, &mut text);
        text.push('\n');
    }
    text
}
