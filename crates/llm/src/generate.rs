//! A loaded model, and the loop that continues a batch of prompts.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};
use std::{panic, thread};

use seamweld::{DType, Device, Error, Interrupt, Options, Result, TaskTime};
use serde_json::Value;
use tokenizers::DecodeStream;

use crate::cache::Sequence;
use crate::config::Config;
use crate::engine::Engine;
use crate::network::Network;
use crate::prefill::Fingerprint;
use crate::source::{GENERATION, Source, TOKENIZER};
use crate::text::{Text, tokenizer_error};
use crate::weights::Weights;
use crate::{PrefillServer, Prompt, Sampling};

/// The most tokens of a prompt in one step, which bounds the memory for intermediates.
const CHUNK: usize = 512;

/// How to continue prompts.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The most new tokens of each sequence.
    pub max_tokens: usize,
    /// How each is chosen.
    pub sampling: Sampling,
    /// Prompt `n` of a batch draws with `seed + n`, whatever the others are. The default is a new seed each time.
    pub seed: Option<u64>,
    /// The tokens that end a sequence. The default is the model's own.
    pub stop_tokens: Option<Vec<u32>>,
}

impl Default for Settings {
    fn default() -> Self {
        Self { max_tokens: 256, sampling: Sampling::default(), seed: None, stop_tokens: None }
    }
}

/// Why a sequence ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finish {
    /// Its last token is a stop token.
    Stop,
    /// It has as many new tokens as were asked for, or has filled the model's context.
    Length,
}

impl Finish {
    /// `stop` or `length`.
    pub fn name(self) -> &'static str {
        if self == Self::Stop { "stop" } else { "length" }
    }
}

/// What followed one prompt.
#[derive(Clone, Debug)]
pub struct Completion {
    /// The new tokens, with the stop token if there is one.
    pub tokens: Vec<u32>,
    /// Their text, without special tokens. It is empty if the model has no tokenizer.
    pub text: String,
    /// Why they end.
    pub finish: Finish,
    /// The time from the prompt to the first token, less any compiling.
    pub prefill: Duration,
    /// The time for all the other tokens, likewise. It includes that of the listener.
    pub decode: Duration,
}

/// Told each piece of text as it is decided, with the number of its prompt. An error stops the batch.
pub type Listener<'a> = &'a mut dyn FnMut(usize, &str) -> Result<()>;

/// A language model on one device.
pub struct LanguageModel {
    /// The process that reads the prompts of [`generate`](Self::generate), if this one does not.
    pub prefill_server: Option<PrefillServer>,
    source: Source,
    fingerprint: Option<Fingerprint>,
    pub(crate) engine: Engine,
    text: Option<Text>,
    stop_tokens: Vec<u32>,
}

/// One prompt on its way.
struct Running {
    number: usize,
    sequence: Sequence,
    stream: Option<DecodeStream>,
    completion: Completion,
    most_tokens: usize,
    key: u64,
}

impl LanguageModel {
    /// Maps a model and packs its weights. `dtype` is `F32` or `BF16`; the default is `BF16` if the weights are that.
    pub fn load(source: &Source, dtype: Option<DType>, options: &Options) -> Result<Self> {
        let (config, weights) = (Config::read(source)?, Weights::open(source)?);
        let dtype = dtype.unwrap_or(if weights.are_bf16() { DType::BF16 } else { DType::F32 });
        if !matches!(dtype, DType::F32 | DType::BF16) {
            return Err(Error::invalid(format!("a model runs in f32 or bf16, not {dtype}")));
        }
        let generation: Value = source.json(GENERATION)?.unwrap_or_default();
        let stops = generation.get("eos_token_id").unwrap_or(&config.stop_tokens);
        let stops = stops.as_array().map_or(std::slice::from_ref(stops), Vec::as_slice);
        let stop_tokens =
            stops.iter().filter_map(|token| token.as_u64()?.try_into().ok()).collect();
        let network =
            Network { config, weights, dtype, has_turned_keys: options.device == Device::Cpu };
        let mut engine = Engine::new(network, options)?;
        // Reading the tokenizer takes about as long as packing the weights, which the first plan does.
        let (plan, text) = thread::scope(|scope| {
            let reader = scope.spawn(|| Text::read(source));
            (
                engine.prepare(1, 1, 1),
                reader.join().unwrap_or_else(|panic| panic::resume_unwind(panic)),
            )
        });
        plan.and(text).map(|text| Self {
            prefill_server: None,
            fingerprint: None,
            source: source.clone(),
            engine,
            text,
            stop_tokens,
        })
    }

