//! Solves and products with a triangle of so few diagonals that the elements which a row needs stay in registers.

use seamweld_kernel::{Builder, Kernel, Target};

use super::{Int, Lanes, Place, Recipe, arguments, buffer, fold, repeat, write};
use crate::Element;

/// `x = a⁻¹ x` or `x = a x` for a lower triangle, whose order is above its number of diagonals.
///
/// Buffers: a and x. Arguments: the shape of x, both steps of a, and both of x.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Recurrence {
    pub element: Element,
    /// Below the main one.
    pub diagonals: u8,
    pub solves: bool,
    pub is_unit: bool,
    pub is_conjugated: bool,
}

impl Recurrence {
    pub const MOST_DIAGONALS: usize = 8;
}

impl Recipe for Recurrence {
    fn write(self, target: Target) -> Kernel {
        write(Builder::for_target(4, target), || {
            let [a, x] = [self.element; 2].map(buffer);
            let ([order, columns], a_steps, [row_step, column_step]) =
                (arguments(), arguments(), arguments());
            let diagonals = usize::from(self.diagonals);
            repeat((0, columns), 1, |column| {
                let x = x + column * column_step;
                let step = |row: Int, known| self.row(a, a_steps, row, x.at(row * row_step), known);
                let first = (0..diagonals).fold(Vec::new(), |known, row| step(row.into(), known));
                fold((diagonals, order), 1, &first, |row, known| step(row, known).split_off(1));
            });
        })
    }
}

impl Recurrence {
    /// Does one row, given what `a` multiplies in the rows before it, and adds its own to those.
    fn row(
        self,
        a: Place,
        steps: [Int; 2],
        row: Int,
        x: Place,
        mut known: Vec<Lanes>,
    ) -> Vec<Lanes> {
        let (diagonal, own) = (a + row * (steps[0] + steps[1]), x.splat());
        let entry = |back: usize| {
            diagonal.at(steps[1] * -(back as i32)).splat().conj_if(self.is_conjugated)
        };
        // The latest comes last, so a solve waits for only one product.
        let terms = known.iter().zip((1..=known.len()).rev());
        let result = if self.solves {
            let rest = terms.fold(own, |rest, (&x, back)| rest.sub_product(x, entry(back)));
            if self.is_unit { rest } else { rest / entry(0) }
        } else {
            let first = if self.is_unit { own } else { own * entry(0) };
            terms.fold(first, |sum, (&x, back)| entry(back).mul_add(x, sum))
        };
        x.store_one(result);
        known.push(if self.solves { result } else { own });
        known
    }
}
