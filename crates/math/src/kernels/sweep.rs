//! Level 2: one pass over the columns of a matrix, however it is stored. The vectors are contiguous.
//!
//! Columns go in groups. What a group has outside its own square on the diagonal is done in vectors, and that
//! square an element at a time, so a band must have three diagonals beside the main one, and seven to be solved with.

use seamweld_kernel::{Kernel, Target};

use super::stored::{Form, Stored};
use super::{
    Int, Lanes, Piece, Place, Recipe, along, along_exactly, arguments, buffer, fold, in_groups,
    in_pairs, lanes, provided, repeat, until_aligned, when, write_within,
};
use crate::Structure;
use crate::operand::Storage;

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
    /// `a += alpha x yᴴ`
    UpdateByAdjoint,
    /// An update, and its mirror image.
    UpdateTwice,
}

/// Buffers: a, x and y. Arguments: those of a [`Stored`] matrix, the first and the end column, alpha, and
/// the matrix's address. A matrix of a known order is done whole.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Sweep {
    pub job: Job,
    pub form: Form,
    /// The most lanes that are of use.
    pub lanes: u8,
    /// Whether an update does the first rows of each column apart, so that no later store straddles two cache lines.
    pub aligns: bool,
}

struct Pass {
    job: Job,
    a: Stored,
    x: Place,
    y: Place,
    alpha: Lanes,
    /// That of `a`, in parts, if its stores are to be aligned.
    address: Option<Int>,
}

impl Recipe for Sweep {
    fn write(self, target: Target) -> Kernel {
        let Self { job, form: form @ Form { element, .. }, .. } = self;
        write_within(target, element, self.lanes, || {
            let (a, [x, y], [first, end]) =
                (Stored::new(form), [element; 2].map(buffer), arguments());
            let alpha = Lanes::argument(element);
            let address =
                self.aligns.then(|| arguments::<1>()[0] / element.bytes() * element.parts());
            let pass = Pass { job, a, x, y, alpha, address };
            let most = match job {
                Job::Multiply | Job::Solve if form.is_whole() => {
                    target.vector_registers / 4 / element.parts()
                }
                Job::Multiply | Job::Solve => 4,
                _ => 1,
            };
            let (width, order) = (most.min(lanes() / element.parts()), usize::from(form.order));
            let end = if order > 0 { a.rows } else { end };
            let is_backward = job == Job::Solve && form.is_lower == form.is_transposed;
            let group = |at: Int, width: usize| match job {
                Job::Solve if is_backward => pass.solve(end - at - width, width, true),
                Job::Solve => pass.solve(at, width, false),
                Job::Multiply => pass.multiply(at, width),
                _ => pass.update(at),
            };
            let whole = order / width * width;
            match (order, width) {
                (0, 1) => repeat((first, end), 1, |column| group(column, 1)),
                (0, _) => in_groups((first, end), width, group),
                _ => {
                    (0..whole).step_by(width).for_each(|at| group(at.into(), width));
                    (whole..order).for_each(|at| group(at.into(), 1));
                }
            }
        })
    }
}

impl Pass {
    fn parts(&self) -> usize {
        self.a.form.element.parts()
    }

    /// The stored rows of a column.
    fn rows_of(&self, column: Int) -> (Int, Int) {
        let Stored { form, rows, below, above, .. } = self.a;
        match form.storage {
            Storage::Banded => ((column - above).max(0), (column + below + 1).min(rows)),
            _ if form.is_whole() => (0.into(), rows),
            _ if form.is_lower => (column, rows),
            _ => (0.into(), column + 1),
        }
    }

    /// The mask of the rows from `top` on that the band has in a column of the group at `first`.
    fn in_band(&self, top: Int, first: Int, column: usize) -> Lanes {
        let integers = Lanes::zero(self.a.form.element).signed().dtype;
        let rows = (Lanes::indices(integers) >> i64::from(self.parts().ilog2())) - column as i64;
        // Clamped, so that the edges of any band fit the lanes.
        let reach = Int::from(2 * lanes());
        let edge = |row: Int| Lanes::splat(integers, (row - top).min(reach).max(reach * -1));
        rows.greater(edge(first - self.a.above - 1)) & rows.less(edge(first + self.a.below + 1))
    }

