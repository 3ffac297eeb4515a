//! The kernel of executor `G`, and the table that deals it its work.
//!
//! One launch serves many Transfers. Each sub-executor finds its own in a row of the table, and branches to the code
//! for that number of sources and destinations. Each warp leaves a record of when it started and stopped.

use std::time::Duration;

use seamweld_kernel::block::{Block, WARP};
use seamweld_kernel::{
    Address, Binary, Builder, Combiner, DType, Kernel, Literal, Pointer, Route, Scalar, Vector,
};

use super::cpu::copy_and_sum;
use super::data::wrapping_sum;
use crate::pattern::FILL;
use crate::{BlockOrder, KernelShape, Settings};

/// A row starts with its variant, its number in its team, the team's size and the team's floats. Its addresses follow.
const ROW_HEAD: usize = 4;
/// A warp's start, stop and checksum.
pub(super) const RECORD_WORDS: usize = 3;

/// A Transfer as a kernel sees it.
pub(super) struct Task {
    /// The addresses of the sources, and then of the destinations.
    pub addresses: Vec<u64>,
    pub sources: usize,
    pub bytes: usize,
    pub sub_executors: usize,
}

/// All that the code depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Design {
    pub shape: KernelShape,
    /// The numbers of sources and destinations.
    variants: Vec<[usize; 2]>,
}

/// One launch. Its buffers are the table, the records and address zero; its argument is the number of repeats.
pub(super) struct Plan {
    pub design: Design,
    pub table: Vec<i64>,
    pub blocks: usize,
    /// The task of each row that has one.
    owners: Vec<usize>,
}

impl Plan {
    pub fn new(settings: &Settings, tasks: &[Task]) -> Self {
        let variant = |task: &Task| [task.sources, task.addresses.len() - task.sources];
        let mut variants: Vec<_> = tasks.iter().map(variant).collect();
        variants.sort_unstable();
        variants.dedup();
        // An access must be aligned, so an odd offset narrows it.
        let split = if settings.single_team { 0 } else { settings.block_bytes as u64 };
        let bits = tasks.iter().flat_map(|task| &task.addresses).fold(split, |bits, it| bits | it);
        let word = settings.kernel.word.min(1 << (bits | 16).trailing_zeros() >> 2);
        let design = Design { shape: KernelShape { word, ..settings.kernel }, variants };
        let mut rows = Vec::new();
        for (owner, task) in tasks.iter().enumerate() {
            let number = design.variants.partition_point(|other| *other < variant(task));
            let parts = settings.split(task.bytes, task.sub_executors);
            for (member, part) in parts.iter().enumerate() {
                let (head, start) = match settings.single_team {
                    true => ([number, member, parts.len(), task.bytes / 4], 0),
                    false => ([number, 0, 1, part.len() / 4], part.start),
                };
                let addresses = task.addresses.iter().map(|&it| (it as usize + start) / (4 * word));
                let mut row: Vec<_> =
                    head.into_iter().chain(addresses).map(|it| it as i64).collect();
                row.resize(design.row_words(), 0);
                rows.push((member, owner, row));
            }
        }
        match settings.block_order {
            BlockOrder::Sequential => {}
            BlockOrder::Interleaved => rows.sort_by_key(|&(member, owner, _)| (member, owner)),
            BlockOrder::Random => fastrand::shuffle(&mut rows),
        }
        let owners = rows.iter().map(|row| row.1).collect();
        let rows_a_block = design.shape.threads / design.threads_a_row();
        let blocks = rows.len().div_ceil(rows_a_block);
        let mut table: Vec<_> = rows.into_iter().flat_map(|row| row.2).collect();
        table.resize(blocks * rows_a_block * design.row_words(), -1);
        Self { design, table, blocks, owners }
    }

    pub fn record_words(&self) -> usize {
        self.blocks * self.design.shape.threads / WARP * RECORD_WORDS
    }

