//! The routines that make one pass over their operands. On small ones, a Python function and the general way to a back
//! end would take ten times as long as the work. So these are called directly, and small, contiguous NumPy arrays that
//! agree go straight to the CPU's kernels. Anything else takes the general way, which also names every mistake.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use seamweld_math::raw::{Cpu, Engine, View, catch};
use seamweld_math::{Number, Routine};

use super::call::new_like;
use super::operand::plain_view;
use super::queue::{BRIEF, Queue};
use super::raise;
use super::run::{Factor, run_routine};

type Any<'py> = Bound<'py, PyAny>;
type Chosen<'a, 'py> = Option<&'a Bound<'py, Queue>>;

const CPU: Cpu = Cpu::SERIAL;
const ONE: Factor = Factor(Number::ONE);
const ZERO: Factor = Factor(Number::ZERO);

/// y += alpha x
#[pyfunction]
#[pyo3(signature = (x, y, alpha = ONE, *, queue = None), text_signature = "(x, y, alpha=1, *, queue=None)")]
pub fn axpy<'py>(
    x: &Any<'py>,
    y: &Any<'py>,
    alpha: Factor,
    queue: Chosen<'_, 'py>,
) -> PyResult<Any<'py>> {
    combine(Routine::Axpy, [x, y], [alpha, ONE], queue)
}

/// y = alpha x + beta y
#[pyfunction]
#[pyo3(signature = (x, y, alpha = ONE, beta = ONE, *, queue = None))]
#[pyo3(text_signature = "(x, y, alpha=1, beta=1, *, queue=None)")]
pub fn axpby<'py>(
    x: &Any<'py>,
    y: &Any<'py>,
    alpha: Factor,
    beta: Factor,
    queue: Chosen<'_, 'py>,
) -> PyResult<Any<'py>> {
    combine(Routine::Axpby, [x, y], [alpha, beta], queue)
}

/// y = x
#[pyfunction]
#[pyo3(signature = (x, y, *, queue = None))]
pub fn copy<'py>(x: &Any<'py>, y: &Any<'py>, queue: Chosen<'_, 'py>) -> PyResult<Any<'py>> {
    combine(Routine::Copy, [x, y], [ONE, ZERO], queue)
}

/// b = alpha a
#[pyfunction]
#[pyo3(signature = (a, b = None, alpha = ONE, *, queue = None))]
#[pyo3(text_signature = "(a, b=None, alpha=1, *, queue=None)")]
pub fn omatcopy<'py>(
    a: &Any<'py>,
    b: Option<&Any<'py>>,
    alpha: Factor,
    queue: Chosen<'_, 'py>,
) -> PyResult<Any<'py>> {
    let (routine, factors) = (Routine::Omatcopy, [alpha, ZERO]);
    match (b, plain_view(a, false)) {
        (Some(b), _) => combine(routine, [a, b], factors, queue),
        (None, Some((view, 2))) => {
            combine(routine, [a, &new_like(a, &view.shape(), None)?], factors, queue)
        }
        (None, _) => generally(routine, &[a], &factors, queue),
    }
}

/// x *= alpha
#[pyfunction]
#[pyo3(signature = (x, alpha, *, queue = None))]
pub fn scal<'py>(x: &Any<'py>, alpha: Factor, queue: Chosen<'_, 'py>) -> PyResult<Any<'py>> {
    perform(Routine::Scal, [x], &[alpha], queue, |[view]| {
        CPU.scale(alpha.0, view);
        Ok(x.clone())
    })
}

/// Exchanges the elements of x and y.
#[pyfunction]
#[pyo3(signature = (x, y, *, queue = None))]
pub fn swap<'py>(x: &Any<'py>, y: &Any<'py>, queue: Chosen<'_, 'py>) -> PyResult<()> {
    let directly = |[first, second]: [View; 2]| {
        CPU.swap(first, second);
        Ok(y.clone())
    };
    perform(Routine::Swap, [x, y], &[], queue, directly).map(drop)
}

