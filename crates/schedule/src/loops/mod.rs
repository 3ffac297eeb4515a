//! The schedule of a group without a product: elementwise work, reductions, scans and scatters.

mod order;
mod weights;
mod windows;
mod words;

use rustc_hash::FxHashSet;
use seamweld_fuse::{Body, Nest, Operation, TermId, typical};
use seamweld_graph::Size;
use seamweld_kernel::Cache;

use crate::axes::{self, Axis};
use crate::terms::stored_terms;
use crate::tile::{
    Abreast, Span, Tile, UNROLLED_TRIPS, elements_a_lane, is_band, is_transposed, needs_wide_lanes,
    round_up,
};
use crate::{Candidate, Context, Machine, Recipe, Step};
use order::{Lanes, Order};
pub(crate) use weights::can_rearrange;
pub(crate) use windows::count_in_line;

/// Tiles for each thread, so that one that starts late or is interrupted holds up little.
const TILES_A_THREAD: i64 = 4;
/// The fewest instructions that are worth the claim of a tile.
const SMALLEST_TILE: i64 = 4_000;
/// The most elements in a tile, which bounds the wait for the last tile and for a cancellation.
const LARGEST_TILE: i64 = 1 << 17;
/// The side of a tile with a transposed operand: pieces of a kilobyte in either direction, in the L2 cache.
const TRANSPOSED_SIDE: i64 = 256;
/// From a cache, shorter pieces come as fast, and then more of the tile stays in the L1 cache.
const CACHED_HEIGHT: i64 = 64;

/// The width of a tile whose rows are interleaved.
const INTERLEAVED_PIECE: i64 = 1024;
/// From this many rows on, a strip of columns prefetches.
const TALL_STRIP: i64 = 512;

/// Past this many, a few lines of an image outgrow the L1 cache.
const MANY_CHANNELS: i64 = 256;

pub(crate) fn schedule(body: &Body, context: &mut Context) -> Recipe {
    let in_words = words::in_words(body);
    let body = in_words.as_ref().unwrap_or(body);
    let order = order::choose(body, context);
    let (rearranged, preparations) = weights::rearrange(body, &order, context).unzip();
    let body = rearranged.as_ref().unwrap_or(body);
    let in_turns = windows::in_turns(body, &order);
    let (body, order) = in_turns.as_ref().map_or((body, &order), |(body, order)| (body, order));
    let step = match windows::side_by_side(body, order, context) {
        Some((body, order)) => step(&body, &order, context),
        None => step(body, order, context),
    };
    Recipe { preparations: preparations.unwrap_or_default(), step }
}

/// The slots that `terms` load from.
pub(crate) fn slots_read(body: &Body, terms: &[TermId]) -> Vec<usize> {
    distinct(terms.iter().filter_map(|id| match body.term(*id).operation {
        Operation::Load { slot, .. } => Some(slot),
        _ => None,
    }))
}

pub(crate) fn slots_written(body: &Body) -> Vec<usize> {
    distinct(body.stores.iter().map(|store| store.slot))
}

fn distinct(slots: impl Iterator<Item = usize>) -> Vec<usize> {
    let mut slots: Vec<_> = slots.collect();
    slots.sort_unstable();
    slots.dedup();
    slots
}

