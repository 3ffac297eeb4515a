//! Joins the launches of a chain of groups into one, whose tiles are their [bands](Body::band).
//!
//! Each group was scheduled for one band, whose position its kernel takes as its first arguments. What only passes
//! between the groups lives in scratch memory.

use rustc_hash::FxHashMap;
use seamweld_fuse::{Body, Storage};
use seamweld_graph::Size;
use seamweld_kernel::passes::{Given, inline};
use seamweld_kernel::{Builder, Kernel, Pointer, Scalar, Target};

use crate::tile::{Arguments, CACHE_LINE, SHARED_WORK, round_up};
use crate::{Launch, Schedule};

/// All that the joined kernel depends on.
#[derive(PartialEq, Eq, Hash)]
struct Wiring {
    /// The extent of each variable of a band.
    extents: Vec<Size>,
    members: Vec<Member>,
    /// Where the members' own scratch memory starts.
    scratch_start: Size,
}

#[derive(PartialEq, Eq, Hash)]
struct Member {
    kernel: usize,
    tiles: Size,
    arguments: Vec<Size>,
    slots: Vec<Slot>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Slot {
    Buffer(usize),
    /// At this many bytes.
    Scratch(Size),
}

pub(crate) fn join(schedule: &mut Schedule, storage: &[Storage], target: Target) {
    let mut chains: Vec<Vec<Launch>> = Vec::new();
    for launch in std::mem::take(&mut schedule.launches) {
        match chains.last_mut().filter(|_| schedule.groups[launch.groups[0]].0.continues_band) {
            Some(chain) => chain.push(launch),
            None => chains.push(vec![launch]),
        }
    }
    let mut known = FxHashMap::default();
    for mut chain in chains {
        if chain.len() == 1 {
            schedule.launches.append(&mut chain);
            continue;
        }
        let is_private =
            |buffer: usize| storage.get(buffer).is_some_and(|own| !own.band_axes.is_empty());
        let (mut launch, wiring) = wire(schedule, chain, is_private);
        (launch.kernel, launch.arguments) =
            Clone::clone(known.entry(wiring).or_insert_with_key(|wiring| {
                let (kernel, arguments) = wiring.kernel(&schedule.kernels, target);
                schedule.kernels.push(kernel);
                (schedule.kernels.len() - 1, arguments)
            }));
        schedule.launches.push(launch);
    }
}

/// The launch of `chain`, short of its kernel and arguments, and what those are made from.
fn wire(
    schedule: &Schedule,
    chain: Vec<Launch>,
    is_private: impl Fn(usize) -> bool,
) -> (Launch, Wiring) {
    let Body { band, extents, .. } = &schedule.groups[chain[0].groups[0]].0.body;
    let extents = Vec::from_iter(band.iter().map(|variable| extents[variable.0].clone()));
    let written = distinct(chain.iter().flat_map(|launch| &launch.buffers[launch.reads..]));
    let (private, writes): (Vec<_>, Vec<_>) =
        written.iter().partition(|buffer| is_private(**buffer));
    let reads = distinct(
        chain.iter().flat_map(|launch| &launch.buffers).filter(|own| !written.contains(own)),
    );
    let buffers = [&reads[..], &writes].concat();

    let mut slots = FxHashMap::from_iter(
        buffers.iter().enumerate().map(|(slot, buffer)| (*buffer, Slot::Buffer(slot))),
    );
    let mut scratch_start = Size::ZERO;
    for buffer in private {
        slots.insert(buffer, Slot::Scratch(scratch_start.clone()));
        scratch_start = scratch_start + round_up(&schedule.buffers[buffer].bytes, CACHE_LINE);
    }
    let member = |launch: &Launch| Member {
        kernel: launch.kernel,
        tiles: launch.tiles.clone(),
        arguments: launch.arguments[band.len()..].to_vec(),
        slots: launch.buffers.iter().map(|buffer| slots[buffer].clone()).collect(),
    };
    let members = chain.iter().map(member).collect();

    let bands: Size = extents.iter().product();
    let work: Size = chain.iter().map(|launch| &launch.parallel + SHARED_WORK).sum();
    let summaries = Vec::from_iter(chain.iter().map(|launch| &launch.summary[..]));
    let own_scratch =
        chain.iter().fold(Size::ZERO, |most, launch| most.maximum(&launch.scratch_bytes));
    let launch = Launch {
        kernel: 0,
        buffers,
        reads: reads.len(),
        arguments: Vec::new(),
        scratch_bytes: &scratch_start + own_scratch,
        parallel: work * &bands - SHARED_WORK,
        faults: Vec::new(),
        summary: format!("{bands} bands of {}", summaries.join(", then ")),
        tiles: bands,
        origin: chain[chain.len() - 1].origin.clone(),
        groups: chain.iter().flat_map(|launch| &launch.groups).copied().collect(),
        completes: chain
            .into_iter()
            .flat_map(|launch| launch.completes)
            .filter(|own| !is_private(own.buffer))
            .collect(),
    };
    (launch, Wiring { extents, members, scratch_start })
}

fn distinct<'b>(buffers: impl Iterator<Item = &'b usize>) -> Vec<usize> {
    buffers.fold(Vec::new(), |mut seen, buffer| {
        seen.extend((!seen.contains(buffer)).then_some(buffer));
        seen
    })
}

impl Wiring {
    /// The kernel that does one band, and its arguments.
    fn kernel(&self, kernels: &[Kernel], target: Target) -> (Kernel, Vec<Size>) {
        let mut builder = Builder::for_target(kernels[self.members[0].kernel].lanes(), target);
        let mut sizes = Arguments::default();
        let (mut band, mut position) = (builder.tile(), Vec::new());
        for extent in self.extents.iter().rev() {
            let extent = sizes.scalar(&mut builder, extent);
            position.insert(0, builder.rem(band, extent));
            band = builder.div(band, extent);
        }
        for member in &self.members {
            let mut pointer = |slot: &Slot| slot.pointer(&mut builder, &mut sizes);
            let scratch = pointer(&Slot::Scratch(self.scratch_start.clone()));
            let buffers = Vec::from_iter(member.slots.iter().map(pointer));
            let own = member.arguments.iter().map(|size| sizes.scalar(&mut builder, size));
            let arguments: Vec<Scalar> = position.iter().copied().chain(own).collect();
            let (first, end) = (builder.int(0), sizes.scalar(&mut builder, &member.tiles));
            let (tile, _) = builder.begin_loop(first, end, 1, &[]);
            let given = Given { tile, buffers: &buffers, arguments: &arguments, scratch };
            builder = inline(builder, &kernels[member.kernel], &given);
            builder.end_loop(&[]);
        }
        (builder.finish(), sizes.0)
    }
}

impl Slot {
    fn pointer(&self, builder: &mut Builder, sizes: &mut Arguments) -> Pointer {
        match self {
            Self::Buffer(slot) => builder.buffer(*slot),
            Self::Scratch(offset) => {
                let (scratch, offset) = (builder.scratch(), sizes.scalar(builder, offset));
                builder.advance(scratch, offset)
            }
        }
    }
}
