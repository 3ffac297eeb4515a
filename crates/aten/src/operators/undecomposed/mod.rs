//! Operators that `torch.compile` decomposes before they get here, but that the Torch dialect keeps.

mod layers;
mod movement;

use seamweld_graph::{Combiner, DType, Formula, Graph, Result, Value};

use super::Rule::{Many, One};
use super::linear::vector_norm;
use super::{DEFAULT, EITHER, Row, lower};
use crate::call::Call;
use crate::{Argument, Expression, Instruction};

const BOUNDS: &[&str] = &["default", "Tensor"];

pub(super) fn rows() -> impl Iterator<Item = &'static Row> {
    [ROWS, layers::ROWS, movement::ROWS].into_iter().flatten()
}

const ROWS: &[Row] = &[
    ("to", &["dtype", "dtype_layout", "device"], Many(|call| like(call, "_to_copy", &[Own(0)]))),
    ("type_as", DEFAULT, Many(|call| like(call, "_to_copy", &[Own(0)]))),
    ("contiguous", DEFAULT, One(|call| call.tensor(0))),
    ("zeros", DEFAULT, Many(|call| like(call, "full", &[Own(0), Int(0)]))),
    ("ones", DEFAULT, Many(|call| like(call, "full", &[Own(0), Int(1)]))),
    ("new_zeros", DEFAULT, Many(|call| like(call, "full", &[Own(1), Int(0)]))),
    ("new_ones", DEFAULT, Many(|call| like(call, "full", &[Own(1), Int(1)]))),
    ("new_full", DEFAULT, Many(|call| like(call, "full", &[Own(1), Own(2)]))),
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
    ("addcmul", DEFAULT, One(|call| of_four(call, |[x, a, b, scale]| x + scale * a * b))),
    ("addcdiv", DEFAULT, One(|call| of_four(call, |[x, a, b, scale]| x + scale * a / b))),
    ("baddbmm", DEFAULT, Many(|call| like(call, "addmm", &[0, 1, 2, 3, 4].map(Own)))),
    (
        "outer",
        DEFAULT,
        One(|call| contract(call, "i,j->ij", vec![call.tensor(0)?, call.tensor(1)?])),
    ),
    ("einsum", DEFAULT, One(einsum)),
    ("logsumexp", DEFAULT, One(log_sum_exp)),
    ("linalg_vector_norm", DEFAULT, One(norm)),
    ("norm", &["ScalarOpt_dim"], One(norm)),
    ("all", &["default", "dim", "dims"], One(all)),
    ("matmul", DEFAULT, One(|call| call.graph.matmul(call.tensor(0)?, call.tensor(1)?))),
    ("var", &["default", "dim"], Many(|call| spread(call, "var.correction"))),
    ("std", &["default", "dim"], Many(|call| spread(call, "std.correction"))),
    ("var_mean", &["default", "dim"], Many(|call| spread(call, "var_mean.correction"))),
];

const RANGE: &str = "arange.start_step";

/// An argument of the operator that stands in.
enum Passed {
    Own(usize),
    Int(i64),
    True,
    Absent,
}

use Passed::{Absent, Int, Own, True};

/// Lowers the call as one of `operator` with these arguments.
fn like(call: &mut Call, operator: &str, passed: &[Passed]) -> Result<Vec<Value>> {
    let argument = |passed: &Passed| match *passed {
        Own(position) => call.argument(position).clone(),
        Int(number) => Argument::Int(Expression::Constant(number)),
        True => Argument::Bool(true),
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

fn all(call: &mut Call) -> Result<Value> {
    let x = call.operand(0, DType::Bool)?;
    reduction(call, 1, |graph, axes| graph.reduce(x, Combiner::Min, axes))
}

/// What `reduce` gives for the axes at `position`, which stay if the flag after them says so.
fn reduction(
    call: &mut Call,
    position: usize,
    reduce: impl FnOnce(&mut Graph, &[usize]) -> Result<Value>,
) -> Result<Value> {
    let rank = call.graph.rank(call.tensor(0)?);
    let mut axes =
        if call.has(position) { call.axes(position, rank)? } else { (0..rank).collect() };
    axes.sort_unstable();
    let reduced = reduce(call.graph, &axes)?;
    if call.flag(position + 1) { call.graph.unsqueeze(reduced, &axes) } else { Ok(reduced) }
}

fn log_sum_exp(call: &mut Call) -> Result<Value> {
    let x = call.operand(0, call.dtype().working())?;
    reduction(call, 1, |graph, axes| graph.log_sum_exp(x, axes))
}

fn norm(call: &mut Call) -> Result<Value> {
    let x = call.operand(0, call.dtype().working())?;
    let power = if call.has(1) { call.number(1)? } else { 2.0 };
    reduction(call, 2, |graph, axes| vector_norm(graph, x, axes, power))
}

fn of_four(call: &mut Call, formula: fn([Value; 4]) -> Formula) -> Result<Value> {
    let dtype = call.dtype().working();
    let [a, b, c, d] = [0, 1, 2, 3].map(|position| call.operand(position, dtype));
    call.graph.build(formula([a?, b?, c?, d?]))
}

fn einsum(call: &mut Call) -> Result<Value> {
    contract(
        call,
        call.text(0).unwrap_or_default(),
        call.tensors(1)?.into_iter().flatten().collect(),
    )
}

fn contract(call: &mut Call, equation: &str, operands: Vec<Value>) -> Result<Value> {
    let operands =
        operands.into_iter().map(|x| call.cast(x, call.dtype())).collect::<Result<Vec<_>>>()?;
    call.graph.einsum(equation, &operands)
}
