//! Operators on each element. Operands take the result's type, as PyTorch's promotion gives it, and 16-bit
//! floats are then widened, so that a number keeps the precision that it has in eager mode.

use std::f64::consts::{LOG2_E, LOG10_E, PI};

use seamweld_graph::{Binary, DType, Elementwise, Formula, Function, Result, Value};

use super::Rule::One;
use super::{DEFAULT, EITHER, Row, only_if};
use crate::call::Call;
use crate::program::Argument;

pub(super) const ROWS: &[Row] = &[
    ("abs", DEFAULT, One(|call| unary(call, |x| x.abs()))),
    ("neg", DEFAULT, One(|call| unary(call, |x| -x))),
    ("bitwise_not", DEFAULT, One(|call| unary(call, |x| !x))),
    ("exp", DEFAULT, One(|call| unary(call, |x| x.exp()))),
    ("expm1", DEFAULT, One(|call| unary(call, |x| x.exp_m1()))),
    ("log", DEFAULT, One(|call| unary(call, |x| x.log()))),
    ("log1p", DEFAULT, One(|call| unary(call, |x| x.log_1p()))),
    ("log2", DEFAULT, One(|call| unary(call, |x| x.log() * LOG2_E))),
    ("log10", DEFAULT, One(|call| unary(call, |x| x.log() * LOG10_E))),
    ("sqrt", DEFAULT, One(|call| unary(call, |x| x.sqrt()))),
    ("rsqrt", DEFAULT, One(|call| unary(call, |x| 1.0 / x.sqrt()))),
    ("reciprocal", DEFAULT, One(|call| unary(call, |x| 1.0 / x))),
    ("sin", DEFAULT, One(|call| unary(call, |x| x.sin()))),
    ("cos", DEFAULT, One(|call| unary(call, |x| x.cos()))),
    ("atan", DEFAULT, One(|call| unary(call, |x| x.atan()))),
    ("tanh", DEFAULT, One(|call| unary(call, |x| x.tanh()))),
    ("erf", DEFAULT, One(|call| unary(call, |x| x.erf()))),
    ("sigmoid", DEFAULT, One(|call| unary(call, |x| x.sigmoid()))),
    ("floor", DEFAULT, One(|call| rounding(call, |x| x.floor()))),
    ("ceil", DEFAULT, One(|call| rounding(call, |x| x.ceil()))),
    ("round", DEFAULT, One(|call| rounding(call, |x| x.round()))),
    ("round", &["decimals"], One(round_decimals)),
    ("trunc", DEFAULT, One(|call| rounding(call, |x| x.trunc()))),
    ("sign", DEFAULT, One(sign)),
    ("tan", DEFAULT, One(|call| function(call, Function::Tan))),
    ("asin", DEFAULT, One(|call| function(call, Function::Asin))),
    ("acos", DEFAULT, One(|call| function(call, Function::Acos))),
    ("sinh", DEFAULT, One(|call| function(call, Function::Sinh))),
    ("cosh", DEFAULT, One(|call| function(call, Function::Cosh))),
    ("asinh", DEFAULT, One(|call| function(call, Function::Asinh))),
    ("acosh", DEFAULT, One(|call| function(call, Function::Acosh))),
    ("atanh", DEFAULT, One(|call| function(call, Function::Atanh))),
    ("relu", DEFAULT, One(|call| function(call, Function::Relu))),
    ("silu", DEFAULT, One(|call| function(call, Function::Swish { alpha: 1.0 }))),
    (
        "gelu",
        DEFAULT,
        One(|call| {
            function(
                call,
                if call.text(1) == Some("tanh") { Function::GeluTanh } else { Function::Gelu },
            )
        }),
    ),
    (
        "leaky_relu",
        DEFAULT,
        One(|call| call.number(1).and_then(|slope| function(call, Function::LeakyRelu { slope }))),
    ),
    ("elu", DEFAULT, One(elu)),
    ("isnan", DEFAULT, One(|call| call.graph.build(call.tensor(0)?.differs(call.tensor(0)?)))),
    ("isinf", DEFAULT, One(is_infinite)),
    ("logical_not", DEFAULT, One(|call| unary(call, |x| !x))),
    ("logical_and", DEFAULT, One(|call| binary(call, |x, y| x & y))),
    ("logical_or", DEFAULT, One(|call| binary(call, |x, y| x | y))),
    ("logical_xor", DEFAULT, One(|call| binary(call, |x, y| x ^ y))),
    ("bitwise_and", EITHER, One(|call| binary(call, |x, y| x & y))),
    ("bitwise_or", EITHER, One(|call| binary(call, |x, y| x | y))),
    ("bitwise_xor", EITHER, One(|call| binary(call, |x, y| x ^ y))),
    (
        "bitwise_left_shift",
        &["Tensor", "Tensor_Scalar"],
        One(|call| primitive(call, Binary::ShiftLeft)),
    ),
    (
        "bitwise_right_shift",
        &["Tensor", "Tensor_Scalar"],
        One(|call| primitive(call, Binary::ShiftRight)),
    ),
    ("__lshift__", EITHER, One(|call| primitive(call, Binary::ShiftLeft))),
    ("__rshift__", EITHER, One(|call| primitive(call, Binary::ShiftRight))),
    ("minimum", DEFAULT, One(|call| primitive(call, Binary::Min))),
    ("maximum", DEFAULT, One(|call| primitive(call, Binary::Max))),
    (
        "mul",
        EITHER,
        One(|call| {
            primitive(call, if call.dtype() == DType::Bool { Binary::And } else { Binary::Mul })
        }),
    ),
    ("add", EITHER, One(|call| scaled(call, Binary::Add))),
    ("sub", EITHER, One(|call| scaled(call, Binary::Sub))),
    ("div", &["Tensor", "Scalar", "Tensor_mode", "Scalar_mode"], One(divide)),
    ("true_divide", EITHER, One(divide)),
    ("fmod", EITHER, One(|call| division(call).and_then(|[x, y]| call.graph.build(x % y)))),
    ("remainder", EITHER, One(remainder)),
    ("pow", &["Tensor_Tensor", "Tensor_Scalar", "Scalar"], One(power)),
    ("exp2", DEFAULT, One(|call| unary(call, |x| Formula::from(2).pow(x)))),
    ("fmax", DEFAULT, One(|call| binary(call, |x, y| (x.differs(x) | x.less(y)).select(y, x)))),
    ("fmin", DEFAULT, One(|call| binary(call, |x, y| (x.differs(x) | y.less(x)).select(y, x)))),
    ("signbit", DEFAULT, One(|call| sign_bit(call, call.tensor(0)?))),
    ("copysign", EITHER, One(copy_sign)),
    ("atan2", DEFAULT, One(|call| binary(call, angle))),
    ("eq", EITHER, One(|call| compare(call, |x, y| x.equals(y)))),
    ("ne", EITHER, One(|call| compare(call, |x, y| x.differs(y)))),
    ("lt", EITHER, One(|call| compare(call, |x, y| x.less(y)))),
    ("le", EITHER, One(|call| compare(call, |x, y| x.at_most(y)))),
    ("gt", EITHER, One(|call| compare(call, |x, y| y.less(x)))),
    ("ge", EITHER, One(|call| compare(call, |x, y| y.at_most(x)))),
    ("clamp", &["default", "Tensor"], One(clamp)),
    ("hardtanh", DEFAULT, One(clamp)),
    ("where", &["self"], One(choose)),
];

