//! Notifications that the application has not yet taken.

#![forbid(unsafe_code)]

use std::mem;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::error::{Result, ensure};
use crate::limit::deadline_after;

/// Past this, senders are refused.
const MAX_BYTES: usize = 64 << 20;

/// A message from a peer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notification {
    /// The name of the engine that sent it.
    pub sender: String,
    /// What it sent.
    pub message: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct Inbox {
    /// With the memory that they take.
    waiting: Mutex<(Vec<Notification>, usize)>,
    arrived: Condvar,
}

impl Inbox {
    pub fn deliver(&self, sender: &str, message: Vec<u8>) -> Result<()> {
        let (notifications, bytes) = &mut *self.waiting.lock();
        let grown = *bytes + size_of::<Notification>() + sender.len() + message.len();
        ensure!(grown <= MAX_BYTES, Exhausted, "its inbox is full of unread notifications");
        *bytes = grown;
        notifications.push(Notification { sender: sender.into(), message });
        self.arrived.notify_all();
        Ok(())
    }

    pub fn take(&self, wait: Duration) -> Vec<Notification> {
        let mut waiting = self.waiting.lock();
        if !wait.is_zero() {
            self.arrived.wait_while_until(&mut waiting, |it| it.0.is_empty(), deadline_after(wait));
        }
        mem::take(&mut *waiting).0
    }
}
