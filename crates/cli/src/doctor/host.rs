//! The processor, its threads and its memory.

use std::path::{Path, PathBuf};

use seamweld_device::Topology;

use super::{Finding, System, gibibytes};

/// The features that kernels use, by the names that Linux gives them.
const FEATURES: [&str; 8] =
    ["avx2", "fma", "f16c", "avx512f", "avx512_vnni", "avx512_bf16", "avx_vnni", "asimd"];

const PASS_THROUGH: &str = "In a virtual machine, pass the host's processor through (-cpu host).";

/// `target` is the instruction set in which a kernel has just run, or why none could.
pub(super) fn processor(system: System, target: Result<String, String>) -> Finding {
    let field = |name| system.field("proc/cpuinfo", name);
    let flags = field("flags").or_else(|| field("Features")).unwrap_or_default();
    let has = |feature: &str| flags.split_whitespace().any(|own| own == feature);
    let name = field("model name").unwrap_or(std::env::consts::ARCH.into());
    let features = Vec::from_iter(FEATURES.into_iter().filter(|feature| has(feature))).join(" ");
    let about = if features.is_empty() { name } else { format!("{name}, with {features}") };
    let best = match () {
        _ if ["avx512f", "avx512vl", "avx512bw", "avx512dq"].into_iter().all(has) => "avx512",
        _ if ["avx2", "fma", "f16c", "bmi2"].into_iter().all(has) => "avx2",
        _ => "",
    };
    match target {
        Err(cause) if cause.contains("SEAMWELD_ISA") => {
            Finding::error("processor", format!("{about}: {cause}"), "Unset SEAMWELD_ISA.")
        }
        Err(cause) if cause.contains("not supported") => {
            Finding::error("processor", format!("{about}: {cause}"), PASS_THROUGH)
        }
        Err(cause) => Finding::error(
            "processor",
            format!("{about}: {cause}"),
            "Let this process map executable memory (SELinux's execmem, systemd's MemoryDenyWriteExecute).",
        ),
        Ok(target) if target == best || has("asimd") => {
            Finding::pass("processor", format!("{about}; runs {target} code"))
        }
        Ok(target) if best.is_empty() => Finding::warning(
            "processor",
            format!("{about}, lacks AVX2, and so runs the slower {target} code"),
            PASS_THROUGH,
        ),
        Ok(target) => Finding::warning(
            "processor",
            format!("{about}, could run {best} code, but runs {target}"),
            "Unset SEAMWELD_ISA.",
        ),
    }
}

pub(super) fn threads(system: System, topology: &Topology) -> Finding {
    let allowed = system
        .field("proc/self/status", "Cpus_allowed_list")
        .and_then(|list| count_processors(&list));
    let allowed = allowed.unwrap_or(topology.threads);
    let quota = |folder: &PathBuf| {
        let both = system.read(folder.join("cpu.max")).or_else(|| {
            Some(format!(
                "{} {}",
                system.read(folder.join("cpu.cfs_quota_us"))?,
                system.read(folder.join("cpu.cfs_period_us"))?
            ))
        })?;
        let (time, period) = both.split_once(' ')?;
        Some(time.parse::<u64>().ok()? as f64 / period.parse::<f64>().ok()?)
    };
    let used =
        format!("calls use {} of the {allowed} that this process may run on", topology.cores);
    match groups(system, "cpu").iter().filter_map(quota).min_by(f64::total_cmp) {
        Some(quota) if quota < allowed as f64 => Finding::warning(
            "threads",
            format!("{used}, since a cgroup allows it the time of {quota}"),
            "Raise the quota, or give the container whole cores (--cpuset-cpus), which are never throttled.",
        ),
        _ if topology.cores < allowed => Finding::pass("threads", format!("{used}: one a core")),
        _ => Finding::pass("threads", used),
    }
}

pub(super) fn memory(system: System) -> Finding {
    /// Less than this does not hold a common model beside its packed weights.
    const SCARCE: usize = 1 << 30;
    let kibibytes = system
        .field("proc/meminfo", "MemTotal")
        .and_then(|text| text.trim_end_matches(" kB").parse::<usize>().ok());
    let limit = |folder: &PathBuf| {
        ["memory.max", "memory.limit_in_bytes"]
            .iter()
            .find_map(|file| system.read(folder.join(file))?.parse().ok())
    };
    let limit: Option<usize> = groups(system, "memory").iter().filter_map(limit).min();
    let (bytes, source) = match (kibibytes.map(|count| count << 10), limit) {
        (total, Some(limit)) if total.is_none_or(|total| limit < total) => {
            (limit, ", by a cgroup's limit")
        }
        (Some(total), _) => (total, ""),
        (None, _) => {
            return Finding::warning(
                "memory",
                "the system does not tell how much there is",
                "Mount /proc.",
            );
        }
    };
    let fact = format!("{}{source}", gibibytes(bytes));
    if bytes < SCARCE {
        Finding::warning("memory", fact, "Allow more: a model needs about the size of its file.")
    } else {
        Finding::pass("memory", fact)
    }
}

pub(super) fn huge_pages(system: System) -> Finding {
    const SWITCH: &str = "sys/kernel/mm/transparent_hugepage/enabled";
    const COST: &str = "so large weights and results are slower";
    let mode = system
        .read(SWITCH)
        .and_then(|modes| Some(modes.split_once('[')?.1.split_once(']')?.0.to_owned()));
    let warning =
        |fact, remedy: &str| Finding::warning("huge pages", format!("{fact}, {COST}"), remedy);
    match mode.as_deref() {
        None => warning(
            "the kernel has no transparent huge pages",
            "Use a kernel with CONFIG_TRANSPARENT_HUGEPAGE.",
        ),
        Some("never") => {
            warning("transparent huge pages are off", &format!("echo madvise | sudo tee /{SWITCH}"))
        }
        Some(_) if system.field("proc/self/status", "THP_enabled").as_deref() == Some("0") => {
            warning(
                "they are off for this process",
                "Start it from one that has not set PR_SET_THP_DISABLE.",
            )
        }
        Some(mode) => Finding::pass("huge pages", format!("transparent, in the mode '{mode}'")),
    }
}

/// The folders of this process's cgroup for a controller, and of those above it.
fn groups(system: System, controller: &str) -> Vec<PathBuf> {
    let lines = system.read("proc/self/cgroup").unwrap_or_default();
    let own = lines.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"));
    let own = own.filter(|(controllers, _)| {
        controllers.is_empty() || controllers.split(',').any(|own| own == controller)
    });
    own.flat_map(|(controllers, group)| {
        Path::new(group)
            .ancestors()
            .map(move |group| Path::new("sys/fs/cgroup").join(controllers).join(group))
    })
    .collect()
}

/// How many a list such as `0-3,8` names.
fn count_processors(list: &str) -> Option<usize> {
    let count = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        (last.parse::<usize>().ok()? + 1).checked_sub(first.parse().ok()?)
    };
    list.split(',').map(count).sum()
}
