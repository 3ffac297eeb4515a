//! Operators that `torch.compile` decomposes before they get here, but that the Torch dialect keeps.

use seamweld_graph::{Combiner, DType, Elementwise, Function, Result, Size, Value};

use super::Rule::{Many, One};
use super::{DEFAULT, Row, lower, only_if};
use crate::call::{Call, working_type};
use crate::{Argument, Expression, Instruction};

const BOUNDS: &[&str] = &["default", "Tensor"];
const EITHER: &[&str] = &["Tensor", "Scalar"];

pub(super) const ROWS: &[Row] = &[
    ("to", &["dtype", "dtype_layout", "device"], Many(|call| like(call, "_to_copy", &[Own(0)]))),
    ("type_as", DEFAULT, Many(|call| like(call, "_to_copy", &[Own(0)]))),
    ("contiguous", DEFAULT, One(|call| call.tensor(0))),
    ("dropout", DEFAULT, One(|call| only_if(!call.flag(2), "it is training").and(call.tensor(0)))),
    ("broadcast_to", DEFAULT, Many(|call| like(call, "expand", &[Own(0), Own(1)]))),
    ("reshape", DEFAULT, Many(|call| like(call, "view", &[Own(0), Own(1)]))),
    ("flatten", &["using_ints"], One(flatten)),
    ("unflatten", &["int"], One(unflatten)),
    ("transpose", &["int"], One(transpose)),
    ("t", DEFAULT, One(|call| reversed(call, call.tensor(0)?))),
    ("stack", DEFAULT, One(stack)),
    ("zeros", DEFAULT, Many(|call| like(call, "full", &[Own(0), Int(0)]))),
    ("ones", DEFAULT, Many(|call| like(call, "full", &[Own(0), Int(1)]))),
    ("zeros_like", DEFAULT, Many(|call| like(call, "full_like", &[Own(0), Int(0)]))),
    ("ones_like", DEFAULT, Many(|call| like(call, "full_like", &[Own(0), Int(1)]))),
    ("fill", EITHER, Many(|call| like(call, "full_like", &[Own(0), Own(1)]))),
    ("arange", DEFAULT, Many(|call| like(call, RANGE, &[Int(0), Own(0), Int(1)]))),
    ("arange", &["start"], Many(|call| like(call, RANGE, &[Own(0), Own(1), Int(1)]))),
    ("clamp_min", BOUNDS, Many(|call| like(call, "clamp", &[Own(0), Own(1)]))),
    ("clamp_max", BOUNDS, Many(|call| like(call, "clamp", &[Own(0), Absent, Own(1)]))),
    ("rsub", EITHER, Many(|call| like(call, "sub.Tensor", &[Own(1), Own(0), Own(2)]))),
    ("square", DEFAULT, Many(|call| like(call, "mul.Tensor", &[Own(0), Own(0)]))),
    ("masked_fill", EITHER, Many(|call| like(call, "where.self", &[Own(1), Own(2), Own(0)]))),
    (
        "where",
        &["Scalar", "ScalarSelf", "ScalarOther"],
        Many(|call| like(call, "where.self", &[Own(0), Own(1), Own(2)])),
    ),
    ("hardswish", DEFAULT, One(|call| call.graph.apply(Function::HardSwish, call.tensor(0)?))),
    ("mish", DEFAULT, One(|call| call.graph.apply(Function::Mish, call.tensor(0)?))),
    ("all", &["default", "dim", "dims"], One(all)),
    ("softmax", &["int"], Many(|call| like(call, "_softmax", &[Own(0), Own(1)]))),
    ("log_softmax", &["int"], Many(|call| like(call, "_log_softmax", &[Own(0), Own(1)]))),
    (
        "layer_norm",
        DEFAULT,
        Many(|call| like(call, "native_layer_norm", &[Own(0), Own(1), Own(2), Own(3), Own(4)])),
    ),
    ("matmul", DEFAULT, One(|call| call.graph.matmul(call.tensor(0)?, call.tensor(1)?))),
    ("linear", DEFAULT, One(linear)),
    ("var", &["default", "dim"], Many(|call| spread(call, "var.correction"))),
    ("std", &["default", "dim"], Many(|call| spread(call, "std.correction"))),
    ("var_mean", &["default", "dim"], Many(|call| spread(call, "var_mean.correction"))),
    ("conv1d", DEFAULT, Many(convolution)),
    ("conv2d", DEFAULT, Many(convolution)),
    ("conv3d", DEFAULT, Many(convolution)),
    ("batch_norm", DEFAULT, One(batch_norm)),
    (
        "adaptive_avg_pool2d",
        DEFAULT,
        Many(|call| like(call, "_adaptive_avg_pool2d", &[Own(0), Own(1)])),
    ),
    (
        "max_pool2d",
        DEFAULT,
        Many(|call| like(call, "max_pool2d_with_indices", &[0, 1, 2, 3, 4, 5].map(Own))),
    ),
];

