//! `sweep` and `rsweep`: sets of the Transfers that the machine can do.

use std::fs::File;
use std::ops::RangeInclusive;
use std::time::{Instant, SystemTime};
use std::{env, io, iter};

use super::subsets;
use crate::error::ensure;
use crate::session::Session;
use crate::settings::ANY;
use crate::{ExecutorKind, Memory, MemoryKind, Result, Transfer, output};

pub(super) fn ordered(session: &mut Session) -> Result<()> {
    sweep(session, |count, sizes, _| Box::new(sizes.flat_map(move |size| subsets(count, size))))
}

pub(super) fn random(session: &mut Session) -> Result<()> {
    sweep(session, |count, sizes, mut random| {
        Box::new(iter::repeat_with(move || {
            let size = random.usize(sizes.clone());
            random.choose_multiple(0..count, size)
        }))
    })
}

/// Lists sets of numbers below a count, of the given sizes.
type Sets = fn(usize, RangeInclusive<usize>, fastrand::Rng) -> Box<dyn Iterator<Item = Vec<usize>>>;

fn sweep(session: &mut Session, sets: Sets) -> Result<()> {
    session.require_one_rank("a sweep")?;
    let (candidates, sizes) =
        (candidates(session)?, session.sweep_bounds(24, "The fewest Transfers at once")?);
    let sizes = *sizes.start()..=candidates.len().min(*sizes.end());
    ensure!(
        !sizes.is_empty(),
        "the machine can do {} such Transfers, which is fewer than SWEEP_MIN",
        candidates.len()
    );
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as usize;
    let from = &mut session.variables;
    let most_tests = from.number("SWEEP_TEST_LIMIT", 0, ANY, "The most Tests; 0 is no limit")?;
    let most_seconds =
        from.number("SWEEP_TIME_LIMIT", 0, ANY, "The most seconds; 0 is no limit")? as u64;
    let varies_sizes =
        from.flag("SWEEP_RAND_BYTES", false, "Each Transfer has a random size up to N");
    let mut random =
        fastrand::Rng::with_seed(from.number("SWEEP_SEED", now, ANY, "The seed")? as u64);
    let goes_on = from.flag("CONTINUE_ON_ERROR", false, "Go on after a Test fails");
    let path = from.text(
        "SWEEP_FILE",
        &env::temp_dir().join("lastSweep.cfg").to_string_lossy(),
        "Where the Tests are saved",
    );
    session.begin((most_tests > 0).then_some(most_tests))?;
    match create(&path, session.variables.get("SWEEP_FILE").is_some()) {
        Ok(log) => {
            session.logs.push(log);
            session.line(format!("Sweep configuration saved to: {path}"));
        }
        Err(cause) => session
            .warn(format!("The Tests are not saved, since {path} cannot be written: {cause}")),
    }
    output::csv_header(session);
    let (start, mut failures, mut ending) = (Instant::now(), 0, "Sweep complete");
    for (number, set) in (1..).zip(sets(candidates.len(), sizes, random.fork())) {
        let mut transfers: Vec<_> = set.into_iter().map(|at| candidates[at].clone()).collect();
        transfers
            .iter_mut()
            .filter(|_| varies_sizes)
            .for_each(|it| it.bytes = 4 * random.usize(1..=it.bytes / 4));
        match session.measure(&transfers) {
            Ok(outcome) => session.print_test(&transfers, &outcome),
            Err(error) if goes_on => {
                failures += 1;
                session.line(format!("[ERROR] {error}"));
            }
            Err(error) => return Err(error),
        }
        if number == most_tests || (most_seconds > 0 && start.elapsed().as_secs() >= most_seconds) {
            ending = if number == most_tests {
                "Sweep Test limit reached"
            } else {
                "Sweep Time limit exceeded"
            };
            break;
        }
    }
    session.line(ending);
    ensure!(failures == 0, "{failures} Tests failed");
    Ok(())
}

/// The default name is in a folder that others can write, so a link that lies there is replaced, not followed.
fn create(path: &str, is_chosen: bool) -> io::Result<File> {
    if is_chosen { File::create(path) } else { Ok(tempfile::NamedTempFile::new()?.persist(path)?) }
}

fn candidates(session: &mut Session) -> Result<Vec<Transfer>> {
    let (cpus, gpus) = (session.cpu_count()?, session.gpu_count()?);
    let mut ends = |name, meaning| -> Result<Vec<Option<Memory>>> {
        let of_letter = |letter| match MemoryKind::from_letter(letter) {
            None => vec![None],
            Some(kind) => (0..if kind.is_indexed_by_gpu() { gpus } else { cpus })
                .map(|index| Some(kind.at(0, index)))
                .collect(),
        };
        Ok(session
            .letters(name, "CG", "CBHPGMN", meaning)?
            .into_iter()
            .flat_map(of_letter)
            .collect())
    };
    let (sources, destinations) =
        (ends("SWEEP_SRC", "Kinds of source")?, ends("SWEEP_DST", "Kinds of destination")?);
    let kinds = session
        .letters("SWEEP_EXE", "CDG", "CGDB", "Kinds of executor")?
        .into_iter()
        .filter_map(ExecutorKind::from_letter);
    let threads = session.variables.count("NUM_CPU_SE", 4, "Threads of a CPU's Transfer")?;
    let blocks = session.variables.count("NUM_GPU_SE", 4, "Blocks of a GPU's Transfer")?;
    let mut all = Vec::new();
    for kind in kinds {
        let (devices, sub_executors) =
            if kind == ExecutorKind::Cpu { (cpus, threads) } else { (gpus, blocks) };
        for (index, &from) in
            (0..devices).flat_map(|index| sources.iter().map(move |from| (index, from)))
        {
            all.extend(destinations.iter().map(|&to| {
                Transfer::new(from, kind.at(0, index), to, sub_executors, session.bytes())
            }));
        }
    }
    all.retain(|transfer| session.can(transfer));
    Ok(all)
}
