//! `seamweld generate` as a prefill server, and as its user.

use std::fs;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use seamweld_llm::transfer::{Config, Contact, Engine, Options, Role};
use seamweld_llm::{LanguageModel, PrefillServer, Served};

use crate::output::note;

/// A ticket is far shorter.
const LONGEST_TICKET: u64 = 4096;

#[derive(Args)]
#[command(next_help_heading = "Prefill in another process")]
pub struct PrefillArguments {
    /// Reads prompts for other processes until it is stopped, and writes the secret ticket that they need to FILE.
    #[arg(long, value_name = "FILE", conflicts_with_all = [
        "prompt", "system", "raw", "max_tokens", "temperature", "top_k", "top_p", "seed", "trace", "json", "prefill",
    ])]
    serve_prefill: Option<PathBuf>,
    /// Where the server listens [default: loopback].
    #[arg(long, value_name = "HOST:PORT", requires = "serve_prefill", conflicts_with = "prompt")]
    listen: Option<String>,
    /// The address in the ticket, if that differs. Port 0 stands for the one it listens at.
    #[arg(long, value_name = "HOST:PORT", requires = "listen")]
    advertise: Option<String>,
    /// Has the prompt read by the server whose ticket is in FILE.
    #[arg(long, value_name = "FILE")]
    prefill: Option<PathBuf>,
    /// The longest wait for that server.
    #[arg(long, value_name = "SECONDS", default_value_t = PrefillServer::TIMEOUT.as_secs(), requires = "prefill")]
    prefill_timeout: u64,
    /// Turns off the encryption between hosts, which allows RDMA. Both sides need it.
    #[arg(long)]
    no_encryption: bool,
}

/// A server that listens, and has yet to get its model.
pub struct Listening<'a> {
    engine: Arc<Engine>,
    ticket: &'a Path,
}

impl PrefillArguments {
    fn config(&self) -> Config {
        Config { encrypt: self.no_encryption.then_some(false), ..Config::default() }
    }

    pub fn connect(&self) -> Result<Option<PrefillServer>> {
        let Some(path) = &self.prefill else { return Ok(None) };
        let ticket = read(path).with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(Engine::is_ticket(&ticket), "{} is not a prefill server's ticket", path.display());
        let config = Config { timeout: Duration::from_secs(self.prefill_timeout), ..self.config() };
        Ok(Some(PrefillServer::connect(&Contact::Ticket(ticket), config)?))
    }

    pub fn listen(&self) -> Result<Option<Listening<'_>>> {
        let Some(ticket) = &self.serve_prefill else { return Ok(None) };
        let is_free = |old: Vec<u8>| old.is_empty() && ticket.is_file() || Engine::is_ticket(&old);
        ensure!(
            read(ticket).map_or(!ticket.exists(), is_free),
            "cannot write {}: it is there, and is no ticket",
            ticket.display()
        );
        let usual = self.config();
        let listen = self.listen.clone().unwrap_or(usual.listen);
        let engine = Engine::new(Config { listen, advertise: self.advertise.clone(), ..usual })?;
        Ok(Some(Listening { engine: engine.into(), ticket }))
    }
}

impl Listening<'_> {
    pub fn serve(&self, model: &mut LanguageModel) -> Result<()> {
        let mut tell = |Served { tokens, time, refusal }| match refusal {
            None => note(&format!("read {tokens} tokens in {time:.2?}")),
            Some(refusal) => note(&format!("refused {tokens} tokens: {refusal}")),
        };
        self.engine.set_role(Role::Prefill, Options::default())?;
        let path = self.ticket.display();
        self.write_ticket().with_context(|| format!("cannot write {path}"))?;
        note(&format!("serving at {}; the ticket is in {path}", self.engine.address()));
        Ok(model.serve_prefill(&self.engine, &mut tell, None)?)
    }

    /// The file appears whole, and only its owner may read it.
    fn write_ticket(&self) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(self.ticket.with_file_name("."))?;
        file.write_all(&self.engine.ticket())?;
        file.persist(self.ticket).map(drop).map_err(io::Error::from)
    }
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    fs::File::open(path)?.take(LONGEST_TICKET).read_to_end(&mut bytes).map(|_| bytes)
}
