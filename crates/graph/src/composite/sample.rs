//! Reading a tensor at real positions that come from data.

use crate::{
    Combiner, DType, Elementwise, Filter, Formula, Graph, Literal, Pick, Result, Size, Value,
    ensure,
};

/// What [`Graph::sample`] finds beyond the edge of a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outside {
    /// Zeros.
    Zero,
    /// The nearest element.
    Edge,
    /// The image in mirrors at the centres of the first and last elements.
    MirrorAtCentres,
    /// The image in mirrors at their outer edges.
    MirrorAtEdges,
}

/// The taps are written out, and multiply with each axis.
const MAX_SAMPLED_AXES: usize = 4;

/// How [`Graph::sample_grid`] reads an image.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GridSampling {
    /// How elements are blended.
    pub filter: Filter,
    /// What lies beyond the edge.
    pub outside: Outside,
    /// Whether -1 and 1 are the centres of the first and last elements, and not their outer edges.
    pub aligns_corners: bool,
}

/// A whole position that is blended along one axis.
#[derive(Clone)]
struct Tap {
    index: Value,
    weight: Formula,
    /// How the weight changes with the position.
    slope: Formula,
    /// Absent if it always is.
    is_inside: Option<Formula>,
}

/// A tap for each axis.
struct Corner(Vec<Tap>);

impl Graph {
    /// `x` at one position for each of its last axes. The positions have the widened type of `x`,
    /// and the result's rank. Its first axes are the other axes of `x`.
    pub fn sample(
        &mut self,
        x: Value,
        positions: &[Value],
        filter: Filter,
        outside: Outside,
    ) -> Result<Value> {
        let corners = self.corners(x, positions, filter, outside)?;
        let mut shape = self.shape(x)[..self.rank(x) - positions.len()].to_vec();
        shape.resize(self.rank(positions[0]).max(shape.len()), Size::ONE);
        for position in positions {
            shape = self.broadcast_shapes(&shape, &self.node(*position).shape.clone())?;
        }
        self.widened(x, |graph, x| {
            let mut sum = graph.build(Formula::from(0).cast(graph.dtype(x)))?;
            for corner in corners {
                let term = corner.element(graph, x, &shape)? * corner.weight(None);
                sum = graph.build(sum + corner.if_inside(term))?;
            }
            Ok(sum)
        })
    }

    /// `[batch, channels, ..]` at a `[batch, .., axes]` grid, which lists the last axis first and runs from -1 to 1.
    pub fn sample_grid(&mut self, x: Value, grid: Value, how: GridSampling) -> Result<Value> {
        let (dtype, (wide, positions)) = (self.dtype(x), self.grid_positions(x, grid, how)?);
        self.sample(wide, &positions, how.filter, how.outside).and_then(|own| self.cast(own, dtype))
    }

    /// What `x` and `grid` get of the `gradient` of [`Self::sample_grid`], in `f32` or `f64`.
    pub fn sample_grid_gradients(
        &mut self,
        [x, grid]: [Value; 2],
        gradient: Value,
        how: GridSampling,
    ) -> Result<[Value; 2]> {
        let (x, positions) = self.grid_positions(x, grid, how)?;
        let corners = self.corners(x, &positions, how.filter, how.outside)?;
        let gradient = self.cast(gradient, self.dtype(x))?;
        let shape = self.shape(gradient).to_vec();
        let of_axis = |axis: usize| {
            let mut slope = Formula::from(0);
            for corner in &corners {
                let term = corner.element(self, x, &shape)? * corner.weight(Some(axis));
                slope = self.build(slope + corner.if_inside(term))?.into();
            }
            let span = self.length(x, 2 + axis)? - i64::from(how.aligns_corners);
            let total = self.sum(gradient * slope, &[1])?;
            self.build(total * 0.5 * span)
        };
        let of_axes = (0..positions.len()).rev().map(of_axis).collect::<Result<Vec<_>>>()?;
        Ok([self.spread_over(x, &corners, gradient)?, self.stack(&of_axes, shape.len() - 1)?])
    }

    /// `x` in `f32` or `f64`, and the positions that `grid` names along each of its sampled axes.
    fn grid_positions(
        &mut self,
        x: Value,
        grid: Value,
        how: GridSampling,
    ) -> Result<(Value, Vec<Value>)> {
        let (shape, rank) = (self.node(x).shape.clone(), self.rank(x));
        let fits = rank >= 3 && self.rank(grid) == rank && self.shape(grid)[rank - 1] != Size::ZERO;
        ensure!(fits, "the input and the grid must have one rank of at least 3");
        let real = if self.dtype(x) == DType::F64 { DType::F64 } else { DType::F32 };
        let grid = self.unsqueeze(grid, &[1])?;
        let position = |axis: usize| {
            let (unit, length) =
                (self.at(grid, rank, rank - 1 - axis)?.cast(real) + 1, &shape[axis]);
            self.build(match how.aligns_corners {
                true => unit * 0.5 * (length - 1),
                false => (unit * length - 1) * 0.5,
            })
        };
        let positions = (2..rank).map(position).collect::<Result<_>>()?;
        Ok((self.cast(x, real)?, positions))
    }

