//! The model's own cache, lent to the transfer library so that pages move straight into it and out of it.

#![allow(unsafe_code)]

use std::mem;
use std::sync::Arc;

use seamweld_transfer::{self as transfer, Access, ErrorKind, Memory, Result, kv};

use super::layout;
use crate::engine::Engine;

/// Registers the cache with `link` while `action` runs.
pub(super) fn lend<T>(
    Engine { cache, network, .. }: &mut Engine,
    link: &Arc<transfer::Engine>,
    action: impl FnOnce(&kv::Cache) -> Result<T>,
) -> Result<T> {
    let mut buffers = mem::take(&mut cache.buffers);
    let starts = Vec::from_iter(buffers.iter_mut().map(|buffer| buffer.as_mut_ptr()));
    let owner = Arc::new(buffers);
    // SAFETY: the owner keeps each buffer, whose bytes nobody borrows until the library has let go of it.
    let tensors = owner.iter().zip(starts).map(|(buffer, start)| unsafe {
        match buffer.card() {
            Some(_) => Memory::foreign_on_gpu(start as u64, buffer.len(), true, owner.clone()),
            None => Ok(Memory::foreign(start, buffer.len(), true, owner.clone())),
        }
    });
    let outcome = tensors.collect::<Result<_>>().and_then(|tensors| {
        let layout = layout(network, cache.capacity);
        let lent = kv::Cache::register(link, "model", layout, tensors, Access::ReadOnly)?;
        let outcome = action(&lent);
        lent.deregister(None).and(outcome)
    });
    let Ok(buffers) = Arc::try_unwrap(owner) else {
        *cache = Default::default();
        return outcome
            .and(Err(ErrorKind::Timeout.because("a peer still holds the model's cache")));
    };
    cache.buffers = buffers;
    outcome
}
