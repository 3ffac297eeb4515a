//! The x86-64 emitter: kernel IR to AVX-512 or AVX2 machine code.
//!
//! `analysis` looks ahead over the kernel once. `emit` then walks it once, choosing instructions and
//! registers as it goes.

#![forbid(unsafe_code)]

mod analysis;
mod assembler;

mod emit;
mod forms;

use std::fmt::Write;

use iced_x86::{Decoder, DecoderOptions, FastFormatter};
use seamweld_kernel::{Kernel, Target};

pub use assembler::Image;

/// Builds the encoder's tables now, which takes about a millisecond. The first [`translate`] does so otherwise.
pub fn prepare() {
    drop(assembler::Assembler::new(false, 0));
}

/// The machine code of `kernel`.
///
/// It is a C function of the buffers, the arguments, the tile and the scratch memory. It returns two words: zero, or
/// one more than the code of a fault; and the fault's detail.
///
/// # Panics
///
/// If the kernel has fewer than four lanes, or its vectors do not fit the registers of `target`.
pub fn translate(kernel: &Kernel, target: Target) -> Image {
    emit::translate(kernel, target)
}

/// The assembly that `kernel` compiles to for `target`, which this CPU need not support.
/// Each line starts with its offset; the constants lie before the first.
///
/// # Panics
///
/// As for [`translate`].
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
