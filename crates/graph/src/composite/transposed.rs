//! Transposed convolution. Element `step * stride + phase` of a result takes every stride-th weight, from `phase` on.

use std::ops::Range;

use crate::{Border, Coordinate, Graph, Literal, Result, Size, Value, Window};

/// Storing a product and reading it back takes about as long as this many of its multiplications.
const STORED_PRODUCT: f64 = 8.0;
/// Fewer outputs than this are better laid out as planes.
const FEWEST_INTERLEAVED: i64 = 8;

/// The channels of a transposed convolution.
#[derive(Clone, Copy)]
struct Channels {
    groups: i64,
    /// Those of each group.
    inputs: i64,
    outputs: i64,
}

impl Graph {
    /// The transpose of [`Graph::convolution`], with `[channels, outputs / groups, kernel..]`
    /// weights. Padding is cut from the result, and negative padding adds to it.
    pub fn transposed_convolution(
        &mut self,
        x: Value,
        weights: Value,
        bias: Option<Value>,
        windows: &[Window],
        groups: i64,
    ) -> Result<Value> {
        let result = self.spread_windows(x, weights, windows, groups, false)?;
        self.add_channel_bias(result, bias)
    }

    /// The same without a bias. `is_planar` says that its users keep their channels first.
    pub(super) fn spread_windows(
        &mut self,
        x: Value,
        weights: Value,
        windows: &[Window],
        groups: i64,
        is_planar: bool,
    ) -> Result<Value> {
        let [inputs, outputs] = self.check_weights(x, weights, windows, groups)?;
        self.check_channels(x, inputs.into())?;
        let channels = Channels { groups, inputs: inputs / groups, outputs };
        let is_convolution = self.suits_convolution(x, windows, channels);
        let phases = match is_convolution {
            true => self.phases_by_convolutions([x, weights], windows, channels, &[]),
            false => self.phases_by_overlapping(x, weights, windows, channels),
        }?;
        let interleaved = if is_planar { outputs } else { groups * outputs };
        let whole = self.interleave_phases(phases, interleaved >= FEWEST_INTERLEAVED)?;
        let mut widths = vec![Default::default(); 2];
        widths.extend(windows.iter().map(|window| {
            let Skipped { steps, phases } =
                if is_convolution { Skipped::of(window) } else { Skipped::default() };
            let ([before, after], [first, last]) =
                (&window.padding, steps.map(|own| own * window.stride));
            [-before + first + phases, -after + last - phases - overhang(window)]
        }));
        self.border(whole, &widths, self.zeros_like(x))
    }

    /// Whether each phase has weights, and the zeros around `x` would cost less than storing products.
    fn suits_convolution(&self, x: Value, windows: &[Window], channels: Channels) -> bool {
        let covers = |window: &Window| {
            window.stride == 1 || (window.dilation == 1 && window.size >= window.stride)
        };
        let growth = |(window, length): (&Window, &Size)| {
            let border =
                (most_taps(window) - 1 - Skipped::of(window).steps.iter().sum::<i64>()) as f64;
            length.as_constant().map_or(1.0, |length| 1.0 + border / length as f64)
        };
        let waste = windows.iter().zip(&self.shape(x)[2..]).map(growth).product::<f64>() - 1.0;
        windows.iter().all(covers) && waste * channels.inputs as f64 <= STORED_PRODUCT
    }

    /// `[batch, steps.., groups, phases.., outputs]`, for the phases that are `chosen` along the first axes.
    /// Phases with as many weights share a convolution.
    fn phases_by_convolutions(
        &mut self,
        operands: [Value; 2],
        windows: &[Window],
        channels: Channels,
        chosen: &[Range<i64>],
    ) -> Result<Value> {
        let Some(window @ Window { size, stride, .. }) = windows.get(chosen.len()) else {
            return self.convolution_of_phases(operands, windows, channels, chosen);
        };
        let mut kinds = [0..size % stride, size % stride..*stride];
        kinds.rotate_left(usize::from(Skipped::of(window).phases > 0));
        let parts = kinds.into_iter().filter(|own| !own.is_empty()).map(|own| {
            self.phases_by_convolutions(operands, windows, channels, &[chosen, &[own]].concat())
        });
        let parts = parts.collect::<Result<Vec<_>>>()?;
        self.concat(&parts, 2 + windows.len() + chosen.len())
    }

