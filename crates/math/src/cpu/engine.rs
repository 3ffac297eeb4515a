//! The CPU as an engine, and the launches of its elementwise kernels and reductions.

use seamweld_kernel::ir::MAX_LANES;

use super::code::Kernels;
use super::{BYTES_FOR_A_THREAD, Cpu, Temporary, streaming_lanes};
use crate::engine::{Engine, Terms};
use crate::kernels::elementwise::{Action, Elementwise, Walk};
use crate::kernels::reduce::{Measure, Reduce, Reduction};
use crate::kernels::tiny;
use crate::operand::Band;
use crate::step::{Step, Tally};
use crate::{Element, Number, Operand, View};

/// A longer vector is reduced in pieces of this many elements, which threads share.
const PIECE: usize = 16 << 10;
/// So few elements are transposed sooner one by one than in squares of registers.
const MOST_BY_ELEMENTS: usize = 36;
/// In a deeper product, a second pass over the result hardly shows.
const MOST_JOINED: usize = 64;
/// From this size on, a vector's stores are worth one more with a mask, which aligns them; and from twice
/// that, the loads of a reduction.
const LEAST_ALIGNED_BYTES: usize = 1 << 10;
/// A strided element takes as long as so many bytes of a contiguous vector.
const STRIDED_BYTES: usize = 16;
/// Multiples of this step reach at most four of the L1 cache's 64 sets.
const CROWDING_STEP_BYTES: usize = 1024;

impl Engine for Cpu {
    type Temporary = Temporary;

    #[inline]
    fn terms_of(self, a: &View) -> Terms {
        let [order, depth] = a.shape();
        match Terms::mirrored_if_cached(a.shape()) {
            Terms::Mirrored if order.max(depth) <= tiny::SIDE / a.element.parts() => Terms::Apart,
            Terms::Apart if depth <= MOST_JOINED => Terms::Joined,
            terms => terms,
        }
    }

    #[inline(always)]
    fn temporary(self, element: Element, shape: [usize; 2]) -> Temporary {
        Temporary::new(element, shape)
    }

    #[inline(always)]
    fn step(self, step: &Step) {
        if step.target.len() * step.target.element.bytes() < BYTES_FOR_A_THREAD {
            return launch(MAX_LANES, step);
        }
        self.long_step(&{ *step });
    }

    #[inline(always)]
    fn reduce(self, reduction: Reduction, vectors: [View; 2], factor: f64) -> Tally {
        let length = vectors[0].rows;
        if length <= PIECE {
            return reduce_piece(reduction, vectors, factor, (0, MAX_LANES));
        }
        self.reduce_in_pieces(reduction, [{ vectors[0] }, { vectors[1] }], factor)
    }

    #[inline]
    fn product(self, band: Band, alpha: Number, factors: [&Operand; 2], beta: Number, c: View) {
        if !Self::multiply_if_tiny(band, alpha, factors, beta, c)
            && !Self::multiply_copies_if_small(band, alpha, factors, beta, c)
        {
            self.multiply_large(band, alpha, factors, beta, c);
        }
    }

    #[inline(always)]
    fn multiply(self, alpha: Number, a: View, b: View, beta: Number, c: View) {
        if !Self::multiply_if_small(alpha, a, b, beta, c, 1) {
            self.multiply_in(Band::ALL, alpha, &a.into(), &b.into(), beta, c);
        }
    }

    fn add_product_of_bytes(
        self,
        alpha: Number,
        factors: [View; 2],
        offsets: [Number; 2],
        sums: View,
    ) {
        self.add_bytes(alpha, factors, offsets, sums);
    }

    #[inline]
    fn is_block(self, _: bool, x: View) -> bool {
        x.columns <= super::triangular::largest_block(x.element) || x.rows == 1
    }

    #[inline(always)]
    fn triangular_block(self, solves: bool, a: &Operand, x: View) {
        self.by_block(solves, a, x);
    }
}

