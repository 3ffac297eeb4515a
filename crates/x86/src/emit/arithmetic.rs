//! Arithmetic on lanes.

use iced_x86::Code;
use seamweld_kernel::ir::{Instruction, LaneOp, Rounding, Value};
use seamweld_kernel::{DType, Literal};

use super::{Emitter, by_width};
use crate::assembler::{Operand, avx};
use crate::forms::*;

/// Predicates of `vcmpps`.
const UNORDERED: u8 = 3;
const ORDERED: u8 = 7;

impl Emitter<'_> {
    pub(super) fn lanewise(&mut self, op: LaneOp, dtype: DType, instruction: &Instruction) {
        let a = instruction.operand(0);
        if op.arity() == 1 {
            return self.unary(op, dtype, a);
        }
        let b = instruction.operand(1);
        match op {
            LaneOp::MulAdd | LaneOp::MulSub | LaneOp::NegMulAdd => {
                self.fused(op, a, b, instruction.operand(2))
            }
            LaneOp::DotBytes => self.accumulate(PDPBUSD, a, b, instruction.operand(2)),
            LaneOp::DotPairs => self.accumulate(DPBF16PS, a, b, instruction.operand(2)),
            LaneOp::DotWords => self.binary(PMADDWD, (a, b)),
            _ if dtype == DType::Bool && self.evex => self.mask_logic(op, a, b),
            LaneOp::Min | LaneOp::Max if dtype.is_float() => self.float_extreme(op, dtype, a, b),
            LaneOp::ShiftLeft | LaneOp::ShiftRight => self.shift(op, dtype, a, b),
            LaneOp::Div if dtype.is_integer() => self.divide_serially(a, b),
            LaneOp::MulHigh => self.multiply_high(a, b),
            LaneOp::MulHalves => self.binary(PMULUDQ, self.commuted(a, b)),
            LaneOp::Mul if dtype.is_integer() && self.is_wide(a) && !self.evex => {
                self.multiply_by_halves(a, b)
            }
            LaneOp::Scale if !self.evex => self.scale_in_two_steps(a, b),
            LaneOp::Min | LaneOp::Max if self.is_wide(a) && !self.evex => {
                self.extreme_by_blend(op, a, b)
            }
            LaneOp::Min | LaneOp::Max => self.binary(binary_form(op, dtype), self.commuted(a, b)),
            _ if op.commutes() => self.binary(binary_form(op, dtype), self.commuted(a, b)),
            _ => self.binary(binary_form(op, dtype), (a, b)),
        }
    }

    pub(super) fn binary(&mut self, form: Form, (a, b): (Value, Value)) {
        let (a, b) = (self.register(a), self.source(b));
        let result = self.result();
        avx!(self.assembler, form, result, a, b);
    }

    fn unary(&mut self, op: LaneOp, dtype: DType, a: Value) {
        let wide = dtype == DType::F64;
        let a = self.source(a);
        let result = self.result();
        let LaneOp::Round(rounding) = op else {
            return avx!(self.assembler, by_width(wide, SQRTPS, SQRTPD), result, a);
        };
        let mode: u8 = match rounding {
            Rounding::NearestEven => 0,
            Rounding::Down => 1,
            Rounding::Up => 2,
            Rounding::TowardZero => 3,
        };
        const NO_INEXACT_FLAG: u8 = 8;
        avx!(self.assembler, by_width(wide, ROUNDPS, ROUNDPD), result, a, mode | NO_INEXACT_FLAG);
    }

    fn mask_logic(&mut self, op: LaneOp, a: Value, b: Value) {
        let code = match op {
            LaneOp::And => Code::VEX_Kandw_kr_kr_kr,
            LaneOp::AndNot => Code::VEX_Kandnw_kr_kr_kr,
            LaneOp::Or => Code::VEX_Korw_kr_kr_kr,
            _ => Code::VEX_Kxorw_kr_kr_kr,
        };
        let (a, b) = (self.register(a), self.register(b));
        let result = self.result();
        self.assembler.encode(code, &[result, a, b].map(Operand::from));
    }

    /// An FMA overwrites one of its three operands; the digits of its name say which.
    fn fused(&mut self, op: LaneOp, a: Value, b: Value, c: Value) {
        let [form_132, form_213, form_231] = match (op, self.is_wide(a)) {
            (LaneOp::MulAdd, false) => [FMADD132PS, FMADD213PS, FMADD231PS],
            (LaneOp::MulAdd, true) => [FMADD132PD, FMADD213PD, FMADD231PD],
            (LaneOp::MulSub, false) => [FMSUB132PS, FMSUB213PS, FMSUB231PS],
            (LaneOp::MulSub, true) => [FMSUB132PD, FMSUB213PD, FMSUB231PD],
            (_, false) => [FNMADD132PS, FNMADD213PS, FNMADD231PS],
            (_, true) => [FNMADD132PD, FNMADD213PD, FNMADD231PD],
        };
        // Best is a spent register, above all the awaited one; then a value that has to be loaded anyway.
        let awaited = self.awaited();
        let merit = |value: Value| {
            let register = self.registers.places[value.index()].register;
            let is_spent = self.is_spent(value);
            (is_spent && register == awaited, is_spent, register.is_none())
        };
        let (a, b) = if merit(b) > merit(a) { (b, a) } else { (a, b) };
        let (form, overwritten, (second, third)) = if merit(c) >= merit(a) {
            (form_231, c, self.commuted(a, b))
        } else {
            let (second, third) = self.commuted(b, c);
            (if second == b { form_213 } else { form_132 }, a, (second, third))
        };
        let (second, third) = (self.register(second), self.source(third));
        let result = self.result_from(overwritten);
        avx!(self.assembler, form, result, second, third);
    }

    fn accumulate(&mut self, form: Form, a: Value, b: Value, sums: Value) {
        let (a, b) = (self.register(a), self.source(b));
        let result = self.result_from(sums);
        avx!(self.assembler, form, result, a, b);
    }

    /// `vmaxps` returns its second operand if either is NaN, so only the first needs a test.
    fn float_extreme(&mut self, op: LaneOp, dtype: DType, a: Value, b: Value) {
        let form = binary_form(op, dtype);
        if self.known_bits(a).is_some_and(|bits| !Literal { dtype, bits }.to_f64().is_nan()) {
            return self.binary(form, (a, b));
        }
        let compare = by_width(self.is_wide(a), CMPPS, CMPPD);
        let (first, second) = (self.register(a), self.source(b));
        if self.evex {
            let is_number = self.mask_temporary();
            avx!(self.assembler, compare, is_number, first, first, ORDERED);
            let result = self.result_from(a);
            avx!(self.assembler, form, result, first, second, Operand::Merging(is_number));
        } else {
            let is_nan = self.vector_temporary(first.size());
            avx!(self.assembler, compare, is_nan, first, first, UNORDERED);
            let result = self.result();
            avx!(self.assembler, form, result, first, second);
            avx!(self.assembler, ORPS, result, result, is_nan);
        }
    }

    fn extreme_by_blend(&mut self, op: LaneOp, a: Value, b: Value) {
        let (a, b) = (self.register(a), self.register(b));
        let is_greater = self.vector_temporary(a.size());
        avx!(self.assembler, PCMPGTQ, is_greater, a, b);
        let (otherwise, then) = if op == LaneOp::Min { (a, b) } else { (b, a) };
        let result = self.result();
        avx!(self.assembler, BLENDVPD, result, otherwise, then, is_greater);
    }

    fn shift(&mut self, op: LaneOp, dtype: DType, a: Value, count: Value) {
        let wide = self.is_wide(a);
        // AVX2 has no arithmetic shift of 64 bits: there we shift in zeros between two flips by the sign.
        let flips = op == LaneOp::ShiftRight && dtype == DType::I64 && !self.evex;
        let (by_constant, by_vector) = match op {
            LaneOp::ShiftLeft => by_width(wide, (PSLLD, PSLLVD), (PSLLQ, PSLLVQ)),
            _ if dtype.is_signed() && !flips => by_width(wide, (PSRAD, PSRAVD), (PSRAQ, PSRAVQ)),
            _ => by_width(wide, (PSRLD, PSRLVD), (PSRLQ, PSRLVQ)),
        };
        let a = self.register(a);
        let (form, count) = match self.known_bits(count) {
            Some(count) => (by_constant, Operand::Byte(count.min(255) as u8)),
            None => (by_vector, self.source(count)),
        };
        if !flips {
            let result = self.result();
            return avx!(self.assembler, form, result, a, count);
        }
        let [sign, flipped] = [(); 2].map(|()| self.vector_temporary(a.size()));
        self.zero(sign);
        avx!(self.assembler, PCMPGTQ, sign, sign, a);
        avx!(self.assembler, XORPS, flipped, a, sign);
        avx!(self.assembler, form, flipped, flipped, count);
        let result = self.result();
        avx!(self.assembler, XORPS, result, flipped, sign);
    }

    fn multiply_high(&mut self, a: Value, b: Value) {
        let is_uniform = self.known_bits(b).is_some();
        let (a, b) = (self.register(a), self.register(b));
        let [even, odd] = [(); 2].map(|()| self.vector_temporary(a.size()));
        avx!(self.assembler, PSRLQ, odd, a, 32);
        if !is_uniform {
            avx!(self.assembler, PSRLQ, even, b, 32);
        }
        avx!(self.assembler, PMULUDQ, odd, odd, if is_uniform { b } else { even });
        avx!(self.assembler, PMULUDQ, even, a, b);
        // The high halves of each block of four lanes, in the order 0, 2, 1, 3, and then in place.
        avx!(self.assembler, SHUFPS, even, even, odd, 0b11_01_11_01);
        let result = self.result();
        avx!(self.assembler, PERMILPS, result, even, 0b11_01_10_00);
    }

    fn multiply_by_halves(&mut self, a: Value, b: Value) {
        let (a, b) = (self.register(a), self.register(b));
        let [cross, other] = [(); 2].map(|()| self.vector_temporary(a.size()));
        for (product, high, low) in [(cross, a, b), (other, b, a)] {
            avx!(self.assembler, PSRLQ, product, high, 32);
            avx!(self.assembler, PMULUDQ, product, product, low);
        }
        avx!(self.assembler, PADDQ, cross, cross, other);
        avx!(self.assembler, PSLLQ, cross, cross, 32);
        let result = self.result();
        avx!(self.assembler, PMULUDQ, result, a, b);
        avx!(self.assembler, PADDQ, result, result, cross);
    }

    /// Multiplies by two normal powers of two, of which the last is a large constant on the side of
    /// `power`. The first product is exact, so there is one rounding and no denormal before it.
    fn scale_in_two_steps(&mut self, a: Value, power: Value) {
        let wide = self.is_wide(a);
        let (fraction_bits, bias, reach): (u8, u64, u64) =
            by_width(wide, (23, 127, 125), (52, 1023, 1000));
        let [up, down] = [bias + reach, bias - reach]
            .map(|field| self.assembler.lanes(wide, |_| field << fraction_bits));
        // Adding this float leaves the power, with the bias of both factors, in the lowest bits.
        let biaser = ((bias + u64::from(fraction_bits)) << fraction_bits)
            + (1 << (fraction_bits - 1))
            + 2 * bias;
        let biaser = self.assembler.lanes(wide, |_| biaser);

        let (a, power) = (self.source(a), self.register(power));
        let [first, last] = [(); 2].map(|()| self.vector_temporary(power.size()));
        self.copy(last, up.into());
        avx!(self.assembler, by_width(wide, BLENDVPS, BLENDVPD), last, last, down, power);
        avx!(self.assembler, by_width(wide, ADDPS, ADDPD), first, power, biaser);
        avx!(self.assembler, by_width(wide, PSLLD, PSLLQ), first, first, fraction_bits);
        avx!(self.assembler, by_width(wide, PSUBD, PSUBQ), first, first, last);
        avx!(self.assembler, by_width(wide, MULPS, MULPD), first, first, a);
        let result = self.result();
        avx!(self.assembler, by_width(wide, MULPS, MULPD), result, first, last);
    }
}

