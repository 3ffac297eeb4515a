//! The target's end of an RDMA connection.
//!
//! Its memory is within the peer's reach only during a hold. A hold that goes wrong ends with the worker dropped, and
//! only then is the memory let go.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Session, any_revoked, expired};
use crate::Region;
use crate::error::{Result, ensure};
use crate::limit::{GLANCE, clock};
use crate::region::{Key, Pin};
use crate::socket::STALL;
use crate::ucx::{Context, Worker};
use crate::wire::{self, Reply, Request};

/// The worker goes first, and so outlives no pin.
struct Connection {
    worker: Worker,
    held: Vec<(Region, Pin)>,
}

impl Session<'_> {
    /// Connects to the peer's worker, and serves the rest of the session with ours.
    pub(super) fn join(&mut self, address: &[u8]) -> Result<()> {
        let shared = self.shared;
        let open = || {
            let context = shared.fabric.context(&shared.config)?;
            let mut worker = Worker::new(context)?;
            // SAFETY: the address comes from an engine that has proved itself, which is trusted with RDMA.
            unsafe { worker.connect(address) }?;
            Ok((context, worker.address()?, Connection { worker, held: Vec::new() }))
        };
        let (context, address, mut connection) = match open() {
            Ok(opened) => opened,
            Err(refusal) => return self.reply(Err(refusal), None),
        };
        self.reply(Ok(Reply::Worker(address)), None)?;
        while let Some(envelope) = self.next_request()? {
            let Request::Hold { keys, writing } = envelope.request else {
                return Err(wire::malformed());
            };
            let keys = self.hold(&mut connection.held, context, &keys, writing);
            let is_held = keys.is_ok();
            self.reply(keys.map(Reply::Keys), None)?;
            if is_held && let Err(reason) = self.attend(&mut connection, envelope.expiry) {
                return self.reply(Err(reason.clone()), None).and(Err(reason));
            }
            connection.held.clear();
        }
        Ok(())
    }

    /// Pins the regions, and gives their packed keys.
    fn hold(
        &self,
        held: &mut Vec<(Region, Pin)>,
        context: &Arc<Context>,
        keys: &[Key],
        writing: bool,
    ) -> Result<Vec<Vec<u8>>> {
        let hold = |&key| {
            let (region, pin) = self.enter(key, writing)?;
            let packed = pin.on_fabric(context)?.packed_key.clone();
            held.push((region, pin));
            Ok(packed)
        };
        keys.iter().map(hold).collect()
    }

    /// Keeps the worker going until the peer leaves. An RDMA card needs that only to connect.
    fn attend(&mut self, Connection { worker, held }: &mut Connection, expiry: i64) -> Result<()> {
        // UCX uses the thread's GPU.
        let _current =
            held.iter().find_map(|(_, pin)| pin.card()).map(|it| it.enter()).transpose()?;
        let (mut revoked_at, mut patience) = (None, Duration::ZERO);
        while !self.stream.has_unread() && !worker.sleep(&self.stream.socket, patience) {
            let left = u64::try_from(expiry.saturating_sub(clock())).map_err(|_| expired())?;
            // The card does not tell us whether the peer is still at work, so a deregistration gives it a fixed time.
            if any_revoked(held) {
                let waited = revoked_at.get_or_insert_with(Instant::now).elapsed();
                ensure!(waited < STALL, Stale, "a region was deregistered during the transfer");
            }
            let is_busy = worker.progress()?;
            patience =
                if is_busy { Duration::ZERO } else { Duration::from_nanos(left).min(GLANCE) };
        }
        match self.next_request()? {
            Some(envelope) if envelope.request == Request::Leave => Ok(()),
            _ => Err(wire::malformed()),
        }
    }
}
