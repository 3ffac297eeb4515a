//! Attention for a few queries, as in decoding, which would leave a tile of dots almost empty.
//!
//! A team of threads takes one key and its value at a time, each thread a piece of both, and all of a block's loads
//! are in flight together. If that is too little for all the keys and leaves the card idle, they are cut into parts,
//! whose mixes a second launch merges.

mod crew;
mod mix;
mod walk;

use seamweld_fuse::{Body, TermId, Variable, are_few_queries};
use seamweld_graph::Size;
use seamweld_kernel::block::WARP;
use seamweld_kernel::{DType, Scalar};

use super::softmax::Softmax;
use crate::gpu::facts::{Facts, Threads, piece_lanes, power_of_two_above};
use crate::gpu::product::form::{Form, source};
use crate::gpu::space::Space;
use crate::tile::Tile;
use crate::{Recipe, Step, axes};
use crew::{Crew, ROW_VECTORS};
use mix::{Mix, Record};

struct Stream<'b> {
    body: &'b Body,
    /// The scores and the results.
    products: [TermId; 2],
    /// The queries, the keys and the values.
    operands: [TermId; 3],
    softmax: Softmax,
    batch: Space,
    /// Queries that share their keys and values.
    rows: Space,
    keys: Space,
    depth: Space,
    columns: Space,
    /// The threads that share a key.
    team: i64,
}

/// The launches, if the queries are few, the weights are a softmax and a head fits a team's registers.
pub(in crate::gpu::product) fn recipe(
    body: &Body,
    form: &Form,
    scores: TermId,
    facts: &mut Facts,
) -> Option<Recipe> {
    let stream = Stream::new(body, form, scores, facts)?;
    let crew = Crew::new(&stream, facts);
    let first = stream.over_keys(crew, facts);
    if crew.parts == 1 {
        return Some(first.into());
    }
    let bytes = stream.batch.count() * stream.rows.count() * crew.parts * stream.record().bytes();
    Some(Recipe { preparations: vec![(first, bytes)], step: stream.over_parts(crew.parts, facts) })
}

impl<'b> Stream<'b> {
    fn new(body: &'b Body, form: &Form, scores: TermId, facts: &mut Facts) -> Option<Self> {
        let softmax = Softmax::find(body, form.operands[0], form.depth.iter().collect())?;
        let inner = Form::new(body, scores, facts.symbol_count());
        let operands = [inner.operands[0], inner.operands[1], form.operands[1]];
        let is_single = |id: &TermId| body.term(*id).dtype.working() == DType::F32;
        let [queries, keys] = [&form.rows, &form.depth].map(|own| body.count(own));
        if !operands.iter().all(is_single)
            || !are_few_queries(&queries, &keys, &mut facts.context.guards)
        {
            return None;
        }
        let stores = body.stores.iter().map(|store| &store.access.at);
        let affines = Vec::from_iter(stores.chain(axes::affines_of(body, &Form::terms(body))));
        let space = |variables: &[Variable]| Space::new(axes::merge(body, variables, &affines), 1);
        let is_shared = |variable: &&Variable| {
            body.extents[variable.0].as_constant().is_some()
                && operands[1..].iter().all(|id| !body.term(*id).variables.contains(**variable))
        };
        let (rows, batch): (Vec<_>, Vec<_>) =
            form.batch.iter().chain(&form.rows).partition(is_shared);

        let (mut depth, mut columns) = (space(&inner.depth), space(&form.columns));
        let widest = piece_lanes(body.term(source(body, operands[1]).0).dtype);
        depth.width = facts.width(&depth.axes, widest).min(facts.width(&columns.axes, widest));
        columns.width = depth.width;
        let points = depth.count().as_constant()?.max(columns.count().as_constant()?);
        (points <= ROW_VECTORS * WARP as i64).then(|| Self {
            body,
            products: [scores, form.term],
            operands,
            softmax,
            batch: space(&batch),
            rows: space(&rows),
            keys: space(&form.depth),
            depth,
            columns,
            team: power_of_two_above(points).min(WARP as i64),
        })
    }

    /// How many points of a head's `space` each thread of a team has.
    fn vectors(&self, space: &Space) -> i64 {
        space.count().ceil_div(self.team).as_constant().expect("a head has a constant size")
    }

