//! A binding's launches as the driver takes them, kept from call to call.
//!
//! Only the launches whose buffers have moved are updated. A call must report a bad index itself, so it
//! waits for the last launch that checks one; those that follow are enqueued first, and keep the card busy.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use seamweld_device::cuda::{self, Current, Mailbox, Stream, TensorMap};
use seamweld_kernel::block::{Count, LINE_BYTES, View};
use seamweld_kernel::tasks::TIMED_OUT;

use super::chain::Chain;
use super::series::Series;
use super::woven::Woven;
use super::{Addresses, CardCode, HEADER};
use crate::binding::Binding;
use crate::place::Start;
use crate::{Error, Plan, TaskTime};

pub(crate) struct Replay {
    runs: Vec<Run>,
    /// How many runs there are up to the last that checks an index.
    checked: usize,
    pub(super) nodes: Vec<Node>,
    pub(super) series: BTreeMap<usize, Series>,
    faults: Option<Mailbox>,
}

enum Run {
    Chain(Chain),
    Woven(Box<Woven>),
}

#[derive(Clone)]
pub(super) struct Node {
    /// Its place among the schedule's launches. One with no tiles has no node.
    pub launch: usize,
    pub code: Arc<CardCode>,
    pub blocks: u32,
    pub shared_bytes: u32,
    pub words: Vec<u64>,
    buffers: Vec<Start>,
    /// For each of the code's views: its shape, and its offset into its buffer.
    maps: Vec<(TensorMap, u64)>,
    /// Whether the card has other words.
    pub is_stale: bool,
}

impl Node {
    pub fn point_at(&mut self, addresses: &Addresses, current: &Current) -> cuda::Result<()> {
        for ((start, view), (map, offset)) in self.code.views.iter().zip(&self.maps) {
            let address = addresses.of(self.buffers[view.slot]);
            if address != self.words[HEADER + view.slot] {
                self.words[*start..][..TensorMap::WORDS]
                    .copy_from_slice(&current.encode(map, address + offset)?);
            }
        }
        for (word, start) in self.words[HEADER..].iter_mut().zip(&self.buffers) {
            self.is_stale |= std::mem::replace(word, addresses.of(*start)) != *word;
        }
        Ok(())
    }

    pub fn launch(&self) -> cuda::Launch<'_> {
        cuda::Launch {
            function: &self.code.function,
            blocks: self.blocks,
            shared_bytes: self.shared_bytes,
            words: &self.words,
        }
    }
}

fn tensor_map(view: &View, arguments: &[i64]) -> (TensorMap, u64) {
    let (value, element_bytes) =
        (|count: Count| count.of(arguments) as u64, view.fetch.element_bytes.into());
    let map = TensorMap {
        element_bytes,
        axes: view.axes.iter().map(|axis| axis.map(value)).collect(),
        block: [LINE_BYTES as u32 / element_bytes, view.fetch.lines.into()],
    };
    (map, value(view.offset))
}

impl Plan {
    /// Whether a call can meet a bad index, or give up waiting in a super kernel.
    pub(super) fn may_fail(&self) -> bool {
        self.schedule().launches.iter().any(|launch| !launch.faults.is_empty())
            || !self.bundles.is_empty()
    }
}

