//! Packs the contiguous columns of a product's first operand into panels, reading each column in one run.

use seamweld_kernel::{Kernel, Target};

use super::tile::Shape;
use super::{Recipe, arguments, buffer, lanes, repeat, write_within};
use crate::Element;

/// Copies whole panels, each as tall as the tallest tile, but for the pieces of their columns that a band misses.
///
/// Buffers: the matrix and the panels. Arguments: the rows, the columns, the matrix's step between columns, and the
/// band's diagonals below and above.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Pack {
    pub element: Element,
    pub is_conjugated: bool,
}

impl Recipe for Pack {
    fn write(self, target: Target) -> Kernel {
        write_within(target, self.element, u8::MAX, || {
            let [matrix, panels] = [self.element; 2].map(buffer);
            let [rows, columns, step, below, above] = arguments();
            let (height, parts) = (Shape::tallest(&target, self.element), self.element.parts());
            repeat((0, columns), 1, |column| {
                let (source, packed) = (matrix + column * step, panels + column * (height * parts));
                let touched =
                    ((column - above).max(0) / height * height, (column + below + 1).min(rows));
                repeat(touched, height, |top| {
                    let (source, packed) = (source + top * parts, packed + top * columns * parts);
                    for at in (0..height * parts).step_by(lanes()) {
                        (packed + at)
                            .store((source + at).load(None).conj_if(self.is_conjugated), None);
                    }
                });
            });
        })
    }
}
