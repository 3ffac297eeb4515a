//! Chooses the tiles of a product, and the parts of its depth, by an estimate of their time.

use seamweld_fuse::Body;
use seamweld_graph::Size;
use seamweld_kernel::DType;
use seamweld_kernel::block::{DOT_ROWS, DOT_THREADS};

use super::epilogue::{self, Epilogue};
use super::form::{Form, Unit};
use super::matrix::RING_BYTES;
use super::operand::Operand;
use super::squares::Squares;
use crate::Tuning;
use crate::gpu::Gpu;
use crate::gpu::facts::Facts;
use crate::gpu::space::ceil_div;

/// The rows and columns of a tile, and how many tiles share a multiprocessor.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub size: [i64; 2],
    pub residents: i64,
    pub buffers: i64,
    pub is_fetched: bool,
    /// The threads that do the epilogue beside the next tile's dots.
    pub finishers: Option<i64>,
}

/// What a shape is chosen for.
pub(super) struct Problem {
    unit: Unit,
    /// The classes of the batches, the rows, the columns and the steps of depth.
    classes: [i64; 4],

    gpu: Gpu,
    pub tuning: Tuning,
}

pub(super) fn with_squares(body: &Body, form: &Form, unit: Unit, facts: &mut Facts) -> Unit {
    let columns = facts.class(&body.count(&form.columns), 64, 1 << 14);
    Unit { has_squares: Squares::suit(unit, columns), ..unit }
}

/// How many parts the depth had best be cut into: more than one if even the smallest tiles leave most
/// multiprocessors idle for longer than one more launch takes.
pub(super) fn parts(body: &Body, form: &Form, unit: Unit, facts: &mut Facts) -> i64 {
    /// The steps that are worth one more launch and the room to run beside others, and the fewest that a part should have.
    const LAUNCH_STEPS: i64 = 32;
    const FEWEST_STEPS: i64 = 6;
    /// More sums than this keep a large card evenly busy.
    const MOST_SPLIT_SUMS: i64 = 1 << 23;
    let sizes = [&form.batch, &form.rows, &form.columns, &form.depth]
        .map(|variables| body.count(variables));

    let Some(steps) = sizes[3].ceil_div(unit.line()).as_constant() else { return 1 };
    let unit = with_squares(body, form, unit, facts);
    let problem = Problem::new(unit, [&sizes[0], &sizes[1], &sizes[2], &steps.into()], facts);
    if unit.has_squares {
        let is_small =
            facts.context.guards.at_most(&sizes[..3].iter().product(), &MOST_SPLIT_SUMS.into());
        return if is_small { problem.evenest_parts() } else { 1 };
    }
    let rhs = Operand::new(body, form.operands[1], [&form.columns, &form.depth], unit, facts);
    let smallest = problem.sizes(rhs.granule()).next().expect("some tile suits any operand");
    let parts = (facts.gpu.multiprocessors as i64 / problem.tiles(smallest).max(1))
        .min(steps / FEWEST_STEPS);
    if parts > 1 && steps - steps / parts >= LAUNCH_STEPS { parts } else { 1 }
}

pub(super) fn buffer_bytes(size: [i64; 2]) -> i64 {
    size.map(Operand::bytes).iter().sum()
}

