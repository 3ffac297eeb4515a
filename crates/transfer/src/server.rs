//! Accepting connections. Each gets a thread, and so the target's application takes no part in a transfer.

#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use crate::address::is_loopback;
use crate::engine::Shared;
use crate::error::Result;
use crate::handshake::Handshake;
use crate::limit::{GLANCE, Limit};
use crate::session::Session;
use crate::socket::Socket;
use crate::stream::Stream;
use crate::wire::Mode;

/// The most connections that may be unproven at once. One more displaces the oldest, so silence keeps nobody out.
const MAX_STRANGERS: usize = 128;
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);

pub type Strangers = VecDeque<Arc<Socket>>;

/// Accepts until the engine stops.
pub fn listen(shared: &Arc<Shared>, listeners: &[Socket; 2]) {
    loop {
        let mut events = [
            PollFd::new(&listeners[0], PollFlags::IN),
            PollFd::new(&listeners[1], PollFlags::IN),
            PollFd::new(&shared.stop, PollFlags::IN),
        ];
        _ = poll(&mut events, None);
        if !events[2].revents().is_empty() {
            return listeners.iter().for_each(Socket::shut_down);
        }
        for listener in listeners {
            match listener.accept() {
                Ok((socket, address)) => admit(shared, Arc::new(socket), address),
                Err(Errno::AGAIN | Errno::CONNABORTED) => {}
                // Out of descriptors or memory: the connection stays queued, and asking again at once would spin.
                Err(_) => thread::sleep(GLANCE),
            }
        }
    }
}

fn admit(shared: &Arc<Shared>, socket: Arc<Socket>, address: Option<SocketAddr>) {
    let mut strangers = shared.strangers.lock();
    if strangers.len() >= MAX_STRANGERS {
        strangers.pop_front().inspect(|oldest| oldest.shut_down());
    }
    let served = socket.clone();
    let started = shared.spawn("serve", move |shared| {
        let mut stream = Stream::new(served.clone());
        let sender = authenticate(shared, &mut stream, address);
        shared.strangers.lock().retain(|other| !Arc::ptr_eq(other, &served));
        if let Ok(sender) = sender {
            Session { shared, stream, sender, is_local: address.is_none() }.run();
        }
        served.shut_down();
    });
    strangers.extend(started.ok().map(|()| socket));
}

/// The name of the engine at the other end, if it knows the secret.
fn authenticate(shared: &Shared, stream: &mut Stream, from: Option<SocketAddr>) -> Result<String> {
    let config = &shared.config;
    let allowed: &[Mode] = match from {
        None => &[Mode::Local],
        Some(address) if config.encrypt.unwrap_or(!is_loopback(address)) => &[Mode::Encrypted],
        Some(_) => &[Mode::Plain, Mode::Encrypted],
    };
    if from.is_some() {
        stream.socket.tune_tcp(config.peer_timeout)?;
    }
    let limit = Limit::after(HANDSHAKE_TIME);
    let handshake = Handshake { identity: &shared.identity, secret: &shared.secret, limit };
    Ok(handshake.accept(stream, allowed)?.name)
}
