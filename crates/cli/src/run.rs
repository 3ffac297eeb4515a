//! `seamweld run`.

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use seamweld::{Call, LaunchTime, Loaded, Model, Tensor, write_atomically};

use crate::call::{CallArguments, views};
use crate::output::save_trace;
use crate::report::Report;
use crate::{launch, npz};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    pub call: CallArguments,
    /// Saves the outputs, by name.
    #[arg(long, value_name = "OUT.npz")]
    pub outputs: Option<PathBuf>,

    /// Checks each kernel against the reference evaluator, and names the first that differs.
    #[arg(long)]
    pub verify: bool,
    /// How many calls to time after the first [default: as many as take 0.2 s].
    #[arg(long, value_name = "N")]
    pub repeat: Option<NonZeroUsize>,
    /// Prints the time of each launch.
    #[arg(long)]
    pub profile: bool,

    /// Prints the report as JSON.
    #[arg(long)]
    pub json: bool,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    arguments.call.check_outputs(("--outputs", arguments.outputs.as_deref()))?;
    let options = arguments.call.options()?;
    match timed(|| Loaded::load(&arguments.call.model.path, &options))? {
        (Loaded::Model(model), load) => run_model(&model, load, arguments),
        (Loaded::Kernel(kernel), load) => launch::run(&kernel, load, arguments, &options),
    }
}

fn run_model(model: &Model, load: Duration, arguments: &Arguments) -> Result<()> {
    let tensors = arguments.call.tensors(model)?;
    let views = views(&tensors);
    let call = model.call(&views);
    let (prepared, compile) = timed(|| call.prepare())?;
    let (outputs, first_call) = timed(|| call.run())?;
    let verified =
        arguments.verify.then(|| call.verify()).transpose()?.map(|(_, verified)| verified);
    let outputs =
        Vec::from_iter(model.outputs().iter().map(|output| output.name.as_str()).zip(outputs));
    save_outputs(arguments, &outputs)?;
    let calls = repeat(arguments.repeat, || Ok(timed(|| call.run())?.1))?;

    if let Some(path) = &arguments.call.trace {
        save_trace(path, &call.trace()?)?;
    }
    let profile =
        if arguments.profile { profile(call, calls.len().min(1000))? } else { Vec::new() };
    let (kernels, arena_bytes) = (prepared.kernel_count(), prepared.arena_bytes());
    let report = Report {
        target: model.target(),
        threads: model.threads(),
        outputs,
        kernels,
        arena_bytes,
        load,
        compile,
        first_call,
        calls,
        verified,
        profile,
    };
    report.print(arguments.json)
}

pub fn save_outputs(arguments: &Arguments, outputs: &[(&str, Tensor)]) -> Result<()> {
    let Some(path) = &arguments.outputs else { return Ok(()) };
    // A model may list one output twice, and an archive cannot.
    let mut seen = HashSet::new();
    let named =
        outputs.iter().filter(|(name, _)| seen.insert(*name)).map(|(name, tensor)| (*name, tensor));
    Ok(write_atomically(path, |file| npz::write(file, named))?)
}

pub fn timed<T>(action: impl FnOnce() -> seamweld::Result<T>) -> seamweld::Result<(T, Duration)> {
    let start = Instant::now();
    Ok((action()?, start.elapsed()))
}

/// The times of `count` calls of `action`, or of as many as take 0.2 s, the shortest first. There is at least one.
pub fn repeat(
    count: Option<NonZeroUsize>,
    mut action: impl FnMut() -> Result<Duration>,
) -> Result<Vec<Duration>> {
    let start = Instant::now();
    let mut times = vec![action()?];
    while count
        .map_or(start.elapsed() < Duration::from_millis(200), |count| times.len() < count.get())
    {
        times.push(action()?);
    }
    times.sort();
    Ok(times)
}

/// Each launch with its median time over `count` calls.
fn profile(call: Call, count: usize) -> Result<Vec<LaunchTime>> {
    let runs = (0..count).map(|_| call.profile()).collect::<Result<Vec<_>, _>>()?;
    let median = |(index, launch): (usize, &LaunchTime)| {
        // With random numbers, calls may differ in their launches.
        let mut times = Vec::from_iter(runs.iter().filter_map(|run| Some(run.get(index)?.time)));
        let middle = times.len() / 2;
        LaunchTime { time: *times.select_nth_unstable(middle).1, ..launch.clone() }
    };
    Ok(runs[0].iter().enumerate().map(median).collect())
}
