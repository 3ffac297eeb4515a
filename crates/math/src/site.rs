//! Where a queue's work is done.

use std::str::FromStr;

use seamweld_device::{Topology, card_named};
use smallvec::SmallVec;

use crate::cpu::{Cpu, code};
#[cfg(feature = "cuda")]
use crate::gpu::Gpu;
use crate::{Error, Result, View};

/// A device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device {
    /// The host's processors.
    Cpu,
    /// The NVIDIA GPU with this number.
    #[cfg(feature = "cuda")]
    Cuda(usize),
    /// A GPU's kernels in the interpreter, on the host's memory. It is slow, and checks every access.
    #[cfg(feature = "cuda")]
    Interpreted,
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        #[cfg(feature = "cuda")]
        if name == "interpreted" {
            return Ok(Self::Interpreted);
        }
        match card_named(name).map_err(|unknown| Error::Unknown(unknown.to_string()))? {
            None => Ok(Self::Cpu),
            #[cfg(feature = "cuda")]
            Some(number) => Ok(Self::Cuda(number)),
            #[cfg(not(feature = "cuda"))]
            Some(_) => Err(Error::Unknown(format!("`{name}` needs the feature `cuda`"))),
        }
    }
}

/// A device that is ready, with its threads or its stream.
#[derive(Clone, Copy)]
pub enum Site {
    Cpu(Cpu),
    #[cfg(feature = "cuda")]
    Gpu(Gpu),
}

impl Site {
    pub(crate) fn open(device: Device) -> Result<Self> {
        match device {
            Device::Cpu => {
                code::prepare();
                code::isa().map(|_| Self::Cpu(Cpu::new(Topology::get().cores)))
            }
            #[cfg(feature = "cuda")]
            Device::Cuda(number) => Gpu::open(Some(number)).map(Self::Gpu),
            #[cfg(feature = "cuda")]
            Device::Interpreted => Gpu::open(None).map(Self::Gpu),
        }
    }

    pub(crate) fn is_cpu(&self) -> bool {
        matches!(self, Self::Cpu(_))
    }

    /// The card whose memory its operands are in, unless they are in the host's.
    pub(crate) fn card(&self) -> Option<&'static seamweld_device::cuda::Card> {
        match self {
            Self::Cpu(_) => None,
            #[cfg(feature = "cuda")]
            Self::Gpu(gpu) => gpu.card(),
        }
    }

    /// The elements of a vector of `i32`, once the work before is done.
    pub(crate) fn integers(&self, vector: View) -> SmallVec<[i32; 16]> {
        match self {
            // SAFETY: each is an element of the view.
            Self::Cpu(_) => (0..vector.rows)
                .map(|row| unsafe { vector.from(row, 0).start.cast::<i32>().read_unaligned() })
                .collect(),
            #[cfg(feature = "cuda")]
            Self::Gpu(gpu) => gpu.fetch(vector).into(),
        }
    }
}

/// Evaluates an expression that is generic over the site's [`Engine`](crate::engine::Engine).
macro_rules! on_engine {
    ($site:expr, |$engine:ident| $body:expr) => {
        match $site {
            $crate::site::Site::Cpu($engine) => $body,
            #[cfg(feature = "cuda")]
            $crate::site::Site::Gpu($engine) => $body,
        }
    };
}
pub(crate) use on_engine;
