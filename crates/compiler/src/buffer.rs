//! Memory that stays on a model's device from call to call.

use seamweld_device::Recycled;
use seamweld_device::cuda::{Card, Download, Memory, Stream};
use smallvec::SmallVec;

use crate::{Error, Interrupt, Prepared, Result, RunError, TaskTime};

/// Bytes on the host or on a card. All work on a card's buffers goes on its default stream.
pub struct Buffer(Place);

enum Place {
    Host(Recycled),
    Card(Memory, usize),
}

/// The contents that a [`Buffer`] had at some point, which may still be on their way from a card.
pub struct Reading(Arrival);

enum Arrival {
    Here(Vec<u8>),
    Coming(Download),
}

impl Reading {
    /// Waits for them, and for no later work.
    pub fn finish(self) -> Result<Vec<u8>> {
        match self.0 {
            Arrival::Here(bytes) => Ok(bytes),
            Arrival::Coming(download) => Ok(download.wait().map_err(RunError::from)?.to_vec()),
        }
    }
}

impl Buffer {
    /// `bytes` zeros on `card`, or else on the host.
    pub fn zeros(card: Option<&'static Card>, bytes: usize) -> Result<Self, RunError> {
        let Some(card) = card else {
            let mut memory = Recycled::new(bytes)?;
            memory.fill(0);
            return Ok(Self(Place::Host(memory)));
        };
        let current = card.enter()?;
        let memory = current.allocate_on(Stream::DEFAULT, bytes.max(1))?;
        // SAFETY: the memory is ours, and has this size.
        unsafe { current.fill(memory.address(), 0, bytes, Stream::DEFAULT) }?;
        Ok(Self(Place::Card(memory, bytes)))
    }

    /// Its size in bytes.
    pub fn len(&self) -> usize {
        match &self.0 {
            Place::Host(memory) => memory.len(),
            Place::Card(_, bytes) => *bytes,
        }
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Makes it this large. If that changes its size, it is then all zeros.
    pub fn resize(&mut self, bytes: usize) -> Result<()> {
        if bytes != self.len() {
            *self = Self::zeros(self.card(), bytes)?;
        }
        Ok(())
    }

    /// Makes it a copy of `bytes`.
    pub fn assign(&mut self, bytes: &[u8]) -> Result<()> {
        self.resize(bytes.len())?;
        match &mut self.0 {
            Place::Host(memory) => memory.copy_from_slice(bytes),
            Place::Card(memory, _) => {
                // SAFETY: the memory is ours, and has this size.
                on(memory, |current| unsafe {
                    current.upload(memory.address(), bytes, Stream::DEFAULT)
                })?
            }
        }
        Ok(())
    }

    /// A copy of its contents, once the calls that write it have finished.
    pub fn read(&self) -> Result<Vec<u8>> {
        let (Place::Card(memory, _), mut bytes) = (&self.0, vec![0; self.len()]) else {
            return Ok(self.on_host().to_vec());
        };
        // SAFETY: the memory is ours, and has this size.
        on(memory, |current| unsafe {
            current.download(&mut bytes, memory.address(), Stream::DEFAULT)
        })?;
        Ok(bytes)
    }

    /// As [`Self::read`], but more calls can be queued before the wait.
    pub fn start_reading(&self) -> Result<Reading> {
        let download = match &self.0 {
            Place::Host(_) => None,
            // SAFETY: the memory is ours, has this size, and is reused only in the stream's order.
            Place::Card(memory, bytes) => on(memory, |current| unsafe {
                current.download_later(memory.address(), *bytes, Stream::DEFAULT)
            })?,
        };
        match download {
            Some(download) => Ok(Reading(Arrival::Coming(download))),
            None => self.read().map(|bytes| Reading(Arrival::Here(bytes))),
        }
    }

    /// Copies `source`, which is on the same device and no larger, to its start.
    pub fn copy_from(&mut self, source: &Self) -> Result<()> {
        if source.len() > self.len() || !source.is_on(self.card()) {
            return Err(Error::invalid("the source must be on the same device, and no larger"));
        }
        match &mut self.0 {
            Place::Host(memory) => memory[..source.len()].copy_from_slice(source.on_host()),
            Place::Card(memory, _) => {
                // SAFETY: both are ours, and large enough.
                on(memory, |current| unsafe {
                    current.copy(memory.address(), source.address(), source.len(), Stream::DEFAULT)
                })?
            }
        }
        Ok(())
    }

    /// Its first byte, for a library that copies it in place. The host cannot address one on a card.
    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        match &mut self.0 {
            Place::Host(memory) => memory.as_mut_ptr(),
            Place::Card(memory, _) => memory.address() as *mut u8,
        }
    }

