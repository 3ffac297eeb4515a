//! Joins small launches that do not depend on each other. Launches start at least a microsecond apart, however
//! little they do.

use rustc_hash::FxHashMap;
use seamweld_graph::{Size, Value};
use seamweld_kernel::Kernel;
use seamweld_kernel::block::BlockOp;
use seamweld_kernel::ir::Op;
use seamweld_kernel::passes::{Member, abreast};

use super::Gpu;
use crate::{Launch, Schedule};

/// How many launches one may move ahead of, and how many may be joined. Both bound the time that this takes.
const REACH: usize = 6;
const MOST_MEMBERS: usize = 4;
/// The threads that a multiprocessor holds at once, if each has 64 registers.
const RESIDENT_THREADS: i64 = 1024;

pub(crate) fn join_independent(schedule: &mut Schedule, gpu: Gpu) {
    let mut ranks: Vec<Vec<Launch>> = Vec::new();
    for launch in std::mem::take(&mut schedule.launches) {
        // It may run beside another part of its concatenation, but the last of those completes that.
        let mut may_pass = true;
        let passed = ranks.iter_mut().rev().take(REACH).take_while(|rank| {
            let is_free = may_pass && rank.iter().all(|own| is_apart(schedule, own, &launch));
            may_pass = rank.iter().all(|earlier| shared(earlier, &launch).next().is_none());
            is_free
        });
        match passed.filter(|rank| has_room(schedule, rank, &launch, gpu)).last() {
            Some(rank) => rank.push(launch),
            None => ranks.push(vec![launch]),
        }
    }
    let mut known = FxHashMap::default();
    for mut rank in ranks {
        let launch = if rank.len() == 1 {
            rank.remove(0)
        } else {
            join(rank, &mut schedule.kernels, &mut known)
        };
        schedule.launches.push(launch);
    }
}

/// The buffers that one of them writes and the other uses.
fn shared<'l>(a: &'l Launch, b: &'l Launch) -> impl Iterator<Item = &'l usize> {
    [(a, b), (b, a)].into_iter().flat_map(|(writer, user)| {
        writer.buffers[writer.reads..].iter().filter(|buffer| user.buffers.contains(buffer))
    })
}

/// Whether they share nothing but concatenations, of which each writes its own parts.
fn is_apart(schedule: &Schedule, a: &Launch, b: &Launch) -> bool {
    let is_concatenation =
        |value: &Value| matches!(schedule.graph.node(*value).op, seamweld_graph::Op::Concat { .. });
    shared(a, b).all(|buffer| {
        a.groups != b.groups
            && [a, b].iter().all(|launch| !launch.buffers[..launch.reads].contains(buffer))
            && schedule.values.get(*buffer).is_some_and(is_concatenation)
    })
}

/// Whether the blocks of `launch` are like those of `rank`, and all would be resident at once. The hints decide that,
/// with no guards, since results have the same bits either way.
fn has_room(schedule: &Schedule, rank: &[Launch], launch: &Launch, gpu: Gpu) -> bool {
    let form = |launch: &Launch| {
        let kernel = &schedule.kernels[launch.kernel];
        // Checks that an earlier launch has made must stay behind it.
        let has_checks = kernel.instructions().iter().any(|own| matches!(own.op, Op::Check(_)));
        let is_bound = kernel.has(|op| matches!(op, BlockOp::Ring(_)))
            || (has_checks && launch.faults.is_empty());
        let block = kernel.block.as_ref().filter(|_| !is_bound)?;
        Some((block.threads as i64, kernel.lanes(), block.is_coarse))
    };
    let Some((threads, ..)) = form(launch).filter(|own| form(&rank[0]) == Some(*own)) else {
        return false;
    };
    let (all, hint) = (rank.iter().chain([launch]), |size: &Size| schedule.graph.guards.hint(size));
    let scratch_bytes = all.clone().map(|launch| hint(&launch.scratch_bytes)).max().unwrap_or(0);
    let residents =
        (1..=RESIDENT_THREADS / threads).rev().find(|count| gpu.room(*count) >= scratch_bytes);
    rank.len() < MOST_MEMBERS
        && all.map(|launch| hint(&launch.tiles)).sum::<i64>()
            <= residents.unwrap_or(1) * gpu.multiprocessors as i64
}

/// `known` has the kernels that were made so far, by their members' kernels and numbers of faults.
fn join(
    rank: Vec<Launch>,
    kernels: &mut Vec<Kernel>,
    known: &mut FxHashMap<Vec<[usize; 2]>, usize>,
) -> Launch {
    let key = rank.iter().map(|launch| [launch.kernel, launch.faults.len()]).collect();
    let kernel = *known.entry(key).or_insert_with(|| {
        let joined = abreast(&members(&rank, kernels));
        kernels.push(joined);
        kernels.len() - 1
    });
    let reads = rank.iter().flat_map(|launch| &launch.buffers[..launch.reads]);
    let writes = rank.iter().flat_map(|launch| &launch.buffers[launch.reads..]);
    let mut whole = Launch {
        kernel,
        reads: reads.clone().count(),
        buffers: reads.chain(writes).copied().collect(),
        arguments: Vec::new(),
        tiles: Size::ZERO,
        scratch_bytes: Size::ZERO,
        parallel: rank.iter().map(|launch| &launch.parallel).sum(),
        faults: Vec::new(),
        summary: Vec::from_iter(rank.iter().map(|launch| &launch.summary[..])).join(", beside "),
        origin: rank[0].origin.clone(),
        completes: Vec::new(),
        groups: Vec::new(),
    };
    for launch in rank {
        whole.tiles = whole.tiles + launch.tiles;
        whole.scratch_bytes = whole.scratch_bytes.maximum(launch.scratch_bytes);
        whole.arguments.extend(launch.arguments.into_iter().chain([whole.tiles.clone()]));
        whole.faults.extend(launch.faults);
        whole.completes.extend(launch.completes);
        whole.groups.extend(launch.groups);
    }
    whole
}

/// The slots that all read come first, and then those that they write.
fn members<'k>(rank: &[Launch], kernels: &'k [Kernel]) -> Vec<Member<'k>> {
    let (mut reads, mut writes, mut faults) =
        (0.., rank.iter().map(|launch| launch.reads).sum::<usize>().., 0);
    let member = |launch: &Launch| {
        let slots = reads
            .by_ref()
            .take(launch.reads)
            .chain(writes.by_ref())
            .take(launch.buffers.len())
            .collect();
        let first_fault = faults;
        faults += launch.faults.len() as u32;
        Member { kernel: &kernels[launch.kernel], slots, first_fault }
    };
    rank.iter().map(member).collect()
}
