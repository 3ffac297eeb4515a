//! Copies between addresses of this process, on the host or on GPUs.

use std::ops::{ControlFlow, Range};
use std::ptr;
use std::sync::OnceLock;

use seamweld_device::Pool;
use seamweld_device::cuda::Card;

use crate::batch::LONGEST_PIECE;
use crate::error::Result;
use crate::gpu::{self, Stage};
use crate::wire::{MAX_PAYLOAD, MAX_RANGES};

/// Waking another thread costs about as much as copying this much.
const BYTES_FOR_A_THREAD: usize = 512 << 10;

/// Who can address some memory.
#[derive(Clone, Copy)]
pub enum Site {
    /// The host alone, for all that is known.
    Host,
    /// The host and every GPU.
    Pinned,
    /// This GPU.
    Gpu(&'static Card),
}

#[derive(Clone, Copy)]
pub struct Spot {
    pub address: usize,
    pub site: Site,
}

/// One copy, of up to [`LONGEST_PIECE`] bytes.
#[derive(Clone, Copy)]
pub struct Move {
    pub to: Spot,
    pub from: Spot,
    pub len: usize,
}

impl Site {
    pub fn card(self) -> Option<&'static Card> {
        match self {
            Self::Gpu(card) => Some(card),
            _ => None,
        }
    }
}

impl Spot {
    #[inline]
    pub fn plus(self, offset: usize) -> Self {
        Self { address: self.address + offset, ..self }
    }
}

impl Move {
    pub fn card(&self) -> Option<&'static Card> {
        self.to.site.card().or(self.from.site.card())
    }

    /// # Safety
    /// Both sides must be valid memory of the host.
    #[inline]
    pub unsafe fn make_on_host(&self) {
        // SAFETY: the caller's promise.
        unsafe { ptr::copy(self.from.address as *const u8, self.to.address as *mut u8, self.len) };
    }
}

/// How a list of copies is shared among threads, and stopped.
pub struct Crew<'a> {
    pub threads: usize,
    /// Asked between tiles whether to go on.
    pub check: &'a (dyn Fn() -> Result<()> + Sync),
}

impl Crew<'_> {
    /// Makes the move of each item: by the host's threads, by one kernel, or through pinned buffers where no single
    /// processor reaches all of `sites`.
    ///
    /// # Safety
    /// Both sides of each move must be valid, and lie in one of `sites`.
    pub unsafe fn copy<T: Sync>(
        &self,
        items: &[T],
        sites: impl Iterator<Item = Site> + Clone,
        as_move: impl Fn(&T) -> Move + Sync + Copy,
    ) -> Result<()> {
        let len = |item: &T| as_move(item).len;
        let Some(card) = sites.clone().find_map(Site::card) else {
            return self.spread(items, len, LONGEST_PIECE, |tile| {
                // SAFETY: the caller's promise.
                tile.iter().for_each(|item| unsafe { as_move(item).make_on_host() });
                Ok(())
            });
        };
        let reaches = |site| match site {
            Site::Gpu(other) => other.number == card.number,
            site => matches!(site, Site::Pinned),
        };
        if sites.into_iter().all(reaches) {
            // SAFETY: the caller's promise, and the card reaches every side.
            return unsafe { gpu::run(card, items, as_move, self.check) };
        }
        self.spread(items, len, MAX_PAYLOAD, |tile| {
            let (mut stage, moves) = (Stage::new(card)?, tile.iter().map(&as_move));
            // SAFETY: the caller's promise.
            unsafe {
                stage.gather(moves.clone().map(|it| (it.from, it.len)))?;
                stage.scatter(moves.map(|it| (it.to, it.len)))
            }
        })
    }

    /// Runs `copy` on tiles of up to `tile_bytes`, on several threads if that pays.
    pub fn spread<T: Sync>(
        &self,
        items: &[T],
        len: impl Fn(&T) -> usize,
        tile_bytes: usize,
        copy: impl Fn(&[T]) -> Result<()> + Sync,
    ) -> Result<()> {
        if items.len() == 1 {
            return copy(items);
        }
        let (mut bytes, failure) = (0, OnceLock::new());
        let tiles = tiles(items.iter().map(len).inspect(|len| bytes += len), tile_bytes);
        Pool::global().run(self.threads.min(bytes / BYTES_FOR_A_THREAD), tiles.len(), |tile, _| {
            match (self.check)().and_then(|()| copy(&items[tiles[tile].clone()])) {
                Ok(()) => ControlFlow::Continue(()),
                Err(error) => ControlFlow::Break(_ = failure.set(error)),
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }
}

/// Divides ranges of these lengths into runs of up to `bytes` bytes, each short enough for one system call.
pub fn tiles(lengths: impl Iterator<Item = usize>, bytes: usize) -> Vec<Range<usize>> {
    let (mut tiles, mut tile, mut filled) = (Vec::new(), 0..0, 0);
    for len in lengths {
        if filled + len > bytes || tile.len() == MAX_RANGES {
            tiles.push(tile.clone());
            (tile.start, filled) = (tile.end, 0);
        }
        (tile.end, filled) = (tile.end + 1, filled + len);
    }
    tiles.extend((filled > 0).then_some(tile));
    tiles
}
