//! Python's values to the transfer library's, and its errors to Python's.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use numpy::{PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;
use seamweld_transfer::{Access, Error, ErrorKind, Memory, Options};

use crate::interrupt::Signals;

/// Something that the package defines in Python.
pub fn helper<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
    py.import("seamweld.transfer._types")?.getattr(name)
}

/// The exception that is named after the error's kind.
#[cold]
pub fn raise(error: Error) -> PyErr {
    Python::attach(|py| {
        helper(py, &format!("{:?}Error", error.kind()))
            .and_then(|class| class.call1((error.to_string(),)))
            .map_or_else(|failure| failure, PyErr::from_value)
    })
}

pub fn invalid(message: impl std::fmt::Display) -> PyErr {
    raise(ErrorKind::Invalid.because(message))
}

/// A time given in seconds.
#[derive(Clone, Copy)]
pub struct Seconds(pub Duration);

impl FromPyObject<'_, '_> for Seconds {
    type Error = PyErr;

    fn extract(value: Borrowed<PyAny>) -> PyResult<Self> {
        match value.extract()? {
            seconds @ 0.0.. => {
                Ok(Self(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)))
            }
            seconds => Err(invalid(format_args!("{seconds} is not a number of seconds"))),
        }
    }
}

/// Runs a call without the interpreter's lock. A signal whose handler raises, such as Ctrl-C, cancels it.
pub fn blocking<T: Send>(
    py: Python,
    timeout: Option<Seconds>,
    call: impl FnOnce(Options) -> Result<T, Error> + Send,
) -> PyResult<T> {
    let (signals, raised) = (Signals::new(), AtomicBool::new(false));
    let interrupt = || {
        if !raised.load(Relaxed) && signals.poll() {
            raised.store(true, Relaxed);
        }
        raised.load(Relaxed)
    };
    let timeout = timeout.map(|seconds| seconds.0);
    let outcome =
        py.detach(|| call(Options { timeout, notify: None, interrupt: Some(&interrupt) }));
    signals.finish()?;
    outcome.map_err(raise)
}

/// The memory of anything that `_types.span` accepts.
pub fn memory(buffer: &Bound<PyAny>) -> PyResult<Memory> {
    let span = helper(buffer.py(), "span")?.call1((buffer,))?;
    let (address, len, writable, owner): (usize, usize, bool, Py<PyAny>) = span.extract()?;
    // SAFETY: a span's owner keeps its memory alive, and Rust holds no references into Python's buffers.
    Ok(unsafe { Memory::foreign(address as *mut u8, len, writable, owner) })
}

/// Unless told, peers may write whatever we can.
pub fn access(writable: Option<bool>, memory: &[Memory]) -> Access {
    let writable = writable.unwrap_or_else(|| memory.iter().all(Memory::is_writable));
    if writable { Access::ReadWrite } else { Access::ReadOnly }
}

/// An array or a sequence of integers. Negative ones become huge, and so are refused as out of range.
pub fn indices(values: &Bound<PyAny>) -> PyResult<Vec<usize>> {
    Ok(match values.extract::<PyReadonlyArray1<i64>>() {
        Ok(array) => array.as_array().iter().map(|&value| value as usize).collect(),
        Err(_) => values.extract::<Vec<i64>>()?.into_iter().map(|value| value as usize).collect(),
    })
}

/// The same for rows of `N` integers.
pub fn rows<const N: usize>(values: &Bound<PyAny>) -> PyResult<Vec<[usize; N]>> {
    if let Ok(array) = values.extract::<PyReadonlyArray2<i64>>()
        && let array = array.as_array()
        && array.ncols() == N
    {
        let row = |row| std::array::from_fn(|column| array[[row, column]] as usize);
        return Ok((0..array.nrows()).map(row).collect());
    }
    Ok(values
        .extract::<Vec<[i64; N]>>()?
        .into_iter()
        .map(|row| row.map(|it| it as usize))
        .collect())
}
