//! Products of a matrix and a vector that finish one vector of the result at a time, in registers.
//!
//! A [sweep](super::sweep) adds each few columns to the result in memory, and waits for its own stores where they are
//! short. This has no such wait, and can work in place, but it masks every load and reads a symmetric matrix twice.

use seamweld_kernel::{Kernel, Target};

use super::stored::{Form, Stored};
use super::{
    Beside, Int, Lanes, Place, Recipe, Scale, arguments, buffer, fold, fold_groups, lanes, repeat,
    write_within,
};
use crate::Structure;

/// `y = alpha a x + beta y`. If `a` is triangular, `y` may be `x`.
///
/// Buffers: a, x and y. Arguments: those of a [`Stored`] matrix, its columns, alpha and beta. Unless the matrix is
/// general and full, its diagonals are few enough for 32 bits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Strips {
    pub form: Form,
    pub scales: [Scale; 2],
    /// If the transpose of a whole matrix is meant, and so many lanes hold a column; and else zero.
    pub column_lanes: u8,
}

struct Product {
    a: Stored,
    columns: Int,
    x: Place,
    /// The elements in a vector.
    height: usize,
    parts: usize,
}

impl Recipe for Strips {
    fn write(self, target: Target) -> Kernel {
        let Form { element, structure, is_lower, is_transposed, .. } = self.form;
        let most = if self.column_lanes == 0 { u8::MAX } else { self.column_lanes };
        write_within(target, element, most, || {
            let (a, [x, y], [columns]) =
                (Stored::new(self.form), [element; 2].map(buffer), arguments());
            let ([alpha, beta], parts) =
                (self.scales.map(|scale| scale.argument(element)), element.parts());
            let (length, height) = (if is_transposed { columns } else { a.rows }, lanes() / parts);
            let product = Product { a, columns, x, height, parts };
            let is_backward = structure.is_triangular() && is_lower != is_transposed;
            repeat((0, length), height, |passed| {
                let top =
                    if is_backward { (length - 1) / height * height - passed } else { passed };
                let mask = Some(Lanes::between(0, (length - top) * parts));
                let mut total = match is_transposed {
                    _ if structure.is_mirrored() => product.of_rows(top) + product.of_columns(top),
                    true if self.column_lanes > 0 => product.of_short_columns(top),
                    true => product.of_columns(top),
                    false => product.of_rows(top),
                };
                if structure == Structure::UnitTriangular {
                    total = total + x.at(top * parts).load(mask);
                }
                let y = y.at(top * parts);
                let sum = beta.add_to(alpha.add_to(None, || total), || y.load(mask));
                y.store(sum.expect("alpha is not zero"), mask);
            });
        })
    }
}

impl Product {
    fn group(&self) -> usize {
        self.height.min(4)
    }

    /// A sum for each part of the factors of each column of a group. Lanes then never mix, so a mask can leave out
    /// half an element.
    fn zeros(&self, width: usize) -> Vec<Lanes> {
        vec![Lanes::zero(self.a.form.element); width * self.parts]
    }

    /// Adds a vector of each of the `columns` from `first` on, times the parts that `factor` gives for it.
    fn absorb(
        &self,
        (top, first): (Int, Int),
        (columns, skips_diagonal): (&[Place], bool),
        factor: impl Fn(usize, usize) -> Lanes,
        sums: &mut [Lanes],
    ) {
        let is_inside = Lanes::between(0, (self.a.rows - top) * self.parts);
        for (index, column) in columns.iter().enumerate() {
            let is_stored = (!self.a.form.is_whole())
                .then(|| self.is_stored(top - first, index, is_inside, skips_diagonal));
            let elements = column.load(is_stored.or(Some(is_inside)));
            for (part, sum) in sums[index * self.parts..][..self.parts].iter_mut().enumerate() {
                // What is not stored must not pass on a factor's NaN.
                *sum = elements.mul_add(factor(index, part), *sum).within(is_stored, *sum);
            }
        }
    }

