//! The backward passes of convolution, pooling and attention.

use crate::{
    Attended, DType, Elementwise, Formula, Graph, Literal, Pooling, Result, Size, Value, Window,
};

impl Graph {
    /// What a convolution's input gets of its result's `gradient`. The input has these spatial `lengths`.
    pub fn convolution_input_gradient(
        &mut self,
        gradient: Value,
        weights: Value,
        lengths: &[Size],
        windows: &[Window],
        groups: i64,
    ) -> Result<Value> {
        let mut windows = windows.to_vec();
        for (axis, (window, length)) in (2..).zip(windows.iter_mut().zip(lengths)) {
            let reach = (self.length(gradient, axis)? - 1) * window.stride + window.extent();
            window.padding[1] = reach - &window.padding[0] - length;
        }
        self.transposed_convolution(gradient, weights, None, &windows, groups)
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
        let sums =
            self.convolution_input_gradient(planes, ones, &shape[2..], &pooling.windows, 1)?;
        self.reshape(sums, shape)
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
        let positions = self.build(positions.minimum(length - 1))?;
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
        let of_scores = attended.weights * (of_weights - mean) * self.score_scale(query, scale)?;
        let of_scores = self.build(of_scores.cast(dtype))?;
        Ok([
            self.matmul(of_scores, keys)?,
            self.summed_over_queries(of_scores.into(), query, key, dtype)?,
            self.summed_over_queries(attended.weights.into(), gradient, value, dtype)?,
        ])
    }

    /// The transposed `weights` times `rows`, summed over the heads that share each head of `like`.
    fn summed_over_queries(
        &mut self,
        weights: Formula,
        rows: Value,
        like: Value,
        dtype: DType,
    ) -> Result<Value> {
        let (weights, last) = (self.build(weights.cast(dtype))?, self.rank(like) - 1);
        let weights = self.transpose(weights, last - 1, last)?;
        let product = self.matmul(weights, rows)?;
        if self.shape(product) == self.shape(like) {
            return Ok(product);
        }
        let groups = self.unflatten(product, last - 2, self.length(like, last - 2)?)?;
        self.sum(groups, &[last - 1])
    }
}