    /// The most tokens of one sequence, prompt included.
    pub fn context(&self) -> usize {
        self.engine.network.config.context
    }

    /// The tokens of a prompt.
    pub fn encode(&self, prompt: &Prompt) -> Result<Vec<u32>> {
        self.text.as_ref().ok_or_else(|| self.source.missing(TOKENIZER))?.encode(prompt)
    }

    /// The logits of the token after `prompt`.
    pub fn logits(&mut self, prompt: &[u32]) -> Result<Vec<f32>> {
        self.check(prompt)?;
        self.engine.cache.clear();
        self.prefill(&mut Sequence::default(), prompt, None)?;
        self.engine.logits()
    }

    /// The times of the tasks of one step, which takes the last `count` tokens of `prompt`.
    pub fn trace(&mut self, prompt: &[u32], count: usize) -> Result<Vec<TaskTime>> {
        self.check(prompt)?;
        self.engine.cache.clear();
        let (mut sequence, (earlier, last)) =
            (Sequence::default(), prompt.split_at(prompt.len() - count.clamp(1, prompt.len())));
        self.prefill(&mut sequence, earlier, None)?;
        self.engine.trace = Some(Vec::new());
        let outcome = self.engine.advance(&mut [&mut sequence], Some(last), None);
        outcome.and(Ok(self.engine.trace.take().unwrap_or_default()))
    }

    /// Continues each of `prompts`. They are read one by one, and then take their steps together.
    pub fn generate(
        &mut self,
        prompts: &[Vec<u32>],
        settings: &Settings,
        listener: Listener,
        interrupt: Option<Interrupt>,
    ) -> Result<Vec<Completion>> {
        settings.sampling.check()?;
        prompts.iter().try_for_each(|prompt| self.check(prompt))?;
        let fingerprint = self.prefill_server.is_some().then(|| self.fingerprint()).transpose()?;
        self.engine.cache.clear();
        let mut all = Vec::from_iter(
            prompts.iter().enumerate().map(|(number, prompt)| self.start(number, prompt, settings)),
        );
        for (running, prompt) in
            all.iter_mut().zip(prompts).filter(|(running, _)| running.goes_on())
        {
            let clock = self.clock();
            let (draw, sequence) = ((settings.sampling, running.seed(0)), &mut running.sequence);
            let token = match self.prefill_server.as_mut().zip(fingerprint.clone()) {
                Some((server, model)) => server.first_token(
                    (model, &mut self.engine),
                    sequence,
                    prompt,
                    draw,
                    interrupt,
                )?,
                None => self.first_token(sequence, prompt, draw, interrupt)?,
            };
            running.completion.prefill = self.elapsed(clock);
            // A server's token has not been checked yet.
            self.check(&[token])?;
            self.accept(running, token, settings, listener)?;
        }
        loop {
            let mut batch = Vec::from_iter(all.iter_mut().filter(|running| running.goes_on()));
            if batch.is_empty() {
                return Ok(all.into_iter().map(|running| running.completion).collect());
            }
            self.decode(&mut batch, settings, listener, interrupt)?;
        }
    }

    /// Takes steps until a sequence of `batch` ends. A card gets each step before the host has the tokens of the last,
    /// so it never idles; after a stop token that wastes one step of its sequence.
    fn decode(
        &mut self,
        batch: &mut [&mut Running],
        settings: &Settings,
        listener: Listener,
        interrupt: Option<Interrupt>,
    ) -> Result<()> {
        let last =
            Vec::from_iter(batch.iter().flat_map(|own| own.completion.tokens.last().copied()));
        let left = batch.iter().map(|own| own.most_tokens - own.completion.tokens.len());
        let (mut left, mut given) = (left.min().unwrap_or(0), Some(&last[..]));
        let ahead = usize::from(self.engine.model.card().is_some());
        let (mut coming, mut clock) = (VecDeque::new(), self.clock());
        loop {
            while coming.len() <= ahead && left > 0 {
                let seeds = Vec::from_iter(batch.iter().map(|own| own.seed(coming.len())));
                let mut sequences = Vec::from_iter(batch.iter_mut().map(|own| &mut own.sequence));
                self.engine.advance(&mut sequences, given.take(), interrupt)?;
                coming.push_back(self.engine.choose(settings.sampling, &seeds)?);
                left -= 1;
            }
            let Some(chosen) = coming.pop_front() else { return Ok(()) };
            let (tokens, time) = (chosen.wait()?, self.elapsed(clock));
            clock = self.clock();
            for (running, token) in batch.iter_mut().zip(tokens).filter(|(own, _)| own.goes_on()) {
                running.completion.decode += time;
                self.accept(running, token, settings, listener)?;
                left = if running.goes_on() { left } else { 0 };
            }
        }
    }

