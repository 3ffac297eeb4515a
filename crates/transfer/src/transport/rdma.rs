//! Reads and writes by the NIC, through UCX.
//!
//! A NIC knows nothing of deadlines or deregistration, so the target first agrees, over a control channel, to hold a
//! batch's regions. Either side ends a transfer that goes wrong by dropping its worker.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Carrier, Direction, Transport, Work};
use crate::channel::{Channel, Dialer, Endpoint};
use crate::error::{Result, ensure};
use crate::limit::{GLANCE, Limit};
use crate::socket::STALL;
use crate::ucx::{Context, Operation, Registration, Worker};
use crate::wire::{self, MAX_HELD, Reply, Request};
use crate::{Error, ErrorKind};

/// The most requests and bytes in flight. These bytes fill 800 Gb/s for 80 µs, and bound what a cancellation drains.
const WINDOW: (usize, usize) = (512, 8 << 20);
/// How long to keep asking the NIC before sleeping.
const SPIN: Duration = Duration::from_micros(20);

pub struct Rdma {
    context: Arc<Context>,
    dialer: Dialer,
    endpoint: Endpoint,
    incarnation: u64,
    /// `None` after a failure, until the next batch.
    connection: Mutex<Option<Connection>>,
}

/// The worker goes first, so the target sees the channel close only once we have stopped.
struct Connection {
    worker: Worker,
    control: Channel,
}

impl Rdma {
    pub fn open(
        context: &Arc<Context>,
        dialer: &Dialer,
        (endpoint, incarnation): (Endpoint, u64),
        limit: Limit,
    ) -> Result<Self> {
        // Keys open memory to whoever has them, and UCX checks nothing in an address, so both travel encrypted.
        let (context, dialer) = (context.clone(), Dialer { encrypt: Some(true), ..dialer.clone() });
        let rdma = Self { context, dialer, endpoint, incarnation, connection: None.into() };
        *rdma.connection.lock() = Some(rdma.connect(limit)?);
        Ok(rdma)
    }

    fn connect(&self, limit: Limit) -> Result<Connection> {
        let mut control = self.dialer.dial(self.endpoint, Some(self.incarnation), limit)?;
        let mut worker = Worker::new(&self.context)?;
        let Reply::Worker(address) = control.call(Request::Join(worker.address()?), limit)?? else {
            return Err(wire::malformed());
        };
        // SAFETY: the address comes from an engine that has proved itself, which is trusted with RDMA.
        unsafe { worker.connect(&address) }?;
        Ok(Connection { worker, control })
    }

    fn transfer(&self, work: &Work, limit: Limit) -> Result<()> {
        let count = work.batch.remotes.regions.len();
        ensure!(
            count <= MAX_HELD,
            Unsupported,
            "RDMA takes {MAX_HELD} regions a batch, not {count}"
        );
        let ours: Vec<_> =
            work.pins.iter().map(|it| it.on_fabric(&self.context)).collect::<Result<_>>()?;
        // UCX uses the thread's GPU.
        let _current = work.batch.card().map(|card| card.enter()).transpose()?;
        let mut slot = limit.lock(&self.connection)?;
        let mut connection = slot.take().map_or_else(|| self.connect(limit), Ok)?;
        let outcome = connection.transfer(work, &ours, limit)?;
        *slot = Some(connection);
        outcome
    }
}

impl Carrier for Rdma {
    fn carry(
        &self,
        work: &Work,
        allowed: &dyn Fn(Transport) -> bool,
        limit: Limit,
    ) -> Result<Option<Transport>> {
        if work.is_empty() {
            return Ok(None);
        }
        match self.transfer(work, limit) {
            // One side cannot register this memory, and nothing has moved.
            Err(error) if error.kind() == ErrorKind::Unsupported && allowed(Transport::Tcp) => {
                Ok(None)
            }
            outcome => outcome.map(|()| Some(Transport::Rdma)),
        }
    }

    fn tend(&self) -> bool {
        let is_lost = |it: &Connection| it.control.stream.socket.is_abandoned();
        self.connection.try_lock().is_none_or(|slot| !slot.as_ref().is_some_and(is_lost))
    }
}

impl Connection {
    /// The outer error is the connection's, which must then be dropped. After the inner one nothing is in flight.
    fn transfer(
        &mut self,
        work: &Work,
        ours: &[Arc<Registration>],
        limit: Limit,
    ) -> Result<Result<()>> {
        let (regions, expiry) = (&work.batch.remotes.regions, limit.expiry());
        let keys = regions.iter().map(|region| region.info.key).collect();
        let hold = Request::Hold { keys, writing: work.direction == Direction::Write };
        self.control.ask(hold, [], expiry, limit)?;
        let keys = match self.control.hear(limit)? {
            Ok(Reply::Keys(keys)) if keys.len() == regions.len() => keys,
            Ok(_) => return Err(wire::malformed()),
            Err(refusal) => return Ok(Err(refusal)),
        };
        // SAFETY: as for its address.
        unsafe { self.worker.use_keys(&keys) }?;
        let outcome = self.pump(work, ours, limit).map_err(|error| self.explain(error, limit))?;
        self.control.ask(Request::Leave, [], expiry, limit).map(|()| outcome)
    }

    /// Starts pieces until none is left or the operation is cancelled, and waits for them to land.
    fn pump(
        &mut self,
        work: &Work,
        ours: &[Arc<Registration>],
        limit: Limit,
    ) -> Result<Result<()>> {
        let mut outcome = Ok(());
        for (number, piece) in work.batch.pieces.iter().enumerate() {
            self.wait(limit, |(requests, bytes)| requests < WINDOW.0 && bytes < WINDOW.1)?;
            if number % 16 == 0
                && let stop @ Err(_) = limit.check()
            {
                outcome = stop;
                break;
            }
            let start = work.batch.remotes.regions[piece.region as usize].info.address;
            let operation = Operation {
                direction: work.direction,
                local: (piece.local, &ours[piece.home as usize]),
                remote: (start.wrapping_add(piece.offset), piece.region as usize),
                len: piece.len,
            };
            // SAFETY: `work` pins our side and the target holds its own, until the flush or the worker's end.
            unsafe { self.worker.start(operation) }?;
        }
        self.worker.flush()?;
        self.wait(limit, |(requests, _)| requests == 0).map(|()| outcome)
    }

    /// Makes progress until `is_met` by the requests and the bytes in flight.
    fn wait(&mut self, limit: Limit, is_met: impl Fn((usize, usize)) -> bool) -> Result<()> {
        let mut quiet_since = None;
        while !is_met(self.worker.in_flight()) {
            if self.worker.progress()? {
                quiet_since = None;
                continue;
            }
            let quiet = quiet_since.get_or_insert_with(Instant::now).elapsed();
            if quiet > STALL {
                limit.check()?;
            }
            let patience = limit.remaining()?.min(GLANCE);
            let has_news = quiet > SPIN && self.worker.sleep(&self.control.stream.socket, patience);
            ensure!(!has_news, PeerLost, "the connection was closed");
        }
        Ok(())
    }

    /// A target that ends a hold says why before it drops its worker.
    fn explain(&mut self, error: Error, limit: Limit) -> Error {
        let brief = Limit { deadline: limit.deadline.min(Instant::now() + GLANCE), ..limit };
        match error.link_survives() {
            true => error,
            false => self.control.hear(brief).ok().and_then(Result::err).unwrap_or(error),
        }
    }
}
