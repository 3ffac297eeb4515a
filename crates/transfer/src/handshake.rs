//! How two engines prove to each other that they know the secret.
//!
//! Each proof covers both preambles, so it is good for one connection in one mode. The client proves itself first, and
//! a stranger learns nothing but the version.

#![forbid(unsafe_code)]

use crate::error::{Result, ensure};
use crate::limit::{Limit, clock};
use crate::secret::{Secret, random};
use crate::stream::Stream;
use crate::wire::{self, Greeting, MAX_GREETING, Mode, Preamble};

/// Who an engine is. A restarted process is a new incarnation, whatever its name.
#[derive(Clone)]
pub struct Identity {
    pub name: String,
    pub incarnation: u64,
}

pub struct Handshake<'a> {
    pub identity: &'a Identity,
    pub secret: &'a Secret,
    pub limit: Limit<'a>,
}

impl Handshake<'_> {
    /// The client's part. Returns the server's greeting.
    pub fn open(&self, stream: &mut Stream, mode: Mode) -> Result<Greeting> {
        let ours = Preamble { mode, nonce: random() }.encode();
        stream.send_bytes(&ours, self.limit)?;
        let theirs = self.preamble(stream)?;
        let agreed = Preamble::decode(&theirs)?.mode;
        ensure!(
            agreed == mode || agreed == Mode::Encrypted,
            PeerLost,
            "it answered in another mode"
        );
        ensure!(agreed == mode, Denied, "it requires encryption");
        if mode == Mode::Encrypted {
            stream.encrypt(self.secret.tls_client()?, self.limit)?;
        }
        let signed = |role: &[u8]| [role, &ours, &theirs].concat();
        stream.send_bytes(&wire::frame(&self.greeting(&signed(b"client"))), self.limit)?;
        let greeting: Result<Greeting> =
            wire::decode(&stream.receive_frame(MAX_GREETING, self.limit)?)?;
        let greeting = greeting?;
        self.secret.verify(&signed(b"server"), &greeting.proof)?;
        stream.trust();
        Ok(greeting)
    }

    /// The server's part. `allowed` lists the modes that this connection may use, the preferred one first.
    pub fn accept(&self, stream: &mut Stream, allowed: &[Mode]) -> Result<Greeting> {
        let theirs = self.preamble(stream)?;
        let proposed = Preamble::decode(&theirs).ok().map(|preamble| preamble.mode);
        let mode = proposed.filter(|mode| allowed.contains(mode)).unwrap_or(allowed[0]);
        let ours = Preamble { mode, nonce: random() }.encode();
        stream.send_bytes(&ours, self.limit)?;
        ensure!(proposed == Some(mode), Denied, "the preamble is unacceptable");
        if mode == Mode::Encrypted {
            stream.encrypt(self.secret.tls_server()?, self.limit)?;
        }
        let signed = |role: &[u8]| [role, &theirs, &ours].concat();
        let greeting: Greeting = wire::decode(&stream.receive_frame(MAX_GREETING, self.limit)?)?;
        let verdict = self.secret.verify(&signed(b"client"), &greeting.proof);
        let answer = verdict.clone().map(|()| self.greeting(&signed(b"server")));
        stream.send_bytes(&wire::frame(&answer), self.limit)?;
        verdict?;
        stream.trust();
        Ok(greeting)
    }

    fn preamble(&self, stream: &mut Stream) -> Result<[u8; Preamble::LEN]> {
        let mut bytes = [0; Preamble::LEN];
        stream.receive_bytes(&mut bytes, self.limit)?;
        Ok(bytes)
    }

    fn greeting(&self, signed: &[u8]) -> Greeting {
        let Identity { name, incarnation } = self.identity.clone();
        Greeting { proof: self.secret.sign(signed), name, incarnation, clock: clock() }
    }
}
