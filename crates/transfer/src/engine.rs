//! The engine: what it owns, and how it starts and stops.

use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicUsize};
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};
use std::{mem, thread};

use parking_lot::{Condvar, Mutex};
use rustix::event::{EventfdFlags, eventfd};

use crate::address::{advertised, listen, local_address};
use crate::board::Board;
use crate::catalog::Catalog;
use crate::error::{Result, ensure};
use crate::handshake::Identity;
use crate::inbox::Inbox;
use crate::limit::{Limit, deadline_after};
use crate::link::Links;
use crate::region::Registry;
use crate::secret::{Secret, random};
use crate::server::{self, Strangers};
use crate::socket::Socket;
use crate::ucx::Fabric;
use crate::wire::{self, Ticket};
use crate::{Access, Config, ErrorKind, Memory, Notification, Options, Peer, Region, Transport};

/// How often open links are looked over. With none, nothing wakes.
const ROUND: Duration = Duration::from_secs(1);

/// How many forks lie between this process and the one that first started an engine.
static FORKS: AtomicUsize = AtomicUsize::new(0);

/// Serves registered memory to peers, and reads and writes theirs. Dropping it closes it.
pub struct Engine {
    pub(crate) shared: Arc<Shared>,
    address: String,
}

/// The steps of closing, in order.
#[derive(Clone, Copy)]
enum Phase {
    Draining = 1,
    Cancelling,
    Stopped,
}

/// What an engine's handles and threads have in common.
pub(crate) struct Shared {
    pub config: Config,
    pub identity: Identity,
    pub secret: Secret,
    pub regions: Registry,
    pub inbox: Inbox,
    pub catalog: Catalog,
    pub links: Links,
    pub fabric: Fabric,
    pub boards: Mutex<Vec<Arc<Board>>>,
    pub strangers: Mutex<Strangers>,
    /// Becomes readable when the engine stops.
    pub stop: OwnedFd,
    phase: AtomicU8,
    operations: AtomicUsize,
    keeper: (Mutex<()>, Condvar),
    listener: Mutex<Option<thread::JoinHandle<()>>>,
    forks: usize,
}

/// An operation that a closing engine waits for.
pub(crate) struct Active(Arc<Shared>);

impl Engine {
    /// Starts listening.
    pub fn new(config: Config) -> Result<Self> {
        let counts = [config.max_links, config.streams, config.threads, config.queue_depth];
        ensure!(
            !counts.contains(&0),
            Invalid,
            "max_links, streams, threads and queue_depth cannot be 0"
        );
        wire::check_name(&config.name)?;
        let secret =
            config.secret.as_deref().map_or_else(|| Ok(Secret(random())), Secret::from_user)?;
        let incarnation = u64::from_ne_bytes(random());
        let name = match config.name.as_str() {
            "" => format!("{incarnation:016x}"),
            name => name.into(),
        };
        let (tcp, bound) = listen(&config.listen)?;
        let address = advertised(config.advertise.as_deref(), bound)?;
        let listeners = [tcp, Socket::listen(&local_address(incarnation)?)?];
        let shared = Arc::new(Shared {
            config,
            identity: Identity { name, incarnation },
            secret,
            regions: Registry::default(),
            inbox: Inbox::default(),
            catalog: Catalog::default(),
            links: Links::default(),
            fabric: Fabric::default(),
            boards: Mutex::default(),
            strangers: Mutex::default(),
            stop: eventfd(0, EventfdFlags::CLOEXEC)?,
            phase: 0.into(),
            operations: 0.into(),
            keeper: Default::default(),
            listener: None.into(),
            forks: forks(),
        });
        let engine = Self { shared, address };
        let listener = engine.shared.start("listen", move |it| server::listen(it, &listeners))?;
        *engine.shared.listener.lock() = Some(listener);
        engine.shared.spawn("keep", |shared| shared.keep())?;
        Ok(engine)
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.shared.identity.name
    }

    /// The random number that sets this run of it apart from any other.
    pub fn incarnation(&self) -> u64 {
        self.shared.identity.incarnation
    }

    /// The `host:port` at which peers reach it.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Bytes that let their holder connect to this incarnation and use all its regions. They contain the secret.
    pub fn ticket(&self) -> Vec<u8> {
        let Shared { identity, secret, .. } = &*self.shared;
        Ticket {
            address: self.address.clone(),
            incarnation: identity.incarnation,
            secret: secret.0,
        }
        .encode()
    }

