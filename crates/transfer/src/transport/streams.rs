//! Transfers that the target's threads serve, over a bounded set of sockets.
//!
//! A batch is cut into tiles, each one request and about one system call on either side. Several are in flight on each
//! channel, and a large batch uses several channels. GPU memory passes through a pinned buffer, a tile at a time.

use std::collections::VecDeque;
use std::io::IoSliceMut;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use std::{slice, thread};

use parking_lot::{Condvar, Mutex};

use super::{Carrier, Direction, Transport, Work};
use crate::ErrorKind;
use crate::batch::Piece;
use crate::channel::{Channel, Dialer, Endpoint};
use crate::copy::{Spot, tiles};
use crate::error::Result;
use crate::gpu::Stage;
use crate::limit::{GLANCE, Limit};
use crate::socket::STALL;
use crate::wire::{MAX_PAYLOAD, Mode, Range, Reply, Request};

/// Tiles in flight on a channel. Their requests must fit in a socket's buffers, or both sides could block sending.
const WINDOW: usize = 4;
/// Starting a thread for another channel pays from about this size.
const BYTES_FOR_A_CHANNEL: usize = 4 << 20;
/// A write's tile may land for this long after it is sent, and is otherwise sent again with twice the time. No reset
/// crosses a cut link, so this is what fences a write that is cancelled there. With its margin it is the `STALL`.
const FIRST_TERM: Duration = Duration::from_millis(750);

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
        let tiles = tiles(work.batch.pieces.iter().map(|it| it.len), MAX_PAYLOAD);
        let flow = Flow {
            work,
            limit,
            expiry: limit.expiry(),
            spots: &work.spots(None),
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
    spots: &'a [Spot],
    tiles: Vec<std::ops::Range<usize>>,
    next: AtomicUsize,
    failure: OnceLock<crate::Error>,
}

impl Flow<'_> {
    fn note(&self, outcome: Result<()>) {
        _ = outcome.map_err(|error| self.failure.set(error));
    }

    /// Moves tiles until none is left. If the channel fails, this returns only once none of them can land.
    fn pump(&self, channel: &mut Channel) -> Result<()> {
        let mut last_expiry = None;
        self.exchange(channel, &mut last_expiry).inspect_err(|_| {
            if let Some(expiry) = last_expiry {
                channel.stream.socket.reset();
                let fenced = (expiry + (STALL - FIRST_TERM)).min(self.limit.deadline);
                thread::sleep(fenced.saturating_duration_since(Instant::now()));
            }
        })
    }

    /// After a refusal or a cancellation it sends no more, but drains the tiles in flight.
    fn exchange(&self, channel: &mut Channel, last_expiry: &mut Option<Instant>) -> Result<()> {
        let (mut in_flight, mut late, mut term) = (VecDeque::new(), None, FIRST_TERM);
        let mut stage = self.work.batch.card().map(Stage::new).transpose()?;
        let is_write = self.work.direction == Direction::Write;
        loop {
            while in_flight.len() < WINDOW
                && let Some(tile) = self.claim(late.take())
            {
                let expiry = self.expiry.min(Instant::now() + term);
                *last_expiry = is_write.then_some(expiry);
                self.send(channel, tile, expiry, stage.as_mut())?;
                in_flight.push_back((tile, term, expiry));
            }
            let Some((tile, its_term, expiry)) = in_flight.pop_front() else { return Ok(()) };
            match channel.hear(self.limit)? {
                Ok(_) if is_write => {}
                Ok(_) => self.receive(channel, tile, stage.as_mut())?,
                Err(refusal) if refusal.kind() == ErrorKind::Timeout && expiry < self.expiry => {
                    (late, term) = (Some(tile), term.max(2 * its_term));
                }
                Err(refusal) => self.note(Err(refusal)),
            }
        }
    }

    /// The tile to send next, which is the `late` one if there is one.
    fn claim<'t>(&'t self, late: Option<&'t [Piece]>) -> Option<&'t [Piece]> {
        let fresh = || self.tiles.get(self.next.fetch_add(1, Relaxed)).cloned();
        let tile = late.or_else(|| Some(&self.work.batch.pieces[fresh()?]))?;
        self.note(self.limit.check());
        self.failure.get().is_none().then_some(tile)
    }

    fn send(
        &self,
        channel: &mut Channel,
        tile: &[Piece],
        expiry: Instant,
        stage: Option<&mut Stage>,
    ) -> Result<()> {
        let (regions, limit) = (&self.work.batch.remotes.regions, self.limit);
        let key = |it: &Piece| regions[it.region as usize].info.key;
        let ranges =
            tile.iter().map(|it| Range { key: key(it), offset: it.offset, len: it.len }).collect();
        // SAFETY: the work pins this memory, which is the host's if there is no stage.
        let view = |it: &Piece| unsafe { slice::from_raw_parts(it.local as *const u8, it.len) };
        match (self.work.direction, stage) {
            (Direction::Read, _) => channel.ask(Request::Read(ranges), [], expiry, limit),
            (_, None) => channel.ask(Request::Write(ranges), tile.iter().map(view), expiry, limit),
            (_, Some(stage)) => {
                // SAFETY: the work pins this memory.
                let bytes = unsafe { stage.gather(self.ours(tile)) }?;
                channel.ask(Request::Write(ranges), [bytes], expiry, limit)
            }
        }
    }

    fn receive(
        &self,
        channel: &mut Channel,
        tile: &[Piece],
        stage: Option<&mut Stage>,
    ) -> Result<()> {
        if let Some(stage) = stage {
            let bytes = stage.bytes(tile.iter().map(|it| it.len).sum());
            channel.stream.receive_bytes(bytes, self.limit)?;
            // SAFETY: the work pins this memory and found it writable.
            return unsafe { stage.scatter(self.ours(tile)) };
        }
        // SAFETY: as above. It is only copied into.
        let view = |it: &Piece| unsafe { slice::from_raw_parts_mut(it.local as _, it.len) };
        let mut parts: Vec<_> = tile.iter().map(view).map(IoSliceMut::new).collect();
        channel.stream.receive(&mut parts, self.limit, |_| true).map(drop)
    }

    fn ours(&self, tile: &[Piece]) -> impl Iterator<Item = (Spot, usize)> {
        tile.iter().map(|it| (it.here(self.spots), it.len))
    }
}
