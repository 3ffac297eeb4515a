//! Matrices that last for part of a call. Each thread keeps a few blocks, so a call in a loop allocates nothing.

use std::cell::RefCell;
use std::ops::Deref;

use seamweld_device::{ALIGNMENT, Block, OutOfMemory, Recycled};

use crate::error::or_raise;
use crate::{Element, View};

/// Larger blocks go to the process's pool, which gives idle memory back.
const LARGEST_KEPT: usize = 1 << 20;
const MOST_KEPT: usize = 12;

thread_local!(static KEPT: RefCell<Vec<Block>> = const { RefCell::new(Vec::new()) });

/// A column-major matrix on the host, with unspecified elements at first.
pub struct Temporary {
    view: View,
    small: Option<Block>,
    _large: Option<Recycled>,
}

impl Temporary {
    /// Columns start on cache lines, and are spaced so that a row does not fall into a few cache sets.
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
    pub(crate) fn dense(element: Element, shape: [usize; 2]) -> Self {
        let bytes = shape[0].saturating_mul(shape[1]).saturating_mul(element.bytes());
        let (mut small, mut large) = (None, None);
        let start = if bytes <= LARGEST_KEPT {
            small.insert(or_raise(take(bytes))).as_mut_ptr()
        } else {
            large.insert(or_raise(Recycled::new(bytes))).as_mut_ptr()
        };
        // SAFETY: the memory has this size and does not move, and the view is used only while this value lives.
        let view = unsafe { View::new(start, element, shape, [1, shape[0] as isize]) };
        Self { view, small, _large: large }
    }
}

/// Temporaries nest, so each depth meets the same block again, which soon has the size that it needs.
fn take(bytes: usize) -> Result<Block, OutOfMemory> {
    let kept = KEPT.try_with(|kept| kept.borrow_mut().pop()).ok().flatten();
    kept.filter(|block| block.len() >= bytes)
        .map_or_else(|| Block::new(bytes.next_power_of_two().max(4096)), Ok)
}

impl Deref for Temporary {
    type Target = View;

    #[inline]
    fn deref(&self) -> &View {
        &self.view
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        // A thread that is ending keeps nothing.
        _ = KEPT.try_with(|kept| {
            let mut kept = kept.borrow_mut();
            let has_room = kept.len() < MOST_KEPT;
            kept.extend(self.small.take().filter(|_| has_room));
        });
    }
}
