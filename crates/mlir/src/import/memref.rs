//! Buffers: views of the caller's memory, and of local variables.

use seamweld_graph::{DType, Elementwise, Error, Result, Size, Value, ensure};
use seamweld_triton::{Access, Statement};

use super::slice::{Range, kept_lengths};
use super::{
    Importer, Index, Item, ints, missing, one, operand, operands_from, result_type, unknown,
    unsupported,
};
use crate::syntax::{Attribute, Name, Operation};

/// A slice of a frame.
#[derive(Clone)]
pub(super) struct Memref {
    pub home: Home,
    pub dtype: DType,
    /// One for each axis of the frame.
    pub ranges: Vec<Range>,
    /// The most that each range's length can be, where that is known.
    pub limits: Vec<Option<Size>>,
}

#[derive(Clone)]
pub(super) enum Home {
    /// The frame starts `offset` elements into a parameter. Its strides are the steps of the ranges.
    Global { buffer: usize, offset: Value },
    /// The frame is a variable's value under this shape.
    Local { variable: usize, frame: Vec<Size> },
}

impl Memref {
    fn kept(&self) -> impl Iterator<Item = (&Range, &Option<Size>)> {
        self.ranges.iter().zip(&self.limits).filter(|(range, _)| range.is_kept)
    }
}

