//! NVIDIA's driver, opened at run time so that one build works with and without it.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

use super::{Error, IpcHandle, Result};

/// Any of the driver's handles. They may be used from every thread.
pub(super) type Handle = usize;

/// `CUDA_KERNEL_NODE_PARAMS_v1`.
#[repr(C)]
pub(super) struct KernelNode {
    pub function: Handle,
    pub grid: [c_uint; 3],
    pub block: [c_uint; 3],
    pub shared_bytes: c_uint,
    pub parameters: *const *const u64,
    pub extra: usize,
}

/// `CUlaunchConfig`.
#[repr(C)]
pub(super) struct LaunchConfig {
    pub grid: [c_uint; 3],
    pub block: [c_uint; 3],
    pub shared_bytes: c_uint,
    pub stream: Handle,
    pub attributes: *const LaunchAttribute,
    pub attribute_count: c_uint,
}

/// `CUlaunchAttribute`.
#[repr(C)]
pub(super) struct LaunchAttribute {
    pub id: c_uint,
    pub value: [u64; 8],
}

/// The oldest driver that compiles PTX 8.0.
const OLDEST_VERSION: c_int = 12_000;
const OUT_OF_MEMORY: c_int = 2;

/// Attributes of a card: how many multiprocessors it has, and its compute capability.
pub(super) const MULTIPROCESSORS: c_int = 16;
pub(super) const MAJOR: c_int = 75;
pub(super) const MINOR: c_int = 76;
/// The flags of pinned memory that every card can address.
pub(super) const PORTABLE_AND_MAPPED: c_uint = 3;
/// The flag of a stream that does not wait for the default one.
pub(super) const INDEPENDENT: c_uint = 1;

/// What the driver has written into a buffer for text.
pub(super) fn text(buffer: &[u8]) -> String {
    CStr::from_bytes_until_nul(buffer).unwrap_or_default().to_string_lossy().into()
}

macro_rules! functions {
    ($($name:ident = $symbol:literal ($($parameter:ty),*);)*) => {
        pub(super) struct Driver {
            $(pub $name: unsafe extern "C" fn($($parameter),*) -> c_int,)*
            /// Since CUDA 12.3.
            pub add_edges: Option<AddEdges>,
            /// Since CUDA 12.8.
            pub copy_batch: Option<CopyBatch>,
        }

        impl Driver {
            fn bind(library: *mut c_void) -> Result<Self> {
                Ok(Self {
                    // SAFETY: these are the signatures in NVIDIA's header.
                    $($name: unsafe { function(library, $symbol) }.ok_or_else(|| Error::NoDriver(format!("it lacks {:?}", $symbol)))?,)*
                    // SAFETY: as above.
                    add_edges: unsafe { function(library, c"cuGraphAddDependencies_v2") },
                    // SAFETY: as above.
                    copy_batch: unsafe { function(library, c"cuMemcpyBatchAsync") },
                })
            }
        }
    };
}

type AddEdges =
    unsafe extern "C" fn(Handle, *const Handle, *const Handle, *const [u8; 8], usize) -> c_int;

/// The first version, which later drivers keep. Its last but one parameter receives the copy that failed.
type CopyBatch = unsafe extern "C" fn(
    *const u64,
    *const u64,
    *const usize,
    usize,
    *const [c_uint; 6],
    *const usize,
    usize,
    *mut usize,
    Handle,
) -> c_int;

