//! Copies that this process makes by itself, in mapped memory or by cross-memory attach.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::{io, ptr};

use parking_lot::{Mutex, RwLock};
use seamweld_device::Pool;

use super::{Carrier, Direction, Transport, Work};
use crate::batch::{Batch, LONGEST_PIECE, Piece};
use crate::board::BoardView;
use crate::channel::Channel;
use crate::error::{Result, ensure};
use crate::limit::Limit;
use crate::mapping::Mapping;
use crate::region::Key;
use crate::wire::{self, RegionInfo, Reply, Request};

/// Waking another thread costs about as much as copying this much.
const BYTES_FOR_A_THREAD: usize = 512 << 10;

pub struct Direct {
    board: BoardView,
    grants: RwLock<HashMap<Key, Arc<Grant>>>,
    /// The target's process, if the system lets us attach to it.
    process: Option<libc::pid_t>,
    threads: usize,
    /// The target takes the closing of this channel to mean that our copies are over, so it stays open when broken.
    control: Mutex<Channel>,
    broken: AtomicBool,
}

struct Grant {
    place: usize,
    mapping: Option<Mapping>,
}

impl Direct {
    /// Gives `None` if the target refuses direct access.
    pub fn attach(mut control: Channel, threads: usize, limit: Limit) -> Result<Option<Self>> {
        let Ok(Reply::Board { address }) = control.call(Request::Attach, limit)? else {
            return Ok(None);
        };
        let board = BoardView::map(&control.stream.file.take().ok_or_else(wire::malformed)?)?;
        let process = Some(control.stream.socket.credentials()?.pid).filter(|&process| {
            let mut mark = 0_u64;
            let probe = Piece { local: &raw mut mark as usize, region: 0, offset: 0, len: 8 };
            // SAFETY: the piece is `mark`.
            unsafe { attach_copy(process, &[probe], &[address], Direction::Read) }.is_ok()
                && mark == board.mark()
        });
        let (grants, control, broken) = (RwLock::default(), control.into(), false.into());
        Ok(Some(Self { board, grants, process, threads, control, broken }))
    }

    fn grant(&self, info: &RegionInfo, limit: Limit) -> Result<Arc<Grant>> {
        if let Some(grant) = self.grants.read().get(&info.key) {
            return Ok(grant.clone());
        }
        let mut control = limit.lock(&self.control)?;
        ensure!(!self.broken.load(Relaxed), PeerLost, "it has stopped answering");
        let reply = control.call(Request::Grant(info.key), limit);
        self.broken.store(reply.is_err(), Relaxed);
        let Reply::Granted { place, file_offset } = reply?? else {
            return Err(wire::malformed());
        };
        let mapping = file_offset.zip(control.stream.file.take());
        let mapping =
            mapping.map(|(offset, file)| Mapping::new(&file, offset, info.len, info.writable));
        let grant = Arc::new(Grant { place, mapping: mapping.transpose()? });
        let mut grants = self.grants.write();
        if grants.len() == grants.capacity() {
            self.forget_revoked(&mut grants);
        }
        grants.insert(info.key, grant.clone());
        Ok(grant)
    }

    /// Whether carrying the batch is sure not to wait for the target.
    pub fn is_ready_for(&self, batch: &Batch) -> bool {
        let grants = self.grants.read();
        batch.remotes.regions.iter().all(|region| {
            grants
                .get(&region.info.key)
                .is_some_and(|it| it.mapping.is_some() || self.process.is_some())
        })
    }

    fn forget_revoked(&self, grants: &mut HashMap<Key, Arc<Grant>>) {
        grants.retain(|&key, grant| self.board.visit(grant.place, key).is_ok());
    }

    fn check_target(&self) -> Result<()> {
        ensure!(self.board.target_lives(), PeerLost, "it has died or closed its engine");
        Ok(())
    }

