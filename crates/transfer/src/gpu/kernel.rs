//! The gather kernel. Each row of a table describes a copy, and each of its warps makes one stint of that.

#![forbid(unsafe_code)]

use seamweld_kernel::block::{Block, WARP};
use seamweld_kernel::{Address, Builder, DType, Kernel, Literal, Route, Scalar, Streaming, Vector};

/// A destination and a source, each below a part of the length. The host writes the table while the caller waits,
/// so its size counts.
pub type Row = [u64; 2];

pub const THREADS: usize = 128;
pub const WARPS: usize = THREADS / WARP;
/// The bytes of one warp. On an H100, half and twice as many are within 2% of it.
pub const STINT: usize = 8 << 10;
/// Linux and CUDA give out no higher address unless they are asked to.
pub const ADDRESS_BITS: u32 = 52;
/// The bits of the length that lie above each address. The sign stays clear.
const LENGTH_BITS: u32 = 11;
/// The aligned loads that a thread has in flight. On an H100, more are no faster.
pub const UNROLL: i64 = 4;
const LANES: usize = 4;
/// The bytes that a thread moves at once between aligned addresses.
pub const WORD: usize = 4 * LANES;

#[inline]
pub fn row(to: usize, from: usize, len: usize) -> Row {
    let (high, low) = (len >> LENGTH_BITS, len & ((1 << LENGTH_BITS) - 1));
    [(to | high << ADDRESS_BITS) as u64, (from | low << ADDRESS_BITS) as u64]
}

/// Its buffers are the table, which needs a row for every warp of its last block, and address zero. Its argument is
/// the number of warps for a row, whose stints must cover the longest.
pub fn gather() -> Kernel {
    let mut builder =
        Builder::for_block(LANES, Block { threads: THREADS, residents: 8, ..Block::default() });
    let [zero, warp, word, low_bits, threads] =
        [0, WARP, WORD, WORD - 1, THREADS].map(|it| builder.int(it as i64));
    let (tile, thread) = (builder.tile(), builder.thread());
    let first = builder.mul(tile, threads);
    let everyone = builder.add(first, thread);
    let (number, lane) = (builder.div(everyone, warp), builder.rem(thread, warp));
    let [to, from, len] = read_stint(&mut builder, number, lane);

    let both = builder.or(to, from);
    let skew = builder.and(both, low_bits);
    // Rounding shows the emitter that these are aligned.
    let [wide_to, wide_from, wide_len] = [to, from, len].map(|bytes| {
        let words = builder.div(bytes, word);
        builder.mul(words, word)
    });
    let wide_len = builder.choose(skew, zero, wide_len);
    let words = builder.div(wide_len, word);
    let (elements, route) =
        (times(&mut builder, words, LANES), route(&mut builder, DType::U32, wide_to, wide_from));
    copy(&mut builder, &route, lane, [zero, elements], UNROLL, |builder, left| {
        let is_inside = builder.less(zero, left);
        builder.splat(DType::Bool, is_inside)
    });
    let route = self::route(&mut builder, DType::U8, to, from);
    copy(&mut builder, &route, lane, [wide_len, len], 2, |builder, left| {
        builder.lanes_between(zero, left)
    });
    builder.finish()
}

/// The destination, source and length of warp `number`.
fn read_stint(builder: &mut Builder, number: Scalar, lane: Scalar) -> [Scalar; 3] {
    let (team, zero, stint) = (builder.argument(0), builder.int(0), builder.int(STINT as i64));
    let (row, member) = (builder.div(number, team), builder.rem(number, team));
    let (skipped, top) = (builder.mul(member, stint), builder.int(1 << ADDRESS_BITS));
    let [(high, to), (low, from)] = read_row(builder, row, lane).map(|word| {
        let address = builder.rem(word, top);
        (builder.div(word, top), builder.add(address, skipped))
    });
    let high = times(builder, high, 1 << LENGTH_BITS);
    let len = builder.add(high, low);
    let left = builder.sub(len, skipped);
    let left = builder.max(left, zero);
    [to, from, builder.min(left, stint)]
}

/// Neighbouring threads read a word each and then exchange them, so the table's memory sees one request.
fn read_row(builder: &mut Builder, row: Scalar, lane: Scalar) -> [Scalar; 2] {
    let (start, last_field) = (times(builder, row, 2), builder.int(1));
    let field = builder.and(lane, last_field);
    let index = Some(builder.add(start, field));
    let table = builder.buffer(0);
    let own = builder.load_splat(DType::I64, Address { pointer: table, index, offset: 0 });
    [0, 1].map(|field| {
        let reader = builder.int(field);
        let value = builder.exchange(own, reader);
        builder.first_lane(DType::I64, value)
    })
}

fn route(builder: &mut Builder, dtype: DType, to: Scalar, from: Scalar) -> Route {
    let origin = builder.buffer(1);
    Route {
        sources: vec![builder.advance(origin, from)],
        destinations: vec![builder.advance(origin, to)],
        fill: Literal { dtype, bits: 0 },
        streaming: Streaming::default(),
    }
}

/// Copies the elements from `start` to `end`, with `unroll` loads in flight. `mask` gives a vector's mask from the
/// elements that are left there.
fn copy(
    builder: &mut Builder,
    route: &Route,
    lane: Scalar,
    [start, end]: [Scalar; 2],
    unroll: i64,
    mask: impl Fn(&mut Builder, Scalar) -> Vector,
) {
    let (step, own) = ((WARP * LANES) as i64, times(builder, lane, LANES));
    builder.repeat(start, end, unroll * step, &[], |builder, round, _| {
        // The start is a multiple of the lanes, which the emitter must see.
        let lanes = builder.int(LANES as i64);
        let vectors = builder.div(round, lanes);
        let round = builder.mul(vectors, lanes);
        let first = builder.add(round, own);
        let place = |number| {
            let offset = builder.int(number * step);
            let index = builder.add(first, offset);
            let left = builder.sub(end, index);
            (index, Some(mask(builder, left)))
        };
        let places: Vec<_> = (0..unroll).map(place).collect();
        builder.copy_vectors(route, &places);
        Vec::new()
    });
}

fn times(builder: &mut Builder, value: Scalar, factor: usize) -> Scalar {
    let factor = builder.int(factor as i64);
    builder.mul(value, factor)
}
