//! A plan bound to one set of shapes, and the call that runs it.

use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Instant;

use seamweld_device::{Recycled, require_memory};
use seamweld_kernel::Span;
use smallvec::SmallVec;

use crate::card::{Replay, Watch};
use crate::launch::{Dispatch, Interrupt, Observer};
use crate::place::{Place, Start, place_buffers};
use crate::weave::{Task, Weave};
use crate::{Error, Plan, SuperKernel, TaskTime};

/// The most tasks of a launch for each thread. More would balance the threads better, and cost more to claim.
const TASKS_A_THREAD: usize = 8;
const SMALL_ARENA_BYTES: usize = 2048;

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
    /// The runs of launches that are super kernels.
    woven_runs: Vec<Range<usize>>,
    calls_before_weaving: AtomicU32,
    weaves: OnceLock<Vec<Weave>>,
    arena_bytes: usize,
    brief: bool,
}

/// The memory of one call on the host.
struct Memory<'a> {
    inputs: &'a [&'a [u8]],
    outputs: SmallVec<[Span; 8]>,
    arena: Span,
}

/// An arena on the stack, for calls so short that a visit to the pool would show, such as the trips of a loop.
#[repr(align(64))]
struct SmallArena([u8; SMALL_ARENA_BYTES]);

impl Binding {
    /// Binds `plan` to values of its symbols.
    ///
    /// # Panics
    /// If the plan's guards do not hold for them.
    pub fn new(plan: Arc<Plan>, symbols: &[i64]) -> Result<Self, Error> {
        let schedule = plan.schedule();
        assert!(schedule.graph.guards.hold(symbols), "a plan is bound only where its guards hold");
        let (sizes, dispatches) = plan.evaluate(symbols);

        let (runs, delay) = match plan.is_for_gpu() {
            true => (plan.bundles.iter().map(|(bundle, _)| bundle.launches.clone()).collect(), 0),
            false => plan.weaving.choose(&schedule.launches, &dispatches),
        };
        let (places, arena_bytes) = place_buffers(&plan, &sizes, !runs.is_empty());
        let touched = schedule.launches.iter().flat_map(|launch| &launch.buffers);
        let bytes_touched =
            touched.map(|buffer| places[*buffer].bytes).fold(0, usize::saturating_add);

        let outputs = places.iter().filter(|place| matches!(place.start, Start::Output(_)));
        let scratch = dispatches.iter().map(|dispatch| dispatch.scratch_bytes).max().unwrap_or(0);
        let bytes = outputs.map(|place| place.bytes).chain([scratch]);
        if plan.card().is_none() {
            require_memory(bytes.fold(arena_bytes, usize::saturating_add))?;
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
            woven_runs: runs,
            calls_before_weaving: delay.into(),
            weaves: OnceLock::new(),
            arena_bytes,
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

    /// Where one of the schedule's buffers starts in the arena, if it is there.
    pub fn arena_offset(&self, buffer: usize) -> Option<usize> {
        if let Start::Arena(offset) = self.places[buffer].start { Some(offset) } else { None }
    }

    /// The tiles of a launch, and the threads of a processor that share them.
    pub fn shares(&self, launch: usize) -> (usize, usize) {
        let Dispatch { tiles, threads, .. } = self.dispatches[launch];
        (tiles, threads.min(tiles))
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
                false => self.run_on_card(
                    &card.enter()?,
                    inputs,
                    outputs,
                    observer.map_or(Watch::Nothing, Watch::Launches),
                ),
            };
        }
        let weaves = if observer.is_some() { &[] } else { self.weaves() };
        self.with_memory(inputs, outputs, |memory| {
            let mut next = 0;
            for weave in weaves {
                self.launch(next..weave.launches.start, memory, interrupt, &mut observer)?;
                self.run_woven(weave, memory, interrupt, None)?;
                next = weave.launches.end;
            }
            self.launch(next..self.dispatches.len(), memory, interrupt, &mut observer)
        })
    }

