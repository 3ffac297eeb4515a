//! What a value is before the model runs: how a front end turns shape arithmetic into sizes.
//!
//! A front end builds that arithmetic as ordinary nodes and asks here when it needs a shape. What depends on the
//! contents of an input is measured.
//! Elements stay symbolic through movement and exact arithmetic. Anything else fixes the sizes that
//! it reads, with guards, and goes to the reference evaluator.

mod prune;
mod symbolic;

use hashbrown::HashMap;

use self::symbolic::fold_symbolic;
use crate::evaluate::compute;
use crate::{DType, Error, Graph, Guards, Literal, Node, Op, Oracle, Result, Size, Tensor, Value};

/// The most elements that stay symbolic, and that pruning folds. A shape has no more.
const SMALL: usize = 2 * crate::MAX_RANK;
/// The most elements of any value on the way to a shape.
const LARGEST: usize = 1 << 24;
/// The most elements of a measured value, each of which takes a symbol.
const LARGEST_MEASURED: i64 = 1 << 12;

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
