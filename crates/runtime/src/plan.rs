//! A schedule that is ready to run, for any shapes that pass its guards.

use std::collections::HashMap;
use std::sync::Arc;

use seamweld_graph::Size;
use seamweld_kernel::Program;
use seamweld_schedule::{Home, Schedule};

use crate::launch::{Dispatch, Observer};
use crate::weights::{Resident, Setup};
use crate::{Error, WeightCache};

/// A schedule with its code and its packed weights.
pub struct Plan {
    schedule: Schedule,
    pub(crate) programs: Vec<Arc<dyn Program>>,
    pub(crate) threads: usize,
    residents: Vec<Option<Resident>>,
    /// For each buffer, the last launch that uses it.
    pub(crate) last_uses: Vec<usize>,
    /// The distinct sizes that depend on symbols. A model's layers repeat the same few.
    symbolic_sizes: Vec<Size>,
    /// For each symbolic size that binding meets, in order, which of those it is.
    occurrences: Vec<u32>,
}

impl Plan {
    /// Runs the schedule's setup, apart from what `cache` already holds.
    ///
    /// # Safety
    /// `programs` must be the schedule's kernels, and those must stay within the sizes that it gives their buffers.
    pub unsafe fn new(
        schedule: Schedule,
        programs: Vec<Arc<dyn Program>>,
        threads: usize,
        cache: &mut WeightCache,
    ) -> Result<Self, Error> {
        // SAFETY: as the caller promises.
        let residents = unsafe {
            Setup { schedule: &schedule, programs: &programs, threads }.run(cache, None)?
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
        Ok(Self { schedule, programs, threads, residents, last_uses, symbolic_sizes, occurrences })
    }

    /// What this plan runs.
    pub fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    /// Runs the whole setup again for `observer` to see, and discards what it makes.
    pub fn replay_setup(&self, observer: Observer) -> Result<(), Error> {
        let setup =
            Setup { schedule: &self.schedule, programs: &self.programs, threads: self.threads };
        // SAFETY: promised to `new`.
        unsafe { setup.run(&mut WeightCache::default(), Some(observer)) }.map(drop)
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
    pub(crate) fn fixed_address(&self, buffer: usize) -> Option<*const u8> {
        match (&self.residents[buffer], &self.schedule.buffers[buffer].home) {
            (Some(resident), _) => Some(resident.start()),
            (None, Home::Constant(constant)) => Some(constant.bytes().as_ptr()),
            _ => None,
        }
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
