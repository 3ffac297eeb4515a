//! Anonymous files that processes share, and mappings of them.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::OnceLock;
use std::{io, slice};

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{self, MemfdFlags, SealFlags};
use seamweld_device::cuda::{Card, Pinned};
use seamweld_device::{HUGE_PAGE, Pages, prefer};

use crate::copy::Site;
use crate::error::{Result, ensure};
use crate::memory::check_range;

/// An anonymous file and its mapping. Its size is sealed, so nobody who maps it can be made to fault.
pub struct SharedFile {
    pub descriptor: OwnedFd,
    pub map: Mapping,
}

impl SharedFile {
    pub fn new(len: usize) -> Result<Self> {
        let descriptor =
            fs::memfd_create("seamweld", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        fs::ftruncate(&descriptor, len as u64)?;
        fs::fcntl_add_seals(&descriptor, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        let map = Mapping::new(&descriptor, 0, len, true)?;
        // Scattered blocks are slow to reach on small pages, and most systems give a shared file huge ones only when
        // asked in this way. Where that is refused, small pages serve.
        for page in 0..len / HUGE_PAGE {
            // SAFETY: the page is ours alone so far, and neither step changes its zeros.
            unsafe {
                let start = map.as_ptr().add(page * HUGE_PAGE);
                start.write_volatile(0);
                prefer(slice::from_raw_parts(start, HUGE_PAGE), Pages::HugeNow);
            }
        }
        Ok(Self { descriptor, map })
    }
}

/// Part of a [`SharedFile`], which may be a peer's, placed so that the file's huge pages are mapped whole.
pub struct Mapping {
    /// Set when a GPU first wants it, and dropped while the pages are still there.
    pinned: OnceLock<Option<Pinned>>,
    /// The addresses around it. Unmapping them unmaps it too.
    _reserved: MmapRaw,
    pub address: usize,
    pub len: usize,
}

impl Mapping {
    pub fn new(file: &OwnedFd, offset: usize, len: usize, write: bool) -> Result<Self> {
        ensure!(
            fs::fcntl_get_seals(file)?.contains(SealFlags::SHRINK),
            PeerLost,
            "a file is unsealed"
        );
        check_range(offset, len, fs::fstat(file)?.st_size as usize)?;
        let lead = offset % HUGE_PAGE;
        let span = (lead + len).max(1);
        let reserved = MmapOptions::new().len(span + HUGE_PAGE).no_reserve_swap().map_anon()?;
        let reserved = MmapRaw::from(reserved);
        let start = (reserved.as_ptr() as usize).next_multiple_of(HUGE_PAGE);
        let protection = libc::PROT_READ | if write { libc::PROT_WRITE } else { 0 };
        let (flags, first) = (libc::MAP_SHARED | libc::MAP_FIXED, (offset - lead) as libc::off_t);
        // SAFETY: this replaces only pages of the reservation, which nothing uses.
        let mapped =
            unsafe { libc::mmap(start as _, span, protection, flags, file.as_raw_fd(), first) };
        if mapped == libc::MAP_FAILED {
            return Err(io::Error::last_os_error().into());
        }
        Ok(Self { pinned: OnceLock::new(), _reserved: reserved, address: start + lead, len })
    }

    /// Pins it for GPUs, unless the driver refuses, as it does for pages that cannot be written.
    pub fn site_for(&self, card: &'static Card) -> Site {
        // SAFETY: the pin is dropped before the mapping.
        let pin = || unsafe { card.enter().ok()?.pin(self.address, self.len) }.ok();
        if self.pinned.get_or_init(pin).is_some() { Site::Pinned } else { Site::Host }
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.address as *mut u8
    }
}
