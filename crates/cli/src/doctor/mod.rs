//! `seamweld doctor`.
//!
//! An error is what keeps Seamweld from using something that the machine has. A warning costs speed or an optional
//! feature. What the machine simply lacks, such as a GPU, passes.

mod cards;
mod host;
mod services;
#[cfg(test)]
mod tests;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use seamweld::cuda;
use seamweld_device::{Topology, pci};
use serde_json::json;

use crate::output::print;

#[derive(Args)]
pub struct Arguments {
    /// Prints the findings as JSON.
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Level {
    Pass,
    Warning,
    Error,
}

/// One line of the report.
#[derive(Debug)]
struct Finding {
    level: Level,
    subject: String,
    fact: String,
    /// Only a line that passes has none.
    remedy: Option<String>,
}

/// The folder that holds `proc` and `sys`.
#[derive(Clone, Copy)]
struct System<'a>(&'a Path);

pub fn doctor(arguments: &Arguments) -> Result<()> {
    let (system, cards) = (System(Path::new("/")), cuda::survey());
    let has_cards = cards.as_ref().is_ok_and(|cards| !cards.is_empty());
    let mut findings = vec![
        host::processor(system, services::compile_and_run(seamweld::Device::Cpu)),
        host::threads(system, Topology::get()),
        host::memory(system),
        host::huge_pages(system),
        services::tuning_cache(seamweld::tuning_cache()),
    ];
    findings.extend(cards::findings(system, cards, |number| {
        services::compile_and_run(seamweld::Device::Cuda(number))
    }));
    findings.extend(services::libraries(has_cards));
    findings.extend(services::transports(
        system,
        &pci::rdma_adapters(Path::new("/sys"), 1),
        has_cards,
    ));
    print(&if arguments.json { json(&findings) } else { text(&findings) })?;
    let errors = findings.iter().filter(|finding| finding.level == Level::Error).count();
    ensure!(errors == 0, "{errors} of {} checks failed", findings.len());
    Ok(())
}

fn text(findings: &[Finding]) -> String {
    let width = findings.iter().map(|finding| finding.subject.len()).max().unwrap_or(0);
    let lines = |Finding { level, subject, fact, remedy }: &Finding| {
        let remedy = remedy
            .as_ref()
            .map_or(String::new(), |remedy| format!("{:9}{:width$}  -> {remedy}\n", "", ""));
        format!("{:9}{subject:width$}  {fact}\n{remedy}", level.name())
    };
    findings.iter().map(lines).collect()
}

fn json(findings: &[Finding]) -> String {
    let object = |Finding { level, subject, fact, remedy }: &Finding| json!({"level": level.name(), "subject": subject, "fact": fact, "remedy": remedy});
    serde_json::Value::from_iter(findings.iter().map(object)).to_string()
}

impl Level {
    fn name(self) -> &'static str {
        ["PASS", "WARNING", "ERROR"][self as usize]
    }
}

impl Finding {
    fn pass(subject: impl Into<String>, fact: impl Into<String>) -> Self {
        Self { level: Level::Pass, subject: subject.into(), fact: fact.into(), remedy: None }
    }

    fn warning(
        subject: impl Into<String>,
        fact: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self { level: Level::Warning, remedy: Some(remedy.into()), ..Self::pass(subject, fact) }
    }

    fn error(
        subject: impl Into<String>,
        fact: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self { level: Level::Error, ..Self::warning(subject, fact, remedy) }
    }
}

impl System<'_> {
    fn read(self, path: impl AsRef<Path>) -> Option<String> {
        Some(fs::read_to_string(self.0.join(path)).ok()?.trim().to_owned())
    }

    /// What follows the colon on the first line of a file that starts with `name`.
    fn field(self, path: impl AsRef<Path>, name: &str) -> Option<String> {
        let text = self.read(path)?;
        let (_, value) = text.lines().find_map(|line| line.strip_prefix(name)?.split_once(':'))?;
        Some(value.trim().to_owned())
    }

    /// The entries of a folder, in order.
    fn entries(self, path: &str) -> Vec<PathBuf> {
        let mut paths = Vec::from_iter(
            fs::read_dir(self.0.join(path))
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.path()),
        );
        paths.sort();
        paths
    }
}

fn gibibytes(bytes: usize) -> String {
    format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30))
}
