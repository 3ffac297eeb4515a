//! Householder reflectors, one at a time, on a matrix that stays in the caches.
//!
//! The matrix's columns are whole vectors, with zeros below its last row, and each reflector is written out with its
//! zeros and its one. So no store has a mask, and none keeps a later load waiting.

use seamweld_kernel::{Combiner, Kernel, Target};

use super::panel::Matrix;
use super::{
    Beside, Int, Lanes, Place, Recipe, along, arguments, buffer, fold, in_groups, lanes, provided,
    repeat, when, write_for,
};
use crate::Element;

/// How many columns after the matrix's own are worked in.
pub const SPARE_COLUMNS: usize = 3;

/// What is done to the matrix, with so many reflectors.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Job {
    Qr,
    /// Both its triangles are stored, and the lower one gets the result.
    Tridiagonalise,
    /// It is not wide. The last buffer takes the taus of the rows.
    Bidiagonalise,
    /// Multiplies it by the reflectors that the last buffer has below its diagonal.
    Apply,
    ApplyAdjoint,
    /// As `Apply`, where it is zero below its diagonal.
    Generate,
}

/// Buffers: the matrix, the taus, and one more. Arguments: the rows, the columns, the step between columns, the
/// number of reflectors, and the last buffer's step between columns.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Reflect {
    pub job: Job,
    pub element: Element,
}

#[derive(Clone, Copy)]
struct Work {
    a: Matrix,
    /// The reflector.
    v: Place,
    /// The matrix times that.
    w: Place,
    /// A row of the matrix.
    row: Place,
}

impl Recipe for Reflect {
    fn write(self, target: Target) -> Kernel {
        write_for(target, self.element, || {
            let [start, taus, other] = [self.element; 3].map(buffer);
            let ([rows, columns, step, count, other_step], parts) =
                (arguments(), self.element.parts());
            let a = Matrix { start, height: rows * parts, columns, step, parts };
            let [v, w, row] = [0, 1, 2].map(|spare| a.column(columns + spare));
            let work = Work { a, v, w, row };
            repeat((0, count), 1, |trip| {
                let is_backward = matches!(self.job, Job::Apply | Job::Generate);
                let index = if is_backward { count - trip - 1 } else { trip };
                let tau = taus.at(index * parts);
                match self.job {
                    Job::Qr => work.reduce_column(index, tau),
                    Job::Tridiagonalise => work.reduce_both(index, tau),
                    Job::Bidiagonalise => {
                        work.reduce_column(index, tau);
                        work.reduce_row(index, other.at(index * parts));
                    }
                    _ => when((!tau.splat().magnitude().equal(0.0)).any(), || {
                        work.write_out(other + index * other_step, index);
                        let first = if self.job == Job::Generate { index } else { 0.into() };
                        work.reflect_columns(index, first, tau.splat().conj_if(!is_backward));
                    }),
                }
            });
        })
    }
}

fn real(x: Lanes) -> Lanes {
    x.read_as(x.dtype)
}

impl Work {
    /// Visits the vectors of a column from the one that holds `row` on.
    fn from(
        &self,
        row: Int,
        carried: &[Lanes],
        body: impl FnOnce(Int, &mut [Lanes]),
    ) -> Vec<Lanes> {
        fold((self.a.vector_of(row), self.a.height), lanes(), carried, |at, mut carried| {
            body(at, &mut carried);
            carried
        })
    }

    /// Visits the columns from `first` on, a few at a time.
    fn groups(&self, first: Int, body: impl Fn(Int, &[Place])) {
        in_groups((first, self.a.columns), 4.min(lanes() / self.a.parts), |first, width| {
            body(
                first,
                &(0..width).map(|column| self.a.column(first + column)).collect::<Vec<_>>(),
            );
        });
    }

    /// The masks of an element, and of those below it, in the vector that holds it.
    fn masks(&self, index: Int) -> [Lanes; 2] {
        let (lane, parts) = (index * self.a.parts - self.a.vector_of(index), self.a.parts);
        [Lanes::between(lane, lane + parts), Lanes::between(lane + parts, lanes())]
    }

    /// Makes `v` the reflector that `stored` has below `index`.
    fn write_out(&self, stored: Place, index: Int) {
        let (top, [is_own, is_below]) = (self.a.vector_of(index), self.masks(index));
        let head = stored.at(top).load(Some(is_below & Lanes::between(0, self.a.height - top)));
        self.v.at(top).store(is_own.select(1.0.beside(head).widened(head), head), None);
        along((top + lanes(), self.a.height), 1, &[], |piece, _| {
            self.v.at(piece.at).store(stored.at(piece.at).load(piece.mask), None);
        });
    }

