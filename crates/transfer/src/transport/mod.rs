//! The ways in which bytes move, behind one interface.

mod attach;
mod direct;
mod rdma;
mod streams;

use std::fmt;
use std::str::FromStr;

pub(crate) use direct::Direct;
pub(crate) use rdma::Rdma;
use seamweld_device::cuda::Card;
use smallvec::SmallVec;
pub(crate) use streams::Streams;

use crate::copy::Spot;
use crate::error::{Result, ensure};
use crate::limit::Limit;
use crate::region::Pin;
use crate::{Batch, Error, ErrorKind};

/// A way to reach a peer's memory. They are in order of preference.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// The peer's shared memory, on the host or a GPU, mapped here and copied directly.
    Mapped,
    /// An ordinary allocation on one of this host's GPUs, opened by CUDA IPC and copied by a kernel.
    Ipc,
    /// Any host buffer on this host, copied by the kernel's cross-memory attach.
    Attach,
    /// Any buffer on this host, through a local socket.
    Local,
    /// Reads and writes by the NIC, through UCX. They are not encrypted.
    Rdma,
    /// TCP without encryption.
    Tcp,
    /// TCP with TLS 1.3.
    Tls,
}

impl Transport {
    /// All of them.
    pub const ALL: [Self; 7] =
        [Self::Mapped, Self::Ipc, Self::Attach, Self::Local, Self::Rdma, Self::Tcp, Self::Tls];

    /// Its name in lower case.
    pub fn name(self) -> &'static str {
        ["mapped", "ipc", "attach", "local", "rdma", "tcp", "tls"][self as usize]
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl FromStr for Transport {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|transport| transport.name() == name).ok_or_else(|| {
            let known = Self::ALL.map(Self::name).join(", ");
            ErrorKind::Invalid
                .because(format_args!("'{name}' is not a transport; they are {known}"))
        })
    }
}

/// Which way a transfer goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the peer's memory to ours.
    Read,
    /// From our memory to the peer's.
    Write,
}

/// A batch whose local memory is pinned, and whose destination may be written.
pub(crate) struct Work<'a> {
    batch: &'a Batch,
    direction: Direction,
    pins: SmallVec<[Pin; 2]>,
}

impl<'a> Work<'a> {
    pub fn new(batch: &'a Batch, direction: Direction, incarnation: u64) -> Result<Self> {
        let reading = direction == Direction::Read;
        for remote in &batch.remotes.regions {
            let info = remote.info();
            ensure!(
                remote.incarnation == incarnation,
                Stale,
                "{info} belongs to another peer, or to an earlier incarnation of this one"
            );
            ensure!(reading || info.writable, Denied, "{info} is read-only");
        }
        let mut pins = SmallVec::new();
        for local in &batch.locals.regions {
            let pin = local.pin()?;
            ensure!(!reading || pin.is_writable(), Denied, "local {} is read-only", local.info());
            pins.push(pin);
        }
        Ok(Self { batch, direction, pins })
    }

    /// Whether it names no memory, as when it only carries a notification.
    pub fn is_empty(&self) -> bool {
        self.pins.is_empty()
    }

    /// The start of each local region, for a copy in which `gpu` takes part.
    fn spots(&self, gpu: Option<&'static Card>) -> SmallVec<[Spot; 2]> {
        self.pins.iter().map(|pin| pin.spot(gpu)).collect()
    }
}

/// What a link asks of a transport.
pub(crate) trait Carrier {
    /// Moves all of `work` by one of the transports that `allowed` accepts, and says which; or moves nothing and
    /// returns `None` if it has no such way to this memory. Once it has returned, with success or not, it never
    /// touches either side's memory again.
    fn carry(
        &self,
        work: &Work,
        allowed: &dyn Fn(Transport) -> bool,
        limit: Limit,
    ) -> Result<Option<Transport>>;

    /// Lets go of what the peer has withdrawn, and says whether the peer still seems to be there. Never blocks.
    fn tend(&self) -> bool;
}
