//! Calls, which are inlined unless they are of a function that the Ascend adapter takes for granted.

use seamweld_graph::{Combiner, Result};

use super::{Importer, Item, missing, one, unsupported};
use crate::syntax::Operation;

impl<'a> Importer<'a> {
    pub(super) fn call(&mut self, op: &'a Operation) -> Result<Vec<Item>> {
        let name = op.word("callee").ok_or_else(|| missing("callee"))?;
        let callee = self.function.symbol(name).and_then(|callee| callee.regions.first());
        match callee.filter(|region| !region.is_empty()) {
            Some(region) => self.run_from(region, &region[0], self.items(&op.operands)?),
            None => self.builtin(op, name),
        }
    }

    /// The functions that the Ascend adapter declares and does not define.
    fn builtin(&mut self, op: &'a Operation, name: &str) -> Result<Vec<Item>> {
        if let Some(function) = name.strip_prefix("__hmf_") {
            let stem = ["Dh", "Db", "f"].iter().find_map(|suffix| function.strip_suffix(suffix));
            return one(self
                .values(&op.operands)
                .and_then(|values| self.function(stem.unwrap_or(function), &values)));
        }
        let own = name.strip_prefix("triton_").unwrap_or_default();
        let own = own.trim_end_matches(|last: char| last.is_ascii_digit() || last == '_');
        let (callee, fixed) = (self.function.symbol(name), |importer: &mut Self, position| {
            importer.argument(op, position).and_then(|value| importer.fixed(value))
        });
        let along = |importer: &mut Self, position| -> Result<_> {
            let (x, axis) = (importer.argument(op, 0)?, fixed(importer, position)?);
            Ok((x, axis.rem_euclid(importer.graph.rank(x).max(1) as i64) as usize))
        };
        match own {
            "print" => Ok(Vec::new()),
            "assert" => {
                let (condition, message) =
                    (self.argument(op, 0)?, callee.and_then(|own| own.word("msg")));
                self.assert(condition, message.unwrap_or("an assertion failed"))
                    .map(|()| Vec::new())
            }
            "gather" => {
                let ((x, axis), indices) = (along(self, 2)?, self.argument(op, 1)?);
                one(self.graph.take_along(x, axis, indices))
            }
            "flip" => one(along(self, 1).and_then(|(x, axis)| self.graph.flip(x, axis))),
            "sort" | "cumsum" | "cumprod" => {
                let ((x, axis), flag) = (along(self, 1)?, fixed(self, 2)? != 0);
                let combiner = if own == "cumsum" { Combiner::Sum } else { Combiner::Product };
                one(if own == "sort" {
                    self.sorted(x, axis, flag)
                } else {
                    self.running(x, combiner, axis, flag)
                })
            }
            "indirect_load" => self.indirect(op, own, &op.operands, &Item::List(Vec::new())),
            "indirect_store" if let [memref, offsets, value, mask @ ..] = &op.operands[..] => {
                self.indirect(op, own, &[&[*value, *offsets], mask].concat(), &self.item(*memref)?)
            }
            _ => unsupported(format_args!("a call of '{name}', which has no body,")),
        }
    }
}
