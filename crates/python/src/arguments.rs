//! The arguments with which models and kernels are made.

use std::path::PathBuf;
use std::str::FromStr;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyDict;
use seamweld::{Bytes, DType, Flags, Options, Scope};

use crate::error::{invalid, raise};

/// Opens `source`, which is bytes or a path, without the interpreter's lock.
pub fn load<T: Send>(
    source: &Bound<PyAny>,
    options: &Options,
    from_bytes: fn(Bytes, &Options) -> seamweld::Result<T>,
    from_path: fn(PathBuf, &Options) -> seamweld::Result<T>,
) -> PyResult<T> {
    let loaded = match source.extract::<PyBackedBytes>() {
        Ok(bytes) => source.py().detach(|| from_bytes(Bytes::from_owner(bytes), options)),
        Err(_) => {
            let path = source.extract()?;
            source.py().detach(|| from_path(path, options))
        }
    };
    loaded.map_err(raise)
}

pub fn parse_flags(keywords: Option<&Bound<PyDict>>) -> PyResult<Flags> {
    let mut flags = Flags::default();
    for (name, value) in keywords.into_iter().flatten().filter(|(_, value)| !value.is_none()) {
        let name = name.to_string();
        if !Flags::has(&name) {
            return Err(PyTypeError::new_err(format!("unexpected keyword argument '{name}'")));
        }
        flags.set(&name, &value.to_string()).map_err(raise)?;
    }
    Ok(flags)
}

/// A name, or a `seamweld.Scope`.
pub fn scope(value: &Bound<PyAny>) -> PyResult<Scope> {
    match value.extract() {
        Ok(name) => Ok(Scope { name, is_strict: false }),
        Err(_) => Ok(Scope {
            name: value.getattr("name")?.extract()?,
            is_strict: value.getattr("strict")?.extract()?,
        }),
    }
}

/// A device, a precision or a mode, by its name.
pub fn parse<T: FromStr<Err: Into<seamweld::Error>>>(name: &str) -> PyResult<T> {
    name.parse().map_err(raise)
}

pub fn element_type(name: &str) -> PyResult<DType> {
    let named = DType::ALL.into_iter().find(|dtype| dtype.to_string() == name);
    named.ok_or_else(|| invalid(format!("there is no type '{name}'")))
}
