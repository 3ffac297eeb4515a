//! UCX's library, opened at run time so that one build works with and without it.
//!
//! Each structure starts with a mask of the fields that are set, and later versions only append to it.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::mem::MaybeUninit;
use std::sync::OnceLock;

use crate::error::{Result, ensure};
use crate::{Error, ErrorKind};

/// Any of UCX's handles.
pub type Handle = usize;
/// `ucs_status_t`: zero for success, and negative for a failure.
pub type Status = i8;
/// `ucs_status_ptr_t`: a status, or else a request in flight.
pub type Outcome = isize;

/// The interface that is declared here.
pub const VERSION: (c_uint, c_uint) = (1, 13);

/// `ucp_params_t`.
#[derive(Default)]
#[repr(C)]
pub struct ContextParameters {
    pub mask: u64,
    pub features: u64,
    pub unused: [u64; 4],
    pub workers_share_it: c_int,
}

/// `ucp_context_attr_t`.
#[derive(Default)]
#[repr(C)]
pub struct ContextAttributes {
    pub mask: u64,
    pub unused: [u64; 2],
    pub memory_types: u64,
}

/// `ucp_worker_params_t`.
#[repr(C)]
pub struct WorkerParameters {
    pub mask: u64,
    pub thread_mode: c_uint,
}

/// `ucp_ep_params_t`.
#[repr(C)]
pub struct EndpointParameters {
    pub mask: u64,
    pub address: *const u8,
    pub error_mode: c_uint,
    pub on_error: unsafe extern "C" fn(*const c_void, Handle, Status),
    pub argument: *const c_void,
}

/// `ucp_mem_map_params_t`.
#[repr(C)]
pub struct MapParameters {
    pub mask: u64,
    pub address: usize,
    pub len: usize,
    pub flags: c_uint,
    pub protection: c_uint,
    pub memory_type: c_uint,
}

/// `ucp_request_param_t`.
#[derive(Default)]
#[repr(C)]
pub struct RequestParameters {
    pub mask: u32,
    pub flags: u32,
    pub unused: [u64; 5],
    pub memory_type: c_uint,
    pub also_unused: u64,
    pub memory: Handle,
}

macro_rules! functions {
    ($($name:ident = $symbol:literal ($($parameter:ty),*) $(-> $result:ty)?;)*) => {
        pub struct Library {
            $(pub $name: unsafe extern "C" fn($($parameter),*) $(-> $result)?,)*
        }

        impl Library {
            fn bind(library: &libloading::Library) -> Result<Self, libloading::Error> {
                // SAFETY: these are the signatures in UCX's header, and the library is never closed.
                unsafe { Ok(Self { $($name: *library.get($symbol)?,)* }) }
            }
        }
    };
}

functions! {
    version = "ucp_get_version"(*mut c_uint, *mut c_uint, *mut c_uint);
    describe = "ucs_status_string"(Status) -> *const c_char;
    read_config = "ucp_config_read"(*const c_char, *const c_char, *mut Handle) -> Status;
    modify_config = "ucp_config_modify"(Handle, *const c_char, *const c_char) -> Status;
    release_config = "ucp_config_release"(Handle);
    init = "ucp_init_version"(c_uint, c_uint, *const ContextParameters, Handle, *mut Handle) -> Status;
    query = "ucp_context_query"(Handle, *mut ContextAttributes) -> Status;
    clean_up = "ucp_cleanup"(Handle);
    map = "ucp_mem_map"(Handle, *const MapParameters, *mut Handle) -> Status;
    unmap = "ucp_mem_unmap"(Handle, Handle) -> Status;
    pack_key = "ucp_rkey_pack"(Handle, Handle, *mut *const u8, *mut usize) -> Status;
    release_packed = "ucp_rkey_buffer_release"(*const u8);
    unpack_key = "ucp_ep_rkey_unpack"(Handle, *const u8, *mut Handle) -> Status;
    destroy_key = "ucp_rkey_destroy"(Handle);
    create_worker = "ucp_worker_create"(Handle, *const WorkerParameters, *mut Handle) -> Status;
    destroy_worker = "ucp_worker_destroy"(Handle);
    address = "ucp_worker_get_address"(Handle, *mut *const u8, *mut usize) -> Status;
    release_address = "ucp_worker_release_address"(Handle, *const u8);
    descriptor = "ucp_worker_get_efd"(Handle, *mut c_int) -> Status;
    progress = "ucp_worker_progress"(Handle) -> c_uint;
    arm = "ucp_worker_arm"(Handle) -> Status;
    create_endpoint = "ucp_ep_create"(Handle, *const EndpointParameters, *mut Handle) -> Status;
    close_endpoint = "ucp_ep_close_nbx"(Handle, *const RequestParameters) -> Outcome;
    flush = "ucp_ep_flush_nbx"(Handle, *const RequestParameters) -> Outcome;
    get = "ucp_get_nbx"(Handle, usize, usize, u64, Handle, *const RequestParameters) -> Outcome;
    put = "ucp_put_nbx"(Handle, usize, usize, u64, Handle, *const RequestParameters) -> Outcome;
    check_request = "ucp_request_check_status"(Handle) -> Status;
    free_request = "ucp_request_free"(Handle);
}

impl Library {
    pub fn get() -> Result<&'static Self> {
        static LIBRARY: OnceLock<Result<Library>> = OnceLock::new();
        LIBRARY.get_or_init(Self::open).as_ref().map_err(Clone::clone)
    }

    fn open() -> Result<Self> {
        let missing = |error: libloading::Error| {
            let cause = std::error::Error::source(&error).unwrap_or(&error);
            ErrorKind::Unsupported.because(format_args!("UCX cannot be loaded: {cause}"))
        };
        // SAFETY: UCX may be loaded at any time.
        let library = keeping_signals(|| unsafe { libloading::Library::new("libucp.so.0") });
        let ucx = Self::bind(Box::leak(library.map_err(missing)?.into())).map_err(missing)?;
        let [mut major, mut minor, mut release] = [0; 3];
        // SAFETY: it writes three numbers.
        unsafe { (ucx.version)(&mut major, &mut minor, &mut release) };
        ensure!(
            (major, minor) >= VERSION,
            Unsupported,
            "UCX is {major}.{minor}, and 1.13 is needed"
        );
        Ok(ucx)
    }

    pub fn check(&self, kind: ErrorKind, action: &str, status: Status) -> Result<()> {
        if status < 0 { Err(self.error(kind, action, status)) } else { Ok(()) }
    }

    #[cold]
    pub fn error(&self, kind: ErrorKind, action: &str, status: Status) -> Error {
        // SAFETY: it gives a C string for any status.
        let reason = unsafe { CStr::from_ptr((self.describe)(status)) }.to_string_lossy();
        kind.because(format_args!("UCX could not {action}: {reason}"))
    }
}

/// UCX takes these signals when it is loaded, so that a hang-up would no longer end the process.
fn keeping_signals<T>(load: impl FnOnce() -> T) -> T {
    let actions =
        [libc::SIGHUP, libc::SIGILL, libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE].map(|signal| {
            let mut action = MaybeUninit::<libc::sigaction>::zeroed();
            // SAFETY: it only writes the present action.
            unsafe { libc::sigaction(signal, std::ptr::null(), action.as_mut_ptr()) };
            (signal, action)
        });
    let loaded = load();
    for (signal, action) in actions {
        // SAFETY: this is the action that the process had.
        unsafe { libc::sigaction(signal, action.as_ptr(), std::ptr::null_mut()) };
    }
    loaded
}
