//! Eigenvalues, singular values, and the reductions that lead to them.

use seamweld_math::raw::View;
use seamweld_math::{Pencil, Structure};

use crate::call::{Call, Checked, require, size};
use crate::export::{Array, Choice, Int};

/// An array and its length or leading dimension.
type Sized = (Array, Int);

impl Call {
    /// `syevd` and `heevd`, or with `b`, `sygvd` and `hegvd`. Only the complex ones have a real workspace.
    fn eigen(
        &self,
        ([jobz, uplo], n): ([Choice; 2], Int),
        (a, b, w): (Sized, Option<(Pencil, Sized)>, Array),
        (work, rwork, iwork): (Sized, Option<Sized>, Sized),
    ) -> Checked<usize> {
        let (wants_vectors, kind) =
            (jobz.letter("NV", "jobz")? == 'V', (uplo.triangle()?, Structure::Hermitian));
        let n = size(n, "n")?;
        let a = self.triangle(a.0, n, a.1, kind)?;
        let b = b
            .map(|(pencil, b)| Ok((pencil, self.triangle(b.0, n, b.1, kind).or(Err("ldb"))?)))
            .transpose()?;
        let least = match (n, wants_vectors, rwork) {
            (..=1, ..) => [1, 1, 1],
            (_, false, None) => [2 * n + 1, 0, 1],
            (_, true, None) => [1 + 6 * n + 2 * n * n, 0, 3 + 5 * n],
            (_, false, Some(_)) => [n + 1, n, 1],
            (_, true, Some(_)) => [2 * n + n * n, 1 + 5 * n + 2 * n * n, 3 + 5 * n],
        };
        let is_query = [Some(work), rwork, Some(iwork)].iter().flatten().any(|space| space.1 == -1);
        self.is_query(work.0, if is_query { -1 } else { work.1 }, least[0])?;
        if let Some(rwork) = rwork {
            require(is_query || rwork.1 >= least[1] as Int, "lrwork")?;
            self.report_size(self.real_elements(rwork.0, 1), least[1]);
        }
        require(is_query || iwork.1 >= least[2] as Int, "liwork")?;
        self.set_integer(iwork.0, 0, least[2] as Int);
        let values = self.real_elements(w, n);
        Ok(match b {
            _ if is_query => 0,
            Some((pencil, b)) => {
                self.cpu().eigen_of_pencil(pencil, [&a, &b], values, wants_vectors)
            }
            None => self.cpu().eigen(&a, values, wants_vectors),
        })
    }

    fn svd(
        &self,
        [jobu, jobvt]: [Choice; 2],
        [m, n]: [Int; 2],
        s: Array,
        [a, u, vt, work]: [Sized; 4],
    ) -> Checked<usize> {
        let jobs = [jobu.letter("ASON", "jobu")?, jobvt.letter("ASON", "jobvt")?];
        require(jobs != ['O'; 2], "jobvt")?;
        let (m, n) = (size(m, "m")?, size(n, "n")?);
        let (a, rank) = (self.matrix(a.0, [m, n], a.1, "lda")?, m.min(n));
        // The shape is that of `u`, so `vt` is transposed.
        let vectors = |job, (array, leading): Sized, is_vt: bool, name| -> Checked<View> {
            let (own, length) = (a.t_if(is_vt), if is_vt { n } else { m });
            require(leading >= 1, name)?;
            let count = if job == 'A' { length } else { rank };
            match job {
                'N' | 'O' => Ok(own.columns(0..if job == 'O' { rank } else { 0 }).t_if(is_vt)),
                _ => self.matrix(
                    array,
                    if is_vt { [count, length] } else { [length, count] },
                    leading,
                    name,
                ),
            }
        };
        let (u, vt) = (vectors(jobs[0], u, false, "ldu")?, vectors(jobs[1], vt, true, "ldvt")?);
        let least = if self.symbol.element.is_complex() { 3 * rank } else { 4 * rank };
        // What a query returns must also do for the routines that a caller might use in this one's place.
        let usual = if work.1 == -1 { (3 * rank + m.max(n)).max(5 * rank) } else { least };
        let is_done = self.is_query(work.0, work.1, usual)? || a.is_empty();
        Ok(if is_done { 0 } else { self.cpu().svd(a, self.real_elements(s, rank), u, vt) })
    }
}

fn pencil(itype: Int) -> Checked<Pencil> {
    let all = [Pencil::AxLambdaBx, Pencil::AbxLambdaX, Pencil::BaxLambdaX];
    all.into_iter().find(|&pencil| pencil as Int == itype).ok_or("itype")
}