    /// For each task, the time from its first warp's start to its last one's stop, and its checksum.
    pub fn read(&self, records: &[u64], tasks: usize) -> Vec<(Duration, u32)> {
        let mut spans = vec![(u64::MAX, 0, 0); tasks];
        let rows = records.chunks(self.design.threads_a_row() / WARP * RECORD_WORDS);
        for (&owner, row) in self.owners.iter().zip(rows) {
            for record in row.chunks(RECORD_WORDS) {
                let (start, stop, checksum) = spans[owner];
                spans[owner] = (
                    start.min(record[0]),
                    stop.max(record[1]),
                    wrapping_sum([checksum, record[2] as u32]),
                );
            }
        }
        let time = |(start, stop, checksum): (u64, u64, u32)| {
            (Duration::from_nanos(stop.saturating_sub(start)), checksum)
        };
        spans.into_iter().map(time).collect()
    }
}

impl Design {
    fn row_words(&self) -> usize {
        ROW_HEAD
            + self
                .variants
                .iter()
                .map(|[sources, destinations]| sources + destinations)
                .max()
                .unwrap_or(0)
    }

    fn threads_a_row(&self) -> usize {
        if self.shape.by_warps { WARP } else { self.shape.threads }
    }

    pub fn kernel(&self) -> Kernel {
        let block = Block { threads: self.shape.threads, residents: 1, ..Block::default() };
        let mut builder = Builder::for_block(self.shape.word, block);
        let (tile, thread) = (builder.tile(), builder.thread());
        let everyone = scaled(&mut builder, tile, self.shape.threads, thread);
        let [row_threads, warp_threads] =
            [self.threads_a_row(), WARP].map(|it| builder.int(it as i64));
        let (row, warp) = (builder.div(everyone, row_threads), builder.div(everyone, warp_threads));
        let row = element(&mut builder, 0, row, self.row_words());
        let record = element(&mut builder, 1, warp, RECORD_WORDS);
        let variant = builder.load_scalar(DType::I64, row);
        let (thread, lane) = (builder.rem(thread, row_threads), builder.rem(thread, warp_threads));
        for (number, &ends) in self.variants.iter().enumerate() {
            let number = builder.int(number as i64);
            let is_ours = builder.equal(variant, number);
            builder.begin_if(is_ours, &[]);
            let start = builder.clock();
            let mut checksum = self.transfer(&mut builder, row, thread, ends);
            if ends[1] == 0 {
                checksum = sum_of_warp(&mut builder, checksum, lane);
            }
            let checksum = builder.first_lane(DType::U32, checksum);
            // A store is not done until it has arrived.
            builder.fence();
            let stop = builder.clock();
            leave_record(&mut builder, record, lane, [start, stop, checksum]);
            builder.end_if(&[]);
        }
        builder.finish()
    }

    /// The work of thread number `thread` of a sub-executor. Returns its checksum.
    fn transfer(
        &self,
        builder: &mut Builder,
        row: Address,
        thread: Scalar,
        [sources, destinations]: [usize; 2],
    ) -> Vector {
        let KernelShape { unroll, word, .. } = self.shape;
        let [member, team, floats] =
            [1, 2, 3].map(|field| builder.load_scalar(DType::I64, row.plus(field)));
        let mut pointers = (ROW_HEAD..ROW_HEAD + sources + destinations).map(|field| {
            let words = builder.load_scalar(DType::I64, row.plus(field as i64));
            let (origin, bytes) = (builder.buffer(2), times(builder, words, 4 * word));
            builder.advance(origin, bytes)
        });
        let route = Route {
            sources: pointers.by_ref().take(sources).collect(),
            destinations: pointers.collect::<Vec<Pointer>>(),
            fill: Literal { dtype: DType::F32, bits: FILL.into() },
            streaming: self.shape.streaming(),
        };
        let (zero, word_floats) = (builder.int(0), builder.int(word as i64));
        let (words, team_threads) =
            (builder.div(floats, word_floats), times(builder, team, self.threads_a_row()));
        let round_words = times(builder, team_threads, unroll);
        let rounds = builder.div(words, round_words);
        let offsets = self.offsets(builder, thread, member, team);
        let in_team = scaled(builder, member, self.threads_a_row(), thread);
        let (repeats, nothing) =
            (builder.argument(0), builder.constant(Literal::from_i64(DType::U32, 0)));
        builder.repeat(zero, repeats, 1, &[nothing], |builder, _, checksum| {
            let checksum = builder.repeat(zero, rounds, 1, checksum, |builder, round, checksum| {
                let start = builder.mul(round, round_words);
                let place = |&offset| {
                    let index = builder.add(start, offset);
                    (times(builder, index, word), None)
                };
                let places: Vec<_> = offsets.iter().map(place).collect();
                vec![copy_and_sum(builder, &route, &places, checksum[0])]
            });
            // What is left is spread over the whole team, in one masked round.
            let done = builder.mul(rounds, round_words);
            let first = builder.add(done, in_team);
            let place = |step| {
                let index = scaled(builder, team_threads, step, first);
                let is_inside = builder.less(index, words);
                (times(builder, index, word), Some(builder.splat(DType::Bool, is_inside)))
            };
            let mut places: Vec<_> = (0..unroll).map(place).collect();
            if word > 1 {
                let whole = times(builder, words, word);
                let odd = builder.sub(floats, whole);
                let odd = builder.choose(in_team, zero, odd);
                places.push((whole, Some(builder.lanes_between(zero, odd))));
            }
            vec![copy_and_sum(builder, &route, &places, checksum[0])]
        })[0]
    }

