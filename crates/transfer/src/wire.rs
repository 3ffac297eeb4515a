//! The wire format. This module sees strangers' bytes, so it has no unsafe code and bounds all that it decodes.
//!
//! A connection opens with a fixed [`Preamble`] each way. Then come frames: a little-endian `u32` length and one value
//! in postcard's encoding. The bytes of a read or a write follow their frame, bare. Any change to these types needs a
//! new [`VERSION`].

#![forbid(unsafe_code)]

use std::fmt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Result, ensure};
use crate::region::Key;
use crate::{Error, ErrorKind, Role};

pub const VERSION: u8 = 1;
const MAGIC: &[u8; 8] = b"SEAMWELD";

/// The longest frame, and the longest before the other side has proved that it knows the secret.
pub const MAX_FRAME: usize = 1 << 20;
pub const MAX_GREETING: usize = 1 << 10;
/// The longest notification or record.
pub const MAX_MESSAGE: usize = MAX_FRAME - MAX_GREETING;
/// The most ranges and bytes in one read or write. A larger batch is several of them.
pub const MAX_RANGES: usize = 512;
pub const MAX_PAYLOAD: usize = 1 << 20;
/// The most regions in one reply.
pub const MAX_LISTED: usize = 1024;
/// The most regions in one hold.
pub const MAX_HELD: usize = 4096;
const MAX_NAME: usize = 255;

pub type Digest = [u8; 32];

/// What carries a connection's frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Local,
    Plain,
    Encrypted,
}

/// The client proposes a mode, and the server answers with the one that it will accept.
pub struct Preamble {
    pub mode: Mode,
    pub nonce: Digest,
}

impl Preamble {
    pub const LEN: usize = MAGIC.len() + 2 + size_of::<Digest>();

    pub fn encode(&self) -> Vec<u8> {
        [MAGIC.as_slice(), &[VERSION, self.mode as u8], &self.nonce].concat()
    }

    pub fn decode(bytes: &[u8; Self::LEN]) -> Result<Self> {
        let rest = after_header(bytes).map_err(|error| error.about("the other side"))?;
        let modes = [Mode::Local, Mode::Plain, Mode::Encrypted];
        let mode = *modes.get(usize::from(rest[0])).ok_or_else(malformed)?;
        Ok(Self { mode, nonce: rest[1..].try_into().map_err(|_| malformed())? })
    }
}

fn after_header(bytes: &[u8]) -> Result<&[u8]> {
    let Some([version, rest @ ..]) = bytes.strip_prefix(MAGIC) else {
        return Err(ErrorKind::Invalid.because("it is not Seamweld's"));
    };
    ensure!(*version == VERSION, Unsupported, "it has version {version}, and we have {VERSION}");
    Ok(rest)
}

/// The first frame of each side.
#[derive(Serialize, Deserialize)]
pub struct Greeting {
    pub proof: Digest,
    pub name: String,
    pub incarnation: u64,
    pub clock: i64,
}

/// Everything needed to reach and use one incarnation of an engine.
#[derive(Serialize, Deserialize)]
pub struct Ticket {
    pub address: String,
    pub incarnation: u64,
    pub secret: Digest,
}

impl Ticket {
    pub fn encode(&self) -> Vec<u8> {
        append([MAGIC.as_slice(), &[VERSION]].concat(), self)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let damaged = |_| ErrorKind::Invalid.because("it is damaged");
        after_header(bytes)
            .and_then(|body| decode(body).map_err(damaged))
            .map_err(|error| error.about("the ticket"))
    }
}

/// The facts of a region.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RegionInfo {
    /// Its generation, which its engine never uses again.
    pub key: Key,
    /// The name that peers find it by. May be empty.
    pub name: String,
    /// Where it starts in its own process.
    pub address: usize,
    /// Its size in bytes.
    pub len: usize,
    /// Whether peers may write it.
    pub writable: bool,
    /// The number that its own process gives to the GPU that it is on.
    pub gpu: Option<usize>,
}

/// The allocation on a GPU that holds a region.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuShare {
    /// Whether the engine made it, in which case it comes as a file descriptor, and its number among such.
    pub identity: (bool, u64),
    pub bus: String,
    pub start: u64,
    pub bytes: usize,
    /// For CUDA IPC.
    pub handle: Option<Vec<u8>>,
}

