//! The reference evaluator, which is the meaning of a graph. It is written to be plainly right.
//!
//! Floats are computed in `f64` and integers in `i128`, and each node's result is then rounded or
//! wrapped to its type. Sums and products are rounded once, at their end.

mod arithmetic;
mod element;
mod movement;
mod repeat;

use std::collections::HashMap;

pub(crate) use element::cast;
pub(crate) use movement::offsets;

use crate::tensor::byte_count;
use crate::{Error, Graph, Node, Op, Result, Size, Tensor, Value, ensure};

/// Computes the `wanted` values for these symbols.
///
/// `known` holds the inputs, and any other values to take as given. Only what `wanted` needs is
/// computed, and each result is freed after its last use.
pub fn evaluate(
    graph: &Graph,
    symbols: &[i64],
    known: &HashMap<Value, Tensor>,
    wanted: &[Value],
) -> Result<Vec<Tensor>> {
    if let Some(guard) = graph.guards.first_failing(symbols) {
        let guard = guard.named(graph.symbol_names());
        return Err(Error::invalid(format!("the graph is only valid where {guard}")));
    }
    evaluate_known(graph, symbols, known, wanted)
}

fn evaluate_known(
    graph: &Graph,
    symbols: &[i64],
    known: &HashMap<Value, Tensor>,
    wanted: &[Value],
) -> Result<Vec<Tensor>> {
    let needed = graph
        .needed_for(wanted, |value| known.contains_key(&value) || graph.node(value).op.is_given());
    let order: Vec<Value> = graph.values().filter(|value| needed[value.index()]).collect();
    let mut last_user = HashMap::new();
    for &value in &order {
        last_user.extend(graph.node(value).operands.iter().map(|&operand| (operand, Some(value))));
    }
    last_user.extend(wanted.iter().map(|&value| (value, None)));

    let mut live: HashMap<Value, Tensor> = HashMap::new();
    for value in order {
        let node = graph.node(value);
        let result = match (known.get(&value), &node.op) {
            (Some(tensor), _) => given(node, symbols, tensor),
            (None, Op::Input(position)) => Err(Error::invalid(format!(
                "input '{}' is missing",
                graph.inputs()[*position].name
            ))),
            (None, Op::Call) => Tensor::from_slice(&[], &[0_u64]),
            (None, Op::Carry(_) | Op::Slice(_)) => {
                Err(Error::invalid(format!("{value} is used outside its loop")))
            }
            (None, Op::Repeat { repetition, result }) => {
                repeat::repeat(graph, symbols, known, node, (repetition, *result))
            }
            (None, _) => {
                let operands: Vec<_> = node.operands.iter().map(|operand| &live[operand]).collect();
                compute(node, symbols, &operands)
            }
        };
        live.insert(value, result.map_err(|error| error.within(&node.origin))?);
        for operand in node.operands.iter().filter(|&operand| last_user[operand] == Some(value)) {
            live.remove(operand);
        }
    }
    Ok(wanted.iter().map(|value| live[value].clone()).collect())
}

fn given(node: &Node, symbols: &[i64], tensor: &Tensor) -> Result<Tensor> {
    let (dtype, shape) = (node.dtype, lengths(&node.shape, symbols)?);
    ensure!(
        tensor.dtype() == dtype && tensor.shape() == shape,
        "expected {dtype}{shape:?} but found {tensor:?}"
    );
    Ok(tensor.clone())
}

/// One node's result from those of its operands.
pub(crate) fn compute(node: &Node, symbols: &[i64], operands: &[&Tensor]) -> Result<Tensor> {
    let (dtype, shape) = (node.dtype, &lengths(&node.shape, symbols)?[..]);
    // A scatter into nothing must still check its indices.
    if byte_count(dtype, shape)? == 0 && !matches!(node.op, Op::Scatter { .. }) {
        return Tensor::from_bits(dtype, shape, []);
    }
    let positions = 0..shape.iter().product();
    let each = |bits: &dyn Fn(usize) -> u64| Tensor::from_bits(dtype, shape, positions.map(bits));
    let at = |operand: usize, position: usize| operands[operand].get(position);
    match &node.op {
        Op::Input(_) | Op::Call | Op::Carry(_) | Op::Slice(_) | Op::Repeat { .. } => {
            unreachable!("these are given")
        }
        Op::Pack => Tensor::new(dtype, shape.to_vec(), operands[0].bytes().to_vec().into()),
        Op::Sort { axis, is_descending } => {
            movement::sort(operands[0], *axis, *is_descending, shape)
        }
        Op::Contract { batch, depth }
            if operands[0].dtype() != dtype && !operands[0].dtype().is_float() =>
        {
            arithmetic::contract_packed(operands, (*batch, *depth), dtype, shape)
        }
        Op::Constant(tensor) => Ok(tensor.clone()),
        Op::Literal(literal) => each(&|_| literal.bits),
        Op::Size(size) => each(&|_| size.evaluate(symbols) as u64),
        Op::Iota => each(&|i| i as u64),
        Op::Unary(unary) => each(&|i| element::unary(*unary, at(0, i)).bits),
        Op::Binary(binary) => each(&|i| element::binary(*binary, at(0, i), at(1, i)).bits),
        Op::Compare(test) => each(&|i| element::compare(*test, at(0, i), at(1, i)).into()),
        Op::Select => each(&|i| if at(0, i).bits != 0 { at(1, i).bits } else { at(2, i).bits }),
        Op::Cast => each(&|i| cast(at(0, i), dtype).bits),
        Op::Bitcast => each(&|i| at(0, i).bits),
        Op::Reshape => operands[0].reshaped(shape.to_vec()),
        Op::View(coordinates) => movement::view(operands[0], coordinates, symbols, shape),
        Op::Pad { before, fill } => {
            movement::pad(operands[0], &lengths(before, symbols)?, *fill, shape)
        }
        Op::Concat { axis } => movement::concat(operands, *axis, shape),
        Op::Gather(picks) => movement::gather(operands[0], picks, &operands[1..], shape),
        Op::Scatter { picks, combiner } => {
            movement::scatter(operands[0], operands[1], picks, &operands[2..], *combiner)
        }
        Op::Reduce { .. } | Op::Scan { .. } | Op::Contract { .. } if dtype.is_float() => {
            arithmetic::accumulate::<f64>(&node.op, operands, dtype, shape)
        }
        Op::Reduce { .. } | Op::Scan { .. } | Op::Contract { .. } => {
            arithmetic::accumulate::<i128>(&node.op, operands, dtype, shape)
        }
    }
}

fn lengths(sizes: &[Size], symbols: &[i64]) -> Result<Vec<usize>> {
    let length = |size: &Size| {
        usize::try_from(size.evaluate(symbols))
            .map_err(|_| Error::invalid(format!("the size {size} is negative")))
    };
    sizes.iter().map(length).collect()
}
