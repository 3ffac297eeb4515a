//! Operators on each element or each pair of elements.

use seamweld_graph::{
    Binary, Comparison, DType, Elementwise, Function, Literal, Result, Unary, Value,
};

use super::{MANY, Operator, one};
use crate::call::{Call, missing};

pub(super) const OPERATORS: &[Operator] = &[
    one("Abs", 1, "", |call| unary(call, Unary::Abs)),
    one("Acos", 1, "", |call| apply(call, Function::Acos)),
    one("Acosh", 1, "", |call| apply(call, Function::Acosh)),
    one("Add", 2, "", |call| binary(call, Binary::Add)),
    one("And", 2, "", |call| binary(call, Binary::And)),
    one("Asin", 1, "", |call| apply(call, Function::Asin)),
    one("Asinh", 1, "", |call| apply(call, Function::Asinh)),
    one("Atan", 1, "", |call| unary(call, Unary::Atan)),
    one("Atanh", 1, "", |call| apply(call, Function::Atanh)),
    one("BitCast", 1, "to", bit_cast),
    one("BitShift", 2, "direction=LEFT|RIGHT", bit_shift),
    one("BitwiseAnd", 2, "", |call| binary(call, Binary::And)),
    one("BitwiseNot", 1, "", |call| unary(call, Unary::Not)),
    one("BitwiseOr", 2, "", |call| binary(call, Binary::Or)),
    one("BitwiseXor", 2, "", |call| binary(call, Binary::Xor)),
    // `saturate` and `round_mode` concern only 8-bit floats.
    one("Cast", 1, "to saturate round_mode", cast),
    one("CastLike", 2, "saturate round_mode", cast_like),
    one("Ceil", 1, "", |call| rounding(call, Unary::Ceil)),
    one("Celu", 1, "alpha", celu),
    one("Clip", 3, "min max", clip),
    one("Cos", 1, "", |call| unary(call, Unary::Cos)),
    one("Cosh", 1, "", |call| apply(call, Function::Cosh)),
    one("Div", 2, "", |call| binary(call, Binary::Div)),
    one("Elu", 1, "alpha", |call| elu(call, 1.0, 1.0)),
    one("Equal", 2, "", |call| compare(call, Comparison::Equal, [0, 1])),
    one("Erf", 1, "", |call| unary(call, Unary::Erf)),
    one("Exp", 1, "", |call| unary(call, Unary::Exp)),
    one("Expm1", 1, "", |call| unary(call, Unary::ExpM1)),
    one("Floor", 1, "", |call| rounding(call, Unary::Floor)),
    one("GeGLU", 2, "approximate=none|tanh", |call| gated(call, gelu(call)?)),
    one("Gelu", 1, "approximate=none|tanh", |call| apply(call, gelu(call)?)),
    one("Greater", 2, "", |call| compare(call, Comparison::Less, [1, 0])),
    one("GreaterOrEqual", 2, "", |call| compare(call, Comparison::LessOrEqual, [1, 0])),
    one("HardSigmoid", 1, "alpha beta", hard_sigmoid),
    one("HardSwish", 1, "", |call| apply(call, Function::HardSwish)),
    one("IsInf", 1, "detect_negative detect_positive", is_infinite),
    one("IsNaN", 1, "", |call| compare(call, Comparison::NotEqual, [0, 0])),
    one("LeakyRelu", 1, "alpha", leaky_relu),
    one("Less", 2, "", |call| compare(call, Comparison::Less, [0, 1])),
    one("LessOrEqual", 2, "", |call| compare(call, Comparison::LessOrEqual, [0, 1])),
    one("Log", 1, "", |call| unary(call, Unary::Log)),
    one("Log1p", 1, "", |call| unary(call, Unary::Log1p)),
    one("Max", MANY, "", |call| variadic(call, Binary::Max)),
    one("Mean", MANY, "", mean),
    one("Min", MANY, "", |call| variadic(call, Binary::Min)),
    one("Mish", 1, "", |call| apply(call, Function::Mish)),
    one("Mod", 2, "fmod", modulo),
    one("Mul", 2, "", |call| binary(call, Binary::Mul)),
    one("Neg", 1, "", |call| unary(call, Unary::Neg)),
    one("Not", 1, "", |call| unary(call, Unary::Not)),
    one("Or", 2, "", |call| binary(call, Binary::Or)),
    one("PRelu", 2, "", parametric_relu),
    one("Pow", 2, "", power),
    one("Reciprocal", 1, "", |call| apply(call, Function::Reciprocal)),
    one("Relu", 1, "", |call| apply(call, Function::Relu)),
    one("Round", 1, "", |call| rounding(call, Unary::Round)),
    one("Selu", 1, "alpha gamma", |call| elu(call, 1.673_263_2, 1.050_701)),
    one("Shrink", 1, "bias lambd", shrink),
    one("Sigmoid", 1, "", |call| unary(call, Unary::Sigmoid)),
    one("Sign", 1, "", |call| apply(call, Function::Sign)),
    one("Sin", 1, "", |call| unary(call, Unary::Sin)),
    one("Sinh", 1, "", |call| apply(call, Function::Sinh)),
    one("Softplus", 1, "", |call| apply(call, Function::Softplus)),
    one("Softsign", 1, "", |call| apply(call, Function::Softsign)),
    one("Sqrt", 1, "", |call| unary(call, Unary::Sqrt)),
    one("Sub", 2, "", |call| binary(call, Binary::Sub)),
    one("Sum", MANY, "", |call| variadic(call, Binary::Add)),
    one("SwiGLU", 2, "alpha", |call| gated(call, swish(call)?)),
    one("Swish", 1, "alpha", |call| apply(call, swish(call)?)),
    one("Tan", 1, "", |call| apply(call, Function::Tan)),
    one("Tanh", 1, "", |call| unary(call, Unary::Tanh)),
    one("ThresholdedRelu", 1, "alpha", thresholded_relu),
    one("Where", 3, "", select),
    one("Xor", 2, "", |call| binary(call, Binary::Xor)),
];

