//! The backward passes of convolution, pooling, borders and attention.

use crate::{
    Attended, Border, Combiner, Coordinate, Elementwise, Formula, Graph, Literal, Op, Pooling,
    Result, Size, Value, Window,
};

impl Graph {
    /// What a convolution's input gets of its result's `gradient`. The input has the shape of `x`.
    pub fn convolution_input_gradient(
        &mut self,
        gradient: Value,
        weights: Value,
        x: Value,
        windows: &[Window],
        groups: i64,
    ) -> Result<Value> {
        let (mut windows, shape) = (windows.to_vec(), self.shape(x).to_vec());
        for (axis, (window, length)) in (2..).zip(windows.iter_mut().zip(shape.iter().skip(2))) {
            let reach = (self.length(gradient, axis)? - 1) * window.stride + window.extent();
            window.padding[1] = reach - &window.padding[0] - length;
        }
        // The gradient is likely to be used beside `x`.
        let is_channels_last = matches!(&self.node(x).op, Op::View(coordinates)
            if coordinates.last().and_then(Coordinate::as_axis) == Some(1));
        self.spread_windows(gradient, weights, &windows, groups, !is_channels_last)
    }

    /// What the weights of a convolution of `x` get of its result's `gradient`.
    pub fn convolution_weights_gradient(
        &mut self,
        x: Value,
        gradient: Value,
        windows: &[Window],
        groups: i64,
    ) -> Result<Value> {
        let pooling = Pooling { windows: windows.to_vec(), round_up: false };
        let mut patches = self.patches(x, &pooling, Literal::from_i64(self.dtype(x), 0))?;
        let rank = windows.len();
        for axis in 2..2 + rank {
            patches =
                self.slice_axis(patches, axis, Size::ZERO, self.length(gradient, axis)?, 1)?;
        }
        let (patches, gradient) =
            (self.unflatten(patches, 1, groups)?, self.unflatten(gradient, 1, groups)?);
        let (steps, kernel) = (3..3 + rank, 3 + rank..3 + 2 * rank);
        let left =
            self.permute(gradient, &Vec::from_iter([1, 2, 0].into_iter().chain(steps.clone())))?;
        let order = [1, 0].into_iter().chain(steps).chain([2]).chain(kernel);
        let right = self.permute(patches, &Vec::from_iter(order))?;
        let product = self.contract(left, right, 1, 1 + rank)?;
        self.flatten(product, 0..2)
    }

    /// Each element of `gradient` added to all of its window, in a result of this `shape`.
    pub fn sum_pool_gradient(
        &mut self,
        gradient: Value,
        shape: &[Size],
        pooling: &Pooling,
    ) -> Result<Value> {
        let planes = self.reshape_axes(gradient, 0..2, &[&shape[0] * &shape[1], Size::ONE])?;
        let kernel = [1, 1].into_iter().chain(pooling.windows.iter().map(|window| window.size));
        let one = Literal::from_i64(self.dtype(gradient), 1);
        let ones = self.full(&Vec::from_iter(kernel.map(Size::from)), one)?;
        let like = self.full(&[&self.shape(planes)[..2], &shape[2..]].concat(), one)?;
        let sums = self.convolution_input_gradient(planes, ones, like, &pooling.windows, 1)?;
        self.reshape(sums, shape)
    }

    /// Each element of `gradient` added at its one of `positions` within a plane, in a result of this `shape`.
    pub fn max_pool_gradient(
        &mut self,
        gradient: Value,
        positions: Value,
        shape: &[Size],
        pooling: &Pooling,
    ) -> Result<Value> {
        /// With more windows over an element, adding at each position is quicker than asking each window.
        const MOST_ASKED: i64 = 25;
        let zero = Literal::from_i64(self.dtype(gradient), 0);
        let reaches = pooling.windows.iter().map(reach).collect::<Option<Vec<_>>>();
        let asked = |reaches: &Vec<[i64; 2]>| {
            reaches.iter().map(|[back, on]| back + on + 1).fold(1, i64::saturating_mul)
        };
        if let Some(reaches) = reaches.filter(|own| asked(own) <= MOST_ASKED) {
            return self.ask_windows([gradient, positions], shape, &pooling.windows, &reaches);
        }
        let zeros = self.full(shape, zero)?;
        let [zeros, gradient, positions] =
            [zeros, gradient, positions].map(|x| self.flatten(x, 2..shape.len()));
        let sums = self.put_along(zeros?, 2, positions?, gradient?, Some(Combiner::Sum))?;
        self.reshape(sums, shape)
    }

