//! Serving one authenticated connection, a request at a time.
//!
//! A request takes effect only while its sender still waits for it: before its expiry, and on a connection that has
//! not been reset. So one that sat in a queue while this process was stopped lands nothing afterwards.

use std::io::{IoSlice, IoSliceMut};
use std::os::fd::BorrowedFd;
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};

use crate::board::Board;
use crate::engine::Shared;
use crate::error::{Result, ensure};
use crate::limit::{GLANCE, Limit, clock};
use crate::memory::check_range;
use crate::region::Pin;
use crate::socket::Socket;
use crate::stream::Stream;
use crate::wire::{self, Answer, Envelope, MAX_FRAME, MAX_LISTED, Range, Reply, Request};
use crate::{ErrorKind, Region};

pub struct Session<'a> {
    pub shared: &'a Shared,
    pub stream: Stream,
    pub sender: String,
    pub is_local: bool,
}

/// The checked ranges of one request, whose memory stays alive with this.
#[derive(Default)]
struct Pinned {
    regions: Vec<(Region, Pin)>,
    ranges: Vec<(*mut u8, usize)>,
}

impl Session<'_> {
    /// Serves until the connection fails or the engine stops.
    pub fn run(mut self) {
        _ = self.serve(None);
    }

    fn serve(&mut self, board: Option<&Board>) -> Result<()> {
        let shared = self.shared;
        while self.await_request() {
            let limit = Limit { cancelled: &|| shared.is_stopped(), ..Limit::after(Duration::MAX) };
            let Envelope { expiry, request } =
                Envelope::decode(&self.stream.receive_frame(MAX_FRAME, limit)?)?;
            let wanted = |socket: &Socket| clock() < expiry && !socket.is_abandoned();
            match (request, board) {
                (Request::Read(ranges), _) => self.read(&ranges)?,
                (Request::Write(ranges), _) => self.write(&ranges, wanted)?,
                (Request::Attach, None) => self.attach()?,
                (Request::Grant(key), Some(board)) => self.grant(board, key)?,
                (_, _) if !wanted(&self.stream.socket) => self.reply(Err(expired()), None)?,
                (request, _) => self.reply(self.consult(request), None)?,
            }
        }
        Ok(())
    }

    /// Sleeps until there is something to read. Returns false if the engine has stopped.
    fn await_request(&mut self) -> bool {
        if !self.stream.has_unread() && !self.stream.socket.spin(PollFlags::IN) {
            let socket = PollFd::new(&*self.stream.socket, PollFlags::IN);
            let mut events = [socket, PollFd::new(&self.shared.stop, PollFlags::IN)];
            while poll(&mut events, None).is_err() {}
        }
        !self.shared.is_stopped()
    }

    /// Answers a request that moves no memory.
    fn consult(&self, request: Request) -> Result<Reply> {
        let Shared { regions, inbox, catalog, .. } = self.shared;
        let describe =
            |found: &[Region]| Reply::Regions(found.iter().map(Region::info).cloned().collect());
        match request {
            Request::Ping => Ok(Reply::Done),
            Request::Notify(message) => inbox.deliver(&self.sender, message).map(|()| Reply::Done),
            Request::Describe(name) => Ok(describe(&[regions.named(&name)?])),
            Request::List { first } => Ok(describe(&regions.list(first, MAX_LISTED))),
            Request::Fetch(name) => catalog.fetch(&name),
            Request::Renew { name, generation } => catalog.settle(&name, generation, true),
            Request::Release { name, generation } => catalog.settle(&name, generation, false),
            _ => Err(wire::malformed()),
        }
    }

    fn reply(&mut self, reply: Result<Reply>, file: Option<BorrowedFd>) -> Result<()> {
        let limit =
            Limit { cancelled: &|| self.shared.is_stopped(), ..Limit::after(Duration::MAX) };
        let frame = wire::frame(&Answer { clock: clock(), reply });
        self.stream.send(&mut [IoSlice::new(&frame)], file, limit)
    }

    fn pin(&self, ranges: &[Range], writing: bool) -> Result<Pinned> {
        let mut pinned = Pinned::default();
        for range in ranges.iter().filter(|range| range.len > 0) {
            if pinned.regions.last().is_none_or(|(region, _)| region.info().key != range.key) {
                let region = self.shared.regions.get(range.key)?;
                let (info, pin) = (region.info(), region.pin()?);
                ensure!(info.writable || !writing, Denied, "{info} is read-only");
                pinned.regions.push((region, pin));
            }
            let (region, memory) = &pinned.regions[pinned.regions.len() - 1];
            check_range(range.offset, range.len, memory.len())
                .map_err(|error| error.about(region.info()))?;
            pinned.ranges.push((memory.as_ptr().wrapping_add(range.offset), range.len));
        }
        Ok(pinned)
    }

    fn read(&mut self, ranges: &[Range]) -> Result<()> {
        let Pinned { regions, ranges } = match self.pin(ranges, false) {
            Ok(pinned) => pinned,
            Err(refusal) => return self.reply(Err(refusal), None),
        };
        let frame = wire::frame(&Answer { clock: clock(), reply: Ok(Reply::Done) });
        let mut parts = vec![IoSlice::new(&frame)];
        // SAFETY: the ranges lie in pinned memory.
        let view = |&(start, len)| IoSlice::new(unsafe { slice::from_raw_parts(start as _, len) });
        parts.extend(ranges.iter().map(view));
        let limit = Limit { cancelled: &|| any_revoked(&regions), ..Limit::after(Duration::MAX) };
        self.stream.send(&mut parts, None, limit)
    }

    fn write(&mut self, ranges: &[Range], wanted: impl Fn(&Socket) -> bool) -> Result<()> {
        let (left, outcome) = match self.pin(ranges, true) {
            Ok(Pinned { regions, ranges }) => {
                // SAFETY: the ranges lie in pinned, writable memory, and are only copied into.
                let view = |&(start, len)| unsafe { slice::from_raw_parts_mut(start, len) };
                let mut parts: Vec<_> = ranges.iter().map(view).map(IoSliceMut::new).collect();
                let cancelled = &|| any_revoked(&regions);
                let limit = Limit { cancelled, ..Limit::after(Duration::MAX) };
                let left = self.stream.receive(&mut parts, limit, wanted)?;
                (left, (left == 0).then_some(Reply::Done).ok_or_else(expired))
            }
            Err(refusal) => (wire::payload_len(ranges), Err(refusal)),
        };
        let limit =
            Limit { cancelled: &|| self.shared.is_stopped(), ..Limit::after(Duration::MAX) };
        self.stream.receive_bytes(&mut vec![0; left], limit)?;
        self.reply(outcome, None)
    }

    /// Gives the peer a board, and serves the rest of the session with it.
    fn attach(&mut self) -> Result<()> {
        // Direct access bypasses our checks, so it is only for a user who could debug this process anyway.
        let trusted = self.is_local
            && self.stream.socket.credentials()?.uid == rustix::process::geteuid().as_raw();
        if !trusted {
            return self.reply(Err(ErrorKind::Denied.because("it runs as another user")), None);
        }
        let board = Arc::new(Board::new()?);
        self.shared.boards.lock().push(board.clone());
        self.shared.wake_keeper();
        let served = board.with_pulse(|| {
            self.reply(Ok(Reply::Board { address: board.address() }), Some(board.file()))?;
            self.serve(Some(&board))
        });
        // The peer closes its end only after its last copy, or by dying. Until then its memory is held back.
        board.revoke(None);
        while !board.sweep() && !self.stream.socket.is_ready(PollFlags::RDHUP, GLANCE) {}
        self.shared.boards.lock().retain(|other| !Arc::ptr_eq(other, &board));
        served.unwrap_or_else(|refusal| self.reply(Err(refusal), None))
    }

    fn grant(&mut self, board: &Board, key: u64) -> Result<()> {
        match self.shared.regions.get(key).and_then(|region| board.grant(&region)) {
            Ok((place, memory)) => {
                let (file, file_offset) = memory.file().unzip();
                self.reply(Ok(Reply::Granted { place, file_offset }), file)
            }
            Err(refusal) => self.reply(Err(refusal), None),
        }
    }
}

/// A stalled peer is dropped if it would otherwise hold up a deregistration.
fn any_revoked(regions: &[(Region, Pin)]) -> bool {
    regions.iter().any(|(region, _)| region.is_revoked())
}

fn expired() -> crate::Error {
    ErrorKind::Timeout.because("the request expired before it was served")
}
