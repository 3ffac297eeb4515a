//! The native module of `seamweld.transfer`. `python/seamweld/transfer/_engine.pyi` gives its types.
//!
//! It is a second module in the same library, so that `import seamweld` does not pay for its classes.

mod batch;
mod convert;
mod engine;
mod group;
mod kv;
mod peer;

pub use convert::Seconds;
pub use engine::Engine;

/// The compiled part of `seamweld.transfer`. Import that instead.
#[pyo3::pymodule]
mod _engine {
    #[pymodule_export]
    use super::batch::{Batch, Blocks, Region};
    #[pymodule_export]
    use super::engine::{Engine, SharedMemory};
    #[pymodule_export]
    use super::group::Group;
    #[pymodule_export]
    use super::kv::{Cache, Offer, RemoteCache};
    #[pymodule_export]
    use super::peer::{Peer, Transfer};
}
