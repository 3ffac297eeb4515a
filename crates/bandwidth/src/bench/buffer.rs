//! One source or destination, in any kind of memory.

use std::any::Any;
use std::ptr;
use std::sync::Arc;

use seamweld_device::cuda::{Card, FabricMemory, Stream};
use seamweld_device::numa;

use crate::error::{bail, ensure};
use crate::{Error, Machine, Memory, MemoryKind, Result, Settings, Transfer};

/// The bytes of a source or a destination. Clones share them. Executors and other ranks write them too, so they are
/// reached only by copies.
#[derive(Clone)]
pub struct Buffer {
    pub(super) address: u64,
    bytes: usize,
    /// The card whose driver must be asked, unless the host can address it cheaply.
    card: Option<&'static Card>,
    /// Whether the host can address it at all.
    is_on_host: bool,
    owner: Arc<dyn Any + Send + Sync>,
}

impl Buffer {
    /// The memory `end` of `transfer`, on this rank, within its executor's reach.
    pub(super) fn new(
        end: Memory,
        transfer: &Transfer,
        (machine, settings): (&Machine, &Settings),
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let (executor, size) = (transfer.executor, settings.byte_offset + transfer.bytes);
        let is_ours = executor.rank == end.rank;
        let user = (executor.kind.is_on_gpu() && is_ours)
            .then(|| Card::open(executor.index))
            .transpose()?;
        let card = end.kind.is_on_gpu().then(|| Card::open(end.index)).transpose()?;
        let (address, owner): (u64, Arc<dyn Any + Send + Sync>) =
            match card.map(Card::enter).transpose()? {
                None => {
                    let pages = place(size, machine, machine.node_of(end), settings, warnings)?;
                    let pinner = user
                        .filter(|_| end.kind != MemoryKind::Unpinned)
                        .map(Card::enter)
                        .transpose()?;
                    // SAFETY: the pages follow the pin in their owner, so they outlive it.
                    let pin = pinner
                        .map(|current| unsafe { current.pin(pages.address(), size) })
                        .transpose()?;
                    (pages.address() as u64, Arc::new((pin, pages)))
                }
                Some(current) if end.kind == MemoryKind::Managed => {
                    // The driver would grant more, and the card could then hang.
                    ensure!(
                        size < current.free_bytes()?,
                        "GPU {} has no room for {size} more bytes",
                        end.index
                    );
                    let memory = current.allocate_managed(size)?;
                    (memory.address(), Arc::new(memory))
                }
                Some(current) if !is_ours && executor.kind.is_on_gpu() => {
                    let memory = current.allocate_on_fabric(size)?;
                    (memory.address(), Arc::new(memory))
                }
                Some(current) => {
                    let memory = current.allocate(size)?;
                    (memory.address(), Arc::new(memory))
                }
            };
        if let (Some(user), Some(card)) = (user, card)
            && machine.gpus[user.number].peers.contains(&card.number)
        {
            user.enter()?.reach(card)?;
        }
        Ok(Self {
            address: address + settings.byte_offset as u64,
            bytes: transfer.bytes,
            card,
            is_on_host: end.kind != MemoryKind::Device,
            owner,
        })
    }

    /// Another rank's memory, mapped for `card`.
    pub(super) fn imported(
        memory: FabricMemory,
        card: &'static Card,
        offset: usize,
        bytes: usize,
    ) -> Self {
        Self {
            address: memory.address() + offset as u64,
            bytes,
            card: Some(card),
            is_on_host: false,
            owner: Arc::new(memory),
        }
    }

    pub(super) fn on_fabric(&self) -> Option<&FabricMemory> {
        self.owner.downcast_ref()
    }

    /// As the transfer library takes it.
    pub(super) fn for_transfer(&self) -> Result<seamweld_transfer::Memory> {
        use seamweld_transfer::Memory;
        // SAFETY: the clone keeps the bytes alive, and no reference to them is ever made.
        Ok(unsafe {
            match self.is_on_host {
                true => Memory::foreign(self.start(0, 0), self.bytes, true, self.clone()),
                false => Memory::foreign_on_gpu(self.address, self.bytes, true, self.clone())?,
            }
        })
    }

    /// Its size.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn start(&self, offset: usize, bytes: usize) -> *mut u8 {
        assert!(
            offset <= self.bytes && bytes <= self.bytes - offset,
            "the range leaves the buffer"
        );
        ptr::with_exposed_provenance_mut(self.address as usize + offset)
    }

    /// Copies out the bytes from `offset` on.
    ///
    /// # Panics
    /// If they reach past its end.
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        let start = self.start(offset, into.len());
        // SAFETY: the range is inside the buffer.
        unsafe {
            match self.card {
                Some(card) => card.enter()?.download(into, start.addr() as u64, Stream::DEFAULT)?,
                None => ptr::copy_nonoverlapping(start, into.as_mut_ptr(), into.len()),
            }
        }
        Ok(())
    }

    /// Copies `bytes` in at `offset`.
    ///
    /// # Panics
    /// If they reach past its end.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        let start = self.start(offset, bytes.len());
        let Some(card) = self.card else {
            // SAFETY: the range is inside the buffer.
            unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), start, bytes.len()) };
            return Ok(());
        };
        let current = card.enter()?;
        // SAFETY: the range is inside the buffer, and the copy ends before the borrow.
        unsafe { current.upload(start.addr() as u64, bytes, Stream::DEFAULT) }?;
        Ok(current.wait_for(Stream::DEFAULT)?)
    }

    pub(super) fn clear(&self, byte: u8) -> Result<()> {
        let Some(card) = self.card else {
            // SAFETY: this is the whole buffer.
            unsafe { self.start(0, 0).write_bytes(byte, self.bytes) };
            return Ok(());
        };
        let current = card.enter()?;
        // SAFETY: this is the whole buffer, which outlives the wait.
        unsafe { current.fill(self.address, byte, self.bytes, Stream::DEFAULT) }?;
        Ok(current.wait_for(Stream::DEFAULT)?)
    }
}

/// Host pages that are known to be on a node.
fn place(
    bytes: usize,
    machine: &Machine,
    index: usize,
    settings: &Settings,
    warnings: &mut Vec<String>,
) -> Result<numa::Pages> {
    let crate::Node { id, processors, memory_bytes, distances } = machine.nodes[index].clone();
    let pages = numa::Pages::new(
        bytes,
        &numa::Node { id, processors, memory_bytes, distances },
        settings.huge_pages,
    )
    .map_err(|cause| Error::new(format_args!("cannot allocate {bytes} bytes: {cause}")))?;
    match pages.misplaced(id) {
        Ok(0) => {}
        Ok(count) => bail!("{count} pages did not land on NUMA node {index}, which may be full"),
        Err(_) if machine.nodes.len() == 1 => {}
        Err(cause) => {
            warnings.push(format!("The kernel will not say which NUMA node memory is on: {cause}"))
        }
    }
    Ok(pages)
}