routine! {
    [fortran] [s d] syevd(
        call, jobz: Choice, uplo: Choice, n: Int, a: Array, lda: Int, w: Array, work: Array, lwork: Int,
        iwork: Array, liwork: Int, info: Array,
    ) {
        call.informing(info, || call.eigen(([jobz, uplo], n), ((a, lda), None, w), ((work, lwork), None, (iwork, liwork))))
    }

    [fortran] [c z] heevd(
        call, jobz: Choice, uplo: Choice, n: Int, a: Array, lda: Int, w: Array, work: Array, lwork: Int,
        rwork: Array, lrwork: Int, iwork: Array, liwork: Int, info: Array,
    ) {
        let spaces = ((work, lwork), Some((rwork, lrwork)), (iwork, liwork));
        call.informing(info, || call.eigen(([jobz, uplo], n), ((a, lda), None, w), spaces))
    }

    [fortran] [s d] sygvd(
        call, itype: Int, jobz: Choice, uplo: Choice, n: Int, a: Array, lda: Int, b: Array, ldb: Int, w: Array,
        work: Array, lwork: Int, iwork: Array, liwork: Int, info: Array,
    ) {
        let spaces = ((work, lwork), None, (iwork, liwork));
        call.informing(info, || call.eigen(([jobz, uplo], n), ((a, lda), Some((pencil(itype)?, (b, ldb))), w), spaces))
    }

    [fortran] [c z] hegvd(
        call, itype: Int, jobz: Choice, uplo: Choice, n: Int, a: Array, lda: Int, b: Array, ldb: Int, w: Array,
        work: Array, lwork: Int, rwork: Array, lrwork: Int, iwork: Array, liwork: Int, info: Array,
    ) {
        let spaces = ((work, lwork), Some((rwork, lrwork)), (iwork, liwork));
        call.informing(info, || call.eigen(([jobz, uplo], n), ((a, lda), Some((pencil(itype)?, (b, ldb))), w), spaces))
    }

    [fortran] [s d] gesvd(
        call, jobu: Choice, jobvt: Choice, m: Int, n: Int, a: Array, lda: Int, s: Array, u: Array, ldu: Int,
        vt: Array, ldvt: Int, work: Array, lwork: Int, info: Array,
    ) {
        call.informing(info, || call.svd([jobu, jobvt], [m, n], s, [(a, lda), (u, ldu), (vt, ldvt), (work, lwork)]))
    }

    [fortran] [c z] gesvd(
        call, jobu: Choice, jobvt: Choice, m: Int, n: Int, a: Array, lda: Int, s: Array, u: Array, ldu: Int,
        vt: Array, ldvt: Int, work: Array, lwork: Int, _rwork: Array, info: Array,
    ) {
        call.informing(info, || call.svd([jobu, jobvt], [m, n], s, [(a, lda), (u, ldu), (vt, ldvt), (work, lwork)]))
    }

    [fortran] [s d] sytrd | [c z] hetrd(
        call, uplo: Choice, n: Int, a: Array, lda: Int, d: Array, e: Array, tau: Array, work: Array, lwork: Int,
        info: Array,
    ) {
        call.informing(info, || {
            let (kind, n) = ((uplo.triangle()?, Structure::Hermitian), size(n, "n")?);
            let (a, count) = (call.triangle(a, n, lda, kind)?, n.saturating_sub(1));
            if !call.is_query(work, lwork, 1)? {
                let (d, e) = (call.real_elements(d, n), call.real_elements(e, count));
                call.cpu().tridiagonalise(&a, d, e, call.elements(tau, count));
            }
            Ok(0)
        })
    }

    [fortran] [s d c z] gebrd(
        call, m: Int, n: Int, a: Array, lda: Int, d: Array, e: Array, tauq: Array, taup: Array,
        work: Array, lwork: Int, info: Array,
    ) {
        call.informing(info, || {
            let (m, n) = (size(m, "m")?, size(n, "n")?);
            let (a, rank) = (call.matrix(a, [m, n], lda, "lda")?, m.min(n));
            if !call.is_query(work, lwork, if rank == 0 { 1 } else { m.max(n) })? {
                let diagonals = [call.real_elements(d, rank), call.real_elements(e, rank.saturating_sub(1))];
                call.cpu().bidiagonalise(a, diagonals, [tauq, taup].map(|taus| call.elements(taus, rank)));
            }
            Ok(0)
        })
    }
}
