//! A binding's launches as the driver takes them, kept from call to call.
//!
//! Only the launches whose buffers have moved are updated. A call must report a bad index itself, so it
//! waits for the last launch that checks one; those that follow are enqueued first, and keep the card busy.

use std::ops::Range;
use std::sync::Arc;

use seamweld_device::cuda::{self, Current, Event, Graph, Mailbox, Stream, TensorMap};
use seamweld_kernel::block::{Count, LINE_BYTES, View};

use super::{Addresses, CardCode};
use crate::binding::{Binding, Start};
use crate::{Error, Plan};

/// Fewer launches than this start sooner one by one than as a graph that has to be updated.
const GRAPH_FROM: usize = 4;
/// Even one launch starts sooner as a graph that is ready, though it then cannot overlap the launch before.
/// So a brief call keeps a graph for each of the few sets of addresses that it has seen often.
const BRIEF_BLOCKS: u32 = 1024;
const BRIEF_OUTPUT_BYTES: usize = 2 << 20;
const HABITS: usize = 4;
const SIGHTINGS: u32 = 8;

pub(crate) struct Replay {
    /// The launches up to the last that checks an index, and the rest.
    runs: [Run; 2],
    nodes: Vec<Node>,
    faults: Option<(Mailbox, Event)>,
}

struct Run {
    nodes: Range<usize>,
    graph: Option<Graph>,
    /// Only if it is brief. Most recently seen last.
    habits: Option<Vec<Habit>>,
}

/// The words of a run's launches in some earlier calls.
struct Habit {
    words: Vec<u64>,
    sightings: u32,
    graph: Option<Graph>,
}

struct Node {
    /// Its place among the schedule's launches. One with no tiles has no node.
    launch: usize,
    code: Arc<CardCode>,
    blocks: u32,
    shared_bytes: u32,
    words: Vec<u64>,
    buffers: Vec<Start>,
    /// For each of the code's views: its shape, and its offset into its buffer.
    maps: Vec<(TensorMap, u64)>,
    /// Whether the graph has other words.
    is_stale: bool,
}

impl Node {
    fn launch(&self) -> cuda::Launch<'_> {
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

impl Replay {
    pub fn new(binding: &Binding, current: &Current) -> Result<Self, Error> {
        let launches = &binding.plan().schedule().launches;
        let has_checks = launches.iter().any(|launch| !launch.faults.is_empty());
        let faults = if has_checks { Some((current.mailbox()?, current.event()?)) } else { None };
        let record = faults.as_ref().map_or(0, |(mailbox, _)| mailbox.address());
        let mut nodes = Vec::new();
        for (index, (launch, dispatch)) in launches.iter().zip(&binding.dispatches).enumerate() {
            let code = binding.plan().code[launch.kernel].on_card().clone();
            let [buffers, arguments] = code.counts;
            let mut words = vec![record, (index as u64) << 32];
            words.resize(2 + buffers, 0);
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
        let outputs =
            binding.supplied.iter().filter(|place| matches!(place.start, Start::Output(_)));
        let is_brief = outputs.map(|place| place.bytes).sum::<usize>() <= BRIEF_OUTPUT_BYTES
            && nodes.iter().all(|node| node.blocks <= BRIEF_BLOCKS);
        let runs = [0..checked, checked..nodes.len()].map(|nodes| Run {
            habits: (is_brief && !nodes.is_empty()).then(Vec::new),
            nodes,
            graph: None,
        });
        Ok(Self { runs, nodes, faults })
    }

    pub(super) fn point_at(
        &mut self,
        addresses: &Addresses,
        current: &Current,
    ) -> cuda::Result<()> {
        for node in &mut self.nodes {
            for ((start, view), (map, offset)) in node.code.views.iter().zip(&node.maps) {
                let address = addresses.of(node.buffers[view.slot]);
                if address != node.words[2 + view.slot] {
                    node.words[*start..][..TensorMap::WORDS]
                        .copy_from_slice(&current.encode(map, address + offset)?);
                }
            }
            for (word, start) in node.words[2..].iter_mut().zip(&node.buffers) {
                node.is_stale |= std::mem::replace(word, addresses.of(*start)) != *word;
            }
        }
        Ok(())
    }

    /// # Safety
    /// The buffers that it points at must be valid until the stream has done this work.
    pub unsafe fn enqueue(
        &mut self,
        plan: &Plan,
        current: &Current,
        stream: Stream,
    ) -> Result<(), Error> {
        let [checked, rest] = &mut self.runs;
        // SAFETY: as the caller promises.
        unsafe {
            checked.enqueue(&mut self.nodes, current, stream)?;
            let Some((_, event)) = &mut self.faults else {
                return Ok(rest.enqueue(&mut self.nodes, current, stream)?);
            };
            current.mark(event, stream)?;
            let outcome = rest.enqueue(&mut self.nodes, current, stream);
            current.wait_until(event)?;
            self.fault(plan, current, stream).and(outcome.map_err(Error::from))
        }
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
        let Some((mailbox, _)) =
            self.faults.as_mut().filter(|(mailbox, _)| mailbox.words()[0] != 0)
        else {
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

impl Habit {
    /// Counts one more sighting of the words of `nodes`.
    fn note<'h>(habits: &'h mut Vec<Self>, nodes: &[Node]) -> &'h mut Self {
        let words = || nodes.iter().flat_map(|node| &node.words);
        let index =
            habits.iter().rposition(|habit| habit.words.iter().eq(words())).unwrap_or_else(|| {
                if habits.len() < HABITS {
                    habits.insert(0, Self { words: Vec::new(), sightings: 0, graph: None });
                }
                let oldest = &mut habits[0];
                oldest.words.clear();
                oldest.words.extend(words());
                (oldest.sightings, oldest.graph) = (0, None);
                0
            });
        habits[index..].rotate_left(1);
        let habit = habits.last_mut().expect("it was just moved there");
        habit.sightings = habit.sightings.saturating_add(1);
        habit
    }
}

impl Run {
    /// # Safety
    /// As for [`Replay::enqueue`].
    unsafe fn enqueue(
        &mut self,
        nodes: &mut [Node],
        current: &Current,
        stream: Stream,
    ) -> cuda::Result<()> {
        let nodes = &mut nodes[self.nodes.clone()];
        // SAFETY: the caller vouches for the buffers. Each node has all its words, and outlives the graph.
        unsafe {
            if nodes.len() < GRAPH_FROM {
                let habit = self.habits.as_mut().map(|habits| Habit::note(habits, nodes));
                return match habit.filter(|habit| habit.sightings >= SIGHTINGS) {
                    Some(Habit { graph: Some(graph), .. }) => current.replay(graph, stream),
                    Some(Habit { graph, .. }) => current.replay(
                        graph.insert(current.graph(nodes.iter().map(Node::launch))?),
                        stream,
                    ),
                    None => {
                        nodes.iter().try_for_each(|node| current.launch(&node.launch(), stream))
                    }
                };
            }
            let graph = match &mut self.graph {
                Some(graph) => graph,
                vacant => {
                    nodes.iter_mut().for_each(|node| node.is_stale = false);
                    vacant.insert(current.graph(nodes.iter().map(Node::launch))?)
                }
            };
            for (index, node) in nodes.iter_mut().enumerate().filter(|(_, node)| node.is_stale) {
                current.update(graph, index, &node.launch())?;
                node.is_stale = false;
            }
            current.replay(graph, stream)
        }
    }
}
