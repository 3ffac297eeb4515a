//! LAPACK. The routines need none of the caller's workspace, so they ask for the least that the standard allows.

mod orthogonal;
mod solve;
mod spectral;

use seamweld_math::Element;
use seamweld_math::raw::View;
use smallvec::{SmallVec, smallvec};

use crate::call::{Call, Checked, require};
use crate::errors;
use crate::export::{Array, Choice, Int};

/// A small matrix takes less time than an allocation.
type Pivots = SmallVec<[i32; 16]>;

impl Choice {
    /// Which of `letters` it is.
    fn letter(self, letters: &str, name: &'static str) -> Checked<char> {
        letters.chars().find(|&letter| self.0 == letter as i32).ok_or(name)
    }
}

impl Call {
    /// Runs a routine, and stores its `info`: what it returns, or minus the position of a wrong argument.
    #[inline(always)]
    fn informing(&self, info: Array, routine: impl FnOnce() -> Checked<usize>) -> Checked {
        let outcome = routine();
        self.set_integer(
            info,
            0,
            outcome.map_or_else(
                |name| -(errors::position(self.symbol, name) as Int),
                |info| info as Int,
            ),
        );
        outcome.map(drop)
    }

    fn set_integer(&self, array: Array, index: usize, value: Int) {
        // SAFETY: the caller vouches for the array, which holds integers of this width.
        unsafe {
            match self.symbol.is_wide {
                true => array.0.cast::<i64>().add(index).write_unaligned(value as i64),
                false => array.0.cast::<i32>().add(index).write_unaligned(value as i32),
            }
        }
    }

    /// Calls `action` on pivots for it to fill.
    fn making_pivots(
        &self,
        ipiv: Array,
        count: usize,
        action: impl FnOnce(&mut [i32]) -> usize,
    ) -> usize {
        let mut pivots: Pivots = smallvec![0; count];
        let info = action(&mut pivots);
        pivots
            .iter()
            .enumerate()
            .for_each(|(index, &pivot)| self.set_integer(ipiv, index, pivot as Int));
        info
    }

    /// The pivots of a square matrix, which must name its rows.
    #[inline(always)]
    fn pivots(&self, ipiv: Array, order: usize) -> Checked<Pivots> {
        let words = if self.symbol.is_wide { 2 } else { 1 };
        // SAFETY: the caller vouches for the array, and the low half of a wide integer comes first.
        let pivot = |index| unsafe { ipiv.0.cast::<i32>().add(index * words).read_unaligned() };
        let pivots: Pivots = (0..order).map(pivot).collect();
        require(pivots.iter().all(|&row| (1..=order).contains(&(row as usize))), "ipiv")?;
        Ok(pivots)
    }

    fn elements(&self, array: Array, length: usize) -> View {
        self.vector_of(self.symbol.element, array, length, 1)
    }

    fn real_elements(&self, array: Array, length: usize) -> View {
        self.vector_of(self.symbol.element.real(), array, length, 1)
    }

    /// Checks the size of `work`, and leaves the least size there. Returns whether that is all that was asked for.
    #[inline(always)]
    fn is_query(&self, work: Array, lwork: Int, least: usize) -> Checked<bool> {
        require(lwork == -1 || lwork >= least.max(1) as Int, "lwork")?;
        self.report_size(self.elements(work, 1), least);
        Ok(lwork == -1)
    }

    fn report_size(&self, work: View, size: usize) {
        // A size that `f32` cannot hold must round up, or the caller would come back with too little.
        let is_inexact = work.element().real() == Element::F32 && (size as f32 as usize) < size;
        work.set(
            0,
            0,
            if is_inexact { (size as f32).next_up().into() } else { size.max(1) as f64 },
        );
    }
}
