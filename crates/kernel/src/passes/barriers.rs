//! Puts a barrier between any two accesses to shared memory that conflict, as late and as far out as it can.
//!
//! It goes into the innermost region that holds both accesses, so all threads must run that region alike.
//! Writes to one piece do not conflict with each other: between two reads, each byte has one writer. Nor do
//! atomic updates.

use std::collections::BTreeMap;
use std::ops::Range;

use super::outline::{Manner, Outline, Touch};
use super::planning::{Plan, overlap};
use super::rewriter::Rewriter;
use crate::Kernel;
use crate::block::BlockOp;
use crate::ir::Op;

struct Placement<'o> {
    outline: &'o Outline<'o>,
    plan: &'o Plan,
    /// The instructions that get a barrier before them, and whether that must wait for copies.
    barriers: BTreeMap<usize, bool>,
}

/// The kernel with its barriers, and with the addresses of `plan`.
pub(super) fn place(outline: &Outline, plan: &Plan) -> Kernel {
    let mut placement = Placement { outline, plan, barriers: BTreeMap::new() };
    placement.walk(outline.all(), Vec::new());
    let mut rewriter = Rewriter::new(outline.kernel);
    for position in outline.all() {
        let builder = &mut rewriter.builder;
        if let Some(&has_copies) = placement.barriers.get(&position) {
            if has_copies {
                builder.commit();
                builder.await_copies(0);
            }
            builder.barrier();
        }
        if let Op::Block(BlockOp::Shared { .. }) = outline.op(position) {
            let (scratch, start) = (builder.scratch(), plan.piece(position).place.start);
            let start = builder.int(start as i64);
            rewriter.names[position] = Some(builder.advance(scratch, start).value());
        } else {
            rewriter.copy(position);
        }
    }
    rewriter.builder.finish()
}

impl Placement<'_> {
    /// Parts the conflicts within `range` and with `earlier`. Returns the accesses after its last barrier.
    fn walk(&mut self, range: Range<usize>, mut earlier: Vec<Touch>) -> Vec<Touch> {
        let outline = self.outline;
        for item in outline.items(range) {
            let [start, end] = [item, outline.span(item).end]
                .map(|limit| outline.touches.partition_point(|touch| touch.position < limit));
            let touches = &outline.touches[start..end];
            let conflicts = |own: &Touch| earlier.iter().any(|other| self.conflict(other, own));
            if self.barriers.contains_key(&item) || touches.iter().any(conflicts) {
                let has_copies = earlier.drain(..).any(|touch| self.is_in_flight(&touch));
                *self.barriers.entry(item).or_default() |= has_copies;
            }
            match outline.op(item) {
                Op::Block(BlockOp::Barrier) => earlier.retain(|touch| self.is_in_flight(touch)),
                Op::If => earlier.extend(self.walk(outline.body(item), Vec::new())),
                Op::Loop { .. } if !touches.is_empty() => {
                    let first_trip = self.walk(outline.body(item), Vec::new());
                    earlier.extend(self.walk(outline.body(item), first_trip));
                }
                _ => earlier.extend(touches),
            }
        }
        earlier
    }

    fn is_in_flight(&self, touch: &Touch) -> bool {
        touch.manner == Manner::Copy && !self.plan.piece(touch.allocation).is_ordered
    }

    fn conflict(&self, a: &Touch, b: &Touch) -> bool {
        let [first, second] = [a, b].map(|touch| self.plan.piece(touch.allocation));
        let [reads, updates] = [Manner::Read, Manner::Update]
            .map(|manner| [a, b].iter().filter(|touch| touch.manner == manner).count());
        match a.allocation == b.allocation {
            true => (reads == 1 || updates == 1) && !first.is_ordered,
            false => reads < 2 && overlap(&first.place, &second.place),
        }
    }
}
