//! The one function that runs any routine. A small problem takes less time than its way here, so nothing is allocated
//! and no exception is made on that way.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyInt, PyString, PyTuple};
use seamweld::cuda::Stream;
use seamweld_math::raw::{Argument, Call};
use seamweld_math::{Number, Pencil, Routine, Side, Transpose};
use smallvec::SmallVec;

use super::operand::{Borrowed, array_of, new_like};
use super::queue::Queue;
use super::raise;
use crate::error::invalid;

/// The side, the transposition, and the routine's own number and flag.
type Options<'py> = (Bound<'py, PyString>, Bound<'py, PyString>, usize, bool);

/// Runs a routine, and makes its last operand if that is left out. Returns its number, or else that array.
#[pyfunction]
#[pyo3(signature = (queue, routine, operands, factors = None, options = None, infos = None))]
pub fn run<'py>(
    queue: Option<Bound<'py, Queue>>,
    routine: &str,
    operands: &Bound<'py, PyTuple>,
    factors: Option<&Bound<'py, PyTuple>>,
    options: Option<Options<'py>>,
    infos: Option<&Bound<'py, PyAny>>,
) -> PyResult<Bound<'py, PyAny>> {
    let (py, routine, count) =
        (operands.py(), routine.parse::<Routine>().map_err(raise)?, operands.len());
    let wanted = routine.operands().count();
    if count == 0 || ![wanted - 1, wanted].contains(&count) {
        return Err(invalid(format!("the routine takes {wanted} operands")));
    }
    let first = operands.get_item(0)?;
    let queue = Queue::or_default(queue, &first)?;
    let stream = queue.get().stream_for(&first)?;
    let mut borrowed = Operands::default();
    for (slot, (value, parameter)) in operands.iter().zip(routine.operands()).enumerate() {
        borrowed.push(routine, &value, parameter, routine.takes_vector(slot), stream)?;
    }
    let mut last = operands.get_item(count - 1)?;
    if let Some(parameter) = routine.operands().nth(count) {
        last = borrowed.make_last(routine, operands)?;
        borrowed.push(routine, &last, parameter, routine.takes_vector(count), stream)?;
    }
    infos.map(|infos| borrowed.push(routine, infos, ("infos", true), false, stream)).transpose()?;
    let mut call = Call::new(routine, &borrowed.arguments[..wanted]);
    call.infos = borrowed.arguments.get(wanted).copied();
    for (factor, value) in call.factors.iter_mut().zip(factors.into_iter().flatten()) {
        *factor = number(&value)?;
    }
    options.map(|options| set_options(&mut call, options)).transpose()?;
    let outcome = queue.get().submit(py, stream, &borrowed.memories, |queue| queue.run(call))?;
    match routine {
        Routine::Dot if borrowed.memories[0].element.is_complex() => {
            outcome.value.into_bound_py_any(py)
        }
        Routine::Dot | Routine::Sdsdot | Routine::Asum | Routine::Nrm2 => {
            outcome.value.re.into_bound_py_any(py)
        }
        Routine::Iamax | Routine::Iamin => outcome.position.into_bound_py_any(py),
        _ => array_of(&last),
    }
}

/// A call's operands so far.
#[derive(Default)]
struct Operands<'py> {
    /// Each one's name, and whether it is written.
    parameters: SmallVec<[(&'static str, bool); 6]>,
    arguments: SmallVec<[Argument; 6]>,
    memories: SmallVec<[Borrowed<'py>; 6]>,
}

impl<'py> Operands<'py> {
    /// An array for the routine's last operand, of the same library and device as the first.
    fn make_last(
        &self,
        routine: Routine,
        given: &Bound<'py, PyTuple>,
    ) -> PyResult<Bound<'py, PyAny>> {
        for (slot, value) in given.iter().enumerate() {
            if self.memories[slot].axis_count() < 2
                && !routine.takes_vector(slot)
                && !value.is_instance_of::<PyTuple>()
            {
                let name = self.parameters[slot].0;
                return Err(invalid(format!(
                    "`{name}` must be a NumPy array or a DLPack tensor of at least 2 axes"
                )));
            }
        }
        let (element, [rows, columns], count) = Call::last_operand(routine, &self.arguments);
        let axes = [count, Some(rows), (!routine.takes_vector(given.len())).then_some(columns)];
        let shape: SmallVec<[usize; 3]> = axes.into_iter().flatten().collect();
        new_like(
            &array_of(&given.get_item(0)?)?,
            &shape,
            (element != self.memories[0].element).then_some(element),
        )
    }

    #[inline]
    fn push(
        &mut self,
        routine: Routine,
        value: &Bound<'py, PyAny>,
        parameter @ (name, is_written): (&'static str, bool),
        is_vector: bool,
        stream: Option<Stream>,
    ) -> PyResult<()> {
        let (argument, memory) = Borrowed::argument(value, parameter, is_vector, stream)?;
        for (&(other, is_other_written), earlier) in self.parameters.iter().zip(&self.arguments) {
            if (is_written || is_other_written)
                && routine != Routine::Imatcopy
                && argument.may_overlap(earlier)
            {
                return Err(invalid(format!(
                    "`{name}` may overlap `{other}`, and one is written; pass a copy"
                )));
            }
        }
        self.parameters.push(parameter);
        self.arguments.push(argument);
        self.memories.push(memory);
        Ok(())
    }
}

/// The general conversion looks for `__complex__` first, which makes an exception where there is none.
fn number(value: &Bound<PyAny>) -> PyResult<Number> {
    if value.is_instance_of::<PyFloat>() || value.is_instance_of::<PyInt>() {
        return value.extract::<f64>().map(Number::from);
    }
    value.extract()
}

fn set_options(call: &mut Call, (side, transpose, number, flag): Options) -> PyResult<()> {
    call.side = match side.to_str()? {
        "left" => Side::Left,
        "right" => Side::Right,
        _ => return Err(invalid(format!("`side` must be 'left' or 'right', not '{side}'"))),
    };
    call.transpose = match transpose.to_str()? {
        "no" => Transpose::No,
        "yes" => Transpose::Yes,
        "adjoint" => Transpose::Adjoint,
        _ => {
            return Err(invalid(format!(
                "`transpose` must be 'no', 'yes' or 'adjoint', not '{transpose}'"
            )));
        }
    };
    let pencils = [Pencil::AxLambdaBx, Pencil::AbxLambdaX, Pencil::BaxLambdaX];
    call.pencil =
        pencils.into_iter().find(|&pencil| pencil as usize == number).unwrap_or(call.pencil);
    (call.reduced_length, call.wants_vectors) = (number, flag);
    Ok(())
}
