//! The rules by which elements stay symbolic: each is a size over a power of two, and each rule is exact.

use super::Known;
use crate::evaluate::compute;
use crate::{Binary, Combiner, Comparison, DType, Guards, Node, Op, Size, Tensor, Unary};

/// A size with more parts than this is fixed, long before it could saturate.
const INTRICATE: usize = 128;

/// The node's elements as numerators over `2^shift`, where a rule gives them exactly.
pub(super) fn fold_symbolic(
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