    /// The card that it is on.
    pub fn card(&self) -> Option<&'static Card> {
        if let Place::Card(memory, _) = &self.0 { Some(memory.card()) } else { None }
    }

    fn is_on(&self, card: Option<&Card>) -> bool {
        self.card().map(|own| own.number) == card.map(|card| card.number)
    }

    pub(crate) fn on_host(&self) -> &[u8] {
        if let Place::Host(memory) = &self.0 { memory } else { &[] }
    }

    pub(crate) fn on_host_mut(&mut self) -> &mut [u8] {
        if let Place::Host(memory) = &mut self.0 { memory } else { &mut [] }
    }

    fn address(&self) -> u64 {
        if let Place::Card(memory, _) = &self.0 { memory.address() } else { 0 }
    }
}

fn on<T>(
    memory: &Memory,
    action: impl FnOnce(&seamweld_device::cuda::Current) -> seamweld_device::cuda::Result<T>,
) -> Result<T, RunError> {
    Ok(action(&memory.card().enter()?)?)
}

impl Prepared {
    /// Computes the outputs from and into buffers on the model's device. On a card this may return before they are
    /// finished. `inputs` leaves out those that are updated in place, whose contents are in their outputs' buffers.
    pub fn run_in(
        &self,
        inputs: &[&Buffer],
        outputs: &mut [&mut Buffer],
        interrupt: Option<Interrupt>,
    ) -> Result<()> {
        self.use_buffers(inputs, outputs, interrupt, None)
    }

    /// As [`Self::run_in`], and times each task.
    pub fn trace_in(
        &self,
        inputs: &[&Buffer],
        outputs: &mut [&mut Buffer],
    ) -> Result<Vec<TaskTime>> {
        let mut times = Vec::new();
        self.use_buffers(inputs, outputs, None, Some(&mut times)).map(|()| times)
    }

    fn use_buffers(
        &self,
        inputs: &[&Buffer],
        outputs: &mut [&mut Buffer],
        interrupt: Option<Interrupt>,
        trace: Option<&mut Vec<TaskTime>>,
    ) -> Result<()> {
        let mut given = inputs.iter().copied();
        let input =
            |position| if self.updated_by(position).is_some() { None } else { given.next() };
        let inputs = SmallVec::<[_; 8]>::from_iter((0..self.inputs().len()).map(input));
        let card = self.card();
        let fits = |buffer: &Buffer, bytes| buffer.len() == bytes && buffer.is_on(card);
        let has_input = |(position, input): (usize, &Option<&Buffer>)| {
            input.map_or_else(
                || self.updated_by(position).is_some(),
                |input| fits(input, self.inputs()[position].bytes),
            )
        };
        let has_outputs = outputs.len() == self.outputs().len()
            && outputs
                .iter()
                .zip(self.outputs())
                .all(|(output, layout)| fits(output, layout.bytes));
        if !(has_outputs && inputs.iter().enumerate().all(has_input)) {
            return Err(Error::invalid(
                "each input and output needs a buffer of its size on the model's device",
            ));
        }
        if card.is_none() {
            let inputs =
                Vec::from_iter(inputs.iter().map(|input| input.map_or(&[][..], Buffer::on_host)));
            let outputs =
                &mut Vec::from_iter(outputs.iter_mut().map(|output| output.on_host_mut()));
            let Some(times) = trace else { return self.run(&inputs, outputs, interrupt) };
            return self.trace(&inputs, outputs, interrupt).map(|found| *times = found);
        }
        if interrupt.is_some_and(|interrupted| interrupted()) {
            return Err(RunError::Cancelled.into());
        }
        let inputs = Vec::from_iter(inputs.iter().map(|input| input.map_or(0, Buffer::address)));
        let outputs = Vec::from_iter(outputs.iter().map(|output| output.address()));
        // SAFETY: each is on the card with its size, and is freed in the stream's order. The outputs are exclusive,
        // and no plan reads an input that it updates in place.
        unsafe {
            match trace {
                Some(times) => self
                    .trace_on_card(&inputs, &outputs, Stream::DEFAULT)
                    .map(|found| *times = found),
                None => self.enqueue(&inputs, &outputs, Stream::DEFAULT),
            }
        }
    }
}
