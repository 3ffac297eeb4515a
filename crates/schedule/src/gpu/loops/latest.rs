//! Long scatters that replace. Only the latest update of a place counts, so none needs to wait for another.
//!
//! One launch clears the entries that are used, the next raises each to the number of its latest update, and the last
//! applies the updates that find their own number there.

use seamweld_graph::Size;
use seamweld_kernel::DType;
use seamweld_kernel::ir::LaneOp;

use super::table::Table;
use crate::gpu::facts::Facts;
use crate::gpu::space::Space;
use crate::{Recipe, Step};

const ENTRY: DType = DType::I32;
/// A table may have this many entries, and eight more for each update.
const SPARE_ENTRIES: i64 = 1 << 22;

/// `None` if the scatter has far more places than updates.
pub(super) fn recipe(table: &Table, facts: &mut Facts) -> Option<Recipe> {
    let guards = &mut facts.context.guards;
    let is_suitable = guards.at_most(&table.updates, &i64::from(i32::MAX).into())
        && guards.at_most(&table.places, &(&table.updates * 8 + SPARE_ENTRIES));
    is_suitable.then(|| {
        let bytes = &table.places * ENTRY.bytes() as i64;
        let preparations =
            vec![(mark(table, false, facts), bytes), (mark(table, true, facts), Size::ZERO)];
        Recipe { preparations, step: apply(table, facts) }
    })
}

fn mark(table: &Table, is_raising: bool, facts: &mut Facts) -> Step {
    let slot = table.scatter.slot();
    let mut visit = table.each_update(&Space::new(Vec::new(), 1), [&[], &[slot]], facts);
    let entry = visit.entry(slot, ENTRY, &Size::ONE);
    if !is_raising {
        visit.clear(ENTRY, entry);
        return table.finish(visit, "clearing the table of", facts);
    }
    let number = visit.tile.builder.splat(ENTRY, visit.update);
    visit.combine(LaneOp::Max, ENTRY, entry, number);
    table.finish(visit, "filling the table of", facts)
}

fn apply(table: &Table, facts: &mut Facts) -> Step {
    let slot = table.scatter.slot();
    let mut visit = table.each_update(&table.scatter.free, [&[slot], &[]], facts);
    let entry = visit.entry(slot, ENTRY, &Size::ONE);
    let tile = &mut visit.tile;
    let (outputs, latest) = (tile.outputs(), tile.builder.load_scalar(ENTRY, entry.into()));
    let is_latest = tile.builder.equal(latest, visit.update);
    let is_applied = tile.builder.and(is_latest, visit.exists);
    tile.store_if(is_applied, &outputs, visit.chunk);
    table.finish(visit, "latest updates of", facts)
}