impl fmt::Display for RegionInfo {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.name.as_str() {
            "" => write!(formatter, "region {}", self.key),
            name => write!(formatter, "region '{name}'"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Range {
    pub key: Key,
    pub offset: usize,
    pub len: usize,
}

/// A request takes no effect once the server's clock has passed `expiry`.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Envelope {
    pub expiry: i64,
    pub request: Request,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    Ping,
    Read(Vec<Range>),
    Write(Vec<Range>),
    Notify(Vec<u8>),
    Describe(String),
    List {
        first: Key,
    },
    /// Asks for a board, which comes as a file descriptor.
    Attach,
    /// Asks for a place on that board, and for the region's file if it has one.
    Grant(Key),
    Fetch(String),
    Renew {
        name: String,
        generation: u64,
    },
    Release {
        name: String,
        generation: u64,
    },
    Role,
    /// Gives the address of an RDMA worker, and asks for one in return. Only holds follow on this connection.
    Join(Vec<u8>),
    /// Asks for the packed keys of regions, and that they stay until a `Leave`, which has no answer.
    Hold {
        keys: Vec<Key>,
        writing: bool,
    },
    Leave,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    pub clock: i64,
    pub reply: Result<Reply>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Regions(Vec<RegionInfo>),
    Board { address: usize },
    Granted { place: usize, file_offset: Option<usize>, gpu: Option<GpuShare> },
    Record { generation: u64, value: Vec<u8> },
    Role(Role),
    Worker(Vec<u8>),
    Keys(Vec<Vec<u8>>),
}

impl Envelope {
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let envelope: Self = decode(bytes)?;
        let bounded = match &envelope.request {
            Request::Read(ranges) | Request::Write(ranges) => {
                ranges.len() <= MAX_RANGES && payload_len(ranges) <= MAX_PAYLOAD
            }
            Request::Describe(name)
            | Request::Fetch(name)
            | Request::Renew { name, .. }
            | Request::Release { name, .. } => name.len() <= MAX_NAME,
            Request::Hold { keys, .. } => keys.len() <= MAX_HELD,
            _ => true,
        };
        bounded.then_some(envelope).ok_or_else(malformed)
    }
}

pub fn payload_len(ranges: &[Range]) -> usize {
    ranges.iter().fold(0, |sum, range| sum.saturating_add(range.len))
}

pub fn append(bytes: Vec<u8>, value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, bytes).expect("plain data can be encoded into a vector")
}

pub fn frame(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(64);
    bytes.extend([0; 4]);
    let mut bytes = append(bytes, value);
    let len = bytes.len() as u32 - 4;
    bytes[..4].copy_from_slice(&len.to_le_bytes());
    bytes
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    match postcard::take_from_bytes(bytes) {
        Ok((value, [])) => Ok(value),
        _ => Err(malformed()),
    }
}

pub fn malformed() -> Error {
    ErrorKind::PeerLost.because("the other side broke the protocol")
}

pub fn check_name(name: &str) -> Result<()> {
    ensure!(name.len() <= MAX_NAME, Invalid, "a name has {} bytes, over {MAX_NAME}", name.len());
    Ok(())
}

pub fn check_message(message: &[u8]) -> Result<()> {
    let len = message.len();
    ensure!(len <= MAX_MESSAGE, Invalid, "a message has {len} bytes, over {MAX_MESSAGE}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn body(request: Request) -> Vec<u8> {
        append(Vec::new(), &Envelope { expiry: 1, request })
    }

    #[test]
    fn version_one_keeps_its_bytes() {
        let request = Request::Write(vec![Range { key: 3, offset: 300, len: 8 }]);
        assert_eq!(frame(&Envelope { expiry: 1, request }), [7, 0, 0, 0, 2, 2, 1, 3, 172, 2, 8]);
    }

    #[test]
    fn requests_past_the_bounds_are_refused() {
        let read = |len, count| body(Request::Read(vec![Range { key: 1, offset: 0, len }; count]));
        assert!(Envelope::decode(&read(MAX_PAYLOAD / MAX_RANGES, MAX_RANGES)).is_ok());
        for bytes in [read(1, MAX_RANGES + 1), read(MAX_PAYLOAD + 1, 1), read(1 << 63, 2)] {
            assert!(Envelope::decode(&bytes).is_err());
        }
    }

    #[test]
    fn mutated_frames_are_refused_or_decode_to_stable_values() {
        let info = RegionInfo {
            key: 1,
            name: "kv".into(),
            address: 9,
            len: 99,
            writable: true,
            gpu: Some(1),
        };
        let seeds = [
            body(Request::Write(vec![Range { key: 1, offset: 1 << 40, len: 4096 }; 3])),
            body(Request::Notify(b"done".to_vec())),
            body(Request::Renew { name: "request".into(), generation: 7 }),
            append(Vec::new(), &Answer { clock: 5, reply: Ok(Reply::Regions(vec![info])) }),
            body(Request::Hold { keys: vec![1, 300, 1 << 50], writing: true }),
            append(Vec::new(), &Answer { clock: 5, reply: Ok(Reply::Keys(vec![vec![7; 20]; 2])) }),
            append(Vec::new(), &Answer { clock: 5, reply: Err(malformed()) }),
            Ticket { address: "[::1]:9".into(), incarnation: 1, secret: [7; 32] }.encode(),
            Preamble { mode: Mode::Plain, nonce: [1; 32] }.encode(),
        ];
        let mut state = 0x5eed_u64;
        let mut below = |bound: usize| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (state >> 33) as usize % bound
        };
        let mut accepted = 0;
        for round in 0..100_000 {
            let mut bytes = seeds[round % seeds.len()].clone();
            let at = below(bytes.len());
            match below(4) {
                0 => bytes.truncate(at),
                1 => drop(bytes.splice(at..at, vec![0xff; below(12)])),
                _ => (0..=below(3)).for_each(|_| {
                    let at = below(bytes.len());
                    bytes[at] = below(256) as u8;
                }),
            }
            if let Ok(envelope) = Envelope::decode(&bytes) {
                accepted += 1;
                assert_eq!(Envelope::decode(&frame(&envelope)[4..]), Ok(envelope), "round {round}");
            }
            if let Ok(answer) = decode::<Answer>(&bytes) {
                assert_eq!(decode(&frame(&answer)[4..]), Ok(answer), "round {round}");
            }
            _ = (Ticket::decode(&bytes), decode::<Greeting>(&bytes));
            _ = bytes.first_chunk().map(Preamble::decode);
        }
        assert!((1000..40_000).contains(&accepted), "{accepted} were accepted");
    }
}
