//! Several processes that run one command. Rank 0 is the hub of a star, whose links are the transfer library's: so
//! they are authenticated, and encrypted beyond loopback.

#![forbid(unsafe_code)]

mod launch;

use std::collections::{BTreeMap, VecDeque};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};
use std::thread;
use std::time::{Duration, Instant};

use seamweld_transfer::{Config, Engine, ErrorKind, Options, Peer};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{bail, ensure};
use crate::{Console, Error, Result, Variables};
use launch::Launch;

/// How long a rank is silent before it is asked whether it lives.
const QUIET: Duration = Duration::from_millis(100);
/// Within what a notification holds.
const PIECE_BYTES: usize = 1 << 19;

pub(crate) struct Ranks {
    pub rank: usize,
    /// Whether this rank prints. One that has lost the hub must speak for itself.
    pub speaks: bool,
    /// The address by which the other ranks reach this one.
    pub address: IpAddr,
    star: Option<Star>,
    /// What ended the run. No rank waits for another after it.
    failure: Option<Error>,
}

struct Star {
    /// By rank: all the others for the hub, and the hub for them.
    peers: BTreeMap<usize, Peer>,
    /// The pieces that have come from each rank. A piece ends in whether more follow.
    inbox: BTreeMap<usize, VecDeque<Vec<u8>>>,
    engine: Engine,
}

impl Ranks {
    /// Waits for all the ranks that the variables tell of.
    pub fn join(variables: &Variables, console: &mut dyn Console) -> Result<Self> {
        let address = Ipv4Addr::LOCALHOST.into();
        let alone = Self { rank: 0, speaks: true, address, star: None, failure: None };
        let Some(launch) = Launch::read(variables)? else { return Ok(alone) };
        let (secret, origin) = launch::secret(variables)?;
        let listen =
            if launch.rank == 0 { launch.hub } else { SocketAddr::new(route_to(launch.hub)?, 0) };
        let (name, secret) = (launch.rank.to_string(), Some(secret));
        let config = Config { name, secret, listen: listen.to_string(), ..Config::default() };
        let engine = Engine::new(config).map_err(|error| {
            Error::new(format_args!(
                "rank {}: {error} (see TB_MASTER_ADDR and TB_MASTER_PORT)",
                launch.rank
            ))
        })?;
        let mut star = Star { peers: BTreeMap::new(), inbox: BTreeMap::new(), engine };
        let joined = if launch.rank == 0 {
            if variables.get("TB_NUM_RANKS").is_some() && variables.get("TB_MASTER_ADDR").is_none()
            {
                console.line(&format!(
                    "[INFO] Start the other ranks with TB_MASTER_ADDR={}",
                    listen.ip()
                ));
            }
            star.admit(&launch)
        } else {
            Ok(star.call_hub(&launch, &origin)?)
        };
        let Launch { rank, speaks, .. } = launch;
        let mut ranks =
            Self { rank, speaks, address: listen.ip(), star: Some(star), failure: None };
        ranks.share(joined)?;
        Ok(ranks)
    }

    /// Every rank's value, once all have given theirs. If one gives an error or is lost, all get an error.
    pub fn share<T: Serialize + DeserializeOwned>(&mut self, value: Result<T>) -> Result<Vec<T>> {
        let Some(star) = &mut self.star else { return value.map(|value| vec![value]) };
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let ours = value.map(|value| encode(&value));
        let all = if self.rank == 0 {
            star.gather(ours)
        } else {
            // A hub that has already failed has left its reason in the inbox.
            star.send(0, &encode(&ours));
            star.receive(0).inspect_err(|_| self.speaks = true).and_then(|bytes| decode(&bytes)?)
        };
        let all = all.and_then(|all: Vec<Vec<u8>>| all.iter().map(|bytes| decode(bytes)).collect());
        all.inspect_err(|failure| self.failure = Some(failure.clone()))
    }
}

impl Star {
    fn admit(&mut self, launch: &Launch) -> Result<()> {
        let deadline = Instant::now() + launch.patience;
        while self.peers.len() + 1 < launch.count {
            if Instant::now() > deadline {
                let missing = (1..launch.count).filter(|rank| !self.peers.contains_key(rank));
                let missing: Vec<_> = missing.map(|rank| format!("rank {rank}")).collect();
                bail!(
                    "{} did not join within {:?} (TB_JOIN_TIMEOUT)",
                    missing.join(", "),
                    launch.patience
                );
            }
            self.fetch();
            let new: Vec<_> =
                self.inbox.keys().filter(|rank| !self.peers.contains_key(rank)).copied().collect();
            for rank in new {
                let (count, ticket): (usize, Vec<u8>) = decode(&self.receive(rank)?)?;
                let peer = self.engine.connect(&ticket, None, Options::default());
                self.peers.insert(rank, peer.map_err(|error| lost(rank, error))?);
                ensure!(
                    count == launch.count,
                    "rank {rank} counts {count} ranks, and rank 0 {}",
                    launch.count
                );
            }
        }
        Ok(())
    }

