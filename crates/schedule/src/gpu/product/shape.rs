//! Chooses the tiles of a product, and the parts of its depth, by an estimate of their time.

use seamweld_fuse::Body;
use seamweld_graph::Size;
use seamweld_kernel::block::{DOT_ROWS, DOT_THREADS, WARP};

use super::epilogue::{self, Epilogue};
use super::form::{Form, Method, Unit};
use super::matrix::RING_BYTES;
use super::operand::Operand;
use super::squares::Squares;
use crate::Tuning;
use crate::gpu::Gpu;
use crate::gpu::facts::{Facts, power_of_two_above};
use crate::gpu::space::ceil_div;

/// So many rows or columns fill at most half of a dot. Fewer are told apart only if they are constant.
const THIN: i64 = DOT_ROWS as i64 / 2;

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

pub(super) fn threads(unit: Unit, size: [i64; 2]) -> i64 {
    if unit.has_squares() { Squares::threads(unit, size) } else { epilogue::threads(size[0]) }
}

/// The registers that hold a thread's sums.
pub(super) fn sum_registers(unit: Unit, size: [i64; 2]) -> i64 {
    size[0] * size[1] / threads(unit, size) * unit.dtype.working().bytes() as i64 / 4
}

/// How many parts the depth had best be cut into: more than one if even the smallest tiles leave most
/// multiprocessors idle for longer than one more launch takes.
pub(super) fn parts(body: &Body, form: &Form, unit: Unit, facts: &mut Facts) -> i64 {
    /// The steps that are worth one more launch and the room to run beside others, and the fewest that a part should have.
    const LAUNCH_STEPS: i64 = 16;
    const FEWEST_STEPS: i64 = 6;
    const VERY_DEEP: i64 = 96;
    /// More sums than this keep a large card evenly busy.
    const MOST_SPLIT_SUMS: i64 = 1 << 23;
    let sizes = [&form.batch, &form.rows, &form.columns, &form.depth]
        .map(|variables| body.count(variables));

    let Some(steps) = sizes[3].ceil_div(unit.line()).as_constant() else { return 1 };
    let problem = Problem::new(unit, [&sizes[0], &sizes[1], &sizes[2], &steps.into()], facts);
    if unit.has_squares() {
        let is_small =
            facts.context.guards.at_most(&sizes[..3].iter().product(), &MOST_SPLIT_SUMS.into());
        return if is_small { problem.evenest_parts(&problem.square_sizes()) } else { 1 };
    }
    let rhs = Operand::new(body, form.operands[1], [&form.columns, &form.depth], unit, facts);
    let tiles = problem.dot_sizes(rhs.granule());
    let smallest = *tiles.first().expect("some tile suits any operand");
    // Larger tiles in more parts read less, as in the gradient of weights.
    if steps >= VERY_DEEP
        && problem.is_thin() == [false; 2]
        && unit.has_tensor_cores()
        && facts.context.guards.at_most(&sizes[..3].iter().product(), &MOST_SPLIT_SUMS.into())
    {
        return problem.evenest_parts(&tiles);
    }
    // With few columns a tile only streams its rows, and one block has too few in flight.
    // Over a long depth, as in the gradient of grouped filters, its few warps cannot issue the copies fast enough.
    let is_long = unit.has_tensor_cores() && steps >= 16 * VERY_DEEP;
    let residents = if is_long { 8 } else { 1 + i64::from(problem.is_thin()[1]) };
    let blocks = facts.gpu.multiprocessors as i64 * residents;
    let parts = (blocks / problem.tiles(smallest).max(1)).min(steps / FEWEST_STEPS);
    if parts > 1 && steps - steps / parts >= LAUNCH_STEPS { parts } else { 1 }
}

pub(super) fn buffer_bytes(size: [i64; 2]) -> i64 {
    size.map(Operand::bytes).iter().sum()
}

impl Problem {
    pub fn new(unit: Unit, [batches, rows, columns, steps]: [&Size; 4], facts: &mut Facts) -> Self {
        let classes =
            [(batches, 1, 256), (rows, THIN, 1 << 14), (columns, THIN, 1 << 14), (steps, 16, 16)];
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
        let is_fetched = self.may_fetch(operands);
        let [wide, narrow] = [false, true].map(|is_scarce| epilogue([0; 2], is_scarce));
        let sizes = match self.unit.has_squares() {
            true => self.square_sizes(),
            false => self.dot_sizes(operands[1].granule()),
        };
        let must_fetch = is_fetched && operands.iter().any(|operand| !operand.is_copied);
        let shapes = sizes.into_iter().flat_map(|size| {
            let bytes = [&wide, &narrow].map(|epilogue| epilogue.bytes_for(size));
            [self.fetched(size, bytes).filter(|_| is_fetched), self.copied(size, bytes[0])]
        });
        let distance = |shape: &Shape| {
            self.tuning
                .product_tile
                .map(|asked| [0, 1].map(|side| asked[side].abs_diff(shape.size[side])))
        };
        let mut ranked = Vec::from_iter(shapes.flatten());
        ranked.sort_by_key(|shape| {
            (must_fetch && !shape.is_fetched, distance(shape), self.cycles(shape))
        });
        let shape = self.tuning.candidate.pick(ranked).expect("the smallest tile fits any card");
        (shape, epilogue(shape.size, shape.finishers.is_some()))
    }

    /// The rows and the columns to stage for a tile of this `size`. A dot needs only those that may exist.
    pub fn used(&self, size: [i64; 2]) -> [i64; 2] {
        if self.unit.has_squares() {
            return size;
        }
        let [rows, columns] =
            [0, 1].map(|side| power_of_two_above(self.classes[side + 1]).min(size[side]));
        // The two dots of a tall tile are one instruction, and so use as many rows.
        [if size[0] > DOT_ROWS as i64 { size[0] } else { rows }, columns]
    }

