//! Rearranging, cutting, joining and bordering tensors.

use crate::{Coordinate, Elementwise, Graph, Literal, Result, Size, Tensor, Value, ensure};

/// What lies beyond the edge of a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Border {
    /// One element.
    Fill(Literal),
    /// The nearest element.
    Edge,
    /// The mirror image, without the edge repeated.
    Reflect,
    /// The tensor again.
    Wrap,
}

impl Graph {
    /// A tensor of this shape with every element equal to `fill`.
    pub fn full(&mut self, shape: &[Size], fill: Literal) -> Result<Value> {
        self.literal(fill).and_then(|fill| self.broadcast(fill, shape))
    }

    /// These sizes as an `i64` tensor of rank 1.
    pub fn sizes(&mut self, sizes: &[Size]) -> Result<Value> {
        if let Some(list) = sizes.iter().map(Size::as_constant).collect::<Option<Vec<_>>>() {
            return self.constant(Tensor::from_slice(&[list.len()], &list)?);
        }
        let scalars = sizes.iter().map(|size| self.size(size)).collect::<Result<Vec<_>>>()?;
        self.stack(&scalars, 0)
    }

    /// 0, 1, ..., `length - 1` along one of `rank` axes. The others have length 1.
    pub fn positions(
        &mut self,
        length: impl Into<Size>,
        axis: usize,
        rank: usize,
    ) -> Result<Value> {
        self.iota(length).and_then(|iota| self.place(iota, &[axis], rank))
    }

    /// `x` with its axis `i` at `places[i]` among `rank` axes. The others have length 1.
    pub fn place(&mut self, x: Value, places: &[usize], rank: usize) -> Result<Value> {
        let (own, mut shape) = (self.rank(x), vec![Size::ONE; rank]);
        ensure!(places.len() == own, "expected a tensor of rank {} but found {own}", places.len());
        check_axes(places, rank)?;
        places.iter().zip(self.shape(x)).for_each(|(&place, size)| shape[place] = size.clone());
        self.view(x, places.iter().map(|&place| Coordinate::axis(place)).collect(), &shape)
    }

    /// `x` with new axes of length 1, which are these axes of the result.
    pub fn unsqueeze(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        let rank = self.rank(x) + axes.len();
        check_axes(axes, rank)?;
        self.place(x, &other_axes(axes, rank), rank)
    }

    /// `x` without these axes, which must have length 1.
    pub fn squeeze(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        check_axes(axes, self.rank(x))?;
        for &axis in axes {
            let length = self.length(x, axis)?;
            let found = self.guards.hint(&length);
            ensure!(
                self.guards.equal(&length, &Size::ONE),
                "axis {axis} has length {found}, not 1"
            );
        }
        self.drop_axes(x, axes, &Size::ZERO)
    }

    /// `x` at one position of `axis`, without that axis. A negative position counts from the end.
    pub fn at(&mut self, x: Value, axis: usize, position: impl Into<Size>) -> Result<Value> {
        let (position, length) = (position.into(), self.length(x, axis)?);
        let from_end = self.guards.less(&position, &Size::ZERO);
        let offset = if from_end { &position + &length } else { position.clone() };
        let [index, offset_hint, length] =
            [&position, &offset, &length].map(|x| self.guards.hint(x));
        if !(0..length).contains(&offset_hint) {
            return Err(crate::Error::out_of_range(index, length));
        }
        self.drop_axes(x, &[axis], &offset)
    }

    /// `x` with two axes exchanged.
    pub fn transpose(&mut self, x: Value, first: usize, second: usize) -> Result<Value> {
        self.length(x, first.max(second))?;
        let mut order: Vec<usize> = (0..self.rank(x)).collect();
        order.swap(first, second);
        self.permute(x, &order)
    }

    /// `x` backwards along `axis`.
    pub fn flip(&mut self, x: Value, axis: usize) -> Result<Value> {
        let length = self.length(x, axis)?;
        self.slice_axis(x, axis, &length - 1, length, -1)
    }

    /// `x` with the axes in `range` replaced by axes of these lengths.
    pub fn reshape_axes(
        &mut self,
        x: Value,
        range: std::ops::Range<usize>,
        lengths: &[Size],
    ) -> Result<Value> {
        let shape = self.shape(x);
        ensure!(shape.get(range.clone()).is_some(), "rank {} lacks axes {range:?}", shape.len());
        self.reshape(x, &[&shape[..range.start], lengths, &shape[range.end..]].concat())
    }

    /// `x` with the axes in `range` joined into one.
    pub fn flatten(&mut self, x: Value, range: std::ops::Range<usize>) -> Result<Value> {
        let length = self.shape(x).get(range.clone()).unwrap_or_default().iter().product();
        self.reshape_axes(x, range, &[length])
    }

