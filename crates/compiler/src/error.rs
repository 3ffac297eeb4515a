//! The error of compiling and running.

use crate::RunError;

/// A result with this crate's error.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Everything that can go wrong between a file and a result.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The model, a file, an option or the inputs of a call are wrong, or ask for what Seamweld cannot do.
    #[error(transparent)]
    Input(#[from] seamweld_graph::Error),
    /// A call could not start or did not finish.
    #[error(transparent)]
    Run(#[from] RunError),
    /// Verification found a result that differs from the reference evaluator's.
    #[error("{0}")]
    Differs(String),
}

impl Error {
    /// A mistake in a model or a call.
    pub fn invalid(message: impl Into<String>) -> Self {
        seamweld_graph::Error::invalid(message).into()
    }

    /// This error in a form that can pass through a front end.
    pub(crate) fn for_importer(&self) -> seamweld_graph::Error {
        seamweld_graph::Error::invalid(self.to_string())
    }
}

pub(crate) fn unsupported(reason: impl ToString) -> Error {
    seamweld_graph::Error::unsupported(reason.to_string()).into()
}
