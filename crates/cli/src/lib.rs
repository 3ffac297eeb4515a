//! The `seamweld` command, as a library so that the Python package can offer it too.

#![forbid(unsafe_code)]

mod bandwidth;
mod call;
mod compile;
mod doctor;
mod explain;
mod flags;
mod generate;
mod inputs;
mod launch;
mod npz;
mod output;
mod report;
mod run;

use std::error::Error;
use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, CommandFactory, Parser};
use clap_complete::Shell;
use seamweld::{Device, Entry, Options, Precision};

use crate::output::{note, print};

/// Compiles tensor graphs into fused kernels, and runs them.
#[derive(Parser)]
#[command(name = "seamweld", bin_name = "seamweld", version)]
enum Command {
    /// Runs a model, and prints its outputs' shapes and its time.
    Run(run::Arguments),
    /// Saves a model as a .swm file, or prints a stage of compiling it.
    Compile(compile::Arguments),
    /// Shows what a model was compiled to and why, and times each kernel against the machine's limits.
    Explain(explain::Arguments),
    /// Measures copies among CPUs, GPUs and NICs. It takes TransferBench's arguments and variables.
    // Only for the help: `main` hands this command its words, which follow other rules.
    Bandwidth,
    /// Continues a prompt with a language model.
    Generate(generate::Arguments),
    /// Checks the processor, the GPUs, the optional libraries and the transports, and says what to do about each.
    Doctor(doctor::Arguments),
    /// Prints a script that lets a shell complete this command's words.
    Completions {
        /// The shell.
        shell: Shell,
    },
}

/// The arguments that every command has.
#[derive(Args)]
struct ModelArguments {
    /// An ONNX, MLIR, TTIR or .swm file.
    #[arg(value_name = "MODEL")]
    path: PathBuf,
    /// The shape of an input, such as input_ids=1x128. Other inputs' axes of the same name follow it.
    #[arg(long = "shape", value_name = "NAME=SHAPE", value_parser = inputs::parse_shape)]
    shapes: Vec<(String, Vec<usize>)>,
    /// Where the model runs: cpu, cuda or cuda:N.
    #[arg(long, default_value = "cpu")]
    device: Device,
    /// What the operands of f32 contractions may be rounded to.
    #[arg(long, default_value = "f32", value_parser = one_of::<Precision>(&["f32", "tf32", "bf16"]))]
    precision: Precision,
    /// The most threads to use [default: one for each core].
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// cpu, avx512, avx2, portable, sm_NN or Ascend<Name> [default: the best that the device and SEAMWELD_ISA allow].
    #[arg(long, value_name = "NAME", value_parser = flags::parse_target)]
    target: Option<String>,
    /// The function of an MLIR file [default: the first entry].
    #[arg(long, value_name = "FUNCTION")]
    entry: Option<String>,
    /// The only part between `// -----` lines to read, counted from 0.
    #[arg(long, value_name = "N")]
    split: Option<usize>,
    /// An option of bishengir-compile. These are also taken as that program spells them: -block-dim=20.
    #[arg(long = "option", value_name = "NAME[=VALUE]", value_parser = flags::parse_option)]
    flags: Vec<(String, String)>,
}

impl ModelArguments {
    fn options(&self, interpret: bool) -> seamweld::Result<Options> {
        let (device, precision, threads) =
            (self.device, self.precision, self.threads.map(usize::from));
        let mut options = Options { device, precision, threads, interpret, ..Options::default() };
        self.target.iter().try_for_each(|name| options.set_target(name))?;
        self.flags.iter().try_for_each(|(name, value)| options.flags.set(name, value))?;
        options.entry = Entry { name: self.entry.clone(), split: self.split };
        Ok(options)
    }

    /// Refuses a file that could not be written, or that is the model, which nothing could bring back.
    fn check_output(&self, output: Option<&Path>) -> anyhow::Result<()> {
        let Some(output) = output else { return Ok(()) };
        if let Ok(model) = self.path.canonicalize() {
            let is_model = output.canonicalize().is_ok_and(|output| output == model);
            anyhow::ensure!(!is_model, "cannot write {}: it is the model", output.display());
        }
        output::check_place(output)
    }
}

/// Parses one of these words, which the help and the completions then list.
fn one_of<T>(words: &[&'static str]) -> impl TypedValueParser<Value = T> + use<T>
where
    T: FromStr<Err: Into<Box<dyn Error + Send + Sync>>> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(words).try_map(|word| word.parse::<T>())
}

/// Runs a command line, whose first word is the program's name. Returns 0 on success, 1 for bad input or a failed
/// check, and 2 for bad usage. `bandwidth`, which is also what the name `TransferBench` runs, has that program's statuses.
pub fn main(words: impl IntoIterator<Item = OsString>) -> u8 {
    let words: Vec<_> = words.into_iter().collect();
    if let Some(words) = bandwidth::own_words(&words) {
        return bandwidth::main(words);
    }
    let outcome = match Command::try_parse_from(flags::respell(words)) {
        Ok(Command::Bandwidth) => return bandwidth::main(&[]),
        Ok(Command::Run(arguments)) => run::run(&arguments),
        Ok(Command::Compile(arguments)) => compile::compile(&arguments),
        Ok(Command::Generate(arguments)) => generate::generate(&arguments),
        Ok(Command::Explain(arguments)) => explain::explain(&arguments),
        Ok(Command::Doctor(arguments)) => doctor::doctor(&arguments),
        Ok(Command::Completions { shell }) => completions(shell),
        Err(usage) => {
            _ = usage.print();
            return usage.exit_code() as u8;
        }
    };
    match outcome {
        Ok(()) => 0,
        Err(error) => {
            note(&format!("error: {error:#}"));
            1
        }
    }
}

fn completions(shell: Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "seamweld", &mut script);
    print(&String::from_utf8(script)?)
}
