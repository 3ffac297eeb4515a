//! Cuts a product into tiles.

use seamweld_fuse::Body;
use seamweld_graph::{Guards, Size};
use seamweld_kernel::Scalar;

use super::form::Form;
use super::multiply::Rows;
use super::windows::Windows;
use crate::tile::{Tile, round_up};
use crate::{Context, axes};

/// Rows of a tile whose first operand is read in place. Enough that the weights stream in far slower
/// than memory can deliver them.
const MOST_ROWS: i64 = 256;
/// With fewer rows, fetching or packing a panel takes as long as multiplying by it.
pub(super) const FEWEST_ROWS: i64 = 24;

pub(super) struct Tiling {
    /// Into how many blocks the rows and the panels are cut.
    pub row_blocks: Size,
    pub panel_blocks: Size,
    /// The operand that is read from a patch, with the number of parts of its axis that is cut.
    pub windows: Option<(Windows, Size)>,
    counts_rows_first: bool,
}

/// The numbers of one tile.
pub(super) struct Position {
    pub batch: Scalar,
    pub row_block: Scalar,
    pub panel_block: Scalar,
}

impl Tiling {
    pub fn new(body: &Body, form: &Form, context: &mut Context) -> Self {
        let tuning = context.machine.tuning;
        let counts_rows_first = tuning.rows_first() == Some(true);
        let Some(windows) =
            tuning.product_tile.is_none().then(|| Windows::find(body, form, context)).flatten()
        else {
            let (row_blocks, panel_blocks) = blocks(body, form, context);
            return Self { row_blocks, panel_blocks, windows: None, counts_rows_first };
        };
        let (threads, outer) = (Size::from(context.machine.threads), axes::count(&windows.outer));
        let images = axes::count(&form.batch) * &outer;
        let beside = match windows.are_columns {
            true => body.count(&form.rows).ceil_div(MOST_ROWS),
            false => threads.ceil_div(&images * &windows.fewest_parts).minimum(form.panels()),
        };
        let parts = round_up(&windows.fewest_parts, threads.ceil_div(images * &beside))
            .minimum(&windows.most_parts);
        let own = outer * &parts;
        let (row_blocks, panel_blocks) =
            if windows.are_columns { (beside, own) } else { (own, beside) };
        Self { row_blocks, panel_blocks, windows: Some((windows, parts)), counts_rows_first }
    }

    pub fn position(&self, tile: &mut Tile) -> Position {
        let index = tile.builder.tile();
        if self.counts_rows_first {
            let (index, row_block) = tile.divide(index, &self.row_blocks);
            let (batch, panel_block) = tile.divide(index, &self.panel_blocks);
            Position { batch, row_block, panel_block }
        } else {
            let (index, panel_block) = tile.divide(index, &self.panel_blocks);
            let (batch, row_block) = tile.divide(index, &self.row_blocks);
            Position { batch, row_block, panel_block }
        }
    }

    /// Block `number` of `rows` that are no windows.
    pub fn rows(&self, tile: &mut Tile, number: Scalar, rows: &Size, guards: &mut Guards) -> Rows {
        let fewest = rows
            .floor_div(&self.row_blocks)
            .as_constant()
            .unwrap_or_else(|| fewest_rows(rows, guards));
        Rows {
            range: tile.part(number, &self.row_blocks, rows),
            fewest,
            most: rows.ceil_div(&self.row_blocks),
        }
    }
}

/// A bound below the rows of a tile, which spares the code for short strips. It is sought only where every
/// size is likely to meet it, as with the pixels of a batch of images.
fn fewest_rows(rows: &Size, guards: &mut Guards) -> i64 {
    let is_likely = rows.evaluate(&vec![1; guards.hints().len()]) >= FEWEST_ROWS;
    if is_likely && guards.at_most(&FEWEST_ROWS.into(), rows) { FEWEST_ROWS } else { 1 }
}

/// Into how many blocks the rows and the panels are cut.
fn blocks(body: &Body, form: &Form, context: &Context) -> (Size, Size) {
    let threads = Size::from(context.machine.threads);
    let (batches, rows, panels) = (axes::count(&form.batch), body.count(&form.rows), form.panels());
    let most_blocks = rows.floor_div(FEWEST_ROWS).maximum(1);
    if let (Some([height, width, _]), None) = (context.machine.tuning.product_tile, &form.scores) {
        let panel_blocks = panels.ceil_div((width / form.width()).max(1));
        return (rows.ceil_div(height).minimum(most_blocks), panel_blocks);
    }
    // Blocks are cut evenly, so they may be only half as high as this.
    let resized =
        |rows: Size| context.machine.tuning.candidate.resize(rows).maximum(2 * FEWEST_ROWS);
    if form.lhs_in_place.is_some() {
        // A tile of one panel costs nothing more, and the many tiles balance the threads.
        let for_threads = (&threads * 3).ceil_div(&batches * &panels).minimum(most_blocks);
        let row_blocks = rows.ceil_div(resized(MOST_ROWS.into()));
        return (if threads.is(1) { row_blocks } else { row_blocks.maximum(for_threads) }, panels);
    }
    // Each block of panels computes its rows again, so the panels are cut only for want of other tiles.
    let fitting_rows = Size::from(context.machine.l2_bytes / 2).floor_div(form.scratch_a_row());
    let row_blocks =
        rows.ceil_div(resized(fitting_rows.maximum(3 * FEWEST_ROWS).minimum(MOST_ROWS)));
    let panel_blocks = match form.scores {
        Some(_) => Size::ONE,
        None => threads.ceil_div(&batches * &row_blocks).minimum(panels),
    };
    let multiple = threads.ceil_div(&batches * &panel_blocks);
    let even = (row_blocks.ceil_div(&multiple) * multiple).minimum(most_blocks);
    (even.maximum(row_blocks), panel_blocks)
}
