//! A super kernel on the processor: one parallel region.
//!
//! Each thread goes through the launches in order. It takes the tasks of its own share and then any that others have
//! left, and moves on without waiting for those that are running. So a thread that never comes delays nobody.

use std::cell::Cell;
use std::ops::ControlFlow;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Instant;

use seamweld_device::{Pool, Seat, prefetch, spin_until};

use super::dependencies::share;
use super::{COUNTERS, SuperKernel, Task, TaskTime, Weave};
use crate::Error;

/// What a waiting thread fetches of its weights: half of a small L2 cache.
const MOST_PREFETCHED_LINES: usize = 4096;

/// Runs one task's tiles.
pub(crate) type Work<'a> = &'a (dyn Fn(&Task, Seat) -> Result<(), Error> + Sync);

#[derive(Default)]
#[repr(align(64))]
struct Line([AtomicU32; COUNTERS]);

/// One call of a weave.
struct Run<'a> {
    weave: &'a Weave,
    work: Work<'a>,
    threads: usize,
    /// The counters, and then for each share how many of its tasks in each launch have been taken.
    lines: &'a [Line],
    failure: OnceLock<Error>,
    trace: Option<(Instant, &'a Mutex<Vec<TaskTime>>)>,
}

impl Weave {
    /// Does the `work` of every task, or stops at the first error. `trace` gets their times since an instant.
    pub fn run(
        &self,
        threads: usize,
        mode: SuperKernel,
        work: Work,
        trace: Option<(Instant, &Mutex<Vec<TaskTime>>)>,
    ) -> Result<(), Error> {
        thread_local!(static LINES: Cell<Vec<Line>> = const { Cell::new(Vec::new()) });
        let (mut lines, launches) = (LINES.take(), self.launches.len());
        lines.clear();
        lines.resize_with(launches + threads * launches.div_ceil(COUNTERS), Line::default);
        let run =
            Run { weave: self, work, threads, lines: &lines, failure: OnceLock::new(), trace };
        match self.one_by_one(mode) {
            Some(order) => {
                _ = order.iter().try_for_each(|task| run.task(&self.tasks[*task], &[], 0))
            }
            None => Pool::global().run(threads, threads, |share, seat| run.take_part(share, seat)),
        }
        let failure = run.failure.into_inner();
        LINES.set(lines);
        failure.map_or(Ok(()), Err)
    }
}

impl Run<'_> {
    fn word(&self, index: usize) -> &AtomicU32 {
        &self.lines[index / COUNTERS].0[index % COUNTERS]
    }

    fn take_part(&self, own: usize, seat: Seat) -> ControlFlow<()> {
        /// Others must not wait for a task that has panicked.
        struct Abandon<'a>(&'a OnceLock<Error>);
        impl Drop for Abandon<'_> {
            fn drop(&mut self) {
                if std::thread::panicking() {
                    self.0.get_or_init(|| Error::Cancelled);
                }
            }
        }
        let (_abandon, weave) = (Abandon(&self.failure), self.weave);
        let words = weave.launches.len().next_multiple_of(COUNTERS);
        for (launch, bounds) in weave.starts.windows(2).enumerate() {
            let tasks = &weave.tasks[bounds[0]..bounds[1]];
            for owner in (own..self.threads).chain(0..own) {
                let tasks = &tasks[share(tasks.len(), self.threads, owner)];
                let taken = self.word(weave.counters() + owner * words + launch);
                while (taken.load(Relaxed) as usize) < tasks.len()
                    && let Some([task, later @ ..]) =
                        tasks.get(taken.fetch_add(1, Relaxed) as usize..)
                {
                    self.task(task, later, seat)?;
                }
            }
        }
        ControlFlow::Continue(())
    }

    fn is_ready(&self, task: &Task) -> bool {
        self.weave.waits[task.waits.clone()]
            .iter()
            .all(|wait| self.word(wait.counter as usize).load(Acquire) == wait.count)
    }

    /// Runs `task`, after which this thread is likely to take the `later` ones.
    fn task(&self, task: &Task, later: &[Task], seat: Seat) -> ControlFlow<()> {
        let now = || self.trace.map(|(start, _)| start.elapsed()).unwrap_or_default();
        let claimed = now();
        let lines = [task]
            .into_iter()
            .chain(later)
            .flat_map(|task| task.weights.clone().step_by(size_of::<Line>()));
        lines.take(MOST_PREFETCHED_LINES).take_while(|_| !self.is_ready(task)).for_each(prefetch);
        while !spin_until(|| self.is_ready(task) || self.failure.get().is_some()) {}
        let started = now();
        if self.failure.get().is_some()
            || (self.work)(task, seat).map_err(|error| self.failure.set(error)).is_err()
        {
            return ControlFlow::Break(());
        }
        let times = [claimed, started, now()];
        task.counters()
            .into_iter()
            .for_each(|counter| _ = self.word(counter).fetch_add(1, Release));
        if let Some((_, trace)) = self.trace {
            let time = TaskTime {
                summary: String::new(),
                launch: task.launch,
                tiles: task.tiles.clone(),
                worker: seat,
                times,
            };
            trace.lock().unwrap_or_else(PoisonError::into_inner).push(time);
        }
        ControlFlow::Continue(())
    }
}
