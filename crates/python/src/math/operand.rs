//! From arrays and tensors to operands. Nothing is copied.

use std::ffi::c_int;

use numpy::{
    PY_ARRAY_API, PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods,
};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyString, PyTuple};
use seamweld::DType;
use seamweld::cuda::Stream;
use seamweld_math::raw::{Argument, Operand, View};
use seamweld_math::{Element, Structure, Triangle};
use smallvec::SmallVec;

use crate::array::Array;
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

/// The fields of `seamweld.math.Operand`.
type Description<'py> =
    (Bound<'py, PyAny>, Bound<'py, PyString>, bool, bool, bool, Option<(usize, usize)>, bool);

/// An array's memory, and what keeps it alive.
pub struct Borrowed<'py> {
    start: *mut u8,
    pub element: Element,
    /// Each axis's length and step.
    axes: SmallVec<[(usize, isize); 3]>,
    card: Option<usize>,
    is_writable: bool,
    /// Whether its owner frees it in the order of the stream.
    pub follows_stream: bool,
    _owner: Bound<'py, PyAny>,
}

/// The array within `value`, which may be an `Operand`.
pub fn array_of<'py>(value: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    value.cast::<PyTuple>().map_or_else(|_| Ok(value.clone()), |fields| fields.get_item(0))
}

/// An array of the library and the device of `like`, with unspecified elements of its type or of another.
pub fn new_like<'py>(
    like: &Bound<'py, PyAny>,
    shape: &[usize],
    other: Option<Element>,
) -> PyResult<Bound<'py, PyAny>> {
    static NEW: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let (py, name) = (
        like.py(),
        other.and_then(|element| TYPE_NAMES.iter().find(|own| own.1 == element)).map(|own| own.0),
    );
    let Ok(array) = like.cast::<PyUntypedArray>() else {
        return NEW.import(py, "seamweld.math._types", "new")?.call1((
            like,
            PyTuple::new(py, shape)?,
            name,
        ));
    };
    let dtype = name.map_or_else(|| Ok(array.dtype()), |name| PyArrayDescr::new(py, name))?;
    // SAFETY: NumPy only reads the shape, takes over our reference to the type, and returns a new array or null.
    unsafe {
        let (axes, lengths) = (shape.len() as c_int, shape.as_ptr().cast_mut().cast());
        Bound::from_owned_ptr_or_err(
            py,
            PY_ARRAY_API.PyArray_Empty(py, axes, lengths, dtype.into_dtype_ptr(), 0),
        )
    }
}

impl<'py> Borrowed<'py> {
    pub fn axis_count(&self) -> usize {
        self.axes.len()
    }

    #[inline(always)]
    fn of(
        value: &Bound<'py, PyAny>,
        (name, is_written): (&str, bool),
        stream: Option<Stream>,
    ) -> PyResult<Self> {
        if let Ok(array) = value.cast::<PyUntypedArray>() {
            return Self::of_array(array, name);
        }
        dlpack::refuse_pending_negation(value, name)?;
        if is_written {
            dlpack::announce_write(value, name)?;
        }
        // The protocol's Python method is slow, but only that refuses a conjugation that is still pending.
        let described = Exchange::of(value)?.map(|library| library.describe(value)).transpose()?;
        if let Some(tensor) = described.filter(|tensor| tensor.complex_parts().is_none()) {
            return Ok(Self {
                follows_stream: true,
                ..Self::of_tensor(&tensor, true, value.clone(), name)?
            });
        }
        let Some(export) = value.getattr_opt(intern!(value.py(), "__dlpack__"))? else {
            return Err(invalid(format!(
                "`{name}` must be a NumPy array or a DLPack tensor, not {}",
                value.get_type().name()?
            )));
        };
        let is_on_card = value
            .call_method0(intern!(value.py(), "__dlpack_device__"))?
            .extract::<(i32, i32)>()?
            .0
            == CUDA;
        let (tensor, is_writable, capsule) =
            dlpack::import(&export, name, stream.filter(|_| is_on_card))?;
        Ok(Self {
            follows_stream: described.is_some(),
            ..Self::of_tensor(&tensor, is_writable, capsule, name)?
        })
    }

