//! Who holds each buffer of a ring. A warp may touch only the buffers that it holds.

use std::ops::Range;

use crate::block::{BlockOp, Ring};

pub(super) struct RingState {
    ring: Ring,
    start: i64,
    /// For each buffer, how many warps have ever claimed, published and released it.
    buffers: Vec<Arrivals>,
    /// For each warp.
    turns: Vec<Turns>,
}

#[derive(Clone, Copy, Default)]
struct Arrivals {
    claims: usize,
    publications: usize,
    releases: usize,
}

/// Turn `n` uses buffer `n % buffers`.
#[derive(Clone, Default)]
struct Turns {
    next: usize,
    is_writing: bool,
    reading: Range<usize>,
}

impl RingState {
    pub fn new(ring: Ring, start: i64, warps: usize) -> Self {
        let buffers = vec![Arrivals::default(); ring.buffers.into()];
        Self { ring, start, buffers, turns: vec![Turns::default(); warps] }
    }

    /// Its buffers, and the counters after them.
    pub fn bytes(&self) -> Range<i64> {
        self.start..self.start + i64::from(self.ring.whole_bytes())
    }

    /// The buffer of a warp's next turn.
    pub fn cursor(&self, warp: usize) -> Range<i64> {
        let (number, bytes) =
            (self.turns[warp].next % self.buffers.len(), i64::from(self.ring.bytes));
        self.start + number as i64 * bytes..self.start + (number as i64 + 1) * bytes
    }

    /// Whether a warp's next turn is the first claim of its buffer in this round.
    pub fn is_unclaimed(&self, warp: usize) -> bool {
        let buffer = self.buffers[self.turns[warp].next % self.buffers.len()];
        buffer.claims.is_multiple_of(self.ring.writers.into())
    }

    /// Does `op` for a warp, unless that has to wait.
    pub fn signal(&mut self, op: BlockOp, warp: usize) -> bool {
        let (turns, count) = (&mut self.turns[warp], self.buffers.len());
        let (round, buffer) = (turns.next / count, &mut self.buffers[turns.next % count]);
        match op {
            BlockOp::Claim if buffer.releases < round * usize::from(self.ring.readers) => {
                return false;
            }
            BlockOp::Claim => (buffer.claims, turns.is_writing) = (buffer.claims + 1, true),
            BlockOp::Publish => {
                assert!(turns.is_writing, "a buffer is published without a claim");
                buffer.publications += 1;
                (turns.next, turns.is_writing) = (turns.next + 1, false);
            }
            BlockOp::Take if buffer.publications < (round + 1) * usize::from(self.ring.writers) => {
                return false;
            }
            BlockOp::Take => (turns.next, turns.reading.end) = (turns.next + 1, turns.next + 1),
            BlockOp::Release(kept) if turns.reading.len() > kept.into() => {
                self.buffers[turns.reading.start % count].releases += 1;
                turns.reading.start += 1;
            }
            _ => {}
        }
        true
    }

    pub fn may_write(&self, warp: usize, offset: i64) -> bool {
        self.turns[warp].is_writing && self.cursor(warp).contains(&offset)
    }

    pub fn may_read(&self, warp: usize, offset: i64) -> bool {
        let number = (offset - self.start) as usize / self.ring.bytes as usize;
        self.turns[warp].reading.clone().any(|turn| turn % self.buffers.len() == number)
    }
}
