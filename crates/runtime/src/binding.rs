//! A plan bound to one set of shapes, and the call that runs it.

use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex};

use seamweld_device::{Recycled, require_memory};
use seamweld_kernel::Span;
use seamweld_schedule::Home;
use smallvec::SmallVec;

use crate::arena::Arena;
use crate::card::Replay;
use crate::launch::{Dispatch, Interrupt, Observer, count};
use crate::{Error, Plan};

/// A plan with every size worked out and every intermediate placed. Any number of threads may run it at once.
pub struct Binding {
    /// Made by the first call on a card. It comes before the plan, whose code its graphs use.
    pub(crate) replay: Mutex<Option<Replay>>,
    plan: Arc<Plan>,
    /// For each of the schedule's buffers.
    pub(crate) places: Vec<Place>,
    pub(crate) dispatches: Vec<Dispatch>,
    /// The places that the caller supplies, whose sizes each call checks.
    pub(crate) supplied: Vec<Place>,
    arena_bytes: usize,
    brief: bool,
}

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

impl Binding {
    /// Binds `plan` to values of its symbols.
    ///
    /// # Panics
    /// If the plan's guards do not hold for them.
    pub fn new(plan: Arc<Plan>, symbols: &[i64]) -> Result<Self, Error> {
        let schedule = plan.schedule();
        assert!(schedule.graph.guards.hold(symbols), "a plan is bound only where its guards hold");
        let (sizes, dispatches) = plan.evaluate(symbols);
        let mut places: Vec<Place> =
            sizes.iter().map(|&size| Place { start: Start::Nowhere, bytes: count(size) }).collect();
        let mut arena = Arena::new(plan.card().is_some());
        let mut bytes_touched = 0_usize;
        for (index, launch) in schedule.launches.iter().enumerate() {
            for &buffer in &launch.buffers {
                let place = &mut places[buffer];
                bytes_touched = bytes_touched.saturating_add(place.bytes);
                if let Start::Nowhere = place.start {
                    place.start = match (&schedule.buffers[buffer].home, plan.fixed_address(buffer))
                    {
                        (_, Some(address)) => Start::Fixed(address),
                        (Home::Input(position), _) => Start::Input(*position),
                        (Home::Output(position), _) => Start::Output(*position),
                        _ => Start::Arena(arena.allocate(place.bytes)),
                    };
                }
            }
            for (slot, &buffer) in launch.buffers.iter().enumerate() {
                if let Start::Arena(offset) = places[buffer].start
                    && plan.last_uses[buffer] == index
                    && !launch.buffers[..slot].contains(&buffer)
                {
                    arena.free(offset, places[buffer].bytes);
                }
            }
        }

        let outputs = places.iter().filter(|place| matches!(place.start, Start::Output(_)));
        let scratch = dispatches.iter().map(|dispatch| dispatch.scratch_bytes).max().unwrap_or(0);
        let bytes = outputs.map(|place| place.bytes).chain([scratch]);
        if plan.card().is_none() {
            require_memory(bytes.fold(arena.bytes, usize::saturating_add))?;
        }
        let supplied = places
            .iter()
            .filter(|place| matches!(place.start, Start::Input(_) | Start::Output(_)))
            .copied()
            .collect();
        let brief = plan.card().is_none()
            && bytes_touched <= 256 << 10
            && dispatches.iter().all(|dispatch| dispatch.tiles <= 16);
        Ok(Self {
            replay: None.into(),
            plan,
            places,
            dispatches,
            supplied,
            arena_bytes: arena.bytes,
            brief,
        })
    }

    /// The plan that this binds.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The memory that a call needs for its intermediates.
    pub fn arena_bytes(&self) -> usize {
        self.arena_bytes
    }

    /// Whether a call is over in microseconds, so that it is not worth giving up a lock or watching for interrupts.
    pub fn is_brief(&self) -> bool {
        self.brief
    }

    /// Runs the plan. Inputs and outputs are dense and row-major, and need no alignment.
    pub fn run(
        &self,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        interrupt: Option<Interrupt>,
        mut observer: Option<Observer>,
    ) -> Result<(), Error> {
        self.check_sizes(inputs, outputs)?;
        if let Some(card) = self.plan.card() {
            return match interrupt.is_some_and(|interrupted| interrupted()) {
                true => Err(Error::Cancelled),
                false => self.run_on_card(&card.enter()?, inputs, outputs, observer),
            };
        }
        let mut arena =
            (self.arena_bytes > 0).then(|| Recycled::new(self.arena_bytes)).transpose()?;
        let arena_start =
            arena.as_mut().map_or(NonNull::dangling().as_ptr(), |arena| arena.as_mut_ptr());
        let mut spans = SmallVec::<[Span; 32]>::new();
        for (launch, dispatch) in self.plan.schedule().launches.iter().zip(&self.dispatches) {
            spans.clear();
            for &buffer in &launch.buffers {
                let Place { start, bytes } = self.places[buffer];
                let start = match start {
                    Start::Input(position) => inputs[position].as_ptr().cast_mut(),
                    Start::Output(position) => outputs[position].as_mut_ptr(),
                    Start::Arena(offset) => arena_start.wrapping_add(offset),
                    Start::Fixed(address) => ptr::with_exposed_provenance_mut(address),
                    Start::Nowhere => unreachable!("every buffer of a launch has been placed"),
                };
                spans.push(Span { start, bytes });
            }
            // SAFETY: the caller's buffers have the sizes that were bound, and so have the arena's and the plan's.
            unsafe {
                dispatch.run(
                    launch,
                    self.plan.code[launch.kernel].on_host(),
                    &spans,
                    interrupt,
                    &mut observer,
                )?
            };
        }
        Ok(())
    }

    fn check_sizes(&self, inputs: &[&[u8]], outputs: &[&mut [u8]]) -> Result<(), Error> {
        for place in &self.supplied {
            let (role, position, actual) = match place.start {
                Start::Input(position) => {
                    ("input", position, inputs.get(position).map(|input| input.len()))
                }
                Start::Output(position) => {
                    ("output", position, outputs.get(position).map(|output| output.len()))
                }
                _ => continue,
            };
            if actual != Some(place.bytes) {
                return Err(Error::BufferSize {
                    role,
                    position,
                    expected: place.bytes,
                    actual: actual.unwrap_or(0),
                });
            }
        }
        Ok(())
    }
}
