//! Statistics along axes, and the normalisations that are built on them.

use super::layout::check_axes;
use crate::{Border, Combiner, DType, Elementwise, Formula, Graph, Result, Size, Value, ensure};

/// A tensor brought to a mean of 0 and a variance of 1. Its parts have the widened type.
#[derive(Clone, Copy, Debug)]
pub struct Normalized {
    /// The result, with the shape of the source.
    pub value: Value,
    /// The source's mean, without the reduced axes.
    pub mean: Value,
    /// The source's variance, without the reduced axes.
    pub variance: Value,
    /// `1 / sqrt(variance + epsilon)`, without the reduced axes.
    pub inverse_deviation: Value,
}

impl Graph {
    /// The sum of a formula's elements along `axes`.
    pub fn sum(&mut self, formula: impl Into<Formula>, axes: &[usize]) -> Result<Value> {
        self.build(formula).and_then(|x| self.reduce(x, Combiner::Sum, axes))
    }

    /// The mean of a formula's elements along `axes`. That of integers is truncated.
    pub fn mean(&mut self, formula: impl Into<Formula>, axes: &[usize]) -> Result<Value> {
        let x = self.build(formula)?;
        check_axes(axes, self.rank(x))?;
        let count: Size = axes.iter().map(|&axis| &self.shape(x)[axis]).product();
        // The sum of small integers may not fit their type, though their mean does.
        let narrow = self.dtype(x).is_integer() && self.dtype(x).bytes() < 8;
        let wide = if narrow { self.cast(x, DType::I64) } else { self.widen(x) }?;
        let sum = self.sum(wide, axes)?;
        self.build((sum / count).cast(self.dtype(x)))
    }

    /// `exp(x)` over its sum along `axes`.
    pub fn softmax(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        self.widened(x, |graph, x| {
            let shifted = graph.below_maximum(x, axes)?;
            let sum = graph.sum(shifted.exp(), axes)?;
            let scale = graph.spread_like(1.0 / sum, axes, x)?;
            graph.build(shifted.exp() * scale)
        })
    }

    /// The logarithm of [`Graph::softmax`], accurate where that is tiny and where it is nearly 1.
    pub fn log_softmax(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        self.widened(x, |graph, x| {
            let shifted = graph.below_maximum(x, axes)?;
            // A maximum adds exactly 1 to the sum, which would swallow a small remainder.
            let is_maximum = graph.build(shifted.equals(0))?;
            let rest = graph.sum(is_maximum.select(0, shifted.exp()), axes)?;
            let maxima = graph.sum(is_maximum.cast(graph.dtype(x)), axes)?;
            let log = graph.spread_like((maxima - 1 + rest).log_1p(), axes, x)?;
            graph.build(shifted - log)
        })
    }

    /// `log(sum(exp(x)))` along `axes`, without overflow.
    pub fn log_sum_exp(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        self.widened(x, |graph, x| {
            let maximum = graph.reduce(x, Combiner::Max, axes)?;
            // Subtracting an infinite maximum would give NaN.
            let shift = graph.build(maximum.abs().equals(f64::INFINITY).select(0, maximum))?;
            let spread = graph.spread_like(shift, axes, x)?;
            let sum = graph.sum((x - spread).exp(), axes)?;
            graph.build(sum.log() + shift)
        })
    }

    /// [`Graph::log_sum_exp`] of each element and all those before it along `axis`.
    pub fn cumulative_log_sum_exp(&mut self, x: Value, axis: usize) -> Result<Value> {
        let length = self.length(x, axis)?;
        self.widened(x, |graph, mut x| {
            // Each round doubles the number of elements that a result covers.
            let nothing = Border::Fill(Combiner::Max.identity(graph.dtype(x)));
            let mut covered = Size::ONE;
            while graph.guards.less(&covered, &length) {
                let earlier = graph.border_axis(x, axis, [covered.clone(), -&covered], nothing)?;
                let high = graph.build(x.maximum(earlier))?;
                let sum = high + (x.minimum(earlier) - high).exp().log_1p();
                x = graph.build(high.abs().equals(f64::INFINITY).select(high, sum))?;
                covered = covered * 2;
            }
            Ok(x)
        })
    }

    /// The `i64` position along `axis` of the first or last minimum or maximum. NaN beats all.
    pub fn arg_extreme(
        &mut self,
        x: Value,
        extreme: Combiner,
        axis: usize,
        last: bool,
    ) -> Result<Value> {
        let length = self.length(x, axis)?;
        ensure!(self.guards.less(&Size::ZERO, &length), "an empty axis has no extreme");
        let positions = self.positions(length, axis, self.rank(x))?;
        self.label_of_extreme(x, extreme, &[axis], positions, last)
    }

    /// `x` less its mean along `axes`, over its standard deviation there.
    ///
    /// The variance takes a second pass, so a large mean does not cost it any accuracy.
    pub fn normalize(&mut self, x: Value, axes: &[usize], epsilon: f64) -> Result<Normalized> {
        let x = self.widen(x)?;
        let mean = self.mean(x, axes)?;
        let centre = self.spread_like(mean, axes, x)?;
        let centred = self.build(x - centre)?;
        let variance = self.mean(centred * centred, axes)?;
        let inverse_deviation = self.build(1.0 / (variance + epsilon).sqrt())?;
        let scale = self.spread_like(inverse_deviation, axes, x)?;
        Ok(Normalized { value: self.build(centred * scale)?, mean, variance, inverse_deviation })
    }

