//! What a value is before the model runs: how a front end turns shape arithmetic into sizes.
//!
//! A front end builds that arithmetic as ordinary nodes and asks here when it needs a shape. What depends on the
//! contents of an input is measured.
//! Elements stay symbolic through movement and exact arithmetic. Anything else fixes the sizes that
//! it reads, with guards, and goes to the reference evaluator.

use hashbrown::HashMap;

use crate::evaluate::compute;
use crate::{
    Binary, Combiner, Comparison, DType, Error, Graph, Guards, Literal, Node, Op, Oracle, Result,
    Size, Tensor, Unary, Value,
};

/// The most elements that stay symbolic, and that pruning folds. A shape has no more.
const SMALL: usize = 2 * crate::MAX_RANK;
/// The most elements of any value on the way to a shape.
const LARGEST: usize = 1 << 24;
/// The most elements of a measured value, each of which takes a symbol.
const LARGEST_MEASURED: i64 = 1 << 12;
/// A size with more parts than this is fixed, long before it could saturate.
const INTRICATE: usize = 128;

/// Computes values of one growing graph, each once.
#[derive(Default)]
pub struct Folder<'a> {
    oracle: Option<Oracle<'a>>,
    is_static: Vec<bool>,
    known: HashMap<Value, Known>,
}

#[derive(Clone)]
enum Known {
    Exact(Tensor),
    /// The elements are the numerators over `2^shift`, which only floats make other than 1.
    Symbolic {
        shape: Vec<usize>,
        dtype: DType,
        numerators: Vec<Size>,
        shift: u32,
    },
}

impl<'a> Folder<'a> {
    /// A folder that asks `oracle` for what depends on inputs, and refuses that if there is none.
    pub fn new(oracle: Option<Oracle<'a>>) -> Self {
        Self { oracle, ..Self::default() }
    }

    /// Whether `value` depends on no input's contents.
    pub fn is_static(&mut self, graph: &Graph, value: Value) -> bool {
        for node in graph.nodes().iter().take(value.index() + 1).skip(self.is_static.len()) {
            let operands = node.operands.iter().all(|operand| self.is_static[operand.index()]);
            self.is_static.push(operands && !node.op.is_given());
        }
        self.is_static[value.index()]
    }

    /// The elements of a value as sizes. Floats are truncated.
    pub fn sizes(&mut self, graph: &mut Graph, mut value: Value) -> Result<Vec<Size>> {
        if graph.dtype(value).is_float() && !self.is_static(graph, value) {
            value = graph.cast(value, DType::I64)?;
        }
        Ok(match self.fold(graph, value)? {
            Known::Symbolic { numerators, shift: 0, .. } => numerators.clone(),
            known => known.fix(&mut graph.guards)?.iter().map(|x| x.to_i64().into()).collect(),
        })
    }

    /// The contents of a value, with guards that fix the sizes it depends on.
    pub fn tensor(&mut self, graph: &mut Graph, value: Value) -> Result<Tensor> {
        self.fold(graph, value)?.fix(&mut graph.guards)
    }

    /// Has `value` read while the model runs, even if it depends only on sizes: folding it would fix those.
    pub fn measure(&mut self, graph: &mut Graph, value: Value) -> Result<()> {
        if self.known.contains_key(&value) {
            return Ok(());
        }
        let Some(oracle) = self.oracle else {
            return Err(Error::unsupported(
                "this depends on the contents of an input, so shapes alone cannot plan the model",
            ));
        };
        if graph.is_in_loop(value) {
            return Err(Error::new(
                crate::ErrorKind::Varies,
                "this changes from trip to trip of a loop",
            ));
        }
        let count = graph.guards.hint(&graph.shape(value).iter().product());
        if count > LARGEST_MEASURED {
            return Err(Error::unsupported(format!("a shape is read from {count} elements")));
        }
        let found = oracle(graph, value)?;
        let known = match graph.measure(value, &found)? {
            Some(numerators) => Known::Symbolic {
                shape: found.shape().to_vec(),
                dtype: found.dtype(),
                numerators,
                shift: 0,
            },
            None => Known::Exact(found),
        };
        self.known.insert(value, known);
        Ok(())
    }

