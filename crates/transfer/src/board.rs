//! The shared words through which a target and one direct peer agree on what may be touched, with no system call.
//!
//! Each granted region has a word: its key above a count of the peer's copies in flight. The peer may raise the count
//! only while the key is there. The target revokes by clearing the key, and keeps the memory until the count is zero.

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::{mem, ptr};

use parking_lot::Mutex;

use crate::Region;
use crate::error::{Result, ensure};
use crate::mapping::{Mapping, SharedFile};
use crate::region::{Key, Pin, stale};
use crate::secret::random;

const PLACES: usize = 1 << 16;
const COUNT_BITS: u32 = 16;
const COUNT: u64 = (1 << COUNT_BITS) - 1;
/// What the kernel sets in a robust futex when its owner dies.
const OWNER_DIED: u32 = 1 << 30;

#[repr(C)]
struct Words {
    /// A random number, first in the board, by which the peer recognises the target's address space.
    mark: AtomicU64,
    pulse: AtomicU32,
    places: [AtomicU64; PLACES],
}

fn words(map: &Mapping) -> &Words {
    // SAFETY: both callers map this many bytes at the start of a page, and any bits are valid atomics.
    unsafe { &*map.as_ptr().cast() }
}

/// The target's side.
pub struct Board {
    file: SharedFile,
    grants: Mutex<Grants>,
}

#[derive(Default)]
struct Grants {
    live: HashMap<Key, (usize, Pin)>,
    /// Revoked, but perhaps still being copied.
    held: Vec<(usize, Pin)>,
    vacant: Vec<usize>,
}

impl Board {
    pub fn new() -> Result<Self> {
        let file = SharedFile::new(size_of::<Words>())?;
        words(&file.map).mark.store(u64::from_ne_bytes(random()), SeqCst);
        Ok(Self { file, grants: Mutex::default() })
    }

    pub fn file(&self) -> BorrowedFd<'_> {
        self.file.descriptor.as_fd()
    }

    pub fn address(&self) -> usize {
        self.file.map.as_ptr() as usize
    }

    /// Gives the region a place. Pinning under the lock means that a revocation either stops this or finds it.
    pub fn grant(&self, region: &Region) -> Result<(usize, Pin)> {
        let (mut grants, key) = (self.grants.lock(), region.info().key);
        if let Some(grant) = grants.live.get(&key) {
            return Ok(grant.clone());
        }
        let pin = region.pin()?;
        let place = grants.vacant.pop().unwrap_or(grants.live.len() + grants.held.len());
        ensure!(place < PLACES, Exhausted, "one link can reach {PLACES} regions directly");
        words(&self.file.map).places[place].store(key << COUNT_BITS, SeqCst);
        grants.live.insert(key, (place, pin.clone()));
        Ok((place, pin))
    }

    /// Bars new copies of one region, or of all.
    pub fn revoke(&self, key: Option<Key>) {
        let grants = &mut *self.grants.lock();
        let revoked = match key {
            Some(key) => grants.live.remove(&key).into_iter().collect(),
            None => mem::take(&mut grants.live).into_values().collect::<Vec<_>>(),
        };
        for (place, pin) in revoked {
            words(&self.file.map).places[place].fetch_and(COUNT, SeqCst);
            grants.held.push((place, pin));
        }
    }

    /// Lets go of the revoked regions that the peer has left, and says whether that was all of them.
    pub fn sweep(&self) -> bool {
        let (Grants { held, vacant, .. }, words) =
            (&mut *self.grants.lock(), words(&self.file.map));
        let left = held.extract_if(.., |(place, _)| words.places[*place].load(SeqCst) == 0);
        vacant.extend(left.map(|(place, _)| place));
        held.is_empty()
    }

    /// Shows the peer that we live for as long as `serve` runs. The pulse is a robust futex that this thread owns, so
    /// the kernel marks it if the process dies, before its memory or its process id can go to another.
    pub fn with_pulse<T>(&self, serve: impl FnOnce() -> T) -> Result<T> {
        /// The kernel's `robust_list_head`, with the futex as its one pending entry.
        #[repr(C)]
        struct List(*const List, isize, *const AtomicU32);
        /// Puts back the C library's list.
        struct Restore<'a>(usize, usize, &'a AtomicU32);
        impl Drop for Restore<'_> {
            fn drop(&mut self) {
                self.2.store(OWNER_DIED, SeqCst);
                // SAFETY: this is the list that the thread had before.
                unsafe { libc::syscall(libc::SYS_set_robust_list, self.0, self.1) };
            }
        }

        let pulse = &words(&self.file.map).pulse;
        let mut list = List(ptr::null(), 0, pulse);
        list.0 = &raw const list;
        let mut restore = Restore(0, 0, pulse);
        // SAFETY: the first call fills two words. The list outlives its registration, which `restore` ends, and this
        // thread takes no other robust lock meanwhile.
        let registered = unsafe {
            libc::syscall(libc::SYS_get_robust_list, 0, &raw mut restore.0, &raw mut restore.1) == 0
                && libc::syscall(libc::SYS_set_robust_list, &raw const list, size_of::<List>()) == 0
        };
        ensure!(registered, Unsupported, "robust futexes are forbidden here");
        pulse.store(rustix::thread::gettid().as_raw_nonzero().get() as u32, SeqCst);
        Ok(serve())
    }
}

/// The peer's side.
pub struct BoardView(Mapping);

/// Leave to copy one region, until it is dropped.
pub struct Visit<'a>(&'a AtomicU64);

impl BoardView {
    pub fn map(file: &OwnedFd) -> Result<Self> {
        Mapping::new(file, 0, size_of::<Words>(), true).map(Self)
    }

    pub fn mark(&self) -> u64 {
        words(&self.0).mark.load(SeqCst)
    }

    pub fn target_lives(&self) -> bool {
        words(&self.0).pulse.load(SeqCst) & OWNER_DIED == 0
    }

    pub fn visit(&self, place: usize, key: Key) -> Result<Visit<'_>> {
        let word = words(&self.0).places.get(place).ok_or_else(|| stale(key))?;
        let enter =
            |word: u64| (word >> COUNT_BITS == key && word & COUNT < COUNT).then(|| word + 1);
        word.fetch_update(SeqCst, SeqCst, enter).map_err(|_| stale(key))?;
        Ok(Visit(word))
    }
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}
