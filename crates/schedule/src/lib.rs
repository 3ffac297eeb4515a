//! Schedules: each fused group becomes a kernel that does one tile of it, and a launch that says how many
//! tiles there are.
//!
//! Sizes that are symbolic stay arguments of the kernel, tile sizes among them. The order of a sum
//! depends on the target and on guarded size classes, never on the tiling or the number of threads.

#![forbid(unsafe_code)]

mod axes;
mod bands;
mod gpu;
mod loops;
mod precision;
mod product;
mod repeated;
mod terms;
mod tile;
mod tuning;

use std::sync::Arc;

use rustc_hash::FxHashMap;
use seamweld_fuse::{Fused, Nest, Products, Refusal, Storage};
use seamweld_graph::{Error, Graph, Guards, Size, Value};
use seamweld_kernel::{Dots, Kernel, Target};

pub use gpu::Gpu;
pub use precision::Precision;
pub use repeated::schedule_loop;
pub use seamweld_fuse::{Body, Fusion, Group, Home};
pub use tuning::{Candidate, Tuning};

/// The limits of a device, as the cost model sees them.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    /// The vectors and registers.
    pub target: Target,
    /// How many threads share the tiles of a launch.
    pub threads: usize,
    /// The first-level data cache of one core.
    pub l1_bytes: usize,
    /// The second-level cache of one core.
    pub l2_bytes: usize,
    /// The cache that the cores share.
    pub l3_bytes: usize,
    /// The processor's dot-product instructions.
    pub dots: Dots,
    /// What `F32` contractions may be computed in.
    pub precision: Precision,
    /// What the user has chosen in place of the cost model.
    pub tuning: Tuning,
    /// The GPU that calls run on, if they do. Setup runs on the processor all the same.
    pub gpu: Option<Gpu>,
}

impl Machine {
    fn products(&self) -> Products {
        let is_processor = self.gpu.is_none();
        let (pack_bf16, round_to_bf16) =
            (is_processor && self.dots.bf16, self.precision == Precision::BF16);
        Products {
            are_cheap: !is_processor || (pack_bf16 && round_to_bf16),
            stream_few_rows: !is_processor,
            multiprocessors: self.gpu.map_or(0, |gpu| gpu.multiprocessors as i64),
            keeps_weights: false,
            pack_bf16,
            round_to_bf16,
            fusion: Fusion {
                shares_no_sums: self.tuning.may_reorder_sums && is_processor && self.threads == 1,
                ..self.tuning.fusion
            },
        }
    }
}

/// Everything that a plan needs, short of machine code and memory.
pub struct Schedule {
    /// The simplified graph. Its guards are the plan's, on top of those of the source graph.
    pub graph: Graph,
    /// The distinct kernels.
    pub kernels: Vec<Kernel>,
    /// The memory that launches read and write. A buffer lives from its first launch to its last.
    pub buffers: Vec<Buffer>,
    /// Launches that read only constants and run once, in order: folding and the packing of weights.
    pub setup: Vec<Launch>,
    /// Launches that run on every call, in order.
    pub launches: Vec<Launch>,
    /// Why each stored intermediate was not fused into its users.
    pub refusals: Vec<Refusal>,
    /// The fused groups, each with the candidate that scheduled it.
    pub groups: Vec<(Group, Candidate)>,
    /// The value that each buffer holds. Later buffers pass between the launches of one group.
    pub values: Vec<Value>,
    /// How often the graph runs, if it is the body of a loop and the launches make all the trips. Inputs that are slices,
    /// and outputs that are stacked, are then whole.
    pub trips: Option<Size>,
}

/// A piece of memory. Inputs and outputs are dense and row-major.
pub struct Buffer {
    /// Who provides it.
    pub home: Home,
    /// Its size, which is constant unless it is an input, an output or in the arena.
    pub bytes: Size,
}

/// One kernel applied to all its tiles.
pub struct Launch {
    /// The index of the kernel.
    pub kernel: usize,
    /// The buffer in each slot: those read, then those written.
    pub buffers: Vec<usize>,
    /// How many of the buffers are only read.
    pub reads: usize,
    /// The kernel's scalar arguments.
    pub arguments: Vec<Size>,
    /// The number of tiles, which may run in any order and at once.
    pub tiles: Size,
    /// The scratch memory that a tile needs.
    pub scratch_bytes: Size,
    /// Positive when the work is worth sharing among threads.
    pub parallel: Size,
    /// By fault code: the node whose index was out of range. The fault's detail is the index. It is empty if an
    /// earlier launch has made the same checks.
    pub faults: Vec<String>,
    /// One line that says what the launch does.
    pub summary: String,
    /// The name of the source node that it ends in.
    pub origin: Arc<str>,
    /// The values of the graph that are whole after this launch.
    pub completes: Vec<Stored>,
    /// The groups that it works on. One that only checks indices has none.
    pub groups: Vec<usize>,
}

