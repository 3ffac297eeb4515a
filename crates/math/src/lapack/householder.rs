//! Householder reflectors: QR and its relatives, and least squares.

use super::{first_zero, run_panel, unit_lower, upper};
use crate::cpu::{Cpu, middle, pieces};
use crate::element::{ONE, ZERO};
use crate::engine::Engine;
use crate::kernels::panel::Task;
use crate::operand::Band;
use crate::{Number, Operand, Structure, Triangle, View};

/// How many reflectors are applied at once.
const BLOCK: usize = 64;

/// The unitary matrix `h(0) h(1) ...`, where `h(i) = 1 - tau[i] v vᴴ`. Each `v` has a one, and below that what a
/// column of `vectors` holds below the diagonal.
#[derive(Clone, Copy)]
pub struct Reflectors {
    vectors: View,
    taus: View,
    /// How many leading rows and columns of the matrix are those of the identity.
    skipped: usize,
    /// Whether the matrix has its rows and columns in reverse order.
    is_flipped: bool,
    /// Whether its conjugate transpose is meant.
    is_adjoint: bool,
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
}

impl Cpu {
    /// `geqrf`: `a = q r`.
    pub fn qr(self, a: View, taus: View) {
        assert!(
            taus.rows == a.rows.min(a.columns) && taus.element == a.element,
            "there is a tau for each step"
        );
        self.updating(a, |a| self.updating(taus, |taus| self.triangularise(a, taus)));
    }

    /// `gerqf`: `a = r q`.
    pub fn rq(self, a: View, taus: View) {
        self.qr(a.adjoint().flip(), taus.flip_rows());
    }

    fn triangularise(self, mut a: View, mut taus: View) {
        while taus.rows > 1 && a.columns > 16 && a.rows * a.columns * a.element.bytes() > 32 << 10 {
            let width = middle(taus.rows).min(BLOCK);
            self.triangularise(a.columns(0..width), taus.rows(0..width));
            self.reflect_block(
                &self.explicit(a.columns(0..width)),
                taus.rows(0..width),
                true,
                a.from(0, width),
            );
            (a, taus) = (a.from(width, width), taus.from(width, 0));
        }
        let mut first = 0;
        // SAFETY: there is a tau for each step, and they are contiguous.
        while let Some(index) = unsafe { run_panel(Task::Qr, a, taus.start, first) } {
            let (rest, tau) = (a.from(index, index), taus.rows(index..index + 1));
            tau.set(0, 0, self.reflector(rest.column(0)));
            if tau.get(0, 0) != ZERO {
                self.reflect_block(&self.explicit(rest.column(0)), tau, true, rest.from(0, 1));
            }
            first = index + 1;
        }
    }

    /// `larfg`: makes `x` a real number followed by the `v` of the reflector whose adjoint takes `x` there, and
    /// returns its tau.
    pub(super) fn reflector(self, x: View) -> Number {
        let (alpha, rest) = (x.get(0, 0), x.from(1, 0));
        let norm = self.norm(rest);
        if norm == 0.0 && alpha.im == 0.0 {
            return ZERO;
        }
        let (beta, small) =
            (-alpha.norm().hypot(norm).copysign(alpha.re), x.element.tiny() / x.element.epsilon());
        if beta.abs() < small {
            self.scale(small.recip().into(), x);
            let tau = self.reflector(x);
            x.set(0, 0, x.get(0, 0) * small);
            return tau;
        }
        self.scale((alpha - beta).finv(), rest);
        x.set(0, 0, beta);
        (beta - alpha) / beta
    }

    /// Reflectors' vectors with their ones and zeros.
    fn explicit(self, vectors: View) -> crate::cpu::Temporary {
        let (copy, width) = (self.temporary(vectors.element, vectors.shape()), vectors.columns);
        self.expand(&unit_lower(vectors.rows(0..width)), [0, 0], copy.rows(0..width));
        self.copy(vectors.from(width, 0), copy.from(width, 0));
        copy
    }