    /// The same, where element `step * stride + phase` asks the windows that reach it, near window `step`.
    fn ask_windows(
        &mut self,
        [gradient, positions]: [Value; 2],
        shape: &[Size],
        windows: &[Window],
        reaches: &[[i64; 2]],
    ) -> Result<Value> {
        // The last step may overhang the plane.
        let spans = shape[2..].iter().zip(windows).map(|(length, own)| length + own.stride);
        let dtype = self.position_type(&spans.product());
        let operands = [gradient, self.cast(positions, dtype)?];
        let (rank, mut widths) = (2 + 2 * windows.len(), vec![Default::default(); 2]);
        let (mut coordinates, mut lengths) =
            (vec![Coordinate::axis(0), Coordinate::axis(1)], shape[..2].to_vec());
        let (mut taps, mut own) = (Vec::new(), Formula::from(0));
        for (axis, (window, &[back, on])) in (2..).zip(windows.iter().zip(reaches)) {
            let (step, steps) = (lengths.len(), shape[axis].ceil_div(window.stride));
            widths.push([back.into(), &steps + on - self.length(operands[0], axis)?]);
            coordinates.push(Coordinate {
                offset: Size::ZERO,
                terms: vec![(step, 1), (rank + taps.len(), 1)],
            });
            let whole = rank + windows.len();
            own = own * &shape[axis]
                + self.positions(&steps, step, whole)?.cast(dtype) * window.stride
                + self.positions(window.stride, step + 1, whole)?.cast(dtype);
            lengths.extend([steps, window.stride.into()]);
            taps.push(Size::from(back + on + 1));
        }
        let [gradient, positions] = operands.map(|x| {
            let padded =
                self.border(x, &widths, Border::Fill(Literal::from_i64(self.dtype(x), 0)))?;
            self.view(padded, coordinates.clone(), &[&lengths[..], &taps].concat())
        });
        let mut sums = self.sum(
            positions?.equals(own).select(gradient?, 0),
            &Vec::from_iter(rank..rank + taps.len()),
        )?;
        for (axis, length) in shape.iter().enumerate().skip(2) {
            sums = self.flatten(sums, axis..axis + 2)?;
            sums = self.slice_axis(sums, axis, Size::ZERO, length.clone(), 1)?;
        }
        Ok(sums)
    }

    /// What a tensor gets of the `gradient` of itself with a reflected or repeated border along `axis`.
    pub fn border_gradient(
        &mut self,
        gradient: Value,
        axis: usize,
        [before, after]: [Size; 2],
        border: Border,
    ) -> Result<Value> {
        let length = self.length(gradient, axis)? - &before - &after;
        let parts = self.split(gradient, axis, &[before, length.clone(), after])?;
        let (mut sum, zeros) = (parts[1], Border::Fill(Literal::from_i64(self.dtype(gradient), 0)));
        for (side, part) in [parts[0], parts[2]].into_iter().enumerate() {
            let (folded, gap) = match border {
                Border::Reflect => (self.flip(part, axis)?, Size::ONE),
                _ => (
                    self.sum(part, &[axis]).and_then(|total| self.unsqueeze(total, &[axis]))?,
                    Size::ZERO,
                ),
            };
            let mut widths = [gap.clone(), &length - gap - self.length(folded, axis)?];
            widths.rotate_left(side);
            let placed = self.border_axis(folded, axis, widths, zeros)?;
            sum = self.build(sum + placed)?;
        }
        Ok(sum)
    }

