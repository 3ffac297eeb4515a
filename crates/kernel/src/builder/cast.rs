//! Casts between all types, from the few conversions of the IR. Each rounds only once.

use super::elementwise::wrap;
use super::lanes::lane_type;
use super::{Builder, Term, Vector};
use crate::DType::{self, *};
use crate::ir::Conversion::*;
use crate::semantics::power_of_two;

impl Builder {
    /// Each lane as `to`. A cast to `F16` or `BF16` rounds, even from the same type.
    pub fn cast(&mut self, from: DType, to: DType, vector: Vector) -> Vector {
        self.formula(from, vector, |x| match (from, to) {
            (Bool, Bool) => x,
            (Bool, _) => x.select(x.read_as(lane_type(to)).like(1.0), 0),
            (_, Bool) => x.differs(0),
            (_, F16 | BF16) => half_from_bits(to, half_bits(to, sticky_single(x))),
            (_, F32 | F64) => to_float(x, to),
            _ if from.is_float() => wrap(to, truncate(x, lane_type(to))),
            _ if holds_every(to, from) => resize(x, to),
            _ => wrap(to, resize(x, to)),
        })
    }

    /// The bytes that each lane would have in memory, read as `to`, which has the same size.
    pub fn bitcast(&mut self, from: DType, to: DType, vector: Vector) -> Vector {
        assert_eq!(from.bytes(), to.bytes(), "a bitcast keeps the size");
        match (from, to) {
            _ if from == to => vector,
            (Bool, _) | (_, Bool) => self.cast(from, to, vector),
            (F16 | BF16, _) => {
                let bits = self.formula(from, vector, |x| half_bits(from, x));
                self.bitcast(U16, to, bits)
            }
            (_, F16 | BF16) => {
                let bits = self.cast(from, U16, vector);
                self.formula(U32, bits, |bits| half_from_bits(to, bits))
            }
            _ => self.wrap(to, vector),
        }
    }
}

/// Whether every integer of type `from` is one of type `to`.
fn holds_every(to: DType, from: DType) -> bool {
    to == from || to.bytes() > from.bytes() && (to.is_signed() || !from.is_signed())
}

/// An integer in the lanes of the integer type `to`.
fn resize(x: Term<'_>, to: DType) -> Term<'_> {
    match (x.dtype, to) {
        (I32, I64 | U64) => x.convert(I32ToI64, to),
        (U32, I64 | U64) => x.convert(U32ToI64, to),
        (I64 | U64, I64 | U64) | (I32 | U32, _) => x,
        _ => x.convert(I64ToI32, I32),
    }
}

fn to_float(x: Term<'_>, to: DType) -> Term<'_> {
    match (x.dtype, to) {
        (F32, F64) => x.convert(F32ToF64, to),
        (F64, F32) => x.convert(F64ToF32, to),
        (I32, F32) => x.convert(I32ToF32, to),
        (I32, F64) => x.convert(I32ToF64, to),
        (I64, F32) => x.convert(I64ToF32, to),
        (I64, F64) => x.convert(I64ToF64, to),
        (U32, _) => {
            to_float((x >> 16).signed(), to).mul_add(65536.0, to_float((x & 0xffff).signed(), to))
        }
        (U64, _) => {
            // Halving keeps the lost bit as a sticky one, so that the rounding is unchanged.
            let is_large = x.signed().less(0);
            let float = to_float(x.except(is_large, (x >> 1) | (x & 1)).signed(), to);
            float.except(is_large, float + float)
        }
        _ => x,
    }
}

fn truncate(x: Term<'_>, to: DType) -> Term<'_> {
    match (x.dtype, to) {
        (F32, I32) => x.convert(F32ToI32, to),
        (F64, I32) => x.convert(F64ToI32, to),
        (_, I64) => to_float(x, F64).convert(F64ToI64, to),
        _ => {
            let half_range = power_of_two(8 * to.bytes() as i64 - 1);
            let is_small = x.less(half_range);
            let low = truncate(is_small.select(x, x - half_range), x.read_as(to).signed().dtype);
            is_small.select(low, low ^ low.sign_bit())
        }
    }
}

/// `x` as an `F32` that rounds to a narrower float as `x` itself would: whatever is cut off leaves a
/// one in the last place kept.
fn sticky_single(x: Term<'_>) -> Term<'_> {
    match x.dtype {
        F32 => x,
        F64 => {
            let nearest = to_float(x, F32);
            let (size, nearest_size) = (x.abs(), to_float(nearest, F64).abs());
            let bits = nearest.signed();
            let truncated = bits.except(size.less(nearest_size), bits - 1);
            truncated.except(size.differs(nearest_size), truncated | 1).float()
        }
        _ => {
            let (precision, excess): (i64, i64) = x.by_width((24, 0xff), (53, 0x7ff));
            let size = if x.dtype.is_signed() { x.abs() } else { x };
            let sticky = (x | ((x & excess) + excess)) & !excess;
            let exact = (size.unsigned() >> precision).equal(0).select(x, sticky);
            sticky_single(to_float(exact, x.float().dtype))
        }
    }
}

/// The bits of the `F16` or `BF16` nearest to an `F32`.
fn half_bits(dtype: DType, x: Term<'_>) -> Term<'_> {
    if dtype == F16 {
        return x.convert(F32ToF16, U32);
    }
    if x.build(|builder| builder.block.is_some()) {
        return x.convert(F32ToBF16, U32);
    }
    let bits = x.unsigned();
    let rounded = bits + 0x7fff + ((bits >> 16) & 1);
    rounded.except(x.differs(x), bits | 0x40_0000) >> 16
}

fn half_from_bits(dtype: DType, bits: Term<'_>) -> Term<'_> {
    if dtype == F16 { bits.convert(F16ToF32, F32) } else { (bits << 16).float() }
}
