use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use seamweld::View;

use crate::models::product;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: everything is passed on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: as our caller promises.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as our caller promises.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_call_with_a_known_shape_allocates_nothing() {
    let (model, elements, mut sums) = (product(), vec![1.0_f32; 400_000], vec![0; 800_000]);
    let view = View::new(&[200_000, 2], &elements);
    let mut call = || {
        model
            .call(&[("x", view), ("y", view)])
            .outputs(&["sums"])
            .run_into(&mut [&mut sums])
            .unwrap()
    };
    call();
    let before = ALLOCATIONS.get();
    call();
    assert!(before > 0 && ALLOCATIONS.get() == before);
}