/// Where a value of the graph is in memory.
pub struct Stored {
    /// The value.
    pub value: Value,
    /// Its buffer.
    pub buffer: usize,
    /// The step of each axis, in elements.
    pub strides: Vec<Size>,
}

/// Fuses and schedules the part of `graph` that `outputs` (indices into its outputs) need, for all sizes
/// that are like `hints`.
pub fn schedule(
    graph: &Graph,
    hints: &[i64],
    outputs: &[usize],
    machine: &Machine,
) -> Result<Schedule, Error> {
    schedule_with(graph, hints, outputs, machine, &mut |_| machine.tuning.candidate)
}

/// The same, where `choose` names the candidate for each distinct group that calls run.
pub fn schedule_with(
    graph: &Graph,
    hints: &[i64],
    outputs: &[usize],
    machine: &Machine,
    choose: &mut dyn FnMut(&Body) -> Candidate,
) -> Result<Schedule, Error> {
    let fused = seamweld_fuse::fuse(graph, hints, outputs, machine.products())?;
    let context = Context::new(machine, &fused);
    assemble(fused, context, None, choose)
}

/// The launches of all groups. If calls run just one, its recipe may be `given`.
fn assemble(
    Fused { graph, groups, storage, refusals }: Fused,
    mut context: Context,
    mut given: Option<Recipe>,
    choose: &mut dyn FnMut(&Body) -> Candidate,
) -> Result<Schedule, Error> {
    let machine = context.machine;
    let buffer = |storage: &Storage| {
        let held = graph
            .shape(storage.value)
            .iter()
            .enumerate()
            .filter(|(axis, _)| !storage.band_axes.contains(axis));
        let bytes = held.map(|(_, extent)| extent).product::<Size>()
            * graph.dtype(storage.value).bytes() as i64;
        Buffer { home: storage.home.clone(), bytes }
    };
    let buffers = storage.iter().map(buffer).collect();

    let mut schedule = Schedule {
        graph,
        kernels: Vec::new(),
        buffers,
        setup: Vec::new(),
        launches: Vec::new(),
        refusals,
        groups: Vec::new(),
        values: storage.iter().map(|storage| storage.value).collect(),
        trips: None,
    };

    let mut last_writer = vec![0; storage.len()];
    for (index, group) in groups.iter().enumerate() {
        group.slots[group.reads..].iter().for_each(|buffer| last_writer[*buffer] = index);
    }
    let mut recipes: FxHashMap<(&Body, Option<Gpu>), (Recipe, Candidate)> = FxHashMap::default();
    let (mut candidates, mut filled) = (Vec::new(), Filled::default());
    for (index, group) in groups.iter().enumerate() {
        let gpu = machine.gpu.filter(|_| !group.is_setup);
        let (recipe, candidate) = recipes.entry((&group.body, gpu)).or_insert_with(|| {
            let candidate = if group.is_setup { Candidate::Best } else { choose(&group.body) };
            let given = given.take_if(|_| !group.is_setup);
            (given.unwrap_or_else(|| context.recipe(&group.body, gpu, candidate)), candidate)
        });
        candidates.push(*candidate);
        let completed =
            group.slots[group.reads..].iter().filter(|buffer| last_writer[**buffer] == index);
        let stored = |&buffer: &usize| Stored {
            value: storage[buffer].value,
            buffer,
            strides: storage[buffer].strides.clone(),
        };
        let first = schedule.launches.len();
        schedule.add(group, recipe, &context.kernels, &mut filled, completed.map(stored).collect());
        schedule.launches[first..].iter_mut().for_each(|launch| launch.groups.push(index));
        if let Some(checks) =
            gpu.and_then(|gpu| gpu::early_checks(group, &schedule.buffers, gpu, &mut context))
        {
            schedule.check_first(group, first, checks);
        }
    }
    drop(recipes);
    schedule.groups = groups.into_iter().zip(candidates).collect();
    machine.tuning.check(&schedule)?;
    schedule.graph.guards = context.guards;
    schedule.kernels = context.kernels;
    match machine.gpu {
        Some(gpu) => {
            gpu::join_independent(&mut schedule, gpu);
            gpu::settle_inputs(&mut schedule);
        }
        None => bands::join(&mut schedule, &storage, machine.target),
    }
    schedule.drop_unused_kernels();
    Ok(schedule)
}

/// What the schedules of one graph share.
struct Context {
    machine: Machine,
    guards: Guards,
    kernels: Vec<Kernel>,
}

impl Context {
    fn new(machine: &Machine, fused: &Fused) -> Self {
        Self { machine: *machine, guards: fused.graph.guards.clone(), kernels: Vec::new() }
    }

    fn recipe(&mut self, body: &Body, gpu: Option<Gpu>, candidate: Candidate) -> Recipe {
        let whole = self.machine;
        self.machine.tuning.candidate = candidate;
        // Threads share the bands, and not the tiles of one.
        self.machine.threads = if body.band.is_empty() { whole.threads } else { 1 };
        let recipe = match (gpu, &body.nest) {
            (Some(gpu), _) => gpu::schedule(body, gpu, self),
            (_, Nest::Product(_)) => product::schedule(body, self),
            _ => loops::schedule(body, self),
        };
        self.machine.threads = whole.threads;
        recipe
    }
}