/// Operands in the type that the call computes in. A tensor passes through the result's type on the way.
fn operands<const N: usize>(call: &mut Call) -> Result<[Value; N]> {
    let (dtype, mut operands) = (call.dtype(), Vec::new());
    for position in 0..N {
        let is_tensor = call.tensor(position).is_ok_and(|tensor| call.graph.rank(tensor) > 0);
        let operand = call.operand(position, if is_tensor { dtype } else { dtype.working() })?;
        operands.push(call.cast(operand, dtype.working())?);
    }
    Ok(std::array::from_fn(|position| operands[position]))
}

fn unary(call: &mut Call, formula: fn(Value) -> Formula) -> Result<Value> {
    let [x] = operands(call)?;
    call.graph.build(formula(x))
}

fn rounding(call: &mut Call, formula: fn(Value) -> Formula) -> Result<Value> {
    if call.dtype().is_float() { unary(call, formula) } else { call.tensor(0) }
}

fn round_decimals(call: &mut Call) -> Result<Value> {
    only_if(call.dtype().is_float(), "it rounds integers")?;
    let ([x], decimals) = (operands(call)?, call.number(1)?);
    let unit = 10_f64.powf(decimals.abs());
    call.graph.build(if decimals < 0.0 {
        (x / unit).round() * unit
    } else {
        (x * unit).round() / unit
    })
}

fn function(call: &mut Call, function: Function) -> Result<Value> {
    let [x] = operands(call)?;
    call.graph.apply(function, x)
}

/// NaN and both zeros give +0.
fn sign(call: &mut Call) -> Result<Value> {
    let ([x], dtype) = (operands(call)?, call.dtype().working());
    call.graph.build(x.less(0).select(-1, Formula::from(0).less(x).cast(dtype)))
}

fn elu(call: &mut Call) -> Result<Value> {
    let (alpha, scale, width) = (call.number(1)?, call.number(2)?, call.number(3)?.recip());
    function(call, Function::Elu { alpha, scale, width })
}

fn is_infinite(call: &mut Call) -> Result<Value> {
    let x = call.tensor(0)?;
    call.graph.build(if call.graph.dtype(x).is_float() {
        x.abs().equals(f64::INFINITY)
    } else {
        x.differs(x)
    })
}

