//! A rectangle of rows and columns, with the lanes along the columns.
//!
//! A load that is contiguous down the rows instead is first transposed into scratch memory, a square of
//! registers at a time, so that nothing is gathered.

use seamweld_fuse::{Affine, Body, Operation, TermId, Variable, typical};
use seamweld_graph::Size;
use seamweld_kernel::{Address, DType, Pointer, Scalar, Vector};

use super::edges::Edges;
use super::line::Line;
use super::{Chunk, Output, Place, Range, Tile, round_up};
use crate::axes::{self, Axis};
use crate::terms::is_product;

/// The part of some axes that a tile covers, as a row-major range.
pub(crate) struct Span<'s> {
    pub axes: &'s [Axis],
    pub range: Range,
    /// The most that the range's length can be. Every length but the last is exactly this.
    pub most: Size,
}

/// Whether the term is a load that is worth transposing, from lanes along `row` to lanes along `column`.
pub(crate) fn is_transposed(
    body: &Body,
    id: TermId,
    row: &Axis,
    column: Variable,
    symbol_count: usize,
) -> bool {
    /// With fewer rows, most of each square would be padding.
    const FEWEST_ROWS: i64 = 5;
    let term = body.term(id);
    let Operation::Load { access, .. } = &term.operation else { return false };
    let step = access.at.step(column);
    access.lookups.is_empty()
        && term.dtype != DType::Bool
        && access.at.step(row.variable).is(1)
        && typical(&step, symbol_count) >= FEWEST_ROWS
        && typical(&row.extent, symbol_count) >= FEWEST_ROWS
}

