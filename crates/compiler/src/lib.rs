//! Turns a model and the shapes of a call into something that runs, and remembers as much of the work as it can.
//!
//! A call looks for the most finished thing that fits it: a recent [`Prepared`] for its very shapes; else a plan whose
//! guards hold; else an imported graph whose guards hold; else it imports. Each of those caches is bounded, and plans
//! share their code and their packed weights.

mod accelerator;
mod buffer;
mod code;
mod compare;
mod emit;
mod error;
mod explain;
mod grid;
mod hardware;
mod prepared;
mod recent;
mod rig;
mod scopes;
mod staged;
mod symbols;
#[cfg(test)]
mod tests;
mod tune;
mod verify;
mod workshop;

use std::cell::RefCell;
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use seamweld_graph::{Graph, Oracle, Value};
use seamweld_runtime::Plan;
use seamweld_schedule::{Machine, schedule};

use crate::hardware::Hardware;
use crate::recent::Recent;
use crate::staged::{Course, Progress, Staged, Trials, Walk};
use crate::workshop::Workshop;

pub use accelerator::Accelerator;
pub use buffer::{Buffer, Reading};
pub use compare::{compare, tolerance};
pub use emit::Stage;
pub use error::{Error, Result};
pub use explain::report;
pub use grid::{GridChoices, GridKernel, Operand};
pub use hardware::Backend;
pub use prepared::{Layout, Prepared};
pub use seamweld_ptx::Architecture;
pub use seamweld_runtime::{
    Error as RunError, Finished, Interrupt, Scope, SuperKernel, TaskTime, Weaving,
};
pub use seamweld_schedule::{Candidate, Fusion, Precision, Tuning};
pub use seamweld_triton::{Parameter, Synchronisation};
pub use staged::Contents;
pub use tune::tuning_cache;
pub use verify::Verified;

/// A front end with a model in hand: gives its graph for inputs of these shapes. It may ask the oracle about
/// their contents.
pub type Importer =
    Box<dyn Fn(&[Vec<usize>], Option<Oracle>) -> seamweld_graph::Result<Graph> + Send + Sync>;

/// Where graphs come from.
pub enum Source {
    /// One graph, which serves only the shapes that pass its guards.
    Graph(Arc<Graph>),
    /// A model that can be imported again for other shapes.
    Importer(Importer),
}

/// Compiles one model for whatever shapes it meets. Any number of threads may use it at once.
pub struct Compiler {
    source: Source,
    workshop: Arc<Workshop>,
    /// These two are apart from `caches`, so that calls with known shapes never wait for a compile.
    prepared: Mutex<Recent<Arc<Prepared>, 128>>,
    /// The graphs with stages, each for one choice of outputs.
    courses: Mutex<Recent<(Arc<Course>, Vec<usize>), 32>>,
    caches: Mutex<Caches>,
}

#[derive(Default)]
struct Caches {
    /// Those that measure nothing.
    graphs: Recent<Arc<Graph>, 16>,
    plans: Recent<CachedPlan, 64>,
}

struct CachedPlan {
    graph: Arc<Graph>,
    outputs: Vec<usize>,
    plan: Arc<Plan>,
}

/// What a call wants prepared.
#[derive(Clone, Copy)]
struct Request<'a> {
    shapes: &'a [&'a [usize]],
    outputs: &'a [usize],
    /// The inputs, and the number of the call.
    data: Option<(&'a Contents<'a>, u64)>,
}

impl<'a> Request<'a> {
    fn interrupt(self) -> Option<Interrupt<'a>> {
        self.data?.0.interrupt
    }
}

impl Compiler {
    /// A compiler whose plans run on `accelerator`, or else on up to `threads` threads.
    pub fn new(
        source: Source,
        backend: Backend,
        accelerator: Option<Accelerator>,
        threads: usize,
    ) -> Self {
        let precision = accelerator.map_or(Precision::F32, |accelerator| accelerator.gpu.precision);
        Self::with_choices(source, backend, accelerator, threads, precision, Weaving::default())
    }

    /// The same, where a processor too may round the operands of `f32` contractions, and with a choice of
    /// super kernels.
    pub fn with_choices(
        source: Source,
        backend: Backend,
        accelerator: Option<Accelerator>,
        threads: usize,
        precision: Precision,
        weaving: Weaving,
    ) -> Self {
        let workshop =
            Workshop::new(Hardware { backend, accelerator, threads }, precision, weaving).into();
        Self {
            source,
            workshop,
            prepared: <_>::default(),
            courses: <_>::default(),
            caches: <_>::default(),
        }
    }

    /// The same with these choices of a user's.
    pub fn with_tuning(mut self, tuning: Tuning) -> Self {
        Arc::get_mut(&mut self.workshop).expect("nothing has been compiled").machine.tuning =
            tuning;
        self
    }