fn unary(call: &mut Call, unary: Unary) -> Result<Value> {
    call.operand(0).and_then(|x| call.unary(unary, x))
}

/// Exporters sometimes round integers, which changes nothing.
fn rounding(call: &mut Call, unary: Unary) -> Result<Value> {
    let x = call.operand(0)?;
    if call.dtype(x).is_integer() { Ok(x) } else { call.unary(unary, x) }
}

fn apply(call: &mut Call, function: Function) -> Result<Value> {
    call.operand(0).and_then(|x| call.apply(function, x))
}

fn binary(call: &mut Call, binary: Binary) -> Result<Value> {
    call.operands().and_then(|[left, right]| call.binary(binary, left, right))
}

fn variadic(call: &mut Call, binary: Binary) -> Result<Value> {
    let operands = call.all_operands()?;
    operands[1..].iter().try_fold(operands[0], |all, &next| call.binary(binary, all, next))
}

fn compare(call: &mut Call, comparison: Comparison, [left, right]: [usize; 2]) -> Result<Value> {
    let (left, right) = (call.operand(left)?, call.operand(right)?);
    call.compare(comparison, left, right)
}

fn select(call: &mut Call) -> Result<Value> {
    let [condition, then, otherwise] = call.operands()?;
    call.select(condition, then, otherwise)
}

fn mean(call: &mut Call) -> Result<Value> {
    let (sum, count) = (variadic(call, Binary::Add)?, call.all_operands()?.len());
    call.build(sum / count as f64)
}

fn cast(call: &mut Call) -> Result<Value> {
    let (x, dtype) = (call.operand(0)?, call.element_type("to")?.ok_or_else(|| missing("to"))?);
    call.cast(x, dtype)
}

fn cast_like(call: &mut Call) -> Result<Value> {
    let (x, dtype) = (call.operand(0)?, call.dtype(call.operand(1)?));
    call.cast(x, dtype)
}

fn bit_cast(call: &mut Call) -> Result<Value> {
    let (x, dtype) = (call.operand(0)?, call.element_type("to")?.ok_or_else(|| missing("to"))?);
    let booleans = [call.dtype(x), dtype].contains(&DType::Bool);
    let bytes = call.dtype(x).bytes() == 1 && dtype.bytes() == 1;
    if booleans && bytes { call.cast(x, dtype) } else { call.bitcast(x, dtype) }
}

