//! The part of UCX that RDMA needs: a context for an engine, and memory that is registered with it.

mod library;
mod worker;

use std::collections::BTreeMap;
use std::ffi::{CString, c_uint};
use std::sync::{Arc, OnceLock};
use std::{fs, ptr, slice};

use library::{ContextAttributes, ContextParameters, Handle, Library, MapParameters, VERSION};
pub use worker::{Operation, Worker};

use crate::error::{Result, ensure};
use crate::{Config, ErrorKind, Memory};

/// UCX's number for the memory of NVIDIA's GPUs. That of the host is zero.
const CUDA: c_uint = 1;

/// An engine's context, which is made when a link first wants it.
#[derive(Default)]
pub struct Fabric(OnceLock<Result<Arc<Context>>>);

pub struct Context {
    ucx: &'static Library,
    handle: Handle,
    reaches_gpus: bool,
}

/// Memory that NICs may reach. It must be dropped before that memory is.
pub struct Registration {
    pub context: Arc<Context>,
    handle: Handle,
    memory_type: c_uint,
    /// What lets a peer reach it.
    pub packed_key: Vec<u8>,
}

impl Fabric {
    pub fn context(&self, config: &Config) -> Result<&Arc<Context>> {
        ensure!(
            config.encrypt == Some(false),
            Denied,
            "RDMA is not encrypted, so both engines need `encrypt` turned off"
        );
        self.0
            .get_or_init(|| Context::new(&config.ucx).map(Arc::new))
            .as_ref()
            .map_err(Clone::clone)
    }
}

impl Context {
    fn new(wishes: &BTreeMap<String, String>) -> Result<Self> {
        const FEATURES_AND_SHARING: u64 = 1 | 32;
        const REMOTE_ACCESS_AND_WAKING: u64 = 2 | 16;
        const MEMORY_TYPES: u64 = 4;
        let has_card =
            fs::read_dir("/sys/class/infiniband").is_ok_and(|mut it| it.next().is_some());
        ensure!(has_card || wishes.contains_key("TLS"), Unsupported, "there is no RDMA device");
        wishes.get("TLS").map_or(Ok(()), |names| check_transports(names))?;
        // UCX's cache would leave deregistered memory within the NIC's reach. It would warn, on standard output, of a
        // `cuda_copy` that it lacks. Its shared memory notices a lost peer only if asked to.
        let usual = [
            ("TLS", "ib,cuda_copy"),
            ("RCACHE_ENABLE", "n"),
            ("WARN_INVALID_CONFIG", "n"),
            ("MM_ERROR_HANDLING", "y"),
        ];
        let settings =
            usual.into_iter().chain(wishes.iter().map(|(name, value)| (&**name, &**value)));
        let (ucx, mut config, mut handle) = (Library::get()?, 0, 0);
        let parameters = ContextParameters {
            mask: FEATURES_AND_SHARING,
            features: REMOTE_ACCESS_AND_WAKING,
            workers_share_it: 1,
            ..Default::default()
        };
        let mut attributes = ContextAttributes { mask: MEMORY_TYPES, ..Default::default() };
        // SAFETY: each call writes one handle or the fields of its mask, and the configuration is released once.
        unsafe {
            let read = (ucx.read_config)(ptr::null(), ptr::null(), &mut config);
            ucx.check(ErrorKind::Invalid, "read its variables", read)?;
            let started = settings.into_iter().try_for_each(|(name, value)| {
                let action = format!("set {name} to '{value}'");
                let [name, value] = [name, value].map(|it| CString::new(it).unwrap_or_default());
                let status = (ucx.modify_config)(config, name.as_ptr(), value.as_ptr());
                ucx.check(ErrorKind::Invalid, &action, status)
            });
            let started = started.and_then(|()| {
                let status = (ucx.init)(VERSION.0, VERSION.1, &parameters, config, &mut handle);
                ucx.check(ErrorKind::Unsupported, "start", status)
            });
            (ucx.release_config)(config);
            started?;
            (ucx.query)(handle, &mut attributes);
        }
        Ok(Self { ucx, handle, reaches_gpus: attributes.memory_types >> CUDA & 1 == 1 })
    }

    /// Lets NICs read `memory`, and peers write it if `writable`.
    pub fn register(self: &Arc<Self>, memory: &Memory, writable: bool) -> Result<Registration> {
        const RANGE_PROTECTION_AND_TYPE: u64 = 1 | 2 | 8 | 16;
        const READ_HERE_AND_THERE: c_uint = 1 | 256;
        const WRITE_HERE: c_uint = 2;
        const WRITE_THERE: c_uint = 512;
        let current = memory.card().map(|card| card.enter()).transpose()?;
        ensure!(
            current.is_none() || self.reaches_gpus,
            Unsupported,
            "this UCX has no CUDA support"
        );
        let (ucx, memory_type) = (self.ucx, if current.is_some() { CUDA } else { 0 });
        let parameters = MapParameters {
            mask: RANGE_PROTECTION_AND_TYPE,
            address: memory.as_ptr() as usize,
            len: memory.len(),
            flags: 0,
            protection: READ_HERE_AND_THERE
                | if memory.is_writable() { WRITE_HERE } else { 0 }
                | if writable { WRITE_THERE } else { 0 },
            memory_type,
        };
        let (mut handle, mut packed, mut len) = (0, ptr::null(), 0);
        // SAFETY: the range is valid, and each call writes what it is given places for. The key is copied before it is
        // released.
        unsafe {
            let mapped = (ucx.map)(self.handle, &parameters, &mut handle);
            ucx.check(ErrorKind::Unsupported, "register the memory", mapped)?;
            let mut registration =
                Registration { context: self.clone(), handle, memory_type, packed_key: Vec::new() };
            let status = (ucx.pack_key)(self.handle, handle, &mut packed, &mut len);
            ucx.check(ErrorKind::Unsupported, "pack a key", status)?;
            registration.packed_key = slice::from_raw_parts(packed, len).to_vec();
            (ucx.release_packed)(packed);
            Ok(registration)
        }
    }
}

/// UCX's own TCP authenticates nobody, and aborts a process that it finds unable to answer a peer that has just died.
/// So it is never a fallback. Named alone, it plays a card in tests.
fn check_transports(names: &str) -> Result<()> {
    let has = |name| {
        names.trim_start_matches('^').split(',').any(|own| own.trim_start_matches('\\') == name)
    };
    let admits_tcp = if names.starts_with('^') { !has("tcp") } else { has("tcp") || has("all") };
    ensure!(
        !admits_tcp || names == "tcp",
        Invalid,
        "UCX's TLS is '{names}', which lets it fall back to its own TCP, where a peer's death can end this process"
    );
    Ok(())
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and no operation that uses it is left.
        unsafe { (self.context.ucx.unmap)(self.context.handle, self.handle) };
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: its workers and registrations have gone, since each holds it.
        unsafe { (self.ucx.clean_up)(self.handle) };
    }
}
