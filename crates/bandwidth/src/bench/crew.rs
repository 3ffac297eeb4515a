//! Threads that start their jobs at one moment.
//!
//! They exist before the clock starts, and spin while they wait for the signal, so that a pass holds none of their
//! cost. The caller does the first job itself.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use seamweld_device::numa::Affinity;

use crate::{Error, Result};

/// A thread that has waited this long for others to finish sleeps, since a NIC's threads may need its core.
const SLEEP_AFTER: Duration = Duration::from_micros(200);
const DISMISSED: usize = usize::MAX;

/// When a job ran, by the host's clock.
pub(super) type Span = Range<Instant>;

/// The part of a Test that one thread does.
pub(super) trait Job: Send {
    /// One pass, to its end.
    fn run(&mut self) -> Result<()>;

    /// What the latest pass measured. No clock is running.
    fn readings(&mut self) -> Result<Vec<Reading>>;

    /// Where its thread runs. Empty means anywhere.
    fn processors(&self) -> &[usize] {
        &[]
    }
}

/// What a job knows of its part of one Transfer.
#[derive(Clone, Debug, Default)]
pub(super) struct Reading {
    pub transfer: usize,
    /// The Transfer's time, if a better clock than the host's took it.
    pub time: Option<Duration>,
    /// Likewise the time of its whole executor.
    pub executor_time: Option<Duration>,
    /// The wrapping sum of the words that were read, where there is no destination.
    pub checksum: u32,
    pub transport: Option<String>,
}

/// Each lies in cache lines of its own.
#[repr(align(128))]
struct Seat(Mutex<Work>);

/// A job, and how its latest pass went.
type Work = (Box<dyn Job>, Option<Result<Span>>);

#[derive(Default)]
#[repr(align(128))]
struct Counter(AtomicUsize);

struct Shared {
    seats: Vec<Seat>,
    /// Odd while the threads get ready for a pass, and even once it has started.
    signal: Counter,
    ready: Counter,
    done: Counter,
    caller: Thread,
}

pub(super) struct Crew {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
    passes: usize,
    _affinity: Option<Affinity>,
}

impl Crew {
    pub fn new(jobs: Vec<Box<dyn Job>>) -> Result<Self> {
        let places: Vec<_> = jobs.iter().map(|job| job.processors().to_vec()).collect();
        let seats = jobs.into_iter().map(|job| Seat(Mutex::new((job, None)))).collect();
        let (signal, ready, done) = <_>::default();
        let shared = Arc::new(Shared { seats, signal, ready, done, caller: thread::current() });
        let mut crew = Self { shared, threads: Vec::new(), passes: 0, _affinity: None };
        for (seat, place) in places.iter().cloned().enumerate().skip(1) {
            let shared = crew.shared.clone();
            let thread = thread::Builder::new().spawn(move || {
                let _affinity = Affinity::new(&place);
                shared.serve(seat);
            });
            crew.threads
                .push(thread.map_err(|cause| Error::new(cause).about("cannot start a thread"))?);
        }
        crew._affinity = places.first().map(|place| Affinity::new(place));
        Ok(crew)
    }

    /// Returns once every thread spins.
    pub fn get_ready(&mut self) {
        self.passes += 1;
        self.signal(2 * self.passes - 1);
        spin_until(|| self.shared.ready.0.load(SeqCst) == self.passes * self.threads.len(), false);
    }

    /// Runs a pass that the crew is ready for. Returns when it started, and when each job ran with what it read.
    pub fn run(&mut self) -> Result<(Instant, Vec<(Span, Reading)>)> {
        let (shared, start) = (&*self.shared, Instant::now());
        shared.signal.0.store(2 * self.passes, SeqCst);
        shared.seats.first().into_iter().for_each(Seat::work);
        spin_until(|| shared.done.0.load(SeqCst) == self.passes * self.threads.len(), true);
        let mut all = Vec::new();
        for seat in &shared.seats {
            let (job, span) = &mut *seat.0.lock().expect("jobs do not panic");
            let span = span.take().expect("every job has run")?;
            all.extend(job.readings()?.into_iter().map(|reading| (span.clone(), reading)));
        }
        Ok((start, all))
    }

    fn signal(&self, value: usize) {
        self.shared.signal.0.store(value, SeqCst);
        self.threads.iter().for_each(|thread| thread.thread().unpark());
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.signal(DISMISSED);
        self.threads.drain(..).for_each(|thread| _ = thread.join());
    }
}

impl Shared {
    fn serve(&self, seat: usize) {
        let signal = || self.signal.0.load(SeqCst);
        for pass in 1.. {
            spin_until(|| signal() >= 2 * pass - 1, true);
            self.ready.0.fetch_add(1, SeqCst);
            spin_until(|| signal() >= 2 * pass, false);
            if signal() == DISMISSED {
                return;
            }
            self.seats[seat].work();
            if self.done.0.fetch_add(1, SeqCst) + 1 == pass * (self.seats.len() - 1) {
                self.caller.unpark();
            }
        }
    }
}

impl Seat {
    fn work(&self) {
        let (job, span) = &mut *self.0.lock().expect("jobs do not panic");
        let start = Instant::now();
        *span = Some(job.run().map(|()| start..Instant::now()));
    }
}

/// Yields between looks, since there may be more threads than processors.
fn spin_until(is_met: impl Fn() -> bool, may_sleep: bool) {
    let start = Instant::now();
    let mut looks = 0_usize;
    while !is_met() {
        looks += 1;
        if !looks.is_multiple_of(32) {
            std::hint::spin_loop();
        } else if may_sleep && start.elapsed() > SLEEP_AFTER {
            thread::park();
        } else {
            thread::yield_now();
        }
    }
}
