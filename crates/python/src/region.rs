//! Calls a model of ATen operators on PyTorch's tensors, where they lie and with their own strides.

use std::sync::Arc;

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};
use seamweld::cuda::Card;
use seamweld::{Layout, Prepared, Recycled};
use smallvec::{SmallVec, smallvec};

use crate::call::Few;
use crate::dlpack::{Exchange, Tensor};
use crate::error::{invalid, raise, raise_run};
use crate::interrupt::interruptible;
use crate::model::Model;

type Axes<T> = SmallVec<[T; 6]>;

/// How an argument becomes the dense input of a model.
#[derive(FromPyObject)]
enum Entry {
    /// It has this shape and these strides, and the input is all from its first element to its last.
    Strided(Vec<i64>, Vec<i64>, usize),
    /// It is dense with its axes in this order.
    Dense(Vec<usize>),
    /// It is a number, and the input is an empty matrix with that many rows.
    Length(#[pyo3(from_py_with = none)] ()),
}

fn none(value: &Bound<PyAny>) -> PyResult<()> {
    if value.is_none() { Ok(()) } else { Err(invalid("expected None")) }
}

/// The order in which the model gives a result's axes, and the result's strides if they are the same on every call.
#[derive(FromPyObject)]
struct Exit(Vec<usize>, Option<Vec<i64>>);

/// A function from tensors to a list of new tensors.
#[pyclass(frozen, module = "seamweld")]
pub struct Region {
    model: Py<Model>,
    library: &'static Exchange,
    entries: Vec<Entry>,
    exits: Vec<Exit>,
    conform: Py<PyAny>,
}

struct Input {
    start: *mut u8,
    shape: Axes<usize>,
}

#[pymethods]
impl Region {
    /// `example` is any tensor. `conform(position, tensor)` must copy an argument that is not as `inputs` says.
    #[new]
    fn new(
        model: Py<Model>,
        example: &Bound<PyAny>,
        inputs: Vec<Entry>,
        outputs: Vec<Exit>,
        conform: Py<PyAny>,
    ) -> PyResult<Self> {
        let library = Exchange::of(example)?.ok_or_else(|| {
            invalid("this PyTorch lacks DLPack's C interface: install 2.11 or later")
        })?;
        let inner = &model.get().inner;
        if (inputs.len(), outputs.len()) != (inner.inputs().len(), inner.outputs().len()) {
            return Err(invalid("each input and output of the model needs a layout"));
        }
        Ok(Self { model, library, entries: inputs, exits: outputs, conform })
    }

    #[pyo3(signature = (*arguments))]
    fn __call__<'py>(&self, arguments: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyList>> {
        let (py, model) = (arguments.py(), self.model.get());
        if arguments.len() != self.entries.len() {
            return Err(invalid(format!("expected {} arguments", self.entries.len())));
        }
        let (mut inputs, mut copies) = (Few::with_capacity(arguments.len()), Vec::new());
        for (position, argument) in arguments.iter_borrowed().enumerate() {
            inputs.push(match self.enter(position, &argument)? {
                Some(input) => input,
                None => {
                    let copy = self.conform.bind(py).call1((position, argument))?;
                    let input = self.enter(position, &copy)?;
                    copies.push(copy);
                    input.ok_or_else(|| invalid(format!("argument {position} is not as traced")))?
                }
            });
        }
        let shapes: Few<&[usize]> = inputs.iter().map(|input| &input.shape[..]).collect();
        let prepared: Arc<Prepared> = match model.inner.already_prepared(&shapes, None) {
            Some(prepared) => prepared,
            None => {
                let shapes = shapes.iter().map(|shape| shape.to_vec()).collect();
                model.detached(py, shapes, |model, shapes| model.prepare(shapes, None))?
            }
        };
        let results = match model.inner.card() {
            Some(card) => self.enqueue(py, card, &prepared, &inputs)?,
            None => self.run(py, &prepared, &inputs)?,
        };
        PyList::new(py, results)
    }
}

impl Region {
    /// The argument as an input, if it has the device, the type and the strides for that.
    fn enter(&self, position: usize, argument: &Bound<PyAny>) -> PyResult<Option<Input>> {
        let (entry, model) = (&self.entries[position], &self.model.get().inner);
        if let Entry::Length(()) = entry {
            let shape = smallvec![argument.extract()?, 0];
            return Ok(Some(Input { start: std::ptr::null_mut(), shape }));
        }
        let (tensor, port) = (self.library.describe(argument)?, &model.inputs()[position]);

        // PyTorch's lazy zeros have elements and no memory.
        let has_memory = !tensor.start().is_null() || tensor.shape().contains(&0);
        let fits =
            tensor.is_on(model.card()) && has_memory && tensor.dtype(&port.name)? == port.dtype;
        let shape = entry.shape_of(tensor.shape(), tensor.strides().unwrap_or_default());
        Ok(shape.filter(|_| fits).map(|shape| Input { start: tensor.start(), shape }))
    }

