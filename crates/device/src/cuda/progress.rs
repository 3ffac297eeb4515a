//! How far a card has come, found without waiting for it.

use std::ffi::c_int;

use super::driver::{INDEPENDENT, call};
use super::{Current, Event, Result, Stream};

const NOT_READY: c_int = 600;

impl Current {
    /// Whether all that has been put on `stream` is done.
    pub fn is_idle(&self, stream: Stream) -> Result<bool> {
        // SAFETY: the driver checks the handle.
        self.is_done("query_stream", unsafe { (self.card.driver.query_stream)(stream.0) })
    }

    /// Whether what `event` marks is done.
    pub fn has_passed(&self, event: &Event) -> Result<bool> {
        // SAFETY: the event is alive.
        self.is_done("query_event", unsafe { (self.card.driver.query_event)(event.handle) })
    }

    /// An event of ours that marks what another library's `CUevent` marks now, and may outlive it.
    pub fn follow(&self, foreign: usize) -> Result<Event> {
        let (driver, mut event, mut stream) = (self.card.driver, self.event()?, 0);
        // SAFETY: the driver checks the foreign handle, and keeps a destroyed stream until its work is done.
        unsafe {
            call!(driver, create_stream(&mut stream, INDEPENDENT))?;
            let waited = call!(driver, await_event(stream, foreign, 0));
            let marked = waited.and_then(|()| self.mark(&mut event, Stream(stream)));
            marked.and(call!(driver, destroy_stream(stream))).map(|()| event)
        }
    }

    fn is_done(&self, action: &'static str, status: c_int) -> Result<bool> {
        match status {
            NOT_READY => Ok(false),
            _ => self.card.driver.check(action, status).map(|()| true),
        }
    }
}