impl Replay {
    /// The one that `binding` keeps in `kept`, made at its first call.
    pub(super) fn of<'r>(
        kept: &'r mut Option<Self>,
        binding: &Binding,
        current: &Current,
    ) -> Result<&'r mut Self, Error> {
        match kept {
            Some(replay) => Ok(replay),
            vacant => Ok(vacant.insert(Self::new(binding, current)?)),
        }
    }

    fn new(binding: &Binding, current: &Current) -> Result<Self, Error> {
        let launches = &binding.plan().schedule().launches;
        let faults = binding.plan().may_fail().then(|| current.mailbox()).transpose()?;
        let record = faults.as_ref().map_or(0, Mailbox::address);
        let mut nodes = Vec::new();
        for (index, (launch, dispatch)) in launches.iter().zip(&binding.dispatches).enumerate() {
            let code = binding.plan().code[launch.kernel].on_card().clone();
            let [buffers, arguments] = code.counts;
            let mut words = vec![record, (index as u64) << 32];
            words.resize(HEADER + buffers, 0);
            words.extend(dispatch.arguments[..arguments].iter().map(|argument| *argument as u64));
            if let Some((start, _)) = code.views.last() {
                words.resize(start + TensorMap::WORDS, 0);
            }
            let maps =
                code.views.iter().map(|(_, view)| tensor_map(view, &dispatch.arguments)).collect();
            // The driver refuses what does not fit.
            let [blocks, shared_bytes] = [dispatch.tiles, dispatch.scratch_bytes]
                .map(|count| count.try_into().unwrap_or(u32::MAX));
            let buffers = launch.buffers[..buffers]
                .iter()
                .map(|buffer| binding.places[*buffer].start)
                .collect();
            if blocks > 0 {
                nodes.push(Node {
                    launch: index,
                    code,
                    blocks,
                    shared_bytes,
                    words,
                    buffers,
                    maps,
                    is_stale: false,
                });
            }
        }
        let checked = nodes
            .iter()
            .rposition(|node| !launches[node.launch].faults.is_empty())
            .map_or(0, |last| last + 1);
        let runs = Run::all(binding, &nodes, checked, record, current)?;
        let checked = runs.iter().filter(|run| run.nodes().start < checked).count();
        Ok(Self { runs, checked, nodes, series: BTreeMap::new(), faults })
    }

    pub(super) fn point_at(
        &mut self,
        addresses: &Addresses,
        current: &Current,
    ) -> cuda::Result<()> {
        self.nodes.iter_mut().try_for_each(|node| node.point_at(addresses, current))
    }

    /// # Safety
    /// The buffers that it points at must be valid until the stream has done this work.
    pub unsafe fn enqueue(
        &mut self,
        plan: &Plan,
        current: &Current,
        stream: Stream,
    ) -> Result<(), Error> {
        let (checked, rest) = self.runs.split_at_mut(self.checked);
        let mut enqueue = |runs: &mut [Run]| {
            // SAFETY: as the caller promises.
            runs.iter_mut()
                .try_for_each(|run| unsafe { run.enqueue(&mut self.nodes, current, stream) })
        };
        let Some(mailbox) = self.faults.as_mut().filter(|_| !checked.is_empty()) else {
            return Ok(enqueue(rest)?);
        };
        enqueue(checked)?;
        mailbox.deliver(current, stream)?;
        let outcome = enqueue(rest);
        mailbox.await_delivery(current, stream)?;
        self.fault(plan, current, stream).and(outcome.map_err(Error::from))
    }

    /// Runs the call to its end, and adds its tasks to `times`. A launch outside a super kernel is one task.
    ///
    /// # Safety
    /// As for [`Self::enqueue`].
    pub unsafe fn trace(
        &mut self,
        plan: &Plan,
        current: &Current,
        stream: Stream,
        start: Instant,
        times: &mut Vec<TaskTime>,
    ) -> Result<(), Error> {
        current.wait_for(stream)?;
        let (timed, first) = (current.timed_stream()?, times.len());
        for run in &mut self.runs {
            if let Run::Woven(woven) = run {
                // SAFETY: as the caller promises.
                times.extend(unsafe { woven.trace(&mut self.nodes, current, stream, start) }?);
                continue;
            }
            for node in &self.nodes[run.nodes()] {
                let began = start.elapsed();
                // SAFETY: as the caller promises, and its stream is idle.
                current.time(&timed, |stream| unsafe { current.launch(&node.launch(), stream) })?;
                let times_taken = [began, began, began + current.elapsed(&timed)?];
                let tiles = 0..node.blocks as usize;
                times.push(TaskTime {
                    summary: String::new(),
                    launch: node.launch,
                    tiles,
                    worker: 0,
                    times: times_taken,
                });
            }
        }
        times[first..].iter_mut().for_each(|time| {
            time.summary.clone_from(&plan.schedule().launches[time.launch].summary)
        });
        self.fault(plan, current, stream)
    }

    /// The task that has given up waiting, if one has.
    pub fn time_out(&self, plan: &Plan) -> Option<Error> {
        let [TIMED_OUT, number] = self.faults.as_ref()?.words() else { return None };
        let task = self.runs.iter().find_map(|run| match run {
            Run::Woven(woven) => woven.task(number as usize),
            Run::Chain(_) => None,
        })?;
        let summary = &plan.schedule().launches[task.launch].summary;
        Some(Error::TimedOut {
            task: format!(
                "the task of tiles {:?} of launch {}, {summary},",
                task.tiles, task.launch
            ),
        })
    }

    /// Runs one of the schedule's launches to its end.
    ///
    /// # Safety
    /// As for [`Self::enqueue`].
    pub unsafe fn run_one(
        &mut self,
        plan: &Plan,
        launch: usize,
        current: &Current,
        stream: Stream,
    ) -> Result<(), Error> {
        if let Ok(index) = self.nodes.binary_search_by_key(&launch, |node| node.launch) {
            // SAFETY: as the caller promises.
            unsafe { current.launch(&self.nodes[index].launch(), stream) }?;
        }
        current.wait_for(stream)?;
        self.fault(plan, current, stream)
    }

    /// The first fault of a call whose checks have ended.
    fn fault(&mut self, plan: &Plan, current: &Current, stream: Stream) -> Result<(), Error> {
        let Some(mailbox) = self.faults.as_mut().filter(|mailbox| mailbox.words()[0] != 0) else {
            return Ok(());
        };
        // Later launches may meet the same index, and must find the mailbox full.
        current.wait_for(stream)?;
        let [name, index] = mailbox.words();
        mailbox.clear();
        let place = plan.schedule().launches[(name >> 32) as usize].faults
            [name as u32 as usize - 1]
            .clone();
        Err(Error::IndexOutOfRange { place, index: index as i64 })
    }
}

