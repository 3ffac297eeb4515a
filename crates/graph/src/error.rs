//! The error that building, loading and evaluating a graph can give.

use std::path::Path;
use std::{fmt, io};

/// A result whose error is a mistake in a model, a file or an input.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A mistake in a model, a file or an input, described for the person who must fix it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// What sort of mistake an [`Error`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// Something is malformed, or its types or shapes do not agree.
    Invalid,
    /// Something is well formed, but Seamweld cannot do it.
    Unsupported,
    /// A shape or a decision changes from trip to trip of a loop, which must therefore be unrolled.
    Varies,
    /// An index read from data lies outside its axis.
    OutOfRange,
    /// A tensor cannot be allocated.
    TooLarge,
    /// A file could not be read or written.
    Io(io::ErrorKind),
}

impl Error {
    /// An error of any kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// An error of kind [`ErrorKind::Invalid`].
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// An error of kind [`ErrorKind::Unsupported`].
    pub fn unsupported(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    /// An index that lies outside an axis of this length.
    pub fn out_of_range(index: impl fmt::Display, length: impl fmt::Display) -> Self {
        let message = format!("index {index} is out of range for an axis of length {length}");
        Self::new(ErrorKind::OutOfRange, message)
    }

    /// The failure to read the file at `path`.
    pub fn unreadable(path: &Path, cause: &io::Error) -> Self {
        Self::new(ErrorKind::Io(cause.kind()), format!("cannot read {}: {cause}", path.display()))
    }

    /// What sort of mistake this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The same error, saying first where it happened. An empty `place` adds nothing.
    pub fn within(self, place: impl fmt::Display) -> Self {
        match place.to_string() {
            place if place.is_empty() => self,
            place => Self::new(self.kind, format!("{place}: {}", self.message)),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Returns an [`ErrorKind::Invalid`] error with a formatted message unless a condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Error::invalid(format!($($message)+)));
        }
    };
}
