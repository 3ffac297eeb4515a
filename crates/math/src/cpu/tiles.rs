//! Covers a block of a product with tiles of registers.

use super::code::{Kernels, target};
use crate::kernels::Scale;
use crate::kernels::tile::{Prefetch, Product, Shape};
use crate::{Element, Number, View};

/// The rows of the tallest tile.
#[inline]
pub(super) fn tile_height(element: Element) -> usize {
    target().vector_registers / 8 * target().vector_bytes / element.bytes()
}

/// The widest tile of `rows` rows. Its sums, a line and a factor fill the registers; and each column takes a
/// general register, which allows eight.
#[inline]
pub(super) fn tile_shape(element: Element, rows: usize) -> Shape {
    let (bytes, target) = (rows * element.bytes(), target());
    let vector_bytes =
        bytes.next_power_of_two().clamp(4 * element.real().bytes(), target.vector_bytes);
    let vectors = (bytes + vector_bytes - 1) >> vector_bytes.ilog2();
    let sums = if vectors * 8 < target.vector_registers { 8 } else { 6 };
    Shape {
        element,
        lanes: (vector_bytes >> element.real().bytes().ilog2()) as u8,
        vectors: vectors as u8,
        columns: if element.is_complex() { sums / 2 } else { sums },
        is_masked: bytes & (vector_bytes - 1) != 0,
    }
}

/// The runs of equal pieces that make up `length`: where each starts, how many pieces it has, and their size.
#[inline]
pub(super) fn runs(length: usize, size: usize) -> impl DoubleEndedIterator<Item = [usize; 3]> {
    let count = if length < 2 * size { usize::from(length >= size) } else { length / size };
    let all = [[0, count, size], [count * size, 1, length - count * size]];
    all.into_iter().filter(|[_, count, size]| count * size > 0)
}

/// `c = alpha a b + beta c` for views of one field, where `a` and `c` have contiguous columns.
#[derive(Clone, Copy)]
pub(super) struct Tiles {
    pub alpha: Number,
    pub beta: Number,
    /// The first panel of `a`, which is as tall as a tile.
    pub a: View,
    /// Elements from one panel to the next.
    pub panel_step: usize,
    pub b: View,
    pub c: View,
    /// If `a` is streamed from memory, each of its panels meets all of `b` in turn. Otherwise each strip of `b` meets
    /// all of `a`.
    pub prefetch: Prefetch,
    /// How many products of the views' batch there are.
    pub count: usize,
}

impl Tiles {
    /// A product whose first operand is read where it lies.
    #[inline]
    pub fn in_place(alpha: Number, a: View, b: View, beta: Number, c: View) -> Self {
        let panel_step = tile_height(c.element);
        Self { alpha, beta, a, panel_step, b, c, prefetch: Prefetch::Nothing, count: 1 }
    }

    #[inline]
    pub fn run(&self) {
        let Self { c, .. } = self;
        let height = tile_height(c.element);
        for [row, panels, rows] in runs(c.rows, height) {
            let widest = tile_shape(c.element, rows);
            let a_offset = if row == 0 { 0 } else { row / height * self.panel_step };
            for [column, strips, columns] in runs(c.columns, widest.columns.into()) {
                let shape = Shape { columns: columns as u8, ..widest };
                self.launch(shape, [rows, a_offset, row, column], [panels, strips]);
            }
        }
    }

    #[inline]
    fn launch(
        &self,
        shape: Shape,
        [rows, a_offset, row, column]: [usize; 4],
        [panels, strips]: [usize; 2],
    ) {
        static KERNELS: Kernels<Product> = Kernels::new();
        let Self { a, b, c, alpha, beta, prefetch, .. } = self;
        let (element, parts) = (shape.element, shape.element.parts() as i64);
        let ([depth_step, b_step], c_step) = (b.steps(), c.steps()[1]);
        let ([alpha_re, alpha_im], [beta_re, beta_im]) =
            (element.bits(*alpha), element.bits(*beta));
        let mut arguments = [0; 22];
        let head = [rows as i64, b.rows as i64, a.steps()[1], depth_step, b_step, c_step];
        arguments[..6].copy_from_slice(&head);
        arguments[6..10].copy_from_slice(&[alpha_re, alpha_im, beta_re, beta_im]);
        let mut loops = 0;
        let mut add_loop = |trips: usize, steps: [i64; 3]| {
            if trips > 1 {
                arguments[10 + 4 * loops..][..4].copy_from_slice(&[
                    trips as i64,
                    steps[0],
                    steps[1],
                    steps[2],
                ]);
                loops += 1;
            }
        };
        let down = [self.panel_step as i64 * parts, 0, rows as i64 * parts];
        let across = [0, b_step, c_step].map(|step| step * i64::from(shape.columns));
        if *prefetch == Prefetch::Factors {
            add_loop(panels, down);
            add_loop(strips, across);
        } else {
            add_loop(strips, across);
            add_loop(panels, down);
        }
        add_loop(self.count, [a, b, c].map(|view| view.batch_step as i64 * parts));
        let recipe = Product {
            shape,
            conjugated: [a.is_conjugated, b.is_conjugated],
            scales: [Scale::of(*alpha), Scale::of(*beta)],
            prefetch: *prefetch,
            loops: loops as u8,
        };
        let offsets = [
            a_offset as isize,
            column as isize * b.column_step,
            row as isize + column as isize * c.column_step,
        ];
        let starts = [a.start, b.start, c.start];
        let buffers = [0, 1, 2]
            .map(|side| starts[side].wrapping_offset(offsets[side] * element.bytes() as isize));
        // SAFETY: these tiles lie within `c`, and read the matching panels of `a` and columns of `b`.
        unsafe { KERNELS.run(recipe, buffers, &arguments) };
    }
}
