//! A panel of Bunch and Kaufman's factorisation of a lower triangle.
//!
//! The rest of the matrix is `a - l wᵀ`, or `a - l wᴴ`, and is worked out a column at a time. Unlike the factor's
//! columns in `a`, those of `l` and `w` follow every exchange of rows. They are whole vectors.

use seamweld_kernel::{DType, Kernel, Target};

use super::panel::Matrix;
use super::reduce::{best_of_lanes, keep_higher, rank};
use super::tile::{Operands, Shape, Words};
use super::{
    Beside, Int, Lanes, Place, Recipe, along, arguments, buffer, fold, fold_groups, lanes,
    provided, repeat, when, write_for,
};
use crate::Element;

/// `(1 + √17) / 8`, which bounds the growth of the elements best.
const THRESHOLD: f64 = 0.640_388_203_202_207_6;

/// Eliminates so many columns, or one more if a block of two starts at the last.
///
/// Buffers: a, l, w and the pivots. Arguments: the order, the columns, the step between those of a and between those
/// of l and w, and the pivot that names the first row.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Indefinite {
    pub element: Element,
    pub is_hermitian: bool,
}

struct Panel {
    a: Matrix,
    l: Matrix,
    w: Matrix,
    is_hermitian: bool,
}

/// What a pivot's choice needs to know of a column.
struct Sizes {
    diagonal: Lanes,
    /// The greatest magnitude off the diagonal, and its row.
    largest: Lanes,
    row: Lanes,
}

impl Recipe for Indefinite {
    fn write(self, target: Target) -> Kernel {
        let Self { element, is_hermitian } = self;
        write_for(target, element, || {
            let ([a, l, w], pivots) = ([element; 3].map(buffer), buffer(Element::I32));
            let ([order, columns, step, own_step, base], parts) = (arguments(), element.parts());
            let [a, l, w] = [(a, step), (l, own_step), (w, own_step)].map(|(start, step)| Matrix {
                start,
                height: order * parts,
                columns,
                step,
                parts,
            });
            let (panel, zero) = (Panel { a, l, w, is_hermitian }, a.splat(0.into()));
            fold((0, columns), 1, &[zero], |step, was_pair| {
                provided(was_pair[0].first().equal(0), &[zero], || {
                    let [row, is_pair] = panel.choose(step);
                    let (pivot, last) = (row.first() + base, step + is_pair.first());
                    let pivot = Lanes::splat(DType::I32, is_pair.first().choose(pivot * -1, pivot));
                    [step, last].iter().for_each(|&at| pivots.at(at).store_one(pivot));
                    when(last.less(row.first()), || panel.exchange(step, last, row.first()));
                    when(is_pair.first(), || panel.divide_by_pair(step));
                    when(is_pair.first().equal(0), || panel.divide(step));
                    vec![is_pair]
                })
            });
        })
    }
}

impl Panel {
    fn entry(matrix: &Matrix, row: Int, column: Int) -> Place {
        matrix.column(column).at(row * matrix.parts)
    }

    /// The mask of the rows from `first` on, in the vector at `at`.
    fn from(&self, first: Int, at: Int) -> Lanes {
        Lanes::between(first * self.a.parts - at, self.a.height - at)
    }

    /// Works out a column of the rest, from row `step` down, into `w`. That is the step's own, or else `other`, which
    /// goes one further on.
    fn fetch(&self, step: Int, other: Option<Int>) -> Sizes {
        let Self { a, l, w, is_hermitian } = *self;
        let (column, slot) = other.map_or((step, step), |other| (other, step + 1));
        repeat((step, column), 1, |row| {
            Self::entry(&w, row, slot)
                .store_one(Self::entry(&a, column, row).splat().conj_if(is_hermitian));
        });
        let vectors = (a.vector_of(step) / lanes(), (a.height + lanes() - 1) / lanes());
        let best = fold_groups(
            vectors,
            4,
            &[0.into(), step].map(|int| a.splat(int)),
            |first, count, best| {
                for (index, known) in
                    self.known(step, column, first * lanes(), count).into_iter().enumerate()
                {
                    let at = (first + index) * lanes();
                    let (place, is_stored) = (w.column(slot).at(at), self.from(column, at));
                    let stored = a.column(column).at(at).load(Some(is_stored));
                    let stored =
                        other.map_or(stored, |_| is_stored.select(stored, place.load(None)));
                    let (rest, rows) =
                        (self.from(step, at).select(stored - known, 0.0), l.rows_of(at));
                    let is_diagonal = rows.equal(a.splat(column));
                    let real = if is_hermitian { rest.re().widened(rest) } else { rest };
                    place.store(is_diagonal.select(real, rest), None);
                    keep_higher(best, (!is_diagonal).select(rank(rest, false), 0), rows);
                }
            },
        );
        let (diagonal, [largest, row]) =
            (Self::entry(&w, column, slot).splat(), best_of_lanes(&best));
        Sizes { diagonal: diagonal.magnitude(), largest: largest.read_as(diagonal.dtype), row }
    }

