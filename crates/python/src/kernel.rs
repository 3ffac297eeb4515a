//! `seamweld.Kernel`: a Triton or HIVM kernel, launched on tensors where they lie.

use std::path::PathBuf;

use numpy::PyUntypedArrayMethods;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use seamweld::cuda::Stream;
use seamweld::graph::Literal;
use seamweld::{DType, Entry, GridKernel, Interrupt, Options, Parameter, RunError};
use smallvec::SmallVec;

use crate::arguments::{load, parse, parse_flags};
use crate::array::Array;
use crate::describe::{describe, explanation, warn};
use crate::dlpack::{self, Exchange, Tensor};
use crate::error::{invalid, raise};
use crate::interrupt::interruptible;

/// A Triton or HIVM kernel, from the path or the bytes of an MLIR, TTIR or `.swm` file.
///
/// The options are those of `compile`. `names` are what errors call the arguments.
#[pyclass(frozen, module = "seamweld")]
pub struct Kernel(seamweld::Kernel);

/// A launch, or what takes the same arguments under the same contract.
type Action<T> = unsafe fn(
    &GridKernel,
    [usize; 3],
    &[[u64; 2]],
    Stream,
    Option<Interrupt>,
) -> seamweld::Result<T>;

/// What the arguments of a launch need while it runs.
#[derive(Default)]
struct Held<'py> {
    owners: Vec<Bound<'py, PyAny>>,
    stream: Option<Stream>,
}

#[pymethods]
impl Kernel {
    #[new]
    #[pyo3(signature = (source, *, device = "cpu", target = None, threads = None, tune = false, interpret = false, entry = None, split = None, names = Vec::new(), num_warps = None, num_stages = None, **flags))]
    #[allow(clippy::too_many_arguments)]
    fn new(
        source: &Bound<PyAny>,
        device: &str,
        target: Option<&str>,
        threads: Option<isize>,
        tune: bool,
        interpret: bool,
        entry: Option<String>,
        split: Option<usize>,
        names: Vec<String>,
        num_warps: Option<usize>,
        num_stages: Option<usize>,
        flags: Option<&Bound<PyDict>>,
    ) -> PyResult<Self> {
        let mut options = Options {
            device: parse(device)?,
            threads: threads.map(|threads| threads.max(0) as usize),
            tune,
            interpret,
            entry: Entry { name: entry, split },
            flags: parse_flags(flags)?,
            warps: num_warps,
            stages: num_stages,
            ..Options::default()
        };
        target.map_or(Ok(()), |name| options.set_target(name)).map_err(raise)?;
        let kernel = load(source, &options, seamweld::Kernel::from_bytes, seamweld::Kernel::load)?;
        warn(source.py(), kernel.notes())?;
        Ok(Self(kernel.with_names(names)))
    }

    /// Runs a grid of up to three axes. A buffer reaches from its tensor's first element to its last, and an access
    /// beyond that raises `OutOfRangeError`. On a GPU the work goes on the tensors' current stream.
    #[pyo3(signature = (grid, *arguments))]
    fn launch(&self, grid: Option<&Bound<PyAny>>, arguments: &Bound<PyTuple>) -> PyResult<()> {
        self.with_arguments(grid, arguments, GridKernel::launch_at)
    }

    /// Times such a launch on copies of the buffers that it writes, and explains it.
    #[pyo3(signature = (grid, *arguments))]
    fn explain<'py>(
        &self,
        grid: Option<&Bound<PyAny>>,
        arguments: &Bound<'py, PyTuple>,
    ) -> PyResult<Bound<'py, PyAny>> {
        explanation(
            arguments.py(),
            &self.with_arguments(grid, arguments, GridKernel::explain_at)?,
            &self.0.program().name,
        )
    }

    /// The "graph", "plan", "kernel", "asm" or "ptx", as text.
    fn emit(&self, py: Python, stage: &str) -> PyResult<String> {
        py.detach(|| self.0.emit(stage.parse()?)).map_err(raise)
    }

    /// Writes the kernel and its options as a `.swm` file.
    fn save(&self, path: PathBuf) -> PyResult<()> {
        self.0.save(path).map_err(raise)
    }

    /// What a launch must supply, in order.
    fn get_inputs<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        self.0.inputs().iter().map(|port| describe(py, port)).collect()
    }

    /// Those of the inputs that it writes.
    fn get_outputs<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let ports = self.0.inputs();
        ports
            .iter()
            .zip(self.0.written())
            .filter(|own| *own.1)
            .map(|(port, _)| describe(py, port))
            .collect()
    }

    fn __repr__(&self) -> String {
        format!("<seamweld.Kernel '{}' for {}>", self.0.program().name, self.0.target())
    }
}

impl Kernel {
    #[inline]
    fn with_arguments<T: Send>(
        &self,
        grid: Option<&Bound<PyAny>>,
        arguments: &Bound<PyTuple>,
        action: Action<T>,
    ) -> PyResult<T> {
        let (kernel, mut held) = (&self.0, Held::default());
        let grid = grid.map_or(Ok(kernel.default_grid()), lengths)?;
        kernel.check_count(arguments.len()).map_err(raise)?;
        let mut words = SmallVec::<[_; 24]>::new();
        for (index, (value, parameter)) in
            arguments.iter().zip(&kernel.program().parameters).enumerate()
        {
            words.push(match parameter.shape {
                Some(_) => self.buffer(&value, index, &mut held)?,
                None => [0, kernel.word(index, number(&value, parameter)?).map_err(raise)?],
            });
        }
        let (stream, must_finish) =
            (held.stream.unwrap_or(Stream::DEFAULT), !held.owners.is_empty());
        let outcome = interruptible(arguments.py(), None, |interrupt| {
            // SAFETY: each buffer is within a live tensor on the kernel's device, and writable if it is written. On
            // a card its library frees it in the order of this stream, or else we wait.
            let outcome = unsafe { action(kernel, grid, &words, stream, Some(interrupt)) };
            if let Some(card) = kernel.card().filter(|_| must_finish) {
                card.enter()
                    .and_then(|current| current.wait_for(stream))
                    .map_err(RunError::from)?;
            }
            outcome
        });
        outcome?.map_err(raise)
    }

