//! A product of two matrices: each tile keeps a block of the sums in its threads' registers.

use seamweld_fuse::{Affine, Body, Variable, typical};
use seamweld_graph::Size;
use seamweld_kernel::block::{DOT_ROWS, DOT_THREADS, Dot};
use seamweld_kernel::{Factor, Pointer, Scalar};

use super::epilogue::Epilogue;
use super::form::{Form, Unit};
use super::operand::{Block, Operand};
use super::shape::{self, Problem, Shape, buffer_bytes};
use super::squares::Squares;
use crate::gpu::facts::{Facts, Threads};
use crate::gpu::space::ceil_div;
use crate::tile::Tile;
use crate::{Step, axes};

/// What the counters of a tile's rings take, with their padding.
pub(super) const RING_BYTES: i64 = 4096;
/// So many blocks of an operand stay in the cache while the tiles pass over them.
const FEW_BLOCKS: i64 = 32;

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
    let is_transposed = [0, 1].map(|side| operands[side].is_transposed);
    epilogue.squares =
        unit.has_squares().then_some(Squares { unit, size: shape.size, is_transposed });
    let (Shape { size, residents, buffers, is_fetched, .. }, count) =
        (shape, shape::threads(unit, shape.size));
    let used = problem.used(size);

    let blocks = [rows.ceil_div(size[0]), columns.ceil_div(size[1])];
    let tiles = &batches * &blocks[0] * &blocks[1];
    let threads = Threads { count, lanes: unit.lanes(), residents: residents as usize };
    let counts = [tiles.clone(), rows.clone(), columns.clone(), depth.clone()];
    let mut tile = facts.start(body, &Form::terms(body), threads, &counts);
    let rows_first = problem.tuning.rows_first().or_else(|| {
        is_fetched
            .then(|| spreading_edges([&rows, &columns], size, facts.gpu.multiprocessors as i64))?
    });
    let numbers = bind_tile(&mut tile, form, &blocks, rows_first);
    let zeros = vec![tile.zero(unit.dtype); (size[0] * size[1] / count / unit.lanes()) as usize];
    let [first, end] = steps_of_part(&mut tile, part, &steps, &all_steps);
    let (step, sums) = tile.builder.begin_loop(first, end, 1, &zeros);
    let buffer = tile.builder.begin_stage(buffer_bytes(size) as usize, buffers as usize);
    let [lhs, rhs] = [0, 1].map(|side| {
        let destination = offset(&mut tile, buffer, side as i64 * Operand::bytes(size[0]));
        let (numbers, size) = ([numbers[side], step], [used[side], unit.line()]);
        operands[side]
            .stage(&mut tile, &Block { numbers, size, destination, threads: count, is_fetched });
        destination
    });
    tile.builder.end_stage();
    let sums = match epilogue.squares {
        Some(squares) => {
            let left = depth_left(&mut tile, &depth, step, unit.line());
            squares.multiply(&mut tile, [lhs, rhs], left, &sums)
        }
        None => {
            let dot = unit.dot(size[1], unit.line(), is_transposed);
            let (dot, lhs) =
                (Dot { used: used.map(|count| count as u16), ..dot }, own_rows(&mut tile, lhs));
            let sums = tile.builder.dot(dot, lhs, rhs, &sums);
            // A dot that runs on into the next step takes one more buffer.
            tile.builder.await_dots((unit.has_tensor_cores() && buffers > 3).into());
            sums
        }
    };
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
    facts.finish_among(tile, tiles, summary, sharers, shape::sum_registers(unit, size) + 40)
}

/// Whether the rows must count fastest, if that decides whether some of the `sharers`, which take the tiles in turns,
/// get one at the edge every time. Fetches past the end are slow.
fn spreading_edges(lengths: [&Size; 2], size: [i64; 2], sharers: i64) -> Option<bool> {
    let lengths = [lengths[0].as_constant()?, lengths[1].as_constant()?];
    let blocks = [0, 1].map(|side| ceil_div(lengths[side], size[side]));
    let [rows_recur, columns_recur] =
        [0, 1].map(|side| lengths[side] % size[side] != 0 && sharers % blocks[side] == 0);
    let has_choice =
        blocks[0] * blocks[1] > sharers && blocks.iter().all(|count| *count <= FEW_BLOCKS);
    (has_choice && rows_recur != columns_recur).then_some(columns_recur)
}

/// The `depth` from `step` on, or just a `line` if all steps are whole.
fn depth_left(tile: &mut Tile, depth: &Size, step: Scalar, line: i64) -> Scalar {
    if depth.exact_div(&line.into()).is_some() {
        return tile.builder.int(line);
    }
    let (depth, done) = (tile.size(depth), tile.times(step, line));
    tile.builder.sub(depth, done)
}

/// The first step of depth of the tile's `part`, and the one after its last.
fn steps_of_part(tile: &mut Tile, part: Option<Variable>, each: &Size, all: &Size) -> [Scalar; 2] {
    let part = tile.value_of(&part.map_or_else(Affine::default, Affine::from));
    let (first, length, last) = (tile.times(part, each), tile.size(each), tile.size(all));
    let end = tile.builder.add(first, length);
    [first, tile.builder.min(end, last)]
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
            .map_or((true, typical(&blocks[*side], tile.symbol_count)), |count| {
                (count > FEW_BLOCKS, count)
            })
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
