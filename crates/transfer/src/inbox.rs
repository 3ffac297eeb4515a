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
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    waiting: Vec<Notification>,
    /// The memory that they take.
    bytes: usize,
    is_closed: bool,
}

impl Inbox {
    pub fn deliver(&self, sender: &str, message: Vec<u8>) -> Result<()> {
        let mut state = self.state.lock();
        let grown = state.bytes + size_of::<Notification>() + sender.len() + message.len();
        ensure!(grown <= MAX_BYTES, Exhausted, "its inbox is full of unread notifications");
        state.bytes = grown;
        state.waiting.push(Notification { sender: sender.into(), message });
        self.changed.notify_all();
        Ok(())
    }

    pub fn take(&self, wait: Duration) -> Vec<Notification> {
        let mut state = self.state.lock();
        if !wait.is_zero() {
            let must_wait = |it: &mut State| it.waiting.is_empty() && !it.is_closed;
            self.changed.wait_while_until(&mut state, must_wait, deadline_after(wait));
        }
        state.bytes = 0;
        mem::take(&mut state.waiting)
    }

    /// Ends every wait, now and later. What has arrived can still be taken.
    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.changed.notify_all();
    }
}
