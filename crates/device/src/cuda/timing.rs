//! Streams whose work the card times.

use std::time::Duration;

use super::driver::{Handle, INDEPENDENT, call};
use super::{Card, Current, Result, Stream};

/// A stream that waits for no other, with an event for each end of its work.
pub struct TimedStream {
    card: &'static Card,
    stream: Handle,
    events: [Handle; 2],
}

impl Current {
    /// A new stream.
    pub fn timed_stream(&self) -> Result<TimedStream> {
        let mut timed = TimedStream { card: self.card, stream: 0, events: [0; 2] };
        // SAFETY: each call writes one handle.
        unsafe {
            call!(self.card.driver, create_stream(&mut timed.stream, INDEPENDENT))?;
            for event in &mut timed.events {
                call!(self.card.driver, create_event(event, 0))?;
            }
        }
        Ok(timed)
    }

    /// Puts what `enqueue` does between the stream's two events, without waiting for it.
    pub fn time(
        &self,
        timed: &TimedStream,
        enqueue: impl FnOnce(Stream) -> Result<()>,
    ) -> Result<()> {
        // SAFETY: the event and the stream are alive.
        let record = |event| unsafe { call!(self.card.driver, record_event(event, timed.stream)) };
        record(timed.events[0])?;
        enqueue(timed.stream())?;
        record(timed.events[1])
    }

    /// Waits for the work of the latest [`Self::time`], and says how long it took.
    pub fn elapsed(&self, timed: &TimedStream) -> Result<Duration> {
        let ([start, stop], mut milliseconds) = (timed.events, 0.0);
        // SAFETY: the events are alive, and the second call writes one number.
        unsafe {
            call!(self.card.driver, synchronize_event(stop))?;
            call!(self.card.driver, elapsed_time(&mut milliseconds, start, stop))?;
        }
        Ok(Duration::from_secs_f64(f64::from(milliseconds.max(0.0)) / 1e3))
    }
}

impl TimedStream {
    /// The stream, which lives as long as this.
    pub fn stream(&self) -> Stream {
        Stream(self.stream)
    }
}

impl Drop for TimedStream {
    fn drop(&mut self) {
        // SAFETY: the handles are ours, or null, which the driver refuses.
        self.card.release(|current| unsafe {
            _ = current.wait_for(self.stream());
            self.events.iter().for_each(|&event| _ = (self.card.driver.destroy_event)(event));
            call!(self.card.driver, destroy_stream(self.stream))
        });
    }
}
