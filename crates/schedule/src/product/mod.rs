//! The schedule of a contraction: matrix products, convolutions and attention.
//!
//! A tile is some rows by some panels of columns. The second operand is read in panels, packed once if it
//! is constant and by each tile otherwise. The first is read where it lies if it is a plain matrix, and
//! otherwise the tile's rows of it are computed into scratch memory. That is all there is to a convolution,
//! whose rows are windows, and to attention, whose rows are a softmax of another product.

mod form;
mod mask;
mod multiply;
mod pack;

use seamweld_fuse::{Body, Nest, Store};
use seamweld_graph::{Guards, Size};

use crate::axes::{self, NO_VARIABLE};
use crate::loops::{slots_read, slots_written};
use crate::tile::{Tile, needs_wide_lanes};
use crate::{Context, Recipe};
use form::Form;
use multiply::Sink;

/// Rows of a tile whose first operand is read in place. Enough that the weights stream in far slower
/// than memory can deliver them.
const MOST_ROWS: i64 = 256;
/// With fewer rows, fetching or packing a panel takes as long as multiplying by it.
const FEWEST_ROWS: i64 = 24;

pub(crate) fn schedule(body: &Body, context: &mut Context) -> Recipe {
    let Nest::Product(id) = body.nest else { unreachable!("the caller matched a product") };
    let (narrow, wide) =
        (context.machine.target.vector_bytes / 4, context.machine.target.vector_bytes / 8);
    let mut form = Form::new(
        body,
        id,
        if needs_wide_lanes(body, NO_VARIABLE) { wide } else { narrow } as i64,
        context,
    );
    if form.lanes == narrow as i64
        && form.lane_variables().into_iter().any(|along| needs_wide_lanes(body, along))
    {
        form = Form::new(body, id, wide as i64, context);
    }
    let lanes = form.lanes as usize;

    let packed_slot = body.fixed_slots.len();
    let has_weights = form.has_weights(body);
    let terms = body
        .reachable(body.stores.iter().flat_map(Store::roots).chain([form.lhs]), |own| {
            own != id || !has_weights
        });
    let mut reads = slots_read(body, &terms);
    let mut preparations = Vec::new();
    if has_weights {
        reads.push(packed_slot);
        preparations.push(pack::weights(body, &form, packed_slot, context));
    }

    let mut tile = Tile::new(body, context, lanes, reads, &slots_written(body));
    let outputs: Vec<_> = body.stores.iter().map(|store| tile.output(store)).collect();
    let (batches, rows) = (axes::count(&form.batch), body.count(&form.rows));
    let (row_blocks, panel_blocks) = blocks(body, &form, context);
    let index = tile.builder.tile();
    let (batch, row_block, panel_block) = if context.machine.tuning.rows_first() == Some(true) {
        let (index, row_block) = tile.divide(index, &row_blocks);
        let (batch, panel_block) = tile.divide(index, &panel_blocks);
        (batch, row_block, panel_block)
    } else {
        let (index, panel_block) = tile.divide(index, &panel_blocks);
        let (batch, row_block) = tile.divide(index, &row_blocks);
        (batch, row_block, panel_block)
    };
    tile.bind_flat(&form.batch, batch);
    // The next tile is likely the next head, whose operands are short pieces far apart.
    tile.lookahead =
        form.batch.last().filter(|_| form.scores.is_some()).map(|head| (head.variable, 1));
    let weights = has_weights.then(|| {
        let start = tile.slot(packed_slot);
        tile.advance(start, batch, form.panel_bytes() * form.panels())
    });
    let (row_range, panels) = (
        tile.part(row_block, &row_blocks, &rows),
        tile.part(panel_block, &panel_blocks, &form.panels()),
    );
    let fewest = rows
        .floor_div(&row_blocks)
        .as_constant()
        .unwrap_or_else(|| fewest_rows(&rows, &mut context.guards));
    let block = multiply::Rows { range: row_range, fewest, most: rows.ceil_div(&row_blocks) };
    multiply::multiply(&mut tile, &form, &block, panels, weights, &Sink::Epilogue(&outputs));

    let work = &batches * (rows + 4) * form.work_a_row();
    let summary = form.describe(body);
    Recipe {
        preparations,
        step: tile.finish(context, batches * row_blocks * panel_blocks, work, summary),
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
