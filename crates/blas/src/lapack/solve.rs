//! Linear systems.

use seamweld_math::Structure;

use crate::call::size;

routine! {
    [fortran] [s d c z] getrf(call, m: Int, n: Int, a: Array, lda: Int, ipiv: Array, info: Array) {
        call.informing(info, || {
            let (m, n) = (size(m, "m")?, size(n, "n")?);
            let a = call.matrix(a, [m, n], lda, "lda")?;
            Ok(call.making_pivots(ipiv, m.min(n), |pivots| call.cpu().lu(a, pivots)))
        })
    }

    [fortran] [s d c z] getrs(
        call, trans: Choice, n: Int, nrhs: Int, a: Array, lda: Int, ipiv: Array, b: Array, ldb: Int, info: Array,
    ) {
        call.informing(info, || {
            let (turn, n, nrhs) = (trans.turn("trans")?, size(n, "n")?, size(nrhs, "nrhs")?);
            let (a, b) = (call.matrix(a, [n, n], lda, "lda")?, call.matrix(b, [n, nrhs], ldb, "ldb")?);
            if !b.is_empty() {
                call.cpu().solve_lu(a.conj_if(turn.conjugates), turn.transposes, &call.pivots(ipiv, n)?, b);
            }
            Ok(0)
        })
    }

    [fortran] [s d c z] getri(call, n: Int, a: Array, lda: Int, ipiv: Array, work: Array, lwork: Int, info: Array) {
        call.informing(info, || {
            let n = size(n, "n")?;
            let a = call.matrix(a, [n, n], lda, "lda")?;
            Ok(if call.is_query(work, lwork, n)? { 0 } else { call.cpu().invert_lu(a, &call.pivots(ipiv, n)?) })
        })
    }

    [fortran] [s d c z] gesv(
        call, n: Int, nrhs: Int, a: Array, lda: Int, ipiv: Array, b: Array, ldb: Int, info: Array,
    ) {
        call.informing(info, || {
            let (n, nrhs) = (size(n, "n")?, size(nrhs, "nrhs")?);
            let (a, b) = (call.matrix(a, [n, n], lda, "lda")?, call.matrix(b, [n, nrhs], ldb, "ldb")?);
            Ok(call.making_pivots(ipiv, n, |pivots| call.cpu().solve_general(a, pivots, b)))
        })
    }

    [fortran] [s d c z] potrf | [s d c z] potri(call, uplo: Choice, n: Int, a: Array, lda: Int, info: Array) {
        call.informing(info, || {
            let kind = (uplo.triangle()?, Structure::Hermitian);
            let a = call.triangle(a, size(n, "n")?, lda, kind)?;
            Ok(if call.stem() == "potrf" { call.cpu().cholesky(&a) } else { call.cpu().invert_cholesky(&a) })
        })
    }

    [fortran] [s d c z] potrs(
        call, uplo: Choice, n: Int, nrhs: Int, a: Array, lda: Int, b: Array, ldb: Int, info: Array,
    ) {
        call.informing(info, || {
            let (kind, n, nrhs) = ((uplo.triangle()?, Structure::Triangular), size(n, "n")?, size(nrhs, "nrhs")?);
            call.cpu().solve_cholesky(&call.triangle(a, n, lda, kind)?, call.matrix(b, [n, nrhs], ldb, "ldb")?);
            Ok(0)
        })
    }

    [fortran] [s d c z] sytrf | [c z] hetrf(
        call, uplo: Choice, n: Int, a: Array, lda: Int, ipiv: Array, work: Array, lwork: Int, info: Array,
    ) {
        call.informing(info, || {
            let (kind, n) = ((uplo.triangle()?, call.mirror()), size(n, "n")?);
            let a = call.triangle(a, n, lda, kind)?;
            let factor = |pivots: &mut [i32]| call.cpu().factor_indefinite(&a, pivots);
            // One element will do, but SciPy refuses an answer below `n`.
            Ok(if call.is_query(work, lwork, if lwork == -1 { n } else { 1 })? { 0 } else { call.making_pivots(ipiv, n, factor) })
        })
    }

    [fortran] [s d c z] trtrs(
        call, uplo: Choice, trans: Choice, diag: Choice, n: Int, nrhs: Int, a: Array, lda: Int, b: Array, ldb: Int,
        info: Array,
    ) {
        call.informing(info, || {
            let (triangle, turn, structure) = (uplo.triangle()?, trans.turn("trans")?, diag.diagonal()?);
            let (n, nrhs) = (size(n, "n")?, size(nrhs, "nrhs")?);
            let a = turn.apply(call.triangle(a, n, lda, (triangle, structure))?);
            Ok(call.cpu().solve_triangular(&a, call.matrix(b, [n, nrhs], ldb, "ldb")?))
        })
    }

    [fortran] [s d c z] gels(
        call, trans: Choice, m: Int, n: Int, nrhs: Int, a: Array, lda: Int, b: Array, ldb: Int,
        work: Array, lwork: Int, info: Array,
    ) {
        call.informing(info, || {
            let (is_adjoint, m, n) = (call.is_adjoint(trans)?, size(m, "m")?, size(n, "n")?);
            let (nrhs, rank) = (size(nrhs, "nrhs")?, m.min(n));
            let (a, b) = (call.matrix(a, [m, n], lda, "lda")?, call.matrix(b, [m.max(n), nrhs], ldb, "ldb")?);
            let is_query = call.is_query(work, lwork, rank + rank.max(nrhs))?;
            Ok(if is_query { 0 } else { call.cpu().least_squares(a, is_adjoint, b) })
        })
    }
}