impl Importer<'_> {
    pub(super) fn memref_operation(&mut self, op: &Operation, name: &str) -> Result<Vec<Item>> {
        let first = || operand(op, 0);
        let item = match name {
            "dealloc" | "assume_alignment" if op.results.is_empty() => return Ok(Vec::new()),
            "alloc_tensor" if op.flag("copy") => self.item(first()?)?,
            "alloc_tensor" => self.undefined(op)?,
            "alloc" | "alloca" | "alloc_workspace" => {
                let sizes = if name == "alloc_workspace" { &[] } else { &op.operands[..] };
                let shape = self.declared_shape(op, sizes)?;
                self.zeros(result_type(op)?.dtype()?, &shape).map(|zeros| self.local(zeros))?
            }
            "get_global" => {
                let global = op.word("name").and_then(|name| self.function.symbol(name));
                let global = global.ok_or_else(|| missing("name"))?;
                let initial = global
                    .attributes
                    .iter()
                    .map(|(_, own)| own)
                    .find(|own| matches!(own, Attribute::Dense(..)));
                self.constant(initial, op.types.first()).map(|value| self.local(value))?
            }
            "cast" | "memory_space_cast" | "assume_alignment" => self.item(first()?)?,
            "to_tensor" => self.memref(first()?).and_then(|memref| self.read(&memref, None))?,
            "to_memref" | "to_buffer" | "clone" => {
                self.argument(op, 0).map(|value| self.local(value))?
            }
            "copy" | "materialize_in_destination" => {
                let (source, destination) = (self.item(first()?)?, self.item(operand(op, 1)?)?);
                let value = self.fitted(&source, &destination)?;
                return self.deliver(&destination, value);
            }
            "dim" => self.dimension(op)?,
            "view" => Item::Memref(self.retyped(op)?),
            "load" | "store" => {
                let position = usize::from(name == "store");
                let (memref, indices) = (
                    self.memref(operand(op, position)?)?,
                    self.values(operands_from(op, position + 1))?,
                );
                let stored = if position == 1 { Some(self.argument(op, 0)?) } else { None };
                return self.element(&memref, &indices, stored);
            }
            "subview" => {
                let ranges = self.ranges(
                    op,
                    operands_from(op, 1),
                    result_type(op)?.shape().unwrap_or_default(),
                )?;
                Item::Memref(
                    self.memref(first()?).and_then(|memref| self.subview(&memref, ranges))?,
                )
            }
            "reinterpret_cast" => Item::Memref(self.reinterpret(op)?),
            "collapse_shape" | "expand_shape" | "reshape" => {
                Item::Memref(self.reshape_memref(op, name)?)
            }
            _ => return unknown(),
        };
        Ok(vec![item])
    }

    pub(super) fn memref(&self, name: Name) -> Result<Memref> {
        let Item::Memref(memref) = self.item(name)? else {
            return Err(Error::invalid("an operand is not a memref"));
        };
        Ok(memref)
    }

    /// A new local buffer that holds `value`.
    pub(super) fn local(&mut self, value: Value) -> Item {
        self.locals.push(value);
        Item::Memref(self.whole_local(self.locals.len() - 1, self.shape(value)))
    }

    fn whole_local(&self, variable: usize, frame: Vec<Size>) -> Memref {
        let ranges = frame.iter().cloned().map(Range::whole).collect();
        let (limits, dtype) =
            (frame.iter().cloned().map(Some).collect(), self.graph.dtype(self.locals[variable]));
        Memref { home: Home::Local { variable, frame }, dtype, ranges, limits }
    }

    pub(super) fn global(
        &self,
        buffer: usize,
        dtype: DType,
        offset: Value,
        lengths: Vec<Index>,
        strides: Vec<Index>,
    ) -> Memref {
        let limits = lengths.iter().map(|length| length.clone().size().ok()).collect();
        let range = |(length, step)| Range { length, step, ..Range::whole(Size::ZERO) };
        let ranges = lengths.into_iter().zip(strides).map(range).collect();
        Memref { home: Home::Global { buffer, offset }, dtype, ranges, limits }
    }

    /// `a + b * c`.
    pub(super) fn scaled(&mut self, a: &Index, b: &Index, c: &Index) -> Result<Index> {
        if let (Index::Known(a), Index::Known(b), Index::Known(c)) = (a, b, c) {
            return Ok(Index::Known(a + b * c));
        }
        let [a, b, c] = [self.index_value(a)?, self.index_value(b)?, self.index_value(c)?];
        self.graph.build(a + b * c).map(Index::Late)
    }

    /// The strides of a dense buffer.
    pub(super) fn dense_strides(&mut self, lengths: &[Index]) -> Result<Vec<Index>> {
        let mut strides = vec![Index::Known(1.into()); lengths.len()];
        for axis in (1..lengths.len()).rev() {
            strides[axis - 1] =
                self.scaled(&Index::Known(Size::ZERO), &strides[axis], &lengths[axis])?;
        }
        Ok(strides)
    }

    fn subview(&mut self, memref: &Memref, inner: Vec<Range>) -> Result<Memref> {
        let (rank, mut view) = (memref.kept().count(), memref.clone());
        ensure!(inner.len() == rank, "it slices {} of {rank} axes", inner.len());
        let axes = view.ranges.iter_mut().zip(&mut view.limits).filter(|(range, _)| range.is_kept);
        for ((range, limit), inner) in axes.zip(inner) {
            *limit = inner.length.clone().size().ok().or(limit.take());
            let start = self.scaled(&range.start, &inner.start, &range.step)?;
            let step = self.scaled(&Index::Known(Size::ZERO), &inner.step, &range.step)?;
            *range = Range { start, step, ..inner };
        }
        Ok(view)
    }

    fn reinterpret(&mut self, op: &Operation) -> Result<Memref> {
        let (source, mut operands) = (self.memref(operand(op, 0)?)?, operands_from(op, 1));
        let offsets = self.mixed(&ints(op, "static_offsets")?, &mut operands)?;
        let lengths = self.mixed(&ints(op, "static_sizes")?, &mut operands)?;
        let strides = self.mixed(&ints(op, "static_strides")?, &mut operands)?;
        let [offset] = &offsets[..] else { return Err(missing("offset")) };
        ensure!(lengths.len() == strides.len(), "its lists differ in length");
        match source.home {
            Home::Global { buffer, .. } => self
                .index_value(offset)
                .map(|offset| self.global(buffer, source.dtype, offset, lengths, strides)),
            Home::Local { variable, .. }
                if offset.is(0) && strides == self.dense_strides(&lengths)? =>
            {
                let frame = lengths.into_iter().map(Index::size).collect::<Result<_>>()?;
                Ok(self.whole_local(variable, frame))
            }
            Home::Local { .. } => unsupported("a strided reinterpretation of a local buffer"),
        }
    }

    /// Some bytes of a global buffer as dense elements of another type.
    fn retyped(&mut self, op: &Operation) -> Result<Memref> {
        let (source, dtype, shift) =
            (self.memref(operand(op, 0)?)?, result_type(op)?.dtype()?, self.argument(op, 1)?);
        let ((buffer, origin), size) = (self.origin(&source)?, dtype.bytes() as i64);
        let is_aligned = self.graph.build(((origin + shift) % size).equals(0))?;
        self.assert(is_aligned, "the view is not aligned")?;
        let lengths =
            self.mixed(result_type(op)?.shape().unwrap_or_default(), &mut operands_from(op, 2))?;
        let (offset, strides) =
            (self.graph.build((origin + shift) / size)?, self.dense_strides(&lengths)?);
        Ok(self.global(buffer, dtype, offset, lengths, strides))
    }

    fn reshape_memref(&mut self, op: &Operation, name: &str) -> Result<Memref> {
        let source = self.memref(operand(op, 0)?)?;
        let lengths = kept_lengths(&source.ranges);
        let old = lengths.iter().cloned().map(Index::size).collect::<Result<Vec<_>>>()?;
        let new = self.reshaped(op, name, &old)?;
        ensure!(
            old.iter().product::<Size>() == new.iter().product(),
            "it changes the number of elements"
        );
        if let Home::Local { variable, frame } = &source.home {
            return match *frame == old {
                true => Ok(self.whole_local(*variable, new)),
                false => unsupported("reshaping a part of a local buffer"),
            };
        }
        // From the innermost axis out, each new axis steps as the old axis in which it starts.
        let mut axes = Vec::from_iter(
            source.kept().map(|own| own.0).zip(&old).filter(|(_, length)| !length.is(1)),
        );
        let (mut strides, mut passed) = (Vec::new(), 1_i64);
        for length in new.iter().rev() {
            let step = axes.last().map_or(Index::Known(1.into()), |(range, _)| range.step.clone());
            strides.insert(
                0,
                self.scaled(&Index::Known(Size::ZERO), &step, &Index::Known(passed.into()))?,
            );
            passed = passed.saturating_mul(self.graph.guards.fix(length));
            while let Some((_, old)) =
                axes.pop_if(|(_, old)| old.as_constant().is_some_and(|old| old <= passed))
            {
                passed /= self.graph.guards.fix(old).max(1);
            }
        }
        let (buffer, offset) = self.origin(&source)?;
        Ok(self.global(
            buffer,
            source.dtype,
            offset,
            new.into_iter().map(Index::Known).collect(),
            strides,
        ))
    }

    /// The parameter that a global view is in, and the offset of its first element.
    pub(super) fn origin(&mut self, memref: &Memref) -> Result<(usize, Value)> {
        let Home::Global { buffer, mut offset } = memref.home else {
            return unsupported("this access to a local buffer");
        };
        for range in memref.ranges.iter().filter(|range| !range.start.is(0)) {
            let start = self.index_value(&range.start)?;
            offset = self.graph.build(offset + start)?;
        }
        Ok((buffer, offset))
    }

    pub(super) fn element_type(&mut self, item: &Item) -> Result<DType> {
        match item {
            Item::Memref(memref) => Ok(memref.dtype),
            _ => self.padded(item).map(|(value, _)| self.graph.dtype(value)),
        }
    }

    /// The shape of the block that holds an item's elements.
    pub(super) fn capacity(&mut self, item: &Item) -> Result<Vec<Size>> {
        let Item::Memref(memref) = item else {
            return self.padded(item).map(|(value, _)| self.shape(value));
        };
        let limits = memref.kept().map(|(_, limit)| limit.clone()).collect::<Option<_>>();
        limits.map_or_else(|| unsupported("an access with no bound on its size"), Ok)
    }

    /// The elements of `source` in a block that suits a copy to `destination`.
    pub(super) fn fitted(&mut self, source: &Item, destination: &Item) -> Result<Value> {
        let (own, wanted) = (self.static_shape(source)?, self.static_shape(destination)?);
        let agree = |(a, b): (&i64, &i64)| a == b || *a < 0 || *b < 0;
        let fits = own.len() == wanted.len() && own.iter().zip(&wanted).all(agree);
        ensure!(fits, "it copies the shape {own:?} to {wanted:?}");
        let item = match source {
            Item::Memref(memref) => {
                let shape = self.capacity(destination).ok();
                self.read(memref, shape)?
            }
            _ => source.clone(),
        };
        Ok(self.padded(&item)?.0)
    }

    /// The elements of a global view, in a block of `shape`.
    pub(super) fn access(&mut self, memref: &Memref, shape: &[Size]) -> Result<Access> {
        let ((buffer, mut offsets), lengths) = (self.origin(memref)?, kept_lengths(&memref.ranges));
        ensure!(shape.len() == lengths.len(), "it moves {} axes to {}", shape.len(), lengths.len());
        for (axis, (range, limit)) in memref.kept().enumerate() {
            let positions = self.graph.positions(&shape[axis], axis, shape.len())?;
            let step = self.index_value(&range.step)?;
            offsets = self.graph.build(offsets + positions * step)?;
            if let Index::Known(length) = &range.length {
                ensure!(
                    length.is_at_most(&shape[axis]),
                    "it moves {} elements of an axis to {length}",
                    shape[axis]
                );
            } else if limit.as_ref().is_none_or(|limit| !limit.is_at_most(&shape[axis])) {
                let whole = Range { length: range.length.clone(), ..Range::whole(Size::ZERO) };
                self.check_ranges(&shape[axis..=axis], &[whole])?;
            }
        }
        let (offsets, mask) =
            (self.graph.broadcast(offsets, shape)?, self.start_mask(&lengths, shape)?);
        self.checked(buffer, offsets, mask)
    }

    pub(super) fn checked(
        &mut self,
        buffer: usize,
        offsets: Value,
        mask: Option<Value>,
    ) -> Result<Access> {
        Ok(Access { buffer, offsets, mask, site: self.site("{}")? })
    }

    pub(super) fn load(&mut self, access: Access, dtype: DType) -> Result<Value> {
        let result = self.given(dtype, &self.shape(access.offsets))?;
        self.emit(Statement::Load { access, result }).map(|()| result)
    }

    /// What `memref` holds. A global one is read into a block of `shape`, if that is given.
    pub(super) fn read(&mut self, memref: &Memref, shape: Option<Vec<Size>>) -> Result<Item> {
        if let Home::Local { variable, frame } = &memref.home {
            let whole = self.graph.reshape(self.locals[*variable], frame)?;
            return self.extract(whole, &memref.ranges);
        }
        let shape = shape.map_or_else(|| self.capacity(&Item::Memref(memref.clone())), Ok)?;
        let access = self.access(memref, &shape)?;
        let value = self.load(access, memref.dtype)?;
        Ok(access
            .mask
            .map_or(Item::Tensor(value), |_| Item::Partial(value, kept_lengths(&memref.ranges))))
    }

    pub(super) fn write(&mut self, memref: &Memref, value: Value) -> Result<()> {
        let Home::Local { variable, frame } = &memref.home else {
            let access = self.access(memref, &self.shape(value))?;
            return self.emit(Statement::Store { access, value });
        };
        let old = self.locals[*variable];
        let base = self.graph.reshape(old, frame)?;
        let mut value = value;
        for (axis, length) in kept_lengths(&memref.ranges).into_iter().enumerate() {
            if let (Index::Known(length), true) = (length, self.effects.is_some()) {
                value = self.graph.slice_axis(value, axis, Size::ZERO, length, 1)?;
            }
        }
        let new = self.insert(base, value, &memref.ranges)?;
        self.locals[*variable] = self.graph.reshape(new, &self.shape(old))?;
        Ok(())
    }

    /// Loads one element, or stores `stored` there.
    pub(super) fn element(
        &mut self,
        memref: &Memref,
        indices: &[Value],
        stored: Option<Value>,
    ) -> Result<Vec<Item>> {
        if let (Some(_), None) = (&self.domain, stored) {
            return one(self.elements_in_region(memref, indices));
        }
        let ranges = self.point_ranges(indices)?;
        let view = self.subview(memref, ranges)?;
        match stored {
            Some(value) => self.deliver(&Item::Memref(view), value),
            None => Ok(vec![self.read(&view, None)?]),
        }
    }

    /// In a region the indices are tensors, and a load gathers.
    fn elements_in_region(&mut self, memref: &Memref, indices: &[Value]) -> Result<Value> {
        if let Home::Local { .. } = memref.home {
            let whole = self.whole(&Item::Memref(memref.clone()))?;
            return self.element_of(whole, indices);
        }
        let (buffer, mut offsets) = self.origin(memref)?;
        for ((range, _), index) in memref.kept().zip(indices) {
            let step = self.index_value(&range.step)?;
            offsets = self.graph.build(offsets + *index * step)?;
        }
        self.checked(buffer, offsets, None).and_then(|access| self.load(access, memref.dtype))
    }
}