    /// `c = q c` or `qᴴ c`. With `d` the diagonal of taus, and `s` the strict upper triangle of `vᴴ v`,
    /// `q = 1 - v (1 + d s)⁻¹ d vᴴ`; so a triangular solve takes the place of LAPACK's factor `t`.
    fn reflect_block(self, v: &View, taus: View, is_adjoint: bool, c: View) {
        let (v, width) = (*v, v.columns);
        let scaled = self.copied(v.adjoint());
        self.multiply_each(taus.conj_if(is_adjoint).spread(scaled.shape()), *scaled);
        let (coupling, weights) =
            (self.temporary(c.element, [width; 2]), self.temporary(c.element, [width, c.columns]));
        self.multiply(ONE, *scaled, v, ZERO, *coupling);
        self.multiply(ONE, *scaled, c, ZERO, *weights);
        let triangle = Triangle::Upper.flip_if(is_adjoint);
        self.solve(
            ONE,
            &Operand::triangle(*coupling, triangle, Structure::UnitTriangular),
            *weights,
        );
        self.multiply(-ONE, v, *weights, ONE, c);
    }

    /// `ormqr` and its relatives: `c = q c`. For `c q`, pass the adjoints of both.
    pub fn reflect(self, q: &Reflectors, c: View) {
        let c = if q.is_flipped { c.flip_rows() } else { c }.from(q.skipped, 0);
        assert!(c.rows == q.vectors.rows && q.taus.rows <= c.rows, "shapes differ");
        let apply = |c: View| {
            let block = |block: std::ops::Range<usize>| {
                let v = self.explicit(q.vectors.block(block.start..c.rows, block.clone()));
                self.reflect_block(
                    &v,
                    q.taus.rows(block.clone()),
                    q.is_adjoint,
                    c.from(block.start, 0),
                );
            };
            let blocks = pieces(0..q.taus.rows, BLOCK.min(c.columns.next_multiple_of(16)));
            if q.is_adjoint { blocks.for_each(block) } else { blocks.rev().for_each(block) }
        };
        match () {
            () if c.is_empty() => {}
            () if q.is_flipped => self.updating(c, apply),
            () => apply(c),
        }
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
        let is_in_place = q.skipped == 0 && target.has_dense_columns() && !target.is_conjugated;
        let copy = (!is_in_place).then(|| self.temporary(target.element, target.shape()));
        let whole = copy.as_deref().copied().unwrap_or(target);
        let (inner, count) = (whole.from(q.skipped, q.skipped), q.taus.rows);
        self.clear(inner.block(0..count, count..inner.columns));
        self.set_identity(inner.from(count, count));
        for block in pieces(0..count, BLOCK).rev() {
            let v = self.explicit(q.vectors.block(block.start..inner.rows, block.clone()));
            self.clear(inner.block(0..block.start, block.clone()));
            self.set_identity(inner.block(block.start..inner.rows, block.clone()));
            self.reflect_block(
                &v,
                q.taus.rows(block.clone()),
                false,
                inner.from(block.start, block.start),
            );
        }
        if !is_in_place {
            self.set_identity(whole.rows(0..q.skipped));
            self.set_identity(whole.columns(0..q.skipped));
            self.copy(whole, target);
        }
    }

    /// `gels`: the least-squares or the least-norm solution of `a x = b`, or of `aᴴ x = b`, for `a` of full rank.
    /// `b` has as many rows as the longer side of `a`, and its first rows hold the data and then `x`.
    pub fn least_squares(self, a: View, is_adjoint: bool, b: View) -> usize {
        let is_wide = a.rows < a.columns;
        let tall = if is_wide { a.adjoint() } else { a };
        assert!(b.rows == tall.rows, "shapes differ");
        let (rank, is_overdetermined) = (tall.columns, is_wide == is_adjoint);
        let is_zero = |column| self.magnitudes(tall.column(column)) == 0.0;
        if b.columns == 0 || (0..rank).all(is_zero) {
            self.clear(b);
            return 0;
        }
        let (data, solution) =
            if is_overdetermined { (b, b.rows(0..rank)) } else { (b.rows(0..rank), b) };
        let [a_factor, b_factor] = [a, data].map(|matrix| self.moderate(matrix).unwrap_or(1.0));
        let taus = self.temporary(a.element, [rank, 1]);
        self.qr(tall, *taus);
        let (q, r, info) =
            (Reflectors::of_qr(tall, *taus), upper(tall.rows(0..rank)), first_zero(tall));
        if info == 0 && is_overdetermined {
            self.reflect(&q.adjoint(), b);
            self.solve(ONE, &r, solution);
            self.scale(b_factor.recip().into(), b.from(rank, 0));
        } else if info == 0 {
            self.solve(ONE, &r.adjoint(), data);
            self.clear(b.from(rank, 0));
            self.reflect(&q, b);
        }
        let root = a_factor.sqrt() / b_factor.sqrt();
        (0..2).for_each(|_| self.scale(root.into(), solution));
        self.scale_in(Band::UPPER, a_factor.recip().into(), tall);
        info
    }
}
