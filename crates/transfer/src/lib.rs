//! One-sided reads and writes between processes.
//!
//! An [`Engine`] registers [`Memory`], on the host or a GPU, and serves it from its own threads. Another engine
//! connects, and moves a [`Batch`] of ranges by the best [`Transport`] between the two. Every operation ends by its
//! deadline, and nothing touches its memory afterwards.
//!
//! ```
//! use seamweld_transfer::{Access, Batch, Config, Engine, Memory, Options};
//!
//! let target = Engine::new(Config::default())?;
//! target.register("greeting", b"hello".to_vec().into(), Access::ReadOnly)?;
//!
//! // Usually in another process, which was sent the ticket.
//! let (engine, memory) = (Engine::new(Config::default())?, Memory::shared(5)?);
//! let local = engine.register("", memory.clone(), Access::ReadOnly)?;
//! let peer = engine.connect(&target.ticket(), None, Options::default())?;
//! let mut batch = Batch::new();
//! batch.push((&local, 0), (&peer.region("greeting", Options::default())?, 0), 5)?;
//! peer.read(&batch, Options::default())?;
//!
//! let mut bytes = [0; 5];
//! memory.load(0, &mut bytes)?;
//! assert_eq!(&bytes, b"hello");
//! # Ok::<(), seamweld_transfer::Error>(())
//! ```

mod address;
mod batch;
mod board;
mod catalog;
mod channel;
mod config;
mod copy;
mod engine;
mod error;
mod gpu;
mod group;
mod handshake;
mod inbox;
pub mod kv;
mod limit;
mod link;
mod mapping;
mod memory;
mod peer;
mod queue;
mod region;
mod secret;
mod server;
mod session;
mod socket;
mod stream;
mod transport;
mod ucx;
mod wire;

/// The wire format, for the fuzzer.
#[cfg(fuzzing)]
pub mod fuzzing {
    pub use crate::wire::*;
}

pub use batch::{Batch, Blocks, Strided};
pub use config::Config;
pub use engine::Engine;
pub use error::{Error, ErrorKind, Result};
pub use gpu::After;
pub use group::{Contact, Group, Role};
pub use inbox::Notification;
pub use memory::Memory;
pub use peer::{Counters, Options, Peer};
pub use queue::Transfer;
pub use region::{Access, Region, RemoteRegion};
pub use seamweld_device::cuda::{Card, Stream};
pub use transport::{Direction, Transport};
pub use wire::RegionInfo;
