//! KV caches.

use std::ops::Range;

use pyo3::prelude::*;
use pyo3::types::{PyRange, PyRangeMethods};
use seamweld_transfer::Options;
use seamweld_transfer::kv::{self, Layout, Slice};

use super::batch::Batch;
use super::convert::{self, Seconds, access, blocking, helper, indices, invalid, memory, raise};
use super::engine::Engine;

/// A KV cache that peers find under `key`. Each layer is a sequence of tensors, such as keys and values, whose axes are
/// block, token, head and channel.
#[pyclass(frozen, module = "seamweld.transfer")]
pub struct Cache {
    cache: kv::Cache,
    _engine: Py<Engine>,
}

#[pymethods]
impl Cache {
    #[new]
    #[pyo3(signature = (engine, key, layers, *, writable=None))]
    fn new(
        engine: Bound<Engine>,
        key: &str,
        layers: &Bound<PyAny>,
        writable: Option<bool>,
    ) -> PyResult<Self> {
        let described = helper(engine.py(), "cache_layout")?.call1((layers,))?;
        let (dtype, shape, strides, head_bytes, tensors_per_layer, spans): (
            _,
            _,
            _,
            _,
            _,
            Vec<Bound<PyAny>>,
        ) = described.extract()?;
        let layout = Layout { dtype, shape, strides, head_bytes, tensors_per_layer };
        let tensors: Vec<_> = spans.iter().map(memory).collect::<PyResult<_>>()?;
        let access = access(writable, &tensors);
        let cache =
            kv::Cache::register(&engine.get().0, key, layout, tensors, access).map_err(raise)?;
        Ok(Self { cache, _engine: engine.unbind() })
    }

    /// The batch that joins part of this cache to part of a peer's. Read it to pull, or write it to push.
    fn batch(&self, ours: Part, remote: &RemoteCache, theirs: Part) -> PyResult<Batch> {
        self.cache.batch(&ours.0, &remote.0, &theirs.0).map(Batch::from).map_err(raise)
    }

    /// Reads an offer, or some of its layers and heads, into `ours`, and releases it. Returns the transport's name.
    #[pyo3(signature = (ours, offer, *, layers=None, heads=None, after=None, timeout=None))]
    #[expect(clippy::too_many_arguments, reason = "they are keywords in Python")]
    fn pull(
        &self,
        py: Python,
        ours: Part,
        offer: &Offer,
        layers: Option<&Bound<PyAny>>,
        heads: Option<&Bound<PyAny>>,
        after: Option<&Bound<PyAny>>,
        timeout: Option<Seconds>,
    ) -> PyResult<&'static str> {
        let mut offer = offer.0.clone();
        (offer.slice.layers, offer.slice.heads) = (span(layers)?, span(heads)?);
        let after = convert::after(py, after, self.cache.card())?;
        Ok(blocking(py, timeout, |it| self.cache.pull(&ours.0, &offer, Options { after, ..it }))?
            .name())
    }

    /// Copies part of a cache in this process, which may be this one, into `ours`. Either may be on the host or a GPU.
    #[pyo3(signature = (ours, source, theirs, *, after=None, timeout=None))]
    fn copy_from(
        &self,
        py: Python,
        ours: Part,
        source: &Self,
        theirs: Part,
        after: Option<&Bound<PyAny>>,
        timeout: Option<Seconds>,
    ) -> PyResult<()> {
        let after = convert::after(py, after, source.cache.card().or(self.cache.card()))?;
        blocking(py, timeout, |it| {
            self.cache.copy_from(&ours.0, &source.cache, &theirs.0, Options { after, ..it })
        })
    }

    /// Lets a peer find `blocks` under `key` for `lease` seconds, a term that it may renew.
    #[pyo3(signature = (key, blocks, *, lease, tokens=None, after=None, timeout=None))]
    fn offer(
        &self,
        key: &str,
        blocks: &Bound<PyAny>,
        lease: Seconds,
        tokens: Option<usize>,
        after: Option<&Bound<PyAny>>,
        timeout: Option<Seconds>,
    ) -> PyResult<()> {
        let (py, blocks) = (blocks.py(), indices(blocks)?);
        let tokens = tokens.unwrap_or(blocks.len().saturating_mul(self.cache.layout().shape[1]));
        let after = convert::after(py, after, self.cache.card())?;
        blocking(py, timeout, |it| {
            self.cache.offer(key, blocks, tokens, lease.0, Options { after, ..it })
        })
    }

    /// The keys and blocks of the offers that have been released or have run out. Each is returned once.
    fn reclaim(&self) -> Vec<(String, Vec<usize>)> {
        self.cache.reclaim()
    }

    /// Withdraws the cache and its offers, and waits for the accesses in flight.
    #[pyo3(signature = (*, timeout=None))]
    fn deregister(&self, py: Python, timeout: Option<Seconds>) -> PyResult<()> {
        blocking(py, timeout, |options| self.cache.deregister(options.timeout))
    }
}

