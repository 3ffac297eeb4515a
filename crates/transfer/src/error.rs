//! What can go wrong, in terms that a caller can act on.

use std::fmt::Display;
use std::io;

use seamweld_device::cuda;
use serde::{Deserialize, Serialize};

/// The result of any of this crate's operations.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The classes of failure. Their order is part of the wire format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    /// An argument is wrong.
    Invalid,
    /// A range or an index lies outside its region or list.
    OutOfRange,
    /// The secret is wrong, encryption is required, or the memory is read-only.
    Denied,
    /// The region was deregistered, or the lease has ended.
    Stale,
    /// Nothing has that name.
    NotFound,
    /// The deadline passed.
    Timeout,
    /// The peer is unreachable, dead or restarted.
    PeerLost,
    /// A queue, a pool or the system has no room.
    Exhausted,
    /// The required transport cannot do this, or the peer speaks another version.
    Unsupported,
    /// The operation was cancelled, or its engine closed.
    Cancelled,
    /// A GPU or its driver failed.
    Device,
}

/// A failure, with a message that names the peer and the range concerned.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    /// Its class.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the peer is, for all that this error shows, still there to be used.
    pub fn link_survives(&self) -> bool {
        self.kind != ErrorKind::PeerLost
    }

    /// The same error, said of `subject`.
    pub(crate) fn about(self, subject: impl Display) -> Self {
        self.kind.because(format_args!("{subject}: {}", self.message))
    }
}

impl ErrorKind {
    /// An error of this class.
    #[cold]
    pub fn because(self, message: impl Display) -> Error {
        Error { kind: self, message: message.to_string() }
    }
}

/// A system call's failure is the connection's, unless this machine has run out of something.
impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.raw_os_error() {
            Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM | libc::ENOBUFS | libc::EAGAIN) => {
                ErrorKind::Exhausted.because(error)
            }
            Some(libc::EFAULT) => {
                ErrorKind::Invalid.because("registered memory is unmapped or protected")
            }
            Some(libc::EPIPE | libc::ECONNRESET) => {
                ErrorKind::PeerLost.because("it has died or closed the connection")
            }
            Some(libc::ECONNREFUSED) => ErrorKind::PeerLost.because("nothing is listening there"),
            _ => ErrorKind::PeerLost.because(error),
        }
    }
}

impl From<cuda::Error> for Error {
    fn from(error: cuda::Error) -> Self {
        let kind = match error {
            cuda::Error::OutOfMemory(_) => ErrorKind::Exhausted,
            _ => ErrorKind::Device,
        };
        kind.because(error)
    }
}

impl From<rustix::io::Errno> for Error {
    fn from(error: rustix::io::Errno) -> Self {
        io::Error::from(error).into()
    }
}

/// Returns an error of the named kind unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        if !$condition {
            return Err($crate::ErrorKind::$kind.because(format_args!($($message)+)));
        }
    };
}
pub(crate) use ensure;
