//! Finds contractions of 8-bit integers, however they are centred and scaled, and multiplies the bytes themselves.
//!
//! The sum of `(a - y)(b - z)` is that of `ab`, less `y` times that of `b - z`, less `z` times that of `a`.

use seamweld_graph::{
    Binary, Combiner, Coordinate, DType, Elementwise, Error, Formula, Graph, Literal, Node, Op,
    Value,
};

use super::views::{reshape, view, without_repeats};
use super::{filled, packed, reductions};
use crate::facts::count;

type Result<T> = std::result::Result<T, Error>;

/// Deeper sums of products of bytes could leave 32 bits.
const DEEPEST: i64 = 1 << 15;
/// How many nodes may lie between an operand and its bytes.
const MOST_STEPS: usize = 8;

/// A tensor as `(integers - zero) * scale`, where all have its shape.
#[derive(Clone, Copy)]
struct Quantized {
    /// Whether the integers are in the range of `i8`, rather than that of `u8`.
    is_signed: bool,
    /// Of any type that holds them.
    integers: Value,
    zero: Option<Value>,
    scale: Option<Value>,
}

/// Whether `value` may be made from bytes.
pub(super) fn is_quantized(graph: &Graph, value: Value) -> bool {
    let ancestors =
        std::iter::successors(Some(value), |value| graph.node(*value).operands.first().copied());
    ancestors.take(MOST_STEPS).any(|value| matches!(graph.dtype(value), DType::I8 | DType::U8))
}

pub(super) fn contraction(
    graph: &mut Graph,
    node: &Node,
    batch: usize,
    depth: usize,
) -> Result<Option<Value>> {
    let [lhs, rhs] = node.operands[..] else { unreachable!("a contraction has two operands") };
    if !matches!(node.dtype, DType::I32 | DType::F32)
        || !is_quantized(graph, lhs)
        || !is_quantized(graph, rhs)
    {
        return Ok(None);
    }
    let rows_end = graph.rank(lhs) - depth;
    let sides = [
        Side { depth: (rows_end..rows_end + depth).collect(), places: (0..rows_end).collect() },
        Side {
            depth: (batch..batch + depth).collect(),
            places: (0..batch).chain(rows_end..node.shape.len()).collect(),
        },
    ];
    let (Some(left), Some(right)) = (parts(graph, lhs, 0)?, parts(graph, rhs, 0)?) else {
        return Ok(None);
    };
    let is_steady = |side: &Side, parts: Quantized| {
        [parts.zero, parts.scale].iter().flatten().all(|x| side.is_steady(graph, *x))
    };
    let length = count(&graph.shape(lhs)[rows_end..]);
    if !(is_steady(&sides[0], left)
        && is_steady(&sides[1], right)
        && graph.guards.at_most(&length, &DEEPEST.into()))
    {
        return Ok(None);
    }
    let (left, right) = (left.with_range(graph, false)?, right.with_range(graph, true)?);
    let Some(dot) =
        packed::contract(graph, node, [left.integers, right.integers], [DType::U8, DType::I8])?
    else {
        return Ok(None);
    };
    let mut sums = Formula::from(dot);
    let right_zero =
        right.zero.map(|zero| sides[1].first(graph, zero, DType::I32, node)).transpose()?;
    if let Some(zero) = left.zero {
        let total = sides[1].total(graph, right.integers, node)?;
        let centred = right_zero.map_or(total.into(), |zero| total - zero * &length);
        sums = sums - centred * sides[0].first(graph, zero, DType::I32, node)?;
    }
    if let Some(zero) = right_zero {
        sums = sums - sides[0].total(graph, left.integers, node)? * zero;
    }
    let mut result = sums.cast(node.dtype);
    for (side, scale) in sides.iter().zip([left.scale, right.scale]) {
        if let Some(scale) = scale {
            result = result * side.first(graph, scale, node.dtype, node)?;
        }
    }
    graph.build(result).map(Some)
}

