//! Conversions between types, with their rounding modes.

use seamweld_graph::{DType, Elementwise, Literal, Result, Value, ensure};

use super::{Importer, result_type, unsupported};
use crate::syntax::Operation;

pub(super) fn unsigned(dtype: DType) -> DType {
    match dtype {
        DType::I64 => DType::U64,
        DType::I32 => DType::U32,
        DType::I16 => DType::U16,
        DType::I8 => DType::U8,
        _ => dtype,
    }
}

/// The integers that have the width of `dtype`.
pub(super) fn bits_of(dtype: DType) -> DType {
    [DType::I8, DType::I16, DType::I32, DType::I64][dtype.bytes().ilog2() as usize]
}

impl Importer<'_> {
    /// The result of `name` if that is one of arith's casts.
    pub(super) fn arith_cast(
        &mut self,
        op: &Operation,
        name: &str,
        x: Value,
    ) -> Result<Option<Value>> {
        let (from_float, to_float) = match name {
            "bitcast" => return self.graph.bitcast(x, result_type(op)?.dtype()?).map(Some),
            "extf" | "truncf" => (true, true),
            "sitofp" | "uitofp" => (false, true),
            "fptosi" | "fptoui" => (true, false),
            "extsi" | "extui" | "trunci" | "index_cast" | "index_castui" | "casts" => {
                (false, false)
            }
            _ => return Ok(None),
        };
        let (from, to) = (self.graph.dtype(x), result_type(op)?.dtype()?);
        let fits = (from.is_float(), to.is_float()) == (from_float, to_float);
        ensure!(fits, "it cannot convert {from} to {to}");
        let modes = &["to_nearest_even", "downward", "upward", "toward_zero", "to_nearest_away"];
        let mode = match op.choice("roundingmode", modes) {
            Some("downward") => "floor",
            Some("upward") => "ceil",
            Some("to_nearest_away") => "round",
            Some("toward_zero") => "trunc",
            _ if to_float => "rint",
            _ => "trunc",
        };
        let is_unsigned = name.contains("ui");
        Some(match (from, to) {
            (DType::Bool, _) if !is_unsigned => {
                self.graph.build(-x.cast(DType::I8)).and_then(|x| self.graph.cast(x, to))
            }
            (_, DType::Bool) if !from_float => self.graph.build((x & 1).differs(0)),
            _ => self.convert(x, to, mode, is_unsigned),
        })
        .transpose()
    }

    /// `x` as `to`, as the attributes of an HFusion or HIVM cast ask.
    pub(super) fn vendor_cast(&mut self, op: &Operation, x: Value, to: DType) -> Result<Value> {
        let signs = op.word("unsigned_mode").or(op.word("hivm.unsigned_mode")).unwrap_or("si2si");
        let is_unsigned = op.word("cast") == Some("cast_unsigned");
        let from = self.graph.dtype(x);
        let mut x = self.unsigned_if(is_unsigned || signs.starts_with("ui"), x)?;
        let own = if is_unsigned || signs.ends_with("ui") { unsigned(to) } else { to };
        let mode = op.word("round_mode").unwrap_or("rint");
        if from.is_float() && own.is_integer() {
            x = self.round(mode, x)?;
        }
        if op.flag("enable_saturate") && own.is_integer() && own.bytes() < from.bytes() {
            let [high, low] = [seamweld_graph::Combiner::Min, seamweld_graph::Combiner::Max]
                .map(|extreme| extreme.identity(own).to_i64());
            let low = if self.graph.dtype(x).is_integer() && !self.graph.dtype(x).is_signed() {
                0
            } else {
                low
            };
            x = self.graph.build(x.minimum(high).maximum(low))?;
        }
        if from == to && from.is_float() {
            return self.round(mode, x);
        }
        let converted = self.convert(x, own, if own.is_float() { mode } else { "trunc" }, false)?;
        self.graph.bitcast(converted, to)
    }

    pub(super) fn convert(
        &mut self,
        x: Value,
        to: DType,
        mode: &str,
        is_unsigned: bool,
    ) -> Result<Value> {
        let x = self.unsigned_if(is_unsigned, x)?;
        let (from, own) = (self.graph.dtype(x), if is_unsigned { unsigned(to) } else { to });
        let converted = match (from.is_float(), to.is_float()) {
            // Through a wide integer, so that what does not fit wraps.
            (true, false) if to.bytes() < 4 && to != DType::Bool => {
                self.graph.build(x.cast(DType::I32).cast(own))?
            }
            (true, true) if mode != "rint" && to.bytes() < from.bytes() => {
                self.narrow(x, to, mode)?
            }
            (false, true) if mode != "rint" && to.bytes() <= from.bytes() && to != DType::F64 => {
                let exact = self.graph.cast(x, DType::F64)?;
                self.narrow(exact, to, mode)?
            }
            _ => self.graph.cast(x, own)?,
        };
        self.graph.bitcast(converted, to)
    }

    /// A float rounded to a whole number.
    pub(super) fn round(&mut self, mode: &str, x: Value) -> Result<Value> {
        self.graph.build(match mode {
            "rint" => x.round(),
            "floor" => x.floor(),
            "ceil" => x.ceil(),
            "trunc" | "truncwithoverflow" => x.trunc(),
            "round" => {
                let away = x.less(0).select(x.floor(), x.ceil());
                (x - x.trunc()).abs().less(0.5).select(x.trunc(), away)
            }
            _ => return unsupported(format_args!("the rounding mode '{mode}'")),
        })
    }

    /// A float in a narrower type. Its two neighbours there have consecutive bits, and `mode` picks one.
    fn narrow(&mut self, x: Value, to: DType, mode: &str) -> Result<Value> {
        let (from, integers) = (self.graph.dtype(x), bits_of(to));
        let nearest = self.graph.cast(x, to)?;
        let (bits, back) =
            (self.graph.bitcast(nearest, integers)?, self.graph.cast(nearest, from)?);
        let inner = self.graph.build(bits - x.abs().less(back.abs()).cast(integers))?;
        let is_inexact = self.graph.build(x.less(back) | back.less(x))?;
        let steps_out = match mode {
            "trunc" | "truncwithoverflow" => {
                self.graph.literal(Literal::from_i64(DType::Bool, 0))?.into()
            }
            "floor" => x.less(0),
            "ceil" => !x.less(0),
            "odd" => (inner & 1).equals(0),
            "round" => {
                let outer = self.graph.build(inner + 1)?;
                let [low, high] = [self.graph.bitcast(inner, to)?, self.graph.bitcast(outer, to)?];
                bits.differs(inner) | (high.cast(from) - x).abs().equals((x - low.cast(from)).abs())
            }
            _ => return unsupported(format_args!("the rounding mode '{mode}'")),
        };
        let chosen = self.graph.build(inner + (is_inexact & steps_out).cast(integers))?;
        self.graph.bitcast(chosen, to)
    }
}
