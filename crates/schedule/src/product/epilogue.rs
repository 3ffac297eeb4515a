//! What a product's tile computes from its sums, while those are in a cache.

use std::slice;

use seamweld_fuse::{Affine, Body, typical};
use seamweld_kernel::Pointer;

use super::form::Form;
use super::pack;
use crate::axes::{self, Axis, TILE_ROW};
use crate::terms::stored_terms;
use crate::tile::{Output, Place, Range, Span, Tile};

/// The rows that are turned at a time, in the L1 cache.
const TURNED_ROWS: i64 = 64;

pub(super) fn row_axes(body: &Body, form: &Form) -> Vec<Axis> {
    let mut affines = axes::affines_of(body, &stored_terms(body));
    affines.extend(body.stores.iter().map(|store| &store.access.at));
    axes::merge(body, &form.rows, &affines)
}

/// Whether the results lie along the rows, so that the sums are better transposed than stored one by one.
pub(super) fn is_turned(body: &Body, form: &Form, symbol_count: usize) -> bool {
    let is_long = |axis: &Axis| typical(&axis.extent, symbol_count) >= form.lanes / 2;
    let is_contiguous = |row: &Axis| body.stores[0].access.at.step(row.variable).is(1);
    is_long(&form.column)
        && row_axes(body, form).last().is_some_and(|row| is_long(row) && is_contiguous(row))
}

/// Fetches what the epilogue of a strip will touch, while that strip is summed.
pub(super) fn prefetch(
    tile: &mut Tile,
    form: &Form,
    outputs: &[Output],
    [rows, columns]: [Range; 2],
) {
    /// A strip this shallow is over before memory answers.
    const SHALLOW: i64 = 96;
    /// No hardware prefetcher follows many rows this far apart.
    const DISTANT: i64 = 512;
    let (axes, symbol_count) = (row_axes(tile.body, form), tile.symbol_count);
    let is_distant = |row: &Axis| {
        typical(&outputs[0].place.access.at.step(row.variable), symbol_count) >= DISTANT
    };
    let is_for_next_panel =
        typical(&form.depth_count, symbol_count) <= SHALLOW && axes.last().is_some_and(is_distant);
    let ahead = tile.builder.int(if is_for_next_panel { form.width() } else { 0 });
    let columns = Range { start: tile.builder.add(columns.start, ahead), ..columns };
    tile.prefetch_plane(
        outputs,
        &axes,
        rows,
        (form.column.variable, columns),
        form.vectors as usize,
    );
}

/// The outputs of one strip.
pub(super) fn of_strip(
    tile: &mut Tile,
    form: &Form,
    outputs: &[Output],
    [rows, columns]: [Range; 2],
    sums: Pointer,
) {
    let row_axes = row_axes(tile.body, form);
    let place = pack::panel_place(tile, form, sums, columns, form.sums);
    tile.set_home(form.term, place);
    let rows = Span { axes: &row_axes, range: rows, most: form.height.into() };
    tile.plane(outputs, &rows, &column_span(form, columns), &[]);
}

/// The outputs of a whole panel, with the lanes along its rows.
pub(super) fn turned(
    tile: &mut Tile,
    form: &Form,
    outputs: &[Output],
    [rows, columns]: [Range; 2],
    sums: Pointer,
) {
    let (row_axes, bytes) = (row_axes(tile.body, form), form.sums.bytes() as i64);
    tile.each_run(&row_axes, rows, |tile, row, length| {
        let mut at = Affine::from(form.column.variable);
        at.add_step(row, form.width().into());
        let (within_tile, within_axis) =
            (tile.value_of(&TILE_ROW.into()), tile.value_of(&row.into()));
        let first_row = tile.builder.sub(within_tile, within_axis);
        let origin = tile.advance(sums, first_row, form.width() * bytes);
        let origin = tile.advance(origin, columns.start, -bytes);
        tile.set_home(form.term, Place::new(origin, at, form.sums));
        tile.count_up(length, TURNED_ROWS, |tile, start| {
            let (left, most) = (tile.builder.sub(length, start), tile.builder.int(TURNED_ROWS));
            let range = Range { start, length: tile.builder.min(left, most) };
            let rows =
                Span { axes: &row_axes[row_axes.len() - 1..], range, most: TURNED_ROWS.into() };
            tile.ragged_plane(outputs, &column_span(form, columns), &rows, &[], false);
        });
    });
}

fn column_span(form: &Form, range: Range) -> Span<'_> {
    Span { axes: slice::from_ref(&form.column), range, most: form.width().into() }
}
