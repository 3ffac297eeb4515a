//! One call from Python: its arguments become byte slices, and its results arrays.

use std::sync::Arc;

use numpy::PyUntypedArrayMethods;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyMapping, PyString};
use seamweld::{Contents, Interrupt, Layout, Prepared, Result};
use smallvec::SmallVec;

use crate::array::{Array, is_representable};
use crate::error::{invalid, raise};
use crate::interrupt::{Cancellation, interruptible};
use crate::model::Model;

/// A list with an item for each input or output, which for most models stays off the heap.
pub type Few<T> = SmallVec<[T; 8]>;

/// A way to fill outputs from inputs, such as `Prepared::run`.
pub trait Compute<T>:
    Send + FnOnce(&Prepared, &[&[u8]], &mut [&mut [u8]], Option<Interrupt>) -> Result<T>
{
}

impl<T, F> Compute<T> for F where
    F: Send + FnOnce(&Prepared, &[&[u8]], &mut [&mut [u8]], Option<Interrupt>) -> Result<T>
{
}

/// A call whose inputs have been checked and whose plan is ready.
pub struct Call<'a, 'py> {
    py: Python<'py>,
    model: &'a Model,
    /// The wanted outputs. `None` means all.
    positions: Option<Few<usize>>,
    inputs: Few<Array<'py>>,
    prepared: Arc<Prepared>,
}

/// An output whose array from the caller cannot be written by kernels, and is filled afterwards.
struct Deferred<'py> {
    index: usize,
    destination: Array<'py>,
}

impl<'a, 'py> Call<'a, 'py> {
    #[inline]
    pub fn new(
        py: Python<'py>,
        model: &'a Model,
        positions: Option<Few<usize>>,
        values: Few<Bound<'py, PyAny>>,
        cancellation: Option<&Cancellation>,
    ) -> PyResult<Self> {
        let mut inputs = Few::new();
        for (port, value) in model.inner.inputs().iter().zip(values) {
            let array = Array::view(&value, &port.name)?
                .map_or_else(|| Array::convert(&value, port.dtype), Ok)?;
            if array.dtype != Some(port.dtype) {
                return Err(raise(port.wrong_type(array.type_name())));
            }
            inputs.push(array.into_dense()?);
        }
        let shapes: Few<&[usize]> = inputs.iter().map(|input| input.object.shape()).collect();
        let prepared = match model.inner.already_prepared(&shapes, positions.as_deref()) {
            Some(prepared) => prepared,
            None => {
                // Copied, because another thread may reshape an array while we compile.
                let shapes = Vec::from_iter(shapes.iter().map(|shape| shape.to_vec()));
                let (shapes, bytes) =
                    (Vec::from_iter(shapes.iter().map(Vec::as_slice)), contents(&inputs));
                let prepared = interruptible(py, cancellation, |interrupt| {
                    let contents = Contents::on_host(&bytes, Some(interrupt));
                    model.inner.prepare_with(&shapes, positions.as_deref(), Some(&contents))
                });
                prepared?.map_err(raise)?
            }
        };
        drop(shapes);
        Ok(Self { py, model, positions, inputs, prepared })
    }

    /// Has `compute` fill the outputs, which are the arrays in `out` or else new ones.
    #[inline]
    pub fn run<T: Send>(
        &self,
        out: Option<&Bound<'py, PyAny>>,
        cancellation: Option<&Cancellation>,
        compute: impl Compute<T>,
    ) -> PyResult<(Bound<'py, PyList>, T)> {
        let Some(out) = out else {
            let mut results = Few::new();
            for (index, layout) in self.prepared.outputs().iter().enumerate() {
                if !is_representable(self.py, layout.dtype) {
                    let name = self.output_name(index);
                    return Err(invalid(format!(
                        "output '{name}' is bf16, which NumPy lacks: install ml_dtypes, or pass DLPack tensors as `out`"
                    )));
                }
                results.push(Array::allocate(self.py, layout)?);
            }
            let outcome = self.execute(&results, cancellation, compute)?;
            return Ok((
                PyList::new(self.py, results.iter().map(|result| &result.object))?,
                outcome,
            ));
        };
        let given = PyList::new(self.py, out.try_iter()?.collect::<PyResult<Vec<_>>>()?)?;
        let (targets, deferred) = self.targets(&given)?;
        let outcome = self.execute(&targets, cancellation, compute)?;
        deferred.iter().try_for_each(|Deferred { index, destination }| {
            destination.copy_from(&targets[*index])
        })?;
        Ok((given, outcome))
    }

