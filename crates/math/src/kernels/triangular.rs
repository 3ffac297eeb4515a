//! Products and solves with a triangle, in the [tiles](super::tile) of a product.

use seamweld_kernel::{Builder, Kernel, Target};

use super::tile::{Operands, Shape, nest};
use super::{Int, Lanes, Place, Recipe, arguments, buffer, write};

/// `x = x / u` or `x = x u` for an upper triangle `u`, on some strips of columns of panels that are one tile tall.
/// A solve needs the columns before them solved, and a product needs them untouched.
///
/// Buffers: x and u. Arguments: a panel's rows, the panels, the first column, the strips, x's step between columns,
/// and both of u's.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Triangular {
    pub shape: Shape,
    pub solves: bool,
    pub is_unit: bool,
    pub is_conjugated: bool,
}

impl Recipe for Triangular {
    fn write(self, target: Target) -> Kernel {
        let (shape, width) = (self.shape, usize::from(self.shape.columns));
        write(Builder::for_target(shape.lanes.into(), target), || {
            let [x, u] = [shape.element; 2].map(buffer);
            let [rows, panels, first, strips, line_step, row_step, column_step] = arguments();
            let (mask, conjugated) = (shape.mask(rows), [false, self.is_conjugated]);
            let zero = Int::from(0);
            let loops =
                [[strips, zero, zero, zero], [panels, rows * shape.element.parts(), zero, zero]];
            nest(&loops, [x; 3], zero, &|[x, ..], trip| {
                let start = first + if self.solves { trip } else { strips - trip - 1 } * width;
                let (factors, factor_steps) = (u + start * column_step, [row_step, column_step]);
                let operands =
                    Operands { lines: x, line_step, factors, factor_steps, conjugated, mask };
                let totals = shape.product(&operands, start, None);
                let factor = |row: usize, column: usize| {
                    let place = (factors + column_step * column).at((start + row) * row_step);
                    place.splat().conj_if(self.is_conjugated)
                };
                let places = |column: usize| shape.column(x + (start + column) * line_step, mask);
                self.finish(totals, factor, places);
            });
        })
    }
}

impl Triangular {
    /// Applies the strip's own triangle of `u`, given the product with what is above it.
    fn finish(
        self,
        mut totals: Vec<Vec<Lanes>>,
        factor: impl Fn(usize, usize) -> Lanes,
        places: impl Fn(usize) -> Vec<(Place, Option<Lanes>)>,
    ) {
        for column in 0..totals.len() {
            let diagonal = (!self.is_unit).then(|| factor(column, column));
            let scale = diagonal.map(|by| if self.solves { by.recip() } else { by });
            let scaled = |x: Lanes| scale.map_or(x, |scale| x * scale);
            let mut sources = Vec::new();
            for ((place, mask), &total) in places(column).into_iter().zip(&totals[column]) {
                let x = place.load(mask);
                let result = if self.solves { scaled(x - total) } else { scaled(x) + total };
                place.store(result, mask);
                sources.push(if self.solves { result } else { x });
            }
            for (later, totals) in totals.iter_mut().enumerate().skip(column + 1) {
                let factor = factor(column, later);
                for (total, source) in totals.iter_mut().zip(&sources) {
                    *total = source.mul_add(factor, *total);
                }
            }
        }
    }
}
