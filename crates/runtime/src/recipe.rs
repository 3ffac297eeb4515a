//! Names for the contents of constant buffers, such that equal names mean equal contents in any plan.

use std::hash::Hash;

use seamweld_graph::Tensor;
use seamweld_schedule::{Home, Schedule};
use xxhash_rust::xxh3::Xxh3Default;

/// A digest of how a buffer is made: from which constants, by which kernels, with which arguments.
pub(crate) type Recipe = u128;

/// Small constants are known by their contents, since passes make them anew for each plan. Large ones are known by
/// their address, so whoever keeps a recipe must keep them alive.
pub(crate) fn is_small(constant: &Tensor) -> bool {
    constant.bytes().len() <= 32 << 10
}

/// A hash that is too wide to collide, and the same in every process.
pub fn digest(value: impl Hash) -> Recipe {
    let mut hasher = Xxh3Default::new();
    value.hash(&mut hasher);
    hasher.digest128()
}

/// The recipe of each buffer once setup has run.
pub(crate) fn recipes(schedule: &Schedule, symbols: &[i64]) -> Vec<Recipe> {
    let initial = schedule.buffers.iter().map(|buffer| match &buffer.home {
        Home::Constant(constant) if is_small(constant) => digest(("contents", constant.bytes())),
        Home::Constant(constant) => {
            digest(("address", constant.bytes().as_ptr(), constant.bytes().len()))
        }
        _ => digest(("blank", buffer.bytes.evaluate(symbols))),
    });
    let mut recipes: Vec<Recipe> = initial.collect();
    let mut kernels = vec![None; schedule.kernels.len()];
    for launch in &schedule.setup {
        let kernel =
            *kernels[launch.kernel].get_or_insert_with(|| digest(&schedule.kernels[launch.kernel]));
        let sizes: Vec<i64> = launch
            .arguments
            .iter()
            .chain([&launch.tiles])
            .map(|size| size.evaluate(symbols))
            .collect();
        let before: Vec<Recipe> = launch.buffers.iter().map(|&buffer| recipes[buffer]).collect();
        let step = digest((kernel, sizes, before));
        for (slot, &buffer) in launch.buffers.iter().enumerate().skip(launch.reads) {
            recipes[buffer] = digest((step, slot));
        }
    }
    recipes
}
