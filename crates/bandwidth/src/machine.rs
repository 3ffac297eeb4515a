//! A description of one rank's devices, and what is near what.

use std::net::IpAddr;
use std::path::Path;
use std::{cmp::Reverse, fs};

use seamweld_device::pci::{self, Adapter, Place};
use seamweld_device::{cuda, numa};
use serde::{Deserialize, Serialize};

use crate::error::{bail, ensure};
use crate::variables::numbers;
use crate::{Error, ExecutorKind, Memory, MemoryKind, Result, Variables};

/// What one rank has. Devices refer to each other by their positions in these lists.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    /// Its host's name.
    pub host: String,
    /// The same for ranks that reach each other by loopback.
    pub network: String,
    /// The host memory that it could take when the run began.
    pub available_bytes: usize,
    /// The NUMA nodes that it may use.
    pub nodes: Vec<Node>,
    /// Its GPUs.
    pub gpus: Vec<Gpu>,
    /// Why it has none, if the driver said.
    pub why_no_gpu: String,
    /// Its RDMA devices; or without any, its network interfaces.
    pub nics: Vec<Nic>,
    /// Whether its GPUs can map the memory of other ranks' GPUs.
    pub is_in_pod: bool,
}

/// A NUMA node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Node {
    /// The system's number for it.
    pub id: usize,
    /// The usable processors, in the order in which threads take them.
    pub processors: Vec<usize>,
    /// The size of its usable memory.
    pub memory_bytes: usize,
    /// The distance to each node.
    pub distances: Vec<usize>,
}

/// A GPU. Rates are rated ones, in GB/s.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    /// Its product name.
    pub name: String,
    /// Its PCI address.
    pub bus: String,
    /// How many multiprocessors it has.
    pub multiprocessors: usize,
    /// The size of its memory.
    pub memory_bytes: usize,
    /// Its memory's rate, read and written together.
    pub memory_rate: Option<f64>,
    /// Its PCIe link's rate each way.
    pub link_rate: Option<f64>,
    /// The nearest NUMA node that has memory.
    pub node: usize,
    /// The other GPUs whose memory it can address.
    pub peers: Vec<usize>,
    /// The equally near NICs, in the order of their slots.
    pub nics: Vec<usize>,
    /// Whether its driver has batched copies.
    pub has_batches: bool,
}

/// An RDMA device or a network interface.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Nic {
    /// The system's name for it.
    pub name: String,
    /// Its PCI address, if it has one.
    pub bus: String,
    /// Whether it is an RDMA device.
    pub has_rdma: bool,
    /// Whether its link is up.
    pub is_active: bool,
    /// Its IP address.
    pub address: Option<IpAddr>,
    /// Its port's rated GB/s.
    pub rate: Option<f64>,
    /// The nearest NUMA node that has memory.
    pub node: usize,
}

impl Machine {
    /// This machine, with the NICs that the variables let be seen.
    pub fn detect(variables: &Variables) -> Result<Self> {
        let read = |path| fs::read_to_string(path).unwrap_or_default().trim().to_owned();
        let namespace = fs::read_link("/proc/self/ns/net").unwrap_or_default();
        let node = |numa::Node { id, processors, memory_bytes, distances }| Node {
            id,
            processors,
            memory_bytes,
            distances,
        };
        let mut machine = Self {
            host: read("/proc/sys/kernel/hostname"),
            network: format!("{} {}", read("/proc/sys/kernel/random/boot_id"), namespace.display()),
            available_bytes: numa::available_bytes(),
            nodes: numa::nodes().into_iter().map(node).collect(),
            ..Self::default()
        };
        let cards = cuda::survey().inspect_err(|why| machine.why_no_gpu = why.to_string());
        let cards = cards.unwrap_or_default().into_iter();
        machine.attach(
            &adapters(variables)?,
            cards.map(|card| (Place::of(&card.bus), card)).collect(),
            variables,
        )?;
        Ok(machine)
    }

    /// Adds NICs and GPUs, and works out from their places which are near each other.
    pub fn attach(
        &mut self,
        adapters: &[Adapter],
        cards: Vec<(Place, cuda::Description)>,
        variables: &Variables,
    ) -> Result<()> {
        self.nics = adapters.iter().map(|adapter| self.nic(adapter, variables)).collect();
        self.is_in_pod = variables.is_on("TB_FORCE_SINGLE_POD")
            || (!cards.is_empty() && cards.iter().all(|(_, card)| card.has_fabric));
        let chosen = numbers(variables.get("CLOSEST_NIC").unwrap_or_default());
        let chosen = chosen.map_err(|error| error.about("CLOSEST_NIC"))?;
        let mut groups = Vec::new();
        for (index, (place, card)) in cards.into_iter().enumerate() {
            let mut nics =
                chosen.get(index).map_or_else(|| nearest(&place, adapters), |&nic| vec![nic]);
            // GPUs that share their nearest NICs each start with another.
            let turn = groups.iter().filter(|&group| *group == nics).count() % nics.len().max(1);
            groups.push(nics.clone());
            nics.rotate_left(turn);
            let cuda::Description {
                name,
                bus,
                multiprocessors,
                memory_bytes,
                peers,
                has_batches,
                ..
            } = card;
            let (node, link_rate) = (self.node_near(&place), place.rate.map(|rate| rate / 1e9));
            let memory_rate = Some(card.memory_rate / 1e9).filter(|&rate| rate > 0.0);
            self.gpus.push(Gpu {
                name,
                bus,
                multiprocessors,
                memory_bytes,
                memory_rate,
                link_rate,
                node,
                peers,
                nics,
                has_batches,
            });
        }
        Ok(())
    }

