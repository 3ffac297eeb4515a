//! Views of other libraries' tensors, through the DLPack protocol.

use std::collections::VecDeque;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::slice;
use std::sync::{Mutex, PoisonError};

use numpy::PyUntypedArray;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{IntoPyDict, PyCapsule, PyType};
use pyo3::{ffi, intern};
use seamweld::cuda::{self, Card, Stream};
use seamweld::{DType, Recycled, RunError};
use smallvec::SmallVec;

use crate::array::{Array, Foreign, check};
use crate::error::{invalid, raise};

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

/// `DLPackExchangeAPI`: a library's C functions, which take nanoseconds where its Python methods take microseconds.
#[repr(C)]
pub struct Exchange {
    major: u32,
    minor: u32,
    older: usize,
    allocate:
        unsafe extern "C" fn(*const Tensor, *mut *mut Versioned, *mut String, SetError) -> c_int,
    export: usize,
    adopt: unsafe extern "C" fn(*mut Versioned, *mut *mut ffi::PyObject) -> c_int,
    describe: Option<unsafe extern "C" fn(*mut ffi::PyObject, *mut Tensor) -> c_int>,
    stream: unsafe extern "C" fn(i32, i32, *mut usize) -> c_int,
}

type SetError = unsafe extern "C" fn(*mut String, *const c_char, *const c_char);

impl Exchange {
    /// The functions of the library that `value` comes from, if it has them all.
    #[inline]
    pub fn of(value: &Bound<PyAny>) -> PyResult<Option<&'static Self>> {
        /// The first type that had them. Few processes see a second.
        static USUAL: PyOnceLock<(Py<PyType>, &'static Exchange)> = PyOnceLock::new();
        if let Some((usual, table)) = USUAL.get(value.py())
            && usual.as_ptr() == value.get_type_ptr().cast()
        {
            return Ok(Some(table));
        }
        let table = Self::look_up(value)?;
        table.map(|table| USUAL.set(value.py(), (value.get_type().unbind(), table)));
        Ok(table)
    }

    fn look_up(value: &Bound<PyAny>) -> PyResult<Option<&'static Self>> {
        const NAME: Option<&CStr> = Some(c"dlpack_exchange_api");
        let attribute =
            value.get_type().getattr_opt(intern!(value.py(), "__dlpack_c_exchange_api__"))?;
        let capsule = attribute.and_then(|attribute| attribute.cast_into::<PyCapsule>().ok());
        let Some(capsule) = capsule.filter(|capsule| capsule.is_valid_checked(NAME)) else {
            return Ok(None);
        };
        let pointer = capsule.pointer_checked(NAME)?;
        // SAFETY: every version starts with its major number, and the table lives as long as the process.
        let table =
            unsafe { (pointer.cast::<u32>().read() == 1).then(|| pointer.cast::<Self>().as_ref()) };
        Ok(table.filter(|table| table.describe.is_some()))
    }

    /// What `value`, one of the library's tensors, is right now.
    pub fn describe(&self, value: &Bound<PyAny>) -> PyResult<Tensor> {
        let (describe, mut tensor) =
            (self.describe.expect("`of` has seen it"), MaybeUninit::uninit());
        // SAFETY: on success the function has filled the tensor.
        unsafe {
            check(value.py(), describe(value.as_ptr(), tensor.as_mut_ptr()))?;
            Ok(tensor.assume_init())
        }
    }

    /// The stream that the library now works on.
    pub fn stream(&self, py: Python, card: &Card) -> PyResult<Stream> {
        let mut stream = 0;
        // SAFETY: it writes one handle.
        check(py, unsafe { (self.stream)(CUDA, card.number as i32, &mut stream) })?;
        Ok(Stream(stream))
    }

    /// One of the library's own tensors like `prototype`, for work on `stream`, and its address.
    pub fn allocate<'py>(
        &'static self,
        py: Python<'py>,
        prototype: &Tensor,
        stream: Stream,
    ) -> PyResult<(Bound<'py, PyAny>, u64)> {
        let managed = match Loan::is_worthwhile(prototype) {
            true => Box::into_raw(Loan::new(self, prototype, stream)?).cast(),
            false => self.allocate_managed(prototype)?,
        };
        // SAFETY: it has just been made, and is ours to give.
        unsafe {
            let address = (*managed).tensor.address();
            Ok((self.give(py, managed)?, address))
        }
    }

    /// One of the library's own tensors on the host, which owns `memory`. The strides must stay inside that.
    pub fn wrap<'py>(
        &self,
        py: Python<'py>,
        mut memory: Recycled,
        dtype: DType,
        [shape, strides]: [&[i64]; 2],
    ) -> PyResult<Bound<'py, PyAny>> {
        #[repr(C)]
        struct Owned(Versioned, Recycled, Vec<i64>);
        unsafe extern "C" fn delete(owned: *mut Versioned) {
            // SAFETY: the protocol calls this once, with the pointer that it was given: the start of a box.
            drop(unsafe { Box::from_raw(owned.cast::<Owned>()) });
        }
        let axes = [shape, strides].concat();
        let (shape, strides) = axes.split_at(shape.len());
        let dense = Tensor::dense((CPU, 0), memory.as_mut_ptr(), dtype, shape);
        let versioned = Versioned {
            major: 1,
            minor: 0,
            context: std::ptr::null_mut(),
            deleter: Some(delete),
            flags: 0,
            tensor: Tensor { strides: strides.as_ptr(), ..dense },
        };
        // SAFETY: the box owns all that the tensor points to.
        unsafe { self.give(py, Box::into_raw(Box::new(Owned(versioned, memory, axes))).cast()) }
    }

    /// # Safety
    /// `managed` must be valid, and passes to the library.
    unsafe fn give<'py>(
        &self,
        py: Python<'py>,
        managed: *mut Versioned,
    ) -> PyResult<Bound<'py, PyAny>> {
        let mut object = std::ptr::null_mut();
        // SAFETY: on success the call gives a new reference.
        unsafe {
            check(py, (self.adopt)(managed, &mut object))?;
            Ok(Bound::from_owned_ptr(py, object))
        }
    }

    fn allocate_managed(&self, prototype: &Tensor) -> PyResult<*mut Versioned> {
        unsafe extern "C" fn keep_reason(
            reason: *mut String,
            _kind: *const c_char,
            message: *const c_char,
        ) {
            // SAFETY: the first is the pointer that we passed, and the message is a C string.
            unsafe { *reason = CStr::from_ptr(message).to_string_lossy().into() };
        }
        let (mut managed, mut reason) = (std::ptr::null_mut(), String::new());
        // SAFETY: it writes one pointer, or else a reason.
        match unsafe { (self.allocate)(prototype, &mut managed, &mut reason, keep_reason) } {
            0 => Ok(managed),
            _ => Err(raise(RunError::from(cuda::Error::OutOfMemory(reason)).into())),
        }
    }
}