    /// The words that a thread moves in a round, counted from the round's start.
    fn offsets(
        &self,
        builder: &mut Builder,
        thread: Scalar,
        member: Scalar,
        team: Scalar,
    ) -> Vec<Scalar> {
        const NESTINGS: [[usize; 3]; 6] =
            [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];
        let [unroll, warps, warp_threads] =
            [self.shape.unroll, self.threads_a_row() / WARP, WARP].map(|it| builder.int(it as i64));
        let (extents, mut strides, mut stride) =
            ([unroll, warps, team], [warp_threads; 3], warp_threads);
        for axis in NESTINGS[self.shape.wave_order] {
            strides[axis] = stride;
            stride = builder.mul(stride, extents[axis]);
        }
        let (warp, lane) = (builder.div(thread, warp_threads), builder.rem(thread, warp_threads));
        let first = [(warp, strides[1]), (member, strides[2])].into_iter().fold(
            lane,
            |sum, (position, stride)| {
                let offset = builder.mul(position, stride);
                builder.add(sum, offset)
            },
        );
        (0..self.shape.unroll).map(|step| scaled(builder, strides[0], step, first)).collect()
    }
}

fn times(builder: &mut Builder, value: Scalar, factor: usize) -> Scalar {
    let factor = builder.int(factor as i64);
    builder.mul(value, factor)
}

/// `value * factor + offset`.
fn scaled(builder: &mut Builder, value: Scalar, factor: usize, offset: Scalar) -> Scalar {
    let product = times(builder, value, factor);
    builder.add(product, offset)
}

/// The start of a row of `words` in buffer `slot`.
fn element(builder: &mut Builder, slot: usize, row: Scalar, words: usize) -> Address {
    Address { pointer: builder.buffer(slot), index: Some(times(builder, row, words)), offset: 0 }
}

fn sum_of_warp(builder: &mut Builder, vector: Vector, lane: Scalar) -> Vector {
    let own = builder.reduce_lanes(Combiner::Sum, DType::U32, vector);
    (0..WARP.ilog2()).fold(own, |sum, level| {
        let [distance, last] = [1 << level, WARP as i64 - 1].map(|it| builder.int(it));
        let source = builder.add(lane, distance);
        let source = builder.and(source, last);
        let other = builder.exchange(sum, source);
        builder.binary(Binary::Add, DType::U32, sum, other)
    })
}

fn leave_record(
    builder: &mut Builder,
    record: Address,
    lane: Scalar,
    fields: [Scalar; RECORD_WORDS],
) {
    let (zero, one) = (builder.int(0), builder.int(1));
    let (is_first, mask) = (builder.equal(lane, zero), builder.lanes_between(zero, one));
    builder.begin_if(is_first, &[]);
    for (offset, field) in (0..).zip(fields) {
        let vector = builder.splat(DType::I64, field);
        builder.store(DType::I64, record.plus(offset), vector, Some(mask));
    }
    builder.end_if(&[]);
}