impl Problem {
    pub fn new(unit: Unit, [batches, rows, columns, steps]: [&Size; 4], facts: &mut Facts) -> Self {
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
    pub fn best(
        &self,
        operands: &[Operand; 2],
        mut epilogue: impl FnMut([i64; 2], bool) -> Epilogue,
    ) -> (Shape, Epilogue) {
        // Measured on an H100: fetching a block that is mostly past the last row is slow.
        let is_fetched = self.classes[1] > DOT_ROWS as i64
            && !self.tuning.is_single_buffered
            && operands.iter().all(Operand::can_be_fetched);
        let [wide, narrow] = [false, true].map(|is_scarce| epilogue([0; 2], is_scarce));
        let shapes = self.sizes(operands[1].granule()).flat_map(|size| {
            let bytes = [&wide, &narrow].map(|epilogue| epilogue.bytes_for(size));
            [self.fetched(size, bytes).filter(|_| is_fetched), self.copied(size, bytes[0])]
        });
        let distance = |shape: &Shape| {
            self.tuning
                .product_tile
                .map(|asked| [0, 1].map(|side| asked[side].abs_diff(shape.size[side])))
        };
        let mut ranked = Vec::from_iter(shapes.flatten());
        ranked.sort_by_key(|shape| (distance(shape), self.cycles(shape)));
        let shape = self.tuning.candidate.pick(ranked).expect("the smallest tile fits any card");
        (shape, epilogue(shape.size, shape.finishers.is_some()))
    }

    /// The parts of the depth with which squares should be done soonest. Their tiles are slow, so it pays to give
    /// every multiprocessor as many.
    fn evenest_parts(&self) -> i64 {
        /// Measured on an H100: the cycles of one more launch, and the partial sums that pass in each cycle.
        const LAUNCH: i64 = 4000;
        const SUMS_A_CYCLE: i64 = 500;
        let [batches, rows, columns, steps] = self.classes;
        let cycles = |parts: &i64| {
            let part = Self {
                classes: [batches * parts, rows, columns, ceil_div(steps, *parts)],
                ..*self
            };
            let shapes =
                part.sizes(Squares::granule(self.unit)).filter_map(|size| part.copied(size, 0));
            let adding = if *parts > 1 {
                LAUNCH + parts * batches * rows * columns / SUMS_A_CYCLE
            } else {
                0
            };
            shapes.map(|shape| part.cycles(&shape) + adding).min()
        };
        (1..=(steps / 2).min(self.gpu.multiprocessors as i64)).min_by_key(cycles).unwrap_or(1)
    }

    /// The tiles to choose from, whose columns are a multiple of `granule`.
    fn sizes(&self, granule: i64) -> impl Iterator<Item = [i64; 2]> {
        let widest = if self.unit.has_tensor_cores() { 256 } else { self.unit.lanes() * 32 };
        let columns = [32, 64, 96, 128, 192, 256].into_iter();
        columns
            .filter(move |columns| columns % granule == 0 && *columns <= widest)
            .flat_map(|columns| [[64, columns], [128, columns]])
    }

    fn tiles(&self, size: [i64; 2]) -> i64 {
        let [batches, rows, columns, _] = self.classes;
        batches * ceil_div(rows, size[0]) * ceil_div(columns, size[1])
    }

    /// How many tiles the busiest multiprocessor gets.
    fn rounds(&self, size: [i64; 2]) -> i64 {
        ceil_div(self.tiles(size), self.gpu.multiprocessors as i64)
    }

    /// Several blocks hide each other's start and epilogue, which takes the memory of the buffers.
    fn copied(&self, size: [i64; 2], epilogue_bytes: i64) -> Option<Shape> {
        let fits = |residents: &i64| {
            self.gpu.room(*residents) >= (3 * buffer_bytes(size)).max(epilogue_bytes)
        };
        // A thread has its sums and about 64 other registers.
        let sums = size[1] / 2 * self.unit.dtype.working().bytes() as i64 / 4;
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
        /// Measured on an H100: what squares lose at each step, however many blocks share a multiprocessor.
        const IDLE_A_STEP: i64 = 750;
        let ([rows, columns], unit, rounds) = (shape.size, self.unit, self.rounds(shape.size));
        let products_a_cycle = match unit.dtype {
            _ if unit.has_squares && Squares::warps_across(unit, columns) == 1 => 56 + columns / 3,
            _ if unit.has_squares => 88 + columns / 8,
            _ if unit.has_tensor_cores() => 32 * unit.line(),
            // Its tensor cores wait for shared memory, less so in a large tile.
            DType::F64 => 64 + columns / 2 + rows / 4,
            _ => 64,
        };
        let step = (rows * columns * unit.line() / products_a_cycle)
            .max(buffer_bytes(shape.size) / BYTES_A_CYCLE);
        let (dots, epilogue) = (self.classes[3] * step, rows * columns / 8);
        match shape.finishers {
            Some(_) => LATENCY + rounds * dots.max(2 * epilogue) + epilogue,
            None if shape.is_fetched => {
                LATENCY + FIRST_FETCH + dots - self.classes[3] * COPYING + epilogue
            }
            None if unit.has_squares => {
                let waves = ceil_div(rounds, shape.residents);
                rounds * (dots + epilogue) + waves * (LATENCY + self.classes[3] * IDLE_A_STEP)
            }
            None => rounds * (dots + (LATENCY + epilogue) / shape.residents),
        }
    }
}