functions! {
    init = c"cuInit"(c_uint);
    error_string = c"cuGetErrorString"(c_int, *mut *const c_char);
    device_count = c"cuDeviceGetCount"(*mut c_int);
    device = c"cuDeviceGet"(*mut c_int, c_int);
    device_name = c"cuDeviceGetName"(*mut u8, c_int, c_int);
    device_attribute = c"cuDeviceGetAttribute"(*mut c_int, c_int, c_int);
    retain_context = c"cuDevicePrimaryCtxRetain"(*mut Handle, c_int);
    current_context = c"cuCtxGetCurrent"(*mut Handle);
    set_context = c"cuCtxSetCurrent"(Handle);
    synchronize_context = c"cuCtxSynchronize"();
    synchronize_stream = c"cuStreamSynchronize"(Handle);
    is_capturing = c"cuStreamIsCapturing"(Handle, *mut c_int);
    create_event = c"cuEventCreate"(*mut Handle, c_uint);
    record_event = c"cuEventRecord"(Handle, Handle);
    synchronize_event = c"cuEventSynchronize"(Handle);
    destroy_event = c"cuEventDestroy_v2"(Handle);
    allocate = c"cuMemAlloc_v2"(*mut u64, usize);
    free = c"cuMemFree_v2"(u64);
    allocate_pinned = c"cuMemHostAlloc"(*mut usize, usize, c_uint);
    free_pinned = c"cuMemFreeHost"(usize);
    upload = c"cuMemcpyHtoDAsync_v2"(u64, *const u8, usize, Handle);
    download = c"cuMemcpyDtoHAsync_v2"(*mut u8, u64, usize, Handle);
    copy = c"cuMemcpyDtoDAsync_v2"(u64, u64, usize, Handle);
    load_library = c"cuLibraryLoadData"(*mut Handle, *const c_char, usize, usize, c_uint, usize, usize, c_uint);
    unload_library = c"cuLibraryUnload"(Handle);
    library_module = c"cuLibraryGetModule"(*mut Handle, Handle);
    module_function = c"cuModuleGetFunction"(*mut Handle, Handle, *const c_char);
    set_function_attribute = c"cuFuncSetAttribute"(Handle, c_int, c_int);
    encode_tensor_map = c"cuTensorMapEncodeTiled"(*mut u64, c_int, c_uint, u64, *const u64, *const u64, *const u32, *const u32, c_int, c_int, c_int, c_int);
    launch = c"cuLaunchKernelEx"(*const LaunchConfig, Handle, *const *const u64, usize);
    create_graph = c"cuGraphCreate"(*mut Handle, c_uint);
    add_kernel = c"cuGraphAddKernelNode"(*mut Handle, Handle, *const Handle, usize, *const KernelNode);
    instantiate = c"cuGraphInstantiateWithFlags"(*mut Handle, Handle, u64);
    update_kernel = c"cuGraphExecKernelNodeSetParams"(Handle, Handle, *const KernelNode);
    launch_graph = c"cuGraphLaunch"(Handle, Handle);
    destroy_executable = c"cuGraphExecDestroy"(Handle);
    destroy_graph = c"cuGraphDestroy"(Handle);
    device_bus = c"cuDeviceGetPCIBusId"(*mut u8, c_int, c_int);
    device_memory = c"cuDeviceTotalMem_v2"(*mut usize, c_int);
    can_reach_peer = c"cuDeviceCanAccessPeer"(*mut c_int, c_int, c_int);
    reach_peer = c"cuCtxEnablePeerAccess"(Handle, c_uint);
    create_stream = c"cuStreamCreate"(*mut Handle, c_uint);
    destroy_stream = c"cuStreamDestroy_v2"(Handle);
    elapsed_time = c"cuEventElapsedTime"(*mut f32, Handle, Handle);
    free_memory = c"cuMemGetInfo_v2"(*mut usize, *mut usize);
    allocate_managed = c"cuMemAllocManaged"(*mut u64, usize, c_uint);
    pin = c"cuMemHostRegister_v2"(usize, usize, c_uint);
    unpin = c"cuMemHostUnregister"(usize);
    copy_anywhere = c"cuMemcpyAsync"(u64, u64, usize, Handle);
    fill = c"cuMemsetD8Async"(u64, u8, usize, Handle);
    granularity = c"cuMemGetAllocationGranularity"(*mut usize, *const [u64; 4], c_uint);
    create_physical = c"cuMemCreate"(*mut u64, usize, *const [u64; 4], u64);
    release_physical = c"cuMemRelease"(u64);
    export_physical = c"cuMemExportToShareableHandle"(*mut u8, u64, c_uint, u64);
    import_physical = c"cuMemImportFromShareableHandle"(*mut u64, *const u8, c_uint);
    reserve_addresses = c"cuMemAddressReserve"(*mut u64, usize, usize, u64, u64);
    free_addresses = c"cuMemAddressFree"(u64, usize);
    map = c"cuMemMap"(u64, usize, usize, u64, u64);
    unmap = c"cuMemUnmap"(u64, usize);
    set_access = c"cuMemSetAccess"(u64, usize, *const [c_uint; 3], usize);
    device_on_bus = c"cuDeviceGetByPCIBusId"(*mut c_int, *const c_char);
    pointer_attributes = c"cuPointerGetAttributes"(c_uint, *const c_int, *mut *mut c_void, u64);
    export_ipc = c"cuIpcGetMemHandle"(*mut IpcHandle, u64);
    open_ipc = c"cuIpcOpenMemHandle_v2"(*mut u64, IpcHandle, c_uint);
    close_ipc = c"cuIpcCloseMemHandle"(u64);
    write_word = c"cuStreamWriteValue64_v2"(Handle, u64, u64, c_uint);
    query_stream = c"cuStreamQuery"(Handle);
    query_event = c"cuEventQuery"(Handle);
    await_event = c"cuStreamWaitEvent"(Handle, Handle, c_uint);
}

