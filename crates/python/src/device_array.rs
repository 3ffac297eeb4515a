//! A result on a GPU, for callers whose library cannot be asked to make one.

use std::ffi::c_void;
use std::sync::Arc;

use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use seamweld::DType;
use seamweld::cuda::Memory;

use crate::array::type_name;
use crate::dlpack::{CUDA, Tensor};

/// A finished, dense result on a GPU. Any library's `from_dlpack` views it without a copy.
#[pyclass(frozen, module = "seamweld")]
pub struct DeviceArray(Arc<Contents>);

struct Contents {
    memory: Memory,
    dtype: DType,
    shape: Vec<i64>,
}

/// `DLManagedTensor`, and what keeps it valid.
#[repr(C)]
struct Exported {
    tensor: Tensor,
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Exported),
    _contents: Arc<Contents>,
}

impl DeviceArray {
    pub fn new(memory: Memory, dtype: DType, shape: Vec<i64>) -> Self {
        Self(Arc::new(Contents { memory, dtype, shape }))
    }
}

#[pymethods]
impl DeviceArray {
    /// The length of each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.0.shape)
    }

    /// NumPy's name for the type of its elements.
    #[getter]
    fn dtype(&self) -> String {
        type_name(self.0.dtype)
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        (CUDA, self.0.memory.card().number as i32)
    }

    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<i64>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        // The result is finished, so no stream need wait; and every version reads the oldest form.
        _ = (stream, max_version);
        if copy == Some(true) || dl_device.is_some_and(|device| device != self.__dlpack_device__())
        {
            return Err(PyBufferError::new_err("a result can only be viewed where it is"));
        }
        let Contents { memory, dtype, shape } = &*self.0;
        let tensor = Tensor::on_card(memory.card(), memory.address(), *dtype, shape);
        let exported = Exported {
            tensor,
            context: std::ptr::null_mut(),
            deleter: delete,
            _contents: self.0.clone(),
        };
        // SAFETY: the capsule owns the box until a consumer renames it, and the consumer does from then on.
        unsafe {
            let pointer = Box::into_raw(Box::new(exported)).cast();
            Bound::from_owned_ptr_or_err(
                py,
                ffi::PyCapsule_New(pointer, c"dltensor".as_ptr(), Some(drop_capsule)),
            )
        }
    }
}

impl Drop for Contents {
    /// A consumer may have used the memory on a stream that the pool knows nothing of.
    fn drop(&mut self) {
        _ = self.memory.card().enter().and_then(|current| current.wait_for_all());
    }
}

unsafe extern "C" fn delete(exported: *mut Exported) {
    // SAFETY: the protocol calls this once, with the pointer that it was given.
    drop(unsafe { Box::from_raw(exported) });
}

unsafe extern "C" fn drop_capsule(capsule: *mut ffi::PyObject) {
    // SAFETY: a capsule that still has its first name still owns its box.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, c"dltensor".as_ptr()) == 1 {
            delete(ffi::PyCapsule_GetPointer(capsule, c"dltensor".as_ptr()).cast());
        }
    }
}
