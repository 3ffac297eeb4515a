//! Where engines listen, and what they tell their peers of that.

#![forbid(unsafe_code)]

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};

use rustix::net::SocketAddrUnix;

use crate::error::ensure;
use crate::socket::Socket;
use crate::{ErrorKind, Result};

/// The abstract address at which an engine listens for its own host. It leaves no file behind.
pub fn local_address(incarnation: u64) -> Result<SocketAddrUnix> {
    Ok(SocketAddrUnix::new_abstract_name(format!("seamweld-{incarnation:016x}").as_bytes())?)
}

pub fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

pub fn resolve(address: &str) -> Result<Vec<SocketAddr>> {
    let invalid = |error| {
        ErrorKind::Invalid.because(format_args!("'{address}' is not a usable host:port: {error}"))
    };
    Ok(address.to_socket_addrs().map_err(invalid)?.collect())
}

/// A listener, and the address that it got.
pub fn listen(address: &str) -> Result<(Socket, SocketAddr)> {
    let bind = |address: &SocketAddr| -> io::Result<_> {
        let socket = Socket::listen(address)?;
        let bound = rustix::net::getsockname(&socket)?.try_into()?;
        Ok((socket, bound))
    };
    let none = Err(io::ErrorKind::AddrNotAvailable.into());
    let outcome = resolve(address)?.iter().fold(none, |tried, next| tried.or_else(|_| bind(next)));
    outcome.map_err(|error| {
        ErrorKind::Invalid.because(format_args!("cannot listen at {address}: {error}"))
    })
}

/// The address that peers are told: `wish`, or else the one that was `bound`.
pub fn advertised(wish: Option<&str>, bound: SocketAddr) -> Result<String> {
    let Some(wish) = wish else {
        ensure!(
            !bound.ip().is_unspecified(),
            Invalid,
            "listening at {} needs `advertise`, the address that peers should use",
            bound.ip()
        );
        return Ok(bound.to_string());
    };
    match wish.rsplit_once(':').map(|(host, port)| (host, port.parse::<u16>())) {
        Some((host, Ok(0))) => Ok(format!("{host}:{}", bound.port())),
        Some((_, Ok(_))) => Ok(wish.into()),
        _ => Err(ErrorKind::Invalid.because(format_args!("'{wish}' is not a host:port"))),
    }
}
