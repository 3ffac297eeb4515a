//! A super kernel on a card: one cooperative launch with a block on each multiprocessor.
//!
//! The blocks take the tasks in turns, so each keeps their order. A small launch thereby gets other blocks than the
//! one before it, which have its weights ready by the time that it may start.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use seamweld_device::cuda::{self, Current, Function, Memory, Stream};
use seamweld_kernel::block::PIECE_BYTES;
use seamweld_kernel::tasks::{
    COUNT_BITS, COUNTER_BYTES, Call, Link, MOST_SEATS, RESERVED_BYTES, ROOM_BYTES, Record,
    SCRATCH_ALIGNMENT,
};

use super::HEADER;
use super::replay::Node;
use crate::weave::{Task, Weave};
use crate::{Binding, Bundle, Error, SuperKernel, TaskTime};

const MOST_WAITS: usize = (ROOM_BYTES - size_of::<Record>()) / 4;
/// Tensor maps must be aligned within the words of their launch.
const WORDS_ALIGNMENT: usize = 128;

pub(super) struct Woven {
    /// Among those of the call.
    pub nodes: Range<usize>,
    code: Arc<Function>,
    weave: Weave,
    /// The number of its first task among those of the call.
    first_task: usize,
    /// The first link of each chain, and then the records.
    table: Memory,
    /// How many launches there are, which is one unless for debugging, and the blocks of each.
    launches: [usize; 2],
    shared_bytes: usize,
    /// Where each node's words start, and last where the counters do.
    offsets: Vec<usize>,
    counters: usize,
    patience: u64,
    fault: u64,
    state: Option<State>,
}

/// What the calls on one stream share: the launches' words, and then the counters.
struct State {
    stream: Stream,
    memory: Memory,
    round: u32,
}

/// How one launch's tiles are laid out in a block.
#[derive(Clone, Copy, Default)]
struct Seating {
    kernel: usize,
    seats: usize,
    scratch_bytes: usize,
    /// The offset and the size of its words.
    words: [usize; 2],
}

impl Woven {
    pub fn new(
        binding: &Binding,
        bundle: &Bundle,
        code: Arc<Function>,
        (all, nodes): (&[Node], Range<usize>),
        first_task: usize,
        fault: u64,
        current: &Current,
    ) -> Result<Self, Error> {
        let (plan, card) = (binding.plan(), binding.plan().card().expect("the plan is for a card"));
        let (mut seatings, mut offsets) = (vec![Seating::default(); bundle.launches.end], vec![0]);
        for node in &all[nodes.clone()] {
            let offset = offsets[offsets.len() - 1];
            seatings[node.launch] = Seating::new(binding, bundle, node, offset, card.shared_bytes);
            offsets.push((offset + 8 * node.words.len()).next_multiple_of(WORDS_ALIGNMENT));
        }
        let workers = card.multiprocessors.min((1 << COUNT_BITS) - 1);
        let tasks = |launch: usize| {
            binding.dispatches[launch].tiles.div_ceil(seatings[launch].seats.max(1)).min(workers)
        };
        let woven =
            |has_barriers| Weave::new(binding, bundle.launches.clone(), tasks, has_barriers);
        let weave = Some(woven(plan.weaving.mode == SuperKernel::Barriers))
            .filter(|weave| weave.tasks.iter().all(|task| task.waits.len() <= MOST_WAITS))
            .unwrap_or_else(|| woven(true));
        let (chains, launches): (Vec<Vec<usize>>, _) = match weave.one_by_one(plan.weaving.mode) {
            Some(order) => (order.iter().map(|task| vec![*task]).collect(), [order.len(), 1]),
            None => {
                let blocks = workers.min(weave.tasks.len());
                (
                    (0..blocks)
                        .map(|block| (block..weave.tasks.len()).step_by(blocks).collect())
                        .collect(),
                    [1, blocks],
                )
            }
        };
        let (numbers, counters) = table(&weave, &seatings, &chains, first_task);
        let table = current.allocate(4 * numbers.len())?;
        // SAFETY: the table has this size, and the numbers outlive the wait.
        unsafe {
            current.upload(table.address(), bytemuck::cast_slice(&numbers), Stream::DEFAULT)
        }?;
        current.wait_for(Stream::DEFAULT)?;
        let scratch =
            seatings.iter().map(|seating| seating.seats * seating.scratch_bytes).max().unwrap_or(0);
        let (shared_bytes, patience) =
            ((RESERVED_BYTES + scratch).min(card.shared_bytes), patience()?);
        Ok(Self {
            nodes,
            code,
            weave,
            first_task,
            table,
            launches,
            shared_bytes,
            offsets,
            counters,
            patience,
            fault,
            state: None,
        })
    }