/// Calls the driver, and turns a failure into an error that names the function.
macro_rules! call {
    ($driver:expr, $name:ident($($argument:expr),*)) => {
        $driver.check(stringify!($name), ($driver.$name)($($argument),*))
    };
}

pub(super) use call;

/// # Safety
/// `F` must be the type of the function.
unsafe fn function<F>(library: *mut c_void, name: &CStr) -> Option<F> {
    // SAFETY: the library stays open, and the caller names the type.
    unsafe {
        let address = libc::dlsym(library, name.as_ptr());
        (!address.is_null()).then(|| std::mem::transmute_copy(&address))
    }
}

impl Driver {
    pub fn get() -> Result<&'static Self> {
        static DRIVER: OnceLock<Result<Driver>> = OnceLock::new();
        DRIVER.get_or_init(Self::open).as_ref().map_err(Clone::clone)
    }

    fn open() -> Result<Self> {
        // SAFETY: the name is a C string, and so is the message of a failure.
        let library = unsafe {
            let library = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW);
            if library.is_null() {
                return Err(Error::NoDriver(
                    CStr::from_ptr(libc::dlerror()).to_string_lossy().into(),
                ));
            }
            library
        };
        let mut version = 0;
        // SAFETY: every driver has this function, which writes one integer.
        unsafe {
            type Version = unsafe extern "C" fn(*mut c_int) -> c_int;
            function::<Version>(library, c"cuDriverGetVersion").map(|get| get(&mut version));
        }
        if version < OLDEST_VERSION {
            return Err(Error::OldDriver { major: version / 1000, minor: version % 1000 / 10 });
        }
        let driver = Self::bind(library)?;
        // SAFETY: it takes only flags.
        match unsafe { (driver.init)(0) } {
            0 => Ok(driver),
            status => Err(Error::NoDriver(driver.describe(status))),
        }
    }

    #[inline]
    pub fn check(&self, action: &'static str, status: c_int) -> Result<()> {
        match status {
            0 => Ok(()),
            OUT_OF_MEMORY => Err(Error::OutOfMemory(format!(
                "the driver could not {}",
                action.replace('_', " ")
            ))),
            _ => Err(Error::Driver { action, reason: self.describe(status) }),
        }
    }

    #[cold]
    fn describe(&self, status: c_int) -> String {
        let mut text = std::ptr::null();
        // SAFETY: on success the driver points at a C string of its own.
        unsafe {
            match (self.error_string)(status, &mut text) {
                0 => CStr::from_ptr(text).to_string_lossy().into(),
                _ => format!("error {status}"),
            }
        }
    }
}
