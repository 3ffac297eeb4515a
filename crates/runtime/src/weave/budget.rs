//! Cuts runs of launches into the super kernels of a GPU, whose kernels must agree on threads and registers.

use std::ops::Range;

use seamweld_kernel::block::{BlockOp, REGISTERS};
use seamweld_kernel::tasks::{RESERVED_BYTES, ROOM_BYTES};
use seamweld_schedule::{Gpu, Launch, Schedule};

use super::{SuperKernel, Weaving};
use crate::Error;

/// Launches that a GPU runs as one.
#[derive(Clone)]
pub struct Bundle {
    /// Their places in the schedule.
    pub launches: Range<usize>,
    /// Their distinct kernels.
    pub kernels: Vec<usize>,
    /// The threads of each block.
    pub threads: usize,
}

/// The most that any of some kernels needs.
#[derive(Clone, Copy, Default)]
struct Budget {
    threads: usize,
    registers: usize,
}

impl Budget {
    /// Enough to keep a multiprocessor's memory busy, and few enough to leave each thread 128 registers.
    const THREADS: usize = 512;

    fn of(launch: &Launch, schedule: &Schedule, gpu: Gpu) -> Result<Self, &'static str> {
        let kernel = &schedule.kernels[launch.kernel];
        let scratch = launch.scratch_bytes.as_constant().unwrap_or(i64::MAX) as usize;
        if scratch > gpu.shared_bytes - RESERVED_BYTES {
            return Err("needs all of the shared memory");
        }
        if 8 * (2 + launch.buffers.len() + launch.arguments.len()) > ROOM_BYTES {
            return Err("has too many buffers");
        }
        let threads = kernel.block.as_ref().expect("a GPU runs blocks").threads;
        Ok(Self {
            threads,
            registers: kernel
                .least_registers()
                .max(REGISTERS / Self::THREADS)
                .min(REGISTERS / threads),
        })
    }

    fn with(self, other: Self) -> Option<Self> {
        let (threads, registers) =
            (self.threads.max(other.threads), self.registers.max(other.registers));
        (threads * registers <= REGISTERS).then_some(Self { threads, registers })
    }

    fn block_threads(self) -> usize {
        (REGISTERS / self.registers / 128 * 128).min(Self::THREADS).max(self.threads)
    }
}

impl Weaving {
    /// The super kernels of a schedule for `gpu`.
    pub fn bundles(&self, schedule: &Schedule, gpu: Gpu) -> Result<Vec<Bundle>, Error> {
        let launches = &schedule.launches;
        let runs = match self.mode {
            SuperKernel::Off => Vec::new(),
            _ if !self.scopes.is_empty() => self.runs_of_scopes(launches),
            SuperKernel::Auto if !pays(schedule, gpu) => Vec::new(),
            _ => vec![Range { start: 0, end: launches.len() }],
        };
        let mut bundles = Vec::new();
        for run in runs {
            let mut open: Option<(usize, Budget)> = None;
            for index in run.clone() {
                let own = Budget::of(&launches[index], schedule, gpu);
                let joined = open
                    .zip(own.ok())
                    .and_then(|((start, budget), own)| Some((start, budget.with(own)?)));
                if joined.is_none() {
                    let reason = own
                        .err()
                        .unwrap_or("needs more threads or registers than those before it leave");
                    let cuts = [open.map(|_| index), own.is_err().then_some(index + 1)];
                    cuts.into_iter()
                        .flatten()
                        .try_for_each(|cut| self.refuse_split(launches, cut, index, reason))?;
                    bundles.extend(
                        open.map(|(start, budget)| Bundle::new(schedule, start..index, budget)),
                    );
                }
                open = joined.or(own.ok().map(|own| (index, own)));
            }
            bundles
                .extend(open.map(|(start, budget)| Bundle::new(schedule, start..run.end, budget)));
        }
        Ok(bundles)
    }

    /// An error if a strict scope has launches both before `cut` and from it on.
    fn refuse_split(
        &self,
        launches: &[Launch],
        cut: usize,
        cause: usize,
        reason: &str,
    ) -> Result<(), Error> {
        let (before, after) = launches.split_at(cut);
        let mut strict = self.scopes.iter().filter(|scope| scope.is_strict);
        let split = strict.find(|scope| {
            [before, after].iter().all(|side| side.iter().any(|own| scope.holds(&own.origin)))
        });
        split.map_or(Ok(()), |scope| {
            Err(Error::SplitScope {
                name: scope.name.clone(),
                reason: format!("{} {reason}", launches[cause].summary),
            })
        })
    }
}

impl Bundle {
    fn new(schedule: &Schedule, launches: Range<usize>, budget: Budget) -> Self {
        let mut kernels =
            Vec::from_iter(schedule.launches[launches.clone()].iter().map(|launch| launch.kernel));
        kernels.sort_unstable();
        kernels.dedup();
        Self { launches, kernels, threads: budget.block_threads() }
    }
}

/// Measured on an H100: a task starts about 0.2 µs sooner than a launch that cannot overlap the last, and later than
/// one that can. Dots lose more than that by sharing their registers, and the code takes seconds to compile.
fn pays(schedule: &Schedule, gpu: Gpu) -> bool {
    let has_dots =
        schedule.kernels.iter().any(|kernel| kernel.has(|op| matches!(op, BlockOp::Dot(_))));
    !gpu.overlaps_launches && !has_dots && schedule.launches.len() >= 64
}
