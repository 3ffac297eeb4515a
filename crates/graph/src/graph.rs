//! The graph: an arena of nodes in which equal nodes are one node.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use hashbrown::{DefaultHashBuilder, HashSet, HashTable};

use crate::{DType, Error, Guards, Measurement, Node, Op, Result, Shape, Size, Value, ensure};

/// The most nodes that a front end may build.
pub const MAX_NODES: usize = 4_000_000;

/// A program over tensors, with named inputs and outputs.
///
/// The methods that add nodes check types and shapes, and record in [`Graph::guards`] what they
/// cannot prove. A [`Value`] belongs to the graph that made it and to that graph's clones.
#[derive(Clone, Default)]
pub struct Graph {
    /// What building has assumed about the symbols.
    pub guards: Guards,
    /// What the model says about itself.
    pub metadata: BTreeMap<String, String>,
    pub(crate) measurements: Vec<Measurement>,
    symbol_names: Vec<String>,
    nodes: Vec<Node>,
    inputs: Vec<Port>,
    input_names: HashSet<String>,
    outputs: Vec<Port>,
    updates: Vec<(usize, usize)>,
    origin: Arc<str>,
    /// Every node, with its hash.
    interned: HashTable<(u64, Value)>,
    hasher: DefaultHashBuilder,
}

/// A named input or output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    /// The name that callers use.
    pub name: String,
    /// Its node.
    pub value: Value,
}

impl Graph {
    /// A graph with nothing in it.
    pub fn new() -> Self {
        Self::default()
    }

    /// A new symbol, for an input axis whose length may change. Decisions are taken for `hint`.
    pub fn symbol(&mut self, name: impl Into<String>, hint: i64) -> Size {
        self.symbol_names.push(name.into());
        self.guards.add_symbol(hint);
        Size::symbol(self.symbol_names.len() - 1)
    }

    /// The symbols' names, by index.
    pub fn symbol_names(&self) -> &[String] {
        &self.symbol_names
    }

    /// A new input. Each axis is a constant or a bare symbol.
    pub fn input(
        &mut self,
        name: impl Into<String>,
        dtype: DType,
        shape: &[Size],
    ) -> Result<Value> {
        let name = name.into();
        ensure!(!self.input_names.contains(&name), "two inputs are named '{name}'");
        let value = self
            .push_checked(Op::Input(self.inputs.len()), &[], dtype, shape.into())
            .map_err(|error| error.within(format_args!("input '{name}'")))?;
        self.input_names.insert(name.clone());
        self.inputs.push(Port { name, value });
        Ok(value)
    }

    /// Makes `value` the next output.
    pub fn output(&mut self, name: impl Into<String>, value: Value) {
        self.outputs.push(Port { name: name.into(), value });
    }

    /// Makes `value`, a scatter into `input` which nothing else reads, the next output, and has it written in place.
    /// A call then ignores the input, and finds its contents in the output's buffer.
    pub fn update(&mut self, input: Value, value: Value) -> Result<()> {
        let position = self.inputs.iter().position(|port| port.value == input);
        let position = position.ok_or_else(|| Error::invalid("only an input can be updated"))?;
        self.updates.push((position, self.outputs.len()));
        self.output(self.inputs[position].name.clone(), value);
        Ok(())
    }

    /// The position of each input that is updated in place, with that of its output.
    pub fn updates(&self) -> &[(usize, usize)] {
        &self.updates
    }

    /// The inputs, in order.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// The outputs, in order.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// The node that computes `value`.
    #[inline]
    pub fn node(&self, value: Value) -> &Node {
        &self.nodes[value.index()]
    }

    /// The number of nodes.
    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    /// Whether there are no nodes.
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// Every value, operands before their users.
    pub fn values(&self) -> impl DoubleEndedIterator<Item = Value> + ExactSizeIterator + use<> {
        (0..self.nodes.len() as u32).map(Value)
    }

    /// The shape of `value`.
    #[inline]
    pub fn shape(&self, value: Value) -> &[Size] {
        &self.node(value).shape
    }

    /// The number of axes of `value`.
    #[inline]
    pub fn rank(&self, value: Value) -> usize {
        self.shape(value).len()
    }

    /// The element type of `value`.
    #[inline]
    pub fn dtype(&self, value: Value) -> DType {
        self.node(value).dtype
    }

    /// Names the source of the nodes that are built from now on.
    pub fn set_origin(&mut self, origin: Arc<str>) {
        self.origin = origin;
    }

    /// Where a rewriting pass starts: the same symbols, inputs and metadata, with no other nodes,
    /// no outputs and no guards.
    pub fn with_hints(&self, hints: &[i64]) -> Graph {
        let mut graph = Self { metadata: self.metadata.clone(), ..self.with_symbols(hints) };
        for port in &self.inputs {
            let node = self.node(port.value);
            graph.push_input(port.name.clone(), node.dtype, node.shape.clone());
        }
        graph
    }

