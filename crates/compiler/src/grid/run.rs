//! The instances of a launch, on the thread pool or on a card.

use std::ops::ControlFlow;
use std::sync::OnceLock;

use seamweld_device::cuda::{self, Card, Launch, Stream};
use seamweld_device::{Pool, with_scratch};
use seamweld_kernel::{Call, Fault, Span};
use seamweld_runtime::{CardCode, Code};
use seamweld_triton::{Lowered, slot};

use super::proof::Notes;
use super::{Bound, Compiled, GridKernel};
use crate::{Interrupt, Result, RunError, lock};

/// About how many elements a CPU should work through between two visits to the pool.
const ELEMENTS_A_TILE: usize = 1 << 14;
/// The most memory on a GPU that the instances of one launch have as workspace at once.
const WORKSPACE_BYTES: usize = 256 << 20;

/// What a launch has shown, or its first fault.
type Outcome = Result<Notes, Fault>;

impl GridKernel {
    /// The threads of a processor that share a launch.
    pub(super) fn threads_for(&self, bound: &Bound) -> usize {
        let is_brief = bound.instances * self.work < 4 * ELEMENTS_A_TILE;
        if self.hardware.accelerator.is_some() || is_brief { 1 } else { self.hardware.threads }
    }

    /// # Safety
    /// As for [`Self::launch_at`].
    pub(super) unsafe fn run_on_host(
        &self,
        compiled: &Compiled,
        bound: &mut Bound,
        interrupt: Option<Interrupt>,
    ) -> Result<Outcome> {
        let Code::Host(code) = &compiled.code else { unreachable!("only a card has other code") };
        let Lowered { scratch_bytes, workspace_bytes, .. } = compiled.lowered;
        let span = |(index, address): (usize, &u64)| Span {
            start: *address as *mut u8,
            bytes: bound.arguments[slot::parameter(index)] as usize,
        };
        let mut spans = Vec::from_iter(bound.addresses.iter().enumerate().map(span));
        // The interpreter plays a GPU's blocks one at a time, so they share these.
        let (mut workspace, mut note) = (vec![0_u8; workspace_bytes], Notes::default());
        spans.extend([Span::of(&mut workspace), Span::of(&mut note)]);
        let (call, failure) =
            (Call { buffers: &spans, arguments: &bound.arguments }, OnceLock::new());
        let (threads, fewest) = (self.threads_for(bound), (ELEMENTS_A_TILE / self.work).max(1));
        // Long runs of instances keep the hardware's prefetchers on their streams.
        let batch = fewest.max(bound.instances / (64 * threads));
        Pool::global().run(threads, bound.instances.div_ceil(batch), |tile, seat| {
            let end = bound.instances.min((tile + 1) * batch);
            for first in (tile * batch..end).step_by(fewest).take_while(|_| failure.get().is_none())
            {
                let outcome = match interrupt.is_some_and(|interrupted| seat == 0 && interrupted())
                {
                    true => Err(RunError::Cancelled),
                    false => with_scratch(scratch_bytes, |scratch| {
                        // SAFETY: the kernel checks every access against the sizes of the buffers, for which the caller
                        // vouches. Instances that write the same elements get one of their values, as on a GPU.
                        (first..end.min(first + fewest)).try_for_each(|instance| unsafe {
                            code.run(&call, instance, Span::of(scratch))
                        })
                    })
                    .map_err(RunError::from),
                };
                if !matches!(outcome, Ok(Ok(()))) {
                    _ = failure.set(outcome);
                }
            }
            if failure.get().is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        let fault = failure.into_inner().transpose()?.and_then(Result::err);
        Ok(fault.map_or(Ok(note), Err))
    }

    /// The outcome means something only if this `waits`.
    ///
    /// # Safety
    /// As for [`Self::launch_at`].
    pub(super) unsafe fn enqueue(
        &self,
        card: &'static Card,
        compiled: &Compiled,
        bound: &mut Bound,
        stream: Stream,
        waits: bool,
    ) -> cuda::Result<Outcome> {
        let Code::Card(code) = &compiled.code else { unreachable!("it was compiled for the card") };
        let (CardCode { function, counts: [buffers, arguments], .. }, bytes) =
            (&**code, compiled.lowered.workspace_bytes);
        let (current, together) = (
            card.enter()?,
            WORKSPACE_BYTES
                .checked_div(bytes)
                .map_or(bound.instances, |count| count.clamp(1, bound.instances)),
        );
        if waits || bytes > 0 {
            current.require_live(stream)?;
        }
        let workspace =
            (bytes > 0).then(|| current.allocate_on(stream, together * bytes)).transpose()?;
        let take = || lock(&self.mailboxes).pop().map_or_else(|| current.mailbox(), Ok);
        let (faults, note) = (take()?, take()?);
        bound
            .addresses
            .extend([workspace.as_ref().map_or(0, |memory| memory.address()), note.address()]);
        bound.arguments[slot::WORKSPACE] = bytes as i64;
        for first in (0..bound.instances).step_by(together) {
            bound.arguments[slot::FIRST] = first as i64;
            let numbers = bound.arguments[..*arguments].iter().map(|argument| *argument as u64);
            let words = Vec::from_iter(
                [faults.address(), 0]
                    .into_iter()
                    .chain(bound.addresses[..*buffers].iter().copied())
                    .chain(numbers),
            );
            let (blocks, shared_bytes) = (
                together.min(bound.instances - first) as u32,
                compiled.lowered.scratch_bytes as u32,
            );
            // SAFETY: the words are laid out as the kernel's parameter, and the caller vouches for the buffers.
            unsafe {
                current.launch(&Launch { function, blocks, shared_bytes, words: &words }, stream)
            }?;
        }
        if waits {
            current.wait_for(stream)?;
        }
        let [[name, detail], [noted, _]] = [faults, note].map(|mut mailbox| {
            let words = mailbox.words();
            mailbox.clear();
            lock(&self.mailboxes).push(mailbox);
            words
        });
        let fault =
            name.checked_sub(1).map(|code| Fault { code: code as u32, detail: detail as i64 });
        Ok(fault.map_or(Ok([noted as i32, (noted >> 32) as i32]), Err))
    }
}
