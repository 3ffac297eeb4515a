//! Memory on a card, and the host's memory that a card can reach.
//!
//! Asking the driver takes as long as a hundred launches, so blocks are pooled. A block that is given up
//! may still be in use by work on its stream, and is therefore reused only on that stream.

use std::ops::{Deref, DerefMut};

use super::driver::{PORTABLE_AND_MAPPED, call};
use super::{Card, Current, Error, Result, Stream, lock};

const MOST_IDLE_BYTES: usize = 4 << 30;
const MOST_IDLE_BLOCKS: usize = 64;
/// Pinned memory cannot be swapped out, so a card keeps no more than this, in use or idle.
const MOST_PINNED_BYTES: usize = 1 << 30;
const PAGE: usize = 4096;

#[derive(Default)]
pub(super) struct Idle {
    /// Most recently used last.
    blocks: Vec<Block>,
    mailboxes: Vec<usize>,
    /// The address and the capacity of each pinned block, most recently used last.
    pinned: Vec<(usize, usize)>,
    /// With those that are in use.
    pinned_bytes: usize,
}

#[derive(Clone, Copy)]
struct Block {
    address: u64,
    capacity: usize,
    /// `None` if any stream may use it, and it is not pooled.
    stream: Option<Stream>,
}

/// Bytes on a card, with unspecified contents, aligned to 256.
pub struct Memory {
    card: &'static Card,
    block: Block,
}

/// Bytes of the host's memory, with unspecified contents, that a card copies to and from by itself. They
/// must be kept until it has.
pub struct Staging {
    card: &'static Card,
    address: usize,
    capacity: usize,
    bytes: usize,
}

/// Two words of the host's memory that kernels can write, and a third that a stream does.
pub struct Mailbox {
    card: &'static Card,
    address: usize,
    /// What the third word holds once the last delivery has been made.
    deliveries: u64,
}

impl Current {
    /// Memory for work on `stream`, which may be dropped as soon as that work has been enqueued.
    pub fn allocate_on(&self, stream: Stream, bytes: usize) -> Result<Memory> {
        let capacity = crate::recycle::size_class(bytes.min(isize::MAX as usize));
        let serves = |block: &Block| {
            block.stream == Some(stream)
                && (capacity..capacity.saturating_mul(2)).contains(&block.capacity)
        };
        let mut idle = lock(&self.card.idle);
        if let Some(index) = idle.blocks.iter().rposition(serves) {
            return Ok(Memory { card: self.card, block: idle.blocks.remove(index) });
        }
        drop(idle);
        let mut memory = self.allocate(capacity)?;
        memory.block.stream = Some(stream);
        Ok(memory)
    }

    /// Memory for work on any stream. Dropping it waits for the card.
    pub fn allocate(&self, bytes: usize) -> Result<Memory> {
        let (mut address, capacity) = (0, bytes.max(1));
        // SAFETY: it writes one address.
        let mut allocate = || unsafe { call!(self.card.driver, allocate(&mut address, capacity)) };
        let outcome = allocate().or_else(|_| {
            self.card.release_idle_memory();
            allocate()
        });
        match outcome {
            Ok(()) => {
                Ok(Memory { card: self.card, block: Block { address, capacity, stream: None } })
            }
            Err(Error::OutOfMemory(_)) => Err(Error::OutOfMemory(format!(
                "cuda:{} cannot allocate {bytes} bytes",
                self.card.number
            ))),
            Err(error) => Err(error),
        }
    }

    /// Pinned memory from the pool, unless there is no more to be had.
    pub fn staging(&self, bytes: usize) -> Option<Staging> {
        let capacity =
            bytes.max(PAGE).checked_next_power_of_two().filter(|own| *own <= MOST_PINNED_BYTES)?;
        let (card, mut idle, mut address) = (self.card, lock(&self.card.idle), 0);
        if let Some(index) = idle.pinned.iter().rposition(|block| block.1 == capacity) {
            return Some(Staging { card, address: idle.pinned.remove(index).0, capacity, bytes });
        }
        while idle.pinned_bytes + capacity > MOST_PINNED_BYTES {
            let (oldest, its_capacity) =
                (!idle.pinned.is_empty()).then(|| idle.pinned.remove(0))?;
            idle.pinned_bytes -= its_capacity;
            // SAFETY: the block is ours, and idle.
            unsafe { call!(card.driver, free_pinned(oldest)) }.ok()?;
        }
        // SAFETY: it writes one address, of that many bytes. They get contents, so that they can be a slice.
        unsafe {
            call!(card.driver, allocate_pinned(&mut address, capacity, PORTABLE_AND_MAPPED))
                .ok()?;
            std::ptr::with_exposed_provenance_mut::<u8>(address).write_bytes(0, capacity);
        }
        idle.pinned_bytes += capacity;
        Some(Staging { card, address, capacity, bytes })
    }

    /// A mailbox that holds zeros.
    pub fn mailbox(&self) -> Result<Mailbox> {
        let mut idle = lock(&self.card.idle);
        if idle.mailboxes.is_empty() {
            let mut page = 0;
            // SAFETY: it writes one address, which is the same on the host and on the card.
            unsafe {
                call!(self.card.driver, allocate_pinned(&mut page, PAGE, PORTABLE_AND_MAPPED))
            }?;
            idle.mailboxes.extend((page..page + PAGE).step_by(size_of::<[u64; 4]>()));
        }
        let address = idle.mailboxes.pop().expect("it was just filled");
        let mut mailbox = Mailbox { card: self.card, address, deliveries: 0 };
        mailbox.deliveries = mailbox.delivered();
        mailbox.clear();
        Ok(mailbox)
    }

