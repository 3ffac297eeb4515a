//! Registered memory, ours and a peer's.
//!
//! A key is a generation: an engine never gives the same one twice. Whoever touches a region's bytes holds a [`Pin`],
//! and the memory's owner is let go only with the last of them.

use std::collections::{BTreeMap, HashMap};
use std::ops::Deref;
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use seamweld_device::cuda::Card;

use crate::error::{Result, ensure};
use crate::ucx::{Context, Registration};
use crate::wire::{self, RegionInfo};
use crate::{ErrorKind, Memory};

pub(crate) type Key = u64;
pub(crate) type Pin = Arc<Registered>;

/// A region's memory. NICs lose their way to it before its owner is let go.
pub(crate) struct Registered {
    on_fabrics: Mutex<Vec<Arc<Registration>>>,
    memory: Memory,
    access: Access,
}

impl Registered {
    /// Its registration with `context`, which is made on first use.
    pub fn on_fabric(&self, context: &Arc<Context>) -> Result<Arc<Registration>> {
        let mut known = self.on_fabrics.lock();
        if let Some(found) = known.iter().find(|it| Arc::ptr_eq(&it.context, context)) {
            return Ok(found.clone());
        }
        let registration = context.register(&self.memory, self.access == Access::ReadWrite)?;
        Ok(known.push_mut(Arc::new(registration)).clone())
    }
}

impl Deref for Registered {
    type Target = Memory;

    fn deref(&self) -> &Memory {
        &self.memory
    }
}

/// What peers may do to a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// They may read it.
    ReadOnly,
    /// They may read and write it.
    ReadWrite,
}

/// A handle to memory registered with an engine. Dropping it does not deregister the memory.
#[derive(Clone)]
pub struct Region(Arc<Entry>);

struct Entry {
    info: RegionInfo,
    card: Option<&'static Card>,
    /// `None` once it is deregistered.
    memory: Mutex<Option<Pin>>,
}

impl Region {
    /// Its name, size and access.
    pub fn info(&self) -> &RegionInfo {
        &self.0.info
    }

    /// The GPU that it is on.
    pub fn card(&self) -> Option<&'static Card> {
        self.0.card
    }

    pub(crate) fn pin(&self) -> Result<Pin> {
        let stale = || ErrorKind::Stale.because(format_args!("{} is deregistered", self.info()));
        self.0.memory.lock().clone().ok_or_else(stale)
    }

    pub(crate) fn is_revoked(&self) -> bool {
        self.0.memory.lock().is_none()
    }

    /// Tells regions apart, even those of different engines.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0) as usize
    }
}

/// A handle to one registration of one incarnation of a peer.
#[derive(Clone, Debug)]
pub struct RemoteRegion {
    pub(crate) incarnation: u64,
    pub(crate) info: Arc<RegionInfo>,
}

impl RemoteRegion {
    /// Its name, size and access.
    pub fn info(&self) -> &RegionInfo {
        &self.info
    }
}

/// An engine's regions.
#[derive(Default)]
pub(crate) struct Registry(RwLock<Tables>);

#[derive(Default)]
struct Tables {
    by_key: BTreeMap<Key, Region>,
    by_name: HashMap<String, Key>,
    last_key: Key,
}

impl Registry {
    pub fn insert(&self, name: &str, memory: Memory, access: Access) -> Result<Region> {
        wire::check_name(name)?;
        let writable = access == Access::ReadWrite;
        ensure!(memory.is_writable() || !writable, Invalid, "peers cannot write read-only memory");
        let mut tables = self.0.write();
        ensure!(!tables.by_name.contains_key(name), Invalid, "a region is already named '{name}'");
        tables.last_key += 1;
        let (key, address, len) = (tables.last_key, memory.as_ptr() as usize, memory.len());
        let (card, gpu) = (memory.card(), memory.card().map(|card| card.number));
        let info = RegionInfo { key, name: name.into(), address, len, writable, gpu };
        let pin = Arc::new(Registered { on_fabrics: Mutex::default(), memory, access });
        let region = Region(Arc::new(Entry { info, card, memory: Some(pin).into() }));
        tables.by_key.insert(key, region.clone());
        if !name.is_empty() {
            tables.by_name.insert(name.into(), key);
        }
        Ok(region)
    }

    /// Stops new pins, and returns the registry's own. Gives `None` if that has been done before.
    pub fn remove(&self, region: &Region) -> Result<Option<Pin>> {
        let (mut tables, info) = (self.0.write(), region.info());
        if region.is_revoked() {
            return Ok(None);
        }
        let ours = tables.by_key.get(&info.key).map(Region::identity) == Some(region.identity());
        ensure!(ours, Invalid, "{info} belongs to another engine");
        tables.by_key.remove(&info.key);
        tables.by_name.remove(&info.name);
        Ok(region.0.memory.lock().take())
    }

    pub fn get(&self, key: Key) -> Result<Region> {
        self.0.read().by_key.get(&key).cloned().ok_or_else(|| stale(key))
    }

    pub fn named(&self, name: &str) -> Result<Region> {
        let tables = self.0.read();
        let missing = || ErrorKind::NotFound.because(format_args!("no region is named '{name}'"));
        tables.by_name.get(name).map(|key| tables.by_key[key].clone()).ok_or_else(missing)
    }

    /// Up to `count` regions, oldest first, starting at key `first`.
    pub fn list(&self, first: Key, count: usize) -> Vec<Region> {
        self.0.read().by_key.range(first..).take(count).map(|(_, region)| region.clone()).collect()
    }
}

pub(crate) fn stale(key: Key) -> crate::Error {
    ErrorKind::Stale.because(format_args!("region {key} is deregistered"))
}
