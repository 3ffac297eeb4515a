//! Gives a GPU's convolution of 16-bit floats an input with its channels last. Its windows are then copied in whole
//! pieces, where each element would otherwise pass through a register once for each tap.

use seamweld_graph::{Coordinate, Error, Graph, Node, Op, Value};

use super::copy;
use super::pixels::innermost_axis;
use super::reductions::stems_from;
use super::views::view;

/// The elements of a piece.
const PIECE: i64 = 8;

/// The contraction `node` of such a copy, if it is a convolution of an input whose channels come first.
pub(super) fn convolution(graph: &mut Graph, node: &Node) -> Result<Option<Value>, Error> {
    let windows = graph.node(node.operands[0]).clone();
    let Op::View(coordinates) = &windows.op else { return Ok(None) };
    let mut border = Some(graph.node(windows.operands[0]).clone());
    border.take_if(|own| !matches!(own.op, Op::Pad { .. }));
    let image = border.as_ref().unwrap_or(&windows).operands[0];
    let Some(channels) = channel_axis(&windows, coordinates) else { return Ok(None) };
    let is_turned = stems_from(graph, image, |op| matches!(op, Op::Input(_)))
        && !stems_from(graph, image, |op| matches!(op, Op::Contract { .. } | Op::Pack))
        && innermost_axis(graph, image) != Some(channels);
    if !is_turned {
        return Ok(None);
    }
    let (shape, last) = (graph.shape(image).to_vec(), graph.rank(image) - 1);
    let order = Vec::from_iter((0..=last).filter(|axis| *axis != channels).chain([channels]));
    let turned = graph.permute(image, &order)?;
    let stored = graph.push(Op::Pack, &[turned], windows.dtype, graph.node(turned).shape.clone());
    let mut source = view(graph, stored, order.into_iter().map(Coordinate::axis).collect(), &shape);
    if let Some(border) = border {
        source = copy(graph, &Node { operands: [source][..].into(), ..border });
    }
    let operands = [view(graph, source, coordinates.clone(), &windows.shape), node.operands[1]];
    Ok(Some(copy(graph, &Node { operands: operands[..].into(), ..node.clone() })))
}

/// The axis of the image that the last of `windows` runs along, if that is whole pieces and the windows slide.
fn channel_axis(windows: &Node, coordinates: &[Coordinate]) -> Option<usize> {
    let last = windows.shape.len().checked_sub(1)?;
    let is_channels = |own: &Coordinate| own.terms.contains(&(last, 1));
    let slides = coordinates.iter().any(|own| own.terms.len() > 1 && !is_channels(own));
    let is_whole = windows.shape[last].as_constant()? % PIECE == 0;
    coordinates
        .iter()
        .position(is_channels)
        .filter(|_| windows.dtype.is_half() && slides && is_whole)
}
