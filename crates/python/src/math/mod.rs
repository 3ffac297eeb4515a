//! The native module of `seamweld.math`: one entry for every routine, which the Python package gives names to, and
//! the quickest routines under their own names. `python/seamweld/math/_core.pyi` gives its types.

mod call;
mod elementwise;
mod operand;
mod queue;
mod random;
mod run;

use pyo3::prelude::*;
use seamweld_math::Error;

/// The compiled part of `seamweld.math`. Import that instead.
#[pyo3::pymodule]
mod _core {
    #[pymodule_export]
    use super::elementwise::{
        asum, axpby, axpy, copy, dot, iamax, iamin, nrm2, omatcopy, scal, swap,
    };
    #[pymodule_export]
    use super::queue::{Queue, givens, modified_givens, modified_matrix};
    #[pymodule_export]
    use super::random::State;
    #[pymodule_export]
    use super::run::run;
}

/// The exception for an error.
#[cold]
fn raise(error: Error) -> PyErr {
    let (module, name, place) = match error {
        Error::Singular { matrix, index, .. } | Error::Indefinite { matrix, index, .. } => {
            ("seamweld.math._types", "LinAlgError", Some((matrix, Some(index))))
        }
        Error::Diverged { matrix, .. } => {
            ("seamweld.math._types", "LinAlgError", Some((matrix, None)))
        }
        Error::Library { .. } => ("seamweld.math._types", "LibraryError", None),
        Error::Argument { .. } | Error::Unknown(_) => ("seamweld", "InvalidError", None),
        Error::Unsupported { .. } | Error::Code(_) => ("seamweld", "UnsupportedError", None),
        Error::Memory(_) | Error::Card(seamweld::cuda::Error::OutOfMemory(_)) => {
            ("seamweld", "OutOfMemoryError", None)
        }
        Error::Card(_) | Error::Vendor { .. } => ("seamweld", "DeviceError", None),
    };
    let exception = Python::attach(|py| {
        let exception = py.import(module)?.getattr(name)?.call1((error.to_string(),))?;
        if let Some((matrix, index)) = place {
            exception.setattr("matrix", matrix)?;
            exception.setattr("index", index)?;
        }
        Ok(PyErr::from_value(exception))
    });
    exception.unwrap_or_else(|failure| failure)
}
