//! Resizing by interpolation, one axis after another. Positions are computed in `f32`.

use crate::{DType, Elementwise, Formula, Graph, Result, Size, Value, ensure};

/// The options of [`Graph::resize`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Resize {
    /// How elements are blended.
    pub filter: Filter,
    /// Whether the filter is stretched when shrinking, so that every element counts.
    pub antialias: bool,
    /// Whether positions past the edge get no weight. Otherwise they repeat the edge.
    pub exclude_outside: bool,
}

/// One axis to resize.
#[derive(Clone, Debug, PartialEq)]
pub struct ResizedAxis {
    /// The axis.
    pub axis: usize,
    /// Its new length.
    pub length: Size,
    /// The scale, if it is not exactly the new length over the old.
    pub scale: Option<f64>,
    /// Where the new elements lie among the old.
    pub alignment: Alignment,
}

/// How a value between elements is found.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Filter {
    /// From one element.
    Nearest(Rounding),
    /// From two.
    Linear,
    /// From four, by Keys' kernel with this coefficient.
    Cubic(f64),
}

/// Which element is nearest to a position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Rounding {
    Down,
    Up,
    HalfDown,
    HalfUp,
    HalfEven,
}

/// Where new element `i` lies among the old ones.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Alignment {
    /// At `i / scale`.
    Start,
    /// At `(i + 0.5) / scale - 0.5`.
    Centres,
    /// Like `Centres`, but a lone element lies at 0.
    CentresOrStart,
    /// Like `Centres`, but with what rounding the length cut off shared between both ends.
    CentresSymmetric,
    /// At `(i + 0.5) / scale`.
    CentresFromEdge,
    /// The first and last elements lie on the old ones.
    Corners,
    /// The first and last lie at these fractions of the axis.
    Region {
        /// Where the first lies.
        start: f64,
        /// Where the last lies.
        end: f64,
        /// The result outside the tensor.
        outside: f64,
    },
}

/// Up to this many taps are written out as a sum, which fuses as elementwise work.
const UNROLLED_TAPS: i64 = 4;

/// A position this near to a half is one, and only rounding moved it. ONNX Runtime agrees.
const TIE: f64 = 2e-6;

impl Graph {
    /// `x` with some axes interpolated to new lengths.
    pub fn resize(&mut self, x: Value, axes: &[ResizedAxis], options: Resize) -> Result<Value> {
        let dtype = self.dtype(x);
        let blends = !matches!(options.filter, Filter::Nearest(_));
        let mut result = if blends && dtype != DType::F64 { self.cast(x, DType::F32)? } else { x };
        let mut outsides = Vec::new();
        // Along the last axis each element is gathered, so that goes where there are fewest.
        let grows = |own: &&ResizedAxis| {
            own.scale.map_or_else(
                || self.shape(x).get(own.axis).is_some_and(|old| old.is_at_most(&own.length)),
                |scale| scale > 1.0,
            )
        };
        let (growing, shrinking): (Vec<_>, Vec<_>) = axes.iter().partition(grows);
        for resized in shrinking.into_iter().chain(growing.into_iter().rev()) {
            let old = self.length(x, resized.axis)?;
            if let Some(count) = whole_repeats(&old, resized, options.filter) {
                result = self.repeat_each(result, resized.axis, &count)?;
                continue;
            }
            let position = self.source_positions(&old, resized)?;
            result = match options.filter {
                Filter::Nearest(rounding) => {
                    let index = self.clamped_index(rounding.of(position), &old)?;
                    self.take(result, resized.axis, index)?
                }
                _ => self.blend(result, resized, position, options)?,
            };
            if let Alignment::Region { outside, .. } = resized.alignment {
                let position = self.place(position, &[resized.axis], self.rank(x))?;
                outsides.push((position.less(0) | Formula::from(old - 1).less(position), outside));
            }
        }
        let fill = |result, (beyond, outside): (Formula, f64)| beyond.select(outside, result);
        let mut result = outsides.into_iter().fold(Formula::from(result), fill);
        if blends && dtype.is_integer() {
            let [low, high] =
                [crate::Combiner::Max, crate::Combiner::Min].map(|x| x.identity(dtype).to_f64());
            result = result.round().maximum(low).minimum(high);
        }
        self.build(result.cast(dtype))
    }

    /// A whole position as an index into an axis of this length. Even NaN gives one in range.
    pub(super) fn clamped_index(&mut self, position: Formula, length: &Size) -> Result<Value> {
        let dtype = self.position_type(length);
        self.build(position.maximum(0).minimum(length).cast(dtype).maximum(0).minimum(length - 1))
    }

