//! The process that reads prompts.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use seamweld::{Interrupt, Result, RunError};
use seamweld_transfer::{self as transfer, Access, Engine, Memory, Options, Region, Role, kv};

use super::lend::lend;
use super::{Answer, LEASE, Prefilled, Request, encode, from_transfer, layout};
use crate::LanguageModel;
use crate::cache::Sequence;

/// With this many prompts' pages waiting for their decoders, no further request is begun.
const MOST_OFFERS: usize = 16;
/// How often leases and the interrupt are looked at.
const GLANCE: Duration = Duration::from_millis(100);

/// What became of one request.
pub struct Served {
    /// The length of its prompt.
    pub tokens: usize,
    /// The time that it took.
    pub time: Duration,
    /// Why it was refused, if it was.
    pub refusal: Option<String>,
}

/// An answer that waits for its decoder. Dropping it withdraws it.
struct Waiting<'a> {
    link: &'a Engine,
    answer: Option<Region>,
    pages: Option<kv::Cache>,
    since: Instant,
}

impl LanguageModel {
    /// Reads the prompts that decoders send to `link`, one at a time, until `interrupt` says to stop.
    pub fn serve_prefill(
        &mut self,
        link: &Arc<Engine>,
        observer: &mut dyn FnMut(Served),
        interrupt: Option<Interrupt>,
    ) -> Result<()> {
        let model = self.fingerprint()?;
        link.set_role(Role::Prefill, Options::default()).map_err(from_transfer)?;
        let (mut requests, mut waiting) = (VecDeque::new(), Vec::<Waiting>::new());
        while !interrupt.is_some_and(|interrupted| interrupted()) {
            waiting.retain(Waiting::is_wanted);
            if waiting.iter().filter(|it| it.pages.is_some()).count() == MOST_OFFERS {
                std::thread::sleep(GLANCE);
                continue;
            }
            // Requests stay in the inbox for as long as they can, since that is bounded.
            let Some(request) = requests.pop_front() else {
                let messages = link.notifications(GLANCE).into_iter();
                requests.extend(messages.filter_map(|it| postcard::from_bytes(&it.message).ok()));
                continue;
            };
            let (request, since): (Request, _) = (request, Instant::now());
            let mut entry = Waiting { link, answer: None, pages: None, since };
            let answer: Answer = match model
                .check(&request.model)
                .and_then(|()| self.answer(link, &request, &mut entry.pages, interrupt))
            {
                Err(seamweld::Error::Run(RunError::Cancelled)) => break,
                outcome => outcome.map_err(|error| error.to_string()),
            };
            let published = link.register(&request.key, encode(&answer).into(), Access::ReadOnly);
            let refusal = answer.err().or(published.as_ref().err().map(ToString::to_string));
            (entry.answer, entry.since) = (published.ok(), Instant::now());
            waiting.push(entry);
            observer(Served { tokens: request.prompt.len(), time: since.elapsed(), refusal });
        }
        Ok(())
    }

    /// Reads one prompt, and offers a copy of its pages, which it leaves in `pages`.
    fn answer(
        &mut self,
        link: &Arc<Engine>,
        request: &Request,
        pages: &mut Option<kv::Cache>,
        interrupt: Option<Interrupt>,
    ) -> Result<Prefilled> {
        let (Request { key, prompt, sampling, seed, .. }, mut sequence) =
            (request, Sequence::default());
        sampling.check()?;
        self.check(prompt)?;
        self.engine.cache.clear();
        let token = self.first_token(&mut sequence, prompt, (*sampling, *seed), interrupt)?;
        self.offer(link, key, &sequence, pages).map_err(from_transfer)?;
        Ok(Prefilled { token, has_turned_keys: self.engine.network.has_turned_keys })
    }

    /// The copy is in memory that decoders on this host can map, and leaves the cache free for the next prompt.
    fn offer(
        &mut self,
        link: &Arc<Engine>,
        key: &str,
        sequence: &Sequence,
        pages: &mut Option<kv::Cache>,
    ) -> transfer::Result<()> {
        let (count, buffers) = (sequence.pages.len(), &self.engine.cache.buffers);
        let layout = layout(&self.engine.network, count);
        let (each, name) = (count * layout.head_bytes, format!("{key}/pages"));
        let memory = match buffers[0].card() {
            Some(card) => Memory::shared_on_gpu(card.number, each * buffers.len())?,
            None => Memory::shared(each * buffers.len())?,
        };
        let tensors = (0..buffers.len()).map(|index| memory.part(index * each, each));
        let tensors = tensors.collect::<transfer::Result<_>>()?;
        let copy =
            pages.insert(kv::Cache::register(link, &name, layout, tensors, Access::ReadOnly)?);
        let (all, options) = (Vec::from_iter(0..count), Options::default());
        lend(&mut self.engine, link, |cache| {
            copy.copy_from(&all.clone().into(), cache, &sequence.blocks().into(), options)
        })
        .and_then(|()| copy.offer(key, all, count, LEASE, options))
        .inspect_err(|_| _ = pages.take().map(|unused| unused.deregister(None)))
    }
}

impl Waiting<'_> {
    fn is_wanted(&self) -> bool {
        self.pages.as_ref().map_or(self.since.elapsed() < LEASE, |it| it.reclaim().is_empty())
    }
}

/// What a stopped decoder still reads is held back by the engine, so there is no need to wait.
impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let at_once = Some(Duration::ZERO);
        _ = self.answer.as_ref().map(|answer| self.link.deregister(answer, at_once));
        _ = self.pages.as_ref().map(|pages| pages.deregister(at_once));
    }
}
