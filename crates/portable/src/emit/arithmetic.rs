//! Arithmetic on each lane.

use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{I16X8, I32X4};
use seamweld_kernel::ir::{Instruction, Kind, LaneOp, Rounding};
use seamweld_kernel::{DType, Literal};

use super::{Emitter, Pieces, each, quotient};
use crate::writer::Term;

impl<'a> Emitter<'a> {
    pub(super) fn lanewise(
        &self,
        op: LaneOp,
        dtype: DType,
        instruction: &Instruction,
    ) -> Pieces<'a> {
        // Masks meet at the width of the first.
        let is_wide_mask = self.values[instruction.operand(0).index()].len() > self.count(I32X4);
        let operand = |slot| match dtype {
            DType::Bool if is_wide_mask => self.bits(instruction.operand(slot), Kind::Bits64),
            DType::Bool => self.bits(instruction.operand(slot), Kind::Bits32),
            _ => self.vector(instruction.operand(slot), dtype),
        };
        match op.arity() {
            1 => each([operand(0)], |[a]| a.unary(unary_opcode(op))),
            2 => {
                let known = self.known_bits(instruction.operand(1));
                each([0, 1].map(operand), |[a, b]| binary(op, dtype, a, b, known))
            }
            _ => each([0, 1, 2].map(operand), |terms| self.multiply_add(op, terms)),
        }
    }
}

fn unary_opcode(op: LaneOp) -> Opcode {
    match op {
        LaneOp::Sqrt => Opcode::Sqrt,
        LaneOp::Round(Rounding::NearestEven) => Opcode::Nearest,
        LaneOp::Round(Rounding::Down) => Opcode::Floor,
        LaneOp::Round(Rounding::Up) => Opcode::Ceil,
        LaneOp::Round(Rounding::TowardZero) => Opcode::Trunc,
        _ => unreachable!("a CPU has no {op:?}"),
    }
}

/// `known` is the bits of `b`, if that is a constant.
fn binary<'a>(op: LaneOp, dtype: DType, a: Term<'a>, b: Term<'a>, known: Option<u64>) -> Term<'a> {
    let by_sign = |signed, unsigned| if dtype.is_signed() { signed } else { unsigned };
    match op {
        LaneOp::Add => a + b,
        LaneOp::Sub => a - b,
        LaneOp::Mul => a * b,
        LaneOp::MulHigh => {
            let product = |half| (a.unary(half) * b.unary(half)).read_as(I32X4);
            product(Opcode::UwidenLow).shuffle(product(Opcode::UwidenHigh), |lane| 2 * lane + 1)
        }
        LaneOp::MulHalves => {
            let low = |own: Term<'a>| {
                let words = own.read_as(I32X4);
                words.shuffle(words, |lane| 2 * lane % 4).unary(Opcode::UwidenLow)
            };
            low(a) * low(b)
        }
        LaneOp::Div if dtype.is_float() => a / b,
        LaneOp::Div => (0..a.ty().lane_count() as usize)
            .fold(a, |result, lane| result.with_lane(lane, quotient(a.lane(lane), b.lane(lane)))),
        LaneOp::Min | LaneOp::Max if dtype.is_float() => float_extreme(
            a,
            b,
            op == LaneOp::Max,
            known.map(|bits| Literal { dtype, bits }.to_f64()),
        ),
        LaneOp::Min => a.binary(by_sign(Opcode::Smin, Opcode::Umin), b),
        LaneOp::Max => a.binary(by_sign(Opcode::Smax, Opcode::Umax), b),
        LaneOp::And => a & b,
        LaneOp::AndNot => b & !a,
        LaneOp::Or => a | b,
        LaneOp::Xor => a ^ b,
        LaneOp::ShiftLeft => shift(Opcode::Ishl, a, b, known),
        LaneOp::ShiftRight => shift(by_sign(Opcode::Sshr, Opcode::Ushr), a, b, known),
        LaneOp::Scale => scale(a, b),
        LaneOp::DotWords => {
            let [a, b] = [a, b].map(|words| words.read_as(I16X8));
            let product = |half| a.unary(half) * b.unary(half);
            product(Opcode::SwidenLow).binary(Opcode::IaddPairwise, product(Opcode::SwidenHigh))
        }
        _ => unreachable!("{op:?} does not take two operands"),
    }
}

fn float_extreme<'a>(a: Term<'a>, b: Term<'a>, is_greatest: bool, known: Option<f64>) -> Term<'a> {
    match known {
        // With the operands turned round a NaN in `a` is kept, and only zeros could tell the difference.
        Some(number) if number.abs() > 0.0 => b.extreme(a, is_greatest),
        _ => a.extreme(b, is_greatest) | a.compare_floats(FloatCC::Unordered, a),
    }
}

fn shift<'a>(opcode: Opcode, a: Term<'a>, counts: Term<'a>, known: Option<u64>) -> Term<'a> {
    let width = i64::from(a.ty().lane_bits());
    let past_the_width =
        || if opcode == Opcode::Sshr { a.shift(opcode, width - 1) } else { a.like(0) };
    match known {
        Some(count) if count < width as u64 => a.shift(opcode, count as i64),
        Some(_) => past_the_width(),
        // Cranelift shifts all lanes alike, so each bit of the counts takes a step.
        None => {
            let lacks = |bits: i64| (counts & bits).compare_ints(IntCC::Equal, 0);
            let steps = (0..width.ilog2()).map(|bit| 1 << bit);
            let shifted = steps.fold(a, |a, step| lacks(step).select(a, a.shift(opcode, step)));
            lacks(-width).select(shifted, past_the_width())
        }
    }
}

/// `a * 2^exponent`, by two factors that are each a normal number.
fn scale<'a>(a: Term<'a>, exponent: Term<'a>) -> Term<'a> {
    let (fraction_bits, bias) = if a.is_wide() { (52, 1023.0) } else { (23, 127.0) };
    // The low bits of this sum are the exponent with two biases; the shifts drop the high ones.
    let biased = (exponent + (1.5 * (1_i64 << fraction_bits) as f64 + 2.0 * bias)).ints();
    let half = biased >> 1;
    a * (half << fraction_bits) * ((biased - half) << fraction_bits)
}
