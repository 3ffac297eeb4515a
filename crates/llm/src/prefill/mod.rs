//! Reading prompts in one process, and decoding in another.
//!
//! The decoder sends a [`Request`] as a notification. The server reads the whole prompt and draws the first token, just
//! as one process would, and offers the pages under a lease. Its [`Answer`] is a region, which the decoder asks for
//! until it is there. So only the server need be reachable, and each question shows whether it still lives.

mod client;
mod lend;
mod server;

use std::time::Duration;

pub use client::PrefillServer;
use ring::digest::{Context, SHA256};
use seamweld::{Error, Result, RunError};
use seamweld_transfer::kv::Layout;
use seamweld_transfer::{self as transfer, ErrorKind};
use serde::{Deserialize, Serialize};
pub use server::Served;

use crate::cache::PAGE;
use crate::network::Network;
use crate::source::CONFIG;
use crate::{Sampling, Source};

/// How long the server keeps an answer for a decoder that does not renew it.
const LEASE: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
struct Request {
    /// The name of the answer and of the offer.
    key: String,
    model: Fingerprint,
    prompt: Vec<u32>,
    sampling: Sampling,
    seed: [u64; 2],
}

/// Or else why the request was refused.
type Answer = std::result::Result<Prefilled, String>;

#[derive(Serialize, Deserialize)]
struct Prefilled {
    token: u32,
    has_turned_keys: bool,
}

/// What two processes must share for the pages of one to mean anything to the other.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Fingerprint {
    version: String,
    dtype: String,
    digest: Vec<u8>,
}

impl Fingerprint {
    pub fn new(source: &Source, network: &Network) -> Result<Self> {
        let config: serde_json::Value = source.json(CONFIG)?.unwrap_or_default();
        let mut digest = Context::new(&SHA256);
        digest.update(config.to_string().as_bytes());
        network.weights.samples().for_each(|bytes| digest.update(bytes));
        Ok(Self {
            version: env!("CARGO_PKG_VERSION").into(),
            dtype: network.dtype.to_string(),
            digest: digest.finish().as_ref().into(),
        })
    }

    fn check(&self, decoder: &Self) -> Result<()> {
        let (ours, theirs) = match decoder {
            _ if self.version != decoder.version => (&self.version, &decoder.version),
            _ if self.dtype != decoder.dtype => (&self.dtype, &decoder.dtype),
            _ if self.digest == decoder.digest => return Ok(()),
            _ => return Err(Error::invalid("it has another model")),
        };
        Err(Error::invalid(format!("it runs {ours}, and the decoder {theirs}")))
    }
}

/// Pages move whole, so each is described as a block of one token.
fn layout(network: &Network, pages: usize) -> Layout {
    let head_bytes = network.page_bytes();
    Layout {
        dtype: format!("pages of {PAGE} tokens of {}", network.dtype),
        shape: [pages, 1, 1],
        strides: [head_bytes; 3],
        head_bytes,
        tensors_per_layer: 2,
    }
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).expect("plain data can be encoded into a vector")
}

fn from_transfer(error: transfer::Error) -> Error {
    match error.kind() {
        ErrorKind::Cancelled => RunError::Cancelled.into(),
        _ => Error::invalid(error.to_string()),
    }
}
