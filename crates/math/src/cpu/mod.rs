//! The native back end on a CPU: loops that cut work into blocks for the caches and the threads.
//!
//! How a sum is cut depends on its sizes alone, so results are the same for any number of threads.

mod band;
#[cfg(feature = "lapack")]
mod batch;
pub(crate) mod code;
mod dispatch;
mod elementwise;
mod engine;
mod level2;
mod narrow;
mod oriented;
mod pack;
#[cfg(feature = "lapack")]
mod panels;
mod product;
mod reduce;
mod rows;
mod small;
mod strips;
mod temporary;
mod tiles;
mod triangular;

use std::ops::{ControlFlow, Range};

use seamweld_device::Pool;
use seamweld_kernel::ir::MAX_LANES;

use crate::kernels::short;
use crate::operand::Storage;
use crate::{Element, Operand, Triangle, View};

#[cfg(feature = "lapack")]
pub(crate) use panels::{Multipliers, Panels};
pub(crate) use rows::Rows;
pub use temporary::Temporary;

/// The bytes that must stream for any help to pay, and for that of each further thread.
const FEWEST_SHARED_BYTES: usize = 256 << 10;
const BYTES_FOR_A_THREAD: usize = 64 << 10;

/// Over so many bytes, vectors that straddle two cache lines stream up to a third slower than half vectors do.
const LEAST_FAR_BYTES: usize = 12 << 20;
const FAR_VECTOR_BYTES: usize = 32;

/// The most lanes with which to stream `bytes` of `element`s.
#[inline]
fn streaming_lanes(element: Element, bytes: usize) -> usize {
    if bytes < LEAST_FAR_BYTES {
        MAX_LANES
    } else {
        (FAR_VECTOR_BYTES / element.real().bytes()).min(MAX_LANES)
    }
}

/// Whether two views of one shape are [`short`] vectors.
#[inline(always)]
fn is_short([x, y]: [&View; 2]) -> bool {
    x.rows * x.element.parts() <= short::MOST_PARTS
        && x.columns == 1
        && x.row_step == 1
        && y.row_step == 1
}

/// The native routines, on up to a number of threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cpu {
    threads: usize,
}

impl Cpu {
    /// On the caller's thread alone.
    pub const SERIAL: Self = Self { threads: 1 };

    /// On up to `threads` threads of the process's pool, of which the caller's is one.
    #[inline]
    pub const fn new(threads: usize) -> Self {
        Self { threads: if threads == 0 { 1 } else { threads } }
    }

    /// The same, with no more threads than there are `shares` of work.
    #[inline]
    pub(crate) fn at_most(self, shares: usize) -> Self {
        Self::new(self.threads.min(shares))
    }

    /// The same, with the threads that streaming `bytes` can use.
    #[inline]
    pub(crate) fn streaming(self, bytes: usize) -> Self {
        self.at_most(if bytes < FEWEST_SHARED_BYTES { 1 } else { bytes / BYTES_FOR_A_THREAD })
    }

    /// Calls `work` for each number below `count`.
    pub(crate) fn each(self, count: usize, work: &(dyn Fn(usize) + Sync)) {
        if self.threads == 1 || count == 1 {
            return (0..count).for_each(work);
        }
        Pool::global().run(self.threads, count, |index, _| {
            work(index);
            ControlFlow::Continue(())
        });
    }

    /// Calls `work` as many times as there are threads.
    #[cfg(feature = "lapack")]
    pub(crate) fn on_each_thread(self, work: impl Fn() + Sync) {
        self.each(self.threads, &|_| work());
    }

    /// What `make` gives for each number below `count`.
    pub(crate) fn map<T: Send + Sync>(
        self,
        count: usize,
        make: impl Fn(usize) -> T + Sync,
    ) -> Vec<T> {
        Pool::global().map(self.threads, count, make)
    }

    /// Cuts `0..length` at multiples of `unit` into a few ranges for each thread, and calls `work` on them.
    #[inline]
    pub(crate) fn split(self, length: usize, unit: usize, work: impl Fn(Range<usize>) + Sync) {
        if self.threads == 1 {
            return work(0..length);
        }
        let units = length.div_ceil(unit);
        let count = units.min(2 * self.threads);
        let edge = |index: usize| (index * units / count * unit).min(length);
        self.each(count, &|index| work(edge(index)..edge(index + 1)));
    }
}

/// `range` in pieces of `size`, of which the last may be shorter.
pub(crate) fn pieces(
    range: Range<usize>,
    size: usize,
) -> impl DoubleEndedIterator<Item = Range<usize>> {
    range.clone().step_by(size).map(move |start| start..range.end.min(start + size))
}

/// Number `index` of `count` that come from the two ends in turn, which evens out shares of growing work.
pub(crate) fn from_both_ends(index: usize, count: usize) -> usize {
    if index.is_multiple_of(2) { index / 2 } else { count - 1 - index / 2 }
}

/// The size, a multiple of `unit` and at most about `most`, that cuts `length` into the fewest and most even pieces.
pub(crate) fn even_size(length: usize, most: usize, unit: usize) -> usize {
    length.div_ceil(length.div_ceil(most).max(1)).next_multiple_of(unit).max(unit)
}

/// Where a recursion cuts `length`: near the middle, at a multiple of a vector if it can.
pub(crate) fn middle(length: usize) -> usize {
    let unit = [64, 16, 8, 4].into_iter().find(|unit| length > unit * 3 / 2).unwrap_or(1);
    ((length + unit) / (2 * unit) * unit).max(1)
}

/// The columns of one of `parts` shares of what is stored, which have equal areas.
fn share_of(a: &Operand, part: usize, parts: usize) -> Range<usize> {
    let order = a.view.columns;
    let edge = |part: usize| (order as f64 * (part as f64 / parts as f64).sqrt()) as usize;
    match a.stored() {
        _ if a.is_general() || a.storage == Storage::Banded => {
            order * part / parts..order * (part + 1) / parts
        }
        Triangle::Upper => edge(part)..edge(part + 1),
        Triangle::Lower => order - edge(parts - part)..order - edge(parts - part - 1),
    }
}
