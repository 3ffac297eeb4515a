//! A product of two matrices: each tile keeps a block of the sums in its threads' registers.

use seamweld_fuse::{Affine, Body, Variable, typical};
use seamweld_graph::Size;
use seamweld_kernel::block::{DOT_ROWS, DOT_THREADS, Dot};
use seamweld_kernel::{DType, Factor, Pointer, Scalar};

use super::epilogue::{self, Epilogue};
use super::form::{Form, Unit};
use super::operand::{Block, Operand};
use super::squares::Squares;
use crate::gpu::Gpu;
use crate::gpu::facts::{Facts, Threads};
use crate::tile::{Tile, working_type};
use crate::{Step, Tuning, axes};

/// What the counters of a tile's rings take, with their padding.
pub(super) const RING_BYTES: i64 = 4096;

/// The rows and columns of a tile, and how many tiles share a multiprocessor.
#[derive(Clone, Copy)]
struct Shape {
    size: [i64; 2],
    residents: i64,
    buffers: i64,
    is_fetched: bool,
    /// The threads that do the epilogue beside the next tile's dots.
    finishers: Option<i64>,
}

/// What a shape is chosen for.
struct Problem {
    unit: Unit,
    /// The classes of the batches, the rows, the columns and the steps of depth.
    classes: [i64; 4],
    gpu: Gpu,
    tuning: Tuning,
}

/// The product, or else one of its `parts`, which is a variable among its batches that counts parts of the depth.
pub(super) fn step(
    body: &Body,
    form: &Form,
    unit: Unit,
    part: Option<Variable>,
    facts: &mut Facts,
) -> Step {
    let operands = [(0, &form.rows), (1, &form.columns)].map(|(side, outer)| {
        Operand::new(body, form.operands[side], [outer, &form.depth], unit, facts)
    });
    let [batches, rows, columns, depth] = [&form.batch, &form.rows, &form.columns, &form.depth]
        .map(|variables| body.count(variables));
    let all_steps = depth.ceil_div(unit.line());
    let steps = part.map_or(all_steps.clone(), |part| all_steps.ceil_div(&body.extents[part.0]));
    let problem = Problem::new(unit, [&batches, &rows, &columns, &steps], facts);
    let (shape, mut epilogue) = problem
        .best(&operands, |size, is_scarce| Epilogue::new(body, form, unit, size, is_scarce, facts));
    epilogue.squares = Squares::new(unit, shape.size);
    let (Shape { size, residents, buffers, is_fetched, .. }, count) =
        (shape, epilogue::threads(shape.size[0]));

    let blocks = [rows.ceil_div(size[0]), columns.ceil_div(size[1])];
    let tiles = &batches * &blocks[0] * &blocks[1];
    let threads = Threads { count, lanes: unit.lanes(), residents: residents as usize };
    let counts = [tiles.clone(), rows.clone(), columns.clone(), depth.clone()];
    let mut tile = facts.start(body, &Form::terms(body), threads, &counts);
    let numbers = bind_tile(&mut tile, form, &blocks, problem.tuning.counts_rows_first);
    let zeros = vec![tile.zero(unit.dtype); Dot::vectors(size[1] as usize, unit.lanes() as usize)];
    let part = tile.value_of(&part.map_or_else(Affine::default, Affine::from));
    let (first, length, last) =
        (tile.times(part, &steps), tile.size(&steps), tile.size(&all_steps));
    let end = tile.builder.add(first, length);
    let end = tile.builder.min(end, last);
    let (step, sums) = tile.builder.begin_loop(first, end, 1, &zeros);
    let buffer = tile.builder.begin_stage(buffer_bytes(size) as usize, buffers as usize);
    let [lhs, rhs] = [0, 1].map(|side| {
        let destination = offset(&mut tile, buffer, side as i64 * Operand::bytes(size[0]));
        let (numbers, size) = ([numbers[side], step], [size[side], unit.line()]);
        operands[side]
            .stage(&mut tile, &Block { numbers, size, destination, threads: count, is_fetched });
        destination
    });
    tile.builder.end_stage();
    let sums = epilogue
        .squares
        .map(|squares| squares.multiply(&mut tile, [lhs, rhs], &sums))
        .unwrap_or_else(|| {
            let dot =
                unit.dot(size[1], unit.line(), [0, 1].map(|side| operands[side].is_transposed));
            let lhs = own_rows(&mut tile, lhs);
            let sums = tile.builder.dot(dot, lhs, rhs, &sums);
            // A dot that runs on into the next step takes one more buffer.
            tile.builder.await_dots((unit.has_tensor_cores() && buffers > 3).into());
            sums
        });
    let sums = tile.builder.end_loop(&sums);
    tile.builder.await_dots(0);
    epilogue.run(
        &mut tile,
        &sums,
        operands[0].factor * operands[1].factor,
        numbers,
        shape.finishers,
    );
    let summary = format!(
        "product [{batches} x {rows} x {columns}] of depth {depth}, in {}tiles of {}x{}",
        if is_fetched { "fetched " } else { "" },
        size[0],
        size[1]
    );
    let sharers = facts.gpu.multiprocessors as i64 * residents;
    facts.finish_among(tile, tiles, summary, sharers, size[1] / 2 + 40)
}

