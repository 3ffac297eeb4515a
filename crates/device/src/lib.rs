//! The machine that kernels run on: its topology, its memory, its threads and its GPUs.
//!
//! Nothing here knows of kernels or graphs. Work is a closure over tile numbers, and memory is bytes.

pub mod cuda;
mod memory;
mod name;
pub mod numa;
pub mod pci;
mod pool;
mod recycle;
mod topology;

pub use memory::{
    ALIGNMENT, Access, Block, HUGE_PAGE, OutOfMemory, Pages, populate, prefer, prefetch,
    require_memory,
};
pub use name::{UnknownDevice, card_named};
pub use pool::{Pool, Seat, spin_until, with_scratch};
pub use recycle::{Recycled, idle_bytes, release_idle_memory};
pub use topology::{Topology, processor_name};
