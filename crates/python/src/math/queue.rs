//! Queues, and the one method that runs any routine.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use seamweld::cuda::{Card, Stream};
use seamweld_math::raw::{self, Argument, Call};
use seamweld_math::{Device, Element, Number, Pencil, Routine, Side, Transpose};
use smallvec::SmallVec;

use super::operand::{Borrowed, array_of};
use super::raise;
use crate::dlpack::{CUDA, Exchange};
use crate::error::invalid;

/// A device and the back ends that serve its routines.
#[pyclass(frozen, module = "seamweld.math")]
pub struct Queue {
    inner: seamweld_math::Queue,
    card: Option<&'static Card>,
}

impl Queue {
    /// The stream that the library of `value` now works on, if the queue is on a card.
    pub(super) fn stream_for(&self, value: &Bound<PyAny>) -> PyResult<Option<Stream>> {
        let Some(card) = self.card else { return Ok(None) };
        Exchange::of(&array_of(value)?)?
            .map_or(Ok(Stream::DEFAULT), |library| library.stream(value.py(), card))
            .map(Some)
    }

    /// Calls `action` without the interpreter's lock, and waits if some memory might be freed under it.
    pub(super) fn submit<T: Send>(
        &self,
        py: Python,
        stream: Option<Stream>,
        memories: &[Borrowed],
        action: impl FnOnce(&seamweld_math::Queue) -> seamweld_math::Result<T> + Send,
    ) -> PyResult<T> {
        let must_finish = memories.iter().any(|memory| !memory.follows_stream);
        let outcome = py.detach(|| {
            let Some(queue) = stream.map(|stream| self.inner.clone().on_stream(stream)) else {
                return action(&self.inner);
            };
            let outcome = action(&queue);
            if must_finish { queue.wait().and(outcome) } else { outcome }
        });
        outcome.map_err(raise)
    }
}

#[pymethods]
impl Queue {
    #[new]
    #[pyo3(signature = (device = "cpu", backend = "native", threads = None))]
    fn new(device: &str, backend: &str, threads: Option<i64>) -> PyResult<Self> {
        let device: Device = device.parse().map_err(raise)?;
        let inner = seamweld_math::Queue::open(device, backend).map_err(raise)?;
        let inner = match threads {
            None => inner,
            Some(threads @ 1..) => inner.on_threads(threads as usize),
            Some(threads) => {
                return Err(invalid(format!("`threads` must be positive, not {threads}")));
            }
        };
        let card = inner.card().map(Card::open).transpose().map_err(|error| raise(error.into()))?;
        Ok(Self { inner, card })
    }

    /// The name of the back end that serves a routine, such as "gemm", for a type and a number of rows.
    #[pyo3(signature = (routine, dtype = None, order = 1000))]
    fn backend_of(
        &self,
        py: Python,
        routine: &str,
        dtype: Option<Bound<PyAny>>,
        order: usize,
    ) -> PyResult<String> {
        let name: String =
            py.import("seamweld.math._types")?.call_method1("type_name", (dtype,))?.extract()?;
        let types = [
            ("float32", Element::F32),
            ("float64", Element::F64),
            ("complex64", Element::C32),
            ("complex128", Element::C64),
            ("float16", Element::F16),
            ("bfloat16", Element::BF16),
            ("int8", Element::I8),
            ("uint8", Element::U8),
        ];
        let (_, element) = types
            .into_iter()
            .find(|(own, _)| *own == name)
            .ok_or_else(|| invalid(format!("no routine takes {name}")))?;
        self.inner
            .backend_of(routine.parse().map_err(raise)?, element, order)
            .map(String::from)
            .map_err(raise)
    }

