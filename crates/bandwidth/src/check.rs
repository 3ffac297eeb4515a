//! Whether described machines can run a Test.

use std::collections::BTreeMap;

use crate::error::{bail, ensure};
use crate::machine::of_rank;
use crate::{ExecutorKind, Machine, Memory, MemoryKind, Result, Settings, Transfer, Wiring};

/// The most sources, and the most destinations, of a generated kernel.
const MOST_ENDS: usize = 8;
const MOST_THREADS: usize = 4096;
const MOST_SUB_EXECUTORS: usize = 1 << 16;
const MOST_QUEUE_PAIRS: usize = 64;

/// Names the first thing that is wrong, and its Transfer.
pub(crate) fn check(
    settings: &Settings,
    transfers: &[Transfer],
    machines: &[Machine],
) -> Result<()> {
    settings.check()?;
    ensure!(!transfers.is_empty(), "the Test has no Transfer");
    for (number, transfer) in transfers.iter().enumerate() {
        check_transfer(settings, transfer, machines).map_err(|error| {
            let with_ranks = machines.len() > 1
                || transfer.executor.rank > 0
                || transfer.ends().any(|end| end.rank > 0);
            error.about(format_args!("Transfer {number} ({})", transfer.route(with_ranks)))
        })?;
    }
    check_threads(transfers, machines.len())?;
    check_room(settings, transfers, machines)
}

pub(crate) fn check_transfer(
    settings: &Settings,
    transfer: &Transfer,
    machines: &[Machine],
) -> Result<()> {
    let Transfer { executor, bytes, sub_executors, .. } = *transfer;
    ensure!(
        bytes > 0 && bytes.is_multiple_of(4),
        "its size, {bytes} bytes, must be a positive multiple of 4"
    );
    ensure!(transfer.ends().next().is_some(), "the source and the destination are both null");
    ensure!(
        sub_executors > 0 || executor.kind == ExecutorKind::Engine,
        "it has no sub-executors; only executor G can search for their number"
    );
    let most = if executor.kind.is_nic() { MOST_QUEUE_PAIRS } else { MOST_SUB_EXECUTORS };
    ensure!(sub_executors <= most, "{sub_executors} sub-executors are over the limit of {most}");
    for end in transfer.ends() {
        check_memory(end, machines).map_err(|error| error.about(format_args!("memory '{end}'")))?;
    }
    check_executor(settings, transfer, machines)
        .map_err(|error| error.about(format_args!("executor '{}'", transfer.spell(false)[1])))
}

fn check_memory(memory: Memory, machines: &[Machine]) -> Result<()> {
    let machine = of_rank(machines, memory.rank)?;
    if let Some(what) = memory.kind.of_amd() {
        let instead = match memory.kind {
            MemoryKind::UncachedDevice => {
                "G, or H in a file for TransferBench 1.60, where U was unpinned host memory"
            }
            MemoryKind::FineDevice => "G",
            _ => "C",
        };
        bail!("only AMD's runtime has {what}; use {instead}");
    }
    if memory.kind.is_indexed_by_gpu() {
        return machine.gpu(memory.index).map(drop);
    }
    ensure!(
        machine.node(memory.index)?.memory_bytes > 0,
        "that node has no memory that this process may use"
    );
    Ok(())
}

