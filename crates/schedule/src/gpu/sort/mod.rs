//! Sorts. Each key is joined with its position to an *entry*, so no two are equal and any method is stable.
//!
//! A row that fits shared memory goes through a `network` in one launch. So do the parts of a longer one, if few of
//! its elements are wanted: the best of each part meet in the next launch. Other rows take `radix` passes.

mod entries;
mod exchanges;
mod network;
mod radix;

use seamweld_fuse::{Body, Nest, Operation, TermId, Variable};
use seamweld_graph::Size;
use seamweld_kernel::{DType, Scalar};

use super::facts::{Facts, Threads, power_of_two_above};
use super::space::{Point, Space};
use crate::terms::stored_terms;
use crate::tile::Tile;
use crate::{Recipe, Step, axes};
use entries::{Entries, Entry, Format};

struct Sort<'b> {
    body: &'b Body,
    id: TermId,
    rows: Space,
    /// The axes of a row's keys, and of its results.
    positions: Space,
    ranks: Space,
    /// The bits that number those.
    position_bits: u32,
    rank_bits: u32,
    format: Format,
}

/// The slots that a launch reads and writes, besides the sort's own.
#[derive(Clone, Copy, Default)]
struct Route {
    /// With none, it evaluates the keys.
    from: Option<usize>,
    /// With none, it stores the result.
    to: Option<usize>,
}

/// `None` if `body` is no sort.
pub(super) fn schedule(body: &Body, facts: &mut Facts) -> Option<Recipe> {
    let sort = Sort::new(body, facts)?;
    let mut steps = network::steps(&sort, facts).unwrap_or_else(|| radix::steps(&sort, facts));
    let (step, _) = steps.pop().expect("a sort takes a launch");
    Some(Recipe { preparations: steps, step })
}

/// The bits that number `count` things, and at least one.
fn bits_for(count: &Size, facts: &mut Facts) -> u32 {
    power_of_two_above(facts.class(count, 2, 1 << 30)).ilog2().max(1)
}

impl<'b> Sort<'b> {
    fn new(body: &'b Body, facts: &mut Facts) -> Option<Self> {
        let store = body.stores.first()?;
        let term = body.term(store.value);
        let (Operation::Sort, Nest::Rows { outer, inner }) = (&term.operation, &body.nest) else {
            return None;
        };
        let mut affines = axes::affines_of(body, &stored_terms(body));
        affines.push(&store.access.at);
        let space = |variables: &[Variable]| Space::new(axes::merge(body, variables, &affines), 1);
        let ranks = Vec::from_iter((term.variables - outer.iter().collect()).iter());
        let [rows, positions, ranks] = [outer, inner, &ranks].map(|own| space(own));
        let position_bits = bits_for(&positions.count(), facts);
        let rank_bits = bits_for(&ranks.count(), facts).min(position_bits);
        let format = Format::new(body.term(term.operands[0]).dtype, position_bits);
        Some(Self {
            body,
            id: store.value,
            rows,
            positions,
            ranks,
            position_bits,
            rank_bits,
            format,
        })
    }

    /// The slot that the launch after `steps` may fill.
    fn next_slot(&self, steps: &[(Step, Size)]) -> usize {
        self.body.fixed_slots.len() + steps.len()
    }

    /// Starts a kernel that follows `route`, and also reads `tables`.
    fn start(
        &self,
        threads: Threads,
        route: Route,
        tables: &[usize],
        facts: &mut Facts,
    ) -> Tile<'b> {
        /// No slot has more bytes for each key, padding and all.
        const MOST_BYTES: i64 = 24;
        let terms = if route.from.is_none() { stored_terms(self.body) } else { Vec::new() };
        let reads = Vec::from_iter(tables.iter().copied().chain(route.from));
        let counts = [self.rows.count() * self.positions.count() * MOST_BYTES];
        facts.start_with(self.body, &terms, threads, &counts, [&reads, route.to.as_slice()])
    }

    /// The entry at `position` of `row`. Positions run up to a multiple of `span`, and those past the end come last.
    fn evaluate(&self, tile: &mut Tile, row: Scalar, position: Scalar, span: i64) -> Entry {
        let point = self.positions.point(tile, position, span);
        let key = tile.scoped(|tile| {
            self.rows.bind(tile, row);
            let chunk = self.positions.bind(tile, point.number);
            tile.vector(self.body.term(self.id).operands[0], chunk)
        });
        let key = self.format.key_or_highest(tile, point.exists, key);
        self.format.join(&mut tile.builder, key, position)
    }

    /// The rows of `length` entries in `slot`.
    fn entries(&self, tile: &mut Tile, slot: usize, length: &Size) -> Entries {
        let start = tile.slot(slot);
        self.format.entries(tile, start, &(self.rows.count() * length))
    }

    /// As [`Self::evaluate`], from such rows.
    fn load(
        &self,
        tile: &mut Tile,
        slot: usize,
        length: &Size,
        row: Scalar,
        position: Scalar,
        span: i64,
    ) -> Entry {
        let (point, start) = (Point::among(tile, position, length, span), tile.times(row, length));
        let index = tile.builder.add(start, point.number);
        let entry = self.entries(tile, slot, length).load(tile, index);
        self.format.or_last(tile, point.exists, entry)
    }

    /// Stores that `entry` has `rank` in `row`.
    fn conclude(&self, tile: &mut Tile, row: Scalar, rank: Scalar, entry: &Entry) {
        tile.scoped(|tile| {
            self.rows.bind(tile, row);
            let (chunk, output) = (self.ranks.bind(tile, rank), tile.outputs().remove(0));
            let position = self.format.position(&mut tile.builder, entry);
            let position = tile.builder.cast(DType::U32, DType::I64, position);
            tile.assume(self.id, position);
            tile.store(&output, chunk);
        })
    }

    fn describe(&self) -> String {
        let [rows, positions, ranks] =
            [&self.rows, &self.positions, &self.ranks].map(Space::describe);
        format!("sort [{rows}] for [{ranks}] of [{positions}]")
    }
}
