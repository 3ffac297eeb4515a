//! The memory of one tile, with the checks of every access.

use super::ring::RingState;
use crate::Span;
use crate::block::{BlockOp, WARP};

/// The buffer number of the scratch memory.
pub(super) const SCRATCH: u64 = u64::MAX;

/// A buffer's number and a byte offset into it.
pub(super) type Place = (u64, i64);

/// The spans of one call to [`Program::run`](crate::Program::run), whose caller vouches for them.
pub(super) struct Memory<'a> {
    buffers: &'a [Span],
    scratch: Span,
    /// For each byte of the scratch memory; it grows on demand.
    histories: Vec<History>,
    /// One more than the number of barriers that have been passed.
    pub phase: u32,
    pub rings: Vec<RingState>,
}

/// The last write of a byte, and its last reads. A phase of zero means never.
#[derive(Clone, Copy, Default)]
struct History {
    written_in: u32,
    read_in: u32,
    writer: u16,
    reader: u16,
}

const IN_FLIGHT: u32 = u32::MAX;
const SEVERAL: u16 = u16::MAX;

impl<'a> Memory<'a> {
    pub fn new(buffers: &'a [Span], scratch: Span) -> Self {
        Self { buffers, scratch, histories: Vec::new(), phase: 1, rings: Vec::new() }
    }

    fn address(&self, (buffer, offset): Place, bytes: usize) -> *mut u8 {
        let span = if buffer == SCRATCH { self.scratch } else { self.buffers[buffer as usize] };
        if offset < 0 || offset as usize + bytes > span.bytes {
            let name =
                if buffer == SCRATCH { "scratch".into() } else { format!("buffer {buffer}") };
            panic!("{bytes} bytes at {offset} are out of bounds: {name} has {}", span.bytes);
        }
        span.start.wrapping_add(offset as usize)
    }

    fn histories(&mut self, (buffer, offset): Place, bytes: usize) -> &mut [History] {
        if buffer != SCRATCH {
            return &mut [];
        }
        let end = offset as usize + bytes;
        self.histories.resize(self.histories.len().max(end), History::default());
        &mut self.histories[offset as usize..end]
    }

    /// The ring that `place` lies in, if any.
    pub fn ring(&mut self, (buffer, offset): Place) -> Option<&mut RingState> {
        self.rings.iter_mut().find(|ring| buffer == SCRATCH && ring.bytes().contains(&offset))
    }

    /// Does an operation on the ring at `place` for a warp, unless that has to wait.
    pub fn signal(&mut self, op: BlockOp, place: Place, warp: usize) -> bool {
        let ring = self.ring(place).expect("the ring has been declared");
        let (is_stale, buffer) =
            (op == BlockOp::Claim && ring.is_unclaimed(warp), ring.cursor(warp));
        let is_done = ring.signal(op, warp);
        if is_done && is_stale {
            self.histories((SCRATCH, buffer.start), buffer.count()).fill(History::default());
        }
        is_done
    }

    pub fn read(&mut self, thread: usize, place: Place, bytes: usize) -> u64 {
        let (source, phase, offset) = (self.address(place, bytes), self.phase, place.1);
        let is_held = self.ring(place).map(|ring| ring.may_read(thread / WARP, offset));
        assert!(
            is_held != Some(false),
            "thread {thread} reads byte {offset} of a ring out of turn"
        );
        for history in self.histories(place, bytes) {
            let History { written_in, read_in, writer, reader } = *history;
            assert!(
                written_in > 0,
                "scratch byte {offset} is read before this tile has written it"
            );
            assert!(written_in != IN_FLIGHT, "scratch byte {offset} is read while a copy fills it");
            assert!(
                is_held.is_some() || written_in < phase || usize::from(writer) == thread,
                "thread {thread} reads scratch byte {offset} in a race with thread {writer}"
            );
            let is_alone = read_in < phase || usize::from(reader) == thread;
            history.reader = if is_alone { thread as u16 } else { SEVERAL };
            history.read_in = phase;
        }
        let mut bits = [0; 8];
        // SAFETY: the bytes lie in a span that the caller of `run` made valid for reading.
        unsafe { source.copy_to_nonoverlapping(bits.as_mut_ptr(), bytes) };
        u64::from_le_bytes(bits)
    }

    pub fn write(&mut self, thread: usize, place: Place, bytes: usize, bits: u64) {
        let (destination, phase, offset) = (self.address(place, bytes), self.phase, place.1);
        let is_held = self.ring(place).map(|ring| ring.may_write(thread / WARP, offset));
        assert!(
            is_held != Some(false),
            "thread {thread} writes byte {offset} of a ring out of turn"
        );
        for history in self.histories(place, bytes) {
            let is_ordered = |then: u32, by: u16| then < phase || usize::from(by) == thread;
            assert!(
                history.written_in != IN_FLIGHT
                    && is_ordered(history.written_in, history.writer)
                    && is_ordered(history.read_in, history.reader),
                "thread {thread} writes scratch byte {offset} in a race"
            );
            (history.written_in, history.writer) = (phase, thread as u16);
        }
        // SAFETY: the bytes lie in a span that the caller of `run` made valid for writing.
        unsafe { destination.copy_from_nonoverlapping(bits.to_le_bytes().as_ptr(), bytes) };
    }

    /// Marks bytes that were just written as the target of a copy, or as having arrived.
    pub fn set_in_flight(&mut self, place: Place, bytes: usize, is_in_flight: bool) {
        let phase = if is_in_flight { IN_FLIGHT } else { self.phase };
        self.histories(place, bytes).iter_mut().for_each(|history| history.written_in = phase);
    }
}
