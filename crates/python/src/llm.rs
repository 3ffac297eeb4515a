//! `seamweld.LanguageModel`.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use numpy::PyArray1;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyInt, PyString};
use seamweld::{Options, RunError};
use seamweld_llm::transfer::{Config, Contact};
use seamweld_llm::{
    Completion, Message, PrefillServer, Progress, Prompt, Sampling, Settings, Source,
};

use crate::arguments::{element_type, parse};
use crate::error::{class, invalid, raise};
use crate::interrupt::{Cancellation, interruptible};
use crate::transfer::{Engine, Seconds};

/// A Llama-family model or GPT-2, from a folder or by its name on the Hugging Face Hub.
///
/// `dtype` is "f32" or "bf16", by default that of the weights. `progress` is called during a download with a
/// file's name, the bytes that have arrived and its size.
#[pyclass(module = "seamweld")]
pub struct LanguageModel(seamweld_llm::LanguageModel);

/// Calls back into Python from work that has given up the interpreter's lock. An exception ends that work.
#[derive(Default)]
struct Callbacks(Mutex<Option<PyErr>>);

impl Callbacks {
    fn call(&self, action: impl FnOnce(Python) -> PyResult<()>) -> seamweld::Result<()> {
        Python::attach(|py| action(py).and_then(|()| py.check_signals())).map_err(|exception| {
            *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(exception);
            RunError::Cancelled.into()
        })
    }

    fn finish<T>(self, outcome: seamweld::Result<T>) -> PyResult<T> {
        self.0.into_inner().ok().flatten().map_or_else(|| outcome.map_err(raise), Err)
    }
}

#[pymethods]
impl LanguageModel {
    #[new]
    #[pyo3(signature = (model, *, revision = "main", dtype = None, device = "cpu", threads = None, super_kernel = "auto", interpret = false, progress = None))]
    #[allow(clippy::too_many_arguments)]
    fn new(
        py: Python,
        model: PathBuf,
        revision: &str,
        dtype: Option<&str>,
        device: &str,
        threads: Option<usize>,
        super_kernel: &str,
        interpret: bool,
        progress: Option<Py<PyAny>>,
    ) -> PyResult<Self> {
        let dtype = dtype.map(element_type).transpose()?;
        let (device, super_kernel) = (parse(device)?, parse(super_kernel)?);
        let (options, callbacks) = (
            Options { device, threads, super_kernel, interpret, ..Options::default() },
            Callbacks::default(),
        );
        let report = |Progress { file, done, total }: Progress| {
            callbacks.call(|py| {
                progress
                    .iter()
                    .try_for_each(|progress| progress.call1(py, (file, done, total)).map(drop))
            })
        };
        let loaded = py.detach(|| {
            seamweld_llm::LanguageModel::load(
                &Source::find(&model.to_string_lossy(), revision, &report)?,
                dtype,
                &options,
            )
        });
        callbacks.finish(loaded).map(Self)
    }

    /// Has later prompts read by the prefill server that gave `ticket`, or here again if that is `None`.
    ///
    /// `timeout` is the longest wait for one prompt, in seconds. `encrypt` is as for `transfer.Engine`.
    #[pyo3(signature = (ticket, *, timeout = None, encrypt = None))]
    fn use_prefill(
        &mut self,
        py: Python,
        ticket: Option<Vec<u8>>,
        timeout: Option<Seconds>,
        encrypt: Option<bool>,
    ) -> PyResult<()> {
        let timeout = timeout.map_or(PrefillServer::TIMEOUT, |seconds| seconds.0);
        let connect = |ticket| {
            PrefillServer::connect(
                &Contact::Ticket(ticket),
                Config { timeout, encrypt, ..Config::default() },
            )
        };
        self.0.prefill_server = py.detach(|| ticket.map(connect).transpose()).map_err(raise)?;
        Ok(())
    }

    /// Reads the prompts that decoders send to a `transfer.Engine`, until `cancellation` or a signal ends it.
    #[pyo3(signature = (engine, *, cancellation = None))]
    fn serve_prefill(
        &mut self,
        py: Python,
        engine: &Engine,
        cancellation: Option<&Cancellation>,
    ) -> PyResult<()> {
        interruptible(py, cancellation, |is_over| {
            self.0.serve_prefill(&engine.0, &mut drop, Some(is_over))
        })?
        .map_err(raise)
    }

    /// The most tokens of one sequence, prompt included.
    #[getter]
    fn context(&self) -> usize {
        self.0.context()
    }

