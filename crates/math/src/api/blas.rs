//! The BLAS and its extensions. An output whose factor `beta` is zero is not read.

use super::{Input, Order, Output, call};
use crate::call::Call;
use crate::element::{ONE, ZERO};
use crate::{Backend, Field, Queue, Result, Routine, Side, Stored, rotation};

/// The rotation that takes `(a, b)` to `(r, 0)`, as `(r, c, s)`.
pub fn rotg<T: Field>(a: T, b: T) -> (T, T::Real, T) {
    let (r, c, s) = if T::ELEMENT.is_complex() {
        rotation::complex_givens(a.number(), b.number())
    } else {
        let [r, _, c, s] = rotation::real_givens(a.number().re, b.number().re);
        (r.into(), c, s.into())
    };
    (T::from_number(r), Field::from_number(c.into()), T::from_number(s))
}

/// The modified rotation that zeroes the second element of `(√d1 x1, √d2 y1)`: the new `[d1, d2, x1]`, and the
/// parameters for [`Queue::rotm`].
pub fn rotmg<T: Field<Real = T>>(d1: T, d2: T, x1: T, y1: T) -> ([T; 3], [T; 5]) {
    let (values, parameters) =
        rotation::modified_givens([d1, d2, x1].map(|value| value.number().re), y1.number().re);
    let typed = |value: f64| T::from_number(value.into());
    (values.map(typed), parameters.map(typed))
}

impl<B: Backend> Queue<B> {
    pub(super) fn perform(&self, call: Call) -> Result<()> {
        self.run(call).map(drop)
    }

