//! Contractions of words that each hold several steps of depth, for a processor's dot-product instructions.

use seamweld_graph::{Coordinate, DType, Error, Graph, Literal, Node, Op, Size, Value};

use super::reductions::is_weights;
use super::views::view;
use crate::{Products, typical};

type Result<T> = std::result::Result<T, Error>;

/// The contraction `node` on pairs of `bf16`, if it may round its operands to those. Attention stays as it is,
/// since packing would store its scores.
pub(super) fn in_pairs(
    graph: &mut Graph,
    node: &Node,
    products: Products,
) -> Result<Option<Value>> {
    let (&[lhs, rhs], Op::Contract { batch, .. }) = (&node.operands[..], &node.op) else {
        return Ok(None);
    };
    let may_round =
        node.dtype == DType::BF16 || (node.dtype == DType::F32 && products.round_to_bf16);
    // Pairs of weights that are made from codes would be stored on every call.
    let may_round = may_round && !super::codes::is_unpacked(graph, rhs);
    if !(may_round && products.pack_bf16 && (*batch == 0 || is_weights(graph, rhs))) {
        return Ok(None);
    }
    let sums = contract(graph, node, [lhs, rhs], [DType::BF16; 2])?;
    sums.map(|sums| graph.cast(sums, node.dtype)).transpose()
}

/// The sums themselves, if `cast` widens the result of a packed `bf16` contraction. A kernel need not round between.
pub(super) fn sums(graph: &Graph, cast: &Node, products: Products) -> Option<Value> {
    let narrow = graph.node(cast.operands[0]);
    let sums = *narrow.operands.first()?;
    let is_packed = matches!(graph.node(sums).op, Op::Contract { .. })
        && graph.dtype(graph.node(sums).operands[0]) == DType::U32;
    // Where `f32` contractions are packed too, the rounding may be one that the user wrote.
    let is_ours = narrow.op == Op::Cast && narrow.dtype == DType::BF16 && !products.round_to_bf16;
    (is_packed && is_ours && graph.dtype(sums) == DType::F32 && cast.dtype == DType::F32)
        .then_some(sums)
}

/// The contraction `node` of other `operands`, once they are cast to `types`. It is `None` if no axis of depth is
/// long enough to pack.
pub(super) fn contract(
    graph: &mut Graph,
    node: &Node,
    operands: [Value; 2],
    types: [DType; 2],
) -> Result<Option<Value>> {
    let Op::Contract { batch, depth } = node.op else {
        unreachable!("the caller matched a contraction")
    };
    let lengths = &graph.shape(operands[1])[batch..batch + depth];
    let length = |axis: &usize| typical(&lengths[*axis], graph.symbol_names().len());
    let Some(axis) = (0..depth).max_by_key(length).filter(|axis| length(axis) >= 8) else {
        return Ok(None);
    };
    let lhs = pack(graph, operands[0], graph.rank(operands[0]) - depth + axis, types[0])?;
    let rhs = pack(graph, operands[1], batch + axis, types[1])?;
    let dtype = if types[0].is_float() { DType::F32 } else { DType::I32 };
    Ok(Some(graph.push(node.op.clone(), &[lhs, rhs], dtype, node.shape.clone())))
}

/// `x` as `dtype`, in words along `axis`. That is done beneath its views and borders where it can be, so that
/// the windows of a convolution are never stored.
fn pack(graph: &mut Graph, x: Value, axis: usize, dtype: DType) -> Result<Value> {
    let (node, count) = (graph.node(x).clone(), 4 / dtype.bytes() as i64);
    let mut shape = node.shape.to_vec();
    shape[axis] = shape[axis].ceil_div(count);
    let is_whole =
        |graph: &Graph, own: usize| graph.shape(node.operands[0])[own] == node.shape[axis];
    match &node.op {
        Op::View(coordinates) => {
            let mut users = (0..coordinates.len())
                .filter(|own| coordinates[*own].terms.iter().any(|term| term.0 == axis));
            if let (Some(own), None) = (users.next(), users.next())
                && let Some(at) = match coordinates[own].as_axis() {
                    Some(_) if is_whole(graph, own) => Some(coordinates[own].clone()),
                    _ => in_words(&coordinates[own], axis, &node.shape[axis], count),
                }
            {
                let mut coordinates = coordinates.clone();
                coordinates[own] = at;
                let words = pack(graph, node.operands[0], own, dtype)?;
                return Ok(view(graph, words, coordinates, &shape));
            }
        }
        Op::Pad { before, fill } if fill.bits == 0 && is_whole(graph, axis) => {
            let words = pack(graph, node.operands[0], axis, dtype)?;
            let op = Op::Pad { before: before.clone(), fill: Literal::from_i64(DType::U32, 0) };
            return Ok(graph.push(op, &[words], DType::U32, shape.into()));
        }
        _ => {}
    }
    let last = shape.len() - 1;
    let order = Vec::from_iter((0..=last).filter(|own| *own != axis).chain([axis]));
    let turned = graph.cast(x, dtype).and_then(|narrow| graph.permute(narrow, &order))?;
    let (before, mut after) = (vec![Size::ZERO; last + 1], vec![Size::ZERO; last + 1]);
    after[last] = &shape[axis] * count - &node.shape[axis];
    let whole = graph.pad(turned, &before, &after, Literal::from_i64(dtype, 0))?;
    let words =
        graph.push(Op::Pack, &[whole], DType::U32, order.iter().map(|own| &shape[*own]).collect());
    let back = Vec::from_iter((0..axis).chain([last]).chain(axis..last));
    graph.permute(words, &back)
}

/// `coordinate` in words of `count` elements, if its `axis` runs through whole ones, as a group's channels do.
fn in_words(coordinate: &Coordinate, axis: usize, length: &Size, count: i64) -> Option<Coordinate> {
    let step_in_words = |&(own, step): &(usize, i64)| match own == axis {
        true => (step == 1).then_some((own, 1)),
        false => (step % count == 0).then_some((own, step / count)),
    };
    let is_grouped = coordinate.terms.len() > 1 && length.exact_div(&count.into()).is_some();
    let terms = coordinate.terms.iter().map(step_in_words).collect::<Option<_>>()?;
    is_grouped.then_some(Coordinate { offset: coordinate.offset.exact_div(&count.into())?, terms })
}
