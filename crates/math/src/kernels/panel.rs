//! The unblocked work of Cholesky's and Gauss's factorisations, on panels with contiguous columns.

use seamweld_kernel::{DType, Kernel, Target};

use super::reduce::{Measure, Reduction, Walk, best_of_lanes, keep_higher, rank};
use super::tile::{Operands, Shape, Words};
use super::{
    Int, Lanes, Piece, Place, Recipe, along, arguments, buffer, fold, in_groups, lanes, repeat,
    require_any, write_for,
};
use crate::Element;

/// What is done to a panel.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Task {
    /// Of the lower triangle. It ends with a fault at the first pivot that is not positive.
    Cholesky,
    /// The panel is not empty. The second buffer takes the pivots, counted from 1.
    Lu,
    /// The same, for columns of many vectors.
    TallLu,
    /// Exchanges the rows from the first to the last with those that the pivots name.
    Interchange,
    /// The same, from the last to the first.
    InterchangeBack,
}

/// Buffers: the panel, and one more. Arguments: the rows, the columns, the step between columns, and the first
/// column or pivot to do.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Panel {
    pub task: Task,
    pub element: Element,
}

/// A matrix with contiguous columns, in a kernel.
#[derive(Clone, Copy)]
pub struct Matrix {
    pub start: Place,
    /// In parts.
    pub height: Int,
    pub columns: Int,
    pub step: Int,
    pub parts: usize,
}

impl Recipe for Panel {
    fn write(self, target: Target) -> Kernel {
        let Self { task, element } = self;
        write_for(target, element, || {
            let (start, other) = (buffer(element), buffer(Element::I32));
            let ([rows, columns, step, first], parts) = (arguments(), element.parts());
            let matrix = Matrix { start, height: rows * parts, columns, step, parts };
            let steps = (first, rows.min(columns));
            match task {
                Task::Cholesky => {
                    in_groups((first, columns), 4.min(lanes() / parts), |at, width| {
                        matrix.cholesky(at, width)
                    })
                }
                Task::Lu => {
                    fold(steps, 1, &[matrix.search(first)], |column, row| {
                        vec![matrix.eliminate(column, row[0], other)]
                    });
                }
                Task::TallLu => repeat(steps, 1, |column| matrix.eliminate_tall(column, other)),
                _ => in_groups((0.into(), columns), 4, |column, width| {
                    repeat((first, rows), 1, |trip| {
                        let row =
                            if task == Task::Interchange { trip } else { rows + first - trip - 1 };
                        matrix.exchange([row, other.at(row).int() - 1], column, width);
                    });
                }),
            }
        })
    }
}

impl Matrix {
    pub fn column(&self, column: Int) -> Place {
        self.start + column * self.step
    }

    /// Where the vector that holds a row starts. Passes that keep to such vectors load just what the last one stored.
    pub fn vector_of(&self, row: Int) -> Int {
        row * self.parts / lanes() * lanes()
    }

    /// It loads single elements, since a masked vector would wait for every earlier store within its width.
    pub fn exchange(&self, rows: [Int; 2], first: Int, width: usize) {
        for column in 0..width {
            let [a, b] = rows.map(|row| self.column(first + column).at(row * self.parts));
            let (from_a, from_b) = (a.splat(), b.splat());
            a.store_one(from_b);
            b.store_one(from_a);
        }
    }

    /// Finishes `width` columns, given those before them. Their square on the diagonal is in their first vectors.
    fn cholesky(&self, first: Int, width: usize) {
        let (element, parts, top) = (self.start.element, self.parts, first * self.parts);
        let shape = Shape {
            element,
            lanes: lanes() as u8,
            vectors: 1,
            columns: width as u8,
            is_masked: true,
            words: Words::Plain,
        };
        let updated = |at: Int, masks: &[Lanes]| -> Vec<Lanes> {
            let (lines, factors, factor_steps) =
                (self.start + at, self.start + top, [self.step, parts.into()]);
            let (conjugated, mask) = ([false, true], Some(masks[0]));
            let operands =
                Operands { lines, line_step: self.step, factors, factor_steps, conjugated, mask };
            let totals = shape.product(&operands, first, None).into_iter().enumerate();
            totals
                .map(|(at_column, total)| {
                    self.column(first + at_column).at(at).load(Some(masks[at_column])) - total[0]
                })
                .collect()
        };
        let masks: Vec<_> =
            (0..width).map(|column| Lanes::between(column * parts, self.height - top)).collect();
        let (mut heads, mut scales, mut factors) = (updated(top, &masks), Vec::new(), Vec::new());
        for column in 0..width {
            let pivot = heads[column].broadcast(column).re();
            require_any(pivot.greater(0.0), first + column);
            scales.push(pivot.sqrt().recip());
            let head = heads[column] * scales[column];
            factors.push((0..width).map(|later| head.broadcast(later).conj()).collect::<Vec<_>>());
            (column + 1..width).for_each(|later| {
                heads[later] = heads[later].sub_product(head, factors[column][later])
            });
            let stored =
                Lanes::between(0, (column + 1) * parts).select(pivot.sqrt().widened(head), head);
            self.column(first + column).at(top).store(stored, Some(masks[column]));
        }
        repeat((top + lanes(), self.height), lanes(), |at| {
            let mask = Lanes::between(0, self.height - at);
            let mut vectors = updated(at, &vec![mask; width]);
            for column in 0..width {
                let solved = vectors[column] * scales[column];
                (column + 1..width).for_each(|later| {
                    vectors[later] = vectors[later].sub_product(solved, factors[column][later])
                });
                self.column(first + column).at(at).store(solved, Some(mask));
            }
        });
    }

