//! Where each factorisation leaves its reflectors.

use std::ops::Range;

use super::unblocked::Padded;
use crate::cpu::pieces;
use crate::kernels::reflect::Job;
use crate::{Operand, Triangle, View};

/// The unitary matrix `h(0) h(1) ...`, where `h(i) = 1 - tau[i] v vᴴ`. Each `v` has a one, and below that what a
/// column of `vectors` holds below the diagonal.
#[derive(Clone, Copy)]
pub struct Reflectors {
    pub(super) vectors: View,
    pub(super) taus: View,
    /// How many leading rows and columns of the matrix are those of the identity.
    pub(super) skipped: usize,
    /// Whether the matrix has its rows and columns in reverse order.
    pub(super) is_flipped: bool,
    /// Whether its conjugate transpose is meant.
    pub(super) is_adjoint: bool,
}

impl Reflectors {
    /// The `q` that `geqrf` leaves in `a`, with a reflector for each of `taus`.
    pub fn of_qr(a: View, taus: View) -> Self {
        Self {
            vectors: a.columns(0..taus.rows),
            taus,
            skipped: 0,
            is_flipped: false,
            is_adjoint: false,
        }
    }

    /// The `q` that `gerqf` leaves in the last rows of `a`.
    pub fn of_rq(a: View, taus: View) -> Self {
        Self { is_flipped: true, ..Self::of_qr(a.adjoint().flip(), taus.flip_rows()).adjoint() }
    }

    /// The `q` that `sytrd` leaves in a triangle of `a`.
    pub fn of_tridiagonal(a: &Operand, taus: View) -> Self {
        match a.stored() {
            Triangle::Lower => Self::below_diagonal(a.view, taus),
            Triangle::Upper => {
                Self { is_flipped: true, ..Self::below_diagonal(a.view.flip(), taus.flip_rows()) }
            }
        }
    }

    /// The `q` that `gebrd` leaves in `a` of a matrix that had `columns` columns. That of the adjoint is `p`.
    pub fn of_bidiagonal(a: View, taus: View, columns: usize, is_p: bool) -> Self {
        let a = if is_p { a.adjoint() } else { a };
        if a.rows >= columns + usize::from(is_p) {
            Self::of_qr(a, taus.rows(0..columns))
        } else {
            Self::below_diagonal(a, taus)
        }
    }

    fn below_diagonal(a: View, taus: View) -> Self {
        let skipped = a.rows.min(1);
        Self { skipped, ..Self::of_qr(a.from(skipped, 0), taus.rows(0..a.rows - skipped)) }
    }

    /// The conjugate transpose.
    pub fn adjoint(self) -> Self {
        Self { is_adjoint: !self.is_adjoint, ..self }
    }

    /// The conjugate transpose if `condition` holds.
    pub fn adjoint_if(self, condition: bool) -> Self {
        if condition { self.adjoint() } else { self }
    }

    /// Calls `action` on blocks of them in the order that they are applied in, with the first row of each.
    pub(super) fn each_block(&self, width: usize, action: impl Fn(usize, View, View)) {
        let each = |block: Range<usize>| {
            let vectors = self.vectors.columns(block.clone()).from(block.start, 0);
            action(block.start, vectors, self.taus.rows(block));
        };
        let blocks = pieces(0..self.taus.rows, width);
        if self.is_adjoint { blocks.for_each(each) } else { blocks.rev().for_each(each) }
    }

    /// Applies them one at a time. They go in blocks only so that a copy, if they need one, stays in the caches.
    pub(super) fn apply_singly(&self, c: &Padded) {
        let job = if self.is_adjoint { Job::ApplyAdjoint } else { Job::Apply };
        self.each_block(16, |top, vectors, taus| c.apply(job, top, vectors, taus));
    }
}
