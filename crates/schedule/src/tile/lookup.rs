//! Turns indices into positions that are in range: one for all lanes, or one in each.

use seamweld_fuse::{Affine, Operation, TermId};
use seamweld_kernel::{Binary, Combiner, Comparison, DType, Scalar, Unary, Vector};

use super::evaluate::nth;
use super::{Chunk, Tile};

/// The parts of an [`Operation::Lookup`].
struct Lookup<'b> {
    index: TermId,
    is_signed: bool,
    extent: Scalar,
    last: Scalar,
    conditions: &'b [Affine],
    fault: Option<u32>,
}

impl<'a> Tile<'a> {
    fn lookup(&mut self, id: TermId) -> Lookup<'a> {
        let term = self.body.term(id);
        let (Operation::Lookup { extent, conditions, fault }, &[index]) =
            (&term.operation, &term.operands[..])
        else {
            unreachable!("addresses use only lookups")
        };
        let (is_signed, last) = (self.body.term(index).dtype.is_signed(), self.size(&(extent - 1)));
        Lookup { index, is_signed, extent: self.size(extent), last, conditions, fault: *fault }
    }

    /// From here to the end of the scope, the lookup `id` gives `position` in every lane.
    pub fn assume_position(&mut self, id: TermId, position: Scalar) {
        self.scope.lookups[id.0] = Some(position);
    }

    /// The position of a lookup that is the same in every lane.
    pub fn scalar_lookup(&mut self, id: TermId) -> Scalar {
        let position = self.scope.lookups[id.0].unwrap_or_else(|| self.scalar_position(id));
        self.assume_position(id, position);
        position
    }

    fn scalar_position(&mut self, id: TermId) -> Scalar {
        let Lookup { index, is_signed, extent, last, conditions, fault } = self.lookup(id);
        let (index, is_used) = (self.scalar(index), self.holds(conditions));
        let builder = &mut self.builder;
        let (zero, minus_one) = (builder.int(0), builder.int(-1));
        let Some(fault) = fault else {
            let raised = builder.max(index, zero);
            return builder.min(raised, last);
        };
        let is_from_end = if is_signed { builder.less(index, zero) } else { zero };
        let from_end = builder.add(index, extent);
        let position = builder.choose(is_from_end, from_end, index);
        let position = builder.choose(is_used, position, zero);
        // One sign tells of both ends.
        let room = builder.sub(last, position);
        let signs = builder.or(position, room);
        let is_in_range = builder.less(minus_one, signs);
        builder.check(is_in_range, fault, index);
        if builder.outlives_checks() {
            builder.choose(is_in_range, position, zero)
        } else {
            position
        }
    }

    /// The positions in vector number `copy` of `chunk`.
    pub(super) fn vector_lookup(&mut self, id: TermId, chunk: Chunk, copy: usize) -> Vector {
        let Lookup { index, is_signed, extent, last, conditions, fault } = self.lookup(id);
        let [dtype, index_type] = [id, index].map(|id| self.body.term(id).dtype);
        // As an unsigned number, a negative position is too large.
        let unsigned = if dtype == DType::I32 { DType::U32 } else { DType::U64 };
        let indices = nth(&self.vectors(index, chunk), copy);
        let indices = self.builder.cast(index_type, dtype, indices);
        let Some(fault) = fault else {
            let last = self.builder.splat(dtype, last);
            return self.builder.binary(Binary::Min, unsigned, indices, last);
        };
        let (zero, active) = (self.zero(dtype), self.active(conditions, chunk, copy));
        let builder = &mut self.builder;
        let (mut positions, extent) = (indices, builder.splat(dtype, extent));
        if is_signed {
            let is_from_end = builder.compare(Comparison::Less, dtype, indices, zero);
            let from_end = builder.binary(Binary::Add, dtype, indices, extent);
            positions = builder.select(is_from_end, from_end, indices);
        }
        let positions = active.map_or(positions, |active| builder.select(active, positions, zero));
        let is_in_range = builder.compare(Comparison::Less, unsigned, positions, extent);
        let is_bad = builder.unary(Unary::Not, DType::Bool, is_in_range);
        self.report_any(is_bad, (dtype, indices), fault);
        match self.builder.outlives_checks() {
            true => self.builder.select(is_bad, zero, positions),
            false => positions,
        }
    }

    /// Reports the greatest of `indices` that `is_bad`, if one is.
    fn report_any(&mut self, is_bad: Vector, (dtype, indices): (DType, Vector), fault: u32) {
        let builder = &mut self.builder;
        let has_fault = builder.any(is_bad);
        builder.begin_if(has_fault, &[]);
        let lowest = builder.constant(Combiner::Max.identity(dtype));
        let bad = builder.select(is_bad, indices, lowest);
        let worst = builder.reduce_lanes(Combiner::Max, dtype, bad);
        let (never, detail) = (builder.int(0), builder.first_lane(dtype, worst));
        builder.check(never, fault, detail);
        builder.end_if(&[]);
    }
}
