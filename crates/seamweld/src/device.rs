//! Where a model runs.

use std::fmt;
use std::str::FromStr;

use seamweld_device::card_named;

use crate::Error;

/// Where a model runs. It parses from `cpu`, `cuda` or `cuda:N`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Device {
    /// The processor.
    #[default]
    Cpu,
    /// The NVIDIA GPU with this number.
    Cuda(usize),
}

impl FromStr for Device {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let card = card_named(name).map_err(|unknown| Error::invalid(unknown.to_string()))?;
        Ok(card.map_or(Self::Cpu, Self::Cuda))
    }
}

impl fmt::Display for Device {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Cpu => formatter.write_str("cpu"),
            Self::Cuda(number) => write!(formatter, "cuda:{number}"),
        }
    }
}
