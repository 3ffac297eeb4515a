//! Block programs, as Triton and HIVM write them, and their lowering to kernels.
//!
//! One instance of a [`Program`] is one tile. Its values are computed where they are used, and only those that many
//! loops need are kept. Pointers and masks are read as strides and bounds, so that an access is checked once and
//! moves whole vectors. Whatever does not have that form is checked lane by lane.

#![forbid(unsafe_code)]

mod deciders;
mod facts;
mod lower;
mod narrow;
mod program;
mod simplify;
mod sums;

use seamweld_graph::{Error, Result};
use seamweld_kernel::{Kernel, Target};

pub use narrow::fits_32_bits;
pub use program::{Access, Carry, Loop, MAX_BLOCK, Parameter, Program, Statement, Update};

/// What a launch's numbers are specialised for being a multiple of, and its addresses aligned to.
pub const MULTIPLE: i64 = 16;

/// What runs the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Machine {
    /// One core runs an instance.
    Cpu(Target),
    /// One block of threads runs an instance.
    Gpu {
        /// The most shared memory that a block can have.
        shared_bytes: usize,
        /// How many warps the author asked for. Products choose their own.
        warps: Option<usize>,
        /// The most buffers for each operand of a product in a loop. With fewer than two, nothing is loaded ahead.
        stages: Option<usize>,
        /// Where barriers go.
        synchronisation: Synchronisation,
        /// Whether blocks that do not fit shared memory get fewer stages, and then go to global memory.
        may_retry: bool,
    },
}

/// Which barriers order the accesses of an instance's threads to the caller's buffers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Synchronisation {
    /// The program's own, and one between any two accesses that may conflict.
    #[default]
    WhereNeeded,
    /// Only the program's own.
    Own,
    /// One before each access.
    Everywhere,
}

/// What is known of an integer, or of a buffer's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    /// Nothing.
    Any,
    /// It is 1.
    One,
    /// It is a multiple of this power of two, up to [`MULTIPLE`].
    Multiple(i64),
}

/// What a kernel with no proof records. Each is an index of an `i32` in its last buffer.
#[derive(Clone, Copy)]
pub enum Note {
    /// An access moved its elements one at a time.
    SlowPath,
    /// An operand of a product was no box, and moved in pieces.
    Pieces,
}

/// What is known to hold for every instance. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Proof {
    /// Nothing. The kernel takes [`Note`]s.
    Nothing,
    /// Every check passes.
    InBounds,
    /// No access takes a slow path.
    Regular,
    /// The kernel passes [`fits_32_bits`].
    Narrow,
}

/// What a kernel may assume of its launches.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Variant {
    /// One for each parameter.
    pub classes: Vec<Class>,
    /// How many axes of the grid may be longer than 1.
    pub axes: usize,
    /// Whether a buffer that is written may overlap another.
    pub is_aliased: bool,
    /// What an earlier launch on a GPU has shown. See [`Program::deciders`].
    pub proof: Proof,
    /// Whether that launch noted [`Note::Pieces`].
    pub has_pieces: bool,
    /// Whether the buffers outgrow a CPU's caches, so that it should prefetch and stream.
    pub is_large: bool,
}

/// Where a kernel's scalar arguments are.
pub mod slot {
    /// The three lengths of the grid start here.
    pub const GRID: usize = 0;
    /// The instance that tile 0 runs.
    pub const FIRST: usize = 3;
    /// How far apart the workspaces of two tiles are. The workspace is the buffer after the parameters.
    pub const WORKSPACE: usize = 4;

    /// A number's bits, or a buffer's size in bytes.
    pub const fn parameter(index: usize) -> usize {
        5 + 2 * index
    }

    /// How far a buffer starts after an aligned address. A GPU is passed that address, and a CPU the buffer's own.
    pub const fn misalignment(index: usize) -> usize {
        parameter(index) + 1
    }
}

/// A kernel, and what it needs. A fault's code is a site of the program, and its detail an element's offset.
pub struct Lowered {
    /// The kernel.
    pub kernel: Kernel,
    /// A tile's scratch memory.
    pub scratch_bytes: usize,
    /// A tile's memory on a GPU, for blocks that fit neither its registers nor its shared memory.
    pub workspace_bytes: usize,
    /// How it works, in one line.
    pub summary: String,
}

/// The kernel of `program`.
pub fn lower(program: &Program, machine: Machine, variant: &Variant) -> Result<Lowered> {
    let program = simplify::simplify(program, matches!(machine, Machine::Gpu { .. }))?;
    if program.graph.values().any(|value| !lower::can_compute(program.graph.node(value))) {
        return Err(Error::unsupported(format!(
            "'{}' has a block of no elements or of over {MAX_BLOCK}, or an operation that only tensors have",
            program.name
        )));
    }
    lower::lower(&program, machine, variant)
}
