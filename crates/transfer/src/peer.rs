//! A handle to one incarnation of another engine, and the operations on it.

#![forbid(unsafe_code)]

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::address::resolve;
use crate::channel::Dialer;
use crate::engine::Shared;
use crate::error::Result;
use crate::gpu::{After, Pending};
use crate::limit::Limit;
use crate::link::{Link, Route, dial_any};
use crate::queue::Queue;
use crate::secret::Secret;
use crate::transport::Work;
use crate::wire::{self, MAX_LISTED, RegionInfo, Reply, Request};
use crate::{Batch, Direction, ErrorKind, RemoteRegion, Transfer, Transport};

/// Another engine. Clones share one link, which closes with the last of them and is reopened whenever it is needed.
#[derive(Clone)]
pub struct Peer(pub(crate) Arc<State>);

pub(crate) struct State {
    pub shared: Arc<Shared>,
    pub queue: Queue,
    pub number: u64,
    address: String,
    name: OnceLock<String>,
    route: Route,
    counters: Mutex<Counters>,
}

/// The choices for one operation.
#[derive(Clone, Copy, Default)]
pub struct Options<'a> {
    /// Replaces the engine's timeout.
    pub timeout: Option<Duration>,
    /// A notification that the peer gets once all the data has arrived, and not if any of it fails.
    pub notify: Option<&'a [u8]>,
    /// The work on our GPU that must end before its memory is touched. By default it is that of the default stream.
    pub after: After,
    /// Asked now and then while the call blocks, from any thread. The call is cancelled once it stays true.
    pub interrupt: Option<&'a (dyn Fn() -> bool + Sync)>,
}

impl Options<'_> {
    /// For one step of an operation that must end by `deadline`.
    pub(crate) fn until(self, deadline: Instant) -> Self {
        Self { timeout: Some(deadline.saturating_duration_since(Instant::now())), ..self }
    }
}

/// What has been done through one [`Peer`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Reads and writes that succeeded.
    pub transfers: u64,
    /// The bytes of those reads.
    pub bytes_read: u64,
    /// The bytes of those writes.
    pub bytes_written: u64,
    /// Notifications delivered.
    pub notifications: u64,
    /// Operations that failed on the link.
    pub failures: u64,
    /// How often the link has been opened.
    pub connections: u64,
}

impl Peer {
    /// Connects to the engine at `address`, which must be the `expected` incarnation if one is given.
    pub(crate) fn connect(
        shared: &Arc<Shared>,
        (address, expected): (&str, Option<u64>),
        secret: Secret,
        required: Option<Transport>,
        options: Options,
    ) -> Result<Self> {
        static NUMBERS: AtomicU64 = AtomicU64::new(0);
        let config = &shared.config;
        let encrypt = match required {
            Some(Transport::Tls) => Some(true),
            Some(Transport::Tcp) => Some(false),
            _ => config.encrypt,
        };
        let (ours, peer_timeout) = (shared.identity.clone(), config.peer_timeout);
        let dialer = Arc::new(Dialer { ours, secret, encrypt, peer_timeout });
        let (addresses, deadline) = (resolve(address)?, shared.deadline(options));
        let discover =
            |limit: Limit| Ok(dial_any(&dialer, &addresses, None, limit)?.1.peer.incarnation);
        let incarnation = match expected {
            Some(incarnation) => incarnation,
            None => shared
                .within(deadline, options, discover)
                .map_err(|error| error.about(format_args!("peer at {address}")))?,
        };
        let peer = Self(Arc::new(State {
            shared: shared.clone(),
            queue: Queue::default(),
            number: NUMBERS.fetch_add(1, Relaxed),
            address: address.into(),
            name: OnceLock::new(),
            route: Route { dialer, incarnation, addresses, required },
            counters: Mutex::default(),
        }));
        shared.within(deadline, options, |limit| peer.with_link(limit, |_| Ok(())))?;
        Ok(peer)
    }

    /// The name of its engine.
    pub fn name(&self) -> &str {
        self.0.name.get().map_or("", String::as_str)
    }

    /// The address that it was reached at.
    pub fn address(&self) -> &str {
        &self.0.address
    }

    /// The random number that sets this run of its engine apart from any other.
    pub fn incarnation(&self) -> u64 {
        self.0.route.incarnation
    }

    /// What has been done through this handle and its clones.
    pub fn counters(&self) -> Counters {
        *self.0.counters.lock()
    }

    /// Closes the link once the operations on it have ended. A later operation reopens it.
    pub fn disconnect(&self) {
        self.0.disconnect();
    }

    /// Waits for an answer from its engine.
    pub fn ping(&self, options: Options) -> Result<()> {
        self.call(Request::Ping, options).map(drop)
    }

    /// Its region of this name.
    pub fn region(&self, name: &str, options: Options) -> Result<RemoteRegion> {
        wire::check_name(name)?;
        self.describe(Request::Describe(name.into()), options)?.pop().ok_or_else(wire::malformed)
    }