    /// The arrays that kernels will write: the caller's where they are dense and apart from the inputs.
    fn targets(
        &self,
        given: &Bound<'py, PyList>,
    ) -> PyResult<(Few<Array<'py>>, Vec<Deferred<'py>>)> {
        let layouts = self.prepared.outputs();
        check_count(layouts.len(), given.len())?;
        let mut arrays = Few::<Array>::new();
        for (index, (value, layout)) in given.iter().zip(layouts).enumerate() {
            let array = self.destination(index, &value, layout)?;
            for (earlier, other) in arrays.iter().enumerate() {
                if array.overlaps(other)? {
                    let (first, second) = (self.output_name(earlier), self.output_name(index));
                    return Err(invalid(format!(
                        "the arrays for outputs '{first}' and '{second}' overlap"
                    )));
                }
            }
            arrays.push(array);
        }
        let mut deferred = Vec::new();
        for (index, array) in arrays.iter_mut().enumerate() {
            let mut is_direct = array.is_dense();
            for input in &self.inputs {
                is_direct = is_direct && !array.overlaps(input)?;
            }
            if !is_direct {
                deferred.push(Deferred {
                    index,
                    destination: std::mem::replace(
                        array,
                        Array::allocate(self.py, &layouts[index])?,
                    ),
                });
            }
        }
        Ok((arrays, deferred))
    }

    fn destination(
        &self,
        index: usize,
        value: &Bound<'py, PyAny>,
        layout: &Layout,
    ) -> PyResult<Array<'py>> {
        let name = self.output_name(index);
        crate::dlpack::announce_write(value, name)?;
        let problem = match Array::view(value, name)? {
            None => format!("a {}", value.get_type().name()?),
            Some(array)
                if array.dtype != Some(layout.dtype) || array.object.shape() != layout.shape =>
            {
                format!("{}{:?}", array.type_name(), array.object.shape())
            }
            Some(array) if repeats_elements(&array) => "one whose elements overlap".to_owned(),
            Some(array) if !array.is_writable() => "a read-only one".to_owned(),
            Some(array) => return Ok(array),
        };
        Err(invalid(format!(
            "output '{name}' needs an array of {}{:?}, not {problem}",
            layout.dtype, layout.shape
        )))
    }

    fn output_name(&self, index: usize) -> &str {
        &self.model.inner.outputs()
            [self.positions.as_ref().map_or(index, |positions| positions[index])]
        .name
    }

    /// `targets` are dense and writable, and overlap neither each other nor an input.
    #[inline]
    fn execute<T: Send>(
        &self,
        targets: &[Array],
        cancellation: Option<&Cancellation>,
        compute: impl Compute<T>,
    ) -> PyResult<T> {
        let inputs = contents(&self.inputs);
        // SAFETY: as for the inputs, and nothing else in this call refers to these bytes.
        let mut outputs: Few<&mut [u8]> =
            targets.iter().map(|target| unsafe { &mut *target.bytes() }).collect();
        let prepared = &*self.prepared;
        if prepared.is_brief() && cancellation.is_none() {
            return compute(prepared, &inputs, &mut outputs, None).map_err(raise);
        }
        let work = |interrupt: Interrupt| compute(prepared, &inputs, &mut outputs, Some(interrupt));
        interruptible(self.py, cancellation, work)?.map_err(raise)
    }
}

#[inline]
fn contents<'a>(arrays: &'a [Array]) -> Few<&'a [u8]> {
    // SAFETY: we hold the arrays, so their memory stays. As with NumPy's own functions, a program that writes to
    // them from another thread during the call gets unspecified numbers.
    arrays.iter().map(|array| unsafe { &*array.bytes() }).collect()
}

fn repeats_elements(array: &Array) -> bool {
    let mut axes = array.object.shape().iter().zip(array.object.strides());
    !array.object.is_empty() && axes.any(|(length, stride)| *length > 1 && *stride == 0)
}

pub fn check_count(outputs: usize, given: usize) -> PyResult<()> {
    if given == outputs {
        return Ok(());
    }
    Err(invalid(format!("`out` must list {outputs} arrays, one for each output, not {given}")))
}

/// The positions of the named outputs. `None` means all, as no names do.
#[inline]
pub fn output_positions(
    model: &Model,
    names: Option<&Bound<PyAny>>,
) -> PyResult<Option<Few<usize>>> {
    let Some(names) = names else { return Ok(None) };
    if names.is_instance_of::<PyString>() {
        return Err(PyTypeError::new_err(
            "output_names must be a list of names or None, not one string",
        ));
    }
    let positions: Few<usize> = names
        .try_iter()?
        .map(|name| model.inner.output_position(name?.cast::<PyString>()?.to_str()?).map_err(raise))
        .collect::<PyResult<_>>()?;
    Ok(Some(positions).filter(|positions| !positions.is_empty()))
}

/// The values of a mapping from the inputs' names, in the model's order.
#[inline]
pub fn arrange<'py>(
    model: &Model,
    mapping: &Bound<'py, PyAny>,
) -> PyResult<Few<Bound<'py, PyAny>>> {
    if let Ok(dictionary) = mapping.cast_exact::<PyDict>()
        && dictionary.len() == model.input_names.len()
    {
        let values: Few<_> =
            model.input_names.iter().map_while(|name| dictionary.get_item(name).ok()?).collect();
        if values.len() == model.input_names.len() {
            return Ok(values);
        }
    }
    let mapping = mapping
        .cast::<PyMapping>()
        .map_err(|_| PyTypeError::new_err("the inputs must be a mapping from their names"))?;
    Ok(model
        .inner
        .arrange(mapping.items()?.extract::<Vec<(String, Bound<PyAny>)>>()?)
        .map_err(raise)?
        .collect())
}
