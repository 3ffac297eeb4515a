//! Recurrent layers. What does not depend on the state is one product over the whole sequence, before the loop.

use seamweld_graph::{
    DType, Elementwise, Error, Formula, Function, Graph, Literal, Loop, Result, Unary, Value,
    ensure,
};

use super::linear_attention::LINEAR_ATTENTION;
use super::microsoft::quantized::scaled_product;
use super::quantize::quantize_dynamically;
use super::{Operator, several};
use crate::call::Call;

macro_rules! attributes {
    ($more:literal) => {
        concat!("activation_alpha activation_beta activations clip direction=forward|reverse|bidirectional hidden_size layout ", $more)
    };
}

pub(super) const OPERATORS: &[Operator] = &[
    several("GRU", 6, attributes!("linear_before_reset"), |call| {
        layer(call, &["Sigmoid", "Tanh"], 1, gated)
    }),
    several("LSTM", 8, attributes!("input_forget"), long_short_layer),
    LINEAR_ATTENTION,
    several("RNN", 6, attributes!(""), |call| layer(call, &["Tanh"], 1, simple)),
];

pub(super) const QUANTIZED_LSTM: Operator =
    several("com.microsoft.DynamicQuantizeLSTM", 12, attributes!("input_forget"), long_short_layer);

/// One direction's `[inputs, gates * hidden]` weights.
#[derive(Clone, Copy)]
struct Weights {
    matrix: Value,
    /// If they are bytes, their scale and their zero point.
    quantization: Option<[Value; 2]>,
}

impl Weights {
    /// Those at `position`: 1 for the input, and 2 for the state.
    fn of(call: &mut Call, position: usize, direction: usize) -> Result<Self> {
        let own = |call: &mut Call, position| {
            call.operand(position).and_then(|all| call.at(all, 0, direction))
        };
        let (matrix, scale) = (own(call, position)?, 6 + 2 * position);
        if call.optional(scale)?.is_some() {
            let quantization = Some([own(call, scale)?, own(call, scale + 1)?]);
            return Ok(Self { matrix, quantization });
        }
        let matrix = call.widen(matrix).and_then(|matrix| call.permute(matrix, &[1, 0]))?;
        Ok(Self { matrix, quantization: None })
    }

    fn apply(self, graph: &mut Graph, x: Value) -> Result<Value> {
        let Some([scale, zero]) = self.quantization else { return graph.matmul(x, self.matrix) };
        let bytes = quantize_dynamically(graph, x)?.map(Some);
        scaled_product(graph, bytes, [self.matrix, scale, zero].map(Some))
    }
}

/// One step in one direction, in the type that it is computed in.
struct Cell<'a> {
    direction: usize,
    /// The input times its weights, plus its bias: `[batch, gates * hidden]`.
    input: Value,
    /// Those of the state, and the bias.
    weights: Weights,
    bias: Option<Value>,
    states: &'a [Value],
    activations: &'a [Activation],
}

#[derive(Clone, Copy)]
enum Activation {
    Unary(Unary),
    Function(Function),
    Affine(f64, f64),
    ScaledTanh(f64, f64),
}

type Step = fn(&mut Call, &Cell) -> Result<Vec<Value>>;

fn simple(call: &mut Call, cell: &Cell) -> Result<Vec<Value>> {
    let sum = cell.input + cell.recur(call, cell.states[0], 0..1)?;
    Ok(vec![cell.activate(call, 0, sum)?])
}

fn gated(call: &mut Call, cell: &Cell) -> Result<Vec<Value>> {
    let (hidden, resets_late) = (cell.states[0], call.flag("linear_before_reset", false)?);
    let recurrent = cell.recur(call, hidden, if resets_late { 0..3 } else { 0..2 })?;
    let [update, reset] = [0, 1].map(|gate| {
        let sum = cell.gate(call, cell.input, gate)? + cell.gate(call, recurrent, gate)?;
        cell.activate(call, 0, sum)
    });
    let remembered = match resets_late {
        true => reset? * cell.gate(call, recurrent, 2)?,
        false => call.build(reset? * hidden).and_then(|kept| cell.recur(call, kept, 2..3))?.into(),
    };
    let sum = remembered + cell.gate(call, cell.input, 2)?;
    let (update, candidate) = (update?, cell.activate(call, 1, sum)?);
    Ok(vec![call.build((1.0 - update) * candidate + update * hidden)?])
}

fn long_short_layer(call: &mut Call) -> Result<Vec<Value>> {
    layer(call, &["Sigmoid", "Tanh", "Tanh"], 2, long_short)
}

