//! Launches on copies of what a kernel writes, so that it can be timed: to tune it, or to explain it.

use std::ptr;
use std::time::{Duration, Instant};

use seamweld_device::cuda::Stream;

use super::GridKernel;
use crate::rig::{sample, wait_for};
use crate::{Buffer, Interrupt, Result, RunError};

/// A copy starts as far past a multiple of this as its original, and so gets the same code.
const ALIGNMENT: u64 = 64;

pub(super) struct Rehearsal<'a> {
    grid: [usize; 3],
    words: Vec<[u64; 2]>,
    /// Each copy with its parameter, and the address of its original.
    copies: Vec<(Buffer, usize, u64)>,
    interrupt: Option<Interrupt<'a>>,
}

impl<'a> Rehearsal<'a> {
    pub(super) fn new(
        kernel: &GridKernel,
        grid: [usize; 3],
        words: &[[u64; 2]],
        interrupt: Option<Interrupt<'a>>,
    ) -> Result<Self> {
        let (mut words, mut copies) = (words.to_vec(), Vec::new());
        for (index, [address, bytes]) in
            words.iter_mut().enumerate().filter(|(index, _)| kernel.written[*index])
        {
            let mut copy = Buffer::zeros(kernel.card(), (*bytes + ALIGNMENT) as usize)?;
            let start = copy.as_mut_ptr().expose_provenance() as u64 + *address % ALIGNMENT;
            copies.push((copy, index, std::mem::replace(address, start)));
        }
        Ok(Self { grid, words, copies, interrupt })
    }

    /// The time of one launch. It starts from the caller's contents, since a kernel may read what it writes.
    ///
    /// # Safety
    /// The buffers that this was made for must be valid and finished.
    unsafe fn time(&self, kernel: &GridKernel) -> Result<Duration> {
        let current = kernel.card().map(|card| card.enter()).transpose().map_err(RunError::from)?;
        for (_, index, original) in &self.copies {
            let [copy, bytes] = self.words[*index];
            // SAFETY: the caller vouches for the original, and the copy has room for it.
            unsafe {
                match &current {
                    Some(current) => current
                        .copy(copy, *original, bytes as usize, Stream::DEFAULT)
                        .map_err(RunError::from)?,
                    None => ptr::copy_nonoverlapping(
                        *original as *const u8,
                        copy as *mut u8,
                        bytes as usize,
                    ),
                }
            }
        }
        wait_for(kernel.card())?;
        // SAFETY: as the caller promises, and the work ends before this returns.
        let launch = |stream| unsafe {
            kernel.launch_untuned(self.grid, &self.words, stream, self.interrupt)
        };
        let Some(current) = current else {
            let start = Instant::now();
            return launch(Stream::DEFAULT).map(|()| start.elapsed());
        };
        let mut outcome = Ok(());
        let time = current.timed_stream().and_then(|timed| {
            current.time(&timed, |stream| {
                outcome = launch(stream);
                Ok(())
            })?;
            current.elapsed(&timed)
        });
        outcome.and(Ok(time.map_err(RunError::from)?))
    }

    /// # Safety
    /// As for [`Self::time`].
    pub(super) unsafe fn times(
        &self,
        kernel: &GridKernel,
        budget: Duration,
    ) -> Result<Vec<Duration>> {
        // SAFETY: as the caller promises.
        let time = || unsafe { self.time(kernel) };
        // The first launch compiles, and on a GPU the second compiles a leaner kernel.
        time().and_then(|_| time())?;
        sample(budget, time)
    }
}

impl GridKernel {
    /// Waits for the work that fills a launch's buffers.
    pub(super) fn settle(&self, stream: Stream) -> Result<(), RunError> {
        let Some(card) = self.card() else { return Ok(()) };
        let current = card.enter()?;
        Ok(current.require_live(stream).and_then(|()| current.wait_for(stream))?)
    }
}
