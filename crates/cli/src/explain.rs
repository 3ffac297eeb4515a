//! `seamweld explain`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use seamweld::{Loaded, explain, write_atomically};

use crate::call::{self, CallArguments};
use crate::launch;
use crate::output::{note, print, save_trace};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    call: CallArguments,
    /// Saves the whole report as one HTML page.
    #[arg(short, long, value_name = "REPORT.html")]
    output: Option<PathBuf>,
    /// Prints all the data as JSON, in place of the table.
    #[arg(long)]
    json: bool,
}

pub fn explain(Arguments { call, output, json }: &Arguments) -> Result<()> {
    call.check_outputs(("-o", output.as_deref()))?;
    let options = call.options()?;
    let explanation = match Loaded::load(&call.model.path, &options)? {
        Loaded::Model(model) => model.call(&call::views(&call.tensors(&model)?)).explain()?,
        Loaded::Kernel(kernel) => launch::explain(&kernel, call, &options)?,
    };
    print(&if *json { explain::json(&explanation) } else { explain::table(&explanation) })?;
    if let Some(path) = output {
        let title = call.model.path.file_name().unwrap_or_default().to_string_lossy();
        write_atomically(path, |file| {
            file.write_all(explain::page(&explanation, &title).as_bytes())
        })?;
        note(&format!("wrote {}", path.display()));
    }
    Ok(call.trace.iter().try_for_each(|path| save_trace(path, &explanation.tasks))?)
}
