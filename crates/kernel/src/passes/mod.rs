//! From the description of one tile to the kernel that a launch runs.
//!
//! A schedule says what a tile loads ([`BlockOp::Stage`]), what it shares ([`BlockOp::Shared`]) and what it
//! computes, in the order in which one thread would do it. It says nothing of when a load starts, of
//! addresses in scratch memory, of barriers, or of other tiles. These passes add all that:
//!
//! 1. Loads are moved ahead of their use: into a crew of their own if they are fetches (`crews`), and
//!    otherwise into earlier trips of their loop (`buffering`).
//! 2. Shared memory gets its addresses (`planning`).
//! 3. Barriers part the accesses that conflict (`barriers`).

#![forbid(unsafe_code)]

mod abreast;
mod barriers;
mod buffering;
mod crews;
mod inline;
mod outline;
mod planning;
mod rewriter;

use crate::Kernel;
use crate::block::{BlockOp, Count};
pub use abreast::{Member, abreast};
pub use inline::{Given, inline};
use outline::Outline;

/// What the passes know of a launch.
#[derive(Clone, Copy, Debug)]
pub struct Launcher {
    /// How many tiles there are.
    pub tiles: Count,
    /// How many blocks share them, if each takes several.
    pub blocks: usize,
    /// About how many registers a thread needs for its dots.
    pub registers: usize,
}

/// A kernel that emitters and the interpreter take.
pub struct Lowered {
    /// The kernel.
    pub kernel: Kernel,
    /// The scratch memory of a block.
    pub scratch_bytes: usize,
    /// Whether a block takes every [`Launcher::blocks`]th tile from its own on, so that no more blocks than
    /// that may be launched. Otherwise each tile needs a block.
    pub is_persistent: bool,
}

/// Runs the passes on the description of a tile, which must not use the scratch memory by itself.
pub fn lower(tile: Kernel, launcher: Launcher) -> Lowered {
    let is_persistent = tile.has(|op| matches!(op, BlockOp::Fetch(_)));
    let kernel = match tile.has(|op| matches!(op, BlockOp::Stage { .. })) {
        true if is_persistent => crews::assign(&Outline::new(&tile), launcher),
        true => buffering::load_ahead(&Outline::new(&tile)),
        false => tile,
    };
    if !kernel.has(|op| matches!(op, BlockOp::Shared { .. })) {
        return Lowered { kernel, scratch_bytes: 0, is_persistent };
    }
    let outline = Outline::new(&kernel);
    let plan = planning::Plan::new(&outline);
    Lowered { kernel: barriers::place(&outline, &plan), scratch_bytes: plan.bytes, is_persistent }
}
