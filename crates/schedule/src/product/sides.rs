//! Which operand of a product gives the columns, along which its lanes run.

use seamweld_fuse::{Affine, Body, Product, TermId, Variable, typical};

use crate::axes;

/// Transposing an element takes about as long as this many steps of its sum.
const TURNING: f64 = 30.0;
/// And storing it by itself, this many.
const SCATTERING: f64 = 100.0;

pub(super) struct Sides<'a> {
    pub body: &'a Body,
    pub product: &'a Product,
    /// The addresses of the epilogue, with the first store's first.
    pub users: &'a [&'a Affine],
    pub lanes: i64,
    pub symbol_count: usize,
}

impl Sides<'_> {
    /// A result is computed transposed if it must be contiguous along the rows, as a convolution into the caller's
    /// channels-first buffer is. But a deep sum rather pays for its stores than leaves lanes idle.
    pub fn are_better_swapped(&self, [lhs, rhs]: [TermId; 2]) -> bool {
        let Product { rows, columns, depth, .. } = self.product;
        let steps = self.length(depth) as f64;
        let (swapped, kept) = (steps / self.speed(rows, lhs), steps / self.speed(columns, rhs));
        // Interleaved rows are nearly as good, unless that is only because it is a matrix of few columns.
        let longest_step = if depth.len() == 1 && self.length(columns) <= 4 { 1 } else { 4 };
        let long_rows = rows.iter().filter(|row| self.length(&[**row]) >= self.lanes / 2);
        let store_steps = long_rows.filter_map(|row| self.users[0].step(*row).as_constant());
        match store_steps.filter(|step| (1..=longest_step).contains(step)).min() {
            Some(1) => swapped + self.turning_of(lhs) <= kept + TURNING,
            Some(_) => true,
            None if columns.len() > 1 => 1.5 * swapped + SCATTERING < kept,
            // Few outputs fill only part of each square that is transposed.
            None => {
                depth.len() > 1
                    && self.length(columns) >= self.lanes / 2
                    && 1.5 * swapped + self.turning_of(lhs) + 2.0 * TURNING < kept
            }
        }
    }

    /// The steps that each sum pays to transpose `lhs` into panels, if that is an image whose channels lie last.
    fn turning_of(&self, lhs: TermId) -> f64 {
        let Product { columns, depth, .. } = self.product;
        let loads =
            axes::load_addresses(self.body, &axes::nest_terms(self.body, [lhs]), self.symbol_count);
        let channels =
            depth.iter().find(|own| loads.first().is_some_and(|at| at.step(**own).is(1)));
        // Loads cost about half of what stores do.
        channels.map_or(0.0, |own| {
            TURNING / 2.0 * self.length(&[*own]) as f64 / self.length(columns) as f64
        })
    }

    /// The share of the peak with the lanes along the best axis among these `variables` of `operand`.
    fn speed(&self, variables: &[Variable], operand: TermId) -> f64 {
        /// A tile that is one vector wide loads a factor for each multiply-add.
        const ONE_VECTOR: f64 = 0.7;
        let own = axes::affines_of(self.body, &axes::nest_terms(self.body, [operand]));
        let ordered = axes::in_memory_order(variables, self.users, self.symbol_count);
        let axes = axes::merge(self.body, &ordered, &[self.users, &own].concat());
        let lengths = axes.iter().map(|axis| self.length(&axis.parts));
        let length = lengths.max_by_key(|length| self.lanes.min(*length)).unwrap_or(1);
        let busy = length as f64 / (length as u64).next_multiple_of(self.lanes as u64) as f64;
        if length <= self.lanes { ONE_VECTOR * busy } else { busy }
    }

    fn length(&self, variables: &[Variable]) -> i64 {
        typical(&self.body.count(variables), self.symbol_count)
    }
}
