//! The schedule of a contraction: matrix products, convolutions and attention.
//!
//! A tile is some rows by some panels of columns. The second operand is read in panels, packed once if it
//! is constant and by each tile otherwise. The first is read where it lies if it is a plain matrix, and
//! otherwise the tile's rows of it are computed into scratch memory. That is all there is to attention,
//! whose rows are a softmax of another product. The windows of a convolution, on either side, are read from a
//! patch of its image.

mod epilogue;
mod form;
mod mask;
mod multiply;
mod pack;
mod patch;
mod sides;
mod tiling;
mod windows;

use seamweld_fuse::{Body, Nest, Store, TermId};

use crate::axes::{self, NO_VARIABLE};
use crate::loops::{slots_read, slots_written};
use crate::tile::{Tile, needs_wide_lanes};
use crate::{Context, Recipe};
use form::Form;
use multiply::{Factors, Panels, Sink};
use patch::Part;
use tiling::Tiling;

pub(crate) fn schedule(body: &Body, context: &mut Context) -> Recipe {
    let Nest::Product(id) = body.nest else { unreachable!("the caller matched a product") };
    let form = form(body, id, context);
    let packed_slot = form.has_weights(body).then_some(body.fixed_slots.len());
    let roots = body.stores.iter().flat_map(Store::roots).chain([form.lhs]);
    let mut reads =
        slots_read(body, &body.reachable(roots, |own| own != id || packed_slot.is_none()));
    reads.extend(packed_slot);
    let preparations =
        Vec::from_iter(packed_slot.map(|slot| pack::weights(body, &form, slot, context)));

    let mut tile = Tile::new(body, context, form.lanes as usize, reads, &slots_written(body));
    let tiling = Tiling::new(body, &form, context);
    write_tile(&mut tile, &form, &tiling, packed_slot, context);

    let batches = axes::count(&form.batch);
    let work = &batches * (body.count(&form.rows) + 4) * form.work_a_row();
    let summary = form.describe(body, tiling.windows.is_some());
    let tiles = batches * tiling.row_blocks * tiling.panel_blocks;
    Recipe { preparations, step: tile.finish(context, tiles, work, summary) }
}

/// The form with the most lanes that the types allow.
fn form(body: &Body, product: TermId, context: &mut Context) -> Form {
    let bytes = context.machine.target.vector_bytes as i64;
    let is_wide = |along| needs_wide_lanes(body, along);
    let narrow = (!is_wide(NO_VARIABLE)).then(|| Form::new(body, product, bytes / 4, context));
    let narrow = narrow.filter(|form| !form.lane_variables().into_iter().any(is_wide));
    narrow.unwrap_or_else(|| Form::new(body, product, bytes / 8, context))
}

fn write_tile(
    tile: &mut Tile,
    form: &Form,
    tiling: &Tiling,
    packed_slot: Option<usize>,
    context: &mut Context,
) {
    let body = tile.body;
    let outputs: Vec<_> = body.stores.iter().map(|store| tile.output(store)).collect();
    let position = tiling.position(tile);
    tile.bind_flat(&form.batch, position.batch);
    // The next tile is likely the next head, whose operands are short pieces far apart.
    tile.lookahead =
        form.batch.last().filter(|_| form.scores.is_some()).map(|head| (head.variable, 1));
    let staged = tiling.windows.as_ref().map(|(windows, parts)| {
        let number = if windows.are_columns { position.panel_block } else { position.row_block };
        let part = Part::new(tile, windows, number, parts);
        (part.stage(tile, form), part)
    });
    let side =
        |are_columns| staged.as_ref().filter(|(_, part)| part.windows.are_columns == are_columns);
    let (factors, rows) = match side(false) {
        Some((patch, part)) => {
            let rows = part.rows(tile);
            (Factors::Patch(patch, patch.offsets_of_rows(tile, part.windows, &rows)), rows)
        }
        None => {
            let rows =
                tiling.rows(tile, position.row_block, &body.count(&form.rows), &mut context.guards);
            (pack::rows(tile, form, &rows), rows)
        }
    };
    let panels = match (side(true), packed_slot) {
        (Some((patch, _)), _) => Panels::Patch(patch),
        (_, Some(slot)) => {
            let start = tile.slot(slot);
            Panels::Packed(tile.advance(start, position.batch, form.panel_bytes() * form.panels()))
        }
        _ => Panels::in_scratch(tile, form),
    };
    let range = match side(true) {
        Some((_, part)) => part.range(tile),
        None => tile.part(position.panel_block, &tiling.panel_blocks, &form.panels()),
    };
    multiply::multiply(tile, form, (&factors, &rows), (panels, range), &Sink::Epilogue(&outputs));
}
