//! Measures simultaneous copies among CPUs, GPUs and NICs, in the language of AMD's TransferBench.
//!
//! ```
//! use seamweld_bandwidth::{Bench, Runner, Settings, parse_line};
//!
//! let mut bench = Bench::new()?;
//! let transfers = parse_line("2 1 (C0->C0->C0) (C0->C0->N)", 1 << 20, bench.machines())?;
//! let outcome = bench.run(&Settings::default(), &transfers, &mut Vec::new())?;
//! assert!(outcome.transfers[0].rate() > 0.0); // GB/s
//! # Ok::<(), seamweld_bandwidth::Error>(())
//! ```
//!
//! A [`Runner`] times a list of [`Transfer`]s, and [`Bench`] is the one that has hardware. All else plans and prints
//! for described [`Machine`]s: [`execute`] does a whole command line, and fills a [`Report`].

mod bench;
mod check;
mod command;
mod config;
mod error;
mod grammar;
mod machine;
mod outcome;
mod output;
mod pattern;
mod presets;
mod ranks;
mod rating;
mod run;
mod session;
mod settings;
mod transfer;
mod variables;
mod wiring;

pub use bench::{Bench, Buffer, Test};
pub use command::execute;
pub use error::{Error, Result};
pub use grammar::parse_line;
pub use machine::{Gpu, Machine, Nic, Node};
pub use outcome::{Console, ExecutorTime, LaunchCost, Launches, Outcome, Runner, TransferTime};
pub use output::report::{Figure, Grid, Record, Report};
pub use pattern::Pattern;
pub use rating::Rating;
pub use settings::{BlockOrder, Iterations, KernelShape, Settings, Validation};
pub use transfer::{Executor, ExecutorKind, Memory, MemoryKind, Transfer};
pub use variables::Variables;
pub use wiring::{Verbs, Wiring};
