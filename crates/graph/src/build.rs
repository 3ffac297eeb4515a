//! A checked builder for each primitive.
//!
//! Operands broadcast as in NumPy, through inserted views. Types are never converted silently.

use crate::print::at_hints;
use crate::verify::contracted_shape;
use crate::{
    Binary, Combiner, Comparison, Coordinate, DType, Error, Graph, Literal, Op, Pick, Result,
    Shape, Size, Tensor, Unary, Value, ensure,
};

impl Graph {
    /// One known element, of rank 0.
    pub fn literal(&mut self, literal: Literal) -> Result<Value> {
        self.push_checked(Op::Literal(literal), &[], literal.dtype, Shape::default())
    }

    /// Known contents, which are shared and not copied.
    pub fn constant(&mut self, tensor: Tensor) -> Result<Value> {
        let (dtype, shape): (_, Shape) = (tensor.dtype(), tensor.shape().iter().copied().collect());
        if tensor.len() == 1 {
            let element = self.literal(tensor.get(0))?;
            return self.broadcast(element, &shape);
        }
        self.push_checked(Op::Constant(tensor), &[], dtype, shape)
    }

    /// The value of a size, as an `i64` of rank 0.
    pub fn size(&mut self, size: impl Into<Size>) -> Result<Value> {
        let size = size.into();
        match size.as_constant() {
            Some(constant) => self.literal(Literal::from_i64(DType::I64, constant)),
            None => self.push_checked(Op::Size(size), &[], DType::I64, Shape::default()),
        }
    }

    /// 0, 1, ..., `length - 1` as `i64`.
    pub fn iota(&mut self, length: impl Into<Size>) -> Result<Value> {
        self.push_checked(Op::Iota, &[], DType::I64, [length.into()].into())
    }

    /// A function of each element.
    pub fn unary(&mut self, unary: Unary, x: Value) -> Result<Value> {
        self.elementwise(Op::Unary(unary), [x], self.dtype(x))
    }

    /// A function of each pair of elements.
    pub fn binary(&mut self, binary: Binary, left: Value, right: Value) -> Result<Value> {
        self.elementwise(Op::Binary(binary), [left, right], self.dtype(left))
    }

    /// A comparison of each pair of elements.
    pub fn compare(&mut self, comparison: Comparison, left: Value, right: Value) -> Result<Value> {
        self.elementwise(Op::Compare(comparison), [left, right], DType::Bool)
    }

    /// `then` where `condition` is true, and `otherwise` elsewhere.
    pub fn select(&mut self, condition: Value, then: Value, otherwise: Value) -> Result<Value> {
        self.elementwise(Op::Select, [condition, then, otherwise], self.dtype(then))
    }

    /// Each element converted to `dtype`.
    pub fn cast(&mut self, x: Value, dtype: DType) -> Result<Value> {
        if self.dtype(x) == dtype { Ok(x) } else { self.elementwise(Op::Cast, [x], dtype) }
    }

    /// Each element's bits read as `dtype`, which has the same width.
    pub fn bitcast(&mut self, x: Value, dtype: DType) -> Result<Value> {
        if self.dtype(x) == dtype { Ok(x) } else { self.elementwise(Op::Bitcast, [x], dtype) }
    }

    /// The same elements in row-major order under another shape.
    pub fn reshape(&mut self, x: Value, shape: &[Size]) -> Result<Value> {
        let source = self.shape(x);
        if !source.iter().filter(|size| !size.is(1)).eq(shape.iter().filter(|size| !size.is(1))) {
            return self.push_checked(Op::Reshape, &[x], self.dtype(x), shape.into());
        }
        // Only axes of length 1 come and go, which a view says more plainly.
        let mut long_axes = (0..shape.len()).filter(|&axis| !shape[axis].is(1));
        let mut follow = |size: &Size| if size.is(1) { None } else { long_axes.next() };
        let coordinates =
            source.iter().map(|size| follow(size).map(Coordinate::axis).unwrap_or_default());
        if source == shape { Ok(x) } else { self.view(x, coordinates.collect(), shape) }
    }