fn long_short(call: &mut Call, cell: &Cell) -> Result<Vec<Value>> {
    let sums = cell
        .recur(call, cell.states[0], 0..4)
        .and_then(|recurrent| call.build(cell.input + recurrent))?;
    let peepholes = own_part(call, 7, cell.direction)?;
    let gate = |call: &mut Call, gate: i64, memory: Value| {
        let mut sum = Formula::from(cell.gate(call, sums, gate)?);
        if let Some(peepholes) = peepholes {
            sum = sum + memory * cell.gate(call, peepholes, gate)?;
        }
        cell.activate(call, 0, sum)
    };
    let (memory, candidate) = (cell.states[1], cell.gate(call, sums, 3)?);
    let (input, candidate) = (gate(call, 0, memory)?, cell.activate(call, 1, candidate.into())?);
    let forget =
        if call.flag("input_forget", false)? { 1.0 - input } else { gate(call, 2, memory)?.into() };
    let memory = call.build(forget * memory + input * candidate)?;
    let hidden = gate(call, 1, memory)? * cell.activations[2].apply(call, memory)?;
    Ok(vec![call.build(hidden)?, memory])
}

impl Cell<'_> {
    fn gates(&self, graph: &mut Graph, x: Value, gates: std::ops::Range<i64>) -> Result<Value> {
        let (hidden, last) = (graph.length(self.weights.matrix, 0)?, graph.rank(x) - 1);
        graph.slice_axis(x, last, &hidden * gates.start, hidden * (gates.end - gates.start), 1)
    }

    fn gate(&self, graph: &mut Graph, x: Value, gate: i64) -> Result<Value> {
        self.gates(graph, x, gate..gate + 1)
    }

    /// `state` times the recurrent weights of some gates, plus their bias.
    fn recur(&self, graph: &mut Graph, state: Value, gates: std::ops::Range<i64>) -> Result<Value> {
        let product = self
            .gates(graph, self.weights.matrix, gates.clone())
            .and_then(|matrix| Weights { matrix, ..self.weights }.apply(graph, state))?;
        let Some(bias) = self.bias else { return Ok(product) };
        self.gates(graph, bias, gates).and_then(|bias| graph.build(product + bias))
    }

    fn activate(&self, call: &mut Call, which: usize, mut sum: Formula) -> Result<Value> {
        if let Some(bound) = call.optional_float("clip")? {
            sum = sum.maximum(-bound).minimum(bound);
        }
        call.build(sum).and_then(|sum| self.activations[which].apply(call, sum))
    }
}

impl Activation {
    /// The activations of all directions. Each takes its parameters from the front of their lists.
    fn all(call: &Call, defaults: &[&str], directions: usize) -> Result<Vec<Self>> {
        let given = call
            .texts("activations")?
            .map(|names| Vec::from_iter(names.iter().map(String::as_str)));
        let names = given.unwrap_or_else(|| defaults.repeat(directions));
        ensure!(names.len() >= defaults.len() * directions, "there are too few activations");
        let [alphas, betas] = ["activation_alpha", "activation_beta"].map(|name| call.floats(name));
        let (mut alphas, mut betas) =
            (alphas?.unwrap_or_default().iter(), betas?.unwrap_or_default().iter());
        let mut alpha = |default: f64| alphas.next().map_or(default, |alpha| f64::from(*alpha));
        let mut beta = |default: f64| betas.next().map_or(default, |beta| f64::from(*beta));
        let named = |name: &str| {
            Ok(match name.to_ascii_lowercase().as_str() {
                "sigmoid" => Self::Unary(Unary::Sigmoid),
                "tanh" => Self::Unary(Unary::Tanh),
                "relu" => Self::Function(Function::Relu),
                "softsign" => Self::Function(Function::Softsign),
                "softplus" => Self::Function(Function::Softplus),
                "leakyrelu" => Self::Function(Function::LeakyRelu { slope: alpha(0.01) }),
                "thresholdedrelu" => {
                    Self::Function(Function::ThresholdedRelu { threshold: alpha(1.0) })
                }
                "hardsigmoid" => {
                    Self::Function(Function::HardSigmoid { slope: alpha(0.2), offset: beta(0.5) })
                }
                "elu" => {
                    Self::Function(Function::Elu { alpha: alpha(1.0), scale: 1.0, width: 1.0 })
                }
                "affine" => Self::Affine(alpha(1.0), beta(0.0)),
                "scaledtanh" => Self::ScaledTanh(alpha(1.0), beta(1.0)),
                _ => {
                    return Err(Error::unsupported(format!(
                        "the activation '{name}' is not supported"
                    )));
                }
            })
        };
        names.into_iter().map(named).collect()
    }

