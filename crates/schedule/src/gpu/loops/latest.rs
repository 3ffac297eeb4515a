//! Long scatters that replace. Only the latest update of a place counts, so none needs to wait for another.
//!
//! One launch clears the entries that are used, the next raises each to the number of its latest update, and the last
//! applies the updates that find their own number there.

use seamweld_graph::Size;
use seamweld_kernel::{Combiner, DType};

use super::table::Table;
use super::tally::Tally;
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
        let preparations = vec![(clear(table, facts), bytes), (raise(table, facts), Size::ZERO)];
        Recipe { preparations, step: apply(table, facts) }
    })
}

fn clear(table: &Table, facts: &mut Facts) -> Step {
    let slot = table.scatter.slot();
    let mut visit = table.each_update(&Space::new(Vec::new(), 1), [&[], &[slot]], facts);
    visit.clear(slot, ENTRY, &Size::ONE);
    table.finish(visit, "clearing the table of", facts)
}

fn raise(table: &Table, facts: &mut Facts) -> Step {
    let slot = table.scatter.slot();
    let tally = Tally {
        table,
        free: &Space::new(Vec::new(), 1),
        slots: [&[], &[slot]],
        combiner: Combiner::Max,
        dtype: ENTRY,
        value: &|tile, spot| tile.builder.splat(ENTRY, spot.update),
        entry: &|tile, spot| spot.entry(tile, slot, ENTRY, &Size::ONE),
    };
    tally.step("filling the table of", facts)
}

fn apply(table: &Table, facts: &mut Facts) -> Step {
    let slot = table.scatter.slot();
    let mut visit = table.each_update(&table.scatter.free, [&[slot], &[]], facts);
    let (tile, spot) = (&mut visit.tile, visit.spot);
    let entry = spot.entry(tile, slot, ENTRY, &Size::ONE);
    let (outputs, latest) = (tile.outputs(), tile.builder.load_scalar(ENTRY, entry.into()));
    let is_latest = tile.builder.equal(latest, spot.update);
    let is_applied = tile.builder.and(is_latest, spot.exists);
    tile.store_if(is_applied, &outputs, spot.chunk);
    table.finish(visit, "latest updates of", facts)
}
