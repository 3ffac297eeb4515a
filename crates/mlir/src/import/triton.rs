//! The TTIR of stock Triton.

use seamweld_graph::{Binary, DType, Elementwise, Result, Value};

use super::{
    Importer, Item, axes, axis, block, int, missing, one, operand, operands_from, result_type,
    unknown,
};
use crate::syntax::Operation;

impl<'a> Importer<'a> {
    pub(super) fn triton(&mut self, op: &'a Operation, name: &str) -> Result<Vec<Item>> {
        match name {
            "call" => self.call(op),
            "print" => Ok(Vec::new()),
            "assert" => self.control(op, name),
            "splat" | "unsplat" | "broadcast" | "expand_dims" | "reshape" | "trans" => {
                let mut item = self.item(operand(op, 0)?)?;
                match &mut item {
                    Item::Pointer(pointer) => {
                        pointer.offsets = self.moved(op, name, pointer.offsets)?
                    }
                    other => {
                        *other =
                            Item::Tensor(self.whole(other).and_then(|x| self.moved(op, name, x))?)
                    }
                }
                Ok(vec![item])
            }
            "reduce" | "scan" => self.combine(op, name),
            "split" => {
                let x = self.argument(op, 0)?;
                let last = self.graph.rank(x).saturating_sub(1);
                [0, 1]
                    .into_iter()
                    .map(|half| self.graph.at(x, last, half).map(Item::Tensor))
                    .collect()
            }
            "bitcast" if let Item::Pointer(pointer) = self.item(operand(op, 0)?)? => {
                Ok(vec![Item::Pointer(self.recast(pointer, result_type(op)?.dtype()?)?)])
            }
            "addptr" => Ok(vec![Item::Pointer(self.add_to_pointer(op)?)]),
            "make_tensor_ptr" | "make_tensor_descriptor" => {
                Ok(vec![Item::Window(self.window(op)?)])
            }
            "advance" => Ok(vec![Item::Window(self.advanced(op, operands_from(op, 1))?)]),
            "load" | "descriptor_load" => one(self.triton_load(op, name)),
            "store" | "descriptor_store" => self.triton_store(op, name).map(|()| Vec::new()),
            "atomic_rmw" | "atomic_cas" => one(self.triton_atomic(op, name)),
            _ => one(self.triton_value(op, name)),
        }
    }

    fn triton_value(&mut self, op: &'a Operation, name: &str) -> Result<Value> {
        let values = self
            .values(&op.operands)
            .or_else(|error| if name.contains("ptr") { unknown() } else { Err(error) })?;
        match (name, &values[..]) {
            ("get_program_id" | "get_num_programs", _) => {
                let names = ["x", "y", "z"];
                let axis = op
                    .choice("axis", &names)
                    .and_then(|own| names.iter().position(|name| *name == own));
                let (axis, effects) = (axis.ok_or_else(|| missing("axis"))?, self.effects()?);
                Ok(if name == "get_program_id" { effects.ids[axis] } else { effects.counts[axis] })
            }
            ("make_range", _) => {
                let (start, end) = (int(op, "start")?, int(op, "end")?);
                let positions = self.graph.iota(end.saturating_sub(start))?;
                self.graph.build(positions.cast(DType::I32) + start)
            }
            ("dot", &[a, b, sums]) => {
                let equation = if self.graph.rank(a) == 3 { "bmk,bkn->bmn" } else { "mk,kn->mn" };
                let allows_tf32 = op.choice("inputPrecision", &["tf32"]).is_some();
                let product =
                    self.product(equation, [a, b], self.graph.dtype(sums), allows_tf32)?;
                self.accumulate(&Item::Tensor(sums), product, Binary::Add)
            }
            ("bitcast", &[x]) => self.graph.bitcast(x, result_type(op)?.dtype()?),
            ("fp_to_fp", &[x]) => {
                let mode = if op.choice("rounding", &["rtz"]).is_some() { "trunc" } else { "rint" };
                self.convert(x, result_type(op)?.dtype()?, mode, false)
            }
            ("precise_sqrt" | "precise_divf", _) => {
                self.function(&name["precise_".len()..], &values)
            }
            ("mulhiui", &[a, b]) => Ok(self.product_halves(a, b, true)?[1]),
            ("clampf", &[x, low, high]) => {
                let keeps_nan = matches!(op.attribute("propagateNan"), Some(own) if own.word() == Some("all") || own.int() > Some(0));
                let [max, min] = if keeps_nan { ["max", "min"] } else { ["fmax", "fmin"] };
                self.function(max, &[x, low]).and_then(|raised| self.function(min, &[raised, high]))
            }
            ("join", &[a, _]) => self.graph.stack(&values, self.graph.rank(a)),
            ("cat", _) => self.graph.concat(&values, 0),
            ("gather", &[x, indices]) => {
                self.graph.take_along(x, axis(op, "axis", self.graph.rank(x))?, indices)
            }
            ("histogram", &[x, ref mask @ ..]) => {
                let [bins] = &self.declared_shape(op, &[])?[..] else {
                    return Err(missing("type"));
                };
                let bins = self.graph.positions(bins, 0, 2)?;
                let hits = bins.cast(self.graph.dtype(x)).equals(x);
                self.graph
                    .sum(mask.iter().fold(hits, |hits, mask| hits & *mask).cast(DType::I32), &[1])
            }
            ("extern_elementwise", _) => {
                let result = self.library_function(
                    op.word("symbol").ok_or_else(|| missing("symbol"))?,
                    &values,
                )?;
                self.graph.cast(result, result_type(op)?.dtype()?)
            }
            _ => unknown(),
        }
    }

