//! Decides which values are kept, and which are computed again wherever they are used.

use rustc_hash::FxHashMap;
use seamweld_graph::{Binary, DType, Graph, Node, Op, Value};

use crate::program::{Program, Statement};

/// About how many instructions cost as much as a store and a load.
const WORTH_KEEPING: u32 = 8;
/// The longest chain of values that is computed in one go, which bounds the lowering's recursion.
const DEEPEST: u32 = 160;

#[derive(Clone, Copy, Default)]
pub struct Fact {
    pub is_kept: bool,
    pub uses: u32,
    /// How many reasons there are to keep it, whatever it costs.
    claims: u32,
    /// One more than the position of the last input that it depends on.
    pub latest: usize,
    /// About how many instructions a vector of it takes.
    pub cost: u32,
    /// Whether it is arithmetic on positions and single numbers, which mostly ends up as strides and bounds.
    is_index: bool,
    depth: u32,
    wanted: Wanted,
}

/// Which loops over elements need a value.
#[derive(Clone, Copy, Default, PartialEq)]
enum Wanted {
    #[default]
    Never,
    /// One, with a number of its own, inside the program's loop whose trip has this `latest`.
    Once(usize, usize),
    Often,
}

pub struct Facts {
    facts: Vec<Fact>,
    /// For a sum whose second term is a product that nothing else uses: those two.
    pub accumulations: FxHashMap<Value, [Value; 2]>,
}

impl std::ops::Index<Value> for Facts {
    type Output = Fact;

    fn index(&self, value: Value) -> &Fact {
        &self.facts[value.index()]
    }
}

pub fn extents(graph: &Graph, value: Value) -> Vec<i64> {
    graph.shape(value).iter().map(|size| size.as_constant().unwrap_or(0)).collect()
}

pub fn element_count(graph: &Graph, value: Value) -> usize {
    extents(graph, value).iter().product::<i64>() as usize
}

pub fn is_single(graph: &Graph, value: Value) -> bool {
    graph.shape(value).iter().all(|size| size.is(1))
}

fn own_cost(node: &Node) -> u32 {
    match node.op {
        Op::Unary(unary) if unary.is_cheap() => 1,
        Op::Unary(_) | Op::Binary(Binary::Pow | Binary::Rem) => 16,
        Op::Binary(Binary::Div) => 8,
        Op::View(_) | Op::Literal(_) | Op::Bitcast => 0,
        _ => 1,
    }
}

/// The operands that a node reads from memory.
fn read_in_place(node: &Node) -> &[Value] {
    match node.op {
        Op::Reshape | Op::Pad { .. } | Op::Gather(_) => &node.operands[..1],
        Op::Concat { .. } | Op::Contract { .. } => &node.operands,
        _ => &[],
    }
}

impl Facts {
    /// With `has_registers`, what a thread has computed stays at hand, so only moving it costs anything.
    pub fn gather(program: &Program, has_registers: bool) -> Self {
        let graph = &program.graph;
        let mut this =
            Self { facts: vec![Fact::default(); graph.len()], accumulations: <_>::default() };
        for value in graph.values() {
            this.describe(graph, value);
        }
        this.want_all(&program.body, 0, &mut graph.len());
        for value in graph.values().rev() {
            this.place(graph, value, has_registers);
        }
        this
    }

    /// Says that a product does not need `operand` in memory after all.
    pub fn release(&mut self, operand: Value) {
        let fact = &mut self.facts[operand.index()];
        fact.claims -= 1;
        fact.is_kept = fact.claims > 0 || self.accumulations.contains_key(&operand);
    }

