//! Triton's pointers, block pointers and descriptors, and the accesses through them.

use seamweld_graph::{Combiner, DType, Elementwise, Error, Literal, Result, Size, Value, ensure};
use seamweld_triton::{Access, Statement};

use super::{Importer, Item, ints, missing, operand, operands_from};
use crate::syntax::{Attribute, Name, Operation, Type};

/// One pointer, or a block of them, into one parameter.
#[derive(Clone, Copy)]
pub(super) struct Pointer {
    pub buffer: usize,
    pub dtype: DType,
    /// In elements, as `i64`s.
    pub offsets: Value,
}

/// A block pointer, or a tensor descriptor.
#[derive(Clone)]
pub(super) struct Window {
    pub frame: Frame,
    pub starts: Vec<Value>,
}

/// The tensor that a window moves over.
#[derive(Clone, PartialEq)]
pub(super) struct Frame {
    buffer: usize,
    dtype: DType,
    origin: Value,
    lengths: Vec<Value>,
    strides: Vec<Value>,
    block: Vec<Size>,
    pads_with_nan: bool,
}

const UPDATES: &[&str] =
    &["", "and", "or", "xor", "add", "fadd", "max", "min", "umax", "umin", "exch"];

impl Importer<'_> {
    pub(super) fn recast(&mut self, pointer: Pointer, dtype: DType) -> Result<Pointer> {
        let [old, new] = [pointer.dtype, dtype].map(|own| own.bytes() as i64);
        let offsets = if old == new {
            pointer.offsets
        } else {
            self.graph.build(pointer.offsets * old / new)?
        };
        Ok(Pointer { dtype, offsets, ..pointer })
    }

    pub(super) fn add_to_pointer(&mut self, op: &Operation) -> Result<Pointer> {
        let (pointer, steps) = (self.pointer(operand(op, 0)?)?, self.argument(op, 1)?);
        ensure!(!self.graph.dtype(steps).is_float(), "its offsets are not integers");
        let steps = self.graph.conform(steps, &self.shape(pointer.offsets))?;
        let offsets = self.graph.build(pointer.offsets + steps.cast(DType::I64))?;
        Ok(Pointer { offsets, ..pointer })
    }

    fn pointer(&self, name: Name) -> Result<Pointer> {
        let Item::Pointer(pointer) = self.item(name)? else {
            return Err(Error::invalid("an operand is not a pointer"));
        };
        Ok(pointer)
    }

    fn wide(&mut self, names: &[Name]) -> Result<Vec<Value>> {
        let widened = |name: &Name| {
            self.value(*name)
                .and_then(|x| self.graph.conform(x, &[]))
                .and_then(|x| self.graph.cast(x, DType::I64))
        };
        names.iter().map(widened).collect()
    }

    pub(super) fn window(&mut self, op: &Operation) -> Result<Window> {
        let Pointer { buffer, dtype, offsets: origin } = self.pointer(operand(op, 0)?)?;
        let written = op
            .types
            .first()
            .and_then(|own| if let Type::Pointer(block) = own { block.shape() } else { None });
        let block =
            Vec::from_iter(written.unwrap_or_default().iter().map(|length| Size::from(*length)));
        let (rank, mut numbers) = (block.len(), self.wide(operands_from(op, 1))?);
        ensure!(
            rank > 0 && (numbers.len() == 2 * rank || numbers.len() == 3 * rank),
            "its lists do not fit its type"
        );
        numbers.resize(3 * rank, self.number(DType::I64, 0)?);
        let (starts, strides) = (numbers.split_off(2 * rank), numbers.split_off(rank));
        let frame = Frame {
            buffer,
            dtype,
            origin,
            lengths: numbers,
            strides,
            block,
            pads_with_nan: pads_with_nan(op),
        };
        Ok(Window { frame, starts })
    }

    /// A descriptor from the host. The arguments that follow it are its lengths and its strides.
    pub(super) fn descriptor(
        &mut self,
        pointer: Pointer,
        block: &[i64],
        following: &[Item],
    ) -> Result<Window> {
        let (Pointer { buffer, dtype, offsets: origin }, rank) = (pointer, block.len());
        ensure!(
            following.len() >= 2 * rank,
            "a descriptor is not followed by its lengths and strides"
        );
        let widened =
            |item: &Item| self.whole(item).and_then(|number| self.graph.cast(number, DType::I64));
        let mut lengths = following[..2 * rank].iter().map(widened).collect::<Result<Vec<_>>>()?;
        let (strides, block) =
            (lengths.split_off(rank), block.iter().map(|length| Size::from(*length)).collect());
        let frame = Frame { buffer, dtype, origin, lengths, strides, block, pads_with_nan: false };
        Ok(Window { frame, starts: vec![self.number(DType::I64, 0)?; rank] })
    }

    pub(super) fn advanced(&mut self, op: &Operation, steps: &[Name]) -> Result<Window> {
        let Item::Window(mut window) = self.item(operand(op, 0)?)? else {
            return Err(Error::invalid("an operand is no block pointer or descriptor"));
        };
        ensure!(steps.len() == window.starts.len(), "it needs {} offsets", window.starts.len());
        for (start, step) in window.starts.iter_mut().zip(self.wide(steps)?) {
            *start = self.graph.build(*start + step)?;
        }
        Ok(window)
    }

    /// The elements of a window, masked along the `checked` axes.
    fn framed(&mut self, window: &Window, checked: &[i64]) -> Result<Access> {
        let (frame, mut mask) = (&window.frame, None::<Value>);
        let mut offsets = frame.origin;
        for (axis, start) in window.starts.iter().enumerate() {
            let positions = self.graph.positions(&frame.block[axis], axis, frame.block.len())?;
            let (at, zero) = (self.graph.build(positions + *start)?, self.number(DType::I64, 0)?);
            offsets = self.graph.build(offsets + at * frame.strides[axis])?;
            if checked.contains(&(axis as i64)) {
                let inside = zero.at_most(at) & at.less(frame.lengths[axis]);
                mask = Some(self.graph.build(mask.map_or(inside.clone(), |mask| mask & inside))?);
            }
        }
        let mask = mask.map(|mask| self.graph.broadcast(mask, &frame.block)).transpose()?;
        self.checked(frame.buffer, offsets, mask)
    }

    /// What the first operand points to, under the mask at `position` if there is one, and its type.
    fn pointed(&mut self, op: &Operation, position: usize) -> Result<(Access, DType)> {
        if let Item::Window(window) = self.item(operand(op, 0)?)? {
            let checked = op
                .attribute("boundaryCheck")
                .map_or(Ok(Vec::new()), |_| ints(op, "boundaryCheck"))?;
            return Ok((self.framed(&window, &checked)?, window.frame.dtype));
        }
        let Pointer { buffer, dtype, offsets } = self.pointer(operand(op, 0)?)?;
        let mut mask = None;
        if let Some(&name) = op.operands.get(position) {
            let own =
                self.value(name).and_then(|own| self.graph.conform(own, &self.shape(offsets)))?;
            ensure!(self.graph.dtype(own) == DType::Bool, "its mask is not of i1");
            mask = Some(own);
        }
        Ok((self.checked(buffer, offsets, mask)?, dtype))
    }

    fn described(&mut self, op: &Operation, indices: &[Name]) -> Result<(Access, Frame)> {
        let window = self.advanced(op, indices)?;
        Ok((self.framed(&window, &Vec::from_iter(0..indices.len() as i64))?, window.frame))
    }

    pub(super) fn triton_load(&mut self, op: &Operation, name: &str) -> Result<Value> {
        let (access, dtype, is_nan, other) = if name == "load" {
            let (access, dtype) = self.pointed(op, 1)?;
            (access, dtype, pads_with_nan(op), op.operands.get(2))
        } else {
            let (access, frame) = self.described(op, operands_from(op, 1))?;
            (access, frame.dtype, frame.pads_with_nan, None)
        };
        let other = match other {
            Some(&other) => Some(self.value(other)?),
            None => is_nan
                .then(|| self.graph.literal(Literal::from_f64(dtype, f64::NAN)))
                .transpose()?,
        };
        let loaded = self.load(access, dtype)?;
        match (access.mask, other) {
            (Some(mask), Some(other))
                if self.graph.as_literal(other) != Some(Combiner::Sum.identity(dtype)) =>
            {
                self.graph.select(mask, loaded, other)
            }
            _ => Ok(loaded),
        }
    }

    pub(super) fn triton_store(&mut self, op: &Operation, name: &str) -> Result<()> {
        let (access, dtype, value) = if name == "store" {
            let (access, dtype) = self.pointed(op, 2)?;
            (access, dtype, self.argument(op, 1)?)
        } else {
            // Custom syntax has the value last, and generic syntax second.
            let rest = operands_from(op, 1);
            let is_first = self.argument(op, 1).is_ok_and(|second| self.graph.rank(second) > 0);
            let (value, indices) = if is_first { rest.split_first() } else { rest.split_last() }
                .ok_or_else(|| missing("value"))?;
            let (access, frame) = self.described(op, indices)?;
            (access, frame.dtype, self.value(*value)?)
        };
        ensure!(
            self.graph.dtype(value) == dtype,
            "it stores {} through pointers to {dtype}",
            self.graph.dtype(value)
        );
        let value = self.graph.conform(value, &self.shape(access.offsets))?;
        self.emit(Statement::Store { access, value })
    }

    pub(super) fn triton_atomic(&mut self, op: &Operation, name: &str) -> Result<Value> {
        let (is_swap, second) = (name == "atomic_cas", self.argument(op, 1)?);
        let (access, _) = self.pointed(op, if is_swap { usize::MAX } else { 2 })?;
        let (value, expected) =
            if is_swap { (self.argument(op, 2)?, Some(second)) } else { (second, None) };
        self.atomic(
            access,
            op.choice("atomic_rmw_op", UPDATES).unwrap_or_default(),
            value,
            expected,
        )
    }
}

fn pads_with_nan(op: &Operation) -> bool {
    op.attribute("padding") == Some(&Attribute::Int(2)) || op.word("padding") == Some("nan")
}
