//! The kernels, and the notation that they are written in.
//!
//! A kernel is described by a small value, its [`Recipe`], and takes all but tiny sizes as arguments. So the
//! number of kernels is bounded. Addresses and strides count parts: a complex number
//! is two, side by side in memory and in the lanes.
//!
//! While [`write()`] runs, this thread has a builder, to which the operators of [`Int`] and [`Lanes`] append.

#![forbid(unsafe_code)]

#[cfg(feature = "lapack")]
pub mod across;
#[cfg(feature = "cuda")]
pub mod blocks;
#[cfg(feature = "rng")]
pub mod distribution;
pub mod elementwise;
mod factor;
#[cfg(feature = "lapack")]
pub mod indefinite;
mod int;
mod lanes;
#[cfg(feature = "rng")]
mod normal;
pub mod pack;
#[cfg(feature = "lapack")]
pub mod panel;
pub mod recurrence;
pub mod reduce;
#[cfg(feature = "lapack")]
pub mod reflect;
#[cfg(feature = "rng")]
mod rejection;
#[cfg(feature = "lapack")]
pub mod rotate;
#[cfg(feature = "lapack")]
pub mod secular;
pub mod short;
pub mod stored;
#[cfg(feature = "rng")]
pub mod stream;
pub mod strip;
pub mod sweep;
pub mod tile;
pub mod tiny;
#[cfg(feature = "lapack")]
pub mod tiny_factor;
pub mod triangular;

use std::cell::RefCell;
use std::hash::{Hash, Hasher};

use seamweld_kernel::{Builder, Kernel, Target};

pub use factor::{Factor, Scale};
pub use int::{Int, Place};
pub use lanes::{Beside, Lanes};

use crate::Element;

/// All that a kernel for a CPU depends on: a few fields of one byte.
pub trait Recipe: Copy + Hash {
    fn write(self, target: Target) -> Kernel;

    /// A number that no other recipe of this kind has.
    #[inline(always)]
    fn key(self) -> u64 {
        let mut key = Key(0);
        self.hash(&mut key);
        key.finish()
    }
}

/// A recipe's fields side by side, which tell it from every other. It has at most twelve, each below 32.
struct Key(u64);

impl Hasher for Key {
    #[inline(always)]
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&field| self.write_u8(field));
    }

    #[inline(always)]
    fn write_u8(&mut self, field: u8) {
        debug_assert!(field < 32 && self.0 >> 59 == 0, "a recipe does not fit its key");
        self.0 = self.0 << 5 | u64::from(field);
    }

    /// Only the length of an array comes this way, and that is the same in every recipe of a kind.
    #[inline(always)]
    fn write_usize(&mut self, _: usize) {}

    #[inline(always)]
    fn finish(&self) -> u64 {
        self.0
    }
}

struct Draft {
    builder: Builder,
    buffers: usize,
    arguments: usize,
}

thread_local!(static DRAFT: RefCell<Option<Draft>> = const { RefCell::new(None) });

/// The kernel that `body` appends to `builder`.
pub fn write(builder: Builder, body: impl FnOnce()) -> Kernel {
    DRAFT.set(Some(Draft { builder, buffers: 0, arguments: 0 }));
    body();
    DRAFT.take().expect("kernels are written one at a time").builder.finish()
}

/// As [`write()`], with vectors of `element` that fill the registers of `target`.
#[cfg(feature = "lapack")]
pub fn write_for(target: Target, element: Element, body: impl FnOnce()) -> Kernel {
    write_within(target, element, u8::MAX, body)
}

/// As [`write()`], with as many lanes of `element` as the registers of `target` hold, up to `most`.
pub fn write_within(target: Target, element: Element, most: u8, body: impl FnOnce()) -> Kernel {
    let widest = target.vector_bytes / element.real().bytes();
    write(Builder::for_target(widest.min(most.into()), target), body)
}

fn with_draft<T>(action: impl FnOnce(&mut Draft) -> T) -> T {
    DRAFT.with_borrow_mut(|draft| action(draft.as_mut().expect("a kernel is being written")))
}

pub fn build<T>(action: impl FnOnce(&mut Builder) -> T) -> T {
    with_draft(|draft| action(&mut draft.builder))
}

/// The number of lanes.
pub fn lanes() -> usize {
    build(|builder| builder.lanes())
}

/// The call's next arguments.
pub fn arguments<const N: usize>() -> [Int; N] {
    [(); N].map(|()| {
        with_draft(|draft| {
            draft.arguments += 1;
            Int(draft.builder.argument(draft.arguments - 1))
        })
    })
}

/// The call's next buffer.
pub fn buffer(element: Element) -> Place {
    with_draft(|draft| {
        draft.buffers += 1;
        Place::new(draft.builder.buffer(draft.buffers - 1), element)
    })
}

/// A loop that carries vectors.
pub fn fold(
    (start, end): (impl Into<Int>, impl Into<Int>),
    step: usize,
    carried: &[Lanes],
    body: impl FnOnce(Int, Vec<Lanes>) -> Vec<Lanes>,
) -> Vec<Lanes> {
    let (start, end, initial) = (start.into(), end.into(), Lanes::vectors(carried));
    let (index, current) =
        build(|builder| builder.begin_loop(start.0, end.0, step as i64, &initial));
    let next = Lanes::vectors(&body(Int(index), Lanes::like_each(carried, current)));
    Lanes::like_each(carried, build(|builder| builder.end_loop(&next)))
}

