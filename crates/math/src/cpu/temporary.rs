//! Matrices that last for part of a call. Each thread keeps a few blocks, so a call in a loop allocates nothing.

use std::cell::Cell;
use std::ops::Deref;

use seamweld_device::{ALIGNMENT, Block, Recycled};

use crate::error::or_raise;
use crate::{Element, View};

/// Larger blocks go to the process's pool, which gives idle memory back.
const LARGEST_KEPT: usize = 1 << 20;

/// A stack of blocks, which is as deep as temporaries have nested. Taking one moves a single pointer.
struct Kept {
    block: Block,
    next: Option<Box<Kept>>,
}

thread_local!(static KEPT: Cell<Option<Box<Kept>>> = const { Cell::new(None) });

/// A column-major matrix on the host, with unspecified elements at first.
pub struct Temporary {
    view: View,
    small: Option<Box<Kept>>,
    _large: Option<Box<Recycled>>,
}

impl Temporary {
    /// Columns start on cache lines, and are spaced so that a row does not fall into a few cache sets.
    #[inline(always)]
    pub(crate) fn new(element: Element, [rows, columns]: [usize; 2]) -> Self {
        let mut bytes = rows
            .saturating_mul(element.bytes())
            .min(isize::MAX as usize)
            .next_multiple_of(ALIGNMENT);
        if bytes.is_multiple_of(16 * ALIGNMENT) {
            bytes += ALIGNMENT;
        }
        let mut padded = Self::dense(element, [bytes / element.bytes(), columns]);
        padded.view.rows = rows;
        padded
    }

    /// With no gap between columns.
    #[inline(always)]
    pub(crate) fn dense(element: Element, shape: [usize; 2]) -> Self {
        let bytes = shape[0].saturating_mul(shape[1]).saturating_mul(element.bytes());
        let (mut small, mut large) = (None, None);
        let start = if bytes <= LARGEST_KEPT {
            small.insert(take(bytes)).block.as_mut_ptr()
        } else {
            large.insert(recycled(bytes)).as_mut_ptr()
        };
        // SAFETY: the memory has this size and does not move, and the view is used only while this value lives.
        let view = unsafe { View::new(start, element, shape, [1, shape[0] as isize]) };
        Self { view, small, _large: large }
    }
}

/// Temporaries nest, so each depth meets the same block again, which soon has the size that it needs.
fn take(bytes: usize) -> Box<Kept> {
    let pop = |stack: &Cell<Option<Box<Kept>>>| {
        let mut top = stack.take()?;
        stack.set(top.next.take());
        Some(top)
    };
    KEPT.try_with(pop).ok().flatten().filter(|top| top.block.len() >= bytes).unwrap_or_else(|| {
        let block = or_raise(Block::new(bytes.next_power_of_two().max(4096)));
        Box::new(Kept { block, next: None })
    })
}

fn keep(mut top: Box<Kept>) {
    // A thread that is ending keeps nothing.
    _ = KEPT.try_with(|stack| {
        top.next = stack.take();
        stack.set(Some(top));
    });
}

#[cold]
fn recycled(bytes: usize) -> Box<Recycled> {
    Box::new(or_raise(Recycled::new(bytes)))
}

impl Deref for Temporary {
    type Target = View;

    #[inline]
    fn deref(&self) -> &View {
        &self.view
    }
}

impl Drop for Temporary {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(block) = self.small.take() {
            keep(block);
        }
    }
}