    pub fn task_count(&self) -> usize {
        self.weave.tasks.len()
    }

    /// The task with this number in the call, if it is one of ours.
    pub fn task(&self, number: usize) -> Option<&Task> {
        self.weave.tasks.get(number.checked_sub(self.first_task)?)
    }

    /// `times` is as in [`Call`].
    ///
    /// # Safety
    /// As for [`super::Replay::enqueue`].
    pub unsafe fn enqueue(
        &mut self,
        nodes: &mut [Node],
        current: &Current,
        stream: Stream,
        times: u64,
    ) -> cuda::Result<()> {
        // After an error the counters are unknown, so the state is put back only at the end.
        let state = self.next_state(&mut nodes[self.nodes.clone()], current, stream)?;
        let ([launches, blocks], words) = (self.launches, state.memory.address());
        for launch in 0..launches {
            let call = Call {
                starts: self.table.address() + (launch * size_of::<Link>()) as u64,
                records: self.table.address(),
                words,
                counters: words + self.offsets[self.nodes.len()] as u64,
                round: state.round.into(),
                patience: self.patience,
                fault: self.fault,
                times,
            };
            let (blocks, shared_bytes) = (blocks as u32, self.shared_bytes as u32);
            let launch =
                cuda::Launch { function: &self.code, blocks, shared_bytes, words: &call.numbers() };
            // SAFETY: the caller vouches for the buffers. The table waits for the card when it is dropped.
            unsafe { current.launch_together(&launch, stream) }?;
        }
        self.state = Some(state);
        Ok(())
    }

    /// The state for one more call on `stream`, with the words that have changed on their way to it.
    fn next_state(
        &mut self,
        nodes: &mut [Node],
        current: &Current,
        stream: Stream,
    ) -> cuda::Result<State> {
        let mut state = match self.state.take().filter(|state| state.stream == stream) {
            Some(state) => state,
            None => {
                let bytes = self.offsets[nodes.len()] + self.counters * COUNTER_BYTES;
                let memory = current.allocate_on(stream, bytes)?;
                // SAFETY: the memory has this size.
                unsafe { current.fill(memory.address(), 0, bytes, stream) }?;
                nodes.iter_mut().for_each(|node| node.is_stale = true);
                State { stream, memory, round: 0 }
            }
        };
        state.round = state.round.wrapping_add(1);
        let is_stale = |node: &Node| node.is_stale;
        if let (Some(first), Some(last)) =
            (nodes.iter().position(is_stale), nodes.iter().rposition(is_stale))
        {
            let mut words = Vec::new();
            for (node, end) in nodes[first..=last].iter_mut().zip(&self.offsets[first + 1..]) {
                words.extend(&node.words);
                words.resize((end - self.offsets[first]) / 8, 0_u64);
                node.is_stale = false;
            }
            let start = state.memory.address() + self.offsets[first] as u64;
            // SAFETY: they lie within the memory, and the driver stages memory that is not pinned before it returns.
            unsafe { current.upload(start, bytemuck::cast_slice(&words), stream) }?;
        }
        Ok(state)
    }

    /// Runs it to its end, and gives the times of its tasks since `start`.
    ///
    /// # Safety
    /// As for [`Self::enqueue`].
    pub unsafe fn trace(
        &mut self,
        nodes: &mut [Node],
        current: &Current,
        stream: Stream,
        start: Instant,
    ) -> cuda::Result<Vec<TaskTime>> {
        let mut stamps = vec![[0_u64; 3]; self.first_task + self.weave.tasks.len()];
        let (memory, began) =
            (current.allocate_on(stream, size_of_val(&stamps[..]))?, start.elapsed());
        // SAFETY: as the caller promises, and the memory has room for every task up to our last.
        unsafe {
            self.enqueue(nodes, current, stream, memory.address())?;
            current.download(bytemuck::cast_slice_mut(&mut stamps), memory.address(), stream)?;
        }
        let stamps = &stamps[self.first_task..];
        let earliest = stamps.iter().map(|stamps| stamps[0]).min().unwrap_or(0);
        let time = |(number, (task, stamps)): (usize, (&Task, &[u64; 3]))| TaskTime {
            summary: String::new(),
            launch: task.launch,
            tiles: task.tiles.clone(),
            worker: number % self.launches[1],
            times: stamps.map(|stamp| began + Duration::from_nanos(stamp.saturating_sub(earliest))),
        };
        Ok(self.weave.tasks.iter().zip(stamps).enumerate().map(time).collect())
    }
}

