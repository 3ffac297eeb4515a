//! Python's values to the transfer library's, and its errors to Python's.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use numpy::{PyReadonlyArray1, PyReadonlyArray2};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyString;
use seamweld_transfer::{Access, After, Card, Contact, Error, ErrorKind, Memory, Options, Stream};

use crate::interrupt::interruptible;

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
    let (timeout, raised) = (timeout.map(|seconds| seconds.0), AtomicBool::new(false));
    let outcome = interruptible(py, None, |poll| {
        let interrupt = || {
            if !raised.load(Relaxed) && poll() {
                raised.store(true, Relaxed);
            }
            raised.load(Relaxed)
        };
        call(Options { timeout, interrupt: Some(&interrupt), ..Options::default() })
    });
    outcome?.map_err(raise)
}

/// The memory of anything that `_types.span` accepts. On a GPU, this waits for the work on the current stream, so that
/// peers neither read it unfinished nor have their writes overwritten.
pub fn memory(buffer: &Bound<PyAny>) -> PyResult<Memory> {
    let py = buffer.py();
    let span = helper(py, "span")?.call1((buffer,))?;
    let (address, len, writable, owner, on_gpu): (usize, usize, bool, Py<PyAny>, bool) =
        span.extract()?;
    // SAFETY: a span's owner keeps its memory alive, and Rust holds no references into Python's buffers.
    let memory = unsafe {
        match on_gpu {
            true => Memory::foreign_on_gpu(address as u64, len, writable, owner).map_err(raise)?,
            false => Memory::foreign(address as *mut u8, len, writable, owner),
        }
    };
    if let (Some(card), After::Stream(stream)) = (memory.card(), after(py, None, memory.card())?) {
        py.detach(|| card.enter()?.wait_for(stream)).map_err(|error| raise(error.into()))?;
    }
    Ok(memory)
}

/// The stream or the event that an operation on `card` follows, as `_types.after` finds it.
pub fn after(py: Python, given: Option<&Bound<PyAny>>, card: Option<&Card>) -> PyResult<After> {
    static FIND: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let Some(card) = card else { return Ok(After::default()) };
    let found =
        FIND.import(py, "seamweld.transfer._types", "after")?.call1((given, card.number))?;
    let (is_event, handle) = found.extract()?;
    Ok(if is_event { After::Event(handle) } else { After::Stream(Stream(handle)) })
}

/// Text is an address, and bytes are a ticket.
pub fn contact(value: &Bound<PyAny>) -> PyResult<Contact> {
    Ok(match value.is_instance_of::<PyString>() {
        true => Contact::Address(value.extract()?),
        false => Contact::Ticket(value.extract::<PyBackedBytes>()?.to_vec()),
    })
}

/// Unless told, peers may write whatever we can.
pub fn access(writable: Option<bool>, memory: &[Memory]) -> Access {
    let writable = writable.unwrap_or_else(|| memory.iter().all(Memory::is_writable));
    if writable { Access::ReadWrite } else { Access::ReadOnly }
}

/// An array or a sequence of integers. Negative ones become huge, and so are refused as out of range.
pub fn indices(values: &Bound<PyAny>) -> PyResult<Vec<usize>> {
    Ok(match values.extract::<PyReadonlyArray1<i64>>() {
        Ok(array) => match array.as_slice() {
            Ok(dense) => dense.iter().map(|&value| value as usize).collect(),
            Err(_) => array.as_array().iter().map(|&value| value as usize).collect(),
        },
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
