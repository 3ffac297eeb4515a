//! The constants of a plan, on its card. Plans share them by recipe, and the host keeps no packed copy.

use std::collections::HashMap;
use std::sync::Arc;

use seamweld_device::cuda::{Card, Memory, Stream};
use seamweld_schedule::Home;

use crate::recipe::{is_small, recipes};
use crate::slab::{Resident, Slab, Slabs};
use crate::weights::Setup;
use crate::{Error, WeightCache};

/// Whole cache lines, and what the driver aligns to.
const ALIGNMENT: usize = 256;

impl Resident<Memory> {
    pub fn address(&self) -> u64 {
        self.slab.memory.address() + self.offset as u64
    }
}

impl Setup<'_> {
    /// For each buffer that is the same in every call, where it is on `card`.
    ///
    /// # Safety
    /// As for [`crate::Plan::new`].
    pub unsafe fn upload(
        &self,
        card: &'static Card,
        cache: &mut Slabs<Memory>,
    ) -> Result<Vec<Option<Resident<Memory>>>, Error> {
        let (schedule, recipes) = (self.schedule, recipes(self.schedule, self.symbols()));
        let mut fixed: Vec<usize> =
            schedule.launches.iter().flat_map(|launch| &launch.buffers).copied().collect();
        fixed.retain(|buffer| schedule.buffers[*buffer].home.is_fixed());
        let mut uploaded: Vec<_> = recipes.iter().map(|_| None).collect();
        let (mut offsets, mut missing, mut bytes) =
            (HashMap::new(), vec![None; recipes.len()], 0_usize);
        for &buffer in &fixed {
            uploaded[buffer] = cache.get(recipes[buffer]);
            if uploaded[buffer].is_none() && !offsets.contains_key(&recipes[buffer]) {
                offsets.insert(recipes[buffer], bytes);
                missing[buffer] = Some(bytes);
                bytes = bytes.saturating_add(self.bytes(buffer).next_multiple_of(ALIGNMENT));
            }
        }
        if offsets.is_empty() {
            return Ok(uploaded);
        }

        let current = card.enter()?;
        let memory = current.allocate(bytes)?;
        // SAFETY: as the caller promises.
        let residents = unsafe {
            self.run(&mut WeightCache::default(), |buffer| missing[buffer].is_some(), None)
        }?;
        for (buffer, offset) in
            missing.iter().enumerate().filter_map(|(buffer, offset)| Some((buffer, (*offset)?)))
        {
            let contents = match (&schedule.buffers[buffer].home, &residents[buffer]) {
                (Home::Constant(constant), _) => constant.bytes(),
                (_, resident) => {
                    resident.as_ref().expect("setup has made it").contents(self.bytes(buffer))
                }
            };
            // SAFETY: the slab has room for each buffer, and the contents outlive the wait below.
            unsafe { current.upload(memory.address() + offset as u64, contents, Stream::DEFAULT) }?;
        }
        current.wait_for(Stream::DEFAULT)?;

        let sources = (0..recipes.len())
            .filter_map(|buffer| self.constant(buffer))
            .filter(|source| !is_small(source));
        let slab = Arc::new(Slab {
            memory,
            _sources: sources.inspect(|source| source.release_pages()).cloned().collect(),
        });
        cache.insert(&slab, offsets);
        fixed.into_iter().for_each(|buffer| uploaded[buffer] = cache.get(recipes[buffer]));
        Ok(uploaded)
    }
}