    /// A function of libdevice, such as `__nv_fast_expf`.
    fn library_function(&mut self, symbol: &str, values: &[Value]) -> Result<Value> {
        let name =
            symbol.trim_start_matches("__nv_").trim_start_matches("fast_").trim_end_matches("_rn");
        let is_single = values.first().is_some_and(|x| self.graph.dtype(*x) == DType::F32);
        match name {
            "fdiv" | "fdividef" | "ddiv" => self.function("div", values),
            "fsqrt" | "frsqrt" | "frcp" | "dsqrt" | "drcp" => self.function(&name[1..], values),
            "powif" | "powi" => self.function("fpowi", values),
            "isnand" | "isinfd" | "isfinited" | "signbitd" => {
                self.function(&name[..name.len() - 1], values)
            }
            _ => {
                self.function(name.strip_suffix('f').filter(|_| is_single).unwrap_or(name), values)
            }
        }
    }

    fn moved(&mut self, op: &Operation, name: &str, x: Value) -> Result<Value> {
        let rank = self.graph.rank(x);
        match name {
            "unsplat" => self.graph.reshape(x, &[]),
            "expand_dims" => self.graph.unsqueeze(x, &[axis(op, "axis", rank + 1)?]),
            "trans" if op.attribute("order").is_none() => self.graph.transpose(x, 0, 1),
            "trans" => self.graph.permute(x, &axes(op, "order", rank)?),
            "reshape" => {
                self.declared_shape(op, &[]).and_then(|shape| self.graph.reshape(x, &shape))
            }
            _ => self.declared_shape(op, &[]).and_then(|shape| self.graph.broadcast(x, &shape)),
        }
    }

    fn combine(&mut self, op: &'a Operation, name: &str) -> Result<Vec<Item>> {
        let (first, body) = (self.argument(op, 0)?, block(op, 0)?);
        let (axis, values) =
            (axis(op, "axis", self.graph.rank(first))?, self.values(&op.operands)?);
        let flipped = |importer: &mut Self, values: Vec<Value>| match op.flag("reverse") {
            true => values.into_iter().map(|x| importer.graph.flip(x, axis)).collect(),
            false => Ok(values),
        };
        let results = match name {
            "reduce" => self.reduce_region(body, values, axis)?,
            _ => flipped(self, values)
                .and_then(|values| self.scan_region(body, values, axis))
                .and_then(|values| flipped(self, values))?,
        };
        Ok(results.into_iter().map(Item::Tensor).collect())
    }
}
