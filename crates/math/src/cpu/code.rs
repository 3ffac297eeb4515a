//! The kernels that have been compiled. Finding one takes a few nanoseconds and no lock, so it survives `fork`.

use std::marker::PhantomData;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use seamweld_cpu::{Code, Isa};
use seamweld_device::Topology;
use seamweld_kernel::{Call, Fault, Program, Span, Target};

use crate::error::or_raise;
use crate::kernels::Recipe;
use crate::{Error, Result};

const BUCKETS: usize = 512;

/// The instruction set that kernels are generated for.
#[inline]
pub fn isa() -> Result<Isa> {
    static ISA: OnceLock<Result<Isa>> = OnceLock::new();
    ISA.get_or_init(|| Isa::detect().map_err(|error| Error::Code(error.to_string()))).clone()
}

/// Does now what a process's first kernel would wait a millisecond or two for.
pub fn prepare() {
    Topology::get();
    // Whoever needs a kernel hears of a failure.
    _ = isa().map(seamweld_cpu::prepare);
}

/// The limits of that instruction set.
#[inline]
pub fn target() -> &'static Target {
    static TARGET: OnceLock<Target> = OnceLock::new();
    TARGET.get_or_init(|| or_raise(isa()).target())
}

/// The kernels of one kind. They are never freed: a kind has only so many recipes.
pub struct Kernels<R> {
    buckets: [AtomicPtr<Entry>; BUCKETS],
    _recipe: PhantomData<R>,
}

struct Entry {
    key: u64,
    code: Code,
    next: *const Entry,
}

impl<R: Recipe> Kernels<R> {
    pub const fn new() -> Self {
        Self { buckets: [const { AtomicPtr::new(ptr::null_mut()) }; BUCKETS], _recipe: PhantomData }
    }

    /// Runs the kernel of `recipe`.
    ///
    /// # Safety
    /// The buffers and arguments must be what the recipe says, and describe memory that this thread may use so.
    #[inline(always)]
    pub unsafe fn run<const N: usize>(
        &self,
        recipe: R,
        buffers: [*mut u8; N],
        arguments: &[i64],
    ) -> Option<Fault> {
        let buffers = buffers.map(|start| Span { start, bytes: 0 });
        // SAFETY: as the caller promises. Machine code reads no lengths, and these kernels have no scratch memory.
        unsafe { self.find(recipe).run(&Call { buffers: &buffers, arguments }, 0, Span::EMPTY) }
            .err()
    }

    #[inline(always)]
    fn find(&self, recipe: R) -> &Code {
        let key = recipe.key();
        let bucket = &self.buckets
            [(key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - BUCKETS.ilog2())) as usize];
        let mut next = bucket.load(Acquire).cast_const();
        // SAFETY: an entry is whole before it is published, and is never changed or freed.
        while let Some(entry) = unsafe { next.as_ref() } {
            if entry.key == key {
                return &entry.code;
            }
            next = entry.next;
        }
        Self::compile(bucket, key, recipe)
    }

    /// Threads that miss at once each add an entry, which costs a page and no waiting.
    #[cold]
    fn compile(bucket: &AtomicPtr<Entry>, key: u64, recipe: R) -> &Code {
        let code = seamweld_cpu::compile(&recipe.write(*target()), or_raise(isa()));
        let code = or_raise(code.map_err(|error| Error::Code(error.to_string())));
        let entry = Box::into_raw(Box::new(Entry { key, code, next: ptr::null() }));
        // SAFETY: the entry is ours alone until the exchange succeeds, and is only read from then on.
        unsafe {
            _ = bucket.fetch_update(AcqRel, Acquire, |first| {
                (*entry).next = first;
                Some(entry)
            });
            &(*entry).code
        }
    }
}
