//! What follows a product. The sums pass through scratch memory, which gives each thread whole pieces of
//! a row and keeps the code a short loop.

use seamweld_fuse::{Body, Operation, TermId};
use seamweld_kernel::block::WARP;
use seamweld_kernel::{Address, Binary, DType, Literal, Pointer, Scalar, Vector};

use super::form::{Form, Unit};
use super::grid::{Grid, Spot};
use super::squares::{Squares, swap_pairs};
use crate::axes::{self, Axis};
use crate::gpu::facts::Facts;
use crate::gpu::space::Space;
use crate::terms::{is_load, stored_terms};
use crate::tile::Tile;

/// The rows of the sums that each warp holds.
const WARP_ROWS: i64 = 16;

pub(super) struct Epilogue {
    term: TermId,
    /// The rows and the columns.
    spaces: [Space; 2],
    /// The rows and the columns of a tile.
    size: [i64; 2],
    /// The type of the sums in scratch memory.
    dtype: DType,
    /// How the sums are spread over the threads, unless as a dot's are.
    pub squares: Option<Squares>,
    /// Whether memory runs from row to row, as in an image whose channels come first.
    is_down_columns: bool,
    /// How many points a thread works on side by side.
    together: i64,
    /// The terms that are the same in every row, such as a bias.
    column_terms: Vec<TermId>,
}

/// The upper of the two rows in which this thread holds sums, and its place among the four that share them.
pub(super) fn seat(tile: &mut Tile) -> (Scalar, Scalar) {
    let thread = tile.builder.thread();
    let (warp, within) = tile.split(thread, WARP as i64);
    let (row, place) = tile.split(within, 4);
    (tile.join(warp, WARP_ROWS, row), place)
}

/// The threads whose dots make a tile with this many rows.
pub(super) fn threads(rows: i64) -> i64 {
    rows / WARP_ROWS * WARP as i64
}

fn scaled(tile: &mut Tile, sums: Vector, factor: f64) -> Vector {
    let factor = tile.builder.constant(Literal::from_f64(DType::F32, factor));
    tile.builder.binary(Binary::Mul, DType::F32, sums, factor)
}

/// The 16-bit type that the product has, or that all its users cast it to.
fn narrow_type(body: &Body, product: TermId, terms: &[TermId]) -> Option<DType> {
    let users =
        terms.iter().map(|id| body.term(*id)).filter(|term| term.operands.contains(&product));
    let mut casts = users.map(|term| (term.operation == Operation::Cast).then_some(term.dtype));
    let is_stored = body.stores.iter().any(|store| store.value == product);
    let cast =
        casts.next().flatten().filter(|first| !is_stored && casts.all(|own| own == Some(*first)));
    [Some(body.term(product).dtype), cast].into_iter().flatten().find(|dtype| dtype.is_half())
}

/// Whether the few warps of a tile would take so much longer over the epilogue than over the dots that a launch of its
/// own, with all the card's threads, repays storing the product.
pub(super) fn is_overwhelming(body: &Body, form: &Form, unit: Unit, facts: &mut Facts) -> bool {
    /// Measured on an H200, in instructions an element: the wait for a load, a store of the product, and the dots
    /// of this much depth for each.
    const WAITING: usize = 16;
    const STORING: usize = 32;
    const DEPTH_AN_INSTRUCTION: i64 = 40;
    const FEWEST_RESULTS: i64 = 1 << 22;
    let variables = body.term(form.term).variables;
    let terms = stored_terms(body).into_iter().filter(|id| body.term(*id).variables == variables);
    let cost =
        |id: TermId| if is_load(body, id) { WAITING } else { body.term(id).operation.cost() };
    let (loads, others): (Vec<_>, Vec<_>) = terms.partition(|id| is_load(body, *id));
    let spare =
        loads.into_iter().take(1).chain(others).map(cost).sum::<usize>().saturating_sub(STORING);
    let guards = &mut facts.context.guards;
    spare > 0
        && unit.dtype.is_half()
        && body.term(form.term).dtype.is_half()
        && guards.at_most(&body.count(&form.depth), &(spare as i64 * DEPTH_AN_INSTRUCTION).into())
        && guards.at_most(&FEWEST_RESULTS.into(), &body.count(&Vec::from_iter(variables.iter())))
}

impl Epilogue {
    /// If room `is_scarce`, sums that the graph rounds to 16 bits are rounded on their way.
    pub fn new(
        body: &Body,
        form: &Form,
        unit: Unit,
        size: [i64; 2],
        is_scarce: bool,
        facts: &mut Facts,
    ) -> Self {
        let terms = stored_terms(body);
        let mut affines = axes::affines_of(body, &terms);
        affines.extend(body.stores.iter().map(|store| &store.access.at));
        let [rows, columns] =
            [&form.rows, &form.columns].map(|variables| axes::merge(body, variables, &affines));
        let width = facts.width(&columns, unit.lanes());
        let (row_terms, column_terms): (Vec<TermId>, Vec<TermId>) =
            terms.iter().partition(|id| body.term(**id).variables.meets(axes::variables(&rows)));
        let waits_for_memory = row_terms.iter().any(|id| is_load(body, *id));
        let step =
            |axes: &[Axis]| axes.last().map(|axis| body.stores[0].access.at.step(axis.variable));
        let is_down_columns =
            step(&rows).is_some_and(|step| step.is(1)) && step(&columns).is_some();
        Self {
            term: form.term,
            is_down_columns,
            spaces: [Space::new(rows, 1), Space::new(columns, width)],
            size,
            dtype: narrow_type(body, form.term, &terms)
                .filter(|_| is_scarce)
                .unwrap_or(unit.dtype.working()),
            squares: None,
            together: if waits_for_memory { 4 } else { 2 },
            column_terms,
        }
    }

