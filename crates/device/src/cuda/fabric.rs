//! A card's memory that other machines of its NVLink fabric can map.

use super::driver::call;
use super::{Card, Current, Result};

const FABRIC_HANDLE: u32 = 8;
const ON_A_CARD: u32 = 1;

/// What another process needs to map fabric memory.
#[derive(Clone, Copy, Debug)]
pub struct FabricTicket {
    /// The driver's handle.
    pub handle: [u8; 64],
    /// The size of the allocation.
    pub bytes: usize,
}

/// A mapping of fabric memory, which is freed with the last one on any machine.
pub struct FabricMemory {
    pub(super) card: &'static Card,
    pub(super) physical: u64,
    address: u64,
    pub(super) bytes: usize,
}

impl Current {
    /// At least `bytes` bytes on this card.
    pub fn allocate_on_fabric(&self, bytes: usize) -> Result<FabricMemory> {
        self.create(bytes, FABRIC_HANDLE, 0)
    }

    /// The same, to be exported by this kind of `handle`.
    pub(super) fn create(&self, bytes: usize, handle: u32, flags: u64) -> Result<FabricMemory> {
        const RESIDENT: u64 = 1;
        // `CUmemAllocationProp`: its type and its handles, the type and the number of its location, and its flags.
        let location = u64::from(ON_A_CARD) | (self.card.number as u64) << 32;
        let properties = [RESIDENT | u64::from(handle) << 32, location, 0, flags];
        let (mut unit, mut physical) = (1, 0);
        // SAFETY: it writes one size.
        unsafe { call!(self.card.driver, granularity(&mut unit, &properties, 0)) }?;
        let bytes = bytes.next_multiple_of(unit);
        // SAFETY: it writes one handle.
        unsafe { call!(self.card.driver, create_physical(&mut physical, bytes, &properties, 0)) }?;
        self.map(physical, bytes)
    }

    /// Maps another process's memory for this card.
    pub fn import(&self, ticket: &FabricTicket) -> Result<FabricMemory> {
        let (handle, mut physical) = (ticket.handle.as_ptr(), 0);
        // SAFETY: it reads 64 bytes, and writes one handle.
        unsafe { call!(self.card.driver, import_physical(&mut physical, handle, FABRIC_HANDLE)) }?;
        self.map(physical, ticket.bytes)
    }

    /// Lets this card read and write `memory`, as the card that mapped it can.
    pub fn admit(&self, memory: &FabricMemory) -> Result<()> {
        const READ_AND_WRITE: u32 = 3;
        let access = [ON_A_CARD, self.card.number as u32, READ_AND_WRITE];
        // SAFETY: the range is mapped, and it reads one description.
        unsafe { call!(self.card.driver, set_access(memory.address, memory.bytes, &access, 1)) }
    }

    pub(super) fn map(&self, physical: u64, bytes: usize) -> Result<FabricMemory> {
        let mut memory = FabricMemory { card: self.card, physical, address: 0, bytes };
        // SAFETY: the first call writes the address of a free range, which the second fills.
        unsafe {
            call!(self.card.driver, reserve_addresses(&mut memory.address, bytes, 0, 0, 0))?;
            call!(self.card.driver, map(memory.address, bytes, 0, physical, 0))?;
        }
        self.admit(&memory).map(|()| memory)
    }
}

impl FabricMemory {
    /// The address of its first byte.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// What lets another process map it.
    pub fn ticket(&self) -> Result<FabricTicket> {
        let (_current, mut handle) = (self.card.enter()?, [0; 64]);
        let into = handle.as_mut_ptr();
        // SAFETY: it writes 64 bytes.
        unsafe { call!(self.card.driver, export_physical(into, self.physical, FABRIC_HANDLE, 0)) }?;
        Ok(FabricTicket { handle, bytes: self.bytes })
    }
}

impl Drop for FabricMemory {
    fn drop(&mut self) {
        // SAFETY: all three are ours, and the driver refuses a step that was never taken.
        self.card.release(|current| unsafe {
            current.wait_for_all()?;
            _ = call!(self.card.driver, unmap(self.address, self.bytes));
            _ = call!(self.card.driver, free_addresses(self.address, self.bytes));
            call!(self.card.driver, release_physical(self.physical))
        });
    }
}
