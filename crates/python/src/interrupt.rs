//! Ending a call early: from another thread, or by a signal such as Ctrl-C.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use pyo3::prelude::*;
use seamweld::Interrupt;

/// A flag that ends the calls that were given it, soon after any thread sets it.
#[pyclass(frozen, module = "seamweld")]
#[derive(Default)]
pub struct Cancellation(AtomicBool);

#[pymethods]
impl Cancellation {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// Makes running and later calls that have this flag raise `CancelledError`.
    fn cancel(&self) {
        self.0.store(true, Relaxed);
    }

    /// Whether `cancel` has been called.
    #[getter]
    pub fn cancelled(&self) -> bool {
        self.0.load(Relaxed)
    }
}

/// Does `work` without the interpreter's lock. It is interrupted by `cancellation`, or by a signal whose handler
/// raises, and then that exception is the result.
pub fn interruptible<T: Send>(
    py: Python,
    cancellation: Option<&Cancellation>,
    work: impl Send + FnOnce(Interrupt) -> T,
) -> PyResult<T> {
    let signals = Signals::new();
    let interrupt = || cancellation.is_some_and(Cancellation::cancelled) || signals.poll();
    let outcome = py.detach(|| work(&interrupt));
    signals.finish().map(|()| outcome)
}

/// Lets Python's signal handlers run now and then during a call that has given up the interpreter's lock.
struct Signals {
    next_check: AtomicU64,
    raised: Mutex<Option<PyErr>>,
}

impl Signals {
    /// Taking the lock can mean a wait of 5 ms, so this keeps the cost to a few percent at worst.
    const INTERVAL_MILLISECONDS: u64 = 100;

    fn new() -> Self {
        Self {
            next_check: (coarse_milliseconds() + Self::INTERVAL_MILLISECONDS).into(),
            raised: None.into(),
        }
    }

    /// Whether a handler has raised an exception.
    fn poll(&self) -> bool {
        let now = coarse_milliseconds();
        if now < self.next_check.load(Relaxed) {
            return false;
        }
        self.next_check.store(now + Self::INTERVAL_MILLISECONDS, Relaxed);
        // SAFETY: this system call takes no arguments and cannot fail.
        let thread = unsafe { libc::syscall(libc::SYS_gettid) };
        // Only the main thread runs handlers.
        thread == i64::from(std::process::id())
            && Python::attach(|py| py.check_signals()).is_err_and(|exception| {
                self.raised.lock().map(|mut raised| *raised = Some(exception)).is_ok()
            })
    }

    /// The exception that a handler raised.
    fn finish(self) -> PyResult<()> {
        self.raised.into_inner().ok().flatten().map_or(Ok(()), Err)
    }
}

/// A clock that is read before every tile, so it must cost less than `Instant` does.
fn coarse_milliseconds() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only writes `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC_COARSE, &mut time) };
    time.tv_sec as u64 * 1000 + time.tv_nsec as u64 / 1_000_000
}
