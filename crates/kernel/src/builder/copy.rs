//! The step that every copy loop repeats, on a CPU and on a GPU.

use super::{Address, Builder, Pointer, Scalar, Vector};
use crate::{Binary, Literal};

/// Which accesses go past the caches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub struct Streaming {
    pub loads: bool,
    pub stores: bool,
}

/// Arrays that are copied. Every destination receives the sum of the sources, added in their order. The bits of a
/// single source arrive unchanged.
#[derive(Clone, Debug)]
pub struct Route {
    /// Where each source starts.
    pub sources: Vec<Pointer>,
    /// Where each destination starts.
    pub destinations: Vec<Pointer>,
    /// The type of the elements, and what is written if there is no source.
    pub fill: Literal,
    /// It does not apply to masked accesses.
    pub streaming: Streaming,
}

impl Builder {
    /// Copies the vector at each of `places`, which are an index of elements and a mask, and returns all that it
    /// loaded. No store precedes a load, so the loads are in flight together.
    pub fn copy_vectors(
        &mut self,
        route: &Route,
        places: &[(Scalar, Option<Vector>)],
    ) -> Vec<Vector> {
        let (dtype, streaming) = (route.fill.dtype, route.streaming);
        let at = |pointer, index| Address { pointer, index: Some(index), offset: 0 };
        let mut loaded = Vec::new();
        let mut sums = vec![None; places.len()];
        for &source in &route.sources {
            for (sum, &(index, mask)) in sums.iter_mut().zip(places) {
                let vector = match mask {
                    None if streaming.loads => self.load_streaming(dtype, at(source, index)),
                    _ => self.load(dtype, at(source, index), mask),
                };
                loaded.push(vector);
                *sum = Some(sum.map_or(vector, |sum| self.binary(Binary::Add, dtype, sum, vector)));
            }
        }
        for &destination in &route.destinations {
            for (sum, &(index, mask)) in sums.iter().zip(places) {
                let (address, vector) =
                    (at(destination, index), sum.unwrap_or_else(|| self.constant(route.fill)));
                match mask {
                    None if streaming.stores => self.store_streaming(dtype, address, vector),
                    _ => self.store(dtype, address, vector, mask),
                }
            }
        }
        loaded
    }
}
