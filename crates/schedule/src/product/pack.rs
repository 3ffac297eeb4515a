//! Puts the operands of a product into the form that its inner loop reads.

use seamweld_fuse::{Affine, Body, Operation, typical};
use seamweld_graph::Size;
use seamweld_kernel::{Address, DType, Pointer, Scalar};

use super::form::Form;
use super::mask::{self, Summary};
use super::multiply::{self, Factors, Panels, Rows, Sink};
use crate::axes::{self, TILE_ROW};
use crate::loops::slots_read;
use crate::tile::{CACHE_LINE, Output, Place, Range, Span, Tile, is_transposed, round_up};
use crate::{Context, Step};

/// Rows in memory.
#[derive(Clone)]
pub(super) struct Matrix {
    pub pointer: Pointer,
    /// The elements from one row to the next.
    pub row_step: Size,
    pub dtype: DType,
}

impl Matrix {
    /// The part from this row and column on.
    pub fn from(&self, tile: &mut Tile, row: Scalar, column: Scalar) -> Self {
        let bytes = self.dtype.bytes() as i64;
        let pointer = tile.advance(self.pointer, column, bytes);
        Self { pointer: tile.advance(pointer, row, &self.row_step * bytes), ..self.clone() }
    }

    pub fn row(&self, tile: &mut Tile, row: i64) -> Address {
        tile.offset_by(self.pointer, &(&self.row_step * row), self.dtype)
    }
}

/// The setup launch that packs all the panels of constant weights into `slot`, and their size.
pub(super) fn weights(
    body: &Body,
    form: &Form,
    slot: usize,
    context: &mut Context,
) -> (Step, Size) {
    /// Neighbouring panels are packed together, a slab of depth at a time, to read longer runs.
    const PANELS_A_TILE: i64 = 4;
    const SLAB: i64 = 64;
    let reads = slots_read(body, &axes::nest_terms(body, [form.rhs]));
    let mut tile = Tile::new(body, context, form.lanes as usize, reads, &[slot]);
    let (batches, groups) = (axes::count(&form.batch), form.panels().ceil_div(PANELS_A_TILE));
    let (index, packed) = (tile.builder.tile(), tile.slot(slot));
    let (batch, group) = tile.divide(index, &groups);
    tile.bind_flat(&form.batch, batch);
    let packed = tile.advance(packed, batch, form.panel_bytes() * form.panels());
    let (panels, slabs) = (
        tile.block(group, &PANELS_A_TILE.into(), &form.panels()),
        tile.size(&form.depth_count.ceil_div(SLAB)),
    );
    tile.count_up(slabs, 1, |tile, slab| {
        let depth = tile.block(slab, &SLAB.into(), &form.depth_count);
        let packed = tile.advance(packed, depth.start, form.line_bytes());
        tile.count_up(panels.length, 1, |tile, number| {
            let number = tile.builder.add(panels.start, number);
            let (columns, destination) =
                (bind_panel(tile, form, number), tile.advance(packed, number, form.panel_bytes()));
            panel(tile, form, columns, depth, &SLAB.into(), destination);
        });
    });
    let bytes = &batches * form.panels() * form.panel_bytes();
    (tile.finish(context, batches * groups, bytes.floor_div(16), "packing".into()), bytes)
}

/// Binds the outer columns of panel `number`, and returns its columns.
pub(super) fn bind_panel(tile: &mut Tile, form: &Form, mut number: Scalar) -> Range {
    if !form.outer_columns.is_empty() {
        let outer;
        (outer, number) = tile.divide(number, &form.panels_along_column());
        tile.bind_flat(&form.outer_columns, outer);
    }
    tile.block(number, &form.width().into(), &form.column.extent)
}

/// A block of `form.width()` columns in scratch memory, addressed by the tile's row and the column.
pub(super) fn panel_place(
    tile: &mut Tile,
    form: &Form,
    pointer: Pointer,
    columns: Range,
    dtype: DType,
) -> Place {
    let mut at = Affine::from(form.column.variable);
    at.add_step(TILE_ROW, form.width().into());
    Place::new(tile.advance(pointer, columns.start, -(dtype.bytes() as i64)), at, dtype)
}

