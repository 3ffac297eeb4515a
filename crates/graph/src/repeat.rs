//! Loops. A loop's body lies in the graph itself: it is whatever depends on the loop's carries and slices.

use crate::{Error, Graph, Literal, Node, Op, Result, Size, Value, ensure};

/// What all the results of one loop share.
///
/// Their operands are the loop's carries, then its slices, then the next value of each carry, and last the
/// values that are stacked. Results are numbered alike: the carries' last values, and then the stacks.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Repetition {
    /// The number of trips, or the most if the loop is conditional.
    pub trips: Size,
    /// Whether the first carry is a truth value that ends the loop, before any trip for which it is false.
    /// Such a loop stacks nothing.
    pub is_conditional: bool,
    /// The number of carries.
    pub carries: usize,
    /// The number of slices.
    pub slices: usize,
}

/// The values that make up a loop.
#[derive(Clone, Copy, Debug, Default)]
pub struct Loop<'a> {
    /// From [`Graph::carry`].
    pub carries: &'a [Value],
    /// From [`Graph::slice_of`].
    pub slices: &'a [Value],
    /// What each carry is on the next trip.
    pub nexts: &'a [Value],
    /// The values of which every trip's is kept, along a new first axis.
    pub stacked: &'a [Value],
}

/// How a graph is the body of a loop that has no condition. Its first outputs are the next carries, and its others are
/// stacked.
#[derive(Clone, Debug)]
pub struct Recurrence {
    /// The number of trips.
    pub trips: Size,
    /// The input that is each carry, if the body reads that.
    pub carries: Vec<Option<usize>>,
    /// The inputs that are slices.
    pub slices: Vec<usize>,
}

impl Repetition {
    /// The operands of one of the loop's results, by role.
    pub fn parts<'a>(&self, operands: &'a [Value]) -> Option<Loop<'a>> {
        let (carries, rest) = operands.split_at_checked(self.carries)?;
        let (slices, rest) = rest.split_at_checked(self.slices)?;
        let (nexts, stacked) = rest.split_at_checked(self.carries)?;
        Some(Loop { carries, slices, nexts, stacked })
    }

    /// Checks the parts against each other, and gives the node that result `result` must be like, with its shape.
    pub(crate) fn check<'a>(
        &self,
        nodes: &'a [Node],
        operands: &[Value],
        result: usize,
    ) -> Result<(&'a Node, Vec<Size>)> {
        let parts = self.parts(operands).ok_or_else(|| Error::invalid("a loop lacks operands"))?;
        let node = |value: &Value| &nodes[value.index()];
        for (carry, next) in parts.carries.iter().map(node).zip(parts.nexts.iter().map(node)) {
            let alike = (carry.dtype, &carry.shape) == (next.dtype, &next.shape);
            ensure!(
                matches!(carry.op, Op::Carry(_)) && alike,
                "a carry must keep its type and shape"
            );
        }
        for slice in parts.slices.iter().map(node) {
            let fits =
                matches!(slice.op, Op::Slice(_)) && node(&slice.operands[0]).shape[0] == self.trips;
            ensure!(fits, "a loop must slice tensors that have one slice for each trip");
        }
        let mut own = [parts.carries, parts.slices].concat();
        own.sort_unstable();
        ensure!(
            own.is_sorted_by(|left, right| left < right),
            "a loop names a carry or a slice twice"
        );
        let is_truth = |first: &Node| first.dtype == crate::DType::Bool && first.shape.is_empty();
        let can_end =
            parts.carries.first().map(node).is_some_and(is_truth) && parts.stacked.is_empty();
        ensure!(
            can_end || !self.is_conditional,
            "a conditional loop needs a condition, and no stacks"
        );
        let like = parts.nexts.iter().chain(parts.stacked).nth(result).map(node);
        let like =
            like.ok_or_else(|| Error::invalid(format!("the loop has no result {result}")))?;
        let leading = (result >= self.carries).then(|| self.trips.clone());
        Ok((like, leading.into_iter().chain(like.shape.iter().cloned()).collect()))
    }
}

impl Graph {
    /// A value in the body of a loop, which is `initial` on the first trip.
    pub fn carry(&mut self, initial: Value) -> Result<Value> {
        let Node { dtype, shape, .. } = self.node(initial).clone();
        self.push_checked(Op::Carry(self.len()), &[initial], dtype, shape)
    }

    /// A value in the body of a loop, which on each trip is the next slice of `x` along its first axis.
    pub fn slice_of(&mut self, x: Value) -> Result<Value> {
        self.length(x, 0)?;
        let shape = self.shape(x)[1..].into();
        self.push_checked(Op::Slice(self.len()), &[x], self.dtype(x), shape)
    }

