//! A Test that is ready to run. All ranks take each of its steps together.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::crew::{Crew, Reading, Span};
use super::data::{Data, Mismatch};
use super::setup::Holdings;
use super::{Bench, Buffer};
use crate::check::check;
use crate::error::ensure;
use crate::{
    Console, Error, Executor, ExecutorTime, Outcome, Result, Settings, Transfer, TransferTime,
    Verbs,
};

/// Transfers with their memory filled and their executors waiting.
pub struct Test<'a> {
    /// First, so that the jobs end before the far ends that they use.
    crew: Crew,
    holdings: Holdings,
    bench: &'a mut Bench,
    settings: &'a Settings,
    transfers: &'a [Transfer],
    /// The executor that each Transfer is listed under.
    drivers: Vec<Executor>,
    processors: Vec<usize>,
    /// What this rank's executors read in the latest pass, by Transfer.
    checksums: BTreeMap<usize, u32>,
    tally: Tally,
    pub(super) warnings: Vec<String>,
}

/// The passes so far, in milliseconds.
#[derive(Default)]
struct Tally {
    passes: usize,
    started: Option<Instant>,
    /// By rank 0's clock, so that all ranks stop together.
    elapsed: Duration,
    total: f64,
    executors: BTreeMap<Executor, f64>,
    transfers: BTreeMap<usize, TransferTime>,
}

/// One rank's part of a pass.
#[derive(Serialize, Deserialize)]
struct Lap {
    elapsed: Duration,
    time: Duration,
    executors: Vec<(Executor, Duration)>,
    transfers: Vec<(usize, Duration, Option<String>)>,
}

impl<'a> Test<'a> {
    pub(super) fn new(
        bench: &'a mut Bench,
        settings: &'a Settings,
        transfers: &'a [Transfer],
    ) -> Result<Self> {
        let mut hasher = DefaultHasher::new();
        let mut common = Settings { is_verbose: false, is_interactive: false, ..settings.clone() };
        // Hosts differ in their devices' ports and GIDs.
        common.verbs = Verbs::default();
        (format!("{common:?}"), transfers).hash(&mut hasher);
        let wishes = bench.ranks.share(Ok(hasher.finish()))?;
        let dissenter = wishes.iter().position(|wish| *wish != wishes[0]).unwrap_or(0);
        ensure!(dissenter == 0, "rank {dissenter} has other Transfers or settings than rank 0");
        check(settings, transfers, &bench.machines)?;
        let drivers =
            transfers.iter().map(|it| it.driver(&bench.machines)).collect::<Result<_>>()?;
        let nodes = bench.machines[bench.ranks.rank].nodes.iter();
        let mut test = Self {
            crew: Crew::new(Vec::new())?,
            holdings: Holdings::default(),
            processors: nodes.flat_map(|node| node.processors.clone()).collect(),
            checksums: BTreeMap::new(),
            tally: Tally::default(),
            warnings: Vec::new(),
            bench,
            settings,
            transfers,
            drivers,
        };
        test.start().map(|()| test)
    }

    fn start(&mut self) -> Result<()> {
        let offers = self.holdings.allocate(self.bench, self.settings, self.transfers);
        let offers = offers.and_then(|offers| self.fill().map(|()| offers));
        let offers = self.bench.ranks.share(offers)?.into_iter().flatten().collect();
        let mut warnings = self.holdings.warnings.clone();
        let jobs =
            self.holdings.jobs(self.bench, self.settings, self.transfers, &offers, &mut warnings);
        let crew = jobs.and_then(Crew::new).map(|crew| self.crew = crew);
        self.warnings = self.bench.ranks.share(crew.map(|()| warnings))?.concat();
        Ok(())
    }

