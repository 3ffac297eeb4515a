//! The memory of a call with stages, which is all on the host or all on a card.

use std::any::Any;
use std::marker::PhantomData;
use std::{ptr, slice};

use seamweld_device::Recycled;
use seamweld_device::cuda::{Card, Stream};
use smallvec::SmallVec;

use crate::{Interrupt, Prepared, Result, RunError};

pub(crate) type Few<T> = SmallVec<[T; 8]>;

/// Bytes that stay valid while a call runs: its inputs and outputs, or what it has allocated.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Extent {
    address: u64,
    pub bytes: usize,
}

impl Extent {
    /// One of `count` equal parts.
    pub fn part(self, index: usize, count: usize) -> Self {
        assert!(index < count);
        let bytes = self.bytes / count;
        Self { address: self.address + (index * bytes) as u64, bytes }
    }

    fn on_host(self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.address as usize)
    }
}

/// The contents of a call's inputs. A model whose shapes or branches depend on data needs them to be planned.
pub struct Contents<'a> {
    pub(crate) inputs: Few<Extent>,
    pub(crate) card: Option<(&'static Card, Stream)>,
    pub(crate) interrupt: Option<Interrupt<'a>>,
    borrowed: PhantomData<&'a [u8]>,
}

/// A way to run one plan on the host's memory, such as [`Prepared::run`].
pub(crate) type OnHost<'a> = &'a mut dyn FnMut(&Prepared, &[&[u8]], &mut [&mut [u8]]) -> Result<()>;

/// Keeps allocations alive.
pub(crate) type Owners = Vec<Box<dyn Any + Send + Sync>>;

impl<'a> Contents<'a> {
    /// Dense, row-major inputs in the host's memory.
    pub fn on_host(inputs: &[&'a [u8]], interrupt: Option<Interrupt<'a>>) -> Self {
        let extent = |bytes: &&[u8]| Extent {
            address: bytes.as_ptr().expose_provenance() as u64,
            bytes: bytes.len(),
        };
        Self {
            inputs: inputs.iter().map(extent).collect(),
            card: None,
            interrupt,
            borrowed: PhantomData,
        }
    }

    /// Dense, row-major inputs on a card, each an address and a size.
    ///
    /// # Safety
    /// `card` must be the model's, and each input must be valid there until `stream` has done the call.
    pub unsafe fn on_card(
        inputs: impl IntoIterator<Item = (u64, usize)>,
        card: &'static Card,
        stream: Stream,
    ) -> Self {
        let inputs = inputs.into_iter().map(|(address, bytes)| Extent { address, bytes }).collect();
        Self { inputs, card: Some((card, stream)), interrupt: None, borrowed: PhantomData }
    }

    /// The number of inputs.
    pub fn count(&self) -> usize {
        self.inputs.len()
    }

    pub(crate) fn allocate(&self, bytes: usize, owners: &mut Owners) -> Result<Extent, RunError> {
        let (address, owner): (_, Box<dyn Any + Send + Sync>) = match self.card {
            None => {
                let mut memory = Box::new(Recycled::new(bytes)?);
                (memory.as_mut_ptr().expose_provenance() as u64, memory)
            }
            Some((card, stream)) => {
                let memory = card.enter()?.allocate_on(stream, bytes)?;
                (memory.address(), Box::new(memory))
            }
        };
        owners.push(owner);
        Ok(Extent { address, bytes })
    }

    /// A copy of `bytes` where the call's other values are.
    pub(crate) fn hold(&self, bytes: &[u8], owners: &mut Owners) -> Result<Extent, RunError> {
        let extent = self.allocate(bytes.len(), owners)?;
        // SAFETY: the memory is new, and has this size.
        unsafe {
            match self.card {
                None => extent.on_host().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()),
                Some((card, stream)) => card.enter()?.upload(extent.address, bytes, stream)?,
            }
        }
        Ok(extent)
    }

    pub(crate) fn read(&self, extent: Extent) -> Result<Vec<u8>, RunError> {
        let mut bytes = vec![0; extent.bytes];
        // SAFETY: an extent is valid during its call, and no stage is writing it.
        unsafe {
            match self.card {
                None => extent.on_host().copy_to_nonoverlapping(bytes.as_mut_ptr(), extent.bytes),
                Some((card, stream)) => {
                    card.enter()?.download(&mut bytes, extent.address, stream)?
                }
            }
        }
        Ok(bytes)
    }

    /// Runs one plan on a card for each of `calls`, which are its inputs and outputs, as series `number` of a loop.
    pub(crate) fn launch_series(
        &self,
        prepared: &Prepared,
        number: usize,
        calls: &[[Few<Extent>; 2]],
    ) -> Result<()> {
        let (_, stream) = self.card.expect("only a card takes a series");
        let binding = prepared.binding();
        let all = Vec::from_iter(calls.iter().map(|[ins, outs]| addresses(prepared, ins, outs)));
        let calls = Vec::from_iter(all.iter().map(|call| call.each_ref().map(|own| &own[..])));
        // SAFETY: the extents are valid in the stream's order, and have the plan's sizes.
        Ok(unsafe { binding.enqueue_series(number, &calls, stream) }?)
    }

    /// Runs one plan. Each of `outputs` is apart from every other extent.
    pub(crate) fn launch(
        &self,
        prepared: &Prepared,
        inputs: &[Extent],
        outputs: &[Extent],
        on_host: OnHost,
    ) -> Result<()> {
        if let Some((_, stream)) = self.card {
            let [inputs, outputs] = addresses(prepared, inputs, outputs);
            // SAFETY: the extents are valid in the stream's order, and have the plan's sizes.
            return unsafe { prepared.enqueue(&inputs, &outputs, stream) };
        }
        // SAFETY: an extent is valid during its call, and no output overlaps another extent.
        let inputs = Few::from_iter(
            inputs.iter().map(|own| unsafe { slice::from_raw_parts(own.on_host(), own.bytes) }),
        );
        // SAFETY: as above. Outputs are the caller's exclusive buffers, or new memory.
        let mut outputs = Few::from_iter(
            outputs
                .iter()
                .map(|own| unsafe { slice::from_raw_parts_mut(own.on_host(), own.bytes) }),
        );
        on_host(prepared, &inputs, &mut outputs)
    }
}

/// Where the inputs and the outputs of a call of `prepared` are. They must have its sizes.
fn addresses(prepared: &Prepared, inputs: &[Extent], outputs: &[Extent]) -> [Few<u64>; 2] {
    let sizes = prepared.inputs().iter().chain(prepared.outputs()).map(|layout| layout.bytes);
    assert!(sizes.eq(inputs.iter().chain(outputs).map(|extent| extent.bytes)));
    [inputs, outputs].map(|extents| extents.iter().map(|extent| extent.address).collect())
}

/// The caller's buffers for a call's outputs.
pub(crate) fn writable(outputs: &mut [&mut [u8]]) -> Few<Extent> {
    let extent = |bytes: &mut &mut [u8]| Extent {
        address: bytes.as_mut_ptr().expose_provenance() as u64,
        bytes: bytes.len(),
    };
    outputs.iter_mut().map(extent).collect()
}
