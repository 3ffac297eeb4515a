//! Gives this rank its buffers and its jobs for a Test.

use std::collections::{BTreeMap, HashMap};

use seamweld_device::Topology;
use seamweld_device::cuda::{Card, FabricTicket};
use seamweld_transfer::Engine;
use serde::{Deserialize, Serialize};

use super::crew::Job;
use super::gpu::{CopyJob, KernelJob};
use super::nic;
use super::{Bench, Buffer, cpu};
use crate::{Error, ExecutorKind, Result, Settings, Transfer};

/// The number of a Transfer, and of one of its ends.
pub(super) type End = (usize, usize);

/// This rank's memory.
#[derive(Default)]
pub(super) struct Holdings {
    pub buffers: BTreeMap<End, Buffer>,
    pub warnings: Vec<String>,
    /// The far ends of NICs' Transfers.
    engines: Vec<Engine>,
}

/// What lets an executor elsewhere reach a buffer.
#[derive(Serialize, Deserialize)]
pub(super) enum Offer {
    Nic(Vec<u8>),
    Fabric(Vec<u8>, usize),
}

impl Holdings {
    pub fn allocate(
        &mut self,
        bench: &Bench,
        settings: &Settings,
        transfers: &[Transfer],
    ) -> Result<Vec<(End, Offer)>> {
        let (rank, mut offers) = (bench.ranks.rank, Vec::new());
        for (number, transfer) in transfers.iter().enumerate() {
            for (side, end) in transfer.ends().enumerate().filter(|(_, end)| end.rank == rank) {
                let buffer = Buffer::new(
                    end,
                    transfer,
                    (&bench.machines[rank], settings),
                    &mut self.warnings,
                )
                .map_err(|error| error.about(format_args!("Transfer {number}: memory '{end}'")))?;
                if transfer.executor.kind.is_nic() && side == far_side(transfer) {
                    let world = (&bench.machines[..], settings);
                    let engine = nic::serve(transfer, &buffer, world, bench.ranks.address)?;
                    offers.push(((number, side), Offer::Nic(engine.ticket())));
                    self.engines.push(engine);
                } else if let Some(memory) = buffer.on_fabric() {
                    let FabricTicket { handle, bytes } = memory.ticket()?;
                    offers.push(((number, side), Offer::Fabric(handle.into(), bytes)));
                }
                self.buffers.insert((number, side), buffer);
            }
        }
        self.warnings.dedup();
        Ok(offers)
    }

    /// The jobs of this rank's executors.
    pub fn jobs(
        &self,
        bench: &mut Bench,
        settings: &Settings,
        transfers: &[Transfer],
        offers: &HashMap<End, Offer>,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<Box<dyn Job>>> {
        let (rank, mut jobs) = (bench.ranks.rank, self.cpu_jobs(bench, settings, transfers)?);
        let mut launches: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (number, transfer) in
            transfers.iter().enumerate().filter(|(_, it)| it.executor.rank == rank)
        {
            let buffers = || self.reach(number, transfer, settings, offers);
            match transfer.executor.kind {
                ExecutorKind::Cpu => {}
                ExecutorKind::Kernel => {
                    let launch = (transfer.executor, (!settings.single_stream).then_some(number));
                    launches.entry(launch).or_default().push((number, transfer, buffers()?));
                }
                ExecutorKind::Engine | ExecutorKind::Batch => {
                    jobs.push(Box::new(CopyJob::new(number, transfer, buffers()?, settings)?))
                }
                ExecutorKind::Nic | ExecutorKind::NearestNic => {
                    let far = far_side(transfer);
                    let Some(Offer::Nic(ticket)) = offers.get(&(number, far)) else {
                        return Err(unoffered());
                    };
                    let (driver, near) =
                        (nic::Driver { number, transfer, ticket, settings }, (number, 1 - far));
                    jobs.extend(driver.jobs(&self.buffers[&near], &bench.machines, warnings)?);
                }
            }
        }
        for work in launches.values() {
            jobs.push(Box::new(KernelJob::new(work, settings, &mut bench.kernels)?));
        }
        Ok(jobs)
    }

    fn cpu_jobs(
        &self,
        bench: &Bench,
        settings: &Settings,
        transfers: &[Transfer],
    ) -> Result<Vec<Box<dyn Job>>> {
        let machine = &bench.machines[bench.ranks.rank];
        // Ranks that share a host share its caches, and take its processors in turn.
        let ours = transfers.iter().enumerate().filter(|(_, transfer)| {
            transfer.executor.kind == ExecutorKind::Cpu
                && bench.machines[transfer.executor.rank].host == machine.host
        });
        let footprint: usize = ours.clone().map(|(_, it)| it.bytes * it.ends().count()).sum();
        let outgrows_caches = footprint > Topology::get().l3_bytes.min(LARGEST_USEFUL_CACHE);
        let (mut jobs, mut taken) = (Vec::<Box<dyn Job>>::new(), HashMap::<usize, usize>::new());
        for (number, transfer) in ours {
            let (executor, parts) =
                (transfer.executor, settings.split(transfer.bytes, transfer.sub_executors));
            let node = &bench.machines[executor.rank].nodes[executor.index];
            let taken = taken.entry(node.id).or_default();
            let processors = node.processors.iter().cycle().skip(*taken);
            *taken += parts.len();
            if executor.rank == bench.ranks.rank {
                let code = cpu::compile(transfer, outgrows_caches)?;
                let buffers = self.reach(number, transfer, settings, &HashMap::new())?;
                for (range, &processor) in parts.into_iter().zip(processors) {
                    jobs.push(Box::new(cpu::Part::new(
                        (number, code.clone()),
                        &buffers,
                        range,
                        settings.repeats(),
                        processor,
                    )));
                }
            }
        }
        Ok(jobs)
    }

    /// All the ends of a Transfer, with those of other ranks mapped over the fabric.
    fn reach(
        &self,
        number: usize,
        transfer: &Transfer,
        settings: &Settings,
        offers: &HashMap<End, Offer>,
    ) -> Result<Vec<Buffer>> {
        let buffer = |side| match (self.buffers.get(&(number, side)), offers.get(&(number, side))) {
            (Some(buffer), _) => Ok(buffer.clone()),
            (None, Some(Offer::Fabric(handle, bytes))) => {
                let ticket = FabricTicket {
                    handle: handle[..].try_into().map_err(|_| unoffered())?,
                    bytes: *bytes,
                };
                let card = Card::open(transfer.executor.index)?;
                Ok(Buffer::imported(
                    card.enter()?.import(&ticket)?,
                    card,
                    settings.byte_offset,
                    transfer.bytes,
                ))
            }
            _ => Err(unoffered()),
        };
        (0..transfer.ends().count()).map(buffer).collect()
    }
}

/// A virtual machine is told the size of a cache that it shares with many others.
const LARGEST_USEFUL_CACHE: usize = 128 << 20;

/// Which end of a NIC's Transfer is served: 0 for the source.
fn far_side(transfer: &Transfer) -> usize {
    (!transfer.is_pulled()).into()
}

fn unoffered() -> Error {
    Error::new("another rank did not offer its memory")
}
