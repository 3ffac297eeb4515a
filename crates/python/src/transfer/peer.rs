//! Peers, and the transfers posted to them.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use seamweld_transfer::{self as transfer, Direction, Options, Transport};

use super::batch::{Batch, Region, Side};
use super::convert::{self, Seconds, blocking, raise};
use super::engine::Engine;
use super::kv::{Offer, RemoteCache};

/// One incarnation of another engine. Its link reopens by itself when it is needed.
#[pyclass(frozen, module = "seamweld.transfer")]
pub struct Peer {
    pub peer: transfer::Peer,
    /// The engine that it was connected from, which lives as long as its peers.
    #[pyo3(get)]
    pub engine: Py<Engine>,
}

#[pymethods]
impl Peer {
    /// The name of its engine.
    #[getter]
    fn name(&self) -> &str {
        self.peer.name()
    }

    /// The address that it was reached at.
    #[getter]
    fn address(&self) -> &str {
        self.peer.address()
    }

    /// The random number that sets this run of its engine apart from any other.
    #[getter]
    fn incarnation(&self) -> u64 {
        self.peer.incarnation()
    }

    /// What has been done through this handle.
    #[getter]
    fn counters(&self) -> HashMap<&'static str, u64> {
        let counters = self.peer.counters();
        HashMap::from([
            ("transfers", counters.transfers),
            ("bytes_read", counters.bytes_read),
            ("bytes_written", counters.bytes_written),
            ("notifications", counters.notifications),
            ("failures", counters.failures),
            ("connections", counters.connections),
        ])
    }

    /// Its region of this name.
    #[pyo3(signature = (name, *, timeout=None))]
    fn region(&self, py: Python, name: &str, timeout: Option<Seconds>) -> PyResult<Region> {
        blocking(py, timeout, |options| self.peer.region(name, options))
            .map(|it| Region(Side::Remote(it)))
    }

    /// All of its regions, oldest first.
    #[pyo3(signature = (*, timeout=None))]
    fn regions(&self, py: Python, timeout: Option<Seconds>) -> PyResult<Vec<Region>> {
        let regions = blocking(py, timeout, |options| self.peer.regions(options))?;
        Ok(regions.into_iter().map(|it| Region(Side::Remote(it))).collect())
    }

    /// The KV cache that it has registered under `key`.
    #[pyo3(signature = (key, *, timeout=None))]
    fn cache(&self, py: Python, key: &str, timeout: Option<Seconds>) -> PyResult<RemoteCache> {
        blocking(py, timeout, |options| transfer::kv::RemoteCache::find(&self.peer, key, options))
            .map(RemoteCache)
    }

    /// The blocks that it offers under `key`.
    #[pyo3(signature = (key, *, timeout=None))]
    fn offer(&self, py: Python, key: &str, timeout: Option<Seconds>) -> PyResult<Offer> {
        blocking(py, timeout, |options| transfer::kv::Offer::find(&self.peer, key, options))
            .map(Offer)
    }

    /// Copies the batch's remote ranges into its local ones, and returns the name of the transport.
    #[pyo3(signature = (batch, *, notify=None, after=None, timeout=None))]
    fn read(
        &self,
        py: Python,
        batch: &Batch,
        notify: Option<&[u8]>,
        after: Option<&Bound<PyAny>>,
        timeout: Option<Seconds>,
    ) -> PyResult<&'static str> {
        let batch = batch.snapshot();
        let after = convert::after(py, after, batch.card())?;
        blocking(py, timeout, |it| self.peer.read(&batch, Options { notify, after, ..it }))
            .map(Transport::name)
    }

    /// Copies the batch's local ranges into its remote ones, and returns the name of the transport.
    #[pyo3(signature = (batch, *, notify=None, after=None, timeout=None))]
    fn write(
        &self,
        py: Python,
        batch: &Batch,
        notify: Option<&[u8]>,
        after: Option<&Bound<PyAny>>,
        timeout: Option<Seconds>,
    ) -> PyResult<&'static str> {
        let batch = batch.snapshot();
        let after = convert::after(py, after, batch.card())?;
        blocking(py, timeout, |it| self.peer.write(&batch, Options { notify, after, ..it }))
            .map(Transport::name)
    }

    /// Starts a read. Transfers posted to one peer run in order.
    #[pyo3(signature = (batch, *, notify=None, after=None, timeout=None))]
    fn post_read(
        &self,
        py: Python,
        batch: &Batch,
        notify: Option<&[u8]>,
        after: Option<&Bound<PyAny>>,
        timeout: Option<Seconds>,
    ) -> PyResult<Transfer> {
        self.post(py, Direction::Read, batch, notify, after, timeout)
    }

    /// Starts a write. Transfers posted to one peer run in order.
    #[pyo3(signature = (batch, *, notify=None, after=None, timeout=None))]
    fn post_write(
        &self,
        py: Python,
        batch: &Batch,
        notify: Option<&[u8]>,
        after: Option<&Bound<PyAny>>,
        timeout: Option<Seconds>,
    ) -> PyResult<Transfer> {
        self.post(py, Direction::Write, batch, notify, after, timeout)
    }

    /// Delivers a message, and returns when it is in the peer's inbox.
    #[pyo3(signature = (message, *, timeout=None))]
    fn notify(&self, py: Python, message: &[u8], timeout: Option<Seconds>) -> PyResult<()> {
        blocking(py, timeout, |options| self.peer.notify(message, options))
    }

    /// Waits for an answer from its engine.
    #[pyo3(signature = (*, timeout=None))]
    fn ping(&self, py: Python, timeout: Option<Seconds>) -> PyResult<()> {
        blocking(py, timeout, |options| self.peer.ping(options))
    }

    /// Asks for the part that its engine plays now.
    #[pyo3(signature = (*, timeout=None))]
    fn role(&self, py: Python, timeout: Option<Seconds>) -> PyResult<&'static str> {
        blocking(py, timeout, |options| self.peer.role(options)).map(transfer::Role::name)
    }

    /// Closes the link once the operations on it have ended. A later operation reopens it.
    fn disconnect(&self, py: Python) {
        py.detach(|| self.peer.disconnect());
    }

    fn __repr__(&self) -> String {
        format!("<peer '{}' at {}>", self.peer.name(), self.peer.address())
    }
}

