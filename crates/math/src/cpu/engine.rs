//! The CPU as an engine.

use std::ops::Range;

use super::product::{self, WORK_FOR_A_THREAD};
use super::triangular::largest_block;
use super::{Cpu, Temporary, share_of, strips};
use crate::engine::{Engine, Terms};
use crate::kernels::reduce::Reduction;
use crate::kernels::tiny;
use crate::operand::Band;
use crate::step::{Step, Tally};
use crate::{Element, Number, Operand, View};

/// In a deeper product, a second pass over the result hardly shows.
const MOST_JOINED: usize = 64;
/// Twice this depth is one block of any product.
const MOST_COPIED_BY_EACH: usize = 48;

impl Engine for Cpu {
    type Temporary = Temporary;

    #[inline]
    fn terms_of(self, a: &View) -> Terms {
        let [order, depth] = a.shape();
        match Terms::mirrored_if_cached(a.shape()) {
            Terms::Mirrored if order.max(depth) <= tiny::SIDE / a.element.parts() => Terms::Apart,
            Terms::Apart if depth <= MOST_JOINED => Terms::Joined,
            terms => terms,
        }
    }

    /// Each thread makes its own copy of shallow terms, which takes less time than reading a distant core's. The
    /// shares are wide enough to be done in tiles, as the whole would be, so the sums are the same.
    fn share_joined(self, c: &Operand, depth: usize, work: impl Fn(Self, Range<usize>) + Sync) {
        let View { element, columns, .. } = c.view;
        let cpu = self.at_most(product::work(element, c.shape(), depth) / WORK_FOR_A_THREAD);
        if cpu.threads == 1 || depth > MOST_COPIED_BY_EACH || columns < 128 * cpu.threads {
            return work(self, 0..columns);
        }
        cpu.each(cpu.threads, &|share| work(Self::SERIAL, share_of(c, share, cpu.threads)));
    }

    #[inline(always)]
    fn temporary(self, element: Element, shape: [usize; 2]) -> Temporary {
        Temporary::new(element, shape)
    }

    #[inline(always)]
    fn step(self, step: &Step) {
        self.run_step(step);
    }

    #[inline(always)]
    fn reduce(self, reduction: Reduction, vectors: [View; 2], factor: f64) -> Tally {
        self.run_reduction(reduction, vectors, factor)
    }

    #[inline]
    fn product(self, band: Band, alpha: Number, factors: [&Operand; 2], beta: Number, c: View) {
        if !Self::multiply_if_tiny(band, alpha, factors, beta, c)
            && !Self::multiply_copies_if_small(band, alpha, factors, beta, c)
        {
            self.multiply_large(band, alpha, factors, beta, c);
        }
    }

    #[inline(always)]
    fn multiply(self, alpha: Number, a: View, b: View, beta: Number, c: View) {
        if !Self::multiply_if_small(alpha, a, b, beta, c, 1) {
            self.multiply_in(Band::ALL, alpha, &a.into(), &b.into(), beta, c);
        }
    }

    fn add_product_of_bytes(
        self,
        alpha: Number,
        factors: [View; 2],
        offsets: [Number; 2],
        sums: View,
    ) {
        self.add_bytes(alpha, factors, offsets, sums);
    }

    #[inline]
    fn is_block(self, solves: bool, x: View) -> bool {
        x.columns <= largest_block(x.element) || x.rows == 1 || solves && strips::are_suitable(&x)
    }

    #[inline(always)]
    fn triangular_block(self, solves: bool, a: &Operand, x: View) {
        match solves && strips::are_suitable(&x) {
            true => self.solve_in_strips(&a.t(), x.t()),
            false => self.by_block(solves, a, x),
        }
    }
}
