//! `scf.forall` and `scf.parallel`. Their trips may run in any order, and here run one after another.

use seamweld_graph::{Result, Value, ensure};

use super::{Importer, Item, block, ints, operand};
use crate::syntax::{DYNAMIC, MAX_DEPTH, Operation};

impl<'a> Importer<'a> {
    pub(super) fn parallel(&mut self, op: &'a Operation) -> Result<Vec<Item>> {
        let carried = if op.name == "scf.forall" { op.results.len() } else { 0 };
        let rank = block(op, 0)?.arguments.len().saturating_sub(carried);
        ensure!(rank <= MAX_DEPTH, "it has {rank} axes, and the limit is {MAX_DEPTH}");
        // The generic form of `scf.parallel` has only operands, and the short form of `scf.forall` only upper bounds.
        let is_listed = op.attribute("staticUpperBound").is_some();
        let (mut operands, mut axes) = (&op.operands[..], vec![Vec::new(); rank]);
        for (name, usual) in [("staticLowerBound", 0), ("staticUpperBound", 0), ("staticStep", 1)] {
            let list = ints(op, name)
                .unwrap_or_else(|_| vec![if is_listed { usual } else { DYNAMIC }; rank]);
            ensure!(list.len() == rank, "it has {rank} axes, and bounds for {}", list.len());
            for (axis, bound) in axes.iter_mut().zip(self.mixed(&list, &mut operands)?) {
                axis.push(self.index_value(&bound)?);
            }
        }
        self.nest(op, &axes, &[], self.items(operands)?)
    }

    fn nest(
        &mut self,
        op: &'a Operation,
        axes: &[Vec<Value>],
        counters: &[Item],
        items: Vec<Item>,
    ) -> Result<Vec<Item>> {
        let Some((own, inner)) = axes.split_first() else {
            return self.parallel_trip(op, counters, items);
        };
        self.counted(op, [own[0], own[1], own[2]], items, &|importer, counter, items| {
            let counters = [counters, &[Item::Tensor(counter)]].concat();
            importer.within(op, |importer| importer.nest(op, inner, &counters, items))
        })
    }

    fn parallel_trip(
        &mut self,
        op: &'a Operation,
        counters: &[Item],
        items: Vec<Item>,
    ) -> Result<Vec<Item>> {
        let body = block(op, 0)?;
        if op.name == "scf.forall" {
            self.run(body, [counters, &items].concat())?;
            return self.items(&body.arguments[counters.len()..]);
        }
        let parts = self.run(body, counters.to_vec())?;
        ensure!(
            parts.len() == items.len(),
            "it reduces {} values into {}",
            parts.len(),
            items.len()
        );
        let reduction = body.operations.last().unwrap_or(op);
        let mut totals = Vec::new();
        for (region, (total, part)) in items.into_iter().zip(parts).enumerate() {
            totals.extend(self.run(block(reduction, region)?, vec![total, part])?);
        }
        Ok(totals)
    }

    /// Gives each shared output its new contents.
    pub(super) fn insert_in_parallel(&mut self, op: &'a Operation) -> Result<()> {
        for insertion in op.regions.iter().flatten().flat_map(|block| &block.operations) {
            let results = self.within(insertion, |importer| importer.dispatch(insertion))?;
            self.items.extend([operand(insertion, 1)?].into_iter().zip(results));
        }
        Ok(())
    }
}