    /// A tensor of this shape that reads `x` at one coordinate for each of its axes.
    pub fn view(
        &mut self,
        x: Value,
        coordinates: Vec<Coordinate>,
        shape: &[Size],
    ) -> Result<Value> {
        let identity = coordinates.iter().map(Coordinate::as_axis).eq((0..shape.len()).map(Some));
        if identity && self.shape(x) == shape {
            return Ok(x);
        }
        self.push_checked(Op::View(coordinates), &[x], self.dtype(x), shape.into())
    }

    /// A tensor whose axis `i` is axis `order[i]` of `x`.
    pub fn permute(&mut self, x: Value, order: &[usize]) -> Result<Value> {
        let source = self.shape(x);
        let place = |axis| order.iter().position(|&from| from == axis).map(Coordinate::axis);
        let coordinates: Option<Vec<_>> = (0..source.len()).map(place).collect();
        let coordinates = coordinates.filter(|_| order.len() == source.len()).ok_or_else(|| {
            Error::invalid(format!("{order:?} is not an order of {} axes", source.len()))
        })?;
        let shape: Vec<Size> = order.iter().map(|&axis| source[axis].clone()).collect();
        self.view(x, coordinates, &shape)
    }

    /// `x` repeated along new leading axes and along those of length 1.
    pub fn broadcast(&mut self, x: Value, shape: &[Size]) -> Result<Value> {
        if self.shape(x) == shape {
            return Ok(x);
        }
        let source = self.node(x).shape.clone();
        let coordinates = shape.len().checked_sub(source.len()).and_then(|leading| {
            let axes = source.iter().zip(leading..);
            axes.map(|(length, axis)| self.stretch(length, &shape[axis], axis)).collect()
        });
        match coordinates {
            Some(coordinates) => self.view(x, coordinates, shape),
            None => Err(self.mismatch("cannot broadcast", &source, "to", shape)),
        }
    }

    /// The shape that tensors of these two shapes broadcast to.
    pub fn broadcast_shapes(&mut self, left: &[Size], right: &[Size]) -> Result<Vec<Size>> {
        let (long, short) = if left.len() < right.len() { (right, left) } else { (left, right) };
        let mut shape = long.to_vec();
        for (length, other) in shape.iter_mut().rev().zip(short.iter().rev()) {
            if other.is(1) || other == length {
                continue;
            }
            let hints = [self.guards.hint(length), self.guards.hint(other)];
            *length = match hints {
                _ if length.is(1) => other.clone(),
                // The simpler of two equal sizes, so that the choice does not depend on their order.
                [a, b] if a == b && self.guards.equal(length, other) => other.min(length).clone(),
                [1, _] if self.guards.equal(length, &Size::ONE) => other.clone(),
                [_, 1] if self.guards.equal(other, &Size::ONE) => continue,
                _ => return Err(self.mismatch("cannot broadcast", left, "with", right)),
            };
        }
        Ok(shape)
    }

    /// `length` elements along one axis, from `start` on and `step` apart.
    pub fn slice_axis(
        &mut self,
        x: Value,
        axis: usize,
        start: Size,
        length: Size,
        step: i64,
    ) -> Result<Value> {
        if self.length(x, axis)? == length && start.is(0) && step == 1 {
            return Ok(x);
        }
        let mut shape = self.shape(x).to_vec();
        let mut coordinates: Vec<_> = (0..shape.len()).map(Coordinate::axis).collect();
        shape[axis] = length;
        coordinates[axis] = Coordinate::at(start);
        coordinates[axis].terms.extend((step != 0).then_some((axis, step)));
        self.view(x, coordinates, &shape)
    }

