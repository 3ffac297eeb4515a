//! From arrays and tensors to operands. Nothing is copied.

use std::ffi::c_int;
use std::fmt::Display;

use numpy::npyffi::{NPY_ARRAY_WRITEABLE, NPY_TYPES};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};
use seamweld::DType;
use seamweld::cuda::Stream;
use seamweld_math::raw::{Argument, Operand, View};
use seamweld_math::{Element, Structure, Triangle};

use crate::array::{Array, fields_of};
use crate::dlpack::{self, CUDA, Exchange, HOST_DEVICES, Tensor};
use crate::error::invalid;

/// NumPy's names for the types of matrices.
pub const TYPE_NAMES: [(&str, Element); 9] = [
    ("float32", Element::F32),
    ("float64", Element::F64),
    ("complex64", Element::C32),
    ("complex128", Element::C64),
    ("float16", Element::F16),
    ("bfloat16", Element::BF16),
    ("int8", Element::I8),
    ("uint8", Element::U8),
    ("int32", Element::I32),
];

/// The fault of an array that stands for a Hermitian matrix, though it was given no structure.
const NOT_SQUARE: &str = "must be a square matrix";

/// The fields of `seamweld.math.Operand`.
type Description<'py> =
    (Bound<'py, PyAny>, Bound<'py, PyString>, bool, bool, bool, Option<(usize, usize)>, bool);

/// An array's elements.
#[derive(Clone, Copy)]
struct Memory {
    start: *mut u8,
    element: Element,
    axis_count: usize,
    /// The length and the step of the first three axes.
    axes: [(usize, isize); 3],
    card: Option<usize>,
    is_writable: bool,
}

/// What a call must do for the memory that it has borrowed. The arrays themselves are kept by its caller.
#[derive(Default)]
pub struct Loans<'py> {
    /// The stream that the call will be on, if it is on a card.
    pub stream: Option<Stream>,
    /// Whether some owner may free its memory without regard to that stream.
    pub must_finish: bool,
    capsules: Vec<Bound<'py, PyAny>>,
}

/// What a routine asks of an operand, as far as that changes how an array is read.
#[derive(Clone, Copy)]
pub struct Role {
    pub name: &'static str,
    pub is_written: bool,
    pub is_vector: bool,
    /// Whether a general matrix stands for the Hermitian one of its lower triangle.
    pub is_mirrored: bool,
}

impl Role {
    pub const fn written(name: &'static str, is_vector: bool) -> Self {
        Self { name, is_written: true, is_vector, is_mirrored: false }
    }

    #[cold]
    pub fn refuse(&self, problem: impl Display) -> PyErr {
        invalid(format!("`{}` {problem}", self.name))
    }
}

/// The array within `value`, which may be an `Operand`.
#[inline]
pub fn array_of<'a, 'py>(value: Borrowed<'a, 'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    if value.is_instance_of::<PyUntypedArray>() {
        return Ok(value.to_owned());
    }
    value.cast::<PyTuple>().map_or_else(|_| Ok(value.to_owned()), |fields| fields.get_item(0))
}

/// A contiguous NumPy vector or matrix of a field, and the number of its axes. The view is valid while `value` lives.
#[inline(always)]
pub fn plain_view(value: &Bound<PyAny>, is_written: bool) -> Option<(View, usize)> {
    let array = value.cast::<PyUntypedArray>().ok()?;
    let memory = Memory::of_array(array, field_in(array)?);
    let is_plain = array.is_contiguous() && (1..=2).contains(&memory.axis_count);
    (is_plain && (memory.is_writable || !is_written))
        .then(|| (memory.view(false).0, memory.axis_count))
}

impl<'py> Loans<'py> {
    pub fn on(stream: Option<Stream>) -> Self {
        Self { stream, ..Self::default() }
    }

    /// Makes `argument` an array or an `Operand`, for as long as `value` and this live. Returns whether it has all the
    /// axes of its role. An argument that was returned would be copied, and that waits for the stores of its fields.
    #[inline(always)]
    pub fn describe(
        &mut self,
        value: &Bound<'py, PyAny>,
        role: &Role,
        argument: &mut Argument,
    ) -> PyResult<bool> {
        match value.cast::<PyUntypedArray>() {
            Ok(array) => Memory::of_array(array, element_in(array, role)?).describe(role, argument),
            Err(_) => self.describe_other(value, role, argument),
        }
    }

    #[inline(never)]
    fn describe_other(
        &mut self,
        value: &Bound<'py, PyAny>,
        role: &Role,
        argument: &mut Argument,
    ) -> PyResult<bool> {
        let description: Option<Description> =
            if value.is_instance_of::<PyTuple>() { value.extract().ok() } else { None };
        let Some(description) = description else {
            return self.tensor(value, role)?.describe(role, argument);
        };
        let memory = match description.0.cast::<PyUntypedArray>() {
            Ok(array) => Memory::of_array(array, element_in(array, role)?),
            Err(_) => self.tensor(&description.0, role)?,
        };
        let is_vector = role.is_vector || description.6;
        memory.check(role, is_vector)?;
        let (view, count) = memory.view(is_vector);
        let operand = described(view, description, role).map_err(|problem| role.refuse(problem))?;
        *argument = Argument::new(operand, count, memory.card);
        Ok(true)
    }

