//! QR, and the products with its reflectors and those of its relatives.

use super::Reflectors;
use super::block::Block;
use super::unblocked::Padded;
use crate::cpu::{Cpu, Panels, middle};
use crate::element::{ONE, ZERO};
use crate::engine::Engine;
use crate::kernels::reflect::Job;
use crate::{Number, View};

const LARGEST_BLOCK: usize = 64;
const NARROWEST_PANEL: usize = 16;
/// Blocks do not pay for a matrix of so few elements, nor if they would be applied to so few columns.
const MOST_UNBLOCKED: usize = 8 << 10;
const MOST_UNBLOCKED_COLUMNS: usize = 8;

/// How many reflectors are applied at once to so many columns. A block costs as much as that many more columns.
fn block_for(columns: usize) -> usize {
    (columns / 12).next_multiple_of(16).clamp(16, LARGEST_BLOCK)
}

impl Cpu {
    /// `geqrf`: `a = q r`.
    pub fn qr(self, a: View, taus: View) {
        assert!(
            taus.rows == a.rows.min(a.columns) && taus.element == a.element,
            "there is a tau for each step"
        );
        if a.len() <= MOST_UNBLOCKED {
            return self.triangularise(a, taus);
        }
        if a.columns > 2 * a.rows {
            self.qr(a.columns(0..a.rows), taus);
            return self.reflect(&Reflectors::of_qr(a, taus).adjoint(), a.from(0, a.rows));
        }
        self.updating(a, |a| match Panels::of(a, NARROWEST_PANEL) {
            Some(panels) => self.triangularise_by_panels(&panels, a, taus),
            None => self.triangularise(a, taus),
        });
    }

    /// `gerqf`: `a = r q`.
    pub fn rq(self, a: View, taus: View) {
        self.qr(a.adjoint().flip(), taus.flip_rows());
    }

    fn triangularise_by_panels(self, panels: &Panels, a: View, taus: View) {
        panels.factorise(
            self,
            |panel| {
                let top = panel.start;
                let (vectors, taus) = (a.block(top..a.rows, panel.clone()), taus.rows(panel));
                Self::SERIAL.triangularise(vectors, taus);
                (top, Block::new(Self::SERIAL, vectors, taus, true))
            },
            |cpu, (top, block), columns| block.apply(cpu, a.block(*top..a.rows, columns)),
        );
    }

    fn triangularise(self, mut a: View, mut taus: View) {
        while !taus.is_empty() && a.columns > 16 && a.len() > MOST_UNBLOCKED {
            let width = if taus.rows <= 16 {
                taus.rows
            } else {
                middle(taus.rows).min(block_for(a.columns))
            };
            let (panel, own) = (a.columns(0..width), taus.rows(0..width));
            self.triangularise(panel, own);
            Block::new(self, panel, own, true).apply(self, a.from(0, width));
            (a, taus) = (a.from(width, width), taus.from(width, 0));
        }
        if !taus.is_empty() {
            Padded::updating(a, |a| a.reduce(Job::Qr, taus, None));
        }
    }

    /// `larfg`: makes `x` a real number followed by the `v` of the reflector whose adjoint takes `x` there, and
    /// returns its tau.
    pub(super) fn reflector(self, x: View) -> Number {
        let tau = self.temporary(x.element, [1, 1]);
        Padded::updating(x, |x| x.reduce(Job::Qr, *tau, None));
        tau.get(0, 0)
    }

    /// `ormqr` and its relatives: `c = q c`. For `c q`, pass the adjoints of both.
    pub fn reflect(self, q: &Reflectors, c: View) {
        let c = if q.is_flipped { c.flip_rows() } else { c }.from(q.skipped, 0);
        assert!(c.rows == q.vectors.rows && q.taus.rows <= c.rows, "shapes differ");
        let c = if c.column_step < 0 { c.flip_columns() } else { c };
        let (order, count) = (c.rows, q.taus.rows);
        if c.is_empty() || count == 0 {
            return;
        }
        if order <= (c.columns / 16).min(2 * count).min(LARGEST_BLOCK) {
            self.reflect_at_once(q, c);
        } else if c.columns <= MOST_UNBLOCKED_COLUMNS || c.len() <= MOST_UNBLOCKED {
            Padded::updating(c, |c| q.apply_singly(c));
        } else if c.row_step < 0 {
            self.updating(c, |c| self.reflect_in_blocks(q, c));
        } else {
            self.reflect_in_blocks(q, c);
        }
    }

    fn reflect_in_blocks(self, q: &Reflectors, c: View) {
        q.each_block(block_for(c.columns), |top, vectors, taus| {
            Block::new(self, vectors, taus, q.is_adjoint).apply(self, c.from(top, 0));
        });
    }

    /// Writes out a small `q` for many columns, so that one product does all.
    fn reflect_at_once(self, q: &Reflectors, c: View) {
        let whole = Padded::new(c.element, [c.rows; 2]);
        self.set_identity(whole.view);
        q.apply_singly(&whole);
        let (whole, turns, width) = (whole.view, c.prefers_rows(), MOST_UNBLOCKED / c.rows);
        self.streaming(c.len() * c.element.bytes()).each(c.columns.div_ceil(width), &|index| {
            let c = c.columns(index * width..c.columns.min((index + 1) * width));
            let before = Self::SERIAL.copied(c.t_if(turns));
            Self::SERIAL.multiply(ONE, whole, before.t_if(turns), ZERO, c);
        });
    }

    /// `orgqr` and its relatives: writes the leading columns of `q`, or the leading rows of its adjoint, to
    /// `target`, which may hold the reflectors.
    pub fn generate(self, q: &Reflectors, target: View) {
        let target = if q.is_adjoint { target.adjoint() } else { target };
        let target = if q.is_flipped { target.flip() } else { target };
        assert!(
            target.rows == q.vectors.rows + q.skipped && q.taus.rows + q.skipped <= target.columns,
            "shapes differ"
        );
        self.generate_inner(q.vectors, q.taus, target.from(q.skipped, q.skipped));
        if q.skipped > 0 {
            self.set_identity(target.rows(0..q.skipped));
            self.set_identity(target.columns(0..q.skipped));
        }
    }

    /// A reflector may lie in its own column of `target`, or in the one before.
    fn generate_inner(self, vectors: View, taus: View, target: View) {
        if target.len() <= MOST_UNBLOCKED {
            let padded = Padded::new(target.element, target.shape());
            self.set_identity(padded.view);
            padded.apply(Job::Generate, 0, vectors, taus);
            return self.copy(padded.view, target);
        }
        if !target.is_plain() {
            let copy = self.temporary(target.element, target.shape());
            self.generate_inner(vectors, taus, *copy);
            return self.copy(*copy, target);
        }
        let count = taus.rows;
        self.clear(target.block(0..count, count..target.columns));
        self.set_identity(target.from(count, count));
        Reflectors::of_qr(vectors, taus).each_block(
            block_for(target.columns),
            |top, vectors, taus| {
                let (block, end) = (Block::new(self, vectors, taus, false), top + taus.rows);
                block.apply(self, target.from(top, end));
                block.generate(self, target.block(top..target.rows, top..end));
                self.clear(target.block(0..top, top..end));
            },
        );
    }
}
