//! A kernel waits as late as it can for the work before it, and has its weights on their way by then.

use std::ops::Range;

use seamweld_kernel::block::{BlockOp, PIECE_BYTES};
use seamweld_kernel::ir::{Instruction, Op, Value};

use crate::code::{Class, Register, define, emit};
use crate::{Architecture, Emitter, Parameters};

/// What memory delivers during a long wait, and a small part of the cache.
const MOST_BYTES: usize = 8 << 20;
/// The blocks of a launch that share the fetching. All of them start at once on a large card.
const SHARERS: usize = 96;
/// Less than this is not worth sharing.
const LEAST_SHARE: usize = 2048;
/// What one prefetch brings on a card that cannot fetch ranges.
const SECTOR_PAIR: usize = 64;

impl Emitter<'_> {
    /// Whether the instruction may meet the work of earlier launches.
    pub(crate) fn may_conflict(&self, instruction: &Instruction) -> bool {
        match instruction.op {
            Op::Block(BlockOp::Ring(_) | BlockOp::Barrier) | Op::Prefetch(..) => false,
            Op::Load(_) => !self.kernel.is_constant(instruction.operand(0)),
            op => op.has_effect() || op.is_head(),
        }
    }

    /// The body of a launch that starts before the last has ended. Each branch for some of its tiles waits by itself.
    pub(crate) fn overlapped_body(&mut self) {
        // How many regions were open at the wait that is in force.
        let (mut waited_at, mut has_prefetched) = (None, false);
        // Measured on an H100: a stream gains from starting several launches ahead, and dots lose their even spread.
        if !self.has_dots() {
            emit!(self, "griddepcontrol.launch_dependents");
        }
        self.body(|emitter, instruction| {
            let depth = emitter.regions.len();
            waited_at = waited_at.filter(|own| *own <= depth);
            if waited_at.is_some() || !emitter.may_conflict(instruction) {
                return;
            }
            if !std::mem::replace(&mut has_prefetched, true) {
                emitter.prefetch_for_launch();
            }
            if !(instruction.op == Op::If && emitter.follows_from_tile(instruction.operand(0))) {
                emit!(emitter, "griddepcontrol.wait");
                // Said twice, it would keep the assembler from issuing the first loads at once.
                if emitter.has_dots() {
                    emit!(emitter, "griddepcontrol.launch_dependents");
                }
                waited_at = Some(depth);
            }
        });
        // A launch must not end before the one that it follows, even if it has done nothing.
        if waited_at != Some(0) {
            emit!(self, "griddepcontrol.wait");
        }
    }

    fn has_dots(&self) -> bool {
        self.kernel.has(|op| matches!(op, BlockOp::Dot(_)))
    }

    fn follows_from_tile(&self, value: Value) -> bool {
        let instruction = &self.kernel[value];
        matches!(instruction.op, Op::Tile | Op::Argument(_) | Op::Int(_) | Op::Scalar(_))
            && instruction.inputs().all(|operand| self.follows_from_tile(operand))
    }

    /// The first tiles read the start of the weights.
    fn prefetch_for_launch(&mut self) {
        let part = define!(self, Class::Word, "mov.u32", "%ctaid.x");
        let blocks = define!(self, Class::Word, "mov.u32", "%nctaid.x");
        let parts = define!(self, Class::Word, "min.u32", blocks, SHARERS);
        self.prefetch([part, parts], true);
    }

    /// Each task reads its own part of the weights.
    pub(crate) fn prefetch_for_task(&mut self) {
        let share = ["%part", "%parts"].map(|name| define!(self, Class::Word, "mov.u32", name));
        self.prefetch(share, false);
    }

    fn prefetch(&mut self, [part, parts]: [Register; 2], is_from_start: bool) {
        let constants = self.block.constants.iter().enumerate();
        let ranges = Vec::from_iter(
            constants.filter_map(|(slot, bytes)| Some((slot, pieces(bytes.as_ref()?)?))),
        );
        let total = ranges.iter().map(|(_, bytes)| bytes.len()).sum::<usize>();
        if total == 0 {
            return;
        }
        let thread = define!(self, Class::Word, "mov.u32", "%tid.x");
        let fetchers = if self.architecture.has_fetches() { 1 } else { self.block.threads };
        let (is_idle, is_late) = (
            define!(self, Class::Truth, "setp.ge.u32", thread, fetchers),
            define!(self, Class::Truth, "setp.ge.u32", part, parts),
        );
        let skips = define!(self, Class::Truth, "or.pred", is_idle, is_late);
        emit!(self, "@{skips} bra fetched");
        // A stream has loaded its first weights into registers by now, and needs only its short vectors.
        let most = if self.has_dots() { MOST_BYTES } else { 0 };
        for (slot, bytes) in ranges {
            let wanted = (bytes.len() * most.min(total) / total).max(LEAST_SHARE).min(bytes.len());
            let span = if is_from_start { wanted } else { bytes.len() } / PIECE_BYTES * PIECE_BYTES;
            let [length, stride] = [wanted, span].map(|bytes| self.share(bytes, parts));
            let skipped = define!(self, Class::Word, "mul.lo.u32", part, stride);
            let left = define!(self, Class::Word, "sub.s32", span, skipped);
            let length = define!(self, Class::Word, "min.s32", length, left);
            let buffer = self.parameter(Class::Double, Parameters::HEADER + slot);
            let start = define!(self, Class::Double, "mad.wide.u32", skipped, 1, buffer);
            let start = define!(self, Class::Double, "add.s64", start, bytes.start);
            self.prefetch_range(start, length, thread, slot);
        }
        self.code.label(format_args!("fetched"));
    }

    /// One of `parts` parts of `bytes`, in whole pieces.
    fn share(&mut self, bytes: usize, parts: Register) -> Register {
        let pieces = define!(self, Class::Word, "div.u32", bytes / PIECE_BYTES, parts);
        let share = define!(self, Class::Word, "mad.lo.u32", pieces, PIECE_BYTES, PIECE_BYTES);
        define!(self, Class::Word, "max.u32", share, LEAST_SHARE)
    }

    fn prefetch_range(&mut self, start: Register, length: Register, thread: Register, slot: usize) {
        if self.architecture == Architecture::Sm90a {
            let has_bytes = define!(self, Class::Truth, "setp.gt.s32", length, 0);
            return emit!(
                self,
                "@{has_bytes} cp.async.bulk.prefetch.L2.global [{start}], {length}"
            );
        }
        let offset = define!(self, Class::Word, "mul.lo.u32", thread, SECTOR_PAIR);
        self.code.label(format_args!("fetch{slot}"));
        let is_inside = define!(self, Class::Truth, "setp.lt.s32", offset, length);
        let address = define!(self, Class::Double, "mad.wide.u32", offset, 1, start);
        emit!(self, "@{is_inside} prefetch.global.L2 [{address}]");
        emit!(self, "add.u32 {offset}, {offset}, {}", self.block.threads * SECTOR_PAIR);
        emit!(self, "@{is_inside} bra fetch{slot}");
    }
}

/// The whole pieces within `bytes`, as far as 32 bits count them, if there are any.
fn pieces(bytes: &Range<usize>) -> Option<Range<usize>> {
    let start = bytes.start.next_multiple_of(PIECE_BYTES);
    let end = bytes.end.min(start + (1 << 30)) / PIECE_BYTES * PIECE_BYTES;
    (start < end).then_some(start..end)
}
