//! Executors `G`, `D` and `B`: work on a stream of a GPU.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use seamweld_device::cuda::{self, Card, Copies, Current, Function, Launch, Stream, TimedStream};
use seamweld_kernel::block::Block;
use seamweld_kernel::{Builder, Kernel};
use seamweld_ptx::{Architecture, Parameters};

use super::Buffer;
use super::crew::{Job, Reading};
use super::kernel::{Design, Plan, Task};
use crate::{ExecutorKind, Launches, Result, Settings, Transfer};

/// The kernels that have been compiled, by card.
#[derive(Default)]
pub(super) struct Kernels(HashMap<(usize, Design), Arc<Function>>);

fn compile(current: &Current, kernel: &Kernel, threads: usize) -> Result<Function> {
    // Hopper's own target would let a launch start before the one that it follows has ended.
    let ptx = seamweld_ptx::module([("transfer", kernel)], Architecture::Sm80);
    Ok(current.compile(&ptx, "transfer", threads, false)?)
}

/// A stream, and the time of its latest pass by events, if those are wanted.
struct Lane {
    card: &'static Card,
    stream: TimedStream,
    uses_events: bool,
    time: Option<Duration>,
}

impl Lane {
    fn new(gpu: usize, uses_events: bool) -> Result<Self> {
        let card = Card::open(gpu)?;
        Ok(Self { card, stream: card.enter()?.timed_stream()?, uses_events, time: None })
    }

    fn pass(&mut self, enqueue: impl Fn(&Current, Stream) -> cuda::Result<()>) -> Result<()> {
        let current = self.card.enter()?;
        if self.uses_events {
            current.time(&self.stream, |stream| enqueue(&current, stream))?;
            self.time = Some(current.elapsed(&self.stream)?);
            return Ok(());
        }
        enqueue(&current, self.stream.stream())?;
        Ok(current.wait_for(self.stream.stream())?)
    }
}

/// One launch of the kernel.
pub(super) struct KernelJob {
    lane: Lane,
    function: Arc<Function>,
    plan: Plan,
    /// The numbers of its Transfers.
    transfers: Vec<usize>,
    is_whole_executor: bool,
    words: Vec<u64>,
    records: cuda::Memory,
    _memory: (cuda::Memory, Vec<Buffer>),
}

impl KernelJob {
    /// `work` has the number, the Transfer and the buffers of each that the launch serves, all on one GPU.
    pub fn new(
        work: &[(usize, &Transfer, Vec<Buffer>)],
        settings: &Settings,
        kernels: &mut Kernels,
    ) -> Result<Self> {
        let task = |(_, transfer, buffers): &(usize, &Transfer, Vec<Buffer>)| Task {
            addresses: buffers.iter().map(|buffer| buffer.address).collect(),
            sources: transfer.sources.len(),
            bytes: transfer.bytes,
            sub_executors: transfer.sub_executors,
        };
        let plan = Plan::new(settings, &work.iter().map(task).collect::<Vec<_>>());
        let lane = Lane::new(work[0].1.executor.index, settings.uses_events)?;
        let (current, key) = (lane.card.enter()?, (lane.card.number, plan.design.clone()));
        if !kernels.0.contains_key(&key) {
            let function = compile(&current, &plan.design.kernel(), plan.design.shape.threads)?;
            kernels.0.insert(key.clone(), Arc::new(function));
        }
        let (table, records) =
            (current.allocate(8 * plan.table.len())?, current.allocate(8 * plan.record_words())?);
        // SAFETY: the memory is as long as the table, which outlives the wait.
        unsafe {
            current.upload(table.address(), bytemuck::cast_slice(&plan.table), Stream::DEFAULT)
        }?;
        current.wait_for(Stream::DEFAULT)?;
        let mut words = vec![0; Parameters::HEADER];
        words.extend([table.address(), records.address(), 0, settings.repeats() as u64]);
        Ok(Self {
            lane,
            function: kernels.0[&key].clone(),
            plan,
            transfers: work.iter().map(|one| one.0).collect(),
            is_whole_executor: settings.single_stream,
            words,
            records,
            _memory: (table, work.iter().flat_map(|one| one.2.clone()).collect()),
        })
    }
}

