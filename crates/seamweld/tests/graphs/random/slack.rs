//! How far a right answer may be from the reference evaluator's, element by element.
//!
//! This is a running error analysis. A slack of zero demands the same number, and an infinite one admits
//! anything, as after a comparison of two numbers that differ by less than their slack. Kernels may
//! reorder sums, skip the rounding of a product that is summed or of a 16-bit float, and give either zero.

use std::collections::HashMap;

use seamweld::graph::{
    Binary, Combiner, DType, Graph, Literal, Node, Op, Tensor, Unary, Value, evaluate,
};

const UNKNOWN: f64 = f64::INFINITY;
/// The most that a transcendental function is off, in units of the last place.
const FUNCTION_ERROR: f64 = 8.0;

/// A value of the graph as the evaluator computes it, and each element's slack.
pub struct Bounded {
    pub tensor: Tensor,
    pub slack: Vec<f64>,
    numbers: Vec<f64>,
}

impl Bounded {
    /// Whether `actual` is right for element `index`.
    pub fn admits(&self, index: usize, actual: Literal) -> bool {
        let (expected, slack) = (self.numbers[index], self.slack[index]);
        slack == UNKNOWN
            || actual == self.tensor.get(index)
            || (actual.dtype.is_float()
                && (same(actual.to_f64(), expected) || (actual.to_f64() - expected).abs() <= slack))
    }

    fn map(&self, function: impl Fn(f64, f64) -> f64) -> Vec<f64> {
        self.numbers.iter().zip(&self.slack).map(|(x, slack)| function(*x, *slack)).collect()
    }
}

/// `values`, which include the operands of each, bounded for these inputs. Tensor cores round the
/// weights of attention to the type of its values.
pub fn bound(
    graph: &Graph,
    symbols: &[i64],
    inputs: &[Tensor],
    values: &[Value],
    has_tensor_cores: bool,
) -> HashMap<Value, Bounded> {
    let known = graph.inputs().iter().map(|input| input.value).zip(inputs.to_vec()).collect();
    let mut bounded = HashMap::<Value, Bounded>::new();
    for (value, tensor) in values.iter().zip(evaluate(graph, symbols, &known, values).unwrap()) {
        let node = graph.node(*value);
        let operands = node.operands.iter().map(|operand| &bounded[operand]).collect();
        let numbers: Vec<_> = tensor.iter().map(Literal::to_f64).collect();
        let analysis = Analysis { graph, symbols, node, operands, results: &numbers };
        let mut slack = analysis.slack();
        if has_tensor_cores && let Some(dtype) = rounded_weights(graph, node) {
            let rounding = analysis.redo_each(&node.op, |operand, x, slack| match operand {
                0 => epsilon(dtype) * (x.abs() + slack) + least(dtype),
                _ => x.abs() + slack,
            });
            slack.iter_mut().zip(rounding).for_each(|(slack, rounding)| *slack += rounding);
        }
        if !has_tensor_cores && matches!((&node.op, node.dtype), (Op::Contract { .. }, DType::BF16))
        {
            slack
                .iter_mut()
                .zip(analysis.lost_denormals())
                .for_each(|(slack, lost)| *slack += lost);
        }
        slack.iter_mut().filter(|slack| slack.is_nan()).for_each(|slack| *slack = UNKNOWN);
        bounded.insert(*value, Bounded { tensor, slack, numbers });
    }
    bounded
}

