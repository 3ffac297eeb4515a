//! Memory that lies against a page which faults, so that one byte too far ends the test.

use std::ops::Range;

use memmap2::MmapMut;

/// The largest page of any system that runs these tests.
const PAGE: usize = 64 << 10;

/// Where a buffer touches the page that faults.
#[derive(Clone, Copy)]
pub enum Side {
    Start,
    End,
}

pub struct Guarded {
    mapping: MmapMut,
    bytes: Range<usize>,
}

impl Guarded {
    pub fn new(contents: &[u8], side: Side) -> Self {
        let end = PAGE + contents.len().next_multiple_of(PAGE);
        let start = if let Side::Start = side { PAGE } else { end - contents.len() };
        let mut guarded = Self {
            mapping: MmapMut::map_anon(end + PAGE).unwrap(),
            bytes: start..start + contents.len(),
        };
        guarded.bytes().copy_from_slice(contents);
        for guard in [0, end] {
            let page = guarded.mapping[guard..].as_mut_ptr();
            // SAFETY: the page is within the mapping, and nothing here reads it again.
            assert_eq!(unsafe { libc::mprotect(page.cast(), PAGE, libc::PROT_NONE) }, 0);
        }
        guarded
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        &mut self.mapping[self.bytes.clone()]
    }
}
