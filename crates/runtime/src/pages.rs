//! Gets the pages of large weights ready.
//!
//! Calls are quickest on huge pages. A virtual machine that has returned its idle ones to its host takes
//! milliseconds to get each back, though, and small ones are still at hand. Those then serve the first calls.

use std::ops::ControlFlow;
use std::sync::Weak;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use seamweld_device::{Access, HUGE_PAGE, Pages, Pool, populate, prefer};

/// Longer than the same bytes take in small pages. One or two such waits may be chance.
const SLOW: Duration = Duration::from_millis(1);
const PATIENCE: usize = 3;
/// A page cannot be read while it moves, so the first call gets this long to end.
const GRACE: Duration = Duration::from_millis(500);

/// Faults in a large buffer on all threads. Left to the kernels, several threads would each clear the same huge
/// page, and a file would come in a few pages at a time. Returns whether it has settled for small pages.
pub(crate) fn fault_in(memory: &[u8], access: Access, threads: usize) -> bool {
    if memory.len() < HUGE_PAGE / 8 {
        return false;
    }
    let (pieces, delays) = (Vec::from_iter(memory.chunks(HUGE_PAGE)), AtomicUsize::new(0));
    Pool::global().run(threads, pieces.len(), |piece, _| {
        let start = Instant::now();
        populate(pieces[piece], access);
        let is_late = access == Access::Write && start.elapsed() > SLOW;
        if is_late && delays.fetch_add(1, Ordering::Relaxed) + 1 == PATIENCE {
            prefer(memory, Pages::Small);
        }
        ControlFlow::Continue(())
    });
    let has_settled = delays.into_inner() >= PATIENCE;
    if has_settled {
        prefer(memory, Pages::Huge);
    }
    has_settled
}

/// Moves the `memory` of `owner` to huge pages in the background, for as long as it lives.
pub(crate) fn enlarge_later<T: Send + Sync + 'static>(owner: Weak<T>, memory: fn(&T) -> &[u8]) {
    let enlarge = move |number: usize| {
        let owner = owner.upgrade()?;
        let memory = memory(&owner);
        let aligned = memory.get(memory.as_ptr().align_offset(HUGE_PAGE)..)?;
        aligned.chunks_exact(HUGE_PAGE).nth(number).map(|page| prefer(page, Pages::HugeNow))
    };
    // Without a thread the system does the same, in minutes.
    _ = thread::Builder::new().name("seamweld-pages".into()).spawn(move || {
        thread::sleep(GRACE);
        (0..).map_while(enlarge).count()
    });
}