    /// An integer as wide as a part, in every lane.
    pub fn splat(&self, int: Int) -> Lanes {
        Lanes::splat(Lanes::zero(self.start.element).signed().dtype, int)
    }

    /// The row of each lane of the vector at `at`.
    pub fn rows_of(&self, at: Int) -> Lanes {
        let at = self.splat(at);
        (Lanes::indices(at.dtype) + at) >> i64::from(self.parts.ilog2())
    }

    /// The row of a column's pivot, in every lane.
    fn search(&self, index: Int) -> Lanes {
        let (own, start) = (self.column(index), [-1, 0].map(|int| self.splat(int.into())));
        let best = along((self.vector_of(index), self.height), 1, &start, |piece, best| {
            let (rows, rank) =
                (self.rows_of(piece.at), rank(own.at(piece.at).load(piece.mask), false));
            let is_candidate = rows.greater(self.splat(index - 1));
            keep_higher(best, is_candidate.select(rank.within(piece.mask, -1), -1), rows);
        });
        best_of_lanes(&best)[1]
    }

    /// One step of Gaussian elimination, which gives the next pivot's row. That is sought as early as it can be, so
    /// that the later columns fill the wait. A zero pivot has only zeros below it, which are left.
    fn eliminate(&self, index: Int, pivot_row: Lanes, pivots: Place) -> Lanes {
        let (own, row) = (self.column(index), pivot_row.first());
        pivots.at(index).store_one(Lanes::splat(DType::I32, row + 1));
        // The two rows change places on the way, because a vector's load would wait for a store of one element.
        let update = |column: Place, below: &dyn Fn(Piece, Lanes, Lanes) -> Lanes| {
            let [falling, rising] = [index, row].map(|row| column.at(row * self.parts).splat());
            along((self.vector_of(index), self.height), 1, &[], |piece, _| {
                let (place, rows) = (column.at(piece.at), self.rows_of(piece.at));
                let elements = rows.equal(pivot_row).select(falling, place.load(piece.mask));
                let above = rows.equal(self.splat(index)).select(rising, elements);
                let below = below(piece, elements, rising);
                place.store(rows.greater(self.splat(index)).select(below, above), piece.mask);
            });
        };
        let subtract = |columns: (Int, Int)| {
            repeat(columns, 1, |column| {
                update(self.column(column), &|piece, elements, factor| {
                    elements.sub_product(own.at(piece.at).load(piece.mask), factor)
                })
            })
        };
        update(own, &|_, elements, pivot| elements / pivot.or_one());
        let later = (index + 2).min(self.columns);
        subtract((index + 1, later));
        let next = self.search(later - 1);
        subtract((later, self.columns));
        repeat((0, index), 1, |column| self.exchange([index, row], column, 1));
        next
    }

    /// The same step, where one wait for the exchange costs less than choosing in every vector.
    fn eliminate_tall(&self, index: Int, pivots: Place) {
        let (own, element, parts) = (self.column(index), self.start.element, self.parts);
        let reduction = Reduction { measure: Measure::Greatest, element, field: element };
        let load = |_, piece: Piece| own.at(piece.at).load(piece.mask);
        let walk = Walk {
            reduction,
            load: &load,
            is_strided: false,
            factor: Lanes::zero(element),
            copies: 1,
            skew: None,
        };
        let row = best_of_lanes(&walk.over((index * parts, self.height)))[1].first() / parts;
        pivots.at(index).store_one(Lanes::splat(DType::I32, row + 1));
        repeat((0, self.columns), 1, |column| self.exchange([index, row], column, 1));
        let (below, pivot) =
            (((index + 1) * parts, self.height), own.at(index * parts).splat().or_one());
        along(below, 1, &[], |piece, _| own.at(piece.at).store(load(0, piece) / pivot, piece.mask));
        repeat((index + 1, self.columns), 1, |column| {
            let (column, factor) =
                (self.column(column), self.column(column).at(index * parts).splat());
            along(below, 2, &[], |piece, _| {
                let place = column.at(piece.at);
                place.store(place.load(piece.mask).sub_product(load(0, piece), factor), piece.mask);
            });
        });
    }
}
