//! Memory that can be registered, on the host or on a GPU.
//!
//! Peers change these bytes at any time, so no reference to them is ever handed out: they are reached by copies.

use std::any::Any;
use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use seamweld_device::cuda::{self, Allocation, Card, Stream};

use crate::ErrorKind;
use crate::copy::{Site, Spot};
use crate::error::{Result, ensure};
use crate::mapping::SharedFile;

/// A range of memory, with whatever keeps it alive. Clones share it.
#[derive(Clone)]
pub struct Memory {
    address: usize,
    len: usize,
    writable: bool,
    card: Option<&'static Card>,
    shared: Option<Arc<Shareable>>,
    _owner: Option<Arc<dyn Any + Send + Sync>>,
}

/// An allocation of ours, which peers on this host can map.
enum Shareable {
    Host(SharedFile),
    Gpu(OnCard),
}

pub(crate) struct OnCard {
    /// What peers map it by. The driver is slow to make one.
    pub file: OwnedFd,
    pub memory: cuda::SharedMemory,
    /// Tells it from a later allocation at the same address.
    pub number: u64,
}

/// Each of those by its address, with its size, so that a view of one is recognised when it comes back as a pointer.
static SHARED: Mutex<BTreeMap<usize, (usize, Weak<Shareable>)>> = Mutex::new(BTreeMap::new());

impl Memory {
    /// Zeroed memory that peers on this host can map, which is the fastest way to reach it.
    pub fn shared(len: usize) -> Result<Self> {
        seamweld_device::require_memory(len)
            .map_err(|error| ErrorKind::Exhausted.because(error))?;
        let file = SharedFile::new(len.max(1))?;
        Ok(Self::adopt(file.map.address, len, None, Shareable::Host(file)))
    }

    /// The same on a GPU.
    pub fn shared_on_gpu(number: usize, len: usize) -> Result<Self> {
        static NUMBERS: AtomicU64 = AtomicU64::new(0);
        let card = Card::open(number)?;
        let current = card.enter()?;
        ensure!(
            len <= current.free_bytes()?,
            Exhausted,
            "cuda:{number} has no room for {len} bytes"
        );
        let memory = current.allocate_shared(len.max(1))?;
        // SAFETY: this is the whole allocation, which outlives the wait.
        unsafe { current.fill(memory.address(), 0, memory.bytes(), Stream::DEFAULT) }?;
        current.wait_for(Stream::DEFAULT)?;
        let (address, number) = (memory.address() as usize, NUMBERS.fetch_add(1, Relaxed));
        let allocation = OnCard { file: memory.export()?, memory, number };
        Ok(Self::adopt(address, len, Some(card), Shareable::Gpu(allocation)))
    }

    fn adopt(
        address: usize,
        len: usize,
        card: Option<&'static Card>,
        allocation: Shareable,
    ) -> Self {
        let (allocation, mut all) = (Arc::new(allocation), SHARED.lock());
        all.retain(|_, (_, other)| other.strong_count() > 0);
        all.insert(address, (len, Arc::downgrade(&allocation)));
        Self { address, len, writable: true, card, shared: Some(allocation), _owner: None }
    }

    /// Host memory that belongs to `owner`, which is dropped when no registration or transfer needs it any more.
    ///
    /// # Safety
    /// While `owner` lives, the range must be readable, and writable if `writable` says so. No reference to any part
    /// of it may be in use while a transfer writes that part.
    pub unsafe fn foreign(
        start: *mut u8,
        len: usize,
        writable: bool,
        owner: impl Any + Send + Sync,
    ) -> Self {
        let (address, all) = (start as usize, SHARED.lock());
        let below = all.range(..=address).rev().find(|(_, (_, it))| it.strong_count() > 0);
        let around = below.filter(|(first, (size, _))| fits(address - **first, len, *size));
        let shared = around.and_then(|(_, (_, allocation))| allocation.upgrade());
        Self { address, len, writable, card: None, shared, _owner: Some(Arc::new(owner)) }
    }