    fn record(&self) -> Record {
        Record { team: self.team, lanes: self.depth.width, vectors: self.vectors(&self.columns) }
    }

    /// The slot for the mixes of the parts.
    fn slot(&self) -> usize {
        self.body.fixed_slots.len()
    }

    /// Starts a kernel with so many threads and tiles, which also reads and writes these slots.
    fn start(
        &self,
        threads: Threads,
        tiles: &Size,
        slots: [&[usize]; 2],
        facts: &mut Facts,
    ) -> Tile<'b> {
        let counts = [tiles * ROW_VECTORS * self.record().bytes(), self.keys.count()];
        facts.start_with(self.body, &Form::terms(self.body), threads, &counts, slots)
    }

    fn summary(&self) -> String {
        let [batches, rows, keys] = [&self.batch, &self.rows, &self.keys].map(Space::count);
        let columns = self.columns.count() * self.columns.width;
        format!("streamed attention [{batches} x {rows} x {columns}] over {keys} keys")
    }

    fn over_keys(&self, crew: Crew, facts: &mut Facts) -> Step {
        let (blocks, slots) = (self.rows.count().ceil_div(crew.rows), [self.slot()]);
        let tiles = self.batch.count() * &blocks * crew.parts;
        let threads =
            Threads { count: crew.threads, lanes: self.depth.width, residents: crew.residents() };
        let writes = &slots[..usize::from(crew.parts > 1)];
        let mut tile = self.start(threads, &tiles, [&[], writes], facts);
        let index = tile.builder.tile();
        let (index, block) = tile.divide(index, &blocks);
        let (batch, part) = tile.split(index, crew.parts);
        self.batch.bind(&mut tile, batch);
        let first_row = tile.times(block, crew.rows);
        let mixes = self.walk(&mut tile, crew, first_row, part);
        self.record().across_block(
            &mut tile,
            crew.threads,
            &mixes,
            |tile, row, mix, mut is_writer| {
                let row = tile.builder.add(first_row, row);
                let row = self.rows.point(tile, row, crew.rows);
                is_writer = tile.builder.and(is_writer, row.exists);
                if crew.parts == 1 {
                    return self.finish(tile, row.number, mix, is_writer);
                }
                let earlier = tile.times(batch, self.rows.count());
                let row = tile.builder.add(earlier, row.number);
                let place = (tile.slot(self.slot()), tile.join(row, crew.parts, part));
                tile.when(is_writer, |tile| self.record().store(tile, place, &mix));
            },
        );
        let summary = match crew.parts {
            1 => format!("{}, {} threads each", self.summary(), crew.threads),
            parts => format!("{}, in {parts} parts", self.summary()),
        };
        facts.finish(tile, tiles, summary)
    }

    /// The second launch, in which a block merges the parts of one row.
    fn over_parts(&self, parts: i64, facts: &mut Facts) -> Step {
        let tiles = self.batch.count() * self.rows.count();
        let count = crew::merging_threads(parts, self.team);
        let threads = Threads { count, lanes: self.depth.width, residents: 1 };
        let mut tile = self.start(threads, &(&tiles * parts), [&[self.slot()], &[]], facts);
        let (index, start) = (tile.builder.tile(), tile.slot(self.slot()));
        let (batch, row) = tile.divide(index, &self.rows.count());
        self.batch.bind(&mut tile, batch);
        let first = tile.advance(start, index, parts * self.record().bytes());
        let mix = self.record().merge(&mut tile, (first, parts), count);
        self.record().across_block(&mut tile, count, &[mix], |tile, _, mix, is_writer| {
            self.finish(tile, row, mix, is_writer)
        });
        facts.finish(tile, tiles, format!("{}, merging {parts} parts", self.summary()))
    }

    /// Stores the results of a row, from its whole `mix`.
    fn finish(&self, tile: &mut Tile, row: Scalar, mut mix: Mix, is_writer: Scalar) {
        let (chunk, outputs) = (self.rows.bind(tile, row), tile.outputs());
        self.softmax.normalise(tile, [mix.maximum, mix.total], chunk, mix.sums.iter_mut());
        tile.store_points(&outputs, mix.sums.len(), |tile, copy| {
            let (chunk, exists) = self.bind_piece(tile, &self.columns, copy as i64);
            tile.assume(self.products[1], mix.sums[copy]);
            (chunk, tile.builder.and(exists, is_writer))
        });
    }
}
