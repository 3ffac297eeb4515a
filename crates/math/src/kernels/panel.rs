//! The unblocked work of the factorisations, on panels with contiguous columns.

use seamweld_kernel::{Builder, Combiner, DType, Kernel, Target};

use super::reduce::{best_of_lanes, keep_higher, rank};
use super::tile::{Operands, Shape, Words};
use super::{
    Beside, Int, Lanes, Piece, Place, Recipe, along, arguments, buffer, fold, lanes, repeat,
    require_any, write, write_for,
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
    /// The second buffer takes the reflectors' factors. It ends with a fault before a column whose squares
    /// overflow or underflow.
    Qr,
    /// Exchanges the rows from the first to the last with those that the pivots name.
    Interchange,
    /// The same, from the last to the first.
    InterchangeBack,
    /// The panel is real and [`ROTATED_VECTORS`] tall. The second buffer holds as many [`Rotation`]s as the panel is
    /// said to have columns.
    Rotate,
}

/// How many vectors tall a panel is whose columns are rotated.
pub const ROTATED_VECTORS: usize = 4;

/// `x, y = c x + s y, c y - s x` for two columns.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Rotation {
    pub columns: [u64; 2],
    pub cosine: f64,
    pub sine: f64,
}

/// Buffers: the panel, and one more. Arguments: the rows, the columns, the step between columns, and the first
/// column or pivot to do.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Panel {
    pub task: Task,
    pub element: Element,
}

struct Matrix {
    start: Place,
    /// In parts.
    height: Int,
    columns: Int,
    step: Int,
    parts: usize,
}

