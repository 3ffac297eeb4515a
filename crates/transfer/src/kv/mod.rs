//! Key-value caches, paged or contiguous, that peers find by key.
//!
//! This layer turns two [`Slice`]s into a [`Batch`], which is then read or written like any other. A producer
//! [offers](Cache::offer) a request's blocks under a lease, and [reclaims](Cache::reclaim) them when the reader has
//! released them or has been lost.

mod layout;

use std::collections::HashSet;
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

pub use layout::{Layout, Slice};
use layout::{Side, for_each_run};
use seamweld_device::cuda::Card;
use serde::{Deserialize, Serialize};

use crate::batch::LONGEST_PIECE;
use crate::copy::{Crew, Move, Spot};
use crate::error::{Result, ensure};
use crate::gpu::{After, Pending};
use crate::limit::Limit;
use crate::region::Pin;
use crate::wire::{self, RegionInfo, Reply, Request};
use crate::{
    Access, Batch, Engine, ErrorKind, Memory, Options, Peer, Region, RemoteRegion, Transport,
};

/// What a key stands for in an engine's catalog.
#[derive(Serialize, Deserialize)]
enum Record {
    Cache {
        layout: Layout,
        tensors: Vec<RegionInfo>,
    },
    /// `first_tensor` tells the cache from a later one of the same name.
    Offer {
        cache: String,
        first_tensor: u64,
        blocks: Vec<usize>,
        tokens: usize,
    },
}

/// A cache in this process.
pub struct Cache {
    engine: Arc<Engine>,
    key: String,
    layout: Layout,
    tensors: Vec<Region>,
}

/// A peer's cache.
#[derive(Clone)]
pub struct RemoteCache {
    layout: Layout,
    tensors: Vec<RemoteRegion>,
}

/// Blocks that a peer holds for us, for as long as their lease lasts.
#[derive(Clone)]
pub struct Offer {
    /// The cache that they are in.
    pub cache: RemoteCache,
    /// The blocks, and the tokens that they hold. Narrow it to pull some layers or heads only.
    pub slice: Slice,
    peer: Peer,
    key: String,
    generation: u64,
}

impl Cache {
    /// Registers `tensors`, layer by layer, and publishes them under `key`.
    pub fn register(
        engine: &Arc<Engine>,
        key: &str,
        layout: Layout,
        tensors: Vec<Memory>,
        access: Access,
    ) -> Result<Self> {
        check_tensors(&layout, tensors.iter().map(Memory::len))?;
        let number = |memory: &Memory| memory.card().map(|card| card.number);
        let is_together = tensors.iter().all(|it| number(it) == number(&tensors[0]));
        ensure!(is_together, Invalid, "a cache's tensors must all be on one device");
        let mut cache =
            Self { engine: engine.clone(), key: key.into(), layout, tensors: Vec::new() };
        let register =
            |memory| engine.register("", memory, access).map(|it| cache.tensors.push(it));
        let published = tensors.into_iter().try_for_each(register).and_then(|()| {
            let tensors = cache.tensors.iter().map(Region::info).cloned().collect();
            cache.publish(key, &Record::Cache { layout: cache.layout.clone(), tensors }, None)
        });
        match published {
            Ok(()) => Ok(cache),
            Err(error) => engine.deregister_all(&cache.tensors, None).and(Err(error)),
        }
    }

    /// Withdraws the cache and its offers, and deregisters its memory as [`Engine::deregister`] does.
    pub fn deregister(&self, timeout: Option<Duration>) -> Result<()> {
        self.engine.shared.catalog.remove(|value, _| self.owns(value));
        self.engine.deregister_all(&self.tensors, timeout)
    }

