//! GPU memory: the kernel that copies it, the order of that with the application's work, and its sharing.

mod kernel;
mod lane;
mod share;

pub(crate) use lane::{Stage, run};
use seamweld_device::cuda::{Card, Event, Stream};
pub(crate) use share::{Exported, Imports, Window};

use crate::error::Result;
use crate::limit::Limit;

/// The work on a GPU that an operation on its memory must follow.
#[derive(Clone, Copy, Debug)]
pub enum After {
    /// All that is on this stream when the operation is called.
    Stream(Stream),
    /// What this `CUevent` marks when the operation is called.
    Event(usize),
}

impl Default for After {
    fn default() -> Self {
        Self::Stream(Stream::DEFAULT)
    }
}

/// Work that had not ended when an operation was called.
#[derive(Default)]
pub(crate) struct Pending(Option<(&'static Card, Event)>);

impl Pending {
    /// There is none for an operation that has no `card`.
    pub fn mark(card: Option<&'static Card>, after: After) -> Result<Self> {
        let Some(card) = card else { return Ok(Self(None)) };
        let current = card.enter()?;
        let event = match after {
            After::Event(foreign) => current.follow(foreign)?,
            After::Stream(stream) if current.is_idle(stream)? => return Ok(Self(None)),
            After::Stream(stream) => {
                let mut event = current.event()?;
                current.mark(&mut event, stream).map(|()| event)?
            }
        };
        Ok(Self(Some((card, event))))
    }

    /// The driver's own wait has no deadline, so this asks until the work has ended.
    pub fn wait(&self, limit: Limit) -> Result<()> {
        let Some((card, event)) = &self.0 else { return Ok(()) };
        let current = card.enter()?;
        let ended = || Some(current.has_passed(event)).filter(|passed| *passed != Ok(false));
        limit
            .retry_briskly(ended)
            .map_err(|error| error.about("waiting for the GPU's stream"))??;
        Ok(())
    }
}
