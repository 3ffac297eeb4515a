//! Loops, a trip at a time.

use std::collections::HashMap;

use super::{evaluate_known, lengths};
use crate::{Graph, Node, Repetition, Result, Tensor, Value};

/// One result of a loop, where `known` holds what its body cannot compute.
pub(super) fn repeat(
    graph: &Graph,
    symbols: &[i64],
    known: &HashMap<Value, Tensor>,
    node: &Node,
    (repetition, result): (&Repetition, usize),
) -> Result<Tensor> {
    let parts = repetition.parts(&node.operands).expect("a loop has been checked");
    let own = [parts.carries, parts.slices].concat();
    let sources = Vec::from_iter(own.iter().map(|own| graph.node(*own).operands[0]));
    let mut carried = evaluate_known(graph, symbols, known, &sources)?;
    let sliced = carried.split_off(parts.carries.len());
    let (mut known, mut stack) = (known.clone(), Vec::new());
    for trip in 0..repetition.trips.evaluate(symbols).max(0) as usize {
        if repetition.is_conditional && carried[0].get(0).bits == 0 {
            break;
        }
        let slice = |whole: &Tensor| {
            let count = whole.len() / whole.shape()[0];
            let elements = (trip * count..(trip + 1) * count).map(|index| whole.get(index).bits);
            Tensor::from_bits(whole.dtype(), &whole.shape()[1..], elements)
        };
        let slices = sliced.iter().map(slice).collect::<Result<Vec<_>>>()?;
        known.extend(own.iter().copied().zip(carried.into_iter().chain(slices)));
        carried = evaluate_known(graph, symbols, &known, &[parts.nexts, parts.stacked].concat())?;
        stack.extend(
            carried[result]
                .iter()
                .map(|element| element.bits)
                .filter(|_| result >= parts.carries.len()),
        );
        carried.truncate(parts.carries.len());
    }
    match carried.get(result) {
        Some(last) => Ok(last.clone()),
        None => Tensor::from_bits(node.dtype, &lengths(&node.shape, symbols)?, stack),
    }
}
