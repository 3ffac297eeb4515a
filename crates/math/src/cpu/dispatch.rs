//! From a call, or a batch, to the CPU's routines.

use super::Cpu;
use crate::call::{Call, Outcome};
#[cfg(feature = "lapack")]
use crate::engine::Engine;
use crate::native::run_blas;
use crate::routine::Family;
use crate::{Routine, View};

impl Cpu {
    pub(crate) fn run_one(self, call: &Call) -> Outcome {
        use Routine::*;
        let ([x, y, z, ..], [first, second, third, ..], [alpha, beta, ..]) =
            (call.views(), call.operands(), call.factors);
        match (call.routine, call.routine.family()) {
            (_, Family::MatrixVector) => self.multiply_vector(alpha, first, y, beta, z),
            (Trmv | Tbmv | Tpmv, _) => self.multiply_vector_in_place(first, y),
            (Trsv | Tbsv | Tpsv, _) => self.solve_vector(first, y),
            (_, Family::Outer) => self.add_outer_product(alpha, [x, y], third, false),
            (Syr | Spr | Her | Hpr, _) => self.add_outer_product(alpha, [x, x], second, false),
            (_, Family::SymmetricOuter) => self.add_outer_product(alpha, [x, y], third, true),
            #[cfg(feature = "lapack")]
            (_, Family::Lapack) => {
                let info = self.run_lapack(call);
                call.infos.inspect(|infos| self.fill((info as f64).into(), infos.operand.view));
            }
            _ => return run_blas(self, call),
        }
        Outcome::default()
    }

    /// Small problems go whole to a thread each, and large ones one after the other to all.
    pub(crate) fn run_batch(self, call: &Call) {
        let ([a, b, c, ..], [alpha, beta, ..]) = (call.views(), call.factors);
        let bytes =
            call.views().iter().map(|view| view.len() * view.element.bytes()).max().unwrap_or(0);
        if bytes > 1 << 20 && self.at_most(call.count) != self {
            return (0..call.count).for_each(|index| _ = self.run_one(&call.nth(index)));
        }
        let is_product = call.routine == Routine::Gemm
            && call.operands()[..2].iter().all(|factor| factor.is_general());
        self.streaming(call.count.saturating_mul(4 * bytes)).split(
            call.count,
            if bytes < 8 << 10 { 64 } else { 1 },
            |range| {
                let from = |view: View| view.nth(range.start);
                if is_product
                    && Self::multiply_if_small(alpha, from(a), from(b), beta, from(c), range.len())
                {
                    return;
                }
                #[cfg(feature = "lapack")]
                if Self::factor_across(call, range.clone()) {
                    return;
                }
                range.for_each(|index| _ = Self::SERIAL.run_one(&call.nth(index)));
            },
        );
    }

    #[cfg(feature = "lapack")]
    fn run_lapack(self, call: &Call) -> usize {
        use Routine::*;

        use crate::lapack::Reflectors;
        use crate::site::Site;
        use crate::{Side, Transpose};
        let ([a, b, c, d, e], [first, second, ..]) = (call.views(), call.operands());
        let (transposes, is_right) = (call.transpose != Transpose::No, call.side == Side::Right);
        let pivots = || Site::Cpu(self).integers(b);
        let making_pivots = |action: &dyn Fn(&mut [i32]) -> usize| {
            let mut pivots = vec![0; b.rows];
            let info = action(&mut pivots);
            self.copy(View::of(&mut pivots), b);
            info
        };
        let reflect = |q: Reflectors| {
            self.reflect(
                &q.adjoint_if(transposes != is_right),
                if is_right { c.adjoint() } else { c },
            )
        };
        match call.routine {
            Getrf => return making_pivots(&|pivots| self.lu(a, pivots)),
            Gesv => return making_pivots(&|pivots| self.solve_general(a, pivots, c)),
            Sytrf | Hetrf => return making_pivots(&|pivots| self.factor_indefinite(first, pivots)),
            Getri => return self.invert_lu(a, &pivots()),
            Potrf => return self.cholesky(first),
            Potri => return self.invert_cholesky(first),
            Trtrs => return self.solve_triangular(first, b),
            Gels => return self.least_squares(a, transposes, b),
            Syevd => return self.eigen(first, b, call.wants_vectors),
            Sygvd => {
                return self.eigen_of_pencil(call.pencil, [first, second], c, call.wants_vectors);
            }
            Gesvd => return self.svd(a, b, c, d),
            Getrs => self.solve_lu(
                a.conj_if(call.transpose == Transpose::Adjoint),
                transposes,
                &pivots(),
                c,
            ),
            Potrs => self.solve_cholesky(first, b),
            Geqrf => self.qr(a, b),
            Gerqf => self.rq(a, b),
            Sytrd => self.tridiagonalise(first, b, c, d),
            Gebrd => self.bidiagonalise(a, [b, c], [d, e]),
            Orgqr => self.generate(&Reflectors::of_qr(a, b), a),
            Orgtr => self.generate(&Reflectors::of_tridiagonal(first, b), a),
            Orgbr => self.generate(
                &Reflectors::of_bidiagonal(a, b, call.reduced_length, is_right)
                    .adjoint_if(is_right),
                a,
            ),
            Ormqr => reflect(Reflectors::of_qr(a, b)),
            Ormrq => reflect(Reflectors::of_rq(a, b)),
            Ormtr => reflect(Reflectors::of_tridiagonal(first, b)),
            routine => unreachable!("{routine:?} is not LAPACK's"),
        }
        0
    }
}