    /// The sums of `count` spans that cover `axis` evenly, and overlap where `count` does not divide it.
    /// An element lies in a span just when the span lies in the element's, so this is its own backward pass.
    pub fn adaptive_sums(&mut self, x: Value, axis: usize, count: &Size) -> Result<Value> {
        let length = self.length(x, axis)?;
        if self.guards.equal(&(length.floor_div(count) * count), &length) {
            let spans = self.unflatten(x, axis, count)?;
            return self.sum(spans, &[axis + 1]);
        }
        let widest = (length.ceil_div(count) + 1).minimum(&length);
        let [start, end] = self.adaptive_spans(&length, count, 0, 2)?;
        let positions = self.iota(widest).and_then(|offset| self.build(start + offset))?;
        let inside = self.build(positions.less(end))?;
        let inside = self.place(inside, &[axis, axis + 1], self.rank(x) + 1)?;
        let positions = self.build(positions.minimum(length - 1).maximum(0))?;
        let spans = self.take(x, axis, positions)?;
        self.sum(inside.select(spans, 0), &[axis + 1])
    }

    /// Where each span of [`Graph::adaptive_sums`] starts and ends, along one of `rank` axes.
    pub fn adaptive_spans(
        &mut self,
        length: &Size,
        count: &Size,
        axis: usize,
        rank: usize,
    ) -> Result<[Value; 2]> {
        let span = self.positions(count, axis, rank)?;
        Ok([
            self.build(span * length / count)?,
            self.build(((span + 1) * length + (count - 1)) / count)?,
        ])
    }

    /// What the queries, keys and values of an attention without a cap get of its result's `gradient`.
    pub fn attention_gradients(
        &mut self,
        [query, key, value]: [Value; 3],
        attended: &Attended,
        gradient: Value,
        scale: Option<f64>,
    ) -> Result<[Value; 3]> {
        let (dtype, last) = (self.dtype(query), self.rank(query) - 1);
        let (keys, values) = (self.share_heads(key, query)?, self.share_heads(value, query)?);
        let (wide, output) = (self.widen(gradient)?, self.widen(attended.output)?);
        let values =
            self.transpose(values, last - 1, last).and_then(|values| self.widen(values))?;
        let (of_weights, mean) = (self.matmul(wide, values)?, self.sum(wide * output, &[last])?);
        let mean = self.spread_like(mean, &[last], of_weights)?;
        // Rounded for both their uses, they are stored once.
        let weights = self.cast(attended.weights, dtype)?;
        let of_scores =
            self.widen(weights)? * (of_weights - mean) * self.score_scale(query, scale)?;
        let of_scores = self.build(of_scores.cast(dtype))?;
        Ok([
            self.matmul(of_scores, keys)?,
            self.summed_over_queries(of_scores, query, key)?,
            self.summed_over_queries(weights, gradient, value)?,
        ])
    }

    /// The transposed `weights` times `rows`, summed over the heads that share each head of `like`.
    fn summed_over_queries(&mut self, weights: Value, rows: Value, like: Value) -> Result<Value> {
        let last = self.rank(like) - 1;
        let weights = self.transpose(weights, last - 1, last)?;
        let product = self.matmul(weights, rows)?;
        if self.shape(product) == self.shape(like) {
            return Ok(product);
        }
        let groups = self.unflatten(product, last - 2, self.length(like, last - 2)?)?;
        self.sum(groups, &[last - 1])
    }
}

/// How many windows before and after the one at its own step may cover an element.
fn reach(window: &Window) -> Option<[i64; 2]> {
    let (before, extent) = (window.padding[0].as_constant()?, window.extent().as_constant()?);
    Some([
        (extent - 1 - before).max(0) / window.stride,
        (before + window.stride - 1) / window.stride,
    ])
}