    /// The address and the size in bytes of what `value` spans.
    fn buffer<'py>(
        &self,
        value: &Bound<'py, PyAny>,
        index: usize,
        held: &mut Held<'py>,
    ) -> PyResult<[u64; 2]> {
        let (parameter, py) = (&self.0.program().parameters[index], value.py());
        let wrong = |what: &str| invalid(format!("argument '{}' must be {what}", parameter.name));
        let (dtype, address, bytes, is_writable) = match (Exchange::of(value)?, self.0.card()) {
            (Some(library), card) => {
                if let (Some(card), None) = (card, held.stream) {
                    held.stream = Some(library.stream(py, card)?);
                }
                self.span(&library.describe(value)?, parameter, true)?
            }
            (None, Some(_)) => {
                let export = value
                    .getattr_opt(intern!(py, "__dlpack__"))?
                    .filter(|_| !value.is_instance_of::<numpy::PyUntypedArray>());
                let stream = *held.stream.get_or_insert(Stream::DEFAULT);
                let (tensor, is_writable, owner) = dlpack::import(
                    &export.ok_or_else(|| wrong("a tensor on the GPU"))?,
                    &parameter.name,
                    Some(stream),
                )?;
                held.owners.push(owner);
                self.span(&tensor, parameter, is_writable)?
            }
            (None, None) => {
                let array =
                    Array::view(value, &parameter.name)?.ok_or_else(|| wrong("a tensor"))?;
                let dtype = array
                    .dtype
                    .filter(|_| array.has_native_order())
                    .ok_or_else(|| wrong(&format!("of {}", parameter.dtype)))?;
                let axes = array.object.shape().iter().zip(array.object.strides());
                let bytes =
                    reach(axes.map(|(length, stride)| (*length as i64, *stride as i64)), dtype);
                let found = (dtype, array.start().addr() as u64, bytes, array.is_writable());
                held.owners.push(array.object.into_any());
                found
            }
        };
        match bytes {
            _ if !parameter.takes(dtype) => {
                Err(wrong(&format!("of {}, not {dtype}", parameter.dtype)))
            }
            _ if self.0.written()[index] && !is_writable => Err(wrong("writable")),
            Some(bytes) if bytes == 0 || address != 0 => Ok([address, bytes]),
            _ => Err(wrong("in memory, with no negative stride")),
        }
    }

    fn span(
        &self,
        tensor: &Tensor,
        parameter: &Parameter,
        is_writable: bool,
    ) -> PyResult<(DType, u64, Option<u64>, bool)> {
        if !tensor.is_on(self.0.card()) {
            let place = if self.0.card().is_some() { "the kernel's GPU" } else { "the CPU" };
            return Err(invalid(format!("argument '{}' must be on {place}", parameter.name)));
        }
        let (dtype, shape) = (tensor.dtype(&parameter.name)?, tensor.shape().iter().copied());
        let size = dtype.bytes() as i64;
        let bytes = match tensor.strides() {
            Some(strides) => reach(shape.zip(strides.iter().map(|stride| stride * size)), dtype),
            None => Some((shape.product::<i64>() * size) as u64),
        };
        Ok((dtype, tensor.address(), bytes, is_writable))
    }
}

/// The bytes from the first element to the end of the last, for lengths and strides in bytes that go forwards.
fn reach(axes: impl Iterator<Item = (i64, i64)> + Clone, dtype: DType) -> Option<u64> {
    if axes.clone().any(|(length, _)| length == 0) {
        return Some(0);
    }
    let spans = axes.map(|(length, stride)| u64::try_from((length - 1) * stride).ok());
    spans.sum::<Option<u64>>().map(|bytes| bytes + dtype.bytes() as u64)
}

fn number(value: &Bound<PyAny>, parameter: &Parameter) -> PyResult<Literal> {
    let whole =
        || value.extract::<i64>().or_else(|_| value.extract::<u64>().map(u64::cast_signed)).ok();
    let whole = (!parameter.dtype.is_float())
        .then(whole)
        .flatten()
        .map(|whole| Literal::from_i64(DType::I64, whole));
    let number = whole.or_else(|| Some(Literal::from_f64(DType::F64, value.extract().ok()?)));
    number.ok_or_else(|| invalid(format!("argument '{}' must be a number", parameter.name)))
}

fn lengths(grid: &Bound<PyAny>) -> PyResult<[usize; 3]> {
    let (mut lengths, wrong) =
        ([1; 3], || invalid("a grid is a sequence of up to three integers, none negative"));
    for (axis, length) in grid.try_iter().map_err(|_| wrong())?.enumerate() {
        *lengths.get_mut(axis).ok_or_else(wrong)? = length?.extract().map_err(|_| wrong())?;
    }
    Ok(lengths)
}