impl Recipe for Panel {
    fn write(self, target: Target) -> Kernel {
        let Self { task, element } = self;
        if task == Task::Rotate {
            return write(Builder::for_target(target.vector_bytes / 8, target), || rotate(element));
        }
        write_for(target, element, || {
            let (start, other) =
                (buffer(element), buffer(if task == Task::Qr { element } else { Element::I32 }));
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
                Task::Qr => repeat(steps, 1, |column| matrix.reflect(column, other)),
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

/// Covers a range with groups of `width`, and then of one.
fn in_groups((start, end): (Int, Int), width: usize, body: impl Fn(Int, usize)) {
    let whole = start + (end - start) / width * width;
    repeat((start, whole), width, |at| body(at, width));
    repeat((whole, end), 1, |at| body(at, 1));
}

impl Matrix {
    fn column(&self, column: Int) -> Place {
        self.start + column * self.step
    }

    /// Where the vector that holds a row starts. Passes that keep to such vectors load just what the last one stored.
    fn vector_of(&self, row: Int) -> Int {
        row * self.parts / lanes() * lanes()
    }

    /// It loads single elements, since a masked vector would wait for every earlier store within its width.
    fn exchange(&self, rows: [Int; 2], first: Int, width: usize) {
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
    fn splat(&self, int: Int) -> Lanes {
        Lanes::splat(Lanes::zero(self.start.element).signed().dtype, int)
    }

    /// The row of each lane.
    fn rows_of(&self, piece: Piece) -> Lanes {
        let at = self.splat(piece.at);
        (Lanes::indices(at.dtype) + at) >> i64::from(self.parts.ilog2())
    }

    /// The row of a column's pivot, in every lane.
    fn search(&self, index: Int) -> Lanes {
        let (own, start) = (self.column(index), [-1, 0].map(|int| self.splat(int.into())));
        let best = along((self.vector_of(index), self.height), 1, &start, |piece, best| {
            let (rows, rank) =
                (self.rows_of(piece), rank(own.at(piece.at).load(piece.mask), false));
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
                let (place, rows) = (column.at(piece.at), self.rows_of(piece));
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
        update(own, &|_, elements, pivot| {
            elements / pivot.magnitude().equal(0.0).select(1.0.beside(pivot).widened(pivot), pivot)
        });
        let later = (index + 2).min(self.columns);
        subtract((index + 1, later));
        let next = self.search(later - 1);
        subtract((later, self.columns));
        repeat((0, index), 1, |column| self.exchange([index, row], column, 1));
        next
    }

    /// Makes the reflector that zeroes a column below the diagonal, and applies it to the columns after it.
    fn reflect(&self, index: Int, taus: Place) {
        let (own, parts, top) = (self.column(index), self.parts, self.vector_of(index));
        let (element, lane, rest) =
            (own.element, index * parts - top, (top + lanes(), self.height));
        let (is_inside, is_below) =
            (Lanes::between(0, self.height - top), Lanes::between(lane + parts, lanes()));
        let (head, alpha) = (own.at(top).load(Some(is_inside)), own.at(index * parts).splat());
        let real = |x: Lanes| x.read_as(x.dtype);
        let squares =
            along(rest, 1, &[is_below.select(real(head) * real(head), 0.0)], |piece, sum| {
                let x = real(own.at(piece.at).load(piece.mask));
                sum[0] = x.mul_add(x, sum[0]);
            });
        let squares = squares[0].reduce(Combiner::Sum);
        let total = squares + alpha.norm_squared();
        require_any(
            squares.greater(element.tiny() / element.epsilon()) & total.less(f64::INFINITY),
            index,
        );
        let beta = (total.sqrt() | (alpha.re() & -0.0)) ^ -0.0;
        let gap = alpha - beta.widened(alpha);
        let (tau, scale) = (-gap / beta, gap.recip());
        taus.at(index * parts).store_one(tau);
        let (is_diagonal, scaled) = (Lanes::between(lane, lane + parts), head * scale);
        own.at(top).store(
            is_below.select(scaled, is_diagonal.select(beta.widened(head), head)),
            Some(is_inside),
        );
        along(rest, 1, &[], |piece, _| {
            own.at(piece.at).store(own.at(piece.at).load(piece.mask) * scale, piece.mask)
        });
        let head = is_below.select(scaled, 1.0.beside(head).widened(head));
        let is_reflected = Lanes::between(lane, lanes());
        in_groups((index + 1, self.columns), 4.min(lanes() / parts), |first, width| {
            let columns: Vec<_> = (0..width).map(|column| self.column(first + column)).collect();
            let heads: Vec<_> =
                columns.iter().map(|column| column.at(top).load(Some(is_inside))).collect();
            let sums: Vec<_> =
                heads.iter().map(|&x| is_reflected.select(x * head.conj(), 0.0)).collect();
            let sums = along(rest, 1, &sums, |piece, sums| {
                let v = own.at(piece.at).load(piece.mask).conj();
                for (sum, column) in sums.iter_mut().zip(&columns) {
                    *sum = column.at(piece.at).load(piece.mask).mul_add(v, *sum);
                }
            });
            let sums = Lanes::sum_each(&sums) * tau.conj();
            let factors: Vec<_> = (0..width).map(|column| sums.broadcast(column)).collect();
            for ((column, x), factor) in columns.iter().zip(heads).zip(&factors) {
                column
                    .at(top)
                    .store(is_reflected.select(x.sub_product(head, *factor), x), Some(is_inside));
            }
            along(rest, 1, &[], |piece, _| {
                let v = own.at(piece.at).load(piece.mask);
                for (column, factor) in columns.iter().zip(&factors) {
                    let place = column.at(piece.at);
                    place.store(place.load(piece.mask).sub_product(v, *factor), piece.mask);
                }
            });
        });
    }
}

fn rotate(element: Element) {
    let (panel, list) = (buffer(element), buffer(Element::U64));
    let [_, count, step, _] = arguments();
    repeat((0, count * 4), 4, |at| {
        let [x, y] = [0, 1].map(|side| panel + list.at(at + side).int() * step);
        let reals = Place { element: Element::F64, ..list };
        let [cosine, sine] = [2, 3].map(|field| reals.at(at + field).splat().cast(element.dtype()));
        for vector in 0..ROTATED_VECTORS {
            let [x, y] = [x, y].map(|column| column + vector * lanes());
            let (first, second) = (x.load(None), y.load(None));
            x.store(second.mul_add(sine, first * cosine), None);
            y.store((second * cosine).sub_product(first, sine), None);
        }
    });
}
