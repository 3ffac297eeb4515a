//! What an engine's elementwise kernels are asked to do, and what its reductions answer.

use std::ops::Range;

use crate::element::ZERO;
use crate::kernels::Scale;
use crate::kernels::elementwise::{Action, Formula};
use crate::kernels::reduce::Reduction;
use crate::operand::Band;
use crate::{Element, Number, View};

/// An elementwise operation, with its factors. Its target is not conjugated.
#[derive(Clone, Copy)]
pub struct Step {
    pub(crate) formula: Formula,
    pub(crate) factors: [Number; 4],
    pub(crate) source: View,
    pub(crate) target: View,
    pub(crate) band: Band,
}

impl Step {
    /// Turns the operation so that the target's columns are as dense as they can be.
    #[inline(always)]
    pub(crate) fn new(
        (action, scales): (Action, [Scale; 2]),
        factors: [Number; 4],
        [source, target]: [View; 2],
        band: Band,
    ) -> Self {
        assert!(source.shape() == target.shape(), "elementwise operands have one shape");
        assert!(source.element.parts() == target.element.parts(), "both are real or complex");
        let (turns, flips) = (target.prefers_rows(), target.is_conjugated);
        let (source, target) =
            (source.t_if(turns).conj_if(flips), target.t_if(turns).conj_if(flips));
        let is_conjugated = source.is_conjugated;
        Self {
            formula: Formula {
                action,
                source: source.element,
                target: target.element,
                is_conjugated,
                scales,
            },
            factors: if flips { factors.map(|factor| factor.conj()) } else { factors },
            source,
            target,
            band: if turns { band.t() } else { band },
        }
    }

    /// The same on some rows of some columns.
    #[inline(always)]
    pub(crate) fn block(&self, rows: Range<usize>, columns: Range<usize>) -> Self {
        Self {
            band: self.band.from(rows.start, columns.start),
            source: self.source.block(rows.clone(), columns.clone()),
            target: self.target.block(rows, columns),
            ..*self
        }
    }

    /// The last arguments of its kernel, on any device: the shape, the band and the factors.
    #[inline(always)]
    pub(crate) fn arguments(&self) -> [i64; 12] {
        let bits = |at: usize| self.formula.field().bits(self.factors[at]);
        let ([a, b], [c, d], [e, f], [g, h]) = (bits(0), bits(1), bits(2), bits(3));
        let (rows, columns) = (self.target.rows as i64, self.target.columns as i64);
        [rows, columns, self.band.below as i64, self.band.above as i64, a, b, c, d, e, f, g, h]
    }
}

/// The outcome of a reduction over some elements.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub(crate) sum: Number,
    pub(crate) rank: i64,
    pub(crate) position: usize,
}

impl Tally {
    /// What a kernel of `reduction` left in two parts of its field, for the elements from `first` on.
    #[inline(always)]
    pub(crate) fn read(reduction: Reduction, words: [u64; 2], first: usize) -> Self {
        let is_wide = reduction.field.real() == Element::F64;
        let bits = if is_wide { words } else { [words[0] & u64::from(u32::MAX), words[0] >> 32] };
        if reduction.is_search() {
            let rank = if is_wide { bits[0] as i64 } else { (bits[0] as i32).into() };
            return Self {
                sum: ZERO,
                rank,
                position: first + bits[1] as usize / reduction.element.parts(),
            };
        }
        let [re, im] = bits.map(|bits| {
            if is_wide { f64::from_bits(bits) } else { f32::from_bits(bits as u32).into() }
        });
        Self {
            sum: Number::new(re, if reduction.element.is_complex() { im } else { 0.0 }),
            ..<_>::default()
        }
    }

    pub(crate) fn merge(self, other: Self) -> Self {
        let wins = (self.rank, other.position) >= (other.rank, self.position);
        Self { sum: self.sum + other.sum, ..if wins { self } else { other } }
    }
}