impl Seating {
    fn new(
        binding: &Binding,
        bundle: &Bundle,
        node: &Node,
        offset: usize,
        shared_bytes: usize,
    ) -> Self {
        let schedule = binding.plan().schedule();
        let kernel = schedule.launches[node.launch].kernel;
        let threads = schedule.kernels[kernel].block.as_ref().expect("a GPU runs blocks").threads;
        let scratch_bytes = (node.shared_bytes as usize).next_multiple_of(SCRATCH_ALIGNMENT);
        // There is only one barrier for crews.
        let most = if node.code.views.is_empty() { MOST_SEATS } else { 1 };
        let by_memory = (shared_bytes - RESERVED_BYTES).checked_div(scratch_bytes).unwrap_or(most);
        let words = HEADER + node.code.counts[0] + node.code.counts[1];
        Self {
            kernel: bundle.kernels.binary_search(&kernel).expect("a bundle lists its kernels"),
            seats: (bundle.threads / threads).min(by_memory).clamp(1, most),
            scratch_bytes,
            words: [offset, (8 * words).next_multiple_of(PIECE_BYTES)],
        }
    }
}

/// The first link of each of `chains`, and then the records; and how many counters they use.
fn table(
    weave: &Weave,
    seatings: &[Seating],
    chains: &[Vec<usize>],
    first_task: usize,
) -> (Vec<u32>, usize) {
    // Only the counters that are waited for exist, from 1 on.
    let (mut counters, mut count) = (vec![0; weave.counters()], 1);
    for wait in &weave.waits {
        if counters[wait.counter as usize] == 0 {
            (counters[wait.counter as usize], count) = (count, count + 1);
        }
    }
    let mut numbers = vec![0; chains.len() * size_of::<Link>() / 4];
    for (chain, tasks) in chains.iter().enumerate() {
        let mut next = Link::default();
        for &number in tasks.iter().rev() {
            let (task, start) = (&weave.tasks[number], 4 * numbers.len());
            let Seating { kernel, seats, scratch_bytes, words } = seatings[task.launch];
            let siblings = &weave.starts[task.launch - weave.launches.start..];
            let record = Record {
                kernel: kernel as u32,
                first_tile: task.tiles.start as u32,
                end_tile: task.tiles.end as u32,
                seats: seats as u32,
                scratch_bytes: scratch_bytes as u32,
                part: (number - siblings[0]) as u32,
                parts: (siblings[1] - siblings[0]) as u32,
                waits: task.waits.len() as u32,
                counters: task.counters().map(|counter| counters[counter]),
                number: (first_task + number) as u32,
                words: words[0] as u32,
                next,
            };
            let waits = weave.waits[task.waits.clone()].iter();
            numbers.extend(record.numbers().chain(
                waits.map(|wait| counters[wait.counter as usize] << COUNT_BITS | wait.count),
            ));
            numbers.resize(numbers.len().next_multiple_of(PIECE_BYTES / 4), 0);
            let [record, record_bytes, words, words_bytes] =
                [start, 4 * numbers.len() - start, words[0], words[1]].map(|bytes| bytes as u32);
            next = Link { record, record_bytes, words, words_bytes };
        }
        numbers[4 * chain..][..4].copy_from_slice(&next.numbers());
    }
    (numbers, count as usize)
}

/// About how many microseconds a task may wait.
fn patience() -> Result<u64, Error> {
    const NAME: &str = "SEAMWELD_WAIT_SECONDS";
    let Ok(text) = std::env::var(NAME) else { return Ok(30_000_000) };
    let seconds =
        text.trim().parse::<f64>().ok().filter(|seconds| (0.0..=4000.0).contains(seconds));
    let invalid =
        || Error::Setting(format!("{NAME} must be a number from 0 to 4000, not '{text}'"));
    seconds.map(|seconds| (seconds * 1e6) as u64).ok_or_else(invalid)
}
