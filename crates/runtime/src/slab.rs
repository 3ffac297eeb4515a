//! Blocks of weights, on the host or on a card, which plans share for as long as any of them lives.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use seamweld_graph::Tensor;

use crate::recipe::Recipe;

/// Read-only once its setup has run.
pub(crate) struct Slab<M> {
    pub memory: M,
    /// Keeps the addresses in this slab's recipes from being reused.
    pub _sources: Vec<Tensor>,
}

/// A buffer in a slab.
pub(crate) struct Resident<M> {
    pub slab: Arc<Slab<M>>,
    pub offset: usize,
}

/// The buffers of the live slabs, by how they were made.
pub(crate) struct Slabs<M>(HashMap<Recipe, (Weak<Slab<M>>, usize)>);

impl<M> Default for Slabs<M> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<M> Slabs<M> {
    pub fn get(&self, recipe: Recipe) -> Option<Resident<M>> {
        let (slab, offset) = self.0.get(&recipe)?;
        Some(Resident { slab: slab.upgrade()?, offset: *offset })
    }

    /// Notes the offset of each buffer in a new slab, and forgets the slabs that have died.
    pub fn insert(
        &mut self,
        slab: &Arc<Slab<M>>,
        offsets: impl IntoIterator<Item = (Recipe, usize)>,
    ) {
        self.0.retain(|_, (slab, _)| slab.strong_count() > 0);
        self.0.extend(
            offsets.into_iter().map(|(recipe, offset)| (recipe, (Arc::downgrade(slab), offset))),
        );
    }
}
