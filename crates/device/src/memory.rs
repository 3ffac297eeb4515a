//! Aligned blocks of memory, on huge pages when they are large.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering};

use memmap2::{Advice, MmapMut};

use crate::topology::memory_limit;

/// Every block starts on a cache line.
pub const ALIGNMENT: usize = 64;
/// The size of a huge page. Blocks of at least this size ask for them.
pub const HUGE_PAGE: usize = 2 << 20;
/// Addresses this far apart share a set of the first-level cache.
const WAY: usize = 4096;
/// Smaller blocks are not worth a page of padding to place them.
const STAGGERED_FROM: usize = 16 << 10;

/// A request for more memory than there is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot allocate {bytes} bytes: that is more memory than this process can have")]
pub struct OutOfMemory {
    /// The size asked for.
    pub bytes: usize,
}

/// Refuses a size that can never be held. Linux would often grant it, and kill the process once it was used.
pub fn require_memory(bytes: usize) -> Result<(), OutOfMemory> {
    const ALWAYS_POSSIBLE: usize = 64 << 20;
    if bytes <= ALWAYS_POSSIBLE || bytes <= memory_limit() {
        Ok(())
    } else {
        Err(OutOfMemory { bytes })
    }
}

/// Owned bytes that start as zeros. Large blocks cost nothing until they are touched.
pub struct Block {
    storage: Storage,
    start: usize,
    bytes: usize,
}

enum Storage {
    Heap(Vec<u8>),
    Mapped(MmapMut),
}

impl Block {
    /// A block of `bytes` bytes, aligned to [`ALIGNMENT`].
    pub fn new(bytes: usize) -> Result<Self, OutOfMemory> {
        require_memory(bytes)?;
        let (alignment, stagger) = match bytes {
            ..STAGGERED_FROM => (ALIGNMENT, 0),
            STAGGERED_FROM..HUGE_PAGE => (WAY, next_stagger() % WAY),
            _ => (HUGE_PAGE, next_stagger()),
        };
        let padded = alignment + stagger + bytes;
        let start_in = |memory: &[u8]| memory.as_ptr().addr().wrapping_neg() % alignment;
        if bytes < HUGE_PAGE {
            let heap = vec![0; padded];
            return Ok(Self {
                start: start_in(&heap) + stagger,
                storage: Storage::Heap(heap),
                bytes,
            });
        }
        let mapping = MmapMut::map_anon(padded).map_err(|_| OutOfMemory { bytes })?;
        let start = start_in(&mapping);
        // Only a hint: a kernel without huge pages refuses it, and small pages serve.
        let _ = mapping.advise_range(Advice::HugePage, start, stagger + bytes);
        Ok(Self { start: start + stagger, storage: Storage::Mapped(mapping), bytes })
    }
}

/// Where the next block starts, past its alignment. Arrays that are streamed together must differ in their low 12
/// address bits, or loads wait for unrelated stores; and on huge pages in the bits above too, or they share cache
/// sets. The first quarter of a page is left to other allocators' arrays, which start there.
fn next_stagger() -> usize {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    WAY / 4 + COUNT.fetch_add(3, Ordering::Relaxed) % 7 * (2 * WAY + 6 * ALIGNMENT)
}

impl Default for Block {
    fn default() -> Self {
        Self { storage: Storage::Heap(Vec::new()), start: 0, bytes: 0 }
    }
}

impl Deref for Block {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        let whole: &[u8] = match &self.storage {
            Storage::Heap(heap) => heap,
            Storage::Mapped(mapping) => mapping,
        };
        &whole[self.start..][..self.bytes]
    }
}

impl DerefMut for Block {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        let whole: &mut [u8] = match &mut self.storage {
            Storage::Heap(heap) => heap,
            Storage::Mapped(mapping) => mapping,
        };
        &mut whole[self.start..][..self.bytes]
    }
}

/// What memory is about to be used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Access {
    Read,
    Write,
}

/// Maps the pages of `memory` in one system call, where touching them would fault again and again.
pub fn populate(memory: &[u8], access: Access) {
    // Kernels before 5.14 refuse this, and the pages then come by faults.
    advise(
        memory,
        if access == Access::Read { libc::MADV_POPULATE_READ } else { libc::MADV_POPULATE_WRITE },
    );
}

/// The pages that memory should be on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pages {
    /// Small ones, where it has none yet.
    Small,
    /// Huge ones, where it has none yet, and elsewhere when the system gets round to it.
    Huge,
    /// Huge ones at once, which copies what is on small ones. Kernels before 6.1 refuse.
    HugeNow,
}

/// Asks for `memory` to be on `pages`. That is only a hint.
pub fn prefer(memory: &[u8], pages: Pages) {
    const COLLAPSE: libc::c_int = 25;
    let advice = match pages {
        Pages::Small => libc::MADV_NOHUGEPAGE,
        Pages::Huge => libc::MADV_HUGEPAGE,
        Pages::HugeNow => COLLAPSE,
    };
    advise(memory, advice);
}

/// The size of a small page, which on Arm may be 4, 16 or 64 KiB.
pub(crate) fn page_bytes() -> usize {
    // SAFETY: it only reads a number.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

fn advise(memory: &[u8], advice: libc::c_int) {
    let into_page = memory.as_ptr().addr() % page_bytes();
    let start = memory.as_ptr().wrapping_sub(into_page).cast_mut();
    // SAFETY: no advice of this module changes contents, and the range's pages all hold part of `memory`.
    unsafe { libc::madvise(start.cast(), into_page + memory.len(), advice) };
}

/// Starts to fetch the line at `address`, which may be any, into this core's second-level cache.
#[inline]
pub fn prefetch(address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch cannot fault, and every x86-64 processor has it.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(std::ptr::without_provenance(address));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch cannot fault, and changes no register.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}