    /// The tokens of a prompt: a text, a list of messages with a "role" and a "content", or a list of tokens. A text
    /// is a user's message, unless `raw`.
    #[pyo3(signature = (prompt, *, raw = false))]
    fn encode(&self, prompt: &Bound<PyAny>, raw: bool) -> PyResult<Vec<u32>> {
        let prompt = match prompt.cast::<PyString>() {
            Ok(text) if raw => Prompt::Raw(text.extract()?),
            Ok(text) => Prompt::user(text.to_str()?),
            Err(_) if prompt.is_instance_of::<PyDict>() || prompt.is_instance_of::<PyInt>() => {
                return Err(invalid(format!(
                    "{prompt:?} is no prompt: expected a text, a list of messages or a list of tokens"
                )));
            }
            Err(_) => {
                let items = prompt.try_iter()?.collect::<PyResult<Vec<_>>>()?;
                if items.first().is_none_or(|first| first.hasattr("__index__").unwrap_or(false)) {
                    let token = |item: &Bound<PyAny>| {
                        item.extract().map_err(|_| invalid(format!("{item:?} is no token")))
                    };
                    return items.iter().map(token).collect();
                }
                let message = |item: &Bound<PyAny>| {
                    let field = |key| {
                        item.get_item(key).and_then(|text| text.extract()).map_err(|_| {
                            invalid(format!("the message {item:?} has no text as its '{key}'"))
                        })
                    };
                    Ok(Message { role: field("role")?, content: field("content")? })
                };
                Prompt::Chat(items.iter().map(message).collect::<PyResult<_>>()?)
            }
        };
        self.0.encode(&prompt).map_err(raise)
    }

    /// The logits of the token after a prompt.
    #[pyo3(signature = (prompt, *, raw = false))]
    fn logits<'py>(
        &mut self,
        prompt: &Bound<'py, PyAny>,
        raw: bool,
    ) -> PyResult<Bound<'py, PyArray1<f32>>> {
        let (py, tokens) = (prompt.py(), self.encode(prompt, raw)?);
        Ok(PyArray1::from_vec(py, py.detach(|| self.0.logits(&tokens)).map_err(raise)?))
    }

    /// The times of the tasks of the step that takes a prompt's last token, as a Chrome trace.
    #[pyo3(signature = (prompt, *, raw = false))]
    fn trace(&mut self, prompt: &Bound<PyAny>, raw: bool) -> PyResult<String> {
        let (py, tokens) = (prompt.py(), self.encode(prompt, raw)?);
        Ok(seamweld::chrome_trace(&py.detach(|| self.0.trace(&tokens, 1)).map_err(raise)?))
    }

    /// Continues a batch of prompts. `on_text` is called with a prompt's number and each new piece of its text,
    /// and cannot use this model meanwhile.
    #[pyo3(signature = (prompts, *, raw = false, max_tokens = 256, temperature = None, top_k = None, top_p = None, seed = None, stop_tokens = None, on_text = None))]
    #[allow(clippy::too_many_arguments)]
    fn generate<'py>(
        &mut self,
        prompts: &Bound<'py, PyAny>,
        raw: bool,
        max_tokens: usize,
        temperature: Option<f64>,
        top_k: Option<usize>,
        top_p: Option<f64>,
        seed: Option<u64>,
        stop_tokens: Option<Vec<u32>>,
        on_text: Option<Py<PyAny>>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let (py, callbacks) = (prompts.py(), Callbacks::default());
        if prompts.is_instance_of::<PyString>() {
            return Err(pyo3::exceptions::PyTypeError::new_err(
                "prompts must be a list of prompts, not one string",
            ));
        }
        let prompts = prompts
            .try_iter()?
            .map(|prompt| self.encode(&prompt?, raw))
            .collect::<PyResult<Vec<_>>>()?;
        let settings = Settings {
            max_tokens,
            sampling: Sampling::new(temperature, top_k, top_p),
            seed,
            stop_tokens,
        };
        let mut listener = |number, text: &str| {
            on_text.iter().try_for_each(|on_text| {
                callbacks.call(|py| on_text.call1(py, (number, text)).map(drop))
            })
        };
        let outcome = interruptible(py, None, |interrupt| {
            self.0.generate(&prompts, &settings, &mut listener, Some(interrupt))
        })?;
        let describe = |Completion { tokens, text, finish, prefill, decode }| {
            let reason = finish.name();
            class(py, "Completion")?.call1((
                text,
                tokens,
                reason,
                prefill.as_secs_f64(),
                decode.as_secs_f64(),
            ))
        };
        callbacks.finish(outcome)?.into_iter().map(describe).collect()
    }
}