    /// `x` with `axis` split in two, of which the first has length `parts`.
    pub fn unflatten(&mut self, x: Value, axis: usize, parts: impl Into<Size>) -> Result<Value> {
        let (length, parts) = (self.length(x, axis)?, parts.into());
        let each = length.exact_div(&parts).unwrap_or_else(|| length.floor_div(&parts));
        let [whole, count] = [&length, &parts].map(|size| self.guards.hint(size));
        ensure!(count > 0 && whole % count == 0, "a length of {whole} has no {count} equal parts");
        self.reshape_axes(x, axis..axis + 1, &[parts, each])
    }

    /// `x[start:end:step]` along `axis`: negative bounds count from the end, and both are clamped.
    pub fn slice(
        &mut self,
        x: Value,
        axis: usize,
        start: &Size,
        end: &Size,
        step: i64,
    ) -> Result<Value> {
        ensure!(step != 0, "the step of a slice cannot be 0");
        let (length, backwards) = (self.length(x, axis)?, i64::from(step < 0));
        let (low, high) = (Size::from(-backwards), &length - backwards);
        let [start, end] = [start, end].map(|bound| self.clamp_bound(bound, &length, &low, &high));
        let span = if step > 0 { end - &start } else { &start - end };
        let count = match step.checked_abs() {
            _ if self.guards.less(&span, &Size::ZERO) => Size::ZERO,
            Some(stride @ ..0x4000_0000_0000_0000) => span.ceil_div(stride),
            _ => span.minimum(1),
        };
        let step = if count.is_at_most(&Size::ONE) { 1 } else { step };
        self.slice_axis(x, axis, start, count, step)
    }

    /// Consecutive pieces of `x` along `axis`, whose lengths add up to its own.
    pub fn split(&mut self, x: Value, axis: usize, lengths: &[Size]) -> Result<Vec<Value>> {
        let (whole, total) = (self.length(x, axis)?, lengths.iter().sum());
        let [found, sum] = [&whole, &total].map(|size| self.guards.hint(size));
        ensure!(self.guards.equal(&whole, &total), "pieces of {sum} in all do not split {found}");
        let mut end = Size::ZERO;
        let piece = |length: &Size| {
            end = &end + length;
            self.slice_axis(x, axis, &end - length, length.clone(), 1)
        };
        lengths.iter().map(piece).collect()
    }

    /// Tensors of one shape, side by side along a new axis.
    pub fn stack(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        let parts = parts.iter().map(|&part| self.unsqueeze(part, &[axis]));
        parts.collect::<Result<Vec<_>>>().and_then(|parts| self.concat(&parts, axis))
    }

    /// The whole of `axis`, `count` times over.
    pub fn tile(&mut self, x: Value, axis: usize, count: &Size) -> Result<Value> {
        self.repeat_at(x, axis, axis, count)
    }

    /// Each element along `axis`, `count` times over.
    pub fn repeat_each(&mut self, x: Value, axis: usize, count: &Size) -> Result<Value> {
        self.repeat_at(x, axis, axis + 1, count)
    }

    /// `x` with a border of these widths before and after each axis. A negative width crops.
    pub fn border(&mut self, x: Value, widths: &[[Size; 2]], border: Border) -> Result<Value> {
        ensure!(widths.len() == self.rank(x), "padding needs {} widths a side", self.rank(x));
        let mut positive = |width: &Size| {
            if self.guards.less(width, &Size::ZERO) { Size::ZERO } else { width.clone() }
        };
        let (before, after): (Vec<_>, Vec<_>) =
            widths.iter().map(|[first, last]| (positive(first), positive(last))).unzip();
        let crop = |graph: &mut Self, x| {
            widths.iter().enumerate().try_fold(x, |x, (axis, [first, last])| {
                let (start, cut) = (&before[axis] - first, &after[axis] - last);
                let kept = graph.length(x, axis)? - &start - cut;
                graph.slice_axis(x, axis, start, kept, 1)
            })
        };
        // A crop may reach into a filled border, but what is cropped is never repeated.
        if let Border::Fill(fill) = border {
            return self.pad(x, &before, &after, fill).and_then(|padded| crop(self, padded));
        }
        let cropped = crop(self, x)?;
        (0..widths.len()).try_fold(cropped, |x, axis| {
            self.extend_axis(x, axis, &before[axis], &after[axis], border)
        })
    }

    /// [`Graph::border`] along one axis only.
    pub fn border_axis(
        &mut self,
        x: Value,
        axis: usize,
        own: [Size; 2],
        border: Border,
    ) -> Result<Value> {
        self.length(x, axis)?;
        let mut widths = vec![Default::default(); self.rank(x)];
        widths[axis] = own;
        self.border(x, &widths, border)
    }