/// Writes `depth` lines, at most `most`, of the second operand's `columns` to `destination`.
pub(super) fn panel(
    tile: &mut Tile,
    form: &Form,
    columns: Range,
    depth: Range,
    most: &Size,
    destination: Pointer,
) {
    clear_partial(tile, form, columns, depth, destination);
    let affines = axes::affines_of(tile.body, &axes::nest_terms(tile.body, [form.rhs]));
    let lines = axes::merge(tile.body, &form.depth, &affines);
    let output = Output::new(form.rhs, panel_place(tile, form, destination, columns, form.dtype));
    let columns = Span {
        axes: std::slice::from_ref(&form.column),
        range: columns,
        most: form.width().into(),
    };
    tile.plane(&[output], &Span { axes: &lines, range: depth, most: most.clone() }, &columns, &[]);
}

/// The inner loop reads whole lines, and stale bytes could be slow denormals.
fn clear_partial(tile: &mut Tile, form: &Form, columns: Range, depth: Range, destination: Pointer) {
    let width = tile.builder.int(form.width());
    let is_partial = tile.builder.less(columns.length, width);
    tile.when(is_partial, |tile| {
        let (elements, zero) = (tile.times(depth.length, form.width()), tile.zero(form.dtype));
        tile.fill(destination, elements, form.dtype, zero);
    });
}

/// As [`panel`], into scratch memory with a vector's length of spare lines. An operand that only has to be
/// transposed, as the weights of PyTorch's linear layers do, then needs no staging.
pub(super) fn panel_in_scratch(
    tile: &mut Tile,
    form: &Form,
    columns: Range,
    depth: Range,
    most: &Size,
    destination: Pointer,
) {
    let (body, column) = (tile.body, form.column.variable);
    let lines = axes::merge(body, &form.depth, &axes::affines_of(body, &[form.rhs]));
    let is_plain = form.dtype.working() == form.dtype
        && matches!(&lines[..], [line] if is_transposed(body, form.rhs, line, column, tile.symbol_count));
    if !is_plain {
        return panel(tile, form, columns, depth, most, destination);
    }
    clear_partial(tile, form, columns, depth, destination);
    tile.scoped(|tile| {
        tile.bind(lines[0].variable, depth.start);
        let rows = (lines[0].variable, depth.length);
        tile.stage(form.rhs, destination, &form.width().into(), rows, (column, columns));
    });
}

/// What to prefetch while a block is multiplied.
#[derive(Clone)]
pub(super) struct Ahead {
    pub start: Pointer,
    /// The bytes from one step of depth to the next, unless the block is in one piece.
    pub pitch: Option<Size>,
}

/// The memory that the next panel's block at `depth` will be packed from, if the second operand is a large matrix.
pub(super) fn source_ahead(
    tile: &mut Tile,
    form: &Form,
    columns: Range,
    depth: Range,
) -> Option<Ahead> {
    /// A smaller one is probably in the cache.
    const FEWEST_BYTES: i64 = 256 << 10;
    let (body, column) = (tile.body, form.column.variable);
    let is_large =
        typical(&(form.panels() * form.panel_bytes()), tile.symbol_count) >= FEWEST_BYTES;
    let place = axes::nest_terms(body, [form.rhs]).into_iter().find_map(|id| {
        let Operation::Load { slot, access, .. } = &body.term(id).operation else { return None };
        let is_matrix = form.depth.iter().chain([&column]).all(|own| !access.at.step(*own).is(0));
        (is_large && is_matrix && access.lookups.is_empty())
            .then(|| Place::new(tile.slot(*slot), access.at.clone(), body.term(id).dtype))
    })?;
    let (at, bytes) = (&place.access.at, place.dtype.bytes() as i64);
    let column_bytes = at.step(column) * bytes;
    let pitch = match &axes::merge(body, &form.depth, &[at])[..] {
        _ if &column_bytes * form.width() == form.panel_bytes() => None,
        [line] if column_bytes.is(bytes) => Some(at.step(line.variable) * bytes),
        _ => return None,
    };
    let (origin, next) =
        (tile.address(&place, axes::NO_VARIABLE), tile.builder.add(columns.start, columns.length));
    let start = tile.pointer_to(origin, place.dtype);
    let start = tile.advance(start, next, column_bytes);
    let line_bytes = pitch.clone().unwrap_or(form.line_bytes().into());
    Some(Ahead { start: tile.advance(start, depth.start, line_bytes), pitch })
}

