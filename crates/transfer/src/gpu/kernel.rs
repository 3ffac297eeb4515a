//! The gather kernel. Each warp makes the copy that one row of a table describes.

#![forbid(unsafe_code)]

use seamweld_kernel::block::{Block, WARP};
use seamweld_kernel::{Address, Builder, DType, Kernel, Literal, Route, Scalar, Streaming, Vector};

/// A destination, a source and a length. The last word is spare, so that one read of the host's memory brings a row.
pub type Row = [u64; 4];

pub const THREADS: usize = 128;
pub const ROWS_A_BLOCK: usize = THREADS / WARP;
/// Longer copies are cut to this size, which gives 64 MiB as many warps as an H100 holds at once.
pub const LONGEST_ROW: usize = 16 << 10;
const LANES: usize = 4;
/// The bytes that a thread moves at once between aligned addresses.
pub const WORD: usize = 4 * LANES;

/// Its buffers are the table, which must fill its last block, and address zero.
pub fn gather() -> Kernel {
    let mut builder =
        Builder::for_block(LANES, Block { threads: THREADS, residents: 8, ..Block::default() });
    let [zero, warp, word, low_bits, threads] =
        [0, WARP, WORD, WORD - 1, THREADS].map(|it| builder.int(it as i64));
    let (tile, thread) = (builder.tile(), builder.thread());
    let first = builder.mul(tile, threads);
    let everyone = builder.add(first, thread);
    let (row, lane) = (builder.div(everyone, warp), builder.rem(thread, warp));
    let [to, from, len] = read_row(&mut builder, row, lane);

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
    copy(&mut builder, &route, lane, [zero, elements], 8, |builder, left| {
        let is_inside = builder.less(zero, left);
        builder.splat(DType::Bool, is_inside)
    });
    let route = self::route(&mut builder, DType::U8, to, from);
    copy(&mut builder, &route, lane, [wide_len, len], 2, |builder, left| {
        builder.lanes_between(zero, left)
    });
    builder.finish()
}

/// Neighbouring threads read a word each and then exchange them, so the table's memory sees one request.
fn read_row(builder: &mut Builder, row: Scalar, lane: Scalar) -> [Scalar; 3] {
    let (start, last_field) = (times(builder, row, 4), builder.int(3));
    let field = builder.and(lane, last_field);
    let index = Some(builder.add(start, field));
    let table = builder.buffer(0);
    let own = builder.load_splat(DType::I64, Address { pointer: table, index, offset: 0 });
    [0, 1, 2].map(|field| {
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
