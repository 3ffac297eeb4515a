//! All that a run measured, as data: for JSON, for a page, and for comparing with an earlier run.

use std::collections::{BTreeMap, HashMap, VecDeque};

use serde::{Deserialize, Serialize};

use crate::error::{bail, ensure};
use crate::{
    Console, Error, ExecutorKind, Machine, Outcome, Rating, Result, Settings, Transfer, rating,
};

const FORMAT: u32 = 1;

/// A whole run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// The version of this structure.
    pub format: u32,
    /// The arguments.
    pub command: Vec<String>,
    /// Each variable that was read, with its value or its default.
    pub variables: BTreeMap<String, String>,
    /// What each rank has.
    pub machines: Vec<Machine>,
    /// In the order that they ran.
    pub tests: Vec<Record>,
    /// The matrices of a preset.
    pub grids: Vec<Grid>,
    /// What NIC executors used.
    pub transports: Vec<String>,
    /// As they were printed.
    pub warnings: Vec<String>,
    /// What ended the run, if it failed.
    pub error: Option<String>,
}

/// One Test.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// A config line that runs it.
    pub line: String,
    /// The variables that shaped its GPU kernel, if it has one.
    pub kernel: Option<String>,
    /// The aggregate rate.
    pub gbps: f64,
    /// The aggregate time.
    pub milliseconds: f64,
    /// In the order of the line.
    pub transfers: Vec<Figure>,
}

/// One Transfer. Its first three fields are spelled as in a config.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Figure {
    pub sources: String,
    pub executor: String,
    pub destinations: String,
    pub sub_executors: usize,
    pub bytes: usize,
    /// At the mean time.
    pub gbps: f64,
    pub milliseconds: f64,
    /// The least, the median and the greatest time.
    pub spread_milliseconds: [f64; 3],
    pub passes: usize,
    /// The mean time of all that its executor did.
    pub executor_milliseconds: f64,
    pub transport: Option<String>,
    pub rating: Option<Rating>,
}

/// Figures by row and column.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Grid {
    /// It names the unit.
    pub title: String,
    /// What the rows and columns are.
    pub corner: String,
    pub rows: Vec<String>,
    pub columns: Vec<String>,
    pub cells: Vec<Vec<Option<f64>>>,
}

impl Grid {
    pub(crate) fn new(
        title: impl Into<String>,
        corner: &str,
        columns: impl IntoIterator<Item = String>,
    ) -> Self {
        Self {
            title: title.into(),
            corner: corner.into(),
            columns: columns.into_iter().collect(),
            ..Self::default()
        }
    }

    pub(crate) fn push(
        &mut self,
        label: impl ToString,
        cells: impl IntoIterator<Item = Option<f64>>,
    ) {
        self.rows.push(label.to_string());
        self.cells.push(cells.into_iter().collect());
    }
}

impl Figure {
    pub(crate) fn route(&self) -> String {
        format!("{}->{}->{}", self.sources, self.executor, self.destinations)
    }
}

impl Default for Report {
    fn default() -> Self {
        let (command, variables, machines, tests, grids, transports, warnings, error) =
            <_>::default();
        Self {
            format: FORMAT,
            command,
            variables,
            machines,
            tests,
            grids,
            transports,
            warnings,
            error,
        }
    }
}

impl Report {
    /// A search is known by its line as `written`, since the count that wins may differ from run to run.
    pub(crate) fn record(
        &mut self,
        settings: &Settings,
        (written, transfers): (&[Transfer], &[Transfer]),
        outcome: &Outcome,
    ) {
        let with_ranks = self.machines.len() > 1;
        let mut executor_times = vec![0.0; transfers.len()];
        for executor in &outcome.executors {
            executor
                .transfers
                .iter()
                .for_each(|&number| executor_times[number] = executor.milliseconds);
        }
        let figure = |(number, transfer): (usize, &Transfer)| {
            let (times, [sources, executor, destinations]) =
                (&outcome.transfers[number], transfer.spell(with_ranks));
            Figure {
                sources,
                executor,
                destinations,
                sub_executors: transfer.sub_executors,
                bytes: transfer.bytes,
                gbps: times.rate(),
                milliseconds: times.milliseconds(),
                spread_milliseconds: [0, 50, 100].map(|percent| times.percentile(percent)),
                passes: times.passes.len(),
                executor_milliseconds: executor_times[number],
                transport: times.transport.clone(),
                rating: rating::rate(transfer, times.rate(), &self.machines),
            }
        };
        let has_kernel =
            transfers.iter().any(|transfer| transfer.executor.kind == ExecutorKind::Kernel);
        let record = Record {
            line: Transfer::line(written, with_ranks),
            kernel: has_kernel.then(|| settings.kernel.spell()),
            gbps: outcome.rate(),
            milliseconds: outcome.milliseconds,
            transfers: transfers.iter().enumerate().map(figure).collect(),
        };
        self.tests.push(record);
    }

    /// As JSON.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("a report is plain data") + "\n"
    }

    /// Reads what [`Self::to_json`] wrote.
    pub fn from_json(text: &str) -> Result<Self> {
        let report: Self = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|cause| Error::new(cause).about("it is not what --json writes"))?;
        ensure!(
            report.format == FORMAT,
            "it has format {}, and this version reads {FORMAT}",
            report.format
        );
        Ok(report)
    }

    /// Fails if a Transfer is slower than in the same Test of `baseline` by more than `tolerance` percent.
    pub fn compare(
        &self,
        baseline: &Self,
        tolerance: f64,
        console: &mut dyn Console,
    ) -> Result<()> {
        let mut earlier = HashMap::<_, VecDeque<_>>::new();
        baseline.tests.iter().for_each(|test| {
            earlier.entry((&test.line, &test.kernel)).or_default().push_back(test)
        });
        let (mut matched, mut compared, mut slower) = (0, 0, 0);
        for (number, test) in (1..).zip(&self.tests) {
            let Some(old) =
                earlier.get_mut(&(&test.line, &test.kernel)).and_then(VecDeque::pop_front)
            else {
                continue;
            };
            matched += 1;
            for (now, then) in test.transfers.iter().zip(&old.transfers) {
                let loss = 100.0 * (1.0 - now.gbps / then.gbps);
                compared += 1;
                if loss > tolerance {
                    slower += 1;
                    let (route, now, then) = (now.route(), now.gbps, then.gbps);
                    console.line(&format!("[WARN] Test {number}: {route} fell by {loss:.1}%, from {then:.3} to {now:.3} GB/s"));
                }
            }
        }
        ensure!(
            matched > 0,
            "the baseline has none of this run's Tests, with these sizes and kernel settings"
        );
        if matched < self.tests.len().max(baseline.tests.len()) {
            let (ours, theirs) = (self.tests.len(), baseline.tests.len());
            console.line(&format!("[WARN] Only {matched} Tests are both among this run's {ours} and the baseline's {theirs}"));
        }
        if slower > 0 {
            bail!(
                "{slower} of {compared} Transfers are over {tolerance}% slower than the baseline"
            );
        }
        console.line(&format!(
            "[INFO] All {compared} Transfers are within {tolerance}% of the baseline, or faster"
        ));
        Ok(())
    }
}