    /// Runs a routine, and returns its sum and its position. `options` are the side, the transposition, and the
    /// routine's own number and flag.
    #[pyo3(signature = (routine, operands, factors = None, options = None, infos = None))]
    fn _run(
        &self,
        routine: &str,
        operands: &Bound<PyTuple>,
        factors: Option<&Bound<PyTuple>>,
        options: Option<(String, String, usize, bool)>,
        infos: Option<&Bound<PyAny>>,
    ) -> PyResult<(Number, usize)> {
        let routine: Routine = routine.parse().map_err(raise)?;
        if operands.len() != routine.operands().count() {
            return Err(invalid(format!(
                "the routine takes {} operands",
                routine.operands().count()
            )));
        }
        let stream = self.stream_for(&operands.get_item(0)?)?;
        let (mut arguments, mut memories) =
            (SmallVec::<[Argument; 6]>::new(), SmallVec::<[Borrowed; 6]>::new());
        let parameters: SmallVec<[_; 6]> =
            routine.operands().chain(infos.map(|_| ("infos", true))).collect();
        for (slot, (value, &parameter)) in
            operands.iter().chain(infos.cloned()).zip(&parameters).enumerate()
        {
            let (argument, memory) = Borrowed::argument(
                &value,
                parameter,
                slot < operands.len() && routine.takes_vector(slot),
                stream,
            )?;
            let clashes = |&earlier: &usize| {
                (parameter.1 || parameters[earlier].1) && argument.may_overlap(&arguments[earlier])
            };
            if let Some(earlier) = (0..slot).find(clashes).filter(|_| routine != Routine::Imatcopy)
            {
                return Err(invalid(format!(
                    "`{}` may overlap `{}`, and one is written; pass a copy",
                    parameter.0, parameters[earlier].0
                )));
            }
            arguments.push(argument);
            memories.push(memory);
        }
        let mut call = Call::new(routine, &arguments[..operands.len()]);
        call.infos = arguments.get(operands.len()).copied();
        for (factor, value) in call.factors.iter_mut().zip(factors.into_iter().flatten()) {
            *factor = value.extract()?;
        }
        options.map(|options| set_options(&mut call, options)).transpose()?;
        self.submit(operands.py(), stream, &memories, |queue| queue.run(call))
            .map(|outcome| (outcome.value, outcome.position))
    }
}

fn set_options(
    call: &mut Call,
    (side, transpose, number, flag): (String, String, usize, bool),
) -> PyResult<()> {
    call.side = match &*side {
        "left" => Side::Left,
        "right" => Side::Right,
        _ => return Err(invalid(format!("`side` must be 'left' or 'right', not '{side}'"))),
    };
    call.transpose = match &*transpose {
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

/// The number of the card that an array or an `Operand` is on, or `None` for the host.
#[pyfunction]
pub fn device_of(value: &Bound<PyAny>) -> PyResult<Option<i32>> {
    let array = array_of(value)?;
    if array.is_instance_of::<numpy::PyUntypedArray>() {
        return Ok(None);
    }
    let (kind, number) =
        match (Exchange::of(&array)?, array.getattr_opt(intern!(value.py(), "__dlpack_device__"))?)
        {
            (Some(library), _) => library.describe(&array)?.device(),
            (None, Some(ask)) => ask.call0()?.extract()?,
            (None, None) => return Ok(None),
        };
    Ok((kind == CUDA).then_some(number))
}

/// `(r, c, s)`.
#[pyfunction]
pub fn givens(a: Number, b: Number, is_complex: bool) -> (Number, f64, Number) {
    if is_complex {
        return raw::complex_givens(a, b);
    }
    let [r, _, c, s] = raw::real_givens(a.re, b.re);
    (r.into(), c, s.into())
}

#[pyfunction]
pub fn modified_givens(d1: f64, d2: f64, x1: f64, y1: f64) -> ([f64; 3], [f64; 5]) {
    raw::modified_givens([d1, d2, x1], y1)
}

#[pyfunction]
pub fn modified_matrix(parameters: [f64; 5]) -> Option<[Number; 4]> {
    raw::modified_matrix(parameters)
}
