//! Launches on copies of what a kernel writes, so that it can be timed: to tune it, or to explain it.

use std::ptr;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use seamweld_device::cuda::Stream;
use seamweld_triton::Statement;

use super::GridKernel;
use crate::explain::report::{self, Explanation};
use crate::explain::{self, Probe};
use crate::rig::{sample, wait_for};
use crate::tune::{self, Winners, tuning_cache, typical};
use crate::{Buffer, Error, Interrupt, Result, RunError, Stage, TaskTime};

/// A copy starts as far past a multiple of this as its original, and so gets the same code.
const ALIGNMENT: u64 = 64;
/// What is tried on a GPU besides the author's choice: other warps, and then other stages.
const WARPS: [usize; 5] = [1, 2, 4, 8, 16];
const STAGES: [usize; 4] = [2, 3, 4, 6];

/// What a kernel that is tuned has.
pub(super) struct Tuner {
    winners: Winners,
    /// The kernel with each candidate's choices. The first has the author's.
    rivals: OnceLock<Vec<GridKernel>>,
}

struct Rehearsal<'a> {
    grid: [usize; 3],
    words: Vec<[u64; 2]>,
    /// Each copy with its parameter, and the address of its original.
    copies: Vec<(Buffer, usize, u64)>,
    interrupt: Option<Interrupt<'a>>,
}

impl<'a> Rehearsal<'a> {
    fn new(
        kernel: &GridKernel,
        grid: [usize; 3],
        words: &[[u64; 2]],
        interrupt: Option<Interrupt<'a>>,
    ) -> Result<Self> {
        let (mut words, mut copies) = (words.to_vec(), Vec::new());
        for (index, [address, bytes]) in
            words.iter_mut().enumerate().filter(|(index, _)| kernel.written[*index])
        {
            let mut copy = Buffer::zeros(kernel.card(), (*bytes + ALIGNMENT) as usize)?;
            let start = copy.as_mut_ptr().expose_provenance() as u64 + *address % ALIGNMENT;
            copies.push((copy, index, std::mem::replace(address, start)));
        }
        Ok(Self { grid, words, copies, interrupt })
    }

    /// The time of one launch. It starts from the caller's contents, since a kernel may read what it writes.
    ///
    /// # Safety
    /// The buffers that this was made for must be valid and finished.
    unsafe fn time(&self, kernel: &GridKernel) -> Result<Duration> {
        let current = kernel.card().map(|card| card.enter()).transpose().map_err(RunError::from)?;
        for (_, index, original) in &self.copies {
            let [copy, bytes] = self.words[*index];
            // SAFETY: the caller vouches for the original, and the copy has room for it.
            unsafe {
                match &current {
                    Some(current) => current
                        .copy(copy, *original, bytes as usize, Stream::DEFAULT)
                        .map_err(RunError::from)?,
                    None => ptr::copy_nonoverlapping(
                        *original as *const u8,
                        copy as *mut u8,
                        bytes as usize,
                    ),
                }
            }
        }
        wait_for(kernel.card())?;
        // SAFETY: as the caller promises, and the work ends before this returns.
        let launch = |stream| unsafe {
            kernel.launch_untuned(self.grid, &self.words, stream, self.interrupt)
        };
        let Some(current) = current else {
            let start = Instant::now();
            return launch(Stream::DEFAULT).map(|()| start.elapsed());
        };
        let mut outcome = Ok(());
        let time = current.timed_stream().and_then(|timed| {
            current.time(&timed, |stream| {
                outcome = launch(stream);
                Ok(())
            })?;
            current.elapsed(&timed)
        });
        outcome.and(Ok(time.map_err(RunError::from)?))
    }

    /// # Safety
    /// As for [`Self::time`].
    unsafe fn times(&self, kernel: &GridKernel, budget: Duration) -> Result<Vec<Duration>> {
        // SAFETY: as the caller promises.
        let time = || unsafe { self.time(kernel) };
        // The first launch compiles, and on a GPU the second compiles a leaner kernel.
        time().and_then(|_| time())?;
        sample(budget, time)
    }
}

