//! Lists of what to move. Every range is checked as it is added, so a bad batch moves no byte.

#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::ops::Range;

use crate::error::{Result, ensure};
use crate::memory::check_range;
use crate::wire::{MAX_RANGES, RegionInfo};
use crate::{ErrorKind, Region, RemoteRegion};

/// Longer ranges are cut to this size: the unit in which work is shared among threads, and stopped.
pub(crate) const LONGEST_PIECE: usize = 256 << 10;
/// Bounds a batch's own memory to 2 GiB.
const MAX_PIECES: usize = 1 << 26;

/// Pairs of equally long ranges, one here and one at a peer, to be read or written together in any order.
///
/// Ranges that continue each other on both sides are merged. A batch can be used any number of times.
#[derive(Clone, Default)]
pub struct Batch {
    pub(crate) locals: Table<Region>,
    pub(crate) remotes: Table<RemoteRegion>,
    pub(crate) pieces: Vec<Piece>,
    bytes: usize,
    ranges: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct Piece {
    /// The address here.
    pub local: usize,
    /// The position in the batch's remote regions, and the offset in that one.
    pub region: usize,
    pub offset: usize,
    pub len: usize,
}

impl Batch {
    /// A batch with nothing in it.
    pub fn new() -> Self {
        Self::default()
    }

    /// The bytes that it moves.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// How many pairs have been added.
    pub fn ranges(&self) -> usize {
        self.ranges
    }

    /// Adds `len` bytes at an offset in each region.
    pub fn push(
        &mut self,
        (local, local_offset): (&Region, usize),
        (remote, offset): (&RemoteRegion, usize),
        len: usize,
    ) -> Result<()> {
        for (side, info, offset) in
            [("local", local.info(), local_offset), ("remote", remote.info(), offset)]
        {
            check_range(offset, len, info.len).map_err(|error| {
                error.about(format_args!("range {}, {side} {info}", self.ranges))
            })?;
        }
        ensure!(self.pieces.len() < MAX_PIECES, Exhausted, "a batch holds {MAX_PIECES} ranges");
        self.locals.position((0, local.identity() as u64), local);
        let region = self.remotes.position((remote.incarnation, remote.info.key), remote);
        let mut rest = Piece { local: local.info().address + local_offset, region, offset, len };
        if let Some(last) = self.pieces.last_mut()
            && (last.local + last.len, last.region, last.offset + last.len)
                == (rest.local, region, offset)
        {
            last.len += rest.split_off_front(LONGEST_PIECE - last.len).len;
        }
        while rest.len > 0 {
            self.pieces.push(rest.split_off_front(LONGEST_PIECE));
        }
        self.bytes += len;
        self.ranges += 1;
        Ok(())
    }

    /// Adds blocks of two prepared lists, by pairs of a local and a remote index.
    pub fn push_blocks(
        &mut self,
        local: &Blocks<Region>,
        remote: &Blocks<RemoteRegion>,
        pairs: impl IntoIterator<Item = (usize, usize)>,
    ) -> Result<()> {
        let pairs = pairs.into_iter();
        self.pieces.reserve(pairs.size_hint().0.min(MAX_PIECES));
        for (ours, theirs) in pairs {
            let ((here, len), (there, other)) = (local.get(ours)?, remote.get(theirs)?);
            ensure!(
                len == other,
                Invalid,
                "local block {ours} has {len} bytes, but remote block {theirs} has {other}"
            );
            self.push(here, there, len)?;
        }
        Ok(())
    }

    /// Keeps what `fill` adds only if it succeeds.
    pub fn all_or_nothing(&mut self, fill: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let (count, last) = (self.pieces.len().saturating_sub(1), self.pieces.last().copied());
        let (locals, remotes) = (self.locals.regions.len(), self.remotes.regions.len());
        let totals = (self.bytes, self.ranges);
        fill(self).inspect_err(|_| {
            self.pieces.truncate(count);
            self.pieces.extend(last);
            self.locals.truncate(locals);
            self.remotes.truncate(remotes);
            (self.bytes, self.ranges) = totals;
        })
    }

