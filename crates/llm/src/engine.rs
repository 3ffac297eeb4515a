//! Runs the network on tokens, with everything but the tokens staying on the device.

use std::sync::Arc;
use std::time::{Duration, Instant};

use seamweld::{
    Buffer, DType, Interrupt, Model, Options, Port, Prepared, Reading, Result, TaskTime,
};

use crate::Sampling;
use crate::cache::{Cache, FEWEST_PAGES, PAGE, Sequence};
use crate::network::{INPUTS, Network, PLACE_WORDS, cache_name};

pub(crate) struct Engine {
    pub network: Arc<Network>,
    pub cache: Cache,
    pub model: Model,
    /// The time spent so far on plans and on packing weights.
    pub compiling: Duration,
    /// If present, it gets the times of each step's tasks, in place of those of the step before.
    pub trace: Option<Vec<TaskTime>>,
    options: Options,
    sampler: Option<(Sampling, Model)>,
    buffers: Buffers,
    /// What the buffer of pages holds. It seldom changes from one step to the next.
    table: Vec<i32>,
}

/// The inputs and outputs of a step, besides the cache. Each keeps its memory while it keeps its size.
struct Buffers {
    ids: Buffer,
    places: Buffer,
    pages: Buffer,
    logits: Buffer,
    chosen: Buffer,
    seeds: Buffer,
}

impl Engine {
    pub fn new(network: Network, options: &Options) -> Result<Self> {
        let network = Arc::new(network);
        let port = |name: &str, dtype| Port { name: name.into(), dtype, shape: None };
        let caches = Vec::from_iter(
            (0..2 * network.config.windows.len())
                .map(|index| port(&cache_name(index), network.dtype)),
        );
        let inputs = [&INPUTS.map(|name| port(name, DType::I32))[..], &caches].concat();
        let outputs =
            [&caches[..], &[port("logits", DType::F32), port("best", DType::I32)]].concat();
        let builder = network.clone();
        let model =
            Model::from_builder(inputs, outputs, move |shapes| builder.build(shapes), options)?;
        let buffers = Buffers {
            ids: model.zeros(0)?,
            places: model.zeros(0)?,
            pages: model.zeros(0)?,
            logits: model.zeros(0)?,
            chosen: model.zeros(0)?,
            seeds: model.zeros(0)?,
        };
        Ok(Self {
            network,
            cache: Cache::default(),
            model,
            compiling: Duration::ZERO,
            trace: None,
            options: Options { scopes: Vec::new(), ..options.clone() },
            sampler: None,
            buffers,
            table: Vec::new(),
        })
    }

    /// Makes sure that `sequence` has pages for `more` tokens.
    pub fn reserve(&mut self, sequence: &mut Sequence, more: usize) -> Result<()> {
        let layout = (2 * self.network.config.windows.len(), self.network.page_bytes());
        self.cache.reserve(sequence, more, &self.model, layout)
    }

    /// Appends as many of `tokens` to each sequence, and computes each one's next logits. Without `tokens` it
    /// appends those that were last chosen, which the host need not have seen yet.
    pub fn advance(
        &mut self,
        sequences: &mut [&mut Sequence],
        tokens: Option<&[u32]>,
        interrupt: Option<Interrupt>,
    ) -> Result<()> {
        let Buffers { ids, chosen, .. } = &mut self.buffers;
        match tokens {
            Some(tokens) => ids.assign(bytemuck::cast_slice(tokens))?,
            None => std::mem::swap(ids, chosen),
        }
        let (batch, count) = (sequences.len(), tokens.map_or(1, |all| all.len() / sequences.len()));
        let mut places = Vec::with_capacity(batch * count * PLACE_WORDS);
        for sequence in sequences.iter_mut() {
            self.reserve(sequence, count)?;
            for position in sequence.length..sequence.length + count {
                places.extend([position as i32, sequence.pages[position / PAGE]]);
            }
            sequence.length += count;
        }
        // A shorter sequence sees its first page again, and masks it.
        let most = self
            .table_width(sequences.iter().map(|sequence| sequence.pages.len()).max().unwrap_or(0));
        let own = |sequence: &Sequence, index| {
            sequence.pages.get(index).copied().unwrap_or(sequence.pages[0])
        };
        let table = Vec::from_iter(
            sequences.iter().flat_map(|sequence| (0..most).map(move |index| own(sequence, index))),
        );

        let prepared = self.prepare(batch, count, most)?;
        let Buffers { ids, places: place_words, pages: page_words, logits, chosen: best, .. } =
            &mut self.buffers;
        place_words.assign(bytemuck::cast_slice(&places))?;
        if table != self.table {
            self.table.clear();
            page_words.assign(bytemuck::cast_slice(&table))?;
            self.table = table;
        }
        logits.resize(prepared.outputs()[self.cache.buffers.len()].bytes)?;
        best.resize(4 * batch)?;
        let mut outputs = Vec::from_iter(self.cache.buffers.iter_mut().chain([logits, best]));
        match &mut self.trace {
            Some(times) => prepared
                .trace_in(&[ids, place_words, page_words], &mut outputs)
                .map(|found| *times = found),
            None => prepared.run_in(&[ids, place_words, page_words], &mut outputs, interrupt),
        }
    }

