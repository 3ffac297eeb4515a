//! Which launches become super kernels.

use std::ops::Range;
use std::str::FromStr;

use seamweld_schedule::Launch;

use crate::launch::Dispatch;

/// Whether a plan's launches are woven into a super kernel. The results have the same bits in every mode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SuperKernel {
    /// Where it is likely to pay, once the same shapes have been met a few times.
    #[default]
    Auto,
    /// Always.
    On,
    /// Never.
    Off,
    /// For debugging: on, and each task waits for all of the launches before its own.
    Barriers,
    /// For debugging: the same tasks, each launched alone.
    Launches,
    /// For debugging: the same tasks one by one, each as early as its dependencies allow.
    Reversed,
}

impl SuperKernel {
    /// Each mode with its name.
    pub const ALL: [(&str, Self); 6] = [
        ("auto", Self::Auto),
        ("on", Self::On),
        ("off", Self::Off),
        ("barriers", Self::Barriers),
        ("launches", Self::Launches),
        ("reversed", Self::Reversed),
    ];
}

impl FromStr for SuperKernel {
    type Err = seamweld_graph::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let known = Self::ALL.into_iter().find(|(own, _)| *own == name).map(|(_, mode)| mode);
        let names = || Self::ALL.map(|(name, _)| name).join(", ");
        known.ok_or_else(|| {
            Self::Err::invalid(format!(
                "there is no super-kernel mode '{name}': expected one of {}",
                names()
            ))
        })
    }
}

/// A part of a model that is to be one super kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scope {
    /// It holds the node with this name, and those whose names go on from it with a `/`, as in `encoder/layer0`.
    pub name: String,
    /// Whether it is an error if the scope has to be split.
    pub is_strict: bool,
}

impl Scope {
    /// Whether the node with this name is in the scope. A `/` at either end of a name does not count.
    pub fn holds(&self, node: &str) -> bool {
        let rest = node.trim_start_matches('/').strip_prefix(self.name.trim_matches('/'));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

/// What a user has asked of super kernels.
#[derive(Clone, Debug, Default)]
pub struct Weaving {
    /// The mode.
    pub mode: SuperKernel,
    /// If there are any, just these are woven, unless the mode is `Off`.
    pub scopes: Vec<Scope>,
}

impl Weaving {
    /// Finding the dependencies takes about as long as this many calls gain.
    const CALLS_BEFORE_WEAVING: u32 = 3;

    /// The runs of launches that a processor weaves, and after how many calls.
    pub(crate) fn choose(
        &self,
        launches: &[Launch],
        dispatches: &[Dispatch],
    ) -> (Vec<Range<usize>>, u32) {
        let whole = Vec::from_iter((!launches.is_empty()).then_some(0..launches.len()));
        // What a region saves is the wait for the slowest thread at the end of each shared launch. Between two
        // threads that is no more than the counters cost.
        let shared =
            dispatches.iter().filter(|dispatch| dispatch.threads > 2 && dispatch.tiles > 1);
        match self.mode {
            SuperKernel::Off => (Vec::new(), 0),
            _ if !self.scopes.is_empty() => (self.runs_of_scopes(launches), 0),
            SuperKernel::Auto if shared.count() < 4 => (Vec::new(), 0),
            SuperKernel::Auto => (whole, Self::CALLS_BEFORE_WEAVING),
            _ => (whole, 0),
        }
    }

    /// Each scope from its first launch to its last. Those that overlap are joined.
    pub(super) fn runs_of_scopes(&self, launches: &[Launch]) -> Vec<Range<usize>> {
        let run = |scope: &Scope| {
            let is_inside = |launch: &Launch| scope.holds(&launch.origin);
            Some(launches.iter().position(is_inside)?..launches.iter().rposition(is_inside)? + 1)
        };
        let mut runs = Vec::from_iter(self.scopes.iter().filter_map(run));
        runs.sort_by_key(|run| run.start);
        runs.dedup_by(|next, run| {
            let overlaps = next.start < run.end;
            run.end = if overlaps { run.end.max(next.end) } else { run.end };
            overlaps
        });
        runs
    }
}