impl Tile<'_> {
    /// Computes `outputs` over the rectangle, with reductions over `inner` at each point. The columns
    /// have one axis.
    pub fn plane(&mut self, outputs: &[Output], rows: &Span, columns: &Span, inner: &[Axis]) {
        let chunk_elements = Size::from(self.lanes() * self.unroll as i64);
        let is_whole = [&columns.axes[0].extent, &columns.most]
            .iter()
            .all(|length| length.exact_div(&chunk_elements).is_some());
        self.ragged_plane(outputs, rows, columns, inner, is_whole);
    }

    /// The same for columns of any length up to their most, unless `is_whole` promises whole chunks.
    pub fn ragged_plane(
        &mut self,
        outputs: &[Output],
        rows: &Span,
        columns: &Span,
        inner: &[Axis],
        is_whole: bool,
    ) {
        let column = &columns.axes[0];
        let chunk_elements = Size::from(self.lanes() * self.unroll as i64);
        let passes = self.plan_passes(outputs, inner, &chunk_elements, None);
        let roots = passes.first_roots(self.body);
        let mut transposed = axes::nest_terms(self.body, roots.iter().copied());
        let last_row = rows.axes.last().filter(|_| inner.is_empty());
        transposed
            .retain(|id| last_row.is_some_and(|row| self.lies_along(*id, row, column.variable)));
        // An odd number of vectors in a row keeps the rows of a square out of each other's cache sets.
        let pitch = round_up(&columns.most, 2 * self.lanes()) + self.lanes();
        let longest_run = last_row.map_or(Size::ZERO, |row| row.extent.minimum(&rows.most));
        let staged = round_up(&longest_run, self.lanes()) * &pitch;
        let stages: Vec<_> = transposed
            .iter()
            .map(|id| (*id, self.allocate(&staged, self.body.term(*id).dtype.working())))
            .collect();

        let edges = rows.axes.last().and_then(|row| Edges::find(self, &roots, row, inner));
        self.each_run(rows.axes, rows.range, |tile, row, length| {
            for (id, stage) in stages {
                tile.stage(id, stage, &pitch, (row, length), (column.variable, columns.range));
            }
            let (moving, distance) = lookahead(row, columns, inner, !transposed.is_empty());
            let chunk = |tile: &mut Self, chunk| {
                tile.looking_ahead(moving, distance, |tile| tile.run_across(&passes, chunk))
            };
            let line = |tile: &mut Self| {
                let (column, range) = (column.variable, columns.range);
                let borders = &tile.border(&passes, inner, column);
                tile.line(&Line { column, range, is_whole, inner, borders }, &roots, chunk)
            };
            tile.each_row_of_run(row, length, |tile| {
                tile.move_to_first_window(row);
                match &edges {
                    Some(edges) => edges.split(tile, line),
                    None => line(tile),
                }
            });
        });
    }

    /// As [`is_transposed`], and for the sums of a product too.
    fn lies_along(&self, id: TermId, row: &Axis, column: Variable) -> bool {
        match self.scope.homes[id.0].as_ref().filter(|_| is_product(self.body, id)) {
            Some(sums) => sums.access.at.step(row.variable).is(1),
            None => is_transposed(self.body, id, row, column, self.symbol_count),
        }
    }

    /// Transposes the load `id`, over one run of rows, into `stage`, and makes that its home.
    pub fn stage(
        &mut self,
        id: TermId,
        stage: Pointer,
        pitch: &Size,
        (row, rows): (Variable, Scalar),
        (column, columns): (Variable, Range),
    ) {
        let (lanes, dtype) = (self.lanes(), self.body.term(id).dtype.working());
        let bytes = dtype.bytes() as i64;
        let (zero, one) = (self.builder.int(0), self.builder.int(1));
        let last_column = self.builder.sub(columns.length, one);
        let reach = [(row, lanes.into()), (column, lanes.into())];
        let conditions = self.usual_conditions(&[id], &reach[..0]);
        self.count_up(columns.length, lanes, |tile, first_column| {
            tile.bind(column, columns.start);
            tile.count_up(rows, lanes, |tile, first_row| {
                let rows_left = tile.builder.sub(rows, first_row);
                let chunk = Chunk {
                    variable: row,
                    index: first_row,
                    count: 1,
                    tail: Some(tile.builder.lanes_between(zero, rows_left)),
                };
                let corner = tile.advance(stage, first_row, pitch * bytes);
                let is_clear = tile.scoped(|tile| {
                    tile.bind(column, first_column);
                    tile.bind(row, first_row);
                    tile.hold_throughout(&conditions, &reach)
                });
                tile.split_by(&conditions, is_clear, Vec::new(), |tile, nothing| {
                    let square = tile.square(id, chunk, column, [first_column, last_column]);
                    for (lane, vector) in tile.builder.transpose(&square).into_iter().enumerate() {
                        let line = tile.offset_by(corner, &(pitch * lane as i64), dtype);
                        tile.builder.store(
                            dtype,
                            Address { index: Some(first_column), ..line },
                            vector,
                            None,
                        );
                    }
                    nothing
                });
            });
        });
        let first_row = self.value_of(&row.into());
        let pointer = self.advance(stage, first_row, pitch * -bytes);
        let first_column = self.value_of(&column.into());
        let first_column = self.builder.add(first_column, columns.start);
        let pointer = self.advance(pointer, first_column, -bytes);
        let mut at = Affine::from(column);
        at.add_step(row, pitch.clone());
        self.set_home(id, Place::new(pointer, at, dtype));
    }

    /// A `chunk` of `id` for each of a vector's worth of columns. Past the last, that is read again and never used.
    fn square(
        &mut self,
        id: TermId,
        chunk: Chunk,
        column: Variable,
        [first, last]: [Scalar; 2],
    ) -> Vec<Vector> {
        let lanes = self.lanes();
        let load = |lane| {
            let lane = self.builder.int(lane);
            let position = self.builder.add(first, lane);
            let position = self.builder.min(position, last);
            self.scoped(|tile| {
                tile.bind(column, position);
                tile.looking_ahead(column, lanes, |tile| tile.vectors(id, chunk)[0])
            })
        };
        (0..lanes).map(load).collect()
    }
}

/// Whether the reductions go down more long lines than the hardware follows, yet few enough for what is prefetched
/// along each to be there for the next strip.
pub(crate) fn is_band(column: &Axis, inner: &[Axis]) -> bool {
    let [lines] = inner else { return false };
    column.extent.as_constant() >= Some(2048)
        && lines.extent.as_constant().is_some_and(|count| (32..=128).contains(&count))
}

/// The variable that cold loads prefetch along, and how far: a microsecond or two of work ahead.
fn lookahead(
    row: Variable,
    columns: &Span,
    inner: &[Axis],
    is_transposed: bool,
) -> (Variable, i64) {
    const ELEMENTS: i64 = 2048;
    const IN_BAND: i64 = 64;
    let column = &columns.axes[0];
    match (inner.last(), column.extent.as_constant()) {
        _ if is_band(column, inner) => (column.variable, IN_BAND),
        (Some(last), _) => (last.variable, 16),
        _ if is_transposed => (row, 4),
        // The operands of a short row may be pieces of longer ones, so what follows them may not be next.
        (_, Some(extent @ 256..=ELEMENTS)) if row != axes::NO_VARIABLE => (row, ELEMENTS / extent),
        _ => (column.variable, ELEMENTS),
    }
}
