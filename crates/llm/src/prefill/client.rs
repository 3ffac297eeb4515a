//! The process that decodes.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use seamweld::{Error, Interrupt, Result};
use seamweld_transfer::{
    self as transfer, Access, Batch, Config, Contact, Direction, ErrorKind, Memory, Options, Peer,
    RemoteRegion, Role, Transport, kv,
};

use super::lend::lend;
use super::{Answer, Fingerprint, LEASE, Prefilled, Request, encode, from_transfer};
use crate::Sampling;
use crate::cache::Sequence;
use crate::engine::Engine;

/// The server's engine answers at once however busy its model is, so a silence this long means that it is lost.
const SILENCE: Duration = Duration::from_secs(10);
/// No answer is longer, and so no more is read.
const LONGEST_ANSWER: usize = 64 << 10;

/// A link to a process that reads prompts for this one.
pub struct PrefillServer {
    link: Arc<transfer::Engine>,
    peer: Peer,
    timeout: Duration,
    requests: usize,
    transport: Option<Transport>,
}

impl PrefillServer {
    /// A wait for one prompt that suits a long one on a CPU.
    pub const TIMEOUT: Duration = Duration::from_secs(600);

    /// Connects. `config.timeout` is the longest wait for one prompt, its time in the server's queue included.
    pub fn connect(contact: &Contact, config: Config) -> Result<Self> {
        let timeout = config.timeout;
        let open = || {
            let config = Config { timeout: timeout.min(SILENCE), ..config };
            let link = Arc::new(transfer::Engine::new(config)?);
            let peer = link.reach(contact, None, Options::default())?;
            if peer.role(Options::default())? != Role::Prefill {
                return Err(ErrorKind::Invalid.because("that engine serves no prompts"));
            }
            Ok(Self { link, peer, timeout, requests: 0, transport: None })
        };
        open().map_err(failure)
    }

    /// How the latest prompt's pages came.
    pub fn transport(&self) -> Option<Transport> {
        self.transport
    }

    /// Fills `sequence` as reading `prompt` here would, and gives the first token.
    pub(crate) fn first_token(
        &mut self,
        (model, engine): (Fingerprint, &mut Engine),
        sequence: &mut Sequence,
        prompt: &[u32],
        (sampling, seed): (Sampling, [u64; 2]),
        interrupt: Option<Interrupt>,
    ) -> Result<u32> {
        self.requests += 1;
        let key = format!("{:x}/{}", self.link.incarnation(), self.requests);
        let request = Request { key: key.clone(), model, prompt: prompt.into(), sampling, seed };
        let (start, options) = (Instant::now(), Options { interrupt, ..Options::default() });
        self.peer.notify(&encode(&request), options).map_err(failure)?;
        // The server is at work meanwhile.
        engine.reserve(sequence, prompt.len())?;
        sequence.length = prompt.len();
        let answer = self.wait(&key, start, options).and_then(|it| self.read(&it, options));
        let Prefilled { token, has_turned_keys } = answer.map_err(failure)?.map_err(|refusal| {
            Error::invalid(format!("the prefill server refused the prompt: {refusal}"))
        })?;
        let pull = |cache: &kv::Cache| self.pull(cache, sequence, &key, start, options);
        self.transport = Some(lend(engine, &self.link, pull).map_err(failure)?);
        if has_turned_keys != engine.network.has_turned_keys {
            turn_keys(engine, sequence)?;
        }
        Ok(token)
    }

    /// Asks at intervals that add about a fiftieth to the wait.
    fn wait(&self, key: &str, start: Instant, options: Options) -> transfer::Result<RemoteRegion> {
        loop {
            match self.peer.region(key, options) {
                Err(error) if error.kind() == ErrorKind::NotFound => self.check(start, options)?,
                outcome => return outcome,
            }
            let (shortest, longest) = (Duration::from_micros(100), Duration::from_millis(50));
            thread::sleep((start.elapsed() / 50).clamp(shortest, longest));
        }
    }

    fn check(&self, start: Instant, options: Options) -> transfer::Result<()> {
        if options.interrupt.is_some_and(|interrupted| interrupted()) {
            return Err(ErrorKind::Cancelled.because("the prompt was cancelled"));
        }
        match start.elapsed() < self.timeout {
            true => Ok(()),
            false => Err(ErrorKind::Timeout.because(format!("it took over {:?}", self.timeout))),
        }
    }

    fn read(&self, remote: &RemoteRegion, options: Options) -> transfer::Result<Answer> {
        let mut bytes = vec![0; remote.info().len.min(LONGEST_ANSWER)];
        let (memory, mut batch) = (Memory::from(bytes.clone()), Batch::new());
        let local = self.link.register("", memory.clone(), Access::ReadOnly)?;
        let read = batch.push((&local, 0), (remote, 0), bytes.len());
        let read = read.and_then(|()| self.peer.read(&batch, options));
        self.link.deregister(&local, None).and(read)?;
        memory.load(0, &mut bytes)?;
        postcard::from_bytes(&bytes)
            .map_err(|_| ErrorKind::Invalid.because("its answer is damaged"))
    }

    /// Renews the lease while the pages come, which on a slow link may outlast it.
    fn pull(
        &self,
        cache: &kv::Cache,
        sequence: &Sequence,
        key: &str,
        start: Instant,
        options: Options,
    ) -> transfer::Result<Transport> {
        let offer = kv::Offer::find(&self.peer, key, options)?;
        let batch = cache.batch(&sequence.blocks().into(), &offer.cache, &offer.slice)?;
        let patient = Options { timeout: Some(self.timeout), ..options };
        let pulling = self.peer.post(Direction::Read, batch.into(), patient)?;
        loop {
            if let Some(outcome) = pulling.wait_for(LEASE / 20) {
                return outcome.and_then(|transport| offer.release(options).map(|()| transport));
            }
            let goes_on = self.check(start, options).and_then(|()| offer.renew(options));
            goes_on.inspect_err(|_| _ = pulling.cancel())?;
        }
    }
}

/// A processor and a card hold a page's keys transposed to each other.
fn turn_keys(engine: &mut Engine, sequence: &Sequence) -> Result<()> {
    let ([heads, rows, columns], size) =
        (engine.network.page_shapes()[0], engine.network.dtype.bytes());
    let head_bytes = rows * columns * size;
    for keys in engine.cache.buffers.iter_mut().step_by(2) {
        let mut bytes = keys.read()?;
        for page in sequence.blocks() {
            let page = &mut bytes[page * heads * head_bytes..][..heads * head_bytes];
            for head in page.chunks_mut(head_bytes) {
                let theirs = head.to_vec();
                for (at, element) in head.chunks_mut(size).enumerate() {
                    let origin = at % columns * rows + at / columns;
                    element.copy_from_slice(&theirs[origin * size..][..size]);
                }
            }
        }
        keys.assign(&bytes)?;
    }
    Ok(())
}

fn failure(error: transfer::Error) -> Error {
    from_transfer(error.kind().because(format_args!("the prefill server failed: {error}")))
}
