//! Lets the kernels of a long call read its inputs before the launches ahead of them have ended, as they do weights.
//!
//! That is safe once the first launch has waited for all the work before the call, which costs a short call too much.

use crate::{Home, Schedule};

/// From this many launches on, a call replays a graph, which waits anyway.
const FEWEST_LAUNCHES: usize = 4;

impl Schedule {
    /// Whether a call on a GPU must not start before the work ahead of it has ended.
    pub fn reads_inputs_early(&self) -> bool {
        self.launches.len() >= FEWEST_LAUNCHES
    }
}

/// Marks as constant each slot that is an input in all the launches of its kernel.
pub(crate) fn settle_inputs(schedule: &mut Schedule) {
    if !schedule.reads_inputs_early() {
        return;
    }
    let mut are_inputs: Vec<Option<Vec<bool>>> = vec![None; schedule.kernels.len()];
    for launch in &schedule.launches {
        let slots = are_inputs[launch.kernel].get_or_insert_with(|| vec![true; launch.reads]);
        for (is_input, buffer) in slots.iter_mut().zip(&launch.buffers) {
            *is_input &= matches!(schedule.buffers[*buffer].home, Home::Input(_));
        }
    }
    for (kernel, slots) in schedule.kernels.iter_mut().zip(are_inputs) {
        let constants = kernel.block.iter_mut().flat_map(|block| &mut block.constants);
        for (bytes, _) in constants.zip(slots.unwrap_or_default()).filter(|(_, is_so)| *is_so) {
            *bytes = Some(0..0);
        }
    }
}
