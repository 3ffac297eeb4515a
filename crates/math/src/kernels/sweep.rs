//! Level 2: one pass over the columns of a matrix, however it is stored. The vectors are contiguous.
//!
//! Columns go in groups. What a group has outside its own square on the diagonal is done in vectors, and that
//! square an element at a time.

use seamweld_kernel::{Kernel, Target};

use super::{
    Int, Lanes, Piece, Place, Recipe, along, arguments, buffer, fold, lanes, repeat, write_for,
};
use crate::operand::Storage;
use crate::{Element, Structure};

/// What a sweep does.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Job {
    /// `y += alpha a x`
    Multiply,
    /// `y = y / a`
    Solve,
    /// `a += alpha x yᵀ`, or `yᴴ` if `a` is Hermitian.
    Update,
    /// An update, and its mirror image.
    UpdateTwice,
}

/// Buffers: a, x and y. Arguments: the first and the end column, the rows, the step between columns, the diagonals
/// below and above, and alpha.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Sweep {
    pub job: Job,
    pub element: Element,
    pub structure: Structure,
    pub storage: Storage,
    pub is_lower: bool,
    /// Whether the transpose of what is stored is meant.
    pub is_transposed: bool,
    pub is_conjugated: bool,
}

struct Pass {
    recipe: Sweep,
    a: Place,
    x: Place,
    y: Place,
    rows: Int,
    column_step: Int,
    below: Int,
    above: Int,
    alpha: Lanes,
}

impl Recipe for Sweep {
    fn write(self, target: Target) -> Kernel {
        write_for(target, self.element, || {
            let [a, x, y] = [self.element; 3].map(buffer);
            let [first, end, rows, column_step, below, above] = arguments();
            let alpha = Lanes::argument(self.element);
            let pass = Pass { recipe: self, a, x, y, rows, column_step, below, above, alpha };
            if matches!(self.job, Job::Update | Job::UpdateTwice) {
                return repeat((first, end), 1, |column| pass.update(column));
            }
            let most = match (self.storage, self.structure) {
                (Storage::Full, Structure::General) => {
                    target.vector_registers / 4 / self.element.parts()
                }
                _ => 4,
            };
            let group = most.min(lanes() / self.element.parts());
            // A group's square must lie within the band.
            let whole = (below + above + 1)
                .less(group)
                .choose(first, first + (end - first) / group * group);
            let is_backward = self.job == Job::Solve && self.is_lower == self.is_transposed;
            for (range, width) in [((first, whole), group), ((whole, end), 1)] {
                repeat(range, width, |at| match self.job {
                    Job::Solve if is_backward => pass.solve(end - at - width, width, true),
                    Job::Solve => pass.solve(at, width, false),
                    _ => pass.multiply(at, width),
                });
            }
        })
    }
}

impl Pass {
    fn parts(&self) -> usize {
        self.recipe.element.parts()
    }

    /// Where row 0 of a column is, or would be.
    fn column(&self, column: Int) -> Place {
        let (start, packed) = (column * self.column_step, column * (column + 1) / 2 * self.parts());
        self.a
            + match self.recipe.storage {
                Storage::Packed if self.recipe.is_lower => start - packed,
                Storage::Packed => start + packed,
                _ => start,
            }
    }

    /// The stored rows of a column.
    fn rows_of(&self, column: Int) -> (Int, Int) {
        if (self.recipe.structure, self.recipe.storage) == (Structure::General, Storage::Full) {
            return (0.into(), self.rows);
        }
        ((column - self.above).max(0), (column + self.below + 1).min(self.rows))
    }

    /// The mask of the rows from `top` on that the band has in a column of the group at `first`.
    fn in_band(&self, top: Int, first: Int, column: usize) -> Lanes {
        let integers = Lanes::zero(self.recipe.element).signed().dtype;
        let rows = (Lanes::indices(integers) >> i64::from(self.parts().ilog2())) - column as i64;
        // Clamped, so that the edges of any band fit the lanes.
        let reach = Int::from(2 * lanes());
        let edge = |row: Int| Lanes::splat(integers, (row - top).min(reach).max(reach * -1));
        rows.greater(edge(first - self.above - 1)) & rows.less(edge(first + self.below + 1))
    }

