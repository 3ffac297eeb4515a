//! Builds plans for one model. They share their code and their packed weights.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use seamweld_graph::Graph;
use seamweld_runtime::{Plan, Weaving, WeightCache};
use seamweld_schedule::{Machine, Schedule, schedule};

use crate::backend::CodeCache;
use crate::{Accelerator, Backend, Result, lock, prepared};

pub(crate) struct Workshop {
    pub machine: Machine,
    pub accelerator: Option<Accelerator>,
    pub weaving: Weaving,
    pub plans_built: AtomicUsize,
    calls: AtomicU64,
    backend: Backend,
    shared: Mutex<(CodeCache, WeightCache)>,
}

impl Workshop {
    pub fn new(
        machine: Machine,
        backend: Backend,
        accelerator: Option<Accelerator>,
        weaving: Weaving,
    ) -> Self {
        Self {
            machine,
            accelerator,
            weaving,
            plans_built: 0.into(),
            calls: 0.into(),
            backend,
            shared: <_>::default(),
        }
    }

    /// A number that no earlier call has had.
    pub fn next_call(&self) -> u64 {
        self.calls.fetch_add(1, Ordering::Relaxed)
    }

    /// A plan for the outputs at these positions of a graph without stages, for sizes like `symbols`.
    pub fn plan(&self, graph: &Graph, symbols: &[i64], outputs: &[usize]) -> Result<Arc<Plan>> {
        prepared::output_layouts(graph, symbols, outputs)?;
        self.build(schedule(graph, symbols, outputs, &self.machine)?)
    }

    pub fn build(&self, schedule: Schedule) -> Result<Arc<Plan>> {
        let threads = self.machine.threads;
        let (code, weights) = &mut *lock(&self.shared);
        let programs = code.programs(&schedule.kernels, self.backend, self.accelerator, threads)?;
        let bundles = match self.accelerator {
            Some(accelerator) => code.super_kernels(
                self.weaving.bundles(&schedule, accelerator.gpu)?,
                &schedule.kernels,
                accelerator,
            )?,
            None => Vec::new(),
        };
        let card = self.accelerator.and_then(|accelerator| accelerator.card);
        // SAFETY: these are the schedule's own kernels, and the scheduler sizes each buffer for its kernels' accesses.
        let plan =
            unsafe { Plan::new(schedule, programs, card, threads, weights)?.with_bundles(bundles) };
        self.plans_built.fetch_add(1, Ordering::Relaxed);
        Ok(Arc::new(plan.with_weaving(self.weaving.clone())))
    }
}
