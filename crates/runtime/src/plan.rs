//! A schedule that is ready to run, for any shapes that pass its guards.

use std::collections::HashMap;
use std::sync::Arc;

use seamweld_device::Block;
use seamweld_device::cuda::{Card, Function, Memory};
use seamweld_graph::Size;
use seamweld_kernel::Program;
use seamweld_schedule::{Home, Schedule};

use crate::card::CardCode;
use crate::launch::{Dispatch, Observer};
use crate::slab::Resident;
use crate::weave::Footprints;
use crate::weights::Setup;
use crate::{Bundle, Error, Weaving, WeightCache};

/// A kernel in a form that can run.
#[derive(Clone)]
pub enum Code {
    /// On the processor.
    Host(Arc<dyn Program>),
    /// On a GPU.
    Card(Arc<CardCode>),
}

impl Code {
    /// Whether something else holds this code too.
    pub fn is_shared(&self) -> bool {
        match self {
            Self::Host(program) => Arc::strong_count(program) > 1,
            Self::Card(code) => Arc::strong_count(code) > 1,
        }
    }

    pub(crate) fn on_host(&self) -> &dyn Program {
        let Self::Host(program) = self else { unreachable!("the host launches only its own code") };
        &**program
    }

    pub(crate) fn on_card(&self) -> &Arc<CardCode> {
        let Self::Card(code) = self else { unreachable!("a card launches only its own code") };
        code
    }
}

/// For each buffer, where calls find it if setup has put it somewhere.
enum Weights {
    Host(Vec<Option<Resident<Block>>>),
    Card(&'static Card, Vec<Option<Resident<Memory>>>),
}

/// A schedule with its code and its packed weights.
pub struct Plan {
    schedule: Schedule,
    pub(crate) code: Vec<Code>,
    pub(crate) threads: usize,
    pub(crate) weaving: Weaving,
    /// The super kernels of a GPU, with their code if it is a real one.
    pub(crate) bundles: Vec<(Bundle, Option<Arc<Function>>)>,
    pub(crate) footprints: Footprints,
    weights: Weights,
    /// For each buffer, the last launch that uses it.
    pub(crate) last_uses: Vec<usize>,
    /// The distinct sizes that depend on symbols. A model's layers repeat the same few.
    symbolic_sizes: Vec<Size>,
    /// For each symbolic size that binding meets, in order, which of those it is.
    occurrences: Vec<u32>,
}

impl Plan {
    /// Runs the schedule's setup, apart from what `cache` already holds. Calls run on `card` if there is one.
    ///
    /// # Safety
    /// `code` must be the schedule's kernels, each for where it runs, and those must stay within the sizes that it gives their buffers.
    pub unsafe fn new(
        schedule: Schedule,
        code: Vec<Code>,
        card: Option<&'static Card>,
        threads: usize,
        cache: &mut WeightCache,
    ) -> Result<Self, Error> {
        let setup = Setup { schedule: &schedule, code: &code, threads };
        // SAFETY: as the caller promises.
        let weights = unsafe {
            match card {
                None => Weights::Host(setup.run(cache, |_| true, None)?),
                Some(card) => Weights::Card(card, setup.upload(card, &mut cache.on_card)?),
            }
        };
        let mut last_uses = vec![0; schedule.buffers.len()];
        for (index, launch) in schedule.launches.iter().enumerate() {
            launch.buffers.iter().for_each(|&buffer| last_uses[buffer] = index);
        }

        let (mut symbolic_sizes, mut occurrences, mut numbers) =
            (Vec::new(), Vec::new(), HashMap::new());
        evaluate_all(&schedule, threads, |size| {
            occurrences.push(*numbers.entry(size.clone()).or_insert_with(|| {
                symbolic_sizes.push(size.clone());
                symbolic_sizes.len() as u32 - 1
            }));
            0
        });
        let (weaving, footprints) = <_>::default();
        Ok(Self {
            schedule,
            code,
            threads,
            weaving,
            bundles: Vec::new(),
            footprints,
            weights,
            last_uses,
            symbolic_sizes,
            occurrences,
        })
    }

    /// The same plan with other super kernels than the default.
    pub fn with_weaving(self, weaving: Weaving) -> Self {
        Self { weaving, ..self }
    }

    /// The same plan with these super kernels for its GPU.
    ///
    /// # Safety
    /// On a card, each must have the code that was made of its kernels.
    pub unsafe fn with_bundles(self, bundles: Vec<(Bundle, Option<Arc<Function>>)>) -> Self {
        Self { bundles, ..self }
    }

    pub(crate) fn is_for_gpu(&self) -> bool {
        let first = self.schedule.launches.first();
        first.is_some_and(|launch| self.schedule.kernels[launch.kernel].block.is_some())
    }

    /// What this plan runs.
    pub fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    /// The card that calls run on, if they do.
    pub fn card(&self) -> Option<&'static Card> {
        if let Weights::Card(card, _) = self.weights { Some(card) } else { None }
    }

    /// Runs the whole setup again for `observer` to see, and discards what it makes.
    pub fn replay_setup(&self, observer: Observer) -> Result<(), Error> {
        let setup = Setup { schedule: &self.schedule, code: &self.code, threads: self.threads };
        // SAFETY: promised to `new`.
        unsafe { setup.run(&mut WeightCache::default(), |_| true, Some(observer)) }.map(drop)
    }

    /// The size of each buffer, and the sizes of each launch.
    pub(crate) fn evaluate(&self, symbols: &[i64]) -> (Vec<i64>, Vec<Dispatch>) {
        let values: Vec<i64> =
            self.symbolic_sizes.iter().map(|size| size.evaluate(symbols)).collect();
        let mut occurrences = self.occurrences.iter();
        evaluate_all(&self.schedule, self.threads, |_| {
            values
                [*occurrences.next().expect("sizes are met in the same order every time") as usize]
        })
    }

    /// The address of a buffer that is the same in every call.
    pub(crate) fn fixed_address(&self, buffer: usize) -> Option<usize> {
        let residents = match &self.weights {
            Weights::Card(_, uploaded) => {
                return Some(uploaded[buffer].as_ref()?.address() as usize);
            }
            Weights::Host(residents) => residents,
        };
        let contents = match (&residents[buffer], &self.schedule.buffers[buffer].home) {
            (Some(resident), _) => resident.contents(0),
            (None, Home::Constant(constant)) => constant.bytes(),
            _ => return None,
        };
        Some(contents.as_ptr().expose_provenance())
    }
}

fn evaluate_all(
    schedule: &Schedule,
    threads: usize,
    mut symbolic: impl FnMut(&Size) -> i64,
) -> (Vec<i64>, Vec<Dispatch>) {
    let mut evaluate = |size: &Size| size.as_constant().unwrap_or_else(|| symbolic(size));
    let buffers = schedule.buffers.iter().map(|buffer| evaluate(&buffer.bytes)).collect();
    (
        buffers,
        schedule
            .launches
            .iter()
            .map(|launch| Dispatch::new(launch, threads, &mut evaluate))
            .collect(),
    )
}