/// The tile's rows of the first operand: where they lie, or computed into scratch memory.
pub(super) fn rows(tile: &mut Tile, form: &Form, rows: &Rows) -> Factors<'static> {
    let (body, dtype) = (tile.body, form.dtype.working());
    if let (Some(row_step), Operation::Load { slot, access, .. }) =
        (&form.lhs_in_place, &body.term(form.lhs).operation)
    {
        let place = Place::new(tile.slot(*slot), access.at.clone(), dtype);
        let origin = tile.address(&place, axes::NO_VARIABLE);
        let whole =
            Matrix { pointer: tile.pointer_to(origin, dtype), row_step: row_step.clone(), dtype };
        let zero = tile.builder.int(0);
        return Factors::Matrix(whole.from(tile, rows.range.start, zero), None);
    }
    let row_step = padded_row(&form.depth_count, dtype.bytes());
    let pointer = tile.allocate(&(&rows.most * &row_step), dtype);
    let mut at = axes::flat(body, &form.depth);
    at.add_step(TILE_ROW, row_step.clone());
    let masked = form
        .scores
        .as_deref()
        .filter(|scores| form.depth.len() == 1 && !scores.panels().is(1))
        .and_then(|scores| {
            let mask = mask::find(body, form.lhs, scores.term)?;
            Some((scores, Summary::new(tile, scores, mask, rows.range, &rows.most)))
        });
    tile.scoped(|tile| {
        let summary = masked.as_ref().map(|(_, summary)| summary);
        let scores_at =
            form.scores.as_ref().map(|scores| compute_scores(tile, scores, rows, summary));
        let terms = axes::nest_terms(body, [form.lhs]);
        let mut affines = axes::affines_of(body, &terms);
        affines.extend(&scores_at);
        let [row_axes, depth] =
            [&form.rows, &form.depth].map(|variables| axes::merge(body, variables, &affines));
        let output = [Output::new(form.lhs, Place::new(pointer, at, dtype))];
        let is_elementwise = !terms.iter().any(|id| {
            matches!(body.term(*id).operation, Operation::Reduce(_) | Operation::Product(_))
        });
        let is_staged = |row| {
            terms
                .iter()
                .any(|id| is_transposed(body, *id, row, depth[0].variable, tile.symbol_count))
        };
        if is_elementwise && depth.len() == 1 && row_axes.last().is_some_and(is_staged) {
            let columns = Span {
                axes: &depth,
                range: tile.whole(&form.depth_count),
                most: form.depth_count.clone(),
            };
            tile.plane(
                &output,
                &Span { axes: &row_axes, range: rows.range, most: rows.most.clone() },
                &columns,
                &[],
            );
        } else {
            tile.rows(&output, &row_axes, rows.range, &depth);
        }
    });
    let matrix = Matrix { pointer, row_step, dtype };
    let live_depth = masked
        .map(|(scores, summary)| summary.live_depth(tile, scores, &matrix, rows.range.length));
    Factors::Matrix(matrix, live_depth)
}

/// Computes the tile's rows of the inner product of attention into scratch memory, and returns how they
/// are addressed.
fn compute_scores(tile: &mut Tile, form: &Form, rows: &Rows, mask: Option<&Summary>) -> Affine {
    let dtype = form.dtype.working();
    let row_step = padded_row(&(form.panels() * form.width()), dtype.bytes());
    let pointer = tile.allocate(&(&rows.most * &row_step), dtype);
    let (factors, panels) = (self::rows(tile, form, rows), Panels::in_scratch(tile, form));
    let (range, sums) =
        (tile.whole(&form.panels()), Matrix { pointer, row_step: row_step.clone(), dtype });
    multiply::multiply(tile, form, (&factors, rows), (panels, range), &Sink::Scores(sums, mask));

    let mut at = form.column.position(tile.body);
    let outer: Vec<_> = form.outer_columns.iter().flat_map(|axis| &axis.parts).copied().collect();
    at.add_scaled(&axes::flat(tile.body, &outer), &(form.panels_along_column() * form.width()));
    at.add_step(TILE_ROW, row_step);
    tile.set_home(form.term, Place::new(pointer, at.clone(), dtype));
    at
}

/// `elements` rounded up to an odd number of cache lines, so that neighbouring rows use different sets.
pub(super) fn padded_row(elements: &Size, element_bytes: usize) -> Size {
    let line = CACHE_LINE / element_bytes as i64;
    round_up(elements, 2 * line) + line
}
