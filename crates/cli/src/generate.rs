//! `seamweld generate`.

mod prefill;

use std::io::{self, IsTerminal, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use seamweld::{DType, Device, Options, RunError, SuperKernel};
use seamweld_llm::{
    Completion, LanguageModel, Message, PrefillServer, Progress, Prompt, Sampling, Settings, Source,
};
use serde_json::json;

use self::prefill::PrefillArguments;
use crate::output::{check_place, harmless, note, print, save_trace};

#[derive(Args)]
pub struct Arguments {
    /// A folder as transformers saves one, or a name on the Hugging Face Hub.
    #[arg(value_name = "HUB_NAME_OR_FOLDER")]
    model: String,
    /// What to continue.
    #[arg(
        long,
        value_name = "TEXT",
        allow_hyphen_values = true,
        required_unless_present = "serve_prefill"
    )]
    prompt: Option<String>,
    /// A system message before the prompt.
    #[arg(long, value_name = "TEXT", conflicts_with = "raw", allow_hyphen_values = true)]
    system: Option<String>,
    /// Skips the chat template.
    #[arg(long)]
    raw: bool,
    /// The most new tokens.
    #[arg(long, value_name = "N", default_value_t = Settings::default().max_tokens)]
    max_tokens: usize,
    /// 0 takes the likeliest token [default: 1 with --top-k or --top-p, else 0].
    #[arg(long, value_name = "T")]
    temperature: Option<f64>,
    /// Draws from the K likeliest tokens.
    #[arg(long, value_name = "K")]
    top_k: Option<usize>,
    /// Draws from the fewest likeliest tokens that have this probability together.
    #[arg(long, value_name = "P")]
    top_p: Option<f64>,
    /// The seed of the draws [default: a new one].
    #[arg(long, value_name = "S")]
    seed: Option<u64>,
    /// The type of the products and the cache [default: bf16 if the weights are that].
    #[arg(long, value_parser = ["f32", "bf16"])]
    dtype: Option<String>,
    /// A branch, tag or commit on the hub.
    #[arg(long, default_value = "main")]
    revision: String,
    /// Where the model runs: cpu, cuda or cuda:N.
    #[arg(long, default_value = "cpu")]
    device: Device,
    /// The most threads to use [default: one for each core].
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// Whether launches are woven into a super kernel: auto, on, off, or a mode for debugging.
    #[arg(long, value_name = "MODE", default_value = "auto")]
    super_kernel: SuperKernel,
    /// Saves the times of one more step's tasks as a Chrome trace.
    #[arg(long, value_name = "TRACE.json")]
    trace: Option<PathBuf>,
    /// Prints the text, the tokens and the speeds as JSON.
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    disaggregation: PrefillArguments,
}

pub fn generate(arguments: &Arguments) -> Result<()> {
    arguments.trace.as_deref().map(check_place).transpose()?;
    let (listening, server) =
        (arguments.disaggregation.listen()?, arguments.disaggregation.connect()?);
    let source = Source::find(&arguments.model, &arguments.revision, &show)?;
    let start = Instant::now();
    let mut model = LanguageModel::load(&source, arguments.dtype(), &arguments.options())?;
    if let Some(listening) = listening {
        return listening.serve(&mut model);
    }
    model.prefill_server = server;
    let (prompts, mut first) = ([model.encode(&arguments.prompt())?], None);
    let mut listener = |_, text: &str| {
        first.get_or_insert_with(|| start.elapsed());
        let mut out = io::stdout();
        let written = if arguments.json {
            Ok(())
        } else {
            write!(out, "{}", harmless(text)).and_then(|()| out.flush())
        };
        written.map_err(|_| RunError::Cancelled.into())
    };
    let completion = match model.generate(&prompts, &arguments.settings(), &mut listener, None) {
        // The reader has seen enough.
        Err(seamweld::Error::Run(RunError::Cancelled)) => return Ok(()),
        completions => completions?.remove(0),
    };
    if !arguments.json {
        print("")?;
    }
    if let Some(path) = &arguments.trace {
        let mut tokens = [&prompts[0][..], &completion.tokens].concat();
        tokens.truncate(model.context());
        // With no step after the first, the prompt's is the one to see.
        let count = if completion.tokens.len() > 1 { 1 } else { tokens.len() };
        save_trace(path, &model.trace(&tokens, count)?)?;
    }
    let first = first.unwrap_or_else(|| start.elapsed());
    report(&model, prompts[0].len(), &completion, first, arguments.json)
}

/// The speeds of a `completion` of `given` tokens, whose text began after the time `first`.
fn report(
    model: &LanguageModel,
    given: usize,
    completion: &Completion,
    first: Duration,
    as_json: bool,
) -> Result<()> {
    let rate = |tokens: usize, time: Duration| {
        if time.is_zero() { 0.0 } else { tokens as f64 / time.as_secs_f64() }
    };
    let new = completion.tokens.len();
    let (prefill, decode) =
        (rate(given, completion.prefill), rate(new.saturating_sub(1), completion.decode));
    if !as_json {
        note(&format!(
            "first text after {first:.2?}; {given} tokens read at {prefill:.0} a second, {new} written at {decode:.1}"
        ));
        return Ok(());
    }
    let transport = model.prefill_server.as_ref().and_then(PrefillServer::transport);
    let report = json!({
        "text": completion.text,
        "token_ids": completion.tokens,
        "prompt_tokens": given,
        "finish_reason": completion.finish.name(),
        "first_token_seconds": first.as_secs_f64(),
        "prefill_tokens_per_second": prefill,
        "decode_tokens_per_second": decode,
        "prefill_transport": transport.map(|transport| transport.name()),
    });
    print(&report.to_string())
}

impl Arguments {
    fn dtype(&self) -> Option<DType> {
        self.dtype.as_deref().map(|name| if name == "f32" { DType::F32 } else { DType::BF16 })
    }

    fn options(&self) -> Options {
        let threads = self.threads.map(usize::from);
        Options {
            device: self.device,
            threads,
            super_kernel: self.super_kernel,
            ..Options::default()
        }
    }

    fn prompt(&self) -> Prompt {
        let prompt = self.prompt.clone().unwrap_or_default();
        let turns = self.system.iter().map(|system| ("system", system)).chain([("user", &prompt)]);
        let messages =
            turns.map(|(role, content)| Message { role: role.into(), content: content.clone() });
        if self.raw { Prompt::Raw(prompt.clone()) } else { Prompt::Chat(messages.collect()) }
    }

    fn settings(&self) -> Settings {
        let sampling = Sampling::new(self.temperature, self.top_k, self.top_p);

        Settings { max_tokens: self.max_tokens, sampling, seed: self.seed, stop_tokens: None }
    }
}

/// A bar on a terminal, and elsewhere a line for each file.
fn show(Progress { file, done, total }: Progress) -> seamweld::Result<()> {
    const WIDTH: u64 = 30;
    let megabytes = |bytes: u64| bytes as f64 / 1e6;
    if io::stderr().is_terminal() {
        let bar = "#".repeat((WIDTH * done).checked_div(total).unwrap_or(0) as usize);
        let end = if done == total { "\n" } else { "" };
        _ = write!(
            io::stderr(),
            "\r{} [{bar:30}] {:.1} of {:.1} MB{end}",
            harmless(file),
            megabytes(done),
            megabytes(total)
        );
    } else if done == total {
        note(&format!("downloaded {file} ({:.1} MB)", megabytes(total)));
    }
    Ok(())
}