    /// The shape of its tensors.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The GPU that it is on.
    pub fn card(&self) -> Option<&'static Card> {
        self.tensors[0].card()
    }

    /// The batch that joins part of this cache to part of a peer's. Read it to pull, or write it to push.
    pub fn batch(&self, ours: &Slice, remote: &RemoteCache, theirs: &Slice) -> Result<Batch> {
        let theirs = Side { layout: &remote.layout, tensors: remote.tensors.len(), slice: theirs };
        let mut batch = Batch::new();
        for_each_run(&self.side(ours), &theirs, |here, there, len| {
            batch.push((&self.tensors[here.0], here.1), (&remote.tensors[there.0], there.1), len)
        })?;
        Ok(batch)
    }

    /// Reads an offer into `ours` and releases it. Success means that the lease held until the last byte was read.
    pub fn pull(&self, ours: &Slice, offer: &Offer, options: Options) -> Result<Transport> {
        let deadline = self.engine.shared.deadline(options);
        let batch = self.batch(ours, &offer.cache, &offer.slice)?;
        self.side(ours).check_destination(&offer.slice)?;
        let transport = offer.peer.read(&batch, options)?;
        offer.release(options.until(deadline)).map(|()| transport)
    }

    /// Copies part of a cache in this process, which may be this one, into `ours`. Either may be on the host or a GPU,
    /// so this also swaps blocks out and in. `options.after` is of the source's GPU, or else of ours.
    pub fn copy_from(
        &self,
        ours: &Slice,
        source: &Cache,
        theirs: &Slice,
        options: Options,
    ) -> Result<()> {
        if ptr::eq(self, source) {
            let read: HashSet<_> = theirs.blocks.iter().collect();
            let shared = ours.blocks.iter().find(|block| read.contains(block));
            ensure!(shared.is_none(), Invalid, "a block is both a source and a destination");
        }
        self.side(ours).check_destination(theirs)?;
        let pin = |cache: &Cache| cache.tensors.iter().map(Region::pin).collect::<Result<Vec<_>>>();
        let (into, from) = (pin(self)?, pin(source)?);
        ensure!(
            into.iter().all(|it| it.is_writable()),
            Denied,
            "cache '{}' is read-only",
            self.key
        );
        let gpu = source.card().or(self.card());
        let spots = |pins: &[Pin]| pins.iter().map(|it| it.spot(gpu)).collect::<Vec<Spot>>();
        let (into, from, mut moves) = (spots(&into), spots(&from), Vec::new());
        for_each_run(&self.side(ours), &source.side(theirs), |here, there, len| {
            let (to, from) = (into[here.0].plus(here.1), from[there.0].plus(there.1));
            moves.extend((0..len).step_by(LONGEST_PIECE).map(|done| Move {
                to: to.plus(done),
                from: from.plus(done),
                len: LONGEST_PIECE.min(len - done),
            }));
            Ok(())
        })?;
        self.once_ready(gpu, options, |limit| {
            let second = self.card().filter(|card| gpu.is_some_and(|it| it.number != card.number));
            Pending::mark(second, After::default())?.wait(limit)?;
            let crew =
                Crew { threads: self.engine.shared.config.threads, check: &|| limit.check() };
            // SAFETY: runs lie within their layout's extent, which every pinned tensor was found to have.
            unsafe { crew.copy(&moves, into.iter().chain(&from).map(|it| it.site), |it| *it) }
        })
    }

    /// Lets a peer find the first `tokens` tokens of `blocks` under `key`, for a term of `lease` that it may renew.
    /// On a GPU, this first waits for the work that fills them.
    pub fn offer(
        &self,
        key: &str,
        blocks: Vec<usize>,
        tokens: usize,
        lease: Duration,
        options: Options,
    ) -> Result<()> {
        self.layout.check_blocks(&blocks, &(0..tokens))?;
        self.once_ready(self.card(), options, |_| Ok(()))?;
        let first_tensor = self.tensors[0].pin().map(|_| self.tensors[0].info().key)?;
        let record = Record::Offer { cache: self.key.clone(), first_tensor, blocks, tokens };
        self.publish(key, &record, Some(lease))
    }

    /// The keys and blocks of the offers that have been released or have run out. Each is returned once.
    pub fn reclaim(&self) -> Vec<(String, Vec<usize>)> {
        let ended = self.engine.shared.catalog.remove(|value, ended| ended && self.owns(value));
        let blocks = |(key, value): (String, Vec<u8>)| match wire::decode(&value) {
            Ok(Record::Offer { blocks, .. }) => Some((key, blocks)),
            _ => None,
        };
        ended.into_iter().filter_map(blocks).collect()
    }

    /// Runs `operation` once the work on `card` that `options` names has ended.
    fn once_ready(
        &self,
        card: Option<&'static Card>,
        options: Options,
        operation: impl FnOnce(Limit) -> Result<()>,
    ) -> Result<()> {
        let shared = &self.engine.shared;
        shared.within(shared.deadline(options), options, |limit| {
            Pending::mark(card, options.after)?.wait(limit).and_then(|()| operation(limit))
        })
    }

    fn owns(&self, record: &[u8]) -> bool {
        wire::decode(record).is_ok_and(|record| match record {
            Record::Cache { tensors, .. } => tensors[0].key == self.tensors[0].info().key,
            Record::Offer { first_tensor, .. } => first_tensor == self.tensors[0].info().key,
        })
    }

    fn publish(&self, key: &str, record: &Record, lease: Option<Duration>) -> Result<()> {
        self.engine.shared.catalog.publish(key, wire::append(Vec::new(), record), lease)
    }

    fn side<'a>(&'a self, slice: &'a Slice) -> Side<'a> {
        Side { layout: &self.layout, tensors: self.tensors.len(), slice }
    }
}

