//! A product of two matrices: each tile keeps a block of the sums in its threads' registers.

use seamweld_fuse::{Body, typical};
use seamweld_graph::Size;
use seamweld_kernel::block::{DOT_ROWS, DOT_THREADS, Dot};
use seamweld_kernel::{DType, Factor, Pointer, Scalar};

use super::epilogue::{self, Epilogue};
use super::form::{Form, Unit};
use super::operand::{Block, Operand};
use super::pipeline::Pipeline;
use crate::gpu::Gpu;
use crate::gpu::facts::{Facts, Threads};
use crate::tile::Tile;
use crate::{Step, axes};

/// The rows and columns of a tile, and how many tiles share a multiprocessor.
#[derive(Clone, Copy)]
struct Shape {
    size: [i64; 2],
    residents: i64,
    buffers: i64,
}

pub(super) fn step(body: &Body, form: &Form, unit: Unit, facts: &mut Facts) -> Step {
    let operands = [(0, &form.rows), (1, &form.columns)].map(|(side, outer)| {
        Operand::new(body, form.operands[side], [outer, &form.depth], unit, None, facts)
    });
    let [batches, rows, columns, depth] = [&form.batch, &form.rows, &form.columns, &form.depth]
        .map(|variables| body.count(variables));
    let steps = depth.ceil_div(unit.line());
    let classes =
        [(&batches, 1, 256), (&rows, 64, 1 << 14), (&columns, 64, 1 << 14), (&steps, 16, 16)]
            .map(|(size, least, most)| facts.class(size, least, most));
    let Shape { size, residents, buffers } =
        Shape::best(unit, operands[1].granule(), classes, facts.gpu);
    let count = epilogue::threads(size[0]);
    let pipeline = Pipeline {
        steps,
        buffer_bytes: size.map(Operand::bytes).iter().sum(),
        buffers,
        overlaps: unit.has_tensor_cores() && buffers > 3,
    };
    let epilogue = Epilogue::new(body, form, unit, size, facts);

    let blocks = [rows.ceil_div(size[0]), columns.ceil_div(size[1])];
    let tiles = &batches * &blocks[0] * &blocks[1];
    let threads = Threads { count, lanes: unit.lanes(), residents: residents as usize };
    let mut tile = facts.start(
        body,
        &Form::terms(body),
        threads,
        &[tiles.clone(), rows.clone(), columns.clone(), depth.clone()],
    );
    let ring = tile.allocate(&pipeline.bytes().max(Epilogue::bytes(unit, size)).into(), DType::U8);
    let numbers = bind_tile(&mut tile, form, &blocks);
    let places =
        |tile: &mut Tile, buffer: Pointer| [buffer, offset(tile, buffer, Operand::bytes(size[0]))];
    let stage = |tile: &mut Tile, step: Scalar, buffer: Pointer| {
        for (side, destination) in places(tile, buffer).into_iter().enumerate() {
            let block = Block {
                numbers: [numbers[side], step],
                size: [size[side], unit.line()],
                destination,
                threads: count,
            };
            operands[side].stage(tile, &block);
        }
    };
    let dot = unit.dot(size[1], unit.line(), [0, 1].map(|side| operands[side].is_transposed));
    let zeros = vec![tile.zero(unit.dtype); Dot::vectors(size[1] as usize, unit.lanes() as usize)];
    let sums = pipeline.run(&mut tile, ring, &zeros, stage, |tile, turn, sums| {
        let [lhs, rhs] = places(tile, turn.buffer);
        let lhs = own_rows(tile, lhs);
        let sums = tile.builder.dot(dot, lhs, rhs, &sums);
        (turn.refill)(tile);
        sums
    });
    epilogue.run(&mut tile, &sums, operands[0].factor * operands[1].factor, numbers, ring);
    let summary = format!(
        "product [{batches} x {rows} x {columns}] of depth {depth}, in tiles of {}x{}",
        size[0], size[1]
    );
    facts.finish(tile, tiles, summary)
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
/// fastest, so that the larger operand is read from memory once.
pub(super) fn bind_tile(tile: &mut Tile, form: &Form, blocks: &[Size; 2]) -> [Scalar; 2] {
    let mut sides = [1, 0];
    sides.sort_by_key(|side| {
        blocks[*side]
            .as_constant()
            .map_or((true, typical(&blocks[*side], tile.symbol_count)), |count| (count > 32, count))
    });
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

impl Shape {
    /// The shape that should be done soonest with these batches, rows, columns and steps of depth.
    fn best(unit: Unit, granule: i64, classes: [i64; 4], gpu: Gpu) -> Self {
        let widest = if unit.has_tensor_cores() { 256 } else { unit.lanes() * 16 };
        let columns = [32, 64, 96, 128, 192, 256]
            .into_iter()
            .filter(|columns| columns % granule == 0 && *columns <= widest);
        let sizes = columns.flat_map(|columns| [[64, columns], [128, columns]]);
        let shapes = sizes.filter_map(|size| Self::new(unit, size, classes, gpu));
        shapes
            .min_by_key(|shape| shape.cycles(unit, classes, gpu))
            .expect("the smallest tile fits any card")
    }

    fn tiles(size: [i64; 2], [batches, rows, columns, _]: [i64; 4]) -> i64 {
        batches * ((rows + size[0] - 1) / size[0]) * ((columns + size[1] - 1) / size[1])
    }

    fn new(unit: Unit, size: [i64; 2], classes: [i64; 4], gpu: Gpu) -> Option<Self> {
        /// What the driver keeps of each block's shared memory.
        const RESERVED: i64 = 1024;
        let buffer_bytes: i64 = size.map(Operand::bytes).iter().sum();
        let room = |residents: i64| (gpu.shared_bytes as i64 + RESERVED) / residents - RESERVED;
        let fits = |residents: &i64| {
            room(*residents) >= (3 * buffer_bytes).max(Epilogue::bytes(unit, size))
        };
        // A thread has its sums and about 64 other registers.
        let by_registers = (1 << 16) / (epilogue::threads(size[0]) * (size[1] / 2 + 64));
        let wanted =
            (Self::tiles(size, classes) as u64).div_ceil(gpu.multiprocessors as u64) as i64;
        let residents = (1..=by_registers.min(wanted)).rev().find(fits)?;
        Some(Self { size, residents, buffers: (room(residents) / buffer_bytes).min(12) })
    }

    /// An estimate for the busiest multiprocessor.
    fn cycles(&self, unit: Unit, classes: [i64; 4], gpu: Gpu) -> i64 {
        /// What the second-level cache delivers to one multiprocessor in a cycle.
        const BYTES_A_CYCLE: i64 = 48;
        /// Filling the pipeline, and waiting for the epilogue's memory.
        const LATENCY: i64 = 2000;
        let [rows, columns] = self.size;
        let products_a_cycle = if unit.has_tensor_cores() { 32 * unit.line() } else { 64 };
        let step = (rows * columns * unit.line() / products_a_cycle)
            .max((Operand::bytes(rows) + Operand::bytes(columns)) / BYTES_A_CYCLE);
        let rounds =
            (Self::tiles(self.size, classes) as u64).div_ceil(gpu.multiprocessors as u64) as i64;
        rounds * (classes[3] * step + (LATENCY + rows * columns / 8) / self.residents)
    }
}