const RANGE: &str = "arange.start_step";

/// An argument of the operator that stands in.
enum Passed {
    Own(usize),
    Int(i64),
    Absent,
}

use Passed::{Absent, Int, Own};

/// Lowers the call as one of `operator` with these arguments.
fn like(call: &mut Call, operator: &str, passed: &[Passed]) -> Result<Vec<Value>> {
    let argument = |passed: &Passed| match *passed {
        Own(position) => call.argument(position).clone(),
        Int(number) => Argument::Int(Expression::Constant(number)),
        Absent => Argument::None,
    };
    let (operator, arguments) = (operator.to_owned(), passed.iter().map(argument).collect());
    let instruction = &Instruction { operator, arguments, ..call.instruction.clone() };
    lower(&mut Call { graph: call.graph, scope: call.scope, instruction })
}

/// These overloads say whether the estimate is unbiased, which is a correction of 1 or 0.
fn spread(call: &mut Call, operator: &str) -> Result<Vec<Value>> {
    let has_axes = call.instruction.operator.ends_with(".dim");
    like(
        call,
        operator,
        &if has_axes { [0, 1, 2, 3].map(Own) } else { [Own(0), Absent, Own(1), Absent] },
    )
}

fn convolution(call: &mut Call) -> Result<Vec<Value>> {
    like(
        call,
        "convolution",
        &[Own(0), Own(1), Own(2), Own(3), Own(4), Own(5), Absent, Absent, Own(6)],
    )
}

fn batch_norm(call: &mut Call) -> Result<Value> {
    only_if(!call.flag(5), "it is training")?;
    let (dtype, epsilon) = (working_type(call.dtype()), call.number(7)?);
    let x = call.operand(0, dtype)?;
    let others = Vec::from_iter((0..call.graph.rank(x)).filter(|axis| *axis != 1));
    let per_channel = |call: &mut Call, position: usize| {
        let values = call.operand(position, dtype)?;
        call.graph.spread_like(values, &others, x)
    };
    let mut y = (x - per_channel(call, 3)?) / (per_channel(call, 4)? + epsilon).sqrt();
    if call.has(1) {
        y = y * per_channel(call, 1)?;
    }
    if call.has(2) {
        y = y + per_channel(call, 2)?;
    }
    call.graph.build(y)
}

fn flatten(call: &mut Call) -> Result<Value> {
    let (x, first) = call.along(1)?;
    let last = call.axis(2, call.graph.rank(x))?;
    only_if(first <= last, "its axes are out of order")?;
    call.graph.flatten(x, first..last + 1)
}

fn unflatten(call: &mut Call) -> Result<Value> {
    let ((x, axis), mut lengths) = (call.along(1)?, call.sizes(2)?);
    let known: Size = lengths.iter().filter(|length| !length.is(-1)).product();
    let rest = call.graph.length(x, axis)?.floor_div(known);
    lengths.iter_mut().filter(|length| length.is(-1)).for_each(|length| *length = rest.clone());
    call.graph.reshape_axes(x, axis..axis + 1, &lengths)
}

fn transpose(call: &mut Call) -> Result<Value> {
    let (x, first) = call.along(1)?;
    let second = call.axis(2, call.graph.rank(x))?;
    call.graph.transpose(x, first, second)
}

fn reversed(call: &mut Call, x: Value) -> Result<Value> {
    call.graph.permute(x, &Vec::from_iter((0..call.graph.rank(x)).rev()))
}

fn stack(call: &mut Call) -> Result<Value> {
    let parts = Vec::from_iter(call.tensors(0)?.into_iter().flatten());
    let axis = call.axis(1, parts.first().map_or(0, |part| call.graph.rank(*part)) + 1)?;
    call.graph.stack(&parts, axis)
}

fn all(call: &mut Call) -> Result<Value> {
    let x = call.operand(0, DType::Bool)?;
    let rank = call.graph.rank(x);
    let mut axes = if call.has(1) { call.axes(1, rank)? } else { (0..rank).collect() };
    axes.sort_unstable();
    let reduced = call.graph.reduce(x, Combiner::Min, &axes)?;
    if call.flag(2) { call.graph.unsqueeze(reduced, &axes) } else { Ok(reduced) }
}

fn linear(call: &mut Call) -> Result<Value> {
    let weights = reversed(call, call.tensor(1)?)?;
    let product = call.graph.matmul(call.tensor(0)?, weights)?;
    match call.optional_tensor(2)? {
        Some(bias) => call.graph.build(product + bias.cast(call.dtype())),
        None => Ok(product),
    }
}
