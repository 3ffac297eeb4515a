//! Regions, prepared lists and batches.

use std::iter::zip;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;
use seamweld_transfer::{self as transfer, ErrorKind, RegionInfo, RemoteRegion, Strided};

use super::convert::{indices, invalid, raise, rows};

/// Registered memory, here or at a peer.
#[pyclass(frozen, module = "seamweld.transfer")]
pub struct Region(pub Side<transfer::Region, RemoteRegion>);

pub enum Side<L, R> {
    Local(L),
    Remote(R),
}

impl<L, R> Side<L, R> {
    pub fn local(&self) -> PyResult<&L> {
        match self {
            Self::Local(local) => Ok(local),
            Self::Remote(_) => Err(invalid("a peer's memory was given where ours belongs")),
        }
    }

    fn remote(&self) -> PyResult<&R> {
        match self {
            Self::Remote(remote) => Ok(remote),
            Self::Local(_) => Err(invalid("our memory was given where a peer's belongs")),
        }
    }
}

impl Region {
    fn info(&self) -> &RegionInfo {
        match &self.0 {
            Side::Local(region) => region.info(),
            Side::Remote(region) => region.info(),
        }
    }
}

#[pymethods]
impl Region {
    /// The name that peers find it by.
    #[getter]
    fn name(&self) -> &str {
        &self.info().name
    }

    /// Where it starts in its own process.
    #[getter]
    fn address(&self) -> usize {
        self.info().address
    }

    /// Its size.
    #[getter]
    fn nbytes(&self) -> usize {
        self.info().len
    }

    /// Whether peers may write it.
    #[getter]
    fn writable(&self) -> bool {
        self.info().writable
    }

    /// The number that its own process gives to the GPU that it is on, or `None` on the host.
    #[getter]
    fn gpu(&self) -> Option<usize> {
        self.info().gpu
    }

    /// Divides it into blocks of `size` bytes: by default adjacent, and as many as fit.
    #[pyo3(signature = (size, *, offset=0, stride=None, count=None))]
    fn blocks(
        &self,
        size: usize,
        offset: usize,
        stride: Option<usize>,
        count: Option<usize>,
    ) -> PyResult<Blocks> {
        let stride = stride.unwrap_or(size);
        if stride == 0 {
            return Err(invalid("blocks need a stride above 0"));
        }
        let spare = self.info().len.saturating_sub(offset.saturating_add(size));
        let mut blocks = Blocks::like(self);
        blocks.push(
            self,
            Strided { offset, len: size, stride, count: count.unwrap_or(spare / stride + 1) },
        )?;
        Ok(blocks)
    }

    fn __repr__(&self) -> String {
        format!("<{} of {} bytes>", self.info(), self.info().len)
    }
}

/// A prepared list of blocks, all here or all at one peer. Each row of `runs` is an address in one of the regions, a
/// length, a stride and a count.
#[pyclass(frozen, module = "seamweld.transfer")]
pub struct Blocks(Side<transfer::Blocks<transfer::Region>, transfer::Blocks<RemoteRegion>>);

impl Blocks {
    fn like(region: &Region) -> Self {
        Self(match region.0 {
            Side::Local(_) => Side::Local(Default::default()),
            Side::Remote(_) => Side::Remote(Default::default()),
        })
    }

    fn push(&mut self, region: &Region, run: Strided) -> PyResult<()> {
        match &mut self.0 {
            Side::Local(blocks) => blocks.push(region.0.local()?, run),
            Side::Remote(blocks) => blocks.push(region.0.remote()?, run),
        }
        .map_err(raise)
    }
}

#[pymethods]
impl Blocks {
    #[new]
    fn new(regions: Vec<Bound<Region>>, runs: &Bound<PyAny>) -> PyResult<Self> {
        let mut regions: Vec<&Region> = regions.iter().map(Bound::get).collect();
        let mut blocks = Self::like(regions.first().ok_or_else(|| invalid("no region was given"))?);
        regions.sort_by_key(|region| region.info().address);
        for [address, len, stride, count] in rows(runs)? {
            let span = count.saturating_sub(1).saturating_mul(stride).saturating_add(len);
            let below = &regions[..regions.partition_point(|it| it.info().address <= address)];
            let holds = |it: &RegionInfo| (address - it.address).saturating_add(span) <= it.len;
            let region = below.iter().rfind(|region| holds(region.info())).ok_or_else(|| {
                raise(
                    ErrorKind::OutOfRange
                        .because(format_args!("no region holds {span} bytes at {address:#x}")),
                )
            })?;
            blocks.push(
                region,
                Strided { offset: address - region.info().address, len, stride, count },
            )?;
        }
        Ok(blocks)
    }

