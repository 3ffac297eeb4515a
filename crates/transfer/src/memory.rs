//! Host memory that can be registered.
//!
//! Peers change these bytes at any time, so no reference to them is ever handed out: they are reached by copies.

use std::any::Any;
use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::ErrorKind;
use crate::error::{Result, ensure};
use crate::mapping::SharedFile;

/// A range of host memory, with whatever keeps it alive. Clones share it.
#[derive(Clone)]
pub struct Memory {
    address: usize,
    len: usize,
    writable: bool,
    file: Option<Arc<SharedFile>>,
    _owner: Option<Arc<dyn Any + Send + Sync>>,
}

/// Every shared allocation by its address, so that a view of one is recognised when it comes back as a pointer.
static SHARED: Mutex<BTreeMap<usize, Weak<SharedFile>>> = Mutex::new(BTreeMap::new());

impl Memory {
    /// Zeroed memory that peers on this host can map, which is the fastest way to reach it.
    pub fn shared(len: usize) -> Result<Self> {
        seamweld_device::require_memory(len)
            .map_err(|error| ErrorKind::Exhausted.because(error))?;
        let file = Arc::new(SharedFile::new(len.max(1))?);
        let address = file.map.address;
        let mut shared = SHARED.lock();
        shared.retain(|_, file| file.strong_count() > 0);
        shared.insert(address, Arc::downgrade(&file));
        Ok(Self { address, len, writable: true, file: Some(file), _owner: None })
    }

    /// Memory that belongs to `owner`, which is dropped when no registration or transfer needs it any more.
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
        let address = start as usize;
        let below = SHARED.lock().range(..=address).rev().find_map(|(_, file)| file.upgrade());
        let file = below.filter(|file| fits(address - file.map.address, len, file.map.len));
        Self { address, len, writable, file, _owner: Some(Arc::new(owner)) }
    }

    /// Its first byte.
    pub fn as_ptr(&self) -> *mut u8 {
        self.address as *mut u8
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

    /// Copies out the bytes that start at `offset`.
    pub fn load(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        check_range(offset, into.len(), self.len)?;
        // SAFETY: the range is inside this memory.
        unsafe { ptr::copy(self.as_ptr().add(offset), into.as_mut_ptr(), into.len()) };
        Ok(())
    }

    /// Copies `bytes` in at `offset`.
    pub fn store(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        ensure!(self.writable, Denied, "the memory is read-only");
        check_range(offset, bytes.len(), self.len)?;
        // SAFETY: the range is inside this memory, which is writable.
        unsafe { ptr::copy(bytes.as_ptr(), self.as_ptr().add(offset), bytes.len()) };
        Ok(())
    }

    /// The file that holds it and its offset there, if it is shared.
    pub(crate) fn file(&self) -> Option<(BorrowedFd<'_>, usize)> {
        self.file.as_ref().map(|file| (file.descriptor.as_fd(), self.address - file.map.address))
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
    ensure!(fits(offset, len, size), OutOfRange, "{len} bytes at {offset} do not fit in {size}");
    Ok(())
}
