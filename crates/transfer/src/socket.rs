//! Non-blocking sockets, TCP and local, whose every wait has a limit.

use std::cell::Cell;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::addr::SocketAddrArg;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, Shutdown, SocketFlags, SocketType, sockopt,
};

use crate::error::{Result, ensure};
use crate::limit::{GLANCE, Limit};

/// How long to keep trying before sleeping. A reply on loopback comes sooner, and waking costs about 10 µs.
const SPIN: Duration = Duration::from_micros(50);
/// A cancelled operation drains what it has sent, unless the other side stays silent for this long.
pub const STALL: Duration = Duration::from_secs(1);
const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

pub struct Socket(OwnedFd);

impl Socket {
    fn new(address: &impl SocketAddrArg) -> Result<Self, Errno> {
        let family = address.as_any().address_family();
        net::socket_with(family, SocketType::STREAM, FLAGS, None).map(Self)
    }

    pub fn listen(address: &impl SocketAddrArg) -> Result<Self, Errno> {
        let socket = Self::new(address)?;
        if address.as_any().address_family() != AddressFamily::UNIX {
            sockopt::set_socket_reuseaddr(&socket, true)?;
        }
        net::bind(&socket, address)?;
        net::listen(&socket, 1024)?;
        Ok(socket)
    }

    /// The next connection, with its address if it came by TCP.
    pub fn accept(&self) -> Result<(Self, Option<SocketAddr>), Errno> {
        let (socket, address) = net::acceptfrom_with(self, FLAGS)?;
        Ok((Self(socket), address.and_then(|address| address.try_into().ok())))
    }

    pub fn connect(address: &impl SocketAddrArg, limit: Limit) -> Result<Self> {
        let socket = Self::new(address)?;
        // A local listener whose backlog is full says to try again.
        let attempt = || Some(net::connect(&socket, address)).filter(|r| *r != Err(Errno::AGAIN));
        match limit.retry(attempt)? {
            Err(Errno::INPROGRESS) => socket.wait(PollFlags::OUT, limit)?,
            outcome => outcome?,
        }
        sockopt::socket_error(&socket)??;
        Ok(socket)
    }

    /// Has the kernel send heartbeats, which costs this process nothing, and give up after `silence` without answers.
    pub fn tune_tcp(&self, silence: Duration) -> Result<()> {
        let silence = silence.min(Duration::from_secs(24 * 3600));
        let interval = Duration::from_secs((silence.as_secs() / 4).max(1));
        sockopt::set_tcp_nodelay(self, true)?;
        sockopt::set_socket_keepalive(self, true)?;
        sockopt::set_tcp_keepidle(self, interval)?;
        sockopt::set_tcp_keepintvl(self, interval)?;
        Ok(sockopt::set_tcp_user_timeout(self, silence.as_millis() as u32)?)
    }

    /// Who is at the other end of a local socket. The process is 0 if it lies outside our PID namespace.
    pub fn credentials(&self) -> Result<libc::ucred> {
        let mut credentials = libc::ucred { pid: 0, uid: u32::MAX, gid: u32::MAX };
        let (into, mut len) = ((&raw mut credentials).cast(), size_of::<libc::ucred>() as _);
        // SAFETY: the call writes at most `len` bytes. rustix's wrapper cannot represent process 0.
        let status = unsafe {
            libc::getsockopt(
                self.0.as_raw_fd(),
                libc::SOL_SOCKET,
                libc::SO_PEERCRED,
                into,
                &mut len,
            )
        };
        if status == 0 { Ok(credentials) } else { Err(std::io::Error::last_os_error().into()) }
    }

    /// Sends some of `parts`, and with them `file`.
    pub fn send(&self, parts: &[IoSlice], file: Option<BorrowedFd>, limit: Limit) -> Result<usize> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if file.is_some() {
            control.push(SendAncillaryMessage::ScmRights(file.as_slice()));
        }
        self.persist(PollFlags::OUT, limit, || {
            net::sendmsg(self, parts, &mut control, SendFlags::NOSIGNAL)
        })
    }

    /// Fills some of `parts`, or none if nothing has arrived. A descriptor that came with the bytes goes to `file`.
    pub fn try_receive(
        &self,
        parts: &mut [IoSliceMut],
        file: &mut Option<OwnedFd>,
    ) -> Result<usize> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = match net::recvmsg(self, parts, &mut control, RecvFlags::CMSG_CLOEXEC) {
            Err(Errno::AGAIN | Errno::INTR) => return Ok(0),
            outcome => outcome?.bytes,
        };
        ensure!(received > 0, PeerLost, "the connection was closed");
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(files) = message {
                *file = files.last();
            }
        }
        Ok(received)
    }

    fn persist<T>(
        &self,
        event: PollFlags,
        limit: Limit,
        mut call: impl FnMut() -> Result<T, Errno>,
    ) -> Result<T> {
        loop {
            match call() {
                Err(Errno::AGAIN | Errno::INTR) => self.wait(event, limit)?,
                outcome => return Ok(outcome?),
            }
        }
    }

    /// Returns when `event` has happened, or the connection has failed.
    pub fn wait(&self, event: PollFlags, limit: Limit) -> Result<()> {
        let start = Instant::now();
        let mut ready = self.spin(event);
        while !ready {
            if (limit.cancelled)() && start.elapsed() > STALL {
                limit.check()?;
            }
            ready = self.is_ready(event, limit.remaining()?.min(GLANCE));
        }
        Ok(())
    }

    /// Whether `event` happens very soon. On a crowded machine spinning only delays the other side, and yielding would
    /// give away a whole time slice, so after each failure a thread sits out more of its turns.
    pub fn spin(&self, event: PollFlags) -> bool {
        thread_local!(static PENALTY_AND_TURNS_OUT: Cell<(u32, u32)> = const { Cell::new((0, 0)) });
        let (penalty, turns_out) = PENALTY_AND_TURNS_OUT.get();
        if turns_out > 0 {
            PENALTY_AND_TURNS_OUT.set((penalty, turns_out - 1));
            return false;
        }
        let (start, mut ready) = (Instant::now(), false);
        while !ready && start.elapsed() < SPIN {
            ready = self.is_ready(event, Duration::ZERO);
        }
        let penalty = if ready { penalty / 2 } else { (2 * penalty + 1).min(255) };
        PENALTY_AND_TURNS_OUT.set((penalty, if ready { 0 } else { penalty }));
        ready
    }

    pub fn is_ready(&self, event: PollFlags, timeout: Duration) -> bool {
        let timeout = Timespec::try_from(timeout).ok();
        poll(&mut [PollFd::new(self, event)], timeout.as_ref()) == Ok(1)
    }

    /// Whether the other side has closed or reset the connection, though bytes that it sent may remain to be read.
    pub fn is_abandoned(&self) -> bool {
        self.is_ready(PollFlags::RDHUP, Duration::ZERO)
    }

    /// Ends the connection, even if a forked child still has its descriptor.
    pub fn shut_down(&self) {
        _ = net::shutdown(self, Shutdown::Both);
    }

    /// Ends it at once. Bytes not yet delivered are dropped, and the other side is told ahead of those it has queued.
    pub fn reset(&self) {
        if net::connect_unspec(self).is_err() {
            self.shut_down();
        }
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
