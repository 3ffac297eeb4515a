//! Long scatters that replace. Only the latest update of a place counts, so none needs to wait for another.
//!
//! A table has an entry for each place. One launch clears the entries that are used, the next raises each to the number
//! of its latest update, and the last applies the updates that find their own number there.

use seamweld_fuse::{Operation, TermId};
use seamweld_graph::Size;
use seamweld_kernel::block::Atomic;
use seamweld_kernel::ir::LaneOp;
use seamweld_kernel::{DType, Pointer, Scalar};

use super::scatter::Scatter;
use super::{THREADS, Work, first_point};
use crate::gpu::facts::{Facts, Threads};
use crate::gpu::space::Space;
use crate::tile::{Chunk, Tile};
use crate::{Recipe, Step};

const ENTRY: DType = DType::I32;
/// A table may have this many entries, and eight more for each update.
const SPARE_ENTRIES: i64 = 1 << 22;

struct Table<'s> {
    scatter: &'s Scatter<'s>,
    updates: Size,
    entries: Size,
}

/// One thread's update.
struct Update {
    number: Scalar,
    entry: Pointer,
    chunk: Chunk,
    exists: Scalar,
}

/// `None` if the scatter combines, or has far more places than updates.
pub(super) fn recipe(scatter: &Scatter, facts: &mut Facts) -> Option<Recipe> {
    let places = scatter.lookups.iter().map(|id| extent(scatter.work, *id)).product::<Size>();
    let [updates, entries] =
        [scatter.walked.count(), places].map(|count| count * scatter.picked.count());
    let guards = &mut facts.context.guards;
    let is_suitable = scatter.work.body.stores[0].combiner.is_none()
        && guards.at_most(&updates, &i64::from(i32::MAX).into())
        && guards.at_most(&entries, &(&updates * 8 + SPARE_ENTRIES));
    is_suitable.then(|| {
        let table = Table { scatter, updates, entries };
        let preparations =
            vec![(table.mark(false, facts), table.bytes()), (table.mark(true, facts), Size::ZERO)];
        Recipe { preparations, step: table.apply(facts) }
    })
}

fn extent<'w>(work: &Work<'w>, lookup: TermId) -> &'w Size {
    match &work.body.term(lookup).operation {
        Operation::Lookup { extent, .. } => extent,
        _ => unreachable!("addresses use only lookups"),
    }
}

impl<'s> Table<'s> {
    fn bytes(&self) -> Size {
        &self.entries * ENTRY.bytes() as i64
    }

    /// Starts a kernel with a thread for each point of `free` in each update.
    fn start(&self, free: &Space, slots: [&[usize]; 2], facts: &mut Facts) -> (Tile<'s>, Update) {
        let Scatter { work, lookups, picked, walked, .. } = self.scatter;
        let (points, threads) = (
            &self.updates * free.count(),
            Threads { count: THREADS, lanes: free.width, residents: 1 },
        );
        let mut tile = facts.start_with(
            work.body,
            &work.terms,
            threads,
            &[&points * free.width, self.bytes()],
            slots,
        );
        let point = first_point(&mut tile, THREADS);
        let (exists, last) = (tile.is_below(point, &points), tile.size(&(&points - 1)));
        let point = tile.builder.min(point, last);
        let (number, within) = tile.divide(point, &free.count());
        let (row, step) = tile.divide(number, &walked.count());
        picked.bind(&mut tile, row);
        walked.bind(&mut tile, step);
        let index = lookups.iter().fold(row, |index, lookup| {
            let (earlier, position) =
                (tile.times(index, extent(work, *lookup)), tile.scalar_lookup(*lookup));
            tile.builder.add(earlier, position)
        });
        let (table, chunk) = (tile.slot(self.scatter.slot()), free.bind(&mut tile, within));
        let entry = tile.advance(table, index, ENTRY.bytes() as i64);
        (tile, Update { number, entry, chunk, exists })
    }

    fn mark(&self, is_raising: bool, facts: &mut Facts) -> Step {
        let none = Space::new(Vec::new(), 1);
        let (mut tile, update) = self.start(&none, [&[], &[self.scatter.slot()]], facts);
        if is_raising {
            let (raise, number) = (
                Atomic { dtype: ENTRY, combine: Some(LaneOp::Max), is_ordered: false },
                tile.builder.splat(ENTRY, update.number),
            );
            tile.builder.atomic(raise, update.entry, number, None);
        } else {
            let zero = tile.zero(ENTRY);
            tile.builder.store(ENTRY, update.entry.into(), zero, None);
        }
        let summary = format!(
            "{} the table of a {}",
            if is_raising { "filling" } else { "clearing" },
            self.scatter.describe()
        );
        facts.finish(tile, self.updates.ceil_div(THREADS), summary)
    }

    fn apply(&self, facts: &mut Facts) -> Step {
        let free = &self.scatter.free;
        let (mut tile, update) = self.start(free, [&[self.scatter.slot()], &[]], facts);
        let (outputs, latest) =
            (tile.outputs(), tile.builder.load_scalar(ENTRY, update.entry.into()));
        let is_latest = tile.builder.equal(latest, update.number);
        let is_applied = tile.builder.and(is_latest, update.exists);
        tile.store_if(is_applied, &outputs, update.chunk);
        let tiles = (&self.updates * free.count()).ceil_div(THREADS);
        facts.finish(tile, tiles, format!("latest updates of a {}", self.scatter.describe()))
    }
}