    /// Measures the parts of `value` that cannot be folded. It looks through lists, whose other elements may be
    /// known sizes.
    fn measure_parts(&mut self, graph: &mut Graph, value: Value) -> Result<()> {
        let mut pending = vec![value];
        while let Some(part) = pending.pop() {
            if self.can_fold(graph, part) {
                continue;
            }
            let node = graph.node(part);
            let is_list = match node.op {
                Op::Cast => node.dtype.is_integer() && graph.dtype(node.operands[0]).is_integer(),
                _ => matches!(node.op, Op::Concat { .. } | Op::View(_) | Op::Reshape),
            };
            if is_list && node.operands.iter().all(|operand| is_small(graph.node(*operand))) {
                pending.extend(&node.operands);
            } else {
                self.measure(graph, part)?;
            }
        }
        Ok(())
    }

    /// Whether `value` follows from what is static or measured, through small values only.
    fn can_fold(&mut self, graph: &Graph, value: Value) -> bool {
        if self.is_static(graph, value) {
            return true;
        }
        let is_known =
            |value: Value| self.is_static[value.index()] || self.known.contains_key(&value);
        let needed = graph.needed_for(&[value], is_known);
        let mut open = graph.values().filter(|value| needed[value.index()] && !is_known(*value));
        open.all(|value| !graph.node(value).op.is_given() && is_small(graph.node(value)))
    }

    fn fold(&mut self, graph: &mut Graph, value: Value) -> Result<&Known> {
        self.measure_parts(graph, value)?;
        let (nodes, guards) = graph.nodes_and_guards();
        let mut pending = vec![value];
        pending.retain(|value| !self.known.contains_key(value));
        while let Some(&next) = pending.last() {
            let (node, waiting) = (&nodes[next.index()], pending.len());
            pending.extend(node.operands.iter().filter(|&x| !self.known.contains_key(x)));
            if pending.len() == waiting {
                pending.pop();
                if !self.known.contains_key(&next) {
                    self.known.insert(next, self.fold_node(node, guards)?);
                }
            }
        }
        Ok(&self.known[&value])
    }

    fn fold_node(&self, node: &Node, guards: &mut Guards) -> Result<Known> {
        let operands: Vec<&Known> = node.operands.iter().map(|x| &self.known[x]).collect();
        let shape: Vec<usize> = node.shape.iter().map(|size| guards.fix(size) as usize).collect();
        let count: usize = shape.iter().product();
        if count > LARGEST {
            return Err(Error::unsupported(format!("a shape is computed from {count} elements")));
        }
        match &node.op {
            Op::View(coordinates) => coordinates.iter().for_each(|at| _ = guards.fix(&at.offset)),
            Op::Pad { before, .. } => before.iter().for_each(|width| _ = guards.fix(width)),
            _ => {}
        }
        let symbolic = matches!(node.op, Op::Size(_))
            || operands.iter().any(|operand| matches!(operand, Known::Symbolic { .. }));
        if symbolic
            && count <= SMALL
            && let Some((numerators, shift)) = fold_symbolic(node, &operands, guards)
        {
            let constant = numerators.iter().all(|size| size.as_constant().is_some());
            let known = Known::Symbolic { shape, dtype: node.dtype, numerators, shift };
            return if constant { known.fix(guards).map(Known::Exact) } else { Ok(known) };
        }
        let tensors = operands.iter().map(|x| x.fix(guards)).collect::<Result<Vec<_>>>()?;
        compute(node, guards.hints(), &tensors.iter().collect::<Vec<_>>()).map(Known::Exact)
    }
}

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
                None => {
                    let mut operands = node.operands.clone();
                    operands.iter_mut().for_each(|operand| *operand = moved[operand.index()]);
                    graph.push(node.op.clone(), &operands, node.dtype, node.shape.clone())
                }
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

fn is_small(node: &Node) -> bool {
    let count =
        node.shape.iter().try_fold(1_i64, |count, size| count.checked_mul(size.as_constant()?));
    count.is_some_and(|count| count <= SMALL as i64)
}

impl Known {
    fn shape(&self) -> &[usize] {
        match self {
            Self::Exact(tensor) => tensor.shape(),
            Self::Symbolic { shape, .. } => shape,
        }
    }

