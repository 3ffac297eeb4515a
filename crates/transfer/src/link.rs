//! A link is all that is open to one peer. An engine keeps a bounded pool of them, and reopens one when it is needed.

#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;

use crate::channel::{Channel, Dialer, Endpoint};
use crate::engine::Shared;
use crate::error::{Result, ensure};
use crate::limit::{Limit, clock};
use crate::transport::{Carrier, Direct, Rdma, Streams, Work};
use crate::{Batch, ErrorKind, Transport};

/// How to reach one incarnation of a peer.
pub struct Route {
    pub dialer: Arc<Dialer>,
    pub incarnation: u64,
    pub addresses: Vec<SocketAddr>,
    pub required: Option<Transport>,
}

pub struct Link {
    pub peer_name: String,
    pub streams: Streams,
    direct: Option<Direct>,
    rdma: Option<Rdma>,
}

/// A channel to the first of `addresses` that answers.
pub fn dial_any(
    dialer: &Dialer,
    addresses: &[SocketAddr],
    expected: Option<u64>,
    limit: Limit,
) -> Result<(Endpoint, Channel)> {
    let mut failure = ErrorKind::PeerLost.because("it has no address");
    for endpoint in addresses.iter().copied().map(Endpoint::Tcp) {
        match dialer.dial(endpoint, expected, limit) {
            Err(error) if error.kind() == ErrorKind::PeerLost => failure = error,
            outcome => return Ok((endpoint, outcome?)),
        }
    }
    Err(failure)
}

impl Link {
    pub fn open(route: &Route, shared: &Shared, limit: Limit) -> Result<Self> {
        use Transport::{Attach, Ipc, Mapped, Tcp, Tls};
        let (dialer, expected, config) = (&route.dialer, Some(route.incarnation), &shared.config);
        let is_networked = |transport| matches!(transport, Transport::Rdma | Tcp | Tls);
        let local = Endpoint::Local { incarnation: route.incarnation };
        let nearby = match route.required {
            Some(required) if is_networked(required) => None,
            _ => match dialer.dial(local, expected, limit) {
                Err(error) if error.kind() == ErrorKind::PeerLost => None,
                outcome => Some(outcome?),
            },
        };
        let direct =
            if nearby.is_some() && matches!(route.required, None | Some(Mapped | Ipc | Attach)) {
                Direct::attach(dialer.dial(local, expected, limit)?, config.threads, limit)?
            } else {
                None
            };
        let (endpoint, first) = match nearby {
            Some(channel) => (local, channel),
            None => dial_any(dialer, &route.addresses, expected, limit)?,
        };
        if let (Some(required), Endpoint::Tcp(_)) = (route.required, endpoint) {
            ensure!(is_networked(required), Unsupported, "{required} needs the same host");
        }
        let join = || {
            let context = shared.fabric.context(config)?;
            Rdma::open(context, dialer, (endpoint, route.incarnation), limit)
        };
        let rdma = match (route.required, endpoint) {
            (Some(Transport::Rdma), _) => Some(join()?),
            (None, Endpoint::Tcp(_)) => join().map(Some).or_else(|error| match error.kind() {
                ErrorKind::Denied | ErrorKind::Unsupported => Ok(None),
                _ => Err(error),
            })?,
            _ => None,
        };
        let peer_name = first.peer.name.clone();
        let streams = Streams::new(dialer.clone(), endpoint, first, config.streams);
        Ok(Self { peer_name, streams, direct, rdma })
    }

    /// Moves the work by the best transport that reaches all of it, or by the required one.
    pub fn carry(
        &self,
        work: &Work,
        required: Option<Transport>,
        limit: Limit,
    ) -> Result<Transport> {
        if let Some(required) = required.filter(|_| work.is_empty()) {
            return Ok(required);
        }
        let allowed = |transport| required.is_none_or(|required| required == transport);
        for carrier in self.carriers() {
            if let Some(transport) = carrier.carry(work, &allowed, limit)? {
                return Ok(transport);
            }
        }
        let name = required.map_or("", Transport::name);
        Err(ErrorKind::Unsupported.because(format_args!("'{name}' cannot reach this memory")))
    }

