//! Machine code in memory that is written once and then only executed.

use memmap2::{Mmap, MmapMut};
use seamweld_kernel::ir::Op;
use seamweld_kernel::{Call, Fault, Kernel, Program, Span};

use crate::Result;

/// A compiled kernel.
#[derive(Debug)]
pub struct Code {
    memory: Mmap,
    entry: usize,
    buffers: usize,
    arguments: usize,
}

/// What generated code returns, in two registers.
#[repr(C)]
struct Outcome {
    /// Zero, or one more than the code of a fault.
    status: u64,
    detail: i64,
}

/// Generated code takes the buffers, the arguments, the tile and the scratch memory.
type Entry = unsafe extern "C" fn(*const Span, *const i64, usize, *mut u8) -> Outcome;

impl Code {
    /// `image` must have been translated from `kernel` for an [`Isa`](crate::Isa) of this CPU, and start at `entry`.
    pub(crate) fn new(image: &[u8], entry: usize, kernel: &Kernel) -> Result<Self> {
        let mut memory = MmapMut::map_anon(image.len())?;
        memory.copy_from_slice(image);
        #[cfg(target_arch = "aarch64")]
        show_to_instruction_caches(&memory);
        let (mut buffers, mut arguments) = (0, 0);
        for instruction in kernel.instructions() {
            match instruction.op {
                Op::Buffer(slot) => buffers = buffers.max(slot as usize + 1),
                Op::Argument(slot) => arguments = arguments.max(slot as usize + 1),
                _ => {}
            }
        }
        Ok(Self { memory: memory.make_exec()?, entry, buffers, arguments })
    }

    /// The size of the code with its constants.
    pub fn bytes(&self) -> usize {
        self.memory.len()
    }
}

/// On Arm they do not see stores by themselves.
#[cfg(target_arch = "aarch64")]
fn show_to_instruction_caches(code: &[u8]) {
    unsafe extern "C" {
        fn __clear_cache(start: *const u8, end: *const u8);
    }
    let range = code.as_ptr_range();
    // SAFETY: the range is mapped, and its contents do not change.
    unsafe { __clear_cache(range.start, range.end) };
}

impl Program for Code {
    #[inline]
    unsafe fn run(
        &self,
        call: &Call,
        tile: usize,
        scratch: Span,
    ) -> std::result::Result<(), Fault> {
        assert!(
            call.buffers.len() >= self.buffers && call.arguments.len() >= self.arguments,
            "the call leaves a slot of the kernel empty"
        );
        // SAFETY: the entry is a function of this type for this CPU, and stays mapped while `self`
        // lives. It reads the slots checked above, and the caller vouches for its accesses.
        let Outcome { status, detail } = unsafe {
            let entry =
                std::mem::transmute::<*const u8, Entry>(self.memory.as_ptr().add(self.entry));
            entry(call.buffers.as_ptr(), call.arguments.as_ptr(), tile, scratch.start)
        };
        if status == 0 { Ok(()) } else { Err(Fault { code: (status - 1) as u32, detail }) }
    }
}
