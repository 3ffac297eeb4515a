//! Small records that peers fetch by name, some of them under a lease.
//!
//! A lease that has run out can never be renewed, so a peer whose renewal succeeds knows that it held all along.

#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::error::{Result, ensure};
use crate::limit::deadline_after;
use crate::wire::{self, Reply};
use crate::{ErrorKind, Role};

#[derive(Default)]
pub struct Catalog(Mutex<Records>);

#[derive(Default)]
struct Records {
    by_name: HashMap<String, Record>,
    last_generation: u64,
    role: Role,
}

struct Record {
    generation: u64,
    value: Vec<u8>,
    /// Its term and its end.
    lease: Option<(Duration, Instant)>,
}

impl Record {
    fn has_ended(&self) -> bool {
        self.lease.is_some_and(|(_, end)| end <= Instant::now())
    }
}

impl Catalog {
    pub fn publish(&self, name: &str, value: Vec<u8>, term: Option<Duration>) -> Result<()> {
        wire::check_name(name)?;
        wire::check_message(&value)?;
        let mut records = self.0.lock();
        ensure!(!records.by_name.contains_key(name), Invalid, "the key '{name}' is in use");
        let may_lease = records.role != Role::Decode;
        ensure!(
            may_lease || term.is_none(),
            Denied,
            "an engine in the role 'decode' makes no offers"
        );
        records.last_generation += 1;
        let lease = term.map(|term| (term, deadline_after(term)));
        let record = Record { generation: records.last_generation, value, lease };
        records.by_name.insert(name.into(), record);
        Ok(())
    }

    pub fn role(&self) -> Role {
        self.0.lock().role
    }

    pub fn set_role(&self, role: Role) {
        self.0.lock().role = role;
    }

    pub fn has_leases(&self) -> bool {
        self.0.lock().by_name.values().any(|it| it.lease.is_some() && !it.has_ended())
    }

    /// Takes out the records that `unwanted` picks, given each one's value and whether its lease has ended.
    pub fn remove(&self, unwanted: impl Fn(&[u8], bool) -> bool) -> Vec<(String, Vec<u8>)> {
        let records = &mut self.0.lock().by_name;
        let removed = records.extract_if(|_, record| unwanted(&record.value, record.has_ended()));
        removed.map(|(name, record)| (name, record.value)).collect()
    }

    pub fn fetch(&self, name: &str) -> Result<Reply> {
        let records = self.0.lock();
        let record = records.by_name.get(name).filter(|record| !record.has_ended());
        record
            .map(|it| Reply::Record { generation: it.generation, value: it.value.clone() })
            .ok_or_else(|| {
                ErrorKind::NotFound.because(format_args!("nothing has the key '{name}'"))
            })
    }

    /// Starts a lease's term afresh if `keep` is true, and otherwise ends it.
    pub fn settle(&self, name: &str, generation: u64, keep: bool) -> Result<Reply> {
        let mut records = self.0.lock();
        let record = records.by_name.get_mut(name);
        let record = record.filter(|it| it.generation == generation && !it.has_ended());
        let Some((term, end)) = record.and_then(|record| record.lease.as_mut()) else {
            return Err(ErrorKind::Stale.because(format_args!("the lease on '{name}' has ended")));
        };
        *end = deadline_after(if keep { *term } else { Duration::ZERO });
        Ok(Reply::Done)
    }
}
