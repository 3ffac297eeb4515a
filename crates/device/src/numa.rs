//! NUMA nodes, memory that is known to lie on one, and threads that stay on given processors.

use std::marker::PhantomData;
use std::path::Path;
use std::{io, mem, ptr};

use memmap2::{Advice, MmapMut};

use crate::memory::page_bytes;
use crate::topology::{allowed_processors, memory_limit, read};
use crate::{Access, HUGE_PAGE, populate};

/// A NUMA node of which this process may use something.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    /// The system's number for it. These may have gaps.
    pub id: usize,
    /// The usable processors. Those that share the least come first: a last-level cache each, then a core each.
    pub processors: Vec<usize>,
    /// The size of its memory, or zero if that is barred.
    pub memory_bytes: usize,
    /// The distance to each usable node.
    pub distances: Vec<usize>,
}

/// The nodes of this machine. One that shows none has one.
pub fn nodes() -> Vec<Node> {
    let memories = field(Path::new("/proc/self/status"), "Mems_allowed_list:");
    let (processors, memories) = (allowed_processors(), memories.as_deref().map(numbers));
    let nodes = nodes_under(Path::new("/sys/devices/system"), &processors, memories.as_deref());
    if !nodes.is_empty() {
        return nodes;
    }
    vec![Node { id: 0, processors, memory_bytes: memory_limit(), distances: vec![10] }]
}

/// The nodes that `system`, a folder like `/sys/devices/system`, describes, within what a process is allowed.
pub fn nodes_under(system: &Path, processors: &[usize], memories: Option<&[usize]>) -> Vec<Node> {
    let list = |path: String| numbers(&read(system.join(path)).unwrap_or_default());
    let crowding = |&processor: &usize| {
        ["topology/thread_siblings_list", "cache/index3/shared_cpu_list"].map(|file| {
            let group = list(format!("cpu/cpu{processor}/{file}"));
            group.iter().filter(|other| **other < processor && processors.contains(other)).count()
        })
    };
    let node = |id: usize| {
        let mut usable = list(format!("node/node{id}/cpulist"));
        usable.retain(|processor| processors.contains(processor));
        usable.sort_by_cached_key(crowding);
        let size = kibibytes(&system.join(format!("node/node{id}/meminfo")), "MemTotal:");
        let size = size.filter(|_| memories.is_none_or(|allowed| allowed.contains(&id)));
        let distances = list(format!("node/node{id}/distance"));
        Node { id, processors: usable, memory_bytes: size.unwrap_or(0), distances }
    };
    let online = list("node/online".into()).into_iter().map(node).enumerate();
    let (kept, mut nodes): (Vec<_>, Vec<_>) =
        online.filter(|(_, node)| node.memory_bytes > 0 || !node.processors.is_empty()).unzip();
    for node in &mut nodes {
        node.distances = kept.iter().map(|&at| *node.distances.get(at).unwrap_or(&0)).collect();
    }
    nodes
}

/// How much this process could take now without swapping or being killed.
pub fn available_bytes() -> usize {
    kibibytes(Path::new("/proc/meminfo"), "MemAvailable:").unwrap_or(usize::MAX).min(memory_limit())
}

fn field(file: &Path, name: &str) -> Option<String> {
    read(file)?.lines().find_map(|line| Some(line.split_once(name)?.1.trim().to_owned()))
}

fn kibibytes(file: &Path, name: &str) -> Option<usize> {
    Some(field(file, name)?.strip_suffix(" kB")?.parse::<usize>().ok()? << 10)
}

/// A list as the kernel prints it, such as `0-3,8`.
fn numbers(list: &str) -> Vec<usize> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse::<usize>().ok()?..=last.parse().ok()?)
    };
    list.split([',', ' ']).filter_map(range).flatten().collect()
}

/// Keeps the thread that made it on some processors, until it is dropped.
pub struct Affinity {
    previous: Vec<usize>,
    _on_one_thread: PhantomData<*const ()>,
}

impl Affinity {
    /// An empty list changes nothing.
    pub fn new(processors: &[usize]) -> Self {
        let previous = allowed_processors();
        confine(processors);
        Self { previous, _on_one_thread: PhantomData }
    }
}

impl Drop for Affinity {
    fn drop(&mut self) {
        confine(&self.previous);
    }
}

fn confine(processors: &[usize]) {
    // SAFETY: all zeros is an empty set, which the call refuses, and it is told the size.
    unsafe {
        let mut set: libc::cpu_set_t = mem::zeroed();
        processors.iter().for_each(|&processor| libc::CPU_SET(processor, &mut set));
        libc::sched_setaffinity(0, size_of_val(&set), &set);
    }
}

/// Resident pages of zeros that were asked of one node.
pub struct Pages {
    _mapping: MmapMut,
    address: usize,
    bytes: usize,
}

impl Pages {
    /// A full node spills to others where a strict policy would have the process killed, so ask
    /// [`Self::misplaced`].
    pub fn new(bytes: usize, node: &Node, wants_huge_pages: bool) -> io::Result<Self> {
        const PREFERRED: usize = 1;
        let is_huge = wants_huge_pages && bytes >= HUGE_PAGE;
        let unit = if is_huge { HUGE_PAGE } else { page_bytes() };
        let bytes = bytes.next_multiple_of(unit);
        let mut mapping = MmapMut::map_anon(bytes + unit - page_bytes())?;
        let start = mapping.as_ptr().addr().wrapping_neg() % unit;
        let address = mapping.as_mut_ptr().expose_provenance() + start;
        // Only a hint: a kernel without huge pages refuses it.
        _ = mapping.advise(if is_huge { Advice::HugePage } else { Advice::NoHugePage });
        let mut mask = vec![0_u64; node.id / 64 + 2];
        mask[node.id / 64] = 1 << (node.id % 64);
        let (mask, bits) = (mask.as_ptr(), 64 * mask.len());
        // SAFETY: the range is ours, and the mask has that many bits.
        unsafe { libc::syscall(libc::SYS_mbind, address, bytes, PREFERRED, mask, bits, 0_usize) };
        // Containers often forbid the policy. The pages then land on the node that first touches them.
        let _on_the_node = Affinity::new(&node.processors);
        let pages = &mut mapping[start..][..bytes];
        populate(pages, Access::Write);
        pages.iter_mut().step_by(page_bytes()).for_each(|byte| *byte = 0);
        Ok(Self { _mapping: mapping, address, bytes })
    }

    /// The address of the first page.
    pub fn address(&self) -> usize {
        self.address
    }

    /// How many pages the kernel finds elsewhere than on the node numbered `id`.
    pub fn misplaced(&self, id: usize) -> io::Result<usize> {
        let pages: Vec<usize> =
            (self.address..self.address + self.bytes).step_by(page_bytes()).collect();
        let mut homes = vec![-1_i32; pages.len()];
        let (count, pages, stay) = (pages.len(), pages.as_ptr(), ptr::null::<i32>());
        // SAFETY: with no target nodes it moves nothing, and writes one status for each page.
        let status = unsafe {
            libc::syscall(libc::SYS_move_pages, 0, count, pages, stay, homes.as_mut_ptr(), 0)
        };
        if status < 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(homes.iter().filter(|&&home| home != id as i32).count())
    }
}