fn check_executor(settings: &Settings, transfer: &Transfer, machines: &[Machine]) -> Result<()> {
    let (executor, ends) =
        (transfer.executor, [transfer.sources.len(), transfer.destinations.len()]);
    let machine = of_rank(machines, executor.rank)?;
    if executor.kind.is_nic() {
        return Wiring::new(transfer, machines, settings).map(drop);
    }
    ensure!(
        transfer.far_index.is_none(),
        "a sub-index picks one of AMD's chiplets or engines; leave it out"
    );
    match executor.kind {
        ExecutorKind::Cpu => {
            let processors = &machine.node(executor.index)?.processors;
            ensure!(!processors.is_empty(), "that node has no processor that this process may use");
        }
        ExecutorKind::Kernel => {
            machine.gpu(executor.index)?;
            ensure!(
                !settings.copies_only || ends == [1, 1],
                "GFX_KERNEL=1 allows one source and one destination"
            );
        }
        kind => {
            let has_batches = machine.gpu(executor.index)?.has_batches;
            ensure!(
                has_batches || kind != ExecutorKind::Batch,
                "batched copies need a driver for CUDA 12.8"
            );
            ensure!(
                ends[0] == 1 && ends[1] > 0,
                "it needs one source and at least one destination"
            );
        }
    }
    let is_generated = matches!(executor.kind, ExecutorKind::Cpu | ExecutorKind::Kernel);
    ensure!(
        !is_generated || ends.iter().all(|&count| count <= MOST_ENDS),
        "it takes at most {MOST_ENDS} sources and {MOST_ENDS} destinations"
    );
    transfer.ends().try_for_each(|end| check_reach(transfer, end, machines))
}

fn check_reach(transfer: &Transfer, end: Memory, machines: &[Machine]) -> Result<()> {
    let executor = transfer.executor;
    if end.rank != executor.rank {
        let in_pod = [end.rank, executor.rank].iter().all(|&rank| machines[rank].is_in_pod);
        ensure!(
            in_pod && executor.kind.is_on_gpu() && end.kind == MemoryKind::Device,
            "{end} is on rank {}, which takes a NIC, or device memory on a GPU fabric",
            end.rank
        );
        return Ok(());
    }
    match (executor.kind, end.kind) {
        (ExecutorKind::Cpu, MemoryKind::Device) => {
            bail!("a CPU cannot address {end}; it can address managed memory, M")
        }
        (ExecutorKind::Kernel, MemoryKind::Unpinned) => {
            bail!("a kernel cannot address {end}, which is not pinned; use C")
        }
        (ExecutorKind::Kernel, MemoryKind::Device) if end.index != executor.index => {
            let peers = &machines[end.rank].gpus[executor.index].peers;
            ensure!(
                peers.contains(&end.index),
                "it has no peer access to {end}; executor D can copy without"
            );
            Ok(())
        }
        _ => Ok(()),
    }
}

fn check_threads(transfers: &[Transfer], ranks: usize) -> Result<()> {
    let mut threads = vec![0; ranks];
    for transfer in transfers {
        let kind = transfer.executor.kind;
        let has_many = kind == ExecutorKind::Cpu || kind.is_nic();
        threads[transfer.executor.rank] += if has_many { transfer.sub_executors } else { 1 };
    }
    let most = threads.into_iter().max().unwrap_or(0);
    ensure!(
        most <= MOST_THREADS,
        "the Test needs {most} threads on one rank, and the limit is {MOST_THREADS}"
    );
    Ok(())
}

/// Linux would grant more than it has, and kill the process once that was used.
fn check_room(settings: &Settings, transfers: &[Transfer], machines: &[Machine]) -> Result<()> {
    let mut needs: BTreeMap<String, (usize, usize)> = BTreeMap::new();
    for (end, bytes) in transfers.iter().flat_map(|one| one.ends().map(|end| (end, one.bytes))) {
        let machine = &machines[end.rank];
        let mut need = |place: String, room: usize| {
            let (total, _) = needs.entry(place).or_insert((0, room));
            *total = total.saturating_add(bytes).saturating_add(settings.byte_offset);
        };
        if end.kind.is_on_gpu() {
            need(
                format!("GPU {} of rank {}", end.index, end.rank),
                machine.gpus[end.index].memory_bytes,
            );
        } else {
            let node = &machine.nodes[machine.node_of(end)];
            need(format!("NUMA node {} of {}", node.id, machine.host), node.memory_bytes);
            need(format!("host {}", machine.host), machine.available_bytes);
        }
    }
    match needs.into_iter().find(|(_, (total, room))| total > room) {
        Some((place, (total, room))) => {
            bail!(
                "the Test does not fit in memory: it needs {total} bytes on {place}, which has {room}"
            )
        }
        None => Ok(()),
    }
}
