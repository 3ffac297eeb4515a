//! A card's memory that other processes on this host can map, and what the driver knows of an address.

use std::ffi::{CString, c_void};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use super::driver::{Driver, call, text};
use super::{Card, Current, FabricMemory, Result};

const FILE_HANDLE: u32 = 1;

/// A mapping of memory that travels as a file descriptor. The memory is freed with the last mapping in any process.
pub struct SharedMemory(FabricMemory);

/// `CUipcMemHandle`: what lets another process open an ordinary allocation.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct IpcHandle(pub [u8; 64]);

/// Another process's ordinary allocation, mapped for one card.
pub struct Opened {
    card: &'static Card,
    address: u64,
}

/// Memory that the driver made or has pinned, whichever library asked for it.
#[derive(Clone, Copy, Debug)]
pub struct Allocation {
    /// The number of the card that holds it, or `None` for the host's memory.
    pub card: Option<usize>,
    /// The address of its first byte.
    pub start: u64,
    /// Its size.
    pub bytes: usize,
    /// No other allocation of this process ever has the same.
    pub identity: u64,
}

impl Allocation {
    /// The one that holds all of a range, if kernels reach it by this same address.
    pub fn around(address: u64, bytes: usize) -> Result<Option<Self>> {
        const ON_THE_HOST: u64 = 1;
        // Its kind, its address for kernels, its identity, its card, its start and its size.
        const WANTED: [i32; 6] = [2, 3, 7, 9, 11, 12];
        let (driver, mut values) = (Driver::get()?, [0_u64; 6]);
        let mut places = values.each_mut().map(|value| std::ptr::from_mut(value).cast::<c_void>());
        // SAFETY: it writes up to eight bytes at each place, and zeros for an address that it does not know.
        unsafe {
            call!(driver, pointer_attributes(6, WANTED.as_ptr(), places.as_mut_ptr(), address))
        }?;
        let [kind, for_kernels, identity, card, start, size] = values;
        let room = address.checked_sub(start).and_then(|offset| size.checked_sub(offset));
        let is_usable = kind != 0 && (kind != ON_THE_HOST || for_kernels == address);
        let card = (kind != ON_THE_HOST).then_some(card as usize);
        Ok((is_usable && room >= Some(bytes as u64)).then_some(Self {
            card,
            start,
            bytes: size as usize,
            identity,
        }))
    }
}

impl Card {
    /// Its place on the PCI bus, which unlike its number is the same in every process.
    pub fn bus(&self) -> Result<String> {
        let (mut device, mut bus) = (0, [0_u8; 32]);
        // SAFETY: the calls write one integer, and a name of the given length.
        unsafe {
            call!(self.driver, device(&mut device, self.number as i32))?;
            call!(self.driver, device_bus(bus.as_mut_ptr(), bus.len() as i32, device))?;
        }
        Ok(text(&bus))
    }

    /// The card at this place on the PCI bus.
    pub fn on_bus(bus: &str) -> Result<&'static Self> {
        let (driver, bus, mut device) = (Driver::get()?, CString::new(bus).unwrap_or_default(), 0);
        // SAFETY: it reads a C string, and writes one integer.
        unsafe { call!(driver, device_on_bus(&mut device, bus.as_ptr())) }?;
        Self::open(device as usize)
    }
}

impl Current {
    /// At least `bytes` bytes on this card, with unspecified contents.
    pub fn allocate_shared(&self, bytes: usize) -> Result<SharedMemory> {
        const WITHIN_REACH_OF_NICS: u64 = 1 << 8;
        self.create(bytes, FILE_HANDLE, WITHIN_REACH_OF_NICS)
            .or_else(|_| self.create(bytes, FILE_HANDLE, 0))
            .map(SharedMemory)
    }

    /// Maps all `bytes` bytes of another process's [`SharedMemory`] for this card.
    pub fn import_shared(&self, file: BorrowedFd, bytes: usize) -> Result<SharedMemory> {
        let (handle, mut physical) = (std::ptr::without_provenance(file.as_raw_fd() as usize), 0);
        // SAFETY: a handle of this kind is the descriptor itself, and the call writes one handle.
        unsafe { call!(self.card.driver, import_physical(&mut physical, handle, FILE_HANDLE)) }?;
        self.map(physical, bytes).map(SharedMemory)
    }

    /// What lets other processes open the ordinary allocation that starts at `start`.
    pub fn ipc_handle(&self, start: u64) -> Result<IpcHandle> {
        let mut handle = IpcHandle([0; 64]);
        // SAFETY: it checks the address, and writes one handle.
        unsafe { call!(self.card.driver, export_ipc(&mut handle, start)) }.map(|()| handle)
    }

    /// Maps another process's ordinary allocation for this card.
    pub fn open_ipc(&self, handle: IpcHandle) -> Result<Opened> {
        const WITH_PEER_ACCESS: u32 = 1;
        let mut address = 0;
        // SAFETY: it checks the handle, and writes one address.
        unsafe { call!(self.card.driver, open_ipc(&mut address, handle, WITH_PEER_ACCESS)) }?;
        Ok(Opened { card: self.card, address })
    }
}

impl SharedMemory {
    /// The address of its first byte.
    pub fn address(&self) -> u64 {
        self.0.address()
    }

    /// Its size, which may be more than was asked for.
    pub fn bytes(&self) -> usize {
        self.0.bytes
    }

    /// What lets another process map it.
    pub fn export(&self) -> Result<OwnedFd> {
        let (card, mut file) = (self.0.card, -1_i32);
        let (_current, into) = (card.enter()?, (&raw mut file).cast());
        // SAFETY: it writes one descriptor, which is ours from then on.
        unsafe {
            call!(card.driver, export_physical(into, self.0.physical, FILE_HANDLE, 0))?;
            libc::fcntl(file, libc::F_SETFD, libc::FD_CLOEXEC);
            Ok(OwnedFd::from_raw_fd(file))
        }
    }
}

impl Opened {
    /// The address of its first byte.
    pub fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        // SAFETY: the driver counts openings, and this is one of them.
        self.card.release(|_| unsafe { call!(self.card.driver, close_ipc(self.address)) });
    }
}
