//! DLPack's C interface, through which a library describes its tensors, names its stream and makes results.

use std::collections::VecDeque;
use std::ffi::{CStr, c_char, c_int};
use std::mem::MaybeUninit;
use std::sync::{Mutex, PoisonError};

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyCapsule, PyType};
use pyo3::{ffi, intern};
use seamweld::cuda::{self, Card, Stream};
use seamweld::{DType, Recycled};

use super::{CPU, CUDA, Tensor, Versioned};
use crate::array::check;
use crate::error::raise_run;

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
            _ => Err(raise_run(cuda::Error::OutOfMemory(reason))),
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
