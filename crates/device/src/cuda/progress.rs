//! How far a card has come, found without waiting for it.

use std::ffi::c_int;

use super::driver::{INDEPENDENT, call};
use super::{Card, Current, Event, Result, Staging, Stream};

const NOT_READY: c_int = 600;

/// Bytes on their way from a card. Dropping it waits for them.
pub struct Download {
    card: &'static Card,
    arrival: Event,
    bytes: Staging,
}

impl Download {
    /// The bytes, once they are here.
    pub fn wait(&self) -> Result<&[u8]> {
        self.card.enter()?.wait_until(&self.arrival).map(|()| &self.bytes[..])
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        // That fails only if the context is lost, and then nothing is written any more.
        _ = self.wait();
    }
}

impl Current {
    /// Starts to copy `bytes` from the card in order on `stream`, unless there is no pinned memory for them.
    ///
    /// # Safety
    /// The source must be that long when the stream gets this far.
    pub unsafe fn download_later(
        &self,
        source: u64,
        bytes: usize,
        stream: Stream,
    ) -> Result<Option<Download>> {
        let Some(bytes) = self.staging(bytes) else { return Ok(None) };
        let mut download = Download { card: self.card, arrival: self.event()?, bytes };
        // SAFETY: as the caller promises, and the download keeps its memory until the event.
        unsafe { self.start_download(&mut download.bytes, source, stream) }?;
        self.mark(&mut download.arrival, stream).map(|()| Some(download))
    }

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
