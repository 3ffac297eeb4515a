//! The loops of a product, down to the one that keeps a tile of sums in registers.
//!
//! A block of a panel stays in the L2 cache while all the rows go past it, and meanwhile the next block is
//! prefetched, a little in each step. Weights therefore stream from memory behind the arithmetic.

use seamweld_fuse::Store;
use seamweld_graph::Size;
use seamweld_kernel::{Address, Binary, Cache, Pointer, Scalar, Vector};

use super::form::Form;
use super::pack::{self, Matrix};
use crate::axes;
use crate::tile::{Output, Range, Span, Tile, working_type};

/// The bytes of a block of a panel. Two blocks and the rows share the L2 cache. It is a constant, because
/// it decides the order of the sums.
const BLOCK_BYTES: i64 = 192 << 10;

/// The rows of a tile, with bounds on their number.
pub(super) struct Rows {
    pub range: Range,
    pub fewest: Size,
    pub most: Size,
}

/// What becomes of the sums.
pub(super) enum Sink<'s> {
    /// These outputs are computed from them while they are in the L1 cache.
    Epilogue(&'s [Output]),
    /// They are kept here, panel after panel.
    Memory(Matrix),
}

/// A block of a panel, as the inner loop reads it.
struct Block {
    lines: Pointer,
    depth: Range,
    is_first: Scalar,
    /// Whether the next block follows this one in memory, and is not in the cache yet.
    is_streamed: bool,
}

/// One strip of rows, as tall as the tile of accumulators or one row less.
struct Strip {
    /// Counted from the first row of the tile.
    rows: Range,
    /// Where this strip starts to prefetch, and its bytes for each step of depth.
    prefetch: Option<(Pointer, Scalar)>,
}

/// Multiplies `rows` by `panels`, which are in `weights` or else packed here.
pub(super) fn multiply(
    tile: &mut Tile,
    form: &Form,
    rows: &Rows,
    panels: Range,
    weights: Option<Pointer>,
    sink: &Sink,
) {
    let dtype = working_type(form.dtype);
    let lhs = pack::rows(tile, form, rows);
    let blocks = form.panel_bytes().ceil_div(BLOCK_BYTES);
    let block_depth = form.depth_count.ceil_div(&blocks);
    // Sums that are finished in one block need room for one strip only.
    let is_one_strip = blocks.is(1) && matches!(sink, Sink::Epilogue(_));
    let sums_rows = if is_one_strip { form.height.into() } else { rows.most.clone() };
    let packed =
        weights.unwrap_or_else(|| tile.allocate(&(&block_depth * form.width()), form.dtype));
    let sums = match sink {
        Sink::Epilogue(_) => Matrix {
            pointer: tile.allocate(&(sums_rows * form.width()), dtype),
            row_step: form.width().into(),
        },
        Sink::Memory(Matrix { pointer, row_step }) => {
            Matrix { pointer: *pointer, row_step: row_step.clone() }
        }
    };
    let (zero, block_count, last_block) =
        (tile.builder.int(0), tile.size(&blocks), tile.size(&(&blocks - 1)));
    tile.count_up(panels.length, 1, |tile, panel| {
        let panel = tile.builder.add(panels.start, panel);
        let columns = pack::bind_panel(tile, form, panel);
        let is_kept = matches!(sink, Sink::Memory(_));
        let panel_sums = tile.advance(
            sums.pointer,
            if is_kept { panel } else { zero },
            form.width() * dtype.bytes() as i64,
        );
        tile.count_up(block_count, 1, |tile, number| {
            let depth = tile.part(number, &blocks, &form.depth_count);
            let mut lines = packed;
            if weights.is_some() {
                lines = tile.advance(lines, panel, form.panel_bytes());
                lines = tile.advance(lines, depth.start, form.line_bytes());
            } else {
                pack::panel(tile, form, columns, depth, &block_depth, lines);
            }
            let block = Block {
                lines,
                depth,
                is_first: tile.builder.equal(number, zero),
                is_streamed: weights.is_some(),
            };
            each_strip(tile, form, rows, &block, |tile, strip| {
                let first_row = if is_one_strip { zero } else { strip.rows.start };
                let sums = Matrix {
                    pointer: tile.advance(
                        panel_sums,
                        first_row,
                        &sums.row_step * dtype.bytes() as i64,
                    ),
                    ..sums
                };
                multiply_strip(tile, form, rows, &strip, &lhs, &block, &sums);
                if let Sink::Epilogue(outputs) = sink {
                    let is_last = tile.builder.equal(number, last_block);
                    let start = tile.builder.add(rows.range.start, strip.rows.start);
                    tile.when(is_last, |tile| {
                        epilogue(
                            tile,
                            form,
                            outputs,
                            Range { start, ..strip.rows },
                            columns,
                            sums.pointer,
                        )
                    });
                }
            });
        });
    });
}

