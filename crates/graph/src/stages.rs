//! Cuts a graph at its measurements and loops into stages, each a plain graph that one plan can run.
//!
//! Every stage has all the symbols of the whole. A stage computes only what the next measurement or loop needs, so
//! that the rest can still fuse with its users, and so that nothing runs before the decision that it depends on.

use hashbrown::{HashMap, HashSet};

use crate::{Error, Graph, Measurement, Op, Repetition, Result, Value, ensure};

/// How deep loops may nest. Cutting and running them recurses on this alone.
const MAX_NESTING: usize = 32;

/// The way to compute some outputs of a graph.
pub struct Stages {
    /// What comes before the last stage, in order.
    pub steps: Vec<Step>,
    /// It gives the outputs.
    pub last: Stage,
    /// How many slots hold values between steps.
    pub slots: usize,
}

/// One thing to do before the last stage.
pub enum Step {
    /// Runs a plain graph.
    Compute(Stage),
    /// Runs a loop's body, which may have stages of its own. Its inputs are the carries, the slices and then what
    /// does not change, and its outputs are the next carries and what is stacked.
    Repeat(Stage, Repetition),
    /// Reads a value, and so learns more symbols.
    Measure(Origin, Measurement),
}

/// A graph, with where its inputs come from and where its outputs go.
pub struct Stage {
    /// The graph.
    pub graph: Graph,
    /// For each input.
    pub reads: Vec<Origin>,
    /// The slot for each output that is kept.
    pub writes: Vec<Option<usize>>,
}

/// Where a step finds a value.
#[derive(Clone, Copy, Debug)]
pub enum Origin {
    /// It is the whole graph's input at this position.
    Input(usize),
    /// It is the number of the call.
    Call,
    /// An earlier step has left it in this slot.
    Slot(usize),
}

impl Graph {
    /// Whether this graph has anything that one plan cannot do.
    pub fn has_stages(&self) -> bool {
        let is_staged =
            |op: &Op| matches!(op, Op::Call | Op::Carry(_) | Op::Slice(_) | Op::Repeat { .. });
        !self.measurements.is_empty() || self.nodes().iter().any(|node| is_staged(&node.op))
    }

    /// The stages that compute `wanted`. Without `is_measuring`, every symbol is taken to be known.
    pub fn stages(&self, wanted: &[Value], is_measuring: bool) -> Result<Stages> {
        ensure!(self.updates().is_empty(), "a graph with stages cannot update its inputs in place");
        let mut results = HashMap::<_, Vec<_>>::new();
        for (value, node) in self.values().zip(self.nodes()) {
            if let Op::Repeat { repetition, .. } = &node.op {
                results.entry((&**repetition, &node.operands[..])).or_default().push(value);
            }
        }
        let mut cutter = Cutter {
            graph: self,
            results,
            is_repeatable: self.repeatable_values(),
            makers: HashMap::new(),
            slots: HashMap::new(),
            drafts: Vec::new(),
        };
        for measurement in self.measurements.iter().filter(|_| is_measuring) {
            let origin = cutter.provide(&[measurement.value])?[0];
            cutter.drafts.push(Draft::Done(Box::new(Step::Measure(origin, measurement.clone()))));
        }
        cutter.run_loops_for(wanted)?;
        let reads = cutter.claim(wanted)?;
        let (last, drafts) = (cutter.stage(&reads, wanted), std::mem::take(&mut cutter.drafts));
        let step = |draft| match draft {
            Draft::Done(step) => *step,
            Draft::Compute { reads, writes } => Step::Compute(cutter.stage(&reads, &writes)),
        };
        Ok(Stages {
            steps: drafts.into_iter().map(step).collect(),
            last,
            slots: cutter.slots.len(),
        })
    }

    /// Which values each stage computes for itself: views, and what follows from constants and sizes alone.
    fn repeatable_values(&self) -> Vec<bool> {
        let mut is_static = Vec::<bool>::with_capacity(self.len());
        for node in self.nodes() {
            is_static
                .push(!node.op.is_given() && node.operands.iter().all(|x| is_static[x.index()]));
        }
        let is_view = |value: Value| matches!(self.node(value).op, Op::View(_) | Op::Reshape);
        self.values().map(|value| is_static[value.index()] || is_view(value)).collect()
    }

