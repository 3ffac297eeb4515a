//! A convolution whose dilation is near the size of its image reads mostly padding. It becomes a product for each
//! tap, with just the pixels that the tap meets, and a sum of those.

use seamweld_graph::{Binary, Coordinate, DType, Error, Graph, Literal, Node, Op, Size, Value};

use super::views::view;
use super::{Leeway, rewrite};
use crate::facts::is_view;

/// An image of at most this many dilations leaves a quarter of a 3x3 kernel's taps in the padding.
const WIDEST_IMAGE: i64 = 5;
/// Fewer would not pay for storing the products.
const FEWEST_CHANNELS: i64 = 48;
const MOST_TAPS: i64 = 9;

/// An axis along which windows slide by one.
struct Slide {
    dilation: i64,
    taps: i64,
    padding: Size,
    /// Those of the image and of the result.
    lengths: [Size; 2],
}

/// The contraction `node` in that form, if it is such a convolution.
pub(super) fn convolution(
    graph: &mut Graph,
    node: &Node,
    leeway: &mut Leeway,
) -> Result<Option<Value>, Error> {
    let Some((image, slides)) = slides(graph, node) else { return Ok(None) };
    let is_small = |slide: &Slide| {
        graph.guards.at_most(&slide.lengths[0], &(WIDEST_IMAGE * slide.dilation).into())
    };
    if !slides.iter().all(is_small) || !is_finite(graph, node.operands[1]) {
        return Ok(None);
    }
    let mut sum = None;
    for number in 0..slides.iter().map(|slide| slide.taps).product() {
        let digit = |rest: &mut i64, slide: &Slide| {
            Some(std::mem::replace(rest, *rest / slide.taps) % slide.taps)
        };
        let tap = Vec::from_iter(slides.iter().scan(number, digit));
        if let Some(term) = product_of_tap(graph, node, image, (&slides, &tap), leeway)? {
            sum = Some(sum.map_or(Ok(term), |sum| graph.binary(Binary::Add, sum, term))?);
        }
    }
    Ok(sum)
}

/// The image, `[batch, channels, lengths..]`, and its axes, if the windows are dilated and padded with zeros.
fn slides(graph: &Graph, node: &Node) -> Option<(Value, Vec<Slide>)> {
    let Node { op: Op::View(coordinates), operands, shape, .. } = graph.node(node.operands[0])
    else {
        return None;
    };
    let Node { op: Op::Pad { before, fill }, operands: image, .. } = graph.node(operands[0]) else {
        return None;
    };
    let (rank, lengths) = (coordinates.len().checked_sub(2)?, graph.shape(image[0]));
    let is_plain = node.op == Op::Contract { batch: 0, depth: rank + 1 }
        && node.dtype == DType::F32
        && fill.bits == 0
        && (shape.len(), node.shape.len()) == (2 * rank + 2, rank + 2)
        && lengths[..2] == [shape[0].clone(), shape[2 * rank + 1].clone()]
        && lengths[..2] == graph.shape(operands[0])[..2]
        && (shape[0].is(1) || coordinates[0].as_axis() == Some(0))
        && coordinates[1].as_axis() == Some(2 * rank + 1)
        && lengths[1].as_constant() >= Some(FEWEST_CHANNELS);
    let slide = |axis: usize| match coordinates[axis + 1].terms[..] {
        [(step, 1), (tap, dilation @ 2..)] if (step, tap) == (axis, axis + rank) => Some(Slide {
            dilation,
            taps: shape[tap].as_constant().filter(|taps| *taps <= MOST_TAPS)?,
            padding: &before[axis + 1] - &coordinates[axis + 1].offset,
            lengths: [lengths[axis + 1].clone(), shape[step].clone()],
        }),
        _ => None,
    };
    let slides: Vec<_> = is_plain.then(|| (1..=rank).map(slide).collect::<Option<_>>())??;
    (2..=MOST_TAPS)
        .contains(&slides.iter().map(|slide| slide.taps).product())
        .then_some((image[0], slides))
}

/// Whether `filters` are a constant whose products with zero are all zero.
fn is_finite(graph: &Graph, filters: Value) -> bool {
    match &graph.node(filters).op {
        Op::Constant(tensor) => {
            tensor.bytes().as_chunks().0.iter().all(|bytes| f32::from_le_bytes(*bytes).is_finite())
        }
        op => is_view(op) && is_finite(graph, graph.node(filters).operands[0]),
    }
}

/// What `tap` adds to the result, unless it meets only padding.
fn product_of_tap(
    graph: &mut Graph,
    node: &Node,
    image: Value,
    (slides, tap): (&[Slide], &[i64]),
    leeway: &mut Leeway,
) -> Result<Option<Value>, Error> {
    let (rank, channels) = (slides.len(), graph.length(image, 1)?);
    let mut coordinates = vec![Coordinate::axis(0), Coordinate::axis(rank + 1)];
    let (mut shape, mut before) = (node.shape.to_vec(), vec![Size::ZERO; rank + 2]);
    for (axis, (slide, tap)) in (1..).zip(slides.iter().zip(tap)) {
        let shift = Size::from(tap * slide.dilation) - &slide.padding;
        before[axis] = (-&shift).maximum(0);
        shape[axis] = (&slide.lengths[0] - &shift).minimum(&slide.lengths[1]) - &before[axis];
        if graph.guards.at_most(&shape[axis], &Size::ZERO) {
            return Ok(None);
        }
        coordinates.push(Coordinate { offset: shift.maximum(0), ..Coordinate::axis(axis) });
    }
    let pixels = view(
        graph,
        image,
        coordinates,
        &[&shape[..=rank], std::slice::from_ref(&channels)].concat(),
    );
    let picked =
        tap.iter().map(|tap| Coordinate::at(*tap)).chain([0, 1].map(Coordinate::axis)).collect();
    let filter = view(graph, node.operands[1], picked, &[channels, shape[rank + 1].clone()]);
    let (op, operands) = (Op::Contract { batch: 0, depth: 1 }, [pixels, filter][..].into());
    let product =
        rewrite(graph, &Node { op, operands, shape: shape[..].into(), ..node.clone() }, leeway)?;
    let after =
        Vec::from_iter((0..rank + 2).map(|axis| &node.shape[axis] - &shape[axis] - &before[axis]));
    graph.pad(product, &before, &after, Literal::from_i64(node.dtype, 0)).map(Some)
}