    fn run<'py>(
        &self,
        py: Python<'py>,
        prepared: &Prepared,
        inputs: &[Input],
    ) -> PyResult<Few<Bound<'py, PyAny>>> {
        let bytes = |(input, layout): (&Input, &Layout)| match layout.bytes {
            0 => &[][..],
            // SAFETY: the caller holds the tensor, whose shape and strides cover these bytes.
            length => unsafe { std::slice::from_raw_parts(input.start.cast_const(), length) },
        };
        let inputs: Few<&[u8]> = inputs.iter().zip(prepared.inputs()).map(bytes).collect();
        let memory = prepared.outputs().iter().map(|layout| Recycled::new(layout.bytes));
        let mut memory: Few<Recycled> = memory.collect::<Result<_, _>>().map_err(raise_run)?;
        let mut outputs: Few<&mut [u8]> = memory.iter_mut().map(|bytes| &mut **bytes).collect();
        if prepared.is_brief() {
            prepared.run(&inputs, &mut outputs, None).map_err(raise)?;
        } else {
            interruptible(py, None, |interrupt| {
                prepared.run(&inputs, &mut outputs, Some(interrupt))
            })?
            .map_err(raise)?;
        }
        drop(outputs);
        let leave = |((memory, layout), exit): ((Recycled, &Layout), &Exit)| {
            let [shape, strides] = exit.axes(layout)?;
            self.library.wrap(py, memory, layout.dtype, [&shape, &strides])
        };
        memory.into_iter().zip(prepared.outputs()).zip(&self.exits).map(leave).collect()
    }

    fn enqueue<'py>(
        &self,
        py: Python<'py>,
        card: &Card,
        prepared: &Prepared,
        inputs: &[Input],
    ) -> PyResult<Few<Bound<'py, PyAny>>> {
        let stream = self.library.stream(py, card)?;
        let (mut results, mut outputs) = (Few::new(), Few::new());
        for (layout, exit) in prepared.outputs().iter().zip(&self.exits) {
            let [shape, strides] = exit.axes(layout)?;
            let prototype = Tensor::on_card(card, 0, layout.dtype, &shape);
            let (result, address) = self.library.allocate(py, &prototype, stream)?;
            if strides != dense_strides(&shape, 0..shape.len()) {
                result.call_method1(intern!(py, "as_strided_"), (&shape[..], &strides[..]))?;
            }
            results.push(result);
            outputs.push(address);
        }
        let inputs: Few<u64> = inputs.iter().map(|input| input.start.addr() as u64).collect();
        // SAFETY: each tensor is on the card and has its layout, and PyTorch frees it in the order of this stream.
        py.detach(|| unsafe { prepared.enqueue(&inputs, &outputs, stream) }).map_err(raise)?;
        Ok(results)
    }
}

impl Entry {
    /// The input's shape, if a tensor with these lengths and strides fits.
    fn shape_of(&self, lengths: &[i64], strides: &[i64]) -> Option<Axes<usize>> {
        match self {
            Self::Dense(order) if is_order(order, lengths.len()) => {
                agree(lengths, strides, &dense_strides(lengths, order.iter().copied()))
                    .then(|| order.iter().map(|axis| lengths[*axis] as usize).collect())
            }
            Self::Strided(own, expected, span) if own == lengths => {
                let reach = lengths.iter().zip(strides).map(|(length, step)| (length - 1) * step);
                (agree(lengths, strides, expected) && reach.sum::<i64>() + 1 == *span as i64)
                    .then(|| smallvec![*span])
            }
            _ => None,
        }
    }
}

impl Exit {
    /// The shape and the strides of the result.
    fn axes(&self, layout: &Layout) -> PyResult<[Axes<i64>; 2]> {
        let Self(order, traced) = self;
        if !is_order(order, layout.shape.len()) {
            return Err(invalid(format!("{order:?} is no order of a result's axes")));
        }
        let mut shape: Axes<i64> = smallvec![0; order.len()];
        order.iter().zip(&layout.shape).for_each(|(axis, length)| shape[*axis] = *length as i64);
        let dense = dense_strides(&shape, order.iter().copied());
        let traced = traced.as_deref().filter(|traced| agree(&shape, traced, &dense));
        Ok([shape, traced.map_or(dense, Axes::from_slice)])
    }
}

fn is_order(order: &[usize], rank: usize) -> bool {
    order.len() == rank && (0..rank).all(|axis| order.contains(&axis))
}

fn dense_strides(shape: &[i64], order: impl DoubleEndedIterator<Item = usize>) -> Axes<i64> {
    let (mut strides, mut step): (Axes<i64>, _) = (smallvec![0; shape.len()], 1);
    for axis in order.rev() {
        strides[axis] = step;
        step *= shape[axis].max(1);
    }
    strides
}

/// Whether two sets of strides put every element in the same place.
fn agree(shape: &[i64], left: &[i64], right: &[i64]) -> bool {
    let same = |axis: usize| shape[axis] == 1 || left[axis] == right[axis];
    (left.len(), right.len()) == (shape.len(), shape.len())
        && (shape.contains(&0) || (0..shape.len()).all(same))
}
