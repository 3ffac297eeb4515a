//! Plans that run on a GPU. The host prepares their weights as it would its own, and uploads them.

mod chain;
mod host;
mod replay;
mod series;
mod weights;
mod woven;

use std::borrow::Cow;
use std::sync::PoisonError;
use std::time::Instant;

use seamweld_device::cuda::{Current, Function, Memory, Stream};
use seamweld_kernel::block::{PIECE_BYTES, View};
use smallvec::SmallVec;

use crate::binding::Binding;
use crate::launch::{Finished, Observer};
use crate::place::Start;
use crate::{Error, TaskTime};
pub(crate) use replay::Replay;

/// The words of a kernel's parameter before its buffers: a fault record's address, and a tag.
const HEADER: usize = 2;

/// A kernel that the driver has compiled.
pub struct CardCode {
    /// Its function.
    pub function: Function,
    /// How many buffers and arguments its parameter has, after a fault record's address and a tag.
    pub counts: [usize; 2],
    /// The views that it fetches, each with the word at which its tensor map starts.
    pub views: Vec<(usize, View)>,
}

/// What a caller wants to learn of a call, which then runs a launch at a time.
pub(crate) enum Watch<'a> {
    Nothing,
    Launches(Observer<'a>),
    /// The times of its tasks since an instant.
    Times(Instant, &'a mut Vec<TaskTime>),
}

type Few<T> = SmallVec<[T; 8]>;

/// Where the buffers of one call are on the card.
struct Addresses {
    inputs: Few<u64>,
    outputs: Few<u64>,
    arena: u64,
}

impl Addresses {
    fn of(&self, start: Start) -> u64 {
        match start {
            Start::Input(position) => self.inputs[position],
            Start::Output(position) => self.outputs[position],
            Start::Arena(offset) => self.arena + offset as u64,
            Start::Fixed(address) => address as u64,
            Start::Nowhere => unreachable!("every buffer of a launch has been placed"),
        }
    }
}

impl Binding {
    /// Puts a call on `stream`. It waits only for the launches that check indices, if there are any.
    ///
    /// # Safety
    /// There must be an address on the plan's card for each input and output. Each must have its bound size,
    /// and stay valid until the stream has done this work. No output may overlap another buffer.
    ///
    /// # Panics
    /// If the plan is not for a card.
    pub unsafe fn enqueue(
        &self,
        inputs: &[u64],
        outputs: &[u64],
        stream: Stream,
    ) -> Result<(), Error> {
        // SAFETY: as the caller promises.
        unsafe { self.enqueue_watched(inputs, outputs, stream, Watch::Nothing) }
            .map_err(|error| self.explain(error))
    }

    /// As [`Self::enqueue`], but it waits for the call and times each task.
    ///
    /// # Safety
    /// As for [`Self::enqueue`].
    pub unsafe fn trace_on_card(
        &self,
        inputs: &[u64],
        outputs: &[u64],
        stream: Stream,
    ) -> Result<Vec<TaskTime>, Error> {
        let mut times = Vec::new();
        // SAFETY: as the caller promises.
        unsafe {
            self.enqueue_watched(inputs, outputs, stream, Watch::Times(Instant::now(), &mut times))
        }
        .map_err(|error| self.explain(error))?;
        Ok(times)
    }

    /// The time-out that made the card fail, or else `error`.
    #[cold]
    fn explain(&self, error: Error) -> Error {
        let replay = self.replay.lock().unwrap_or_else(PoisonError::into_inner);
        replay.as_ref().and_then(|replay| replay.time_out(self.plan())).unwrap_or(error)
    }

    /// # Safety
    /// As for [`Self::enqueue`].
    #[inline]
    unsafe fn enqueue_watched(
        &self,
        inputs: &[u64],
        outputs: &[u64],
        stream: Stream,
        watch: Watch,
    ) -> Result<(), Error> {
        let current = self.plan().card().expect("the plan is for a card").enter()?;
        current.require_live(stream)?;
        let mut addresses = Addresses { inputs: inputs.into(), outputs: outputs.into(), arena: 0 };
        // Kernels take whole pieces for granted, so a buffer that starts elsewhere gets a stand-in.
        let mut stand_ins = Vec::new();
        for place in &self.supplied {
            let given = addresses.of(place.start);
            if !given.is_multiple_of(PIECE_BYTES as u64) {
                let memory =
                    self.stand_in(&current, &mut addresses, place.start, place.bytes, stream)?;
                if let Start::Input(_) = place.start {
                    // SAFETY: the caller vouches for the input, and the stand-in has its size.
                    unsafe { current.copy(memory.address(), given, place.bytes, stream) }?;
                }
                stand_ins.push((place, given, memory));
            }
        }
        // SAFETY: as the caller promises.
        unsafe { self.launch_all(&current, addresses, stream, watch) }?;
        for (place, given, memory) in stand_ins {
            if let Start::Output(_) = place.start {
                // SAFETY: as for the inputs.
                unsafe { current.copy(given, memory.address(), place.bytes, stream) }?;
            }
        }
        Ok(())
    }

    fn allocate_arena(&self, current: &Current, stream: Stream) -> Result<Option<Memory>, Error> {
        let bytes = self.arena_bytes();
        Ok((bytes > 0).then(|| current.allocate_on(stream, bytes)).transpose()?)
    }

    /// Memory on the card that takes the place of an input or an output.
    fn stand_in(
        &self,
        current: &Current,
        addresses: &mut Addresses,
        start: Start,
        bytes: usize,
        stream: Stream,
    ) -> Result<Memory, Error> {
        let memory = current.allocate_on(stream, bytes)?;
        match start {
            Start::Input(position) => addresses.inputs[position] = memory.address(),
            Start::Output(position) => addresses.outputs[position] = memory.address(),
            _ => unreachable!("only inputs and outputs are supplied"),
        }
        Ok(memory)
    }

    /// # Safety
    /// As for [`Self::enqueue`], and the addresses must be aligned.
    unsafe fn launch_all(
        &self,
        current: &Current,
        mut addresses: Addresses,
        stream: Stream,
        watch: Watch,
    ) -> Result<(), Error> {
        let arena = self.allocate_arena(current, stream)?;
        addresses.arena = arena.as_ref().map_or(0, Memory::address);
        let mut replay = self.replay.lock().unwrap_or_else(PoisonError::into_inner);
        let replay = Replay::of(&mut replay, self, current)?;
        replay.point_at(&addresses, current)?;
        // SAFETY: as the caller promises; the arena is reused only by later work on this stream.
        let observer = unsafe {
            match watch {
                Watch::Nothing => return replay.enqueue(self.plan(), current, stream),
                Watch::Times(start, times) => {
                    return replay.trace(self.plan(), current, stream, start, times);
                }
                Watch::Launches(observer) => observer,
            }
        };
        for (index, (launch, dispatch)) in
            self.plan().schedule().launches.iter().zip(&self.dispatches).enumerate()
        {
            // SAFETY: as above.
            unsafe { replay.run_one(self.plan(), index, current, stream) }?;
            let fetch = |slot: usize| {
                let place = self.places[launch.buffers[slot]];
                let mut bytes = vec![0; place.bytes];
                // SAFETY: that is the buffer's size.
                unsafe { current.download(&mut bytes, addresses.of(place.start), stream) }.ok()?;
                Some(Cow::Owned(bytes))
            };
            observer(Finished { launch, tiles: dispatch.tiles, threads: 1, fetch: &fetch });
        }
        Ok(())
    }
}
