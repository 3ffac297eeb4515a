//! Executors `I` and `N`: one-sided writes and reads by the transfer library.
//!
//! Each Transfer has an engine at each end, so that none waits in another's queue. An engine's secret is random, and
//! reaches the other end only over the ranks' own links.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use seamweld_transfer::{Access, Batch, Config, Direction, Engine, Options, Peer, Transport};

use super::Buffer;
use super::crew::{Job, Reading};
use crate::{Machine, Result, Settings, Transfer};

const REGION: &str = "data";
/// The least rate that is waited for, in bytes a second.
const SLOWEST: usize = 1 << 20;

/// Starts the far end of `transfer`. It listens beyond loopback only for another host, and then on its NIC's address,
/// or on `fallback` if that has none.
pub(super) fn serve(
    transfer: &Transfer,
    buffer: &Buffer,
    machines: &[Machine],
    fallback: IpAddr,
) -> Result<Engine> {
    let [near, far] = transfer.nics(machines)?;
    let address = match machines[near.rank].network == machines[far.rank].network {
        true => Ipv4Addr::LOCALHOST.into(),
        false => machines[far.rank].nics[far.index]
            .address
            .filter(|it| !it.is_loopback())
            .unwrap_or(fallback),
    };
    let engine = Engine::new(Config {
        listen: SocketAddr::new(address, 0).to_string(),
        ..Config::default()
    })?;
    let access = if transfer.is_pulled() { Access::ReadOnly } else { Access::ReadWrite };
    engine.register(REGION, buffer.for_transfer(), access)?;
    Ok(engine)
}

/// The end that drives.
pub(super) struct NicJob {
    transfer: usize,
    direction: Direction,
    chunks: Vec<Batch>,
    repeats: i64,
    transport: Option<Transport>,
    peer: Peer,
    _engine: Engine,
}

impl NicJob {
    pub fn new(
        number: usize,
        transfer: &Transfer,
        buffer: &Buffer,
        ticket: &[u8],
        settings: &Settings,
    ) -> Result<Self> {
        let (streams, defaults) = (transfer.sub_executors, Config::default());
        let timeout = defaults.timeout + Duration::from_secs((transfer.bytes / SLOWEST) as u64);
        let engine = Engine::new(Config { streams, threads: streams, timeout, ..defaults })?;
        let local = engine.register("", buffer.for_transfer(), Access::ReadWrite)?;
        let peer = engine.connect(ticket, settings.transport, Options::default())?;
        let remote = peer.region(REGION, Options::default())?;
        let chunk = |start: usize| {
            let (mut batch, bytes) =
                (Batch::new(), settings.nic_chunk_bytes.min(transfer.bytes - start));
            batch.push((&local, start), (&remote, start), bytes).map(|()| batch)
        };
        let chunks = (0..transfer.bytes).step_by(settings.nic_chunk_bytes).map(chunk);
        Ok(Self {
            transfer: number,
            direction: if transfer.is_pulled() { Direction::Read } else { Direction::Write },
            chunks: chunks.collect::<seamweld_transfer::Result<_>>()?,
            repeats: settings.repeats(),
            transport: None,
            peer,
            _engine: engine,
        })
    }
}

impl Job for NicJob {
    fn run(&mut self) -> Result<()> {
        for chunk in (0..self.repeats).flat_map(|_| &self.chunks) {
            self.transport = Some(self.peer.transfer(self.direction, chunk, Options::default())?);
        }
        Ok(())
    }

    fn readings(&mut self) -> Result<Vec<Reading>> {
        let transport = self.transport.map(|transport| transport.to_string());
        Ok(vec![Reading { transfer: self.transfer, transport, ..Reading::default() }])
    }
}
