//! Views of other libraries' tensors, through the DLPack protocol.

use std::ffi::c_void;
use std::slice;

use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyCapsule};
use seamweld::DType;
use smallvec::SmallVec;

use crate::array::{Array, Foreign};
use crate::error::invalid;

/// `DLTensor`, which is also how an unversioned `DLManagedTensor` starts.
#[repr(C)]
struct Tensor {
    data: *mut u8,
    device_type: i32,
    device_number: i32,
    rank: i32,
    type_code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// In elements. Null means row-major.
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    major: u32,
    minor: u32,
    context: *mut c_void,
    deleter: *mut c_void,
    flags: u64,
    tensor: Tensor,
}

const READ_ONLY_OR_COPIED: u64 = 0b11;
/// The CPU, and memory that CUDA has pinned.
const HOST_DEVICES: [i32; 2] = [1, 3];

/// A view of the tensor that `export`, an object's `__dlpack__` method, gives.
///
/// The capsule is left unconsumed and becomes the view's base, so its own destructor frees the tensor.
pub fn view<'py>(export: &Bound<'py, PyAny>, name: &str) -> PyResult<Array<'py>> {
    let py = export.py();
    let capsule =
        match export.call((), Some(&[(intern!(py, "max_version"), (1, 0))].into_py_dict(py)?)) {
            Err(error) if error.is_instance_of::<PyTypeError>(py) => export.call0()?,
            outcome => outcome?,
        };
    let capsule = capsule.cast_into::<PyCapsule>()?;
    let (tensor, writable) = if capsule.is_valid_checked(Some(c"dltensor_versioned")) {
        let pointer = capsule.pointer_checked(Some(c"dltensor_versioned"))?;
        // SAFETY: every version starts with its major number.
        if unsafe { pointer.cast::<u32>().read() } != 1 {
            return Err(invalid(format!("'{name}' uses a version of DLPack other than 1")));
        }
        // SAFETY: that is what a capsule of this name and version holds while it lives.
        let versioned = unsafe { pointer.cast::<Versioned>().as_ref() };
        (&versioned.tensor, versioned.flags & READ_ONLY_OR_COPIED == 0)
    } else {
        // SAFETY: that is what a capsule of this name holds while it lives.
        (unsafe { capsule.pointer_checked(Some(c"dltensor"))?.cast::<Tensor>().as_ref() }, true)
    };
    if !HOST_DEVICES.contains(&tensor.device_type) {
        let (kind, number) = (tensor.device_type, tensor.device_number);
        return Err(invalid(format!(
            "'{name}' is on DLPack device ({kind}, {number}), but the model runs on the CPU"
        )));
    }
    let dtype = tensor.dtype().ok_or_else(|| {
        invalid(format!(
            "'{name}' has a type that Seamweld lacks: DLPack code {}, {} bits",
            tensor.type_code, tensor.bits
        ))
    })?;
    let per_axis = |values: *const i64, scale: usize| -> SmallVec<[isize; 8]> {
        let values = if tensor.rank > 0 {
            // SAFETY: the protocol gives one length, and one stride unless that pointer is null, for each axis.
            unsafe { slice::from_raw_parts(values, tensor.rank as usize) }
        } else {
            &[]
        };
        values.iter().map(|&value| (value as isize).wrapping_mul(scale as isize)).collect()
    };
    let shape = per_axis(tensor.shape, 1);
    let strides = (!tensor.strides.is_null()).then(|| per_axis(tensor.strides, dtype.bytes()));
    let start = tensor.data.wrapping_add(tensor.byte_offset as usize);
    let memory = Foreign { start, dtype, shape: &shape, strides: strides.as_deref(), writable };
    // SAFETY: the producer keeps the memory that it described alive for as long as the capsule.
    unsafe { Array::over(memory, capsule.into_any()) }
}

impl Tensor {
    fn dtype(&self) -> Option<DType> {
        let code = |dtype: DType| match dtype {
            DType::BF16 => 4,
            DType::Bool => 6,
            _ if dtype.is_float() => 2,
            _ if dtype.is_signed() => 0,
            _ => 1,
        };
        let matches = |&dtype: &DType| {
            code(dtype) == self.type_code && dtype.bytes() * 8 == usize::from(self.bits)
        };
        DType::ALL.into_iter().find(matches).filter(|_| self.lanes == 1)
    }
}