    /// The same, but each new plan times the cost model's best candidates, unless the file of winners has them.
    pub fn with_timing(mut self, winners: Option<PathBuf>) -> Self {
        let workshop = Arc::get_mut(&mut self.workshop).expect("nothing has been compiled");
        let device = (workshop.hardware.name(), format!("{:?}", workshop.machine));
        workshop.winners = Some(tune::Winners::new(device, winners));
        self
    }

    /// The machine that plans are made for.
    pub fn machine(&self) -> &Machine {
        &self.workshop.machine
    }

    /// The GPU that plans are made for, if they are.
    pub fn accelerator(&self) -> Option<Accelerator> {
        self.workshop.hardware.accelerator
    }

    /// The name of the instruction set that kernels are made for.
    pub fn target(&self) -> &'static str {
        self.workshop.hardware.target()
    }

    /// How many plans have been built, whether or not they are still cached.
    pub fn plans_built(&self) -> usize {
        self.workshop.plans_built.load(Ordering::Relaxed)
    }

    /// What [`Self::prepare`] gave for these arguments, if that was recent and depended on no data. This takes
    /// nanoseconds.
    #[inline]
    pub fn recent(&self, shapes: &[&[usize]], outputs: &[usize]) -> Option<Arc<Prepared>> {
        lock(&self.prepared)
            .find(|prepared| prepared.serves(shapes, outputs).then(|| prepared.clone()))
    }

    /// Makes the model ready to compute the outputs at these positions from inputs of these shapes.
    pub fn prepare(&self, shapes: &[&[usize]], outputs: &[usize]) -> Result<Arc<Prepared>> {
        self.prepare_with(shapes, outputs, None)
    }

    /// The same. If the model's shapes or branches depend on data, this needs the inputs' `contents` and runs part
    /// of the call. The result then serves those inputs only.
    pub fn prepare_with(
        &self,
        shapes: &[&[usize]],
        outputs: &[usize],
        contents: Option<&Contents>,
    ) -> Result<Arc<Prepared>> {
        let request = Request {
            shapes,
            outputs,
            data: contents.map(|contents| (contents, self.workshop.next_call())),
        };
        let prepared = match self.prepare_known_course(request)? {
            Some(prepared) => prepared,
            None => self.prepare_anew(request)?,
        };
        if prepared.graph.measurements().is_empty() {
            let evicted = lock(&self.prepared).insert(prepared.clone());
            // Outside the lock, since it may be the last owner of a plan's weights.
            drop(evicted);
        }
        Ok(prepared)
    }

    /// The model's graph for inputs of these shapes, with the values of its symbols.
    pub fn graph(&self, shapes: &[&[usize]]) -> Result<(Arc<Graph>, Vec<i64>)> {
        self.find_graph(&mut lock(&self.caches), shapes, None)
    }

    /// One stage of compiling for these shapes, as text. No weight is packed, and nothing runs.
    pub fn emit(&self, shapes: &[&[usize]], stage: Stage) -> Result<String> {
        if stage == Stage::Ptx && self.accelerator().is_none() {
            return Err(Error::invalid("only a model for a GPU has PTX: choose the device cuda"));
        }
        let (graph, symbols) = self.find_graph(&mut lock(&self.caches), shapes, None)?;
        let all = |graph: &Graph| Vec::from_iter(0..graph.outputs().len());
        let schedules = match graph.has_stages() {
            true => {
                let course = course(&graph, &all(&graph))?;
                course.units(0).iter().map(|unit| unit.schedule(&symbols, self.machine())).collect()
            }
            false => schedule(&graph, &symbols, &all(&graph), self.machine()).map(|own| vec![own]),
        };
        emit::text(&schedules?, &symbols, &self.workshop, stage)
    }

    fn prepare_known_course(&self, request: Request) -> Result<Option<Arc<Prepared>>> {
        let fits = |(course, outputs): &(Arc<Course>, Vec<usize>)| {
            (outputs == request.outputs).then(|| course.clone())
        };
        let candidates = Vec::from_iter(lock(&self.courses).iter().filter_map(fits));
        for course in candidates {
            if let Some(prepared) = self.begin(&course, request)? {
                lock(&self.courses).find(|(own, _)| Arc::ptr_eq(own, &course).then_some(()));
                return Ok(Some(prepared));
            }
        }
        Ok(None)
    }

    fn prepare_anew(&self, request: Request) -> Result<Arc<Prepared>> {
        let (Request { shapes, outputs, .. }, mut caches) = (request, lock(&self.caches));
        if let Some((graph, symbols, plan)) =
            caches.plans.find(|cached| cached.serving(shapes, outputs))
        {
            return Ok(Prepared::planned(graph, symbols, plan, outputs, &self.workshop)?.into());
        }
        let (trials, failure) = (&RefCell::new(Trials::default()), &RefCell::new(None));
        let oracle = request.data.map(|(contents, number)| {
            move |graph: &Graph, value: Value| {
                self.walk(contents, |walk| {
                    walk.evaluate(graph, value, number, &mut trials.borrow_mut())
                })
                .map_err(|error| failure.borrow_mut().insert(error).for_importer())
            }
        });
        let found =
            self.find_graph(&mut caches, shapes, oracle.as_ref().map(|oracle| oracle as Oracle));
        let (graph, symbols) = found.map_err(|error| failure.take().unwrap_or(error))?;
        scopes::check_names(&graph, &self.workshop.weaving)?;
        if graph.has_stages() {
            let course = Arc::new(course(&graph, outputs)?);
            scopes::check_unsplit(&course, &self.workshop.weaving)?;
            lock(&self.courses).insert((course.clone(), outputs.to_vec()));
            let unsteady =
                || Error::invalid("a shape or a branch depends on how a computed value is rounded");
            return self.begin(&course, request)?.ok_or_else(unsteady);
        }
        let plan = self.workshop.plan(&graph, &symbols, outputs, request.interrupt())?;
        caches.plans.insert(CachedPlan {
            graph: graph.clone(),
            outputs: outputs.to_vec(),
            plan: plan.clone(),
        });
        Ok(Prepared::planned(graph, symbols, plan, outputs, &self.workshop)?.into())
    }

    /// Runs a call as far as the last measurement of `course`, unless it turns out to need another graph.
    fn begin(&self, course: &Arc<Course>, request: Request) -> Result<Option<Arc<Prepared>>> {
        let Ok(symbols) = symbols::solve(&course.graph, request.shapes) else { return Ok(None) };
        let mut progress = Progress::new(course, &[], symbols, 0);
        if course.measuring_steps() > 0 {
            let Some((contents, number)) = request.data else { return Ok(None) };
            progress = Progress::new(course, &contents.inputs, progress.symbols, number);
            if !self.walk(contents, |walk| walk.measure(course, &mut progress))? {
                return Ok(None);
            }
        }
        let (graph, symbols) = (course.graph.clone(), progress.symbols.clone());
        let staged =
            Staged::new(course.clone(), self.workshop.clone(), progress, request.interrupt())?;
        Ok(Some(Prepared::staged(graph, symbols, staged, request.outputs)?.into()))
    }

    fn walk<T>(&self, contents: &Contents, action: impl FnOnce(&mut Walk) -> T) -> T {
        let on_host = &mut |prepared: &Prepared, inputs: &[&[u8]], outputs: &mut [&mut [u8]]| {
            prepared.run(inputs, outputs, contents.interrupt)
        };
        action(&mut Walk { workshop: &self.workshop, contents, on_host })
    }

    fn find_graph(
        &self,
        caches: &mut Caches,
        shapes: &[&[usize]],
        oracle: Option<Oracle>,
    ) -> Result<(Arc<Graph>, Vec<i64>)> {
        let with_symbols = |graph: &Arc<Graph>| {
            Ok((
                graph.clone(),
                symbols::solve(graph, shapes).map_err(|misfit| misfit.explain(graph, shapes))?,
            ))
        };
        let import = match &self.source {
            Source::Graph(graph) => return with_symbols(graph),
            Source::Importer(import) => import,
        };
        if let Some(found) =
            caches.graphs.find(|graph| Some((graph.clone(), symbols::solve(graph, shapes).ok()?)))
        {
            return Ok(found);
        }
        let graph = Arc::new(import(
            &shapes.iter().map(|shape| shape.to_vec()).collect::<Vec<_>>(),
            oracle,
        )?);
        if graph.measurements().is_empty() {
            caches.graphs.insert(graph.clone());
        }
        with_symbols(&graph)
    }
}

fn course(graph: &Arc<Graph>, outputs: &[usize]) -> Result<Course> {
    let wanted = outputs.iter().map(|&position| Ok(prepared::output(graph, position)?.value));
    Course::new(graph.clone(), &wanted.collect::<Result<Vec<_>>>()?, true)
}

impl CachedPlan {
    fn serving(
        &self,
        shapes: &[&[usize]],
        outputs: &[usize],
    ) -> Option<(Arc<Graph>, Vec<i64>, Arc<Plan>)> {
        let symbols = symbols::solve(&self.graph, shapes).ok()?;
        let serves = self.outputs == outputs && self.plan.schedule().graph.guards.hold(&symbols);
        serves.then(|| (self.graph.clone(), symbols, self.plan.clone()))
    }
}

/// A cache takes an entry only when it is whole, so one is sound even after a pass has panicked.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
