//! The loops of a product, down to the one that keeps a tile of sums in registers.
//!
//! A block of a panel stays in the L2 cache while all the rows go past it, and meanwhile the next block is
//! prefetched, a little in each step. Weights therefore stream from memory behind the arithmetic.

use seamweld_graph::Size;
use seamweld_kernel::{Address, Binary, Builder, Cache, DType, Pointer, Scalar, Vector};

use super::epilogue;
use super::form::Form;
use super::mask::{self, Summary};
use super::pack::{self, Ahead, Matrix};
use super::patch::{Offsets, Patch};
use crate::axes;
use crate::tile::{CACHE_LINE, Output, Range, Tile};

/// The bytes of a block of a panel. Two blocks and the rows share the L2 cache. It is a constant, because
/// it decides the order of the sums.
const BLOCK_BYTES: i64 = 128 << 10;

/// The rows of a tile, with bounds on their number.
pub(super) struct Rows {
    pub range: Range,
    pub fewest: i64,
    pub most: Size,
}

/// What becomes of the sums.
pub(super) enum Sink<'s> {
    /// These outputs are computed from them while they are in the L1 cache.
    Epilogue(&'s [Output]),
    /// They are kept here, panel after panel, with zeros for the panels that are masked.
    Scores(Matrix, Option<&'s Summary>),
}

/// The first operand of a tile.
pub(super) enum Factors<'p> {
    /// With the depth from which on its rows are all zero, if that is known.
    Matrix(Matrix, Option<Scalar>),
    /// With the offset of each row.
    Patch(&'p Patch, Offsets),
}

/// The second operand of a tile.
#[derive(Clone, Copy)]
pub(super) enum Panels<'p> {
    /// All the panels, packed once.
    Packed(Pointer),
    /// Room for one block, which the tile packs.
    Scratch(Pointer),
    Patch(&'p Patch),
}

impl Panels<'_> {
    pub fn in_scratch(tile: &mut Tile, form: &Form) -> Self {
        let lines = form.depth_count.ceil_div(blocks(form)) + form.lanes;
        Self::Scratch(tile.allocate(&(lines * form.width()), form.dtype))
    }
}

fn blocks(form: &Form) -> Size {
    form.panel_bytes().ceil_div(BLOCK_BYTES)
}

/// A block of a panel, as the inner loop reads it.
struct Block {
    lines: Pointer,
    dtype: DType,
    /// Where each line is, unless they follow one another.
    offsets: Option<Offsets>,
    depth: Range,
    is_first: Scalar,
    /// What a later block will read, and is not in the cache yet.
    ahead: Option<Ahead>,
}

/// One strip of rows, as tall as the tile of accumulators or one row less.
struct Strip {
    /// Counted from the first row of the tile.
    rows: Range,
    /// Where this strip starts to prefetch, and its bytes for each step of depth.
    prefetch: Option<(Pointer, Scalar)>,
}

/// What all the panels of a tile share.
struct Job<'j> {
    form: &'j Form,
    rows: &'j Rows,
    sink: &'j Sink<'j>,
    factors: &'j Factors<'j>,
    panels: Panels<'j>,
    blocks: Size,
    /// Sums that are finished in one block need room for one strip only.
    is_one_strip: bool,
}

/// Multiplies `rows` of `factors` by a `range` of `panels`.
pub(super) fn multiply(
    tile: &mut Tile,
    form: &Form,
    (factors, rows): (&Factors, &Rows),
    (panels, range): (Panels, Range),
    sink: &Sink,
) {
    let live_depth = if let Factors::Matrix(_, live_depth) = factors { *live_depth } else { None };
    let blocks = blocks(form);
    let is_one_strip = blocks.is(1) && !form.is_turned && matches!(sink, Sink::Epilogue(_));
    let job = Job { form, rows, sink, factors, panels, blocks, is_one_strip };
    tile.count_up(range.length, 1, |tile, panel| {
        let panel = tile.builder.add(range.start, panel);
        let Sink::Scores(scores, mask) = sink else {
            let (height, dtype) =
                (if is_one_strip { form.height.into() } else { rows.most.clone() }, form.sums);
            let pointer = tile.allocate(&(height * form.width()), dtype);
            return job.multiply_panel(
                tile,
                panel,
                &Matrix { pointer, row_step: form.width().into(), dtype },
                live_depth,
            );
        };
        let (zero, one, column) =
            (tile.builder.int(0), tile.builder.int(1), tile.times(panel, form.width()));
        let sums = scores.from(tile, zero, column);
        let is_live = mask.map_or(one, |mask| mask.is_live(tile, form, panel));
        if mask.is_some_and(Summary::is_added) {
            // The first panel always counts, so that a query that is not finite shows too.
            let is_first = tile.builder.equal(panel, zero);
            let (is_live, depth) =
                (tile.builder.max(is_live, is_first), tile.size(&form.depth_count));
            let live_depth = tile.builder.mul(is_live, depth);
            return job.multiply_panel(tile, panel, &sums, Some(live_depth));
        }
        tile.when(is_live, |tile| job.multiply_panel(tile, panel, &sums, None));
        let (is_masked, width, zeros) = (
            tile.builder.equal(is_live, zero),
            tile.builder.int(form.width()),
            tile.zero(sums.dtype),
        );
        tile.when(is_masked, |tile| {
            tile.count_up(rows.range.length, 1, |tile, row| {
                let row = sums.from(tile, row, zero);
                tile.fill(row.pointer, width, sums.dtype, zeros);
            });
        });
    });
}

