//! Products with weights that are codes of a few bits, with a scale for each block of them. The codes stay packed:
//! they are laid out once as panels of words, and the product's kernel widens what it reads.

use seamweld_graph::{
    Binary, Coordinate, DType, Error, Graph, Literal, Node, Op, Size, Tensor, Value,
};

use super::reductions::thin_contraction;
use super::views::{reshape, view};
use crate::Products;
use crate::facts::{count, is_elementwise};

type Result<T> = std::result::Result<T, Error>;

/// The columns of a panel: those of the widest tile of registers.
const PANEL: i64 = 64;
/// The most operations between a code and its weight.
const MOST_STEPS: usize = 4;

/// The axes of the weights in memory, outermost first.
struct Layout {
    panels: i64,
    blocks: i64,
    /// In a block.
    words: i64,
    /// In a word.
    codes: i64,
    /// In a panel.
    columns: i64,
}

/// The contraction `node` on packed codes, if its second operand is made from such.
pub(super) fn contraction(
    graph: &mut Graph,
    node: &Node,
    products: Products,
) -> Result<Option<Value>> {
    let found = (products.multiprocessors == 0).then(|| blocked_weights(graph, node)).flatten();
    let Some((blocked, layout)) = found else { return Ok(None) };
    let Some(weights) = layout.rebuild(graph, blocked, MOST_STEPS)? else { return Ok(None) };

    // The last block may be only partly used.
    let (lhs, shape) = (node.operands[0], layout.shape());
    let last = graph.rank(lhs) - 1;
    let (before, mut after) = (vec![Size::ZERO; last + 1], vec![Size::ZERO; last + 1]);
    after[last] = count(&shape[..3]) - &graph.shape(lhs)[last];
    let lhs = graph.pad(lhs, &before, &after, Literal::from_i64(node.dtype, 0))?;
    let lhs = reshape(graph, lhs, &[&node.shape[..last], &shape[..3]].concat())?;

    let sums = graph.contract(lhs, weights, 0, 3)?;
    let thin = thin_contraction(graph, &graph.node(sums).clone(), 0, 3, products)?;
    reshape(graph, thin.unwrap_or(sums), &node.shape).map(Some)
}

/// Whether `node` takes the codes out of words that [`contraction`] laid out.
pub(crate) fn unpacks(graph: &Graph, node: &Node) -> bool {
    node.op == Op::Binary(Binary::ShiftRight)
        && viewed(graph, node.operands[0]).is_some_and(|(words, _)| words.op == Op::Pack)
}

/// Whether `value` is made by shifting codes out of bytes or words, a few steps back along first operands.
pub(super) fn is_unpacked(graph: &Graph, value: Value) -> bool {
    std::iter::successors(Some(value), |value| graph.node(*value).operands.first().copied())
        .take(3 * MOST_STEPS)
        .any(|value| graph.node(value).op == Op::Binary(Binary::ShiftRight))
}

/// The second operand as `[columns, blocks, codes]`, if it is the transpose of the start of each such row.
fn blocked_weights(graph: &Graph, node: &Node) -> Option<(Value, Layout)> {
    let (rows, coordinates) = viewed(graph, node.operands[1])?;
    let is_transposed = coordinates.iter().map(Coordinate::as_axis).eq([Some(1), Some(0)])
        && node.op == Op::Contract { batch: 0, depth: 1 }
        && graph.shape(node.operands[1]).get(1..) == Some(&rows.shape[..1]);
    let blocked = *rows.operands.first().filter(|_| is_transposed && rows.op == Op::Reshape)?;
    let lengths: Option<Vec<_>> = graph.shape(blocked).iter().map(Size::as_constant).collect();
    let [width, blocks, block] = lengths?[..] else { return None };
    let (_, bits) =
        std::iter::successors(Some(blocked), |value| graph.node(*value).operands.first().copied())
            .take(MOST_STEPS + 1)
            .find_map(|value| packed_codes(graph, value))?;
    let (codes, columns) = (32 / bits, if width % PANEL == 0 { PANEL } else { width });
    let layout = Layout { panels: width / columns, blocks, words: block / codes, codes, columns };
    (rows.shape[0].is(width) && block % codes == 0).then_some((blocked, layout))
}

