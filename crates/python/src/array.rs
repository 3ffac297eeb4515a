//! NumPy arrays, through NumPy's C API: a call's whole budget is about a microsecond.

use std::ffi::c_int;
use std::ops::Range;
use std::ptr::{self, NonNull};

use numpy::npyffi::{
    self, NPY_ARRAY_C_CONTIGUOUS, NPY_ARRAY_WRITEABLE, NPY_TYPES, NpyTypes, PY_ARRAY_API,
};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use seamweld::{DType, Layout, Recycled};

use crate::dlpack;
use crate::error::raise_run;

/// An array, and the type that Seamweld takes its elements for.
pub struct Array<'py> {
    pub object: Bound<'py, PyUntypedArray>,
    /// `None` for a type that Seamweld lacks.
    pub dtype: Option<DType>,
}

/// Memory that an array can view.
pub struct Foreign<'a> {
    pub start: *mut u8,
    pub dtype: DType,
    pub shape: &'a [isize],
    /// In bytes. `None` means row-major.
    pub strides: Option<&'a [isize]>,
    pub writable: bool,
}

/// The base of a result, which returns its memory to the pool when the last view of it dies.
#[pyclass(frozen, module = "seamweld")]
struct Memory {
    _bytes: Recycled,
}

/// NumPy's number for a type. It has none for bf16, whose bits are then held as `uint16`.
fn type_number(dtype: DType) -> c_int {
    use NPY_TYPES::*;
    (match dtype {
        DType::F64 => NPY_DOUBLE,
        DType::F32 => NPY_FLOAT,
        DType::F16 => NPY_HALF,
        DType::I64 => NPY_LONG,
        DType::I32 => NPY_INT,
        DType::I16 => NPY_SHORT,
        DType::I8 => NPY_BYTE,
        DType::U64 => NPY_ULONG,
        DType::U32 => NPY_UINT,
        DType::U16 | DType::BF16 => NPY_USHORT,
        DType::U8 => NPY_UBYTE,
        DType::Bool => NPY_BOOL,
    }) as c_int
}

/// The number of `ml_dtypes.bfloat16`, if that package is installed.
fn bfloat16_number(py: Python) -> Option<c_int> {
    static NUMBER: PyOnceLock<Option<c_int>> = PyOnceLock::new();
    *NUMBER.get_or_init(py, || {
        Some(
            PyArrayDescr::new(py, py.import("ml_dtypes").ok()?.getattr("bfloat16").ok()?)
                .ok()?
                .num(),
        )
    })
}

/// Whether NumPy can hold this type as what it is.
pub fn is_representable(py: Python, dtype: DType) -> bool {
    dtype != DType::BF16 || bfloat16_number(py).is_some()
}

fn descriptor(py: Python<'_>, dtype: DType) -> PyResult<Bound<'_, PyArrayDescr>> {
    let number =
        if dtype == DType::BF16 { bfloat16_number(py) } else { None }.unwrap_or(type_number(dtype));
    // SAFETY: the call returns a new reference to a descriptor, or null with an exception set.
    unsafe {
        Ok(Bound::from_owned_ptr_or_err(py, PY_ARRAY_API.PyArray_DescrFromType(py, number).cast())?
            .cast_into_unchecked())
    }
}

/// NumPy's name for a type.
pub fn type_name(dtype: DType) -> String {
    let family = match dtype {
        DType::Bool => return "bool".to_owned(),
        DType::BF16 => "bfloat",
        _ if dtype.is_float() => "float",
        _ if dtype.is_signed() => "int",
        _ => "uint",
    };
    format!("{family}{}", 8 * dtype.bytes())
}

/// The fields of NumPy's own structure.
#[inline]
pub fn fields_of<'a>(array: &'a Bound<PyUntypedArray>) -> &'a npyffi::PyArrayObject_fields {
    // SAFETY: the array is alive, and we hold the interpreter's lock.
    unsafe { &*npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr()) }
}

impl<'py> Array<'py> {
    /// A view of an array or a DLPack tensor, or `None` for anything else. `name` is for errors.
    #[inline]
    pub fn view(value: &Bound<'py, PyAny>, name: &str) -> PyResult<Option<Self>> {
        match value.cast::<PyUntypedArray>() {
            Ok(object) => Ok(Some(Self::of(object.clone()))),
            Err(_) => value
                .getattr_opt(intern!(value.py(), "__dlpack__"))?
                .map(|export| {
                    dlpack::refuse_pending_negation(value, name)?;
                    dlpack::view(&export, name)
                })
                .transpose(),
        }
    }

    /// A NumPy scalar, which keeps its type, or numbers and lists, which take `dtype` if they are of its kind.
    pub fn convert(value: &Bound<'py, PyAny>, dtype: DType) -> PyResult<Self> {
        let py = value.py();
        let convert = py.import("seamweld._types")?.getattr("as_array")?;
        Ok(Self::of(convert.call1((value, descriptor(py, dtype)?))?.cast_into()?))
    }

    #[inline]
    pub fn of(object: Bound<'py, PyUntypedArray>) -> Self {
        const LONG_LONG: c_int = NPY_TYPES::NPY_LONGLONG as c_int;
        const UNSIGNED_LONG_LONG: c_int = NPY_TYPES::NPY_ULONGLONG as c_int;
        let dtype = match object.dtype().num() {
            LONG_LONG => Some(DType::I64),
            UNSIGNED_LONG_LONG => Some(DType::U64),
            number => (DType::ALL
                .into_iter()
                .find(|&dtype| dtype != DType::BF16 && type_number(dtype) == number))
            .or_else(|| (bfloat16_number(object.py()) == Some(number)).then_some(DType::BF16)),
        };
        Self { object, dtype }
    }

