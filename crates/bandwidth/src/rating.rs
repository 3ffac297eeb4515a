//! The rated speed that bounds a Transfer, where one is known.

use serde::{Deserialize, Serialize};

use crate::{Machine, MemoryKind, Transfer};

/// The link that bounds a Transfer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rating {
    /// What it is.
    pub link: String,
    /// Its rated GB/s.
    pub rated_gbps: f64,
    /// The share of that which the Transfer used. A copy within a memory crosses its bus twice.
    pub share: f64,
}

/// Host memory and the links between GPUs have no rating that the system tells.
pub(crate) fn rate(transfer: &Transfer, gbps: f64, machines: &[Machine]) -> Option<Rating> {
    let rating = |link: String, rated_gbps: f64, crossings: usize| Rating {
        link,
        rated_gbps,
        share: gbps * crossings as f64 / rated_gbps,
    };
    let executor = transfer.executor;
    if executor.kind.is_nic() {
        let ends = transfer.nics(machines).ok()?;
        let [near, far] = ends.map(|end| &machines[end.rank]);
        let [ours, theirs] = [&near.nics[ends[0].index], &far.nics[ends[1].index]];
        let slower = if theirs.rate? < ours.rate? { theirs } else { ours };
        return (near.network != far.network).then_some(rating(
            format!("NIC {}", slower.name),
            slower.rate?,
            1,
        ));
    }
    let is_own = |kind, index| kind == MemoryKind::Device && index == executor.index;
    let is_rated = |end: crate::Memory| {
        end.rank == executor.rank && (is_own(end.kind, end.index) || !end.kind.is_on_gpu())
    };
    if !executor.kind.is_on_gpu() || !transfer.ends().all(is_rated) {
        return None;
    }
    let gpu = &machines[executor.rank].gpus[executor.index];
    let sides = [&transfer.sources, &transfer.destinations];
    let [reads, writes] = sides.map(|side| side.iter().filter(|end| !end.kind.is_on_gpu()).count());
    Some(match reads.max(writes) {
        0 => {
            // A copy engine reads its source once for each destination.
            let is_kernel = executor.kind == crate::ExecutorKind::Kernel;
            let crossings = if is_kernel { transfer.ends().count() } else { 2 * sides[1].len() };
            rating(format!("GPU {}'s memory", executor.index), gpu.memory_rate?, crossings)
        }
        crossings => {
            rating(format!("GPU {}'s PCIe link", executor.index), gpu.link_rate?, crossings)
        }
    })
}
