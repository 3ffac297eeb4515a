//! Copies that this process makes by itself: in mapped memory, by CUDA IPC, or by cross-memory attach.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::{Mutex, RwLock};
use seamweld_device::cuda::Card;
use smallvec::SmallVec;

use super::attach::Process;
use super::{Carrier, Direction, Transport, Work};
use crate::batch::{Batch, Piece};
use crate::board::BoardView;
use crate::channel::Channel;
use crate::copy::{Crew, Move, Site, Spot};
use crate::error::{Result, ensure};
use crate::gpu::{Exported, Imports, Window};
use crate::limit::Limit;
use crate::mapping::Mapping;
use crate::region::Key;
use crate::wire::{self, RegionInfo, Reply, Request};

pub struct Direct {
    board: BoardView,
    grants: RwLock<HashMap<Key, Arc<Grant>>>,
    imports: Imports,
    /// The target's process, if the system lets us attach to it.
    process: Option<Process>,
    /// Whether the target is an engine in this process.
    is_ours: bool,
    threads: usize,
    /// The target takes the closing of this channel to mean that our copies are over, so it stays open when broken.
    control: Mutex<Channel>,
    broken: AtomicBool,
}

struct Grant {
    place: usize,
    way: Option<Way>,
}

/// How a region comes to have an address here.
enum Way {
    Host(Mapping),
    Gpu(Arc<Window>),
}

impl Direct {
    /// Gives `None` if the target refuses direct access.
    pub fn attach(mut control: Channel, threads: usize, limit: Limit) -> Result<Option<Self>> {
        let Ok(Reply::Board { address }) = control.call(Request::Attach, limit)? else {
            return Ok(None);
        };
        let board = BoardView::map(&control.stream.file.take().ok_or_else(wire::malformed)?)?;
        let target = control.stream.socket.credentials()?.pid;
        let process = Process::attach(target, address, board.mark());
        Ok(Some(Self {
            board,
            grants: RwLock::default(),
            imports: Imports::default(),
            process,
            is_ours: target as u32 == std::process::id(),
            threads,
            control: control.into(),
            broken: false.into(),
        }))
    }

    fn grant(&self, info: &RegionInfo, limit: Limit) -> Result<Arc<Grant>> {
        if let Some(grant) = self.grants.read().get(&info.key) {
            return Ok(grant.clone());
        }
        let mut control = limit.lock(&self.control)?;
        ensure!(!self.broken.load(Relaxed), PeerLost, "it has stopped answering");
        let reply = control.call(Request::Grant(info.key), limit);
        self.broken.store(reply.is_err(), Relaxed);
        let Reply::Granted { place, file_offset, gpu } = reply?? else {
            return Err(wire::malformed());
        };
        let way = match (gpu, file_offset, control.stream.file.take()) {
            (Some(share), _, file) => {
                Some(Way::Gpu(self.imports.window(Exported { share, file }, self.is_ours)))
            }
            (_, Some(offset), Some(file)) => {
                Some(Way::Host(Mapping::new(&file, offset, info.len, info.writable)?))
            }
            _ => None,
        };
        let (grant, mut grants) = (Arc::new(Grant { place, way }), self.grants.write());
        // The driver will not open an allocation while a freed one at the same address is open.
        if grants.len() == grants.capacity() || info.gpu.is_some() {
            self.forget_revoked(&mut grants);
        }
        grants.insert(info.key, grant.clone());
        Ok(grant)
    }

    /// Whether carrying the batch is sure not to wait for the target or for a GPU.
    pub fn is_ready_for(&self, batch: &Batch) -> bool {
        let grants = self.grants.read();
        let is_ready = |info: &RegionInfo| {
            let grant = grants.get(&info.key).filter(|_| info.gpu.is_none());
            grant.is_some_and(|it| it.way.is_some() || self.process.is_some())
        };
        batch.card().is_none() && batch.remotes.regions.iter().all(|it| is_ready(it.info()))
    }