impl Job for KernelJob {
    fn run(&mut self) -> Result<()> {
        let (blocks, words) = (self.plan.blocks as u32, &self.words);
        let launch = Launch { function: &self.function, blocks, shared_bytes: 0, words };
        // SAFETY: the table holds only addresses of buffers that this job keeps alive, and the pass waits.
        self.lane.pass(|current, stream| unsafe { current.launch(&launch, stream) })
    }

    fn readings(&mut self) -> Result<Vec<Reading>> {
        let (current, mut records) =
            (self.lane.card.enter()?, vec![0_u64; self.plan.record_words()]);
        let (into, stream) = (bytemuck::cast_slice_mut(&mut records), self.lane.stream.stream());
        // SAFETY: the records were allocated with this length.
        unsafe { current.download(into, self.records.address(), stream) }?;
        let reading = |(&transfer, (by_warps, checksum))| {
            let (time, executor_time) = match self.is_whole_executor {
                true => (Some(by_warps), self.lane.time),
                false => (self.lane.time, None),
            };
            Reading { transfer, time, executor_time, checksum, transport: None }
        };
        Ok(self
            .transfers
            .iter()
            .zip(self.plan.read(&records, self.transfers.len()))
            .map(reading)
            .collect())
    }
}

/// One Transfer by the copy engines, with a call for each destination or one for a batch.
pub(super) struct CopyJob {
    lane: Lane,
    transfer: usize,
    copies: Copies,
    is_batch: bool,
    repeats: i64,
    _buffers: Vec<Buffer>,
}

impl CopyJob {
    pub fn new(
        number: usize,
        transfer: &Transfer,
        buffers: Vec<Buffer>,
        settings: &Settings,
    ) -> Result<Self> {
        let (is_batch, mut copies) =
            (transfer.executor.kind == ExecutorKind::Batch, Copies::default());
        for destination in &buffers[1..] {
            for part in
                settings.split(transfer.bytes, if is_batch { transfer.sub_executors } else { 1 })
            {
                let offset = part.start as u64;
                copies.push(destination.address + offset, buffers[0].address + offset, part.len());
            }
        }
        let lane = Lane::new(transfer.executor.index, settings.uses_events)?;
        Ok(Self {
            lane,
            transfer: number,
            copies,
            is_batch,
            repeats: settings.repeats(),
            _buffers: buffers,
        })
    }
}

impl Job for CopyJob {
    fn run(&mut self) -> Result<()> {
        let copy = if self.is_batch { Current::copy_together } else { Current::copy_each };
        self.lane.pass(|current, stream| {
            // SAFETY: the ranges lie in buffers that this job keeps alive, and the pass waits.
            (0..self.repeats).try_for_each(|_| unsafe { copy(current, &self.copies, stream) })
        })
    }

    fn readings(&mut self) -> Result<Vec<Reading>> {
        Ok(vec![Reading { transfer: self.transfer, time: self.lane.time, ..Reading::default() }])
    }
}

/// The mean microseconds of a batch, by events and by the host's clock.
pub(super) fn launch_cost(launches: Launches) -> Result<[f64; 2]> {
    let Launches { gpu, blocks, threads, batch, warmups, iterations } = launches;
    let (mut lane, mut totals) = (Lane::new(gpu.index, true)?, [Duration::ZERO; 2]);
    let kernel = Builder::for_block(1, Block { threads, ..Block::default() }).finish();
    let function = compile(&lane.card.enter()?, &kernel, threads)?;
    let launch = Launch {
        function: &function,
        blocks: blocks as u32,
        shared_bytes: 0,
        words: &[0; Parameters::HEADER],
    };
    for iteration in 0..warmups + iterations {
        let start = Instant::now();
        lane.pass(|current, stream| {
            // SAFETY: the kernel touches nothing.
            (0..batch).try_for_each(|_| unsafe { current.launch(&launch, stream) })
        })?;
        if iteration >= warmups {
            totals = [totals[0] + lane.time.unwrap_or_default(), totals[1] + start.elapsed()];
        }
    }
    Ok(totals.map(|total| total.as_secs_f64() * 1e6 / iterations as f64))
}
