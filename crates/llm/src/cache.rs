//! The keys and values of all sequences, in pages that any of them may take.

use seamweld::{Buffer, Model, Result};

/// The tokens in a page. A power of two.
pub(crate) const PAGE: usize = 64;
pub(crate) const FEWEST_PAGES: usize = 4;

#[derive(Default)]
pub(crate) struct Cache {
    /// The keys and then the values of each layer.
    pub buffers: Vec<Buffer>,
    /// How many pages each buffer has.
    pub capacity: usize,
    free: Vec<i32>,
}

/// The part of the cache that one sequence has filled.
#[derive(Default)]
pub(crate) struct Sequence {
    pub pages: Vec<i32>,
    pub length: usize,
}

impl Sequence {
    /// Its pages, as the transfer library numbers blocks.
    pub fn blocks(&self) -> Vec<usize> {
        self.pages.iter().map(|&page| page as usize).collect()
    }
}

impl Cache {
    /// Makes sure that `sequence` has pages for `more` tokens, and grows if it must.
    pub fn reserve(
        &mut self,
        sequence: &mut Sequence,
        more: usize,
        model: &Model,
        (count, page_bytes): (usize, usize),
    ) -> Result<()> {
        let wanted = (sequence.length + more).div_ceil(PAGE).saturating_sub(sequence.pages.len());
        if wanted > self.free.len() {
            let capacity = (self.capacity + wanted).max(self.capacity * 3 / 2).max(FEWEST_PAGES);
            // Zeros, because a masked value still meets a weight of zero, and must not be NaN.
            let mut larger = (0..count)
                .map(|_| model.zeros(capacity * page_bytes))
                .collect::<Result<Vec<_>>>()?;
            larger.iter_mut().zip(&self.buffers).try_for_each(|(new, old)| new.copy_from(old))?;
            self.buffers = larger;
            self.free.extend((self.capacity as i32..capacity as i32).rev());
            self.capacity = capacity;
        }
        sequence.pages.extend(self.free.drain(self.free.len() - wanted..).rev());
        Ok(())
    }

    pub fn release(&mut self, sequence: Sequence) {
        self.free.extend(sequence.pages);
    }

    /// Takes back every page.
    pub fn clear(&mut self) {
        self.free = (0..self.capacity as i32).rev().collect();
    }
}