    /// `x` inside a border of `fill`, with these widths at the start and end of each axis.
    pub fn pad(
        &mut self,
        x: Value,
        before: &[Size],
        after: &[Size],
        fill: Literal,
    ) -> Result<Value> {
        let rank = self.rank(x);
        ensure!(before.len() == rank && after.len() == rank, "padding needs {rank} widths a side");
        if before.iter().chain(after).all(|width| width.is(0)) {
            return Ok(x);
        }
        let shape = (0..rank).map(|axis| &before[axis] + &self.shape(x)[axis] + &after[axis]);
        let op = Op::Pad { before: before.to_vec(), fill };
        self.push_checked(op, &[x], self.dtype(x), shape.collect())
    }

    /// Tensors one after another along `axis`. Their other axes must agree.
    pub fn concat(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        ensure!(!parts.is_empty(), "there is nothing to concatenate");
        let mut shape = self.shape(parts[0]).to_vec();
        let (mut conformed, mut total) = (Vec::with_capacity(parts.len()), Size::ZERO);
        self.length(parts[0], axis)?;
        for &part in parts {
            shape[axis] = self.length(part, axis)?;
            total = total + &shape[axis];
            let part = self.conform(part, &shape)?;
            conformed.extend((!shape[axis].is(0)).then_some(part));
        }
        shape[axis] = total;
        match conformed[..] {
            [] => Ok(parts[0]),
            [only] if self.dtype(only) == self.dtype(parts[0]) => Ok(only),
            _ => self.push_checked(
                Op::Concat { axis },
                &conformed,
                self.dtype(parts[0]),
                shape.into(),
            ),
        }
    }

    /// A tensor of this shape that reads `source` at one pick for each of its axes. The indices
    /// are broadcast to the shape.
    pub fn gather(
        &mut self,
        source: Value,
        picks: &[Pick],
        indices: &[Value],
        shape: &[Size],
    ) -> Result<Value> {
        let operands = self.with_indices(&[source], indices, shape)?;
        self.push_checked(Op::Gather(picks.to_vec()), &operands, self.dtype(source), shape.into())
    }

    /// `base` with `updates` written at one pick for each of its axes. The indices are broadcast
    /// to the shape of the updates.
    pub fn scatter(
        &mut self,
        base: Value,
        updates: Value,
        picks: &[Pick],
        indices: &[Value],
        combiner: Option<Combiner>,
    ) -> Result<Value> {
        let walked = self.node(updates).shape.clone();
        let operands = self.with_indices(&[base, updates], indices, &walked)?;
        let op = Op::Scatter { picks: picks.to_vec(), combiner };
        self.push_checked(op, &operands, self.dtype(base), self.node(base).shape.clone())
    }

    /// The elements along `axes` combined. The result lacks those axes.
    pub fn reduce(&mut self, x: Value, combiner: Combiner, axes: &[usize]) -> Result<Value> {
        if axes.is_empty() {
            return Ok(x);
        }
        let mut axes = axes.to_vec();
        axes.sort_unstable();
        let kept = self.shape(x).iter().enumerate().filter(|(axis, _)| !axes.contains(axis));
        let shape = kept.map(|(_, length)| length).collect();
        self.push_checked(Op::Reduce { combiner, axes }, &[x], self.dtype(x), shape)
    }

    /// Each element combined with all those before it along `axis`.
    pub fn scan(&mut self, x: Value, combiner: Combiner, axis: usize) -> Result<Value> {
        self.elementwise(Op::Scan { combiner, axis }, [x], self.dtype(x))
    }

