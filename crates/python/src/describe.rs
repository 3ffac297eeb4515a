//! What models and kernels tell of themselves, as the classes of `seamweld._types` and as warnings.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use seamweld::{Axis, Explanation, Port, explain};

use crate::array::type_name;
use crate::error::class;

/// A `seamweld.Explanation`.
pub fn explanation<'py>(
    py: Python<'py>,
    found: &Explanation,
    title: &str,
) -> PyResult<Bound<'py, PyAny>> {
    let (table, data, page, trace) = py.detach(|| {
        (
            explain::table(found),
            explain::json(found),
            explain::page(found, title),
            seamweld::chrome_trace(&found.tasks),
        )
    });
    class(py, "Explanation")?.call1((
        table,
        py.import("json")?.call_method1("loads", (data,))?,
        page,
        trace,
    ))
}

pub fn describe<'py>(py: Python<'py>, port: &Port) -> PyResult<Bound<'py, PyAny>> {
    let axis = |axis: &Axis| match axis {
        Axis::Fixed(length) => length.into_py_any(py),
        Axis::Named(name) => name.into_py_any(py),
        Axis::Unknown => Ok(py.None()),
    };
    let shape = port
        .shape
        .as_ref()
        .map(|axes| axes.iter().map(axis).collect::<PyResult<Vec<_>>>())
        .transpose()?;
    class(py, "Port")?.call1((&port.name, type_name(port.dtype), shape))
}

pub fn warn(py: Python, notes: &[String]) -> PyResult<()> {
    notes.iter().try_for_each(|note| py.import("warnings")?.call_method1("warn", (note,)).map(drop))
}