    /// `x * scale + bias` in the type of `x`, where both broadcast to its shape, cast to `dtype`.
    pub fn affine(
        &mut self,
        x: Value,
        scale: Option<Value>,
        bias: Option<Value>,
        dtype: DType,
    ) -> Result<Value> {
        let (shape, own) = (self.node(x).shape.clone(), self.dtype(x));
        let mut fit = |operand| self.cast(operand, own).and_then(|x| self.broadcast(x, &shape));
        let mut formula = Formula::from(x);
        if let Some(scale) = scale {
            formula = formula * fit(scale)?;
        }
        if let Some(bias) = bias {
            formula = formula + fit(bias)?;
        }
        self.build(formula.cast(dtype))
    }

    /// Layer normalisation along `axes`.
    pub fn layer_norm(
        &mut self,
        x: Value,
        axes: &[usize],
        scale: Option<Value>,
        bias: Option<Value>,
        epsilon: f64,
    ) -> Result<Value> {
        let normalized = self.normalize(x, axes, epsilon)?;
        self.affine(normalized.value, scale, bias, self.dtype(x))
    }

    /// `x` over the root of its mean square along `axes`, times `scale`.
    pub fn rms_norm(
        &mut self,
        x: Value,
        axes: &[usize],
        scale: Option<Value>,
        epsilon: f64,
    ) -> Result<Value> {
        let wide = self.widen(x)?;
        let square = self.mean(wide * wide, axes)?;
        let inverse = self.spread_like(1.0 / (square + epsilon).sqrt(), axes, wide)?;
        let normalized = self.build(wide * inverse)?;
        self.affine(normalized, scale, None, self.dtype(x))
    }

    /// Normalisation of `[batch, channels, ..]` over each group of channels, with a scale and a
    /// bias for each channel. As many groups as channels give instance normalisation.
    pub fn group_norm(
        &mut self,
        x: Value,
        groups: &Size,
        scale: Option<Value>,
        bias: Option<Value>,
        epsilon: f64,
    ) -> Result<Value> {
        let shape = self.node(x).shape.clone();
        let grouped = self.unflatten(x, 1, groups)?;
        let normalized = self.normalize(grouped, &Vec::from_iter(2..=shape.len()), epsilon)?;
        let normalized = self.reshape(normalized.value, &shape)?;
        let [scale, bias] = [scale, bias].map(|list| list.map(|list| self.per_channel(list, x)));
        self.affine(normalized, scale.transpose()?, bias.transpose()?, self.dtype(x))
    }

    /// Normalisation of `[batch, channels, ..]` by each channel's given mean and variance.
    pub fn batch_norm(
        &mut self,
        x: Value,
        [mean, variance]: [Value; 2],
        [scale, bias]: [Value; 2],
        epsilon: f64,
    ) -> Result<Value> {
        self.widened(x, |graph, x| {
            let dtype = graph.dtype(x);
            let factor = scale.cast(dtype) / (variance.cast(dtype) + epsilon).sqrt();
            let [mean, factor, bias] = [mean.cast(dtype), factor, bias.cast(dtype)]
                .map(|list| graph.build(list).and_then(|list| graph.per_channel(list, x)));
            graph.build((x - mean?) * factor? + bias?)
        })
    }

    /// `list` repeated to the shape of `like`, with its own axes from the channel axis on.
    pub fn per_channel(&mut self, list: Value, like: Value) -> Result<Value> {
        let shape = self.node(like).shape.clone();
        let list = self.place(list, &Vec::from_iter(1..=self.rank(list)), shape.len())?;
        self.broadcast(list, &shape)
    }

    /// A formula of reduced values, repeated along the reduced `axes` to the shape of `like`.
    pub fn spread_like(
        &mut self,
        reduced: impl Into<Formula>,
        axes: &[usize],
        like: Value,
    ) -> Result<Value> {
        let (reduced, shape) = (self.build(reduced)?, self.node(like).shape.clone());
        self.spread(reduced, axes, &shape)
    }

    /// The least or greatest of the non-negative `labels` where `x` is extreme along `axes`.
    pub(super) fn label_of_extreme(
        &mut self,
        x: Value,
        extreme: Combiner,
        axes: &[usize],
        labels: Value,
        greatest: bool,
    ) -> Result<Value> {
        let best = self.reduce(x, extreme, axes)?;
        let mut wins = x.equals(self.spread_like(best, axes, x)?);
        if self.dtype(x).is_float() {
            wins = wins | x.differs(x);
        }
        let choice = if greatest { Combiner::Max } else { Combiner::Min };
        let loser = self.literal(choice.identity(self.dtype(labels)))?;
        let candidates = self.build(wins.select(labels, loser))?;
        self.reduce(candidates, choice, axes)
    }

    fn below_maximum(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        let maximum = self.reduce(x, Combiner::Max, axes)?;
        let maximum = self.spread_like(maximum, axes, x)?;
        self.build(x - maximum)
    }
}
