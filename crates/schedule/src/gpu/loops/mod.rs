//! Groups without a product: elementwise work here, reductions and scans in `rows` and `windows`, and scatters in
//! `scatter`.

mod latest;
mod recurrence;
mod row;
mod rows;
mod scatter;
mod skew;
mod sliding;
mod split;
mod stash;
mod streams;
mod strips;
mod table;
mod tally;
mod team;
mod unordered;
mod windows;

use seamweld_fuse::{Affine, Body, Nest, Operation, TermId, Variable, Variables, typical};
use seamweld_kernel::Scalar;

use super::facts::{Facts, MOST_LANES, Threads, piece_lanes};
use super::space::Space;
use crate::axes::{self, Axis};
use crate::loops::slots_read;
use crate::terms::{combines, is_load, is_lookup, stored_terms};
use crate::tile::{Tile, is_transposed};
use crate::{Recipe, Step};
pub(crate) use recurrence::{has_a_part_for_each_trip, whole_loop};
use rows::Rows;

/// The threads of a block that needs no more.
const THREADS: i64 = 128;
/// A card starts less than a block a nanosecond. From this many threads on, those with little to do get larger blocks.
const MANY_THREADS: i64 = 1 << 16;

/// A group, with what all its schedules ask of it.
struct Work<'b> {
    body: &'b Body,
    terms: Vec<TermId>,
    affines: Vec<&'b Affine>,
}

/// The group, which is no scatter, in one launch.
pub(super) fn step(body: &Body, facts: &mut Facts) -> Step {
    plan(body, facts, |rows, facts| rows.step(facts).into()).step
}

/// The group in as many launches as pay.
pub(super) fn schedule(body: &Body, facts: &mut Facts) -> Recipe {
    if let Some(recipe) = sliding::recipe(body, facts) {
        return recipe;
    }
    let mut body = body.clone();
    let packings = streams::pack_weights(&mut body, facts);
    let mut recipe = plan(&body, facts, |rows, facts| rows.recipe(facts));
    recipe.preparations.splice(..0, packings);
    recipe
}

fn plan(body: &Body, facts: &mut Facts, finish: fn(&Rows, &mut Facts) -> Recipe) -> Recipe {
    let (work, symbol_count) = (Work::new(body), facts.symbol_count());
    let stores: Vec<_> = body.stores.iter().map(|store| &store.access.at).collect();
    let loads = axes::load_addresses(body, &work.terms, symbol_count);
    let ordered = |variables: &[Variable], guides: [&[&Affine]; 2]| {
        work.merge(&axes::in_memory_order(variables, &guides.concat(), symbol_count))
    };
    match &body.nest {
        Nest::Rows { outer, inner } if work.is_elementwise(inner) => {
            let variables = [&outer[..], inner].concat();
            work.elementwise(ordered(&variables, [&stores, &loads]), facts).into()
        }
        Nest::Rows { outer, inner } => {
            let inner = if axes::has_scan(body, &work.terms) {
                work.merge(inner)
            } else {
                ordered(inner, [&loads, &stores])
            };
            finish(&Rows::new(&work, ordered(outer, [&loads, &stores]), inner, facts), facts)
        }
        Nest::Serial(variables) => scatter::recipe(&work, variables, facts),
        Nest::Product(_) => unreachable!("products have their own schedule"),
    }
}

impl<'b> Work<'b> {
    fn new(body: &'b Body) -> Self {
        let (terms, stores) = (stored_terms(body), body.stores.iter().map(|own| &own.access.at));
        Self { body, affines: stores.chain(axes::affines_of(body, &terms)).collect(), terms }
    }

    /// Whether rows of `inner` are nothing but more points, as when their reductions have gone to another group.
    fn is_elementwise(&self, inner: &[Variable]) -> bool {
        let stores = self.body.stores.iter().map(|store| store.access.at.variables());
        let is_everywhere = |stored: Variables| inner.iter().all(|own| stored.contains(*own));
        inner.is_empty()
            || (stores.into_iter().all(is_everywhere)
                && !self.terms.iter().any(|id| combines(self.body, *id)))
    }