    /// All of its regions, oldest first.
    pub fn regions(&self, options: Options) -> Result<Vec<RemoteRegion>> {
        let (mut regions, deadline) = (Vec::<RemoteRegion>::new(), self.0.shared.deadline(options));
        loop {
            let first = regions.last().map_or(0, |last| last.info.key.saturating_add(1));
            let page = self.describe(Request::List { first }, options.until(deadline))?;
            let more = page.len() == MAX_LISTED;
            regions.extend(page);
            if !more {
                return Ok(regions);
            }
        }
    }

    fn describe(&self, request: Request, options: Options) -> Result<Vec<RemoteRegion>> {
        let Reply::Regions(regions) = self.call(request, options)? else {
            return Err(wire::malformed());
        };
        Ok(regions.into_iter().map(|info| self.handle(info)).collect())
    }

    pub(crate) fn handle(&self, info: RegionInfo) -> RemoteRegion {
        RemoteRegion { incarnation: self.incarnation(), info: info.into() }
    }

    /// Delivers a notification, and returns when it is in the peer's inbox.
    pub fn notify(&self, message: &[u8], options: Options) -> Result<()> {
        self.write(&Batch::new(), Options { notify: Some(message), ..options }).map(drop)
    }

    /// Copies the batch's remote ranges into its local ones, and says how.
    pub fn read(&self, batch: &Batch, options: Options) -> Result<Transport> {
        self.transfer(Direction::Read, batch, options)
    }

    /// Copies the batch's local ranges into its remote ones, and returns when they are in the peer's memory.
    pub fn write(&self, batch: &Batch, options: Options) -> Result<Transport> {
        self.transfer(Direction::Write, batch, options)
    }

    /// A read or a write, on this thread, after those that were posted to this peer.
    pub fn transfer(
        &self,
        direction: Direction,
        batch: &Batch,
        options: Options,
    ) -> Result<Transport> {
        let shared = &self.0.shared;
        shared.within(shared.deadline(options), options, |limit| {
            Pending::mark(batch.card(), options.after)?.wait(limit)?;
            self.0.queue.follow(limit).map_err(|error| self.blame(error))?;
            self.carry(direction, batch, options.notify, limit)
        })
    }

    /// Starts a read or a write. Those posted to one peer run in order, and this blocks only if its queue is full.
    pub fn post(
        &self,
        direction: Direction,
        batch: Arc<Batch>,
        options: Options,
    ) -> Result<Transfer> {
        Queue::post(self, direction, batch, options)
    }

    pub(crate) fn carry(
        &self,
        direction: Direction,
        batch: &Batch,
        notify: Option<&[u8]>,
        limit: Limit,
    ) -> Result<Transport> {
        notify.map(wire::check_message).transpose()?;
        let work = Work::new(batch, direction, self.incarnation()).map_err(|it| self.blame(it))?;
        let transport = self.with_link(limit, |link| {
            let transport = link.carry(&work, self.0.route.required, limit)?;
            if let Some(message) = notify {
                limit.check()?;
                link.streams.call(Request::Notify(message.into()), limit)?;
            }
            Ok(transport)
        })?;
        let counters = &mut *self.0.counters.lock();
        counters.transfers += u64::from(batch.ranges() > 0);
        counters.notifications += u64::from(notify.is_some());
        match direction {
            Direction::Read => counters.bytes_read += batch.bytes() as u64,
            Direction::Write => counters.bytes_written += batch.bytes() as u64,
        }
        Ok(transport)
    }

    pub(crate) fn call(&self, request: Request, options: Options) -> Result<Reply> {
        let shared = &self.0.shared;
        shared.within(shared.deadline(options), options, |limit| {
            self.with_link(limit, |link| link.streams.call(request, limit))
        })
    }

    fn with_link<T>(&self, limit: Limit, action: impl FnOnce(&Link) -> Result<T>) -> Result<T> {
        let State { shared, number, route, counters, name, .. } = &*self.0;
        let open = || {
            shared.wake_keeper();
            // A newcomer at the old address has its own secret, so its refusal means that our peer is gone.
            let link = Link::open(route, shared, limit).map_err(|error| match error.kind() {
                ErrorKind::Denied if name.get().is_some() => {
                    ErrorKind::PeerLost.because("it has restarted")
                }
                _ => error,
            })?;
            name.get_or_init(|| link.peer_name.clone());
            counters.lock().connections += 1;
            Ok(link)
        };
        let outcome =
            shared.links.acquire(*number, shared.config.max_links, limit).and_then(|slot| {
                let outcome = slot.link(limit, open).and_then(action);
                if outcome.as_ref().is_err_and(|error| !error.link_survives() || !slot.is_healthy())
                {
                    shared.links.retire(|_, other| Arc::ptr_eq(other, &slot));
                }
                outcome
            });
        outcome.inspect_err(|_| counters.lock().failures += 1).map_err(|error| self.blame(error))
    }

    pub(crate) fn blame(&self, error: crate::Error) -> crate::Error {
        match self.0.name.get() {
            Some(name) => error.about(format_args!("peer '{name}' at {}", self.address())),
            None => error.about(format_args!("peer at {}", self.address())),
        }
    }
}

impl State {
    fn disconnect(&self) {
        if !self.shared.is_inherited() {
            self.shared.links.retire(|peer, _| peer == self.number);
        }
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.disconnect();
    }
}
