//! Memory that a card reaches beyond its own, and copies between any two addresses.

use super::driver::{PORTABLE_AND_MAPPED, call};
use super::{Card, Current, Error, Result, Stream};

/// Memory whose pages move to whoever touches them. The host may use its address too.
pub struct Managed {
    card: &'static Card,
    address: u64,
}

/// Keeps a range of the host's memory locked, and addressable by every card.
pub struct Pinned {
    card: &'static Card,
    address: usize,
}

/// Copies that do not depend on each other.
#[derive(Clone, Debug, Default)]
pub struct Copies {
    destinations: Vec<u64>,
    sources: Vec<u64>,
    sizes: Vec<usize>,
}

impl Copies {
    /// Adds one.
    pub fn push(&mut self, destination: u64, source: u64, bytes: usize) {
        self.destinations.push(destination);
        self.sources.push(source);
        self.sizes.push(bytes);
    }
}

impl Current {
    /// Lets this card address the memory of `peer`, from now on.
    pub fn reach(&self, peer: &Card) -> Result<()> {
        const ALREADY: i32 = 704;
        // SAFETY: the context is never released.
        match unsafe { (self.card.driver.reach_peer)(peer.context, 0) } {
            ALREADY => Ok(()),
            status => self.card.driver.check("reach_peer", status),
        }
    }

    /// How much of the card's memory is unused.
    pub fn free_bytes(&self) -> Result<usize> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: it writes two sizes.
        unsafe { call!(self.card.driver, free_memory(&mut free, &mut total)) }.map(|()| free)
    }

    /// Managed memory, which takes room on the card only once the card touches it.
    pub fn allocate_managed(&self, bytes: usize) -> Result<Managed> {
        const FOR_EVERY_STREAM: u32 = 1;
        let mut address = 0;
        // SAFETY: it writes one address.
        unsafe {
            call!(self.card.driver, allocate_managed(&mut address, bytes, FOR_EVERY_STREAM))
        }?;
        Ok(Managed { card: self.card, address })
    }

    /// Pins the host's pages where they are.
    ///
    /// # Safety
    /// The range must stay mapped until the result is dropped.
    pub unsafe fn pin(&self, address: usize, bytes: usize) -> Result<Pinned> {
        // SAFETY: as the caller promises.
        unsafe { call!(self.card.driver, pin(address, bytes, PORTABLE_AND_MAPPED)) }?;
        Ok(Pinned { card: self.card, address })
    }

    /// Sets `bytes` bytes to `byte`, in order on `stream`.
    ///
    /// # Safety
    /// The range must be valid when the stream gets this far.
    pub unsafe fn fill(&self, address: u64, byte: u8, bytes: usize, stream: Stream) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { call!(self.card.driver, fill(address, byte, bytes, stream.0)) }
    }

    /// Puts the copies on `stream` one by one. An address may be the host's or any card's.
    ///
    /// # Safety
    /// Every range must be valid when the stream gets this far.
    pub unsafe fn copy_each(&self, copies: &Copies, stream: Stream) -> Result<()> {
        let ends = copies.destinations.iter().zip(&copies.sources);
        ends.zip(&copies.sizes).try_for_each(|((&to, &from), &bytes)| {
            // SAFETY: as the caller promises.
            unsafe { call!(self.card.driver, copy_anywhere(to, from, bytes, stream.0)) }
        })
    }

    /// Puts the copies on `stream` with one call. They run in any order, and the stream is not the default one.
    ///
    /// # Safety
    /// As for [`Self::copy_each`].
    pub unsafe fn copy_together(&self, copies: &Copies, stream: Stream) -> Result<()> {
        /// `CUmemcpyAttributes`: the sources are read in the stream's order, and there are no hints.
        const IN_ORDER: [u32; 6] = [1, 0, 0, 0, 0, 0];
        let copy = self.card.driver.copy_batch.ok_or_else(|| Error::Driver {
            action: "copy_batch",
            reason: "batched copies need a driver for CUDA 12.8".into(),
        })?;
        let (to, from, sizes) = (&copies.destinations, &copies.sources, &copies.sizes);
        let (to, from, mut failed) = (to.as_ptr(), from.as_ptr(), 0);
        // SAFETY: the three lists have one length, and the caller vouches for the ranges.
        let status = unsafe {
            copy(to, from, sizes.as_ptr(), sizes.len(), &IN_ORDER, &0, 1, &mut failed, stream.0)
        };
        self.card.driver.check("copy_batch", status)
    }
}

impl Managed {
    /// The address of its first byte.
    pub fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for Managed {
    fn drop(&mut self) {
        // SAFETY: the memory is ours, and the call waits for the work that uses it.
        self.card.release(|_| unsafe { call!(self.card.driver, free(self.address)) });
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: this range was pinned.
        self.card.release(|_| unsafe { call!(self.card.driver, unpin(self.address)) });
    }
}