/// How to run any group with a given body.
struct Recipe {
    /// Steps that each fill one more slot of this many bytes, after the body's own. Those in which the processor
    /// rearranges constants run once, and the others on every call.
    preparations: Vec<(Step, Size)>,
    step: Step,
}

impl From<Step> for Recipe {
    fn from(step: Step) -> Self {
        Self { preparations: Vec::new(), step }
    }
}

/// A launch in terms of a body's slots.
struct Step {
    kernel: usize,
    /// The body's slot for each of the kernel's: those read, then those written.
    slots: Vec<usize>,
    reads: usize,
    arguments: Vec<Size>,
    tiles: Size,
    scratch_bytes: Size,
    parallel: Size,
    summary: String,
}

impl Schedule {
    /// A sentence for each intermediate that is stored, which says why.
    pub fn reasons(&self) -> impl Iterator<Item = String> {
        self.refusals.iter().map(|refusal| {
            let node = self.graph.node(refusal.value);
            format!("{} of '{}' is stored: {}", node.op.name(), node.origin, refusal.reason)
        })
    }

    fn drop_unused_kernels(&mut self) {
        let Self { kernels, setup, launches, .. } = self;
        let mut used = Vec::from_iter(setup.iter().chain(&*launches).map(|launch| launch.kernel));
        used.sort_unstable();
        used.dedup();
        let mut numbers = 0..;
        kernels
            .retain(|_| numbers.next().is_some_and(|number| used.binary_search(&number).is_ok()));
        for launch in setup.iter_mut().chain(launches) {
            launch.kernel = used.partition_point(|kernel| *kernel < launch.kernel);
        }
    }

    /// Puts `checks` before all other launches. Those of `group`, from `first` on, then cannot be the first to fail.
    fn check_first(&mut self, group: &Group, first: usize, checks: Vec<(Step, Size)>) {
        self.launches[first..].iter_mut().for_each(|launch| launch.faults.clear());
        for (step, bytes) in checks {
            let buffers = [&group.slots[..], &[self.buffers.len()]].concat();
            self.buffers.push(Buffer { home: Home::Arena, bytes });
            self.launches.insert(0, step.launch(group, &buffers, Vec::new()));
        }
    }

    fn add(
        &mut self,
        group: &Group,
        recipe: &Recipe,
        kernels: &[Kernel],
        filled: &mut Filled,
        completes: Vec<Stored>,
    ) {
        let (mut buffers, first) = (group.slots.clone(), self.launches.len());
        for (step, bytes) in &recipe.preparations {
            buffers.push(self.buffers.len());
            let is_once = kernels[step.kernel].block.is_none()
                && step.slots[..step.reads]
                    .iter()
                    .all(|slot| group.body.fixed_slots.get(*slot) != Some(&false));
            let (home, launches) = match is_once {
                true => (Home::Prepared, &mut self.setup),
                false => (Home::Arena, &mut self.launches),
            };
            let launch = step.launch(group, &buffers, Vec::new());
            let (reads, writes) = launch.buffers.split_at(launch.reads);
            if let [own] = *writes
                && own == self.buffers.len()
                && let key =
                    (kernels[launch.kernel].clone(), reads.to_vec(), launch.arguments.clone())
                && let first = *filled.entry(key).or_insert(own)
                && first != own
            {
                *buffers.last_mut().expect("it was just added") = first;
                continue;
            }
            self.buffers.push(Buffer { home, bytes: bytes.clone() });
            launches.push(launch);
        }
        let launches = if group.is_setup { &mut self.setup } else { &mut self.launches };
        launches.push(recipe.step.launch(group, &buffers, completes));
        gpu::drop_repeated_checks(&mut self.launches[first..], kernels);
    }
}

/// The buffer that a kernel has filled already from some others and some sizes. So all the layers of a model share the summary of its
/// mask, and two products the copy of an operand.
type Filled = FxHashMap<(Kernel, Vec<usize>, Vec<Size>), usize>;

fn named(summary: &str, origin: &str) -> String {
    if origin.is_empty() { summary.into() } else { format!("{summary} for '{origin}'") }
}

impl Step {
    fn launch(&self, group: &Group, buffers: &[usize], completes: Vec<Stored>) -> Launch {
        Launch {
            kernel: self.kernel,
            buffers: self.slots.iter().map(|slot| buffers[*slot]).collect(),
            reads: self.reads,
            arguments: self.arguments.clone(),
            tiles: self.tiles.clone(),
            scratch_bytes: self.scratch_bytes.clone(),
            parallel: self.parallel.clone(),
            faults: group.faults.clone(),
            summary: named(&self.summary, &group.origin),
            origin: group.origin.clone(),
            completes,
            groups: Vec::new(),
        }
    }
}
