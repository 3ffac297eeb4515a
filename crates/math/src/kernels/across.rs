//! Factorisations of small matrices, with one matrix in each lane, so that no lane waits for another.

use seamweld_kernel::{Kernel, Target};

use super::reduce::{keep_higher, rank};
use super::{
    Beside, Int, Lanes, Place, Recipe, arguments, buffer, fold, in_groups, lanes, repeat, when,
    write_for,
};
use crate::Element;

/// Buffers: the matrices, as a vector for each element; and a vector for each `info`, then for each pivot, all as
/// floats. Arguments: the parts in the lanes of all the groups, the order, the steps between rows and between
/// columns, and the step between results.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Across {
    pub element: Element,
    /// LU, or else Cholesky of the lower triangle.
    pub pivots: bool,
}

struct Group {
    start: Place,
    order: Int,
    steps: [Int; 2],
}

impl Recipe for Across {
    fn write(self, target: Target) -> Kernel {
        write_for(target, self.element, || {
            let [matrices, results] = [self.element; 2].map(buffer);
            let [width, order, row_step, column_step, result_step] = arguments();
            repeat((0, width), lanes(), |at| (results + at).store(Lanes::zero(self.element), None));
            // The groups take turns at each column, which hides the latency of its root and its division.
            repeat((0, order), 1, |index| {
                repeat((0, width), lanes(), |at| {
                    let (group, info) = (
                        Group { start: matrices + at, order, steps: [row_step, column_step] },
                        results + at,
                    );
                    let is_good = match self.pivots {
                        true => group.eliminate(index, info + (index + 1) * result_step),
                        false => group.cholesky(index),
                    };
                    let earlier = info.load(None);
                    info.store(
                        (earlier.equal(0.0) & !is_good).select(float(index + 1, earlier), earlier),
                        None,
                    );
                });
            });
        })
    }
}

/// An index as floats like `pattern`.
fn float(index: Int, pattern: Lanes) -> Lanes {
    Lanes::splat(seamweld_kernel::DType::I32, index).cast(pattern.dtype)
}

impl Group {
    fn at(&self, row: Int, column: Int) -> Place {
        (self.start + row * self.steps[0]).at(column * self.steps[1])
    }

    /// Subtracts from `width` elements, which `place` gives, the sums over the steps before `depth` of `own` times
    /// `shared`.
    fn reduced(
        &self,
        depth: Int,
        places: &[Place],
        own: impl Fn(usize, Int) -> Place,
        shared: impl Fn(Int) -> Lanes,
    ) -> Vec<Lanes> {
        let elements: Vec<_> = places.iter().map(|place| place.load(None)).collect();
        fold((0, depth), 1, &elements, |step, elements| {
            let shared = shared(step);
            elements
                .iter()
                .enumerate()
                .map(|(at, element)| element.sub_product(own(at, step).load(None), shared))
                .collect()
        })
    }

    /// Column `index` from row `first` down, less the products with the columns before. `finish` gives what is stored.
    fn column(
        &self,
        index: Int,
        first: Int,
        shared: impl Fn(Int) -> Lanes,
        finish: impl Fn(Lanes) -> Lanes,
    ) {
        in_groups((first, self.order), 4, |row, height| {
            let places: Vec<_> = (0..height).map(|at| self.at(row + at, index)).collect();
            let elements =
                self.reduced(index, &places, |at, step| self.at(row + at, step), &shared);
            places
                .iter()
                .zip(elements)
                .for_each(|(place, element)| place.store(finish(element), None));
        });
    }

    /// Finishes a column, and returns the lanes in which its pivot was positive.
    fn cholesky(&self, index: Int) -> Lanes {
        let (diagonal, mirrored) =
            (self.at(index, index), |step| self.at(index, step).load(None).conj());
        let element = self.reduced(index, &[diagonal], |_, step| self.at(index, step), mirrored)[0];
        let (root, is_positive) = (element.re().sqrt(), element.re().greater(0.0));
        diagonal.store(root.widened(element), None);
        self.column(index, index + 1, mirrored, |element| element * root.recip());
        is_positive
    }

    /// Finishes a column of `l` and a row of `u` in Crout's order, and returns the lanes in which the pivot was not
    /// zero.
    fn eliminate(&self, index: Int, pivots: Place) -> Lanes {
        self.column(index, index, |step| self.at(step, index).load(None), |element| element);
        let integers = Lanes::zero(self.start.element).signed();
        let row_number = |row: Int| Lanes::splat(integers.dtype, row);
        let best = fold((index, self.order), 1, &[integers - 1, integers], |row, mut best| {
            keep_higher(&mut best, rank(self.at(row, index).load(None), false), row_number(row));
            best
        });
        pivots.store((best[1] + 1).cast(self.start.element.dtype()), None);
        repeat((index + 1, self.order), 1, |row| {
            let is_chosen = best[1].equal(row_number(row));
            when(is_chosen.any(), || {
                repeat((0, self.order), 1, |column| {
                    let [upper, lower] = [index, row].map(|row| self.at(row, column));
                    let (from_upper, from_lower) = (upper.load(None), lower.load(None));
                    upper.store(is_chosen.select(from_lower, from_upper), None);
                    lower.store(is_chosen.select(from_upper, from_lower), None);
                });
            });
        });
        let pivot = self.at(index, index).load(None);
        let is_zero = pivot.magnitude().equal(0.0);
        // A denormal has no reciprocal, so it and its column are scaled up first.
        let tiny = self.start.element.tiny();
        let boost = pivot.magnitude().less(tiny).select(tiny.sqrt().recip().beside(pivot), 1.0);
        let inverse = is_zero.select(1.0.beside(pivot).widened(pivot), pivot * boost).recip();
        repeat((index + 1, self.order), 1, |row| {
            self.at(row, index).store(self.at(row, index).load(None) * boost * inverse, None)
        });
        let turned = Self { steps: [self.steps[1], self.steps[0]], ..*self };
        turned.column(index, index + 1, |step| self.at(index, step).load(None), |element| element);
        !is_zero
    }
}