    fn describe(&mut self, graph: &Graph, value: Value) {
        let node = graph.node(value);
        node.operands.iter().for_each(|operand| self.facts[operand.index()].uses += 1);
        for operand in read_in_place(node) {
            let fact = &mut self.facts[operand.index()];
            (fact.is_kept, fact.claims) = (true, fact.claims + 1);
        }
        let operands = || node.operands.iter().map(|operand| self[*operand]);
        let lazy = || operands().filter(|operand| !operand.is_kept);
        let is_arithmetic = match node.op {
            Op::Binary(Binary::Xor | Binary::ShiftRight | Binary::Pow) => false,
            Op::Binary(_)
            | Op::Compare(_)
            | Op::Unary(_)
            | Op::Select
            | Op::Cast
            | Op::View(_)
            | Op::Iota => true,
            _ => false,
        };
        let is_index = is_single(graph, value)
            || is_arithmetic && !node.dtype.is_float() && operands().all(|own| own.is_index);
        let depth = 1 + lazy().map(|own| own.depth).max().unwrap_or(0);
        let is_whole = matches!(
            node.op,
            Op::Reduce { .. } | Op::Scan { .. } | Op::Contract { .. } | Op::Constant(_)
        );
        // Keeping a wide integer would halve a CPU's lanes, and most are narrowed again at once.
        let is_kept = is_whole || depth > DEEPEST + 8 * u32::from(node.dtype == DType::U64);
        self.facts[value.index()] = Fact {
            is_kept,
            claims: is_kept.into(),
            latest: if let Op::Input(position) = node.op {
                position + 1
            } else {
                operands().map(|own| own.latest).max().unwrap_or(0)
            },
            cost: if is_index {
                0
            } else {
                lazy().fold(own_cost(node), |sum, own| sum.saturating_add(own.cost))
            },
            is_index,
            depth,
            ..Fact::default()
        };
    }

    fn want(&mut self, value: Value, by: Wanted) {
        let fact = &mut self.facts[value.index()];
        let is_repeated = matches!(by, Wanted::Once(_, trip) if fact.latest < trip);
        let is_only = fact.wanted == Wanted::Never || fact.wanted == by;
        fact.wanted = if is_only && !is_repeated { by } else { Wanted::Often };
    }

    fn want_all(&mut self, body: &[Statement], trip: usize, numbers: &mut usize) {
        for statement in body {
            *numbers += 1;
            for operand in statement.operands() {
                self.facts[operand.index()].uses += 1;
                *numbers += usize::from(matches!(statement, Statement::Loop(_)));
                self.want(operand, Wanted::Once(*numbers, trip));
            }
            if let Statement::Loop(inner) = statement {
                self.want_all(&inner.body, self[inner.trip].latest, numbers);
            }
        }
    }

    fn place(&mut self, graph: &Graph, value: Value, has_registers: bool) {
        let node = graph.node(value);
        if let (Op::Binary(Binary::Add), 2) = (&node.op, node.shape.len()) {
            let is_product = |own: Value| {
                matches!(graph.node(own).op, Op::Contract { batch: 0, depth: 1 })
                    && self[own].uses == 1
                    && graph.rank(graph.node(own).operands[0]) == 2
            };
            let (a, b) = (node.operands[0], node.operands[1]);
            if let Some(pair) = [[a, b], [b, a]]
                .into_iter()
                .find(|pair| is_product(pair[1]) && self[pair[1]].claims == 1)
            {
                self.accumulations.insert(value, pair);
                (self.facts[value.index()].is_kept, self.facts[pair[1].index()].is_kept) =
                    (true, false);
            }
        }
        let fact = &mut self.facts[value.index()];
        let is_view = matches!(node.op, Op::View(_));
        fact.is_kept |= fact.wanted == Wanted::Often
            && fact.cost >= WORTH_KEEPING
            && !is_view
            && !has_registers;
        let mut by = if fact.is_kept { Wanted::Once(value.index(), 0) } else { fact.wanted };
        if let (Op::View(coordinates), &[source]) = (&node.op, &node.operands[..]) {
            let is_shifted =
                coordinates.iter().any(|own| own.as_axis().is_none() && !own.terms.is_empty());
            by = if is_shifted || element_count(graph, value) > element_count(graph, source) {
                Wanted::Often
            } else {
                by
            };
            let fact = &mut self.facts[source.index()];
            fact.is_kept |= is_shifted && fact.uses > 1 && fact.cost > 1;
        }
        if by != Wanted::Never {
            node.operands.iter().for_each(|operand| self.want(*operand, by));
        }
    }
}
