//! Runs finished plans. Nothing here compiles.
//!
//! A [`Plan`] is a schedule with its code and its packed weights. A [`Binding`] is a plan with every size worked out
//! for one set of shapes, so that a call only adds addresses and launches.

mod arena;
mod binding;
mod card;
mod launch;
mod pages;
mod place;
mod plan;
mod recipe;
mod slab;
mod weave;
mod weights;

pub use binding::Binding;
pub use card::CardCode;
pub use launch::{Finished, Interrupt, Observer};
pub use plan::{Code, Plan};
pub use recipe::digest;
pub use weave::{Bundle, Scope, SuperKernel, TaskTime, Weaving};
pub use weights::WeightCache;

/// Why a plan could not be made ready, or a call did not finish.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A buffer is larger than the machine allows.
    #[error(transparent)]
    OutOfMemory(#[from] seamweld_device::OutOfMemory),
    /// A GPU cannot be used, or has failed.
    #[error(transparent)]
    Card(#[from] seamweld_device::cuda::Error),
    /// An index that came from data was outside its axis.
    #[error("index {index} is out of range: {place}")]
    IndexOutOfRange {
        /// The node that used the index, and the range that it allows.
        place: String,
        /// The index.
        index: i64,
    },
    /// The caller's memory does not have the size that the shapes imply.
    #[error("{role} {position} needs a buffer of {expected} bytes, but has {actual}")]
    BufferSize {
        /// "input" or "output".
        role: &'static str,
        /// Which input or output.
        position: usize,
        /// The size that its shape implies.
        expected: usize,
        /// The size that it has.
        actual: usize,
    },
    /// An environment variable has a value that means nothing.
    #[error("{0}")]
    Setting(String),
    /// A strict scope cannot be one super kernel.
    #[error("the strict scope '{name}' has to be split: {reason}")]
    SplitScope {
        /// The scope.
        name: String,
        /// Which launch does not fit, and why.
        reason: String,
    },
    /// A task of a super kernel gave up waiting. The process can no longer use the card.
    #[error("a super kernel timed out: {task} waited too long")]
    TimedOut {
        /// Its tiles and its launch.
        task: String,
    },
    /// The call was interrupted. What its outputs hold is unspecified.
    #[error("the call was cancelled")]
    Cancelled,
}
