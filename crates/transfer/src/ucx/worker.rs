//! One end of one RDMA connection.
//!
//! Each has a worker of its own, so dropping it is a fence: its queue pairs or sockets are gone, and nothing that was
//! on its way through them lands afterwards.

use std::collections::VecDeque;
use std::ffi::c_void;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicI8, Ordering::Relaxed};
use std::time::Duration;
use std::{ptr, slice};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::library::{
    EndpointParameters, Handle, Outcome, RequestParameters, Status, WorkerParameters,
};
use super::{Context, Registration};
use crate::error::Result;
use crate::socket::Socket;
use crate::{Direction, ErrorKind};

const IN_PROGRESS: Status = 1;

pub struct Worker {
    context: Arc<Context>,
    handle: Handle,
    descriptor: i32,
    endpoint: Option<Handle>,
    /// What UCX has said of the endpoint.
    status: Arc<AtomicI8>,
    keys: Vec<Handle>,
    /// Oldest first, each with its bytes.
    requests: VecDeque<(Handle, usize)>,
    bytes_in_flight: usize,
}

/// One read or write.
pub struct Operation<'a> {
    pub direction: Direction,
    /// An address here, and the registration around it.
    pub local: (usize, &'a Registration),
    /// An address at the peer, and the position of its key among those that were [given](Worker::use_keys).
    pub remote: (usize, usize),
    pub len: usize,
}

