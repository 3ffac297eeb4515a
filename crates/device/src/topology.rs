//! What this process may use of the machine, read once from the operating system.

use std::collections::HashSet;
use std::path::Path;
use std::sync::OnceLock;
use std::{fs, mem, thread};

/// The processors that this process may use, and their caches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Topology {
    /// How many threads can run at once, given the affinity mask and the cgroup's quota.
    pub threads: usize,
    /// How many of those can have a core to themselves.
    pub cores: usize,
    /// The size of one core's first-level data cache.
    pub l1_bytes: usize,
    /// The size of one core's second-level cache.
    pub l2_bytes: usize,
    /// The size of the last-level cache.
    pub l3_bytes: usize,
}

impl Topology {
    /// This machine. Where the system does not tell a cache's size, a common one stands in.
    pub fn get() -> &'static Self {
        static TOPOLOGY: OnceLock<Topology> = OnceLock::new();
        TOPOLOGY.get_or_init(Self::detect)
    }

    fn detect() -> Self {
        let threads = thread::available_parallelism().map_or(1, usize::from);
        let processors = allowed_processors();
        let mut caches = [32 << 10, 512 << 10, 8 << 20];
        for index in 0..4 {
            if let Some((level @ 1..=3, bytes)) =
                data_cache(processors.first().map_or(0, |&first| first), index)
            {
                caches[level - 1] = bytes;
            }
        }
        let [l1_bytes, l2_bytes, l3_bytes] = caches;
        let cores = count_cores(&processors).map_or(threads, |cores| cores.clamp(1, threads));
        Self { threads, cores, l1_bytes, l2_bytes, l3_bytes }
    }
}

/// The processor's product name, or else that of its architecture.
pub fn processor_name() -> String {
    let facts = read("/proc/cpuinfo").unwrap_or_default();
    let name = facts.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    name.map_or(std::env::consts::ARCH, |(_, name)| name.trim()).to_owned()
}

pub(crate) fn allowed_processors() -> Vec<usize> {
    // SAFETY: all zeros is an empty set, the call is told its size, and every number asked about is within it.
    unsafe {
        let mut set: libc::cpu_set_t = mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&set), &mut set);
        (0..libc::CPU_SETSIZE as usize)
            .filter(|&processor| libc::CPU_ISSET(processor, &set))
            .collect()
    }
}

/// `None` when no core runs more than one thread.
fn count_cores(processors: &[usize]) -> Option<usize> {
    read("/sys/devices/system/cpu/smt/active")
        .filter(|active| active == "1" && !processors.is_empty())?;
    let siblings = |processor| {
        read(format!("/sys/devices/system/cpu/cpu{processor}/topology/thread_siblings_list"))
    };
    Some(processors.iter().map(siblings).collect::<Option<HashSet<_>>>()?.len())
}

/// The level and size of one of a processor's caches, unless it holds only instructions.
fn data_cache(processor: usize, index: usize) -> Option<(usize, usize)> {
    let field =
        |name| read(format!("/sys/devices/system/cpu/cpu{processor}/cache/index{index}/{name}"));
    field("type").filter(|kind| kind != "Instruction")?;
    let kibibytes: usize =
        field("size")?.strip_suffix('K')?.parse().ok().filter(|&size| size > 0)?;
    Some((field("level")?.parse().ok()?, kibibytes << 10))
}

/// The most memory that this process could ever hold: the machine's, or its cgroup's if that is less.
pub(crate) fn memory_limit() -> usize {
    static LIMIT: OnceLock<usize> = OnceLock::new();
    *LIMIT.get_or_init(|| {
        // SAFETY: all zeros is a valid `sysinfo`, which the call fills in.
        let machine = unsafe {
            let mut info: libc::sysinfo = mem::zeroed();
            (libc::sysinfo(&mut info) == 0)
                .then(|| (info.totalram + info.totalswap) as usize * info.mem_unit as usize)
        };
        let groups = read("/proc/self/cgroup").unwrap_or_default();
        groups
            .lines()
            .filter_map(group_memory_limit)
            .chain(machine)
            .min()
            .unwrap_or(isize::MAX as usize)
    })
}

/// The tightest limit on a line of `/proc/self/cgroup`, or on any group above it.
fn group_memory_limit(line: &str) -> Option<usize> {
    let (root, file, group) = match line.split_once(':')?.1.split_once(":/")? {
        ("", group) => ("/sys/fs/cgroup", "memory.max", group),
        ("memory", group) => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
        _ => return None,
    };
    Path::new(group)
        .ancestors()
        .filter_map(|group| read(Path::new(root).join(group).join(file))?.parse().ok())
        .min()
}

pub(crate) fn read(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}