fn step(body: &Body, order: &Order, context: &mut Context) -> Step {
    let terms = stored_terms(body);
    let lanes = context.machine.target.vector_bytes
        / if needs_wide_lanes(body, order.along()) { 8 } else { 4 };
    let mut tile = Tile::new(body, context, lanes, slots_read(body, &terms), &slots_written(body));
    tile.abreast = order.abreast;
    let is_one_row = |row: &&Axis| {
        row.parts.len() == 1 && order.inner.is_empty() && context.machine.gpu.is_none()
    };
    tile.gathering_row = order.rows.last().filter(is_one_row).map(|row| row.variable);
    let mut outputs: Vec<_> = body.stores.iter().map(|store| tile.output(store)).collect();

    let cost = (terms.iter().map(|id| body.term(*id).operation.cost()).sum::<usize>()
        + 2 * outputs.len()) as i64;
    let row_length = axes::count(&order.inner);
    let elements = axes::count(&order.rows)
        * &row_length
        * order.column().map_or(Size::ONE, |column| column.extent.clone());
    let is_large = exceeds_caches(body, &terms, order.abreast, context);
    // No hardware prefetcher follows a strip down many rows, wherever they are.
    let is_strip =
        order.column().is_some() && typical(&row_length, tile.symbol_count) >= TALL_STRIP;
    tile.is_cold =
        is_large || is_strip || order.column().is_some_and(|column| is_band(column, &order.inner));
    if is_strip && !is_large {
        tile.prefetches_into = Cache::First;
    }
    let candidate = context.machine.tuning.candidate;
    tile.is_cold ^= candidate == Candidate::OtherPrefetching;
    tile.is_cold &= !context.machine.tuning.is_single_buffered;
    tile.unroll = unroll(&tile, order, (cost, outputs.len()), &context.machine);
    if is_large != (candidate == Candidate::OtherStreaming)
        && matches!(body.nest, Nest::Rows { .. })
    {
        outputs.iter_mut().for_each(|output| output.is_streaming = true);
    }
    let even_share = elements.ceil_div(context.machine.threads as i64 * TILES_A_THREAD);
    let best = even_share.maximum(SMALLEST_TILE * lanes as i64 / cost).minimum(LARGEST_TILE);
    let tile_elements =
        context.machine.tuning.scaled(&best, slots_read(body, &terms).len() + outputs.len());
    let points = tile_elements.ceil_div(&row_length);
    let (row_count, index) = (axes::count(&order.rows), tile.builder.tile());
    let tiles = match &order.lanes {
        Lanes::Along => {
            let rows = tile.block(index, &points, &row_count);
            tile.rows(&outputs, &order.rows, rows, &order.inner);
            row_count.ceil_div(&points)
        }
        Lanes::Across(column) => {
            let (height, width) = match body.nest {
                Nest::Serial(_) => {
                    collision_free(&tile, order, column, &points, context.machine.threads)
                }
                _ => rectangle(&tile, &terms, order, column, &points),
            };
            // Groups of windows that overlap write the same elements, so they must not be in different tiles.
            let ragged_line = order.abreast.ragged_count.and(order.rows.last());
            let height = ragged_line.map_or(height.clone(), |line| round_up(&height, &line.extent));
            let column_blocks = column.extent.ceil_div(&width);
            let (row_block, column_block) = tile.divide(index, &column_blocks);
            let rows = Span {
                axes: &order.rows,
                range: tile.block(row_block, &height, &row_count),
                most: height.minimum(&row_count),
            };
            let range = tile.block(column_block, &width, &column.extent);
            let columns = Span { axes: std::slice::from_ref(column), range, most: width };
            tile.plane(&outputs, &rows, &columns, &order.inner);
            row_count.ceil_div(&height) * column_blocks
        }
    };
    tile.finish(context, tiles, (elements * cost).floor_div(lanes as i64), order.describe())
}

/// How many vectors go side by side, where each takes `cost` instructions and gives `results`.
fn unroll(tile: &Tile, order: &Order, (cost, results): (i64, usize), machine: &Machine) -> usize {
    /// Work this light waits for memory.
    const LIGHT: i64 = 8;
    // Many results are parallel work enough, and need the registers.
    let most = match order.abreast.most_taps > UNROLLED_TRIPS {
        // Windows that overlap each keep a load too, and they share a weight.
        true => 1 << (machine.target.vector_registers / (2 * results + 1)).max(1).ilog2(),
        false => (machine.target.vector_registers / 2 / results).max(1),
    };
    let is_tall = typical(&axes::count(&order.inner), tile.symbol_count) >= TALL_STRIP;
    let wanted = match order.column().and_then(|column| column.extent.as_constant()) {
        // A wider strip reads longer pieces of each row.
        Some(columns) if is_tall && cost <= LIGHT => {
            (columns / tile.lanes()) as usize / machine.threads
        }
        _ => match (&tile.body.stores[..], order.column()) {
            ([store], Some(column)) => {
                elements_a_lane(tile.body, store.value, &store.access, column.variable)
            }
            _ => 0,
        },
    };
    (1 << wanted.max(tile.unroll).ilog2()).min(most)
}