    /// Whether these bytes are some engine's ticket, of this version or another.
    pub fn is_ticket(bytes: &[u8]) -> bool {
        !Ticket::decode(bytes).is_err_and(|error| error.kind() == ErrorKind::Invalid)
    }

    /// Connects to the engine that made `ticket`. With a `required` transport, transfers use it or fail.
    pub fn connect(
        &self,
        ticket: &[u8],
        required: Option<Transport>,
        options: Options,
    ) -> Result<Peer> {
        let Ticket { address, incarnation, secret } = Ticket::decode(ticket)?;
        Peer::connect(
            &self.shared,
            (&address, Some(incarnation)),
            Secret(secret),
            required,
            options,
        )
    }

    /// Connects to the engine at `host:port`, which must have the same secret as this one.
    pub fn connect_to(
        &self,
        address: &str,
        required: Option<Transport>,
        options: Options,
    ) -> Result<Peer> {
        let shared = &self.shared;
        ensure!(shared.config.secret.is_some(), Invalid, "connecting by address needs a secret");
        Peer::connect(shared, (address, None), shared.secret.clone(), required, options)
    }

    /// Makes memory usable in transfers, and visible to peers. A name that is not empty must be unique.
    pub fn register(&self, name: &str, memory: Memory, access: Access) -> Result<Region> {
        let _active = self.shared.begin()?;
        self.shared.regions.insert(name, memory, access)
    }

    /// Bars new accesses to a region, and waits for those in flight.
    ///
    /// If that times out, the region is still deregistered, and its memory is kept alive until they end.
    pub fn deregister(&self, region: &Region, timeout: Option<Duration>) -> Result<()> {
        let shared = &self.shared;
        ensure!(!shared.is_inherited(), Invalid, "an engine cannot be used after a fork");
        let Some(pin) = shared.regions.remove(region)? else { return Ok(()) };
        shared.boards.lock().iter().for_each(|board| board.revoke(Some(region.info().key)));
        let is_free = || {
            shared.sweep_boards();
            (Arc::strong_count(&pin) == 1).then_some(())
        };
        Limit::after(timeout.unwrap_or(shared.config.timeout)).retry(is_free).map_err(|error| {
            error.about(format_args!(
                "{} is still in use, so its memory is held back",
                region.info()
            ))
        })
    }

    /// Deregisters each region, within one timeout for them all.
    pub(crate) fn deregister_all(
        &self,
        regions: &[Region],
        timeout: Option<Duration>,
    ) -> Result<()> {
        let limit = Limit::after(timeout.unwrap_or(self.shared.config.timeout));
        let deregister = |it| self.deregister(it, Some(limit.remaining().unwrap_or_default()));
        regions.iter().map(deregister).fold(Ok(()), Result::and)
    }

    /// Takes the notifications that have arrived, in order. If there are none, waits up to `wait` for one, or
    /// until the engine [is closed](Self::is_closed).
    pub fn notifications(&self, wait: Duration) -> Vec<Notification> {
        self.shared.inbox.take(wait)
    }

    /// Whether it has stopped serving its peers.
    pub fn is_closed(&self) -> bool {
        self.shared.is_stopped()
    }

    /// How many links to peers are open.
    pub fn open_links(&self) -> usize {
        self.shared.links.count()
    }

    /// Refuses new operations, gives those under way until `timeout` to finish, cancels the rest, deregisters every
    /// region and stops listening. Fails if some memory had to be held back.
    pub fn close(&self, timeout: Option<Duration>) -> Result<()> {
        /// Even with no time to drain, accesses get long enough to notice that they must stop.
        const GRACE: Duration = Duration::from_secs(2);
        let shared = &self.shared;
        if shared.is_inherited() || !shared.advance(Phase::Draining) {
            return Ok(());
        }
        let drain = Limit::after(timeout.unwrap_or(shared.config.timeout));
        let is_idle = || (shared.operations.load(SeqCst) == 0).then_some(());
        _ = drain.retry(is_idle);
        shared.advance(Phase::Cancelling);
        _ = Limit::after(Duration::MAX).retry(is_idle);
        shared.links.retire(|_, _| true);

        let patience = drain.remaining().unwrap_or_default().max(GRACE);
        let outcome = self.deregister_all(&shared.regions.list(0, usize::MAX), Some(patience));

        shared.advance(Phase::Stopped);
        shared.inbox.close();
        shared.wake_keeper();
        rustix::io::write(&shared.stop, &1_u64.to_ne_bytes())?;
        _ = shared.listener.lock().take().map(thread::JoinHandle::join);
        shared.strangers.lock().iter().for_each(|socket| socket.shut_down());
        outcome
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        if self.shared.is_inherited() {
            // Dropping the links would reset sockets that the parent is using.
            mem::forget(self.shared.clone());
        }
        _ = self.close(None);
    }
}

