//! Executors `I` and `N`: one-sided writes and reads by the transfer library.
//!
//! Each Transfer has an engine at each end, and each of its queue pairs a link and a thread. An engine's secret is
//! random, and reaches the other end only over the ranks' own links.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use seamweld_transfer::{
    Access, Batch, Config, Direction, Engine, ErrorKind, Options, Peer, Region, RemoteRegion,
    Transport,
};

use super::Buffer;
use super::crew::{Job, Reading};
use crate::{Machine, Result, Settings, Transfer, Wiring};

const REGION: &str = "data";
/// The least rate that is waited for, in bytes a second.
const SLOWEST: usize = 1 << 20;

/// Starts the far end of `transfer`. It listens beyond loopback only for another host, and then on its NIC's address,
/// or on `fallback` if that has none.
pub(super) fn serve(
    transfer: &Transfer,
    buffer: &Buffer,
    (machines, settings): (&[Machine], &Settings),
    fallback: IpAddr,
) -> Result<Engine> {
    let wiring = Wiring::new(transfer, machines, settings)?;
    let address = match wiring.leaves_the_host {
        true => wiring.far_address.unwrap_or(fallback),
        false => Ipv4Addr::LOCALHOST.into(),
    };
    let (encrypt, [_, ucx]) = (wiring.encrypt(), wiring.ucx);
    let listen = SocketAddr::new(address, 0).to_string();
    let engine = Engine::new(Config { listen, encrypt, ucx, ..Config::default() })?;
    let access = if transfer.is_pulled() { Access::ReadOnly } else { Access::ReadWrite };
    engine.register(REGION, buffer.for_transfer()?, access)?;
    Ok(engine)
}

/// The end that drives.
pub(super) struct Driver<'a> {
    pub number: usize,
    pub transfer: &'a Transfer,
    pub ticket: &'a [u8],
    pub settings: &'a Settings,
}

/// One queue pair's part of a Transfer.
struct QueuePair {
    transfer: usize,
    direction: Direction,
    chunks: Vec<Batch>,
    repeats: i64,
    transport: Transport,
    peer: Peer,
    _engine: Arc<Engine>,
}

impl Driver<'_> {
    /// A job for each queue pair. If RDMA was not asked for by name and cannot be had, a warning says why.
    pub fn jobs(
        &self,
        buffer: &Buffer,
        machines: &[Machine],
        warnings: &mut Vec<String>,
    ) -> Result<Vec<Box<dyn Job>>> {
        let Self { transfer, settings, .. } = *self;
        let (wiring, usual) = (Wiring::new(transfer, machines, settings)?, Config::default());
        let engine = Arc::new(Engine::new(Config {
            timeout: usual.timeout + Duration::from_secs((transfer.bytes / SLOWEST) as u64),
            encrypt: wiring.encrypt(),
            ucx: wiring.ucx[0].clone(),
            streams: 1,
            threads: 1,
            ..usual
        })?);
        let local = engine.register("", buffer.for_transfer()?, Access::ReadOnly)?;
        let open = |transport| {
            let parts = settings.split(transfer.bytes, transfer.sub_executors).into_iter();
            parts.map(|part| self.queue_pair(&engine, &local, part, transport)).collect()
        };
        let jobs: seamweld_transfer::Result<_> = open(wiring.transport);
        Ok(match (jobs, wiring.fallback) {
            (Err(cause), Some(other)) if cause.kind() == ErrorKind::Unsupported => {
                warnings.push(format!("Transfer {} goes without RDMA: {cause}", self.number));
                open(other)?
            }
            (jobs, _) => jobs?,
        })
    }

    fn queue_pair(
        &self,
        engine: &Arc<Engine>,
        local: &Region,
        part: Range<usize>,
        transport: Transport,
    ) -> seamweld_transfer::Result<Box<dyn Job>> {
        let peer = engine.connect(self.ticket, Some(transport), Options::default())?;
        let remote = peer.region(REGION, Options::default())?;
        let direction = if self.transfer.is_pulled() { Direction::Read } else { Direction::Write };
        // Moving nothing registers both buffers with the NICs, or shows that they cannot be.
        peer.transfer(direction, &batch(local, &remote, 0..0)?, Options::default())?;
        let most = self.settings.nic_chunk_bytes;
        let chunk =
            |start: usize| batch(local, &remote, start..start.saturating_add(most).min(part.end));
        Ok(Box::new(QueuePair {
            transfer: self.number,
            direction,
            chunks: part
                .clone()
                .step_by(most)
                .map(chunk)
                .collect::<seamweld_transfer::Result<_>>()?,
            repeats: self.settings.repeats(),
            transport,
            peer,
            _engine: engine.clone(),
        }))
    }
}

fn batch(
    local: &Region,
    remote: &RemoteRegion,
    range: Range<usize>,
) -> seamweld_transfer::Result<Batch> {
    let mut batch = Batch::new();
    batch.push((local, range.start), (remote, range.start), range.len()).map(|()| batch)
}

impl Job for QueuePair {
    fn run(&mut self) -> Result<()> {
        for chunk in (0..self.repeats).flat_map(|_| &self.chunks) {
            self.peer.transfer(self.direction, chunk, Options::default())?;
        }
        Ok(())
    }

    fn readings(&mut self) -> Result<Vec<Reading>> {
        let transport = Some(self.transport.to_string());
        Ok(vec![Reading { transfer: self.transfer, transport, ..Reading::default() }])
    }
}
