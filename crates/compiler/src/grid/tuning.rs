//! Times a kernel with other warps and stages than its author's, and remembers the fastest.

use std::sync::OnceLock;

use seamweld_device::cuda::Stream;

use super::GridKernel;
use super::rehearsal::Rehearsal;
use crate::hardware::Hardware;
use crate::tune::{self, Winners, tuning_cache, typical};
use crate::{Error, Interrupt, Result, RunError};

/// What is tried on a GPU besides the author's choice: other warps, and then other stages.
const WARPS: [usize; 5] = [1, 2, 4, 8, 16];
const STAGES: [usize; 4] = [2, 3, 4, 6];

/// What a kernel that is tuned has.
pub(super) struct Tuner {
    winners: Winners,
    /// The kernel with each candidate's choices. The first has the author's.
    rivals: OnceLock<Vec<GridKernel>>,
}

impl GridKernel {
    /// The same, but on a GPU it times other warps and stages for each class of sizes that it meets.
    pub fn with_timing(self) -> Self {
        let device = (
            self.hardware.name(),
            self.target(),
            format!("{:?}", self.machine),
            self.program.to_string(),
        );
        let tuner =
            Tuner { winners: Winners::new(device, tuning_cache()), rivals: OnceLock::new() };
        Self { tuner: self.hardware.accelerator.map(|_| Box::new(tuner)), ..self }
    }

    fn rivals(&self) -> Vec<Self> {
        let rival = |change: &dyn Fn(&mut Option<usize>, &mut Option<usize>)| {
            let mut choices = self.choices;
            change(&mut choices.warps, &mut choices.stages);
            let Hardware { backend, accelerator, threads } = self.hardware;
            Self::new(self.program.clone(), backend, accelerator, threads, choices)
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
}
