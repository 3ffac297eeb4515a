//! How the two ends of a NIC's Transfer reach each other: by RDMA where both have it, and otherwise by TCP.

use std::collections::BTreeMap;
use std::net::IpAddr;

use seamweld_transfer::Transport;

use crate::error::{bail, ensure};
use crate::machine::{missing, of_rank};
use crate::settings::ANY;
use crate::{Executor, ExecutorKind, Machine, Memory, Nic, Result, Settings, Transfer, Variables};

/// TransferBench's variables for verbs, their defaults and meanings, and UCX's names for them.
const OF_VERBS: [(&str, i64, &str, &str); 5] = [
    ("IB_GID_INDEX", -1, "The GID of an RDMA device; -1 chooses", "IB_GID_INDEX"),
    ("NIC_TRAFFIC_CLASS", 0, "The traffic class of RDMA", "IB_TRAFFIC_CLASS"),
    ("NIC_SERVICE_LEVEL", 0, "The service level of RDMA", "IB_SL"),
    ("NIC_RELAX_ORDER", 1, "Relaxed ordering on the PCI bus", "IB_PCI_RELAXED_ORDERING"),
    ("NIC_CQ_POLL_BATCH", 4, "Completions taken at once", "IB_TX_MAX_POLL"),
];

/// What the variables say of RDMA.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Verbs {
    /// The port of each device.
    pub port: usize,
    /// UCX's settings for a device. What is not set is left to UCX.
    pub tuning: BTreeMap<String, String>,
    /// UCX's transports in software, with which an ordinary interface stands in for a device.
    pub stand_in: Option<String>,
}

impl Verbs {
    pub(crate) fn read(from: &mut Variables) -> Result<Self> {
        let port = from.number("IB_PORT_NUMBER", 1, ANY, "The port of an RDMA device")?;
        let mut tuning = BTreeMap::new();
        for (name, default, meaning, in_ucx) in OF_VERBS {
            let value = match (name, from.integer(name, default, meaning)) {
                ("IB_GID_INDEX", ..0) => continue,
                ("NIC_RELAX_ORDER", value) => (if value == 0 { "off" } else { "on" }).into(),
                (_, value) => value.to_string(),
            };
            tuning.extend(from.get(name).map(|_| (in_ucx.into(), value)));
        }
        if from.get("ROCE_VERSION").is_some_and(|version| version != "2") {
            let note = "ROCE_VERSION has no effect: version 2 is preferred, unless IB_GID_INDEX names another GID";
            from.warnings.push(note.into());
        }
        Ok(Self { port, tuning, stand_in: from.get("UCX_TLS").map(String::from) })
    }

    fn for_ucx(&self, nic: &Nic, leaves_the_host: bool) -> BTreeMap<String, String> {
        let pair = |name: &str, value: &str| (name.to_owned(), value.to_owned());
        if nic.has_rdma {
            let device = pair("NET_DEVICES", &format!("{}:{}", nic.name, self.port));
            return self.tuning.clone().into_iter().chain([device]).collect();
        }
        // UCX's software listens on its interface, and authenticates nobody.
        let device = pair("NET_DEVICES", if leaves_the_host { &nic.name } else { "lo" });
        self.stand_in.iter().map(|names| pair("TLS", names)).chain([device]).collect()
    }
}

/// The plan for one NIC's Transfer.
#[derive(Clone, Debug, PartialEq)]
pub struct Wiring {
    /// What it goes by.
    pub transport: Transport,
    /// What it goes by if UCX cannot do that.
    pub fallback: Option<Transport>,
    /// Whether its ends have different networks.
    pub leaves_the_host: bool,
    /// The address of the NIC that does not drive.
    pub far_address: Option<IpAddr>,
    /// UCX's settings at the end that drives, and at the other.
    pub ucx: [BTreeMap<String, String>; 2],
}

