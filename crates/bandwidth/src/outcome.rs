//! What running a Test gives, and the two interfaces that part the hardware and the terminal from the rest.

use crate::{Executor, Machine, Result, Settings, Transfer};

/// Whatever can time Transfers. With several ranks, all make the same calls and get the same results.
pub trait Runner {
    /// What each rank has.
    fn machines(&self) -> &[Machine];

    /// The number of this rank. Only rank 0 writes files.
    fn rank(&self) -> usize {
        0
    }

    /// Runs `transfers` together.
    fn run(
        &mut self,
        settings: &Settings,
        transfers: &[Transfer],
        console: &mut dyn Console,
    ) -> Result<Outcome>;

    /// Times launches of a kernel that does nothing.
    fn launch_cost(&mut self, launches: Launches) -> Result<LaunchCost>;

    /// Rank 0's `value`, for a decision that depends on a clock.
    fn agree(&mut self, value: u64) -> Result<u64> {
        Ok(value)
    }

    /// Ends a command, which fails on every rank if it has on one.
    fn finish(&mut self, outcome: Result<()>) -> Result<()> {
        outcome
    }
}

/// Where text goes.
pub trait Console {
    /// Shows a line of results.
    fn line(&mut self, text: &str);

    /// Tells how many Tests are done, and of how many if that is known. It is never called during one.
    fn progress(&mut self, _done: usize, _total: Option<usize>) {}

    /// Waits for the user.
    fn pause(&mut self) {}
}

impl Console for Vec<String> {
    fn line(&mut self, text: &str) {
        self.extend(text.split('\n').map(String::from));
    }
}

/// The times of one Test, in milliseconds for one repeat.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outcome {
    /// The mean time from the start signal until the last executor was done, by the host's clock.
    pub milliseconds: f64,
    /// In the order of printing.
    pub executors: Vec<ExecutorTime>,
    /// In the order of the Transfers.
    pub transfers: Vec<TransferTime>,
}

/// The time of all that one executor did.
#[derive(Clone, Debug, PartialEq)]
pub struct ExecutorTime {
    /// A nearest NIC is given as the NIC that it was.
    pub executor: Executor,
    /// The numbers of its Transfers.
    pub transfers: Vec<usize>,
    /// Their bytes.
    pub bytes: usize,
    /// The mean.
    pub milliseconds: f64,
}

/// The times of one Transfer.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TransferTime {
    /// Counted once, however many sources and destinations there are.
    pub bytes: usize,
    /// The time of each pass.
    pub passes: Vec<f64>,
    /// For a NIC, what the transfer library said that it used.
    pub transport: Option<String>,
}

/// Batches of launches of an empty kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Launches {
    pub gpu: Executor,
    pub blocks: usize,
    pub threads: usize,
    /// With none, only the events are timed.
    pub batch: usize,
    pub warmups: usize,
    pub iterations: usize,
}

/// The mean microseconds of a batch.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct LaunchCost {
    pub by_events: f64,
    pub by_host: f64,
}

/// Decimal GB/s.
pub(crate) fn gbps(bytes: usize, milliseconds: f64) -> f64 {
    // No clock here tells less than a nanosecond.
    bytes as f64 / 1e6 / milliseconds.max(1e-6)
}

impl Outcome {
    /// The bytes of all Transfers.
    pub fn bytes(&self) -> usize {
        self.transfers.iter().map(|transfer| transfer.bytes).sum()
    }

    /// The aggregate GB/s.
    pub fn rate(&self) -> f64 {
        gbps(self.bytes(), self.milliseconds)
    }
}

impl ExecutorTime {
    /// Its GB/s.
    pub fn rate(&self) -> f64 {
        gbps(self.bytes, self.milliseconds)
    }
}

impl TransferTime {
    /// The mean.
    pub fn milliseconds(&self) -> f64 {
        self.passes.iter().sum::<f64>() / self.passes.len() as f64
    }

    /// Its GB/s at the mean time.
    pub fn rate(&self) -> f64 {
        gbps(self.bytes, self.milliseconds())
    }

    pub(crate) fn rates(&self) -> impl Iterator<Item = f64> {
        self.passes.iter().map(|&pass| gbps(self.bytes, pass))
    }

    /// The standard deviations of the rate and of the time.
    pub(crate) fn deviations(&self) -> [f64; 2] {
        let (rate, time) = (self.rate(), self.milliseconds());
        let squares = [
            self.rates().map(|one| (one - rate).powi(2)).sum::<f64>(),
            self.passes.iter().map(|one| (one - time).powi(2)).sum(),
        ];
        squares.map(|total| (total / self.passes.len() as f64).sqrt())
    }

    /// The time that `percent` of the passes stay within, interpolated.
    pub(crate) fn percentile(&self, percent: usize) -> f64 {
        let mut sorted = self.passes.clone();
        sorted.sort_by(f64::total_cmp);
        let position = (sorted.len() - 1) as f64 * percent as f64 / 100.0;
        let (below, above) = (sorted[position as usize], sorted[position.ceil() as usize]);
        below + (above - below) * position.fract()
    }
}