    fn tensor(&mut self, value: &Bound<'py, PyAny>, role: &Role) -> PyResult<Memory> {
        dlpack::refuse_pending_negation(value, role.name)?;
        if role.is_written {
            dlpack::announce_write(value, role.name)?;
        }
        // The protocol's Python method is slow, but only that refuses a conjugation that is still pending.
        let described = Exchange::of(value)?.map(|library| library.describe(value)).transpose()?;
        if let Some(tensor) = described.filter(|tensor| tensor.complex_parts().is_none()) {
            return Memory::of_tensor(&tensor, true, role);
        }
        let Some(export) = value.getattr_opt(intern!(value.py(), "__dlpack__"))? else {
            let kind = value.get_type().name()?;
            return Err(
                role.refuse(format!("must be a NumPy array or a DLPack tensor, not {kind}"))
            );
        };
        let (kind, _): (i32, i32) =
            value.call_method0(intern!(value.py(), "__dlpack_device__"))?.extract()?;
        let (tensor, is_writable, capsule) =
            dlpack::import(&export, role.name, self.stream.filter(|_| kind == CUDA))
                .map_err(|error| explained(error, value, role))?;
        self.capsules.push(capsule);
        self.must_finish |= described.is_none();
        Memory::of_tensor(&tensor, is_writable, role)
    }
}

impl Memory {
    #[inline(always)]
    fn of_array(array: &Bound<PyUntypedArray>, element: Element) -> Self {
        let (fields, shape, steps) = (fields_of(array), array.shape(), array.strides());
        let axis = |at: usize| match (shape.get(at), steps.get(at)) {
            (Some(&length), Some(&step)) => (length, step >> element.bytes().trailing_zeros()),
            _ => (1, 0),
        };
        Self {
            start: fields.data.cast(),
            element,
            axis_count: shape.len(),
            axes: [axis(0), axis(1), axis(2)],
            card: None,
            is_writable: fields.flags & NPY_ARRAY_WRITEABLE != 0,
        }
    }

    fn of_tensor(tensor: &Tensor, is_writable: bool, role: &Role) -> PyResult<Self> {
        let element = match tensor.complex_parts() {
            Some(DType::F32) => Element::C32,
            Some(_) => Element::C64,
            None => {
                let dtype = tensor.dtype(role.name)?;
                element_of(dtype).ok_or_else(|| unknown_type(role, dtype))?
            }
        };
        let card = match tensor.device() {
            (CUDA, number) => Some(number as usize),
            (kind, _) if HOST_DEVICES.contains(&kind) => None,
            (kind, _) => return Err(role.refuse(format!("is on a device of DLPack's kind {kind}"))),
        };
        let shape = tensor.shape();
        let step = |axis: usize| {
            tensor.strides().map_or_else(|| shape[axis + 1..].iter().product(), |steps| steps[axis])
        };
        let axes = std::array::from_fn(|axis| {
            shape.get(axis).map_or((1, 0), |&length| (length as usize, step(axis) as isize))
        });
        let start = std::ptr::with_exposed_provenance_mut(tensor.address() as usize);
        Ok(Self { start, element, axis_count: shape.len(), axes, card, is_writable })
    }

    #[inline(always)]
    fn check(&self, role: &Role, is_vector: bool) -> PyResult<()> {
        if role.is_written && !self.is_writable {
            return Err(role.refuse("is written, but the array is read-only"));
        }
        if self.axis_count > 3 - usize::from(is_vector) {
            let (count, kind) = (self.axis_count, if is_vector { "vector" } else { "matrix" });
            return Err(
                role.refuse(format!("has {count} axes, but must be a {kind} or a batch of them"))
            );
        }
        Ok(())
    }

    /// The last axis or two as a view, and the length of the one before, which is the batch.
    #[inline(always)]
    fn view(&self, is_vector: bool) -> (View, Option<usize>) {
        let [first, second, third] = self.axes;
        let ([rows, columns], batch) = match (self.axis_count, is_vector) {
            (0, _) => ([(1, 1); 2], None),
            (1, _) | (2, false) => ([first, second], None),
            _ => ([second, third], Some(first)),
        };
        // SAFETY: the owner keeps these elements valid during the call, which refuses operands that overlap.
        let view = unsafe {
            View::new(self.start, self.element, [rows.0, columns.0], [rows.1, columns.1])
                .batched(batch.map_or(0, |axis| axis.1))
        };
        (view, batch.map(|axis| axis.0))
    }