impl Wiring {
    /// Plans `transfer`, whose executor is a NIC.
    pub fn new(transfer: &Transfer, machines: &[Machine], settings: &Settings) -> Result<Self> {
        let ends = transfer.nics(machines)?;
        let nics = ends.map(|end| &machines[end.rank].nics[end.index]);
        let leaves_the_host = machines[ends[0].rank].network != machines[ends[1].rank].network;
        let sockets = if leaves_the_host { Transport::Tls } else { Transport::Tcp };
        let (transport, fallback) = match (settings.transport, nics.iter().find(|it| !it.has_rdma))
        {
            (Some(Transport::Rdma), Some(plain)) => {
                let name = &plain.name;
                ensure!(
                    settings.verbs.stand_in.is_some(),
                    "NIC_TRANSPORT is rdma, but {name} is no RDMA device; UCX_TLS=tcp plays one in software"
                );
                (Transport::Rdma, None)
            }
            (Some(transport), _) => (transport, None),
            (None, None) => (Transport::Rdma, Some(sockets)),
            (None, Some(_)) => (sockets, None),
        };
        Ok(Self {
            transport,
            fallback,
            leaves_the_host,
            far_address: nics[1].address.filter(|it| !it.is_loopback()),
            ucx: nics.map(|nic| settings.verbs.for_ucx(nic, leaves_the_host)),
        })
    }

    /// The engines' setting of that name. What RDMA and TCP carry in the clear is only the test pattern.
    pub(crate) fn encrypt(&self) -> Option<bool> {
        matches!(self.transport, Transport::Rdma | Transport::Tcp).then_some(false)
    }
}

/// Which NICs and which memory are at the two ends.
impl Transfer {
    /// Whether a NIC pulls from its source, rather than pushing to its destination.
    pub(crate) fn is_pulled(&self) -> bool {
        self.sources.first().is_some_and(|source| source.rank != self.executor.rank)
    }

    /// The memory at the other end of a NIC.
    pub(crate) fn far_end(&self) -> Option<Memory> {
        if self.is_pulled() { &self.sources } else { &self.destinations }.first().copied()
    }

    fn nic_ends(&self) -> Result<[Memory; 2]> {
        let (&[source], &[destination]) = (&self.sources[..], &self.destinations[..]) else {
            bail!("a NIC needs one source and one destination")
        };
        let ends = if self.is_pulled() { [destination, source] } else { [source, destination] };
        ensure!(
            ends[0].rank == self.executor.rank,
            "a NIC must be on the rank of its source or its destination"
        );
        Ok(ends)
    }

    /// Gives the Transfer the NICs that are nearest its memory.
    pub(crate) fn pick_nics(&mut self, machines: &[Machine]) -> Result<()> {
        let [near, far] = self.nic_ends()?.map(|end| of_rank(machines, end.rank)?.nic_near(end));
        (self.executor, self.far_index) =
            (ExecutorKind::Nic.at(self.executor.rank, near?), Some(far?));
        Ok(())
    }

    /// The NIC that drives it, and the one at the other end.
    pub(crate) fn nics(&self, machines: &[Machine]) -> Result<[Executor; 2]> {
        let (ends, indices) = (self.nic_ends()?, [Some(self.executor.index), self.far_index]);
        let [near, far] = [0, 1].map(|side| {
            let machine = of_rank(machines, ends[side].rank)?;
            let index = match (self.executor.kind, indices[side]) {
                (ExecutorKind::Nic, None) => bail!("the far NIC is missing, as in I0.1"),
                (ExecutorKind::Nic, Some(index)) => index,
                (_, None) => machine.nic_near(ends[side])?,
                (_, Some(gpu)) => machine.nic_near_gpu(gpu, self.slots[side])?,
            };
            let nic =
                machine.nics.get(index).ok_or_else(|| missing("NIC", index, machine.nics.len()))?;
            ensure!(nic.is_active, "NIC {index} ({}) is not active", nic.name);
            Ok(ExecutorKind::Nic.at(ends[side].rank, index))
        });
        Ok([near?, far?])
    }

    /// The executor that it is listed under.
    pub(crate) fn driver(&self, machines: &[Machine]) -> Result<Executor> {
        if self.executor.kind.is_nic() { Ok(self.nics(machines)?[0]) } else { Ok(self.executor) }
    }
}