/// A small result that comes back to us when its last user lets go, since the library's allocator takes as long
/// as a launch. Like the library, we reuse it only on the stream that it was made for.
#[repr(C)]
struct Loan {
    /// `owner`, with our deleter.
    lent: Versioned,
    owner: *mut Versioned,
    library: &'static Exchange,
    stream: Stream,
}

// SAFETY: the protocol lets any thread use and delete a tensor.
unsafe impl Send for Loan {}

/// Most recently returned last.
static RETURNED: Mutex<VecDeque<Box<Loan>>> = Mutex::new(VecDeque::new());

impl Loan {
    const MOST_BYTES: i64 = 1 << 20;
    const MOST_RETURNED: usize = 16;

    fn is_worthwhile(prototype: &Tensor) -> bool {
        prototype.shape().iter().product::<i64>()
            <= Self::MOST_BYTES / i64::from(prototype.bits / 8)
    }

    fn new(library: &'static Exchange, prototype: &Tensor, stream: Stream) -> PyResult<Box<Self>> {
        let kind = |tensor: &Tensor| (tensor.device(), tensor.type_code, tensor.bits);
        let serves = |loan: &Self| {
            std::ptr::eq(loan.library, library)
                && (loan.stream, kind(&loan.lent.tensor)) == (stream, kind(prototype))
                && loan.lent.tensor.shape() == prototype.shape()
        };
        let mut returned = RETURNED.lock().unwrap_or_else(PoisonError::into_inner);
        let index = returned.iter().rposition(|loan| serves(loan));
        if let Some(loan) = index.and_then(|index| returned.remove(index)) {
            return Ok(loan);
        }
        drop(returned);
        let owner = library.allocate_managed(prototype)?;
        // SAFETY: the library has just made it, and it lives until the loan is dropped.
        let lent = Versioned { deleter: Some(Self::take_back), ..unsafe { owner.read() } };
        Ok(Box::new(Self { lent, owner, library, stream }))
    }

    unsafe extern "C" fn take_back(lent: *mut Versioned) {
        let mut returned = RETURNED.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the protocol calls this once, with the pointer that it was given: the start of a box.
        returned.push_back(unsafe { Box::from_raw(lent.cast()) });
        let oldest = (returned.len() > Self::MOST_RETURNED).then(|| returned.pop_front());
        // The library's deleter runs without our lock.
        drop((returned, oldest));
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        // SAFETY: the tensor is ours, and nobody uses it any more.
        unsafe { (*self.owner).deleter.map(|delete| delete(self.owner)) };
    }
}
