//! A matrix and vectors.

use seamweld_math::raw::Operand;
use seamweld_math::{Number, Structure, Triangle};

use crate::call::{Call, Checked, Turn, size};
use crate::export::{Array, Choice, Int};

/// A vector and its step.
type Strided = (Array, Int);

impl Call {
    #[inline(always)]
    fn product(&self, alpha: Number, a: &Operand, x: Strided, beta: Number, y: Strided) -> Checked {
        let [rows, columns] = a.shape();
        let (x, y) =
            (self.stepped(x.0, columns, x.1, "incx")?, self.stepped(y.0, rows, y.1, "incy")?);
        // The standard leaves `y` alone when the matrix is empty, whatever `beta` is.
        if columns > 0 {
            self.cpu().multiply_vector(alpha, a, x, beta, y);
        }
        Ok(())
    }

    #[inline(always)]
    fn in_place(&self, a: &Operand, x: Strided) -> Checked {
        let x = self.stepped(x.0, a.shape()[0], x.1, "incx")?;
        match self.stem().ends_with("sv") {
            true => self.cpu().solve_vector(a, x),
            false => self.cpu().multiply_vector_in_place(a, x),
        }
        Ok(())
    }

    /// `a` is checked last, since its leading dimension comes last.
    #[inline(always)]
    fn update(
        &self,
        alpha: Number,
        order: usize,
        x: Strided,
        y: Option<Strided>,
        a: Checked<Operand>,
    ) -> Checked {
        let x = self.stepped(x.0, order, x.1, "incx")?;
        let y = y.map(|y| self.stepped(y.0, order, y.1, "incy")).transpose()?;
        self.cpu().add_outer_product(alpha, [x, y.unwrap_or(x)], &a?, y.is_some());
        Ok(())
    }

    #[inline(always)]
    fn mirrored(&self, uplo: Choice, n: Int) -> Checked<((Triangle, Structure), usize)> {
        Ok(((uplo.triangle()?, self.mirror()), size(n, "n")?))
    }
}

#[inline(always)]
fn triangular(
    [uplo, trans, diag]: [Choice; 3],
    n: Int,
) -> Checked<((Triangle, Structure), Turn, usize)> {
    let (triangle, turn) = (uplo.triangle()?, trans.turn("trans")?);
    Ok(((triangle, diag.diagonal()?), turn, size(n, "n")?))
}

