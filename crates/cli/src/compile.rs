//! `seamweld compile`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Result, bail};
use clap::Args;
use seamweld::{Device, Kernel, Loaded, Model, Options, Stage, write_atomically};

use crate::output::{note, print};
use crate::{ModelArguments, inputs, one_of};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    model: ModelArguments,
    /// Saves the graph or the kernel, with its weights and options. For an Ascend target, saves HFusion.
    #[arg(short, long, value_name = "OUT.swm")]
    output: Option<PathBuf>,
    /// Prints a stage [default without -o: plan].
    #[arg(long, value_name = "STAGE", value_parser = one_of::<Listing>(&Listing::NAMES))]
    emit: Option<Listing>,
}

#[derive(Clone, Copy, PartialEq)]
enum Listing {
    Stage(Stage),
    HFusion,
}

impl Listing {
    const NAMES: [&str; 6] = ["graph", "plan", "kernel", "asm", "ptx", "hfusion"];
}

impl FromStr for Listing {
    type Err = seamweld::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        if name == "hfusion" { Ok(Self::HFusion) } else { name.parse().map(Self::Stage) }
    }
}

pub fn compile(arguments: &Arguments) -> Result<()> {
    arguments.model.check_output(arguments.output.as_deref())?;
    // Nothing runs, so asking for the interpreter lets any target be named on any processor.
    let mut options = arguments.model.options(true)?;
    if arguments.emit == Some(Listing::Stage(Stage::Ptx)) || options.architecture.is_some() {
        options.device = Device::Cuda(0);
    }
    let listing = arguments.emit.or(final_listing(&options)).unwrap_or(Listing::Stage(Stage::Plan));
    let saved = arguments.output.as_deref().filter(|_| final_listing(&options).is_none());
    let text = match Loaded::load(&arguments.model.path, &options)? {
        Loaded::Model(model) => compile_model(&model, arguments, listing, saved)?,
        Loaded::Kernel(kernel) => compile_kernel(&kernel, listing, saved)?,
    };
    if let (Some(path), None) = (&arguments.output, saved) {
        write_atomically(path, |file| writeln!(file, "{}", text.trim_end()))?;
        note(&format!("wrote {}", path.display()));
    } else if arguments.emit.is_some() || saved.is_none() {
        print(&text)?;
    }
    Ok(())
}

/// The text at which compiling ends, if the options leave nothing that could run here.
fn final_listing(options: &Options) -> Option<Listing> {
    let is_stopped = options.flags.enable_hivm_compile == Some(false);
    options
        .npu
        .as_ref()
        .map(|_| Listing::HFusion)
        .or(is_stopped.then_some(Listing::Stage(Stage::Kernel)))
}

fn compile_model(
    model: &Model,
    arguments: &Arguments,
    listing: Listing,
    saved: Option<&Path>,
) -> Result<String> {
    model.notes().iter().for_each(|text| note(text));
    let shapes = inputs::choose_shapes(model, &arguments.model.shapes)?;
    note(&format!("compiling for {}", inputs::describe(model.inputs(), &shapes)));
    let shapes: Vec<&[usize]> = shapes.iter().map(Vec::as_slice).collect();
    // Even when only saving, so that a model that cannot be compiled is refused now.
    let text = match listing {
        Listing::Stage(stage) => model.emit(&shapes, stage)?,
        Listing::HFusion => model.hfusion(&shapes)?,
    };
    if let Some(path) = saved {
        let assumptions = model.save(&shapes, path)?;
        let condition = if assumptions.is_empty() {
            String::new()
        } else {
            format!(", for shapes where {}", assumptions.join(" and "))
        };
        note(&format!("wrote {}{condition}", path.display()));
    }
    Ok(text)
}

fn compile_kernel(kernel: &Kernel, listing: Listing, saved: Option<&Path>) -> Result<String> {
    kernel.notes().iter().for_each(|text| note(text));
    let Listing::Stage(stage) = listing else {
        bail!(
            "'{}' is a kernel, and only a graph can be written as HFusion: choose a CPU or GPU target",
            kernel.program().name
        );
    };
    let text = kernel.emit(stage)?;
    if let Some(path) = saved {
        kernel.save(path)?;
        note(&format!("wrote {}", path.display()));
    }
    Ok(text)
}