    fn apply(self, graph: &mut Graph, x: Value) -> Result<Value> {
        match self {
            Self::Unary(unary) => graph.unary(unary, x),
            Self::Function(function) => graph.apply(function, x),
            Self::Affine(alpha, beta) => graph.build(alpha * x + beta),
            Self::ScaledTanh(alpha, beta) => graph.build(alpha * (beta * x).tanh()),
        }
    }
}

fn layer(call: &mut Call, activations: &[&str], states: usize, step: Step) -> Result<Vec<Value>> {
    let ways: [(_, &[bool]); 3] =
        [("forward", &[false]), ("reverse", &[true]), ("bidirectional", &[false, true])];
    let (reversals, dtype) = (call.choice("direction", &ways)?, call.dtype(call.operand(0)?));
    let all = Activation::all(call, activations, reversals.len())?;
    let mut results = vec![Vec::new(); 1 + states];
    for (direction, (&is_reversed, activations)) in
        reversals.iter().zip(all.chunks(activations.len())).enumerate()
    {
        let own = run(call, (direction, is_reversed), activations, states, step)?;
        results.iter_mut().zip(own).for_each(|(all, own)| all.push(own));
    }
    let is_batch_first = call.flag("layout", false)?;
    let join = |(position, parts): (usize, &Vec<Value>)| {
        let joined = call.stack(parts, usize::from(position == 0))?;
        let order: &[usize] = if position == 0 { &[2, 0, 1, 3] } else { &[1, 0, 2] };
        let laid_out = if is_batch_first { call.permute(joined, order)? } else { joined };
        call.cast(laid_out, dtype)
    };
    results.iter().enumerate().map(join).collect()
}

/// One direction's `[time, batch, hidden]` outputs, and its last states.
fn run(
    call: &mut Call,
    (direction, is_reversed): (usize, bool),
    activations: &[Activation],
    states: usize,
    step: Step,
) -> Result<Vec<Value>> {
    let x = time_first(call, 0)?.ok_or_else(|| Error::invalid("input 0 is missing"))?;
    let mut inputs = Weights::of(call, 1, direction)?.apply(call, x)?;
    let weights = Weights::of(call, 2, direction)?;
    let (trips, width) = (call.length(x, 0)?, call.length(weights.matrix, 1)?);
    let mut bias = None;
    if let Some(both) = own_part(call, 3, direction)? {
        let halves = call.split(both, 0, &[width.clone(), width])?;
        (inputs, bias) = (call.build(inputs + halves[0])?, Some(halves[1]));
    }
    let shape = [call.length(x, 1)?, call.length(weights.matrix, 0)?];
    let zeros = Literal::from_i64(call.dtype(x), 0);
    let carry = |position| {
        let given = time_first(call, position)?.map(|all| call.at(all, 0, direction));
        let first = given.unwrap_or_else(|| call.full(&shape, zeros))?;
        call.conform(first, &shape).and_then(|first| call.carry(first))
    };
    let carries = (5..5 + states).map(carry).collect::<Result<Vec<_>>>()?;
    let in_order = |call: &mut Call, x| if is_reversed { call.flip(x, 0) } else { Ok(x) };
    let mut slices = vec![in_order(call, inputs).and_then(|inputs| call.slice_of(inputs))?];
    let mut nexts = step(
        call,
        &Cell { direction, input: slices[0], weights, bias, states: &carries, activations },
    )?;
    let mut output = nexts[0];
    if let Some(lengths) = call.optional(4)? {
        let is_inside =
            call.positions(&trips, 0, 3)?.less(call.place(lengths, &[1], 3)?.cast(DType::I64));
        let is_inside = call.build(is_inside).and_then(|all| in_order(call, all))?;
        slices.push(call.slice_of(is_inside)?);
        output = call.build(slices[1].select(output, 0))?;
        for (next, carry) in nexts.iter_mut().zip(&carries) {
            *next = call.select(slices[1], *next, *carry)?;
        }
    }
    let mut results = call.repeat(
        trips,
        Loop { carries: &carries, slices: &slices, nexts: &nexts, stacked: &[output] },
    )?;
    results.rotate_right(1);
    results[0] = in_order(call, results[0])?;
    Ok(results)
}

/// An input of rank 3 with its batch second, widened.
fn time_first(call: &mut Call, position: usize) -> Result<Option<Value>> {
    let Some(x) = call.optional(position)? else { return Ok(None) };
    let order = if call.flag("layout", false)? { [1, 0, 2] } else { [0, 1, 2] };
    call.permute(x, &order).and_then(|x| call.widen(x)).map(Some)
}

/// One direction's part of an input, widened.
fn own_part(call: &mut Call, position: usize, direction: usize) -> Result<Option<Value>> {
    call.optional(position)?
        .map(|all| call.at(all, 0, direction).and_then(|own| call.widen(own)))
        .transpose()
}