    /// The same for memory on a GPU. The driver is asked which one.
    ///
    /// # Safety
    /// The range must stay allocated while `owner` lives.
    pub unsafe fn foreign_on_gpu(
        address: u64,
        len: usize,
        writable: bool,
        owner: impl Any + Send + Sync,
    ) -> Result<Self> {
        // SAFETY: the caller's promise. With a card, the host does not touch it.
        let memory = unsafe { Self::foreign(address as *mut u8, len, writable, owner) };
        if len == 0 {
            return Ok(Self { shared: None, ..memory });
        }
        let number = Allocation::around(address, len)?.and_then(|it| it.card).ok_or_else(|| {
            ErrorKind::Invalid.because(format_args!("no GPU has {len} bytes at {address:#x}"))
        })?;
        Ok(Self { card: Some(Card::open(number)?), ..memory })
    }

    /// The `len` bytes at `offset`, which keep the whole alive.
    pub fn part(&self, offset: usize, len: usize) -> Result<Self> {
        check_range(offset, len, self.len)?;
        Ok(Self { address: self.address + offset, len, ..self.clone() })
    }

    /// Its first byte, which the host cannot address if it is on a GPU.
    pub fn as_ptr(&self) -> *mut u8 {
        self.address as *mut u8
    }

    /// The GPU that it is on.
    pub fn card(&self) -> Option<&'static Card> {
        self.card
    }

    /// Its size in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether transfers may land in it.
    pub fn is_writable(&self) -> bool {
        self.writable
    }

    /// Copies out the bytes that start at `offset`. On a GPU, that follows the work on the default stream.
    pub fn load(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        check_range(offset, into.len(), self.len)?;
        let start = self.address + offset;
        // SAFETY: the range is inside this memory.
        unsafe {
            match self.card {
                Some(card) => card.enter()?.download(into, start as u64, Stream::DEFAULT)?,
                None => ptr::copy(start as *const u8, into.as_mut_ptr(), into.len()),
            }
        }
        Ok(())
    }

    /// Copies `bytes` in at `offset`, likewise.
    pub fn store(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        ensure!(self.writable, Denied, "the memory is read-only");
        check_range(offset, bytes.len(), self.len)?;
        let start = self.address + offset;
        let Some(current) = self.card.map(Card::enter).transpose()? else {
            // SAFETY: the range is inside this memory, which is writable.
            unsafe { ptr::copy(bytes.as_ptr(), start as *mut u8, bytes.len()) };
            return Ok(());
        };
        // SAFETY: as above, and the copy ends before the borrow.
        unsafe { current.upload(start as u64, bytes, Stream::DEFAULT) }?;
        Ok(current.wait_for(Stream::DEFAULT)?)
    }

    /// Its first byte, for a copy in which `gpu` takes part.
    ///
    /// Only our own allocations are pinned for that. Pinning part of another's would make the driver refuse its
    /// owner's copies across the edge.
    pub(crate) fn spot(&self, gpu: Option<&'static Card>) -> Spot {
        let is_pinned =
            || Allocation::around(self.address as u64, self.len).is_ok_and(|it| it.is_some());
        let site = match (self.card, gpu, self.shared.as_deref()) {
            (Some(card), ..) => Site::Gpu(card),
            (_, Some(card), Some(Shareable::Host(file))) => file.map.site_for(card),
            (_, Some(_), _) if is_pinned() => Site::Pinned,
            _ => Site::Host,
        };
        Spot { address: self.address, site }
    }

    /// The file that holds it and its offset there, if it is shared on the host.
    pub(crate) fn file(&self) -> Option<(BorrowedFd<'_>, usize)> {
        let Shareable::Host(file) = self.shared.as_deref()? else { return None };
        Some((file.descriptor.as_fd(), self.address - file.map.address))
    }

    /// The allocation that holds it, if it is shared on a GPU.
    pub(crate) fn on_card(&self) -> Option<&OnCard> {
        let Shareable::Gpu(allocation) = self.shared.as_deref()? else { return None };
        Some(allocation)
    }
}

impl From<Vec<u8>> for Memory {
    fn from(mut bytes: Vec<u8>) -> Self {
        // SAFETY: the vector owns its buffer, which stays in place and is never borrowed again.
        unsafe { Self::foreign(bytes.as_mut_ptr(), bytes.len(), true, bytes) }
    }
}

fn fits(offset: usize, len: usize, size: usize) -> bool {
    offset <= size && len <= size - offset
}

pub(crate) fn check_range(offset: usize, len: usize, size: usize) -> Result<()> {
    // Signed, since a huge number is nearly always a negative one that wrapped.
    let (count, start) = (len as isize, offset as isize);
    ensure!(fits(offset, len, size), OutOfRange, "{count} bytes at {start} do not fit in {size}");
    Ok(())
}
