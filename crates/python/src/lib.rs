//! The native module of the Python package. `python/seamweld/_native.pyi` gives its types.

mod arguments;
mod array;
mod aten;
mod call;
mod cuda;
mod describe;
mod device_array;
mod dlpack;
mod error;
mod interrupt;
mod kernel;
mod llm;
mod math;
mod model;
mod region;
mod transfer;

/// Seamweld's compiled part. Import `seamweld` instead.
#[pyo3::pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::aten::{aten_operators, check_aten, compile_aten};
    #[pymodule_export]
    use crate::device_array::DeviceArray;
    #[pymodule_export]
    use crate::interrupt::Cancellation;
    #[pymodule_export]
    use crate::kernel::Kernel;
    #[pymodule_export]
    use crate::llm::LanguageModel;
    #[pymodule_export]
    use crate::model::{Model, compile};
    #[pymodule_export]
    use crate::region::Region;

    #[pymodule_export]
    #[allow(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");

    /// How many NVIDIA GPUs this process can use.
    #[pyfunction]
    fn card_count() -> usize {
        seamweld::cuda::survey().map_or(0, |cards| cards.len())
    }

    /// Runs the `seamweld` command, and returns its exit status.
    #[pyfunction]
    fn main(py: Python, words: Vec<OsString>) -> u8 {
        py.detach(|| seamweld_cli::main(words))
    }
}