/// The 16-bit type of the second operand of an `F32` contraction whose first has more bits; or of one whose
/// first is cast from a softmax, which a single pass can only round before it is normalised.
fn rounded_weights(graph: &Graph, node: &Node) -> Option<DType> {
    let source = |operand: usize| {
        let is_exact = |node: &&Node| matches!(node.op, Op::Cast | Op::Reshape | Op::View(_));
        let earlier =
            |value: &Value| Some(graph.node(*value)).filter(is_exact).map(|node| node.operands[0]);
        let mut types = std::iter::successors(Some(node.operands[operand]), earlier)
            .map(|value| graph.dtype(value));
        types.find(|dtype| matches!(dtype, DType::F16 | DType::BF16))
    };
    let Op::Contract { .. } = node.op else { return None };
    let earlier = |node: &&Node| node.operands.first().map(|value| graph.node(*value));
    let mut chain = std::iter::successors(Some(node), earlier).map(|node| &node.op).skip(1);
    let is_softmax = chain.next() == Some(&Op::Cast)
        && chain.find(|op| !matches!(op, Op::Binary(Binary::Mul | Binary::Div)))
            == Some(&Op::Unary(Unary::Exp));
    (is_softmax || (node.dtype == DType::F32 && source(0).is_none())).then(|| source(1))?
}

struct Analysis<'a> {
    graph: &'a Graph,
    symbols: &'a [i64],
    node: &'a Node,
    operands: Vec<&'a Bounded>,
    results: &'a [f64],
}