impl RemoteCache {
    /// The cache that `peer` has registered under `key`.
    pub fn find(peer: &Peer, key: &str, options: Options) -> Result<Self> {
        let (_, Record::Cache { layout, tensors }) = fetch(peer, key, options)? else {
            return Err(
                ErrorKind::Invalid.because(format_args!("'{key}' is an offer, not a cache"))
            );
        };
        check_tensors(&layout, tensors.iter().map(|tensor| tensor.len))?;
        Ok(Self { layout, tensors: tensors.into_iter().map(|info| peer.handle(info)).collect() })
    }

    /// The shape of its tensors.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }
}

impl Offer {
    /// What `peer` offers under `key`.
    pub fn find(peer: &Peer, key: &str, options: Options) -> Result<Self> {
        let deadline = peer.0.shared.deadline(options);
        let (generation, record) = fetch(peer, key, options)?;
        let Record::Offer { cache, first_tensor, blocks, tokens } = record else {
            return Err(
                ErrorKind::Invalid.because(format_args!("'{key}' is a cache, not an offer"))
            );
        };
        let cache = RemoteCache::find(peer, &cache, options.until(deadline))?;
        ensure!(cache.tensors[0].info.key == first_tensor, Stale, "the cache of '{key}' is gone");
        let slice = Slice { tokens: Some(0..tokens), ..blocks.into() };
        Ok(Self { cache, slice, peer: peer.clone(), key: key.into(), generation })
    }

    /// Starts the lease's term afresh. Fails as stale if it has run out, in which case what was read may be wrong.
    pub fn renew(&self, options: Options) -> Result<()> {
        let (name, generation) = (self.key.clone(), self.generation);
        self.peer.call(Request::Renew { name, generation }, options).map(drop)
    }

    /// Gives the blocks back. Fails as [`renew`](Self::renew) does.
    pub fn release(&self, options: Options) -> Result<()> {
        let (name, generation) = (self.key.clone(), self.generation);
        self.peer.call(Request::Release { name, generation }, options).map(drop)
    }
}

fn fetch(peer: &Peer, key: &str, options: Options) -> Result<(u64, Record)> {
    wire::check_name(key)?;
    match peer.call(Request::Fetch(key.into()), options)? {
        Reply::Record { generation, value } => Ok((generation, wire::decode(&value)?)),
        _ => Err(wire::malformed()),
    }
}

fn check_tensors(layout: &Layout, sizes: impl ExactSizeIterator<Item = usize>) -> Result<()> {
    let (extent, count, each) = (layout.extent()?, sizes.len(), layout.tensors_per_layer);
    ensure!(count > 0 && count % each == 0, Invalid, "{count} tensors are not layers of {each}");
    for (index, size) in sizes.enumerate() {
        ensure!(size >= extent, Invalid, "tensor {index} has {size} bytes, and needs {extent}");
    }
    Ok(())
}
