//! How a process on this host comes to address another's GPU memory.
//!
//! The driver shares whole allocations, and a framework cuts many tensors from one, so an allocation is opened once
//! for all the regions in it.

#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use seamweld_device::cuda::{self, Allocation, Card, IpcHandle};

use crate::Memory;
use crate::wire::GpuShare;

/// The target's side: what it tells a peer, and the descriptor that goes with that.
pub struct Exported {
    pub share: GpuShare,
    pub file: Option<OwnedFd>,
}

impl Exported {
    /// Gives `None` for the host's memory.
    pub fn of(memory: &Memory) -> Option<Self> {
        let (card, address) = (memory.card()?, memory.as_ptr() as u64);
        let (bus, current) = (card.bus().ok()?, card.enter().ok()?);
        if let Some(shared) = memory.on_card() {
            let (start, bytes) = (shared.memory.address(), shared.memory.bytes());
            let share =
                GpuShare { identity: (true, shared.number), bus, start, bytes, handle: None };
            return Some(Self { share, file: shared.file.try_clone().ok() });
        }
        let Allocation { start, bytes, identity, .. } =
            Allocation::around(address, memory.len()).ok()??;
        // The driver has no such handle for memory from a pool or an expandable segment.
        let handle = current.ipc_handle(start).ok().map(|handle| handle.0.to_vec());
        Some(Self {
            share: GpuShare { identity: (false, identity), bus, start, bytes, handle },
            file: None,
        })
    }
}

/// The allocations of one peer that some grant still refers to.
#[derive(Default)]
pub struct Imports(Mutex<HashMap<(bool, u64), Weak<Window>>>);

/// One allocation of a peer.
pub struct Window {
    exported: Exported,
    /// Whether the peer is an engine in this process, whose addresses are ours.
    is_ours: bool,
    /// Its own card, if this process sees that.
    pub card: Option<&'static Card>,
    /// By the number of the card that it was opened for, or that it could not be opened for.
    views: Mutex<Vec<(usize, Option<View>)>>,
}

enum View {
    Mapped(cuda::SharedMemory),
    Opened(cuda::Opened),
}

impl Imports {
    pub fn window(&self, exported: Exported, is_ours: bool) -> Arc<Window> {
        let (mut windows, identity) = (self.0.lock(), exported.share.identity);
        windows.retain(|_, window| window.strong_count() > 0);
        windows.get(&identity).and_then(Weak::upgrade).unwrap_or_else(|| {
            let card = Card::on_bus(&exported.share.bus).ok();
            let window = Arc::new(Window { exported, is_ours, card, views: Mutex::default() });
            windows.insert(identity, Arc::downgrade(&window));
            window
        })
    }
}

impl Window {
    /// Whether the peer's engine allocated it.
    pub fn is_mapped(&self) -> bool {
        self.exported.share.identity.0
    }

    /// Where `card` finds the `len` bytes that the peer has at `address`, if it can reach them.
    pub fn locate(&self, card: &'static Card, address: usize, len: usize) -> Option<usize> {
        let GpuShare { start, bytes, .. } = self.exported.share;
        let offset = address.checked_sub(start as usize)?;
        crate::memory::check_range(offset, len, bytes).ok()?;
        if self.is_ours {
            return (self.card?.number == card.number).then_some(address);
        }
        let mut views = self.views.lock();
        let known = views.iter().position(|(number, _)| *number == card.number);
        let index = known.unwrap_or_else(|| {
            views.push((card.number, self.open(card)));
            views.len() - 1
        });
        let base = match views[index].1.as_ref()? {
            View::Mapped(memory) => memory.address(),
            View::Opened(memory) => memory.address(),
        };
        Some(base as usize + offset)
    }

    /// The driver refuses where the two cards have no peer access, and between some containers.
    fn open(&self, card: &'static Card) -> Option<View> {
        let (Exported { share, file }, current) = (&self.exported, card.enter().ok()?);
        match file {
            Some(file) => current.import_shared(file.as_fd(), share.bytes).ok().map(View::Mapped),
            None => {
                let handle = IpcHandle(share.handle.as_deref()?.try_into().ok()?);
                current.open_ipc(handle).ok().map(View::Opened)
            }
        }
    }
}
