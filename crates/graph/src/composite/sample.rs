//! Reading a tensor at real positions that come from data.

use crate::{Elementwise, Filter, Formula, Graph, Pick, Result, Size, Value, ensure};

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
        let source = self.node(x).shape.clone();
        let most = source.len().min(MAX_SAMPLED_AXES);
        ensure!((1..=most).contains(&positions.len()), "from 1 to {most} axes can be sampled");
        let (leading, lengths) = source.split_at(source.len() - positions.len());
        let mut shape = leading.to_vec();
        shape.resize(self.rank(positions[0]).max(leading.len()), Size::ONE);
        // Each corner has an index for each axis, a weight, and whether it lies in the tensor.
        let mut corners = vec![(Vec::new(), Formula::from(1), None)];
        for (&position, length) in positions.iter().zip(lengths) {
            shape = self.broadcast_shapes(&shape, &self.node(position).shape.clone())?;
            let mut extended = Vec::new();
            for (tap, own_weight) in self.taps(position, length, filter, outside)? {
                let index = self.clamped_index(tap.into(), length)?;
                let own = (outside == Outside::Zero)
                    .then(|| Formula::from(0).at_most(tap) & tap.less(length));
                extended.extend(corners.iter().cloned().map(|(indices, weight, inside)| {
                    let inside =
                        own.clone().into_iter().chain(inside).reduce(|a: Formula, b| a & b);
                    ([indices, vec![index]].concat(), weight * own_weight.clone(), inside)
                }));
            }
            corners = extended;
        }
        let picks = (0..leading.len()).map(Pick::Axis).chain((0..positions.len()).map(Pick::Index));
        let picks = Vec::from_iter(picks);
        self.widened(x, |graph, x| {
            let mut sum = graph.build(Formula::from(0).cast(graph.dtype(x)))?;
            for (indices, weight, inside) in corners {
                let term = graph.gather(x, &picks, &indices, &shape)? * weight;
                sum = graph
                    .build(sum + inside.map_or(term.clone(), |inside| inside.select(term, 0)))?;
            }
            Ok(sum)
        })
    }

    /// The whole positions that are blended along one axis, with their weights.
    fn taps(
        &mut self,
        position: Value,
        length: &Size,
        filter: Filter,
        outside: Outside,
    ) -> Result<Vec<(Value, Formula)>> {
        if let Filter::Nearest(rounding) = filter {
            let position = self.build(outside.mirror(position, length))?;
            return Ok(vec![(self.build(rounding.of(position))?, 1.into())]);
        }
        let tap = |offset: i64| {
            let tap = self.build(position.floor() + offset)?;
            let distance = self.build((tap - position).abs())?;
            Ok((self.build(outside.mirror(tap, length))?, filter.weight(distance)))
        };
        (1 - filter.radius()..=filter.radius()).map(tap).collect()
    }
}

impl Outside {
    /// The position whose image is seen at `position`.
    fn mirror(self, position: Value, length: &Size) -> Formula {
        let (low, span) = match self {
            Self::Zero | Self::Edge => return position.into(),
            Self::MirrorAtCentres => (0.0, (length - 1).maximum(1)),
            Self::MirrorAtEdges => (-0.5, length.clone()),
        };
        (((position - low).abs() + &span) % (&span * 2) - span).abs() + low
    }
}