    /// `larfg` on the parts of `line` from element `index` up to `end`. Unless there is nothing to reflect, it leaves
    /// the reflector in `v` too, and calls `then` on its tau.
    fn make(&self, (line, index, end): (Place, Int, Int), tau: Place, then: impl FnOnce(Lanes)) {
        let (top, [is_own, is_below]) = (self.a.vector_of(index), self.masks(index));
        let (head, alpha) = (line.at(top).load(None), line.at(index * self.a.parts).splat());
        let below =
            Below { line, head: is_below.select(real(head), 0.0), rest: (top + lanes(), end) };
        let [squares, factor, is_needed] = below.measure(alpha);
        tau.store_one(Lanes::zero(line.element));
        when(is_needed.greater(0.0).any(), || {
            let beta = (squares.sqrt() | (alpha.re() & -0.0)) ^ -0.0;
            let gap = alpha * factor - beta.widened(alpha);
            let scale = if gap.is_complex { gap.conj() / gap.norm_squared() } else { gap.recip() };
            let (scaled, one) = (is_below.select(head * factor * scale, 0.0), 1.0.beside(head));
            self.v.at(top).store(is_own.select(one.widened(head), scaled), None);
            let kept = is_own.select((beta / factor).widened(head), head);
            line.at(top).store(is_below.select(scaled, kept), None);
            repeat(below.rest, lanes(), |at| {
                let scaled = line.at(at).load(None) * factor * scale;
                [self.v, line].iter().for_each(|place| place.at(at).store(scaled, None));
            });
            tau.store_one(-gap / beta);
            then(-gap / beta);
        });
    }

    /// Takes from `columns`, from `row` down, each term's vector times its factor for that column.
    fn subtract(&self, columns: &[Place], row: Int, terms: &[(Place, Vec<Lanes>)]) {
        self.from(row, &[], |at, _| {
            let vectors: Vec<_> = terms.iter().map(|term| term.0.at(at).load(None)).collect();
            for (index, column) in columns.iter().enumerate() {
                let less = |rest: Lanes, (vector, term): (&Lanes, &(Place, Vec<Lanes>))| {
                    rest.sub_product(*vector, term.1[index])
                };
                column
                    .at(at)
                    .store(vectors.iter().zip(terms).fold(column.at(at).load(None), less), None);
            }
        });
    }

    /// `a -= tau v vᴴ a` from `row` and the column `first` on.
    fn reflect_columns(&self, row: Int, first: Int, tau: Lanes) {
        self.groups(first, |_, columns| {
            let parts = self.a.parts;
            let zeros = vec![Lanes::zero(self.v.element); columns.len() * parts];
            let sums = self.from(row, &zeros, |at, sums| {
                let v = self.v.at(at).load(None);
                for (sums, column) in sums.chunks_mut(parts).zip(columns) {
                    column.at(at).load(None).add_by_parts(v, sums, None);
                }
            });
            let sums: Vec<_> =
                sums.chunks(parts).map(|sums| Lanes::join_parts(sums, true)).collect();
            let sums = Lanes::sum_each(&sums).conj() * tau;
            let factors = (0..columns.len()).map(|column| sums.broadcast(column)).collect();
            self.subtract(columns, row, &[(self.v, factors)]);
        });
    }

    /// `count` elements of a vector from `first` on, each in every lane.
    fn elements(&self, vector: Place, first: Int, count: usize) -> impl Iterator<Item = Lanes> {
        (0..count).map(move |index| vector.at((first + index) * self.a.parts).splat())
    }

    /// `w = a v` from the row and the column `first` on.
    fn multiply(&self, first: Int) {
        self.from(first, &[], |at, _| self.w.at(at).store(Lanes::zero(self.w.element), None));
        self.groups(first, |column, columns| {
            let factors: Vec<_> = self.elements(self.v, column, columns.len()).collect();
            self.from(first, &[], |at, _| {
                let load = |column: usize| columns[column].at(at).load(None);
                let add = |sum, column: usize| load(column).mul_add(factors[column], sum);
                let sum = (1..columns.len()).fold(load(0) * factors[0], add);
                self.w.at(at).store(self.w.at(at).load(None) + sum, None);
            });
        });
    }