pub fn repeat(range: (impl Into<Int>, impl Into<Int>), step: usize, body: impl FnOnce(Int)) {
    fold(range, step, &[], |index, nothing| {
        body(index);
        nothing
    });
}

/// Covers a range with groups of `width`, and then of one.
pub fn fold_groups(
    (start, end): (Int, Int),
    width: usize,
    carried: &[Lanes],
    mut body: impl FnMut(Int, usize, &mut [Lanes]),
) -> Vec<Lanes> {
    let whole = start + (end - start).max(0) / width * width;
    let runs = [((start, whole), width), ((whole, end), 1)];
    runs.into_iter().fold(carried.to_vec(), |carried, (range, width)| {
        fold(range, width, &carried, |at, mut carried| {
            body(at, width, &mut carried);
            carried
        })
    })
}

pub fn in_groups(range: (Int, Int), width: usize, body: impl Fn(Int, usize)) {
    fold_groups(range, width, &[], |at, width, _| body(at, width));
}

/// What `body` returns if `condition` holds, and else `otherwise`.
pub fn provided(
    condition: Int,
    otherwise: &[Lanes],
    body: impl FnOnce() -> Vec<Lanes>,
) -> Vec<Lanes> {
    build(|builder| builder.begin_if(condition.0, &Lanes::vectors(otherwise)));
    let values = Lanes::vectors(&body());
    Lanes::like_each(otherwise, build(|builder| builder.end_if(&values)))
}

pub fn when(condition: Int, body: impl FnOnce()) {
    provided(condition, &[], || {
        body();
        Vec::new()
    });
}

/// Writes what `body` computes for each number below `count`, which has no loop or condition, with their instructions
/// in turns. Whoever computes the same later finds it done.
#[cfg(feature = "rng")]
pub fn interleave(count: usize, body: impl Fn(usize) -> Lanes) {
    let exchange = |builder: &mut Builder| build(|own| std::mem::swap(own, builder));
    let mut builder = Builder::new(lanes());
    exchange(&mut builder);
    builder.interleave(count, |builder, index| {
        exchange(builder);
        let result = body(index);
        exchange(builder);
        result.vector
    });
    exchange(&mut builder);
}

/// Ends the kernel with `detail` unless some lane of `mask` is set.
#[cfg(feature = "lapack")]
pub fn require_any(mask: Lanes, detail: Int) {
    let holds = mask.any();
    build(|builder| builder.check(holds.0, 0, detail.0));
}

/// Joins a power of two of vectors in a tree.
pub fn in_pairs(mut all: Vec<Lanes>, join: impl Fn(Lanes, Lanes) -> Lanes) -> Lanes {
    while all.len() > 1 {
        all = all.chunks(2).map(|pair| join(pair[0], pair[1])).collect();
    }
    all[0]
}

/// One vector's worth of a line.
#[derive(Clone, Copy)]
pub struct Piece {
    /// The part that it starts at.
    pub at: Int,
    /// The lanes that belong to the line, unless all do.
    pub mask: Option<Lanes>,
    /// Which of the unrolled copies of the loop's body this is.
    pub copy: usize,
}

/// Visits the parts from `start` to `end`: `unroll` whole vectors at a time, and then the rest with masks.
pub fn along(
    (start, end): (Int, Int),
    unroll: usize,
    carried: &[Lanes],
    mut body: impl FnMut(Piece, &mut [Lanes]),
) -> Vec<Lanes> {
    let (width, stride) = (lanes(), lanes() * unroll);
    let whole = start + (end - start).max(0) / stride * stride;
    let carried = fold((start, whole), stride, carried, |at, mut carried| {
        for copy in 0..unroll {
            body(Piece { at: at + copy * width, mask: None, copy }, &mut carried);
        }
        carried
    });
    fold((whole, end), width, &carried, |at, mut carried| {
        body(Piece { at, mask: Some(Lanes::between(0, end - at)), copy: 0 }, &mut carried);
        carried
    })
}

/// As [`along`], for a line of `element`s that is stored to. The rest goes in halves, quarters and so on of a vector,
/// whose stores need no mask. A masked store would keep the next line's loads waiting, if that starts within its width.
pub fn along_exactly((start, end): (Int, Int), element: Element, body: impl Fn(Piece)) {
    let (width, length) = (lanes(), (end - start).max(0));
    let after = |size: usize| start + length / size * size;
    repeat((start, after(2 * width)), 2 * width, |at| {
        [at, at + width].into_iter().for_each(|at| body(Piece { at, mask: None, copy: 0 }));
    });
    for size in (element.parts().ilog2()..=width.ilog2()).rev().map(|level| 1_usize << level) {
        let mask = Some(Lanes::between(0, size));
        when(length & size, || body(Piece { at: after(2 * size), mask, copy: 0 }));
    }
}

/// Visits a line's parts up to the first whole vector of memory, in pieces like those of [`along_exactly`], and returns
/// where that vector starts. `address` is that of part 0, in parts.
pub fn until_aligned(
    address: Int,
    (start, end): (Int, Int),
    element: Element,
    body: impl Fn(Piece),
) -> Int {
    let length = (((address + start) * -1) & (lanes() - 1)).min(end - start);
    for size in (element.parts().ilog2()..lanes().ilog2()).map(|level| 1_usize << level) {
        let mask = Some(Lanes::between(0, size));
        when(length & size, || body(Piece { at: start + (length & (size - 1)), mask, copy: 0 }));
    }
    start + length
}