fn binary_form(op: LaneOp, dtype: DType) -> Form {
    let [narrow, wide] = match (op, dtype.is_float()) {
        (LaneOp::And, _) => [ANDPS; 2],
        (LaneOp::AndNot, _) => [ANDNPS; 2],
        (LaneOp::Or, _) => [ORPS; 2],
        (LaneOp::Xor, _) => [XORPS; 2],
        (LaneOp::Add, true) => [ADDPS, ADDPD],
        (LaneOp::Sub, true) => [SUBPS, SUBPD],
        (LaneOp::Mul, true) => [MULPS, MULPD],
        (LaneOp::Div, true) => [DIVPS, DIVPD],
        (LaneOp::Min, true) => [MINPS, MINPD],
        (LaneOp::Max, true) => [MAXPS, MAXPD],
        (LaneOp::Scale, true) => [SCALEFPS, SCALEFPD],
        (LaneOp::Add, false) => [PADDD, PADDQ],
        (LaneOp::Sub, false) => [PSUBD, PSUBQ],
        (LaneOp::Mul, false) => [PMULLD, PMULLQ],
        (LaneOp::Min, false) => [if dtype.is_signed() { PMINSD } else { PMINUD }, PMINSQ],
        (LaneOp::Max, false) => [if dtype.is_signed() { PMAXSD } else { PMAXUD }, PMAXSQ],
        _ => unreachable!("{op:?} of {dtype} is not one instruction"),
    };
    by_width(dtype.bytes() == 8, narrow, wide)
}
