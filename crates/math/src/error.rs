//! Why a routine did not do its work.

use std::panic::{self, AssertUnwindSafe};
use std::sync::OnceLock;

use seamweld_device::{OutOfMemory, cuda};

/// A result with this crate's error.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a routine did not do its work.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    /// Nothing has been written.
    #[error("{routine}: `{argument}` {problem}")]
    Argument { routine: &'static str, argument: &'static str, problem: String },
    /// The index counts from 0. A factorisation is complete all the same.
    #[error("{routine}: {} is singular: pivot {index} is zero", Which(*.matrix))]
    Singular { routine: &'static str, matrix: Option<usize>, index: usize },
    /// The index counts from 0: the leading block that ends there is the first that is not positive definite.
    #[error("{routine}: {} is not positive definite: pivot {index} is not positive", Which(*.matrix))]
    Indefinite { routine: &'static str, matrix: Option<usize>, index: usize },
    #[error("{routine}: the iteration did not converge; {} may hold NaN or infinity", Which(*.matrix))]
    Diverged { routine: &'static str, matrix: Option<usize> },
    #[error("no back end of this queue ({backends}) has {routine}")]
    Unsupported { routine: String, backends: String },
    #[error("cannot load {library}: {reason}")]
    Library { library: String, reason: String },
    #[error("{function} failed with status {status}")]
    Vendor { function: String, status: i32 },
    /// A name of a routine, a back end or a device that does not exist.
    #[error("{0}")]
    Unknown(String),
    /// The processor or the system does not let kernels be generated.
    #[error("{0}")]
    Code(String),
    #[error(transparent)]
    Memory(#[from] OutOfMemory),
    #[error(transparent)]
    Card(#[from] cuda::Error),
}

/// A matrix, by its place in a batch if it is in one.
struct Which(Option<usize>);

impl std::fmt::Display for Which {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.0 {
            Some(index) => write!(formatter, "matrix {index}"),
            None => formatter.write_str("the matrix"),
        }
    }
}

static LAST_RESORT: OnceLock<fn(&Error) -> !> = OnceLock::new();

/// Makes every failure of the machine lead to `action`. This is for a face that calls the native routines without a
/// queue, and has no way to return one.
pub fn set_last_resort(action: fn(&Error) -> !) {
    LAST_RESORT.get_or_init(|| action);
}

/// The value, or else unwinds to [`catch`]. This is for failures of the machine, such as a lack of memory, which
/// can happen at any depth of an algorithm and which none of them can handle.
#[inline]
pub(crate) fn or_raise<T>(outcome: Result<T, impl Into<Error>>) -> T {
    #[cold]
    fn raise(error: Error) -> ! {
        LAST_RESORT.get().inspect(|action| action(&error));
        panic::resume_unwind(Box::new(error))
    }
    outcome.unwrap_or_else(|error| raise(error.into()))
}

/// Runs routines of the native back end, and returns a failure of the machine as an error.
#[inline]
pub fn catch<T>(routines: impl FnOnce() -> T) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(routines))
        .map_err(|payload| *payload.downcast().unwrap_or_else(|other| panic::resume_unwind(other)))
}
