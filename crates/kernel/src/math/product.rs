//! The innermost loop of every product on a CPU: the compiler's and the BLAS's.

use crate::{Builder, DType, Scalar, Vector};

impl Builder {
    /// Adds one outer product to a tile of `totals`, which lie row by row, for each step from 0 to
    /// `steps`. `line` loads a step's row of the second operand, and `factor` the element of the first
    /// for a step and a row, in every lane.
    pub fn sum_outer_products(
        &mut self,
        dtype: DType,
        steps: Scalar,
        totals: &[Vector],
        line: impl FnOnce(&mut Self, Scalar) -> Vec<Vector>,
        factor: impl FnMut(&mut Self, Scalar, usize) -> Vector,
    ) -> Vec<Vector> {
        self.sum_outer_products_by(steps, totals, line, factor, |builder, [a, b, total]| {
            builder.multiply_add(dtype, a, b, total)
        })
    }

    /// The same, where `add` takes a factor, a vector of the line and a total, and gives the new total.
    pub fn sum_outer_products_by(
        &mut self,
        steps: Scalar,
        totals: &[Vector],
        line: impl FnOnce(&mut Self, Scalar) -> Vec<Vector>,
        mut factor: impl FnMut(&mut Self, Scalar, usize) -> Vector,
        add: impl Fn(&mut Self, [Vector; 3]) -> Vector,
    ) -> Vec<Vector> {
        let start = self.int(0);
        self.repeat(start, steps, 1, totals, |builder, step, totals| {
            let (line, mut totals) = (line(builder, step), totals.to_vec());
            for (row, totals) in totals.chunks_mut(line.len()).enumerate() {
                let factor = factor(builder, step, row);
                for (total, &rhs) in totals.iter_mut().zip(&line) {
                    *total = add(builder, [factor, rhs, *total]);
                }
            }
            totals
        })
    }
}
