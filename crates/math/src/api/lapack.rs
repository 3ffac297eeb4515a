//! LAPACK, in either layout and with no workspace. Factors, pivots and reflectors have LAPACK's formats, so pivots
//! count from 1. A routine that can fail reports the first matrix of a batch that did, after doing them all.

use super::{Input, MatrixMut, Output, call};
use crate::call::{Argument, Call};
use crate::{Backend, Field, Pencil, Queue, Result, Routine, Side, Transpose};

impl<B: Backend> Queue<B> {
    /// `a = p l u`, with partial pivoting.
    pub fn getrf<'a, T: Field>(
        &self,
        a: impl Output<'a, T>,
        pivots: impl Output<'a, i32>,
    ) -> Result<()> {
        self.perform(call!(Getrf, a, pivots))
    }

    /// As [`Self::getrf`], with LAPACK's `info` for each matrix in the place of an error.
    pub fn getrf_batch<'a, T: Field>(
        &self,
        a: impl Output<'a, T>,
        pivots: impl Output<'a, i32>,
        infos: impl Output<'a, i32>,
    ) -> Result<()> {
        self.perform(Call { infos: Some(infos.into().argument), ..call!(Getrf, a, pivots) })
    }

    /// Solves for `b` with the factors that [`Self::getrf`] gave.
    pub fn getrs<'a, T: Field>(
        &self,
        transpose: Transpose,
        a: impl Input<'a, T>,
        pivots: impl Input<'a, i32>,
        b: impl Output<'a, T>,
    ) -> Result<()> {
        self.perform(Call { transpose, ..call!(Getrs, a, pivots, b) })
    }

    /// Replaces the factors that [`Self::getrf`] gave with the inverse.
    pub fn getri<'a, T: Field>(
        &self,
        a: impl Output<'a, T>,
        pivots: impl Input<'a, i32>,
    ) -> Result<()> {
        self.perform(call!(Getri, a, pivots))
    }

    /// As [`Self::getri`], with LAPACK's `info` for each matrix in the place of an error.
    pub fn getri_batch<'a, T: Field>(
        &self,
        a: impl Output<'a, T>,
        pivots: impl Input<'a, i32>,
        infos: impl Output<'a, i32>,
    ) -> Result<()> {
        self.perform(Call { infos: Some(infos.into().argument), ..call!(Getri, a, pivots) })
    }

    /// Factors `a` as [`Self::getrf`] does, and solves for `b`.
    pub fn gesv<'a, T: Field>(
        &self,
        a: impl Output<'a, T>,
        pivots: impl Output<'a, i32>,
        b: impl Output<'a, T>,
    ) -> Result<()> {
        self.perform(call!(Gesv, a, pivots, b))
    }

    /// `a = l lᴴ` or `uᴴ u`, in the triangle that a Hermitian `a` stores.
    pub fn potrf<'a, T: Field>(&self, a: impl Output<'a, T>) -> Result<()> {
        self.perform(call!(Potrf, a))
    }

    /// As [`Self::potrf`], with LAPACK's `info` for each matrix in the place of an error.
    pub fn potrf_batch<'a, T: Field>(
        &self,
        a: impl Output<'a, T>,
        infos: impl Output<'a, i32>,
    ) -> Result<()> {
        self.perform(Call { infos: Some(infos.into().argument), ..call!(Potrf, a) })
    }

    /// Solves for `b` with the `a` that [`Self::potrf`] factored.
    pub fn potrs<'a, T: Field>(&self, a: impl Input<'a, T>, b: impl Output<'a, T>) -> Result<()> {
        self.perform(call!(Potrs, a, b))
    }

    /// Replaces the factor that [`Self::potrf`] gave with that triangle of the inverse.
    pub fn potri<'a, T: Field>(&self, a: impl Output<'a, T>) -> Result<()> {
        self.perform(call!(Potri, a))
    }

    /// Bunch and Kaufman's factorisation of a symmetric or Hermitian `a`.
    #[doc(alias = "hetrf")]
    pub fn sytrf<'a, T: Field>(
        &self,
        a: impl Output<'a, T>,
        pivots: impl Output<'a, i32>,
    ) -> Result<()> {
        self.perform(call!(Sytrf, a, pivots))
    }

    /// Solves for `b` with a triangular `a`, unless that is singular.
    pub fn trtrs<'a, T: Field>(&self, a: impl Input<'a, T>, b: impl Output<'a, T>) -> Result<()> {
        self.perform(call!(Trtrs, a, b))
    }

    /// The least-squares or least-norm solution for an `a` of full rank, which is overwritten. `b` has as many rows
    /// as the longer side of `a`; its first rows hold the data, and then the solution.
    pub fn gels<'a, T: Field>(
        &self,
        transpose: Transpose,
        a: impl Output<'a, T>,
        b: impl Output<'a, T>,
    ) -> Result<()> {
        self.perform(Call { transpose, ..call!(Gels, a, b) })
    }

    /// `a = q r`, with `q` as reflectors.
    pub fn geqrf<'a, T: Field>(
        &self,
        a: impl Output<'a, T>,
        taus: impl Output<'a, T>,
    ) -> Result<()> {
        self.perform(call!(Geqrf, a, taus))
    }

    /// `a = r q`, with `q` as reflectors.
    pub fn gerqf<'a, T: Field>(
        &self,
        a: impl Output<'a, T>,
        taus: impl Output<'a, T>,
    ) -> Result<()> {
        self.perform(call!(Gerqf, a, taus))
    }

    /// Replaces the reflectors that [`Self::geqrf`] gave with the leading columns of `q`.
    #[doc(alias = "ungqr")]
    pub fn orgqr<'a, T: Field>(
        &self,
        a: impl Output<'a, T>,
        taus: impl Input<'a, T>,
    ) -> Result<()> {
        self.perform(call!(Orgqr, a, taus))
    }

    /// Multiplies `c` by the `q` of [`Self::geqrf`]. `a` has a column for each reflector.
    #[doc(alias = "unmqr")]
    pub fn ormqr<'a, T: Field>(
        &self,
        side: Side,
        transpose: Transpose,
        a: impl Input<'a, T>,
        taus: impl Input<'a, T>,
        c: impl Output<'a, T>,
    ) -> Result<()> {
        self.perform(Call { side, transpose, ..call!(Ormqr, a, taus, c) })
    }

    /// Multiplies `c` by the `q` of [`Self::gerqf`]. `a` has a row for each reflector.
    #[doc(alias = "unmrq")]
    pub fn ormrq<'a, T: Field>(
        &self,
        side: Side,
        transpose: Transpose,
        a: impl Input<'a, T>,
        taus: impl Input<'a, T>,
        c: impl Output<'a, T>,
    ) -> Result<()> {
        self.perform(Call { side, transpose, ..call!(Ormrq, a, taus, c) })
    }

    /// `a = q t qᴴ` for a Hermitian `a`, where `t` has the diagonal `d`, and `e` beside it.
    #[doc(alias = "hetrd")]
    pub fn sytrd<'a, T: Field>(
        &self,
        a: impl Output<'a, T>,
        d: impl Output<'a, T::Real>,
        e: impl Output<'a, T::Real>,
        taus: impl Output<'a, T>,
    ) -> Result<()> {
        self.perform(call!(Sytrd, a, d, e, taus))
    }

    /// Replaces all of the `a` that [`Self::sytrd`] reduced with `q`.
    #[doc(alias = "ungtr")]
    pub fn orgtr<'a, T: Field>(
        &self,
        a: impl Output<'a, T>,
        taus: impl Input<'a, T>,
    ) -> Result<()> {
        self.perform(call!(Orgtr, a, taus))
    }

    /// Multiplies `c` by the `q` of [`Self::sytrd`].
    #[doc(alias = "unmtr")]
    pub fn ormtr<'a, T: Field>(
        &self,
        side: Side,
        transpose: Transpose,
        a: impl Input<'a, T>,
        taus: impl Input<'a, T>,
        c: impl Output<'a, T>,
    ) -> Result<()> {
        self.perform(Call { side, transpose, ..call!(Ormtr, a, taus, c) })
    }

    /// `a = q b pᴴ`, where `b` has the diagonal `d`, and `e` above it, or below if `a` is wide.
    pub fn gebrd<'a, T: Field>(
        &self,
        a: impl Output<'a, T>,
        (d, e): (impl Output<'a, T::Real>, impl Output<'a, T::Real>),
        (q_taus, p_taus): (impl Output<'a, T>, impl Output<'a, T>),
    ) -> Result<()> {
        self.perform(call!(Gebrd, a, d, e, q_taus, p_taus))
    }

    /// Replaces the reflectors that [`Self::gebrd`] gave with the leading columns of `q`, where the matrix had
    /// `reduced_length` columns; or on the right side, with the leading rows of `pᴴ`, where it had so many rows.
    #[doc(alias = "ungbr")]
    pub fn orgbr<'a, T: Field>(
        &self,
        side: Side,
        a: impl Output<'a, T>,
        taus: impl Input<'a, T>,
        reduced_length: usize,
    ) -> Result<()> {
        self.perform(Call { side, reduced_length, ..call!(Orgbr, a, taus) })
    }

    /// The eigenvalues of a Hermitian `a`, ascending. `a` is overwritten, by the eigenvectors if they are wanted.
    #[doc(alias = "heevd")]
    pub fn syevd<'a, T: Field>(
        &self,
        a: impl Output<'a, T>,
        values: impl Output<'a, T::Real>,
        wants_vectors: bool,
    ) -> Result<()> {
        self.perform(Call { wants_vectors, ..call!(Syevd, a, values) })
    }

    /// As [`Self::syevd`] for a generalised problem. `b` is positive definite, and is left factored.
    #[doc(alias = "hegvd")]
    pub fn sygvd<'a, T: Field>(
        &self,
        pencil: Pencil,
        a: impl Output<'a, T>,
        b: impl Output<'a, T>,
        values: impl Output<'a, T::Real>,
        wants_vectors: bool,
    ) -> Result<()> {
        self.perform(Call { pencil, wants_vectors, ..call!(Sygvd, a, b, values) })
    }

    /// `a = u diag(values) vt`, with the values descending; `a` may be overwritten. `u` and `vt` are square, or have
    /// a column and a row for each value.
    pub fn gesvd<'a, T: Field>(
        &self,
        a: impl Output<'a, T>,
        values: impl Output<'a, T::Real>,
        u: Option<MatrixMut<'a, T>>,
        vt: Option<MatrixMut<'a, T>>,
    ) -> Result<()> {
        let a = a.into();
        let [rows, columns] = a.shape();
        let [u, vt] = [(u, [rows, 0]), (vt, [0, columns])].map(|(vectors, shape)| {
            vectors.map_or(Argument::empty(T::ELEMENT, shape), |vectors| vectors.argument)
        });
        self.perform(Call::new(Routine::Gesvd, &[a.argument, values.into().argument, u, vt]))
    }
}
