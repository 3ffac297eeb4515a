//! Masks, and operations that move data between lanes.

use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{I32, I32X4, I64};
use seamweld_kernel::ir::{Kind, Value};
use seamweld_kernel::{Comparison, DType};
use smallvec::smallvec;

use super::{Emitter, Pieces, convert, each, ints};
use crate::writer::Term;

impl<'a> Emitter<'a> {
    pub(super) fn constant(&self, kind: Kind, lane: impl Fn(usize) -> u64) -> Pieces<'a> {
        let (ty, lanes) = (ints(kind), ints(kind).lane_count() as usize);
        let piece = |piece| self.writer.constant(ty, |within| lane(piece * lanes + within));
        (0..self.count(ty)).map(piece).collect()
    }

    pub(super) fn known_mask(&self, bits: u64) -> Pieces<'a> {
        self.constant(Kind::Mask, |lane| (bits >> lane & 1).wrapping_neg())
    }

    pub(super) fn first_lanes(&self, count: Term<'a>) -> Pieces<'a> {
        let count = count.binary(Opcode::Smax, 0).binary(Opcode::Smin, self.kernel.lanes() as i64);
        let count = count.resize(I32, true).splat();
        each([self.constant(Kind::Mask, |lane| lane as u64)], |[lanes]| lanes.less(count))
    }

    pub(super) fn compare(&self, how: Comparison, dtype: DType, a: Value, b: Value) -> Pieces<'a> {
        let (floats, ints) = match how {
            Comparison::Equal => (FloatCC::Equal, IntCC::Equal),
            Comparison::NotEqual => (FloatCC::NotEqual, IntCC::NotEqual),
            Comparison::Less => (FloatCC::LessThan, IntCC::SignedLessThan),
            Comparison::LessOrEqual => (FloatCC::LessThanOrEqual, IntCC::SignedLessThanOrEqual),
        };
        each([a, b].map(|value| self.vector(value, dtype)), |[a, b]| {
            if !dtype.is_float() {
                return a.compare_ints(ints, b);
            }
            // Cranelift 0.135 would fold a load into SSE's comparison, which faults unless that is aligned. It does not
            // see through a cast.
            a.ints().floats().compare_floats(floats, b.ints())
        })
    }

    pub(super) fn any(&self, mask: Value) -> Term<'a> {
        self.fold_mask(mask, Opcode::Bor).unary(Opcode::VanyTrue).resize(I64, false)
    }

    pub(super) fn all(&self, mask: Value) -> Term<'a> {
        self.fold_mask(mask, Opcode::Band).unary(Opcode::VallTrue)
    }

    fn fold_mask(&self, mask: Value, opcode: Opcode) -> Term<'a> {
        let pieces = self.values[mask.index()].iter().copied();
        pieces.reduce(|a, b| a.binary(opcode, b)).expect("a mask has a piece").read_as(I32X4)
    }

    pub(super) fn shuffle(&self, pattern: &[u8], kind: Kind, a: Value, b: Value) -> Pieces<'a> {
        let sources = [a, b].map(|value| self.values[value.index()].as_slice()).concat();
        let lanes = ints(kind).lane_count() as usize;
        let locate = |&lane: &u8| (sources[usize::from(lane) / lanes], usize::from(lane) % lanes);
        let piece = |pattern: &[u8]| pick(pattern.iter().map(locate).collect());
        pattern[..self.kernel.lanes()].chunks(lanes).map(piece).collect()
    }
}

/// One register, from a register and a lane for each of its lanes. Each shuffle merges one more source into it.
fn pick<'a>(mut picks: Vec<(Term<'a>, usize)>) -> Term<'a> {
    let lanes = picks.len();
    let ty = ints(if lanes == 2 { Kind::Bits64 } else { Kind::Bits32 });
    loop {
        let first = picks[0].0;
        let second = picks.iter().map(|pick| pick.0).find(|&source| source != first);
        let source = |lane: usize| match picks[lane] {
            (source, from) if source == first => Some(from),
            (source, from) => (Some(source) == second).then_some(lanes + from),
        };
        let low = first.read_as(ty);
        let merged = low.shuffle(second.unwrap_or(low), |lane| source(lane).unwrap_or(lane));
        if (0..lanes).all(|lane| source(lane).is_some()) {
            return merged;
        }
        picks =
            (0..lanes).map(|lane| source(lane).map_or(picks[lane], |_| (merged, lane))).collect();
    }
}

/// A mask in `count` pieces, with lanes that are twice or half as wide if need be.
pub(super) fn resize_mask(mask: Pieces<'_>, count: usize) -> Pieces<'_> {
    match (mask.len(), count) {
        (1, 2) => {
            let narrow = mask[0].read_as(I32X4);
            [0, 2]
                .into_iter()
                .map(|first| narrow.shuffle(narrow, |lane| first + lane / 2))
                .collect()
        }
        (2, 1) => smallvec![convert::low_words(&mask)],
        _ => mask,
    }
}