    /// As [`Loans::describe`], for an array that is no `Operand`.
    #[inline(always)]
    fn describe(&self, role: &Role, argument: &mut Argument) -> PyResult<bool> {
        self.check(role, role.is_vector)?;
        if role.is_mirrored {
            let (view, count) = self.view(false);
            let operand =
                Operand::described(view, (Triangle::Lower, Structure::Hermitian), None, false);
            *argument =
                Argument::new(operand.map_err(|_| role.refuse(NOT_SQUARE))?, count, self.card);
            return Ok(true);
        }
        let (view, count) = self.view(role.is_vector);
        *argument = Argument::new(view.into(), count, self.card);
        Ok(role.is_vector || self.axis_count >= 2)
    }
}

/// The type of an array's elements, of which each stride must be a whole number.
#[inline(always)]
fn element_in(array: &Bound<PyUntypedArray>, role: &Role) -> PyResult<Element> {
    let element = match field_in(array) {
        Some(field) => field,
        None => {
            let other = Array::of(array.clone());
            let element = other.dtype.filter(|_| other.has_native_order()).and_then(element_of);
            element.ok_or_else(|| unknown_type(role, array.dtype()))?
        }
    };
    for (&length, &step) in array.shape().iter().zip(array.strides()) {
        if length > 1 && step & (element.bytes() as isize - 1) != 0 {
            return Err(role.refuse("has a stride that is not a whole number of elements"));
        }
    }
    Ok(element)
}

/// The type of an array's elements, if it is one of the four that every routine takes.
#[inline(always)]
fn field_in(array: &Bound<PyUntypedArray>) -> Option<Element> {
    const FLOAT: c_int = NPY_TYPES::NPY_FLOAT as c_int;
    const DOUBLE: c_int = NPY_TYPES::NPY_DOUBLE as c_int;
    const COMPLEX_FLOAT: c_int = NPY_TYPES::NPY_CFLOAT as c_int;
    const COMPLEX_DOUBLE: c_int = NPY_TYPES::NPY_CDOUBLE as c_int;
    let (fields, py) = (fields_of(array), array.py());
    // SAFETY: an array keeps its type alive, and no Python code runs meanwhile. Counting a reference takes calls.
    let dtype =
        unsafe { Borrowed::from_ptr(py, fields.descr.cast()).cast_unchecked::<PyArrayDescr>() };
    match dtype.num() {
        _ if dtype.is_native_byteorder() == Some(false) => None,
        FLOAT => Some(Element::F32),
        DOUBLE => Some(Element::F64),
        COMPLEX_FLOAT => Some(Element::C32),
        COMPLEX_DOUBLE => Some(Element::C64),
        _ => None,
    }
}

/// `error`, which the export of a tensor raised, or our own if a pending conjugation was its cause.
#[cold]
fn explained(error: PyErr, tensor: &Bound<PyAny>, role: &Role) -> PyErr {
    match tensor.call_method0("is_conj").and_then(|answer| answer.is_truthy()) {
        Ok(true) => role.refuse(
            "has a pending conjugation: call its resolve_conj() first, or use this module's conj or adjoint",
        ),
        _ => error,
    }
}

#[cold]
fn unknown_type(role: &Role, dtype: impl Display) -> PyErr {
    role.refuse(format!("has a type that no routine takes: {dtype}"))
}

fn element_of(dtype: DType) -> Option<Element> {
    Some(match dtype {
        DType::F32 => Element::F32,
        DType::F64 => Element::F64,
        DType::F16 => Element::F16,
        DType::BF16 => Element::BF16,
        DType::I8 => Element::I8,
        DType::U8 => Element::U8,
        DType::I32 => Element::I32,
        DType::U32 => Element::U32,
        DType::U64 => Element::U64,
        _ => return None,
    })
}

fn described(
    view: View,
    (_, structure, mut is_lower, is_transposed, is_conjugated, band, is_packed): Description,
    role: &Role,
) -> Result<Operand, &'static str> {
    let structure = match structure.to_str().unwrap_or_default() {
        "general" if role.is_mirrored => {
            if band.is_none() && !is_packed && view.shape()[0] != view.shape()[1] {
                return Err(NOT_SQUARE);
            }
            is_lower = !is_transposed;
            Structure::Hermitian
        }
        "general" => Structure::General,
        _ if role.is_vector => return Err("must be a vector, which has no structure"),
        "symmetric" => Structure::Symmetric,
        "hermitian" => Structure::Hermitian,
        "triangular" => Structure::Triangular,
        "unit triangular" => Structure::UnitTriangular,
        _ => return Err("has a structure that does not exist"),
    };
    let stored =
        Operand::described(view, (Triangle::Upper.flip_if(is_lower), structure), band, is_packed)?;
    Ok(stored.t_if(is_transposed).conj_if(is_conjugated))
}
