//! Attention in one pass over the keys. A tile keeps its queries in scratch memory; the scores of a block
//! of keys never leave registers, and the sums are rescaled whenever a row's maximum grows.

use seamweld_fuse::{Body, Operation, TermId};
use seamweld_kernel::block::Dot;
use seamweld_kernel::{
    Binary, Combiner, Comparison, DType, Factor, Literal, Pointer, Scalar, Unary, Vector,
};

use super::epilogue::{self, Epilogue};
use super::form::{Form, Unit};
use super::matrix::{bind_tile, offset, own_rows};
use super::operand::{Block, DEPTH, OUTER, Operand};
use super::pipeline::{Pipeline, Turn};
use super::softmax::Softmax;
use crate::Step;
use crate::axes::{self, Axis};
use crate::gpu::facts::{Facts, Threads, power_of_two_above};
use crate::gpu::space::Space;
use crate::tile::{Chunk, Tile, working_type};

const F32: DType = DType::F32;

struct Attention {
    scores: TermId,
    softmax: Softmax,
    unit: Unit,
    /// The queries, the keys and the values.
    operands: [Operand; 3],
    rows: Space,
    key: Axis,
    /// The rows and the columns of a tile.
    size: [i64; 2],
    /// The depth of the scores, as so many panels of so many elements.
    panels: (i64, i64),
    /// The keys of a step: a whole number of lines.
    keys: i64,
}

/// What a thread knows of one of its two rows.
struct Running {
    maximum: Vector,
    /// Only this thread's share.
    sum: Vector,
}

/// The kernel, if the weights are a softmax and a tile fits the card.
pub(super) fn step(body: &Body, form: &Form, scores: TermId, facts: &mut Facts) -> Option<Step> {
    let attention = Attention::new(body, form, scores, facts)?;
    let Attention { unit, size, panels: (panels, _), keys, .. } = attention;
    let query_bytes = panels * Operand::bytes(size[0]);
    let buffer_bytes = attention.key_bytes() + keys / unit.line() * Operand::bytes(size[1]);
    let pipeline = Pipeline {
        steps: attention.key.extent.ceil_div(keys),
        buffer_bytes,
        buffers: 2,
        overlaps: false,
    };
    if query_bytes + pipeline.bytes() > facts.gpu.shared_bytes as i64 {
        return None;
    }
    // A thread has its sums, its scores, their weights and about 40 other registers.
    let registers = (size[1] / 2 + keys * 3 / 4) * working_type(unit.dtype).bytes() as i64 / 4 + 40;
    let residents = ((1 << 16) / (epilogue::threads(size[0]) * registers)).min(4);
    let epilogue = Epilogue::new(body, form, unit, size, facts);

    let [batches, rows, columns, keys] = [&form.batch, &form.rows, &form.columns, &form.depth]
        .map(|variables| body.count(variables));
    let blocks = [rows.ceil_div(size[0]), columns.ceil_div(size[1])];
    let tiles = &batches * &blocks[0] * &blocks[1];
    let threads = Threads {
        count: epilogue::threads(size[0]),
        lanes: unit.lanes(),
        residents: residents as usize,
    };
    let mut tile = facts.start(
        body,
        &Form::terms(body),
        threads,
        &[tiles.clone(), rows.clone(), keys.clone()],
    );
    let queries = tile.allocate(
        &(query_bytes + pipeline.bytes()).max(Epilogue::bytes(unit, size)).into(),
        DType::U8,
    );
    let numbers = bind_tile(&mut tile, form, &blocks);
    let sums = attention.run(&mut tile, &pipeline, numbers, queries);
    epilogue.run(&mut tile, &sums, attention.operands[2].factor, numbers, queries);
    let summary = format!(
        "attention [{batches} x {rows} x {columns}] over {keys} keys, in tiles of {}x{}",
        size[0], size[1]
    );
    Some(facts.finish(tile, tiles, summary))
}

