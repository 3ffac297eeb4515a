//! The native back end: from a call to the routines of a device's engine.

use crate::call::{Call, Outcome};
use crate::element::{ONE, ZERO};
use crate::engine::Engine;
use crate::queue::Request;
use crate::routine::Family;
use crate::site::Site;
use crate::{Backend, Element, Result, Routine, Side};

/// The back end whose kernels Seamweld generates. On a CPU it has every routine. On a GPU it has levels 1 and 3,
/// level 2 on full matrices, the extensions, `potrf` and `getrf` up to order 32, and random numbers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Native;

impl Backend for Native {
    fn server(&self, request: Request) -> Result<Option<&str>> {
        let family = request.routine.family();
        let is_built = (cfg!(feature = "lapack") || family != Family::Lapack)
            && (cfg!(feature = "rng") || family != Family::Random);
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