    fn has_lookups(&self) -> bool {
        self.terms.iter().any(|id| is_lookup(self.body, *id))
    }

    fn merge(&self, variables: &[Variable]) -> Vec<Axis> {
        axes::merge(self.body, variables, &self.affines)
    }

    /// `axes` in vectors with as many lanes as their length allows.
    fn vectors_along(&self, axes: Vec<Axis>, facts: &mut Facts) -> Space {
        let width = facts.width(&axes, self.most_lanes(&axes));
        Space::new(axes, width)
    }

    /// The lanes that make a piece of the narrowest type that is accessed along the last of `axes`.
    fn most_lanes(&self, axes: &[Axis]) -> i64 {
        let loads = self.terms.iter().map(|id| self.body.term(*id));
        let loads = loads.filter(|term| matches!(term.operation, Operation::Load { .. }));
        let stores = self.body.stores.iter().map(|store| self.body.term(store.value));
        let varying = loads
            .chain(stores)
            .filter(|term| axes.last().is_some_and(|axis| term.variables.contains(axis.variable)));
        varying.map(|term| piece_lanes(term.dtype)).max().unwrap_or(1)
    }

    fn elementwise(&self, axes: Vec<Axis>, facts: &mut Facts) -> Step {
        /// From this many vectors on, every multiprocessor is full even if a thread takes several.
        const MANY: i64 = 1 << 19;
        /// Measured on an H100: with this many loads in flight for one vector, a second only costs registers.
        const ENOUGH_LOADS: usize = 5;
        /// With fewer, most threads of a square would idle, and a warp's loads are long runs anyway.
        const FEWEST_COLUMNS: i64 = 8;
        // A thread that stored two pieces would fill half of each sector at a time.
        let stored =
            self.body.stores.iter().map(|store| piece_lanes(self.body.term(store.value).dtype));
        let most = stored.min().unwrap_or(MOST_LANES).max(4).min(self.most_lanes(&axes));
        let width = facts.width(&axes, most);
        let space = Space::new(axes, width);
        if let Some((column, others)) = space.axes.split_last()
            && typical(&column.extent, facts.symbol_count()) >= FEWEST_COLUMNS
            && let Some(row) = others
                .iter()
                .rposition(|row| !self.transposed(row, column, facts.symbol_count()).is_empty())
        {
            return self.transposing(space, row, facts);
        }
        let count = space.count();
        let loads = self.terms.iter().filter(|id| is_load(self.body, **id));
        let each =
            if loads.count() >= ENOUGH_LOADS || facts.context.guards.less(&count, &MANY.into()) {
                1
            } else {
                (8 / space.width).clamp(2, 4)
            };
        // Results have the same bits either way, so the hint needs no guard.
        let is_many = facts.context.guards.hint(&count) >= MANY_THREADS * each;
        let block = if is_many && each * space.width < MOST_LANES { 4 * THREADS } else { THREADS };
        let buffers = slots_read(self.body, &self.terms).len() + self.body.stores.len();
        let each = facts
            .context
            .machine
            .tuning
            .scaled(&each.into(), buffers)
            .as_constant()
            .unwrap_or(each)
            .min(16);
        let threads = Threads { count: block, lanes: space.width, residents: 1 };
        let mut tile = facts.start(self.body, &self.terms, threads, &[axes::count(&space.axes)]);
        let (outputs, first) = (tile.outputs(), first_point(&mut tile, block * each));
        tile.store_points(&outputs, each as usize, |tile, number| {
            let number = tile.plus(first, number as i64 * block);
            let point = space.point(tile, number, block * each);
            (space.bind(tile, point.number), point.exists)
        });
        facts.finish(
            tile,
            count.ceil_div(block * each),
            format!("elementwise [{}]", space.describe()),
        )
    }

    /// The loads that are contiguous along `row`, and not along `column`.
    fn transposed(&self, row: &Axis, column: &Axis, symbol_count: usize) -> Vec<TermId> {
        let is_transposed =
            |id: &TermId| is_transposed(self.body, *id, row, column.variable, symbol_count);
        self.terms.iter().copied().filter(is_transposed).collect()
    }

