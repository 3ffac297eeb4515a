//! `seamweld.compile`, and the model that it returns.

use std::collections::BTreeMap;
use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString};
use seamweld::{Entry, Interrupt, Options, Prepared, RunError};

use crate::arguments::{load, parse, parse_flags, scope};
use crate::call::{Call, arrange, output_positions};
use crate::cuda;
use crate::describe::{describe, explanation, warn};
use crate::error::{class, raise};
use crate::interrupt::Cancellation;

/// Loads an ONNX, MLIR or `.swm` model from a path or from its bytes. It is compiled when it first meets some shapes.
///
/// `device` is "cpu", "cuda" or "cuda:N". `precision` may round the operands of f32 contractions to "tf32" or
/// "bf16". `target` names an instruction set other than the best.
/// `threads` defaults to one for each core. `interpret` runs kernels in the slow, checking interpreter.
/// `super_kernel` is "auto", "on", "off" or a mode for debugging, and `scopes` limits super kernels to those parts.
/// `tune` times the cost model's best candidates, and remembers the winners for this device.
/// `entry` and `split` choose a function of an MLIR file. Other keywords are options of bishengir-compile.
#[pyfunction]
#[pyo3(signature = (model, *, device = "cpu", precision = "f32", target = None, threads = None, super_kernel = "auto", scopes = Vec::new(), tune = false, interpret = false, entry = None, split = None, **flags))]
#[allow(clippy::too_many_arguments)]
pub fn compile(
    model: &Bound<PyAny>,
    device: &str,
    precision: &str,
    target: Option<&str>,
    threads: Option<isize>,
    super_kernel: &str,
    scopes: Vec<Bound<PyAny>>,
    tune: bool,
    interpret: bool,
    entry: Option<String>,
    split: Option<usize>,
    flags: Option<&Bound<PyDict>>,
) -> PyResult<Model> {
    let py = model.py();
    let mut options = Options {
        device: parse(device)?,
        precision: parse(precision)?,
        super_kernel: parse(super_kernel)?,
        scopes: scopes.iter().map(scope).collect::<PyResult<_>>()?,
        threads: threads.map(|threads| threads.max(0) as usize),
        tune,
        interpret,
        entry: Entry { name: entry, split },
        flags: parse_flags(flags)?,
        ..Options::default()
    };
    target.map_or(Ok(()), |name| options.set_target(name)).map_err(raise)?;
    let inner = load(model, &options, seamweld::Model::from_bytes, seamweld::Model::load)?;
    warn(py, inner.notes())?;
    Ok(Model::new(py, inner))
}

/// A model that compiles itself for the shapes that it meets. Any number of threads may use it at once.
#[pyclass(frozen, module = "seamweld")]
pub struct Model {
    pub inner: seamweld::Model,
    /// Interned, so that looking one up in a dictionary neither hashes nor, usually, compares text.
    pub input_names: Vec<Py<PyString>>,
}

