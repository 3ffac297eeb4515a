//! What is copied, from where, to where and by what.

use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};

/// One executor adds its sources and writes the result to every destination. Each has an allocation of its own.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Transfer {
    /// With none, the destinations are filled.
    pub sources: Vec<Memory>,
    /// What moves the data.
    pub executor: Executor,
    /// For a NIC, the index of the other end's executor.
    pub far_index: Option<usize>,
    /// For a nearest NIC, which of the equally near ones each end takes.
    pub slots: [usize; 2],
    /// With none, the sources are only read.
    pub destinations: Vec<Memory>,
    /// Threads, blocks, batch entries or queue pairs. In a config, 0 asks for a search.
    pub sub_executors: usize,
    /// The size of each source and destination. In a config, 0 stands for the command line's.
    pub bytes: usize,
}

/// A kind of memory on one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[allow(missing_docs)]
pub struct Memory {
    pub rank: usize,
    pub kind: MemoryKind,
    pub index: usize,
}

/// The memory letters. The index of the first five is a NUMA node, and that of the others a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum MemoryKind {
    /// `C`
    Pinned,
    /// `B`, which on NVIDIA is the same as `C`.
    Coherent,
    /// `D`, AMD's alone.
    NonCoherent,
    /// `K`, AMD's alone.
    Uncached,
    /// `H`
    Unpinned,
    /// `P`: pinned, on the node nearest a GPU.
    NearGpu,
    /// `G`
    Device,
    /// `F`, AMD's alone.
    FineDevice,
    /// `U`, AMD's alone.
    UncachedDevice,
    /// `M`
    Managed,
}

/// A kind of executor on one device. They sort as TransferBench prints them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Executor {
    pub rank: usize,
    pub kind: ExecutorKind,
    pub index: usize,
}

/// The executor letters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ExecutorKind {
    /// `C`: threads of a NUMA node.
    Cpu,
    /// `G`: a kernel on a GPU.
    Kernel,
    /// `D`: a GPU's copy engines.
    Engine,
    /// `I`
    Nic,
    /// `N`: the NIC nearest a GPU.
    NearestNic,
    /// `B`: a GPU's batched copy.
    Batch,
}

impl MemoryKind {
    /// In the order of `CPU_MEM_TYPE`.
    pub(crate) const OF_CPUS: [Self; 5] =
        [Self::Pinned, Self::Coherent, Self::NonCoherent, Self::Uncached, Self::Unpinned];
    /// In the order of `GPU_MEM_TYPE`.
    pub(crate) const OF_GPUS: [Self; 4] =
        [Self::Device, Self::FineDevice, Self::UncachedDevice, Self::Managed];
    pub(crate) const LETTERS: &str = "CBDKHPGFUM";

    pub(crate) fn from_letter(letter: char) -> Option<Self> {
        let mut all = Self::OF_CPUS.into_iter().chain([Self::NearGpu]).chain(Self::OF_GPUS);
        all.find(|kind| kind.letter() == letter)
    }

    pub(crate) fn letter(self) -> char {
        Self::LETTERS.as_bytes()[self as usize].into()
    }

    pub(crate) fn is_indexed_by_gpu(self) -> bool {
        self >= Self::NearGpu
    }

    pub(crate) fn is_on_gpu(self) -> bool {
        self >= Self::Device
    }

    /// What it is, if only AMD's runtime can allocate it.
    pub(crate) fn of_amd(self) -> Option<&'static str> {
        match self {
            Self::NonCoherent => Some("non-coherent host memory"),
            Self::Uncached => Some("uncached host memory"),
            Self::FineDevice => Some("fine-grained device memory"),
            Self::UncachedDevice => Some("uncached device memory"),
            _ => None,
        }
    }

    pub(crate) fn at(self, rank: usize, index: usize) -> Memory {
        Memory { rank, kind: self, index }
    }
}

impl ExecutorKind {
    pub(crate) const LETTERS: &str = "CGDINB";

    pub(crate) fn from_letter(letter: char) -> Option<Self> {
        let all = [Self::Cpu, Self::Kernel, Self::Engine, Self::Nic, Self::NearestNic, Self::Batch];
        all.into_iter().find(|kind| kind.letter() == letter)
    }

    pub(crate) fn letter(self) -> char {
        Self::LETTERS.as_bytes()[self as usize].into()
    }

    pub(crate) fn name(self) -> &'static str {
        ["CPU", "GPU", "DMA", "NIC", "NIC", "BMA"][self as usize]
    }

    pub(crate) fn is_nic(self) -> bool {
        matches!(self, Self::Nic | Self::NearestNic)
    }

    pub(crate) fn is_on_gpu(self) -> bool {
        matches!(self, Self::Kernel | Self::Engine | Self::Batch)
    }

    pub(crate) fn at(self, rank: usize, index: usize) -> Executor {
        Executor { rank, kind: self, index }
    }
}

impl Transfer {
    /// A transfer by anything but a NIC, which also needs [`Self::far_index`].
    pub fn new(
        sources: impl IntoIterator<Item = Memory>,
        executor: Executor,
        destinations: impl IntoIterator<Item = Memory>,
        sub_executors: usize,
        bytes: usize,
    ) -> Self {
        let (sources, destinations) = (Vec::from_iter(sources), Vec::from_iter(destinations));
        Self {
            sources,
            executor,
            far_index: None,
            slots: [0; 2],
            destinations,
            sub_executors,
            bytes,
        }
    }

    /// The sources, and then the destinations.
    pub(crate) fn ends(&self) -> impl Iterator<Item = Memory> + Clone {
        self.sources.iter().chain(&self.destinations).copied()
    }

    /// The sources, the executor and the destinations as a config has them.
    pub(crate) fn spell(&self, with_ranks: bool) -> [String; 3] {
        let rank = |rank| if with_ranks { format!("R{rank}") } else { String::new() };
        let side = |side: &[Memory]| match side {
            [] => "N".into(),
            _ => side.iter().map(|memory| format!("{}{memory}", rank(memory.rank))).collect(),
        };
        let slot = |slot: usize| (slot > 0).then(|| char::from(b'A' + slot as u8));
        let Executor { kind, index, .. } = self.executor;
        let mut executor = format!("{}{}{index}", rank(self.executor.rank), kind.letter());
        executor.extend(slot(self.slots[0]));
        executor.extend(self.far_index.map(|far| format!(".{far}")));
        executor.extend(slot(self.slots[1]));
        [side(&self.sources), executor, side(&self.destinations)]
    }

    /// Such as `G0->G0->G1`.
    pub fn route(&self, with_ranks: bool) -> String {
        self.spell(with_ranks).join("->")
    }

    /// One advanced line that runs `transfers`.
    pub(crate) fn line(transfers: &[Self], with_ranks: bool) -> String {
        let tuple = |one: &Self| {
            format!(" ({} {} {})", one.route(with_ranks), one.sub_executors, one.bytes)
        };
        format!("-{}{}", transfers.len(), transfers.iter().map(tuple).collect::<String>())
    }
}

impl Display for Memory {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        write!(out, "{}{}", self.kind.letter(), self.index)
    }
}
