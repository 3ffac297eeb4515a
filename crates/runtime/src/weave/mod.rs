//! Super kernels: several launches woven into one, in which each task waits only for the tasks whose memory it meets.
//!
//! A task is some consecutive tiles of one launch. When it ends it adds one to its group's counter and to its
//! launch's, and a later task waits until such counters are full. Tasks are in an order that could be run one by
//! one, so any workers that each take theirs in that order, and all keep running, cannot deadlock.

mod budget;
mod dependencies;
mod footprint;
mod host;
mod policy;

use std::ops::Range;
use std::time::Duration;

pub use budget::Bundle;
pub(crate) use dependencies::Footprints;
pub use policy::{Scope, SuperKernel, Weaving};

/// The counters of one launch, which fill a cache line: one for all its tasks, and the rest for groups of them.
pub(crate) const COUNTERS: usize = 16;

/// Consecutive launches of a binding as tasks.
pub(crate) struct Weave {
    pub launches: Range<usize>,
    /// Launch after launch.
    pub tasks: Vec<Task>,
    /// Where each launch's tasks start, and last where they all end.
    pub starts: Vec<usize>,
    pub waits: Vec<Wait>,
}

pub(crate) struct Task {
    /// Among the binding's.
    pub launch: usize,
    pub tiles: Range<usize>,
    /// Its part of [`Weave::waits`].
    pub waits: Range<usize>,
    /// The addresses of the longest run of constants that it reads, which can be fetched while it waits.
    pub weights: Range<usize>,
    /// The counter of its group. That of its launch is the multiple of [`COUNTERS`] below.
    pub counter: usize,
}

/// A counter, and what it holds when all its tasks have ended.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Wait {
    pub counter: u32,
    pub count: u32,
}

/// When one task of a traced call ran.
#[derive(Clone, Debug)]
pub struct TaskTime {
    /// What its launch computes.
    pub summary: String,
    /// The number of that launch in its plan.
    pub launch: usize,
    /// Its tiles.
    pub tiles: Range<usize>,
    /// The thread, or the block of a GPU, that ran it.
    pub worker: usize,
    /// When it began to wait, began to run and ended, counted from the start of the call.
    pub times: [Duration; 3],
}

impl Task {
    pub fn counters(&self) -> [usize; 2] {
        [self.counter, self.counter / COUNTERS * COUNTERS]
    }
}

impl Weave {
    pub fn counters(&self) -> usize {
        self.launches.len() * COUNTERS
    }

    /// The tasks, each as early as its dependencies allow, so that a missing one cannot go unnoticed.
    fn latest_first(&self) -> Vec<usize> {
        let (mut left, mut counts) =
            (Vec::from_iter(0..self.tasks.len()), vec![0; self.counters()]);
        let next = || {
            let is_ready = |task: &usize| {
                self.waits[self.tasks[*task].waits.clone()]
                    .iter()
                    .all(|wait| counts[wait.counter as usize] == wait.count)
            };
            let task = left.remove(left.iter().rposition(is_ready)?);
            self.tasks[task].counters().into_iter().for_each(|counter| counts[counter] += 1);
            Some(task)
        };
        std::iter::from_fn(next).collect()
    }

    /// The order in which a mode for debugging runs the tasks one by one.
    pub fn one_by_one(&self, mode: SuperKernel) -> Option<Vec<usize>> {
        match mode {
            SuperKernel::Launches => Some((0..self.tasks.len()).collect()),
            SuperKernel::Reversed => Some(self.latest_first()),
            _ => None,
        }
    }

    /// The proof that no run can deadlock: taken in order, each task finds all that it waits for complete.
    fn is_live(&self) -> bool {
        let mut counts = vec![0; self.counters()];
        self.tasks.iter().all(|task| {
            let is_ready = self.waits[task.waits.clone()].iter().all(|wait| {
                wait.counter as usize / COUNTERS < task.counter / COUNTERS
                    && counts[wait.counter as usize] == wait.count
            });
            task.counters().into_iter().for_each(|counter| counts[counter] += 1);
            is_ready
        })
    }
}
