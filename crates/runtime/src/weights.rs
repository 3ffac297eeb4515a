//! Runs a schedule's setup, and shares the packed weights that it makes between plans.
//!
//! All that a plan lacks goes into one slab. Each source weight is mapped in just before the launch that packs it,
//! and dropped just after, so the process never holds much more than one copy of a model.

use std::collections::HashMap;

use std::ptr::NonNull;
use std::sync::Arc;

use seamweld_device::cuda::Memory;
use seamweld_device::{ALIGNMENT, Access, Block};
use seamweld_graph::Tensor;
use seamweld_kernel::Span;
use seamweld_schedule::{Home, Launch, Schedule};

use crate::launch::{Dispatch, Observer, count};
use crate::pages::{enlarge_later, fault_in};
use crate::recipe::{is_small, recipes};
use crate::slab::{Resident, Slab, Slabs};
use crate::{Code, Error};

/// The packed weights that a model's live plans hold, by how they were made.
#[derive(Default)]
pub struct WeightCache {
    on_host: Slabs<Block>,
    pub(crate) on_card: Slabs<Memory>,
}

impl Resident<Block> {
    pub fn contents(&self, bytes: usize) -> &[u8] {
        &self.slab.memory[self.offset..][..bytes]
    }
}

/// What is needed to run a schedule's setup.
pub(crate) struct Setup<'a> {
    pub schedule: &'a Schedule,
    pub code: &'a [Code],
    pub threads: usize,
}

/// Where a new slab keeps each buffer.
struct Layout {
    offsets: Vec<Option<usize>>,
    bytes: usize,
}

