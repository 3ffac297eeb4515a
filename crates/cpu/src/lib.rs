//! Kernels as code that this processor runs: finds its instruction sets, calls the emitter of one, and makes the
//! result executable.

mod code;
mod isa;

use seamweld_kernel::{Kernel, Target};
use seamweld_portable::Features;

pub use code::Code;
pub use isa::Isa;

/// Why code cannot run on this machine.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The CPU has none of our instruction sets.
    #[error("this CPU is not supported: it must be a 64-bit Arm, or an x86-64 with SSE4.2")]
    UnsupportedCpu,
    /// `SEAMWELD_ISA` names no instruction set.
    #[error("SEAMWELD_ISA is `{0}`, but it must be `avx512`, `avx2`, `portable` or `sse4`")]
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

/// Does now what the first [`compile`] for `isa` would spend a millisecond on.
pub fn prepare(isa: Isa) {
    if isa.portable().is_none() {
        seamweld_x86::prepare();
    }
}

/// Translates `kernel` into code that is ready to run.
///
/// # Panics
///
/// If the kernel has fewer than four lanes, or vectors wider than those of the target of `isa`.
pub fn compile(kernel: &Kernel, isa: Isa) -> Result<Code> {
    match isa.portable() {
        Some(features) => Code::new(&seamweld_portable::translate(kernel, features), 0, kernel),
        None => {
            let image = seamweld_x86::translate(kernel, isa.target());
            Code::new(&image.bytes, image.entry, kernel)
        }
    }
}

/// The assembly that `kernel` compiles to for `target`. This CPU need not have AVX-512 or AVX2 for that, but portable
/// code is always its own.
///
/// # Panics
///
/// As for [`compile`].
pub fn disassemble(kernel: &Kernel, target: Target) -> String {
    if target.name != Target::PORTABLE.name {
        return seamweld_x86::disassemble(kernel, target);
    }
    let features = Isa::of(target).and_then(Isa::portable);
    seamweld_portable::disassemble(kernel, features.unwrap_or(Features::BASELINE))
}
