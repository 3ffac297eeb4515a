//! Where each buffer of a plan is during a call.

use seamweld_schedule::Home;

use crate::Plan;
use crate::arena::Arena;
use crate::launch::count;

#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub start: Start,
    pub bytes: usize,
}

#[derive(Clone, Copy)]
pub(crate) enum Start {
    /// A buffer that no launch has used yet, or that only setup uses.
    Nowhere,
    Input(usize),
    Output(usize),
    /// An offset into the call's arena.
    Arena(usize),
    /// The address of something that the plan keeps alive.
    Fixed(usize),
}

/// The place of each buffer, which have these `sizes`, and the size of the arena.
pub(crate) fn place_buffers(plan: &Plan, sizes: &[i64], is_woven: bool) -> (Vec<Place>, usize) {
    let (schedule, mut arena) = (plan.schedule(), Arena::new(plan.card().is_some()));
    let mut places = Vec::from_iter(
        sizes.iter().map(|&size| Place { start: Start::Nowhere, bytes: count(size) }),
    );
    // In a super kernel a launch overlaps the one before it, and would have to wait if it took that one's memory.
    // So small buffers are freed a launch late. For a large one the wait costs less than the memory.
    let is_late = |place: Place| is_woven && place.bytes <= 1 << 20;
    let mut late = Vec::new();
    for (index, launch) in schedule.launches.iter().enumerate() {
        for &buffer in &launch.buffers {
            let place = &mut places[buffer];
            if let Start::Nowhere = place.start {
                place.start = match (&schedule.buffers[buffer].home, plan.fixed_address(buffer)) {
                    (_, Some(address)) => Start::Fixed(address),
                    (Home::Input(position), _) => Start::Input(*position),
                    (Home::Output(position), _) => Start::Output(*position),
                    _ => Start::Arena(arena.allocate(place.bytes)),
                };
            }
        }
        late.drain(..).for_each(|(offset, bytes)| arena.free(offset, bytes));
        for (slot, &buffer) in launch.buffers.iter().enumerate() {
            if let Start::Arena(offset) = places[buffer].start
                && plan.last_uses[buffer] == index
                && !launch.buffers[..slot].contains(&buffer)
            {
                match places[buffer] {
                    place if is_late(place) => late.push((offset, place.bytes)),
                    place => arena.free(offset, place.bytes),
                }
            }
        }
    }
    (places, arena.bytes)
}