impl Analysis<'_> {
    fn slack(&self) -> Vec<f64> {
        let from = self.operands.first().map_or(self.node.dtype, |x| x.tensor.dtype());
        let slack = |operand: usize, index: usize| self.operands[operand].slack[index];
        match &self.node.op {
            Op::Input(_) | Op::Constant(_) | Op::Literal(_) | Op::Size(_) | Op::Iota => {
                self.each(|_| 0.0)
            }
            Op::Reshape | Op::View(_) | Op::Concat { .. } => self.redo(&self.node.op, |_, e| e),
            Op::Pad { before, .. } => {
                let fill = Literal::from_f64(DType::F64, 0.0);
                self.redo(&Op::Pad { before: before.clone(), fill }, |_, slack| slack)
            }
            Op::Gather(_) => {
                let moved = self.redo(&self.node.op, |_, slack| slack);
                self.each(|i| moved[i] + (1..self.operands.len()).map(|k| slack(k, i)).sum::<f64>())
            }
            Op::Scatter { .. } if self.operands[2..].iter().any(|x| x.slack.contains(&UNKNOWN)) => {
                self.each(|_| UNKNOWN)
            }
            Op::Scatter { combiner: None, .. } => self.redo(&self.node.op, |_, slack| slack),
            Op::Scatter { combiner: Some(combiner), .. }
            | Op::Reduce { combiner, .. }
            | Op::Scan { combiner, .. } => match combiner {
                Combiner::Sum if from.is_float() => self.sum(),
                Combiner::Product if from.is_float() => self.product(),
                _ => self.combine(Combiner::Max, |_, e| e).iter().map(|e| e.max(0.0)).collect(),
            },
            Op::Contract { .. } if from.is_float() => self.sum(),
            Op::Contract { .. } => self
                .redo(&self.node.op, |_, slack| 1.0 + slack)
                .iter()
                .map(|sum| unknown_if(!sum.is_finite()))
                .collect(),
            Op::Select => self.each(|i| {
                slack(0, i) + slack(if self.operands[0].numbers[i] != 0.0 { 1 } else { 2 }, i)
            }),
            Op::Bitcast if from.is_float() => {
                self.operands[0].map(|x, slack| unknown_if(slack > 0.0 || x == 0.0 || x.is_nan()))
            }
            Op::Cast if from.is_float() => self.operands[0].map(|x, e| cast(x, e, self.node.dtype)),
            Op::Cast if matches!(self.node.dtype, DType::F16 | DType::BF16) => {
                // A long integer may be rounded twice on its way.
                self.operands[0].map(|x, slack| {
                    if x.abs() < 1e7 { slack } else { cast(x, 1.0 + slack, self.node.dtype) }
                })
            }
            Op::Compare(_) if from.is_float() => self.each(|i| {
                let distance = (self.operands[0].numbers[i] - self.operands[1].numbers[i]).abs();
                let slack = slack(0, i) + slack(1, i);
                unknown_if(slack == UNKNOWN || (slack > 0.0 && distance <= slack))
            }),
            Op::Unary(_) | Op::Binary(_) if from.is_float() => self.arithmetic(),
            _ => self.each(|i| (0..self.operands.len()).map(|operand| slack(operand, i)).sum()),
        }
    }

    fn each(&self, slack: impl Fn(usize) -> f64) -> Vec<f64> {
        (0..self.results.len()).map(slack).collect()
    }

    /// `op` in `f64`, on a function of each operand's elements and their slack. Indices stay as they are.
    fn redo(&self, op: &Op, function: impl Fn(f64, f64) -> f64) -> Vec<f64> {
        self.redo_each(op, |_, x, slack| function(x, slack))
    }

    fn redo_each(&self, op: &Op, function: impl Fn(usize, f64, f64) -> f64) -> Vec<f64> {
        let first_index = match op {
            Op::Gather(_) => 1,
            Op::Scatter { .. } => 2,
            _ => usize::MAX,
        };
        let mut graph = self.graph.with_hints(self.symbols);
        let mut operands = Vec::new();
        for (position, operand) in self.operands.iter().enumerate() {
            let mut tensor = operand.tensor.clone();
            if position < first_index {
                let numbers = operand.map(|x, slack| function(position, x, slack));
                tensor = Tensor::from_slice(tensor.shape(), &numbers).unwrap();
            }
            let (dtype, shape) = (tensor.dtype(), tensor.shape().iter().copied().collect());
            operands.push(graph.push(Op::Constant(tensor), &[], dtype, shape));
        }
        let result = graph.push(op.clone(), &operands, DType::F64, self.node.shape.clone());
        evaluate(&graph, self.symbols, &HashMap::new(), &[result]).unwrap()[0].to_vec()
    }

    /// The node's reduction, scan or scatter with another combiner.
    fn combine(&self, combiner: Combiner, function: impl Fn(f64, f64) -> f64) -> Vec<f64> {
        let op = match self.node.op.clone() {
            Op::Reduce { axes, .. } => Op::Reduce { combiner, axes },
            Op::Scan { axis, .. } => Op::Scan { combiner, axis },
            Op::Scatter { picks, .. } => Op::Scatter { picks, combiner: Some(combiner) },
            contraction => contraction,
        };
        self.redo(&op, function)
    }

    /// How far each result moves if denormal operands count as zero, as they do for AVX512-BF16.
    fn lost_denormals(&self) -> Vec<f64> {
        let flushed = |x: f64| if x.abs() < f32::MIN_POSITIVE.into() { 0.0 } else { x };
        let (exact, lossy) =
            (self.redo(&self.node.op, |x, _| x), self.redo(&self.node.op, |x, _| flushed(x)));
        self.each(|i| if same(exact[i], lossy[i]) { 0.0 } else { (exact[i] - lossy[i]).abs() })
    }

    /// The type that partial results are rounded to.
    fn accumulator(&self) -> DType {
        let is_stored = matches!(self.node.op, Op::Scatter { .. });
        if is_stored || self.node.dtype == DType::F64 { self.node.dtype } else { DType::F32 }
    }

    fn sum(&self) -> Vec<f64> {
        let magnitude = |x: f64| if x.is_finite() { x.abs() } else { 0.0 };
        let all = |test: &dyn Fn(f64, f64) -> bool| {
            self.operands.iter().all(|x| x.numbers.iter().zip(&x.slack).all(|(x, e)| test(*x, *e)))
        };
        let is_certain = all(&|_, slack| slack == 0.0);
        let is_whole = is_certain && all(&|x, _| magnitude(x).fract() == 0.0);
        let mass = self.combine(Combiner::Sum, |x, _| magnitude(x));
        let widest = if is_certain {
            mass.clone()
        } else {
            self.combine(Combiner::Sum, |x, e| magnitude(x) + e)
        };
        let count = match self.node.op {
            Op::Scatter { .. } => self.operands[1].numbers.len() + 1,
            Op::Scan { axis, .. } => self.operands[0].tensor.shape()[axis],
            Op::Contract { batch, depth } => {
                self.operands[1].tensor.shape()[batch..][..depth].iter().product()
            }
            _ => self.operands[0].numbers.len() / self.results.len().max(1),
        };
        let (dtype, unit) = (self.node.dtype, epsilon(self.accumulator()));
        let mixed = self.mixed_mass(&widest);
        self.each(|i| {
            let (result, inherited) = (self.results[i], widest[i] - mass[i]);
            if widest[i] >= highest(dtype) / 2.0 || widest[i].is_nan() {
                UNKNOWN
            } else if !result.is_finite() {
                let may_be_nan = !is_certain || (mixed > 0.0 && result.is_infinite());
                unknown_if(may_be_nan && matches!(self.node.op, Op::Contract { .. }))
            } else if is_whole
                && (mass[i] + mixed) * unit < 1.0
                && result.abs() * epsilon(dtype) < 1.0
            {
                0.0
            } else {
                let reordering = count as f64 * (unit * widest[i] + least(self.accumulator()));
                rounded(result, inherited + reordering + unit * mixed, dtype)
            }
        })
    }

    /// The mass that a sum may gain by Winograd's transform, which multiplies inputs by others' weights.
    fn mixed_mass(&self, masses: &[f64]) -> f64 {
        let is_eligible = matches!(self.node.op, Op::Contract { batch: 0, depth: 3 })
            && matches!(self.operands[1].tensor.shape(), [3, 3, (32..), (32..)]);
        if is_eligible {
            64.0 * masses.iter().copied().fold(f64::MIN_POSITIVE, f64::max)
        } else {
            0.0
        }
    }

    fn product(&self) -> Vec<f64> {
        let product = |factor: &dyn Fn(f64, f64) -> f64| self.combine(Combiner::Product, factor);
        let (mass, widest) = (product(&|x, _| x.abs()), product(&|x, slack| x.abs() + slack));
        let largest = product(&|x, slack| if x.is_nan() { x } else { (x.abs() + slack).max(1.0) });
        let smallest = product(&|x, _| if x == 0.0 { 1.0 } else { x.abs().min(1.0) });
        let (dtype, counts) = (self.node.dtype, self.combine(Combiner::Sum, |_, _| 1.0));
        self.each(|i| {
            let stays_normal =
                largest[i] < highest(dtype) / 2.0 && smallest[i] * epsilon(dtype) > least(dtype);
            let reordering = counts[i] * epsilon(self.accumulator()) * widest[i];
            rounded(self.results[i], widest[i] - mass[i] + reordering, dtype)
                + unknown_if(!stays_normal)
        })
    }

    /// A unary or binary operation on floats, from its values at the corners of its operands' intervals.
    fn arithmetic(&self) -> Vec<f64> {
        let (op, dtype) = (&self.node.op, self.node.dtype);
        let precise = self.redo(op, |x, _| x);
        let is_certain = self.operands.iter().all(|x| x.slack.iter().all(|slack| *slack == 0.0));
        let corner = |signs: usize| {
            self.redo_each(
                op,
                |position, x, e| if signs >> position & 1 == 1 { x + e } else { x - e },
            )
        };
        let corners: Vec<_> =
            (0..if is_certain { 0 } else { 1 << self.operands.len() }).map(corner).collect();
        self.each(|i| {
            let at = |operand: &Bounded| (operand.numbers[i], operand.slack[i]);
            let ((x, x_slack), (y, y_slack)) =
                (at(self.operands[0]), at(self.operands[self.operands.len() - 1]));
            let distance = |corner: &Vec<f64>| {
                if same(corner[i], precise[i]) { 0.0 } else { (corner[i] - precise[i]).abs() }
            };
            let moved = corners.iter().map(distance).max_by(f64::total_cmp).unwrap_or(0.0);
            let moved = match op {
                _ if x_slack + y_slack == UNKNOWN => UNKNOWN,
                Op::Unary(Unary::Sin | Unary::Cos) => x_slack,
                Op::Binary(Binary::Div) if y.abs() <= y_slack && !self.is_given(1) => UNKNOWN,
                Op::Binary(Binary::Pow)
                    if x.abs() <= x_slack && y <= y_slack && !self.is_given(0) =>
                {
                    UNKNOWN
                }
                Op::Binary(Binary::Pow) if x <= x_slack && y_slack > 0.0 => UNKNOWN,
                Op::Binary(Binary::Rem) if x_slack + y_slack > 0.0 => UNKNOWN,
                _ => moved,
            };
            let result = self.results[i];
            let is_exact = x_slack + y_slack == 0.0 && same(result, precise[i]);
            match op {
                _ if !precise[i].is_finite() => unknown_if(moved != 0.0),
                Op::Unary(Unary::Neg | Unary::Abs) | Op::Binary(Binary::Min | Binary::Max) => moved,
                Op::Unary(Unary::Floor | Unary::Ceil | Unary::Round | Unary::Trunc)
                    if moved == 0.0 =>
                {
                    0.0
                }
                Op::Binary(Binary::Mul) if is_exact && x.mul_add(y, -result) == 0.0 => 0.0,
                Op::Binary(Binary::Mul) => rounded(result, moved, dtype),
                Op::Unary(Unary::Sqrt)
                | Op::Binary(Binary::Add | Binary::Sub | Binary::Div | Binary::Rem) => {
                    if is_exact {
                        moved
                    } else {
                        rounded(result, moved, dtype)
                    }
                }
                _ => {
                    // The last term lets a function flush a denormal result.
                    let (unit, least) = (epsilon(self.accumulator()), least(self.accumulator()));
                    let own = FUNCTION_ERROR * unit * (result.abs() + moved) + least / unit;
                    rounded(result, moved + own, dtype)
                }
            }
        })
    }

    /// Whether an operand is an input or a constant, so that the signs of its zeros are certain.
    fn is_given(&self, operand: usize) -> bool {
        self.graph.node(self.node.operands[operand]).operands.is_empty()
    }
}

