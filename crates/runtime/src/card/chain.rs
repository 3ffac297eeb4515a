//! Launches that follow each other, replayed as a graph where that pays.

use std::ops::Range;

use seamweld_device::cuda::{self, Current, Graph, Stream};
use seamweld_schedule::Schedule;

use super::replay::Node;

/// Fewer launches than this start sooner one by one than as a graph that has to be updated.
const GRAPH_FROM: usize = 4;
/// Even one launch starts sooner as a graph that is ready, though it then cannot overlap the launch before.
/// So a brief call keeps a graph for each of the few sets of addresses that it has seen often.
const BRIEF_BLOCKS: u32 = 8192;
const BRIEF_OUTPUT_BYTES: usize = 8 << 20;
const HABITS: usize = 4;
const SIGHTINGS: u32 = 8;

pub(super) struct Chain {
    pub nodes: Range<usize>,
    /// Whether its first launch must not start early. That of a graph never does.
    starts_late: bool,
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

impl Chain {
    /// The chain of these among all `nodes`, in a call whose outputs have this size.
    pub fn new(
        range: Range<usize>,
        nodes: &[Node],
        output_bytes: usize,
        schedule: &Schedule,
    ) -> Self {
        let is_brief = output_bytes <= BRIEF_OUTPUT_BYTES
            && nodes.iter().all(|node| node.blocks <= BRIEF_BLOCKS);
        let starts_late = range.start == 0 && schedule.reads_inputs_early();
        Self { nodes: range, starts_late, graph: None, habits: is_brief.then(Vec::new) }
    }

    /// # Safety
    /// As for [`super::Replay::enqueue`].
    pub unsafe fn enqueue(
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
                        let (late, early) = nodes.split_at(self.starts_late.into());
                        late.iter()
                            .try_for_each(|node| current.launch_late(&node.launch(), stream))?;
                        early.iter().try_for_each(|node| current.launch(&node.launch(), stream))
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