    fn call_hub(&mut self, launch: &Launch, secret_origin: &str) -> Result<()> {
        let (Launch { hub, patience, .. }, started) = (launch, Instant::now());
        let options = Options { timeout: Some(*patience.max(&QUIET)), ..Options::default() };
        let peer = loop {
            match self.engine.connect_to(&hub.to_string(), None, options) {
                Ok(peer) => break peer,
                Err(error) if error.kind() == ErrorKind::Denied => bail!(
                    "rank 0 at {hub} has another key than this rank's {secret_origin}: give every rank the same TB_SECRET"
                ),
                Err(error) if started.elapsed() > *patience => {
                    bail!("rank 0 did not answer within {patience:?} (TB_JOIN_TIMEOUT): {error}")
                }
                Err(_) => thread::sleep(QUIET / 5),
            }
        };
        self.peers.insert(0, peer);
        self.send(0, &encode(&(launch.count, self.engine.ticket())));
        Ok(())
    }

    fn gather(&mut self, ours: Result<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
        let ranks: Vec<_> = self.peers.keys().copied().collect();
        let theirs = ranks.iter().map(|&rank| {
            let value: Result<Vec<u8>> =
                decode(&self.receive(rank)?).map_err(|it| it.about(format_args!("rank {rank}")))?;
            value.map_err(|error| error.about(format_args!("rank {rank}")))
        });
        let all: Result<Vec<_>> = [ours].into_iter().chain(theirs).collect();
        // A failure on one rank is often only the shadow of another's death.
        let all = all
            .map_err(|error| ranks.iter().find_map(|&rank| self.ping(rank).err()).unwrap_or(error));
        let message = encode(&all);
        ranks.iter().for_each(|&rank| self.send(rank, &message));
        all
    }

    /// A rank that cannot be reached is noticed when its answer is awaited.
    fn send(&self, rank: usize, message: &[u8]) {
        let mut pieces = message.chunks(PIECE_BYTES).peekable();
        while let Some(piece) = pieces.next() {
            let piece = [piece, &[pieces.peek().is_some().into()]].concat();
            if self.peers[&rank].notify(&piece, Options::default()).is_err() {
                return;
            }
        }
    }

    fn receive(&mut self, rank: usize) -> Result<Vec<u8>> {
        let (mut message, mut health) = (Vec::new(), Ok(()));
        loop {
            if let Some(mut piece) = self.inbox.get_mut(&rank).and_then(VecDeque::pop_front) {
                let has_more = piece.pop() == Some(1);
                message.append(&mut piece);
                if !has_more {
                    return Ok(message);
                }
            } else if !self.fetch() {
                // Only now, since its last words may have come just before it went.
                health?;
                health = self.ping(rank);
            }
        }
    }

    /// Waits a little for notifications, and says whether any came.
    fn fetch(&mut self) -> bool {
        let notifications = self.engine.notifications(QUIET);
        let has_news = !notifications.is_empty();
        for notification in notifications {
            if let Ok(rank) = notification.sender.parse() {
                self.inbox.entry(rank).or_default().push_back(notification.message);
            }
        }
        has_news
    }

    fn ping(&self, rank: usize) -> Result<()> {
        let answer = self.peers.get(&rank).map_or(Ok(()), |peer| peer.ping(Options::default()));
        answer.map_err(|error| lost(rank, error))
    }
}

fn lost(rank: usize, cause: seamweld_transfer::Error) -> Error {
    Error::new(format_args!("rank {rank} is dead or out of reach: {cause}"))
}

/// The address that this host would send from. Nothing is sent.
fn route_to(hub: SocketAddr) -> Result<IpAddr> {
    let any = if hub.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" };
    let local = UdpSocket::bind(any)
        .and_then(|socket| socket.connect(hub).and_then(|()| socket.local_addr()));
    Ok(local.map_err(|error| Error::new(error).about(format_args!("rank 0 at {hub}")))?.ip())
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).expect("messages are plain data")
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    match postcard::take_from_bytes(bytes) {
        Ok((value, [])) => Ok(value),
        _ => bail!(
            "the ranks are out of step: each must be one version, run one command, and have its own number"
        ),
    }
}
