//! An engine's settings. The defaults serve only this host, and only those who hold the engine's ticket.

use std::collections::BTreeMap;
use std::time::Duration;

use seamweld_device::Topology;

/// How an [`Engine`](crate::Engine) listens, connects and waits.
#[derive(Clone)]
pub struct Config {
    /// What peers see as the sender of its notifications. Empty gives a random name.
    pub name: String,
    /// The `host:port` to listen at. Port 0 takes any free one.
    pub listen: String,
    /// The `host:port` to put in its ticket, if that differs. Port 0 stands for the one it listens at.
    pub advertise: Option<String>,
    /// At least 16 bytes that engines share to connect by address. Without it, only a ticket gives access.
    pub secret: Option<Vec<u8>>,
    /// Whether TCP is encrypted. `None` encrypts all but loopback. Only `Some(false)` allows RDMA, which is not.
    pub encrypt: Option<bool>,
    /// The time allowed to an operation that names none.
    pub timeout: Duration,
    /// How long a TCP peer may leave heartbeats or data unacknowledged before it counts as lost.
    pub peer_timeout: Duration,
    /// How long an unused link stays open.
    pub idle_timeout: Duration,
    /// The most links that it keeps open to peers.
    pub max_links: usize,
    /// The most sockets that one transfer uses.
    pub streams: usize,
    /// The most threads that one direct copy uses.
    pub threads: usize,
    /// How many posted transfers may wait for one peer before posting blocks.
    pub queue_depth: usize,
    /// Settings of UCX, named as its variables are but without `UCX_`. `TLS` is `ib,cuda_copy` unless it is given here.
    pub ucx: BTreeMap<String, String>,
}

impl Default for Config {
    fn default() -> Self {
        let threads = Topology::get().threads;
        Self {
            name: String::new(),
            listen: "127.0.0.1:0".into(),
            advertise: None,
            secret: None,
            encrypt: None,
            timeout: Duration::from_secs(30),
            peer_timeout: Duration::from_secs(30),
            idle_timeout: Duration::from_secs(300),
            max_links: 256,
            streams: threads.min(4),
            threads: threads.min(8),
            queue_depth: 4096,
            ucx: BTreeMap::new(),
        }
    }
}
