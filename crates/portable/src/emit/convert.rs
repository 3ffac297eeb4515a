//! Changes of type. A kernel with 64-bit lanes has four lanes, so one narrow piece stands for two wide ones.

use cranelift_codegen::ir::Opcode;
use cranelift_codegen::ir::types::{F32, F32X4, F64X2, I32X4, I64, I64X2};
use seamweld_kernel::ir::Conversion;
use smallvec::smallvec;

use super::{Pieces, each};
use crate::writer::Term;

/// `pieces` are integers with the bits of the operand.
pub(super) fn convert(conversion: Conversion, pieces: Pieces<'_>) -> Pieces<'_> {
    let halves = |low, high| smallvec![pieces[0].unary(low), pieces[0].unary(high)];
    match conversion {
        Conversion::F16ToF32 => each([pieces], |[bits]| from_half(bits)),
        Conversion::F32ToF16 => each([pieces], |[bits]| to_half(bits)),
        Conversion::F32ToF64 => to_doubles(pieces[0].floats()).into(),
        Conversion::F64ToF32 => smallvec![to_singles([pieces[0].floats(), pieces[1].floats()])],
        Conversion::I32ToF32 => each([pieces], |[ints]| ints.convert(Opcode::FcvtFromSint, F32X4)),
        Conversion::I64ToF64 => each([pieces], |[ints]| ints.convert(Opcode::FcvtFromSint, F64X2)),
        Conversion::I32ToF64 => Pieces::from(
            low_halves(pieces[0])
                .map(|half| half.unary(Opcode::SwidenLow).convert(Opcode::FcvtFromSint, F64X2)),
        ),
        Conversion::I64ToF32 => {
            let single =
                |lane: usize| pieces[lane / 2].lane(lane % 2).convert(Opcode::FcvtFromSint, F32);
            smallvec![(1..4).fold(single(0).splat(), |all, lane| all.with_lane(lane, single(lane)))]
        }
        Conversion::F32ToI32 => each([pieces], |[bits]| truncate_singles(bits.floats())),
        Conversion::F64ToI32 => {
            let whole = each([pieces], |[bits]| {
                let whole = bits.floats().unary(Opcode::Trunc);
                or_lowest(whole, (whole + 1.5 * 2_f64.powi(52)).ints(), 32)
            });
            smallvec![low_words(&whole)]
        }
        Conversion::F64ToI64 => each([pieces], |[bits]| {
            let whole = |lane| bits.floats().lane(lane).convert(Opcode::FcvtToSintSat, I64);
            or_lowest(bits.floats(), whole(0).splat().with_lane(1, whole(1)).read_as(I64X2), 64)
        }),
        Conversion::I32ToI64 => halves(Opcode::SwidenLow, Opcode::SwidenHigh),
        Conversion::U32ToI64 => halves(Opcode::UwidenLow, Opcode::UwidenHigh),
        Conversion::I64ToI32 => smallvec![low_words(&pieces)],
        Conversion::F32ToBF16 => unreachable!("only a block has it"),
    }
}

/// The low 32 bits of each lane of two pieces.
pub(super) fn low_words<'a>(wide: &[Term<'a>]) -> Term<'a> {
    wide[0].read_as(I32X4).shuffle(wide[1], |lane| 2 * lane)
}

/// Each half of `piece`, in the low half of a register.
fn low_halves(piece: Term<'_>) -> [Term<'_>; 2] {
    [piece, piece.shuffle(piece, |lane| 2 + lane % 2)]
}

pub(super) fn to_doubles(singles: Term<'_>) -> [Term<'_>; 2] {
    low_halves(singles).map(|half| half.unary(Opcode::FvpromoteLow))
}

pub(super) fn to_singles(doubles: [Term<'_>; 2]) -> Term<'_> {
    let [low, high] = doubles.map(|half| half.unary(Opcode::Fvdemote).read_as(I64X2));
    low.shuffle(high, |lane| 2 * lane).read_as(F32X4)
}

fn truncate_singles(floats: Term<'_>) -> Term<'_> {
    if cfg!(target_arch = "x86_64") {
        floats.convert(Opcode::X86Cvtt2dq, I32X4)
    } else {
        or_lowest(floats, floats.convert(Opcode::FcvtToSintSat, I32X4), 32)
    }
}

/// `ints` where `floats` fit `width` bits, and else the lowest integer, which the interpreter and x86 give.
fn or_lowest<'a>(floats: Term<'a>, ints: Term<'a>, width: i32) -> Term<'a> {
    floats.unary(Opcode::Fabs).less(2_f64.powi(width - 1)).select(ints, 1_i64 << (width - 1))
}

/// What turns the biased exponent of an `F16` into that of an `F32`.
const REBIAS: i64 = (127 - 15) << 23;
/// The smallest normal `F16`, as the bits of an `F32`.
const SMALLEST_NORMAL: i64 = REBIAS + (1 << 23);

/// The singles that the low halves of `bits` stand for.
pub(super) fn from_half(bits: Term<'_>) -> Term<'_> {
    let size = bits & 0x7fff;
    let normal = (size << 13) + REBIAS;
    // A denormal borrows the leading one of the smallest normal number, and gives it back.
    let denormal = (normal + (1 << 23)).floats() - SMALLEST_NORMAL;
    let finite = size.less(0x400).select(denormal, normal);
    size.less(0x7c00).select(finite, normal + REBIAS).ints() | ((bits ^ size) << 16)
}

/// The bits of the halves nearest to the singles in `bits`.
pub(super) fn to_half(bits: Term<'_>) -> Term<'_> {
    let size = bits & 0x7fff_ffff;
    let normal =
        ((size + (0xfff - REBIAS) + ((size >> 13) & 1)) >> 13).binary(Opcode::Smin, 0x7c00);
    // The last place of 0.5 is that of a denormal, so this sum rounds.
    let denormal = (size.floats() + 0.5).ints() - i64::from(0.5_f32.to_bits());
    let number = size.less(SMALLEST_NORMAL).select(denormal, normal);
    let quiet = ((size >> 13) & 0x3ff) | 0x7e00;
    size.less(0x7f80_0001).select(number, quiet) | ((bits ^ size) >> 16)
}
