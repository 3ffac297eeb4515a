//! The process's worker threads.
//!
//! A launch divides its tiles into one contiguous share a thread, offers itself to the workers, and starts on the
//! first share. Each thread takes its own share from the front, then the others' from the back. So a thread meets the
//! same tiles in the same order on every launch, and a worker that is asleep, or busy for another caller, delays
//! nobody: its share is stolen and the offer withdrawn.

use std::any::Any;
use std::cell::Cell;
use std::ops::{ControlFlow, Range};
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};
use std::sync::{Mutex, Once, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};
use std::{hint, ptr};

use crate::{Block, OutOfMemory, Topology};

/// How long an idle worker spins before it sleeps: past the serial stretches of a model and the gaps between a
/// loop's calls, since waking takes some tens of microseconds.
const SPIN_TIME: Duration = Duration::from_millis(1);
/// A share is claimed in at most this many pieces, which bounds the cost of claiming very small tiles.
const PIECES_IN_A_SHARE: usize = 256;

/// Which of a launch's threads is running a tile. The caller has seat 0.
pub type Seat = usize;

/// Worker threads that last as long as the process. Each starts when it is first needed.
pub struct Pool {
    workers: Box<[Worker]>,
}

/// Aligned to two cache lines, since processors fetch them in pairs.
#[derive(Default)]
#[repr(align(128))]
struct Worker {
    /// Null, or a job on offer, or that job's address plus one while the worker is inside it.
    job: AtomicPtr<()>,
    asleep: AtomicBool,
    /// `None` if the system refused a thread, which leaves every offer to be withdrawn.
    thread: OnceLock<Option<Thread>>,
}

/// The pieces of one thread's share that nobody has claimed: `front << 16 | back`.
#[derive(Default)]
#[repr(align(128))]
struct Share(AtomicU32);

struct Job<'a> {
    work: &'a (dyn Fn(usize, Seat) -> ControlFlow<()> + Sync),
    tiles: usize,
    tiles_in_a_piece: usize,
    shares: &'a [Share],
    stopped: AtomicBool,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

static GLOBAL: AtomicPtr<Pool> = AtomicPtr::new(ptr::null_mut());

impl Pool {
    /// The pool that all of the process shares. A forked child, which has none of its parent's threads, gets its own.
    pub fn global() -> &'static Self {
        extern "C" fn forget_in_child() {
            GLOBAL.store(ptr::null_mut(), Relaxed);
        }
        static FORK_HANDLER: Once = Once::new();
        loop {
            // SAFETY: the pointer is null or came from `new`, whose pools are never freed.
            if let Some(pool) = unsafe { GLOBAL.load(Acquire).as_ref() } {
                return pool;
            }
            FORK_HANDLER.call_once(|| {
                // SAFETY: the handler only stores to an atomic, which is allowed after a fork.
                unsafe { libc::pthread_atfork(None, None, Some(forget_in_child)) };
            });
            let pool = ptr::from_ref(Self::new(Topology::get().threads)).cast_mut();
            _ = GLOBAL.compare_exchange(ptr::null_mut(), pool, AcqRel, Relaxed);
        }
    }

    /// A separate pool, for launches of up to `threads` threads, whatever the machine has. It is never freed.
    pub fn new(threads: usize) -> &'static Self {
        Box::leak(Box::new(Self { workers: (1..threads).map(|_| Worker::default()).collect() }))
    }

    /// Calls `work` once for each tile below `tiles`, on up to `threads` threads of which this is one. After a
    /// `Break`, tiles that have not started are skipped. A panic in `work` is resumed here.
    #[inline]
    pub fn run(
        &'static self,
        threads: usize,
        tiles: usize,
        work: impl Fn(usize, Seat) -> ControlFlow<()> + Sync,
    ) {
        match threads.min(self.workers.len() + 1).min(tiles) {
            0 | 1 => _ = (0..tiles).try_for_each(|tile| work(tile, 0)),
            threads => self.run_shared(threads, tiles, &work),
        }
    }

    /// `make` of each number below `count`, in order, computed on up to `threads` threads.
    pub fn map<T: Send + Sync>(
        &'static self,
        threads: usize,
        count: usize,
        make: impl Fn(usize) -> T + Sync,
    ) -> Vec<T> {
        let results: Vec<OnceLock<T>> = (0..count).map(|_| OnceLock::new()).collect();
        self.run(threads, count, |index, _| {
            results[index].get_or_init(|| make(index));
            ControlFlow::Continue(())
        });
        results.into_iter().filter_map(OnceLock::into_inner).collect()
    }

    fn run_shared(
        &'static self,
        threads: usize,
        tiles: usize,
        work: &(dyn Fn(usize, Seat) -> ControlFlow<()> + Sync),
    ) {
        thread_local!(static SHARES: Cell<Vec<Share>> = const { Cell::new(Vec::new()) });
        let mut shares = SHARES.take();
        shares.resize_with(threads, Share::default);
        let tiles_in_a_piece = tiles.div_ceil(threads * PIECES_IN_A_SHARE);
        let job = Job {
            work,
            tiles,
            tiles_in_a_piece,
            shares: &shares,
            stopped: false.into(),
            panic: None.into(),
        };
        for (seat, share) in shares.iter().enumerate() {
            share.0.store(job.tiles_of(seat).len().div_ceil(tiles_in_a_piece) as u32, Relaxed);
        }

        let offer = ptr::from_ref(&job).cast_mut().cast();
        let workers = &self.workers[..threads - 1];
        (1..).zip(workers).for_each(|(seat, worker)| worker.offer(offer, seat));
        job.take_part(0);
        // Nothing since the first offer can unwind, so the job outlives every worker's use of it.
        workers.iter().for_each(|worker| worker.withdraw(offer));

        if let Ok(Some(payload)) = job.panic.into_inner() {
            panic::resume_unwind(payload);
        }
        SHARES.set(shares);
    }
}