    fn source_positions(&mut self, old: &Size, resized: &ResizedAxis) -> Result<Value> {
        let index = self.iota(&resized.length)?.cast(DType::F32);
        let float = |size: &Size| Formula::from(size).cast(DType::F32);
        let (old, new) = (self.build(float(old))?, self.build(float(&resized.length))?);
        let scale = self.build(resized.scale.map_or(new / old, Formula::from))?;
        // The length before it was rounded down.
        let exact = self.build(resized.scale.map_or(new.into(), |scale| old * scale))?;
        let centred = (index.clone() + 0.5) / scale - 0.5;
        self.build(match resized.alignment {
            Alignment::Start => index / scale,
            Alignment::Centres => centred,
            Alignment::CentresOrStart => new.at_most(1).select(0, centred),
            Alignment::CentresSymmetric => centred + old * 0.5 * (1.0 - new / exact),
            Alignment::CentresFromEdge => (index + 0.5) / scale,
            Alignment::Corners => new.at_most(1).select(0, index * (old - 1) / (new - 1)),
            Alignment::Region { start, end, .. } => {
                let spread = (old - 1) * start + index * (end - start) * (old - 1) / (new - 1);
                new.at_most(1).select((old - 1) * ((start + end) / 2.0), spread)
            }
        })
    }

    fn blend(
        &mut self,
        x: Value,
        resized: &ResizedAxis,
        position: Value,
        options: Resize,
    ) -> Result<Value> {
        let (axis, old) = (resized.axis, self.length(x, resized.axis)?);
        let mut ratio = || self.guards.fix(&resized.length) as f64 / self.guards.fix(&old) as f64;
        let shrink =
            if options.antialias { resized.scale.unwrap_or_else(&mut ratio).min(1.0) } else { 1.0 };
        ensure!(shrink > 1e-9, "an axis cannot be shrunk to nothing with antialiasing");
        let reach = (options.filter.radius() as f64 / shrink).ceil() as i64;

        // Sources and weights are [taps, new length].
        let tap = self.positions(2 * reach, 0, 2)?.cast(DType::F32);
        let source = self.build(position.floor() + (tap - (reach - 1)))?;
        let distance = self.build((source - position).abs() * shrink)?;
        let mut weights = self.build(options.filter.weight(distance))?;
        if options.exclude_outside {
            weights = self.build((source.less(0) | !source.less(&old)).select(0, weights))?;
        }
        if options.exclude_outside || options.antialias {
            let total = self.sum(weights, &[0])?;
            weights = self.build(weights / total)?;
        }
        let weights = self.cast(weights, self.dtype(x))?;
        let indices = self.clamped_index(source.into(), &old)?;

        let rank = self.rank(x);
        if 2 * reach > UNROLLED_TAPS {
            let taken = self.take(x, axis, indices)?;
            let weights = self.place(weights, &[axis, axis + 1], rank + 1)?;
            return self.sum(taken * weights, &[axis]);
        }
        let mut term = |tap: i64| -> Result<Formula> {
            let (index, weight) = (self.at(indices, 0, tap)?, self.at(weights, 0, tap)?);
            Ok(self.take(x, axis, index)? * self.place(weight, &[axis], rank)?)
        };
        let first = term(0)?;
        let sum = (1..2 * reach).try_fold(first, |sum, tap| term(tap).map(|term| sum + term))?;
        self.build(sum)
    }
}

impl Filter {
    /// How many elements on each side of a position are blended.
    pub(super) fn radius(self) -> i64 {
        if matches!(self, Self::Cubic(_)) { 2 } else { 1 }
    }

    /// The weight of an element at a distance that is not negative.
    pub(super) fn weight(self, distance: Value) -> Formula {
        let Self::Cubic(a) = self else { return (1.0 - distance).maximum(0) };
        let near = (distance * (a + 2.0) - (a + 3.0)) * distance * distance + 1;
        let far = (((distance - 5) * distance + 8) * distance - 4) * a;
        distance.at_most(1).select(near, distance.less(2).select(far, 0))
    }

    /// How that weight changes with the distance, within the radius.
    pub(super) fn slope(self, distance: Value) -> Formula {
        let Self::Cubic(a) = self else { return (-1).into() };
        let near = (distance * (3.0 * (a + 2.0)) - 2.0 * (a + 3.0)) * distance;
        distance.at_most(1).select(near, ((distance * 3 - 10) * distance + 8) * a)
    }
}

impl Rounding {
    pub(super) fn of(self, position: Value) -> Formula {
        let (whole, fraction) = (position.floor(), position - position.floor());
        match self {
            Self::Down => whole,
            Self::Up => position.ceil(),
            Self::HalfDown => fraction.at_most(0.5 + TIE).select(whole.clone(), whole + 1),
            Self::HalfUp => fraction.less(0.5 - TIE).select(whole.clone(), whole + 1),
            Self::HalfEven => position.round(),
        }
    }
}

/// How often each element is repeated, if that is all that resizing this axis does.
fn whole_repeats(old: &Size, resized: &ResizedAxis, filter: Filter) -> Option<Size> {
    use Alignment::{Centres, CentresOrStart, CentresSymmetric, Region, Start};
    use Rounding::{Down, HalfDown, HalfUp};
    let count =
        if *old == resized.length { 1 } else { resized.length.exact_div(old)?.as_constant()? };
    let repeats = match (filter, resized.alignment) {
        (_, Region { start, end, .. }) => count == 1 && (start, end) == (0.0, 1.0),
        (Filter::Nearest(Down), Start | Alignment::CentresFromEdge) => true,
        (Filter::Nearest(HalfDown | HalfUp), Centres | CentresOrStart | CentresSymmetric) => true,
        _ => count == 1,
    };
    (repeats && resized.scale.is_none_or(|scale| scale == count as f64)).then(|| count.into())
}
