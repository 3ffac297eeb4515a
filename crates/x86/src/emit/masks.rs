//! Making masks and choosing by them.

use iced_x86::Register::{self, EAX, EDX, RAX, RDX};
use seamweld_kernel::ir::Value;
use seamweld_kernel::{Comparison, DType};

use super::{Emitter, by_width};
use crate::assembler::{Operand, avx, resized, x86};
use crate::forms::*;

impl Emitter<'_> {
    pub(super) fn first_lanes(&mut self, count: Value) {
        // rax becomes the count up to the number of lanes; rdx all ones, or zero for a negative count.
        self.fetch(RDX, count);
        self.assembler.load_int(RAX, self.kernel.lanes() as i64);
        x86!(self.assembler, Cmp_r64_rm64, RDX, RAX);
        x86!(self.assembler, Cmovl_r64_rm64, RAX, RDX);
        x86!(self.assembler, Not_rm64, RDX);
        x86!(self.assembler, Sar_rm64_imm8, RDX, 63);
        let result = self.result();
        if self.evex {
            x86!(self.assembler, VEX_Bzhi_r32_rm32_r32, EDX, EDX, EAX);
            x86!(self.assembler, VEX_Kmovw_kr_r32, result, EDX);
        } else {
            x86!(self.assembler, And_r64_rm64, RAX, RDX);
            self.spread(result, RAX, false);
            let lanes = self.assembler.words(|word| word as u32 >> u32::from(self.has_wide_masks));
            avx!(self.assembler, PCMPGTD, result, result, lanes);
        }
    }

    pub(super) fn compare(&mut self, comparison: Comparison, dtype: DType, a: Value, b: Value) {
        let wide = self.is_wide(a);
        let predicate: u8 = match comparison {
            Comparison::Equal => 0,
            Comparison::Less => 1,
            Comparison::LessOrEqual => 2,
            Comparison::NotEqual => 4,
        };
        // For integers AVX2 has only "equal" and "greater".
        let by_predicate = self.evex || dtype.is_float();
        let (a, b) = if !by_predicate && comparison == Comparison::Less { (b, a) } else { (a, b) };
        let (a, b) = (self.register(a), self.source(b));
        let must_narrow = wide && !self.evex && !self.has_wide_masks;
        let mask = if must_narrow { self.vector_temporary(a.size()) } else { self.result() };
        if by_predicate {
            let form = if dtype.is_float() {
                by_width(wide, CMPPS, CMPPD)
            } else {
                by_width(wide, PCMPD, PCMPQ)
            };
            avx!(self.assembler, form, mask, a, b, predicate);
        } else {
            let form = match comparison {
                Comparison::Equal | Comparison::NotEqual => by_width(wide, PCMPEQD, PCMPEQQ),
                Comparison::Less | Comparison::LessOrEqual => by_width(wide, PCMPGTD, PCMPGTQ),
            };
            avx!(self.assembler, form, mask, a, b);
            if matches!(comparison, Comparison::NotEqual | Comparison::LessOrEqual) {
                avx!(self.assembler, XORPS, mask, mask, self.assembler.words(|_| u32::MAX));
            }
        }
        if must_narrow {
            self.narrow_into_result(mask);
        }
    }

    pub(super) fn select(&mut self, mask: Value, a: Value, b: Value) {
        let wide = self.is_wide(a);
        if self.analysis.facts[mask.index()].folded {
            let is_least = self.kernel[mask].operand(0) == a;
            let [narrow_form, wide_form] = if is_least { [MINPS, MINPD] } else { [MAXPS, MAXPD] };
            return self.binary(by_width(wide, narrow_form, wide_form), (a, b));
        }
        let mask = self.mask_for(mask, wide);
        if self.known_bits(b) == Some(0) {
            let a = self.source(a);
            let result = self.result();
            if self.evex {
                avx!(
                    self.assembler,
                    by_width(wide, LOADPS, LOADPD),
                    result,
                    a,
                    Operand::Zeroing(mask)
                );
            } else {
                avx!(self.assembler, ANDPS, result, mask, a);
            }
            return;
        }
        let (b, a) = (self.register(b), self.source(a));
        let result = self.result();
        if self.evex {
            avx!(
                self.assembler,
                by_width(wide, BLENDMPS, BLENDMPD),
                result,
                b,
                a,
                Operand::Merging(mask)
            );
        } else {
            avx!(self.assembler, BLENDVPS, result, b, a, mask);
        }
    }

    /// `mask` in a register, in the shape that instructions on 32- or 64-bit lanes want.
    pub(super) fn mask_for(&mut self, mask: Value, wide: bool) -> Register {
        if self.evex || !wide || self.has_wide_masks {
            return self.register(mask);
        }
        let narrow = self.source(mask);
        let widened = self.vector_temporary(self.vector_bytes(true));
        avx!(self.assembler, PMOVSXDQ, widened, narrow);
        widened
    }

    /// The result is the low half of each 64-bit lane of `wide`.
    pub(super) fn narrow_into_result(&mut self, wide: Register) {
        if self.evex {
            let result = self.result();
            return avx!(self.assembler, PMOVQD, result, wide);
        }
        let upper = self.vector_temporary(16);
        x86!(self.assembler, VEX_Vextractf128_xmmm128_ymm_imm8, upper, wide, 1);
        let result = self.result();
        avx!(self.assembler, SHUFPS, result, resized(wide, 16), upper, 0b10_00_10_00);
    }
}