    /// `[batch.., rows.., depth..]` times `[batch.., depth.., columns..]`, summed over the depth.
    /// `batch` and `depth` count axes.
    pub fn contract(
        &mut self,
        left: Value,
        right: Value,
        batch: usize,
        depth: usize,
    ) -> Result<Value> {
        let shapes = [left, right].map(|value| self.node(value).shape.clone());
        let mismatch =
            |graph: &Self| graph.mismatch("cannot multiply", &shapes[0], "by", &shapes[1]);
        if shapes.iter().any(|shape| shape.len() < batch.saturating_add(depth)) {
            return Err(mismatch(self));
        }
        let (mut first, mut second) = (shapes[0].to_vec(), shapes[1].to_vec());
        let shared = (0..batch).chain(first.len() - depth..first.len());
        for (axis, length) in shared.zip(&mut second) {
            if !self.guards.equal(&first[axis], length) {
                return Err(mismatch(self));
            }
            *length = Size::from((&first[axis]).min(length));
            first[axis] = length.clone();
        }
        let shape =
            contracted_shape(&first, &second, batch, depth).ok_or_else(|| mismatch(self))?;
        let operands = [self.conform(left, &first)?, self.conform(right, &second)?];
        self.push_checked(Op::Contract { batch, depth }, &operands, self.dtype(left), shape.into())
    }

    /// The positions along `axis` of the first `count` elements in sorted order.
    pub fn sort(
        &mut self,
        x: Value,
        axis: usize,
        is_descending: bool,
        count: Size,
    ) -> Result<Value> {
        let (length, mut shape) = (self.length(x, axis)?, self.shape(x).to_vec());
        let [wanted, found] = [&count, &length].map(|size| self.guards.hint(size));
        ensure!(wanted <= found, "cannot take the first {wanted} of {found} elements");
        shape[axis] = count;
        self.push_checked(Op::Sort { axis, is_descending }, &[x], DType::I64, shape.into())
    }

    /// How many calls of the model came before this one, as a `u64` of rank 0.
    pub fn call_number(&mut self) -> Result<Value> {
        self.push_checked(Op::Call, &[], DType::U64, Shape::default())
    }

    /// The length of one axis of `x`.
    pub fn length(&self, x: Value, axis: usize) -> Result<Size> {
        self.shape(x).get(axis).cloned().ok_or_else(|| {
            Error::invalid(format!("a tensor of rank {} has no axis {axis}", self.rank(x)))
        })
    }

    /// `x` with structurally this shape, which must equal its own.
    pub fn conform(&mut self, x: Value, shape: &[Size]) -> Result<Value> {
        let source = self.node(x).shape.clone();
        if source.len() != shape.len()
            || !source.iter().zip(shape).all(|(own, wanted)| self.guards.equal(own, wanted))
        {
            return Err(self.mismatch("expected the shape", shape, "but found", &source));
        }
        self.broadcast(x, shape)
    }

    fn elementwise<const COUNT: usize>(
        &mut self,
        op: Op,
        mut operands: [Value; COUNT],
        dtype: DType,
    ) -> Result<Value> {
        let mut shape = self.node(operands[0]).shape.clone();
        for &operand in &operands[1..] {
            let other = self.node(operand).shape.clone();
            if other != shape && !other.is_empty() {
                shape = self.broadcast_shapes(&shape, &other)?.into();
            }
        }
        for operand in &mut operands {
            *operand = self.broadcast(*operand, &shape)?;
        }
        self.push_checked(op, &operands, dtype, shape)
    }

    /// Where to read an axis of `length` for result axis `axis`, if it broadcasts to `target`.
    fn stretch(&mut self, length: &Size, target: &Size, axis: usize) -> Option<Coordinate> {
        let repeats = length.is(1) && !target.is(1);
        if !repeats && self.guards.hint(length) == self.guards.hint(target) {
            self.guards.equal(length, target).then(|| Coordinate::axis(axis))
        } else {
            self.guards.equal(length, &Size::ONE).then(Coordinate::default)
        }
    }

    fn with_indices(
        &mut self,
        first: &[Value],
        indices: &[Value],
        shape: &[Size],
    ) -> Result<Vec<Value>> {
        let indices = indices.iter().map(|&index| self.broadcast(index, shape));
        first.iter().copied().map(Ok).chain(indices).collect()
    }

    fn mismatch(&self, problem: &str, left: &[Size], link: &str, right: &[Size]) -> Error {
        let [left, right] = [left, right].map(|shape| at_hints(shape, &self.guards));
        Error::invalid(format!("{problem} {left} {link} {right}"))
    }
}