    /// The mask of the band in a vector that starts `depth - column` below the diagonal. Counted from the least
    /// integer, what is above the band wraps around, so one comparison finds both edges.
    fn is_stored(
        &self,
        depth: Int,
        column: usize,
        is_inside: Lanes,
        skips_diagonal: bool,
    ) -> Lanes {
        let Stored { form, below, above, .. } = self.a;
        let integers = Lanes::zero(form.element).signed().dtype;
        let (indices, least) = (Lanes::indices(integers), -1_i64 << (8 * integers.bytes() - 1));
        let skipped = match form.structure {
            _ if skips_diagonal => 1_i64.beside(indices),
            Structure::Hermitian => indices & (self.parts as i64 - 1),
            _ => 0_i64.beside(indices),
        };
        let rows =
            (indices >> i64::from(self.parts.ilog2())) + Lanes::splat(integers, above) + least;
        let rows = if form.is_lower { rows - skipped } else { rows };
        let end = Lanes::splat(integers, below + above + 1) - skipped + least;
        (rows - column as i64 + Lanes::splat(integers, depth)).less(is_inside.select(end, least))
    }

    /// The products of `x` with the stored rows from `top` on.
    fn of_rows(&self, top: Int) -> Lanes {
        let Stored { form, below, above, .. } = self.a;
        let touched = ((top - below).max(0), (top + self.height + above).min(self.columns));
        let x = Place { element: form.element.real(), ..self.x };
        let sums = fold_groups(touched, 4, &self.zeros(4), |first, width, sums| {
            let columns = self.a.across(top, first, width);
            let factor = |column, part| x.at((first + column) * self.parts + part).splat();
            self.absorb(
                (top, first),
                (&columns, form.structure == Structure::UnitTriangular),
                factor,
                sums,
            );
        });
        let [a, b, c, d] = [0, 1, 2, 3].map(|column| {
            Lanes::join_parts(&sums[column * self.parts..][..self.parts], form.is_conjugated)
        });
        (a + b) + (c + d)
    }

    /// As [`Self::of_columns`] with no loop, where each column is one vector. The last may come several times.
    fn of_short_columns(&self, left: Int) -> Lanes {
        let mask = Some(Lanes::between(0, self.a.rows * self.parts));
        let x = self.x.load(mask);
        let product = |column: usize| {
            let column = self.a.column((left + column).min(self.columns - 1));
            column.load(mask).conj_if(self.a.form.is_conjugated) * x
        };
        Lanes::sum_each(&(0..self.height).map(product).collect::<Vec<_>>())
    }

    /// The products of `x` with the stored columns from `left` on.
    fn of_columns(&self, left: Int) -> Lanes {
        let (Stored { form, rows, below, above, .. }, parts) = (self.a, self.parts);
        let is_conjugated = form.is_conjugated ^ (form.structure == Structure::Hermitian);
        let skips_diagonal = !matches!(form.structure, Structure::General | Structure::Triangular);
        let own = (left, (left + self.height).min(self.columns));
        fold_groups(own, self.group(), &self.zeros(1)[..1], |first, width, totals| {
            let start = (first - above).max(0) / self.height * self.height;
            let touched = (start, (first + width + below).min(rows));
            let sums = fold(touched, self.height, &self.zeros(width), |top, mut sums| {
                let x = self.x.at(top * parts).load(Some(Lanes::between(0, (rows - top) * parts)));
                let columns: Vec<_> = (0..width)
                    .map(|column| self.a.column(first + column).at(top * parts))
                    .collect();
                let factor = |_, part| if part == 0 { x.re() } else { x.im() };
                self.absorb((top, first), (&columns, skips_diagonal), factor, &mut sums);
                sums
            });
            let sums: Vec<_> =
                sums.chunks(parts).map(|sums| Lanes::join_parts(sums, is_conjugated)).collect();
            let is_done = Lanes::between(0, (first - left) * parts);
            totals[0] = is_done.select(totals[0], Lanes::sum_each(&sums));
        })[0]
    }
}
