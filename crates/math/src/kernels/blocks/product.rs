//! Products that are too small for the compiler's tiles. Threads share their operands only through the caches.

use seamweld_kernel::Cache;

use super::{Array, THREADS, block, digits, thread};
use crate::Element;
use crate::kernels::{Int, Lanes, Scale, arguments, fold, lanes, repeat, when};

/// A thread's part of a product: a vector or two of a few columns.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Tile {
    pub element: Element,
    pub lanes: u8,
    pub vectors: u8,
    /// Whether the threads first have all of `a` and `b` brought to the cache.
    pub prefetches: bool,
    pub columns: u8,
    /// Whether a vector's worth of depth is taken at a time, for which `b` is aligned too.
    pub is_deep: bool,
    /// Whether `b` is conjugated.
    pub is_conjugated: bool,
    pub scales: [Scale; 2],
}

pub(super) fn write(tile: Tile) {
    let Tile { element, prefetches, is_deep, is_conjugated, scales, .. } = tile;
    let [vectors, width] = [tile.vectors, tile.columns].map(usize::from);
    let steps = if is_deep { lanes() / element.parts() } else { 1 };
    let [a, b, c] = [lanes(), if is_deep { lanes() } else { 1 }, lanes()]
        .map(|multiple| Array::new(element, multiple));
    let ([count, rows, columns, depth], [alpha, beta]) =
        (arguments(), scales.map(|scale| scale.argument(element)));
    let sharers = rows * element.parts() / (vectors * lanes());
    let [down, across, matrix] = digits(block() * THREADS + thread(), [sharers, columns / width]);
    let (top, first) = (|vector: usize| (down + sharers * vector) * lanes(), across * width);
    let (own, team) = ([down, across], [sharers, columns / width]);
    when(matrix.less(count), || {
        if prefetches {
            prefetch_share(&a, matrix, [rows * element.parts(), depth], own, team);
        }
        if prefetches && is_deep {
            prefetch_share(&b, matrix, [depth * element.parts(), columns], own, team);
        }
        let zeros = vec![Lanes::zero(element); width * vectors];
        let totals = fold((0, depth), steps, &zeros, |step, mut totals| {
            let line =
                |at: usize| (a.column(matrix, step + at / vectors) + top(at % vectors)).load(None);
            let lines = Vec::from_iter((0..steps * vectors).map(line));
            for (column, totals) in totals.chunks_mut(vectors).enumerate() {
                let factors = match is_deep {
                    true => b.column(matrix, first + column).at(step * element.parts()).load(None),
                    false => b.at(matrix, step, first + column).splat(),
                };
                for (at, line) in lines.iter().enumerate() {
                    let factor = factors.conj_if(is_conjugated).broadcast(at / vectors);
                    totals[at % vectors] = line.mul_add(factor, totals[at % vectors]);
                }
            }
            totals
        });
        for (at, total) in totals.into_iter().enumerate() {
            let place = c.column(matrix, first + at / vectors) + top(at % vectors);
            place.store(
                beta.add_to(alpha.add_to(None, || total), || place.load(None))
                    .expect("alpha is not zero"),
                None,
            );
        }
    });
}

/// Has the thread at place `own` in a `team` ask for its share of a matrix with so many parts and columns. Each step
/// would otherwise wait for memory in its turn.
fn prefetch_share(
    array: &Array,
    matrix: Int,
    [parts, columns]: [Int; 2],
    own: [Int; 2],
    team: [Int; 2],
) {
    let each = |side: usize, length: Int, body: &dyn Fn(Int)| {
        let trips = (length - own[side] + team[side] - 1) / team[side];
        repeat((0, trips), 1, |trip| body(own[side] + trip * team[side]));
    };
    each(1, columns, &|column| {
        let start = array.column(matrix, column);
        each(0, parts / lanes(), &|vector| (start + vector * lanes()).prefetch(0, Cache::Second));
    });
}