    fn nic(&self, adapter: &Adapter, variables: &Variables) -> Nic {
        let wants_six = variables.get("IP_ADDRESS_FAMILY") == Some("6");
        Nic {
            name: adapter.name.clone(),
            bus: adapter.place.path.last().cloned().unwrap_or_default(),
            has_rdma: adapter.has_rdma,
            is_active: adapter.is_active,
            address: adapter.addresses.iter().copied().min_by_key(|it| it.is_ipv6() != wants_six),
            rate: adapter.rate.map(|rate| rate / 1e9),
            node: self.node_near(&adapter.place),
        }
    }

    fn node_near(&self, place: &Place) -> usize {
        let home = self.nodes.iter().find(|node| Some(node.id) == place.node);
        let with_memory = (0..self.nodes.len()).filter(|&at| self.nodes[at].memory_bytes > 0);
        with_memory.min_by_key(|&at| home.and_then(|home| home.distances.get(at))).unwrap_or(0)
    }

    pub(crate) fn memories(&self, kind: MemoryKind) -> usize {
        if kind.is_indexed_by_gpu() { self.gpus.len() } else { self.nodes.len() }
    }

    pub(crate) fn executors(&self, kind: ExecutorKind) -> usize {
        match kind {
            ExecutorKind::Cpu => self.nodes.len(),
            ExecutorKind::Nic => self.nics.len(),
            _ => self.gpus.len(),
        }
    }

    /// The node that host memory lies on, or that is nearest to a GPU's.
    pub(crate) fn node_of(&self, memory: Memory) -> usize {
        if memory.kind.is_indexed_by_gpu() { self.gpus[memory.index].node } else { memory.index }
    }

    pub(crate) fn gpu(&self, index: usize) -> Result<&Gpu> {
        match self.gpus.get(index) {
            Some(gpu) => Ok(gpu),
            None if self.why_no_gpu.is_empty() => Err(missing("GPU", index, self.gpus.len())),
            None => bail!("there is no GPU {index}, since {}", self.why_no_gpu),
        }
    }

    pub(crate) fn node(&self, index: usize) -> Result<&Node> {
        self.nodes.get(index).ok_or_else(|| missing("NUMA node", index, self.nodes.len()))
    }

    pub(crate) fn nic_near_gpu(&self, gpu: usize, slot: usize) -> Result<usize> {
        let nics = &self.gpu(gpu)?.nics;
        ensure!(slot < nics.len(), "GPU {gpu} has only {} nearest NIC(s)", nics.len());
        Ok(nics[slot])
    }

    pub(crate) fn nic_near(&self, memory: Memory) -> Result<usize> {
        if memory.kind.is_indexed_by_gpu() {
            return self.nic_near_gpu(memory.index, 0);
        }
        let distances = &self.node(memory.index)?.distances;
        let active = (0..self.nics.len()).filter(|&nic| self.nics[nic].is_active);
        let nearest = active.min_by_key(|&nic| distances.get(self.nics[nic].node));
        nearest.ok_or_else(|| Error::new("there is no active NIC"))
    }
}

pub(crate) fn of_rank(machines: &[Machine], rank: usize) -> Result<&Machine> {
    machines.get(rank).ok_or_else(|| missing("rank", rank, machines.len()))
}

pub(crate) fn missing(what: &str, index: usize, count: usize) -> Error {
    Error::new(format_args!("there is no {what} {index}: there are {count}, numbered from 0"))
}

fn adapters(variables: &Variables) -> Result<Vec<Adapter>> {
    let port = variables.get("IB_PORT_NUMBER").and_then(|port| port.parse().ok()).unwrap_or(1);
    let (mut rdma, mut interfaces) =
        (pci::rdma_adapters(Path::new("/sys"), port), pci::interfaces());
    if let Some(filter) = variables.get("TB_NIC_FILTER") {
        let filter =
            regex_lite::Regex::new(filter).map_err(|it| Error::new(it).about("TB_NIC_FILTER"))?;
        rdma.retain(|adapter| filter.is_match(&adapter.name));
        interfaces.retain(|adapter| filter.is_match(&adapter.name));
    }
    // Bridges and loopback count only where there is nothing on a bus.
    if interfaces.iter().any(|adapter| !adapter.place.path.is_empty()) {
        interfaces.retain(|adapter| !adapter.place.path.is_empty());
    } else {
        interfaces.truncate(1);
    }
    Ok(if rdma.is_empty() { interfaces } else { rdma })
}

/// The active adapters that share the most bridges with `place`, or failing that, its NUMA node.
fn nearest(place: &Place, adapters: &[Adapter]) -> Vec<usize> {
    let distance = |&index: &usize| {
        let other = &adapters[index].place;
        let shared = place.path.iter().zip(&other.path).take_while(|(ours, theirs)| ours == theirs);
        (Reverse(shared.count()), other.node != place.node)
    };
    let active = (0..adapters.len()).filter(|&index| adapters[index].is_active);
    let least = active.clone().map(|index| distance(&index)).min();
    active.filter(|index| Some(distance(index)) == least).collect()
}
