//! Which rank this process is, as its launcher's variables tell.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::time::Duration;
use std::{env, fs};

use seamweld_device::pci;

use crate::error::{bail, ensure};
use crate::{Error, Result, Variables};

const PORT: usize = 29500;
const MOST_RANKS: usize = 1 << 16;

/// The variables of a launcher: one that only it sets, the rank, the number of ranks, and those on this host.
/// An inner launcher comes before one that may have started it.
const LAUNCHERS: [[&str; 4]; 5] = [
    ["TB_NUM_RANKS", "TB_RANK", "TB_NUM_RANKS", ""],
    ["LOCAL_WORLD_SIZE", "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"],
    [
        "OMPI_COMM_WORLD_SIZE",
        "OMPI_COMM_WORLD_RANK",
        "OMPI_COMM_WORLD_SIZE",
        "OMPI_COMM_WORLD_LOCAL_SIZE",
    ],
    ["MPI_LOCALNRANKS", "PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"],
    // A batch script has Slurm's other variables too, but is no step.
    ["SLURM_STEP_NUM_TASKS", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE"],
];

/// One of several processes.
#[derive(Debug, PartialEq)]
pub(crate) struct Launch {
    pub rank: usize,
    pub count: usize,
    /// Where rank 0 listens.
    pub hub: SocketAddr,
    /// Whether this rank prints results.
    pub speaks: bool,
    /// How long the ranks wait for each other at the start.
    pub patience: Duration,
}

impl Launch {
    /// `None` for a process that is alone.
    pub fn read(variables: &Variables) -> Result<Option<Self>> {
        let number = |name: &str, default: usize| match variables.get(name) {
            None => Ok(default),
            Some(text) => text
                .parse()
                .map_err(|_| Error::new(format_args!("{name} is '{text}', not a number"))),
        };
        let Some(&[marker, rank_name, count_name, local_name]) =
            LAUNCHERS.iter().find(|names| variables.get(names[0]).is_some())
        else {
            return Ok(None);
        };
        let (rank, count) = (number(rank_name, 0)?, number(count_name, 1)?);
        if count < 2 {
            return Ok(None);
        }
        ensure!(count <= MOST_RANKS, "{count_name} is {count}, and the limit is {MOST_RANKS}");
        ensure!(
            rank < count,
            "{rank_name} is {rank}, but there are {count} ranks, numbered from 0"
        );
        let is_torchrun = rank_name == "RANK";
        // torchrun's own store holds its port.
        let port = if is_torchrun { number("MASTER_PORT", PORT)? + 1 } else { PORT };
        let Ok(port @ 1..) = u16::try_from(number("TB_MASTER_PORT", port)?) else {
            bail!("TB_MASTER_PORT must be from 1 to 65535")
        };
        let is_one_host = variables.get(local_name) == variables.get(count_name);
        let host = variables.get("TB_MASTER_ADDR").map(String::from).or_else(|| match marker {
            _ if is_one_host => Some(Ipv4Addr::LOCALHOST.to_string()),
            "TB_NUM_RANKS" => None,
            _ if is_torchrun => variables.get("MASTER_ADDR").map(String::from),
            _ => variables
                .get("SLURM_STEP_NODELIST")
                .or(variables.get("SLURM_JOB_NODELIST"))
                .map(first_host),
        });
        let address = match host {
            Some(host) => resolve(&host, rank, variables)?,
            None if rank == 0 && marker == "TB_NUM_RANKS" => own_address(variables)?,
            None => bail!("rank {rank} needs TB_MASTER_ADDR, the address of rank 0"),
        };
        Ok(Some(Self {
            rank,
            count,
            hub: SocketAddr::new(address, port),
            speaks: rank == 0 || (marker == "TB_NUM_RANKS" && !variables.is_on("TB_SINGLE_LOG")),
            patience: Duration::from_secs(number("TB_JOIN_TIMEOUT", 60)?.min(1 << 30) as u64),
        }))
    }
}

/// The first of a Slurm list such as `gpu[07-09,12],login`.
fn first_host(list: &str) -> String {
    let mut parts = list.split(['[', ']']);
    let mut host = String::new();
    while let Some(text) = parts.next() {
        if let Some((last, _)) = text.split_once(',') {
            return host + last;
        }
        host += text;
        host.extend(parts.next().and_then(|numbers| numbers.split([',', '-']).next()));
    }
    host
}

fn resolve(host: &str, rank: usize, variables: &Variables) -> Result<IpAddr> {
    let wants_six = variables.get("IP_ADDRESS_FAMILY") == Some("6");
    let found = (host, 0)
        .to_socket_addrs()
        .map_err(|it| Error::new(it).about(format_args!("rank 0's address, '{host}'")))?;
    let Some(address) = found.map(|it| it.ip()).min_by_key(|it| it.is_ipv6() != wants_six) else {
        bail!("rank 0's host, '{host}', has no address")
    };
    ensure!(!address.is_unspecified(), "'{host}' is no address that ranks could reach rank 0 at");
    // Debian gives a host's own name this address, which other hosts cannot use.
    let is_private_alias =
        address == Ipv4Addr::new(127, 0, 1, 1) && host.parse::<IpAddr>().is_err();
    if is_private_alias || (rank == 0 && variables.get("TB_MASTER_IFACE").is_some()) {
        return own_address(variables);
    }
    Ok(address)
}

fn own_address(variables: &Variables) -> Result<IpAddr> {
    let wanted = variables.get("TB_MASTER_IFACE");
    let interfaces =
        pci::interfaces().into_iter().filter(|it| wanted.is_none_or(|name| name == it.name));
    match interfaces.flat_map(|interface| interface.addresses).find(IpAddr::is_ipv4) {
        Some(address) => Ok(address),
        None => bail!(
            "no interface {}has an IPv4 address",
            wanted.map_or(String::new(), |name| format!("named '{name}' "))
        ),
    }
}

/// What ranks prove themselves by, and where it came from.
pub(crate) fn secret(variables: &Variables) -> Result<(Vec<u8>, String)> {
    // Open MPI draws a random key for each job.
    for name in ["TB_SECRET", "OMPI_MCA_orte_precondition_transports"] {
        if let Some(secret) = variables.get(name) {
            ensure!(secret.len() >= 16, "{name} needs at least 16 characters");
            return Ok((secret.into(), name.into()));
        }
    }
    let Some(home) = variables.get("HOME").map(Into::into).or_else(env::home_dir) else {
        bail!("there is no home folder for the ranks' key; set TB_SECRET")
    };
    let path = home.join(".seamweld/bandwidth.key");
    let create = || -> io::Result<()> {
        let (folder, mut random) = (home.join(".seamweld"), [0; 32]);
        fs::File::open("/dev/urandom")?.read_exact(&mut random)?;
        fs::create_dir_all(&folder)?;
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        random.iter().try_for_each(|byte| write!(file, "{byte:02x}"))?;
        // Of ranks that start together, one wins and all read its key.
        match file.persist_noclobber(&path).map_err(|failure| failure.error) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
            _ => Ok(()),
        }
    };
    let key =
        fs::read_to_string(&path).or_else(|_| create().and_then(|()| fs::read_to_string(&path)));
    match key {
        Ok(key) => Ok((key.trim().into(), path.display().to_string())),
        Err(cause) => bail!(
            "cannot keep the ranks' key in {}: {cause}; set TB_SECRET instead",
            path.display()
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn launch(words: &str) -> Result<Option<(usize, usize, String, bool)>> {
        let variables = words.split(' ').filter_map(|word| word.split_once('=')).collect();
        Ok(Launch::read(&variables)?.map(|it| (it.rank, it.count, it.hub.to_string(), it.speaks)))
    }

    #[test]
    fn each_launcher_gives_a_rank_and_an_address() {
        let torchrun =
            "RANK=1 WORLD_SIZE=2 LOCAL_WORLD_SIZE=1 MASTER_ADDR=127.0.0.9 MASTER_PORT=4000";
        let slurm = "SLURM_PROCID=2 SLURM_STEP_NUM_TASKS=4 SLURM_STEP_TASKS_PER_NODE=2(x2) SLURM_STEP_NODELIST=127.0.0.[7-8]";
        for (words, (rank, count, hub, speaks)) in [
            ("TB_NUM_RANKS=4 TB_RANK=3 TB_MASTER_ADDR=127.0.0.2", (3, 4, "127.0.0.2:29500", true)),
            ("TB_NUM_RANKS=2 TB_MASTER_IFACE=lo TB_MASTER_PORT=7", (0, 2, "127.0.0.1:7", true)),
            ("PMI_RANK=1 PMI_SIZE=3 MPI_LOCALNRANKS=3", (1, 3, "127.0.0.1:29500", false)),
            (slurm, (2, 4, "127.0.0.7:29500", false)),
            (&format!("{slurm} {torchrun}"), (1, 2, "127.0.0.9:4001", false)),
        ] {
            assert_eq!(launch(words), Ok(Some((rank, count, hub.into(), speaks))), "{words}");
        }
        assert_eq!(launch("SLURM_PROCID=0 SLURM_NTASKS=8"), Ok(None));
        let error = launch("OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_LOCAL_SIZE=1").unwrap_err();
        assert!(error.to_string().contains("TB_MASTER_ADDR"));
        assert_eq!(
            ["a[07-09,12],b", "a,b[1-2]", "r[1-2]n[3,5]"].map(first_host),
            ["a07", "a", "r1n3"]
        );
    }
}