    fn fix(&self, guards: &mut Guards) -> Result<Tensor> {
        match self {
            Self::Exact(tensor) => Ok(tensor.clone()),
            Self::Symbolic { shape, dtype, numerators, shift } => {
                let element = |numerator| match guards.fix(numerator) {
                    whole if *shift == 0 => Literal::from_i64(*dtype, whole).bits,
                    scaled => Literal::from_f64(*dtype, scaled as f64 / f64::from(1 << shift)).bits,
                };
                Tensor::from_bits(*dtype, shape, numerators.iter().map(element))
            }
        }
    }

    /// The elements as numerators over a small power of two, if they are that.
    fn fractions(&self) -> Option<(Vec<Size>, u32)> {
        match self {
            Self::Symbolic { numerators, shift, .. } => Some((numerators.clone(), *shift)),
            Self::Exact(tensor) if tensor.len() > SMALL || tensor.dtype() == DType::U64 => None,
            Self::Exact(tensor) if !tensor.dtype().is_float() => {
                Some((tensor.iter().map(|x| x.to_i64().into()).collect(), 0))
            }
            Self::Exact(tensor) => (0..=8).find_map(|shift| {
                let scaled = tensor.iter().map(|x| x.to_f64() * f64::from(1 << shift));
                let exact =
                    |x: f64| (x.fract() == 0.0 && x.abs() < 1e15).then(|| (x as i64).into());
                Some((scaled.map(exact).collect::<Option<_>>()?, shift))
            }),
        }
    }
}

/// The node's elements as numerators over `2^shift`, where a rule gives them exactly.
fn fold_symbolic(
    node: &Node,
    operands: &[&Known],
    guards: &mut Guards,
) -> Option<(Vec<Size>, u32)> {
    let fractions: Vec<_> = operands.iter().map(|x| x.fractions()).collect::<Option<_>>()?;
    let shift = fractions.iter().map(|&(_, shift)| shift).max().unwrap_or(0);
    let scaled = |(list, own): &(Vec<Size>, u32)| -> Vec<Size> {
        list.iter().map(|size| size * (1 << (shift - own))).collect()
    };
    let lists: Vec<Vec<Size>> = fractions.iter().map(scaled).collect();
    let pairs = || lists[0].iter().zip(&lists[1]);
    let (numerators, shift): (Vec<Size>, u32) = match node.op {
        Op::Size(ref size) => return Some((vec![size.clone()], 0)),
        Op::Reshape => return Some((lists[0].clone(), shift)),
        Op::View(_) | Op::Concat { .. } | Op::Gather(_) | Op::Select => {
            return Some((move_elements(node, operands, &lists, guards)?, shift));
        }
        Op::Cast if node.dtype == DType::Bool => {
            (lists[0].iter().map(|x| i64::from(!guards.equal(x, &Size::ZERO)).into()).collect(), 0)
        }
        Op::Cast if node.dtype.is_float() => (lists[0].clone(), shift),
        Op::Cast | Op::Unary(Unary::Trunc) => {
            let whole = |x| truncated_quotient(x, &(1 << shift).into(), guards);
            (lists[0].iter().map(whole).collect(), 0)
        }
        Op::Unary(Unary::Floor) => (lists[0].iter().map(|x| x.floor_div(1 << shift)).collect(), 0),
        Op::Unary(Unary::Ceil) => (lists[0].iter().map(|x| x.ceil_div(1 << shift)).collect(), 0),
        Op::Unary(Unary::Neg) => (lists[0].iter().map(|x| -x).collect(), shift),
        Op::Unary(Unary::Abs) => (lists[0].iter().map(|x| x.maximum(-x)).collect(), shift),
        Op::Binary(Binary::Mul) => {
            let products = fractions[0].0.iter().zip(&fractions[1].0).map(|(x, y)| x * y);
            (products.collect(), fractions[0].1 + fractions[1].1)
        }
        Op::Binary(Binary::Div) if node.dtype.is_float() => {
            let divisor = u32::try_from(lists[1].first()?.as_constant()?).ok()?;
            let uniform = lists[1].iter().all(|other| other.is(divisor.into()));
            (uniform && divisor.is_power_of_two()).then(|| (lists[0].clone(), divisor.ilog2()))?
        }
        Op::Binary(binary) => {
            (pairs().map(|(x, y)| fold_binary(binary, x, y, guards)).collect::<Option<_>>()?, shift)
        }
        Op::Compare(comparison) => {
            (pairs().map(|(x, y)| i64::from(decide(comparison, x, y, guards)).into()).collect(), 0)
        }
        Op::Reduce { combiner, .. } if node.shape.is_empty() && node.dtype == DType::I64 => {
            let start = Combiner::identity(combiner, node.dtype).to_i64().into();
            let combine = |all, x| fold_binary(combiner.binary(), &all, x, guards);
            (vec![lists[0].iter().try_fold(start, combine)?], 0)
        }
        _ => return None,
    };
    let exact = shift <= 16 && numerators.iter().all(|x| fits(x, node.dtype, guards));
    exact.then_some((numerators, shift))
}