    /// The upper or lower triangle of each matrix in `x`, from the `i64` scalar `diagonal` on.
    pub fn triangle(&mut self, x: Value, diagonal: Value, upper: bool) -> Result<Value> {
        let rank = self.rank(x);
        ensure!(rank >= 2, "a tensor of rank {rank} has no triangle");
        let row = self.positions(self.length(x, rank - 2)?, 0, 2)?;
        let column = self.iota(self.length(x, rank - 1)?)?;
        let offset = column - row;
        let kept = if upper { diagonal.at_most(offset) } else { offset.at_most(diagonal) };
        self.build(kept.select(x, 0))
    }

    fn extend_axis(
        &mut self,
        x: Value,
        axis: usize,
        before: &Size,
        after: &Size,
        border: Border,
    ) -> Result<Value> {
        if before.is(0) && after.is(0) {
            return Ok(x);
        }
        let length = self.length(x, axis)?;
        let last = &length - 1;
        ensure!(self.guards.at_most(&Size::ZERO, &last), "an empty axis has no border to repeat");
        let (starts, step, reach) = match border {
            Border::Reflect => ([before.clone(), &last - 1], -1, &last),
            Border::Wrap => ([&length - before, Size::ZERO], 1, &length),
            Border::Edge | Border::Fill(_) => ([Size::ZERO, last.clone()], 0, &Size::SATURATED),
        };
        if self.guards.at_most(before, reach) && self.guards.at_most(after, reach) {
            let [first, second] = starts;
            let head = self.slice_axis(x, axis, first, before.clone(), step)?;
            let tail = self.slice_axis(x, axis, second, after.clone(), step)?;
            return self.concat(&[head, x, tail], axis);
        }
        // The border is wider than the tensor, so it goes round more than once.
        let position = self.iota(before + &length + after)? - before;
        let index = match border {
            Border::Reflect => {
                ((position.abs() + &last) % (&last * 2) - &last).abs().minimum(&last)
            }
            _ => position % &length,
        };
        let index = self.build(index)?;
        self.take(x, axis, index)
    }

    fn repeat_at(&mut self, x: Value, axis: usize, new_axis: usize, count: &Size) -> Result<Value> {
        self.length(x, axis)?;
        if count.is(1) {
            return Ok(x);
        }
        let mut shape = self.shape(x).to_vec();
        shape.insert(new_axis, count.clone());
        let repeated = self.spread(x, &[new_axis], &shape)?;
        self.flatten(repeated, axis..axis + 2)
    }

    /// `x` repeated along these axes of `shape`, which it lacks. This undoes a reduction's shape.
    pub fn spread(&mut self, x: Value, axes: &[usize], shape: &[Size]) -> Result<Value> {
        let coordinates = other_axes(axes, shape.len()).into_iter().map(Coordinate::axis);
        self.view(x, coordinates.collect(), shape)
    }

    fn drop_axes(&mut self, x: Value, axes: &[usize], position: &Size) -> Result<Value> {
        let (mut coordinates, mut shape) = (Vec::new(), Vec::new());
        for (axis, length) in self.shape(x).iter().enumerate() {
            if axes.contains(&axis) {
                coordinates.push(Coordinate::at(position));
            } else {
                coordinates.push(Coordinate::axis(shape.len()));
                shape.push(length.clone());
            }
        }
        self.view(x, coordinates, &shape)
    }

    fn clamp_bound(&mut self, bound: &Size, length: &Size, low: &Size, high: &Size) -> Size {
        match bound.as_constant() {
            // No tensor is this long. Exporters write such numbers to mean "to the end".
            Some(..=-0x4000_0000_0000_0000) => low.clone(),
            Some(0x4000_0000_0000_0000..) => high.clone(),
            _ if self.guards.less(bound, &Size::ZERO) => {
                let position = bound + length;
                if self.guards.less(&position, low) { low.clone() } else { position }
            }
            _ if self.guards.at_most(bound, high) => bound.clone(),
            _ => high.clone(),
        }
    }
}

/// The axes below `rank` that are not among `axes`.
pub(super) fn other_axes(axes: &[usize], rank: usize) -> Vec<usize> {
    (0..rank).filter(|axis| !axes.contains(axis)).collect()
}

pub(super) fn check_axes(axes: &[usize], rank: usize) -> Result<()> {
    ensure!(rank <= crate::MAX_RANK, "a tensor can have at most {} axes", crate::MAX_RANK);
    let valid =
        |(position, axis): (usize, &usize)| *axis < rank && !axes[..position].contains(axis);
    ensure!(axes.iter().enumerate().all(valid), "{axes:?} are not distinct axes of rank {rank}");
    Ok(())
}
