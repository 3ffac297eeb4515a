//! A call on tensors that are on a GPU: nothing is copied, and the work goes on the caller's stream.

use std::ops::Range;
use std::sync::Arc;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyList;
use seamweld::cuda::{Card, Stream};
use seamweld::{Contents, DType, Layout, Prepared, RunError};
use smallvec::SmallVec;

use crate::call::Few;
use crate::device_array::DeviceArray;
use crate::dlpack::{self, CUDA, Exchange, Tensor};
use crate::error::{invalid, raise, raise_run};
use crate::model::Model;

/// A dense tensor on the card.
struct OnCard<'py> {
    address: u64,
    dtype: DType,
    shape: SmallVec<[usize; 6]>,
    _owner: Bound<'py, PyAny>,
}

pub struct Call<'a, 'py> {
    model: &'a Model,
    card: &'static Card,
    /// The library of the first input that has DLPack's C interface. It names the stream and makes the results.
    library: Option<&'static Exchange>,
    stream: Stream,
    /// Whether some tensor's owner may free it without regard to the stream.
    must_finish: bool,
    py: Python<'py>,
}

/// The DLPack device that `value` is on, if it is a tensor on anything but the host.
fn device_of(value: &Bound<PyAny>) -> PyResult<Option<(i32, i32)>> {
    let device = match Exchange::of(value)? {
        Some(exchange) => exchange.describe(value)?.device(),
        None if value.is_instance_of::<numpy::PyUntypedArray>() => return Ok(None),
        None => match value.getattr_opt(intern!(value.py(), "__dlpack_device__"))? {
            Some(ask) => ask.call0()?.extract()?,
            None => return Ok(None),
        },
    };
    Ok(Some(device).filter(|(kind, _)| !dlpack::HOST_DEVICES.contains(kind)))
}

