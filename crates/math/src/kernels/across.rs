//! Factorisations of small matrices, with one matrix in each lane, so that no lane waits for another.

use seamweld_kernel::{DType, Kernel, Target};

use super::reduce::{keep_higher, rank};
use super::{
    Beside, Int, Lanes, Place, Recipe, arguments, buffer, build, fold, lanes, repeat, write_for,
};
use crate::Element;

/// How many rows or columns are worked on together.
const TOGETHER: usize = 4;

/// Buffers: the matrices, as a vector for each element; and a vector for each `info`, then for each pivot, all as
/// floats. Arguments: the parts in the lanes of all the groups, and the order.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Across {
    pub element: Element,
    /// LU, or else Cholesky of the lower triangle.
    pub pivots: bool,
    pub is_row_major: bool,
    /// How many groups of lanes lie side by side.
    pub groups: u8,
    /// The order if it is so small that the loops are written out, and else zero.
    pub known_order: u8,
}

#[derive(Clone, Copy)]
struct Group {
    start: Place,
    order: Int,
    steps: [Int; 2],
}

impl Recipe for Across {
    fn write(self, target: Target) -> Kernel {
        write_for(target, self.element, || {
            let ([matrices, results], [width, order]) =
                ([self.element; 2].map(buffer), arguments());
            let order =
                if self.known_order == 0 { order } else { usize::from(self.known_order).into() };
            let step = Int::from(usize::from(self.groups) * lanes());
            let steps = if self.is_row_major { [step * order, step] } else { [step, step * order] };
            repeat((0, width), lanes(), |at| (results + at).store(Lanes::zero(self.element), None));
            // The groups take turns at each column, which hides the latency of its root and its division.
            each((0.into(), order), 1, &[], |index, nothing| {
                repeat((0, width), lanes(), |at| {
                    let (group, info) =
                        (Group { start: matrices + at, order, steps }, results + at);
                    let is_good = if self.pivots {
                        group.eliminate(index, info + (index + 1) * step)
                    } else {
                        group.cholesky(index)
                    };
                    let (earlier, position) = (
                        info.load(None),
                        Lanes::splat(DType::I32, index + 1).cast(self.element.dtype()),
                    );
                    info.store((earlier.equal(0.0) & !is_good).select(position, earlier), None);
                });
                nothing
            });
        })
    }
}

fn known(int: Int) -> Option<usize> {
    build(|builder| builder.known(int.0)).map(|value| value as usize)
}

/// As [`fold`], but written out if its bounds are known.
fn each(
    range: (Int, Int),
    step: usize,
    carried: &[Lanes],
    body: impl Fn(Int, Vec<Lanes>) -> Vec<Lanes>,
) -> Vec<Lanes> {
    match known(range.0).zip(known(range.1)) {
        Some((start, end)) => (start..end)
            .step_by(step)
            .fold(carried.to_vec(), |carried, at| body(at.into(), carried)),
        None => fold(range, step, carried, body),
    }
}

impl Group {
    fn at(&self, row: Int, column: Int) -> Place {
        (self.start + row * self.steps[0]).at(column * self.steps[1])
    }

    fn t(&self) -> Self {
        Self { steps: [self.steps[1], self.steps[0]], ..*self }
    }

    /// Visits the rows from `first` on, a few at a time. The last may come several times in one visit, which is
    /// harmless to a body that loads before it stores.
    fn rows(&self, first: Int, body: impl Fn(Vec<Int>)) {
        each((first, self.order), TOGETHER, &[], |row, nothing| {
            let count = known(self.order - row).map_or(TOGETHER, |rest| rest.min(TOGETHER));
            body((0..count).map(|at| (row + at).min(self.order - 1)).collect());
            nothing
        });
    }

    /// These rows of column `index`, less the products of the columns before with what `shared` gives.
    fn reduced(&self, rows: &[Int], index: Int, shared: impl Fn(Int) -> Lanes) -> Vec<Lanes> {
        let elements: Vec<_> = rows.iter().map(|&row| self.at(row, index).load(None)).collect();
        each((0.into(), index), 1, &elements, |step, elements| {
            let shared = shared(step);
            elements
                .iter()
                .zip(rows)
                .map(|(element, &row)| element.sub_product(self.at(row, step).load(None), shared))
                .collect()
        })
    }

    /// Reduces column `index` from row `first` down. `finish` gives what is stored.
    fn column(
        &self,
        index: Int,
        first: Int,
        shared: impl Fn(Int) -> Lanes,
        finish: impl Fn(Lanes) -> Lanes,
    ) {
        self.rows(first, |rows| {
            let elements = self.reduced(&rows, index, &shared);
            rows.iter()
                .zip(elements)
                .for_each(|(&row, element)| self.at(row, index).store(finish(element), None));
        });
    }

    /// Finishes a column, and returns the lanes in which its pivot was positive.
    fn cholesky(&self, index: Int) -> Lanes {
        let mirrored = |step| self.at(index, step).load(None).conj();
        let element = self.reduced(&[index], index, mirrored)[0];
        let root = element.re().sqrt();
        self.at(index, index).store(root.widened(element), None);
        self.column(index, index + 1, mirrored, |element| element * root.recip());
        element.re().greater(0.0)
    }

    /// Finishes a column of `l` and a row of `u` in Crout's order, and returns the lanes in which the pivot was not
    /// zero.
    fn eliminate(&self, index: Int, pivots: Place) -> Lanes {
        self.column(index, index, |step| self.at(step, index).load(None), |element| element);
        let integers = Lanes::zero(self.start.element).signed();
        let chosen = each((index, self.order), 1, &[integers - 1, integers], |row, mut best| {
            keep_higher(
                &mut best,
                rank(self.at(row, index).load(None), false),
                Lanes::splat(integers.dtype, row),
            );
            best
        })[1];
        pivots.store((chosen + 1).cast(self.start.element.dtype()), None);
        self.exchange(index, chosen);
        let (pivot, tiny) = (self.at(index, index).load(None), self.start.element.tiny());
        // A denormal has no reciprocal, so it and its column are scaled up first.
        let (is_zero, boost) = (
            pivot.magnitude().equal(0.0),
            pivot.magnitude().less(tiny).select(tiny.sqrt().recip().beside(pivot), 1.0),
        );
        let inverse = is_zero.select(1.0.beside(pivot).widened(pivot), pivot * boost).recip();
        self.t().column(
            index,
            index + 1,
            |step| self.at(index, step).load(None),
            |element| element,
        );
        each((index + 1, self.order), 1, &[], |row, nothing| {
            self.at(row, index).store(self.at(row, index).load(None) * boost * inverse, None);
            nothing
        });
        !is_zero
    }

    /// Exchanges row `index` with the row that each lane has chosen.
    fn exchange(&self, index: Int, chosen: Lanes) {
        let turned = self.t();
        self.rows(0.into(), |columns| {
            let load = |row: Int| {
                columns.iter().map(|&column| turned.at(column, row).load(None)).collect::<Vec<_>>()
            };
            let upper = load(index);
            let found = each((index + 1, self.order), 1, &upper, |row, found| {
                let (is_chosen, lower) = (chosen.equal(Lanes::splat(chosen.dtype, row)), load(row));
                (0..columns.len()).for_each(|at| {
                    turned.at(columns[at], row).store(is_chosen.select(upper[at], lower[at]), None)
                });
                lower
                    .iter()
                    .zip(found)
                    .map(|(&lower, found)| is_chosen.select(lower, found))
                    .collect()
            });
            columns
                .iter()
                .zip(found)
                .for_each(|(&column, found)| turned.at(column, index).store(found, None));
        });
    }
}
