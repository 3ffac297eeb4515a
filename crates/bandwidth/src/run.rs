//! Runs the Tests of a config, each perhaps at many sizes and with many numbers of sub-executors.

use std::collections::BTreeMap;

use crate::check::check;
use crate::config::{Config, Entry};
use crate::error::ensure;
use crate::output::{self};
use crate::session::Session;
use crate::settings::ANY;
use crate::{Error, ExecutorKind, Outcome, Result, Transfer, Variables};

pub(crate) fn run(session: &mut Session, config: Config) -> Result<()> {
    let (sweeps, mut planned) = (Sweeps::read(&mut session.variables)?, 0);
    for (place, transfers) in config.tests() {
        let sizes = sweeps.sizes(session, transfers);
        let counts = sweeps.counts(session, transfers).map_err(|error| error.about(place))?;
        let largest = complete(transfers, sizes[sizes.len() - 1], counts[counts.len() - 1]);
        check(&session.settings, &largest, &session.machines)
            .map_err(|error| error.about(place))?;
        planned += sizes.len() * counts.len();
    }
    session.variables.warnings.extend(config.warnings);
    session.variables.warnings.extend((planned == 0).then(|| "The file has no Test".into()));
    session.begin(Some(planned))?;
    output::csv_header(session);
    for entry in config.entries {
        match entry {
            Entry::Echo(_) if session.style.is_csv => {}
            Entry::Echo(text) => session.line(text),
            Entry::Test { transfers, .. } => {
                let counts = sweeps.counts(session, &transfers)?;
                for bytes in sweeps.sizes(session, &transfers) {
                    let written = complete(&transfers, bytes, 0);
                    let (best, outcome) = search(session, &written, &counts)?;
                    session.report.record(&session.settings, (&written, &best), &outcome);
                    session.print_test(&best, &outcome);
                }
            }
        }
    }
    Ok(())
}

fn search(
    session: &mut Session,
    written: &[Transfer],
    counts: &[usize],
) -> Result<(Vec<Transfer>, Outcome)> {
    let mut best: Option<(_, Outcome)> = None;
    for &count in counts {
        let transfers = complete(written, 0, count);
        let outcome = session.try_out(&transfers)?;
        if best.as_ref().is_none_or(|(_, best)| outcome.rate() > best.rate()) {
            best = Some((transfers, outcome));
        }
    }
    best.ok_or_else(|| Error::new("there is nothing to search"))
}

/// The variables that turn one line into many Tests.
pub(crate) struct Sweeps {
    sampling: usize,
    powers: [usize; 2],
    /// The bounds of the search over sub-executors. Zero is all that a GPU has.
    search: [usize; 2],
}

impl Sweeps {
    pub fn read(from: &mut Variables) -> Result<Self> {
        let least =
            from.number("SWEEP_MIN_POW2", 10, 2..=48, "A size of 0 sweeps from this power of two")?;
        let most = from.number("SWEEP_MAX_POW2", 29.max(least), least..=48, "And to this one")?;
        let fewest =
            from.count("MIN_VAR_SUBEXEC", 1, "The fewest sub-executors that a search tries")?;
        Ok(Self {
            powers: [least, most],
            sampling: from.number(
                "SAMPLING_FACTOR",
                1,
                1..=1 << 16,
                "Sizes for each power of two",
            )?,
            search: [
                fewest,
                from.number("MAX_VAR_SUBEXEC", 0, ANY, "The most; 0 is all that a GPU has")?,
            ],
        })
    }

    fn sizes(&self, session: &Session, transfers: &[Transfer]) -> Vec<usize> {
        if session.given_bytes != Some(0) || transfers.iter().all(|transfer| transfer.bytes > 0) {
            return vec![session.bytes()];
        }
        let octave = |power: usize| {
            (1 << power..2 << power).step_by(((1 << power) / self.sampling / 4 * 4).max(4))
        };
        (self.powers[0]..=self.powers[1]).flat_map(octave).collect()
    }

    /// The numbers of sub-executors to try. Zero leaves them as they are written.
    fn counts(&self, session: &Session, transfers: &[Transfer]) -> Result<Vec<usize>> {
        let searches =
            |it: &Transfer| it.sub_executors == 0 && it.executor.kind == ExecutorKind::Kernel;
        if !transfers.iter().any(searches) {
            return Ok(vec![0]);
        }
        ensure!(
            transfers.iter().all(searches),
            "all or none of a Test's Transfers must have 0 sub-executors"
        );
        let mut sharers = BTreeMap::new();
        transfers.iter().for_each(|transfer| *sharers.entry(transfer.executor).or_insert(0) += 1);
        let mut most = usize::MAX;
        for (executor, sharers) in sharers {
            let gpu =
                crate::machine::of_rank(&session.machines, executor.rank)?.gpu(executor.index)?;
            most = most.min((gpu.multiprocessors / sharers).max(1));
        }
        let (fewest, most) =
            (self.search[0], if self.search[1] > 0 { self.search[1] } else { most });
        ensure!(
            fewest <= most && most <= 1 << 16,
            "cannot search from {fewest} to {most} sub-executors"
        );
        Ok((fewest..=most).collect())
    }
}

/// Gives a size and a number of sub-executors to the Transfers that have none.
fn complete(transfers: &[Transfer], bytes: usize, sub_executors: usize) -> Vec<Transfer> {
    let or = |written, default| if written == 0 { default } else { written };
    let complete = |one: &Transfer| Transfer {
        bytes: or(one.bytes, bytes),
        sub_executors: or(one.sub_executors, sub_executors),
        ..one.clone()
    };
    transfers.iter().map(complete).collect()
}
