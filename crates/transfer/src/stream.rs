//! Frames and payloads over a socket, encrypted or not.
//!
//! Unencrypted payloads go between the socket and their ranges with no copy of ours. After an error a stream is out of
//! step, and must be dropped.

#![forbid(unsafe_code)]

use std::io::{self, BufRead, IoSlice, IoSliceMut, Read, Write};
use std::ops::Range;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::event::PollFlags;
use rustls::Connection;

use crate::Error;
use crate::error::Result;
use crate::limit::Limit;
use crate::socket::Socket;
use crate::wire;

/// Enough to take a frame and a small payload in one call.
const PLAIN_BUFFER: usize = 4 << 10;
/// The bytes encrypted or decrypted between system calls. They stay in the second-level cache.
const ENCRYPTED_BUFFER: usize = 256 << 10;

pub struct Stream {
    pub socket: Arc<Socket>,
    /// The last descriptor that the other side passed.
    pub file: Option<OwnedFd>,
    tls: Option<Box<Connection>>,
    buffer: Vec<u8>,
    unread: Range<usize>,
}

impl Stream {
    pub fn new(socket: Arc<Socket>) -> Self {
        Self { socket, file: None, tls: None, buffer: vec![0; PLAIN_BUFFER], unread: 0..0 }
    }

    /// Runs the TLS handshake. All that follows is encrypted.
    pub fn encrypt(&mut self, mut tls: Connection, limit: Limit) -> Result<()> {
        tls.set_buffer_limit(Some(ENCRYPTED_BUFFER));
        self.tls = Some(tls.into());
        while self.tls.as_ref().is_some_and(|tls| tls.is_handshaking()) {
            self.flush(limit)?;
            limit.remaining()?;
            if !self.decrypt_more()? {
                self.socket.wait(PollFlags::IN, limit)?;
            }
        }
        self.flush(limit)
    }

    /// Takes the memory that speed needs, which a stranger does not get.
    pub fn trust(&mut self) {
        if self.tls.is_some() {
            self.buffer.resize(ENCRYPTED_BUFFER, 0);
        }
    }

    pub fn send(
        &mut self,
        mut parts: &mut [IoSlice],
        mut file: Option<BorrowedFd>,
        limit: Limit,
    ) -> Result<()> {
        while !parts.is_empty() {
            let sent = match &mut self.tls {
                Some(tls) => tls.writer().write_vectored(parts)?,
                None => self.socket.send(parts, file.take(), limit)?,
            };
            self.flush(limit)?;
            IoSlice::advance_slices(&mut parts, sent);
        }
        Ok(())
    }

    pub fn send_bytes(&mut self, bytes: &[u8], limit: Limit) -> Result<()> {
        self.send(&mut [IoSlice::new(bytes)], None, limit)
    }

    fn flush(&mut self, limit: Limit) -> Result<()> {
        while let Some(tls) = self.tls.as_mut().filter(|tls| tls.wants_write()) {
            let written = tls.write_tls(&mut Sender(&self.socket, limit));
            written.map_err(|error| error.downcast::<Error>().unwrap_or_else(Error::from))?;
        }
        Ok(())
    }

    /// The body of the next frame, which may have up to `longest` bytes.
    pub fn receive_frame(&mut self, longest: usize, limit: Limit) -> Result<Vec<u8>> {
        let mut len = [0; 4];
        self.receive_bytes(&mut len, limit)?;
        let len = u32::from_le_bytes(len) as usize;
        let mut body = (len <= longest).then(|| vec![0; len]).ok_or_else(wire::malformed)?;
        self.receive_bytes(&mut body, limit)?;
        Ok(body)
    }

    pub fn receive_bytes(&mut self, bytes: &mut [u8], limit: Limit) -> Result<()> {
        self.receive(&mut [IoSliceMut::new(bytes)], limit, |_| true).map(drop)
    }

    /// Fills `parts` for as long as `may_land` agrees, which is asked before each step. Returns the bytes left over.
    pub fn receive(
        &mut self,
        mut parts: &mut [IoSliceMut],
        limit: Limit,
        may_land: impl Fn(&Socket) -> bool,
    ) -> Result<usize> {
        let mut left: usize = parts.iter().map(|part| part.len()).sum();
        while left > 0 && may_land(&self.socket) {
            let received = self.try_receive(parts, left)?;
            if received == 0 {
                self.socket.wait(PollFlags::IN, limit)?;
            }
            IoSliceMut::advance_slices(&mut parts, received);
            left -= received;
        }
        Ok(left)
    }

    /// Whether something has been taken from the socket and not yet received.
    pub fn has_unread(&mut self) -> bool {
        !self.unread.is_empty()
            || self.tls.as_mut().is_some_and(|tls| tls.reader().fill_buf().is_ok())
    }

    fn try_receive(&mut self, parts: &mut [IoSliceMut], wanted: usize) -> Result<usize> {
        if self.tls.is_some() {
            return self.decrypt_into(parts);
        }
        if self.unread.is_empty() && wanted >= self.buffer.len() {
            return self.socket.try_receive(parts, &mut self.file);
        }
        self.refill()?;
        let taken = (&self.buffer[self.unread.clone()]).read_vectored(parts)?;
        self.unread.start += taken;
        Ok(taken)
    }

    /// Fills some of `parts`, or none if no whole record has arrived.
    fn decrypt_into(&mut self, parts: &mut [IoSliceMut]) -> Result<usize> {
        let mut total = 0;
        for part in parts {
            let mut part = &mut part[..];
            while let Some(tls) = self.tls.as_mut().filter(|_| !part.is_empty()) {
                match tls.reader().read(part) {
                    Ok(0) => return Err(wire::malformed()),
                    Ok(taken) => (part, total) = (&mut part[taken..], total + taken),
                    Err(error) if error.kind() != io::ErrorKind::WouldBlock => Err(error)?,
                    Err(_) if total > 0 && self.unread.is_empty() => return Ok(total),
                    Err(_) if !self.decrypt_more()? => return Ok(total),
                    Err(_) => {}
                }
            }
        }
        Ok(total)
    }

    /// Feeds TLS some of what has arrived, and says whether there was any.
    fn decrypt_more(&mut self) -> Result<bool> {
        self.refill()?;
        let Some(tls) = self.tls.as_mut().filter(|_| !self.unread.is_empty()) else {
            return Ok(false);
        };
        let taken = tls.read_tls(&mut &self.buffer[self.unread.clone()])?;
        self.unread.start += taken;
        tls.process_new_packets()?;
        (taken > 0).then_some(true).ok_or_else(wire::malformed)
    }

    fn refill(&mut self) -> Result<()> {
        if self.unread.is_empty() {
            let whole = &mut [IoSliceMut::new(&mut self.buffer)];
            self.unread = 0..self.socket.try_receive(whole, &mut self.file)?;
        }
        Ok(())
    }
}

/// A socket in the form that rustls writes to.
struct Sender<'a>(&'a Socket, Limit<'a>);

impl Write for Sender<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, parts: &[IoSlice]) -> io::Result<usize> {
        self.0.send(parts, None, self.1).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
