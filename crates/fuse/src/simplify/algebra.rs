//! Identities of elementwise operations with a constant operand.

use seamweld_graph::{Binary, Comparison, DType, Error, Graph, Literal, Node, Op, Unary, Value};

use super::filled;

pub(super) fn binary(
    graph: &mut Graph,
    node: &Node,
    binary: Binary,
) -> Result<Option<Value>, Error> {
    let [left, right] = node.operands[..] else {
        unreachable!("a binary operation has two operands")
    };
    let constant = |value| graph.as_literal(value).map(Literal::to_f64);
    Ok(match (binary, constant(left), constant(right)) {
        (Binary::Mul | Binary::Div | Binary::Pow, _, Some(1.0)) => Some(left),
        (Binary::Mul, Some(1.0), _) => Some(right),
        (Binary::Div, _, Some(divisor))
            if node.dtype.is_float() && has_exact_reciprocal(node.dtype, divisor) =>
        {
            let reciprocal = graph.literal(Literal::from_f64(node.dtype, divisor.recip()))?;
            Some(graph.binary(Binary::Mul, left, reciprocal)?)
        }
        (Binary::Pow, _, Some(exponent)) => power(graph, left, exponent)?,
        _ => None,
    })
}

fn has_exact_reciprocal(dtype: DType, divisor: f64) -> bool {
    let is_power_of_two = divisor.is_normal() && divisor.to_bits() << 12 == 0;
    is_power_of_two && Literal::from_f64(dtype, divisor.recip()).to_f64() == divisor.recip()
}

/// `base` to a small constant power, without the logarithm and exponential of the general case.
fn power(graph: &mut Graph, base: Value, exponent: f64) -> Result<Option<Value>, Error> {
    let dtype = graph.dtype(base);
    let constant = |graph: &mut Graph, value: f64| graph.literal(Literal::from_f64(dtype, value));
    let magnitude = match exponent {
        2.0 | 3.0 | 4.0 => {
            let square = graph.binary(Binary::Mul, base, base)?;
            let rest = if exponent == 3.0 { base } else { square };
            if exponent == 2.0 { square } else { graph.binary(Binary::Mul, square, rest)? }
        }
        -1.0 if dtype.is_float() => base,
        // A power differs from a root at -0, which gives +0, and at minus infinity, which gives infinity.
        0.5 | -0.5 => {
            let (lowest, zero) = (constant(graph, f64::NEG_INFINITY)?, constant(graph, 0.0)?);
            let is_lowest = graph.compare(Comparison::Equal, base, lowest)?;
            let (negated, unsigned_zero) =
                (graph.unary(Unary::Neg, base)?, graph.binary(Binary::Add, base, zero)?);
            let radicand = graph.select(is_lowest, negated, unsigned_zero)?;
            graph.unary(Unary::Sqrt, radicand)?
        }
        _ => return Ok(None),
    };
    if exponent > 0.0 {
        return Ok(Some(magnitude));
    }
    let one = constant(graph, 1.0)?;
    graph.binary(Binary::Div, one, magnitude).map(Some)
}

/// Folds the cast of a constant, so that the rules above see exponents of any type; or an integer's way there and back.
pub(super) fn cast(graph: &mut Graph, node: &Node) -> Result<Option<Value>, Error> {
    let operand = graph.node(node.operands[0]);
    if let (Op::Cast, &[narrow]) = (&operand.op, &operand.operands[..])
        && graph.dtype(narrow) == node.dtype
        && [node.dtype, operand.dtype].iter().all(|own| own.is_integer())
        && node.dtype.bytes() <= operand.dtype.bytes()
    {
        return Ok(Some(narrow));
    }
    // Below 2^24 the detour through `f64` rounds only once, whatever the types.
    let literal = graph
        .as_literal(node.operands[0])
        .filter(|literal| literal.dtype.is_float() || literal.to_f64().abs() < 16_777_216.0);
    let cast = |literal: Literal| match literal.dtype.is_float() {
        true => Literal::from_f64(node.dtype, literal.to_f64()),
        false => Literal::from_i64(node.dtype, literal.to_i64()),
    };
    literal.map(|literal| filled(graph, cast(literal), &node.shape)).transpose()
}
