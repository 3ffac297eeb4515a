//! Queues, and the device that an array is on.

use std::sync::{Mutex, PoisonError};

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use seamweld::cuda::{Card, Stream};
use seamweld_math::raw;
use seamweld_math::{Device, Number};

use super::operand::{Loans, TYPE_NAMES, array_of};
use super::raise;
use crate::dlpack::{CUDA, Exchange};
use crate::error::invalid;

/// A device and the back ends that serve its routines.
#[pyclass(frozen, module = "seamweld.math")]
pub struct Queue {
    inner: seamweld_math::Queue,
    card: Option<&'static Card>,
    pub(super) is_native_cpu: bool,
}

/// The most elements that a brief call's operands have. It takes at most a few milliseconds, and often less than
/// handing over the interpreter's lock would.
pub const BRIEF: usize = 8 << 10;

impl Queue {
    /// `chosen`, or the native queue of the device that `value` is on.
    #[inline]
    pub(super) fn or_default<'a>(
        chosen: Option<&'a Bound<Self>>,
        value: &Bound<PyAny>,
    ) -> PyResult<&'a Self> {
        static HOST: PyOnceLock<Queue> = PyOnceLock::new();
        if let Some(queue) = chosen {
            return Ok(queue.get());
        }
        let Some(card) = device_of(value)? else {
            return HOST.get_or_try_init(value.py(), || Self::new("cpu", "native", None));
        };
        Self::default_on(card)
    }

    /// It lasts as long as the process, as the card's context does.
    fn default_on(card: i32) -> PyResult<&'static Self> {
        static OPEN: Mutex<Vec<(i32, &'static Queue)>> = Mutex::new(Vec::new());
        let open = || OPEN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&(_, queue)) = open().iter().find(|(number, _)| *number == card) {
            return Ok(queue);
        }
        let queue = &*Box::leak(Box::new(Self::new(&format!("cuda:{card}"), "native", None)?));
        open().push((card, queue));
        Ok(queue)
    }

    /// The stream that the library of `value` now works on, if the queue is on a card.
    #[inline]
    pub(super) fn stream_for(&self, value: &Bound<PyAny>) -> PyResult<Option<Stream>> {
        let Some(card) = self.card else { return Ok(None) };
        Exchange::of(&array_of(value.as_borrowed())?)?
            .map_or(Ok(Stream::DEFAULT), |library| library.stream(value.py(), card))
            .map(Some)
    }

    /// Calls `action`, and waits if some memory might be freed under it. Only a brief call on the host keeps the
    /// interpreter's lock.
    #[inline(always)]
    pub(super) fn submit<T: Send>(
        &self,
        py: Python,
        &Loans { stream, must_finish, .. }: &Loans,
        is_brief: bool,
        action: impl FnOnce(&seamweld_math::Queue) -> seamweld_math::Result<T> + Send,
    ) -> PyResult<T> {
        match stream {
            None if is_brief => action(&self.inner),
            None => py.detach(|| action(&self.inner)),
            Some(stream) => py.detach(|| {
                let queue = self.inner.clone().on_stream(stream);
                let outcome = action(&queue);
                if must_finish { queue.wait().and(outcome) } else { outcome }
            }),
        }
        .map_err(raise)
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
        Ok(Self { inner, card, is_native_cpu: device == Device::Cpu && backend == "native" })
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
    let array = array_of(value.as_borrowed())?;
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