    fn data(&self, transfer: usize) -> Data<'_> {
        let Transfer { sources, bytes, .. } = &self.transfers[transfer];
        let (pattern, processors) = (&self.settings.pattern, &self.processors);
        Data { pattern, transfer, sources: sources.len(), words: bytes / 4, processors }
    }

    fn fill(&self) -> Result<()> {
        for (&(transfer, side), buffer) in &self.holdings.buffers {
            let data = self.data(transfer);
            if side < data.sources {
                data.fill(side, buffer)?;
                if self.settings.validates_sources {
                    let wrong = data.mismatch(Some(side), buffer)?;
                    wrong.map_or(Ok(()), |wrong| {
                        Err(self.describe(wrong, transfer, ("source", side)))
                    })?;
                }
            }
        }
        self.clear_own()
    }

    fn destinations(&self) -> impl Iterator<Item = (Data<'_>, usize, &Buffer)> {
        self.holdings.buffers.iter().filter_map(|(&(transfer, side), buffer)| {
            let data = self.data(transfer);
            Some((data, side.checked_sub(data.sources)?, buffer))
        })
    }

    fn clear_own(&self) -> Result<()> {
        self.destinations().try_for_each(|(data, _, buffer)| buffer.clear(data.poison()))
    }

    /// One end of a Transfer, counting the sources first, if it is on this rank.
    pub fn buffer(&self, transfer: usize, end: usize) -> Option<&Buffer> {
        self.holdings.buffers.get(&(transfer, end))
    }

    pub(super) fn list_buffers(&self, console: &mut dyn Console) {
        for (&(number, side), buffer) in &self.holdings.buffers {
            let transfer = &self.transfers[number];
            let role = if side < transfer.sources.len() { "SRC" } else { "DST" };
            let memory = transfer.ends().nth(side).expect("every buffer is an end");
            console.line(&format!(
                "[INFO] #{number} {role} {memory}: {} bytes at {:#x}",
                buffer.bytes(),
                buffer.address
            ));
        }
    }

    /// Overwrites the destinations with what no pass writes.
    pub fn clear(&mut self) -> Result<()> {
        self.checksums.clear();
        let cleared = self.clear_own();
        self.bench.ranks.share(cleared).map(drop)
    }

    /// Starts all executors together, and waits for them.
    pub fn pass(&mut self) -> Result<()> {
        let started = *self.tally.started.get_or_insert_with(Instant::now);
        self.crew.get_ready();
        self.bench.ranks.share(Ok(()))?;
        let lap = self.crew.run().map(|(signal, readings)| self.lap(started, signal, &readings));
        let laps = self.bench.ranks.share(lap)?;
        let repeats = self.settings.repeats() as f64;
        let milliseconds = |time: Duration| time.as_secs_f64() * 1e3 / repeats;
        let tally = &mut self.tally;
        (tally.passes, tally.elapsed) = (tally.passes + 1, laps[0].elapsed);
        tally.total += laps.iter().map(|lap| milliseconds(lap.time)).fold(0.0, f64::max);
        for Lap { executors, transfers, .. } in laps {
            for (executor, time) in executors {
                *tally.executors.entry(executor).or_default() += milliseconds(time);
            }
            for (number, time, transport) in transfers {
                let times = tally.transfers.entry(number).or_default();
                (times.bytes, times.transport) = (self.transfers[number].bytes, transport);
                times.passes.push(milliseconds(time));
            }
        }
        Ok(())
    }

    fn lap(&mut self, started: Instant, signal: Instant, readings: &[(Span, Reading)]) -> Lap {
        self.checksums.clear();
        for (_, reading) in readings {
            let checksum = self.checksums.entry(reading.transfer).or_default();
            *checksum = checksum.wrapping_add(reading.checksum);
        }
        let executors = spans(readings, |reading| self.drivers[reading.transfer]);
        let transfers = spans(readings, |reading| reading.transfer);
        Lap {
            elapsed: started.elapsed(),
            time: readings.iter().map(|(span, _)| span.end - signal).max().unwrap_or_default(),
            executors: executors
                .map(|(key, span, it)| (key, it.executor_time.unwrap_or(span)))
                .collect(),
            transfers: transfers
                .map(|(key, span, it)| (key, it.time.unwrap_or(span), it.transport.clone()))
                .collect(),
        }
    }

    pub(super) fn checked_pass(&mut self) -> Result<()> {
        self.clear()?;
        self.pass()?;
        self.validate()
    }

    /// Compares every destination bit for bit, and the checksum of what a Transfer without one has read.
    pub fn validate(&mut self) -> Result<()> {
        // Wrong data is shared as a value, since the ranks can go on after it.
        let verdict = self.first_wrong();
        self.bench.ranks.share(verdict)?.into_iter().flatten().next().map_or(Ok(()), Err)
    }

    fn first_wrong(&self) -> Result<Option<Error>> {
        for (data, destination, buffer) in self.destinations() {
            if let Some(wrong) = data.mismatch(None, buffer)? {
                return Ok(Some(self.describe(wrong, data.transfer, ("destination", destination))));
            }
        }
        for (number, transfer) in self.transfers.iter().enumerate() {
            if transfer.destinations.is_empty() && transfer.executor.rank == self.bench.ranks.rank {
                let expected =
                    self.data(number).checksum()?.wrapping_mul(self.settings.repeats() as u32);
                if self.checksums.get(&number) != Some(&expected) {
                    return Ok(Some(Error::new(format_args!(
                        "Transfer {number}: Unexpected mismatch in what was read"
                    ))));
                }
            }
        }
        Ok(None)
    }

    fn describe(&self, wrong: Mismatch, transfer: usize, (role, end): (&str, usize)) -> Error {
        let [expected, actual] = [wrong.expected, wrong.actual].map(f32::from_bits);
        Error::new(format_args!(
            "Transfer {transfer}: Unexpected mismatch at index {} of {role} {end} on rank {}: \
             Expected {expected:10.5} Actual: {actual:10.5}",
            wrong.index, self.bench.ranks.rank
        ))
    }

    /// How many passes count.
    pub fn passes(&self) -> usize {
        self.tally.passes
    }

    /// The time from the start of the first of those to the end of the last.
    pub fn elapsed(&self) -> Duration {
        self.tally.elapsed
    }

    /// Makes the passes so far into warm-ups.
    pub fn forget_passes(&mut self) {
        self.tally = Tally::default();
    }

    /// The times of the passes that count.
    pub fn outcome(&self) -> Outcome {
        let passes = self.tally.passes.max(1) as f64;
        let executor = |(&executor, total): (&Executor, &f64)| {
            let transfers: Vec<_> =
                (0..self.drivers.len()).filter(|&it| self.drivers[it] == executor).collect();
            let bytes = transfers.iter().map(|&number| self.transfers[number].bytes).sum();
            ExecutorTime { executor, transfers, bytes, milliseconds: total / passes }
        };
        Outcome {
            milliseconds: self.tally.total / passes,
            executors: self.tally.executors.iter().map(executor).collect(),
            transfers: self.tally.transfers.values().cloned().collect(),
        }
    }
}

/// For each key, the host's time from its first job's start to its last one's end, and one of its readings.
fn spans<Key: Ord, KeyOf: Fn(&Reading) -> Key>(
    readings: &[(Span, Reading)],
    key: KeyOf,
) -> impl Iterator<Item = (Key, Duration, &Reading)> + use<'_, Key, KeyOf> {
    let mut spans = BTreeMap::new();
    for (span, reading) in readings {
        let (whole, _) = spans.entry(key(reading)).or_insert((span.clone(), reading));
        *whole = whole.start.min(span.start)..whole.end.max(span.end);
    }
    spans.into_iter().map(|(key, (span, reading))| (key, span.end - span.start, reading))
}