impl Attention {
    fn new(body: &Body, form: &Form, scores: TermId, facts: &mut Facts) -> Option<Self> {
        let softmax = Softmax::find(body, form.operands[0], form.depth.iter().collect())?;
        let affines = axes::affines_of(body, &axes::nest_terms(body, [form.operands[0]]));
        let [key] = <[Axis; 1]>::try_from(axes::merge(body, &form.depth, &affines)).ok()?;
        let inner = Form::new(body, scores, facts.symbol_count());
        let terms = [inner.operands[0], inner.operands[1], form.operands[1]];
        let dtype = Unit::new(body, &terms, facts.gpu.precision).dtype;
        let unit = Unit { dtype, is_tf32: false };
        let is_uniform = terms.iter().all(|id| body.term(*id).dtype == body.term(terms[0]).dtype);
        let depth =
            body.count(&inner.depth).as_constant().filter(|_| dtype.is_float() && is_uniform)?;
        let operands = [
            Operand::new(body, terms[0], [&form.rows, &inner.depth], unit, None, facts),
            Operand::new(body, terms[1], [&form.depth, &inner.depth], unit, Some(OUTER), facts),
            Operand::new(body, terms[2], [&form.columns, &form.depth], unit, Some(DEPTH), facts),
        ];
        let columns = power_of_two_above(body.count(&form.columns).as_constant()?)
            .clamp(operands[2].granule(), 2 * unit.line());
        // Masks are then loaded in whole pieces.
        facts.width(std::slice::from_ref(&key), unit.lanes());
        // Measured on an H100: small tiles keep more warps busy, unless the sums fill the registers anyway.
        let (batches, rows, guards) =
            (body.count(&form.batch), body.count(&form.rows), &mut facts.context.guards);
        let is_long = unit.has_tensor_cores()
            && depth <= 128
            && facts.gpu.shared_bytes >= 160 << 10
            && guards.at_most(&1024.into(), &key.extent)
            && guards.at_most(&(256 * facts.gpu.multiprocessors).into(), &(batches * &rows));
        let has_mask = axes::nest_terms(body, [softmax.logits])
            .iter()
            .any(|id| matches!(body.term(*id).operation, Operation::Load { .. }));
        let is_tall = is_long && columns > 64;
        let keys = if is_tall || (is_long && !has_mask) { 2 * unit.line() } else { unit.line() };
        let panel = power_of_two_above(depth).clamp(2 * unit.lanes(), unit.line());
        Some(Self {
            scores,
            softmax,
            unit,
            operands,
            rows: Space::new(axes::merge(body, &form.rows, &affines), 1),
            key,
            keys,
            size: [if is_tall { 128 } else { 64 }, columns],
            panels: ((depth + panel - 1) / panel, panel),
        })
    }

    /// The scratch memory of a step's keys.
    fn key_bytes(&self) -> i64 {
        self.panels.0 * Operand::bytes(self.keys)
    }

    /// Stages `outer` rows of the queries or keys, panel after panel.
    fn stage_panels(
        &self,
        tile: &mut Tile,
        operand: usize,
        number: Scalar,
        outer: i64,
        start: Pointer,
    ) {
        let threads = epilogue::threads(self.size[0]);
        for panel in 0..self.panels.0 {
            let destination = offset(tile, start, panel * Operand::bytes(outer));
            let numbers = [number, tile.builder.int(panel)];
            self.operands[operand].stage(
                tile,
                &Block { numbers, size: [outer, self.panels.1], destination, threads },
            );
        }
    }

    /// Where the values for line number `line` of a step's weights are.
    fn values(&self, tile: &mut Tile, buffer: Pointer, line: i64) -> Pointer {
        offset(tile, buffer, self.key_bytes() + line * Operand::bytes(self.size[1]))
    }

    /// This thread's share of the tile's results.
    fn run(
        &self,
        tile: &mut Tile,
        pipeline: &Pipeline,
        numbers: [Scalar; 2],
        queries: Pointer,
    ) -> Vec<Vector> {
        let ([height, columns], keys, depth) = (self.size, self.keys, self.unit.line());
        self.stage_panels(tile, 0, numbers[0], height, queries);
        let stage = |tile: &mut Tile, step: Scalar, buffer: Pointer| {
            self.stage_panels(tile, 1, step, keys, buffer);
            for line in 0..keys / depth {
                let (destination, first) =
                    (self.values(tile, buffer, line), tile.times(step, keys / depth));
                let (numbers, threads) =
                    ([numbers[1], tile.plus(first, line)], epilogue::threads(height));
                self.operands[2]
                    .stage(tile, &Block { numbers, size: [columns, depth], destination, threads });
            }
        };
        let (upper, _) = epilogue::seat(tile);
        let upper = tile.join(numbers[0], height, upper);
        let rows = [0, 8].map(|below| {
            let row = tile.plus(upper, below);
            self.rows.point(tile, row, height).number
        });
        let (zero, lowest) = (tile.zero(F32), constant(tile, f64::NEG_INFINITY));
        let mut start = vec![lowest, zero, lowest, zero];
        start.resize(4 + Dot::vectors(columns as usize, self.unit.lanes() as usize), zero);
        let ring = offset(tile, queries, self.panels.0 * Operand::bytes(height));
        let mut sums = pipeline.run(tile, ring, &start, stage, |tile, turn, mut carried| {
            let mut logits = self.logits(tile, &turn, queries, rows);
            let (states, sums) = carried.split_at_mut(4);
            for (half, state) in states.chunks_mut(2).enumerate() {
                let mut running = Running::from(tile, state);
                running.update(
                    tile,
                    logits.iter_mut().skip(half).step_by(2).collect(),
                    sums.iter_mut().skip(half).step_by(2),
                );
                state.copy_from_slice(&[running.maximum, running.sum]);
            }
            let dot = self.unit.dot(columns, depth, [false, self.operands[2].is_transposed]);
            let lines = (0..).zip(logits.chunks(logits.len() / (keys / depth) as usize));
            let sums = lines.fold(sums.to_vec(), |sums, (line, weights)| {
                let values = self.values(tile, turn.buffer, line);
                tile.builder.dot(dot, Factor::Vectors(weights), values, &sums)
            });
            [&*states, &sums].concat()
        });
        let states: Vec<_> = sums.drain(..4).collect();
        for (half, state) in states.chunks(2).enumerate() {
            let running = Running::from(tile, state);
            tile.scoped(|tile| {
                self.normalise(tile, &running, rows[half], sums.iter_mut().skip(half).step_by(2))
            });
        }
        sums
    }

