//! Instances that work together, and the part that each plays.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::{panic, thread};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::error::{Result, ensure};
use crate::wire::{self, Reply, Request};
use crate::{Batch, Direction, Engine, Error, ErrorKind, Options, Peer, Transport};

/// The part that an instance plays in serving a model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// It fills caches, and offers their blocks.
    Prefill,
    /// It takes blocks, and offers none.
    Decode,
    /// It does either.
    #[default]
    Both,
}

/// How to reach an engine.
#[derive(Clone)]
pub enum Contact {
    /// By its ticket.
    Ticket(Vec<u8>),
    /// By its `host:port`, and the secret that it shares with ours.
    Address(String),
}

/// Peers by name, which are linked, asked and unlinked together. One that is slow or dead delays no other.
pub struct Group {
    engine: Arc<Engine>,
    required: Option<Transport>,
    members: Mutex<BTreeMap<String, Peer>>,
}

impl Group {
    /// A group with no members. With a `required` transport, transfers to them use it or fail.
    pub fn new(engine: &Arc<Engine>, required: Option<Transport>) -> Self {
        Self { engine: engine.clone(), required, members: Mutex::default() }
    }

    /// Connects to all of `contacts` at once, and gives each one's outcome. A restarted engine takes the place of the
    /// member that had its name.
    pub fn link(&self, contacts: &[Contact], options: Options) -> Vec<Result<Peer>> {
        let connect = |contact: &Contact| self.engine.reach(contact, self.required, options);
        let admit = |peer: Peer| {
            let known = self.members.lock().get(peer.name()).cloned();
            match known {
                Some(known) if known.incarnation() == peer.incarnation() => return Ok(known),
                Some(known) => ensure!(
                    known.ping(options).is_err(),
                    Invalid,
                    "two living engines are named '{}'",
                    peer.name()
                ),
                None => {}
            }
            self.members.lock().insert(peer.name().into(), peer.clone());
            Ok(peer)
        };
        at_once(contacts, connect).into_iter().map(|peer| admit(peer?)).collect()
    }

    /// Removes the named members, waits for the transfers that were posted to them, and closes their links. If a name
    /// is unknown, nobody is removed.
    pub fn unlink(&self, names: &[&str], options: Options) -> Result<()> {
        let mut members = self.members.lock();
        if let Some(name) = names.iter().find(|name| !members.contains_key(**name)) {
            return Err(unknown(name));
        }
        let leaving: Vec<_> = names.iter().filter_map(|name| members.remove(*name)).collect();
        drop(members);
        let drain = |peer: &Peer| {
            // Posted transfers run in order, so this one ends last.
            let last = peer.post(Direction::Write, Batch::new().into(), options)?.wait();
            peer.disconnect();
            last.map(drop).or_else(|error| if error.link_survives() { Err(error) } else { Ok(()) })
        };
        at_once(&leaving, drain).into_iter().collect()
    }

    /// The member of this name.
    pub fn get(&self, name: &str) -> Result<Peer> {
        self.members.lock().get(name).cloned().ok_or_else(|| unknown(name))
    }

    /// All members, in the order of their names.
    pub fn members(&self) -> Vec<Peer> {
        self.members.lock().values().cloned().collect()
    }

    /// Asks every member which role it has now.
    pub fn roles(&self, options: Options) -> Vec<(Peer, Result<Role>)> {
        let members = self.members();
        let roles = at_once(&members, |peer| peer.role(options));
        members.into_iter().zip(roles).collect()
    }
}

impl Engine {
    /// Connects by either kind of contact.
    pub fn reach(
        &self,
        contact: &Contact,
        required: Option<Transport>,
        options: Options,
    ) -> Result<Peer> {
        match contact {
            Contact::Ticket(ticket) => self.connect(ticket, required, options),
            Contact::Address(address) => self.connect_to(address, required, options),
        }
    }

    /// The part that it plays now.
    pub fn role(&self) -> Role {
        self.shared.catalog.role()
    }

    /// Changes its part, with its links and memory left as they are. As a decoder it refuses new offers at once, and
    /// this waits until its earlier ones have been released or have run out.
    pub fn set_role(&self, role: Role, options: Options) -> Result<()> {
        let (shared, catalog) = (&self.shared, &self.shared.catalog);
        shared.within(shared.deadline(options), options, |limit| {
            catalog.set_role(role);
            let is_drained =
                || (catalog.role() != Role::Decode || !catalog.has_leases()).then_some(());
            limit.retry(is_drained).map_err(|error| error.about("some offers are still held"))
        })
    }
}

impl Peer {
    /// The part that its engine plays now.
    pub fn role(&self, options: Options) -> Result<Role> {
        match self.call(Request::Role, options)? {
            Reply::Role(role) => Ok(role),
            _ => Err(wire::malformed()),
        }
    }
}

impl Role {
    /// Its name in lower case.
    pub fn name(self) -> &'static str {
        ["prefill", "decode", "both"][self as usize]
    }
}

impl fmt::Display for Role {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl FromStr for Role {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let role =
            [Self::Prefill, Self::Decode, Self::Both].into_iter().find(|it| it.name() == name);
        role.ok_or_else(|| {
            ErrorKind::Invalid
                .because(format_args!("'{name}' is not a role; they are prefill, decode, both"))
        })
    }
}

fn unknown(name: &str) -> Error {
    ErrorKind::NotFound.because(format_args!("the group has no member '{name}'"))
}

/// Does `action` for each item, on a thread each.
fn at_once<T: Sync, R: Send>(
    items: &[T],
    action: impl Fn(&T) -> Result<R> + Sync,
) -> Vec<Result<R>> {
    let action = &action;
    thread::scope(|scope| {
        let start = |item| {
            thread::Builder::new()
                .name("seamweld-group".into())
                .spawn_scoped(scope, move || action(item))
        };
        let threads: Vec<_> = items.iter().map(start).collect();
        threads
            .into_iter()
            .map(|it| it?.join().unwrap_or_else(|panic| panic::resume_unwind(panic)))
            .collect()
    })
}