    /// `count` vectors of a column of `l wᵀ`, where both have `step` columns.
    fn known(&self, step: Int, column: Int, at: Int, count: usize) -> Vec<Lanes> {
        let Self { l, w, is_hermitian, .. } = *self;
        let (element, lanes, vectors) = (l.start.element, lanes() as u8, count as u8);
        let shape =
            Shape { element, lanes, vectors, columns: 1, is_masked: false, words: Words::Plain };
        let operands = Operands {
            lines: l.start + at,
            line_step: l.step,
            factors: w.start + column * w.parts,
            factor_steps: [w.step, 0.into()],
            conjugated: [false, is_hermitian],
            mask: None,
        };
        shape.product(&operands, step, None).remove(0)
    }

    /// The row that is brought in, and 1 if the pivot is a block of two. Its columns are left in `w`.
    fn choose(&self, step: Int) -> [Lanes; 2] {
        let (own, w) = (self.fetch(step, None), self.w);
        let (kept, bound) = ([step, 0.into()].map(|int| w.splat(int)), own.largest * THRESHOLD);
        let choice = provided(own.diagonal.less(bound).any(), &kept, || {
            let other = self.fetch(step, Some(own.row.first()));
            provided(own.diagonal.less(bound * (own.largest / other.largest)).any(), &kept, || {
                let is_pair = other.diagonal.less(other.largest * THRESHOLD);
                when(is_pair.any().equal(0), || {
                    repeat((w.vector_of(step), w.height), lanes(), |at| {
                        w.column(step).at(at).store(w.column(step + 1).at(at).load(None), None);
                    });
                });
                vec![own.row, is_pair.select(w.splat(1.into()), 0)]
            })
        });
        [choice[0], choice[1]]
    }

    /// Exchanges two rows and columns of the rest, of which the first is about to be overwritten.
    fn exchange(&self, step: Int, first: Int, second: Int) {
        let Self { a, l, w, is_hermitian } = *self;
        Self::entry(&a, second, second).store_one(Self::entry(&a, first, first).splat());
        repeat((first + 1, second), 1, |row| {
            Self::entry(&a, second, row)
                .store_one(Self::entry(&a, row, first).splat().conj_if(is_hermitian));
        });
        along(((second + 1) * a.parts, a.height), 1, &[], |piece, _| {
            a.column(second)
                .at(piece.at)
                .store(a.column(first).at(piece.at).load(piece.mask), piece.mask);
        });
        for (factor, columns) in [(l, step), (w, first + 1)] {
            repeat((0, columns), 1, |column| factor.exchange([first, second], column, 1));
        }
    }

    /// Stores a block of the diagonal, and what `solve` makes of the rows below it.
    fn finish<const SIZE: usize>(&self, step: Int, solve: impl Fn([Lanes; SIZE]) -> [Lanes; SIZE]) {
        let Self { a, l, w, .. } = *self;
        repeat((a.vector_of(step), a.height), lanes(), |at| {
            let rest = std::array::from_fn(|column| w.column(step + column).at(at).load(None));
            for (column, solved) in solve(rest).into_iter().enumerate() {
                let stored = self.from(step + SIZE, at).select(solved, rest[column]);
                l.column(step + column).at(at).store(stored, None);
                a.column(step + column).at(at).store(stored, Some(self.from(step + column, at)));
            }
        });
    }

    /// A zero pivot has only zeros below it, which are left.
    fn divide(&self, step: Int) {
        let pivot = Self::entry(&self.w, step, step).splat();
        let pivot = if self.is_hermitian { pivot.re() } else { pivot };
        let inverse = pivot.or_one().recip();
        self.finish(step, |[rest]| [rest * inverse]);
    }

    /// Everything is divided by the element off the diagonal first, which is the largest.
    fn divide_by_pair(&self, step: Int) {
        let entry =
            |row: usize, column: usize| Self::entry(&self.w, step + row, step + column).splat();
        let corners = [entry(1, 0), entry(1, 0).conj_if(self.is_hermitian)];
        let ratios = [entry(1, 1) / corners[0], entry(0, 0) / corners[1]];
        let inverse = (ratios[0] * ratios[1] - 1.0.beside(ratios[0]).widened(ratios[0])).recip();
        self.finish(step, |rest: [Lanes; 2]| {
            [0, 1]
                .map(|own| (rest[own] * ratios[own] - rest[1 - own]) * (inverse / corners[1 - own]))
        });
    }
}
