//! Finds the blocks that a loop adds up only for them to be summed afterwards.
//!
//! A GPU has registers for such a block. A CPU does better to sum each trip's term at once, and carry the totals.

use seamweld_graph::{Binary, Combiner, Op, Value};

use crate::facts::extents;
use crate::program::{Carry, Program, flatten};

/// A shorter sum costs more on each trip than its block costs to keep.
const FEWEST_TERMS: i64 = 512;

/// Each such carry, which starts at zero, and the axes of its sum.
pub fn late_sums(program: &Program) -> Vec<(Carry, Vec<usize>)> {
    let (graph, statements) = (&program.graph, flatten(&program.body));
    let read = Vec::from_iter(statements.iter().flat_map(|own| own.operands()));
    let needed = graph.needed_for(&read, |_| false);
    let (mut all_users, mut all_readings) = (vec![Vec::new(); graph.len()], vec![0; graph.len()]);
    for user in graph.values().filter(|user| needed[user.index()]) {
        graph.node(user).operands.iter().for_each(|operand| all_users[operand.index()].push(user));
    }
    read.iter().for_each(|value| all_readings[value.index()] += 1);
    let users = |value: Value| &all_users[value.index()][..];
    let readings = |value: Value| all_readings[value.index()];
    let axes = |&Carry { initial, inner, next, result }: &Carry| {
        let node = graph.node(next);
        let adds = node.op == Op::Binary(Binary::Add)
            && node.dtype.is_float()
            && node.operands[0] != node.operands[1];
        graph.as_literal(initial).filter(|literal| adds && literal.bits == 0)?;
        let is_private = users(inner) == [next]
            && users(next).is_empty()
            && [inner, next, result].map(readings) == [0, 1, 0];
        let [user] = users(result)[..] else { return None };
        let Op::Reduce { combiner: Combiner::Sum, axes } = &graph.node(user).op else {
            return None;
        };
        let terms: i64 = axes.iter().map(|axis| extents(graph, result)[*axis]).product();
        (is_private && terms >= FEWEST_TERMS).then(|| axes.to_vec())
    };
    program
        .loops()
        .flat_map(|inner| &inner.carries)
        .filter_map(|carry| Some((*carry, axes(carry)?)))
        .collect()
}
