//! Lists of what to move. Every range is checked as it is added, so a bad batch moves no byte.

#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::mem;

use seamweld_device::cuda::Card;

use crate::copy::Spot;
use crate::error::{Result, ensure};
use crate::memory::check_range;
use crate::wire::RegionInfo;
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
    card: Option<&'static Card>,
    bytes: usize,
    ranges: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct Piece {
    /// The position in the batch's local regions, and the address here.
    pub home: u32,
    pub local: usize,
    /// The position in the batch's remote regions, and the offset in that one.
    pub region: u32,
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

    /// The GPU that holds some of its local memory. There is at most one.
    pub fn card(&self) -> Option<&'static Card> {
        self.card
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
        let (home, region) = (self.enter_local(local)?, self.enter_remote(remote));
        self.append(Piece { home, local: local.info().address + local_offset, region, offset, len })
    }

    fn enter_local(&mut self, region: &Region) -> Result<u32> {
        if let (Some(first), Some(second)) = (self.card, region.card()) {
            let (first, second) = (first.number, second.number);
            ensure!(
                first == second,
                Invalid,
                "one batch cannot have memory of cuda:{first} and of cuda:{second}"
            );
        }
        self.card = self.card.or(region.card());
        Ok(self.locals.position((0, region.identity() as u64), region))
    }

    fn enter_remote(&mut self, region: &RemoteRegion) -> u32 {
        self.remotes.position((region.incarnation, region.info.key), region)
    }

    /// Adds a range that has been checked, of any length.
    #[inline(always)]
    fn append(&mut self, mut rest: Piece) -> Result<()> {
        ensure!(self.pieces.len() < MAX_PIECES, Exhausted, "a batch holds {MAX_PIECES} ranges");
        self.bytes += rest.len;
        self.ranges += 1;
        if let Some(last) = self.pieces.last_mut()
            && (last.local + last.len, last.offset + last.len) == (rest.local, rest.offset)
            && (last.home, last.region) == (rest.home, rest.region)
        {
            last.len += rest.split_off_front(LONGEST_PIECE - last.len).len;
        }
        while rest.len > 0 {
            self.pieces.push(rest.split_off_front(LONGEST_PIECE));
        }
        Ok(())
    }

    /// Adds blocks of two prepared lists, by pairs of a local and a remote index.
    pub fn push_blocks(
        &mut self,
        local: &Blocks<Region>,
        remote: &Blocks<RemoteRegion>,
        pairs: impl IntoIterator<Item = (usize, usize), IntoIter: Clone>,
    ) -> Result<()> {
        let mut pairs = pairs.into_iter();
        self.pieces.reserve(pairs.size_hint().0.min(MAX_PIECES));
        let (mut here, mut there, mut next) = (Cursor::default(), Cursor::default(), pairs.next());
        while let Some((ours, theirs)) = next {
            // A run was checked when its list was made.
            if !here.holds(ours) {
                let (first, region, blocks) = local.run_of(ours)?;
                let blocks = Strided { offset: region.info().address + blocks.offset, ..*blocks };
                here = Cursor { first: *first, position: self.enter_local(region)?, blocks };
            }
            if !there.holds(theirs) {
                let (first, region, blocks) = remote.run_of(theirs)?;
                there =
                    Cursor { first: *first, position: self.enter_remote(region), blocks: *blocks };
            }
            let (len, other) = (here.blocks.len, there.blocks.len);
            if len != other {
                return Err(unequal([ours, len, theirs, other]));
            }
            self.append(here.piece(ours, &there, theirs))?;
            next = pairs.nth(self.append_scattered([here, there], (ours, theirs), pairs.clone()));
        }
        Ok(())
    }

    /// Adds the leading pairs that lie in these two runs and need no merging or cutting, which most do, and says how
    /// many. On a GPU these two loops are a good part of a transfer's time.
    #[inline(never)]
    fn append_scattered(
        &mut self,
        [here, there]: [Cursor; 2],
        mut previous: (usize, usize),
        pairs: impl Iterator<Item = (usize, usize)> + Clone,
    ) -> usize {
        if !(1..=LONGEST_PIECE).contains(&here.blocks.len) {
            return 0;
        }
        let is_plain = |&(ours, theirs): &(usize, usize)| {
            let before = mem::replace(&mut previous, (ours, theirs));
            let may_adjoin = (before.0 + 1, before.1 + 1) == (ours, theirs);
            here.holds(ours) && there.holds(theirs) && !may_adjoin
        };
        let count = pairs
            .clone()
            .take_while(is_plain)
            .count()
            .min(MAX_PIECES.saturating_sub(self.pieces.len()));
        self.pieces
            .extend(pairs.take(count).map(|(ours, theirs)| here.piece(ours, &there, theirs)));
        (self.ranges, self.bytes) = (self.ranges + count, self.bytes + count * here.blocks.len);
        count
    }

    /// Keeps what `fill` adds only if it succeeds.
    pub fn all_or_nothing(&mut self, fill: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let (count, last) = (self.pieces.len().saturating_sub(1), self.pieces.last().copied());
        let (locals, remotes) = (self.locals.regions.len(), self.remotes.regions.len());
        let totals = (self.card, self.bytes, self.ranges);
        fill(self).inspect_err(|_| {
            self.pieces.truncate(count);
            self.pieces.extend(last);
            self.locals.truncate(locals);
            self.remotes.truncate(remotes);
            (self.card, self.bytes, self.ranges) = totals;
        })
    }
}

#[cold]
fn unequal([ours, len, theirs, other]: [usize; 4]) -> crate::Error {
    ErrorKind::Invalid.because(format_args!(
        "local block {ours} has {len} bytes, but remote block {theirs} has {other}"
    ))
}

/// One run of a prepared list, with the number of its first block and the position of its region in a batch.
#[derive(Clone, Copy, Default)]
struct Cursor {
    first: usize,
    position: u32,
    blocks: Strided,
}

impl Cursor {
    #[inline]
    fn holds(&self, index: usize) -> bool {
        index.wrapping_sub(self.first) < self.blocks.count
    }

    #[inline]
    fn start(&self, index: usize) -> usize {
        self.blocks.offset + (index - self.first) * self.blocks.stride
    }

    /// The piece that joins our block to one of `remote`.
    #[inline]
    fn piece(&self, ours: usize, remote: &Self, theirs: usize) -> Piece {
        let (local, offset, len) = (self.start(ours), remote.start(theirs), self.blocks.len);
        Piece { home: self.position, local, region: remote.position, offset, len }
    }
}

impl Piece {
    /// Its local side, given the start of each of the batch's local regions.
    #[inline]
    pub fn here(&self, regions: &[Spot]) -> Spot {
        Spot { address: self.local, site: regions[self.home as usize].site }
    }

    #[inline]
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

    fn position(&mut self, identity: (u64, u64), region: &R) -> u32 {
        if let Some((last, position)) = self.last {
            if last == identity {
                return position as u32;
            }
            self.earlier.insert(last, position);
        }
        let position = self.earlier.get(&identity).copied().unwrap_or_else(|| {
            self.regions.push(region.clone());
            self.regions.len() - 1
        });
        self.last = Some((identity, position));
        position as u32
    }
}

/// Equal blocks at equal distances in a region.
#[derive(Clone, Copy, Debug, Default)]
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

    /// The run that holds a block.
    fn run_of(&self, index: usize) -> Result<&(usize, R, Strided)> {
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
        Ok(&self.runs[run])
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
