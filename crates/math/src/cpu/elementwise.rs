//! Shares an elementwise step among the threads, and chooses how its kernel walks the operands.

use seamweld_kernel::ir::MAX_LANES;

use super::code::Kernels;
use super::{BYTES_FOR_A_THREAD, Cpu, is_short, streaming_lanes};
use crate::View;
use crate::kernels::elementwise::{Action, Elementwise, Walk};
use crate::kernels::short::ShortElementwise;
use crate::step::Step;

/// So few elements are transposed sooner one by one than in squares of registers.
const MOST_BY_ELEMENTS: usize = 36;
/// From this size on, a vector's stores are worth one more with a mask, which aligns them.
const LEAST_ALIGNED_BYTES: usize = 1 << 10;
/// Multiples of this step reach at most four of the L1 cache's 64 sets.
const CROWDING_STEP_BYTES: usize = 1024;

impl Cpu {
    #[inline(always)]
    pub(super) fn run_step(self, step: &Step) {
        if is_short([&step.source, &step.target]) && step.band.covers(step.target.shape()) {
            return step_short(step);
        }
        if step.target.len() * step.target.element.bytes() < BYTES_FOR_A_THREAD {
            return launch(MAX_LANES, step);
        }
        self.long_step(&{ *step });
    }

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
fn step_short(step: &Step) {
    static KERNELS: Kernels<ShortElementwise> = Kernels::new();
    let recipe = ShortElementwise { formula: step.formula, length: step.target.rows as u8 };
    let [_, _, _, _, factors @ ..] = step.arguments();
    // SAFETY: the kernel touches the elements of these two vectors, which have one length.
    unsafe { KERNELS.run(recipe, [step.source.start, step.target.start], &factors) };
}
