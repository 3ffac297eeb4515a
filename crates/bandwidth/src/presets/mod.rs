//! The named benchmarks. Each reads its variables, plans Transfers for the described machines, and prints its table.

#![forbid(unsafe_code)]

mod collective;
mod help;
mod network;
mod pairs;
mod shapes;
mod smoke;
mod sweep;

use crate::error::{bail, ensure};
use crate::session::Session;
use crate::{Error, Executor, ExecutorKind, Memory, MemoryKind, Result};

pub(crate) struct Preset {
    name: &'static str,
    about: &'static str,
    run: fn(&mut Session) -> Result<()>,
    /// The common variables that it gives other defaults.
    pub defaults: &'static [(&'static str, &'static str)],
    /// TransferBench's later presets fail with status 2.
    is_newer: bool,
}

const fn older(
    name: &'static str,
    run: fn(&mut Session) -> Result<()>,
    about: &'static str,
) -> Preset {
    Preset { name, about, run, defaults: &[], is_newer: false }
}

const fn newer(
    name: &'static str,
    run: fn(&mut Session) -> Result<()>,
    about: &'static str,
) -> Preset {
    Preset { is_newer: true, ..older(name, run, about) }
}

impl Preset {
    const fn with(self, defaults: &'static [(&'static str, &'static str)]) -> Self {
        Self { defaults, ..self }
    }

    pub fn start(&self, session: &mut Session) -> Result<()> {
        if session.given_bytes == Some(0) {
            session
                .variables
                .warnings
                .push(format!("A preset sweeps no sizes, so it uses {} bytes", session.bytes()));
        }
        if !matches!(self.name, "envvars" | "help" | "presets") {
            session.variables.heading(&format!("{} Related", self.name));
        }
        (self.run)(session)
            .map_err(|error| if self.is_newer { error.of_newer_preset() } else { error })
    }
}

const PRESETS: &[Preset] = &[
    older("a2a", collective::all_to_all, "All pairs of GPUs at once").with(&[("GFX_UNROLL", "2")]),
    older("a2a_n", network::all_to_all_by_gpu, "All pairs of GPUs at once, by their nearest NICs"),
    older("a2asweep", collective::all_to_all_sweep, "a2a over kernel shapes"),
    newer("bmasweep", shapes::batch_sweep, "One GPU to all, by copy engine and by batched copy"),
    newer("empty", shapes::empty, "The cost of a launch").with(&[("NUM_ITERATIONS", "5")]),
    older("envvars", help::variables, "Lists the variables"),
    newer("gfxsweep", shapes::kernel_sweep, "One expression over kernel shapes"),
    newer("hbm", shapes::memory_reads, "The best rate of reading a GPU's own memory")
        .with(&[("NUM_ITERATIONS", "100")]),
    older("healthcheck", of_amd, "AMD's alone: limits for the MI300"),
    older("help", help::grammar, "Explains config lines"),
    newer("nica2a", network::all_to_all_by_nic, "All pairs of NICs at once"),
    newer("nicp2p", network::pairs, "Each pair of NICs"),
    newer("nicrings", network::rings, "A ring through the ranks for each NIC"),
    older("one2all", pairs::one_to_all, "One GPU with each subset of the others"),
    older("p2p", pairs::peer_to_peer, "Each pair of CPUs and GPUs, one way and both"),
    newer("poda2a", collective::pod_all_to_all, "a2a across the ranks of a GPU fabric")
        .with(&[("GFX_UNROLL", "2")]),
    newer("podp2p", collective::pod_pairs, "Each pair of GPUs across the ranks of a GPU fabric"),
    older("presets", list, "Lists the presets"),
    newer("rings", collective::rings, "Rings of GPUs at once"),
    older("rsweep", sweep::random, "Random sets of Transfers"),
    older("scaling", pairs::scaling, "One GPU to every device, over numbers of blocks"),
    older(
        "schmoo",
        pairs::schmoo,
        "Local and remote reads, writes and copies, over numbers of blocks",
    ),
    newer("smoketest", smoke::run, "Fourteen checks of copy engines and kernels").with(&[
        ("NUM_ITERATIONS", "2"),
        ("NUM_WARMUPS", "0"),
        ("ALWAYS_VALIDATE", "1"),
    ]),
    older("sweep", sweep::ordered, "Every set of Transfers, in order"),
    newer("tdmsweep", of_amd, "AMD's alone: the tensor mover"),
    newer("wallclock", of_amd, "AMD's alone: the skew between chiplets' timers"),
];

