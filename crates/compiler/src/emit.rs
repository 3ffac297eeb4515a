//! A schedule as text, at each of its levels.

use std::fmt::{self, Display, Formatter};
use std::str::FromStr;

use seamweld_graph::Size;
use seamweld_schedule::{Home, Launch, Schedule};

use crate::hardware::Hardware;
use crate::workshop::Workshop;
use crate::{Accelerator, Error, Weaving};

/// A level at which a compiled model can be printed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The tensor graph, simplified.
    Graph,
    /// The guards, buffers and launches, and why neighbours were not fused.
    Plan,
    /// Each kernel's IR.
    Kernel,
    /// Each kernel's machine code.
    Asm,
    /// One module with the kernels that run on a GPU.
    Ptx,
}

impl FromStr for Stage {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        match name {
            "graph" => Ok(Self::Graph),
            "plan" => Ok(Self::Plan),
            "kernel" => Ok(Self::Kernel),
            "asm" => Ok(Self::Asm),
            "ptx" => Ok(Self::Ptx),
            _ => Err(Error::invalid(format!(
                "there is no stage '{name}': expected graph, plan, kernel, asm or ptx"
            ))),
        }
    }
}

/// The schedules of a model's stages, one after another.
pub(crate) fn text(
    schedules: &[Schedule],
    symbols: &[i64],
    Workshop { hardware, weaving, .. }: &Workshop,
    stage: Stage,
) -> Result<String, Error> {
    if let (Stage::Asm | Stage::Ptx, Some(accelerator)) = (stage, hardware.accelerator) {
        return module(schedules, accelerator, weaving);
    }

    let listings = schedules
        .iter()
        .map(|schedule| Listing { schedule, symbols, hardware: *hardware, stage }.to_string());
    Ok(Vec::from_iter(listings).join("\n"))
}

/// An entry for each kernel, and for each super kernel.
fn module(
    schedules: &[Schedule],
    accelerator: Accelerator,
    weaving: &Weaving,
) -> Result<String, Error> {
    let kernels = Vec::from_iter(schedules.iter().flat_map(|schedule| &schedule.kernels));
    let names = Vec::from_iter((0..kernels.len()).map(|index| format!("k{index}")));
    let entries =
        names.iter().map(String::as_str).zip(kernels).filter(|(_, kernel)| kernel.block.is_some());
    let mut text = seamweld_ptx::module(entries, accelerator.architecture);
    for (stage, schedule) in schedules.iter().enumerate() {
        let mut bundles = weaving.bundles(schedule, accelerator.gpu)?;
        bundles.sort_by_key(|bundle| bundle.kernels.clone());
        bundles.dedup_by_key(|bundle| bundle.kernels.clone());
        for (number, bundle) in bundles.iter().enumerate() {
            text += &accelerator.woven_entry(
                &format!("super{stage}_{number}"),
                bundle,
                &schedule.kernels,
            );
        }
    }
    Ok(text)
}

struct Listing<'a> {
    schedule: &'a Schedule,
    symbols: &'a [i64],
    hardware: Hardware,
    stage: Stage,
}

impl Display for Listing<'_> {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match self.stage {
            Stage::Graph => self.schedule.graph.fmt(out),
            Stage::Plan => self.plan(out),
            _ => self.kernels(out),
        }
    }
}

impl Listing<'_> {
    fn kernels(&self, out: &mut Formatter) -> fmt::Result {
        let mut summaries = vec![String::new(); self.schedule.kernels.len()];
        for launch in self.schedule.setup.iter().chain(&self.schedule.launches).rev() {
            summaries[launch.kernel] = summary(launch);
        }
        for (index, (kernel, summary)) in self.schedule.kernels.iter().zip(summaries).enumerate() {
            let text = match self.stage {
                Stage::Asm => self.hardware.assembly(kernel),
                _ => kernel.to_string(),
            };
            writeln!(out, "; k{index}: {summary}\n{}\n", text.trim_end())?;
        }
        Ok(())
    }

    fn plan(&self, out: &mut Formatter) -> fmt::Result {
        let Schedule { graph, kernels, setup, launches, .. } = self.schedule;
        writeln!(
            out,
            "{}: {} launches a call, {} in setup, {} distinct kernels",
            self.hardware.target(),
            launches.len(),
            setup.len(),
            kernels.len()
        )?;
        for (name, value) in graph.symbol_names().iter().zip(self.symbols) {
            writeln!(out, "symbol {name} = {value}")?;
        }
        for guard in graph.guards.recorded() {
            writeln!(out, "guard {}", guard.named(graph.symbol_names()))?;
        }
        for (title, list) in [("setup", setup), ("launch", launches)] {
            for (index, launch) in list.iter().enumerate() {
                writeln!(out, "{title} {index}: k{}, {}", launch.kernel, summary(launch))?;
                self.launch(out, launch)?;
            }
        }
        self.schedule.reasons().try_for_each(|reason| writeln!(out, "not fused: {reason}"))
    }

    fn launch(&self, out: &mut Formatter, launch: &Launch) -> fmt::Result {
        let value = |size: &Size| size.evaluate(self.symbols);
        let buffers = |buffers: &[usize]| {
            buffers.iter().map(|&buffer| self.buffer(buffer)).collect::<Vec<_>>().join(", ")
        };
        let (read, written) = launch.buffers.split_at(launch.reads);
        let threads = if value(&launch.parallel) > 0 { "in parallel" } else { "on one thread" };
        let arguments: Vec<i64> = launch.arguments.iter().map(value).collect();
        writeln!(
            out,
            "    {} tiles {threads}, {} B of scratch, arguments {arguments:?}",
            value(&launch.tiles),
            value(&launch.scratch_bytes)
        )?;
        writeln!(out, "    {} -> {}", buffers(read), buffers(written))
    }

    fn buffer(&self, index: usize) -> String {
        let buffer = &self.schedule.buffers[index];
        let name = match buffer.home {
            Home::Input(position) => format!("input{position}"),
            Home::Output(position) => format!("output{position}"),
            Home::Constant(_) => format!("constant{index}"),
            Home::Prepared => format!("packed{index}"),
            Home::Arena => format!("arena{index}"),
        };
        format!("{name} ({} B)", buffer.bytes.evaluate(self.symbols))
    }
}

/// One line, whatever a node's name holds.
fn summary(launch: &Launch) -> String {
    launch.summary.replace(char::is_control, "\u{fffd}")
}