impl Cpu {
    fn long_step(self, step: &Step) {
        let (Step { source, target, .. }, bytes) =
            (step, step.target.len() * step.target.element.bytes());
        let lanes = if source.element == target.element {
            streaming_lanes(
                target.element,
                if source.start == target.start { bytes } else { 2 * bytes },
            )
        } else {
            MAX_LANES
        };
        let cpu = self.streaming(2 * bytes);
        // With a step of zero, each element is worked on after the one before.
        if cpu.threads == 1 || target.row_step == 0 || source.row_step == 0 {
            return launch(lanes, step);
        }
        let [rows, columns] = target.shape();
        let by_columns = columns >= 32 * cpu.threads || columns > rows;
        cpu.split(if by_columns { columns } else { rows }, 16, |range| {
            let (rows, columns) = if by_columns { (0..rows, range) } else { (range, 0..columns) };
            launch(lanes, &step.block(rows, columns));
        });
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
fn launch(lanes: usize, step: &Step) {
    let Step { source, target, band, .. } = step;
    if source.has_dense_columns() && target.has_dense_columns() {
        let is_long = target.rows * target.element.bytes() >= LEAST_ALIGNED_BYTES;
        let aligns = is_long && target.columns == 1 && band.covers(target.shape());
        walk(if aligns { Walk::Aligned } else { Walk::Dense }, lanes, step);
    } else {
        launch_scattered(&{ *step });
    }
}

/// Finds a way to move whole vectors, by reversing both operands if that helps.
fn launch_scattered(step: &Step) {
    let Step { formula, mut source, mut target, mut band, .. } = *step;
    let [rows, columns] = target.shape();
    let is_turned =
        source.column_step.abs() == 1 && rows.min(columns) > 2 && rows * columns > MOST_BY_ELEMENTS;
    let are_distinct = source.row_step != 0 && target.row_step != 0;
    let pairs = formula.is_heavy() && formula.source == formula.target && are_distinct;
    let by_elements = if pairs { Walk::Paired } else { Walk::Strided };
    if matches!(formula.action, Action::Swap | Action::Rotate)
        || !is_turned && source.row_step.abs() > 1
    {
        return walk(by_elements, 4, step);
    }
    if target.row_step == -1 {
        (source, target, band) = (source.flip(), target.flip(), band.flip([rows, columns]));
    }
    if source.column_step == -1 && band.covers([rows, columns]) {
        (source, target) = (source.flip_columns(), target.flip_columns());
    }
    let side = (rows.min(columns) * target.element.parts()).next_power_of_two().clamp(4, MAX_LANES);
    let (way, lanes) = match source.row_step {
        _ if !target.has_dense_columns() => (by_elements, 4),
        1 => (Walk::Dense, MAX_LANES),
        0 => (Walk::Repeated, MAX_LANES),
        -1 => (Walk::Reversed, MAX_LANES),
        _ if source.column_step == 1 && is_crowded(&target) && !is_crowded(&source.t()) => {
            (Walk::TransposedDownward, side)
        }
        _ if source.column_step == 1 => (Walk::Transposed, side),
        _ => (by_elements, 4),
    };
    walk(way, lanes, &Step { source, target, band, ..*step });
}

/// Whether the elements of a row fall into a few sets of the L1 cache.
fn is_crowded(view: &View) -> bool {
    (view.column_step.unsigned_abs() * view.element.bytes()).is_multiple_of(CROWDING_STEP_BYTES)
}

#[inline(always)]
fn walk(walk: Walk, lanes: usize, step: &Step) {
    static KERNELS: Kernels<Elementwise> = Kernels::new();
    let Step { formula, source, target, band, .. } = *step;
    let recipe =
        Elementwise { formula, walk, is_banded: !band.covers(target.shape()), lanes: lanes as u8 };
    let mut arguments = [0; 17];
    arguments[..4].copy_from_slice([source.steps(), target.steps()].as_flattened());
    arguments[4..16].copy_from_slice(&step.arguments());
    arguments[16] = (target.start.addr() >> target.element.bytes().ilog2()) as i64;
    // SAFETY: the kernel touches the elements of these two views, which have one shape.
    unsafe { KERNELS.run(recipe, [source.start, target.start], &arguments) };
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
    let is_short = x.rows * x.element.parts() <= 4;
    let recipe = Reduce {
        reduction,
        is_strided,
        is_short,
        aligns: !is_strided && x.rows * x.element.bytes() >= 2 * LEAST_ALIGNED_BYTES,
        lanes: if is_strided || is_short { 4 } else { lanes as u8 },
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