    /// A row-major array on pooled memory, with unspecified contents.
    #[inline]
    pub fn allocate(py: Python<'py>, layout: &Layout) -> PyResult<Self> {
        let mut bytes = Recycled::new(layout.bytes).map_err(raise_run)?;
        let shape: smallvec::SmallVec<[isize; 8]> =
            layout.shape.iter().map(|&length| length as isize).collect();
        let memory = Foreign {
            start: bytes.as_mut_ptr(),
            dtype: layout.dtype,
            shape: &shape,
            strides: None,
            writable: true,
        };
        // SAFETY: the memory has the layout's size, does not move with its owner, and is used only through the array.
        unsafe { Self::over(memory, Bound::new(py, Memory { _bytes: bytes })?.into_any()) }
    }

    /// # Safety
    /// `owner` must keep all of `memory` valid.
    #[inline]
    pub unsafe fn over(memory: Foreign, owner: Bound<'py, PyAny>) -> PyResult<Self> {
        let py = owner.py();
        // NumPy would take null, which an empty tensor may have, as a request to allocate.
        let start = NonNull::new(memory.start).unwrap_or(NonNull::<u64>::dangling().cast());
        // SAFETY: NumPy copies the shape and the strides, and takes over our references to the descriptor and owner.
        unsafe {
            let array = PY_ARRAY_API.PyArray_NewFromDescr(
                py,
                npyffi::get_type_object(py, NpyTypes::PyArray_Type),
                descriptor(py, memory.dtype)?.into_dtype_ptr(),
                memory.shape.len() as c_int,
                memory.shape.as_ptr().cast_mut(),
                memory.strides.map_or(ptr::null_mut(), |strides| strides.as_ptr().cast_mut()),
                start.as_ptr().cast(),
                if memory.writable { NPY_ARRAY_WRITEABLE } else { 0 },
                ptr::null_mut(),
            );
            let object: Bound<PyUntypedArray> =
                Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked();
            check(
                py,
                PY_ARRAY_API.PyArray_SetBaseObject(py, object.as_array_ptr(), owner.into_ptr()),
            )?;
            Ok(Self { object, dtype: Some(memory.dtype) })
        }
    }

    /// The type's name, for errors.
    pub fn type_name(&self) -> String {
        self.dtype.map_or_else(|| self.object.dtype().to_string(), |dtype| dtype.to_string())
    }

    /// Whether kernels can use the memory as it is. Alignment does not matter to them.
    #[inline]
    pub fn is_dense(&self) -> bool {
        self.object.is_c_contiguous() && self.has_native_order()
    }

    #[inline]
    pub fn has_native_order(&self) -> bool {
        self.object.dtype().is_native_byteorder() != Some(false)
    }

    pub fn is_writable(&self) -> bool {
        self.fields().flags & NPY_ARRAY_WRITEABLE != 0
    }

    /// This array if it is dense, or else a dense copy.
    #[inline]
    pub fn into_dense(self) -> PyResult<Self> {
        let Some(dtype) = self.dtype.filter(|_| !self.is_dense()) else { return Ok(self) };
        let py = self.object.py();
        // SAFETY: the call takes over our reference to the descriptor, and returns a new array or null.
        unsafe {
            let native = descriptor(py, dtype)?.into_dtype_ptr();
            let copy = PY_ARRAY_API.PyArray_FromArray(
                py,
                self.object.as_array_ptr(),
                native,
                NPY_ARRAY_C_CONTIGUOUS,
            );
            Ok(Self {
                object: Bound::from_owned_ptr_or_err(py, copy)?.cast_into_unchecked(),
                dtype: self.dtype,
            })
        }
    }

    pub fn copy_from(&self, source: &Self) -> PyResult<()> {
        let py = self.object.py();
        // SAFETY: both are live arrays.
        check(py, unsafe {
            PY_ARRAY_API.PyArray_CopyInto(
                py,
                self.object.as_array_ptr(),
                source.object.as_array_ptr(),
            )
        })
    }

    /// The memory of a dense array of a known type.
    #[inline]
    pub fn bytes(&self) -> *mut [u8] {
        ptr::slice_from_raw_parts_mut(
            self.fields().data.cast(),
            self.object.len() * self.dtype.map_or(0, DType::bytes),
        )
    }

    /// Where its first element is.
    pub fn start(&self) -> *mut u8 {
        self.fields().data.cast()
    }

    /// Whether any byte belongs to both arrays.
    pub fn overlaps(&self, other: &Self) -> PyResult<bool> {
        if !self.is_dense() || !other.is_dense() {
            let numpy = self.object.py().import("numpy")?;
            return numpy.call_method1("shares_memory", (&self.object, &other.object))?.is_truthy();
        }
        let addresses =
            |bytes: *mut [u8]| -> Range<usize> { bytes.addr()..bytes.addr() + bytes.len() };
        let (ours, theirs) = (addresses(self.bytes()), addresses(other.bytes()));
        Ok(ours.start.max(theirs.start) < ours.end.min(theirs.end))
    }

    #[inline]
    fn fields(&self) -> &npyffi::PyArrayObject_fields {
        fields_of(&self.object)
    }
}

pub fn check(py: Python, status: c_int) -> PyResult<()> {
    if status < 0 { Err(PyErr::fetch(py)) } else { Ok(()) }
}