fn parts(graph: &mut Graph, value: Value, steps: usize) -> Result<Option<Quantized>> {
    let node = graph.node(value).clone();
    if matches!(node.dtype, DType::I8 | DType::U8) {
        return Ok(Some(Quantized {
            is_signed: node.dtype == DType::I8,
            integers: value,
            zero: None,
            scale: None,
        }));
    }
    let Some(&source) = node.operands.first().filter(|_| steps < MOST_STEPS) else {
        return Ok(None);
    };
    let Some(inner) = parts(graph, source, steps + 1)? else { return Ok(None) };
    let is_plain = inner.zero.is_none() && inner.scale.is_none();
    Ok(match &node.op {
        Op::Cast if is_plain && matches!(node.dtype, DType::I32 | DType::F32) => Some(inner),
        Op::Binary(Binary::Sub)
            if is_plain && is_byte(graph, node.operands[1], inner.is_signed) =>
        {
            Some(Quantized { zero: Some(uniform(graph, node.operands[1])?), ..inner })
        }
        Op::Binary(Binary::Mul) if inner.scale.is_none() => {
            Some(Quantized { scale: Some(node.operands[1]), ..inner })
        }
        Op::View(coordinates) => {
            Some(inner.map(|x| Ok(view(graph, x, coordinates.clone(), &node.shape)))?)
        }
        Op::Reshape => Some(inner.map(|x| match single(graph, x) {
            Some(element) => graph.broadcast(element, &node.shape),
            None => reshape(graph, x, &node.shape),
        })?),
        Op::Pad { fill, .. } if fill.to_f64() == 0.0 => inner.padded(graph, &node)?,
        _ => None,
    })
}

/// Whether `value` can only hold integers of the range of `i8`, or of `u8`.
fn is_byte(graph: &Graph, mut value: Value, is_signed: bool) -> bool {
    let dtype = if is_signed { DType::I8 } else { DType::U8 };
    let fits = |x: Literal| Literal::from_f64(dtype, x.to_f64()).to_f64() == x.to_f64();
    loop {
        let node = graph.node(value);
        match &node.op {
            _ if node.dtype == dtype => return true,
            Op::Literal(literal) => return fits(*literal),
            Op::Constant(tensor) => return tensor.iter().all(fits),
            Op::View(_) | Op::Reshape | Op::Cast => value = node.operands[0],
            _ => return false,
        }
    }
}

/// `value` as a literal, if it is a constant whose elements are all alike.
fn uniform(graph: &mut Graph, value: Value) -> Result<Value> {
    let mut source = value;
    while let Op::View(_) | Op::Reshape | Op::Cast = graph.node(source).op {
        source = graph.node(source).operands[0];
    }
    let Node { dtype, shape, .. } = graph.node(value).clone();
    match &graph.node(source).op {
        Op::Constant(tensor) if tensor.iter().all(|element| element == tensor.get(0)) => {
            filled(graph, Literal::from_f64(dtype, tensor.get(0).to_f64()), &shape)
        }
        _ => Ok(value),
    }
}

/// The one element that `value` repeats, if it does.
fn single(graph: &mut Graph, value: Value) -> Option<Value> {
    let Node { op: Op::View(coordinates), operands, .. } = graph.node(value).clone() else {
        return None;
    };
    coordinates
        .iter()
        .all(|at| at.terms.is_empty())
        .then(|| view(graph, operands[0], coordinates, &[]))
}

impl Quantized {
    fn map(self, mut change: impl FnMut(Value) -> Result<Value>) -> Result<Self> {
        let (zero, scale) =
            (self.zero.map(&mut change).transpose()?, self.scale.map(&mut change).transpose()?);
        Ok(Self { integers: change(self.integers)?, zero, scale, ..self })
    }