/// Cuts the rows into the fewest strips, of nearly equal heights: a strip of one row would run at the
/// speed of the cache.
fn each_strip(
    tile: &mut Tile,
    form: &Form,
    rows: &Rows,
    block: &Block,
    body: impl FnOnce(&mut Tile, Strip),
) {
    let rounding = tile.builder.int(form.height - 1);
    let padded = tile.builder.add(rows.range.length, rounding);
    let (strips, _) = tile.divide(padded, &form.height.into());
    let (short, tall_strips) =
        (tile.builder.div(rows.range.length, strips), tile.builder.rem(rows.range.length, strips));
    let line_bytes = tile.builder.int(form.line_bytes() - 1);
    let padded = tile.builder.add(line_bytes, strips);
    let prefetch_step = tile.builder.div(padded, strips);
    let next_block = tile.advance(block.lines, block.depth.length, form.line_bytes());
    tile.count_up(strips, 1, |tile, number| {
        let builder = &mut tile.builder;
        let (is_tall, taller_before) =
            (builder.less(number, tall_strips), builder.min(number, tall_strips));
        let start = builder.mul(number, short);
        let rows =
            Range { start: builder.add(start, taller_before), length: builder.add(short, is_tall) };
        let strip_bytes = builder.mul(prefetch_step, block.depth.length);
        let prefetched = builder.mul(number, strip_bytes);
        let prefetch =
            block.is_streamed.then(|| (builder.advance(next_block, prefetched), prefetch_step));
        body(tile, Strip { rows, prefetch });
    });
}

/// Branches to the inner loop for the strip's height.
fn multiply_strip(
    tile: &mut Tile,
    form: &Form,
    rows: &Rows,
    strip: &Strip,
    lhs: &Matrix,
    block: &Block,
    sums: &Matrix,
) {
    let bytes = working_type(form.dtype).bytes() as i64;
    let pointer = tile.advance(lhs.pointer, block.depth.start, bytes);
    let lhs = Matrix {
        pointer: tile.advance(pointer, strip.rows.start, &lhs.row_step * bytes),
        row_step: lhs.row_step.clone(),
    };
    let heights = |rows: i64| {
        let strips = (rows + form.height - 1) / form.height;
        [rows / strips, (rows + strips - 1) / strips]
    };
    let is_possible = |height: &i64| match (rows.fewest.as_constant(), rows.most.as_constant()) {
        (Some(fewest), Some(most)) => (fewest..=most).flat_map(heights).any(|own| own == *height),
        _ => true,
    };
    for height in (1..=form.height).rev().filter(is_possible) {
        let constant = tile.builder.int(height);
        let is_this = tile.builder.equal(strip.rows.length, constant);
        tile.when(is_this, |tile| {
            multiply_in_registers(tile, form, height, strip, &lhs, block, sums)
        });
    }
}

fn multiply_in_registers(
    tile: &mut Tile,
    form: &Form,
    height: i64,
    strip: &Strip,
    lhs: &Matrix,
    block: &Block,
    sums: &Matrix,
) {
    let dtype = working_type(form.dtype);
    let (zero, start) = (tile.zero(dtype), tile.builder.int(0));
    let lhs_rows: Vec<_> =
        (0..height).map(|row| tile.offset_by(lhs.pointer, &(&lhs.row_step * row), dtype)).collect();
    let (step, mut totals) = tile.builder.begin_loop(
        start,
        block.depth.length,
        1,
        &vec![zero; (height * form.vectors) as usize],
    );
    let line = Address::from(tile.advance(block.lines, step, form.line_bytes()));
    let rhs: Vec<Vector> = (0..form.vectors)
        .map(|vector| tile.builder.load(form.dtype, line.plus(vector * form.lanes), None))
        .collect();
    if let Some((pointer, bytes)) = strip.prefetch {
        let distance = tile.builder.mul(step, bytes);
        let pointer = tile.builder.advance(pointer, distance);
        tile.builder.prefetch(pointer, 0, Cache::Second);
        if form.line_bytes() > 128 {
            tile.builder.prefetch(pointer, 64, Cache::Second);
        }
    }
    for (row, totals) in lhs_rows.iter().zip(totals.chunks_mut(rhs.len())) {
        let factor = tile.builder.load_splat(dtype, Address { index: Some(step), ..*row });
        totals.iter_mut().zip(&rhs).for_each(|(total, rhs)| {
            *total = tile.builder.multiply_add(dtype, factor, *rhs, *total)
        });
    }
    let totals = tile.builder.end_loop(&totals);

    let addresses: Vec<_> = (0..height)
        .map(|row| tile.offset_by(sums.pointer, &(&sums.row_step * row), dtype))
        .flat_map(|row| (0..form.vectors).map(move |vector| row.plus(vector * form.lanes)))
        .collect();
    let is_later = tile.builder.equal(block.is_first, start);
    for (condition, adds) in [(block.is_first, false), (is_later, true)] {
        tile.when(condition, |tile| {
            for (address, total) in addresses.iter().zip(&totals) {
                let earlier = adds.then(|| tile.builder.load(dtype, *address, None));
                let total = earlier.map_or(*total, |earlier| {
                    tile.builder.binary(Binary::Add, dtype, *total, earlier)
                });
                tile.builder.store(dtype, *address, total, None);
            }
        });
    }
}

fn epilogue(
    tile: &mut Tile,
    form: &Form,
    outputs: &[Output],
    rows: Range,
    columns: Range,
    sums: Pointer,
) {
    let body = tile.body;
    let mut affines =
        axes::affines_of(body, &axes::nest_terms(body, body.stores.iter().flat_map(Store::roots)));
    affines.extend(body.stores.iter().map(|store| &store.access.at));
    let row_axes = axes::merge(body, &form.rows, &affines);
    let place = pack::panel_place(tile, form, sums, columns, working_type(form.dtype));
    tile.set_home(form.term, place);
    let columns = Span {
        axes: std::slice::from_ref(&form.column),
        range: columns,
        most: form.width().into(),
    };
    tile.plane(
        outputs,
        &Span { axes: &row_axes, range: rows, most: form.height.into() },
        &columns,
        &[],
    );
}
