//! Failures, sorted by TransferBench's exit statuses.

use std::fmt::Display;

use seamweld_device::cuda;
use serde::{Deserialize, Serialize};

/// A result with this crate's error.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a run ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    message: String,
    status: u8,
}

impl Error {
    /// Bad input, a missing device or rank, or wrong data.
    pub fn new(message: impl Display) -> Self {
        Self { message: message.to_string(), status: 1 }
    }

    /// The exit status: 1, or 2 for the failure of a newer preset, or 255 for that of a call to a GPU.
    pub fn status(&self) -> u8 {
        self.status
    }

    pub(crate) fn of_newer_preset(self) -> Self {
        Self { status: self.status.max(2), ..self }
    }

    /// The same error, said of `subject`.
    pub(crate) fn about(self, subject: impl Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }
}

impl From<cuda::Error> for Error {
    fn from(error: cuda::Error) -> Self {
        let status = if matches!(error, cuda::Error::Driver { .. }) { 255 } else { 1 };
        Self { message: error.to_string(), status }
    }
}

impl From<seamweld_transfer::Error> for Error {
    fn from(error: seamweld_transfer::Error) -> Self {
        Self::new(error)
    }
}

macro_rules! bail {
    ($($message:tt)*) => {
        return Err($crate::Error::new(format_args!($($message)*)))
    };
}

macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            $crate::error::bail!($($message)*);
        }
    };
}

pub(crate) use {bail, ensure};