    /// Copies `source` to the card, in order on `stream`.
    ///
    /// # Safety
    /// The destination must have room, and `source` must not change until the stream gets this far.
    pub unsafe fn upload(&self, destination: u64, source: &[u8], stream: Stream) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe {
            call!(self.card.driver, upload(destination, source.as_ptr(), source.len(), stream.0))
        }
    }

    /// Fills `destination` from the card, after what is on `stream`.
    ///
    /// # Safety
    /// The source must be that long.
    pub unsafe fn download(
        &self,
        destination: &mut [u8],
        source: u64,
        stream: Stream,
    ) -> Result<()> {
        // SAFETY: as the caller promises, and the copy has ended before the borrow does.
        unsafe {
            call!(
                self.card.driver,
                download(destination.as_mut_ptr(), source, destination.len(), stream.0)
            )
        }?;
        self.wait_for(stream)
    }

    /// Starts to fill `destination` from the card, in order on `stream`.
    ///
    /// # Safety
    /// The source must be that long, and the destination must be left alone until the stream is done.
    pub unsafe fn start_download(
        &self,
        destination: &mut Staging,
        source: u64,
        stream: Stream,
    ) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe {
            call!(
                self.card.driver,
                download(destination.as_mut_ptr(), source, destination.len(), stream.0)
            )
        }
    }

    /// Copies within the card, in order on `stream`.
    ///
    /// # Safety
    /// Both ranges must be valid when the stream gets this far.
    pub unsafe fn copy(
        &self,
        destination: u64,
        source: u64,
        bytes: usize,
        stream: Stream,
    ) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { call!(self.card.driver, copy(destination, source, bytes, stream.0)) }
    }
}

impl Card {
    /// Returns the pool's idle blocks to the driver.
    pub fn release_idle_memory(&'static self) {
        let blocks = std::mem::take(&mut lock(&self.idle).blocks);
        self.free(&blocks);
    }

    fn free(&'static self, blocks: &[Block]) {
        if !blocks.is_empty() {
            self.release(|current| {
                current.wait_for_all()?;
                // SAFETY: the blocks are ours, and nothing uses them any more.
                blocks
                    .iter()
                    .try_for_each(|block| unsafe { call!(self.driver, free(block.address)) })
            });
        }
    }
}

impl Memory {
    /// The address of its first byte on the card.
    pub fn address(&self) -> u64 {
        self.block.address
    }

    /// The card that it is on.
    pub fn card(&self) -> &'static Card {
        self.card
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if self.block.stream.is_none() {
            return self.card.free(&[self.block]);
        }
        let (mut idle, mut evicted) = (lock(&self.card.idle), Vec::new());
        idle.blocks.push(self.block);
        // The latest block stays whatever its size, since the next call will want it.
        while idle.blocks.len() > MOST_IDLE_BLOCKS
            || idle.blocks.iter().rev().skip(1).map(|block| block.capacity).sum::<usize>()
                > MOST_IDLE_BYTES
        {
            evicted.push(idle.blocks.remove(0));
        }
        drop(idle);
        self.card.free(&evicted);
    }
}

impl Deref for Staging {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the block is ours alone, and at least that long.
        unsafe {
            std::slice::from_raw_parts(std::ptr::with_exposed_provenance(self.address), self.bytes)
        }
    }
}

impl DerefMut for Staging {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for reading.
        unsafe {
            std::slice::from_raw_parts_mut(
                std::ptr::with_exposed_provenance_mut(self.address),
                self.bytes,
            )
        }
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        lock(&self.card.idle).pinned.push((self.address, self.capacity));
    }
}

impl Mailbox {
    /// Its address, for a kernel.
    pub fn address(&self) -> u64 {
        self.address as u64
    }

    /// What it holds.
    pub fn words(&self) -> [u64; 2] {
        // SAFETY: the page is never freed, and these words of it are ours alone.
        unsafe { std::ptr::with_exposed_provenance::<[u64; 2]>(self.address).read_volatile() }
    }

    /// Marks the point on `stream` by which kernels have written what they will.
    pub fn deliver(&mut self, current: &Current, stream: Stream) -> Result<()> {
        self.deliveries += 1;
        // SAFETY: the word is ours, and its page is never freed.
        unsafe {
            call!(
                current.card.driver,
                write_word(stream.0, self.address() + 16, self.deliveries, 0)
            )
        }
    }

    /// Waits for that point, which the host sees sooner than it does an event.
    pub fn await_delivery(&self, current: &Current, stream: Stream) -> Result<()> {
        /// A card that has failed delivers nothing, so the driver is asked after this many looks.
        const LOOKS: usize = 4096;
        let has_come = |_| {
            std::hint::spin_loop();
            self.delivered() == self.deliveries
        };
        while !(0..LOOKS).any(has_come) && !current.is_idle(stream)? {
            std::thread::yield_now();
        }
        Ok(())
    }

    fn delivered(&self) -> u64 {
        // SAFETY: the page is never freed, and this word of it is ours alone.
        unsafe { std::ptr::with_exposed_provenance::<u64>(self.address).add(2).read_volatile() }
    }

    /// Fills the kernels' words with zeros.
    pub fn clear(&mut self) {
        // SAFETY: as for reading.
        unsafe {
            std::ptr::with_exposed_provenance_mut::<[u64; 2]>(self.address).write_volatile([0; 2])
        }
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        lock(&self.card.idle).mailboxes.push(self.address);
    }
}
