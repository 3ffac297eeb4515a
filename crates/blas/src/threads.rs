//! The library's start, and its number of threads.

use std::ffi::c_int;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use seamweld_device::Topology;

use crate::errors::abort;

/// The first of these that holds a positive number sets the number of threads.
const THREAD_VARIABLES: [&str; 6] = [
    "SEAMWELD_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "GOTO_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "OMP_NUM_THREADS",
];

/// The loader runs this, so that no call pays for the compiler's tables, and no `fork` finds them half built.
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn prepare() {
        seamweld_math::raw::prepare();
    }
    prepare
};

/// Zero until it is first needed.
static THREADS: AtomicUsize = AtomicUsize::new(0);

#[inline]
pub fn count() -> usize {
    #[cold]
    fn from_environment() -> usize {
        // Every routine asks for its threads before it does any work.
        seamweld_math::raw::set_last_resort(abort);
        // OpenMP takes a list, with a number for each level of nesting.
        let setting = |name| std::env::var(name).ok()?.split(',').next()?.trim().parse().ok();
        let wanted = THREAD_VARIABLES.into_iter().filter_map(setting).find(|&count| count > 0);
        let threads = wanted.unwrap_or(Topology::get().cores).min(Topology::get().threads);
        THREADS.store(threads, Relaxed);
        threads
    }
    match THREADS.load(Relaxed) {
        0 => from_environment(),
        threads => threads,
    }
}

/// Sets the most threads that a call uses. Zero goes back to the environment's setting.
#[unsafe(no_mangle)]
extern "C" fn seamweld_set_num_threads(threads: c_int) {
    seamweld_math::raw::set_last_resort(abort);
    THREADS.store((threads.max(0) as usize).min(Topology::get().threads), Relaxed);
}

#[unsafe(no_mangle)]
extern "C" fn seamweld_get_num_threads() -> c_int {
    count() as c_int
}