routine! {
    [fortran layout] [s d c z] gemv(
        call, trans: Choice, m: Int, n: Int, alpha: Scalar, a: Array, lda: Int, x: Array, incx: Int,
        beta: Scalar, y: Array, incy: Int,
    ) {
        let turn = trans.turn("trans")?;
        let a = call.matrix(a, [size(m, "m")?, size(n, "n")?], lda, "lda")?;
        call.product(alpha, &turn.apply(a.into()), (x, incx), beta, (y, incy))
    }

    [fortran layout] [s d c z] gbmv(
        call, trans: Choice, m: Int, n: Int, kl: Int, ku: Int, alpha: Scalar, a: Array, lda: Int,
        x: Array, incx: Int, beta: Scalar, y: Array, incy: Int,
    ) {
        let (turn, shape) = (trans.turn("trans")?, [size(m, "m")?, size(n, "n")?]);
        let a = call.band(a, shape, [size(kl, "kl")?, size(ku, "ku")?], lda, Structure::General)?;
        call.product(alpha, &turn.apply(a), (x, incx), beta, (y, incy))
    }

    [fortran layout] [s d] symv | [c z] hemv(
        call, uplo: Choice, n: Int, alpha: Scalar, a: Array, lda: Int, x: Array, incx: Int,
        beta: Scalar, y: Array, incy: Int,
    ) {
        let (kind, n) = call.mirrored(uplo, n)?;
        call.product(alpha, &call.triangle(a, n, lda, kind)?, (x, incx), beta, (y, incy))
    }

    [fortran layout] [s d] sbmv | [c z] hbmv(
        call, uplo: Choice, n: Int, k: Int, alpha: Scalar, a: Array, lda: Int, x: Array, incx: Int,
        beta: Scalar, y: Array, incy: Int,
    ) {
        let (kind, n) = call.mirrored(uplo, n)?;
        call.product(alpha, &call.half_band(a, n, k, lda, kind)?, (x, incx), beta, (y, incy))
    }

    [fortran layout] [s d] spmv | [c z] hpmv(
        call, uplo: Choice, n: Int, alpha: Scalar, a: Array, x: Array, incx: Int, beta: Scalar, y: Array, incy: Int,
    ) {
        let (kind, n) = call.mirrored(uplo, n)?;
        call.product(alpha, &call.packed(a, n, kind), (x, incx), beta, (y, incy))
    }

    [fortran layout] [s d c z] trmv | [s d c z] trsv(
        call, uplo: Choice, trans: Choice, diag: Choice, n: Int, a: Array, lda: Int, x: Array, incx: Int,
    ) {
        let (kind, turn, n) = triangular([uplo, trans, diag], n)?;
        call.in_place(&turn.apply(call.triangle(a, n, lda, kind)?), (x, incx))
    }

    [fortran layout] [s d c z] tbmv | [s d c z] tbsv(
        call, uplo: Choice, trans: Choice, diag: Choice, n: Int, k: Int, a: Array, lda: Int, x: Array, incx: Int,
    ) {
        let (kind, turn, n) = triangular([uplo, trans, diag], n)?;
        call.in_place(&turn.apply(call.half_band(a, n, k, lda, kind)?), (x, incx))
    }

    [fortran layout] [s d c z] tpmv | [s d c z] tpsv(
        call, uplo: Choice, trans: Choice, diag: Choice, n: Int, a: Array, x: Array, incx: Int,
    ) {
        let (kind, turn, n) = triangular([uplo, trans, diag], n)?;
        call.in_place(&turn.apply(call.packed(a, n, kind)), (x, incx))
    }

    [fortran layout] [s d] ger | [c z] geru | [c z] gerc(
        call, m: Int, n: Int, alpha: Scalar, x: Array, incx: Int, y: Array, incy: Int, a: Array, lda: Int,
    ) {
        let (m, n) = (size(m, "m")?, size(n, "n")?);
        let (x, y) = (call.stepped(x, m, incx, "incx")?, call.stepped(y, n, incy, "incy")?);
        let a = call.matrix(a, [m, n], lda, "lda")?;
        call.cpu().add_outer_product(alpha, [x, y.conj_if(call.stem() == "gerc")], &a.into(), false);
        Ok(())
    }

    [fortran layout] [s d] syr | [c z] her(
        call, uplo: Choice, n: Int, alpha: Real, x: Array, incx: Int, a: Array, lda: Int,
    ) {
        let (kind, n) = call.mirrored(uplo, n)?;
        call.update(alpha.into(), n, (x, incx), None, call.triangle(a, n, lda, kind))
    }

    [fortran layout] [s d] spr | [c z] hpr(call, uplo: Choice, n: Int, alpha: Real, x: Array, incx: Int, a: Array) {
        let (kind, n) = call.mirrored(uplo, n)?;
        call.update(alpha.into(), n, (x, incx), None, Ok(call.packed(a, n, kind)))
    }

    [fortran layout] [s d] syr2 | [c z] her2(
        call, uplo: Choice, n: Int, alpha: Scalar, x: Array, incx: Int, y: Array, incy: Int, a: Array, lda: Int,
    ) {
        let (kind, n) = call.mirrored(uplo, n)?;
        call.update(alpha, n, (x, incx), Some((y, incy)), call.triangle(a, n, lda, kind))
    }

    [fortran layout] [s d] spr2 | [c z] hpr2(
        call, uplo: Choice, n: Int, alpha: Scalar, x: Array, incx: Int, y: Array, incy: Int, a: Array,
    ) {
        let (kind, n) = call.mirrored(uplo, n)?;
        call.update(alpha, n, (x, incx), Some((y, incy)), Ok(call.packed(a, n, kind)))
    }
}