/// The slack of the float `x` after a cast.
fn cast(x: f64, slack: f64, dtype: DType) -> f64 {
    let ends = [x - slack, x + slack].map(|end| Literal::from_f64(dtype, end));
    match dtype {
        _ if slack == UNKNOWN => UNKNOWN,
        DType::Bool => unknown_if(slack > 0.0 && x.abs() <= slack),
        _ if dtype.is_integer() => {
            let is_in_range = ends[0].to_f64() == x.trunc() && x.abs() < 9e18;
            unknown_if(ends[0] != ends[1] || !is_in_range)
        }
        _ if ends[0] == ends[1] => 0.0,
        _ => rounded(ends[0].to_f64(), 2.0 * slack, dtype),
    }
}

/// The slack after rounding to `dtype` something that was within `slack` of `result`.
fn rounded(result: f64, slack: f64, dtype: DType) -> f64 {
    let largest = result.abs() + slack;
    if largest < highest(dtype) { slack + epsilon(dtype) * largest + least(dtype) } else { UNKNOWN }
}

fn unknown_if(condition: bool) -> f64 {
    if condition { UNKNOWN } else { 0.0 }
}

fn same(left: f64, right: f64) -> bool {
    left == right || (left.is_nan() && right.is_nan())
}

/// The gap between one and the next float.
fn epsilon(dtype: DType) -> f64 {
    Literal { dtype, bits: Literal::from_f64(dtype, 1.0).bits + 1 }.to_f64() - 1.0
}

fn least(dtype: DType) -> f64 {
    Literal { dtype, bits: 1 }.to_f64()
}

fn highest(dtype: DType) -> f64 {
    Literal { dtype, bits: Combiner::Min.identity(dtype).bits - 1 }.to_f64()
}
