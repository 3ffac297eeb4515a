//! Turns a model and the shapes of a call into something that runs, and remembers as much of the work as it can.
//!
//! A call looks for the most finished thing that fits it: a recent [`Prepared`] for its very shapes; else a plan whose
//! guards hold; else an imported graph whose guards hold; else it imports. Each of those caches is bounded, and plans
//! share their code and their packed weights.

mod accelerator;
mod backend;
mod emit;
mod prepared;
mod recent;
mod symbols;
#[cfg(test)]
mod tests;
mod verify;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use seamweld_graph::Graph;
use seamweld_runtime::{Plan, WeightCache};
use seamweld_schedule::{Machine, Schedule, schedule};

use crate::backend::CodeCache;
use crate::recent::Recent;

pub use accelerator::Accelerator;
pub use backend::Backend;
pub use emit::Stage;
pub use prepared::{Layout, Prepared};
pub use seamweld_ptx::Architecture;
pub use seamweld_runtime::{Error as RunError, Finished, Interrupt};
pub use seamweld_schedule::Precision;
pub use verify::{Verified, densify};

/// A result with this crate's error.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Everything that can go wrong between a file and a result.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The model, a file, an option or the inputs of a call are wrong, or ask for what Seamweld cannot do.
    #[error(transparent)]
    Input(#[from] seamweld_graph::Error),
    /// A call could not start or did not finish.
    #[error(transparent)]
    Run(#[from] RunError),
    /// Verification found a result that differs from the reference evaluator's.
    #[error("{0}")]
    Differs(String),
}

impl Error {
    /// A mistake in a model or a call.
    pub fn invalid(message: impl Into<String>) -> Self {
        seamweld_graph::Error::invalid(message).into()
    }
}

/// A front end with a model in hand: gives its graph for inputs of these shapes.
pub type Importer = Box<dyn Fn(&[Vec<usize>]) -> seamweld_graph::Result<Graph> + Send + Sync>;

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
    machine: Machine,
    backend: Backend,
    accelerator: Option<Accelerator>,
    /// Apart from `caches`, so that calls with known shapes never wait for a compile.
    prepared: Mutex<Recent<Arc<Prepared>, 128>>,
    caches: Mutex<Caches>,
    plans_built: AtomicUsize,
}

#[derive(Default)]
struct Caches {
    graphs: Recent<Arc<Graph>, 16>,
    plans: Recent<CachedPlan, 64>,
    code: CodeCache,
    weights: WeightCache,
}

struct CachedPlan {
    graph: Arc<Graph>,
    outputs: Vec<usize>,
    plan: Arc<Plan>,
}

impl Compiler {
    /// A compiler whose plans run on `accelerator`, or else on up to `threads` threads.
    pub fn new(
        source: Source,
        backend: Backend,
        accelerator: Option<Accelerator>,
        threads: usize,
    ) -> Self {
        let machine = backend.machine(threads, accelerator);
        Self {
            source,
            machine,
            backend,
            accelerator,
            prepared: <_>::default(),
            caches: <_>::default(),
            plans_built: 0.into(),
        }
    }

    /// The machine that plans are made for.
    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    /// The GPU that plans are made for, if they are.
    pub fn accelerator(&self) -> Option<Accelerator> {
        self.accelerator
    }

    /// How many plans have been built, whether or not they are still cached.
    pub fn plans_built(&self) -> usize {
        self.plans_built.load(Ordering::Relaxed)
    }

    /// What [`Self::prepare`] gave for these arguments, if that was recent. This takes nanoseconds.
    #[inline]
    pub fn recent(&self, shapes: &[&[usize]], outputs: &[usize]) -> Option<Arc<Prepared>> {
        lock(&self.prepared)
            .find(|prepared| prepared.serves(shapes, outputs).then(|| prepared.clone()))
    }

    /// Makes the model ready to compute the outputs at these positions from inputs of these shapes.
    pub fn prepare(&self, shapes: &[&[usize]], outputs: &[usize]) -> Result<Arc<Prepared>> {
        let mut caches = lock(&self.caches);
        if let Some(prepared) = self.recent(shapes, outputs) {
            return Ok(prepared);
        }
        let (graph, symbols, plan) = match caches
            .plans
            .find(|cached| cached.serving(shapes, outputs))
        {
            Some(found) => found,
            None => {
                let (graph, symbols) = self.find_graph(&mut caches, shapes)?;
                prepared::output_layouts(&graph, &symbols, outputs)?;
                let plan = self
                    .build_plan(&mut caches, schedule(&graph, &symbols, outputs, &self.machine)?)?;
                caches.plans.insert(CachedPlan {
                    graph: graph.clone(),
                    outputs: outputs.to_vec(),
                    plan: plan.clone(),
                });
                (graph, symbols, plan)
            }
        };
        let precision = self.machine.gpu.map_or(Precision::F32, |gpu| gpu.precision);
        let prepared = Arc::new(Prepared::new(graph, symbols, plan, outputs, precision)?);
        let evicted = lock(&self.prepared).insert(prepared.clone());
        // Outside the lock, since it may be the last owner of a plan's weights.
        drop(evicted);
        Ok(prepared)
    }

    /// The model's graph for inputs of these shapes.
    pub fn graph(&self, shapes: &[&[usize]]) -> Result<Arc<Graph>> {
        Ok(self.find_graph(&mut lock(&self.caches), shapes)?.0)
    }

    /// One stage of compiling for these shapes, as text. No weight is packed, and nothing runs.
    pub fn emit(&self, shapes: &[&[usize]], stage: Stage) -> Result<String> {
        if stage == Stage::Ptx && self.accelerator.is_none() {
            return Err(Error::invalid("only a model for a GPU has PTX: choose the device cuda"));
        }
        let (graph, symbols) = self.find_graph(&mut lock(&self.caches), shapes)?;
        let outputs: Vec<usize> = (0..graph.outputs().len()).collect();
        let schedule = schedule(&graph, &symbols, &outputs, &self.machine)?;
        Ok(emit::Listing {
            schedule: &schedule,
            symbols: &symbols,
            target: self.machine.target,
            architecture: self.accelerator.map(|accelerator| accelerator.architecture),
            stage,
        }
        .to_string())
    }

    fn find_graph(
        &self,
        caches: &mut Caches,
        shapes: &[&[usize]],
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
        let graph =
            Arc::new(import(&shapes.iter().map(|shape| shape.to_vec()).collect::<Vec<_>>())?);
        caches.graphs.insert(graph.clone());
        with_symbols(&graph)
    }

    fn build_plan(&self, caches: &mut Caches, schedule: Schedule) -> Result<Arc<Plan>> {
        let programs = caches.code.programs(
            &schedule.kernels,
            self.backend,
            self.accelerator,
            self.machine.threads,
        )?;
        let card = self.accelerator.and_then(|accelerator| accelerator.card);
        // SAFETY: these are the schedule's own kernels, and the scheduler sizes each buffer for its kernels' accesses.
        let plan = unsafe {
            Plan::new(schedule, programs, card, self.machine.threads, &mut caches.weights)
        }?;
        self.plans_built.fetch_add(1, Ordering::Relaxed);
        Ok(Arc::new(plan))
    }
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
