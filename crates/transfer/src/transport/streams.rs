//! Transfers that the target's threads serve, over a bounded set of sockets.
//!
//! A batch is cut into tiles, each one request and about one system call on either side. Several are in flight on each
//! channel, and a large batch uses several channels.

use std::collections::VecDeque;
use std::io::IoSliceMut;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Instant;
use std::{slice, thread};

use parking_lot::{Condvar, Mutex};

use super::{Carrier, Direction, Transport, Work};
use crate::batch::Piece;
use crate::channel::{Channel, Dialer, Endpoint};
use crate::error::Result;
use crate::limit::{GLANCE, Limit};
use crate::wire::{MAX_PAYLOAD, Mode, Range, Reply, Request};

/// Tiles in flight on a channel. Their requests must fit in a socket's buffers, or both sides could block sending.
const WINDOW: usize = 4;
/// Starting a thread for another channel pays from about this size.
const BYTES_FOR_A_CHANNEL: usize = 4 << 20;

pub struct Streams {
    dialer: Arc<Dialer>,
    endpoint: Endpoint,
    incarnation: u64,
    transport: Transport,
    /// The most channels that one batch uses. One more may be open, so that small calls can pass a large batch.
    width: usize,
    /// The channels that nobody is using, and how many others there are.
    channels: Mutex<(Vec<Channel>, usize)>,
    returned: Condvar,
}

impl Streams {
    pub fn new(dialer: Arc<Dialer>, endpoint: Endpoint, first: Channel, width: usize) -> Self {
        let transport = match first.mode {
            Mode::Local => Transport::Local,
            Mode::Plain => Transport::Tcp,
            Mode::Encrypted => Transport::Tls,
        };
        let (incarnation, returned) = (first.peer.incarnation, Condvar::new());
        let channels = Mutex::new((vec![first], 0));
        Self { dialer, endpoint, incarnation, transport, width, channels, returned }
    }

    pub fn call(&self, request: Request, limit: Limit) -> Result<Reply> {
        self.with_channel(limit, |channel| channel.call(request, limit))?
    }

    /// Lends a channel to `action`, and closes it if that fails.
    fn with_channel<T>(
        &self,
        limit: Limit,
        action: impl FnOnce(&mut Channel) -> Result<T>,
    ) -> Result<T> {
        let mut channels = self.channels.lock();
        while channels.1 > self.width {
            self.returned.wait_for(&mut channels, limit.remaining()?.min(GLANCE));
            parking_lot::MutexGuard::unlocked(&mut channels, || limit.check())?;
        }
        channels.1 += 1;
        let idle = channels.0.pop();
        drop(channels);

        let dial = || self.dialer.dial(self.endpoint, Some(self.incarnation), limit);
        let outcome = idle.map_or_else(dial, Ok).and_then(|mut it| Ok((action(&mut it)?, it)));
        let mut channels = self.channels.lock();
        channels.1 -= 1;
        self.returned.notify_one();
        let (value, channel) = outcome?;
        channels.0.push(channel);
        Ok(value)
    }
}

impl Carrier for Streams {
    fn carry(
        &self,
        work: &Work,
        allowed: &dyn Fn(Transport) -> bool,
        limit: Limit,
    ) -> Result<Option<Transport>> {
        if !allowed(self.transport) {
            return Ok(None);
        }
        let tiles = work.batch.tiles(MAX_PAYLOAD);
        let flow = Flow {
            work,
            limit,
            expiry: limit.expiry(),
            tiles,
            next: 0.into(),
            failure: OnceLock::new(),
        };
        let pump = || flow.note(self.with_channel(limit, |channel| flow.pump(channel)));
        let free = self.width.saturating_sub(self.channels.lock().1);
        thread::scope(|scope| {
            for _ in 1..free.min(work.batch.bytes() / BYTES_FOR_A_CHANNEL) {
                // If the system refuses a thread, the others take its tiles.
                _ = thread::Builder::new().name("seamweld-stream".into()).spawn_scoped(scope, pump);
            }
            pump();
        });
        flow.failure.into_inner().map_or(Ok(Some(self.transport)), Err)
    }

    fn tend(&self) -> bool {
        !self.channels.lock().0.iter().any(|channel| channel.stream.socket.is_abandoned())
    }
}

/// One batch on its way.
struct Flow<'a> {
    work: &'a Work<'a>,
    limit: Limit<'a>,
    expiry: Instant,
    tiles: Vec<std::ops::Range<usize>>,
    next: AtomicUsize,
    failure: OnceLock<crate::Error>,
}

impl Flow<'_> {
    fn note(&self, outcome: Result<()>) {
        _ = outcome.map_err(|error| self.failure.set(error));
    }

    /// Moves tiles until none is left. After a refusal or a cancellation it sends no more, but drains those in flight.
    fn pump(&self, channel: &mut Channel) -> Result<()> {
        let mut in_flight = VecDeque::new();
        loop {
            while in_flight.len() < WINDOW
                && let Some(tile) = self.claim()
            {
                self.send(channel, tile)?;
                in_flight.push_back(tile);
            }
            let Some(tile) = in_flight.pop_front() else { return Ok(()) };
            let reply = channel.hear(self.limit)?;
            if reply.is_ok() && self.work.direction == Direction::Read {
                // SAFETY: the work pins this memory and found it writable. It is only copied into.
                let view = |it: &Piece| unsafe { slice::from_raw_parts_mut(it.local as _, it.len) };
                let mut parts: Vec<_> = tile.iter().map(view).map(IoSliceMut::new).collect();
                channel.stream.receive(&mut parts, self.limit, |_| true)?;
            }
            self.note(reply.map(drop));
        }
    }

    fn claim(&self) -> Option<&[Piece]> {
        let tile = self.tiles.get(self.next.fetch_add(1, Relaxed))?;
        self.note(self.limit.check());
        self.failure.get().is_none().then(|| &self.work.batch.pieces[tile.clone()])
    }

    fn send(&self, channel: &mut Channel, tile: &[Piece]) -> Result<()> {
        let regions = &self.work.batch.remotes.regions;
        let range =
            |it: &Piece| Range { key: regions[it.region].info.key, offset: it.offset, len: it.len };
        let ranges = tile.iter().map(range).collect();
        // SAFETY: the work pins this memory.
        let view = |it: &Piece| unsafe { slice::from_raw_parts(it.local as *const u8, it.len) };
        match self.work.direction {
            Direction::Read => channel.ask(Request::Read(ranges), [], self.expiry, self.limit),
            Direction::Write => {
                channel.ask(Request::Write(ranges), tile.iter().map(view), self.expiry, self.limit)
            }
        }
    }
}
