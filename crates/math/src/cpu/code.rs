//! The kernels that have been compiled. Finding one takes a few nanoseconds and no lock, so it survives `fork`.

use std::hash::{Hash, Hasher};
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use seamweld_kernel::{Call, Fault, Program, Span, Target};
use seamweld_x86::{Code, Isa};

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

/// The limits of that instruction set.
#[inline]
pub fn target() -> &'static Target {
    static TARGET: OnceLock<Target> = OnceLock::new();
    TARGET.get_or_init(|| or_raise(isa()).target())
}

/// The kernels of one kind. They are never freed: a kind has only so many recipes.
pub struct Kernels<R>([AtomicPtr<Entry<R>>; BUCKETS]);

struct Entry<R> {
    recipe: R,
    code: Code,
    next: *const Entry<R>,
}

/// Recipes are a few small fields, which need only be laid side by side.
struct Packer(u64);

impl Hasher for Packer {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        // Lengths and discriminants come as eight bytes, of which only the first is ever set.
        self.0 =
            self.0.rotate_left(5) ^ u64::from(bytes[0]) ^ u64::from(bytes[bytes.len() / 2]) << 2;
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - BUCKETS.ilog2())
    }
}

impl<R: Recipe> Kernels<R> {
    pub const fn new() -> Self {
        Self([const { AtomicPtr::new(ptr::null_mut()) }; BUCKETS])
    }

    /// Runs the kernel of `recipe`.
    ///
    /// # Safety
    /// The buffers and arguments must be what the recipe says, and describe memory that this thread may use so.
    #[inline]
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

    #[inline]
    fn find(&self, recipe: R) -> &Code {
        let mut packer = Packer(0);
        Hash::hash(&recipe, &mut packer);
        let bucket = &self.0[packer.finish() as usize];
        let mut next = bucket.load(Acquire).cast_const();
        // SAFETY: an entry is whole before it is published, and is never changed or freed.
        while let Some(entry) = unsafe { next.as_ref() } {
            if entry.recipe == recipe {
                return &entry.code;
            }
            next = entry.next;
        }
        Self::compile(bucket, recipe)
    }

    /// Threads that miss at once each add an entry, which costs a page and no waiting.
    #[cold]
    fn compile(bucket: &AtomicPtr<Entry<R>>, recipe: R) -> &Code {
        let code = seamweld_x86::compile(&recipe.write(*target()), or_raise(isa()));
        let code = or_raise(code.map_err(|error| Error::Code(error.to_string())));
        let entry = Box::into_raw(Box::new(Entry { recipe, code, next: ptr::null() }));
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