impl Run {
    /// The super kernels, and chains between them. One of those ends where the `checked` nodes do.
    fn all(
        binding: &Binding,
        nodes: &[Node],
        checked: usize,
        fault: u64,
        current: &Current,
    ) -> Result<Vec<Self>, Error> {
        let outputs =
            binding.supplied.iter().filter(|place| matches!(place.start, Start::Output(_)));
        let output_bytes = outputs.map(|place| place.bytes).sum();
        let chains = |start: usize, end: usize| {
            let halves =
                [start..checked.clamp(start, end), checked.clamp(start, end)..end].into_iter();
            halves.filter(|range| !range.is_empty()).map(move |range| {
                Self::Chain(Chain::new(range, nodes, output_bytes, binding.plan().schedule()))
            })
        };
        let (mut runs, mut next, mut tasks) = (Vec::new(), 0, 0);
        for (bundle, code) in &binding.plan().bundles {
            let [start, end] = [bundle.launches.start, bundle.launches.end]
                .map(|launch| nodes.partition_point(|node| node.launch < launch));
            if let Some(code) = code.clone().filter(|_| start < end) {
                let woven =
                    Woven::new(binding, bundle, code, (nodes, start..end), tasks, fault, current)?;
                tasks += woven.task_count();
                runs.extend(chains(next, start).chain([Self::Woven(woven.into())]));
                next = end;
            }
        }
        runs.extend(chains(next, nodes.len()));
        Ok(runs)
    }

    fn nodes(&self) -> std::ops::Range<usize> {
        match self {
            Self::Chain(chain) => chain.nodes.clone(),
            Self::Woven(woven) => woven.nodes.clone(),
        }
    }

    /// # Safety
    /// As for [`Replay::enqueue`].
    unsafe fn enqueue(
        &mut self,
        nodes: &mut [Node],
        current: &Current,
        stream: Stream,
    ) -> cuda::Result<()> {
        // SAFETY: as the caller promises.
        unsafe {
            match self {
                Self::Chain(chain) => chain.enqueue(nodes, current, stream),
                Self::Woven(woven) => woven.enqueue(nodes, current, stream, 0),
            }
        }
    }
}