impl GridKernel {
    /// The same, but on a GPU it times other warps and stages for each class of sizes that it meets.
    pub fn with_tuning(self) -> Self {
        let device = (
            self.probe().name(),
            self.target(),
            format!("{:?}", self.machine),
            self.program.to_string(),
        );
        let tuner =
            Tuner { winners: Winners::new(device, tuning_cache()), rivals: OnceLock::new() };
        Self { tuner: self.accelerator.map(|_| Box::new(tuner)), ..self }
    }

    fn probe(&self) -> Probe {
        Probe { backend: self.backend, accelerator: self.accelerator, threads: self.threads }
    }

    fn rivals(&self) -> Vec<Self> {
        let rival = |change: &dyn Fn(&mut Option<usize>, &mut Option<usize>)| {
            let mut choices = self.choices;
            change(&mut choices.warps, &mut choices.stages);
            Self::new(self.program.clone(), self.backend, self.accelerator, self.threads, choices)
        };
        let warps = WARPS.map(|count| rival(&|warps, _| *warps = Some(count)));
        let stages = STAGES.into_iter().filter(|_| self.choices.stages != Some(1));
        let stages = stages.map(|count| rival(&|_, stages| *stages = Some(count)));
        [rival(&|_, _| {})].into_iter().chain(warps).chain(stages).collect()
    }

    /// The kernel that is fastest for launches like this one.
    ///
    /// # Safety
    /// As for [`Self::launch_at`].
    pub(super) unsafe fn tuned(
        &self,
        grid: [usize; 3],
        words: &[[u64; 2]],
        stream: Stream,
        interrupt: Option<Interrupt>,
    ) -> Result<&Self> {
        let Some(Tuner { winners, rivals }) = self.tuner.as_deref() else { return Ok(self) };
        let sized = words
            .iter()
            .zip(&self.program.parameters)
            .filter(|(_, own)| own.shape.is_some() || own.dtype.is_integer());
        let sizes = sized.map(|([_, word], _)| *word).chain(grid.map(|length| length as u64));
        let key = winners.key(Vec::from_iter(sizes.map(u64::checked_ilog2)));
        let rivals = rivals.get_or_init(|| self.rivals());
        let choice = match winners.get(key) {
            Some(choice) => choice,
            // SAFETY: as the caller promises.
            None => match unsafe { self.compete(rivals, grid, words, stream, interrupt) } {
                Ok(choice) => {
                    winners.insert(key, choice);
                    choice
                }
                Err(error @ Error::Run(RunError::Cancelled)) => return Err(error),
                // The launch itself meets whatever is wrong with it.
                Err(_) => 0,
            },
        };
        Ok(rivals.get(choice).filter(|_| choice > 0).unwrap_or(self))
    }

    /// # Safety
    /// As for [`Self::launch_at`].
    unsafe fn compete(
        &self,
        rivals: &[Self],
        grid: [usize; 3],
        words: &[[u64; 2]],
        stream: Stream,
        interrupt: Option<Interrupt>,
    ) -> Result<usize> {
        let variant = self.bind(grid, words)?.variant;
        self.settle(stream)?;
        let rehearsal = Rehearsal::new(self, grid, words, interrupt)?;
        let time = |kernel| {
            // SAFETY: as the caller promises, and its stream is done.
            unsafe { rehearsal.times(kernel, tune::BUDGET / 4) }
                .map(|times| typical(times.into_iter()))
        };
        let lowered = |rival: &Self| {
            seamweld_triton::lower(&self.program, rival.machine, &variant).map(|own| own.kernel)
        };
        let (mut seen, mut best) = (vec![lowered(self)?], (0, tune::WINNING_SHARE * time(self)?));
        for (number, rival) in rivals.iter().enumerate() {
            let Some(kernel) = lowered(rival).ok().filter(|kernel| !seen.contains(kernel)) else {
                continue;
            };
            seen.push(kernel);
            match time(rival) {
                Ok(time) if time < best.1 => best = (number, time),
                Err(error @ Error::Run(RunError::Cancelled)) => return Err(error),
                _ => {}
            }
        }
        Ok(best.0)
    }

    /// Waits for the work that fills a launch's buffers.
    fn settle(&self, stream: Stream) -> Result<(), RunError> {
        let Some(card) = self.card() else { return Ok(()) };
        let current = card.enter()?;
        Ok(current.require_live(stream).and_then(|()| current.wait_for(stream))?)
    }