    /// A graph that computes `writes` from `reads`.
    pub(crate) fn extract(&self, reads: &[Value], writes: &[Value]) -> Graph {
        let mut graph = self.with_symbols(self.guards.hints());
        let mut moved = HashMap::new();
        for &value in reads {
            let node = self.node(value);
            moved
                .insert(value, graph.push_input(value.to_string(), node.dtype, node.shape.clone()));
        }
        for (value, copy) in writes.iter().zip(self.copy_into(&mut graph, writes, moved)) {
            graph.output(self.node(*value).origin.to_string(), copy);
        }
        graph
    }

    /// The copies of `values` in `graph`, which has those that are `moved` already.
    pub(crate) fn copy_into(
        &self,
        graph: &mut Graph,
        values: &[Value],
        mut moved: HashMap<Value, Value>,
    ) -> Vec<Value> {
        for value in self.ancestors(values, |value| moved.contains_key(&value)) {
            if !moved.contains_key(&value) {
                let copy = graph.push_copy(self.node(value), |operand| moved[&operand]);
                moved.insert(value, copy);
            }
        }
        values.iter().map(|value| moved[value]).collect()
    }
}

struct Cutter<'a> {
    graph: &'a Graph,
    is_repeatable: Vec<bool>,
    /// The results of each loop that has not run.
    results: HashMap<(&'a Repetition, &'a [Value]), Vec<Value>>,
    /// The draft that computes each value, so far.
    makers: HashMap<Value, usize>,
    /// The values that leave their steps.
    slots: HashMap<Value, usize>,
    drafts: Vec<Draft>,
}

enum Draft {
    /// Later steps may add to what it writes.
    Compute {
        reads: Vec<Value>,
        writes: Vec<Value>,
    },
    Done(Box<Step>),
}