pub(crate) fn find(name: &str) -> Option<&'static Preset> {
    PRESETS.iter().find(|preset| preset.name == name)
}

fn list(session: &mut Session) -> Result<()> {
    session.line("Available Presets:");
    PRESETS
        .iter()
        .for_each(|preset| session.line(format!("  {:>12} - {}", preset.name, preset.about)));
    Ok(())
}

fn of_amd(session: &mut Session) -> Result<()> {
    bail!(
        "{} is for AMD's hardware alone; smoketest and --baseline check other machines",
        session.report.command[0]
    )
}

/// A GPU of some rank.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Device {
    rank: usize,
    index: usize,
}

impl Device {
    fn memory(self, kind: MemoryKind) -> Memory {
        kind.at(self.rank, self.index)
    }

    fn executor(self, kind: ExecutorKind) -> Executor {
        kind.at(self.rank, self.index)
    }

    fn label(self, noun: &str, with_rank: bool) -> String {
        let rank = if with_rank { format!("R{} ", self.rank) } else { String::new() };
        format!("{rank}{noun} {:02}", self.index)
    }
}

/// The variables that several presets have.
impl Session<'_> {
    fn gpu_count(&mut self) -> Result<usize> {
        let all = self.machines.iter().map(|machine| machine.gpus.len()).min().unwrap_or(0);
        self.variables.number("NUM_GPU_DEVICES", all, 0..=all, "GPUs to use on each rank")
    }

    fn cpu_count(&mut self) -> Result<usize> {
        let all = self.machines[0].nodes.len();
        self.variables.number("NUM_CPU_DEVICES", all, 0..=all, "NUMA nodes to use")
    }

    /// Each rank's GPUs in turn, of which each must have `least`.
    fn gpus(&mut self, least: usize) -> Result<Vec<Device>> {
        let preset = self.report.command[0].clone();
        self.require_gpus(least, &preset)?;
        let count = self.gpu_count()?;
        ensure!(count >= least, "{preset} needs {least} GPU(s), and NUM_GPU_DEVICES is {count}");
        Ok((0..self.machines.len())
            .flat_map(|rank| (0..count).map(move |index| Device { rank, index }))
            .collect())
    }

    fn gpu_index(
        &mut self,
        name: &'static str,
        default: usize,
        meaning: &'static str,
    ) -> Result<Device> {
        let index = self.variables.number(name, default, crate::settings::ANY, meaning)?;
        self.machines[0]
            .gpu(index)
            .map(|_| Device { rank: 0, index })
            .map_err(|error: Error| error.about(name))
    }

    fn multiprocessors(&self) -> usize {
        self.machines
            .iter()
            .flat_map(|it| &it.gpus)
            .map(|gpu| gpu.multiprocessors)
            .min()
            .unwrap_or(1)
    }

    fn gpu_memory(&mut self, name: &'static str, default: usize) -> Result<MemoryKind> {
        self.memory(name, default, &MemoryKind::OF_GPUS, "GPU memory: 0 device; 3 managed")
    }

    fn cpu_memory(&mut self, name: &'static str, default: usize) -> Result<MemoryKind> {
        self.memory(name, default, &MemoryKind::OF_CPUS, "Host memory: 0 or 1 pinned; 4 unpinned")
    }

    /// A default that only AMD has falls to the first of `kinds`.
    fn memory(
        &mut self,
        name: &'static str,
        default: usize,
        kinds: &[MemoryKind],
        meaning: &'static str,
    ) -> Result<MemoryKind> {
        if let (None, Some(what)) = (self.variables.get(name), kinds[default].of_amd()) {
            let instead = if kinds[0].is_on_gpu() { "device memory" } else { "pinned host memory" };
            self.variables.warnings.push(format!("The default {name}={default} is {what}, which only AMD's runtime has; using {instead}"));
            self.variables.prefer(name, "0");
        }
        let kind = kinds[self.variables.number(name, default, 0..=kinds.len() - 1, meaning)?];
        kind.of_amd().map_or(Ok(kind), |what| {
            bail!("{name} asks for {what}, which only AMD's runtime has; use 0")
        })
    }

    fn gpu_executor(&mut self, name: &'static str) -> ExecutorKind {
        let uses_engine = self.variables.flag(name, false, "Copy by the engines, not by a kernel");
        if uses_engine { ExecutorKind::Engine } else { ExecutorKind::Kernel }
    }

    fn reads_remotely(&mut self) -> bool {
        self.variables.flag(
            "USE_REMOTE_READ",
            false,
            "The executor is at: 0 the source; 1 the destination",
        )
    }

    /// For each matrix that is asked for, whether its pairs copy both ways at once.
    fn ways(&mut self) -> Result<&'static [bool]> {
        let mode = self.variables.number("P2P_MODE", 0, 0..=2, "0 all; 1 one way; 2 both ways")?;
        Ok([&[false, true][..], &[false], &[true]][mode])
    }

    fn shows_details(&mut self) -> bool {
        self.variables.flag("SHOW_DETAILS", false, "Show each Transfer too")
    }

    /// A list that is not empty.
    fn choices(
        &mut self,
        name: &'static str,
        default: &str,
        meaning: &'static str,
    ) -> Result<Vec<usize>> {
        let list = self.variables.list(name, default, meaning)?;
        ensure!(!list.is_empty(), "{name} is empty");
        Ok(list)
    }

    fn sweep_bounds(
        &mut self,
        most: usize,
        meaning: &'static str,
    ) -> Result<std::ops::RangeInclusive<usize>> {
        let least = self.variables.number("SWEEP_MIN", 1, 1..=1 << 16, meaning)?;
        Ok(least
            ..=self.variables.number(
                "SWEEP_MAX",
                most.max(least),
                least..=1 << 16,
                "And the most",
            )?)
    }

    /// The letters of a variable, each one of `allowed`.
    fn letters(
        &mut self,
        name: &'static str,
        default: &str,
        allowed: &str,
        meaning: &'static str,
    ) -> Result<Vec<char>> {
        let letters: Vec<_> =
            self.variables.text(name, default, meaning).to_uppercase().chars().collect();
        for (position, letter) in letters.iter().enumerate() {
            ensure!(allowed.contains(*letter), "{name} has '{letter}', which is none of {allowed}");
            ensure!(!letters[..position].contains(letter), "{name} has '{letter}' twice");
        }
        Ok(letters)
    }
}

/// Each item with each, itself included.
fn every_pair<T: Copy>(items: &[T]) -> impl Iterator<Item = [T; 2]> {
    items.iter().flat_map(move |&from| items.iter().map(move |&to| [from, to]))
}

/// Every `stride`th item, then those after them, and so on.
fn strided<T: Copy>(items: &[T], stride: usize) -> Vec<T> {
    (0..stride.min(items.len()))
        .flat_map(|first| items[first..].iter().step_by(stride).copied())
        .collect()
}

/// Every way to choose `size` of `count` things, in lexicographic order.
fn subsets(count: usize, size: usize) -> impl Iterator<Item = Vec<usize>> {
    std::iter::successors((size <= count).then(|| (0..size).collect()), move |last: &Vec<usize>| {
        let moved = (0..size).rfind(|&position| last[position] < count - size + position)?;
        Some(last[..moved].iter().copied().chain(last[moved] + 1..).take(size).collect())
    })
}
