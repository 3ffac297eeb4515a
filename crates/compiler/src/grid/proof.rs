//! What a launch on a GPU shows about later ones like it, which then take a leaner kernel and need not wait.

use std::sync::{Arc, OnceLock};

use seamweld_triton::{Note, Proof, Variant, fits_32_bits, slot};

use super::{Bound, Compiled, GridKernel};
use crate::{Result, lock};

/// Each [`Note`] of a launch, which is zero unless it was taken.
pub(super) type Notes = [i32; 2];

/// All that decides which way a launch goes at each check: its variant, its grid and some of its words.
#[derive(PartialEq)]
pub(super) struct Key(Variant, Vec<u64>);

pub(super) struct Passed {
    key: Key,
    notes: Notes,
    /// Made only when a second launch comes.
    kernel: OnceLock<Result<Arc<Compiled>>>,
}

impl GridKernel {
    pub(super) fn key(&self, grid: [usize; 3], words: &[[u64; 2]], bound: &Bound) -> Option<Key> {
        let decided = words
            .iter()
            .zip(self.deciders.as_ref()?)
            .filter(|(_, decides)| **decides)
            .map(|(word, _)| word[1]);
        Some(Key(
            bound.variant.clone(),
            grid.map(|length| length as u64).into_iter().chain(decided).collect(),
        ))
    }

    pub(super) fn remember(&self, key: Key, notes: Notes) {
        lock(&self.passed).insert(Passed { key, notes, kernel: OnceLock::new() }.into());
    }

    /// The kernel for a launch like one that has passed.
    pub(super) fn proven(&self, key: &Key, bound: &Bound) -> Option<Result<Arc<Compiled>>> {
        let passed = lock(&self.passed).find(|own| (own.key == *key).then(|| own.clone()))?;
        let lean = || {
            let [is_slow, has_pieces] =
                [Note::SlowPath, Note::Pieces].map(|note| passed.notes[note as usize] != 0);
            let [narrow, wide] =
                [Proof::Narrow, if is_slow { Proof::InBounds } else { Proof::Regular }]
                    .map(|proof| Variant { proof, has_pieces, ..bound.variant.clone() });
            self.compiled(if !is_slow && self.is_narrow(&narrow, bound) { &narrow } else { &wide })
        };
        Some(passed.kernel.get_or_init(lean).clone())
    }

    fn is_narrow(&self, variant: &Variant, bound: &Bound) -> bool {
        let mut arguments = bound.arguments.clone();
        // The others may be anything next time. Only their low halves reach the kernel.
        for (index, _) in
            self.deciders.iter().flatten().enumerate().filter(|(_, decides)| !**decides)
        {
            arguments[slot::parameter(index)] =
                if self.program.parameters[index].dtype.bytes() == 8 { i64::MAX } else { 0 };
        }
        let fits = |lowered: &seamweld_triton::Lowered| {
            lowered.workspace_bytes == 0
                && fits_32_bits(&lowered.kernel, &arguments, bound.instances)
        };
        let known = lock(&self.variants).get(variant).map(|compiled| fits(&compiled.lowered));
        known.unwrap_or_else(|| {
            seamweld_triton::lower(&self.program, self.machine, variant)
                .is_ok_and(|lowered| fits(&lowered))
        })
    }
}