    fn is_thin(&self) -> [bool; 2] {
        [1, 2].map(|side| self.classes[side] <= THIN)
    }

    /// Measured on an H100: fetching a block that is mostly past the end is slow. A thin operand's block is shorter,
    /// unless it is transposed, but only many steps gain from that.
    fn may_fetch(&self, operands: &[Operand; 2]) -> bool {
        const MANY_STEPS: i64 = 40;
        let ([_, rows, _, steps], is_thin) = (self.classes, self.is_thin());
        !self.tuning.is_single_buffered
            && (rows > DOT_ROWS as i64 || is_thin[0] && steps >= MANY_STEPS)
            && operands.iter().zip(is_thin).all(|(operand, is_thin)| {
                operand.can_be_fetched() && !(is_thin && operand.is_transposed)
            })
    }

    /// The parts of the depth with which tiles of these `sizes` should be done soonest. Where a tile is slow, it
    /// pays to give every multiprocessor as many.
    fn evenest_parts(&self, sizes: &[[i64; 2]]) -> i64 {
        /// Measured on an H100: the cycles of one more launch, and the partial sums that pass in each cycle.
        const LAUNCH: i64 = 4000;
        const SUMS_A_CYCLE: i64 = 500;
        let [batches, rows, columns, steps] = self.classes;
        let cycles = |parts: &i64| {
            let part = Self {
                classes: [batches * parts, rows, columns, ceil_div(steps, *parts)],
                ..*self
            };
            let shapes = sizes.iter().filter_map(|size| part.copied(*size, 0));
            let adding = if *parts > 1 {
                LAUNCH + parts * batches * rows * columns / SUMS_A_CYCLE
            } else {
                0
            };
            shapes.map(|shape| part.cycles(&shape) + adding).min()
        };
        let multiprocessors = self.gpu.multiprocessors as i64;
        let counts = (1..multiprocessors).chain((1..=8).map(|each| each * multiprocessors));
        counts.take_while(|parts| *parts <= steps / 2).min_by_key(cycles).unwrap_or(1)
    }

    /// The tiles that dots can make, whose columns are a multiple of `granule`.
    fn dot_sizes(&self, granule: i64) -> Vec<[i64; 2]> {
        let columns = [32, 64, 96, 128, 192, 256].into_iter().filter(|own| own % granule == 0);
        let sizes = columns.flat_map(|columns| [[64, columns], [128, columns]]);
        sizes.filter(|size| sum_registers(self.unit, *size) <= 128).collect()
    }

    /// The tiles that squares can make. A side is short only if it covers the product's.
    fn square_sizes(&self) -> Vec<[i64; 2]> {
        let [_, rows, columns, _] = self.classes;
        let heights = [16, 32, 64, 128].into_iter().filter(|own| *own >= rows.min(64));
        let widths = [8, 16, 32, 64, 96, 128].into_iter().filter(|own| *own >= columns.min(32));
        let sizes = widths.flat_map(|width| heights.clone().map(move |height| [height, width]));
        let fits = |size: &[i64; 2]| {
            threads(self.unit, *size) % WARP as i64 == 0 && sum_registers(self.unit, *size) <= 64
        };
        sizes.filter(fits).collect()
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
        let by_registers =
            (1 << 16) / (threads(self.unit, size) * (sum_registers(self.unit, size) + 64));
        let residents = (1..=by_registers.min(self.rounds(size))).rev().find(fits)?;
        let most = if self.tuning.is_single_buffered { 2 } else { 12 };
        let buffers = (self.gpu.room(residents) / buffer_bytes(size)).min(most);
        Some(Shape { size, residents, buffers, is_fetched: false, finishers: None })
    }

    /// One block takes tile after tile. Its epilogue has memory of its own: less if finishers do it.
    fn fetched(&self, size: [i64; 2], epilogue_bytes: [i64; 2]) -> Option<Shape> {
        // Four warps of dots that wait for their own loads would leave the tensor cores idle.
        if self.unit.method == Method::Doubles && size[0] == DOT_ROWS as i64 {
            return None;
        }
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
        let products_a_cycle = match unit.method {
            Method::Squares => {
                let is_tall = Squares::are_tall(unit, shape.size);
                let rate = if is_tall { 88 + columns / 8 } else { 56 + columns / 3 };
                // A multiprocessor issues the instructions of four warps at once.
                rate * (shape.residents * threads(unit, shape.size) / WARP as i64).min(4) / 4
            }
            Method::Dots => 32 * unit.line(),
            // Their tensor cores wait for shared memory, less so in a large tile.
            Method::Doubles => 64 + columns.min(64) / 2 + rows / 4,
        };
        let step = (rows * columns * unit.line() / products_a_cycle)
            .max(buffer_bytes(shape.size) / BYTES_A_CYCLE);
        let (dots, epilogue) = (self.classes[3] * step, rows * columns / 8);
        match shape.finishers {
            Some(_) => LATENCY + rounds * dots.max(2 * epilogue) + epilogue,
            None if shape.is_fetched => {
                LATENCY + FIRST_FETCH + dots - self.classes[3] * COPYING + epilogue
            }
            None if unit.has_squares() => {
                let waves = ceil_div(rounds, shape.residents);
                rounds * (dots + epilogue) + waves * (LATENCY + self.classes[3] * IDLE_A_STEP)
            }
            None => rounds * (dots + (LATENCY + epilogue) / shape.residents),
        }
    }
}
