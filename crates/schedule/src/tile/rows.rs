//! Rows with the lanes along them.
//!
//! Combining the lanes at the end of a pass takes longer than a short row's arithmetic, and the next pass
//! must wait for it. So a block of short rows goes through each pass together, and the processor overlaps
//! one row's wait with the next row's work.

use seamweld_fuse::{Affine, TermId, Variable};
use seamweld_graph::Size;
use seamweld_kernel::{Scalar, Vector};

use super::passes::Passes;
use super::{Chunk, Output, Place, Range, Tile, UNROLLED_TRIPS};
use crate::axes::{self, Axis, BLOCK_ROW};
use crate::terms::is_reduction;

/// The elements of a block, few enough that its operands and saved values stay in the L1 cache.
const BLOCK_ELEMENTS: i64 = 1024;
const MOST_BLOCK_ROWS: i64 = 16;
/// A row that is worth a second loop, as the chunks of a split reduction are.
const LONG_ROW: i64 = 4096;

/// Consecutive rows along one variable.
struct Block<'b> {
    plan: &'b Passes,
    inner: &'b [Axis],
    row: Variable,
    length: Scalar,
    /// The length of every block but the last.
    height: &'b Size,
}

impl Tile<'_> {
    /// Computes `outputs` for each row, with the lanes along the last of `inner`.
    pub fn rows(&mut self, outputs: &[Output], axes: &[Axis], rows: Range, inner: &[Axis]) {
        let none = [Axis::none()];
        let inner = if inner.is_empty() { &none } else { inner };
        let height = Size::from(BLOCK_ELEMENTS)
            .floor_div(axes::count(inner))
            .minimum(MOST_BLOCK_ROWS)
            .maximum(1);
        let plan =
            &self.plan_passes(outputs, inner, &height, inner.last().map(|axis| axis.variable));
        let height = &if plan.passes.iter().all(|pass| pass.running.is_empty()) {
            Size::ONE
        } else {
            height
        };
        self.each_run(axes, rows, |tile, row, length| {
            let (full, rounding) = (tile.size(height), tile.size(&(height - 1)));
            let padded = tile.builder.add(length, rounding);
            let blocks = tile.builder.div(padded, full);
            tile.count_up(blocks, 1, |tile, number| {
                let first = tile.builder.mul(number, full);
                let left = tile.builder.sub(length, first);
                let length = if height.is(1) { full } else { tile.builder.min(left, full) };
                tile.bind(row, first);
                tile.bind(axes::TILE_ROW, first);
                tile.run_block(&Block { plan, inner, row, length, height });
            });
        });
    }

    fn run_block(&mut self, block: &Block) {
        let Block { plan, height, .. } = *block;
        let mut at = plan.position();
        at.add_step(BLOCK_ROW, axes::count(block.inner));
        for (number, pass) in plan.passes.iter().enumerate() {
            let saved =
                pass.saved(self.body, |_, pointer, dtype| Place::new(pointer, at.clone(), dtype));
            // A row alone keeps its reductions in registers.
            if height.is(1) {
                for (id, total) in self.run_along(block, number, &saved) {
                    self.assume(id, total);
                }
            } else {
                let totals: Vec<_> =
                    pass.running.iter().map(|id| self.totals_place(*id, height)).collect();
                self.each_row_of_block(block, |tile| {
                    for ((_, total), place) in
                        tile.run_along(block, number, &saved).into_iter().zip(&totals)
                    {
                        let address = tile.address(place, axes::NO_VARIABLE);
                        tile.builder.store(place.dtype, address, total, None);
                    }
                });
                pass.running.iter().zip(totals).for_each(|(id, place)| self.set_home(*id, place));
            }
            saved.into_iter().for_each(|output| self.set_home(output.value, output.place));
        }
        self.each_row_of_block(block, |tile| {
            let single = tile.single();
            plan.results.iter().for_each(|output| tile.store(output, single));
        });
    }

    /// A whole vector for each row, because a masked store would not be forwarded to its load.
    fn totals_place(&mut self, id: TermId, height: &Size) -> Place {
        let (dtype, mut at) = (self.body.term(id).dtype.working(), Affine::default());
        at.add_step(BLOCK_ROW, self.lanes().into());
        Place::new(self.allocate(&(height * self.lanes()), dtype), at, dtype)
    }

    fn each_row_of_block(&mut self, block: &Block, body: impl FnOnce(&mut Self)) {
        self.each_row_of_run(block.row, block.length, |tile| {
            let (_, position) = *tile.scope.positions.last().expect("the row has just been bound");
            tile.bind(BLOCK_ROW, position);
            body(tile);
        });
    }

    /// Sweeps the whole of `axis` for `roots`. A long row that lies clear of all padding takes a loop without masks,
    /// which is several times as fast out of the caches.
    fn sweep_row(
        &mut self,
        roots: &[TermId],
        axis: &Axis,
        running: Vec<Vector>,
        body: &mut impl FnMut(&mut Self, Chunk, Vec<Vector>) -> Vec<Vector>,
    ) -> Vec<Vector> {
        let range = self.whole(&axis.extent);
        let reach = [(axis.variable, axis.extent.clone())];
        let is_long = axis.extent.as_constant() >= Some(LONG_ROW);
        let conditions = if is_long { self.usual_conditions(roots, &reach) } else { Vec::new() };
        let is_clear = self.hold_throughout(&conditions, &reach);
        self.split_by(&conditions, is_clear, running, |tile, running| {
            tile.sweep(axis.variable, range, false, running, body)
        })
    }

    /// Does pass `number` over the row that is bound, and returns its reductions.
    fn run_along(
        &mut self,
        block: &Block,
        number: usize,
        saved: &[Output],
    ) -> Vec<(TermId, Vector)> {
        let (body, single, passes) = (self.body, self.single(), &block.plan.passes);
        let (pass, (last, others)) =
            (&passes[number], block.inner.split_last().expect("a row has an axis"));
        let has_pauses = self.is_cold && passes.len() > 1;
        let streams = if has_pauses {
            axes::nest_terms(body, block.plan.first_roots(body))
        } else {
            Vec::new()
        };
        self.hoist(pass.roots(body), axes::variables(block.inner), single);
        let (running, is_short) =
            (self.identities(pass, self.unroll), last.extent.is_at_most(&self.lanes().into()));
        let most_trips = if is_short { UNROLLED_TRIPS } else { 0 };
        let running = self.walk(others, most_trips, running, &mut |tile, running| {
            tile.hoist(pass.roots(body), last.variable.into(), single);
            tile.sweep_row(&pass.roots(body), last, running, &mut |tile, chunk, running| {
                tile.prefetch_later_row(
                    &streams,
                    (block.row, block.height),
                    last,
                    chunk,
                    (number, passes.len()),
                );
                tile.visit(pass, saved, chunk, running, true)
            })
        });
        let totals = pass.running.iter().zip(running.chunks(self.unroll));
        let reductions = totals.filter(|(id, _)| is_reduction(body, **id));
        reductions.map(|(id, totals)| (*id, self.combine_lanes(*id, totals))).collect()
    }
}