/// If `value` is all the codes of a constant in their order, lowest bits first: that constant, and the bits of a code.
fn packed_codes(graph: &Graph, value: Value) -> Option<(Value, i64)> {
    let (mut bytes, mut bits) = (unreshaped(graph, value), 8);
    if let Node { op: Op::Binary(Binary::And), operands, .. } = graph.node(bytes) {
        let (shifted, mask) = (graph.node(operands[0]), graph.as_literal(operands[1])?.to_i64());
        let (Op::Binary(Binary::ShiftRight), &[source, shifts]) =
            (&shifted.op, &shifted.operands[..])
        else {
            return None;
        };
        let ((whole, places), (shifts, along)) = (viewed(graph, source)?, viewed(graph, shifts)?);
        let (Op::Constant(shifts), last) = (&shifts.op, whole.shape.len()) else { return None };
        bits = [2, 4].into_iter().find(|bits| mask == (1 << bits) - 1)?;
        let is_in_order =
            shifts.iter().map(|shift| shift.to_i64()).eq((0..8).step_by(bits as usize))
                && along.iter().map(Coordinate::as_axis).eq([Some(last)])
                && places.iter().map(Coordinate::as_axis).eq((0..last).map(Some))
                && shifted.shape[..] == [&whole.shape[..], &[Size::from(8 / bits)]].concat();
        bytes = is_in_order.then(|| unreshaped(graph, graph.node(source).operands[0]))?;
    }
    let Node { op: Op::Constant(_), dtype: DType::U8, .. } = graph.node(bytes) else { return None };
    Some((bytes, bits))
}

/// What `value` is a view of, and where it reads that.
fn viewed(graph: &Graph, value: Value) -> Option<(&Node, &[Coordinate])> {
    let Node { op: Op::View(coordinates), operands, .. } = graph.node(value) else { return None };
    Some((graph.node(operands[0]), coordinates))
}

fn unreshaped(graph: &Graph, value: Value) -> Value {
    let node = graph.node(value);
    if node.op == Op::Reshape { node.operands[0] } else { value }
}

impl Layout {
    /// That of the product's second operand: three axes of depth, and two of columns.
    fn shape(&self) -> [Size; 5] {
        [self.blocks, self.words, self.codes, self.panels, self.columns].map(Size::from)
    }

    /// `value` in this layout, if it is made in a few steps from codes and from numbers that are one to a block.
    fn rebuild(&self, graph: &mut Graph, value: Value, steps: usize) -> Result<Option<Value>> {
        let (node, shape) = (graph.node(value).clone(), self.shape());
        if let Some(literal) = graph.as_literal(value) {
            return super::filled(graph, literal, &shape).map(Some);
        }
        if node.op == Op::Cast
            && let Some((bytes, bits)) = packed_codes(graph, node.operands[0])
            && bits * self.codes == 32
        {
            return self.unpack(graph, bytes).and_then(|own| graph.cast(own, node.dtype)).map(Some);
        }
        if let Op::View(coordinates) = &node.op
            && coordinates.iter().flat_map(|own| &own.terms).all(|(axis, _)| *axis < 2)
            && node.dtype == DType::F32
        {
            let each = view(graph, node.operands[0], coordinates.clone(), &node.shape[..2]);
            return self.in_panels(graph, each, 1).map(Some);
        }
        if !is_elementwise(&node.op) || steps == 0 {
            return Ok(None);
        }
        let operands = node.operands.iter().map(|own| self.rebuild(graph, *own, steps - 1));
        let operands: Option<Vec<_>> = operands.collect::<Result<_>>()?;
        Ok(operands.map(|operands| graph.push(node.op, &operands, node.dtype, shape[..].into())))
    }

    fn unpack(&self, graph: &mut Graph, bytes: Value) -> Result<Value> {
        let (bits, shape) = (32 / self.codes as u32, self.shape());
        let rows = [self.panels * self.columns, self.blocks * self.words].map(Size::from);
        let words = graph.push(Op::Pack, &[bytes], DType::U32, rows[..].into());
        let words = self.in_panels(graph, words, self.words)?;
        let shifts = Vec::from_iter((0..u32::BITS).step_by(bits as usize));
        let shifts = graph.constant(Tensor::from_slice(&[shifts.len()], &shifts)?)?;
        let shifts = view(graph, shifts, vec![Coordinate::axis(2)], &shape);
        let shifted = graph.binary(Binary::ShiftRight, words, shifts)?;
        // Only signed words convert to floats in one instruction.
        let codes = graph.build(shifted & ((1_i64 << bits) - 1))?;
        graph.bitcast(codes, DType::I32)
    }

    /// `rows`, which have `each` words for a block, stored panel by panel and seen in the operand's shape.
    fn in_panels(&self, graph: &mut Graph, rows: Value, each: i64) -> Result<Value> {
        let along = |outer, step, inner| Coordinate {
            offset: Size::ZERO,
            terms: vec![(outer, step), (inner, 1)],
        };
        let stored = [self.panels, self.blocks, each, self.columns].map(Size::from);
        let turned = view(graph, rows, vec![along(0, self.columns, 3), along(1, each, 2)], &stored);
        let panels = graph.push(Op::Pack, &[turned], graph.dtype(rows), stored[..].into());
        let word = if each == 1 { Coordinate::at(0) } else { Coordinate::axis(1) };
        let coordinates = vec![Coordinate::axis(3), Coordinate::axis(0), word, Coordinate::axis(4)];
        Ok(view(graph, panels, coordinates, &self.shape()))
    }
}
