//! Places a call's intermediates in one block, as a tiny allocator that is run ahead of time.

use std::cmp::Reverse;

use seamweld_device::ALIGNMENT;

/// Hands out offsets. It prefers the memory that was freed last, which is the likeliest to be in cache.
#[derive(Default)]
pub(crate) struct Arena {
    /// In address order, and never adjacent.
    holes: Vec<Hole>,
    /// The size that the block needs so far. It saturates, and is then too large to allocate.
    pub bytes: usize,
    clock: usize,
    /// A GPU reads whole lines of 128 bytes, and needs no padding.
    is_on_card: bool,
}

#[derive(Clone, Copy)]
struct Hole {
    start: usize,
    end: usize,
    freed_at: usize,
}

/// Large buffers are often multiples of a page. The padding keeps neighbours, which are streamed together, from
/// sharing their low address bits.
fn footprint(bytes: usize) -> usize {
    let padding = if bytes >= 16 << 10 { 17 * ALIGNMENT } else { 0 };
    bytes.saturating_add(padding + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT
}

impl Arena {
    pub fn new(is_on_card: bool) -> Self {
        Self { is_on_card, ..Self::default() }
    }

    fn footprint(&self, bytes: usize) -> usize {
        if self.is_on_card { bytes.saturating_add(255) / 256 * 256 } else { footprint(bytes) }
    }

    pub fn allocate(&mut self, bytes: usize) -> usize {
        let bytes = self.footprint(bytes);
        let fitting = self.holes.iter_mut().filter(|hole| hole.end - hole.start >= bytes);
        if let Some(hole) =
            fitting.min_by_key(|hole| (Reverse(hole.freed_at), hole.end - hole.start))
        {
            let start = hole.start;
            hole.start += bytes;
            self.holes.retain(|hole| hole.start < hole.end);
            return start;
        }
        let top = self.bytes;
        let start = self.holes.pop_if(|last| last.end == top).map_or(top, |last| last.start);
        self.bytes = start.saturating_add(bytes);
        start
    }

    pub fn free(&mut self, start: usize, bytes: usize) {
        if bytes == 0 {
            return;
        }
        self.clock += 1;
        let mut hole =
            Hole { start, end: start.saturating_add(self.footprint(bytes)), freed_at: self.clock };
        let mut index = self.holes.partition_point(|other| other.start < start);
        if self.holes.get(index).is_some_and(|next| next.start == hole.end) {
            hole.end = self.holes.remove(index).end;
        }
        if index > 0 && self.holes[index - 1].end == start {
            index -= 1;
            hole.start = self.holes.remove(index).start;
        }
        self.holes.insert(index, hole);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_memory_freed_last_is_reused_first() {
        let mut arena = Arena::default();
        let [first, _, third, _] = [0; 4].map(|_| arena.allocate(640));
        arena.free(first, 640);
        arena.free(third, 640);
        assert_eq!(
            [arena.allocate(640), arena.allocate(640), arena.bytes],
            [third, first, 4 * 640]
        );
    }

    #[test]
    fn live_buffers_never_overlap_and_freed_ones_merge() {
        let (mut arena, mut live) = (Arena::default(), Vec::<(usize, usize)>::new());
        for step in 0..5000_usize {
            let bytes = step * step * 7919 % 50_000;
            let start = arena.allocate(bytes);
            assert!(start % ALIGNMENT == 0 && start + bytes <= arena.bytes);
            let apart = |&(other, size): &(usize, usize)| {
                start.max(other) >= (start + bytes).min(other + size)
            };
            assert!(live.iter().all(apart), "step {step}");
            live.push((start, bytes));
            if live.len() > 10 {
                let (start, bytes) = live.swap_remove(step * 31 % 11);
                arena.free(start, bytes);
            }
        }
        assert!(arena.bytes < 2 * 11 * 50_000);
        live.into_iter().for_each(|(start, bytes)| arena.free(start, bytes));
        assert_eq!(
            arena.holes.iter().map(|hole| (hole.start, hole.end)).collect::<Vec<_>>(),
            [(0, arena.bytes)]
        );
    }
}