fn binary(call: &mut Call, formula: fn(Value, Value) -> Formula) -> Result<Value> {
    let [x, y] = operands(call)?;
    call.graph.build(formula(x, y))
}

fn primitive(call: &mut Call, binary: Binary) -> Result<Value> {
    let [x, y] = operands(call)?;
    call.graph.binary(binary, x, y)
}

/// `x + alpha * y`, or the difference.
fn scaled(call: &mut Call, binary: Binary) -> Result<Value> {
    let [x, y, alpha] = operands(call)?;
    match call.dtype() {
        DType::Bool => call.graph.build(x | (y & alpha)),
        _ => call.graph.build(y * alpha).and_then(|y| call.graph.binary(binary, x, y)),
    }
}

/// The operands of a division. One of integers by a tensor's zero gives an unspecified number.
fn division(call: &mut Call) -> Result<[Value; 2]> {
    let is_safe = call.dtype().is_float() || call.tensor(1).is_ok() || call.number(1)? != 0.0;
    only_if(is_safe, "it divides integers by zero")?;
    operands(call)
}

/// As Python's, except that a zero keeps the sign of the dividend.
fn remainder(call: &mut Call) -> Result<Value> {
    let [x, y] = division(call)?;
    let rest = call.graph.floor_mod(x, y)?;
    if call.dtype().is_float() {
        call.graph.build(rest.equals(0).select(x % y, rest))
    } else {
        Ok(rest)
    }
}

fn divide(call: &mut Call) -> Result<Value> {
    let [x, y] = division(call)?;
    let is_float = call.dtype().is_float();
    match call.text(2) {
        Some("trunc") if is_float => call.graph.build((x / y).cast(call.dtype()).trunc()),
        Some("floor") => {
            // The quotient of `x` less its remainder is exact, where `x / y` may round up to an integer.
            let rest = call.graph.build(x % y)?;
            let is_past = rest.differs(0) & (rest.less(0) ^ y.less(0));
            let truncated =
                call.graph.build(if is_float { ((x - rest) / y).round() } else { x / y })?;
            let floored = is_past.select(truncated - 1, truncated);
            let is_plain = y.equals(0) | floored.clone().equals(0);
            let plain = y.equals(0).select(x / y, x / y * 0.0);
            call.graph.build(if is_float { is_plain.select(plain, floored) } else { floored })
        }
        _ => call.graph.build(x / y),
    }
}

/// Eager mode takes a root for an exponent of one half, which differs from a power at minus infinity.
fn power(call: &mut Call) -> Result<Value> {
    match call.argument(1) {
        Argument::Float(0.5) => unary(call, |x| x.sqrt()),
        Argument::Float(-0.5) => unary(call, |x| 1.0 / x.sqrt()),
        _ => primitive(call, Binary::Pow),
    }
}

fn sign_bit(call: &mut Call, x: Value) -> Result<Value> {
    let bits = match call.graph.dtype(x) {
        DType::F64 => call.graph.bitcast(x, DType::I64)?,
        DType::F32 => call.graph.bitcast(x, DType::I32)?,
        DType::F16 | DType::BF16 => call.graph.bitcast(x, DType::I16)?,
        _ => x,
    };
    call.graph.build(bits.less(0))
}

fn copy_sign(call: &mut Call) -> Result<Value> {
    let [x, y] = operands(call)?;
    sign_bit(call, y)
        .and_then(|is_negative| call.graph.build(is_negative.select(-x.abs(), x.abs())))
}

fn angle(y: Value, x: Value) -> Formula {
    let is_negative = |x: Value| x.less(0) | (1.0 / x).less(0);
    let slope = y.abs().equals(x.abs()).select(y.equals(0).select(y.abs(), 1), y.abs() / x.abs());
    let upper = is_negative(x).select(PI - slope.clone().atan(), slope.atan());
    is_negative(y).select(-upper.clone(), upper)
}

fn compare(call: &mut Call, formula: fn(Value, Value) -> Formula) -> Result<Value> {
    let dtype = call.common_type()?;
    let (x, y) = (call.operand(0, dtype)?, call.operand(1, dtype)?);
    call.graph.build(formula(x, y))
}

fn clamp(call: &mut Call) -> Result<Value> {
    let mut x = call.operand(0, call.dtype())?;
    for (position, binary) in [(1, Binary::Max), (2, Binary::Min)] {
        if call.has(position) {
            let bound = call.operand(position, call.dtype())?;
            x = call.graph.binary(binary, x, bound)?;
        }
    }
    Ok(x)
}

fn choose(call: &mut Call) -> Result<Value> {
    let (condition, then, otherwise) = (
        call.operand(0, DType::Bool)?,
        call.operand(1, call.dtype())?,
        call.operand(2, call.dtype())?,
    );
    call.graph.select(condition, then, otherwise)
}
