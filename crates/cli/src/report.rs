//! What `seamweld run` prints.

use std::collections::HashMap;
use std::fmt::Write;
use std::time::Duration;

use anyhow::Result;
use seamweld::{LaunchTime, Tensor, Verified};
use serde_json::json;

use crate::output::{one_line, print};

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

impl Report<'_> {
    pub fn print(&self, as_json: bool) -> Result<()> {
        print(&if as_json { self.json().to_string() } else { self.text()? })
    }

    fn median(&self) -> Duration {
        self.calls[self.calls.len() / 2]
    }

    fn text(&self) -> Result<String> {
        let Self { target, threads, kernels, load, compile, first_call, calls, .. } = self;
        let mut text = String::new();
        if !self.profile.is_empty() {
            self.write_profile(&mut text)?;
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

    /// A row for each launch. Those that repeat, as in a loop, share one.
    fn write_profile(&self, text: &mut String) -> Result<()> {
        let total: Duration = self.profile.iter().map(|launch| launch.time).sum();
        let mut repeats = HashMap::<_, Vec<usize>>::new();
        for (index, LaunchTime { summary, kernel, tiles, .. }) in self.profile.iter().enumerate() {
            repeats.entry((summary, kernel, tiles)).or_default().push(index);
        }
        let mut rows = Vec::from_iter(repeats.into_values());
        rows.sort();
        writeln!(text, "launch  times         µs   share  kernel   tiles  threads")?;
        for launches in rows {
            let LaunchTime { summary, kernel, tiles, threads, .. } = &self.profile[launches[0]];
            let time: Duration = launches.iter().map(|index| self.profile[*index].time).sum();
            let (microseconds, share) =
                (time.as_secs_f64() * 1e6, 100.0 * time.div_duration_f64(total));
            let (first, times, kernel) = (launches[0], launches.len(), format!("k{kernel}"));
            write!(
                text,
                "{first:6} {times:6} {microseconds:10.1} {share:6.1}% {kernel:>7} {tiles:7} {threads:8}"
            )?;
            writeln!(text, "  {}", one_line(summary))?;
        }
        Ok(())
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