    /// The same for a box of `phases`, each of which is more outputs of one convolution.
    fn convolution_of_phases(
        &mut self,
        [x, weights]: [Value; 2],
        windows: &[Window],
        channels: Channels,
        phases: &[Range<i64>],
    ) -> Result<Value> {
        let (Channels { groups, inputs, outputs }, rank) = (channels, windows.len());
        let input = Coordinate { offset: Size::ZERO, terms: vec![(0, inputs), (2 + rank, 1)] };
        let (mut coordinates, mut plain) = (vec![input, Coordinate::axis(1 + rank)], Vec::new());
        for (axis, (window, phases)) in (1..).zip(windows.iter().zip(phases)) {
            let taps = (window.size - 1 - phases.start) / window.stride + 1;
            let (last, terms) = (
                phases.start + (taps - 1) * window.stride,
                vec![(axis, 1), (axis + rank + 2, -window.stride)],
            );
            coordinates.push(Coordinate { offset: last.into(), terms });
            let ([before, after], border) =
                (Skipped::of(window).steps_of(phases.start), |taps: i64| {
                    Size::from(taps - 1) * window.dilation
                });
            let padding = [border(taps) - before, border(most_taps(window)) - after];
            plain.push(Window { size: taps, stride: 1, dilation: window.dilation, padding });
        }
        let counts = phases.iter().map(|own| own.end - own.start);
        let filters =
            Vec::from_iter([groups].into_iter().chain(counts).chain([outputs]).map(Size::from));
        let depth = [inputs].into_iter().chain(plain.iter().map(|window| window.size));
        let shape = Vec::from_iter(filters.iter().cloned().chain(depth.map(Size::from)));
        let flipped = self.view(weights, coordinates, &shape)?;
        let flipped = self.flatten(flipped, 0..2 + rank)?;

        let result = self.convolution(x, flipped, None, &plain, groups)?;
        let result =
            self.permute(result, &Vec::from_iter([0].into_iter().chain(2..2 + rank).chain([1])))?;
        self.reshape_axes(result, 1 + rank..2 + rank, &filters)
    }

    /// The same, as sums of the products of each element with the whole kernel.
    fn phases_by_overlapping(
        &mut self,
        x: Value,
        weights: Value,
        windows: &[Window],
        channels: Channels,
    ) -> Result<Value> {
        let (rank, zeros) = (windows.len(), self.zeros_like(x));
        let mut products = self.products_with_kernel(x, weights, channels.groups)?;
        let (mut shape, mut taps) = (self.shape(products).to_vec(), Vec::new());
        let mut coordinates = Vec::from_iter((0..shape.len()).map(Coordinate::axis));
        for (index, window) in windows.iter().enumerate() {
            let (step, phase, tap) = (1 + index, 2 + rank + index, shape.len() + index);
            let border = window.extent().ceil_div(window.stride) - 1;
            products = self.spread_with_zeros(products, phase, window.dilation)?;
            products = self.border_axis(products, phase, [Size::ZERO, overhang(window)], zeros)?;
            products = self.border_axis(products, step, [border.clone(), border.clone()], zeros)?;
            coordinates[step] =
                Coordinate { offset: border.clone(), terms: vec![(step, 1), (tap, -1)] };
            coordinates[phase].terms.push((tap, window.stride));
            (shape[step], shape[phase]) = (&shape[step] + &border, window.stride.into());
            taps.push(border + 1);
        }
        let terms = self.view(products, coordinates, &[&shape[..], &taps].concat())?;
        self.sum(terms, &Vec::from_iter(shape.len()..shape.len() + rank))
    }

