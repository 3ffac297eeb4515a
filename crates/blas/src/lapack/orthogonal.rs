//! QR, RQ, and the matrices that reflectors stand for.

use seamweld_math::Structure;
use seamweld_math::raw::{Reflectors, View};

use crate::call::{Call, Checked, require, size};
use crate::export::{Array, Choice, Int};

/// The matrix that reflectors are applied to, and from which side.
struct Application {
    is_right: bool,
    is_adjoint: bool,
    shape: [usize; 2],
}

impl Application {
    /// The order of the reflectors' matrix.
    fn order(&self) -> usize {
        self.shape[usize::from(self.is_right)]
    }

    fn apply(
        &self,
        call: &Call,
        q: Reflectors,
        (c, ldc): (Array, Int),
        (work, lwork): (Array, Int),
    ) -> Checked<usize> {
        let c = call.matrix(c, self.shape, ldc, "ldc")?;
        let c: View = if self.is_right { c.adjoint() } else { c };
        if !call.is_query(work, lwork, c.shape()[1])? {
            call.cpu().reflect(&q.adjoint_if(self.is_adjoint != self.is_right), c);
        }
        Ok(0)
    }
}

impl Call {
    /// Real routines take `T` for the adjoint, and complex ones `C`.
    pub(super) fn is_adjoint(&self, trans: Choice) -> Checked<bool> {
        Ok(trans.letter(if self.symbol.element.is_complex() { "NC" } else { "NT" }, "trans")?
            != 'N')
    }

    fn application(&self, is_right: bool, trans: Choice, m: Int, n: Int) -> Checked<Application> {
        Ok(Application {
            is_right,
            is_adjoint: self.is_adjoint(trans)?,
            shape: [size(m, "m")?, size(n, "n")?],
        })
    }

    fn generate(
        &self,
        q: &Reflectors,
        a: View,
        (work, lwork): (Array, Int),
        least: usize,
    ) -> Checked<usize> {
        if !self.is_query(work, lwork, least)? && !a.is_empty() {
            self.cpu().generate(q, a);
        }
        Ok(0)
    }
}

routine! {
    [fortran] [s d c z] geqrf | [s d c z] gerqf(
        call, m: Int, n: Int, a: Array, lda: Int, tau: Array, work: Array, lwork: Int, info: Array,
    ) {
        call.informing(info, || {
            let (m, n, is_qr) = (size(m, "m")?, size(n, "n")?, call.stem() == "geqrf");
            let (a, taus) = (call.matrix(a, [m, n], lda, "lda")?, call.elements(tau, m.min(n)));
            match call.is_query(work, lwork, if a.is_empty() { 1 } else if is_qr { n } else { m })? {
                true => {}
                false if is_qr => call.cpu().qr(a, taus),
                false => call.cpu().rq(a, taus),
            }
            Ok(0)
        })
    }

    [fortran] [s d] orgqr | [c z] ungqr(
        call, m: Int, n: Int, k: Int, a: Array, lda: Int, tau: Array, work: Array, lwork: Int, info: Array,
    ) {
        call.informing(info, || {
            let shape = [size(m, "m")?, size(n, "n")?];
            require(n <= m, "n").and(require((0..=n).contains(&k), "k"))?;
            let a = call.matrix(a, shape, lda, "lda")?;
            call.generate(&Reflectors::of_qr(a, call.elements(tau, k as usize)), a, (work, lwork), shape[1])
        })
    }

    [fortran] [s d] ormqr | [c z] unmqr | [s d] ormrq | [c z] unmrq(
        call, side: Choice, trans: Choice, m: Int, n: Int, k: Int, a: Array, lda: Int, tau: Array,
        c: Array, ldc: Int, work: Array, lwork: Int, info: Array,
    ) {
        call.informing(info, || {
            let (application, k) = (call.application(side.is_right()?, trans, m, n)?, size(k, "k")?);
            let (order, taus) = (application.order(), call.elements(tau, k));
            require(k <= order, "k")?;
            let q = match call.stem().ends_with("qr") {
                true => Reflectors::of_qr(call.matrix(a, [order, k], lda, "lda")?, taus),
                false => Reflectors::of_rq(call.matrix(a, [k, order], lda, "lda")?, taus),
            };
            application.apply(call, q, (c, ldc), (work, lwork))
        })
    }

    [fortran] [s d] orgtr | [c z] ungtr(
        call, uplo: Choice, n: Int, a: Array, lda: Int, tau: Array, work: Array, lwork: Int, info: Array,
    ) {
        call.informing(info, || {
            let (kind, n) = ((uplo.triangle()?, Structure::Hermitian), size(n, "n")?);
            let count = n.saturating_sub(1);
            let q = Reflectors::of_tridiagonal(&call.triangle(a, n, lda, kind)?, call.elements(tau, count));
            call.generate(&q, call.matrix(a, [n, n], lda, "lda")?, (work, lwork), count)
        })
    }

    [fortran] [s d] ormtr | [c z] unmtr(
        call, side: Choice, uplo: Choice, trans: Choice, m: Int, n: Int, a: Array, lda: Int, tau: Array,
        c: Array, ldc: Int, work: Array, lwork: Int, info: Array,
    ) {
        call.informing(info, || {
            let (is_right, kind) = (side.is_right()?, (uplo.triangle()?, Structure::Hermitian));
            let application = call.application(is_right, trans, m, n)?;
            let (a, count) = (call.triangle(a, application.order(), lda, kind)?, application.order().saturating_sub(1));
            application.apply(call, Reflectors::of_tridiagonal(&a, call.elements(tau, count)), (c, ldc), (work, lwork))
        })
    }

    [fortran] [s d] orgbr | [c z] ungbr(
        call, vect: Choice, m: Int, n: Int, k: Int, a: Array, lda: Int, tau: Array, work: Array, lwork: Int,
        info: Array,
    ) {
        call.informing(info, || {
            let (is_p, shape) = (vect.letter("QP", "vect")? == 'P', [size(m, "m")?, size(n, "n")?]);
            let (long, short) = if is_p { (n, m) } else { (m, n) };
            require((long.min(k)..=long).contains(&short), "n")?;
            let (k, a) = (size(k, "k")?, call.matrix(a, shape, lda, "lda")?);
            let q = Reflectors::of_bidiagonal(a, call.elements(tau, k.min(long as usize)), k, is_p);
            call.generate(&q.adjoint_if(is_p), a, (work, lwork), short as usize)
        })
    }
}
