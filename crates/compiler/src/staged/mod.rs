//! Calls that take more than one plan: those with loops, random numbers, or sizes and branches that depend on data.
//!
//! Preparing such a call runs it as far as its last measurement, since only then are the shapes of its outputs
//! known. Running it goes on from there.

mod course;
mod memory;
mod trips;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use seamweld_graph::{Graph, Measurement, Op, Origin, Question, Questions, Tensor, Value};

use crate::workshop::Workshop;
use crate::{Error, Interrupt, Layout, Prepared, Result, lock};
use course::Step;
pub(crate) use course::{Course, Role};
pub use memory::Contents;
pub(crate) use memory::{Extent, OnHost, writable};
use memory::{Few, Owners};

/// What a prepared call with stages has in place of one plan.
pub(crate) struct Staged {
    course: Arc<Course>,
    workshop: Arc<Workshop>,
    /// What preparing has computed, for the first run to go on from.
    begun: Mutex<Option<Progress>>,
    /// The number of the call that was measured.
    number: Option<u64>,
    pub kernels: usize,
    pub launches: usize,
    pub arena_bytes: usize,
}

/// What answering an importer has left so far.
#[derive(Default)]
pub(crate) struct Trials {
    questions: Questions,
    kept: HashMap<Value, Extent>,
    owners: Owners,
    /// Their plans stay until the model's own exist, to share their packed weights.
    courses: Vec<Course>,
}

/// How far one call has come.
pub(crate) struct Progress {
    inputs: Few<Extent>,
    pub symbols: Vec<i64>,
    number: u64,
    steps_done: usize,
    slots: Vec<Extent>,
    owners: Owners,
    kernels: usize,
    launches: usize,
}

impl Progress {
    pub fn new(course: &Course, inputs: &[Extent], symbols: Vec<i64>, number: u64) -> Self {
        let slots = vec![Extent::default(); course.slots];
        Self {
            inputs: inputs.into(),
            symbols,
            number,
            steps_done: 0,
            slots,
            owners: Vec::new(),
            kernels: 0,
            launches: 0,
        }
    }
}

impl Staged {
    /// The rest of a call that has made all its measurements.
    pub fn new(
        course: Arc<Course>,
        workshop: Arc<Workshop>,
        progress: Progress,
        interrupt: Option<Interrupt>,
    ) -> Result<Self> {
        let (mut kernels, mut launches, mut arena_bytes) = (progress.kernels, progress.launches, 0);
        for unit in course.units(progress.steps_done) {
            let prepared = unit.prepare(&workshop, &progress.symbols, interrupt)?;
            kernels += prepared.kernel_count();
            launches += prepared.launch_count();
            arena_bytes = prepared.arena_bytes().max(arena_bytes);
        }
        let begun = (progress.steps_done > 0).then_some(progress);
        let number = begun.as_ref().map(|progress| progress.number);
        Ok(Self { course, workshop, begun: begun.into(), number, kernels, launches, arena_bytes })
    }

    pub fn workshop(&self) -> &Workshop {
        &self.workshop
    }

    pub fn roles(&self) -> Vec<Role> {
        let mut count = self.course.graph.inputs().len();
        self.course.roles(&Vec::from_iter((0..count).map(Some)), &[], &mut count)
    }

    /// Makes the next run start from the first stage.
    pub fn rewind(&self) {
        lock(&self.begun).take();
    }

    pub fn run(
        &self,
        symbols: &[i64],
        contents: &Contents,
        outputs: &[Extent],
        on_host: OnHost,
    ) -> Result<()> {
        let begun = lock(&self.begun).take().filter(|progress| progress.inputs == contents.inputs);
        let mut progress = begun.unwrap_or_else(|| {
            let number = self.number.unwrap_or_else(|| self.workshop.next_call());
            Progress::new(&self.course, &contents.inputs, symbols.to_vec(), number)
        });
        let mut walk = Walk { workshop: &self.workshop, contents, on_host };
        if !walk.measure(&self.course, &mut progress)? || progress.symbols != symbols {
            return Err(Error::invalid(
                "this model's shapes depend on data, and it was prepared for other inputs",
            ));
        }
        walk.finish(&self.course, &mut progress, outputs)
    }
}

/// Runs the steps of courses.
pub(crate) struct Walk<'a> {
    pub workshop: &'a Workshop,
    pub contents: &'a Contents<'a>,
    pub on_host: OnHost<'a>,
}