    /// An element of the matrix that is meant, in the square of the group at `first`, unless it is a zero or a
    /// unit diagonal's one.
    fn entry(&self, first: Int, row: usize, column: usize) -> Option<Lanes> {
        let Sweep { structure, is_lower, is_transposed, is_conjugated, .. } = self.recipe;
        let (mut row, mut column) = if is_transposed { (column, row) } else { (row, column) };
        let is_mirrored = row != column && (row > column) != is_lower;
        match structure {
            Structure::General => return None,
            Structure::UnitTriangular if row == column => return None,
            Structure::Triangular | Structure::UnitTriangular if is_mirrored => return None,
            _ if is_mirrored => (row, column) = (column, row),
            _ => {}
        }
        let entry = self.column(first + column).at((first + row) * self.parts()).splat();
        Some(match structure {
            Structure::Hermitian if row == column => entry.re(),
            _ => entry.conj_if(is_conjugated ^ (is_mirrored && structure == Structure::Hermitian)),
        })
    }

    /// Goes over the group's rows outside its square. Adds its columns times `factors` to `y`, if there are any;
    /// and gives the columns' products with `other`, if there is one.
    fn outside(&self, first: Int, width: usize, factors: &[Lanes], other: Option<Place>) -> Lanes {
        let Sweep { element, structure, is_lower, is_conjugated, .. } = self.recipe;
        let (own, last) = (self.rows_of(first), self.rows_of(first + (width - 1)));
        let (start, end) = match structure {
            Structure::General => own,
            _ if is_lower => (first + width, own.1),
            _ => (last.0, first),
        };
        let columns: Vec<_> = (0..width).map(|column| self.column(first + column)).collect();
        let unroll = if width < 8 && other.is_some() && !element.is_complex() { 2 } else { 1 };
        let zeros = vec![Lanes::zero(element); width * unroll];
        // Each column may have a mask of its own, within the piece's.
        let visit = |piece: Piece, masks: &[Option<Lanes>], sums: &mut [Lanes]| {
            let other = other.map(|other| other.at(piece.at).load(piece.mask));
            let mut y = (!factors.is_empty()).then(|| self.y.at(piece.at).load(piece.mask));
            for (index, (column, &mask)) in columns.iter().zip(masks).enumerate() {
                let (a, sum) = (
                    column.at(piece.at).load(mask.or(piece.mask)),
                    &mut sums[piece.copy * width + index],
                );
                y = y.map(|y| a.conj_if(is_conjugated).mul_add(factors[index], y).within(mask, y));
                let a = a.conj_if(is_conjugated ^ (structure == Structure::Hermitian));
                *sum = other.map_or(*sum, |other| a.mul_add(other, *sum).within(mask, *sum));
            }
            y.inspect(|&y| self.y.at(piece.at).store(y, piece.mask));
        };
        let (parts, unmasked) = (self.parts(), vec![None; width]);
        let whole = |(start, end): (Int, Int), sums: &[Lanes]| {
            along((start * parts, end * parts), unroll, sums, |piece, sums| {
                visit(piece, &unmasked, sums)
            })
        };
        let ragged = |(top, bottom): (Int, Int), sums: &[Lanes]| {
            fold((top, bottom), lanes() / parts, sums, |top, mut sums| {
                let mask = Lanes::between(0, (bottom - top) * parts);
                let masks: Vec<_> = (0..width)
                    .map(|column| Some(mask & self.in_band(top, first, column)))
                    .collect();
                visit(Piece { at: top * parts, mask: Some(mask), copy: 0 }, &masks, &mut sums);
                sums
            })
        };
        // In a band, the rows that only some of the columns reach share vectors with their neighbours. A load that
        // overlapped an earlier store in part would wait until that is in the cache.
        let is_ragged = |side: bool| {
            self.recipe.storage == Storage::Banded
                && width > 1
                && (side || structure == Structure::General)
        };
        let (height, mut start, mut sums) = (lanes() / parts, start, zeros);
        if is_ragged(!is_lower) {
            start = (own.0 + height).min(if is_ragged(is_lower) { last.1 } else { end });
            sums = ragged((own.0, start), &sums);
        }
        sums = if is_ragged(is_lower) {
            let edge = start + (end - start).max(0) / height * height;
            ragged((edge, last.1), &whole((start, edge), &sums))
        } else {
            whole((start, end), &sums)
        };
        let sum = |column: usize| {
            (1..unroll).fold(sums[column], |sum, copy| sum + sums[copy * width + column])
        };
        Lanes::sum_each(&(0..width).map(sum).collect::<Vec<_>>())
    }

