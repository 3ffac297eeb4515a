//! Serving one authenticated connection, a request at a time.
//!
//! A request takes effect only while its sender still waits for it: before its expiry, and on a connection that has
//! not been reset. So one that sat in a queue while this process was stopped lands nothing afterwards.

mod rdma;

use std::io::{IoSlice, IoSliceMut};
use std::os::fd::{AsFd, BorrowedFd};
use std::slice;
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, poll};

use crate::board::Board;
use crate::copy::Spot;
use crate::engine::Shared;
use crate::error::{Result, ensure};
use crate::gpu::{Exported, Stage};
use crate::limit::{GLANCE, Limit, clock};
use crate::memory::check_range;
use crate::region::{Key, Pin};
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
    ranges: Vec<(Spot, usize)>,
}

impl Pinned {
    /// A buffer to pass them through, if any is on a GPU.
    fn stage(&self) -> Result<Option<Stage>> {
        self.regions.iter().find_map(|(region, _)| region.card()).map(Stage::new).transpose()
    }
}

impl Session<'_> {
    /// Serves until the connection fails or the engine stops.
    pub fn run(mut self) {
        _ = self.serve(None);
    }

    fn serve(&mut self, board: Option<&Board>) -> Result<()> {
        while let Some(Envelope { expiry, request }) = self.next_request()? {
            let wanted = |socket: &Socket| clock() < expiry && !socket.is_abandoned();
            match (request, board) {
                (Request::Read(ranges), _) => self.read(&ranges)?,
                (Request::Write(ranges), _) => self.write(&ranges, wanted)?,
                (Request::Attach, None) => self.attach()?,
                (Request::Join(address), None) => self.join(&address)?,
                (Request::Grant(key), Some(board)) => self.grant(board, key)?,
                (_, _) if !wanted(&self.stream.socket) => self.reply(Err(expired()), None)?,
                (request, _) => self.reply(self.consult(request), None)?,
            }
        }
        Ok(())
    }

    /// Sleeps until there is a request. Gives `None` if the engine has stopped.
    fn next_request(&mut self) -> Result<Option<Envelope>> {
        if !self.stream.has_unread() && !self.stream.socket.spin(PollFlags::IN) {
            let socket = PollFd::new(&*self.stream.socket, PollFlags::IN);
            let mut events = [socket, PollFd::new(&self.shared.stop, PollFlags::IN)];
            while poll(&mut events, None).is_err() {}
        }
        let is_stopped = || self.shared.is_stopped();
        if is_stopped() {
            return Ok(None);
        }
        Envelope::decode(&self.stream.receive_frame(MAX_FRAME, Limit::until(&is_stopped))?)
            .map(Some)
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
            Request::Role => Ok(Reply::Role(catalog.role())),
            Request::Fetch(name) => catalog.fetch(&name),
            Request::Renew { name, generation } => catalog.settle(&name, generation, true),
            Request::Release { name, generation } => catalog.settle(&name, generation, false),
            _ => Err(wire::malformed()),
        }
    }

    fn reply(&mut self, reply: Result<Reply>, file: Option<BorrowedFd>) -> Result<()> {
        let is_stopped = || self.shared.is_stopped();
        let frame = wire::frame(&Answer { clock: clock(), reply });
        self.stream.send(&mut [IoSlice::new(&frame)], file, Limit::until(&is_stopped))
    }

    fn enter(&self, key: Key, writing: bool) -> Result<(Region, Pin)> {
        let region = self.shared.regions.get(key)?;
        let (info, pin) = (region.info(), region.pin()?);
        ensure!(info.writable || !writing, Denied, "{info} is read-only");
        Ok((region, pin))
    }

    fn pin(&self, ranges: &[Range], writing: bool) -> Result<Pinned> {
        let mut pinned = Pinned::default();
        for range in ranges.iter().filter(|range| range.len > 0) {
            if pinned.regions.last().is_none_or(|(region, _)| region.info().key != range.key) {
                pinned.regions.push(self.enter(range.key, writing)?);
            }
            let (region, memory) = &pinned.regions[pinned.regions.len() - 1];
            check_range(range.offset, range.len, memory.len())
                .map_err(|error| error.about(region.info()))?;
            pinned.ranges.push((memory.spot(None).plus(range.offset), range.len));
        }
        Ok(pinned)
    }

    fn read(&mut self, ranges: &[Range]) -> Result<()> {
        let gather = |pinned: Pinned| {
            let mut stage = pinned.stage()?;
            if let Some(stage) = &mut stage {
                // SAFETY: the ranges lie in pinned memory.
                unsafe { stage.gather(pinned.ranges.iter().copied()) }?;
            }
            Ok((pinned, stage))
        };
        let (pinned, mut stage) = match self.pin(ranges, false).and_then(gather) {
            Ok(gathered) => gathered,
            Err(refusal) => return self.reply(Err(refusal), None),
        };
        let frame = wire::frame(&Answer { clock: clock(), reply: Ok(Reply::Done) });
        let mut parts = vec![IoSlice::new(&frame)];
        // SAFETY: the ranges lie in pinned memory, which is the host's if there is no stage.
        let view = |&(at, len): &(Spot, _)| unsafe { slice::from_raw_parts(at.address as _, len) };
        match &mut stage {
            Some(stage) => parts.push(IoSlice::new(stage.bytes(wire::payload_len(ranges)))),
            None => parts.extend(pinned.ranges.iter().map(view).map(IoSlice::new)),
        }
        self.stream.send(&mut parts, None, Limit::until(&|| any_revoked(&pinned.regions)))
    }

    fn write(&mut self, ranges: &[Range], wanted: impl Fn(&Socket) -> bool) -> Result<()> {
        let len = wire::payload_len(ranges);
        let (left, outcome) = match self.pin(ranges, true).and_then(|it| Ok((it.stage()?, it))) {
            Ok((stage, pinned)) => self.land(&pinned, stage, len, wanted)?,
            Err(refusal) => (len, Err(refusal)),
        };
        let is_stopped = || self.shared.is_stopped();
        self.stream.receive_bytes(&mut vec![0; left], Limit::until(&is_stopped))?;
        self.reply(outcome.map(|()| Reply::Done), None)
    }

    /// Receives a write's `len` bytes for as long as they are `wanted`. Gives the bytes left over, and the outcome.
    fn land(
        &mut self,
        Pinned { regions, ranges }: &Pinned,
        stage: Option<Stage>,
        len: usize,
        wanted: impl Fn(&Socket) -> bool,
    ) -> Result<(usize, Result<()>)> {
        let is_revoked = || any_revoked(regions);
        let limit = Limit::until(&is_revoked);
        if let Some(mut stage) = stage {
            self.stream.receive_bytes(stage.bytes(len), limit)?;
            let is_wanted = wanted(&self.stream.socket).then_some(()).ok_or_else(expired);
            // SAFETY: the ranges lie in pinned, writable memory.
            let scatter = |()| unsafe { stage.scatter(ranges.iter().copied()) };
            return Ok((0, is_wanted.and_then(scatter)));
        }
        // SAFETY: the ranges lie in pinned, writable memory of the host, and are only copied into.
        let view =
            |&(at, len): &(Spot, _)| unsafe { slice::from_raw_parts_mut(at.address as _, len) };
        let mut parts: Vec<_> = ranges.iter().map(view).map(IoSliceMut::new).collect();
        let left = self.stream.receive(&mut parts, limit, wanted)?;
        Ok((left, (left == 0).then_some(()).ok_or_else(expired)))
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
                let (gpu, gpu_file) = Exported::of(&memory).map(|it| (it.share, it.file)).unzip();
                let gpu_file = gpu_file.flatten();
                let file = file.or(gpu_file.as_ref().map(AsFd::as_fd));
                self.reply(Ok(Reply::Granted { place, file_offset, gpu }), file)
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
