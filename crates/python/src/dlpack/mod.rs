//! Views of other libraries' tensors, through the DLPack protocol.

mod exchange;

use std::ffi::c_void;
use std::slice;

use numpy::PyUntypedArray;
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{IntoPyDict, PyCapsule};
use seamweld::DType;
use seamweld::cuda::{Card, Stream};
use smallvec::SmallVec;

use crate::array::{Array, Foreign};
use crate::error::invalid;

pub use exchange::Exchange;

/// `DLTensor`, which is also how an unversioned `DLManagedTensor` starts.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Tensor {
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
    deleter: Option<unsafe extern "C" fn(*mut Versioned)>,
    flags: u64,
    tensor: Tensor,
}

const READ_ONLY_OR_COPIED: u64 = 0b11;
/// The CPU, and memory that CUDA has pinned.
pub const HOST_DEVICES: [i32; 2] = [CPU, 3];
const CPU: i32 = 1;
pub const CUDA: i32 = 2;

/// The tensor that `export`, an object's `__dlpack__` method, gives; whether it may be written; and its capsule.
///
/// The capsule is left unconsumed, so its own destructor frees the tensor. A tensor on a GPU is ready for `stream`.
pub fn import<'py>(
    export: &Bound<'py, PyAny>,
    name: &str,
    stream: Option<Stream>,
) -> PyResult<(Tensor, bool, Bound<'py, PyAny>)> {
    let py = export.py();
    // The protocol calls the default stream 1.
    let options = stream.map(|stream| (intern!(py, "stream"), stream.0.max(1))).into_py_dict(py)?;
    options.set_item(intern!(py, "max_version"), (1, 0))?;
    let capsule = match export.call((), Some(&options)) {
        Err(error) if error.is_instance_of::<PyTypeError>(py) => {
            options.del_item(intern!(py, "max_version"))?;
            export.call((), Some(&options))?
        }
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
    Ok((*tensor, writable, capsule.into_any()))
}

/// DLPack cannot tell that PyTorch has put off a negation, so such a tensor would be read with the wrong sign.
pub fn refuse_pending_negation(value: &Bound<PyAny>, name: &str) -> PyResult<()> {
    match value.getattr_opt(intern!(value.py(), "is_neg"))? {
        Some(is_negated) if is_negated.call0()?.is_truthy()? => {
            Err(invalid(format!("'{name}' has a pending negation: call its resolve_neg() first")))
        }
        _ => Ok(()),
    }
}

/// Tells PyTorch that a tensor will be written, which DLPack hides and which could make a gradient wrong.
pub fn announce_write(value: &Bound<PyAny>, name: &str) -> PyResult<()> {
    static INCREMENT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let py = value.py();
    if value.is_instance_of::<PyUntypedArray>() || !value.hasattr(intern!(py, "is_inference"))? {
        return Ok(());
    }
    if value.getattr(intern!(py, "requires_grad"))?.is_truthy()? {
        return Err(invalid(format!("'{name}' requires a gradient, so it cannot be written")));
    }
    INCREMENT.import(py, "torch.autograd.graph", "increment_version")?.call1((value,)).map(drop)
}

/// A view of the tensor on the host that `export` gives. Its capsule becomes the view's base.
pub fn view<'py>(export: &Bound<'py, PyAny>, name: &str) -> PyResult<Array<'py>> {
    let (tensor, writable, capsule) = import(export, name, None)?;
    if !HOST_DEVICES.contains(&tensor.device_type) {
        let (kind, number) = tensor.device();
        return Err(invalid(format!(
            "'{name}' is on DLPack device ({kind}, {number}), but this call runs on the CPU's memory"
        )));
    }
    let dtype = tensor.dtype(name)?;
    let scaled = |values: &[i64], scale: usize| -> SmallVec<[isize; 8]> {
        values.iter().map(|&value| (value as isize).wrapping_mul(scale as isize)).collect()
    };
    let shape = scaled(tensor.shape(), 1);
    let strides = tensor.strides().map(|strides| scaled(strides, dtype.bytes()));
    let start = tensor.start();
    let memory = Foreign { start, dtype, shape: &shape, strides: strides.as_deref(), writable };
    // SAFETY: the producer keeps the memory that it described alive for as long as the capsule.
    unsafe { Array::over(memory, capsule) }
}

fn type_code(dtype: DType) -> u8 {
    match dtype {
        DType::BF16 => 4,
        DType::Bool => 6,
        _ if dtype.is_float() => 2,
        _ if dtype.is_signed() => 0,
        _ => 1,
    }
}

impl Tensor {
    /// A dense tensor on `card`. It borrows `shape`.
    pub fn on_card(card: &Card, address: u64, dtype: DType, shape: &[i64]) -> Self {
        let data = std::ptr::without_provenance_mut(address as usize);
        Self::dense((CUDA, card.number as i32), data, dtype, shape)
    }

    fn dense(device: (i32, i32), data: *mut u8, dtype: DType, shape: &[i64]) -> Self {
        Self {
            data,
            device_type: device.0,
            device_number: device.1,
            rank: shape.len() as i32,
            type_code: type_code(dtype),
            bits: 8 * dtype.bytes() as u8,
            lanes: 1,
            shape: shape.as_ptr(),
            strides: std::ptr::null(),
            byte_offset: 0,
        }
    }

    pub fn device(&self) -> (i32, i32) {
        (self.device_type, self.device_number)
    }

    /// Whether it is on `card`, or for none on the host.
    pub fn is_on(&self, card: Option<&Card>) -> bool {
        match card {
            Some(card) => self.device() == (CUDA, card.number as i32),
            None => HOST_DEVICES.contains(&self.device_type),
        }
    }

    pub fn address(&self) -> u64 {
        self.start().addr() as u64
    }

    pub fn start(&self) -> *mut u8 {
        self.data.wrapping_add(self.byte_offset as usize)
    }

    pub fn dtype(&self, name: &str) -> PyResult<DType> {
        let Self { type_code: code, bits, lanes, .. } = *self;
        let matches =
            |&dtype: &DType| (type_code(dtype), dtype.bytes() * 8, 1) == (code, bits.into(), lanes);
        DType::ALL.into_iter().find(matches).ok_or_else(|| {
            invalid(format!(
                "'{name}' has a type that Seamweld lacks: DLPack code {code}, {bits} bits"
            ))
        })
    }

    /// The type of the parts of its elements, if they are complex.
    pub fn complex_parts(&self) -> Option<DType> {
        match (self.type_code, self.bits, self.lanes) {
            (5, 64, 1) => Some(DType::F32),
            (5, 128, 1) => Some(DType::F64),
            _ => None,
        }
    }

    pub fn shape(&self) -> &[i64] {
        self.per_axis(self.shape)
    }

    pub fn strides(&self) -> Option<&[i64]> {
        (!self.strides.is_null()).then(|| self.per_axis(self.strides))
    }

    fn per_axis(&self, values: *const i64) -> &[i64] {
        if self.rank > 0 {
            // SAFETY: the protocol gives one length, and one stride unless that pointer is null, for each axis.
            unsafe { slice::from_raw_parts(values, self.rank as usize) }
        } else {
            &[]
        }
    }

    /// Whether it is row-major, with no gaps.
    pub fn is_dense(&self) -> bool {
        let mut axes = self.shape().iter().zip(self.strides().unwrap_or_default()).rev();
        let next =
            |step: i64, (&length, &stride)| (length == 1 || stride == step).then(|| step * length);
        self.shape().contains(&0) || axes.try_fold(1, next).is_some()
    }
}