    /// Runs the plan, and times each task. Launches outside super kernels appear as tasks with barriers.
    pub fn trace(
        &self,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        interrupt: Option<Interrupt>,
        start: Instant,
    ) -> Result<Vec<TaskTime>, Error> {
        self.check_sizes(inputs, outputs)?;
        if let Some(card) = self.plan.card() {
            let mut times = Vec::new();
            return self
                .run_on_card(&card.enter()?, inputs, outputs, Watch::Times(start, &mut times))
                .map(|()| times);
        }
        let (mut weaves, mut next) = (Vec::new(), 0);
        for run in self
            .woven_runs
            .iter()
            .cloned()
            .chain(std::iter::once(self.dispatches.len()..self.dispatches.len()))
        {
            weaves.extend([self.weave(next..run.start, true), self.weave(run.clone(), false)]);
            next = run.end;
        }
        let times =
            Mutex::new(Vec::with_capacity(weaves.iter().map(|weave| weave.tasks.len()).sum()));
        self.with_memory(inputs, outputs, |memory| {
            weaves.iter().try_for_each(|weave| {
                self.run_woven(weave, memory, interrupt, Some((start, &times)))
            })
        })?;
        let named = |time: TaskTime| TaskTime {
            summary: self.plan.schedule().launches[time.launch].summary.clone(),
            ..time
        };
        Ok(times
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner)
            .into_iter()
            .map(named)
            .collect())
    }

    /// How many launches a call takes once it is woven, counting each super kernel as one.
    pub fn launch_count(&self) -> usize {
        self.dispatches.len() - self.woven_runs.iter().map(|run| run.len() - 1).sum::<usize>()
    }

    #[inline]
    fn weaves(&self) -> &[Weave] {
        let (runs, delay) = (&self.woven_runs, &self.calls_before_weaving);
        if runs.is_empty()
            || delay
                .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |calls| calls.checked_sub(1))
                .is_ok()
        {
            return &[];
        }
        self.weaves.get_or_init(|| runs.iter().map(|run| self.weave(run.clone(), false)).collect())
    }

    fn weave(&self, launches: Range<usize>, has_barriers: bool) -> Weave {
        let has_barriers = has_barriers || self.plan.weaving.mode == SuperKernel::Barriers;
        let most_tasks =
            |launch: usize| match self.dispatches[launch].threads > 1 || self.plan.is_for_gpu() {
                true => self.plan.threads * TASKS_A_THREAD,
                false => 1,
            };
        Weave::new(self, launches, most_tasks, has_barriers)
    }

    /// The sizes of `inputs` and `outputs` have been checked.
    #[inline]
    fn with_memory(
        &self,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        action: impl FnOnce(&Memory) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (mut small, mut large) = (None, None);
        let start = match self.arena_bytes {
            0 => NonNull::dangling().as_ptr(),
            1..=SMALL_ARENA_BYTES => small.insert(SmallArena([0; _])).0.as_mut_ptr(),
            bytes => large.insert(Recycled::new(bytes)?).as_mut_ptr(),
        };
        let outputs = outputs.iter_mut().map(|output| Span::of(output)).collect();
        action(&Memory { inputs, outputs, arena: Span { start, bytes: self.arena_bytes } })
    }

    #[inline]
    fn spans(&self, launch: usize, memory: &Memory, spans: &mut SmallVec<[Span; 32]>) {
        spans.clear();
        for &buffer in &self.plan.schedule().launches[launch].buffers {
            let Place { start, bytes } = self.places[buffer];
            let start = match start {
                Start::Input(position) => memory.inputs[position].as_ptr().cast_mut(),
                Start::Output(position) => memory.outputs[position].start,
                Start::Arena(offset) => memory.arena.start.wrapping_add(offset),
                Start::Fixed(address) => ptr::with_exposed_provenance_mut(address),
                Start::Nowhere => unreachable!("every buffer of a launch has been placed"),
            };
            spans.push(Span { start, bytes });
        }
    }

    #[inline]
    fn launch(
        &self,
        launches: Range<usize>,
        memory: &Memory,
        interrupt: Option<Interrupt>,
        observer: &mut Option<Observer>,
    ) -> Result<(), Error> {
        let mut spans = SmallVec::new();
        for index in launches {
            let launch = &self.plan.schedule().launches[index];
            self.spans(index, memory, &mut spans);
            // SAFETY: the caller's buffers have the sizes that were bound, and so have the arena's and the plan's.
            unsafe {
                self.dispatches[index].run(
                    launch,
                    self.plan.code[launch.kernel].on_host(),
                    &spans,
                    interrupt,
                    observer,
                )
            }?;
        }
        Ok(())
    }

    fn run_woven(
        &self,
        weave: &Weave,
        memory: &Memory,
        interrupt: Option<Interrupt>,
        trace: Option<(Instant, &Mutex<Vec<TaskTime>>)>,
    ) -> Result<(), Error> {
        let work = |task: &Task, seat| {
            let (launch, mut spans) =
                (&self.plan.schedule().launches[task.launch], SmallVec::new());
            self.spans(task.launch, memory, &mut spans);
            let (program, interrupt) =
                (self.plan.code[launch.kernel].on_host(), interrupt.filter(|_| seat == 0));
            // SAFETY: as for a launch, and a task runs only after those whose memory it meets.
            task.tiles.clone().try_for_each(|tile| unsafe {
                self.dispatches[task.launch].run_tile(launch, program, &spans, tile, interrupt)
            })
        };
        weave.run(self.plan.threads, self.plan.weaving.mode, &work, trace)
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