impl<'a, 'py> Call<'a, 'py> {
    /// The call, if the model has a card and any of `values` is not on the host.
    pub fn new(model: &'a Model, values: &[Bound<'py, PyAny>]) -> PyResult<Option<Self>> {
        let Some(card) = model.inner.card() else { return Ok(None) };
        for value in values {
            if device_of(value)?.is_some() {
                let library = values.iter().find_map(|value| Exchange::of(value).ok()?);
                let stream = library
                    .map_or(Ok(Stream::DEFAULT), |library| library.stream(value.py(), card))?;
                return Ok(Some(Self {
                    model,
                    card,
                    library,
                    stream,
                    must_finish: false,
                    py: value.py(),
                }));
            }
        }
        Ok(None)
    }

    pub fn run(
        mut self,
        values: &[Bound<'py, PyAny>],
        positions: Option<&[usize]>,
        out: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyList>> {
        let (model, mut inputs) = (self.model, Few::new());
        for (port, value) in model.inner.inputs().iter().zip(values) {
            let input = self.view(value, &port.name, true)?;
            if input.dtype != port.dtype {
                return Err(raise(port.wrong_type(input.dtype)));
            }
            inputs.push(input);
        }
        let shapes: Few<&[usize]> = inputs.iter().map(|input| &input.shape[..]).collect();
        let prepared = match model.inner.already_prepared(&shapes, positions) {
            Some(prepared) => prepared,
            None => self.prepare(&inputs, positions)?,
        };
        let (results, outputs): (Few<_>, Few<_>) = match out {
            None => prepared
                .outputs()
                .iter()
                .map(|layout| self.allocate(layout))
                .collect::<PyResult<_>>()?,
            Some(out) => self.destinations(out, &prepared, positions, &inputs)?,
        };
        let inputs: Few<u64> = inputs.iter().map(|input| input.address).collect();
        let Self { card, stream, must_finish, .. } = self;
        let outcome = self.py.detach(|| {
            // SAFETY: each tensor is on the card and has its layout. Its library frees it in the order of this
            // stream, or else we wait.
            let outcome = unsafe { prepared.enqueue(&inputs, &outputs, stream) };
            if must_finish {
                card.enter()
                    .and_then(|current| current.wait_for(stream))
                    .map_err(RunError::from)?;
            }
            outcome
        });
        outcome.map_err(raise)?;
        PyList::new(self.py, results)
    }

    /// Compiles for these inputs, whose contents some shapes may depend on.
    fn prepare(&self, inputs: &[OnCard], positions: Option<&[usize]>) -> PyResult<Arc<Prepared>> {
        let bytes = |input: &OnCard| input.shape.iter().product::<usize>() * input.dtype.bytes();
        let extents: Few<_> = inputs.iter().map(|input| (input.address, bytes(input))).collect();
        let (shapes, card, stream) =
            (inputs.iter().map(|input| input.shape.to_vec()).collect(), self.card, self.stream);
        self.model.detached(self.py, shapes, |model, shapes| {
            // SAFETY: each input is on the model's card, and its owner is held for the whole call.
            model.prepare_with(
                shapes,
                positions,
                Some(&unsafe { Contents::on_card(extents, card, stream) }),
            )
        })
    }

    /// `value` where it lies. If it is not dense and `may_copy`, its library is asked for a copy that is.
    fn view(
        &mut self,
        value: &Bound<'py, PyAny>,
        name: &str,
        may_copy: bool,
    ) -> PyResult<OnCard<'py>> {
        let misplaced = |device: Option<(i32, i32)>| {
            let place = match device {
                Some((CUDA, number)) => format!("cuda:{number}"),
                Some((kind, number)) if !dlpack::HOST_DEVICES.contains(&kind) => {
                    format!("DLPack device ({kind}, {number})")
                }
                _ => "the CPU".into(),
            };
            let own = self.card.number;
            invalid(format!(
                "'{name}' is on {place}, but a call's tensors must all be on cuda:{own}, or all on the CPU"
            ))
        };
        dlpack::refuse_pending_negation(value, name)?;
        let own = (CUDA, self.card.number as i32);
        let (tensor, owner) = match Exchange::of(value)?
            .filter(|own| self.library.is_some_and(|library| std::ptr::eq(library, *own)))
        {
            Some(library) => (library.describe(value)?, value.clone()),
            None => {
                let device = device_of(value)?;
                if device != Some(own) {
                    return Err(misplaced(device));
                }
                self.must_finish = true;
                let export = value.getattr(intern!(self.py, "__dlpack__"))?;
                let (tensor, _, capsule) = dlpack::import(&export, name, Some(self.stream))?;
                (tensor, capsule)
            }
        };
        if tensor.device() != own {
            return Err(misplaced(Some(tensor.device())));
        }
        if !tensor.is_dense() {
            return match value.getattr_opt(intern!(self.py, "contiguous"))?.filter(|_| may_copy) {
                Some(copy) => self.view(&copy.call0()?, name, false),
                None => Err(invalid(format!(
                    "'{name}' is on the GPU and not contiguous, which it must be"
                ))),
            };
        }
        let shape = tensor.shape().iter().map(|length| *length as usize).collect();
        Ok(OnCard { address: tensor.address(), dtype: tensor.dtype(name)?, shape, _owner: owner })
    }

    /// A result, and its address.
    fn allocate(&self, layout: &Layout) -> PyResult<(Bound<'py, PyAny>, u64)> {
        let shape: Few<i64> = layout.shape.iter().map(|length| *length as i64).collect();
        if let Some(library) = self.library {
            return library.allocate(
                self.py,
                &Tensor::on_card(self.card, 0, layout.dtype, &shape),
                self.stream,
            );
        }
        let memory =
            self.card.enter().and_then(|current| current.allocate_on(self.stream, layout.bytes));
        let memory = memory.map_err(raise_run)?;
        let address = memory.address();
        Ok((
            Bound::new(self.py, DeviceArray::new(memory, layout.dtype, shape.to_vec()))?.into_any(),
            address,
        ))
    }

    /// The caller's tensors for the outputs, and their addresses.
    fn destinations(
        &mut self,
        out: &Bound<'py, PyAny>,
        prepared: &Prepared,
        positions: Option<&[usize]>,
        inputs: &[OnCard],
    ) -> PyResult<(Few<Bound<'py, PyAny>>, Few<u64>)> {
        let given: Few<_> = out.try_iter()?.collect::<PyResult<_>>()?;
        crate::call::check_count(prepared.outputs().len(), given.len())?;
        let range = |address: u64, layout: &Layout| address..address + layout.bytes as u64;
        let mut taken: Few<Range<u64>> = inputs
            .iter()
            .zip(prepared.inputs())
            .map(|(input, layout)| range(input.address, layout))
            .collect();
        let (model, mut addresses) = (self.model, Few::new());
        for (index, (value, layout)) in given.iter().zip(prepared.outputs()).enumerate() {
            let name =
                &model.inner.outputs()[positions.map_or(index, |positions| positions[index])].name;
            dlpack::announce_write(value, name)?;
            let OnCard { address, dtype, shape, .. } = self.view(value, name, false)?;
            if (dtype, &shape[..]) != (layout.dtype, &layout.shape[..]) {
                return Err(invalid(format!(
                    "output '{name}' needs a tensor of {}{:?}, not {dtype}{shape:?}",
                    layout.dtype, layout.shape
                )));
            }
            let own = range(address, layout);
            if taken.iter().any(|other| own.start.max(other.start) < own.end.min(other.end)) {
                return Err(invalid(format!(
                    "the tensor for output '{name}' overlaps an input or another output"
                )));
            }
            taken.push(own);
            addresses.push(address);
        }
        Ok((given, addresses))
    }
}