impl Peer {
    fn post(
        &self,
        py: Python,
        direction: Direction,
        batch: &Batch,
        notify: Option<&[u8]>,
        after: Option<&Bound<PyAny>>,
        timeout: Option<Seconds>,
    ) -> PyResult<Transfer> {
        let batch = batch.snapshot();
        let after = convert::after(py, after, batch.card())?;
        let transfer = blocking(py, timeout, |it| {
            self.peer.post(direction, batch, Options { notify, after, ..it })
        })?;
        Ok(Transfer { transfer, _engine: self.engine.clone_ref(py) })
    }
}

/// A posted read or write. Dropping the handle leaves it running.
#[pyclass(frozen, module = "seamweld.transfer")]
pub struct Transfer {
    transfer: transfer::Transfer,
    _engine: Py<Engine>,
}

#[pymethods]
impl Transfer {
    /// Whether it has finished, or does within `wait` seconds. Raises its error if it has failed.
    #[pyo3(signature = (wait=None))]
    fn poll(&self, py: Python, wait: Option<Seconds>) -> PyResult<bool> {
        let outcome = match wait {
            Some(patience) => in_steps(py, patience.0, |step| self.transfer.wait_for(step))?,
            None => self.transfer.poll(),
        };
        Ok(outcome.transpose().map_err(raise)?.is_some())
    }

    /// Waits for it to end, which it does by its deadline, and returns the name of the transport.
    fn wait(&self, py: Python) -> PyResult<&'static str> {
        let outcome = in_steps(py, Duration::MAX, |step| self.transfer.wait_for(step))?;
        outcome.unwrap_or_else(|| self.transfer.wait()).map(Transport::name).map_err(raise)
    }

    /// Stops it, and returns once nothing touches its memory. The result is false if it finished first.
    fn cancel(&self, py: Python) -> bool {
        py.detach(|| self.transfer.cancel()).is_err()
    }

    /// The seconds from its posting to its end, or `None` until then.
    #[getter]
    fn duration(&self) -> Option<f64> {
        self.transfer.duration().map(|duration| duration.as_secs_f64())
    }
}

/// Waits up to `patience` for a value, letting signal handlers run now and then.
pub fn in_steps<T: Send>(
    py: Python,
    patience: Duration,
    wait: impl Fn(Duration) -> Option<T> + Sync,
) -> PyResult<Option<T>> {
    const STEP: Duration = Duration::from_millis(100);
    let (start, mut value) = (Instant::now(), wait(Duration::ZERO));
    while value.is_none() && start.elapsed() < patience {
        py.check_signals()?;
        value = py.detach(|| wait(patience.saturating_sub(start.elapsed()).min(STEP)));
    }
    Ok(value)
}
