//! Sliding windows over `[batch, channels, spatial..]`: convolution and pooling.

use crate::{
    Border, Combiner, Coordinate, Elementwise, Formula, Graph, Literal, Pick, Result, Size, Value,
    ensure,
};

/// How a window moves along one spatial axis.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Window {
    /// How many elements it reads.
    pub size: i64,
    /// How far it moves at each step.
    pub stride: i64,
    /// How far apart its elements are.
    pub dilation: i64,
    /// The padding before and after the axis.
    pub padding: [Size; 2],
}

/// The windows of a pooling.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pooling {
    /// One for each spatial axis.
    pub windows: Vec<Window>,
    /// Whether a last window that overhangs the padding counts, if it starts before the padding.
    pub round_up: bool,
}

impl Pooling {
    /// The same, one axis after another if so many windows share each element that this saves more than a pass.
    fn passes(&self) -> Vec<Self> {
        const MOST_SHARERS: i64 = 25;
        let sharers = self.windows.iter().map(|window| window.size / window.stride.max(1));
        if sharers.fold(1, i64::saturating_mul) <= MOST_SHARERS {
            return vec![self.clone()];
        }
        let along = |(axis, window): (usize, &Window)| {
            let mut windows = vec![Window::new(1); self.windows.len()];
            windows[axis] = window.clone();
            Self { windows, round_up: self.round_up }
        };
        self.windows.iter().enumerate().map(along).collect()
    }
}

impl Window {
    /// A window of `size` neighbours that moves by one, without padding.
    pub fn new(size: i64) -> Self {
        Self { size, stride: 1, dilation: 1, padding: Default::default() }
    }

    /// The distance from its first element to just past its last.
    pub fn extent(&self) -> Size {
        (Size::from(self.size) - 1) * self.dilation + 1
    }

    /// Where the element at result axes `step` and `element` is read.
    fn coordinate(&self, step: usize, element: usize) -> Coordinate {
        Coordinate {
            offset: Size::ZERO,
            terms: vec![(step, self.stride), (element, self.dilation)],
        }
    }
}

impl Graph {
    /// Cross-correlation of `x` with `[outputs, channels / groups, kernel..]` weights.
    pub fn convolution(
        &mut self,
        x: Value,
        weights: Value,
        bias: Option<Value>,
        windows: &[Window],
        groups: i64,
    ) -> Result<Value> {
        let [outputs, channels] = self.check_weights(x, weights, windows, groups)?;
        self.check_channels(x, Size::from(channels) * groups)?;
        let (padded, steps) =
            self.pad_for(x, windows, false, Literal::from_i64(self.dtype(x), 0))?;

        let (rank, outputs) = (windows.len(), outputs / groups);
        let group: Vec<Size> = (groups > 1).then(|| groups.into()).into_iter().collect();
        let first = group.len();
        let in_group = |count: i64, axis: usize| {
            let terms = (groups > 1).then_some((0, count)).into_iter().chain([(axis, 1)]);
            Coordinate { offset: Size::ZERO, terms: terms.collect() }
        };
        let depth: Vec<Size> =
            windows.iter().map(|w| w.size).chain([channels]).map(Size::from).collect();

        let mut coordinates =
            vec![Coordinate::axis(first), in_group(channels, first + 1 + 2 * rank)];
        coordinates
            .extend((first + 1..).zip(windows).map(|(axis, w)| w.coordinate(axis, axis + rank)));
        let shape = [&group[..], &self.shape(x)[..1], &steps, &depth].concat();
        let patches = self.view(padded, coordinates, &shape)?;

        let mut coordinates =
            vec![in_group(outputs, first + rank + 1), Coordinate::axis(first + rank)];
        coordinates.extend((first..first + rank).map(Coordinate::axis));
        let filters =
            self.view(weights, coordinates, &[&group[..], &depth, &[outputs.into()]].concat())?;

        let product = self.contract(patches, filters, first, rank + 1)?;
        let order = [first].into_iter().chain(0..first).chain([first + rank + 1]);
        let result =
            self.permute(product, &Vec::from_iter(order.chain(first + 1..=first + rank)))?;
        let result = self.flatten(result, 1..2 + first)?;
        self.add_channel_bias(result, bias)
    }

