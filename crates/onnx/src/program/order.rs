//! Sorting nodes so that each follows those it reads from.

use hashbrown::{HashMap, HashSet};
use seamweld_graph::{Result, ensure};

use crate::proto::{Graph, Node, text};

#[derive(Clone, Copy, PartialEq)]
enum Visit {
    Waiting,
    Open,
    Done,
}

/// The nodes in an order that can be run, which is their own if that can.
pub(super) fn sorted(nodes: &[Node]) -> Result<Vec<&Node>> {
    let mut producers: HashMap<&[u8], usize> = HashMap::with_capacity(nodes.len());
    for (position, node) in nodes.iter().enumerate() {
        for name in node.output.iter().filter(|name| !name.is_empty()) {
            let first = producers.insert(name, position).is_none();
            ensure!(first, "the value '{}' is written twice", text(name));
        }
    }
    let (mut visits, mut order) =
        (vec![Visit::Waiting; nodes.len()], Vec::with_capacity(nodes.len()));
    let mut pending: Vec<usize> = (0..nodes.len()).rev().collect();
    let mut names = Vec::new();
    while let Some(&position) = pending.last() {
        if visits[position] != Visit::Waiting {
            order.extend((visits[position] == Visit::Open).then_some(&nodes[position]));
            visits[position] = Visit::Done;
            pending.pop();
            continue;
        }
        visits[position] = Visit::Open;
        add_names_read(&nodes[position], &mut names);
        for name in names.drain(..) {
            let Some(&producer) = producers.get(name) else { continue };
            let acyclic = visits[producer] != Visit::Open;
            ensure!(acyclic, "the graph has a cycle: the value '{}' depends on itself", text(name));
            pending.extend((visits[producer] == Visit::Waiting).then_some(producer));
        }
    }
    Ok(order)
}

/// Adds the node's inputs, and what its subgraphs read from outside themselves.
fn add_names_read<'a>(node: &'a Node, names: &mut Vec<&'a [u8]>) {
    names.extend(node.input.iter().map(|name| &name[..]));
    for graph in node.attribute.iter().filter_map(|attribute| attribute.g.as_deref()) {
        let mut inner: Vec<&[u8]> = graph.output.iter().map(|info| &info.name[..]).collect();
        graph.node.iter().for_each(|node| add_names_read(node, &mut inner));
        let own = names_defined(graph);
        names.extend(inner.into_iter().filter(|name| !own.contains(name)));
    }
}

fn names_defined(graph: &Graph) -> HashSet<&[u8]> {
    let inputs = graph.input.iter().map(|info| &info.name);
    let initializers = graph.initializer.iter().map(|tensor| &tensor.name);
    let results = graph.node.iter().flat_map(|node| &node.output);
    inputs.chain(initializers).chain(results).map(|name| &name[..]).collect()
}