impl Job<'_> {
    /// From `live_depth` on, finite lines of the panel do not matter.
    fn multiply_panel(
        &self,
        tile: &mut Tile,
        panel: Scalar,
        sums: &Matrix,
        live_depth: Option<Scalar>,
    ) {
        let Self { form, rows, .. } = *self;
        let columns = pack::bind_panel(tile, form, panel);
        let (zero, blocks, last) =
            (tile.builder.int(0), tile.size(&self.blocks), tile.size(&(&self.blocks - 1)));
        tile.count_up(blocks, 1, |tile, number| {
            let mut block = self.block(tile, panel, columns, number);
            if let Some(live_depth) = live_depth {
                let live = tile.builder.sub(live_depth, block.depth.start);
                block.depth.length =
                    mask::needed_lines(tile, form, block.lines, block.depth.length, live);
            }
            let is_last = tile.builder.equal(number, last);
            each_strip(tile, form, rows, &block, |tile, strip| {
                let sums =
                    sums.from(tile, if self.is_one_strip { zero } else { strip.rows.start }, zero);
                let (Sink::Epilogue(outputs), false) = (self.sink, form.is_turned) else {
                    return self.multiply_strip(tile, &strip, &block, &sums);
                };
                let strip_rows = Range {
                    start: tile.builder.add(rows.range.start, strip.rows.start),
                    ..strip.rows
                };
                tile.when(is_last, |tile| {
                    epilogue::prefetch(tile, form, outputs, [strip_rows, columns])
                });
                self.multiply_strip(tile, &strip, &block, &sums);
                tile.when(is_last, |tile| {
                    epilogue::of_strip(tile, form, outputs, [strip_rows, columns], sums.pointer)
                });
            });
        });
        if let (Sink::Epilogue(outputs), true) = (self.sink, form.is_turned) {
            epilogue::turned(tile, form, outputs, [rows.range, columns], sums.pointer);
        }
    }

    /// Finds or packs block `number` of a panel.
    fn block(&self, tile: &mut Tile, panel: Scalar, columns: Range, number: Scalar) -> Block {
        let (form, zero) = (self.form, tile.builder.int(0));
        let depth = tile.part(number, &self.blocks, &form.depth_count);
        let is_first = tile.builder.equal(number, zero);
        let block = |lines, ahead| Block {
            lines,
            dtype: form.dtype,
            offsets: None,
            depth,
            is_first,
            ahead,
        };
        match self.panels {
            Panels::Packed(all) => {
                let panel = tile.advance(all, panel, form.panel_bytes());
                let lines = tile.advance(panel, depth.start, form.line_bytes());
                let start = tile.advance(lines, depth.length, form.line_bytes());
                let panels = axes::count(&form.batch) * form.panels();
                let is_only = (&panels * &self.blocks).is(1);
                // These are likely to be in the L2 cache, as in a recurrent layer, and one row waits for just that.
                let is_small = self.rows.most.is(1)
                    && (panels * form.panel_bytes()).is_at_most(&BLOCK_BYTES.into());
                block(lines, (!is_only && !is_small).then_some(Ahead { start, pitch: None }))
            }
            Panels::Scratch(lines) => {
                let most = form.depth_count.ceil_div(&self.blocks);
                pack::panel_in_scratch(tile, form, columns, depth, &most, lines);
                let is_attention = form.scores.is_some() || matches!(self.sink, Sink::Scores(..));
                block(
                    lines,
                    (!is_attention)
                        .then(|| pack::source_ahead(tile, form, columns, depth))
                        .flatten(),
                )
            }
            Panels::Patch(patch) => {
                let offsets = Some(patch.steps.from(tile, depth.start));
                Block {
                    dtype: patch.dtype,
                    offsets,
                    ..block(patch.panel(tile, columns.start), None)
                }
            }
        }
    }

    /// Branches to the inner loop for the strip's height.
    fn multiply_strip(&self, tile: &mut Tile, strip: &Strip, block: &Block, sums: &Matrix) {
        let Self { form, rows, .. } = *self;
        let heights = |rows: i64| {
            let strips = (rows + form.height - 1) / form.height;
            [rows / strips, (rows + strips - 1) / strips]
        };
        // Past the square of the height, the same two heights come round again.
        let most = rows.most.as_constant().unwrap_or(rows.fewest + form.height * form.height);
        let is_possible =
            |height: &i64| (rows.fewest..=most).flat_map(heights).any(|own| own == *height);
        for height in (1..=form.height).rev().filter(is_possible) {
            let constant = tile.builder.int(height);
            let is_this = tile.builder.equal(strip.rows.length, constant);
            tile.when(is_this, |tile| {
                let lhs = self.factors.of_strip(tile, strip, height, block);
                multiply_in_registers(tile, form, strip, &lhs, block, sums)
            });
        }
    }
}