    pub(crate) fn fingerprint(&mut self) -> Result<Fingerprint> {
        let make = || Fingerprint::new(&self.source, &self.engine.network);
        let known = self.fingerprint.take().map_or_else(make, Ok)?;
        Ok(self.fingerprint.insert(known).clone())
    }

    /// Reads `prompt` into `sequence`, and draws the token after it.
    pub(crate) fn first_token(
        &mut self,
        sequence: &mut Sequence,
        prompt: &[u32],
        (sampling, seed): (Sampling, [u64; 2]),
        interrupt: Option<Interrupt>,
    ) -> Result<u32> {
        self.prefill(sequence, prompt, interrupt)?;
        Ok(self.engine.choose(sampling, &[seed])?.wait()?[0])
    }

    pub(crate) fn check(&self, prompt: &[u32]) -> Result<()> {
        let Config { context, vocabulary, .. } = self.engine.network.config;
        let problem =
            match (prompt.len(), prompt.iter().find(|token| **token as usize >= vocabulary)) {
                (0, _) => "the prompt has no tokens".into(),
                (length, _) if length > context => format!(
                    "the prompt has {length} tokens, but the model's context holds {context}"
                ),
                (_, Some(token)) => format!("token {token} is not among the model's {vocabulary}"),
                _ => return Ok(()),
            };
        Err(Error::invalid(problem))
    }

    fn start(&self, number: usize, prompt: &[u32], settings: &Settings) -> Running {
        let (prefill, decode) = (Duration::ZERO, Duration::ZERO);
        Running {
            number,
            key: settings
                .seed
                .unwrap_or_else(|| RandomState::new().hash_one(()))
                .wrapping_add(number as u64),
            sequence: Sequence::default(),
            stream: self.text.as_ref().map(|text| text.stream(prompt)),
            completion: Completion {
                tokens: Vec::new(),
                text: String::new(),
                finish: Finish::Length,
                prefill,
                decode,
            },
            // The last token needs no place in the context.
            most_tokens: settings.max_tokens.min(self.context() + 1 - prompt.len()),
        }
    }

    fn prefill(
        &mut self,
        sequence: &mut Sequence,
        prompt: &[u32],
        interrupt: Option<Interrupt>,
    ) -> Result<()> {
        let length = prompt.len().div_ceil(prompt.len().div_ceil(CHUNK).max(1)).max(1);
        prompt.chunks(length).try_for_each(|chunk| {
            self.engine.advance(&mut [&mut *sequence], Some(chunk), interrupt)
        })
    }

    fn accept(
        &mut self,
        running: &mut Running,
        token: u32,
        settings: &Settings,
        listener: Listener,
    ) -> Result<()> {
        running.completion.tokens.push(token);
        if settings.stop_tokens.as_ref().unwrap_or(&self.stop_tokens).contains(&token) {
            running.completion.finish = Finish::Stop;
        } else if let Some(stream) = &mut running.stream
            && let Some(text) = stream.step(&[token]).map_err(tokenizer_error)?
        {
            running.completion.text += &text;
            listener(running.number, &text)?;
        }
        if !running.goes_on() {
            self.engine.cache.release(std::mem::take(&mut running.sequence));
        }
        Ok(())
    }

    fn clock(&self) -> (Instant, Duration) {
        (Instant::now(), self.engine.compiling)
    }

    fn elapsed(&self, (start, compiling): (Instant, Duration)) -> Duration {
        start.elapsed().saturating_sub(self.engine.compiling - compiling)
    }
}

impl Running {
    fn goes_on(&self) -> bool {
        self.completion.finish != Finish::Stop && self.completion.tokens.len() < self.most_tokens
    }

    /// The counter and the key of the draw after the next `skipped`.
    fn seed(&self, skipped: usize) -> [u64; 2] {
        [(self.completion.tokens.len() + skipped) as u64, self.key]
    }
}