    /// The elements of each window combined. Padding takes no part.
    pub fn pool(&mut self, x: Value, combiner: Combiner, pooling: &Pooling) -> Result<Value> {
        let is_exact =
            matches!(combiner, Combiner::Min | Combiner::Max) || self.dtype(x).bytes() > 2;
        let passes = if is_exact { pooling.passes() } else { vec![pooling.clone()] };
        passes.iter().try_fold(x, |x, pooling| {
            let patches = self.patches(x, pooling, combiner.identity(self.dtype(x)))?;
            self.reduce(patches, combiner, &Vec::from_iter(self.rank(x)..self.rank(patches)))
        })
    }

    /// The mean of each window, in which padding counts as zeros or not at all.
    pub fn average_pool(
        &mut self,
        x: Value,
        pooling: &Pooling,
        count_padding: bool,
    ) -> Result<Value> {
        self.widened(x, |graph, x| {
            let sums = graph.pool(x, Combiner::Sum, pooling)?;
            let count =
                graph.window_counts(&graph.node(x).shape.clone(), sums, pooling, count_padding)?;
            graph.build(sums / count)
        })
    }

    /// How many elements of a tensor of this `shape` each of `pooled` is the mean of.
    pub fn window_counts(
        &mut self,
        shape: &[Size],
        pooled: Value,
        pooling: &Pooling,
        count_padding: bool,
    ) -> Result<Formula> {
        let mut count = Formula::from(1).cast(self.dtype(pooled));
        for (axis, window) in (2..).zip(&pooling.windows) {
            let [before, after] = &window.padding;
            if !pooling.round_up && (count_padding || (before.is(0) && after.is(0))) {
                count = count * window.size;
                continue;
            }
            let rank = shape.len() + 1;
            let step = self.positions(self.length(pooled, axis)?, axis, rank)?;
            let element = self.positions(window.size, rank - 1, rank)?;
            let position = self.build(step * window.stride + element * window.dilation)?;
            let end = before + &shape[axis];
            let inside = match count_padding {
                true => position.less(end + after),
                false => Formula::from(before).at_most(position) & position.less(end),
            };
            count = count * self.sum(inside.cast(self.dtype(pooled)), &[rank - 1])?;
        }
        Ok(count)
    }

    /// For each window, the least of the non-negative `labels` at which `x` has its maximum. If it `takes_last_nan`,
    /// that is the greatest for a window with a NaN.
    pub fn max_pool_labels(
        &mut self,
        x: Value,
        labels: Value,
        pooling: &Pooling,
        takes_last_nan: bool,
    ) -> Result<Value> {
        let patches = self.patches(x, pooling, Combiner::Max.identity(self.dtype(x)))?;
        let labels = self.patches(labels, pooling, Combiner::Min.identity(self.dtype(labels)))?;
        let axes = Vec::from_iter(self.rank(x)..self.rank(patches));
        if !takes_last_nan {
            return self.label_of_extreme(patches, Combiner::Max, &axes, labels, false);
        }
        let labels = self.build(patches.differs(patches).select(!labels, labels))?;
        let least = self.label_of_extreme(patches, Combiner::Max, &axes, labels, false)?;
        self.build(least.less(0).select(!least, least))
    }

    /// `[batch, channels, kernel.., steps..]` patches added up where their windows lie in a
    /// `[batch, channels, lengths..]` result. The steps may be flattened.
    pub fn fold_patches(
        &mut self,
        patches: Value,
        windows: &[Window],
        lengths: &[Size],
    ) -> Result<Value> {
        let (rank, zero) = (windows.len(), Literal::from_i64(self.dtype(patches), 0));
        self.length(patches, 1)?;
        let leading = self.shape(patches)[..2].to_vec();
        let zeros = self.full(&[&leading, lengths].concat(), zero)?;
        let (padded, steps) = self.pad_for(zeros, windows, false, zero)?;
        let kernel: Vec<Size> = windows.iter().map(|window| window.size.into()).collect();
        let patches = self.reshape(patches, &[&leading[..], &kernel, &steps].concat())?;
        let (mut picks, mut indices) = (vec![Pick::Axis(0), Pick::Axis(1)], Vec::new());
        let mut widths = vec![Default::default(); 2];
        for (axis, window) in windows.iter().enumerate() {
            let element = self.positions(window.size, axis, 2 * rank)?;
            let step = self.positions(&steps[axis], rank + axis, 2 * rank)?;
            indices.push(self.build(step * window.stride + element * window.dilation)?);
            picks.push(Pick::Index(axis));
            widths.push(window.padding.each_ref().map(|width| -width));
        }
        let sums = self.scatter(padded, patches, &picks, &indices, Some(Combiner::Sum))?;
        self.border(sums, &widths, Border::Fill(zero))
    }