    /// `[batch, positions.., groups, kernel.., outputs]`.
    fn products_with_kernel(&mut self, x: Value, weights: Value, groups: i64) -> Result<Value> {
        let (spatial, groups) = (3..self.rank(x) + 1, Size::from(groups));
        let order =
            |first: [usize; 2]| Vec::from_iter(first.into_iter().chain(spatial.clone()).chain([2]));
        let x = self.unflatten(x, 1, &groups).and_then(|x| self.permute(x, &order([1, 0])))?;
        let weights = self.unflatten(weights, 0, &groups)?;
        let weights = self.permute(weights, &order([0, 1]))?;
        let products = self.contract(x, weights, 1, 1)?;
        let rows_end = spatial.end - 1;
        let order = (1..rows_end).chain([0]).chain(rows_end..self.rank(products));
        self.permute(products, &Vec::from_iter(order))
    }

    /// `[batch, channels, lengths..]` from phases. A crop stores it, in the order in which it is put together here.
    fn interleave_phases(&mut self, phases: Value, is_channels_last: bool) -> Result<Value> {
        let rank = (self.rank(phases) - 3) / 2;
        let mut pairs = Vec::from_iter((1..=rank).map(|step| [step, step + rank + 1]));
        pairs.insert(if is_channels_last { rank } else { 0 }, [rank + 1, 2 * rank + 2]);
        let turned = self.permute(phases, &[&[0], pairs.as_flattened()].concat())?;
        let whole = (1..=rank + 1).try_fold(turned, |x, axis| self.flatten(x, axis..axis + 2))?;
        match is_channels_last {
            true => self.permute(whole, &Vec::from_iter([0, rank + 1].into_iter().chain(1..=rank))),
            false => Ok(whole),
        }
    }

    fn spread_with_zeros(&mut self, x: Value, axis: usize, stride: i64) -> Result<Value> {
        if stride == 1 {
            return Ok(x);
        }
        let (column, gap) = (self.unsqueeze(x, &[axis + 1])?, [Size::ZERO, (stride - 1).into()]);
        let padded = self.border_axis(column, axis + 1, gap, self.zeros_like(x))?;
        let spread = self.flatten(padded, axis..axis + 2)?;
        self.slice_axis(spread, axis, Size::ZERO, (self.length(x, axis)? - 1) * stride + 1, 1)
    }

    fn zeros_like(&self, x: Value) -> Border {
        Border::Fill(Literal::from_i64(self.dtype(x), 0))
    }
}

/// The weights of the first phase.
fn most_taps(window: &Window) -> i64 {
    (window.size - 1) / window.stride + 1
}

/// How far the last phases reach past the window.
fn overhang(window: &Window) -> Size {
    window.extent().ceil_div(window.stride) * window.stride - window.extent()
}

/// The padding that convolutions need not compute at all. If that is all of it, no crop has to copy the result.
#[derive(Default)]
struct Skipped {
    /// On each side.
    steps: [i64; 2],
    /// The first phases of one more step. They have a convolution of their own, which then starts a step later.
    phases: i64,
}

impl Skipped {
    fn of(window: &Window) -> Self {
        let (Window { size, stride, .. }, [before, after]) = (window, &window.padding);
        let most = window.extent().as_constant().map_or(0, |extent| (extent - 1) / stride);
        let steps =
            |width: &Size| width.as_constant().map_or(0, |own| (own / stride).clamp(0, most));
        let is_turned = (before - steps(before) * stride).is(size % stride);
        let phases = if is_turned { size % stride } else { 0 };
        Self { steps: [steps(before), steps(&(after + phases + overhang(window)))], phases }
    }

    fn steps_of(&self, phase: i64) -> [i64; 2] {
        let later = i64::from(phase < self.phases);
        [self.steps[0] + later, self.steps[1] - later]
    }
}