/// The rows of a strip, from the start of a block.
struct StripFactors {
    rows: Vec<Address>,
    dtype: DType,
    /// Where each step of depth is, unless they follow one another.
    offsets: Option<Offsets>,
}

impl Factors<'_> {
    fn of_strip(&self, tile: &mut Tile, strip: &Strip, height: i64, block: &Block) -> StripFactors {
        match self {
            Self::Matrix(matrix, _) => {
                let matrix = matrix.from(tile, strip.rows.start, block.depth.start);
                let rows = (0..height).map(|row| matrix.row(tile, row)).collect();
                StripFactors { rows, dtype: matrix.dtype, offsets: None }
            }
            Self::Patch(patch, rows) => {
                let (rows, offsets) =
                    (rows.from(tile, strip.rows.start), patch.steps.from(tile, block.depth.start));
                let row = |row| {
                    let row = tile.builder.int(row);
                    let offset = rows.get(&mut tile.builder, row);
                    patch.element(tile, offset).into()
                };
                let rows = (0..height).map(row).collect();
                StripFactors { rows, dtype: patch.dtype, offsets: Some(offsets) }
            }
        }
    }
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
    let pitch = block.ahead.as_ref().and_then(|ahead| Some(tile.size(ahead.pitch.as_ref()?)));
    tile.count_up(strips, 1, |tile, number| {
        let builder = &mut tile.builder;
        let (is_tall, taller_before) =
            (builder.less(number, tall_strips), builder.min(number, tall_strips));
        let start = builder.mul(number, short);
        let rows =
            Range { start: builder.add(start, taller_before), length: builder.add(short, is_tall) };
        // The strips share out a block in one piece by its lines, and any other by its columns.
        let strip_bytes = if pitch.is_some() {
            prefetch_step
        } else {
            builder.mul(prefetch_step, block.depth.length)
        };
        let prefetched = builder.mul(number, strip_bytes);
        let prefetch = (block.ahead.as_ref()).map(|ahead| {
            (builder.advance(ahead.start, prefetched), pitch.unwrap_or(prefetch_step))
        });
        body(tile, Strip { rows, prefetch });
    });
}

fn multiply_in_registers(
    tile: &mut Tile,
    form: &Form,
    strip: &Strip,
    lhs: &StripFactors,
    block: &Block,
    sums: &Matrix,
) {
    let (dtype, height) = (form.sums, lhs.rows.len() as i64);
    let (zero, start) = (tile.zero(dtype), tile.builder.int(0));
    let line = |builder: &mut Builder, step| {
        let line = match block.offsets {
            Some(offsets) => {
                Address { index: Some(offsets.get(builder, step)), ..block.lines.into() }
            }
            None => {
                let line_bytes = builder.int(form.line_bytes());
                let distance = builder.mul(step, line_bytes);
                builder.advance(block.lines, distance).into()
            }
        };
        let rhs: Vec<Vector> = (0..form.vectors)
            .map(|vector| builder.load(block.dtype, line.plus(vector * form.lanes), None))
            .collect();
        if let Some((pointer, bytes)) = strip.prefetch {
            let distance = builder.mul(step, bytes);
            let pointer = builder.advance(pointer, distance);
            // The hardware sees a single strip's stream by itself, and more prefetches slow the others down.
            for line in (0..form.line_bytes().min(2 * CACHE_LINE)).step_by(CACHE_LINE as usize) {
                builder.prefetch(pointer, line, Cache::Second);
            }
        }
        rhs
    };
    let mut index = None;
    let factor = |builder: &mut Builder, step, row: usize| {
        index =
            index.or_else(|| Some(lhs.offsets.map_or(step, |offsets| offsets.get(builder, step))));
        builder.load_splat(lhs.dtype, Address { index, ..lhs.rows[row] })
    };
    let zeros = vec![zero; (height * form.vectors) as usize];
    let totals = tile.builder.sum_outer_products_by(
        block.depth.length,
        &zeros,
        line,
        factor,
        |builder, vectors| form.multiply_add(builder, vectors),
    );

    let addresses: Vec<_> = (0..height)
        .map(|row| sums.row(tile, row))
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
