//! A binding's launches as the driver takes them, kept from call to call.
//!
//! Only the launches whose buffers have moved are updated. A call must report a bad index itself, so it
//! waits for the last launch that checks one; those that follow are enqueued first, and keep the card busy.

use std::ops::Range;
use std::sync::Arc;

use seamweld_device::cuda::{self, Current, Event, Graph, Mailbox, Stream};

use super::{Addresses, CardCode};
use crate::binding::{Binding, Start};
use crate::{Error, Plan};

/// Fewer launches than this start sooner one by one than as a graph.
const GRAPH_FROM: usize = 4;

pub(crate) struct Replay {
    /// The launches up to the last that checks an index, and the rest.
    runs: [Run; 2],
    nodes: Vec<Node>,
    faults: Option<(Mailbox, Event)>,
}

struct Run {
    nodes: Range<usize>,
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
                    is_stale: false,
                });
            }
        }
        let checked = nodes
            .iter()
            .rposition(|node| !launches[node.launch].faults.is_empty())
            .map_or(0, |last| last + 1);
        let runs = [0..checked, checked..nodes.len()].map(|nodes| Run { nodes, graph: None });
        Ok(Self { runs, nodes, faults })
    }

    pub(super) fn point_at(&mut self, addresses: &Addresses) {
        for node in &mut self.nodes {
            for (word, start) in node.words[2..].iter_mut().zip(&node.buffers) {
                node.is_stale |= std::mem::replace(word, addresses.of(*start)) != *word;
            }
        }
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
                return nodes.iter().try_for_each(|node| current.launch(&node.launch(), stream));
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
