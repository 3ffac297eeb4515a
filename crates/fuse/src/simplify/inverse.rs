//! Turns a scatter whose indices are known into gathers: each place reads the updates that it would get.
//!
//! The gradient of a resize or of unfolding is such a scatter. A GPU then needs no order among its threads.

use seamweld_graph::{
    Combiner, Coordinate, DType, Error, Graph, Literal, Node, Op, Pick, Size, Tensor, Value,
};

use super::reductions::{in_f32, reduce};
use super::{filled, views};
use crate::domain::wide_axes;
use crate::known;

/// So many gathers are written out, and fuse as elementwise work does.
const MOST_WRITTEN_OUT: usize = 9;
/// How many times as much as the scatter the gathers may read. Each place takes as long as the one with most updates.
const MOST_WASTE: usize = 8;

/// The updates that each place along one axis of the result gets.
struct Inverse {
    /// The axes of the updates that the index follows.
    axes: Vec<usize>,
    lengths: Vec<usize>,
    /// For each place, row-major positions in those axes.
    sources: Vec<Vec<usize>>,
}

pub(super) fn as_gathers(graph: &mut Graph, node: &Node) -> Result<Option<Value>, Error> {
    let (Op::Scatter { picks, combiner: Some(combiner) }, [base, updates, indices @ ..]) =
        (&node.op, &node.operands[..])
    else {
        return Ok(None);
    };
    // It may be updated in place.
    if graph.node(*base).op.is_given() {
        return Ok(None);
    }
    let shape = graph.shape(*updates).to_vec();
    let (mut order, mut inverses) = (Vec::new(), Vec::new());
    for (pick, extent) in picks.iter().zip(&node.shape[..]) {
        match *pick {
            Pick::Axis(axis) if shape[axis] == *extent => order.push(axis),
            Pick::Axis(_) => return Ok(None),
            Pick::Index(number) => {
                let Some(inverse) = Inverse::of(graph, indices[number], extent) else {
                    return Ok(None);
                };
                let first = order.len();
                order.extend(&inverse.axes);
                inverses.push((first, inverse));
            }
        }
    }
    let is_once = |axis: usize| order.iter().filter(|own| **own == axis).count() == 1;
    if !(0..shape.len()).all(|axis| is_once(axis) || (shape[axis].is(1) && !order.contains(&axis)))
    {
        return Ok(None);
    }
    let place = |axis: usize| order.iter().position(|own| *own == axis);
    let coordinates =
        (0..shape.len()).map(|own| place(own).map_or(Coordinate::at(0), Coordinate::axis));
    let ordered = Vec::from_iter(order.iter().map(|axis| shape[*axis].clone()));
    let updates = views::view(graph, *updates, coordinates.collect(), &ordered);
    let result = in_f32(graph, [*base, updates], |graph, [base, mut totals]| {
        for (first, inverse) in inverses.iter().rev() {
            totals = inverse.collect(graph, totals, *first, *combiner)?;
        }
        graph.binary(combiner.binary(), base, totals)
    });
    result.map(Some)
}

impl Inverse {
    /// That of `index`, if it is known, in range, and spreads its updates well enough over `extent` places.
    fn of(graph: &mut Graph, index: Value, extent: &Size) -> Option<Self> {
        let index = views::without_repeats(graph, index);
        let (extent, tensor) = (extent.as_constant()?, known::contents(graph, index)?);
        let budget = MOST_WASTE * tensor.len();
        let mut sources = (extent as usize <= budget).then(|| vec![Vec::new(); extent as usize])?;
        for (position, place) in tensor.iter().enumerate() {
            let place = place.to_i64() + if place.to_f64() < 0.0 { extent } else { 0 };
            sources.get_mut(usize::try_from(place).ok()?)?.push(position);
        }
        let axes = wide_axes(graph.shape(index)).to_vec();
        let lengths = axes.iter().map(|axis| tensor.shape()[*axis]).collect();
        let inverse = Self { axes, lengths, sources };
        (!inverse.axes.is_empty() && inverse.most() * inverse.sources.len() <= budget)
            .then_some(inverse)
    }

    fn most(&self) -> usize {
        self.sources.iter().map(Vec::len).max().unwrap_or(0)
    }

    /// `updates` with its axes from `first` on, which the index follows, made one axis of the places' totals.
    fn collect(
        &self,
        graph: &mut Graph,
        updates: Value,
        first: usize,
        combiner: Combiner,
    ) -> Result<Value, Error> {
        let (mut gathered, most) = (Vec::new(), self.most());
        let identity = combiner.identity(graph.dtype(updates));
        let at_once = if most <= MOST_WRITTEN_OUT { 1 } else { most };
        for start in (0..most).step_by(at_once) {
            let turns = self.gather(graph, updates, first, start..start + at_once, identity)?;
            gathered.push(reduce(graph, turns, combiner, &[first])?);
        }
        gathered[1..]
            .iter()
            .try_fold(gathered[0], |sum, own| graph.binary(combiner.binary(), sum, *own))
    }

    /// The updates that come in these `turns`, along axis `first`, for the places along the next.
    fn gather(
        &self,
        graph: &mut Graph,
        updates: Value,
        first: usize,
        turns: std::ops::Range<usize>,
        identity: Literal,
    ) -> Result<Value, Error> {
        let (mut shape, end) = (graph.shape(updates).to_vec(), first + self.axes.len());
        let (rank, sides) = (shape.len(), [turns.len(), self.sources.len()]);
        shape.splice(first..end, sides.map(|side| Size::from(side as i64)));
        let sources =
            turns.flat_map(|turn| self.sources.iter().map(move |own| own.get(turn).copied()));
        let sources = Vec::from_iter(sources);
        let table = |graph: &mut Graph, dtype: DType, entry: &dyn Fn(Option<usize>) -> usize| {
            let bits = sources.iter().map(|own| entry(*own) as u64);
            let table = graph.constant(Tensor::from_bits(dtype, &sides, bits)?)?;
            let coordinates = [first, first + 1].map(Coordinate::axis).to_vec();
            Ok::<_, Error>(views::view(graph, table, coordinates, &shape))
        };
        let mut indices = Vec::new();
        for (number, length) in self.lengths.iter().enumerate() {
            let step: usize = self.lengths[number + 1..].iter().product();
            indices.push(table(graph, DType::I32, &|own| own.unwrap_or(0) / step % length)?);
        }
        let after = (end..rank).map(|axis| Pick::Axis(axis - end + first + 2));
        let picks =
            (0..first).map(Pick::Axis).chain((0..indices.len()).map(Pick::Index)).chain(after);
        let gathered = graph.gather(updates, &Vec::from_iter(picks), &indices, &shape)?;
        if sources.iter().all(Option::is_some) {
            return Ok(gathered);
        }
        let exists = table(graph, DType::Bool, &|own| own.is_some().into())?;
        let nothing = filled(graph, identity, &shape)?;
        graph.select(exists, gathered, nothing)
    }
}