fn bit_shift(call: &mut Call) -> Result<Value> {
    call.text("direction")?.ok_or_else(|| missing("direction"))?;
    let directions = [("LEFT", Binary::ShiftLeft), ("RIGHT", Binary::ShiftRight)];
    binary(call, call.choice("direction", &directions)?)
}

fn modulo(call: &mut Call) -> Result<Value> {
    let [x, divisor] = call.operands()?;
    if call.flag("fmod", false)? { call.build(x % divisor) } else { call.floor_mod(x, divisor) }
}

/// The result has the type of the base, whatever that of the exponent is.
fn power(call: &mut Call) -> Result<Value> {
    let [base, exponent] = call.operands()?;
    let (dtype, other) = (call.dtype(base), call.dtype(exponent));
    let common = match (dtype.is_float(), other.is_float()) {
        _ if dtype == other => dtype,
        (false, false) => DType::I64,
        (true, _) if dtype != DType::F64 && other != DType::F64 => DType::F32,
        _ => DType::F64,
    };
    call.build(base.cast(common).pow(exponent.cast(common)).cast(dtype))
}

fn clip(call: &mut Call) -> Result<Value> {
    let mut x = call.operand(0)?;
    for (position, name, binary) in [(1, "min", Binary::Max), (2, "max", Binary::Min)] {
        let attribute =
            call.optional_float(name)?.map(|bound| Literal::from_f64(call.dtype(x), bound));
        let attribute = attribute.map(|bound| call.literal(bound)).transpose()?;
        if let Some(bound) = call.scalar(position)?.or(attribute) {
            x = call.binary(binary, x, bound)?;
        }
    }
    Ok(x)
}

fn is_infinite(call: &mut Call) -> Result<Value> {
    let x = call.operand(0)?;
    let test = match (call.flag("detect_negative", true)?, call.flag("detect_positive", true)?) {
        (true, true) => x.abs().equals(f64::INFINITY),
        (true, false) => x.equals(f64::NEG_INFINITY),
        (false, true) => x.equals(f64::INFINITY),
        (false, false) => x.less(x),
    };
    call.build(test)
}

fn gelu(call: &Call) -> Result<Function> {
    call.choice("approximate", &[("none", Function::Gelu), ("tanh", Function::GeluTanh)])
}

fn swish(call: &Call) -> Result<Function> {
    Ok(Function::Swish { alpha: call.float("alpha", 1.0)? })
}

fn gated(call: &mut Call, activation: Function) -> Result<Value> {
    let [gate, linear] = call.operands()?;
    call.widened(gate, |graph, gate| {
        let product = graph.apply(activation, gate)? * graph.widen(linear)?;
        graph.build(product)
    })
}

fn elu(call: &mut Call, alpha: f32, gamma: f32) -> Result<Value> {
    let (alpha, scale) = (call.float("alpha", alpha)?, call.float("gamma", gamma)?);
    apply(call, Function::Elu { alpha, scale, width: 1.0 })
}

fn celu(call: &mut Call) -> Result<Value> {
    let alpha = call.float("alpha", 1.0)?;
    apply(call, Function::Elu { alpha, scale: 1.0, width: alpha })
}

fn hard_sigmoid(call: &mut Call) -> Result<Value> {
    let (slope, offset) = (call.float("alpha", 0.2)?, call.float("beta", 0.5)?);
    apply(call, Function::HardSigmoid { slope, offset })
}

fn leaky_relu(call: &mut Call) -> Result<Value> {
    apply(call, Function::LeakyRelu { slope: call.float("alpha", 0.01)? })
}

fn thresholded_relu(call: &mut Call) -> Result<Value> {
    apply(call, Function::ThresholdedRelu { threshold: call.float("alpha", 1.0)? })
}

fn parametric_relu(call: &mut Call) -> Result<Value> {
    let [x, slope] = call.operands()?;
    call.build(x.less(0).select(x * slope, x))
}

fn shrink(call: &mut Call) -> Result<Value> {
    let (x, threshold, bias) =
        (call.operand(0)?, call.float("lambd", 0.5)?, call.float("bias", 0.0)?);
    let dtype = call.dtype(x);
    let real = call.cast(x, if dtype.is_float() { dtype } else { DType::F64 })?;
    let shrunk = call.apply(Function::Shrink { threshold, bias }, real)?;
    call.cast(shrunk, dtype)
}
