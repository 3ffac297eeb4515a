//! A call on the host's memory. Its buffers pass through pinned memory, which the card reads and writes by
//! itself, so all the copies of a call are queued and it waits once.

use std::sync::{Mutex, PoisonError};

use seamweld_device::Pool;
use seamweld_device::cuda::{Current, Staging, Stream};

use super::{Addresses, Few, Watch};
use crate::Error;
use crate::binding::Binding;
use crate::place::Start;

const STREAM: Stream = Stream::DEFAULT;
/// The card moves one part while the host copies the next.
const PART_BYTES: usize = 8 << 20;
/// What is worth waking one more thread for.
const SHARE_BYTES: usize = 512 << 10;

impl Binding {
    /// The sizes have been checked.
    pub(crate) fn run_on_card(
        &self,
        current: &Current,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        watch: Watch,
    ) -> Result<(), Error> {
        let mut staging = Few::new();
        let outcome = self.run_staged(current, inputs, outputs, watch, &mut staging);
        if outcome.is_err() {
            // The card may still be reading pinned memory that is about to be reused.
            _ = current.wait_for(STREAM);
        }
        outcome.map_err(|error| self.explain(error))
    }

    fn run_staged(
        &self,
        current: &Current,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        watch: Watch,
        staging: &mut Few<Option<Staging>>,
    ) -> Result<(), Error> {
        let blank = |count| std::iter::repeat_n(0, count).collect();
        let mut addresses =
            Addresses { inputs: blank(inputs.len()), outputs: blank(outputs.len()), arena: 0 };
        let mut stand_ins = Few::new();
        for place in &self.supplied {
            let memory =
                self.stand_in(current, &mut addresses, place.start, place.bytes, STREAM)?;
            // Without pinned memory the driver stages the buffer itself, more slowly.
            staging.push(current.staging(place.bytes));
            if let (Start::Input(position), Some(pinned)) = (place.start, staging.last_mut()) {
                // SAFETY: the stand-in has the input's size, and this call waits for the stream.
                unsafe {
                    self.upload(current, memory.address(), inputs[position], pinned.as_mut())
                }?;
            }
            stand_ins.push(memory);
        }
        // SAFETY: each stand-in has its buffer's size, and is reused only by later work on this stream.
        unsafe { self.launch_all(current, addresses, STREAM, watch) }?;
        for ((place, memory), pinned) in self.supplied.iter().zip(&stand_ins).zip(&mut *staging) {
            // SAFETY: the stand-in has the output's size, and the pinned memory is read only after the wait.
            unsafe {
                match (place.start, pinned) {
                    (Start::Output(_), Some(pinned)) => {
                        current.start_download(pinned, memory.address(), STREAM)
                    }
                    (Start::Output(position), None) => {
                        current.download(outputs[position], memory.address(), STREAM)
                    }
                    _ => Ok(()),
                }
            }?;
        }
        current.wait_for(STREAM)?;
        for (place, pinned) in self.supplied.iter().zip(&*staging) {
            if let (Start::Output(position), Some(pinned)) = (place.start, pinned) {
                self.copy(outputs[position], pinned);
            }
        }
        Ok(())
    }

    /// # Safety
    /// The destination must have room, and neither the source nor `pinned` may change until the stream is done.
    unsafe fn upload(
        &self,
        current: &Current,
        destination: u64,
        source: &[u8],
        pinned: Option<&mut Staging>,
    ) -> Result<(), Error> {
        let Some(pinned) = pinned else {
            // SAFETY: as the caller promises.
            return Ok(unsafe { current.upload(destination, source, STREAM) }?);
        };
        let parts = pinned.chunks_mut(PART_BYTES).zip(source.chunks(PART_BYTES));
        for ((staged, part), destination) in parts.zip((destination..).step_by(PART_BYTES)) {
            self.copy(staged, part);
            // SAFETY: as the caller promises.
            unsafe { current.upload(destination, staged, STREAM) }?;
        }
        Ok(())
    }

    /// One thread copies at a fraction of the card's rate.
    fn copy(&self, destination: &mut [u8], source: &[u8]) {
        if source.len() < 2 * SHARE_BYTES {
            return destination.copy_from_slice(source);
        }
        let shares =
            Mutex::new(destination.chunks_mut(SHARE_BYTES).zip(source.chunks(SHARE_BYTES)));
        Pool::global().map(self.plan().threads, source.len().div_ceil(SHARE_BYTES), |_| {
            let share = shares.lock().unwrap_or_else(PoisonError::into_inner).next();
            share.map(|(destination, source)| destination.copy_from_slice(source))
        });
    }
}
