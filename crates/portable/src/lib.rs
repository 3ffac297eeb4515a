//! The portable emitter: kernel IR to 128-bit vector code for Arm, or for x86 without AVX2, through Cranelift.
//!
//! A vector of the IR has up to 256 bits, and is held in one or two registers, its *pieces*. So kernels have the shapes
//! that they have with AVX2, and an element that is broadcast takes only one register.
//!
//! Cranelift only chooses instructions and registers. The builder has done the rest, and Cranelift's optimiser would
//! move arithmetic away from the loads that feed it, which makes a tile of accumulators spill.

#![forbid(unsafe_code)]

mod emit;
mod features;
mod writer;

use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::{CompiledCode, Context};
use seamweld_kernel::{Kernel, Target};

pub use features::Features;

/// The machine code of `kernel`, which starts at its first byte and runs at any page of this process.
///
/// It is a C function of the buffers, the arguments, the tile and the scratch memory. It returns two words: zero, or
/// one more than the code of a fault; and the fault's detail.
///
/// # Panics
///
/// If the kernel has fewer than four lanes, or vectors wider than those of [`Target::PORTABLE`].
pub fn translate(kernel: &Kernel, features: Features) -> Vec<u8> {
    compile(kernel, features, false).code_buffer().to_vec()
}

/// The assembly that [`translate`] encodes, in Cranelift's notation.
///
/// # Panics
///
/// As for [`translate`].
pub fn disassemble(kernel: &Kernel, features: Features) -> String {
    compile(kernel, features, true).vcode.expect("a listing was asked for")
}

fn compile(kernel: &Kernel, features: Features, keeps_listing: bool) -> CompiledCode {
    let (lanes, vector_bytes) = (kernel.lanes(), kernel.vector_bytes());
    assert!(
        lanes >= 4 && vector_bytes <= Target::PORTABLE.vector_bytes,
        "portable code cannot run {lanes} lanes in {vector_bytes} bytes"
    );
    let backend = features.backend();
    let mut context =
        Context::for_function(emit::function(kernel, features, backend.default_call_conv()));
    context.set_disasm(keeps_listing);
    if let Err(error) = context.compile(&*backend, &mut ControlPlane::default()) {
        panic!("Cranelift refuses a kernel: {:?}", error.inner);
    }
    let code = context.take_compiled_code().expect("it has just been compiled");
    assert!(code.buffer.relocs().is_empty(), "Cranelift wants a library function");
    code
}