impl Worker {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        const ONE_THREAD_AT_A_TIME: WorkerParameters = WorkerParameters { mask: 1, thread_mode: 1 };
        let (ucx, mut handle) = (context.ucx, 0);
        // SAFETY: it writes one handle.
        let status =
            unsafe { (ucx.create_worker)(context.handle, &ONE_THREAD_AT_A_TIME, &mut handle) };
        ucx.check(ErrorKind::Unsupported, "make a worker", status)?;
        let mut worker = Self {
            context: context.clone(),
            handle,
            descriptor: -1,
            endpoint: None,
            status: Arc::default(),
            keys: Vec::new(),
            requests: VecDeque::new(),
            bytes_in_flight: 0,
        };
        // SAFETY: it writes one descriptor, which the worker owns.
        let status = unsafe { (ucx.descriptor)(handle, &mut worker.descriptor) };
        ucx.check(ErrorKind::Unsupported, "wait for events", status).map(|()| worker)
    }

    /// What the other end needs in order to connect.
    pub fn address(&self) -> Result<Vec<u8>> {
        let (ucx, mut start, mut len) = (self.context.ucx, ptr::null(), 0);
        // SAFETY: it gives that many bytes, which are copied before they are released.
        unsafe {
            let status = (ucx.address)(self.handle, &mut start, &mut len);
            ucx.check(ErrorKind::Unsupported, "give its address", status)?;
            let address = slice::from_raw_parts(start, len).to_vec();
            (ucx.release_address)(self.handle, start);
            Ok(address)
        }
    }

    /// # Safety
    /// UCX checks nothing in `address`, so that must be another worker's.
    pub unsafe fn connect(&mut self, address: &[u8]) -> Result<()> {
        const ADDRESS_MODE_AND_HANDLER: u64 = 1 | 2 | 4;
        const NOTICE_FAILURES: u32 = 1;
        unsafe extern "C" fn on_error(place: *const c_void, _: Handle, status: Status) {
            // SAFETY: this is the worker's status, which outlives its endpoint.
            unsafe { &*place.cast::<AtomicI8>() }.store(status, Relaxed);
        }
        let parameters = EndpointParameters {
            mask: ADDRESS_MODE_AND_HANDLER,
            address: address.as_ptr(),
            error_mode: NOTICE_FAILURES,
            on_error,
            argument: Arc::as_ptr(&self.status).cast(),
        };
        let (ucx, mut endpoint) = (self.context.ucx, 0);
        // SAFETY: the caller's promise, and it writes one handle.
        let status = unsafe { (ucx.create_endpoint)(self.handle, &parameters, &mut endpoint) };
        ucx.check(ErrorKind::Unsupported, "reach the other side", status)?;
        self.endpoint = Some(endpoint);
        Ok(())
    }

    /// Replaces the keys that operations name.
    ///
    /// # Safety
    /// Each must be a key that the other end packed, and no operation may be in flight.
    pub unsafe fn use_keys(&mut self, packed: &[Vec<u8>]) -> Result<()> {
        let ucx = self.context.ucx;
        // SAFETY: the caller's promise.
        self.keys.drain(..).for_each(|key| unsafe { (ucx.destroy_key)(key) });
        for bytes in packed {
            let mut key = 0;
            // SAFETY: the caller's promise, and it writes one handle.
            let status = unsafe { (ucx.unpack_key)(self.endpoint(), bytes.as_ptr(), &mut key) };
            ucx.check(ErrorKind::PeerLost, "unpack a key", status)?;
            self.keys.push(key);
        }
        Ok(())
    }

    /// # Safety
    /// Both ranges must stay valid until a flush has ended, or this worker is dropped.
    pub unsafe fn start(&mut self, operation: Operation) -> Result<()> {
        const TYPE_AND_REGISTRATION: u32 = 64 | 256;
        let Operation { direction, local: (here, registration), remote: (there, key), len } =
            operation;
        let parameters = RequestParameters {
            mask: TYPE_AND_REGISTRATION,
            memory_type: registration.memory_type,
            memory: registration.handle,
            ..Default::default()
        };
        let ucx = self.context.ucx;
        let call = if direction == Direction::Read { ucx.get } else { ucx.put };
        // SAFETY: the caller's promise.
        let outcome =
            unsafe { call(self.endpoint(), here, len, there as u64, self.keys[key], &parameters) };
        self.track(outcome, len)
    }

    /// Starts a request that ends when all before it have landed.
    pub fn flush(&mut self) -> Result<()> {
        // SAFETY: the endpoint is open.
        let outcome =
            unsafe { (self.context.ucx.flush)(self.endpoint(), &RequestParameters::default()) };
        self.track(outcome, 0)
    }

    /// The requests that have not been seen to end, and their bytes.
    pub fn in_flight(&self) -> (usize, usize) {
        (self.requests.len(), self.bytes_in_flight)
    }

    /// Does what there is to do, and says whether there was anything.
    pub fn progress(&mut self) -> Result<bool> {
        let ucx = self.context.ucx;
        // SAFETY: the worker is ours alone.
        let mut moved = unsafe { (ucx.progress)(self.handle) } > 0;
        while let Some(&(request, len)) = self.requests.front() {
            // SAFETY: the request has not been freed.
            let status = unsafe { (ucx.check_request)(request) };
            if status == IN_PROGRESS {
                break;
            }
            self.requests.pop_front();
            // SAFETY: it has left the list.
            unsafe { (ucx.free_request)(request) };
            (self.bytes_in_flight, moved) = (self.bytes_in_flight - len, true);
            ucx.check(ErrorKind::PeerLost, "transfer", status)?;
        }
        ucx.check(ErrorKind::PeerLost, "keep the connection", self.status.load(Relaxed))
            .map(|()| moved)
    }

    /// Sleeps for up to `patience`, until there may be something to do or `socket` can be read. Says whether it can.
    pub fn sleep(&mut self, socket: &Socket, patience: Duration) -> bool {
        // SAFETY: the worker is ours alone, and its descriptor lives as long as it does.
        let (armed, descriptor) = unsafe {
            ((self.context.ucx.arm)(self.handle), BorrowedFd::borrow_raw(self.descriptor))
        };
        let patience = Timespec::try_from(if armed == 0 { patience } else { Duration::ZERO }).ok();
        let mut events =
            [PollFd::new(socket, PollFlags::IN), PollFd::new(&descriptor, PollFlags::IN)];
        _ = poll(&mut events, patience.as_ref());
        !events[0].revents().is_empty()
    }

    fn endpoint(&self) -> Handle {
        self.endpoint.expect("the worker has been connected")
    }

    fn track(&mut self, outcome: Outcome, len: usize) -> Result<()> {
        if outcome > 0 {
            self.requests.push_back((outcome as Handle, len));
            self.bytes_in_flight += len;
        }
        self.context.ucx.check(ErrorKind::PeerLost, "start a transfer", outcome.min(0) as Status)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        const WITH_FLAGS: u32 = 16;
        const WITHOUT_FLUSHING: u32 = 1;
        let at_once =
            RequestParameters { mask: WITH_FLAGS, flags: WITHOUT_FLUSHING, ..Default::default() };
        let ucx = self.context.ucx;
        // SAFETY: all these handles are ours. A forced close ends the requests in flight, without the other side.
        unsafe {
            let closing = self.endpoint.map_or(0, |it| (ucx.close_endpoint)(it, &at_once));
            if closing > 0 {
                while (ucx.check_request)(closing as Handle) == IN_PROGRESS {
                    (ucx.progress)(self.handle);
                }
                (ucx.free_request)(closing as Handle);
            }
            self.requests.iter().for_each(|&(request, _)| (ucx.free_request)(request));
            self.keys.iter().for_each(|&key| (ucx.destroy_key)(key));
            (ucx.destroy_worker)(self.handle);
        }
    }
}