/// How many parts the depth had best be cut into: more than one if even the smallest tiles leave most
/// multiprocessors idle for longer than one more launch takes.
pub(super) fn parts(body: &Body, form: &Form, unit: Unit, facts: &mut Facts) -> i64 {
    /// The steps that are worth one more launch and the room to run beside others, and the fewest that a part should have.
    const LAUNCH_STEPS: i64 = 32;
    const FEWEST_STEPS: i64 = 6;
    let sizes = [&form.batch, &form.rows, &form.columns, &form.depth]
        .map(|variables| body.count(variables));
    let Some(steps) = sizes[3].ceil_div(unit.line()).as_constant() else { return 1 };
    let problem = Problem::new(unit, [&sizes[0], &sizes[1], &sizes[2], &steps.into()], facts);
    let parts = (facts.gpu.multiprocessors as i64 / problem.tiles([64, 32]).max(1))
        .min(steps / FEWEST_STEPS);
    if parts > 1 && steps - steps / parts > LAUNCH_STEPS { parts } else { 1 }
}

fn buffer_bytes(size: [i64; 2]) -> i64 {
    size.map(Operand::bytes).iter().sum()
}

pub(super) fn offset(tile: &mut Tile, pointer: Pointer, bytes: i64) -> Pointer {
    let bytes = tile.builder.int(bytes);
    tile.builder.advance(pointer, bytes)
}

/// The rows of a staged block that this thread's dots take.
pub(super) fn own_rows(tile: &mut Tile, block: Pointer) -> Factor<'static> {
    let thread = tile.builder.thread();
    let (group, _) = tile.split(thread, DOT_THREADS as i64);
    Factor::Lines(tile.advance(block, group, Operand::bytes(DOT_ROWS as i64)))
}

/// Binds the tile's batch, and returns its block of rows and of columns. The side with fewer blocks counts
/// fastest, so that the larger operand is read from memory once, unless `rows_first` says which.
pub(super) fn bind_tile(
    tile: &mut Tile,
    form: &Form,
    blocks: &[Size; 2],
    rows_first: Option<bool>,
) -> [Scalar; 2] {
    let mut sides = [1, 0];
    sides.sort_by_key(|side| {
        blocks[*side]
            .as_constant()
            .map_or((true, typical(&blocks[*side], tile.symbol_count)), |count| (count > 32, count))
    });
    let sides = rows_first.map_or(sides, |is_so| if is_so { [0, 1] } else { [1, 0] });
    let mut index = tile.builder.tile();
    let mut numbers = [index; 2];
    for side in sides {
        (index, numbers[side]) = tile.divide(index, &blocks[side]);
    }
    let batch: Vec<_> =
        form.batch.iter().flat_map(|variable| axes::merge(tile.body, &[*variable], &[])).collect();
    tile.bind_flat(&batch, index);
    numbers
}

impl Problem {
    fn new(unit: Unit, [batches, rows, columns, steps]: [&Size; 4], facts: &mut Facts) -> Self {
        let classes =
            [(batches, 1, 256), (rows, 64, 1 << 14), (columns, 64, 1 << 14), (steps, 16, 16)];
        Self {
            unit,
            classes: classes.map(|(size, least, most)| facts.class(size, least, most)),
            gpu: facts.gpu,
            tuning: facts.context.machine.tuning,
        }
    }

