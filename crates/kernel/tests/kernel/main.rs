//! What the builder promises about the kernels it writes, and what the interpreter catches.
//! The x86 crate holds both to plain Rust on every operation.

mod builder;
mod interpreter;
mod passes;

use seamweld_kernel::*;

/// Runs tile 0 on one buffer, with 64 bytes of scratch memory.
fn run(kernel: Kernel, buffer: &mut [i32], arguments: &[i64]) -> Result<(), Fault> {
    #[repr(align(64))]
    struct Scratch([u8; 64]);
    let call = Call { buffers: &[Span::of(buffer)], arguments };
    // SAFETY: both spans are borrowed for the call, and the interpreter stays inside them.
    unsafe { Interpreter::new(kernel).run(&call, 0, Span::of(&mut Scratch([0; 64]).0)) }
}
