//! Scaled dot-product attention, and rotary position embeddings.

use crate::{Combiner, DType, Elementwise, Formula, Graph, Result, Size, Value, ensure};

/// The options of [`Graph::attention`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Attention {
    /// What the scores are multiplied by. The default is one over the root of the head size.
    pub scale: Option<f64>,
    /// If given, the scores become `cap * tanh(score / cap)`.
    pub cap: Option<f64>,
    /// Added to the scores.
    pub bias: Option<Value>,
    /// False where a query may not see a key.
    pub visible: Option<Value>,
}

/// Attention's result, and the stages of its `[.., heads, queries, keys]` scores, which are widened.
#[derive(Clone, Copy, Debug)]
pub struct Attended {
    /// `[.., heads, queries, value size]`.
    pub output: Value,
    /// The scaled products of queries and keys.
    pub scores: Value,
    /// The scores after the cap.
    pub capped: Value,
    /// The scores after the bias and the mask too.
    pub masked: Value,
    /// Their softmax.
    pub weights: Value,
}

impl Graph {
    /// Attention over `[.., heads, length, size]`. Groups of query heads may share a head of the
    /// keys and values. A query that sees no key gives zeros.
    pub fn attention(
        &mut self,
        [query, key, value]: [Value; 3],
        options: Attention,
    ) -> Result<Attended> {
        let rank = self.rank(query);
        let alike = self.rank(key) == rank && self.rank(value) == rank;
        ensure!(rank >= 2 && alike, "queries, keys and values need one rank of at least 2");
        let (dtype, last) = (self.dtype(query), rank - 1);
        let [key, value] =
            [key, value].map(|x| self.widen(x).and_then(|x| self.share_heads(x, query)));
        let (query, key) = (self.widen(query)?, self.transpose(key?, last - 1, last)?);
        let products = self.matmul(query, key)?;
        let scores = self.build(products * self.score_scale(query, options.scale)?)?;
        let capped = options.cap.map_or(scores.into(), |cap| (scores / cap).tanh() * cap);
        let capped = self.build(capped)?;
        let mut masked = self.affine(capped, None, options.bias, self.dtype(capped))?;
        if let Some(visible) = options.visible {
            let visible = self.broadcast(visible, &self.node(masked).shape.clone())?;
            masked = self.build(visible.select(masked, f64::NEG_INFINITY))?;
        }
        let mut weights = self.softmax(masked, &[last])?;
        if masked != capped {
            let maximum = self.reduce(masked, Combiner::Max, &[last])?;
            let blind = self.spread_like(maximum.equals(f64::NEG_INFINITY), &[last], masked)?;
            weights = self.build(blind.select(0, weights))?;
        }
        let value = self.cast(value?, self.dtype(weights))?;
        let output = self.matmul(weights, value)?;
        Ok(Attended { output: self.cast(output, dtype)?, scores, capped, masked, weights })
    }

    /// `x` with pairs along its last axis turned by the angles that have these cosines and sines.
    /// A pair is two neighbours if `interleaved`, and otherwise one from each half.
    pub fn rotate_pairs(
        &mut self,
        x: Value,
        cos: Value,
        sin: Value,
        interleaved: bool,
    ) -> Result<Value> {
        ensure!(self.rank(x) > 0 && self.dtype(x) != DType::Bool, "only vectors can be rotated");
        let last = self.rank(x) - 1;
        self.widened(x, |graph, x| {
            let halves = graph.rotated_halves(x, cos, sin, interleaved)?;
            let turned = graph.stack(&halves, last + usize::from(interleaved))?;
            graph.flatten(turned, last..last + 2)
        })
    }

    /// The first and the second element of each pair that [`Self::rotate_pairs`] gives, for an `x` of 32 bits or more.
    pub fn rotated_halves(
        &mut self,
        x: Value,
        cos: Value,
        sin: Value,
        interleaved: bool,
    ) -> Result<[Value; 2]> {
        let last = self.rank(x).saturating_sub(1);
        let parts = if interleaved { self.length(x, last)?.floor_div(2) } else { Size::from(2) };
        let pair_axis = last + usize::from(interleaved);
        let (cos, sin) = (self.widen(cos)?, self.widen(sin)?);
        let pairs = self.unflatten(x, last, parts)?;
        let length = self.length(pairs, pair_axis)?;
        ensure!(self.guards.fix(&length) == 2, "the size must be even");
        let (real, imaginary) = (self.at(pairs, pair_axis, 0)?, self.at(pairs, pair_axis, 1)?);
        Ok([self.build(real * cos - imaginary * sin)?, self.build(real * sin + imaginary * cos)?])
    }

    pub(super) fn score_scale(&self, query: Value, scale: Option<f64>) -> Result<Formula> {
        let size = self.length(query, self.rank(query) - 1)?;
        Ok(scale.map_or_else(|| 1.0 / Formula::from(size).sqrt(), Formula::from))
    }

    /// Keys or values with each head repeated for the query heads that share it.
    pub(super) fn share_heads(&mut self, x: Value, query: Value) -> Result<Value> {
        let Some(axis) = self.rank(x).checked_sub(3) else { return Ok(x) };
        let (own, wanted) = (self.length(x, axis)?, self.length(query, axis)?);
        if own.is(1) || self.guards.equal(&own, &wanted) {
            return Ok(x);
        }
        self.repeat_each(x, axis, &wanted.floor_div(own))
    }
}
