//! Attention in one pass over the keys. A tile keeps its queries in scratch memory; the scores of a block
//! of keys never leave registers, and the sums are rescaled whenever a row's maximum grows.

mod groups;
mod logits;
mod mask;
mod running;
mod softmax;
pub(super) mod streamed;

use seamweld_fuse::{Body, TermId};
use seamweld_graph::Size;
use seamweld_kernel::block::{DOT_ROWS, Dot};
use seamweld_kernel::{Comparison, DType, Factor, Literal, Pointer, Scalar, Vector};

use super::epilogue::{self, Epilogue};
use super::form::{Form, Method, Unit, source};
use super::matrix::{RING_BYTES, bind_tile, offset, own_rows};
use super::operand::{Block, Operand};
use crate::axes::{self, Axis};
use crate::gpu::facts::{Facts, Threads, power_of_two_above};
use crate::gpu::preparation::{is_fixed, on_host};
use crate::gpu::space::{Space, ceil_div};
use crate::gpu::{Gpu, Precision, loops};
use crate::tile::Tile;
use crate::{Recipe, Step};
pub(super) use groups::grouped;
use mask::{Masks, Reach, Search, Summary};
use running::Running;
use softmax::Softmax;

const F32: DType = DType::F32;
/// From this many keys on, a summary of the masks is worth its launch.
const SUMMARISED_KEYS: i64 = 256;

struct Attention {
    scores: TermId,
    softmax: Softmax,
    masks: Masks,
    summary: Option<Summary>,
    unit: Unit,
    /// The queries, the keys and the values.
    operands: [Operand; 3],
    rows: Space,
    key: Axis,
    /// The depth of the scores, as so many panels of so many elements.
    panels: (i64, i64),
    shape: Shape,
}

#[derive(Clone, Copy)]
struct Shape {
    /// The rows and the columns of a tile.
    size: [i64; 2],
    /// The keys of a step: a whole number of lines.
    keys: i64,
    residents: i64,
    /// For the queries, and for the keys and the values.
    buffers: [i64; 2],
    is_fetched: bool,
}

/// The launches, if the weights are a softmax and a tile fits the card.
pub(super) fn recipe(
    body: &Body,
    form: &Form,
    scores: TermId,
    facts: &mut Facts,
) -> Option<Recipe> {
    let (mut attention, mut body) = (Attention::new(body, form, scores, facts)?, body.clone());
    let (unit, size) = (attention.unit, attention.shape.size);
    let epilogue = Epilogue::new(&body, form, unit, size, true, facts);
    attention.shape.is_fetched &= attention.bytes(&epilogue) <= facts.gpu.room(1);
    let shape = attention.shape;
    if attention.bytes(&epilogue) > facts.gpu.room(1) {
        return None;
    }
    let preparations = attention.summarise(&mut body, form, facts);

    let [batches, rows, columns, keys] = [&form.batch, &form.rows, &form.columns, &form.depth]
        .map(|variables| body.count(variables));
    let blocks = [rows.ceil_div(size[0]), columns.ceil_div(size[1])];
    let tiles = &batches * &blocks[0] * &blocks[1];
    let count = epilogue::threads(size[0]);
    let threads = Threads { count, lanes: unit.lanes(), residents: shape.residents as usize };
    let mut terms = Form::terms(&body);
    if let Some(Summary { rows, searches }) = &attention.summary {
        terms.extend(searches.iter().map(|search| search.load).chain([*rows]));
    }
    let mut tile =
        facts.start(&body, &terms, threads, &[tiles.clone(), rows.clone(), keys.clone()]);
    let mut numbers = bind_tile(&mut tile, form, &blocks, None);
    let mut sharers = facts.gpu.multiprocessors as i64 * shape.residents;
    if attention.summary.is_some() {
        numbers[0] = balanced(&mut tile, numbers[0], &blocks[0], shape.is_fetched);
        sharers -= 1 - sharers % 2;
    }
    let sums = attention.run(&mut tile, numbers);
    epilogue.run(&mut tile, &sums, attention.operands[2].factor, numbers, None);
    let summary = format!(
        "attention [{batches} x {rows} x {columns}] over {keys} keys, in {}tiles of {}x{}",
        if shape.is_fetched { "fetched " } else { "" },
        size[0],
        size[1]
    );
    let step = facts.finish_among(tile, tiles, summary, sharers, shape.registers(unit));
    Some(Recipe { preparations, step })
}