    /// `y += alpha x`.
    pub fn axpy<'a, T: Field>(
        &self,
        alpha: T,
        x: impl Input<'a, T>,
        y: impl Output<'a, T>,
    ) -> Result<()> {
        self.perform(call!(Axpy, x, y).scaled(alpha.number(), ONE))
    }

    /// `y = alpha x + beta y`.
    pub fn axpby<'a, T: Field>(
        &self,
        alpha: T,
        x: impl Input<'a, T>,
        beta: T,
        y: impl Output<'a, T>,
    ) -> Result<()> {
        self.perform(call!(Axpby, x, y).scaled(alpha.number(), beta.number()))
    }

    /// `y = x`.
    pub fn copy<'a, T: Field>(&self, x: impl Input<'a, T>, y: impl Output<'a, T>) -> Result<()> {
        self.perform(call!(Copy, x, y))
    }

    /// `x *= alpha`.
    pub fn scal<'a, T: Field>(&self, alpha: T, x: impl Output<'a, T>) -> Result<()> {
        self.perform(call!(Scal, x).scaled(alpha.number(), ZERO))
    }

    /// Exchanges the elements of `x` and `y`.
    pub fn swap<'a, T: Field>(&self, x: impl Output<'a, T>, y: impl Output<'a, T>) -> Result<()> {
        self.perform(call!(Swap, x, y))
    }

    /// `x, y = c x + s y, c y - conj(s) x`.
    pub fn rot<'a, T: Field>(
        &self,
        x: impl Output<'a, T>,
        y: impl Output<'a, T>,
        c: T::Real,
        s: T,
    ) -> Result<()> {
        self.perform(Call {
            factors: rotation::givens_matrix(c.number().re, s.number()),
            ..call!(Rot, x, y)
        })
    }

    /// Applies the modified rotation that [`rotmg`] gave.
    pub fn rotm<'a, T: Field<Real = T>>(
        &self,
        x: impl Output<'a, T>,
        y: impl Output<'a, T>,
        parameters: [T; 5],
    ) -> Result<()> {
        let factors = rotation::modified_matrix(parameters.map(|value| value.number().re));
        self.perform(Call {
            factors: factors.unwrap_or([ONE, ZERO, ZERO, ONE]),
            ..call!(Rotm, x, y)
        })
    }

    /// The sum of the products of `x` and `y`. Pass `x.conj()` for the inner product of complex vectors.
    #[doc(alias("dotu", "dotc"))]
    pub fn dot<'a, T: Field>(&self, x: impl Input<'a, T>, y: impl Input<'a, T>) -> Result<T> {
        Ok(T::from_number(self.run(call!(Dot, x, y))?.value))
    }

    /// `bias` plus the sum of the products of `x` and `y`, all in `f64`.
    #[doc(alias = "dsdot")]
    pub fn sdsdot<'a>(
        &self,
        bias: f32,
        x: impl Input<'a, f32>,
        y: impl Input<'a, f32>,
    ) -> Result<f64> {
        Ok(f64::from(bias) + self.run(call!(Sdsdot, x, y))?.value.re)
    }

    /// The sum of the absolute values of the real and imaginary parts.
    pub fn asum<'a, T: Field>(&self, x: impl Input<'a, T>) -> Result<T::Real> {
        Ok(Field::from_number(self.run(call!(Asum, x))?.value))
    }

    /// The Euclidean norm. Nothing overflows or underflows on the way.
    pub fn nrm2<'a, T: Field>(&self, x: impl Input<'a, T>) -> Result<T::Real> {
        Ok(Field::from_number(self.run(call!(Nrm2, x))?.value))
    }

    /// The position, from 0, of the first element with the greatest `|re| + |im|`; 0 if there is none.
    pub fn iamax<'a, T: Field>(&self, x: impl Input<'a, T>) -> Result<usize> {
        Ok(self.run(call!(Iamax, x))?.position)
    }

    /// The position, from 0, of the first element with the least `|re| + |im|`; 0 if there is none.
    pub fn iamin<'a, T: Field>(&self, x: impl Input<'a, T>) -> Result<usize> {
        Ok(self.run(call!(Iamin, x))?.position)
    }

    /// `y = alpha a x + beta y`, where `a` may be symmetric or Hermitian, and banded or packed.
    #[doc(alias("gbmv", "symv", "sbmv", "spmv", "hemv", "hbmv", "hpmv"))]
    pub fn gemv<'a, T: Field>(
        &self,
        alpha: T,
        a: impl Input<'a, T>,
        x: impl Input<'a, T>,
        beta: T,
        y: impl Output<'a, T>,
    ) -> Result<()> {
        self.perform(call!(Gemv, a, x, y).scaled(alpha.number(), beta.number()))
    }

    /// `x = a x` for a triangular `a`, which may be banded or packed.
    #[doc(alias("tbmv", "tpmv"))]
    pub fn trmv<'a, T: Field>(&self, a: impl Input<'a, T>, x: impl Output<'a, T>) -> Result<()> {
        self.perform(call!(Trmv, a, x))
    }

    /// `x = a⁻¹ x` for a triangular `a`, which may be banded or packed.
    #[doc(alias("tbsv", "tpsv"))]
    pub fn trsv<'a, T: Field>(&self, a: impl Input<'a, T>, x: impl Output<'a, T>) -> Result<()> {
        self.perform(call!(Trsv, a, x))
    }

    /// `a += alpha x yᵀ`. Pass `y.conj()` for `yᴴ`.
    #[doc(alias("geru", "gerc"))]
    pub fn ger<'a, T: Field>(
        &self,
        alpha: T,
        x: impl Input<'a, T>,
        y: impl Input<'a, T>,
        a: impl Output<'a, T>,
    ) -> Result<()> {
        self.perform(call!(Ger, x, y, a).scaled(alpha.number(), ONE))
    }

    /// `a += alpha x xᵀ` for a symmetric `a`, or `alpha x xᴴ` for a Hermitian one. It may be packed.
    #[doc(alias("her", "spr", "hpr"))]
    pub fn syr<'a, T: Field>(
        &self,
        alpha: T,
        x: impl Input<'a, T>,
        a: impl Output<'a, T>,
    ) -> Result<()> {
        self.perform(call!(Syr, x, a).scaled(alpha.number(), ONE))
    }

    /// As [`Self::syr`], for `alpha x yᵀ` and its mirror image.
    #[doc(alias("her2", "spr2", "hpr2"))]
    pub fn syr2<'a, T: Field>(
        &self,
        alpha: T,
        x: impl Input<'a, T>,
        y: impl Input<'a, T>,
        a: impl Output<'a, T>,
    ) -> Result<()> {
        self.perform(call!(Syr2, x, y, a).scaled(alpha.number(), ONE))
    }

    /// `c = alpha a b + beta c`, where `a` and `b` may have any structure.
    #[doc(alias("symm", "hemm", "gemm_batch"))]
    pub fn gemm<'a, T: Field>(
        &self,
        alpha: T,
        a: impl Input<'a, T>,
        b: impl Input<'a, T>,
        beta: T,
        c: impl Output<'a, T>,
    ) -> Result<()> {
        self.perform(call!(Gemm, a, b, c).scaled(alpha.number(), beta.number()))
    }

    /// As [`Self::gemm`] in low precision: from `f16` or `bf16` to the same or `f32`, summed in `f32`; or from `i8`
    /// and `u8` to `i32` or `f32`, summed exactly.
    pub fn gemm_mixed<'a, A: Stored, F: Stored, C: Stored>(
        &self,
        alpha: f32,
        a: impl Input<'a, A>,
        b: impl Input<'a, F>,
        beta: f32,
        c: impl Output<'a, C>,
    ) -> Result<()> {
        self.perform(call!(Gemm, a, b, c).scaled(alpha.number(), beta.number()))
    }

    /// `c = alpha (a - a_offset) (b - b_offset) + beta c + bias` for `i8` and `u8`, rounded once. The bias is one
    /// element, a column or a row.
    pub fn gemm_bias<'a, A: Stored + Into<f64>, F: Stored + Into<f64>>(
        &self,
        alpha: f32,
        (a, a_offset): (impl Input<'a, A>, A),
        (b, b_offset): (impl Input<'a, F>, F),
        beta: f32,
        c: impl Output<'a, i32>,
        bias: impl Input<'a, i32>,
    ) -> Result<()> {
        let factors =
            [alpha.number(), beta.number(), a_offset.into().into(), b_offset.into().into()];
        self.perform(Call { factors, ..call!(GemmBias, a, b, c, bias) })
    }

    /// As [`Self::gemm`], on the triangle that a symmetric `c` stores.
    pub fn gemmt<'a, T: Field>(
        &self,
        alpha: T,
        a: impl Input<'a, T>,
        b: impl Input<'a, T>,
        beta: T,
        c: impl Output<'a, T>,
    ) -> Result<()> {
        self.perform(call!(Gemmt, a, b, c).scaled(alpha.number(), beta.number()))
    }

    /// `c = alpha a aᵀ + beta c` for a symmetric `c`, or with `aᴴ` for a Hermitian one.
    #[doc(alias = "herk")]
    pub fn syrk<'a, T: Field>(
        &self,
        alpha: T,
        a: impl Input<'a, T>,
        beta: T,
        c: impl Output<'a, T>,
    ) -> Result<()> {
        self.perform(call!(Syrk, a, c).scaled(alpha.number(), beta.number()))
    }

    /// As [`Self::syrk`], for `alpha a bᵀ` and its mirror image.
    #[doc(alias = "her2k")]
    pub fn syr2k<'a, T: Field>(
        &self,
        alpha: T,
        a: impl Input<'a, T>,
        b: impl Input<'a, T>,
        beta: T,
        c: impl Output<'a, T>,
    ) -> Result<()> {
        self.perform(call!(Syr2k, a, b, c).scaled(alpha.number(), beta.number()))
    }

    /// `b = alpha a b` or `alpha b a` for a triangular `a`.
    pub fn trmm<'a, T: Field>(
        &self,
        side: Side,
        alpha: T,
        a: impl Input<'a, T>,
        b: impl Output<'a, T>,
    ) -> Result<()> {
        self.perform(Call { side, ..call!(Trmm, a, b).scaled(alpha.number(), ZERO) })
    }

    /// `b = alpha a⁻¹ b` or `alpha b a⁻¹` for a triangular `a`.
    pub fn trsm<'a, T: Field>(
        &self,
        side: Side,
        alpha: T,
        a: impl Input<'a, T>,
        b: impl Output<'a, T>,
    ) -> Result<()> {
        self.perform(Call { side, ..call!(Trsm, a, b).scaled(alpha.number(), ZERO) })
    }

    /// `c = diag(x) a` or `a diag(x)`.
    pub fn dgmm<'a, T: Field>(
        &self,
        side: Side,
        x: impl Input<'a, T>,
        a: impl Input<'a, T>,
        c: impl Output<'a, T>,
    ) -> Result<()> {
        self.perform(Call { side, ..call!(Dgmm, x, a, c) })
    }

    /// `b = alpha a` for matrices with any strides.
    #[doc(alias = "omatcopy2")]
    pub fn omatcopy<'a, T: Field>(
        &self,
        alpha: T,
        a: impl Input<'a, T>,
        b: impl Output<'a, T>,
    ) -> Result<()> {
        self.perform(call!(Omatcopy, a, b).scaled(alpha.number(), ZERO))
    }

    /// `c = alpha a + beta b`.
    pub fn omatadd<'a, T: Field>(
        &self,
        alpha: T,
        a: impl Input<'a, T>,
        beta: T,
        b: impl Input<'a, T>,
        c: impl Output<'a, T>,
    ) -> Result<()> {
        self.perform(call!(Omatadd, a, b, c).scaled(alpha.number(), beta.number()))
    }

    /// Stores `alpha a` in `a`'s own memory, in another layout. Pass `a.t()` to transpose in place.
    pub fn imatcopy<'a, T: Field>(
        &self,
        alpha: T,
        a: impl Output<'a, T>,
        order: Order,
        leading: usize,
    ) -> Result<()> {
        let a = a.into();
        self.perform(
            Call::new(Routine::Imatcopy, &[a.argument, a.relaid(order, leading)])
                .scaled(alpha.number(), ZERO),
        )
    }
}