    fn forget_revoked(&self, grants: &mut HashMap<Key, Arc<Grant>>) {
        grants.retain(|&key, grant| self.board.visit(grant.place, key).is_ok());
    }

    fn check_target(&self) -> Result<()> {
        ensure!(self.board.target_lives(), PeerLost, "it has died or closed its engine");
        Ok(())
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
        let mut visits = SmallVec::<[_; 2]>::new();
        for info in regions() {
            let grant = self.grant(info, limit)?;
            visits.push((self.board.visit(grant.place, info.key)?, grant));
        }
        let grants = || regions().zip(visits.iter().map(|(_, grant)| &**grant));
        let check = &|| limit.check().and_then(|()| self.check_target());
        let crew = Crew { threads: self.threads, check };
        // SAFETY: the batch checked the ranges. `work` pins one side, and `visits` keeps the other there.
        let transport = unsafe {
            match (by_address(work, grants, allowed, &crew)?, &self.process) {
                (None, Some(process))
                    if allowed(Transport::Attach) && regions().all(|it| it.gpu.is_none()) =>
                {
                    process.carry(work, &crew).map(|()| Some(Transport::Attach))?
                }
                (transport, _) => transport,
            }
        };
        // Success means that the target outlived the copy.
        self.check_target().map(|()| transport)
    }

    fn tend(&self) -> bool {
        self.forget_revoked(&mut self.grants.write());
        self.board.target_lives() && !self.broken.load(Relaxed)
    }
}

impl Grant {
    fn window(&self) -> Option<&Window> {
        match self.way.as_ref()? {
            Way::Gpu(window) => Some(window),
            Way::Host(_) => None,
        }
    }

    /// Where its region starts here, for a copy in which `gpu` takes part.
    fn spot(&self, info: &RegionInfo, gpu: Option<&'static Card>) -> Option<Spot> {
        Some(match self.way.as_ref()? {
            Way::Host(mapping) => {
                let site = gpu.map_or(Site::Host, |card| mapping.site_for(card));
                Spot { address: mapping.address, site }
            }
            Way::Gpu(window) => Spot {
                address: window.locate(gpu?, info.address, info.len)?,
                site: Site::Gpu(gpu?),
            },
        })
    }
}

/// Moves the work if all of the peer's memory in it can be given addresses here.
///
/// # Safety
/// The grants must be those of the batch's remote regions, and be in force.
unsafe fn by_address<'a, Grants: Iterator<Item = (&'a RegionInfo, &'a Grant)>>(
    work: &Work,
    grants: impl Fn() -> Grants,
    allowed: &dyn Fn(Transport) -> bool,
    crew: &Crew,
) -> Result<Option<Transport>> {
    let windows = || grants().filter_map(|(_, grant)| grant.window());
    let transport = match windows().all(Window::is_mapped) {
        _ if grants().any(|(_, grant)| grant.way.is_none()) => return Ok(None),
        true if allowed(Transport::Mapped) => Transport::Mapped,
        _ if allowed(Transport::Ipc) && windows().next().is_some() => Transport::Ipc,
        _ => return Ok(None),
    };
    let gpu = work.batch.card().or_else(|| windows().find_map(|window| window.card));
    let theirs: Option<SmallVec<[_; 2]>> = grants().map(|(info, it)| it.spot(info, gpu)).collect();
    let Some(theirs) = theirs else { return Ok(None) };
    let (ours, theirs) = (&work.spots(gpu)[..], &theirs[..]);
    let is_read = work.direction == Direction::Read;
    let as_move = move |piece: &Piece| {
        let (here, there) = (piece.here(ours), theirs[piece.region as usize].plus(piece.offset));
        let (to, from) = if is_read { (here, there) } else { (there, here) };
        Move { to, from, len: piece.len }
    };
    let sites = ours.iter().chain(theirs).map(|spot| spot.site);
    // SAFETY: the caller's promise.
    unsafe { crew.copy(&work.batch.pieces, sites, as_move) }.map(|()| Some(transport))
}