/// The block of rows for the tile at `position` of `count`. Later rows tend to see more keys, so they go first.
/// If an odd number of blocks take the tiles in turns, late and early rows alternate, and so they do for each.
fn balanced(tile: &mut Tile, position: Scalar, count: &Size, is_in_turns: bool) -> Scalar {
    let (last, (pair, is_early)) =
        (tile.size(&(count - 1)), tile.split(position, 1 + i64::from(is_in_turns)));
    let late = tile.builder.sub(last, pair);
    tile.builder.choose(is_early, pair, late)
}

fn rows(body: &Body, form: &Form, summary: Option<TermId>) -> Space {
    let terms = axes::nest_terms(body, summary.into_iter().chain([form.operands[0]]));
    Space::new(axes::merge(body, &form.rows, &axes::affines_of(body, &terms)), 1)
}

/// The tensor cores would round the weights to 16 bits. Unless the graph does that itself, results of more bits
/// must not show it; and it is not worth it for fewer keys than one of their instructions takes.
fn unit(body: &Body, form: &Form, operands: &[TermId], facts: &mut Facts) -> Unit {
    const FEWEST_KEYS: i64 = 16;
    let (is_rounded, precision) = (|id: TermId| body.term(id).dtype.is_half(), facts.gpu.precision);
    let dtype = Unit::new(body, operands, precision).dtype;
    let may_round = precision == Precision::BF16
        || is_rounded(source(body, form.operands[0]).0)
        || (dtype.is_half()
            && body.stores.iter().all(|store| is_rounded(store.value))
            && facts.context.guards.at_most(&FEWEST_KEYS.into(), &body.count(&form.depth)));
    Unit {
        dtype: if may_round { dtype } else { dtype.working() },
        is_tf32: false,
        method: Method::Dots,
    }
}

/// The most columns of a tile. Each tile of a wider head makes all the scores again.
fn widest_head(unit: Unit, gpu: Gpu) -> i64 {
    let has_room = unit.has_tensor_cores() && gpu.shared_bytes >= 200 << 10;
    unit.line() * if has_room { 4 } else { 2 }
}

impl Shape {
    /// Measured on an H100: small tiles keep more warps busy, unless the sums fill the registers anyway.
    /// Only then do fetches pay for their loader's registers.
    fn new(
        body: &Body,
        form: &Form,
        unit: Unit,
        [depth, columns]: [i64; 2],
        can_fetch: bool,
        facts: &mut Facts,
    ) -> Self {
        let widest = widest_head(unit, facts.gpu);
        let (queries, guards) =
            (body.count(form.batch.iter().chain(&form.rows)), &mut facts.context.guards);
        let has_one_block =
            body.count(&form.rows).as_constant().is_some_and(|rows| rows <= DOT_ROWS as i64);
        let is_long = unit.has_tensor_cores()
            && depth <= widest
            && facts.gpu.shared_bytes >= 160 << 10
            && guards.at_most(&SUMMARISED_KEYS.into(), &body.count(&form.depth))
            && (has_one_block
                || guards.at_most(&(32 * facts.gpu.multiprocessors).into(), &queries));
        let is_tall = is_long && columns > 64 && !has_one_block;
        let (height, keys) = (
            if is_tall { 128 } else { 64 },
            if is_long && depth.max(columns) <= 2 * unit.line() {
                2 * unit.line()
            } else {
                unit.line()
            },
        );
        let mut shape = Self {
            size: [height, columns],
            keys,
            residents: 1,
            buffers: [1, 2],
            is_fetched: is_tall && can_fetch,
        };
        shape.residents =
            ((1 << 16) / (epilogue::threads(height) * shape.registers(unit))).clamp(1, 4);
        shape
    }

    /// A thread has its sums, its scores, their weights and about 40 other registers.
    fn registers(&self, unit: Unit) -> i64 {
        (self.size[1] / 2 + self.keys * 3 / 4) * unit.dtype.working().bytes() as i64 / 4 + 40
    }
}

