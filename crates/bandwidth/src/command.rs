//! TransferBench's command line.

use std::collections::BTreeMap;
use std::fs::{File, canonicalize};
use std::io::Read;
use std::path::Path;

use crate::check::check;
use crate::config::{Config, Entry};
use crate::error::{bail, ensure};
use crate::output::{self, topology};
use crate::session::Session;
use crate::settings::ANY;
use crate::{
    Console, Error, ExecutorKind, Outcome, Report, Result, Runner, Transfer, Variables, grammar,
    presets,
};

const MOST_FILE_BYTES: u64 = 64 << 20;

/// Does what TransferBench would with these arguments and variables. `report` gets all that was measured, also if
/// the run then fails.
pub fn execute(
    words: &[String],
    mut variables: Variables,
    runner: &mut dyn Runner,
    console: &mut dyn Console,
    report: &mut Report,
) -> Result<()> {
    report.command = words.to_vec();
    let preset = words.first().and_then(|name| presets::find(name));
    preset
        .iter()
        .flat_map(|preset| preset.defaults)
        .for_each(|(name, value)| variables.prefer(name, value));
    let outcome = Session::new(variables, runner, console, report).and_then(|mut session| {
        match (words, preset) {
            ([], _) => {
                topology::print(&mut session, true);
                Ok(())
            }
            ([name, rest @ ..], _) if name == "cmdline" || name == "dryrun" => {
                inline(&mut session, name, rest)
            }
            ([_, rest @ ..], Some(preset)) => {
                read_size(&mut session, rest)?;
                preset.start(&mut session)
            }
            ([path, rest @ ..], None) => {
                let text = read_file(path, rest)?;
                let dump = session
                    .variables
                    .get("TB_DUMP_CFG_FILE")
                    .and_then(|dump| canonicalize(dump).ok());
                ensure!(
                    dump.is_none() || dump != canonicalize(path).ok(),
                    "TB_DUMP_CFG_FILE would overwrite {path}"
                );
                read_size(&mut session, rest)?;
                let config = Config::parse(path, &text, &session.machines)?;
                run(&mut session, config)
            }
        }
    });
    runner.finish(outcome)
}

fn is_size(word: &str) -> bool {
    grammar::exact_size(word).is_ok()
}

fn read_size(session: &mut Session, words: &[String]) -> Result<()> {
    let Some((word, rest)) = words.split_first() else { return Ok(()) };
    ensure!(!word.starts_with('-'), "the size, '{word}', is negative");
    let (bytes, is_exact) = grammar::size(word)?;
    ensure!(
        bytes.is_multiple_of(4),
        "the size, '{word}', is read as {bytes} bytes, but must be a multiple of 4"
    );
    let warnings = &mut session.variables.warnings;
    if !is_exact {
        warnings.push(format!(
            "The size '{word}' is read as {bytes} bytes: a size is digits and perhaps K, M or G"
        ));
    }
    if !rest.is_empty() {
        warnings.push(format!("'{}' is ignored: variables set all but the size, and a report's file is named as in --json=FILE", rest.join(" ")));
    }
    session.given_bytes = Some(bytes);
    Ok(())
}

fn read_file(path: &str, rest: &[String]) -> Result<String> {
    let mut bytes = Vec::new();
    if let Err(cause) =
        File::open(path).and_then(|file| file.take(MOST_FILE_BYTES + 1).read_to_end(&mut bytes))
    {
        let is_command = |word: &&String| {
            presets::find(word).is_some() || Path::new(word).exists() || *word == "cmdline"
        };
        let hint = match rest.first().filter(is_command) {
            Some(next) if is_size(path) => {
                format!("the arguments are swapped: write {next} {path}")
            }
            _ if path.contains("->") => format!("to run a line, write cmdline 256M \"{path}\""),
            _ => "it is none of the names that `presets` lists either".into(),
        };
        bail!("Unable to open transfer configuration file: [{path}]: {cause}; {hint}");
    }
    ensure!(bytes.len() as u64 <= MOST_FILE_BYTES, "{path} is over {MOST_FILE_BYTES} bytes");
    Ok(String::from_utf8_lossy(&bytes).into())
}

fn inline(session: &mut Session, name: &str, words: &[String]) -> Result<()> {
    let usage =
        format!("{name} takes a size and then a line, as in {name} 64M \"1 4 (C0->C0->C0)\"");
    let Some((size, line)) = words.split_first() else { bail!("{usage}") };
    let is_swapped = match line.last() {
        Some(last) if size.contains(' ') => is_size(last),
        Some(_) if line[0].starts_with('-') => false,
        Some(last) => {
            is_size(last) && size.parse::<u8>().is_ok() && last.ends_with(char::is_alphabetic)
        }
        None => false,
    };
    ensure!(!is_swapped, "the arguments are swapped: {usage}");
    ensure!(!size.trim().contains(' '), "the size is missing: {usage}");
    read_size(session, &words[..1])?;
    let config = Config::parse(name, &line.join(" "), &session.machines)?;
    if name == "cmdline" {
        ensure!(config.tests().next().is_some(), "{}", config.warnings.first().unwrap_or(&usage));
        return run(session, config);
    }
    session.variables.warnings.extend(config.warnings.iter().cloned());
    session.begin(None)?;
    session.line(format!("Transfers to be executed (dry-run):\n{}", "=".repeat(80)));
    let mut transfers = config.tests().flat_map(|(_, transfers)| transfers).peekable();
    if transfers.peek().is_none() {
        session.line("<none>");
    }
    for (number, transfer) in transfers.enumerate() {
        session.line(format!("Transfer {number:5}: ({})", transfer.route(session.has_ranks())));
    }
    Ok(())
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

fn run(session: &mut Session, config: Config) -> Result<()> {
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
