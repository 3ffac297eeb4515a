//! Slices of tensors and of local buffers.
//!
//! In a kernel a slice whose size is computed keeps the length of its source, and only its start counts.

use seamweld_graph::{Coordinate, DType, Elementwise, Literal, Pick, Result, Size, Value, ensure};

use super::{Importer, Index, Item, ints, unsupported};
use crate::syntax::{DYNAMIC, Name, Operation};

/// One axis of a slice's source.
#[derive(Clone, PartialEq)]
pub(super) struct Range {
    pub start: Index,
    pub length: Index,
    pub step: Index,
    /// Whether the slice has this axis. One of length 1 may be dropped.
    pub is_kept: bool,
}

impl Range {
    pub fn whole(length: Size) -> Self {
        let (start, step) = (Index::Known(Size::ZERO), Index::Known(1.into()));
        Self { start, length: Index::Known(length), step, is_kept: true }
    }
}

/// The lengths of the axes that a slice has.
pub(super) fn kept_lengths(ranges: &[Range]) -> Vec<Index> {
    ranges.iter().filter(|range| range.is_kept).map(|range| range.length.clone()).collect()
}

impl Importer<'_> {
    /// The offsets, sizes and strides of `op`, whose slice has the axes `shape`.
    pub(super) fn ranges(
        &mut self,
        op: &Operation,
        mut operands: &[Name],
        shape: &[i64],
    ) -> Result<Vec<Range>> {
        let declared = ints(op, "static_sizes")?;
        let starts = self.mixed(&ints(op, "static_offsets")?, &mut operands)?;
        let lengths = self.mixed(&declared, &mut operands)?;
        let steps = self.mixed(&ints(op, "static_strides")?, &mut operands)?;
        let rank = lengths.len();
        ensure!(starts.len() == rank && steps.len() == rank, "its lists differ in length");
        let (mut spare, mut rest) = (rank.saturating_sub(shape.len()), shape);
        let mut ranges = Vec::new();
        for (axis, ((start, length), step)) in
            starts.into_iter().zip(lengths).zip(steps).enumerate()
        {
            let is_kept = spare == 0 || declared[axis] != 1 || rest.first() == Some(&1);
            spare -= usize::from(!is_kept);
            rest = rest.get(usize::from(is_kept)..).unwrap_or_default();
            ranges.push(Range { start, length, step, is_kept });
        }
        Ok(ranges)
    }

    /// The axes of `item` as a type would list them.
    pub(super) fn static_shape(&mut self, item: &Item) -> Result<Vec<i64>> {
        let known = |length: &Index| length.clone().size().ok().and_then(|size| size.as_constant());
        Ok(self.lengths(item)?.iter().map(|length| known(length).unwrap_or(DYNAMIC)).collect())
    }

    pub(super) fn lengths(&mut self, item: &Item) -> Result<Vec<Index>> {
        match item {
            Item::Partial(_, lengths) => Ok(lengths.clone()),
            Item::Memref(memref) => Ok(kept_lengths(&memref.ranges)),
            _ => self
                .whole(item)
                .map(|value| self.shape(value).into_iter().map(Index::Known).collect()),
        }
    }

    /// Refuses a slice that leaves `shape`, now or when the kernel runs.
    pub(super) fn check_ranges(&mut self, shape: &[Size], ranges: &[Range]) -> Result<()> {
        ensure!(ranges.len() == shape.len(), "it slices {} of {} axes", ranges.len(), shape.len());
        for (Range { start, length, step, .. }, extent) in ranges.iter().zip(shape) {
            if let (Index::Known(start), Index::Known(length), Index::Known(step)) =
                (start, length, step)
            {
                let (last, guards) = (start + (length - 1) * step, &mut self.graph.guards);
                let mut is_inside =
                    |at: &Size| guards.at_most(&Size::ZERO, at) && guards.less(at, extent);
                let fits =
                    is_inside(start) && is_inside(&last) || guards.equal(length, &Size::ZERO);
                ensure!(fits, "the slice leaves an axis of length {}", guards.hint(extent));
                continue;
            }
            let [start, length, step] =
                [self.index_value(start)?, self.index_value(length)?, self.index_value(step)?];
            let fits = !start.less(0) & (start + (length - 1) * step).less(extent);
            let fits = self.graph.build(fits | length.less(1))?;
            self.assert(fits, &format!("the slice leaves an axis of length {extent}"))?;
        }
        Ok(())
    }

    /// The mask of the first `lengths` positions in `shape`, unless that is all.
    pub(super) fn start_mask(
        &mut self,
        lengths: &[Index],
        shape: &[Size],
    ) -> Result<Option<Value>> {
        let mut mask = None;
        for (axis, (length, extent)) in lengths.iter().zip(shape).enumerate() {
            if *length != Index::Known(extent.clone()) {
                let (positions, length) =
                    (self.graph.positions(extent, axis, shape.len())?, self.index_value(length)?);
                let inside = positions.less(length);
                mask = Some(
                    self.graph.build(mask.map_or(inside.clone(), |mask: Value| mask & inside))?,
                );
            }
        }
        mask.map(|mask| self.graph.broadcast(mask, shape)).transpose()
    }

    pub(super) fn extract(&mut self, source: Value, ranges: &[Range]) -> Result<Item> {
        let extents = self.shape(source);
        self.check_ranges(&extents, ranges)?;
        let capacity = |(range, extent): (&Range, &Size)| {
            range.length.clone().size().unwrap_or(extent.clone())
        };
        let shape = Vec::from_iter(ranges.iter().zip(&extents).map(capacity));
        let mut coordinates = Vec::new();
        for (axis, range) in ranges.iter().enumerate() {
            let is_inside =
                matches!(range.length, Index::Known(_)) || range.start.is(0) && range.step.is(1);
            if let (Index::Known(offset), Index::Known(step), true) =
                (&range.start, &range.step, is_inside)
            {
                coordinates.push(Coordinate {
                    offset: offset.clone(),
                    terms: vec![(axis, self.graph.guards.fix(step))],
                });
            }
        }
        let sliced = if coordinates.len() == ranges.len() {
            self.graph.view(source, coordinates, &shape)?
        } else {
            let mut indices = Vec::new();
            for (axis, range) in ranges.iter().enumerate() {
                let positions = self.graph.positions(&shape[axis], axis, shape.len())?;
                let (start, step) =
                    (self.index_value(&range.start)?, self.index_value(&range.step)?);
                indices.push(self.graph.build(positions * step + start)?);
            }
            self.pick(source, &indices, &shape)?
        };
        let dropped = Vec::from_iter((0..ranges.len()).filter(|axis| !ranges[*axis].is_kept));
        let (value, lengths) = (self.graph.squeeze(sliced, &dropped)?, kept_lengths(ranges));
        let is_partial = lengths.iter().any(|length| matches!(length, Index::Late(_)));
        Ok(if is_partial { Item::Partial(value, lengths) } else { Item::Tensor(value) })
    }

    /// The elements of `source` at one tensor of indices for each axis.
    pub(super) fn pick(
        &mut self,
        source: Value,
        indices: &[Value],
        shape: &[Size],
    ) -> Result<Value> {
        self.graph.gather(
            source,
            &Vec::from_iter((0..indices.len()).map(Pick::Index)),
            indices,
            shape,
        )
    }

    /// `base` with `part` in the place of a slice.
    pub(super) fn insert(&mut self, base: Value, part: Value, ranges: &[Range]) -> Result<Value> {
        let (shape, dtype) = (self.shape(base), self.graph.dtype(base));
        self.check_ranges(&shape, ranges)?;
        ensure!(self.graph.dtype(part) == dtype, "it puts {} into {dtype}", self.graph.dtype(part));
        let dropped = Vec::from_iter((0..ranges.len()).filter(|axis| !ranges[*axis].is_kept));
        let part = self.graph.unsqueeze(part, &dropped)?;
        ensure!(self.graph.rank(part) == shape.len(), "the slice has the wrong number of axes");
        let known = |range: &Range| {
            range
                .step
                .is(1)
                .then_some((range.start.clone().size().ok()?, range.length.clone().size().ok()?))
        };
        let Some(known) = ranges.iter().map(known).collect::<Option<Vec<_>>>() else {
            return self.insert_anywhere(base, part, ranges);
        };
        let (before, lengths): (Vec<_>, Vec<_>) = known.into_iter().unzip();
        let part = self.graph.conform(part, &lengths)?;
        if lengths == shape {
            return Ok(part);
        }
        let after = Vec::from_iter(
            (0..shape.len()).map(|axis| &shape[axis] - &before[axis] - &lengths[axis]),
        );
        if let Some(fill) = self.graph.as_literal(base) {
            let padded = self.graph.pad(part, &before, &after, fill)?;
            return self.graph.conform(padded, &shape);
        }
        let truths = self.graph.full(&lengths, Literal::from_i64(DType::Bool, 1))?;
        let inside = self.graph.pad(truths, &before, &after, Literal::from_i64(DType::Bool, 0))?;
        let padded = self.graph.pad(part, &before, &after, Literal::from_i64(dtype, 0))?;
        self.graph.select(inside, padded, base)
    }

    fn insert_anywhere(&mut self, base: Value, part: Value, ranges: &[Range]) -> Result<Value> {
        let (shape, own) = (self.shape(base), self.shape(part));
        let (mut indices, mut inside) = (Vec::new(), self.number(DType::Bool, 1)?);
        for (axis, range) in ranges.iter().enumerate() {
            let positions = self.graph.positions(&shape[axis], axis, shape.len())?;
            let (start, length) =
                (self.index_value(&range.start)?, self.index_value(&range.length)?);
            let mut index = self.graph.build(positions - start)?;
            if !range.step.is(1) {
                let Index::Known(step) = &range.step else {
                    return unsupported("a computed stride");
                };
                inside = self.graph.build(inside & (index % step).equals(0))?;
                index = self.graph.build(index / step)?;
            }
            inside = self.graph.build(inside & start.at_most(positions) & index.less(length))?;
            // A kernel reads zeros outside a block, where a graph would fail.
            let clamped = index.minimum(&own[axis] - 1).maximum(0);
            indices.push(if self.effects.is_some() { index } else { self.graph.build(clamped)? });
        }
        if own == shape && ranges.iter().all(|range| range.start.is(0) && range.step.is(1)) {
            let lengths = Vec::from_iter(ranges.iter().map(|range| range.length.clone()));
            let mask = self.start_mask(&lengths, &shape)?;
            return mask.map_or(Ok(part), |mask| self.graph.select(mask, part, base));
        }
        let moved = self.pick(part, &indices, &shape)?;
        self.graph.select(inside, moved, base)
    }
}