impl Shared {
    pub fn begin(self: &Arc<Self>) -> Result<Active> {
        ensure!(!self.is_inherited(), Invalid, "an engine cannot be used after a fork");
        // Counting comes first, so that `close` either sees this operation or is seen by it.
        self.operations.fetch_add(1, SeqCst);
        let active = Active(self.clone());
        ensure!(!self.has_reached(Phase::Draining), Cancelled, "the engine is closed");
        Ok(active)
    }

    pub fn deadline(&self, options: Options) -> Instant {
        deadline_after(options.timeout.unwrap_or(self.config.timeout))
    }

    /// Runs a blocking operation, which a closing engine waits for and in the end cancels.
    pub fn within<T>(
        self: &Arc<Self>,
        deadline: Instant,
        options: Options,
        operation: impl FnOnce(Limit) -> Result<T>,
    ) -> Result<T> {
        let _active = self.begin()?;
        let cancelled = &|| self.is_cancelling() || options.interrupt.is_some_and(|asks| asks());
        operation(Limit { deadline, cancelled })
    }

    /// Whether this is a forked child's copy, which has none of the engine's threads.
    pub fn is_inherited(&self) -> bool {
        FORKS.load(Relaxed) != self.forks
    }

    pub fn is_cancelling(&self) -> bool {
        self.has_reached(Phase::Cancelling)
    }

    pub fn is_stopped(&self) -> bool {
        self.has_reached(Phase::Stopped)
    }

    fn has_reached(&self, phase: Phase) -> bool {
        self.phase.load(SeqCst) >= phase as u8
    }

    /// Whether this call was the one to reach `phase`.
    fn advance(&self, phase: Phase) -> bool {
        self.phase.fetch_max(phase as u8, SeqCst) < phase as u8
    }

    /// Starts a thread that ends by itself.
    pub fn spawn(
        self: &Arc<Self>,
        role: &str,
        body: impl FnOnce(&Arc<Self>) + Send + 'static,
    ) -> Result<()> {
        self.start(role, body).map(drop)
    }

    fn start(
        self: &Arc<Self>,
        role: &str,
        body: impl FnOnce(&Arc<Self>) + Send + 'static,
    ) -> Result<thread::JoinHandle<()>> {
        let shared = self.clone();
        Ok(thread::Builder::new().name(format!("seamweld-{role}")).spawn(move || body(&shared))?)
    }

    /// Tells the keeper that there is now something to look after.
    pub fn wake_keeper(&self) {
        let _orders_this_with_its_check = self.keeper.0.lock();
        self.keeper.1.notify_one();
    }

    /// Closes idle and dead links, and frees memory that was held back.
    fn keep(&self) {
        let (lock, woken) = &self.keeper;
        let mut guard = lock.lock();
        while !self.is_stopped() {
            if self.links.count() == 0 && self.boards.lock().is_empty() {
                woken.wait(&mut guard);
            } else {
                woken.wait_for(&mut guard, ROUND);
            }
            parking_lot::MutexGuard::unlocked(&mut guard, || {
                self.links.tend(self.config.idle_timeout);
                self.sweep_boards();
            });
        }
    }

    fn sweep_boards(&self) {
        self.boards.lock().iter().for_each(|board| _ = board.sweep());
    }
}

impl Drop for Active {
    fn drop(&mut self) {
        self.0.operations.fetch_sub(1, SeqCst);
    }
}

fn forks() -> usize {
    extern "C" fn count() {
        FORKS.fetch_add(1, Relaxed);
    }
    static HANDLER: Once = Once::new();
    // SAFETY: the handler only adds to an atomic, which is allowed after a fork.
    HANDLER.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(count)) });
    FORKS.load(Relaxed)
}