    /// Each thread takes a square, and turns the transposed loads in its registers. A warp takes four by
    /// eight squares, so it reads and writes whole sectors in both directions without shared memory.
    fn transposing(&self, space: Space, row: usize, facts: &mut Facts) -> Step {
        /// The columns that sixteen threads cover, with four single elements each.
        const LONG_LINE: i64 = 64;
        let (summary, count) =
            (format!("transposing [{}]", space.describe()), axes::count(&space.axes));
        let mut others = space.axes;
        let (column, row) = (others.pop().expect("there is a column"), others.remove(row));
        let transposed = self.transposed(&row, &column, facts.symbol_count());
        let lanes = facts.width(std::slice::from_ref(&row), space.width);
        let width = match lanes {
            4.. => 4,
            _ if typical(&column.extent, facts.symbol_count()) >= LONG_LINE => 16,
            _ => 8,
        };
        let height = THREADS / width;
        let (rows, columns) =
            (Space::new(vec![row.clone()], lanes), Space::new(vec![column.clone()], lanes));
        // A block of single elements would take less time than starting it.
        let repeats = (4 / lanes).max(1);
        let (row_blocks, column_blocks) =
            (rows.count().ceil_div(height * repeats), columns.count().ceil_div(width * repeats));

        let mut tile = facts.start(
            self.body,
            &self.terms,
            Threads { count: THREADS, lanes, residents: 1 },
            &[count],
        );
        let (outputs, index, thread) = (tile.outputs(), tile.builder.tile(), tile.builder.thread());
        let (index, column_block) = tile.divide(index, &column_blocks);
        let (index, row_block) = tile.divide(index, &row_blocks);
        tile.bind_flat(&others, index);
        let (down, across) = tile.split(thread, width);
        let firsts = [
            tile.join(row_block, height * repeats, down),
            tile.join(column_block, width * repeats, across),
        ];
        let bind = |tile: &mut Tile, square: i64, along: Variable, lane: usize| {
            let sides = [
                (&rows, firsts[0], square / repeats, height),
                (&columns, firsts[1], square % repeats, width),
            ];
            let [down, across] = sides.map(|(space, first, repeat, threads)| {
                let number = tile.plus(first, repeat * threads);
                let point = space.point(tile, number, threads * repeats);
                (space.bind(tile, point.number), point.exists)
            });
            let (is_along_rows, lane) = (along == row.variable, tile.builder.int(lane as i64));
            tile.bind(if is_along_rows { column.variable } else { row.variable }, lane);
            (if is_along_rows { down.0 } else { across.0 }, tile.builder.and(down.1, across.1))
        };
        let mut turn = |square: i64, id: TermId| {
            let load = |tile: &mut Tile, lane: usize| {
                let (chunk, _) = bind(tile, square, row.variable, lane);
                tile.vector(id, chunk)
            };
            let loaded: Vec<_> =
                (0..lanes as usize).map(|lane| tile.scoped(|tile| load(tile, lane))).collect();
            (id, tile.builder.transpose(&loaded))
        };
        let squares: Vec<Vec<_>> = (0..repeats * repeats)
            .map(|square| transposed.iter().map(|id| turn(square, *id)).collect())
            .collect();
        tile.store_points(&outputs, squares.len() * lanes as usize, |tile, point| {
            let (square, lane) = (point / lanes as usize, point % lanes as usize);
            squares[square].iter().for_each(|(id, turned)| tile.assume(*id, turned[lane]));
            bind(tile, square as i64, column.variable, lane)
        });
        facts.finish(tile, axes::count(&others) * row_blocks * column_blocks, summary)
    }
}

/// This thread's first point, where a tile has `points`.
fn first_point(tile: &mut Tile, points: i64) -> Scalar {
    let (index, thread) = (tile.builder.tile(), tile.builder.thread());
    tile.join(index, points, thread)
}
