//! What a device offers to kernels, and how a compiled kernel is called.

/// The limits of a device that shape its kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    /// The name that users select it by.
    pub name: &'static str,
    /// The size of a vector register.
    pub vector_bytes: usize,
    /// How many vector registers there are.
    pub vector_registers: usize,
    /// Whether one instruction multiplies and adds.
    pub has_fma: bool,
}

impl Target {
    /// x86-64 with AVX-512 F, BW, DQ and VL.
    pub const AVX512: Self =
        Self { name: "avx512", vector_bytes: 64, vector_registers: 32, has_fma: true };
    /// x86-64 with AVX2, FMA and F16C.
    pub const AVX2: Self =
        Self { name: "avx2", vector_bytes: 32, vector_registers: 16, has_fma: true };
    /// NEON, or x86-64 with SSE4.2: whichever this build is for. A vector is a pair of 128-bit registers.
    /// An old x86 has this target without FMA.
    pub const PORTABLE: Self = Self {
        name: "portable",
        vector_bytes: 32,
        vector_registers: if cfg!(target_arch = "aarch64") { 16 } else { 8 },
        has_fma: true,
    };
    /// Every target, best first.
    pub const ALL: [Self; 3] = [Self::AVX512, Self::AVX2, Self::PORTABLE];
}

/// The dot-product instructions that a processor may have, beyond those of its target.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Dots {
    /// Of four bytes: AVX512-VNNI.
    pub bytes: bool,
    /// Of two `BF16`s: AVX512-BF16.
    pub bf16: bool,
}

/// A range of memory.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Span {
    /// The first byte.
    pub start: *mut u8,
    /// The length.
    pub bytes: usize,
}

// SAFETY: a span is only an address and a length; `Program::run` states who may touch the memory.
unsafe impl Send for Span {}
// SAFETY: as for `Send`.
unsafe impl Sync for Span {}

impl Span {
    /// No memory.
    pub const EMPTY: Self = Self { start: std::ptr::null_mut(), bytes: 0 };

    /// The memory of `elements`.
    pub fn of<T>(elements: &mut [T]) -> Self {
        Self { start: elements.as_mut_ptr().cast(), bytes: size_of_val(elements) }
    }
}

/// What all the tiles of a launch share.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    /// The kernel's buffers, by slot.
    pub buffers: &'a [Span],
    /// The kernel's scalar arguments, by slot.
    pub arguments: &'a [i64],
}

/// A check that failed and ended its tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    /// Which check it was.
    pub code: u32,
    /// The value that the check reported.
    pub detail: i64,
}

/// A kernel in a form that can run.
pub trait Program: Send + Sync {
    /// Runs one tile.
    ///
    /// # Safety
    ///
    /// `call` must fill every slot that the kernel names, and every access that the tile makes must
    /// lie in its span. The spans must be valid for those accesses, with no other thread writing
    /// what the tile uses or using what it writes. `scratch` must be 64-byte aligned.
    unsafe fn run(&self, call: &Call, tile: usize, scratch: Span) -> Result<(), Fault>;
}
