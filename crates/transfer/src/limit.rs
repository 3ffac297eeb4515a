//! Deadlines and cancellation. Every wait in this crate is bounded by a [`Limit`].

use std::sync::LazyLock;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use crate::error::{Result, ensure};

/// How often a blocked thread looks whether it has been cancelled.
pub const GLANCE: Duration = Duration::from_millis(50);
/// Longer timeouts are cut to this, so that sums of times cannot overflow.
const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);

/// When an operation must end.
#[derive(Clone, Copy)]
pub struct Limit<'a> {
    pub deadline: Instant,
    pub cancelled: &'a (dyn Fn() -> bool + Sync),
}

impl<'a> Limit<'a> {
    pub fn after(timeout: Duration) -> Self {
        Self { deadline: deadline_after(timeout), cancelled: &|| false }
    }

    /// A limit with no deadline.
    pub fn until(cancelled: &'a (dyn Fn() -> bool + Sync)) -> Self {
        Self { deadline: deadline_after(LONGEST), cancelled }
    }

    pub fn check(&self) -> Result<()> {
        ensure!(!(self.cancelled)(), Cancelled, "the operation was cancelled");
        self.remaining().map(drop)
    }

    pub fn remaining(&self) -> Result<Duration> {
        let remaining = self.deadline.saturating_duration_since(Instant::now());
        ensure!(!remaining.is_zero(), Timeout, "the deadline passed");
        Ok(remaining)
    }

    /// When a server should stop acting on this operation: so early that a copy which it began in time has ended by
    /// the deadline, even if its thread had to wait for a processor.
    pub fn expiry(&self) -> Instant {
        self.deadline - (self.remaining().unwrap_or_default() / 4).min(Duration::from_millis(500))
    }

    pub fn lock<'m, T>(&self, mutex: &'m Mutex<T>) -> Result<MutexGuard<'m, T>> {
        loop {
            if let Some(guard) = mutex.try_lock_for(GLANCE.min(self.remaining()?)) {
                return Ok(guard);
            }
            self.check()?;
        }
    }

    /// Tries `attempt` at growing intervals. This is for rare waits on things that cannot wake us, such as a word in
    /// another process's hands.
    pub fn retry<T>(&self, attempt: impl FnMut() -> Option<T>) -> Result<T> {
        self.retry_within(Duration::from_millis(2), attempt)
    }

    /// The same for a wait that a transfer's time includes.
    pub fn retry_briskly<T>(&self, attempt: impl FnMut() -> Option<T>) -> Result<T> {
        self.retry_within(Duration::from_micros(50), attempt)
    }

    fn retry_within<T>(
        &self,
        longest: Duration,
        mut attempt: impl FnMut() -> Option<T>,
    ) -> Result<T> {
        let mut pause = Duration::from_micros(20);
        loop {
            if let Some(value) = attempt() {
                return Ok(value);
            }
            self.check()?;
            thread::sleep(pause);
            pause = (pause * 2).min(longest);
        }
    }
}

pub fn deadline_after(timeout: Duration) -> Instant {
    Instant::now() + timeout.min(LONGEST)
}

/// This process's clock, as peers are told it: nanoseconds from an arbitrary start.
pub fn clock() -> i64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as i64
}

/// A lower bound on a peer's clock, so that a deadline stated on it is never later than ours.
pub struct PeerClock {
    ahead_by: i64,
    learnt_at: i64,
}

impl PeerClock {
    /// Two crystals are taken to differ by at most one part in this many.
    const DRIFT: i64 = 2000;

    pub fn new(reading: i64) -> Self {
        let now = clock();
        Self { ahead_by: reading.saturating_sub(now), learnt_at: now }
    }

    /// Takes in a reading, unless it was so long on its way that it says less than we know.
    pub fn observe(&mut self, reading: i64) {
        if reading > self.after(Duration::ZERO) {
            *self = Self::new(reading);
        }
    }

    /// What the peer's clock will show, at least, when `wait` has passed.
    pub fn after(&self, wait: Duration) -> i64 {
        let then = clock() + wait.as_nanos() as i64;
        then.saturating_add(self.ahead_by).saturating_sub((then - self.learnt_at) / Self::DRIFT)
    }
}