    /// Runs `copy` on all of the batch, on several threads if that pays. Success means that the target outlived it.
    fn spread(
        &self,
        work: &Work,
        limit: Limit,
        copy: impl Fn(&[Piece]) -> Result<()> + Sync,
    ) -> Result<()> {
        let batch = work.batch;
        if batch.pieces.len() == 1 {
            return copy(&batch.pieces).and_then(|()| self.check_target());
        }
        let (tiles, failure) = (batch.tiles(LONGEST_PIECE), OnceLock::new());
        let threads = self.threads.min(batch.bytes() / BYTES_FOR_A_THREAD);
        Pool::global().run(threads, tiles.len(), |tile, _| {
            let pieces = &batch.pieces[tiles[tile].clone()];
            match limit.check().and_then(|()| self.check_target()).and_then(|()| copy(pieces)) {
                Ok(()) => ControlFlow::Continue(()),
                Err(error) => ControlFlow::Break(_ = failure.set(error)),
            }
        });
        failure.into_inner().map_or_else(|| self.check_target(), Err)
    }
}

impl Carrier for Direct {
    fn carry(
        &self,
        work: &Work,
        allowed: &dyn Fn(Transport) -> bool,
        limit: Limit,
    ) -> Result<Option<Transport>> {
        self.check_target()?;
        let regions = || work.batch.remotes.regions.iter().map(|region| region.info());
        let enter = |info: &RegionInfo| {
            let grant = self.grant(info, limit)?;
            Ok((self.board.visit(grant.place, info.key)?, grant))
        };
        let visits: Vec<_> = regions().map(enter).collect::<Result<_>>()?;
        let mapped =
            visits.iter().map(|(_, grant)| Some(grant.mapping.as_ref()?.as_ptr() as usize));
        if allowed(Transport::Mapped)
            && let Some(bases) = mapped.collect::<Option<Vec<_>>>()
        {
            self.spread(work, limit, |pieces| {
                // SAFETY: the batch checked the ranges. `work` pins one side, and `visits` keeps the other mapped.
                unsafe { mapped_copy(pieces, &bases, work.direction) };
                Ok(())
            })?;
            return Ok(Some(Transport::Mapped));
        }
        let Some(process) = self.process.filter(|_| allowed(Transport::Attach)) else {
            return Ok(None);
        };
        let bases: Vec<_> = regions().map(|info| info.address).collect();
        // SAFETY: the batch checked the ranges, and `work` pins our side.
        let copy =
            |pieces: &[Piece]| unsafe { attach_copy(process, pieces, &bases, work.direction) };
        self.spread(work, limit, copy)?;
        Ok(Some(Transport::Attach))
    }

    fn tend(&self) -> bool {
        self.forget_revoked(&mut self.grants.write());
        self.board.target_lives() && !self.broken.load(Relaxed)
    }
}

/// # Safety
/// Both sides of each piece must be valid here, its remote one counted from its region's entry in `bases`.
unsafe fn mapped_copy(pieces: &[Piece], bases: &[usize], direction: Direction) {
    for piece in pieces {
        let (local, remote) = (piece.local, bases[piece.region] + piece.offset);
        let (from, to) =
            if direction == Direction::Read { (remote, local) } else { (local, remote) };
        // SAFETY: the caller's promise.
        unsafe { ptr::copy(from as *const u8, to as *mut u8, piece.len) };
    }
}

/// # Safety
/// The local side of each piece must be valid. The kernel checks the other.
unsafe fn attach_copy(
    process: libc::pid_t,
    pieces: &[Piece],
    bases: &[usize],
    direction: Direction,
) -> Result<()> {
    let mut ranges = Vec::with_capacity(2 * pieces.len());
    let range = |start: usize, iov_len| libc::iovec { iov_base: start as _, iov_len };
    ranges.extend(pieces.iter().map(|it| range(it.local, it.len)));
    ranges.extend(pieces.iter().map(|it| range(bases[it.region].wrapping_add(it.offset), it.len)));
    let (local, remote) = ranges.split_at(pieces.len());
    let call = match direction {
        Direction::Read => libc::process_vm_readv,
        Direction::Write => libc::process_vm_writev,
    };
    let count = pieces.len() as _;
    // SAFETY: the caller's promise, and each list has `count` entries.
    let copied = unsafe { call(process, local.as_ptr(), count, remote.as_ptr(), count, 0) };
    match usize::try_from(copied) {
        Ok(copied) if copied == pieces.iter().map(|piece| piece.len).sum() => Ok(()),
        Ok(_) => Err(rustix::io::Errno::FAULT.into()),
        Err(_) => Err(io::Error::last_os_error().into()),
    }
}
