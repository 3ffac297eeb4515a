//! `seamweld run`.

use std::collections::HashSet;
use std::fmt::Write;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use seamweld::{
    Call, LaunchTime, Loaded, Model, TaskTime, Tensor, Verified, chrome_trace, write_atomically,
};
use serde_json::json;

use crate::call::{CallArguments, views};
use crate::output::{one_line, print, save_trace};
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

pub struct Report<'a> {
    pub target: &'a str,
    pub threads: usize,
    pub outputs: Vec<(&'a str, Tensor)>,
    pub kernels: usize,
    pub arena_bytes: usize,
    pub load: Duration,
    pub compile: Duration,
    pub first_call: Duration,
    /// The later calls, the fastest first.
    pub calls: Vec<Duration>,
    pub verified: Option<Verified>,
    pub profile: Vec<LaunchTime>,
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
    let mut calls = repeat(arguments.repeat, || Ok(timed(|| call.run())?.1))?;
    calls.sort();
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
    report.print(arguments)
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

/// The results of `count` calls of `action`, or of as many as take 0.2 s. There is at least one.
pub fn repeat<T>(
    count: Option<NonZeroUsize>,
    mut action: impl FnMut() -> Result<T>,
) -> Result<Vec<T>> {
    let start = Instant::now();
    let mut results = vec![action()?];
    while count
        .map_or(start.elapsed() < Duration::from_millis(200), |count| results.len() < count.get())
    {
        results.push(action()?);
    }
    Ok(results)
}

/// Each launch with its median time over `count` calls.
fn profile(call: Call, count: usize) -> Result<Vec<LaunchTime>> {
    let runs = repeat(NonZeroUsize::new(count), || Ok(call.profile()?))?;
    let median = |(index, launch): (usize, &LaunchTime)| {
        // With random numbers, calls may differ in their launches.
        let mut times = Vec::from_iter(runs.iter().filter_map(|run| Some(run.get(index)?.time)));
        let middle = times.len() / 2;
        LaunchTime { time: *times.select_nth_unstable(middle).1, ..launch.clone() }
    };
    Ok(runs[0].iter().enumerate().map(median).collect())
}

impl Report<'_> {
    pub fn print(&self, arguments: &Arguments) -> Result<()> {
        print(&if arguments.json { self.json().to_string() } else { self.text()? })
    }

    fn median(&self) -> Duration {
        self.calls[self.calls.len() / 2]
    }

    fn text(&self) -> Result<String> {
        let Self { target, threads, kernels, load, compile, first_call, calls, .. } = self;
        let mut text = String::new();
        if !self.profile.is_empty() {
            let total: Duration = self.profile.iter().map(|launch| launch.time).sum();
            writeln!(text, "launch         µs   share  kernel   tiles  threads")?;
            for (index, LaunchTime { summary, kernel, tiles, threads, time }) in
                self.profile.iter().enumerate()
            {
                let (microseconds, share) =
                    (time.as_secs_f64() * 1e6, 100.0 * time.div_duration_f64(total));
                writeln!(
                    text,
                    "{index:6} {microseconds:10.1} {share:6.1}% {:>7} {tiles:7} {threads:8}  {}",
                    format!("k{kernel}"),
                    one_line(summary)
                )?;
            }
        }
        for (name, tensor) in &self.outputs {
            let first: Vec<String> =
                tensor.iter().take(4).map(|element| element.to_string()).collect();
            let more = if tensor.len() > first.len() { ", ..." } else { "" };
            writeln!(text, "{}: {tensor:?} = [{}{more}]", one_line(name), first.join(", "))?;
        }
        if let Some(Verified { kernels, error }) = self.verified {
            writeln!(
                text,
                "verified: {kernels} kernels agree with the reference evaluator; relative error {error:.1e}"
            )?;
        }
        writeln!(text, "plan: {kernels} kernels a call, {target}, threads: {threads}")?;
        writeln!(
            text,
            "first result: {:.2?} (load {load:.2?}, compile {compile:.2?}, run {first_call:.2?})",
            *load + *compile + *first_call
        )?;
        writeln!(
            text,
            "time: {:.2?} a call (median of {}, best {:.2?})",
            self.median(),
            calls.len(),
            calls[0]
        )?;
        Ok(text)
    }

    fn json(&self) -> serde_json::Value {
        let outputs = self.outputs.iter().map(|(name, tensor)| json!({"name": name, "dtype": tensor.dtype().to_string(), "shape": tensor.shape()}));
        let profile = self.profile.iter().map(|LaunchTime { summary, kernel, tiles, threads, time }| {
            json!({"summary": summary, "kernel": kernel, "tiles": tiles, "threads": threads, "seconds": time.as_secs_f64()})
        });
        json!({
            "outputs": outputs.collect::<Vec<_>>(),
            "target": self.target,
            "threads": self.threads,
            "kernels": self.kernels,
            "arena_bytes": self.arena_bytes,
            "load_seconds": self.load.as_secs_f64(),
            "compile_seconds": self.compile.as_secs_f64(),
            "first_call_seconds": self.first_call.as_secs_f64(),
            "calls": self.calls.len(),
            "median_seconds": self.median().as_secs_f64(),
            "best_seconds": self.calls[0].as_secs_f64(),
            "verified": self.verified.map(|verified| json!({"kernels": verified.kernels, "relative_error": verified.error})),
            "profile": profile.collect::<Vec<_>>(),
        })
    }
}