    #[inline(always)]
    fn of_array(array: &Bound<'py, PyUntypedArray>, name: &str) -> PyResult<Self> {
        let known = Array::view(array.as_any(), name)?.expect("it is an array");
        let (dtype, start) = (array.dtype(), known.bytes().cast());
        let element = match (dtype.kind(), dtype.itemsize()) {
            _ if dtype.is_native_byteorder() == Some(false) => None,
            (b'f', 4) => Some(Element::F32),
            (b'f', 8) => Some(Element::F64),
            (b'c', 8) => Some(Element::C32),
            (b'c', 16) => Some(Element::C64),
            _ => known.dtype.and_then(element_of),
        };
        let element = element.ok_or_else(|| {
            invalid(format!("`{name}` has a type that no routine takes: {dtype}"))
        })?;
        let bytes = element.bytes() as isize;
        let mut axes = SmallVec::new();
        for (&length, &step) in array.shape().iter().zip(array.strides()) {
            if length > 1 && step & (bytes - 1) != 0 {
                return Err(invalid(format!(
                    "`{name}` has a stride that is not a whole number of elements"
                )));
            }
            axes.push((length, step >> bytes.ilog2()));
        }
        let is_writable = known.is_writable();
        Ok(Self {
            start,
            element,
            axes,
            card: None,
            is_writable,
            follows_stream: true,
            _owner: array.as_any().clone(),
        })
    }

    fn of_tensor(
        tensor: &Tensor,
        is_writable: bool,
        owner: Bound<'py, PyAny>,
        name: &str,
    ) -> PyResult<Self> {
        let element = match tensor.complex_parts() {
            Some(parts) => {
                if parts == DType::F32 {
                    Element::C32
                } else {
                    Element::C64
                }
            }
            None => {
                let dtype = tensor.dtype(name)?;
                element_of(dtype).ok_or_else(|| {
                    invalid(format!("`{name}` has a type that no routine takes: {dtype}"))
                })?
            }
        };
        let card = match tensor.device() {
            (CUDA, number) => Some(number as usize),
            (kind, _) if HOST_DEVICES.contains(&kind) => None,
            (kind, _) => {
                return Err(invalid(format!("`{name}` is on a device of DLPack's kind {kind}")));
            }
        };
        let shape = tensor.shape();
        let step = |axis: usize| {
            tensor.strides().map_or_else(|| shape[axis + 1..].iter().product(), |steps| steps[axis])
        };
        let axes =
            (0..shape.len()).map(|axis| (shape[axis] as usize, step(axis) as isize)).collect();
        let start = std::ptr::with_exposed_provenance_mut(tensor.address() as usize);
        Ok(Self { start, element, axes, card, is_writable, follows_stream: false, _owner: owner })
    }

    /// The last axis or two as a view, and the length of the one before, which is the batch.
    #[inline(always)]
    fn view(&self, name: &str, is_vector: bool) -> PyResult<(View, Option<usize>)> {
        let ([rows, columns], batch) = match (&self.axes[..], is_vector) {
            ([], _) => ([(1, 1); 2], None),
            (&[rows], _) => ([rows, (1, 0)], None),
            (&[batch, rows], true) => ([rows, (1, 0)], Some(batch)),
            (&[rows, columns], false) => ([rows, columns], None),
            (&[batch, rows, columns], false) => ([rows, columns], Some(batch)),
            (axes, _) => {
                let kind = if is_vector { "vector" } else { "matrix" };
                return Err(invalid(format!(
                    "`{name}` has {} axes, but must be a {kind} or a batch of them",
                    axes.len()
                )));
            }
        };
        // SAFETY: the owner keeps these elements valid while `self` lives, and a call refuses operands that overlap.
        let view = unsafe {
            View::new(self.start, self.element, [rows.0, columns.0], [rows.1, columns.1])
                .batched(batch.map_or(0, |axis| axis.1))
        };
        Ok((view, batch.map(|axis| axis.0)))
    }

    /// An array or an `Operand` as a call's argument, which is valid while the second result lives.
    #[inline(always)]
    pub fn argument(
        value: &Bound<'py, PyAny>,
        (name, is_written): (&str, bool),
        is_vector: bool,
        stream: Option<Stream>,
    ) -> PyResult<(Argument, Self)> {
        let description: Option<Description> =
            if value.is_instance_of::<PyTuple>() { value.extract().ok() } else { None };
        let memory = Self::of(
            description.as_ref().map_or(value, |fields| &fields.0),
            (name, is_written),
            stream,
        )?;
        if is_written && !memory.is_writable {
            return Err(invalid(format!("`{name}` is written, but the array is read-only")));
        }
        let (view, count) =
            memory.view(name, is_vector || description.as_ref().is_some_and(|fields| fields.6))?;
        let operand = description.map_or(Ok(view.into()), |fields| {
            described(view, fields).map_err(|problem| invalid(format!("`{name}` {problem}")))
        })?;
        Ok((Argument::new(operand, count, memory.card), memory))
    }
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
    (_, structure, is_lower, is_transposed, is_conjugated, band, is_packed): Description,
) -> Result<Operand, &'static str> {
    let structure = match structure.to_str().unwrap_or_default() {
        "general" => Structure::General,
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