    fn carriers(&self) -> impl Iterator<Item = &dyn Carrier> {
        let direct = self.direct.iter().map(|direct| direct as &dyn Carrier);
        let rdma = self.rdma.iter().map(|rdma| rdma as &dyn Carrier);
        direct.chain(rdma).chain([&self.streams as &dyn Carrier])
    }

    pub fn tend(&self) -> bool {
        self.carriers().all(Carrier::tend)
    }
}

/// A place in the pool. It is busy while anybody but the pool holds it.
#[derive(Default)]
pub struct Slot {
    link: OnceLock<Link>,
    opening: Mutex<()>,
    last_used: AtomicI64,
}

impl Slot {
    pub fn link(&self, limit: Limit, open: impl FnOnce() -> Result<Link>) -> Result<&Link> {
        if let Some(link) = self.link.get() {
            return Ok(link);
        }
        let _alone = limit.lock(&self.opening)?;
        match self.link.get() {
            Some(link) => Ok(link),
            None => open().map(|link| self.link.get_or_init(|| link)),
        }
    }

    pub fn is_ready_for(&self, batch: &Batch) -> bool {
        self.link
            .get()
            .and_then(|link| link.direct.as_ref())
            .is_some_and(|it| it.is_ready_for(batch))
    }

    pub fn is_healthy(&self) -> bool {
        self.link.get().is_some_and(Link::tend)
    }
}

/// The open links, by the number of their peer handle.
#[derive(Default)]
pub struct Links(Mutex<HashMap<u64, Arc<Slot>>>);

impl Links {
    /// The peer's slot. If the pool is full, it takes the place of the longest idle link, or waits for one.
    pub fn acquire(&self, peer: u64, capacity: usize, limit: Limit) -> Result<Arc<Slot>> {
        let attempt = || {
            let mut slots = self.0.lock();
            if let Some(slot) = slots.get(&peer) {
                return Some((slot.clone(), None));
            }
            let mut evicted = None;
            if slots.len() >= capacity {
                let idle = slots.iter().filter(|(_, slot)| Arc::strong_count(slot) == 1);
                let oldest = *idle.min_by_key(|(_, slot)| slot.last_used.load(Relaxed))?.0;
                evicted = slots.remove(&oldest);
            }
            Some((slots.entry(peer).or_default().clone(), evicted))
        };
        let (slot, _closed_outside_the_lock) =
            limit.retry(attempt).map_err(|error| match error.kind() {
                ErrorKind::Timeout => {
                    ErrorKind::Exhausted.because(format_args!("all {capacity} links stayed busy"))
                }
                _ => error,
            })?;
        slot.last_used.store(clock(), Relaxed);
        Ok(slot)
    }

    pub fn find(&self, peer: u64) -> Option<Arc<Slot>> {
        self.0.lock().get(&peer).cloned()
    }

    /// Takes the links that `unwanted` picks out of the pool. Each closes when its last user is done.
    pub fn retire(&self, unwanted: impl Fn(u64, &Arc<Slot>) -> bool) {
        let retired: Vec<_> =
            self.0.lock().extract_if(|&peer, slot| unwanted(peer, slot)).collect();
        drop(retired);
    }

    /// Closes the links that have been idle for too long, and those whose peer has gone.
    pub fn tend(&self, idle_timeout: Duration) {
        // Unmapping a GPU's memory waits for that GPU, so links are looked over outside the lock.
        let slots: Vec<_> = self.0.lock().iter().map(|(&peer, it)| (peer, it.clone())).collect();
        let lost: Vec<_> =
            slots.into_iter().filter(|(_, it)| !it.is_healthy()).map(|it| it.0).collect();
        self.retire(|peer, slot| {
            let idle_for = Duration::from_nanos((clock() - slot.last_used.load(Relaxed)) as u64);
            Arc::strong_count(slot) == 1 && (lost.contains(&peer) || idle_for > idle_timeout)
        });
    }

    pub fn count(&self) -> usize {
        self.0.lock().len()
    }
}
