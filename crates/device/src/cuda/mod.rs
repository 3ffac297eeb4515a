//! NVIDIA GPUs, through the driver alone.
//!
//! Everything happens in a card's primary context, which other libraries in the process use too, so
//! their memory and streams are ours as well.

mod driver;
mod fabric;
mod launch;
mod memory;
mod progress;
mod reach;
mod share;
mod survey;
mod timing;

use std::marker::PhantomData;
use std::sync::{Mutex, MutexGuard, PoisonError};

use self::driver::{MAJOR, MINOR, MULTIPROCESSORS, text};
use driver::{Driver, Handle, call};

pub use fabric::{FabricMemory, FabricTicket};
pub use launch::{Event, Function, Graph, Launch, TensorMap};
pub use memory::{Mailbox, Memory, Staging};
pub use progress::Download;
pub use reach::{Copies, Managed, Pinned};
pub use share::{Allocation, IpcHandle, Opened, SharedMemory};
pub use survey::{Description, survey};
pub use timing::TimedStream;

/// A result with this module's error.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a GPU cannot be used, or did not do something.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("there is no usable NVIDIA driver: {0}")]
    NoDriver(String),
    #[error("the NVIDIA driver supports CUDA {major}.{minor}, but Seamweld needs 12.0 or later")]
    OldDriver { major: i32, minor: i32 },
    #[error("there is no device cuda:{number}: the driver sees {count}, numbered from 0")]
    NoSuchCard { number: usize, count: usize },
    #[error("{name} has compute capability {major}.{minor}, but Seamweld needs 8.0 or later")]
    OldCard { name: String, major: usize, minor: usize },
    #[error("the GPU is out of memory: {0}")]
    OutOfMemory(String),
    #[error("a call cannot be captured in another library's CUDA graph; it replays one of its own")]
    Captured,
    #[error("the NVIDIA driver failed in {action}: {reason}")]
    Driver { action: &'static str, reason: String },
}

/// A `CUstream`. Work on one stream is done in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stream(pub usize);

impl Stream {
    /// The stream that libraries use unless told otherwise.
    pub const DEFAULT: Self = Self(0);
}

/// One GPU. It stays open until the process ends.
pub struct Card {
    /// Its number among those that the driver shows.
    pub number: usize,
    /// Its product name.
    pub name: String,
    /// Its compute capability.
    pub capability: (usize, usize),
    /// How many multiprocessors it has.
    pub multiprocessors: usize,
    /// The most shared memory that one block can have.
    pub shared_bytes: usize,
    driver: &'static Driver,
    context: Handle,
    idle: Mutex<memory::Idle>,
}

/// A card whose context is this thread's for now. Everything that is asked of a card goes through one.
pub struct Current {
    card: &'static Card,
    previous: Handle,
    _on_one_thread: PhantomData<*const ()>,
}

impl Card {
    /// The card with this number.
    pub fn open(number: usize) -> Result<&'static Self> {
        static CARDS: Mutex<Vec<&'static Card>> = Mutex::new(Vec::new());
        let mut cards = lock(&CARDS);
        if let Some(card) = cards.iter().find(|card| card.number == number) {
            return Ok(card);
        }
        let card = Box::leak(Box::new(Self::new(number)?));
        cards.push(card);
        Ok(card)
    }

    fn new(number: usize) -> Result<Self> {
        const SHARED_BYTES: i32 = 97;
        let driver = Driver::get()?;
        let (mut count, mut device, mut name, mut context) = (0, 0, [0; 256], 0);
        // SAFETY: each call writes one value, or a name of the given length.
        unsafe {
            call!(driver, device_count(&mut count))?;
            if number >= count as usize {
                return Err(Error::NoSuchCard { number, count: count as usize });
            }
            call!(driver, device(&mut device, number as i32))?;
            call!(driver, device_name(name.as_mut_ptr(), name.len() as i32, device))?;
        }
        let attribute = |attribute| {
            let mut value = 0;
            // SAFETY: it writes one integer.
            unsafe { call!(driver, device_attribute(&mut value, attribute, device)) }
                .map(|()| value as usize)
        };
        let name = text(&name);
        let (major, minor) = (attribute(MAJOR)?, attribute(MINOR)?);
        if major < 8 {
            return Err(Error::OldCard { name, major, minor });
        }
        // SAFETY: it writes one handle.
        unsafe { call!(driver, retain_context(&mut context, device)) }?;
        Ok(Self {
            number,
            name,
            capability: (major, minor),
            multiprocessors: attribute(MULTIPROCESSORS)?,
            shared_bytes: attribute(SHARED_BYTES)?,
            driver,
            context,
            idle: <_>::default(),
        })
    }

    /// Makes the card this thread's, until the result is dropped.
    #[inline]
    pub fn enter(&'static self) -> Result<Current> {
        let mut previous = 0;
        // SAFETY: the first call writes one handle, and the context is never released.
        unsafe {
            call!(self.driver, current_context(&mut previous))?;
            if previous != self.context {
                call!(self.driver, set_context(self.context))?;
            }
        }
        Ok(Current { card: self, previous, _on_one_thread: PhantomData })
    }

    /// Gives something back to the driver. That fails only if the context is lost, and the thing with it.
    fn release(&'static self, action: impl FnOnce(&Current) -> Result<()>) {
        _ = self.enter().and_then(|current| action(&current));
    }
}

impl Current {
    /// Waits for everything that has been put on `stream`.
    pub fn wait_for(&self, stream: Stream) -> Result<()> {
        // SAFETY: the driver checks the handle.
        unsafe { call!(self.card.driver, synchronize_stream(stream.0)) }
    }

    /// Waits for everything that has been put on any stream.
    pub fn wait_for_all(&self) -> Result<()> {
        // SAFETY: it takes nothing.
        unsafe { call!(self.card.driver, synchronize_context()) }
    }

    /// Refuses a stream that is recording a graph, which would outlive the memory that a call borrows.
    pub fn require_live(&self, stream: Stream) -> Result<()> {
        let mut status = 0;
        // SAFETY: it writes one integer.
        unsafe { call!(self.card.driver, is_capturing(stream.0, &mut status)) }?;
        if status == 0 { Ok(()) } else { Err(Error::Captured) }
    }
}

impl Drop for Current {
    #[inline]
    fn drop(&mut self) {
        if self.previous != self.card.context {
            // SAFETY: this was the thread's context, or none.
            unsafe { (self.card.driver.set_context)(self.previous) };
        }
    }
}

/// Each list here is whole between any two statements.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
