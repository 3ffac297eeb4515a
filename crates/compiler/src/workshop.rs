//! Builds plans for one model. They share their code and their packed weights.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use seamweld_graph::{Graph, Recurrence};
use seamweld_runtime::{Plan, Weaving, WeightCache};
use seamweld_schedule::{Machine, Schedule, schedule, schedule_loop};

use crate::code::CodeCache;
use crate::hardware::Hardware;
use crate::tune::{Contest, Winners};
use crate::{Interrupt, Precision, Result, lock, prepared};

pub(crate) struct Workshop {
    pub machine: Machine,
    pub hardware: Hardware,
    pub weaving: Weaving,
    /// Only if plans are tuned.
    pub winners: Option<Winners>,
    pub plans_built: AtomicUsize,
    calls: AtomicU64,

    shared: Mutex<(CodeCache, WeightCache)>,
}

impl Workshop {
    pub fn new(hardware: Hardware, precision: Precision, weaving: Weaving) -> Self {
        Self {
            machine: hardware.machine(precision),
            hardware,
            weaving,
            winners: None,
            plans_built: 0.into(),
            calls: 0.into(),
            shared: <_>::default(),
        }
    }

    /// A number that no earlier call has had.
    pub fn next_call(&self) -> u64 {
        self.calls.fetch_add(1, Ordering::Relaxed)
    }

    /// A plan for the outputs at these positions of a graph without stages, for sizes like `symbols`.
    pub fn plan(
        &self,
        graph: &Arc<Graph>,
        symbols: &[i64],
        outputs: &[usize],
        interrupt: Option<Interrupt>,
    ) -> Result<Arc<Plan>> {
        prepared::output_layouts(graph, symbols, outputs)?;
        self.build(match &self.winners {
            Some(winners) => {
                Contest { workshop: self, winners, graph, symbols, outputs, interrupt }.settle()?
            }
            None => schedule(graph, symbols, outputs, &self.machine)?,
        })
    }

    /// The same for all the outputs of a loop's body. The plan may make all the trips.
    pub fn plan_loop(
        &self,
        graph: &Arc<Graph>,
        symbols: &[i64],
        recurrence: &Recurrence,
        interrupt: Option<Interrupt>,
    ) -> Result<Arc<Plan>> {
        let outputs = Vec::from_iter(0..graph.outputs().len());
        prepared::output_layouts(graph, symbols, &outputs)?;
        let schedule = schedule_loop(graph, symbols, recurrence, &self.machine)?;
        if schedule.trips.is_none() && self.winners.is_some() {
            return self.plan(graph, symbols, &outputs, interrupt);
        }
        self.build(schedule)
    }

    pub fn build(&self, schedule: Schedule) -> Result<Arc<Plan>> {
        let plan = self.build_with(schedule, self.weaving.clone())?;
        self.plans_built.fetch_add(1, Ordering::Relaxed);
        Ok(plan)
    }

    pub fn build_with(&self, schedule: Schedule, weaving: Weaving) -> Result<Arc<Plan>> {
        let Hardware { accelerator, threads, .. } = self.hardware;
        let (code, weights) = &mut *lock(&self.shared);
        let programs = code.programs(&schedule.kernels, self.hardware)?;
        let bundles = match accelerator {
            Some(accelerator) => code.super_kernels(
                weaving.bundles(&schedule, accelerator.gpu)?,
                &schedule.kernels,
                accelerator,
            )?,
            None => Vec::new(),
        };
        let card = self.hardware.card();
        // SAFETY: these are the schedule's own kernels, and the scheduler sizes each buffer for its kernels' accesses.
        let plan =
            unsafe { Plan::new(schedule, programs, card, threads, weights)?.with_bundles(bundles) };
        Ok(Arc::new(plan.with_weaving(weaving)))
    }
}