    /// What the softmax is taken of, for this step's keys.
    fn logits<'b>(
        &self,
        tile: &mut Tile<'b>,
        turn: &Turn<'_, 'b>,
        queries: Pointer,
        rows: [Scalar; 2],
    ) -> Vec<Vector> {
        let (body, keys) = (tile.body, self.keys);
        let dot = self.unit.dot(keys, self.panels.1, [self.operands[0].is_transposed, false]);
        let mut scores =
            vec![tile.zero(F32); Dot::vectors(keys as usize, self.unit.lanes() as usize)];
        for panel in 0..self.panels.0 {
            let lhs = offset(tile, queries, panel * Operand::bytes(self.size[0]));
            let (lhs, rhs) =
                (own_rows(tile, lhs), offset(tile, turn.buffer, panel * Operand::bytes(keys)));
            scores = tile.builder.dot(dot, lhs, rhs, &scores);
        }
        // Masks are loaded while the dots run.
        let terms = axes::nest_terms(body, [self.softmax.logits]);
        let load = |vector: usize| {
            tile.load_ahead(&terms, |tile| self.bind_scores(tile, turn.step, rows, vector))
        };
        let loaded: Vec<_> = (0..scores.len()).map(load).collect();
        (turn.refill)(tile);
        tile.builder.await_dots(0);
        let evaluate = |tile: &mut Tile, vector: usize| {
            let chunk = self.bind_scores(tile, turn.step, rows, vector);
            tile.assume_all(&loaded[vector]);
            self.assume_scores(tile, scores[vector], chunk);
            tile.vector(self.softmax.logits, chunk)
        };
        let logits: Vec<_> =
            (0..scores.len()).map(|vector| tile.scoped(|tile| evaluate(tile, vector))).collect();
        self.without_excess(tile, turn.step, rows, &logits)
    }

    /// Makes the scores known, from the dots' `sums`. A bias is added by the instruction that scales them.
    fn assume_scores(&self, tile: &mut Tile, sums: Vector, chunk: Chunk) {
        let (body, factor) =
            (tile.body, constant(tile, self.operands[0].factor * self.operands[1].factor));
        let scores = tile.builder.binary(Binary::Mul, F32, sums, factor);
        tile.assume(self.scores, scores);
        for id in axes::nest_terms(body, [self.softmax.logits]) {
            if let (Operation::Binary(Binary::Add), &[first, bias]) =
                (&body.term(id).operation, &body.term(id).operands[..])
                && first == self.scores
            {
                let bias = tile.vector(bias, chunk);
                let biased = tile.builder.multiply_add(F32, sums, factor, bias);
                tile.assume(id, biased);
            }
        }
    }

    /// `logits` with minus infinity for the keys past the end, which only the last step can have.
    fn without_excess(
        &self,
        tile: &mut Tile,
        step: Scalar,
        rows: [Scalar; 2],
        logits: &[Vector],
    ) -> Vec<Vector> {
        let whole_steps = tile.size(&self.key.extent.floor_div(self.keys));
        let (is_partial, lowest) =
            (tile.builder.equal(step, whole_steps), constant(tile, f64::NEG_INFINITY));
        tile.builder.begin_if(is_partial, logits);
        let cut = |(vector, logits): (usize, &Vector)| {
            let exists = tile.scoped(|tile| self.bind_scores(tile, step, rows, vector).tail);
            exists.map_or(*logits, |exists| tile.builder.select(exists, *logits, lowest))
        };
        let kept: Vec<_> = logits.iter().enumerate().map(cut).collect();
        tile.builder.end_if(&kept)
    }

    /// Binds the row and the keys of one of this thread's vectors of scores.
    fn bind_scores(
        &self,
        tile: &mut Tile,
        step: Scalar,
        rows: [Scalar; 2],
        vector: usize,
    ) -> Chunk {
        let ((_, place), keys, lanes) = (epilogue::seat(tile), self.keys, self.unit.lanes());
        self.rows.bind(tile, rows[vector % 2]);
        let within = tile.times(place, lanes);
        let first = tile.join(step, keys, within);
        let first = tile.plus(first, vector as i64 / 2 * 4 * lanes);
        tile.bind(self.key.variable, first);
        let (index, end) = (tile.builder.int(0), tile.size(&self.key.extent));
        let left = tile.builder.sub(end, first);
        let tail = self
            .key
            .extent
            .exact_div(&keys.into())
            .is_none()
            .then(|| tile.builder.lanes_between(index, left));
        Chunk { variable: self.key.variable, index, count: 1, tail }
    }

    /// Turns one row's sums of exponentials times values into its results.
    fn normalise<'v>(
        &self,
        tile: &mut Tile,
        running: &Running,
        row: Scalar,
        sums: impl Iterator<Item = &'v mut Vector>,
    ) {
        let (chunk, zero) = (self.rows.bind(tile, row), tile.zero(F32));
        let sum = tile.across_threads(Combiner::Sum, F32, running.sum, (4, 1));
        // With no finite logit, subtracting the maximum gives NaN.
        let nan = constant(tile, f64::NAN);
        let sum = running.unless_empty(tile, sum, nan);
        let factor = self.softmax.factor(tile, running.maximum, sum, chunk);
        let is_zero = tile.builder.compare(Comparison::Equal, F32, factor, zero);
        for sum in sums {
            let scaled = tile.builder.binary(Binary::Mul, F32, *sum, factor);
            *sum = tile.builder.select(is_zero, zero, scaled);
        }
    }
}

