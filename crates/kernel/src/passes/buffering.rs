//! Multi-stage buffering: all threads run a loop's load parts some trips ahead, into a ring of buffers.
//!
//! One barrier a trip says both that this trip's buffer is full and that the oldest is free.

use std::ops::Range;

use super::outline::Outline;
use super::rewriter::Rewriter;
use crate::block::BlockOp;
use crate::ir::{Kind, Op, Value};
use crate::{Kernel, Scalar};

/// A loop with load parts.
struct Pipeline<'o> {
    outline: &'o Outline<'o>,
    head: usize,
    rings: Vec<Ring>,
    buffers: i64,
}

struct Ring {
    load_part: Range<usize>,
    start: Value,
    buffer_bytes: i64,
}

pub(super) fn load_ahead(outline: &Outline) -> Kernel {
    let mut rewriter = Rewriter::new(outline.kernel);
    for item in outline.items(outline.all()) {
        match outline.op(item) {
            Op::Block(BlockOp::Stage { bytes, .. }) => {
                let shared = BlockOp::Shared { bytes, is_ordered: false };
                rewriter.names[item] = Some(rewriter.add(shared, Kind::Pointer, &[]));
            }
            Op::Block(BlockOp::Staged) => {}
            _ => match Pipeline::new(outline, item, &mut rewriter) {
                Some(pipeline) => pipeline.write(&mut rewriter),
                None => outline.span(item).for_each(|position| rewriter.copy(position)),
            },
        }
    }
    rewriter.builder.finish()
}

impl<'o> Pipeline<'o> {
    fn new(outline: &'o Outline, head: usize, rewriter: &mut Rewriter) -> Option<Self> {
        let stages = outline.block_ops(outline.span(head)).filter_map(|(position, op)| match op {
            BlockOp::Stage { bytes, buffers } => Some((position, bytes, i64::from(buffers))),
            _ => None,
        });
        let stages: Vec<_> = stages.collect();
        let buffers = stages.iter().map(|(.., buffers)| *buffers).min()?;
        let bounds =
            [0, 1].map(|slot| outline.kernel[outline.kernel.instructions[head].operand(slot)].op);
        let used =
            if let [Op::Int(0), Op::Int(trips)] = bounds { trips.min(buffers) } else { buffers };
        let ring = |(position, bytes, _): (usize, u32, i64)| {
            assert!(
                outline.parent(position) == Some(head) && outline.op(head) == Op::Loop { step: 1 },
                "a stage lies directly in the tile, or in one of its outermost loops"
            );
            let shared = BlockOp::Shared { bytes: bytes * used as u32, is_ordered: true };
            let start = rewriter.add(shared, Kind::Pointer, &[]);
            Ring { load_part: outline.load_part(position), start, buffer_bytes: bytes.into() }
        };
        Some(Self { outline, head, rings: stages.into_iter().map(ring).collect(), buffers })
    }

    fn write(&self, rewriter: &mut Rewriter) {
        let (outline, body) = (self.outline, self.outline.body(self.head));
        let waits = outline.items(body.clone()).filter_map(|position| match outline.op(position) {
            Op::Block(BlockOp::AwaitDots(pending)) => Some((position, i64::from(pending))),
            _ => None,
        });
        let waits: Vec<_> = waits.collect();
        // A dot that runs on into the next trip keeps its buffer. Loads start while the first dot runs.
        let ahead = self.buffers - 1 - waits.last().map_or(0, |(_, pending)| *pending);
        let refill = waits.first().map_or(body.start, |(position, _)| *position);
        assert!(ahead > 0, "a loop has no buffer to load ahead into");

        let first = self.bound(rewriter, 0);
        let ahead_by = rewriter.builder.int(ahead);
        let end = rewriter.builder.add(first, ahead_by);
        let (trip, _) = rewriter.builder.begin_loop(first, end, 1, &[]);
        self.load(rewriter, trip);
        rewriter.builder.end_loop(&[]);

        rewriter.copy(self.head);
        let trip = Scalar::of(rewriter.names[self.head].expect("the loop was copied"));
        rewriter.builder.await_copies(ahead as usize - 1);
        rewriter.builder.barrier();
        for position in body.start..=body.end {
            if position == refill {
                let later = rewriter.builder.add(trip, ahead_by);
                self.load(rewriter, later);
            }
            self.copy(rewriter, position, trip, false);
        }
    }

    fn bound(&self, rewriter: &Rewriter, slot: usize) -> Scalar {
        Scalar::of(rewriter.operand(self.head, slot).expect("what precedes the loop was copied"))
    }

    /// Starts the loads of `trip`, if the loop has it.
    fn load(&self, rewriter: &mut Rewriter, trip: Scalar) {
        let (outside, end) = (rewriter.names.clone(), self.bound(rewriter, 1));
        rewriter.names[self.outline.kernel.run_before(self.head, Op::Carry)].fill(None);
        rewriter.names[self.head] = Some(trip.value());
        let exists = rewriter.builder.less(trip, end);
        rewriter.builder.begin_if(exists, &[]);
        let last = self.rings.last().expect("a pipeline has a ring");
        (self.head + 1..last.load_part.end)
            .for_each(|position| self.copy(rewriter, position, trip, true));
        rewriter.builder.end_if(&[]);
        rewriter.builder.commit();
        rewriter.names = outside;
    }

    /// Copies an instruction for the loads of `trip`, or else for the rest of it.
    fn copy(&self, rewriter: &mut Rewriter, position: usize, trip: Scalar, is_loading: bool) {
        let ring = self.rings.iter().find(|ring| ring.load_part.contains(&position));
        match (self.outline.op(position), ring) {
            (Op::Block(BlockOp::Stage { .. }), Some(ring)) => {
                let builder = &mut rewriter.builder;
                let (buffers, bytes) = (builder.int(self.buffers), builder.int(ring.buffer_bytes));
                let number = builder.rem(trip, buffers);
                let offset = builder.mul(number, bytes);
                rewriter.names[position] = Some(rewriter.advance(ring.start, offset));
            }
            (Op::Block(BlockOp::Staged), _) => {}
            _ => rewriter.copy_if(position, ring.is_some() == is_loading),
        }
    }
}