    /// Divides the pieces into runs of up to `bytes` bytes, each short enough for one system call.
    pub(crate) fn tiles(&self, bytes: usize) -> Vec<Range<usize>> {
        let (mut tiles, mut start, mut filled) = (Vec::new(), 0, 0);
        for (index, piece) in self.pieces.iter().enumerate() {
            if filled + piece.len > bytes || index - start == MAX_RANGES {
                tiles.push(start..index);
                (start, filled) = (index, 0);
            }
            filled += piece.len;
        }
        tiles.extend((filled > 0).then_some(start..self.pieces.len()));
        tiles
    }
}

impl Piece {
    fn split_off_front(&mut self, most: usize) -> Self {
        let (front, len) = (*self, self.len.min(most));
        (self.local, self.offset, self.len) = (self.local + len, self.offset + len, self.len - len);
        Self { len, ..front }
    }
}

/// The distinct regions of one side. Most ranges name the same one as the range before, which costs no look-up.
#[derive(Clone)]
pub(crate) struct Table<R> {
    pub regions: Vec<R>,
    last: Option<((u64, u64), usize)>,
    earlier: HashMap<(u64, u64), usize>,
}

impl<R> Default for Table<R> {
    fn default() -> Self {
        Self { regions: Vec::new(), last: None, earlier: HashMap::new() }
    }
}

impl<R: Clone> Table<R> {
    fn truncate(&mut self, len: usize) {
        self.regions.truncate(len);
        self.earlier.retain(|_, position| *position < len);
        self.last.take_if(|(_, position)| *position >= len);
    }

    fn position(&mut self, identity: (u64, u64), region: &R) -> usize {
        if let Some((last, position)) = self.last {
            if last == identity {
                return position;
            }
            self.earlier.insert(last, position);
        }
        let position = self.earlier.get(&identity).copied().unwrap_or_else(|| {
            self.regions.push(region.clone());
            self.regions.len() - 1
        });
        self.last = Some((identity, position));
        position
    }
}

/// Equal blocks at equal distances in a region.
#[derive(Clone, Copy, Debug)]
pub struct Strided {
    /// Where the first starts.
    pub offset: usize,
    /// The bytes in each.
    pub len: usize,
    /// From the start of one to the start of the next.
    pub stride: usize,
    /// How many there are.
    pub count: usize,
}

/// A prepared list of blocks in local or remote regions, numbered from zero in the order in which they were added.
#[derive(Clone)]
pub struct Blocks<R> {
    /// Each with the number of its first block.
    runs: Vec<(usize, R, Strided)>,
    len: usize,
}

impl<R> Default for Blocks<R> {
    fn default() -> Self {
        Self { runs: Vec::new(), len: 0 }
    }
}

impl<R: AsRef<RegionInfo> + Clone> Blocks<R> {
    /// Adds blocks to the end of the list.
    pub fn push(&mut self, region: &R, blocks: Strided) -> Result<()> {
        let (info, Some(steps)) = (region.as_ref(), blocks.count.checked_sub(1)) else {
            return Ok(());
        };
        let last = steps.saturating_mul(blocks.stride).saturating_add(blocks.offset);
        let number = self.len.saturating_add(steps);
        check_range(last, blocks.len, info.len)
            .map_err(|error| error.about(format_args!("block {number}, {info}")))?;
        ensure!(number < usize::MAX, OutOfRange, "the list has too many blocks");
        self.runs.push((self.len, region.clone(), blocks));
        self.len = number + 1;
        Ok(())
    }

    /// How many blocks it has.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// A block's place and length.
    fn get(&self, index: usize) -> Result<((&R, usize), usize)> {
        if index >= self.len {
            let (index, len) = (index as isize, self.len);
            return Err(
                ErrorKind::OutOfRange.because(format_args!("a list of {len} has no block {index}"))
            );
        }
        // Runs are usually equally long, which saves the search.
        let holds = |&run: &usize| {
            self.runs.get(run).is_some_and(|(first, _, it)| index.wrapping_sub(*first) < it.count)
        };
        let run = Some(index / self.runs[0].2.count).filter(holds);
        let run = run.unwrap_or_else(|| self.runs.partition_point(|run| run.0 <= index) - 1);
        let (first, region, blocks) = &self.runs[run];
        Ok(((region, blocks.offset + (index - first) * blocks.stride), blocks.len))
    }
}

impl AsRef<RegionInfo> for Region {
    fn as_ref(&self) -> &RegionInfo {
        self.info()
    }
}

impl AsRef<RegionInfo> for RemoteRegion {
    fn as_ref(&self) -> &RegionInfo {
        self.info()
    }
}