impl Worker {
    /// Does nothing if the worker has another caller's job.
    fn offer(&'static self, job: *mut (), seat: Seat) {
        if self.job.compare_exchange(ptr::null_mut(), job, SeqCst, Relaxed).is_err() {
            return;
        }
        let thread = self.thread.get_or_init(|| {
            let started = thread::Builder::new()
                .name(format!("seamweld-{seat}"))
                .spawn(move || self.serve(seat));
            started.ok().map(|handle| handle.thread().clone())
        });
        if let Some(thread) = thread
            && self.asleep.load(SeqCst)
        {
            thread.unpark();
        }
    }

    /// Returns once the worker is not inside `job` and never will be.
    fn withdraw(&self, job: *mut ()) {
        if self.job.load(Acquire) != job
            || self.job.compare_exchange(job, ptr::null_mut(), Acquire, Acquire).is_err()
        {
            while !spin_until(|| self.job.load(Acquire) != job.wrapping_byte_add(1)) {}
        }
    }

    fn serve(&self, seat: Seat) {
        loop {
            if !spin_until(|| !self.job.load(Relaxed).is_null()) {
                // Sequentially consistent with `offer`: either we see its job, or it sees that we sleep.
                self.asleep.store(true, SeqCst);
                if self.job.load(SeqCst).is_null() {
                    thread::park();
                }
                self.asleep.store(false, Relaxed);
            }
            let job = self.job.load(Relaxed);
            if !job.is_null()
                && self
                    .job
                    .compare_exchange(job, job.wrapping_byte_add(1), Acquire, Relaxed)
                    .is_ok()
            {
                // SAFETY: the job was on offer, and its caller waits in `withdraw` until the store below.
                unsafe { &*job.cast::<Job>() }.take_part(seat);
                self.job.store(ptr::null_mut(), Release);
            }
        }
    }
}

/// Whether `ready` came true within a millisecond. Every few microseconds it yields, in case the thread that it
/// waits for wants this processor.
#[inline]
pub fn spin_until(ready: impl Fn() -> bool) -> bool {
    let mut start = None;
    loop {
        for _ in 0..512 {
            if ready() {
                return true;
            }
            hint::spin_loop();
        }
        if start.get_or_insert_with(Instant::now).elapsed() > SPIN_TIME {
            return false;
        }
        thread::yield_now();
    }
}

impl Job<'_> {
    fn tiles_of(&self, seat: Seat) -> Range<usize> {
        let (each, extra) = (self.tiles / self.shares.len(), self.tiles % self.shares.len());
        let start = |seat: Seat| seat * each + seat.min(extra);
        start(seat)..start(seat + 1)
    }

    /// Runs tiles until none is left to claim. Never unwinds.
    fn take_part(&self, seat: Seat) {
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
            (seat..self.shares.len()).chain(0..seat).try_for_each(|owner| self.drain(owner, seat))
        }));
        if !matches!(outcome, Ok(ControlFlow::Continue(()))) {
            self.stopped.store(true, Relaxed);
        }
        if let Err(payload) = outcome
            && let Ok(mut first) = self.panic.lock()
        {
            first.get_or_insert(payload);
        }
    }

    fn drain(&self, owner: Seat, seat: Seat) -> ControlFlow<()> {
        let tiles = self.tiles_of(owner);
        while let Some(piece) = self.shares[owner].claim(owner == seat) {
            let start = tiles.start + piece * self.tiles_in_a_piece;
            for tile in start..tiles.end.min(start + self.tiles_in_a_piece) {
                if self.stopped.load(Relaxed) {
                    return ControlFlow::Break(());
                }
                (self.work)(tile, seat)?;
            }
        }
        ControlFlow::Continue(())
    }
}

impl Share {
    fn claim(&self, from_front: bool) -> Option<usize> {
        let shrink = |range: u32| {
            (range >> 16 < range & 0xffff)
                .then(|| if from_front { range + (1 << 16) } else { range - 1 })
        };
        let range = self.0.fetch_update(Relaxed, Relaxed, shrink).ok()? as usize;
        Some(if from_front { range >> 16 } else { (range & 0xffff) - 1 })
    }
}

/// Lends `bytes` bytes of this thread's scratch memory, aligned and with unspecified contents.
#[inline]
pub fn with_scratch<T>(
    bytes: usize,
    action: impl FnOnce(&mut [u8]) -> T,
) -> Result<T, OutOfMemory> {
    thread_local!(static SCRATCH: Cell<Option<Block>> = const { Cell::new(None) });
    if bytes == 0 {
        return Ok(action(&mut []));
    }
    let mut block = SCRATCH
        .take()
        .filter(|block| block.len() >= bytes)
        .map_or_else(|| Block::new(bytes), Ok)?;
    let result = action(&mut block[..bytes]);
    SCRATCH.set(Some(block));
    Ok(result)
}
