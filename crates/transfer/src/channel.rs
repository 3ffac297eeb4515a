//! The client's end of one authenticated connection.

#![forbid(unsafe_code)]

use std::io::IoSlice;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::address::{is_loopback, local_address};
use crate::error::{Result, ensure};
use crate::handshake::{Handshake, Identity};
use crate::limit::{Limit, PeerClock};
use crate::secret::Secret;
use crate::socket::Socket;
use crate::stream::Stream;
use crate::wire::{self, Answer, Envelope, MAX_FRAME, Mode, Reply, Request};

/// How to open channels to one peer.
#[derive(Clone)]
pub struct Dialer {
    pub ours: Identity,
    pub secret: Secret,
    pub encrypt: Option<bool>,
    pub peer_timeout: Duration,
}

#[derive(Clone, Copy)]
pub enum Endpoint {
    Local { incarnation: u64 },
    Tcp(SocketAddr),
}

pub struct Channel {
    pub stream: Stream,
    pub peer: Identity,
    pub mode: Mode,
    clock: PeerClock,
}

impl Dialer {
    /// Fails unless the engine that answers is the `expected` incarnation.
    pub fn dial(&self, endpoint: Endpoint, expected: Option<u64>, limit: Limit) -> Result<Channel> {
        let (socket, mode) = match endpoint {
            Endpoint::Local { incarnation } => {
                (Socket::connect(&local_address(incarnation)?, limit)?, Mode::Local)
            }
            Endpoint::Tcp(address) => {
                let socket = Socket::connect(&address, limit)?;
                socket.tune_tcp(self.peer_timeout)?;
                let encrypt = self.encrypt.unwrap_or(!is_loopback(address));
                (socket, if encrypt { Mode::Encrypted } else { Mode::Plain })
            }
        };
        let mut stream = Stream::new(Arc::new(socket));
        let handshake = Handshake { identity: &self.ours, secret: &self.secret, limit };
        let greeting = handshake.open(&mut stream, mode)?;
        let peer = Identity { name: greeting.name, incarnation: greeting.incarnation };
        ensure!(expected.is_none_or(|it| it == peer.incarnation), PeerLost, "it has restarted");
        Ok(Channel { stream, peer, mode, clock: PeerClock::new(greeting.clock) })
    }
}

impl Channel {
    /// The outer error is the channel's, which is then useless. The inner one is the peer's refusal.
    pub fn call(&mut self, request: Request, limit: Limit) -> Result<Result<Reply>> {
        self.ask(request, [], limit.expiry(), limit)?;
        self.hear(limit)
    }

    pub fn ask<'a>(
        &mut self,
        request: Request,
        payload: impl IntoIterator<Item = &'a [u8]>,
        expiry: Instant,
        limit: Limit,
    ) -> Result<()> {
        let expiry = self.clock.after(expiry.saturating_duration_since(Instant::now()));
        let frame = wire::frame(&Envelope { expiry, request });
        let mut parts = vec![IoSlice::new(&frame)];
        payload.into_iter().for_each(|part| parts.push(IoSlice::new(part)));
        self.stream.send(&mut parts, None, limit)
    }

    /// The reply to the oldest request that has had none.
    pub fn hear(&mut self, limit: Limit) -> Result<Result<Reply>> {
        let answer: Answer = wire::decode(&self.stream.receive_frame(MAX_FRAME, limit)?)?;
        self.clock.observe(answer.clock);
        Ok(answer.reply)
    }
}

/// This is the fence for requests still on their way: a server lands nothing from a connection that has been reset.
impl Drop for Channel {
    fn drop(&mut self) {
        self.stream.socket.reset();
    }
}
