//! Memory for results and arenas, reused because faulting in fresh pages can cost several times a kernel.
//!
//! A block serves requests down to half its size, and a new block replaces an idle one that it supersedes. So with
//! changing shapes the idle blocks settle at about twice the largest call's needs, under a fixed cap.

use std::mem;
use std::ops::{Deref, DerefMut};
use std::sync::Mutex;

use crate::memory::{ALIGNMENT, Block, OutOfMemory, require_memory};

const MOST_IDLE_BYTES: usize = 512 << 20;
const MOST_IDLE_BLOCKS: usize = 256;

/// Taken with `try_lock` only, so that a child forked while another thread held it still runs.
static IDLE: Mutex<Idle> = Mutex::new(Idle { blocks: Vec::new(), bytes: 0 });

struct Idle {
    /// Most recently used last.
    blocks: Vec<Block>,
    bytes: usize,
}

/// Aligned bytes with unspecified contents, which return to the process's pool when dropped.
pub struct Recycled {
    block: Block,
    bytes: usize,
}

impl Recycled {
    /// Takes `bytes` bytes from the pool, or from the system.
    pub fn new(bytes: usize) -> Result<Self, OutOfMemory> {
        require_memory(bytes)?;
        let capacity = size_class(bytes);
        let block = match with_idle(|idle| idle.take_closest(capacity)).flatten() {
            Some(block) if block.len() >= capacity => block,
            superseded => {
                drop(superseded);
                Block::new(capacity).or_else(|_| {
                    release_idle_memory();
                    Block::new(bytes)
                })?
            }
        };
        Ok(Self { block, bytes })
    }
}

/// Rounds up by at most an eighth, so that a slowly growing size rarely needs a new block.
pub(crate) fn size_class(bytes: usize) -> usize {
    bytes.max(1).next_multiple_of((bytes.next_power_of_two() / 16).max(ALIGNMENT))
}

impl Drop for Recycled {
    fn drop(&mut self) {
        let block = mem::take(&mut self.block);
        if block.len() <= MOST_IDLE_BYTES {
            // What is evicted is unmapped here, after the lock is released.
            with_idle(|idle| idle.keep(block));
        }
    }
}

impl Idle {
    /// The smallest block that serves `capacity`, the warmest among equals; failing that, one that a new block of
    /// that capacity supersedes.
    fn take_closest(&mut self, capacity: usize) -> Option<Block> {
        let mut closest = None;
        let mut least_distance = usize::MAX;
        for (index, bytes) in self.blocks.iter().map(|block| block.len()).enumerate().rev() {
            let distance = if bytes >= capacity { bytes - capacity } else { 2 * capacity - bytes };
            if bytes > capacity / 2 && bytes < capacity * 2 && distance < least_distance {
                (closest, least_distance) = (Some(index), distance);
                if distance == 0 {
                    break;
                }
            }
        }
        closest.map(|index| self.remove(index))
    }

    /// Adds a block, and returns the oldest ones if that passes a cap.
    fn keep(&mut self, block: Block) -> Vec<Block> {
        self.bytes += block.len();
        self.blocks.push(block);
        let mut evicted = Vec::new();
        while self.bytes > MOST_IDLE_BYTES || self.blocks.len() > MOST_IDLE_BLOCKS {
            evicted.push(self.remove(0));
        }
        evicted
    }

    fn remove(&mut self, index: usize) -> Block {
        self.bytes -= self.blocks[index].len();
        self.blocks.remove(index)
    }
}

/// `None` if the pool stays locked for far longer than any use of it takes.
fn with_idle<T>(action: impl FnOnce(&mut Idle) -> T) -> Option<T> {
    let mut idle =
        (0..256).find_map(|_| IDLE.try_lock().inspect_err(|_| std::hint::spin_loop()).ok())?;
    Some(action(&mut idle))
}

/// Returns the pool's idle blocks to the system.
pub fn release_idle_memory() {
    with_idle(|idle| mem::replace(idle, Idle { blocks: Vec::new(), bytes: 0 }));
}

/// How much memory waits in the pool.
pub fn idle_bytes() -> usize {
    with_idle(|idle| idle.bytes).unwrap_or(0)
}

impl Deref for Recycled {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.block[..self.bytes]
    }
}

impl DerefMut for Recycled {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.block[..self.bytes]
    }
}

impl AsRef<[u8]> for Recycled {
    fn as_ref(&self) -> &[u8] {
        self
    }
}
