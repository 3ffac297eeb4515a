//! Changes of type and width, and moves between scalars and vectors.

use iced_x86::Register;
use seamweld_kernel::DType;
use seamweld_kernel::ir::{Conversion, Value};

use super::{Emitter, by_width};
use crate::assembler::{avx, resized, x86};
use crate::forms::*;

/// The immediate of `vcvtps2ph` that rounds to nearest even.
const TO_NEAREST: u8 = 0;

impl Emitter<'_> {
    pub(super) fn convert(&mut self, conversion: Conversion, value: Value) {
        use Conversion::*;
        let mut source = self.register(value);
        let form = match conversion {
            I64ToF32 | I64ToF64 if !self.evex => {
                return self.floats_serially(conversion == I64ToF64, source);
            }
            F64ToI64 if !self.evex => return self.truncate_serially(source),
            I64ToI32 => return self.narrow_into_result(source),
            F16ToF32 => {
                source = self.pack(DType::U16, source);
                CVTPH2PS
            }
            F32ToF16 => {
                source = self.pack(DType::F16, source);
                PMOVZXWD
            }
            F32ToBF16 => unreachable!("only a block has this conversion"),
            F32ToF64 => CVTPS2PD,
            F64ToF32 => CVTPD2PS,
            I32ToF32 => CVTDQ2PS,
            F32ToI32 => CVTTPS2DQ,
            I32ToF64 => CVTDQ2PD,
            F64ToI32 => CVTTPD2DQ,
            I64ToF32 => CVTQQ2PS,
            I64ToF64 => CVTQQ2PD,
            F64ToI64 => CVTTPD2QQ,
            I32ToI64 => PMOVSXDQ,
            U32ToI64 => PMOVZXDQ,
        };
        let result = self.result();
        avx!(self.assembler, form, result, source);
    }

    /// The lanes of `vector` as they lie in memory, at the bottom of the smallest register that holds them.
    pub(super) fn pack(&mut self, dtype: DType, vector: Register) -> Register {
        let size = dtype.bytes();
        if size >= 4 {
            return vector;
        }
        let packed = self.vector_temporary(size * self.kernel.lanes());
        if dtype == DType::F16 {
            avx!(self.assembler, CVTPS2PH, packed, vector, TO_NEAREST);
        } else if self.evex {
            avx!(self.assembler, if size == 1 { PMOVDB } else { PMOVDW }, packed, vector);
        } else {
            let low_bytes = if size == 1 { [0x0c08_0400; 2] } else { [0x0504_0100, 0x0d0c_0908] };
            let halves = resized(packed, vector.size());
            avx!(
                self.assembler,
                PSHUFB,
                halves,
                vector,
                self.assembler.words(|word| low_bytes[word % 2])
            );
            if vector.size() == 32 {
                let upper = self.vector_temporary(16);
                x86!(self.assembler, VEX_Vextractf128_xmmm128_ymm_imm8, upper, halves, 1);
                avx!(
                    self.assembler,
                    if size == 1 { UNPCKLPS } else { UNPCKLPD },
                    packed,
                    packed,
                    upper
                );
            }
        }
        packed
    }

    pub(super) fn splat(&mut self, scalar: Value) {
        let scalar = self.register(scalar);
        let result = self.result();
        self.spread(result, scalar, self.is_wide(self.current()));
    }

    /// Copies a general register into every lane.
    pub(super) fn spread(&mut self, vector: Register, scalar: Register, wide: bool) {
        let scalar = by_width(wide, scalar.full_register32(), scalar);
        if self.evex {
            return avx!(self.assembler, by_width(wide, SPREAD32, SPREAD64), vector, scalar);
        }
        let low = resized(vector, 16);
        avx!(self.assembler, by_width(wide, LOAD_LOW32, LOAD_LOW64), low, scalar);
        avx!(self.assembler, by_width(wide, PBROADCASTD, PBROADCASTQ), vector, low);
    }

    pub(super) fn first_lane(&mut self, dtype: DType, vector: Value) {
        let low = resized(self.register(vector), 16);
        let result = self.result();
        if dtype == DType::I64 {
            return avx!(self.assembler, STORE_LOW64, result, low);
        }
        avx!(self.assembler, STORE_LOW32, result.full_register32(), low);
        if dtype == DType::I32 {
            x86!(self.assembler, Movsxd_r64_rm32, result, result.full_register32());
        }
    }
}