#[pymethods]
impl Model {
    /// Computes the named outputs, or all of them for `None`, from a mapping of NumPy arrays or DLPack tensors.
    ///
    /// `out` lists an array to write each output into. `cancellation` lets another thread end the call.
    /// Tensors on the model's GPU stay there, and give results there.
    #[pyo3(signature = (output_names, input_feed, *, out = None, cancellation = None))]
    fn run<'py>(
        &self,
        output_names: Option<&Bound<'py, PyAny>>,
        input_feed: &Bound<'py, PyAny>,
        out: Option<&Bound<'py, PyAny>>,
        cancellation: Option<&Cancellation>,
    ) -> PyResult<Bound<'py, PyList>> {
        let (positions, values) =
            (output_positions(self, output_names)?, arrange(self, input_feed)?);
        if out.is_none() {
            self.inner.check_may_allocate().map_err(raise)?;
        }
        match cuda::Call::new(self, &values)? {
            Some(_) if cancellation.is_some_and(Cancellation::cancelled) => {
                Err(raise(RunError::Cancelled))
            }
            Some(call) => call.run(&values, positions.as_deref(), out),
            None => Ok(Call::new(input_feed.py(), self, positions, values, cancellation)?
                .run(out, cancellation, Prepared::run)?
                .0),
        }
    }

    /// As `run`, and checks each kernel against the reference evaluator. `VerificationError` names the first that
    /// differs. This is slow.
    fn verify<'py>(
        &self,
        output_names: Option<&Bound<'py, PyAny>>,
        input_feed: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyList>> {
        // A cancellation, though never set, makes even a brief plan give up the interpreter's lock.
        let call = self.on_host(output_names, input_feed)?;
        Ok(call.run(None, Some(&Cancellation::default()), Prepared::verify)?.0)
    }

    /// Runs a call, and returns the times of its tasks as a Chrome trace.
    fn trace<'py>(
        &self,
        output_names: Option<&Bound<'py, PyAny>>,
        input_feed: &Bound<'py, PyAny>,
    ) -> PyResult<String> {
        let (_, times) =
            self.on_host(output_names, input_feed)?.run(None, None, Prepared::trace)?;
        Ok(seamweld::chrome_trace(&times))
    }

    /// Runs a call for a second or so, and tells what it does, why, and how near it comes to the device's limits.
    #[pyo3(signature = (output_names, input_feed, *, title = "Model"))]
    fn explain<'py>(
        &self,
        output_names: Option<&Bound<'py, PyAny>>,
        input_feed: &Bound<'py, PyAny>,
        title: &str,
    ) -> PyResult<Bound<'py, PyAny>> {
        let explain = |prepared: &Prepared,
                       inputs: &[&[u8]],
                       outputs: &mut [&mut [u8]],
                       interrupt: Option<Interrupt>| {
            self.inner.explain(prepared, inputs, outputs, interrupt)
        };
        let call = self.on_host(output_names, input_feed)?;
        explanation(
            input_feed.py(),
            &call.run(None, Some(&Cancellation::default()), explain)?.1,
            title,
        )
    }

    /// Compiles ahead for a mapping from each input's name to its shape, and describes the plan.
    #[pyo3(signature = (shapes, output_names = None))]
    fn prepare<'py>(
        &self,
        shapes: &Bound<'py, PyAny>,
        output_names: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = shapes.py();
        let positions = output_positions(self, output_names)?;
        let prepared = self.detached(py, self.shapes(shapes)?, |model, shapes| {
            model.prepare(shapes, positions.as_deref())
        })?;
        let outputs =
            prepared.outputs().iter().map(|output| pyo3::types::PyTuple::new(py, &output.shape));
        class(py, "Plan")?.call1((
            outputs.collect::<PyResult<Vec<_>>>()?,
            prepared.kernel_count(),
            prepared.arena_bytes(),
            prepared.launch_count(),
        ))
    }

    /// The "graph", "plan", "kernel", "asm", "ptx" or "hfusion" for these shapes, as text.
    fn emit(&self, stage: &str, shapes: &Bound<PyAny>) -> PyResult<String> {
        self.detached(shapes.py(), self.shapes(shapes)?, |model, shapes| {
            if stage == "hfusion" {
                model.hfusion(shapes)
            } else {
                model.emit(shapes, stage.parse()?)
            }
        })
    }

    /// Writes the graph for these shapes as a `.swm` file, and returns what it assumes of other shapes.
    fn save(&self, path: PathBuf, shapes: &Bound<PyAny>) -> PyResult<Vec<String>> {
        self.detached(shapes.py(), self.shapes(shapes)?, |model, shapes| model.save(shapes, path))
    }

    /// What a call must supply.
    fn get_inputs<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        self.inner.inputs().iter().map(|port| describe(py, port)).collect()
    }

    /// What a call can ask for.
    fn get_outputs<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        self.inner.outputs().iter().map(|port| describe(py, port)).collect()
    }

    /// The keys and values that the model's author attached to it.
    #[getter]
    fn metadata(&self) -> &BTreeMap<String, String> {
        self.inner.metadata()
    }

    /// The most threads that a call uses.
    #[getter]
    fn threads(&self) -> usize {
        self.inner.threads()
    }

    /// The instruction set that kernels are made for.
    #[getter]
    fn target(&self) -> &str {
        self.inner.target()
    }

    /// How many plans have been compiled. A shape that passes an earlier plan's guards adds none.
    #[getter]
    fn plans_built(&self) -> usize {
        self.inner.plans_built()
    }

    fn __repr__(&self) -> String {
        format!("<seamweld.{:?}>", self.inner)
    }
}

impl Model {
    pub fn new(py: Python, inner: seamweld::Model) -> Self {
        let input_names =
            inner.inputs().iter().map(|input| PyString::intern(py, &input.name).unbind()).collect();
        Self { inner, input_names }
    }

    fn on_host<'py>(
        &self,
        output_names: Option<&Bound<'py, PyAny>>,
        input_feed: &Bound<'py, PyAny>,
    ) -> PyResult<Call<'_, 'py>> {
        let positions = output_positions(self, output_names)?;
        Call::new(input_feed.py(), self, positions, arrange(self, input_feed)?, None)
    }

    fn shapes(&self, mapping: &Bound<PyAny>) -> PyResult<Vec<Vec<usize>>> {
        arrange(self, mapping)?.iter().map(|shape| shape.extract()).collect()
    }

    /// Does something that may compile, without the interpreter's lock.
    pub fn detached<T: Send>(
        &self,
        py: Python,
        shapes: Vec<Vec<usize>>,
        action: impl Send + FnOnce(&seamweld::Model, &[&[usize]]) -> seamweld::Result<T>,
    ) -> PyResult<T> {
        py.detach(|| action(&self.inner, &shapes.iter().map(Vec::as_slice).collect::<Vec<_>>()))
            .map_err(raise)
    }
}
