//! Runs Tests on the hardware.

mod buffer;
mod cpu;
mod crew;
mod data;
mod gpu;
mod kernel;
mod nic;
mod setup;
mod test;

use std::time::Duration;

pub use buffer::Buffer;
pub use test::Test;

use crate::ranks::Ranks;
use crate::{
    Console, Iterations, LaunchCost, Launches, Machine, Outcome, Result, Runner, Settings,
    Transfer, Validation, Variables,
};

/// This machine, and those of the other ranks.
pub struct Bench {
    ranks: Ranks,
    machines: Vec<Machine>,
    kernels: gpu::Kernels,
}

impl Bench {
    /// This process alone, whatever its environment says.
    pub fn new() -> Result<Self> {
        Self::join(&Variables::default(), &mut Vec::new())
    }

    /// Meets the other ranks, if the variables tell of any.
    pub fn join(variables: &Variables, console: &mut dyn Console) -> Result<Self> {
        let mut ranks = Ranks::join(variables, console)?;
        let machines = ranks.share(Machine::detect(variables))?;
        Ok(Self { ranks, machines, kernels: gpu::Kernels::default() })
    }

    /// Whether this rank is one that prints.
    pub fn speaks(&self) -> bool {
        self.ranks.speaks
    }

    /// Checks, allocates and fills a Test, for a caller that runs the passes itself.
    pub fn prepare<'a>(
        &'a mut self,
        settings: &'a Settings,
        transfers: &'a [Transfer],
    ) -> Result<Test<'a>> {
        Test::new(self, settings, transfers)
    }
}

impl Runner for Bench {
    fn machines(&self) -> &[Machine] {
        &self.machines
    }

    fn rank(&self) -> usize {
        self.ranks.rank
    }

    fn run(
        &mut self,
        settings: &Settings,
        transfers: &[Transfer],
        console: &mut dyn Console,
    ) -> Result<Outcome> {
        let mut test = self.prepare(settings, transfers)?;
        test.warnings.iter().for_each(|warning| console.line(&format!("[WARN] {warning}")));
        if settings.is_interactive || settings.is_verbose {
            test.list_buffers(console);
        }
        let mut pause = |next: &str| {
            if settings.is_interactive {
                console.line(&format!("Hit <Enter> to {next}"));
                console.pause();
            }
        };
        pause("start");
        let pass = |test: &mut Test| match settings.validation {
            Validation::Always => test.checked_pass(),
            _ => test.pass(),
        };
        while test.passes() < settings.warmups || test.elapsed() < settings.warmup_time {
            pass(&mut test)?;
        }
        test.forget_passes();
        while match settings.iterations {
            Iterations::Count(count) => test.passes() < count,
            Iterations::For(time) => test.elapsed() < time.max(Duration::from_nanos(1)),
            Iterations::Endless => true,
        } {
            pass(&mut test)?;
            if settings.iterations == Iterations::Endless {
                test.forget_passes();
            }
        }
        let outcome = test.outcome();
        pause("validate");
        if settings.validation == Validation::AtTheEnd {
            // Clearing between the timed passes would change what the caches hold. So it gets a pass of its own.
            test.validate()?;
            test.checked_pass()?;
        }
        Ok(outcome)
    }

    fn launch_cost(&mut self, launches: Launches) -> Result<LaunchCost> {
        let is_ours = launches.gpu.rank == self.ranks.rank;
        let cost = if is_ours { gpu::launch_cost(launches) } else { Ok([0.0; 2]) };
        let [by_events, by_host] = self.ranks.share(cost)?[launches.gpu.rank];
        Ok(LaunchCost { by_events, by_host })
    }

    fn agree(&mut self, value: u64) -> Result<u64> {
        Ok(self.ranks.share(Ok(value))?[0])
    }

    fn finish(&mut self, outcome: Result<()>) -> Result<()> {
        self.ranks.share(outcome).map(drop)
    }
}
