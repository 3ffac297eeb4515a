//! The engine, and memory that peers can map.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyTuple};
use seamweld_transfer::{self as transfer, Config, ErrorKind, Memory};

use super::batch::{Region, Side};
use super::convert::{Seconds, access, blocking, contact, memory, raise};
use super::peer::{Peer, in_steps};

/// Zeroed bytes, on the host or on a GPU, that peers on this host can map.
#[pyclass(frozen, module = "seamweld.transfer._engine")]
pub struct SharedMemory(Memory);

#[pymethods]
impl SharedMemory {
    #[new]
    fn new(py: Python, nbytes: usize, gpu: Option<usize>) -> PyResult<Self> {
        let allocate =
            || gpu.map_or_else(|| Memory::shared(nbytes), |it| Memory::shared_on_gpu(it, nbytes));
        py.detach(allocate).map(Self).map_err(raise)
    }

    #[getter]
    fn address(&self) -> usize {
        self.0.as_ptr() as usize
    }
}

/// Serves registered memory to peers, and reads and writes theirs.
#[pyclass(frozen, module = "seamweld.transfer")]
pub struct Engine(pub Arc<transfer::Engine>);

#[pymethods]
impl Engine {
    #[new]
    #[pyo3(signature = (
        name=None, *, listen=None, advertise=None, secret=None, encrypt=None, timeout=None, peer_timeout=None,
        idle_timeout=None, max_links=None, streams=None, threads=None, queue_depth=None, ucx=None
    ))]
    #[expect(clippy::too_many_arguments, reason = "they are keywords in Python")]
    fn new(
        py: Python,
        name: Option<String>,
        listen: Option<String>,
        advertise: Option<String>,
        secret: Option<&Bound<PyAny>>,
        encrypt: Option<bool>,
        timeout: Option<Seconds>,
        peer_timeout: Option<Seconds>,
        idle_timeout: Option<Seconds>,
        max_links: Option<usize>,
        streams: Option<usize>,
        threads: Option<usize>,
        queue_depth: Option<usize>,
        ucx: Option<BTreeMap<String, String>>,
    ) -> PyResult<Self> {
        let bytes = |secret: &Bound<PyAny>| match secret.extract::<String>() {
            Ok(text) => Ok(text.into_bytes()),
            Err(_) => PyResult::Ok(secret.extract::<PyBackedBytes>()?.to_vec()),
        };
        let usual = Config::default();
        let config = Config {
            name: name.unwrap_or(usual.name),
            listen: listen.unwrap_or(usual.listen),
            advertise,
            secret: secret.map(bytes).transpose()?,
            encrypt,
            timeout: timeout.map_or(usual.timeout, |it| it.0),
            peer_timeout: peer_timeout.map_or(usual.peer_timeout, |it| it.0),
            idle_timeout: idle_timeout.map_or(usual.idle_timeout, |it| it.0),
            max_links: max_links.unwrap_or(usual.max_links),
            streams: streams.unwrap_or(usual.streams),
            threads: threads.unwrap_or(usual.threads),
            queue_depth: queue_depth.unwrap_or(usual.queue_depth),
            ucx: ucx.unwrap_or(usual.ucx),
        };
        py.detach(|| transfer::Engine::new(config)).map(|it| Self(it.into())).map_err(raise)
    }

    /// What peers see as the sender of its notifications.
    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    /// The `host:port` at which peers reach it.
    #[getter]
    fn address(&self) -> &str {
        self.0.address()
    }

    /// Bytes that let their holder connect and use every region. They contain the secret.
    #[getter]
    fn ticket(&self) -> Vec<u8> {
        self.0.ticket()
    }

    /// How many links to peers are open.
    #[getter]
    fn open_links(&self) -> usize {
        self.0.open_links()
    }

    /// The part that it plays: "prefill", "decode" or "both".
    #[getter]
    fn role(&self) -> &'static str {
        self.0.role().name()
    }

    /// Changes its part. As "decode" it makes no more offers, and this waits for its earlier ones to end.
    #[pyo3(signature = (role, *, timeout=None))]
    fn set_role(&self, py: Python, role: &str, timeout: Option<Seconds>) -> PyResult<()> {
        blocking(py, timeout, |options| self.0.set_role(role.parse()?, options))
    }

    /// Connects by ticket, or by `host:port` and the shared secret. Transfers use `transport` or fail, if it is given.
    #[pyo3(signature = (to, *, transport=None, timeout=None))]
    fn connect(
        this: Bound<Self>,
        to: &Bound<PyAny>,
        transport: Option<&str>,
        timeout: Option<Seconds>,
    ) -> PyResult<Peer> {
        let (py, engine) = (this.py(), &this.get().0);
        let required = transport.map(str::parse).transpose().map_err(raise)?;
        let contact = contact(to)?;
        let peer = blocking(py, timeout, |options| engine.reach(&contact, required, options))?;
        Ok(Peer { peer, engine: this.unbind() })
    }

    /// Makes an array, a tensor or a buffer usable in transfers, and keeps it alive until it is deregistered.
    #[pyo3(signature = (buffer, name="", *, writable=None))]
    fn register(
        &self,
        buffer: &Bound<PyAny>,
        name: &str,
        writable: Option<bool>,
    ) -> PyResult<Region> {
        let memory = memory(buffer)?;
        let access = access(writable, std::slice::from_ref(&memory));
        self.0.register(name, memory, access).map(|it| Region(Side::Local(it))).map_err(raise)
    }

    /// Bars new accesses to a region, and waits for those in flight.
    #[pyo3(signature = (region, *, timeout=None))]
    fn deregister(&self, py: Python, region: &Region, timeout: Option<Seconds>) -> PyResult<()> {
        let region = region.0.local()?;
        blocking(py, timeout, |options| self.0.deregister(region, options.timeout))
    }

    /// Takes the pairs of sender and message that have arrived. If there are none, waits up to `wait` seconds,
    /// or raises `CancelledError` once the engine is closed.
    #[pyo3(signature = (wait=None))]
    fn notifications<'py>(
        &self,
        py: Python<'py>,
        wait: Option<Seconds>,
    ) -> PyResult<Vec<(String, Bound<'py, PyBytes>)>> {
        let take = |step| match self.0.notifications(step) {
            taken if !taken.is_empty() => Some(Ok(taken)),
            _ if step.is_zero() || !self.0.is_closed() => None,
            _ => Some(Err(ErrorKind::Cancelled.because("the engine is closed"))),
        };
        let taken = in_steps(py, wait.map_or(Duration::ZERO, |it| it.0), take)?;
        let taken = taken.transpose().map_err(raise)?.unwrap_or_default();
        Ok(taken.into_iter().map(|it| (it.sender, PyBytes::new(py, &it.message))).collect())
    }

    /// Lets transfers finish for up to `timeout` seconds, cancels the rest, deregisters everything and stops.
    #[pyo3(signature = (timeout=None))]
    fn close(&self, py: Python, timeout: Option<Seconds>) -> PyResult<()> {
        blocking(py, timeout, |options| self.0.close(options.timeout))
    }

    fn __enter__(this: Bound<Self>) -> Bound<Self> {
        this
    }

    /// After an exception, nothing waits for transfers to finish.
    #[pyo3(signature = (*exception))]
    fn __exit__(&self, py: Python, exception: &Bound<PyTuple>) -> PyResult<()> {
        let failed = exception.iter().any(|part| !part.is_none());
        self.close(py, failed.then_some(Seconds(Duration::ZERO)))
    }
}

/// Draining may take a while, and other threads should run meanwhile.
impl Drop for Engine {
    fn drop(&mut self) {
        Python::try_attach(|py| py.detach(|| self.0.close(None)));
    }
}