    fn multiply(&self, first: Int, width: usize) {
        let Sweep { structure, is_transposed, .. } = self.recipe;
        let is_mirrored = matches!(structure, Structure::Symmetric | Structure::Hermitian);
        let (spreads, gathers) = (is_mirrored || !is_transposed, is_mirrored || is_transposed);
        let x = |column: usize| self.x.at((first + column) * self.parts()).splat();
        let factors: Vec<_> = (0..width).filter(|_| spreads).map(|at| x(at) * self.alpha).collect();
        let mut sums = self.outside(first, width, &factors, gathers.then_some(self.x));
        if structure != Structure::General {
            let xs: Vec<_> = (0..width).map(x).collect();
            let own = (0..width).map(|row| {
                let is_unit = structure == Structure::UnitTriangular;
                let start = if is_unit { xs[row] } else { Lanes::zero(self.recipe.element) };
                (0..width).fold(start, |sum, column| {
                    self.entry(first, row, column).map_or(sum, |a| xs[column].mul_add(a, sum))
                })
            });
            sums = sums + self.side_by_side(own);
        } else if !gathers {
            return;
        }
        let (y, mask) = self.group_of_y(first, width);
        y.store(sums.mul_add(self.alpha, y.load(mask)), mask);
    }

    fn solve(&self, first: Int, width: usize, is_backward: bool) {
        let (y, mask) = self.group_of_y(first, width);
        let mut xs: Vec<_> =
            (0..width).map(|at| self.y.at((first + at) * self.parts()).splat()).collect();
        if self.recipe.is_transposed {
            let sums = self.outside(first, width, &[], Some(self.y));
            xs.iter_mut().enumerate().for_each(|(index, x)| *x = *x - sums.broadcast(index));
        }
        for step in 0..width {
            let column = if is_backward { width - 1 - step } else { step };
            xs[column] = self.entry(first, column, column).map_or(xs[column], |a| xs[column] / a);
            for row in (0..width).filter(|&row| row != column) {
                let entry = self.entry(first, row, column);
                xs[row] = entry.map_or(xs[row], |a| xs[row].sub_product(xs[column], a));
            }
        }
        y.store(self.side_by_side(xs.iter().copied()), mask);
        if !self.recipe.is_transposed {
            self.outside(first, width, &xs.iter().map(|&x| -x).collect::<Vec<_>>(), None);
        }
    }

    fn group_of_y(&self, first: Int, width: usize) -> (Place, Option<Lanes>) {
        (self.y.at(first * self.parts()), Some(Lanes::between(0, width * self.parts())))
    }

    /// One element of each of `splats`, in order.
    fn side_by_side(&self, splats: impl Iterator<Item = Lanes>) -> Lanes {
        let later = |(_, earlier): (usize, Lanes), (index, splat): (usize, Lanes)| {
            (index, Lanes::between(0, index * self.parts()).select(earlier, splat))
        };
        splats.enumerate().reduce(later).expect("a group has a column").1
    }

    fn update(&self, column: Int) {
        let (a, parts) = (self.column(column), self.parts());
        let is_hermitian = self.recipe.structure == Structure::Hermitian;
        let mirrored = |vector: Place| vector.at(column * parts).splat().conj_if(is_hermitian);
        let mut terms = vec![(self.x, mirrored(self.y) * self.alpha)];
        if self.recipe.job == Job::UpdateTwice {
            terms.push((self.y, mirrored(self.x) * self.alpha.conj_if(is_hermitian)));
        }
        let (start, end) = self.rows_of(column);
        along((start * parts, end * parts), 2, &[], |piece, _| {
            let sum =
                terms.iter().fold(a.at(piece.at).load(piece.mask), |sum, (vector, factor)| {
                    vector.at(piece.at).load(piece.mask).mul_add(*factor, sum)
                });
            a.at(piece.at).store(sum, piece.mask);
        });
        if is_hermitian && parts == 2 {
            a.at(column * parts).store(Lanes::zero(a.element), Some(Lanes::between(1, 2)));
        }
    }
}
