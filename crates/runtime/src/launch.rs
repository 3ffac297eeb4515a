//! One launch: all the tiles of a kernel, on the pool.

use std::borrow::Cow;
use std::ops::ControlFlow;
use std::slice;
use std::sync::OnceLock;

use seamweld_device::{Pool, with_scratch};
use seamweld_graph::Size;
use seamweld_kernel::{Call, Program, Span};
use seamweld_schedule::Launch;

use crate::Error;

/// Asked on the calling thread before each of its tiles; `true` cancels the call.
pub type Interrupt<'a> = &'a (dyn Fn() -> bool + Sync);

/// Told of each launch when it has finished.
pub type Observer<'a> = &'a mut dyn FnMut(Finished);

/// A launch that has just finished.
pub struct Finished<'a> {
    /// What ran.
    pub launch: &'a Launch,
    /// How many tiles it had.
    pub tiles: usize,
    /// How many threads it asked for.
    pub threads: usize,
    /// The contents of the buffer in a slot.
    pub(crate) fetch: &'a dyn Fn(usize) -> Option<Cow<'a, [u8]>>,
}

impl Finished<'_> {
    /// What one of the schedule's buffers holds now, if this launch used it.
    pub fn contents(&self, buffer: usize) -> Option<Cow<'_, [u8]>> {
        (self.fetch)(self.launch.buffers.iter().position(|&used| used == buffer)?)
    }
}

/// A launch with its sizes worked out.
pub(crate) struct Dispatch {
    pub arguments: Box<[i64]>,
    pub tiles: usize,
    pub scratch_bytes: usize,
    pub threads: usize,
}

/// A size as a count. A negative one stands for nothing to do.
pub(crate) fn count(size: i64) -> usize {
    size.max(0) as usize
}

impl Dispatch {
    pub fn new(launch: &Launch, threads: usize, mut evaluate: impl FnMut(&Size) -> i64) -> Self {
        Self {
            arguments: launch.arguments.iter().map(&mut evaluate).collect(),
            tiles: count(evaluate(&launch.tiles)),
            scratch_bytes: count(evaluate(&launch.scratch_bytes)),
            threads: if evaluate(&launch.parallel) > 0 { threads } else { 1 },
        }
    }

    /// Runs one tile, unless the call has been interrupted.
    ///
    /// # Safety
    /// As for [`Self::run`], and no other thread may be using what the tile writes, or writing what it reads.
    #[inline]
    pub unsafe fn run_tile(
        &self,
        launch: &Launch,
        program: &dyn Program,
        spans: &[Span],
        tile: usize,
        interrupt: Option<Interrupt>,
    ) -> Result<(), Error> {
        if interrupt.is_some_and(|interrupted| interrupted()) {
            return Err(Error::Cancelled);
        }
        let call = Call { buffers: spans, arguments: &self.arguments };
        // SAFETY: the caller vouches for the buffers, and the scratch is aligned and has the size that was asked for.
        let outcome = with_scratch(self.scratch_bytes, |scratch| unsafe {
            program.run(&call, tile, Span::of(scratch))
        })?;
        outcome.map_err(|fault| Error::IndexOutOfRange {
            place: launch.faults[fault.code as usize].clone(),
            index: fault.detail,
        })
    }

    /// Runs every tile, or stops at the first error.
    ///
    /// # Safety
    /// `program` must be the launch's kernel, and `spans` its buffers at the sizes that this was worked out for.
    #[inline]
    pub unsafe fn run(
        &self,
        launch: &Launch,
        program: &dyn Program,
        spans: &[Span],
        interrupt: Option<Interrupt>,
        observer: &mut Option<Observer>,
    ) -> Result<(), Error> {
        // SAFETY: as the caller promises, and a schedule's tiles never write what another tile of the launch uses.
        let run_tile = |tile, seat| unsafe {
            self.run_tile(launch, program, spans, tile, interrupt.filter(|_| seat == 0))
        };
        let failure = OnceLock::new();
        Pool::global().run(self.threads, self.tiles, |tile, seat| match run_tile(tile, seat) {
            Ok(()) => ControlFlow::Continue(()),
            Err(error) => {
                failure.get_or_init(|| error);
                ControlFlow::Break(())
            }
        });
        if let Some(error) = failure.into_inner() {
            return Err(error);
        }
        if let Some(observer) = observer {
            let fetch = |slot: usize| {
                let Span { start, bytes } = spans[slot];
                // SAFETY: the span was valid for the launch, and nothing else runs until the observer returns.
                Some(Cow::Borrowed(unsafe { slice::from_raw_parts(start, bytes) }))
            };
            observer(Finished {
                launch,
                tiles: self.tiles,
                threads: self.threads.min(self.tiles),
                fetch: &fetch,
            });
        }
        Ok(())
    }
}
