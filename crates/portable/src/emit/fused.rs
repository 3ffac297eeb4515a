//! Multiplying and adding with one rounding, also where the processor has no instruction for it.

use cranelift_codegen::ir::condcodes::FloatCC;
use seamweld_kernel::ir::LaneOp;

use super::{Emitter, convert};
use crate::writer::Term;

impl<'a> Emitter<'a> {
    pub(super) fn multiply_add(&self, op: LaneOp, [a, b, c]: [Term<'a>; 3]) -> Term<'a> {
        match op {
            LaneOp::MulAdd => self.fused(a, b, c),
            LaneOp::NegMulAdd => self.fused(-a, b, c),
            LaneOp::MulSub => self.fused(a, b, -c),
            _ => unreachable!("portable code has no {op:?}"),
        }
    }

    fn fused(&self, a: Term<'a>, b: Term<'a>, c: Term<'a>) -> Term<'a> {
        if self.features.has_fma() {
            a.fma(b, c)
        } else if a.is_wide() {
            let sum = |lane| self.writer.call(in_software, [a, b, c].map(|term| term.lane(lane)));
            sum(0).splat().with_lane(1, sum(1))
        } else {
            let [a, b, c] = [a, b, c].map(convert::to_doubles);
            convert::to_singles([0, 1].map(|half| sum_to_odd(a[half] * b[half], c[half])))
        }
    }
}

extern "C" fn in_software(a: f64, b: f64, c: f64) -> f64 {
    a.mul_add(b, c)
}

/// `a + b` cut off toward zero, with a last bit of one if anything was lost. That rounds to a single as the exact sum
/// would (Boldo and Melquiond, 2008). The operands are products of singles, so nothing here overflows or underflows.
fn sum_to_odd<'a>(a: Term<'a>, b: Term<'a>) -> Term<'a> {
    let sum = a + b;
    let kept = sum - a;
    let error = (a - (sum - kept)) + (b - kept);
    // It is NaN if the sum is not finite, and then neither comparison holds.
    let direction = error * sum;
    let is_too_far = direction.less(0.0);
    let is_inexact = is_too_far | direction.compare_floats(FloatCC::GreaterThan, 0.0);
    ((sum.ints() + is_too_far) | (is_inexact >> 63)).floats()
}
