//! What an explanation holds. Its parts refer to each other by their positions in its lists.

use serde::Serialize;

use crate::TaskTime;

/// What one call does, why, and how fast. Times are in seconds.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Explanation {
    /// The name of the processor or the card.
    pub device: String,
    /// The instruction set.
    pub target: String,
    /// The most threads of a processor that a call uses, or zero on a GPU.
    pub threads: usize,
    /// Each input's name, type and shape.
    pub inputs: Vec<String>,
    /// The median time of a call, with its inputs and outputs on the device.
    pub seconds: f64,
    /// What the device can do at best.
    pub limits: Limits,
    /// How the times and the limits were found, a sentence or two each.
    pub method: Vec<String>,
    /// The plans that the call runs. Most models have one.
    pub stages: Vec<Stage>,
    /// The launches of all stages, in the order in which they first run.
    pub launches: Vec<Launch>,
    /// The memory that launches read and write.
    pub buffers: Vec<Buffer>,
    /// The distinct kernels of the launches.
    pub kernels: Vec<Kernel>,
    /// The tasks of one call, for a Chrome trace. They name their launches by this list's numbers.
    #[serde(skip)]
    pub tasks: Vec<TaskTime>,
}

/// The best rates of a device. An interpreter has none.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Limits {
    /// Sizes in bytes from the smallest on, each with the bytes a second at which that much memory or more streams.
    pub bandwidths: Vec<(f64, f64)>,
    /// The kinds of arithmetic that the call does, such as `f32`, each with its operations a second.
    pub arithmetic: Vec<(String, f64)>,
}

/// One plan of a call.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Stage {
    /// Why it is a plan of its own. It is empty for the only one.
    pub role: String,
    /// How often it ran in the call.
    pub runs: usize,
    /// The memory that it needs for intermediates.
    pub arena_bytes: usize,
    /// How many launches packed its weights, once.
    pub setup_launches: usize,
    /// The value of each symbol, and what the plan assumes of them.
    pub guards: Vec<String>,
}

/// One kernel applied to all its tiles.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Launch {
    /// Its stage.
    pub stage: usize,
    /// Its kernel.
    pub kernel: usize,
    /// `product`, `attention`, `reduction`, `elementwise`, `scatter`, `sort`, `check` or `kernel`.
    pub kind: &'static str,
    /// The source node that it ends in.
    pub name: String,
    /// Its loops and its tiling.
    pub summary: String,
    /// What tuning chose in place of the cost model.
    pub tuned: Option<String>,
    /// The nodes that are fused in it, each after its operands.
    pub nodes: Vec<Node>,
    /// The buffers that it reads.
    pub reads: Vec<usize>,
    /// The buffers that it writes.
    pub writes: Vec<usize>,
    /// The number of its tiles.
    pub tiles: usize,
    /// The threads that share the tiles, or on a GPU those of each tile.
    pub threads: usize,
    /// The scratch or shared memory of a tile.
    pub scratch_bytes: usize,
    /// The arithmetic of one run. A multiply-add counts twice, and any other operation once.
    pub operations: f64,
    /// The bytes that one run must read and write at least.
    pub bytes: f64,
    /// Its median time in a call, over all the runs of its stage.
    pub seconds: f64,
    /// The time that memory alone would need at its limit, over the time that it took.
    pub memory_share: Option<f64>,
    /// The same for arithmetic.
    pub arithmetic_share: Option<f64>,
}

impl Launch {
    /// Its share of the limit that it comes nearest to, and the name of that limit.
    pub fn share(&self) -> Option<(f64, &'static str)> {
        let shares =
            [self.memory_share.zip(Some("memory")), self.arithmetic_share.zip(Some("arithmetic"))];
        shares.into_iter().flatten().max_by(|a, b| a.0.total_cmp(&b.0))
    }
}

/// A primitive of a stage's simplified graph.
#[derive(Clone, Debug, Serialize)]
pub struct Node {
    /// Its number in that graph.
    pub value: usize,
    /// What it does.
    pub operation: String,
    /// Its type and shape.
    pub tensor: String,
    /// The source node that it came from.
    pub origin: String,
    /// The numbers of its operands in that graph.
    pub operands: Vec<usize>,
}

/// A piece of memory.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Buffer {
    /// The port or the source node whose value it holds.
    pub name: String,
    /// That value's number in its stage's graph.
    pub value: Option<usize>,
    /// Its type and shape.
    pub tensor: String,
    /// `input`, `output`, `weights` or `arena`.
    pub home: &'static str,
    /// Its size.
    pub bytes: usize,
    /// Where it starts in the arena.
    pub offset: Option<usize>,
    /// For an input of a stage, the output of an earlier one that it is.
    pub source: Option<usize>,
    /// Why the launches that write it were not fused with those that read it.
    pub reason: Option<&'static str>,
}

/// The code of a kernel.
#[derive(Clone, Debug, Serialize)]
pub struct Kernel {
    /// Its kernel IR.
    pub ir: String,
    /// Its machine code or PTX.
    pub assembly: String,
}
