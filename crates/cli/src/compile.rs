//! `seamweld compile`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use seamweld::{Device, Model, Stage};

use crate::{ModelArguments, inputs, note, print};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    model: ModelArguments,
    /// Saves the graph and its weights.
    #[arg(short, long, value_name = "OUT.swm")]
    output: Option<PathBuf>,
    /// Prints a stage: graph, plan, kernel, asm or ptx [default without -o: plan].
    #[arg(long, value_name = "STAGE")]
    emit: Option<Stage>,
}

pub fn compile(arguments: &Arguments) -> Result<()> {
    arguments.model.check_output(arguments.output.as_deref())?;
    // Nothing runs, so asking for the interpreter lets any target be named on any processor.
    let mut options = arguments.model.options(true)?;
    if arguments.emit == Some(Stage::Ptx) || options.architecture.is_some() {
        options.device = Device::Cuda(0);
    }
    let model = Model::load(&arguments.model.path, &options)?;
    let shapes = inputs::choose_shapes(&model, &arguments.model.shapes)?;
    note(&format!("compiling for {}", inputs::describe(&model, &shapes)));
    let shapes: Vec<&[usize]> = shapes.iter().map(Vec::as_slice).collect();
    // Even when only saving, so that a model that cannot be compiled is refused now.
    let listing = model.emit(&shapes, arguments.emit.unwrap_or(Stage::Plan))?;
    if let Some(path) = &arguments.output {
        let assumptions = model.save(&shapes, path)?;
        let condition = if assumptions.is_empty() {
            String::new()
        } else {
            format!(", for shapes where {}", assumptions.join(" and "))
        };
        note(&format!("wrote {}{condition}", path.display()));
    }
    if arguments.emit.is_some() || arguments.output.is_none() {
        print(&listing)?;
    }
    Ok(())
}