    /// Zeros like `x`, to which each of the `corners` has added its share of `gradient`.
    fn spread_over(&mut self, x: Value, corners: &[Corner], gradient: Value) -> Result<Value> {
        let (rank, shape) = (self.rank(gradient), self.node(x).shape.clone());
        let mut stacked = |part: &dyn Fn(&Corner) -> Option<Formula>| {
            let parts = corners.iter().filter_map(part).map(|part| self.build(part));
            let parts = parts.collect::<Result<Vec<_>>>()?;
            (!parts.is_empty()).then(|| self.stack(&parts, rank)).transpose()
        };
        let (weights, is_inside) =
            (stacked(&|own| Some(own.weight(None)))?, stacked(&Corner::is_inside)?);
        let axes = 0..corners[0].0.len();
        let indices = axes.map(|axis| stacked(&|own| Some(own.0[axis].index.into())));
        let indices = indices.flat_map(Result::transpose).collect::<Result<Vec<_>>>()?;
        let shares = self.unsqueeze(gradient, &[rank])? * weights.expect("there are corners");
        let shares = self.build(is_inside.map_or(shares.clone(), |own| own.select(shares, 0)))?;
        let zeros = self.full(&shape, Literal::from_i64(self.dtype(x), 0))?;
        self.scatter(
            zeros,
            shares,
            &picks(shape.len(), indices.len()),
            &indices,
            Some(Combiner::Sum),
        )
    }

    /// The elements of `x` that are blended at `positions`.
    fn corners(
        &mut self,
        x: Value,
        positions: &[Value],
        filter: Filter,
        outside: Outside,
    ) -> Result<Vec<Corner>> {
        let source = self.node(x).shape.clone();
        let most = source.len().min(MAX_SAMPLED_AXES);
        ensure!((1..=most).contains(&positions.len()), "from 1 to {most} axes can be sampled");
        let mut corners = vec![Vec::new()];
        for (&position, length) in positions.iter().zip(&source[source.len() - positions.len()..]) {
            let taps = self.taps(position, length, filter, outside)?;
            let extend =
                |tap: Tap| corners.iter().map(move |own| [own, &[tap.clone()][..]].concat());
            corners = taps.into_iter().flat_map(extend).collect();
        }
        Ok(corners.into_iter().map(Corner).collect())
    }

    fn taps(
        &mut self,
        mut position: Value,
        length: &Size,
        filter: Filter,
        mut outside: Outside,
    ) -> Result<Vec<Tap>> {
        // Unless a cubic's outer taps cross the edge by themselves, the position can be brought inside instead.
        let mut direction = Formula::from(1);
        if outside != Outside::Zero && filter.radius() == 1 {
            let (image, own) = outside.mirror(position, length);
            let image = self.build(image)?;
            position =
                self.build(Formula::from(0).less(image).select(image, 0).minimum(length - 1))?;
            direction = (Formula::from(0).less(image) & image.less(length - 1))
                .select(own, 0)
                .cast(self.dtype(position));
            outside = Outside::Edge;
        }
        let tap = |offset: i64| {
            let (whole, weight, slope) = match filter {
                Filter::Nearest(rounding) => {
                    let one = self.full(
                        &self.node(position).shape.clone(),
                        Literal::from_i64(self.dtype(position), 1),
                    )?;
                    (self.build(rounding.of(position))?, one.into(), one * 0)
                }
                _ => {
                    let whole = self.build(position.floor() + offset)?;
                    let distance = self.build((whole - position).abs())?;
                    let slope = filter.slope(distance) * if offset > 0 { -1 } else { 1 };
                    (whole, filter.weight(distance), slope * direction.clone())
                }
            };
            let is_inside = (outside == Outside::Zero)
                .then(|| Formula::from(0).at_most(whole) & whole.less(length));
            let index = self.clamped_index(outside.mirror(whole, length).0, length)?;
            Ok(Tap { index, weight, slope, is_inside })
        };
        let last = if matches!(filter, Filter::Nearest(_)) { 0 } else { filter.radius() };
        (1 - filter.radius()..=last).map(tap).collect()
    }
}

/// The picks of a tensor whose last axes are `sampled`.
fn picks(rank: usize, sampled: usize) -> Vec<Pick> {
    (0..rank - sampled).map(Pick::Axis).chain((0..sampled).map(Pick::Index)).collect()
}

impl Corner {
    fn element(&self, graph: &mut Graph, x: Value, shape: &[Size]) -> Result<Value> {
        let indices = Vec::from_iter(self.0.iter().map(|tap| tap.index));
        graph.gather(x, &picks(graph.rank(x), indices.len()), &indices, shape)
    }

    /// Its weight, or the slope of that along an `axis`.
    fn weight(&self, axis: Option<usize>) -> Formula {
        let factor = |(own, tap): (usize, &Tap)| {
            if axis == Some(own) { tap.slope.clone() } else { tap.weight.clone() }
        };
        self.0.iter().enumerate().map(factor).reduce(|a, b| a * b).expect("an axis is sampled")
    }

    fn is_inside(&self) -> Option<Formula> {
        self.0.iter().filter_map(|tap| tap.is_inside.clone()).reduce(|a, b| a & b)
    }

    fn if_inside(&self, term: Formula) -> Formula {
        self.is_inside().map_or(term.clone(), |is_inside| is_inside.select(term, 0))
    }
}

impl Outside {
    /// The position whose image is seen at `position`, and 1 or -1 for the way in which it moves with that.
    fn mirror(self, position: Value, length: &Size) -> (Formula, Formula) {
        let (low, span) = match self {
            Self::Zero | Self::Edge => return (position.into(), 1.into()),
            Self::MirrorAtCentres => (0.0, (length - 1).maximum(1)),
            Self::MirrorAtEdges => (-0.5, length.clone()),
        };
        let folded = ((position - low).abs() + &span) % (&span * 2) - span;
        let is_turned = position.less(low) ^ folded.clone().less(0);
        (folded.abs() + low, is_turned.select(-1, 1))
    }
}
