//! From Rust errors to the exceptions of `seamweld._types`.

use std::io;

use pyo3::prelude::*;
use pyo3::types::PyType;
use seamweld::graph::ErrorKind;
use seamweld::{Error, RunError, cuda};

/// One of the package's classes that are written in Python.
pub fn class<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyType>> {
    Ok(py.import("seamweld._types")?.getattr(name)?.cast_into()?)
}

/// The exception for an error.
#[cold]
pub fn raise(error: impl Into<Error>) -> PyErr {
    let error = error.into();
    let name = match &error {
        Error::Input(cause) => match cause.kind() {
            ErrorKind::Invalid => "InvalidError",
            ErrorKind::Unsupported | ErrorKind::Varies => "UnsupportedError",
            ErrorKind::OutOfRange => "OutOfRangeError",
            ErrorKind::TooLarge => "OutOfMemoryError",
            ErrorKind::Io(io::ErrorKind::NotFound) => "MissingFileError",
            ErrorKind::Io(_) => "FileError",
        },
        Error::Run(
            RunError::BufferSize { .. } | RunError::Setting(_) | RunError::SplitScope { .. },
        ) => "InvalidError",
        Error::Run(RunError::IndexOutOfRange { .. }) => "OutOfRangeError",
        Error::Run(RunError::OutOfMemory(_) | RunError::Card(cuda::Error::OutOfMemory(_))) => {
            "OutOfMemoryError"
        }
        Error::Run(RunError::Card(_) | RunError::TimedOut { .. }) => "DeviceError",
        Error::Run(RunError::Cancelled) => "CancelledError",
        Error::Differs(_) => "VerificationError",
    };
    Python::attach(|py| {
        class(py, name)
            .map_or_else(|failure| failure, |class| PyErr::from_type(class, error.to_string()))
    })
}

/// The exception for a mistake in a call.
pub fn invalid(message: impl Into<String>) -> PyErr {
    raise(Error::invalid(message))
}

/// The exception for a failure of memory or of a card.
pub fn raise_run(error: impl Into<RunError>) -> PyErr {
    raise(error.into())
}