    /// A border of real zeros is one of zero points.
    fn padded(self, graph: &mut Graph, pad: &Node) -> Result<Option<Self>> {
        let Op::Pad { before, .. } = &pad.op else { unreachable!("the caller matched a pad") };
        let [zero, scale] = [self.zero, self.scale].map(|x| x.map(|x| single(graph, x)));
        if zero == Some(None) || scale == Some(None) {
            return Ok(None);
        }
        let zero = zero.flatten().map_or(Formula::from(0), |zero| zero.cast(DType::I32));
        let centred = graph.build(self.integers.cast(DType::I32) - zero.clone())?;
        let op = Op::Pad { before: before.clone(), fill: Literal::from_i64(DType::I32, 0) };
        let padded = graph.push(op, &[centred], DType::I32, pad.shape.clone());
        let integers = graph.build(padded + zero)?;
        let spread = |x| match single(graph, x) {
            Some(element) if x != self.integers => graph.broadcast(element, &pad.shape),
            _ => Ok(integers),
        };
        self.map(spread).map(Some)
    }

    /// The same tensor with integers in the range of `i8`, or of `u8`, and with no zero point of 0.
    fn with_range(mut self, graph: &mut Graph, is_signed: bool) -> Result<Self> {
        let shift = 128 * (i64::from(self.is_signed) - i64::from(is_signed));
        let shape = graph.node(self.integers).shape.clone();
        let known = self
            .zero
            .map_or(Some(0), |zero| graph.as_literal(zero).map(|zero| zero.to_f64() as i64));
        self.zero = match (known, self.zero) {
            (Some(zero), _) if zero + shift == 0 => None,
            (Some(zero), _) => {
                Some(filled(graph, Literal::from_i64(DType::I32, zero + shift), &shape)?)
            }
            (None, zero) => zero.map(|zero| shifted(graph, zero, shift)).transpose()?,
        };
        Ok(Self { integers: shifted(graph, self.integers, shift)?, is_signed, ..self })
    }
}

/// `x + shift`, computed beneath the view that `x` may be.
fn shifted(graph: &mut Graph, x: Value, shift: i64) -> Result<Value> {
    match graph.node(x).clone() {
        _ if shift == 0 => Ok(x),
        Node { op: Op::View(coordinates), operands, shape, .. } => {
            let source = shifted(graph, operands[0], shift)?;
            Ok(view(graph, source, coordinates, &shape))
        }
        _ => graph.build(x.cast(DType::I32) + shift),
    }
}

/// The axes of one operand.
struct Side {
    depth: Vec<usize>,
    /// The result's axis for each of the others.
    places: Vec<usize>,
}

impl Side {
    /// Whether `x` is the same at every depth.
    fn is_steady(&self, graph: &Graph, x: Value) -> bool {
        let Op::View(coordinates) = &graph.node(x).op else { return false };
        coordinates.iter().flat_map(|at| &at.terms).all(|(axis, _)| !self.depth.contains(axis))
    }

    /// `x` at the first depth, to be broadcast to the result of `node`.
    fn first(&self, graph: &mut Graph, x: Value, dtype: DType, node: &Node) -> Result<Value> {
        let mut places = self.places.iter().map(|place| Coordinate::axis(*place));
        let at =
            |axis| if self.depth.contains(&axis) { Some(Coordinate::at(0)) } else { places.next() };
        let coordinates = (0..graph.rank(x)).filter_map(at).collect();
        let first = view(graph, x, coordinates, &node.shape);
        // What is made from constants is stored, and must not be as large as the result.
        let first = without_repeats(graph, first);
        graph.cast(first, dtype)
    }

    /// The sum of `x` over the depth, to be broadcast to the result of `node`.
    fn total(&self, graph: &mut Graph, x: Value, node: &Node) -> Result<Value> {
        let wide = graph.cast(x, DType::I32)?;
        let total = reductions::reduce(graph, wide, Combiner::Sum, &self.depth)?;
        graph.place(total, &self.places, node.shape.len())
    }
}