impl Cutter<'_> {
    /// Adds the steps that put `values` where others can find them.
    fn provide(&mut self, values: &[Value]) -> Result<Vec<Origin>> {
        self.run_loops_for(values)?;
        self.compute(values)
    }

    /// As `provide`, where no loop is needed that has not run.
    fn compute(&mut self, values: &[Value]) -> Result<Vec<Origin>> {
        let missing = Vec::from_iter(values.iter().copied().filter(|value| !self.is_made(*value)));
        if !missing.is_empty() {
            let reads = self.claim(&missing)?;
            self.makers.extend(missing.iter().map(|value| (*value, self.drafts.len())));
            self.drafts.push(Draft::Compute { reads, writes: Vec::new() });
        }
        values.iter().for_each(|value| self.export(*value));
        Ok(values.iter().map(|value| self.origin(*value)).collect())
    }

    /// Gives the next draft what `values` need and no draft has. Returns what it reads from the others.
    fn claim(&mut self, values: &[Value]) -> Result<Vec<Value>> {
        let mut reads = Vec::new();
        for value in self.graph.ancestors(values, |value| self.is_read(value)) {
            if self.is_read(value) {
                self.export(value);
                reads.push(value);
            } else if !self.is_repeatable[value.index()] {
                ensure!(!self.graph.node(value).op.is_given(), "{value} is used outside its loop");
                self.makers.insert(value, self.drafts.len());
            }
        }
        Ok(reads)
    }

    fn run_loops_for(&mut self, values: &[Value]) -> Result<()> {
        let (mut seen, mut pending) = (HashSet::new(), values.to_vec());
        let mut loops = Vec::new();
        while let Some(value) = pending.pop() {
            if !seen.insert(value) || self.is_read(value) {
                continue;
            }
            let node = self.graph.node(value);
            if let Op::Repeat { .. } = node.op {
                let outside = self.outside(value, 0)?;
                pending.extend(&outside);
                loops.push((value, outside));
            } else {
                pending.extend(&node.operands);
            }
        }
        loops.sort_unstable();
        loops.into_iter().try_for_each(|(result, outside)| self.run_loop(result, &outside))
    }

    fn run_loop(&mut self, result: Value, outside: &[Value]) -> Result<()> {
        let (graph, node) = (self.graph, self.graph.node(result));
        let (Op::Repeat { repetition, .. }, false) = (&node.op, self.is_made(result)) else {
            return Ok(());
        };
        let reads = self.compute(outside)?;
        let (own, given) = node.operands.split_at(repetition.carries + repetition.slices);
        let body = graph.extract(&[own, &outside[own.len()..]].concat(), given);
        let mut writes = vec![None; given.len()];
        for value in self.results.remove(&(&**repetition, &node.operands[..])).unwrap_or_default() {
            if let Op::Repeat { result, .. } = &graph.node(value).op {
                self.makers.insert(value, self.drafts.len());
                writes[*result] = Some(self.new_slot(value));
            }
        }
        let step =
            Step::Repeat(Stage { graph: body, reads, writes }, Repetition::clone(repetition));
        self.drafts.push(Draft::Done(Box::new(step)));
        Ok(())
    }

    /// What the loop of `result` takes from outside: the operands of its carries and slices, and then what its
    /// body uses but does not change.
    fn outside(&self, result: Value, depth: usize) -> Result<Vec<Value>> {
        let (graph, node) = (self.graph, self.graph.node(result));
        let Op::Repeat { repetition, .. } = &node.op else {
            unreachable!("the caller matched a loop")
        };
        if depth >= MAX_NESTING {
            return Err(Error::unsupported(format!("loops nest over {MAX_NESTING} deep")));
        }
        let (own, given) = node.operands.split_at(repetition.carries + repetition.slices);
        let (first, mut varying) =
            (own.iter().min().unwrap_or(&result), HashSet::<_>::from_iter(own.iter().copied()));
        for value in (first.0..result.0).map(Value) {
            if graph.node(value).operands.iter().any(|operand| varying.contains(operand)) {
                varying.insert(value);
            }
        }
        let mut outside = Vec::from_iter(own.iter().map(|own| graph.node(*own).operands[0]));
        ensure!(
            outside.iter().all(|value| !varying.contains(value)),
            "a loop starts from its own body"
        );
        let (mut seen, mut pending) = (HashSet::new(), given.to_vec());
        while let Some(value) = pending.pop() {
            if !seen.insert(value) || own.contains(&value) {
                continue;
            }
            match graph.node(value) {
                _ if !varying.contains(&value) && !self.is_repeatable[value.index()] => {
                    outside.push(value)
                }
                node if matches!(node.op, Op::Repeat { .. }) => {
                    pending.extend(self.outside(value, depth + 1)?)
                }
                node => pending.extend(&node.operands),
            }
        }
        Ok(outside)
    }

    fn is_made(&self, value: Value) -> bool {
        matches!(self.graph.node(value).op, Op::Input(_) | Op::Call)
            || self.makers.get(&value).is_some_and(|maker| *maker < self.drafts.len())
    }

    /// Whether the next draft would take `value` from an earlier one.
    fn is_read(&self, value: Value) -> bool {
        self.is_made(value) && !self.is_repeatable[value.index()]
    }

    fn export(&mut self, value: Value) {
        if let (Some(&maker), false) = (self.makers.get(&value), self.slots.contains_key(&value)) {
            self.new_slot(value);
            let Draft::Compute { writes, .. } = &mut self.drafts[maker] else {
                unreachable!("a loop's results have slots from the start")
            };
            writes.push(value);
        }
    }

    fn new_slot(&mut self, value: Value) -> usize {
        self.slots.insert(value, self.slots.len());
        self.slots.len() - 1
    }

    fn origin(&self, value: Value) -> Origin {
        match self.graph.node(value).op {
            Op::Input(position) => Origin::Input(position),
            Op::Call => Origin::Call,
            _ => Origin::Slot(self.slots[&value]),
        }
    }

    fn stage(&self, reads: &[Value], writes: &[Value]) -> Stage {
        Stage {
            graph: self.graph.extract(reads, writes),
            reads: reads.iter().map(|value| self.origin(*value)).collect(),
            writes: writes.iter().map(|value| self.slots.get(value).copied()).collect(),
        }
    }
}