impl Attention {
    fn new(body: &Body, form: &Form, scores: TermId, facts: &mut Facts) -> Option<Self> {
        let softmax = Softmax::find(body, form.operands[0], form.depth.iter().collect())?;
        let affines = axes::affines_of(body, &axes::nest_terms(body, [form.operands[0]]));
        let [key] = <[Axis; 1]>::try_from(axes::merge(body, &form.depth, &affines)).ok()?;
        let inner = Form::new(body, scores, facts.symbol_count());
        let terms = [inner.operands[0], inner.operands[1], form.operands[1]];
        let unit = unit(body, form, &terms, facts);
        let is_uniform = terms.iter().all(|id| body.term(*id).dtype == body.term(terms[0]).dtype);
        let depth = body
            .count(&inner.depth)
            .as_constant()
            .filter(|_| unit.dtype.is_float() && is_uniform)?;
        let operands = [
            Operand::new(body, terms[0], [&form.rows, &inner.depth], unit, facts),
            Operand::new(body, terms[1], [&form.depth, &inner.depth], unit, facts),
            Operand::new(body, terms[2], [&form.columns, &form.depth], unit, facts),
        ];
        // A deeper head leaves no room for more than the usual columns.
        let widest = widest_head(unit, facts.gpu);
        let widest = if depth <= widest { widest } else { 2 * unit.line() };
        let columns = power_of_two_above(body.count(&form.columns).as_constant()?)
            .clamp(operands[2].granule(), widest);
        // Masks are then loaded in pairs.
        facts.width(std::slice::from_ref(&key), unit.lanes());
        let can_fetch = operands.iter().all(Operand::can_be_fetched);
        let panel = power_of_two_above(depth).clamp(2 * unit.lanes(), unit.line());
        Some(Self {
            scores,
            masks: Masks::find(body, softmax.logits, scores),
            summary: None,
            softmax,
            unit,
            operands,
            rows: rows(body, form, None),
            key,
            panels: (ceil_div(depth, panel), panel),
            shape: Shape::new(body, form, unit, [depth, columns], can_fetch, facts),
        })
    }

    /// The launches that let tiles skip keys, if that pays. A single block of rows would gain nothing, since what it
    /// skips has to be searched.
    fn summarise(&mut self, body: &mut Body, form: &Form, facts: &mut Facts) -> Vec<(Step, Size)> {
        let guards = &mut facts.context.guards;
        let is_worthwhile = !self.masks.is_empty()
            && guards.at_most(&SUMMARISED_KEYS.into(), &self.key.extent)
            && guards.at_most(&self.key.extent, &i64::from(i32::MAX).into())
            && guards.less(&self.shape.size[0].into(), &body.count(&form.rows));
        let Some((load, writer, bytes)) =
            is_worthwhile.then(|| self.masks.summarise(body, form)).flatten()
        else {
            return Vec::new();
        };
        let step = match writer.stores.iter().all(|store| is_fixed(&writer, store.value)) {
            true => on_host(writer, facts),
            false => loops::step(&writer, facts),
        };
        let (mut steps, mut searches) = (vec![(step, bytes)], Vec::new());
        let inner = Form::new(body, self.scores, facts.symbol_count());
        let keys = self.masks.is_any_added().then_some((inner.operands[1], &inner.depth));
        for (operand, width) in keys.into_iter().chain([(form.operands[1], &form.columns)]) {
            let (search, writer, bytes) = Search::new(body, form, source(body, operand).0, width);
            steps.push((loops::step(&writer, facts), bytes));
            searches.push(search);
        }
        (self.summary, self.rows) =
            (Some(Summary { rows: load, searches }), rows(body, form, Some(load)));
        steps
    }

    /// The scratch memory of a tile. A ring of fetches is never free for the epilogue.
    fn bytes(&self, epilogue: &Epilogue) -> i64 {
        let Shape { size, keys, buffers, is_fetched, .. } = self.shape;
        let step = self.panels.0 * Operand::bytes(keys) + self.value_bytes();
        let operands = buffers[0] * self.panels.0 * Operand::bytes(size[0]) + buffers[1] * step;
        if is_fetched {
            operands + RING_BYTES + epilogue.bytes()
        } else {
            operands.max(epilogue.bytes())
        }
    }

    fn value_bytes(&self) -> i64 {
        self.shape.keys / self.unit.line() * Operand::bytes(self.shape.size[1])
    }

    fn block(&self, numbers: [Scalar; 2], size: [i64; 2], destination: Pointer) -> Block {
        let threads = epilogue::threads(self.shape.size[0]);
        Block { numbers, size, destination, threads, is_fetched: self.shape.is_fetched }
    }

    /// Stages block `number` of the queries or the keys, and returns its panels.
    fn stage_panels(&self, tile: &mut Tile, side: usize, number: Scalar) -> Vec<Pointer> {
        let outer = [self.shape.size[0], self.shape.keys][side];
        let bytes = self.panels.0 * Operand::bytes(outer);
        let buffer = tile.builder.begin_stage(bytes as usize, self.shape.buffers[side] as usize);
        let stage = |panel: i64| {
            let destination = offset(tile, buffer, panel * Operand::bytes(outer));
            let block =
                self.block([number, tile.builder.int(panel)], [outer, self.panels.1], destination);
            self.operands[side].stage(tile, &block);
            destination
        };
        let panels = (0..self.panels.0).map(stage).collect();
        tile.builder.end_stage();
        panels
    }