/// The height and width of a tile of about `points` points.
fn rectangle(
    tile: &Tile,
    terms: &[TermId],
    order: &Order,
    column: &Axis,
    points: &Size,
) -> (Size, Size) {
    let chunk = tile.lanes() * tile.unroll as i64;
    let is_staged = |row: &Axis| {
        terms
            .iter()
            .any(|id| is_transposed(tile.body, *id, row, column.variable, tile.symbol_count))
    };
    if order.inner.is_empty() && order.rows.last().is_some_and(is_staged) {
        let width = column.extent.minimum(TRANSPOSED_SIDE);
        let tallest = if tile.is_cold { TRANSPOSED_SIDE } else { CACHED_HEIGHT };
        return (round_up(&points.ceil_div(&width), chunk).minimum(tallest), width);
    }
    // Rows that are interleaved in memory go together, a piece at a time that stays in the L1 cache.
    let store = &tile.body.stores[0].access.at;
    let step = |axis: &Axis| typical(&store.step(axis.variable), tile.symbol_count);
    if let Some(row) = order.rows.last().filter(|row| step(row) < step(column) && step(column) <= 8)
    {
        return (row.extent.clone(), column.extent.minimum(INTERLEAVED_PIECE));
    }
    // Windows return to their lines and weights, which stay in the L1 cache only for a strip of many channels.
    let slides = |row: &Axis| order.inner.iter().any(|tap| windows::overlaps(tile.body, row, tap));
    if column.extent.as_constant() > Some(MANY_CHANNELS)
        && order.rows.len() > 1
        && order.rows.iter().any(slides)
    {
        return (points.ceil_div(chunk), chunk.into());
    }
    // A short row stays whole, so that its loop has a known length.
    let is_short = column.extent.as_constant().is_some_and(|extent| {
        extent * typical(&axes::count(&order.inner), tile.symbol_count) <= 16_384
    });
    let width = if is_short { column.extent.clone() } else { round_up(points, chunk) };
    (points.ceil_div(&column.extent), width)
}

/// The same for a scatter, whose tile has all the points that may write one element.
fn collision_free(
    tile: &Tile,
    order: &Order,
    column: &Axis,
    points: &Size,
    threads: usize,
) -> (Size, Size) {
    let (apart, ordered) =
        order.rows.split_at(order.rows.partition_point(|row| order::is_apart(tile.body, row)));
    let height = round_up(&points.ceil_div(&column.extent), axes::count(ordered));
    // Each strip of columns reads and checks all the indices again.
    let strips = Size::from(threads).ceil_div(axes::count(apart));
    let chunk = Size::from(tile.lanes() * tile.unroll as i64);
    if threads == 1 || column.extent.is_at_most(&chunk) {
        return (height, column.extent.clone());
    }
    (height, round_up(&column.extent.ceil_div(strips), chunk).minimum(&column.extent))
}

/// Whether the group moves more bytes than stay in the caches, so that its results would not either.
fn exceeds_caches(body: &Body, terms: &[TermId], abreast: Abreast, context: &mut Context) -> bool {
    // The loads of a border or a window read the same elements between them.
    let mut bordered = FxHashSet::default();
    let loads = terms.iter().map(|id| body.term(*id)).filter(|term| {
        matches!(&term.operation, Operation::Load { slot, conditions, .. }
            if conditions.is_empty() || bordered.insert(*slot))
    });
    let accesses = loads.map(|term| (term.variables, term.dtype));
    let accesses = accesses.chain(
        body.stores.iter().map(|store| (store.access.at.variables(), body.term(store.value).dtype)),
    );
    let bytes = accesses.map(|(variables, dtype)| {
        body.count(&Vec::from_iter((variables - body.band.iter().collect()).iter()))
            * dtype.bytes() as i64
    });
    let limit = context
        .machine
        .l3_bytes
        .max(context.machine.l2_bytes * context.machine.threads)
        .min(LARGEST_CACHE);
    // Each of a ragged group's terms spans the whole line.
    let limit = limit as i64 * abreast.ragged_count.unwrap_or(1);
    context.guards.less(&limit.into(), &bytes.sum())
}

/// A larger shared cache is shared with other programs too.
const LARGEST_CACHE: usize = 32 << 20;