/// Moves symbolic elements by having the evaluator move their positions in a table.
fn move_elements(
    node: &Node,
    operands: &[&Known],
    lists: &[Vec<Size>],
    guards: &mut Guards,
) -> Option<Vec<Size>> {
    let (mut table, mut tensors) = (Vec::new(), Vec::new());
    for (position, (operand, list)) in operands.iter().zip(lists).enumerate() {
        let steers = matches!((&node.op, position), (Op::Gather(_), 1..) | (Op::Select, 0));
        let places = (table.len() as u64..).take(list.len());
        table.extend(list);
        let places = || Tensor::from_bits(DType::I64, operand.shape(), places);
        tensors.push(if steers { operand.fix(guards) } else { places() }.ok()?);
    }
    let node = Node { dtype: DType::I64, ..node.clone() };
    let places = compute(&node, guards.hints(), &tensors.iter().collect::<Vec<_>>()).ok()?;
    Some(places.iter().map(|place| table[place.bits as usize].clone()).collect())
}

fn fold_binary(binary: Binary, left: &Size, right: &Size, guards: &mut Guards) -> Option<Size> {
    Some(match binary {
        Binary::Add => left + right,
        Binary::Sub => left - right,
        Binary::Mul => left * right,
        Binary::Div | Binary::Rem
            if !guards.less(&Size::ZERO, right) && guards.equal(right, &Size::ZERO) =>
        {
            return None;
        }
        Binary::Div => truncated_quotient(left, right, guards),
        Binary::Rem => left - right * truncated_quotient(left, right, guards),
        Binary::Min => left.minimum(right),
        // Exporters spell broadcasting as max(size, 1). A guard keeps the shapes plain.
        Binary::Max if left.is(1) && guards.at_most(left, right) => right.clone(),
        Binary::Max if right.is(1) && guards.at_most(right, left) => left.clone(),
        Binary::Max => left.maximum(right),
        _ => return None,
    })
}

fn decide(comparison: Comparison, left: &Size, right: &Size, guards: &mut Guards) -> bool {
    match comparison {
        Comparison::Equal => guards.equal(left, right),
        Comparison::NotEqual => !guards.equal(left, right),
        Comparison::Less => guards.less(left, right),
        Comparison::LessOrEqual => guards.at_most(left, right),
    }
}

/// The quotient rounded towards zero, by a divisor that is not zero.
fn truncated_quotient(left: &Size, right: &Size, guards: &mut Guards) -> Size {
    left.exact_div(right).unwrap_or_else(|| {
        let same_sign = guards.less(left, &Size::ZERO) == guards.less(right, &Size::ZERO);
        if same_sign { left.floor_div(right) } else { left.ceil_div(right) }
    })
}

/// Whether `dtype` holds this numerator with no rounding or wrapping.
fn fits(numerator: &Size, dtype: DType, guards: &mut Guards) -> bool {
    if numerator.complexity() > INTRICATE || guards.hint(numerator) == i64::MAX {
        return false;
    }
    let (low, high) = match dtype {
        DType::I64 | DType::Bool => return true,
        DType::F64 => (-1 << 53, 1 << 53),
        DType::F32 => (-1 << 24, 1 << 24),
        DType::I32 => (i32::MIN.into(), i32::MAX.into()),
        _ => return false,
    };
    let [low, high] = [low, high].map(|bound: i64| Size::from(bound));
    guards.at_most(&low, numerator) && guards.at_most(numerator, &high)
}