    fn __len__(&self) -> usize {
        match &self.0 {
            Side::Local(blocks) => blocks.len(),
            Side::Remote(blocks) => blocks.len(),
        }
    }
}

/// Pairs of ranges, ours and a peer's, to be moved together. It can be used any number of times.
#[pyclass(frozen, module = "seamweld.transfer")]
#[derive(Default)]
pub struct Batch(Mutex<Arc<transfer::Batch>>);

impl Batch {
    pub fn snapshot(&self) -> Arc<transfer::Batch> {
        self.lock().clone()
    }

    fn lock(&self) -> MutexGuard<'_, Arc<transfer::Batch>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds all that `fill` pushes, or nothing if it fails.
    fn extend(
        &self,
        fill: impl FnOnce(&mut transfer::Batch) -> transfer::Result<()>,
    ) -> PyResult<()> {
        let outcome = Arc::make_mut(&mut self.lock()).all_or_nothing(fill);
        outcome.map_err(raise)
    }
}

impl From<transfer::Batch> for Batch {
    fn from(batch: transfer::Batch) -> Self {
        Self(Mutex::new(Arc::new(batch)))
    }
}

#[pymethods]
impl Batch {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// Adds rows of a local offset, a remote offset and a length; or else the whole of two equally long regions.
    #[pyo3(signature = (local, remote, ranges=None))]
    fn add<'py>(
        this: Bound<'py, Self>,
        local: &Region,
        remote: &Region,
        ranges: Option<&Bound<PyAny>>,
    ) -> PyResult<Bound<'py, Self>> {
        let ranges = match (ranges, local.nbytes(), remote.nbytes()) {
            (Some(ranges), ..) => rows(ranges)?,
            (None, ours, theirs) if ours == theirs => vec![[0, 0, ours]],
            (None, ours, theirs) => {
                return Err(invalid(format_args!(
                    "regions of {ours} and {theirs} bytes need ranges"
                )));
            }
        };
        let (local, remote) = (local.0.local()?, remote.0.remote()?);
        this.get().extend(|batch| {
            ranges
                .iter()
                .try_for_each(|&[here, there, len]| batch.push((local, here), (remote, there), len))
        })?;
        Ok(this)
    }

    /// Adds blocks of two prepared lists by their indices. `None` stands for all of a list's, in order.
    fn add_blocks<'py>(
        this: Bound<'py, Self>,
        local: &Blocks,
        local_indices: Option<&Bound<PyAny>>,
        remote: &Blocks,
        remote_indices: Option<&Bound<PyAny>>,
    ) -> PyResult<Bound<'py, Self>> {
        let (local, remote) = (local.0.local()?, remote.0.remote()?);
        let (ours, theirs) =
            (local_indices.map(indices).transpose()?, remote_indices.map(indices).transpose()?);
        let count = ours.as_ref().map_or(local.len(), Vec::len);
        let other = theirs.as_ref().map_or(remote.len(), Vec::len);
        if count != other {
            return Err(invalid(format_args!(
                "{count} local blocks cannot pair with {other} remote"
            )));
        }
        this.get().extend(|batch| {
            match [&ours, &theirs].map(|list| Some(list.as_ref()?.iter().copied())) {
                [Some(ours), Some(theirs)] => batch.push_blocks(local, remote, zip(ours, theirs)),
                [Some(ours), None] => batch.push_blocks(local, remote, zip(ours, 0..count)),
                [None, Some(theirs)] => batch.push_blocks(local, remote, zip(0..count, theirs)),
                [None, None] => batch.push_blocks(local, remote, zip(0..count, 0..count)),
            }
        })?;
        Ok(this)
    }

    /// The bytes that it moves.
    #[getter]
    fn nbytes(&self) -> usize {
        self.lock().bytes()
    }

    fn __len__(&self) -> usize {
        self.lock().ranges()
    }
}