/// The sum of the products. Pass conj(x) for the inner product of complex vectors.
#[pyfunction]
#[pyo3(signature = (x, y, *, queue = None))]
pub fn dot<'py>(x: &Any<'py>, y: &Any<'py>, queue: Chosen<'_, 'py>) -> PyResult<Any<'py>> {
    perform(Routine::Dot, [x, y], &[], queue, |[first, second]| match CPU.dot(first, second) {
        sum if first.element().is_complex() => sum.into_bound_py_any(x.py()),
        sum => sum.re.into_bound_py_any(x.py()),
    })
}

macro_rules! measures {
    ($($(#[$doc:meta])* $name:ident: $routine:ident, $method:ident;)*) => {$(
        $(#[$doc])*
        #[pyfunction]
        #[pyo3(signature = (x, *, queue = None))]
        pub fn $name<'py>(x: &Any<'py>, queue: Chosen<'_, 'py>) -> PyResult<Any<'py>> {
            perform(Routine::$routine, [x], &[], queue, |[view]| CPU.$method(view).into_bound_py_any(x.py()))
        }
    )*};
}

measures! {
    /// The sum of the absolute values of the real and imaginary parts.
    asum: Asum, magnitudes;
    /// The Euclidean norm. Nothing overflows or underflows on the way.
    nrm2: Nrm2, norm;
    /// The position of the first element with the greatest |re| + |im|.
    iamax: Iamax, greatest;
    /// The position of the first element with the least |re| + |im|.
    iamin: Iamin, least;
}

#[inline(always)]
fn combine<'py>(
    routine: Routine,
    operands: [&Any<'py>; 2],
    factors: [Factor; 2],
    queue: Chosen<'_, 'py>,
) -> PyResult<Any<'py>> {
    perform(routine, operands, &factors, queue, |[x, y]| {
        CPU.combine(factors[0].0, x, factors[1].0, y);
        Ok(operands[1].clone())
    })
}

#[inline(always)]
fn perform<'py, const N: usize>(
    routine: Routine,
    operands: [&Any<'py>; N],
    factors: &[Factor],
    queue: Chosen<'_, 'py>,
    directly: impl FnOnce([View; N]) -> PyResult<Any<'py>>,
) -> PyResult<Any<'py>> {
    let is_real = factors.iter().all(|factor| factor.0.im == 0.0);
    match plain_views(routine, operands) {
        Some(views)
            if (is_real || views[0].element().is_complex())
                && Queue::or_default(queue, operands[0])?.is_native_cpu =>
        {
            catch(|| directly(views)).map_err(raise)?
        }
        _ => generally(routine, &operands, factors, queue),
    }
}

/// The one or two operands, if they are plain and brief, have one shape and type, and lie apart unless both are read.
#[inline(always)]
fn plain_views<const N: usize>(routine: Routine, operands: [&Any; N]) -> Option<[View; N]> {
    let first = plain_operand(routine, 0, operands[0])
        .filter(|first| (1..=BRIEF).contains(&first.len()))?;
    if N == 1 {
        return Some([first; N]);
    }
    let (last, mut views) = (plain_operand(routine, N - 1, operands[N - 1])?, [first; N]);
    let are_apart = first.first_address().abs_diff(last.first_address())
        >= first.len() * first.element().bytes();
    let agree = last.shape() == first.shape() && last.element() == first.element();
    views[N - 1] = last;
    (agree && (are_apart || !is_written(routine, N - 1))).then_some(views)
}

#[inline(always)]
fn plain_operand(routine: Routine, slot: usize, value: &Any) -> Option<View> {
    let (view, axes) = plain_view(value, is_written(routine, slot))?;
    (axes == 1 || !routine.takes_vector(slot)).then_some(view)
}

#[inline(always)]
fn is_written(routine: Routine, slot: usize) -> bool {
    routine.operands().nth(slot).is_some_and(|operand| operand.1)
}

#[inline(never)]
fn generally<'py>(
    routine: Routine,
    operands: &[&Any<'py>],
    factors: &[Factor],
    queue: Chosen<'_, 'py>,
) -> PyResult<Any<'py>> {
    run_routine(queue, routine, &PyTuple::new(operands[0].py(), operands)?, factors, None, None)
}