    /// An element of the matrix that is meant, in the square of the group at `first`, unless it is a zero or a
    /// unit diagonal's one.
    fn entry(&self, first: Int, row: usize, column: usize) -> Option<Lanes> {
        let Form { structure, is_lower, is_transposed, is_conjugated, .. } = self.a.form;
        let (mut row, mut column) = if is_transposed { (column, row) } else { (row, column) };
        let is_mirrored = row != column && (row > column) != is_lower;
        match structure {
            Structure::General => return None,
            Structure::UnitTriangular if row == column => return None,
            Structure::Triangular | Structure::UnitTriangular if is_mirrored => return None,
            _ if is_mirrored => (row, column) = (column, row),
            _ => {}
        }
        let entry = self.a.column(first + column).at((first + row) * self.parts()).splat();
        Some(match structure {
            Structure::Hermitian if row == column => entry.re(),
            _ => entry.conj_if(is_conjugated ^ (is_mirrored && structure == Structure::Hermitian)),
        })
    }

    /// Goes over the group's rows outside its square, but for the `gap` next to it. Adds its columns times `factors`
    /// to `y`, if there are any; and gives the columns' products with `other`, if there is one.
    fn outside(
        &self,
        (first, width, gap): (Int, usize, Int),
        factors: &[Lanes],
        other: Option<Place>,
    ) -> Lanes {
        let Form { element, structure, is_lower, is_conjugated, .. } = self.a.form;
        let (own, last) = (self.rows_of(first), self.rows_of(first + (width - 1)));
        let (start, end) = match structure {
            Structure::General => own,
            _ if is_lower => (first + width + gap, own.1),
            _ => (last.0, first - gap),
        };
        let columns: Vec<_> = (0..width).map(|column| self.a.column(first + column)).collect();
        // With factors too, there are no registers for the sums of both parts.
        let each = if factors.is_empty() { element.parts() } else { 1 };
        let unroll =
            if width * each < 8 && other.is_some() && each == element.parts() { 2 } else { 1 };
        let zeros = vec![Lanes::zero(element); width * unroll * each];
        // Each column may have a mask of its own, within the piece's.
        let visit = |piece: Piece, masks: &[Option<Lanes>], sums: &mut [Lanes]| {
            let other = other.map(|other| other.at(piece.at).load(piece.mask));
            let mut y = (!factors.is_empty()).then(|| self.y.at(piece.at).load(piece.mask));
            for (index, (column, &mask)) in columns.iter().zip(masks).enumerate() {
                let a = column.at(piece.at).load(mask.or(piece.mask));
                let sums = &mut sums[(piece.copy * width + index) * each..];
                y = y.map(|y| a.conj_if(is_conjugated).mul_add(factors[index], y).within(mask, y));
                match other {
                    Some(other) if factors.is_empty() => a.add_by_parts(other, sums, mask),
                    Some(other) => {
                        let a = a.conj_if(is_conjugated ^ (structure == Structure::Hermitian));
                        sums[0] = a.mul_add(other, sums[0]).within(mask, sums[0]);
                    }
                    None => {}
                }
            }
            y.inspect(|&y| self.y.at(piece.at).store(y, piece.mask));
        };
        let (parts, unmasked) = (self.parts(), vec![None; width]);
        let whole = |(start, end): (Int, Int), sums: &[Lanes]| {
            let range = (start * parts, end * parts);
            // The rows that a masked store would span are the next to be solved for.
            if other.is_none() && structure.is_triangular() && !is_lower {
                along_exactly(range, element, |piece| visit(piece, &unmasked, &mut sums.to_vec()));
                return sums.to_vec();
            }
            // And a masked load would wait for the rows that were solved for last, so it goes to the far end.
            if self.job == Job::Solve && !is_lower {
                let whole = range.1 - (range.1 - range.0).max(0) / lanes() * lanes();
                let sums = provided(range.0.less(whole), sums, || {
                    let (at, mut sums) = (whole - lanes(), sums.to_vec());
                    let mask = Some(Lanes::between(range.0 - at, lanes()));
                    visit(Piece { at, mask, copy: 0 }, &unmasked, &mut sums);
                    sums
                });
                return along((whole, range.1), unroll, &sums, |piece, sums| {
                    visit(piece, &unmasked, sums)
                });
            }
            along(range, unroll, sums, |piece, sums| visit(piece, &unmasked, sums))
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
            self.a.form.storage == Storage::Banded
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
        let sums: Vec<_> = sums
            .chunks(each)
            .map(|sums| Lanes::join_parts(sums, is_conjugated && each > 1))
            .collect();
        let sum = |column: usize| {
            (1..unroll).fold(sums[column], |sum, copy| sum + sums[copy * width + column])
        };
        Lanes::sum_each(&(0..width).map(sum).collect::<Vec<_>>())
    }

    fn multiply(&self, first: Int, width: usize) {
        let (structure, [spreads, gathers]) = (self.a.form.structure, self.a.form.directions());
        let x = |column: usize| self.x.at((first + column) * self.parts()).splat();
        let factors: Vec<_> = (0..width).filter(|_| spreads).map(|at| x(at) * self.alpha).collect();
        let mut sums = self.outside((first, width, 0.into()), &factors, gathers.then_some(self.x));
        if structure != Structure::General {
            let xs: Vec<_> = (0..width).map(x).collect();
            let own = (0..width).map(|row| {
                let is_unit = structure == Structure::UnitTriangular;
                let start = if is_unit { xs[row] } else { Lanes::zero(self.a.form.element) };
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
        // The next group waits for this one only through the square between them, so that is done apart, in accesses
        // that are forwarded. Complex numbers have enough other work to fill the wait.
        let near = if self.a.form.is_lower { first + width } else { first - width };
        let has_near = match width > 1 && self.parts() == 1 {
            true => Int::from(-1).less(near) & (near + width - 1).less(self.a.rows),
            false => 0.into(),
        };
        let (group, beside) =
            ((first, width, has_near * width), |at: usize| self.a.column(first + at));
        if self.a.form.is_transposed {
            let sums = self.outside(group, &[], Some(self.y));
            xs.iter_mut().enumerate().for_each(|(index, x)| *x = *x - sums.broadcast(index));
            xs = provided(has_near, &xs, || {
                let known: Vec<_> = (0..width).map(|row| self.y.at(near + row).splat()).collect();
                let term = |at: usize, row: usize| beside(at).at(near + row).splat() * known[row];
                let terms = |at: usize| (0..width).map(move |row| term(at, row)).collect();
                (0..width).map(|at| xs[at] - in_pairs(terms(at), |a, b| a + b)).collect()
            });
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
        if !self.a.form.is_transposed {
            when(has_near, || {
                let terms = (0..width).map(|at| beside(at).at(near).load(mask) * xs[at]).collect();
                self.y
                    .at(near)
                    .store(self.y.at(near).load(mask) - in_pairs(terms, |a, b| a + b), mask);
            });
            self.outside(group, &xs.iter().map(|&x| -x).collect::<Vec<_>>(), None);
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
        let (job, a, parts) = (self.job, self.a.column(column), self.parts());
        let is_hermitian = self.a.form.structure == Structure::Hermitian;
        let mirrored = |vector: Place| {
            vector.at(column * parts).splat().conj_if(is_hermitian ^ (job == Job::UpdateByAdjoint))
        };
        let mut terms = vec![(self.x, mirrored(self.y) * self.alpha)];
        if job == Job::UpdateTwice {
            terms.push((self.y, mirrored(self.x) * self.alpha.conj_if(is_hermitian)));
        }
        let (start, end) = self.rows_of(column);
        let visit = |piece: Piece| {
            let sum =
                terms.iter().fold(a.at(piece.at).load(piece.mask), |sum, (vector, factor)| {
                    vector.at(piece.at).load(piece.mask).mul_add(*factor, sum)
                });
            a.at(piece.at).store(sum, piece.mask);
        };
        let (start, end) = (start * parts, end * parts);
        let start = self.address.map_or(start, |address| {
            until_aligned(address + self.a.offset(column), (start, end), a.element, visit)
        });
        along_exactly((start, end), a.element, visit);
        if is_hermitian && parts == 2 {
            let real = Place { element: a.element.real(), ..a };
            real.at(column * parts + 1).store_one(Lanes::zero(real.element));
        }
    }
}