    /// The same graph, with each node before all that are further from the inputs. One with stages stays as it is.
    pub fn breadth_first(&self) -> Graph {
        if self.has_stages() {
            return self.clone();
        }
        let mut depths = Vec::with_capacity(self.len());
        for node in &self.nodes {
            depths.push(
                node.operands.iter().map(|own| depths[own.index()] + 1).max().unwrap_or(0_usize),
            );
        }
        let (mut order, mut graph) =
            (Vec::from_iter(self.values()), self.with_hints(self.guards.hints()));
        order.sort_by_key(|value| depths[value.index()]);
        let mut moved = vec![Value(0); self.len()];
        for value in order {
            moved[value.index()] =
                graph.push_copy(self.node(value), |operand| moved[operand.index()]);
        }
        self.outputs.iter().for_each(|port| graph.output(&port.name, moved[port.value.index()]));
        Graph { guards: self.guards.clone(), updates: self.updates.clone(), ..graph }
    }

    /// The values that are read while a call runs, in order.
    pub fn measurements(&self) -> &[Measurement] {
        &self.measurements
    }

    /// How many symbols are the lengths of inputs. They precede those that are measured.
    pub fn input_symbols(&self) -> usize {
        self.measurements.first().map_or(self.symbol_names.len(), |first| first.known_symbols)
    }

    /// A random number that only this graph and its clones have.
    pub(crate) fn identity(&self) -> u64 {
        self.hasher.hash_one(0_u64)
    }

    pub(crate) fn with_symbols(&self, hints: &[i64]) -> Graph {
        let (guards, symbol_names) = (Guards::new(hints.to_vec()), self.symbol_names.clone());
        Self { guards, symbol_names, ..Self::default() }
    }

    pub(crate) fn push_input(&mut self, name: String, dtype: DType, shape: Shape) -> Value {
        let value = self.push(Op::Input(self.inputs.len()), &[], dtype, shape);
        self.input_names.insert(name.clone());
        self.inputs.push(Port { name, value });
        value
    }

    /// Adds a node without checking it, or finds the equal one that is there already.
    pub fn push(&mut self, op: Op, operands: &[Value], dtype: DType, shape: Shape) -> Value {
        let hash = self.hasher.hash_one((&op, operands, dtype, &shape));
        let is_equal = |&(_, value): &(u64, Value)| {
            let node = self.node(value);
            node.operands[..] == *operands
                && node.dtype == dtype
                && node.op == op
                && node.shape == shape
        };
        if let Some(&(_, value)) = self.interned.find(hash, is_equal) {
            return value;
        }
        let value =
            Value(u32::try_from(self.nodes.len()).expect("2^32 nodes do not fit in memory"));
        let origin = self.origin.clone();
        self.nodes.push(Node { op, operands: operands.into(), dtype, shape, origin });
        self.interned.insert_unique(hash, (hash, value), |&(hash, _)| hash);
        value
    }

    /// Adds a node of another graph, whose operands have `moved` here.
    pub(crate) fn push_copy(&mut self, node: &Node, moved: impl Fn(Value) -> Value) -> Value {
        let operands =
            smallvec::SmallVec::<[Value; 3]>::from_iter(node.operands.iter().copied().map(moved));
        self.set_origin(node.origin.clone());
        self.push(node.op.clone(), &operands, node.dtype, node.shape.clone())
    }

    /// Adds a node if it is well formed, and records the guards that it needs.
    pub fn push_checked(
        &mut self,
        op: Op,
        operands: &[Value],
        dtype: DType,
        shape: Shape,
    ) -> Result<Value> {
        if self.len() >= MAX_NODES {
            return Err(Error::unsupported(format!(
                "the graph has over {MAX_NODES} primitives, which is the limit"
            )));
        }
        crate::verify::check(&self.nodes, &mut self.guards, &op, operands, dtype, &shape)?;
        Ok(self.push(op, operands, dtype, shape))
    }

    /// For each node, whether `wanted` depends on it. The search stops at values that are `given`.
    pub fn needed_for(&self, wanted: &[Value], given: impl Fn(Value) -> bool) -> Vec<bool> {
        let mut needed = vec![false; self.len()];
        let mut pending = wanted.to_vec();
        while let Some(value) = pending.pop() {
            if !std::mem::replace(&mut needed[value.index()], true) && !given(value) {
                pending.extend(&self.node(value).operands);
            }
        }
        needed
    }

    /// The same values in order, at a cost that does not depend on the rest of the graph.
    pub fn ancestors(&self, wanted: &[Value], given: impl Fn(Value) -> bool) -> Vec<Value> {
        let (mut seen, mut pending) = (HashSet::new(), wanted.to_vec());
        while let Some(value) = pending.pop() {
            if seen.insert(value) && !given(value) {
                pending.extend(&self.node(value).operands);
            }
        }
        let mut found = Vec::from_iter(seen);
        found.sort_unstable();
        found
    }

    pub(crate) fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub(crate) fn nodes_and_guards(&mut self) -> (&[Node], &mut Guards) {
        (&self.nodes, &mut self.guards)
    }
}
