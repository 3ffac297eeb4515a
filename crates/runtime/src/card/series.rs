//! Many brief calls of one binding as one graph, such as the trips of a loop. The host takes longer to launch a small
//! kernel than the card takes to run it.

use std::sync::PoisonError;

use seamweld_device::cuda::{Current, Memory, Stream};
use seamweld_kernel::block::PIECE_BYTES;

use super::chain::Chain;
use super::replay::Node;
use super::{Addresses, Replay};
use crate::Error;
use crate::binding::Binding;

/// How many graphs a binding keeps. Later parts of a loop take turns with those, and update their addresses.
const MOST_GRAPHS: usize = 64;

/// The launches of some calls that follow each other.
pub(super) struct Series {
    nodes: Vec<Node>,
    chain: Chain,
}

impl Binding {
    /// How many calls [`Self::enqueue_series`] is best given at once.
    pub const SERIES: usize = 16;

    /// As [`Self::enqueue`] for each of `calls`, which are the addresses of its inputs and of its outputs. A series
    /// with the same `number` as an earlier one is likely to have the same addresses.
    ///
    /// # Safety
    /// As for [`Self::enqueue`], for each call.
    pub unsafe fn enqueue_series(
        &self,
        number: usize,
        calls: &[[&[u64]; 2]],
        stream: Stream,
    ) -> Result<(), Error> {
        let (plan, mut addresses) = (self.plan(), calls.iter().flatten().copied().flatten());
        let schedule = plan.schedule();
        // In a graph every launch starts early, and would then read what the call before it has yet to write.
        let is_suitable = calls.len() == Self::SERIES
            && !schedule.reads_inputs_early()
            && !plan.may_fail()
            && addresses.all(|address| address.is_multiple_of(PIECE_BYTES as u64));
        // SAFETY: as the caller promises.
        unsafe {
            if !is_suitable {
                return calls.iter().try_for_each(|[ins, outs]| self.enqueue(ins, outs, stream));
            }
            let current = plan.card().expect("the plan is for a card").enter()?;
            current.require_live(stream)?;
            self.replay_series(number % MOST_GRAPHS, calls, &current, stream)
        }
    }

    /// # Safety
    /// As for [`Self::enqueue_series`], and the addresses must be aligned.
    unsafe fn replay_series(
        &self,
        number: usize,
        calls: &[[&[u64]; 2]],
        current: &Current,
        stream: Stream,
    ) -> Result<(), Error> {
        let memory = self.allocate_arena(current, stream)?;
        let arena = memory.as_ref().map_or(0, Memory::address);
        let mut replay = self.replay.lock().unwrap_or_else(PoisonError::into_inner);
        let Replay { nodes: own, series, .. } = Replay::of(&mut replay, self, current)?;
        let Series { nodes, chain } = series.entry(number).or_insert_with(|| {
            let nodes = Vec::from_iter(calls.iter().flat_map(|_| own.iter().cloned()));
            let chain = Chain::new(0..nodes.len(), &nodes, usize::MAX, self.plan().schedule());
            Series { nodes, chain }
        });
        for (nodes, [inputs, outputs]) in nodes.chunks_mut(own.len().max(1)).zip(calls) {
            let addresses =
                Addresses { inputs: (*inputs).into(), outputs: (*outputs).into(), arena };
            nodes.iter_mut().try_for_each(|node| node.point_at(&addresses, current))?;
        }
        // SAFETY: as the caller promises; the arena is reused only by later work on this stream.
        Ok(unsafe { chain.enqueue(nodes, current, stream) }?)
    }
}
