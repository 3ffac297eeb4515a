//! Cuts a sum or a search into pieces for the threads, and launches their kernels.

use seamweld_kernel::ir::MAX_LANES;

use super::code::Kernels;
use super::{Cpu, is_short, streaming_lanes};
use crate::View;
use crate::kernels::reduce::{Measure, Reduce, Reduction};
use crate::kernels::short::ShortReduce;
use crate::step::Tally;

/// A longer vector is reduced in pieces of this many elements, which threads share.
const PIECE: usize = 16 << 10;
/// From this size on, aligned loads make up for the masks at both ends.
const LEAST_ALIGNED_BYTES: usize = 2 << 10;
/// A strided element takes as long as so many bytes of a contiguous vector.
const STRIDED_BYTES: usize = 16;

impl Cpu {
    #[inline(always)]
    pub(super) fn run_reduction(
        self,
        reduction: Reduction,
        vectors: [View; 2],
        factor: f64,
    ) -> Tally {
        let length = vectors[0].rows;
        if is_short([&vectors[0], &vectors[1]]) {
            return reduce_short(reduction, vectors, factor);
        }
        if length <= PIECE {
            return reduce_piece(reduction, vectors, factor, (0, MAX_LANES));
        }
        self.reduce_in_pieces(reduction, [{ vectors[0] }, { vectors[1] }], factor)
    }

    fn reduce_in_pieces(self, reduction: Reduction, vectors: [View; 2], factor: f64) -> Tally {
        let length = vectors[0].rows;
        let is_dense = vectors.iter().all(View::has_dense_columns);
        let each = if is_dense { reduction.element.bytes() } else { STRIDED_BYTES };
        let (count, cpu) = (length.div_ceil(PIECE), self.streaming(length * each));
        // Only the first vector's loads are aligned.
        let is_dot = matches!(reduction.measure, Measure::Dot | Measure::ConjugateDot);
        let lanes = streaming_lanes(reduction.element, if is_dot { 2 * length * each } else { 0 });
        let piece = |index: usize| {
            let rows = index * PIECE..length.min((index + 1) * PIECE);
            reduce_piece(
                reduction,
                vectors.map(|vector| vector.rows(rows.clone())),
                factor,
                (rows.start, lanes),
            )
        };
        let whole = if cpu.threads == 1 {
            (0..count).map(piece).reduce(Tally::merge)
        } else {
            cpu.map(count, piece).into_iter().reduce(Tally::merge)
        };
        whole.expect("the vector is not empty")
    }
}

#[inline(always)]
fn reduce_piece(
    reduction: Reduction,
    [x, y]: [View; 2],
    factor: f64,
    (first, lanes): (usize, usize),
) -> Tally {
    static KERNELS: Kernels<Reduce> = Kernels::new();
    let is_strided = !x.has_dense_columns() || !y.has_dense_columns();
    let recipe = Reduce {
        reduction,
        is_strided,
        aligns: !is_strided && x.rows * x.element.bytes() >= LEAST_ALIGNED_BYTES,
        lanes: if is_strided { 4 } else { lanes as u8 },
    };
    let arguments = [
        x.rows as i64,
        x.row_step as i64,
        y.row_step as i64,
        (x.start.addr() >> x.element.bytes().ilog2()) as i64,
        reduction.field.bits(factor.into())[0],
    ];
    let mut words = [0_u64; 2];
    // SAFETY: the kernel reads the first column of both views, which have one shape, and writes two words.
    unsafe { KERNELS.run(recipe, [x.start, y.start, words.as_mut_ptr().cast()], &arguments) };
    Tally::read(reduction, words, first)
}

#[inline(always)]
fn reduce_short(reduction: Reduction, [x, y]: [View; 2], factor: f64) -> Tally {
    static KERNELS: Kernels<ShortReduce> = Kernels::new();
    let (recipe, mut words) = (ShortReduce { reduction, length: x.rows as u8 }, [0_u64; 2]);
    let buffers = [x.start, y.start, words.as_mut_ptr().cast()];
    // SAFETY: the kernel reads both vectors, which have one length, and writes two words.
    unsafe { KERNELS.run(recipe, buffers, &reduction.field.bits(factor.into())) };
    Tally::read(reduction, words, 0)
}
