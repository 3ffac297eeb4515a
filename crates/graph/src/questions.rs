//! Cuts out what answers each of a front end's questions, so that many questions do not repeat each other's work.
//!
//! What a later question will need is not known yet. So a value is kept when it is computed for the second time, and
//! new work goes on from it.

use hashbrown::HashSet;

use crate::{Graph, Op, Value};

/// The questions that have been asked of one graph while it is built.
#[derive(Default)]
pub struct Questions {
    identity: u64,
    computed: HashSet<Value>,
    kept: HashSet<Value>,
}

/// A graph whose first output answers a question.
pub struct Question {
    /// It has the symbols of the whole.
    pub graph: Graph,
    /// For each input: an input of the whole, or a value that an earlier question has written.
    pub reads: Vec<Value>,
    /// For each output. The caller must keep them all.
    pub writes: Vec<Value>,
}

impl Questions {
    /// The work that `wanted` still takes. Another graph than the last starts afresh.
    pub fn ask(&mut self, whole: &Graph, wanted: Value) -> Question {
        if self.identity != whole.identity() {
            *self = Self { identity: whole.identity(), ..Self::default() };
        }
        let is_read = |value: Value| {
            self.kept.contains(&value) || matches!(whole.node(value).op, Op::Input(_))
        };
        let (reads, work): (Vec<_>, Vec<_>) =
            whole.ancestors(&[wanted], is_read).into_iter().partition(|value| is_read(*value));
        let is_new = |value: &&Value| !self.computed.contains(*value);
        let sources = work.iter().filter(is_new).flat_map(|value| &whole.node(*value).operands);
        let keepable = keepable(whole, &reads, &work);
        let mut writes = vec![wanted];
        for source in sources.map(|source| viewed(whole, *source)) {
            if self.computed.contains(&source)
                && keepable.contains(&source)
                && self.kept.insert(source)
            {
                writes.push(source);
            }
        }
        self.computed.extend(work);
        Question { graph: whole.extract(&reads, &writes), reads, writes }
    }
}

/// The value that `value` only rearranges, which may be far smaller.
fn viewed(graph: &Graph, mut value: Value) -> Value {
    while matches!(graph.node(value).op, Op::View(_) | Op::Reshape) {
        value = graph.node(value).operands[0];
    }
    value
}

/// Those of `work` that follow from `reads`, unlike weights, and that belong to no trip of a loop.
fn keepable(graph: &Graph, reads: &[Value], work: &[Value]) -> HashSet<Value> {
    let (mut varying, mut in_loops) =
        (HashSet::<_>::from_iter(reads.iter().copied()), HashSet::new());
    for &value in work {
        let node = graph.node(value);
        let meets =
            |set: &HashSet<Value>| node.operands.iter().any(|operand| set.contains(operand));
        let is_in_loop = match node.op {
            Op::Carry(_) | Op::Slice(_) => true,
            Op::Repeat { .. } => graph.is_in_loop(value),
            _ => meets(&in_loops),
        };
        if meets(&varying) {
            varying.insert(value);
        }
        if is_in_loop {
            in_loops.insert(value);
        }
    }
    work.iter()
        .copied()
        .filter(|value| varying.contains(value) && !in_loops.contains(value))
        .collect()
}
