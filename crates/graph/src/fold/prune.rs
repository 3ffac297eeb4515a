//! Drops what the outputs do not need, and writes the shape arithmetic that is left as constants and sizes.

use hashbrown::HashMap;

use super::{Folder, Known, is_small};
use crate::{DType, Graph, Op, Result, Value};

impl Graph {
    /// This graph with only what its outputs need, and with small static values that take no new
    /// guard written as constants and sizes.
    pub fn pruned(&self) -> Result<Graph> {
        let outputs: Vec<Value> = (self.outputs().iter().map(|port| port.value))
            .chain(self.measurements.iter().map(|measurement| measurement.value))
            .collect();
        let folded = self.fold_small_values(&self.needed_for(&outputs, |_| false));
        let needed = self.needed_for(&outputs, |value| folded.contains_key(&value));
        let mut graph = self.with_hints(self.guards.hints());
        graph.guards = self.guards.clone();
        let mut moved = vec![Value(0); self.len()];
        for value in self.values().filter(|value| needed[value.index()]) {
            let node = self.node(value);
            graph.set_origin(node.origin.clone());
            moved[value.index()] = match folded.get(&value) {
                Some(Known::Exact(tensor)) => graph.constant(tensor.clone())?,
                Some(Known::Symbolic { numerators, .. }) => graph
                    .size(&numerators[0])
                    .and_then(|size| graph.broadcast(size, &node.shape))?,
                None => graph.push_copy(node, |operand| moved[operand.index()]),
            };
        }
        graph.measurements = self.measurements.clone();
        graph.measurements.iter_mut().for_each(|own| own.value = moved[own.value.index()]);
        for port in self.outputs() {
            graph.output(&port.name, moved[port.value.index()]);
        }
        Ok(graph)
    }

    fn fold_small_values(&self, needed: &[bool]) -> HashMap<Value, Known> {
        let (mut folder, mut guards) = (Folder::default(), self.guards.clone());
        for value in self.values().filter(|value| needed[value.index()]) {
            let node = self.node(value);
            if node.op.is_given()
                || !is_small(node)
                || !node.operands.iter().all(|operand| folder.known.contains_key(operand))
            {
                continue;
            }
            let known = folder.fold_node(node, &mut guards);
            if guards.recorded().len() > self.guards.recorded().len() {
                guards = self.guards.clone();
            } else if let Ok(known) = known {
                folder.known.insert(value, known);
            }
        }
        // A view, and above all a broadcast, says more than the constant that it would fold to.
        folder.known.retain(|&value, known| match known {
            Known::Exact(tensor) => {
                tensor.len() == 1 || !matches!(self.node(value).op, Op::View(_))
            }
            Known::Symbolic { dtype, numerators, .. } => {
                *dtype == DType::I64 && numerators.len() == 1
            }
        });
        folder.known
    }
}
