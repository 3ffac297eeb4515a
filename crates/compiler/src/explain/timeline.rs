//! The tasks of one call, on one clock.

use std::time::Duration;

use crate::TaskTime;

/// A loop may make any number of tasks, so the timeline is cut off here.
const MOST_TASKS: usize = 200_000;

/// It leaves out the times when nothing runs: between stages, and on a card between launches, they are mostly tracing.
#[derive(Default)]
pub(super) struct Timeline {
    pub tasks: Vec<TaskTime>,
    pub length: Duration,
}

impl Timeline {
    /// Adds one run of a stage, whose launches start with the number `first`. Each task loses `overhead`.
    pub fn add(&mut self, mut tasks: Vec<TaskTime>, first: usize, overhead: Duration) {
        tasks.sort_by_key(|task| task.times[0]);
        let (origin, mut idle, mut busy_until) = (self.length, Duration::ZERO, Duration::ZERO);
        for task in &mut tasks {
            task.times[2] = task.times[2].saturating_sub(overhead).max(task.times[1]);
            idle += task.times[0].saturating_sub(busy_until);
            busy_until = busy_until.max(task.times[2]);
            (task.launch, task.times) =
                (first + task.launch, task.times.map(|time| origin + time - idle));
        }
        self.length += busy_until - idle;
        self.tasks.extend(tasks.into_iter().take(MOST_TASKS - self.tasks.len()));
    }
}