#[cfg(test)]
mod tests {
    use seamweld_kernel::{Call, Interpreter, Program, Span};

    use super::*;

    /// Runs one launch of mixed Transfers in the interpreter, on arrays that lie in one arena with gaps between.
    fn interpret(settings: &Settings, random: &mut fastrand::Rng) {
        let (mut end, mut tasks) = (0, Vec::new());
        for [sources, destinations] in [[1, 1], [0, 1], [2, 0], [3, 2]] {
            let bytes = 4 * random.usize(1..7000);
            let mut place = || {
                end = (end + 64_usize).next_multiple_of(16) + settings.byte_offset + bytes;
                (end - bytes) as u64
            };
            let addresses = (0..sources + destinations).map(|_| place()).collect();
            tasks.push(Task { addresses, sources, bytes, sub_executors: random.usize(1..4) });
        }
        let mut arena: Vec<f32> = (0..end / 4).map(|_| random.f32()).collect();
        let (mut expected, mut plan) = (arena.clone(), Plan::new(settings, &tasks));
        let mut records = vec![0_u64; plan.record_words()];
        let buffers = [Span::of(&mut plan.table), Span::of(&mut records), Span::of(&mut arena)];
        let interpreter = Interpreter::new(plan.design.kernel());
        for tile in 0..plan.blocks {
            // SAFETY: the spans are alive, and the interpreter checks every access.
            unsafe {
                interpreter.run(&Call { buffers: &buffers, arguments: &[2] }, tile, Span::EMPTY)
            }
            .unwrap();
        }
        for (task, (_, checksum)) in tasks.iter().zip(plan.read(&records, tasks.len())) {
            let (sources, destinations) = task.addresses.split_at(task.sources);
            let mut read = 0_u32;
            for index in 0..task.bytes / 4 {
                let terms: Vec<_> =
                    sources.iter().map(|&at| expected[at as usize / 4 + index]).collect();
                read = terms.iter().fold(read, |read, term| read.wrapping_add(term.to_bits()));
                let sum = terms.into_iter().reduce(|a, b| a + b).unwrap_or(13_323_083.0);
                destinations.iter().for_each(|&at| expected[at as usize / 4 + index] = sum);
            }
            assert!(!destinations.is_empty() || checksum == read.wrapping_mul(2), "{settings:?}");
        }
        assert!(arena == expected, "{settings:?}");
    }

    #[test]
    fn every_shape_moves_exactly_its_ranges() {
        let mut random = fastrand::Rng::with_seed(1);
        for case in 0..24 {
            let kernel = KernelShape {
                threads: 64 * random.usize(1..4),
                unroll: random.usize(1..5),
                word: 1 << random.usize(0..3),
                by_warps: random.bool(),
                wave_order: case % 6,
                temporal: case % 4,
            };
            let block_order =
                [BlockOrder::Sequential, BlockOrder::Interleaved, BlockOrder::Random][case % 3];
            let (single_team, byte_offset) = (random.bool(), [0, 0, 4, 8][random.usize(..4)]);
            let block_bytes = [256, 256, 4, 24][random.usize(..4)];
            let settings = Settings {
                kernel,
                block_order,
                single_team,
                byte_offset,
                block_bytes,
                ..Settings::default()
            };
            interpret(&settings, &mut random);
        }
    }

    #[test]
    fn a_copy_moves_sixteen_bytes_at_a_time_and_takes_the_hints() {
        let mut settings = Settings::default();
        settings.kernel.temporal = 3;
        let task = Task { addresses: vec![0, 256], sources: 1, bytes: 64, sub_executors: 1 };
        let kernel = Plan::new(&settings, &[task]).design.kernel();
        let ptx = seamweld_ptx::module([("copy", &kernel)], seamweld_ptx::Architecture::Sm80);
        for instruction in ["ld.global.cs.v4", "st.global.cs.v4", "ld.global.v4", "st.global.v4"] {
            assert_eq!(
                ptx.matches(instruction).count(),
                settings.kernel.unroll,
                "{instruction} in {ptx}"
            );
        }
    }
}