    /// Times a launch on copies of the buffers that it writes, and explains it. The caller's stay as they are.
    ///
    /// # Safety
    /// As for [`Self::launch_at`].
    pub unsafe fn explain_at(
        &self,
        grid: [usize; 3],
        words: &[[u64; 2]],
        stream: Stream,
        interrupt: Option<Interrupt>,
    ) -> Result<Explanation> {
        self.check_count(words.len())?;
        self.settle(stream)?;
        // SAFETY: as the caller promises, and its stream is done.
        let (kernel, mut times) = unsafe {
            let kernel = self.tuned(grid, words, stream, interrupt)?;
            (kernel, Rehearsal::new(self, grid, words, interrupt)?.times(kernel, explain::BUDGET)?)
        };
        times.sort();
        let (time, mut explanation) = (times[times.len() / 2], self.probe().heading());
        let mut launch = kernel.describe(grid, words, &mut explanation)?;
        let (limits, method) = self.probe().limits(&[], launch.bytes, interrupt)?;
        launch.seconds = time.as_secs_f64();
        // A kernel that is much faster than that has left most of its buffers alone.
        launch.memory_share = limits
            .streaming_time(launch.bytes, launch.bytes)
            .map(|least| least / launch.seconds)
            .filter(|share| *share < 1.5);
        launch.tuned = (!ptr::eq(kernel, self)).then(|| "other warps or stages".into());
        let own = format!(
            "The time is the median of {} launches, each on fresh copies of the buffers that the kernel writes. Its share assumes \
             that it reads or writes each buffer once and whole, and is left out if the time shows that it does not. Its operations are not counted.",
            times.len()
        );
        let (summary, times) = (launch.summary.clone(), [Duration::ZERO, Duration::ZERO, time]);
        Ok(Explanation {
            seconds: launch.seconds,
            limits,
            method: [own].into_iter().chain(method).collect(),
            stages: vec![report::Stage { runs: 1, ..<_>::default() }],
            tasks: vec![TaskTime { summary, launch: 0, tiles: 0..launch.tiles, worker: 0, times }],
            launches: vec![launch],
            kernels: vec![report::Kernel {
                ir: kernel.emit(Stage::Kernel)?,
                assembly: kernel.emit(Stage::Asm)?,
            }],
            ..explanation
        })
    }

    /// The one launch, whose inputs and buffers it adds to `explanation`.
    fn describe(
        &self,
        grid: [usize; 3],
        words: &[[u64; 2]],
        explanation: &mut Explanation,
    ) -> Result<report::Launch> {
        let bound = self.bind(grid, words)?;
        let lowered = &self.compiled(&bound.variant)?.lowered;
        let mut launch = report::Launch {
            kind: "kernel",
            name: self.program.name.clone(),
            summary: format!("grid {grid:?}, {}", lowered.summary),
            tiles: bound.instances,
            threads: lowered
                .kernel
                .block
                .as_ref()
                .map_or(self.threads_for(&bound), |block| block.threads),
            scratch_bytes: lowered.scratch_bytes,
            ..<_>::default()
        };
        let buffers = self.program.parameters.iter().zip(words).enumerate();
        for (index, (parameter, &[_, bytes])) in buffers.filter(|(_, (own, _))| own.shape.is_some())
        {
            let is_written = self.written[index];
            let is_read = self.program.has(|own| matches!(own, Statement::Load { access, .. } | Statement::Atomic { access, .. } if access.buffer == index));
            let (name, tensor) = (
                parameter.name.clone(),
                format!("{}[{}]", parameter.dtype, bytes as usize / parameter.dtype.bytes()),
            );
            let (home, list) = if is_written {
                ("output", &mut launch.writes)
            } else {
                ("input", &mut launch.reads)
            };
            list.push(explanation.buffers.len());
            launch.bytes += (bytes * (u64::from(is_read) + u64::from(is_written))) as f64;
            explanation.inputs.push(format!("{name}: {tensor}"));
            explanation.buffers.push(report::Buffer {
                name,
                tensor,
                home,
                bytes: bytes as usize,
                ..<_>::default()
            });
        }
        Ok(launch)
    }
}
