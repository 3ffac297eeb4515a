//! Gives each piece of shared memory its place. Pieces whose lives do not overlap may have the same one.

use std::ops::Range;

use super::outline::Outline;
use crate::block::{BlockOp, PIECE_BYTES};

/// What a dot's operands are aligned to. Anything smaller keeps its place, since reuse costs a barrier.
const LARGE_BYTES: usize = 1024;

pub(super) struct Plan {
    pieces: Vec<Piece>,
    /// The scratch memory that all of them take.
    pub bytes: usize,
}

pub(super) struct Piece {
    /// The position of its `Shared`.
    allocation: usize,
    pub place: Range<usize>,
    pub is_ordered: bool,
    life: Range<usize>,
}

pub(super) fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

impl Plan {
    /// The largest pieces go first, each to the lowest place that is free all its life.
    pub fn new(outline: &Outline) -> Self {
        let piece = |(allocation, op)| {
            let BlockOp::Shared { bytes, is_ordered } = op else { return None };
            let bytes = bytes as usize;
            let life = life(outline, allocation).filter(|_| bytes >= LARGE_BYTES);
            Some(Piece {
                allocation,
                place: 0..bytes,
                is_ordered,
                life: life.unwrap_or(outline.all()),
            })
        };
        let mut pieces: Vec<_> = outline.block_ops(outline.all()).filter_map(piece).collect();
        pieces.sort_by_key(|piece| std::cmp::Reverse(piece.place.len()));
        for index in 0..pieces.len() {
            let (own, bytes) = (&pieces[index], pieces[index].place.len());
            let rivals = || pieces[..index].iter().filter(|other| overlap(&other.life, &own.life));
            let alignment = if bytes >= LARGE_BYTES { LARGE_BYTES } else { PIECE_BYTES };
            let starts =
                rivals().map(|other| other.place.end.next_multiple_of(alignment)).chain([0]);
            let is_free = |start: &usize| {
                !rivals().any(|other| overlap(&other.place, &(*start..start + bytes)))
            };
            let start = starts.filter(is_free).min().expect("there is room above the highest");
            pieces[index].place = start..start + bytes;
        }
        Self { bytes: pieces.iter().map(|piece| piece.place.end).max().unwrap_or(0), pieces }
    }

    pub fn piece(&self, allocation: usize) -> &Piece {
        self.pieces.iter().find(|piece| piece.allocation == allocation).expect("each has a place")
    }
}

/// From the first access to the last, with the whole of any region that has one. A ring of crews has none
/// of its own.
fn life(outline: &Outline, allocation: usize) -> Option<Range<usize>> {
    let touches = outline.touches.iter().filter(|touch| touch.allocation == allocation);
    let spans = touches.map(|touch| outline.span(outline.holder(touch.position, None)));
    spans.reduce(|life, span| life.start..span.end)
}
