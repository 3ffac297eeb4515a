//! Covers a block of a product with tiles of registers.

use super::code::{Kernels, target};
use crate::kernels::Scale;
use crate::kernels::tile::{Cover, Prefetch, Product, Shape, Words, runs};
use crate::{Element, Number, View};

/// The rows of the tallest tile: a power of two.
#[inline]
pub(super) fn tile_height(element: Element) -> usize {
    Shape::tallest(target(), element)
}

/// As [`runs`]. A last strip of up to a third of the `width` has too few sums to hide their latency, so the one before
/// shares with it.
#[inline(always)]
fn strips(columns: usize, width: usize) -> impl Iterator<Item = [usize; 3]> {
    let (count, rest) = (columns / width, columns % width);
    let shares = count > 0 && (1..=width / 3).contains(&rest);
    let (whole, rest) = if shares { (count - 1, width + rest) } else { (count, rest) };
    let size = if shares { rest.div_ceil(2) } else { rest };
    let (start, equal) = (whole * width, 1 + usize::from(2 * size == rest));
    let all = [[0, whole, width], [start, equal, size], [start + size, 1, rest - equal * size]];
    all.into_iter().filter(|run| run[1] * run[2] > 0)
}

/// `c = alpha a b + beta c` for views of one field, where `a` and `c` have contiguous columns.
#[derive(Clone, Copy)]
pub(super) struct Tiles {
    pub alpha: Number,
    pub beta: Number,
    /// The first panel of `a`, which is as tall as a tile.
    pub a: View,
    /// Elements from one panel to the next, unless `a` is not packed. If it is, each strip of `b` meets all of `a`
    /// in turn. Otherwise each panel of `a` meets all of `b`.
    pub panel_step: Option<usize>,
    pub b: View,
    pub c: View,
    pub prefetch: Prefetch,
    /// How many products of the views' batch there are.
    pub count: usize,
    pub words: Words,
    /// Which stairs they are, if any, and the row of their vector in which the diagonal meets the first column.
    pub stairs: Option<(Cover, usize)>,
}

impl Tiles {
    /// A product whose first operand is read where it lies.
    #[inline(always)]
    pub fn in_place(alpha: Number, a: View, b: View, beta: Number, c: View) -> Self {
        Self {
            alpha,
            beta,
            a,
            panel_step: None,
            b,
            c,
            prefetch: Prefetch::Nothing,
            count: 1,
            words: Words::Plain,
            stairs: None,
        }
    }

    pub fn run(&self) {
        let Self { c, .. } = self;
        let height = self.height();
        for [row, panels, rows] in runs(c.rows, height) {
            let widest = Shape::widest(target(), c.element, rows);
            let a_offset = self.panel_step.map_or(row, |step| (row >> height.ilog2()) * step);
            for [column, strips, columns] in strips(c.columns, widest.columns.into()) {
                let shape = Shape { columns: columns as u8, words: self.words, ..widest };
                self.launch(shape, [rows, a_offset, row, column], [panels, strips]);
            }
        }
    }

    /// The rows of a tile. One of three vectors has more columns than one of four, which may save a narrow last strip
    /// or a short last panel.
    fn height(&self) -> usize {
        let (Self { c, .. }, vector_bytes) = (self, target().vector_bytes);
        let (tallest, sums) = (tile_height(c.element), c.columns * c.element.parts());
        let vectors = (c.rows * c.element.bytes() + vector_bytes - 1) >> vector_bytes.ilog2();
        let saves = sums <= 16 && sums.div_ceil(8) < sums.div_ceil(6) || matches!(vectors, 5 | 9);
        let can = self.panel_step.is_none()
            && tallest * c.element.bytes() == 4 * vector_bytes
            && vectors > 4;
        if can && saves { tallest / 4 * 3 } else { tallest }
    }

    #[inline(always)]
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
        let mut arguments = [0; 23];
        let head = [rows as i64, b.rows as i64, a.steps()[1], depth_step, b_step, c_step];
        arguments[..6].copy_from_slice(&head);
        arguments[6..10].copy_from_slice(&[alpha_re, alpha_im, beta_re, beta_im]);
        let down =
            [panels as i64, self.panel_step.unwrap_or(rows) as i64 * parts, 0, rows as i64 * parts];
        let width = i64::from(shape.columns);
        let across = [strips as i64, 0, b_step * width, c_step * width];
        let [a_batch, b_batch, c_batch] = [a, b, c].map(|view| view.batch_step as i64 * parts);
        let plain = if self.count > 1 { Cover::Batch } else { Cover::Block };
        let (cover, diagonal) = self.stairs.unwrap_or((plain, 0));
        let [inner, outer] = if self.panel_step.is_some() && self.stairs.is_none() {
            [down, across]
        } else {
            [across, down]
        };
        let batch = [self.count as i64, a_batch, b_batch, c_batch];
        arguments[10..22].copy_from_slice([inner, outer, batch].as_flattened());
        arguments[22] = (diagonal + column) as i64;
        let recipe = Product {
            shape,
            conjugated: [a.is_conjugated, b.is_conjugated],
            scales: [Scale::of(*alpha), Scale::of(*beta)],
            prefetch: *prefetch,
            cover,
        };
        let at = |view: &View, offset: isize| {
            view.start.wrapping_offset(offset * element.bytes() as isize)
        };
        let (row, column) = (row as isize, column as isize);
        let buffers = [
            at(a, a_offset as isize),
            at(b, column * b.column_step),
            at(c, row + column * c.column_step),
        ];
        // SAFETY: these tiles lie within `c`, and read the matching panels of `a` and columns of `b`.
        unsafe { KERNELS.run(recipe, buffers, &arguments) };
    }
}
