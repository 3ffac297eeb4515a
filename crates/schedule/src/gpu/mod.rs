//! The schedules for a GPU, where a tile is the work of a block of threads.
//!
//! A thread evaluates terms as a CPU does, on one short vector at a time; these schedules decide which.
//! A thread whose point lies past the end evaluates the last point again and stores nothing, so that
//! loads need no masks and no branch keeps them from being issued together.

mod abreast;
mod checks;
mod facts;
mod inputs;
mod loops;
mod preparation;
mod product;
mod sort;
mod space;

use seamweld_fuse::{Body, Nest};

use crate::Precision;
use crate::{Context, Recipe};
pub(crate) use abreast::join_independent;
pub(crate) use checks::{drop_repeated_checks, early_checks};
use facts::Facts;
pub(crate) use inputs::settle_inputs;
pub(crate) use loops::{has_a_part_for_each_trip, whole_loop};

/// The limits of a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Gpu {
    /// How many multiprocessors it has.
    pub multiprocessors: usize,
    /// The most shared memory that one block can have.
    pub shared_bytes: usize,
    /// Whether it fetches blocks of tensors by itself, as Hopper does.
    pub has_fetches: bool,
    /// Whether a launch can get ready while the one before it runs.
    pub overlaps_launches: bool,
    /// What `F32` contractions are computed in.
    pub precision: Precision,
}

impl Gpu {
    /// What the buffers of each of `residents` blocks on one multiprocessor may take.
    fn room(self, residents: i64) -> i64 {
        /// What the driver keeps of each block's shared memory.
        const RESERVED: i64 = 1024;
        (self.shared_bytes as i64 + RESERVED) / residents - RESERVED
    }
}

pub(crate) fn schedule(body: &Body, gpu: Gpu, context: &mut Context) -> Recipe {
    let facts = &mut Facts::new(gpu, context);
    match body.nest {
        Nest::Product(id) => product::schedule(body, id, facts),
        _ => sort::schedule(body, facts).unwrap_or_else(|| loops::schedule(body, facts)),
    }
}