    /// Closes a loop of `trips` trips. Gives the last value of each carry, and then the stacks.
    ///
    /// ```
    /// use seamweld_graph::{DType, Graph, Loop};
    ///
    /// let mut graph = Graph::new();
    /// let start = graph.input("start", DType::F32, &[8.into()])?;
    /// let steps = graph.input("steps", DType::F32, &[100.into(), 8.into()])?;
    /// let (state, step) = (graph.carry(start)?, graph.slice_of(steps)?);
    /// let next = graph.build(0.9 * state + step)?;
    /// let body = Loop { carries: &[state], slices: &[step], nexts: &[next], stacked: &[next] };
    /// let [last, all] = graph.repeat(100.into(), body)?[..] else { unreachable!() };
    /// # Ok::<(), seamweld_graph::Error>(())
    /// ```
    pub fn repeat(&mut self, trips: Size, body: Loop) -> Result<Vec<Value>> {
        self.close(trips, false, body)
    }

    /// Closes a loop that runs while its first carry is true, but at most `most` times. Gives the last value of
    /// each carry. With at most one trip, this is a branch.
    pub fn repeat_while(
        &mut self,
        most: Size,
        carries: &[Value],
        nexts: &[Value],
    ) -> Result<Vec<Value>> {
        self.close(most, true, Loop { carries, nexts, ..Loop::default() })
    }

    fn close(&mut self, trips: Size, is_conditional: bool, body: Loop) -> Result<Vec<Value>> {
        ensure!(body.carries.len() == body.nexts.len(), "each carry needs one next value");
        let mut operands = [body.carries, body.slices].concat();
        for (&carry, &next) in body.carries.iter().zip(body.nexts) {
            operands.push(self.conform(next, &self.node(carry).shape.clone())?);
        }
        operands.extend(body.stacked);
        let (carries, slices) = (body.carries.len(), body.slices.len());
        let repetition = Repetition { trips, is_conditional, carries, slices };
        let result = |result| {
            let (like, shape) = repetition.check(self.nodes(), &operands, result)?;
            let (op, dtype) =
                (Op::Repeat { repetition: repetition.clone().into(), result }, like.dtype);
            self.push_checked(op, &operands, dtype, shape.into())
        };
        (0..carries + body.stacked.len()).map(result).collect()
    }

    /// The loop of which this graph is the body, for at least one trip. Its inputs and outputs are in the same order.
    pub fn repeated(&self, Recurrence { trips, carries, slices }: &Recurrence) -> Result<Graph> {
        let (mut graph, mut moved) =
            (self.with_symbols(self.guards.hints()), hashbrown::HashMap::new());
        for (position, port) in self.inputs().iter().enumerate() {
            let (node, leading) =
                (self.node(port.value), slices.contains(&position).then_some(trips));
            let shape = leading.into_iter().chain(&node.shape).cloned().collect();
            moved.insert(port.value, graph.push_input(port.name.clone(), node.dtype, shape));
        }
        let mut own = Vec::new();
        for (input, next) in carries.iter().zip(self.outputs()) {
            let (input, next) = (input.map(|own| self.inputs()[own].value), self.node(next.value));
            let first = match input {
                Some(input) => moved[&input],
                None => graph.full(&next.shape, Literal::from_i64(next.dtype, 0))?,
            };
            own.push(graph.carry(first)?);
            moved.extend(input.zip(own.last().copied()));
        }
        for input in slices.iter().map(|own| self.inputs()[*own].value) {
            own.push(graph.slice_of(moved[&input])?);
            moved.extend(own.last().map(|slice| (input, *slice)));
        }
        let given = self.copy_into(
            &mut graph,
            &Vec::from_iter(self.outputs().iter().map(|own| own.value)),
            moved,
        );
        let ((carries, slices), (nexts, stacked)) =
            (own.split_at(carries.len()), given.split_at(carries.len()));
        let results = graph.repeat(trips.clone(), Loop { carries, slices, nexts, stacked })?;
        self.outputs()
            .iter()
            .zip(results)
            .for_each(|(port, result)| graph.output(&port.name, result));
        Ok(graph)
    }

    /// Whether `value` can differ from trip to trip of a loop that has not been closed.
    pub fn is_in_loop(&self, value: Value) -> bool {
        let mut open = hashbrown::HashSet::new();
        for value in self.ancestors(&[value], |_| false) {
            let node = self.node(value);
            match &node.op {
                Op::Carry(_) | Op::Slice(_) => _ = open.insert(value),
                Op::Repeat { repetition, .. } => {
                    let own = &node.operands[..repetition.carries + repetition.slices];
                    own.iter().for_each(|own| _ = open.remove(own));
                }
                _ => {}
            }
        }
        !open.is_empty()
    }
}
