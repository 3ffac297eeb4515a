//! Does the work of a group norm channel by channel, where the channels lie last. A group is then a few elements of
//! each pixel, which would leave most of a vector idle; all of a pixel's channels fill it.

use seamweld_graph::{Combiner, Coordinate, Error, Graph, Node, Op, Size, Value};

use super::pixels::{self, innermost_axis};
use super::reductions::{self, in_f32};
use super::views::{reshape, view};
use crate::domain::wide_axes;
use crate::facts::count;
use crate::typical;

/// A reshape of an image whose leading axes end in groups of its channels.
struct Grouped {
    image: Value,
    /// The image's axis of channels.
    channels: usize,
    /// How many axes of the reshape it takes to name a group.
    leading: usize,
    /// The channels of a group.
    members: Size,
}

impl Grouped {
    fn of(graph: &Graph, value: Value) -> Option<Self> {
        /// Fewer would not repay a table for each statistic.
        const FEWEST_PIXELS: i64 = 64;
        let (image, shape) = (reshaped(graph, value)?, graph.shape(value));
        let channels = innermost_axis(graph, image)?;
        let (planes, pixels) = graph.shape(image).split_at(channels + 1);
        if typical(&count(pixels), graph.symbol_names().len()) < FEWEST_PIXELS {
            return None;
        }
        (1..shape.len()).rev().find_map(|leading| {
            let members = count(planes).exact_div(&count(&shape[..leading]))?;
            (members.as_constant()? > 1 && planes[channels].exact_div(&members).is_some())
                .then_some(Self { image, channels, leading, members })
        })
    }

    /// `operand`, which has the grouped shape, in the image's: if it is such an image too, or the same in each group.
    fn ungrouped(&self, graph: &mut Graph, operand: Value) -> Value {
        let (node, shape) = (graph.node(operand).clone(), graph.shape(self.image).to_vec());
        let (None, Op::View(coordinates)) = (reshaped(graph, operand), node.op) else {
            return reshaped(graph, operand).expect("it can be ungrouped");
        };
        let source = node.operands[0];
        if coordinates.iter().all(|own| own.terms.is_empty()) {
            return view(graph, source, coordinates, &shape);
        }
        let in_groups = [&node.shape[..self.leading], std::slice::from_ref(&self.members)].concat();
        let repeated = view(graph, source, coordinates, &in_groups);
        // Read through the groups, it would split the loop over the channels again.
        let table = graph.push(Op::Pack, &[repeated], node.dtype, shape[..=self.channels].into());
        view(graph, table, (0..=self.channels).map(Coordinate::axis).collect(), &shape)
    }

    fn can_ungroup(&self, graph: &Graph, operand: Value) -> bool {
        let node = graph.node(operand);
        match (reshaped(graph, operand), &node.op) {
            (Some(image), _) => graph.shape(image) == graph.shape(self.image),
            (None, Op::View(coordinates)) => {
                let mut axes = coordinates.iter().flat_map(|own| &own.terms).map(|term| term.0);
                axes.all(|axis| axis < self.leading && node.dtype.is_float())
            }
            _ => false,
        }
    }
}

/// What `value` is a reshape of, perhaps through a view that adds or drops axes of one element.
fn reshaped(graph: &Graph, value: Value) -> Option<Value> {
    let Node { op, operands, shape, .. } = graph.node(value);
    let Op::View(coordinates) = op else { return (*op == Op::Reshape).then(|| operands[0]) };
    let source = graph.shape(operands[0]);
    let kept = wide_axes(source).into_iter().map(|own| (coordinates[own].as_axis(), &source[own]));
    let is_whole = kept.eq(wide_axes(shape).into_iter().map(|own| (Some(own), &shape[own])));
    is_whole.then(|| reshaped(graph, operands[0]))?
}

/// The elementwise `node` on images, if its operands are grouped ones and statistics of their groups.
pub(super) fn elementwise(graph: &mut Graph, node: &Node) -> Option<Node> {
    let grouped = node.operands.iter().find_map(|operand| Grouped::of(graph, *operand))?;
    node.operands.iter().all(|operand| grouped.can_ungroup(graph, *operand)).then(|| Node {
        operands: node.operands.iter().map(|operand| grouped.ungrouped(graph, *operand)).collect(),
        shape: graph.node(grouped.image).shape.clone(),
        ..node.clone()
    })
}

/// The reduction `node` of each channel and then of each group, if it is over whole groups.
pub(super) fn reduce(
    graph: &mut Graph,
    node: &Node,
    combiner: Combiner,
    axes: &[usize],
) -> Result<Option<Value>, Error> {
    let wide = wide_axes(graph.shape(node.operands[0]));
    let is_whole =
        |own: &Grouped| wide.iter().all(|axis| axes.contains(axis) == (*axis >= own.leading));
    let Some(grouped) = Grouped::of(graph, node.operands[0]).filter(is_whole) else {
        return Ok(None);
    };
    let total = in_f32(graph, [grouped.image], |graph, [image]| {
        let pixels = Vec::from_iter(grouped.channels + 1..graph.rank(image));
        let each = match pixels::reduce(graph, image, combiner, &pixels)? {
            Some(each) => each,
            None => reductions::reduce(graph, image, combiner, &pixels)?,
        };
        let in_groups = reshape(graph, each, &[&node.shape[..], &[grouped.members]].concat())?;
        reductions::reduce(graph, in_groups, combiner, &[node.shape.len()])
    });
    total.map(Some)
}