    /// The width of a page table that holds `pages`. A card takes milliseconds to make a new shape ready, and far
    /// less to mask a few pages.
    fn table_width(&self, pages: usize) -> usize {
        match self.network.has_turned_keys {
            true => pages,
            false => pages.next_multiple_of((pages.next_power_of_two() / 16).max(FEWEST_PAGES)),
        }
    }

    /// The plan for `count` tokens of each of `batch` sequences, which have at most `pages` pages.
    pub fn prepare(&mut self, batch: usize, count: usize, pages: usize) -> Result<Arc<Prepared>> {
        let (capacity, pages) = (self.cache.capacity.max(FEWEST_PAGES), self.table_width(pages));
        let caches = self
            .network
            .page_shapes()
            .map(|[heads, first, second]| [capacity, heads, first, second]);
        let caches = caches
            .iter()
            .map(|shape| &shape[..])
            .cycle()
            .take(2 * self.network.config.windows.len());
        let given = [&[batch, count][..], &[batch, count, PLACE_WORDS], &[batch, pages]];
        prepare(&self.model, &Vec::from_iter(given.into_iter().chain(caches)), &mut self.compiling)
    }

    /// The logits of the last step, row by row.
    pub fn logits(&self) -> Result<Vec<f32>> {
        Ok(bytemuck::pod_collect_to_vec(&self.buffers.logits.read()?))
    }

    /// A token for each row of the last step, drawn with that row's counter and key.
    pub fn choose(&mut self, sampling: Sampling, seeds: &[[u64; 2]]) -> Result<Chosen> {
        let Buffers { logits, chosen, seeds: seed_words, .. } = &mut self.buffers;
        let vocabulary = self.network.config.vocabulary;
        if sampling.temperature > 0.0 {
            let sampler = match self.sampler.take().filter(|(own, _)| *own == sampling) {
                Some(known) => known,
                None => (sampling, Model::from_graph(sampling.graph(vocabulary)?, &self.options)?),
            };
            let shapes = [&[seeds.len(), vocabulary][..], &[seeds.len(), 2]];
            let prepared = prepare(&self.sampler.insert(sampler).1, &shapes, &mut self.compiling)?;
            seed_words.assign(bytemuck::cast_slice(seeds))?;
            prepared.run_in(&[logits, seed_words], &mut [chosen], None)?;
        }
        chosen.start_reading().map(Chosen)
    }
}

/// Tokens that are on their way to the host.
pub(crate) struct Chosen(Reading);

impl Chosen {
    pub fn wait(self) -> Result<Vec<u32>> {
        Ok(bytemuck::pod_collect_to_vec(&self.0.finish()?))
    }
}

/// Adds the time to `compiling` if it takes a new plan.
fn prepare(model: &Model, shapes: &[&[usize]], compiling: &mut Duration) -> Result<Arc<Prepared>> {
    let (start, plans) = (Instant::now(), model.plans_built());
    let prepared = model.prepare(shapes, None)?;
    if model.plans_built() > plans {
        *compiling += start.elapsed();
    }
    Ok(prepared)
}
