//! Fills sources and checks destinations, a chunk at a time on many threads.

use std::thread;

use seamweld_device::numa::Affinity;

use super::Buffer;
use crate::{Pattern, Result};

const CHUNK_WORDS: usize = 1 << 18;
const MOST_THREADS: usize = 16;

/// The data of one Transfer.
#[derive(Clone, Copy)]
pub(super) struct Data<'a> {
    pub pattern: &'a Pattern,
    pub transfer: usize,
    pub sources: usize,
    pub words: usize,
    /// Where the threads may run.
    pub processors: &'a [usize],
}

/// The first word that is wrong.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Mismatch {
    pub index: usize,
    pub expected: u32,
    pub actual: u32,
}

impl Data<'_> {
    pub fn fill(&self, source: usize, buffer: &Buffer) -> Result<()> {
        let filled = self.each_chunk(|first, [words, _]| {
            self.pattern.source(self.transfer, source, first, words);
            buffer.write(4 * first, bytemuck::cast_slice(words))
        });
        filled.map(drop)
    }

    /// What destinations are cleared to. It differs from what they should come to hold.
    pub fn poison(&self) -> u8 {
        let (mut first, mut spare) = ([0], [0]);
        self.pattern.destination((self.transfer, self.sources), 0, &mut first, &mut spare);
        if first == [u32::MAX] { 0 } else { u8::MAX }
    }

    /// Compares a source with what it was filled with, or else a destination with the sum.
    pub fn mismatch(&self, source: Option<usize>, buffer: &Buffer) -> Result<Option<Mismatch>> {
        // Processors differ in which NaN a sum gives.
        let is_sum = source.is_none() && self.sources > 1;
        let poison = u32::from_ne_bytes([self.poison(); 4]);
        let is_nan = |word| f32::from_bits(word).is_nan();
        let found = self.each_chunk(|first, [expected, actual]| {
            match source {
                Some(source) => self.pattern.source(self.transfer, source, first, expected),
                None => {
                    self.pattern.destination((self.transfer, self.sources), first, expected, actual)
                }
            }
            buffer.read(4 * first, bytemuck::cast_slice_mut(actual))?;
            if expected == actual {
                return Ok(None);
            }
            let pairs = (first..).zip(expected.iter().zip(actual));
            let mut pairs =
                pairs.map(|(index, (&expected, &mut actual))| Mismatch { index, expected, actual });
            Ok(pairs.find(|&Mismatch { expected, actual, .. }| {
                expected != actual
                    && !(is_sum && is_nan(expected) && is_nan(actual) && actual != poison)
            }))
        })?;
        Ok(found.into_iter().flatten().min())
    }

    /// The wrapping sum of the words of all the sources.
    pub fn checksum(&self) -> Result<u32> {
        let sums = self.each_chunk(|first, [words, _]| {
            Ok(wrapping_sum((0..self.sources).map(|source| {
                self.pattern.source(self.transfer, source, first, words);
                wrapping_sum(words.iter().copied())
            })))
        })?;
        Ok(wrapping_sum(sums))
    }

    /// `work` gets the number of a chunk's first word, and two arrays of its length.
    fn each_chunk<T: Send>(
        &self,
        work: impl Fn(usize, [&mut [u32]; 2]) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let threads = self.processors.len().min(self.words / CHUNK_WORDS).clamp(1, MOST_THREADS);
        let share = |thread: usize| -> Result<Vec<T>> {
            let mut arrays = [(); 2].map(|()| vec![0; self.words.min(CHUNK_WORDS)]);
            let firsts = (thread * CHUNK_WORDS..self.words).step_by(threads * CHUNK_WORDS);
            let length = |first| CHUNK_WORDS.min(self.words - first);
            firsts
                .map(|first| work(first, arrays.each_mut().map(|it| &mut it[..length(first)])))
                .collect()
        };
        if threads == 1 {
            return share(0);
        }
        // New threads would inherit the one processor that this thread has during a Test.
        let _anywhere = Affinity::new(self.processors);
        thread::scope(|scope| {
            let share = &share;
            let running: Vec<_> =
                (0..threads).map(|thread| scope.spawn(move || share(thread))).collect();
            let shares =
                running.into_iter().map(|thread| thread.join().expect("the chunks are in range"));
            Ok(shares.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
        })
    }
}

pub(super) fn wrapping_sum(words: impl IntoIterator<Item = u32>) -> u32 {
    words.into_iter().fold(0, u32::wrapping_add)
}
