//! The one function that runs any routine. A small problem takes less time than its way here, so nothing is allocated
//! and no exception is made on that way.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyInt, PyString, PyTuple};
use seamweld_math::raw::Call;
use seamweld_math::{Number, Pencil, Routine, Side, Transpose};

use super::call::Operands;
use super::queue::{BRIEF, Queue};
use super::raise;
use crate::error::invalid;

/// The side, the transposition, and the routine's own number and flag. They are converted late, so that a wrong one
/// is refused under its own name.
type Options<'py> = (Bound<'py, PyAny>, Bound<'py, PyAny>, Bound<'py, PyAny>, Bound<'py, PyAny>);

/// Runs a routine. If an operand is left out, it makes that: the last, or the pivots of `gesv`. Returns the routine's
/// number, or else its last array.
#[pyfunction]
#[pyo3(signature = (queue, routine, operands, factors = None, options = None, infos = None, /))]
pub fn run<'py>(
    queue: Option<&Bound<'py, Queue>>,
    routine: &str,
    operands: &Bound<'py, PyTuple>,
    factors: Option<&Bound<'py, PyTuple>>,
    options: Option<Options<'py>>,
    infos: Option<&Bound<'py, PyAny>>,
) -> PyResult<Bound<'py, PyAny>> {
    let (mut numbers, mut count) = ([Factor(Number::ZERO); 4], 0);
    if let Some(factors) = factors {
        for (number, value) in numbers.iter_mut().zip(factors.iter_borrowed()) {
            (*number, count) = (value.extract()?, count + 1);
        }
    }
    run_routine(queue, routine.parse().map_err(raise)?, operands, &numbers[..count], options, infos)
}

pub fn run_routine<'py>(
    queue: Option<&Bound<'py, Queue>>,
    routine: Routine,
    operands: &Bound<'py, PyTuple>,
    factors: &[Factor],
    options: Option<Options<'py>>,
    infos: Option<&Bound<'py, PyAny>>,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, count) = (operands.py(), operands.len());
    let wanted = routine.operands().len();
    if count == 0 || ![wanted - 1, wanted].contains(&count) {
        return Err(invalid(format!("the routine takes {wanted} operands")));
    }
    let first = operands.get_borrowed_item(0)?;
    let queue = Queue::or_default(queue, &first)?;
    let mut described = Operands::new(routine, queue.stream_for(&first)?);
    let mut call = Call::blank(routine);
    let last = described.describe(&mut call, operands, infos)?;
    call.factors.iter_mut().zip(factors).for_each(|(own, factor)| *own = factor.0);
    // Only `omatadd` has a beta that is not the result's own factor.
    if count < wanted && call.factors[1] != Number::ZERO && routine != Routine::Omatadd {
        let name = described.name(wanted - 1);
        return Err(invalid(format!("`beta` must be zero unless `{name}` is given")));
    }
    if let Some(options) = options {
        set_options(&mut call, options)?;
    }
    let (loans, is_brief) = (&described.loans, described.largest <= BRIEF);
    let outcome = queue.submit(py, loans, is_brief, |queue| queue.run_lent(&mut call))?;
    match routine {
        Routine::Dot if call.arguments_mut()[0].element().is_complex() => {
            outcome.value.into_bound_py_any(py)
        }
        Routine::Dot | Routine::Sdsdot | Routine::Asum | Routine::Nrm2 => {
            outcome.value.re.into_bound_py_any(py)
        }
        Routine::Iamax | Routine::Iamin => outcome.position.into_bound_py_any(py),
        _ => Ok(last),
    }
}

/// A real or complex number.
#[derive(Clone, Copy)]
pub struct Factor(pub Number);

impl FromPyObject<'_, '_> for Factor {
    type Error = PyErr;

    /// The general conversion looks for `__complex__` first, which makes an exception where there is none.
    #[inline]
    fn extract(value: Borrowed<PyAny>) -> PyResult<Self> {
        if value.is_exact_instance_of::<PyInt>()
            || value.is_instance_of::<PyFloat>()
            || value.is_instance_of::<PyInt>()
        {
            return value.extract::<f64>().map(|real| Self(real.into()));
        }
        value.extract().map(Self)
    }
}

fn set_options(call: &mut Call, (side, transpose, number, flag): Options) -> PyResult<()> {
    call.side = match text_of(&side) {
        Some("left") => Side::Left,
        Some("right") => Side::Right,
        _ => return Err(refuse_option("side", "'left' or 'right'", &side)),
    };
    call.transpose = match text_of(&transpose) {
        Some("no") => Transpose::No,
        Some("yes") => Transpose::Yes,
        Some("adjoint") => Transpose::Adjoint,
        _ => return Err(refuse_option("transpose", "'no', 'yes' or 'adjoint'", &transpose)),
    };
    let number: usize =
        number.extract().map_err(|_| refuse_option("reduced_length", "a length", &number))?;
    let flag: bool =
        flag.extract().map_err(|_| refuse_option("vectors", "True or False", &flag))?;
    let pencils = [Pencil::AxLambdaBx, Pencil::AbxLambdaX, Pencil::BaxLambdaX];
    call.pencil =
        pencils.into_iter().find(|&pencil| pencil as usize == number).unwrap_or(call.pencil);
    (call.reduced_length, call.wants_vectors) = (number, flag);
    Ok(())
}

#[inline]
fn text_of<'a>(value: &'a Bound<PyAny>) -> Option<&'a str> {
    value.cast::<PyString>().ok()?.to_str().ok()
}

#[cold]
fn refuse_option(name: &str, choices: &str, value: &Bound<PyAny>) -> PyErr {
    invalid(format!("`{name}` must be {choices}, not {value:?}"))
}