/// A peer's KV cache.
#[pyclass(frozen, module = "seamweld.transfer")]
pub struct RemoteCache(pub kv::RemoteCache);

#[pymethods]
impl RemoteCache {
    /// How many blocks it has, tokens in a block, and heads in a token.
    #[getter]
    fn shape(&self) -> (usize, usize, usize) {
        self.0.layout().shape.into()
    }

    /// The name of its element type.
    #[getter]
    fn dtype(&self) -> &str {
        &self.0.layout().dtype
    }
}

/// Blocks that a peer holds for us, for as long as their lease lasts.
#[pyclass(frozen, module = "seamweld.transfer")]
pub struct Offer(pub kv::Offer);

#[pymethods]
impl Offer {
    /// The cache that they are in.
    #[getter]
    fn cache(&self) -> RemoteCache {
        RemoteCache(self.0.cache.clone())
    }

    /// Their numbers, in the order of the sequence.
    #[getter]
    fn blocks(&self) -> Vec<usize> {
        self.0.slice.blocks.clone()
    }

    /// How many tokens they hold.
    #[getter]
    fn tokens(&self) -> usize {
        self.0.slice.tokens.as_ref().map_or(0, Range::len)
    }

    /// Starts the lease's term afresh. Raises `StaleError` if it has run out, and then what was read may be wrong.
    #[pyo3(signature = (*, timeout=None))]
    fn renew(&self, py: Python, timeout: Option<Seconds>) -> PyResult<()> {
        blocking(py, timeout, |options| self.0.renew(options))
    }

    /// Gives the blocks back. Raises as `renew` does.
    #[pyo3(signature = (*, timeout=None))]
    fn release(&self, py: Python, timeout: Option<Seconds>) -> PyResult<()> {
        blocking(py, timeout, |options| self.0.release(options))
    }
}

/// A `Slice`, or just its blocks.
struct Part(Slice);

impl FromPyObject<'_, '_> for Part {
    type Error = PyErr;

    fn extract(value: Borrowed<PyAny>) -> PyResult<Self> {
        let Some(blocks) = value.getattr_opt("blocks")? else {
            return Ok(Self(indices(&value)?.into()));
        };
        let axis = |name| span(Some(&value.getattr(name)?).filter(|span| !span.is_none()));
        let (tokens, layers, heads) = (axis("tokens")?, axis("layers")?, axis("heads")?);
        Ok(Self(Slice { blocks: indices(&blocks)?, tokens, layers, heads }))
    }
}

fn span(range: Option<&Bound<PyAny>>) -> PyResult<Option<Range<usize>>> {
    let Some(range) = range.map(Bound::cast::<PyRange>).transpose()? else { return Ok(None) };
    match (usize::try_from(range.start()?), usize::try_from(range.stop()?), range.step()?) {
        (Ok(start), Ok(end), 1) => Ok(Some(start..end)),
        _ => Err(invalid(format_args!("{range} is negative or has a step"))),
    }
}