impl Walk<'_> {
    /// Runs as far as the last measurement. Returns whether the graph's assumptions have held.
    pub fn measure(&mut self, course: &Course, progress: &mut Progress) -> Result<bool> {
        self.advance(course, progress, course.measuring_steps())
    }

    /// `value` of a graph that is still being built, for the call that its hints come from.
    pub fn evaluate(
        &mut self,
        whole: &Graph,
        value: Value,
        number: u64,
        trials: &mut Trials,
    ) -> Result<Tensor> {
        // They come back only if what they count on keeping has been computed.
        let mut questions = std::mem::take(&mut trials.questions);
        let (Question { graph, reads, writes }, symbols) =
            (questions.ask(whole, value), whole.guards.hints());
        let wanted = Vec::from_iter(graph.outputs().iter().map(|output| output.value));
        let course = Course::new(graph.into(), &wanted, false)?;
        let find = |value: &Value| match whole.node(*value).op {
            Op::Input(position) => self.contents.inputs[position],
            _ => trials.kept[value],
        };
        let mut progress = Progress::new(
            &course,
            &Few::from_iter(reads.iter().map(find)),
            symbols.to_vec(),
            number,
        );
        let allocate = |value: &Value| {
            Ok(self
                .contents
                .allocate(Layout::of(whole, symbols, *value)?.bytes, &mut trials.owners)?)
        };
        let results: Few<Extent> = writes.iter().map(allocate).collect::<Result<_>>()?;
        self.finish(&course, &mut progress, &results)?;
        trials.kept.extend(writes.into_iter().zip(results.iter().copied()));
        trials.courses.push(course);
        trials.questions = questions;
        let Layout { dtype, shape, .. } = Layout::of(whole, symbols, value)?;
        Ok(Tensor::new(dtype, shape, self.contents.read(results[0])?.into())?)
    }

    fn finish(
        &mut self,
        course: &Course,
        progress: &mut Progress,
        outputs: &[Extent],
    ) -> Result<()> {
        self.advance(course, progress, course.steps.len())?;
        let prepared =
            course.last.work.prepare(self.workshop, &progress.symbols, self.contents.interrupt)?;
        let inputs = self.find(&course.last.reads, progress)?;
        self.contents.launch(&prepared, &inputs, outputs, self.on_host)
    }

    fn advance(&mut self, course: &Course, progress: &mut Progress, end: usize) -> Result<bool> {
        for step in &course.steps[progress.steps_done.min(end)..end] {
            let (writes, results) = match step {
                Step::Compute(stage) => {
                    let prepared = stage.work.prepare(
                        self.workshop,
                        &progress.symbols,
                        self.contents.interrupt,
                    )?;
                    (&stage.writes, self.compute(&prepared, &stage.reads, progress)?)
                }
                Step::Repeat(body, repetition) => {
                    (&body.writes, self.repeat(body, repetition, progress)?)
                }
                Step::Measure(origin, measurement)
                    if self.read(&course.graph, *origin, measurement, progress)? =>
                {
                    continue;
                }
                Step::Measure(..) => return Ok(false),
            };
            for (slot, result) in writes.iter().zip(results) {
                slot.inspect(|slot| progress.slots[*slot] = result);
            }
        }
        progress.steps_done = progress.steps_done.max(end);
        Ok(true)
    }

    fn compute(
        &mut self,
        prepared: &Prepared,
        reads: &[Origin],
        progress: &mut Progress,
    ) -> Result<Few<Extent>> {
        let inputs = self.find(reads, progress)?;
        let outputs =
            self.allocate(prepared.outputs().iter().map(|output| output.bytes), progress)?;
        self.contents.launch(prepared, &inputs, &outputs, self.on_host)?;
        progress.kernels += prepared.kernel_count();
        progress.launches += prepared.launch_count();
        Ok(outputs)
    }

    /// Learns symbols from a measurement. Returns whether all that can now be checked holds.
    fn read(
        &self,
        graph: &Graph,
        origin: Origin,
        measurement: &Measurement,
        progress: &mut Progress,
    ) -> Result<bool> {
        let Layout { dtype, shape, .. } = Layout::of(graph, &progress.symbols, measurement.value)?;
        let bytes = self.contents.read(self.find(&[origin], progress)?[0])?;
        Ok(measurement.read(&Tensor::new(dtype, shape, bytes.into())?, &mut progress.symbols)
            && graph
                .guards
                .first_failing_among(&progress.symbols, measurement.symbols_after())
                .is_none())
    }

    fn find(&self, reads: &[Origin], progress: &mut Progress) -> Result<Few<Extent>> {
        let mut extents = Few::new();
        self.find_into(&mut extents, reads, progress).map(|()| extents)
    }

    fn find_into(
        &self,
        extents: &mut Few<Extent>,
        reads: &[Origin],
        progress: &mut Progress,
    ) -> Result<()> {
        extents.clear();
        for origin in reads {
            extents.push(match *origin {
                Origin::Input(position) => progress.inputs[position],
                Origin::Slot(slot) => progress.slots[slot],
                Origin::Call => {
                    self.contents.hold(&progress.number.to_le_bytes(), &mut progress.owners)?
                }
            });
        }
        Ok(())
    }

    fn allocate(
        &self,
        sizes: impl Iterator<Item = usize>,
        progress: &mut Progress,
    ) -> Result<Few<Extent>> {
        sizes.map(|bytes| Ok(self.contents.allocate(bytes, &mut progress.owners)?)).collect()
    }
}