    /// The shape that should be done soonest, with what `epilogue` makes for a size and for scarce room.
    fn best(
        &self,
        operands: &[Operand; 2],
        mut epilogue: impl FnMut([i64; 2], bool) -> Epilogue,
    ) -> (Shape, Epilogue) {
        let widest = if self.unit.has_tensor_cores() { 256 } else { self.unit.lanes() * 32 };
        let columns = [32, 64, 96, 128, 192, 256]
            .into_iter()
            .filter(|columns| columns % operands[1].granule() == 0 && *columns <= widest);
        let sizes = columns.flat_map(|columns| [[64, columns], [128, columns]]);
        // Measured on an H100: fetching a block that is mostly past the last row is slow.
        let is_fetched = self.classes[1] > DOT_ROWS as i64
            && !self.tuning.is_single_buffered
            && operands.iter().all(Operand::can_be_fetched);
        let [wide, narrow] = [false, true].map(|is_scarce| epilogue([0; 2], is_scarce));
        let shapes = sizes.flat_map(|size| {
            let bytes = [&wide, &narrow].map(|epilogue| epilogue.bytes_for(size));
            [self.fetched(size, bytes).filter(|_| is_fetched), self.copied(size, bytes[0])]
        });
        let distance = |shape: &Shape| {
            self.tuning
                .product_tile
                .map(|asked| [0, 1].map(|side| asked[side].abs_diff(shape.size[side])))
        };
        let shape = shapes.flatten().min_by_key(|shape| (distance(shape), self.cycles(shape)));
        let shape = shape.expect("the smallest tile fits any card");
        (shape, epilogue(shape.size, shape.finishers.is_some()))
    }

    fn tiles(&self, size: [i64; 2]) -> i64 {
        let [batches, rows, columns, _] = self.classes;
        batches * ((rows + size[0] - 1) / size[0]) * ((columns + size[1] - 1) / size[1])
    }

    /// How many tiles the busiest multiprocessor gets.
    fn rounds(&self, size: [i64; 2]) -> i64 {
        (self.tiles(size) as u64).div_ceil(self.gpu.multiprocessors as u64) as i64
    }

    /// Several blocks hide each other's start and epilogue, which takes the memory of the buffers.
    fn copied(&self, size: [i64; 2], epilogue_bytes: i64) -> Option<Shape> {
        let fits = |residents: &i64| {
            self.gpu.room(*residents) >= (3 * buffer_bytes(size)).max(epilogue_bytes)
        };
        // A thread has its sums and about 64 other registers.
        let sums = size[1] / 2 * working_type(self.unit.dtype).bytes() as i64 / 4;
        let by_registers = (1 << 16) / (epilogue::threads(size[0]) * (sums + 64));
        let residents = (1..=by_registers.min(self.rounds(size))).rev().find(fits)?;
        let most = if self.tuning.is_single_buffered { 2 } else { 12 };
        let buffers = (self.gpu.room(residents) / buffer_bytes(size)).min(most);
        Some(Shape { size, residents, buffers, is_fetched: false, finishers: None })
    }

    /// One block takes tile after tile. Its epilogue has memory of its own: less if finishers do it.
    fn fetched(&self, size: [i64; 2], epilogue_bytes: [i64; 2]) -> Option<Shape> {
        let finishers = (self.rounds(size) > 1).then_some(DOT_THREADS as i64);
        let room = self.gpu.room(1) - RING_BYTES - epilogue_bytes[usize::from(finishers.is_some())];
        let buffers = (room / buffer_bytes(size)).min(12);
        (buffers >= 3).then_some(Shape { size, residents: 1, buffers, is_fetched: true, finishers })
    }

    /// An estimate for the busiest multiprocessor.
    fn cycles(&self, shape: &Shape) -> i64 {
        /// What the second-level cache delivers to one multiprocessor in a cycle.
        const BYTES_A_CYCLE: i64 = 48;
        /// Filling the pipeline, and waiting for the epilogue's memory.
        const LATENCY: i64 = 2000;
        /// Measured on an H200: fetches start later than copies, but take less of each step.
        const FIRST_FETCH: i64 = 1200;
        const COPYING: i64 = 80;
        let ([rows, columns], unit, rounds) = (shape.size, self.unit, self.rounds(shape.size));
        let products_a_cycle = match Squares::new(unit, shape.size) {
            Some(_) => 64 + columns / 4 + rows / 8,
            None if unit.has_tensor_cores() => 32 * unit.line(),
            // Its tensor cores wait for shared memory, less so in a large tile.
            None if unit.dtype == DType::F64 => 64 + columns / 2 + rows / 4,
            None => 64,
        };
        let step = (rows * columns * unit.line() / products_a_cycle)
            .max(buffer_bytes(shape.size) / BYTES_A_CYCLE);
        let (dots, epilogue) = (self.classes[3] * step, rows * columns / 8);
        match shape.finishers {
            Some(_) => LATENCY + rounds * dots.max(2 * epilogue) + epilogue,
            None if shape.is_fetched => {
                LATENCY + FIRST_FETCH + dots - self.classes[3] * COPYING + epilogue
            }
            None => rounds * (dots + (LATENCY + epilogue) / shape.residents),
        }
    }
}