    /// Stages a step's values for block `number` of the columns, and returns those for each line of weights.
    fn stage_values(&self, tile: &mut Tile, number: Scalar, step: Scalar) -> Vec<Pointer> {
        let (size, lines) =
            ([self.shape.size[1], self.unit.line()], self.shape.keys / self.unit.line());
        let buffer =
            tile.builder.begin_stage(self.value_bytes() as usize, self.shape.buffers[1] as usize);
        let first = tile.times(step, lines);
        let stage = |line: i64| {
            let destination = offset(tile, buffer, line * Operand::bytes(size[0]));
            let block = self.block([number, tile.plus(first, line)], size, destination);
            self.operands[2].stage(tile, &block);
            destination
        };
        let values = (0..lines).map(stage).collect();
        tile.builder.end_stage();
        values
    }

    fn reach(&self, tile: &mut Tile, number: Scalar) -> Reach {
        let (first, end) = (tile.builder.int(0), tile.size(&self.key.extent));
        match &self.summary {
            Some(summary) => {
                Reach::load(tile, summary, &self.rows, number, self.shape.size[0], end)
            }
            None => {
                Reach { first, end, plain_end: if self.masks.is_empty() { end } else { first } }
            }
        }
    }

    fn zeros(&self, tile: &mut Tile, columns: i64) -> Vec<Vector> {
        vec![tile.zero(F32); Dot::vectors(columns as usize, self.unit.lanes() as usize)]
    }

    /// This thread's share of the tile's results.
    fn run(&self, tile: &mut Tile, numbers: [Scalar; 2]) -> Vec<Vector> {
        let Shape { size: [height, columns], keys, .. } = self.shape;
        let queries = self.stage_panels(tile, 0, numbers[0]);
        let ((upper, _), reach) = (epilogue::seat(tile), self.reach(tile, numbers[0]));
        let upper = tile.join(numbers[0], height, upper);
        let rows = [0, 8].map(|below| {
            let row = tile.plus(upper, below);
            self.rows.point(tile, row, height).number
        });
        let end = tile.plus(reach.end, keys - 1);
        let [first, end] = [reach.first, end].map(|key| tile.split(key, keys).0);
        let zeros = self.zeros(tile, columns);
        let start = Running::start(tile, zeros);
        let (step, carried) = tile.builder.begin_loop(first, end, 1, &start.vectors());
        let next = tile.scoped(|tile| {
            let (keys, values) =
                (self.stage_panels(tile, 1, step), self.stage_values(tile, numbers[1], step));
            let (scores, mut running) =
                (self.scores(tile, &queries, &keys), Running::of(tile, &carried));
            let logits = self.logits(tile, &scores, step, rows, reach.plain_end);
            let weights = running.update(tile, logits, self.unit.has_tensor_cores());
            let dot =
                self.unit.dot(columns, self.unit.line(), [false, self.operands[2].is_transposed]);
            for (weights, values) in weights.chunks(weights.len() / values.len()).zip(values) {
                running.sums =
                    tile.builder.dot(dot, Factor::Vectors(weights), values, &running.sums);
            }
            tile.builder.await_dots(0);
            running.vectors()
        });
        let last = tile.builder.end_loop(&next);
        tile.builder.await_dots(0);
        Running::of(tile, &last)
            .results(tile, &self.softmax, |tile, half| self.rows.bind(tile, rows[half]))
    }

    /// Starts the dots of the queries with a step's keys.
    fn scores(&self, tile: &mut Tile, queries: &[Pointer], keys: &[Pointer]) -> Vec<Vector> {
        let orders = [0, 1].map(|side| self.operands[side].is_transposed);
        let (dot, zeros) = (
            self.unit.dot(self.shape.keys, self.panels.1, orders),
            self.zeros(tile, self.shape.keys),
        );
        queries.iter().zip(keys).fold(zeros, |scores, (queries, keys)| {
            let queries = own_rows(tile, *queries);
            tile.builder.dot(dot, queries, *keys, &scores)
        })
    }
}

/// `value`, or `otherwise` for a row whose `maximum` shows that it has had no logit above minus infinity.
fn unless_empty(tile: &mut Tile, maximum: Vector, value: Vector, otherwise: f64) -> Vector {
    let [lowest, otherwise] = [f64::NEG_INFINITY, otherwise].map(|value| constant(tile, value));
    let is_empty = tile.builder.compare(Comparison::Equal, F32, maximum, lowest);
    tile.builder.select(is_empty, otherwise, value)
}

fn constant(tile: &mut Tile, value: f64) -> Vector {
    tile.builder.constant(Literal::from_f64(F32, value))
}
