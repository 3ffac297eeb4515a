//! Stores the image of a convolution with its channels where the windows are best read from.

use seamweld_graph::{Coordinate, Error, Graph, Node, Op, Value};

use super::copy;
use super::pixels::innermost_axis;
use super::reductions::stems_from;
use super::views::view;
use crate::typical;

/// The first operand of a convolution, or the second of its filters' gradient, taken apart.
struct Windows {
    side: usize,
    node: Node,
    coordinates: Vec<Coordinate>,
    border: Option<Node>,
    image: Value,
    /// The image's axis of channels, and how many of them a window has.
    channels: usize,
    depth: i64,
}

/// The contraction `node` of a copy with the channels last, if it is a GPU's convolution of a 16-bit input that has
/// them first. Its windows are then copied in whole pieces, where each element would otherwise pass through a register
/// once for each tap.
pub(super) fn last(graph: &mut Graph, node: &Node) -> Result<Option<Value>, Error> {
    /// The elements of a piece.
    const PIECE: i64 = 8;
    let Some(windows) = Windows::of(graph, node, 0).or_else(|| Windows::of(graph, node, 1)) else {
        return Ok(None);
    };
    let Windows { image, channels, depth, .. } = windows;
    let is_turned = windows.node.dtype.is_half()
        && depth % PIECE == 0
        && stems_from(graph, image, |op| matches!(op, Op::Input(_)))
        && !stems_from(graph, image, |op| matches!(op, Op::Contract { .. } | Op::Pack))
        && innermost_axis(graph, image) != Some(channels);
    let order =
        Vec::from_iter((0..graph.rank(image)).filter(|axis| *axis != channels).chain([channels]));
    is_turned.then(|| windows.stored_in(graph, order, node)).transpose()
}

/// The same with the channels first, if it is a processor's convolution in small groups. Its lanes run along the
/// pixels, and each group would otherwise gather its few channels from all of them.
pub(super) fn first(graph: &mut Graph, node: &Node) -> Result<Option<Value>, Error> {
    const MOST_CHANNELS: i64 = 8;
    const SHORTEST_LINE: i64 = 12;
    let (Op::Contract { batch: 1, .. }, Some(windows), [.., line, outputs]) =
        (&node.op, Windows::of(graph, node, 0), &node.shape[..])
    else {
        return Ok(None);
    };
    let is_turned = node.dtype.bytes() == 4
        && windows.depth <= MOST_CHANNELS
        && outputs.as_constant().is_some_and(|count| count <= MOST_CHANNELS)
        && typical(line, graph.symbol_names().len()) >= SHORTEST_LINE
        && innermost_axis(graph, windows.image) == Some(windows.channels);
    let order = Vec::from_iter(0..graph.rank(windows.image));
    is_turned.then(|| windows.stored_in(graph, order, node)).transpose()
}

impl Windows {
    /// Those of the contraction `node`, on one `side`, if they slide. Their channels are the last axis of the depth, or
    /// the first of the columns.
    fn of(graph: &Graph, node: &Node, side: usize) -> Option<Self> {
        let Op::Contract { batch, depth } = node.op else { return None };
        let node = graph.node(node.operands[side]).clone();
        let Op::View(coordinates) = node.op.clone() else { return None };
        let last = [node.shape.len().checked_sub(1)?, batch + depth][side];
        let is_channels = |own: &Coordinate| own.terms.contains(&(last, 1));
        let slides = coordinates.iter().any(|own| own.terms.len() > 1 && !is_channels(own));
        let (channels, depth) =
            (coordinates.iter().position(is_channels)?, node.shape[last].as_constant()?);
        let border = Some(graph.node(node.operands[0]).clone())
            .filter(|own| matches!(own.op, Op::Pad { .. }));
        let image = border.as_ref().unwrap_or(&node).operands[0];
        slides.then_some(Self { side, node, coordinates, border, image, channels, depth })
    }

    /// The `contraction` of these windows, once the image is stored with its axes in `order`.
    fn stored_in(
        self,
        graph: &mut Graph,
        order: Vec<usize>,
        contraction: &Node,
    ) -> Result<Value, Error> {
        let (shape, turned) =
            (graph.node(self.image).shape.clone(), graph.permute(self.image, &order)?);
        let stored =
            graph.push(Op::Pack, &[turned], self.node.dtype, graph.node(turned).shape.clone());
        let mut source =
            view(graph, stored, order.into_iter().map(Coordinate::axis).collect(), &shape);
        if let Some(border) = self.border {
            source = copy(graph, &Node { operands: [source][..].into(), ..border });
        }
        let mut contraction = contraction.clone();
        contraction.operands[self.side] = view(graph, source, self.coordinates, &self.node.shape);
        Ok(copy(graph, &contraction))
    }
}
