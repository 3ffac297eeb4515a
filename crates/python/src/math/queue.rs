//! Queues, and the device that an array is on.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use seamweld::cuda::{Card, Stream};
use seamweld_math::raw;
use seamweld_math::{Device, Number};

use super::operand::{Borrowed, TYPE_NAMES, array_of};
use super::raise;
use crate::dlpack::{CUDA, Exchange};
use crate::error::invalid;

/// A device and the back ends that serve its routines.
#[pyclass(frozen, module = "seamweld.math")]
pub struct Queue {
    inner: seamweld_math::Queue,
    card: Option<&'static Card>,
}

impl Queue {
    /// `chosen`, or the native queue of the device that `value` is on.
    pub(super) fn or_default<'py>(
        chosen: Option<Bound<'py, Self>>,
        value: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, Self>> {
        static DEFAULT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        static HOST: PyOnceLock<Py<Queue>> = PyOnceLock::new();
        let py = value.py();
        if let Some(queue) = chosen {
            return Ok(queue);
        }
        let default = |card: Option<i32>| -> PyResult<Bound<Self>> {
            Ok(DEFAULT
                .import(py, "seamweld.math._types", "default_queue")?
                .call1((card,))?
                .cast_into()?)
        };
        match device_of(value)? {
            None => {
                Ok(HOST.get_or_try_init(py, || default(None).map(Bound::unbind))?.bind(py).clone())
            }
            card => default(card),
        }
    }

    /// The stream that the library of `value` now works on, if the queue is on a card.
    pub(super) fn stream_for(&self, value: &Bound<PyAny>) -> PyResult<Option<Stream>> {
        let Some(card) = self.card else { return Ok(None) };
        Exchange::of(&array_of(value)?)?
            .map_or(Ok(Stream::DEFAULT), |library| library.stream(value.py(), card))
            .map(Some)
    }

    /// Calls `action` without the interpreter's lock, and waits if some memory might be freed under it.
    pub(super) fn submit<T: Send>(
        &self,
        py: Python,
        stream: Option<Stream>,
        memories: &[Borrowed],
        action: impl FnOnce(&seamweld_math::Queue) -> seamweld_math::Result<T> + Send,
    ) -> PyResult<T> {
        let must_finish = memories.iter().any(|memory| !memory.follows_stream);
        let outcome = py.detach(|| {
            let Some(queue) = stream.map(|stream| self.inner.clone().on_stream(stream)) else {
                return action(&self.inner);
            };
            let outcome = action(&queue);
            if must_finish { queue.wait().and(outcome) } else { outcome }
        });
        outcome.map_err(raise)
    }
}

#[pymethods]
impl Queue {
    #[new]
    #[pyo3(signature = (device = "cpu", backend = "native", threads = None))]
    fn new(device: &str, backend: &str, threads: Option<i64>) -> PyResult<Self> {
        let device: Device = device.parse().map_err(raise)?;
        let inner = seamweld_math::Queue::open(device, backend).map_err(raise)?;
        let inner = match threads {
            None => inner,
            Some(threads @ 1..) => inner.on_threads(threads as usize),
            Some(threads) => {
                return Err(invalid(format!("`threads` must be positive, not {threads}")));
            }
        };
        let card = inner.card().map(Card::open).transpose().map_err(|error| raise(error.into()))?;
        Ok(Self { inner, card })
    }

    /// The name of the back end that serves a routine, such as "gemm", for a type and a number of rows.
    #[pyo3(signature = (routine, dtype = None, order = 1000))]
    fn backend_of(
        &self,
        py: Python,
        routine: &str,
        dtype: Option<Bound<PyAny>>,
        order: usize,
    ) -> PyResult<String> {
        let name: String =
            py.import("seamweld.math._types")?.call_method1("type_name", (dtype,))?.extract()?;
        let (_, element) = TYPE_NAMES
            .into_iter()
            .find(|(own, _)| *own == name)
            .ok_or_else(|| invalid(format!("no routine takes {name}")))?;
        self.inner
            .backend_of(routine.parse().map_err(raise)?, element, order)
            .map(String::from)
            .map_err(raise)
    }
}

/// The number of the card that an array or an `Operand` is on, or `None` for the host.
fn device_of(value: &Bound<PyAny>) -> PyResult<Option<i32>> {
    let array = array_of(value)?;
    if array.is_instance_of::<numpy::PyUntypedArray>() {
        return Ok(None);
    }
    let (kind, number) =
        match (Exchange::of(&array)?, array.getattr_opt(intern!(value.py(), "__dlpack_device__"))?)
        {
            (Some(library), _) => library.describe(&array)?.device(),
            (None, Some(ask)) => ask.call0()?.extract()?,
            (None, None) => return Ok(None),
        };
    Ok((kind == CUDA).then_some(number))
}

/// `(r, c, s)`.
#[pyfunction]
pub fn givens(a: Number, b: Number, is_complex: bool) -> (Number, f64, Number) {
    if is_complex {
        return raw::complex_givens(a, b);
    }
    let [r, _, c, s] = raw::real_givens(a.re, b.re);
    (r.into(), c, s.into())
}

#[pyfunction]
pub fn modified_givens(d1: f64, d2: f64, x1: f64, y1: f64) -> ([f64; 3], [f64; 5]) {
    raw::modified_givens([d1, d2, x1], y1)
}

#[pyfunction]
pub fn modified_matrix(parameters: [f64; 5]) -> Option<[Number; 4]> {
    raw::modified_matrix(parameters)
}