impl Setup<'_> {
    /// For each wanted buffer, where calls find it if it lives in a slab. Small constants do, to be aligned and together.
    ///
    /// # Safety
    /// As for [`crate::Plan::new`].
    pub unsafe fn run(
        &self,
        cache: &mut WeightCache,
        is_wanted: impl Fn(usize) -> bool,
        observer: Option<Observer>,
    ) -> Result<Vec<Option<Resident<Block>>>, Error> {
        let recipes = recipes(self.schedule, self.symbols());
        let mut kept = vec![false; recipes.len()];
        for &buffer in self.schedule.launches.iter().flat_map(|launch| &launch.buffers) {
            kept[buffer] = matches!(self.schedule.buffers[buffer].home, Home::Prepared)
                || self.constant(buffer).is_some_and(is_small);
            kept[buffer] &= is_wanted(buffer);
        }
        let mut residents: Vec<_> = (0..kept.len())
            .map(|buffer| cache.on_host.get(recipes[buffer]).filter(|_| kept[buffer]))
            .collect();

        // Buffers with one recipe, such as a weight that several layers share, are made once.
        let mut makers = HashMap::new();
        let missing: Vec<usize> =
            (0..kept.len()).filter(|&buffer| kept[buffer] && residents[buffer].is_none()).collect();
        let made: Vec<usize> = missing
            .iter()
            .copied()
            .filter(|&buffer| *makers.entry(recipes[buffer]).or_insert(buffer) == buffer)
            .collect();
        let launches = self.launches_for(&made);
        let layout = self.lay_out(&made);
        let mut memory = Block::new(layout.bytes)?;
        let has_small_pages = fault_in(&memory, Access::Write, self.threads);
        // SAFETY: the caller vouches for the schedule, and the block has the layout's size.
        unsafe { self.fill(&mut memory, &layout, &launches, observer)? };

        let sources = launches
            .iter()
            .flat_map(|launch| &launch.buffers)
            .filter_map(|&buffer| self.constant(buffer));
        let slab = Arc::new(Slab {
            memory,
            _sources: sources.filter(|source| !is_small(source)).cloned().collect(),
        });
        if has_small_pages {
            enlarge_later(Arc::downgrade(&slab), |slab| &slab.memory);
        }
        let offsets = recipes.iter().zip(layout.offsets);
        cache
            .on_host
            .insert(&slab, offsets.filter_map(|(recipe, offset)| Some((*recipe, offset?))));
        missing
            .into_iter()
            .for_each(|buffer| residents[buffer] = cache.on_host.get(recipes[buffer]));
        Ok(residents)
    }

    /// Setup does not depend on the symbols, so any values serve.
    pub fn symbols(&self) -> &[i64] {
        self.schedule.graph.guards.hints()
    }

    pub fn constant(&self, buffer: usize) -> Option<&Tensor> {
        match &self.schedule.buffers[buffer].home {
            Home::Constant(constant) => Some(constant),
            _ => None,
        }
    }

    pub fn bytes(&self, buffer: usize) -> usize {
        count(self.schedule.buffers[buffer].bytes.evaluate(self.symbols()))
    }

    /// The launches of the setup that `buffers` depend on, in order.
    fn launches_for(&self, buffers: &[usize]) -> Vec<&Launch> {
        let mut needed = vec![false; self.schedule.buffers.len()];
        buffers.iter().for_each(|&buffer| needed[buffer] = true);
        let mut launches = Vec::new();
        for launch in self.schedule.setup.iter().rev() {
            if launch.buffers[launch.reads..].iter().any(|&buffer| needed[buffer]) {
                launch.buffers.iter().for_each(|&buffer| needed[buffer] = true);
                launches.push(launch);
            }
        }
        launches.reverse();
        launches
    }

    /// Small constants come first, so that copying them does not fault in the whole slab.
    fn lay_out(&self, buffers: &[usize]) -> Layout {
        let (constants, packed): (Vec<usize>, Vec<usize>) =
            buffers.iter().partition(|&&buffer| self.constant(buffer).is_some());
        let mut layout = Layout { offsets: vec![None; self.schedule.buffers.len()], bytes: 0 };
        for buffer in constants.into_iter().chain(packed) {
            layout.offsets[buffer] = Some(layout.bytes);
            layout.bytes =
                layout.bytes.saturating_add(self.bytes(buffer).next_multiple_of(ALIGNMENT));
        }
        layout
    }

    /// # Safety
    /// As for [`Self::run`], and `memory` must have the layout's size.
    unsafe fn fill(
        &self,
        memory: &mut [u8],
        layout: &Layout,
        launches: &[&Launch],
        mut observer: Option<Observer>,
    ) -> Result<(), Error> {
        for (buffer, offset) in layout.offsets.iter().enumerate() {
            if let (Some(offset), Some(constant)) = (offset, self.constant(buffer)) {
                memory[*offset..][..constant.bytes().len()].copy_from_slice(constant.bytes());
            }
        }
        let slab = memory.as_mut_ptr();
        let mut last_use = vec![0; layout.offsets.len()];
        for (index, launch) in launches.iter().enumerate() {
            launch.buffers.iter().for_each(|&buffer| last_use[buffer] = index);
        }
        let mut intermediates: HashMap<usize, (NonNull<[u8]>, Block)> = HashMap::new();
        for (index, launch) in launches.iter().enumerate() {
            let mut spans = Vec::new();
            for &buffer in &launch.buffers {
                let bytes = self.bytes(buffer);
                let start = if let Some(constant) = self.constant(buffer) {
                    fault_in(constant.bytes(), Access::Read, self.threads);
                    constant.bytes().as_ptr().cast_mut()
                } else if let Some(offset) = layout.offsets[buffer] {
                    slab.wrapping_add(offset)
                } else if let Some((start, _)) = intermediates.get(&buffer) {
                    start.as_ptr().cast()
                } else {
                    let mut block = Block::new(bytes)?;
                    let start = NonNull::from(&mut *block);
                    intermediates.insert(buffer, (start, block));
                    start.as_ptr().cast()
                };
                spans.push(Span { start, bytes });
            }
            let dispatch =
                Dispatch::new(launch, self.threads, |size| size.evaluate(self.symbols()));
            // SAFETY: each span has its buffer's size, and those that are written are ours alone.
            unsafe {
                dispatch.run(
                    launch,
                    self.code[launch.kernel].on_host(),
                    &spans,
                    None,
                    &mut observer,
                )?
            };
            for &buffer in launch.buffers.iter().filter(|&&buffer| last_use[buffer] == index) {
                intermediates.remove(&buffer);
                self.constant(buffer).filter(|source| !is_small(source)).map(Tensor::release_pages);
            }
        }
        Ok(())
    }
}
