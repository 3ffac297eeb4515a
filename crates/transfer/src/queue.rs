//! Transfers that run while their caller does something else.
//!
//! Each peer with posted work has a thread of its own, so a stopped peer delays no other.

#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::engine::Active;
use crate::error::Result;
use crate::gpu::Pending;
use crate::limit::{GLANCE, Limit, deadline_after};
use crate::{Batch, Direction, ErrorKind, Options, Peer, Transport};

/// How long a peer's thread waits for more work before it ends.
const LINGER: Duration = Duration::from_millis(200);
/// A direct copy of up to this many bytes takes less time than waking that thread, so the poster makes it.
const IMMEDIATE_BYTES: usize = 64 << 10;

/// A posted read or write. Dropping the handle leaves it running.
#[derive(Clone)]
pub struct Transfer(Arc<Progress>);

struct Progress {
    stage: Mutex<Stage>,
    ended: Condvar,
    cancelled: AtomicBool,
    posted: Instant,
    deadline: Instant,
}

enum Stage {
    Queued(Job),
    Running,
    Ended(Result<Transport>, Duration),
}

struct Job {
    peer: Peer,
    direction: Direction,
    batch: Arc<Batch>,
    notify: Option<Vec<u8>>,
    pending: Pending,
    _active: Active,
}

impl Transfer {
    /// Its outcome, if it has ended. After either outcome nothing touches its memory.
    pub fn poll(&self) -> Option<Result<Transport>> {
        if let Stage::Ended(outcome, _) = &*self.0.stage.lock() {
            return Some(outcome.clone());
        }
        self.wait_for(Duration::ZERO)
    }

    /// Waits for its outcome, which comes by its deadline.
    pub fn wait(&self) -> Result<Transport> {
        loop {
            if let Some(outcome) = self.wait_for(Duration::MAX) {
                return outcome;
            }
        }
    }

    /// Its outcome, if it ends within `patience`.
    pub fn wait_for(&self, patience: Duration) -> Option<Result<Transport>> {
        let (progress, until) = (&*self.0, deadline_after(patience));
        let mut stage = progress.stage.lock();
        loop {
            let wake = match &*stage {
                Stage::Ended(outcome, _) => return Some(outcome.clone()),
                Stage::Running => until,
                // The transfer ahead of it may have a later deadline, so whoever looks ends this one.
                Stage::Queued(job) => match progress.check() {
                    Ok(()) => until.min(progress.deadline),
                    Err(error) => {
                        *stage =
                            Stage::Ended(Err(job.peer.blame(error)), progress.posted.elapsed());
                        progress.ended.notify_all();
                        continue;
                    }
                },
            };
            if Instant::now() >= until {
                return None;
            }
            progress.ended.wait_until(&mut stage, wake);
        }
    }

    /// Stops it, and returns its outcome once it is drained or fenced. That is a success if it finished first.
    pub fn cancel(&self) -> Result<Transport> {
        self.0.cancelled.store(true, Relaxed);
        self.wait()
    }

    /// The time from its posting to its end, if it has ended.
    pub fn duration(&self) -> Option<Duration> {
        match *self.0.stage.lock() {
            Stage::Ended(_, duration) => Some(duration),
            _ => None,
        }
    }
}

impl Progress {
    fn check(&self) -> Result<()> {
        Limit { deadline: self.deadline, cancelled: &|| self.cancelled.load(Relaxed) }.check()
    }

    fn run(&self) {
        let mut stage = self.stage.lock();
        let job = match mem::replace(&mut *stage, Stage::Running) {
            Stage::Queued(job) => job,
            ended => return *stage = ended,
        };
        drop(stage);
        let cancelled = &|| self.cancelled.load(Relaxed) || job.peer.0.shared.is_cancelling();
        let limit = Limit { deadline: self.deadline, cancelled };
        let outcome = limit
            .check()
            .and_then(|()| job.pending.wait(limit))
            .map_err(|error| job.peer.blame(error))
            .and_then(|()| job.peer.carry(job.direction, &job.batch, job.notify.as_deref(), limit));
        *self.stage.lock() = Stage::Ended(outcome, self.posted.elapsed());
        self.ended.notify_all();
    }
}

#[derive(Default)]
pub(crate) struct Queue {
    waiting: Mutex<Waiting>,
    posted: Condvar,
}

#[derive(Default)]
struct Waiting {
    transfers: VecDeque<Transfer>,
    has_thread: bool,
    /// The one that the thread took last.
    current: Option<Transfer>,
}

impl Queue {
    pub fn post(
        peer: &Peer,
        direction: Direction,
        batch: Arc<Batch>,
        options: Options,
    ) -> Result<Transfer> {
        let (shared, queue) = (&peer.0.shared, &peer.0.queue);
        let (deadline, depth) = (shared.deadline(options), shared.config.queue_depth);
        let brief = batch.bytes() <= IMMEDIATE_BYTES && options.notify.is_none();
        // Holding the link keeps it from being closed as idle.
        let ready = brief
            .then(|| shared.links.find(peer.0.number))
            .flatten()
            .filter(|slot| slot.is_ready_for(&batch));
        let notify = options.notify.map(<[u8]>::to_vec);
        let (_active, pending) = (shared.begin()?, Pending::mark(batch.card(), options.after)?);
        let job = Job { peer: peer.clone(), direction, batch, notify, pending, _active };
        let transfer = Transfer(Arc::new(Progress {
            stage: Stage::Queued(job).into(),
            ended: Condvar::new(),
            cancelled: false.into(),
            posted: Instant::now(),
            deadline,
        }));
        let room = || Some(queue.waiting.lock()).filter(|waiting| waiting.transfers.len() < depth);
        let mut waiting =
            shared.within(deadline, options, |limit| limit.retry(room)).map_err(|error| {
                peer.blame(match error.kind() {
                    ErrorKind::Timeout => ErrorKind::Exhausted.because("its queue stayed full"),
                    _ => error,
                })
            })?;
        let is_idle = waiting.transfers.is_empty()
            && waiting.current.as_ref().is_none_or(|it| it.duration().is_some());
        if ready.is_some() && is_idle {
            transfer.0.run();
            return Ok(transfer);
        }
        if !waiting.has_thread {
            let peer = peer.clone();
            shared.spawn("post", move |_| peer.0.queue.serve())?;
            waiting.has_thread = true;
        }
        waiting.transfers.push_back(transfer.clone());
        drop(waiting);
        queue.posted.notify_one();
        Ok(transfer)
    }

    /// Waits for the transfers that have been posted so far to end, in whatever way.
    pub fn follow(&self, limit: Limit) -> Result<()> {
        let earlier: Vec<_> = {
            let Waiting { current, transfers, .. } = &*self.waiting.lock();
            current.iter().chain(transfers).filter(|it| it.duration().is_none()).cloned().collect()
        };
        for transfer in earlier {
            while transfer.wait_for(limit.remaining()?.min(GLANCE)).is_none() {
                limit.check()?;
            }
        }
        Ok(())
    }

    fn serve(&self) {
        loop {
            let mut waiting = self.waiting.lock();
            self.posted.wait_while_for(&mut waiting, |it| it.transfers.is_empty(), LINGER);
            waiting.current = waiting.transfers.pop_front();
            let Some(transfer) = waiting.current.clone() else { return waiting.has_thread = false };
            drop(waiting);
            transfer.0.run();
        }
    }
}