    fn threads(&self) -> i64 {
        self.squares.map_or(threads(self.size[0]), |own| Squares::threads(own.unit, own.size))
    }

    /// Eight elements of padding put the rows that a warp writes at once into different banks.
    fn pitch(columns: i64) -> i64 {
        columns + 8
    }

    pub fn bytes(&self) -> i64 {
        self.bytes_for(self.size)
    }

    pub fn bytes_for(&self, [rows, columns]: [i64; 2]) -> i64 {
        rows * Self::pitch(columns) * self.dtype.bytes() as i64
    }

    /// Computes the outputs of the tile whose block of rows and of columns are `numbers`, perhaps on
    /// `finishers` threads of their own.
    pub fn run(
        &self,
        tile: &mut Tile,
        sums: &[Vector],
        factor: f64,
        numbers: [Scalar; 2],
        finishers: Option<i64>,
    ) {
        let (outputs, width) = (tile.outputs(), self.spaces[1].width);
        let size = [self.size[0], self.size[1] / width];
        let bind = |tile: &mut Tile, side: usize, within: Scalar| {
            let number = tile.join(numbers[side], size[side], within);
            let point = self.spaces[side].point(tile, number, size[side]);
            (self.spaces[side].bind(tile, point.number), point.exists)
        };
        let (grid, scratch) = (
            Grid::new(size, finishers.unwrap_or(self.threads()), self.is_down_columns),
            tile.builder.shared(self.bytes() as usize),
        );
        let sums: Vec<_> = sums
            .iter()
            .map(|sum| if factor == 1.0 { *sum } else { scaled(tile, *sum, factor) })
            .collect();
        match self.squares {
            Some(squares) => squares.spill(tile, &sums, scratch, Self::pitch(self.size[1])),
            None => self.spill(tile, &sums, scratch),
        }
        if let Some(threads) = finishers {
            tile.builder.hand_over(threads as usize);
        }
        if let Some(point) = grid.only_point(tile) {
            let loaded = tile.load_ahead(&self.column_terms, |tile| bind(tile, 1, point).0);
            tile.assume_all(&loaded);
        }
        // The finishers are few, so each needs many elements in flight.
        let together = finishers.map_or(self.together, |_| if width == 1 { 32 } else { 4 });
        grid.each(tile, together, |tile, spots| {
            tile.store_points(&outputs, spots.len(), |tile, index| {
                let spot = spots[index].or_first(tile);
                let ((_, has_row), (chunk, has_column)) =
                    (bind(tile, 0, spot.line), bind(tile, 1, spot.point));
                let exists = tile.builder.and(has_row, has_column);
                let exists = tile.builder.and(exists, spot.exists);
                let sum = self.read(tile, scratch, spot, chunk.tail);
                let sum = match tile.body.term(self.term).dtype {
                    dtype if dtype.is_integer() => tile.builder.cast(self.dtype, dtype, sum),
                    _ => sum,
                };
                tile.assume(self.term, sum);
                (chunk, exists)
            })
        });
    }

    /// The spilled sums at `spot`.
    fn read(&self, tile: &mut Tile, scratch: Pointer, spot: Spot, lanes: Option<Vector>) -> Vector {
        let (width, is_swapped) =
            (self.spaces[1].width, self.squares.is_some_and(Squares::swaps_columns));
        let (column, flip) =
            (tile.times(spot.point, width), tile.builder.int((is_swapped && width == 1).into()));
        let column = tile.builder.xor(column, flip);
        let index = Some(tile.join(spot.line, Self::pitch(self.size[1]), column));
        let sums =
            tile.builder.load(self.dtype, Address { pointer: scratch, index, offset: 0 }, lanes);
        if is_swapped && width > 1 { swap_pairs(tile, sums) } else { sums }
    }

    fn spill(&self, tile: &mut Tile, sums: &[Vector], scratch: Pointer) {
        let ((row, place), lanes, pitch) = (seat(tile), tile.lanes(), Self::pitch(self.size[1]));
        let column = tile.times(place, 2);
        let own =
            Address { pointer: scratch, index: Some(tile.join(row, pitch, column)), offset: 0 };
        for (number, vector) in (0..).zip(sums) {
            for lane in (0..lanes).step_by(2) {
                let (first, end) = (tile.builder.int(lane), tile.builder.int(lane + 2));
                let pair = tile.builder.lanes_between(first, end);
                let offset = number % 2 * 8 * pitch + number / 2 * 4 * lanes + 4 * lane;
                tile.builder.store(self.dtype, own.plus(offset - lane), *vector, Some(pair));
            }
        }
    }
}
