//! The native back end: from a call to the routines of a device's engine.

use crate::call::{Call, Outcome};
use crate::cpu::Cpu;
use crate::element::{ONE, ZERO};
use crate::engine::Engine;
use crate::queue::Request;
use crate::routine::Family;
use crate::site::Site;
use crate::{Backend, Element, Result, Routine, Side, Structure, View};

/// The back end whose kernels Seamweld generates. On a CPU it has every routine. On a GPU it has levels 1 and 3,
/// level 2 on full matrices, the extensions, `potrf` and `getrf` up to order 32, and random numbers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Native;

impl Backend for Native {
    fn server(&self, request: Request) -> Result<Option<&str>> {
        let is_built = match request.routine.family() {
            Family::Lapack => cfg!(feature = "lapack"),
            Family::Random => cfg!(feature = "rng"),
            _ => true,
        };
        let is_here = match request.site {
            Site::Cpu(_) => true,
            #[cfg(feature = "cuda")]
            Site::Gpu(_) => crate::gpu::has(request),
        };
        Ok((is_built && is_here).then_some("native"))
    }

    fn run(&self, request: Request, call: &Call) -> Result<Outcome> {
        #[cfg(feature = "rng")]
        if let Some(draw) = request.draw {
            draw.run(request.site, call.views()[0]);
            return Ok(Outcome::default());
        }
        Ok(match *request.site {
            Site::Cpu(cpu) if call.count == 1 => cpu.run_one(call),
            Site::Cpu(cpu) => {
                cpu.run_batch(call);
                Outcome::default()
            }
            #[cfg(feature = "cuda")]
            Site::Gpu(gpu) => gpu.run(call),
        })
    }

    fn describe(&self) -> String {
        "native".into()
    }
}

/// The BLAS in terms of what both devices have.
pub(crate) fn run_blas(engine: impl Engine, call: &Call) -> Outcome {
    use Routine::*;
    let ([a, b, c, d, _], operands, [alpha, beta, offsets @ ..]) =
        (call.views(), call.operands(), call.factors);
    let (is_right, mut outcome) = (call.side == Side::Right, Outcome::default());
    let is_bytes = matches!(a.element, Element::I8 | Element::U8);
    match (call.routine, call.routine.family()) {
        (_, Family::Combine) => engine.combine(alpha, a, beta, b),
        (Scal, _) => engine.scale(alpha, a),
        (Swap, _) => engine.swap(a, b),
        (Rot | Rotm, _) => engine.rotate(call.factors, a, b),
        (Sdsdot, _) => outcome.value = engine.dot_in(Element::F64, a, b),
        (Dot | Dotc, _) => outcome.value = engine.dot(a, b),
        (Asum, _) => outcome.value = engine.magnitudes(a).into(),
        (Nrm2, _) => outcome.value = engine.norm(a).into(),
        (Iamax, _) => outcome.position = engine.greatest(a),
        (Iamin, _) => outcome.position = engine.least(a),
        (Ger | Gerc, _) => engine.multiply(alpha, a, b.t(), ONE, c),
        (Syr | Her, _) => engine.update(alpha, a, None, ONE, operands[1]),
        (Syr2 | Her2, _) => engine.update(alpha, a, Some(b), ONE, operands[2]),
        (Gemm, _) if is_bytes => engine.multiply_bytes(alpha, [a, b], [ZERO; 2], (beta, None), c),
        (Gemm, _) if operands[..2].iter().all(|factor| factor.is_general()) => {
            engine.multiply(alpha, a, b, beta, c)
        }
        (_, Family::Product | Family::TriangleOfProduct | Family::MatrixVector) => {
            engine.multiply_in(call.band_of_result(), alpha, operands[0], operands[1], beta, c);
        }
        (GemmBias, _) => {
            engine.multiply_bytes(alpha, [a, b], offsets, (beta, Some(d.spread(c.shape()))), c)
        }
        (Syrk | Herk, _) => engine.update(alpha, a, None, beta, operands[1]),
        (Syr2k | Her2k, _) => engine.update(alpha, a, Some(b), beta, operands[2]),
        (Trmm | Trmv, _) => {
            engine.multiply_in_place(alpha, &operands[0].t_if(is_right), b.t_if(is_right))
        }
        (Trsm | Trsv, _) => engine.solve(alpha, &operands[0].t_if(is_right), b.t_if(is_right)),
        (Dgmm, _) => {
            engine.copy(b, c);
            engine.multiply_each(a.t_if(is_right).spread(c.shape()), c);
        }
        (Omatadd, _) => {
            engine.combine(alpha, a, ZERO, c);
            engine.combine(beta, b, ONE, c);
        }
        (Imatcopy, _) => engine.combine(alpha, *engine.copied(a), ZERO, b),
        (routine, _) => unreachable!("{routine:?} is not made of an engine's routines"),
    }
    outcome
}

impl Cpu {
    fn run_one(self, call: &Call) -> Outcome {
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
    fn run_batch(self, call: &Call) {
        let ([a, b, c, ..], [alpha, beta, ..]) = (call.views(), call.factors);
        let bytes = call
            .views()
            .iter()
            .map(|view| view.rows * view.columns * view.element.bytes())
            .max()
            .unwrap_or(0);
        if bytes > 1 << 20 && self.at_most(call.count) != self {
            return (0..call.count).for_each(|index| _ = self.run_one(&call.nth(index)));
        }
        let is_product = call.routine == Routine::Gemm
            && call.operands()[..2].iter().all(|factor| factor.structure == Structure::General);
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

        use crate::Transpose;
        use crate::lapack::Reflectors;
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