impl Running {
    fn from(tile: &mut Tile, state: &[Vector]) -> Self {
        Self { maximum: tile.first_everywhere(state[0]), sum: tile.first_everywhere(state[1]) }
    }

    /// `value`, or `otherwise` if the row has had no logit above minus infinity.
    fn unless_empty(&self, tile: &mut Tile, value: Vector, otherwise: Vector) -> Vector {
        let lowest = constant(tile, f64::NEG_INFINITY);
        let is_empty = tile.builder.compare(Comparison::Equal, F32, self.maximum, lowest);
        tile.builder.select(is_empty, otherwise, value)
    }

    /// Replaces `logits` by their exponentials, and brings `sums` to the same scale.
    fn update<'v>(
        &mut self,
        tile: &mut Tile,
        mut logits: Vec<&mut Vector>,
        sums: impl Iterator<Item = &'v mut Vector>,
    ) {
        let combine = |tile: &mut Tile, combiner: Combiner, vectors: &[&mut Vector]| {
            let vectors = vectors.iter().map(|vector| **vector);
            let all = vectors.reduce(|a, b| tile.builder.binary(combiner.binary(), F32, a, b));
            tile.across_lanes(combiner, F32, all.expect("a row has logits"))
        };
        let (earlier, own) = (self.maximum, combine(tile, Combiner::Max, &logits));
        let highest = tile.across_threads(Combiner::Max, F32, own, (4, 1));
        self.maximum = tile.builder.binary(Binary::Max, F32, earlier, highest);
        let zero = tile.zero(F32);
        let shift = self.unless_empty(tile, self.maximum, zero);
        let exponential = |tile: &mut Tile, logits: Vector| {
            let shifted = tile.builder.binary(Binary::Sub, F32, logits, shift);
            tile.builder.unary(Unary::Exp, F32, shifted)
        };
        let decay = exponential(tile, earlier);
        logits.iter_mut().for_each(|logits| **logits = exponential(tile, **logits));
        let added = combine(tile, Combiner::Sum, &logits);
        self.sum = tile.builder.multiply_add(F32, self.sum, decay, added);
        sums.for_each(|sum| *sum = tile.builder.binary(Binary::Mul, F32, *sum, decay));
    }
}

fn constant(tile: &mut Tile, value: f64) -> Vector {
    tile.builder.constant(Literal::from_f64(F32, value))
}
