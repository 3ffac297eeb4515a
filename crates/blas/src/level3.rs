//! Matrices.

use seamweld_math::raw::{Band, Engine, Operand};
use seamweld_math::{Number, Structure};

use crate::call::{Call, Checked, require, size};
use crate::export::{Array, Choice, Int};

/// A matrix and its leading dimension.
type Stored = (Array, Int);

impl Call {
    /// `syrk`, `herk`, `syr2k` and `her2k`.
    fn rank_update(
        &self,
        [uplo, trans]: [Choice; 2],
        [n, k]: [Int; 2],
        [alpha, beta]: [Number; 2],
        (a, b, c): (Stored, Option<Stored>, Stored),
    ) -> Checked {
        let (triangle, turn) = (uplo.triangle()?, trans.turn("trans")?);
        let matches = turn.conjugates == (self.mirror() == Structure::Hermitian);
        require(!turn.transposes || !self.symbol.element.is_complex() || matches, "trans")?;
        let shape = [size(n, "n")?, size(k, "k")?];
        let a = self.turned(a.0, shape, turn, a.1, "lda")?;
        let b = b.map(|b| self.turned(b.0, shape, turn, b.1, "ldb")).transpose()?;
        let c = Operand::triangle(
            self.matrix(c.0, [shape[0]; 2], c.1, "ldc")?,
            triangle,
            self.mirror(),
        );
        self.cpu().update(alpha, a, b, beta, &c);
        Ok(())
    }
}

routine! {
    #[inline(always)]
    [fortran layout] [s d c z] gemm(
        call, transa: Choice, transb: Choice, m: Int, n: Int, k: Int, alpha: Scalar, a: Array, lda: Int,
        b: Array, ldb: Int, beta: Scalar, c: Array, ldc: Int,
    ) {
        let turns = (transa.turn("transa")?, transb.turn("transb")?);
        let (m, n, k) = (size(m, "m")?, size(n, "n")?, size(k, "k")?);
        let (a, b) = (call.turned(a, [m, k], turns.0, lda, "lda")?, call.turned(b, [k, n], turns.1, ldb, "ldb")?);
        call.cpu().multiply(alpha, a, b, beta, call.matrix(c, [m, n], ldc, "ldc")?);
        Ok(())
    }

    [fortran layout] [s d c z] gemmt | [s d c z] gemmtr(
        call, uplo: Choice, transa: Choice, transb: Choice, n: Int, k: Int, alpha: Scalar, a: Array, lda: Int,
        b: Array, ldb: Int, beta: Scalar, c: Array, ldc: Int,
    ) {
        let (band, turns) = (uplo.triangle()?.band(), (transa.turn("transa")?, transb.turn("transb")?));
        let (n, k) = (size(n, "n")?, size(k, "k")?);
        let (a, b) = (call.turned(a, [n, k], turns.0, lda, "lda")?, call.turned(b, [k, n], turns.1, ldb, "ldb")?);
        call.cpu().multiply_in(band, alpha, &a.into(), &b.into(), beta, call.matrix(c, [n, n], ldc, "ldc")?);
        Ok(())
    }

    [fortran layout] [s d c z] symm | [c z] hemm(
        call, side: Choice, uplo: Choice, m: Int, n: Int, alpha: Scalar, a: Array, lda: Int, b: Array, ldb: Int,
        beta: Scalar, c: Array, ldc: Int,
    ) {
        let (is_right, triangle, shape) = (side.is_right()?, uplo.triangle()?, [size(m, "m")?, size(n, "n")?]);
        let a = call.triangle(a, shape[usize::from(is_right)], lda, (triangle, call.mirror()))?;
        let (b, c) = (call.matrix(b, shape, ldb, "ldb")?.into(), call.matrix(c, shape, ldc, "ldc")?);
        let [left, right] = if is_right { [&b, &a] } else { [&a, &b] };
        call.cpu().multiply_in(Band::ALL, alpha, left, right, beta, c);
        Ok(())
    }

    [fortran layout] [s d c z] trmm | [s d c z] trsm(
        call, side: Choice, uplo: Choice, transa: Choice, diag: Choice, m: Int, n: Int, alpha: Scalar,
        a: Array, lda: Int, b: Array, ldb: Int,
    ) {
        let (is_right, triangle, turn) = (side.is_right()?, uplo.triangle()?, transa.turn("transa")?);
        let (structure, shape) = (diag.diagonal()?, [size(m, "m")?, size(n, "n")?]);
        let a = turn.apply(call.triangle(a, shape[usize::from(is_right)], lda, (triangle, structure))?);
        let (a, b) = (a.t_if(is_right), call.matrix(b, shape, ldb, "ldb")?.t_if(is_right));
        match call.stem() {
            "trsm" => call.cpu().solve(alpha, &a, b),
            _ => call.cpu().multiply_in_place(alpha, &a, b),
        }
        Ok(())
    }

    [fortran layout] [s d c z] syrk(
        call, uplo: Choice, trans: Choice, n: Int, k: Int, alpha: Scalar, a: Array, lda: Int,
        beta: Scalar, c: Array, ldc: Int,
    ) {
        call.rank_update([uplo, trans], [n, k], [alpha, beta], ((a, lda), None, (c, ldc)))
    }

    [fortran layout] [c z] herk(
        call, uplo: Choice, trans: Choice, n: Int, k: Int, alpha: Real, a: Array, lda: Int,
        beta: Real, c: Array, ldc: Int,
    ) {
        call.rank_update([uplo, trans], [n, k], [alpha.into(), beta.into()], ((a, lda), None, (c, ldc)))
    }

    [fortran layout] [s d c z] syr2k(
        call, uplo: Choice, trans: Choice, n: Int, k: Int, alpha: Scalar, a: Array, lda: Int, b: Array, ldb: Int,
        beta: Scalar, c: Array, ldc: Int,
    ) {
        call.rank_update([uplo, trans], [n, k], [alpha, beta], ((a, lda), Some((b, ldb)), (c, ldc)))
    }

    [fortran layout] [c z] her2k(
        call, uplo: Choice, trans: Choice, n: Int, k: Int, alpha: Scalar, a: Array, lda: Int, b: Array, ldb: Int,
        beta: Real, c: Array, ldc: Int,
    ) {
        call.rank_update([uplo, trans], [n, k], [alpha, beta.into()], ((a, lda), Some((b, ldb)), (c, ldc)))
    }
}