    /// `a -= x yᴴ` for each pair of vectors, from the row and the column `first` on.
    fn subtract_outer(&self, first: Int, pairs: &[[Place; 2]]) {
        self.groups(first, |column, columns| {
            let term = |&[x, y]: &[Place; 2]| {
                (x, self.elements(y, column, columns.len()).map(Lanes::conj).collect())
            };
            self.subtract(columns, first, &pairs.iter().map(term).collect::<Vec<_>>());
        });
    }

    fn reduce_column(&self, index: Int, tau: Place) {
        self.make((self.a.column(index), index, self.a.height), tau, |tau| {
            self.reflect_columns(index, index + 1, tau.conj());
        });
    }

    fn reduce_both(&self, index: Int, tau: Place) {
        let (Self { v, w, .. }, next) = (*self, index + 1);
        self.make((self.a.column(index), next, self.a.height), tau, |tau| {
            self.multiply(next);
            let overlap = self.from(next, &[real(Lanes::zero(v.element))], |at, sum| {
                sum[0] = real(w.at(at).load(None)).mul_add(real(v.at(at).load(None)), sum[0]);
            });
            let shift = overlap[0].reduce(Combiner::Sum) * (tau.norm_squared() * 0.5);
            self.from(next, &[], |at, _| {
                w.at(at).store(
                    (w.at(at).load(None) * tau).sub_product(v.at(at).load(None), shift),
                    None,
                );
            });
            self.subtract_outer(next, &[[v, w], [w, v]]);
        });
    }

    fn reduce_row(&self, index: Int, tau: Place) {
        let (Self { a, v, w, row }, next) = (*self, index + 1);
        let places = |column: Int| [a.column(column).at(index * a.parts), row.at(column * a.parts)];
        let copy = |from: usize| {
            repeat((next, a.columns), 1, |at| {
                places(at)[1 - from].store_one(places(at)[from].splat().conj())
            })
        };
        // After the last row's diagonal come only these zeros.
        row.at(a.vector_of(a.columns - 1)).store(Lanes::zero(row.element), None);
        tau.store_one(Lanes::zero(row.element));
        when(next.less(a.columns), || {
            copy(0);
            self.make((row, next, a.columns * a.parts), tau, |tau| {
                self.multiply(next);
                self.from(next, &[], |at, _| {
                    let is_below = Lanes::between(next * a.parts - at, lanes());
                    w.at(at).store(is_below.select(w.at(at).load(None) * tau, 0.0), None);
                });
                self.subtract_outer(next, &[[w, v]]);
                copy(1);
            });
        });
    }
}

/// The parts of a line that a reflector zeroes.
struct Below {
    line: Place,
    head: Lanes,
    rest: (Int, Int),
}

impl Below {
    fn reduce(&self, combiner: Combiner, absorb: impl Fn(Lanes, Lanes) -> Lanes) -> Lanes {
        let start = absorb(self.head, 0.0.beside(self.head));
        let each =
            |at: Int, sum: Vec<Lanes>| vec![absorb(real(self.line.at(at).load(None)), sum[0])];
        fold(self.rest, lanes(), &[start], each)[0].reduce(combiner)
    }

    /// The sum of the squares, with that of `alpha`, once all are multiplied by a power of two that keeps it in
    /// range; that factor; and 1, or 0 if only the real part of `alpha` is not zero.
    fn measure(&self, alpha: Lanes) -> [Lanes; 3] {
        let (element, one) = (self.line.element, 1.0.beside(self.head));
        let squares = |factor: Lanes| {
            self.reduce(Combiner::Sum, |x, sum| (x * factor).mul_add(x * factor, sum))
        };
        let (plain, small) = (squares(one), element.tiny() / element.epsilon());
        let total = plain + alpha.norm_squared();
        let is_usual = plain.greater(small) & total.less(small.recip());
        let measures = provided(is_usual.any().equal(0), &[total, one, one], || {
            // As integers, magnitudes keep their order, and a NaN is above them all.
            let mut largest =
                self.reduce(Combiner::Max, |x, most| x.abs().signed().max(most.signed()));
            if alpha.is_complex {
                largest = largest.max(alpha.im().abs().signed());
            }
            let whole = largest.max(alpha.re().abs().signed()).read_as(one.dtype);
            let factor = (whole & f64::INFINITY).max(element.tiny()).recip();
            let total = squares(factor) + (alpha * factor).norm_squared();
            vec![total, factor, largest.greater(0).select(one, 0.0)]
        });
        [0, 1, 2].map(|index| measures[index])
    }
}