    /// `x` as `[batch, channels, steps.., kernel..]`.
    pub(super) fn patches(&mut self, x: Value, pooling: &Pooling, fill: Literal) -> Result<Value> {
        let windows = &pooling.windows;
        let (padded, steps) = self.pad_for(x, windows, pooling.round_up, fill)?;
        let mut coordinates = vec![Coordinate::axis(0), Coordinate::axis(1)];
        coordinates
            .extend((2..).zip(windows).map(|(axis, w)| w.coordinate(axis, axis + windows.len())));
        let kernel: Vec<Size> = windows.iter().map(|window| window.size.into()).collect();
        self.view(padded, coordinates, &[&self.shape(x)[..2], &steps, &kernel].concat())
    }

    /// `x` padded for these windows, and how many steps each makes.
    fn pad_for(
        &mut self,
        x: Value,
        windows: &[Window],
        round_up: bool,
        fill: Literal,
    ) -> Result<(Value, Vec<Size>)> {
        check_windows(windows, self.rank(x))?;
        let (mut widths, mut steps) = (vec![Default::default(); 2], Vec::new());
        for (axis, window) in (2..).zip(windows) {
            let ([before, after], length) = (&window.padding, self.length(x, axis)?);
            // The last window starts before the padding, and overhangs it by less than a stride.
            let overhang = (window.extent() - after - 1).minimum(window.stride - 1);
            let after = if round_up { after + overhang } else { after.clone() };
            let room = before + &length + &after - window.extent();
            let (extent, length) = (window.extent(), self.guards.hint(&length));
            let fits = self.guards.at_most(&Size::ZERO, &room);
            ensure!(
                fits,
                "a window of {extent} does not fit axis {axis}, which has length {length}"
            );
            steps.push(room.floor_div(window.stride) + 1);
            widths.push([before.clone(), after]);
        }
        Ok((self.border(x, &widths, Border::Fill(fill))?, steps))
    }

    /// The lengths of the weights' first two axes, of which the groups divide the first.
    pub(super) fn check_weights(
        &mut self,
        x: Value,
        weights: Value,
        windows: &[Window],
        groups: i64,
    ) -> Result<[i64; 2]> {
        check_windows(windows, self.rank(x))?;
        let shape = self.node(weights).shape.clone();
        let lengths: Vec<i64> = shape.iter().map(|size| self.guards.fix(size)).collect();
        let kernel: Vec<i64> = windows.iter().map(|window| window.size).collect();
        ensure!(lengths.get(2..) == Some(&kernel), "weights {lengths:?} have no kernel {kernel:?}");
        ensure!(
            groups > 0 && lengths[0] % groups == 0,
            "weights {lengths:?} have no {groups} groups"
        );
        Ok([lengths[0], lengths[1]])
    }

    pub(super) fn check_channels(&mut self, x: Value, expected: Size) -> Result<()> {
        let found = self.length(x, 1)?;
        let hint = self.guards.hint(&found);
        ensure!(
            self.guards.equal(&found, &expected),
            "expected {expected} channels but found {hint}"
        );
        Ok(())
    }

    pub(super) fn add_channel_bias(&mut self, x: Value, bias: Option<Value>) -> Result<Value> {
        let Some(bias) = bias else { return Ok(x) };
        let bias = self.per_channel(bias, x)?;
        self.build(x + bias)
    }
}

fn check_windows(windows: &[Window], rank: usize) -> Result<()> {
    ensure!(
        rank == windows.len() + 2,
        "expected a tensor of rank {} but found {rank}",
        windows.len() + 2
    );
    let positive =
        windows.iter().all(|window| window.size.min(window.stride).min(window.dilation) > 0);
    ensure!(positive, "a window's size, stride and dilation must be positive");
    Ok(())
}
