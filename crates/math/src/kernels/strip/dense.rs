//! Strips of a full or packed matrix. Only the squares on the diagonal and the last rows have masks.

use seamweld_kernel::{Kernel, Target};

use super::Product;
use crate::kernels::stored::Form;
use crate::kernels::{
    Int, Lanes, Place, Recipe, Scale, fold, fold_groups, repeat, when, write_within,
};

/// The most sums that a loop carries: enough to hide their latency, and half of AVX2's registers.
const SUMS: usize = 8;

/// A [`Product`] with a matrix that is no band.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Strips {
    pub form: Form,
    pub scales: [Scale; 2],
    /// The most lanes that are of use.
    pub lanes: u8,
    /// Those of the last strip.
    pub last_vectors: u8,
    /// Whether the stored columns are no taller than a strip.
    pub is_short: bool,
}

impl Strips {
    /// The vectors of every strip but the last. Those of rows share each factor.
    #[inline]
    pub fn vectors(form: Form) -> usize {
        if form.directions()[1] { 1 } else { 4 }
    }
}

impl Recipe for Strips {
    fn write(self, target: Target) -> Kernel {
        write_within(target, self.form.element, self.lanes, || {
            let (product, vectors) =
                (Product::new(self.form, self.scales), Self::vectors(self.form));
            let tall = vectors * product.height;
            let last_of = |length: Int| (length - 1) / tall * tall;
            let bottom = if self.is_short { 0.into() } else { last_of(product.a.rows) };
            let is_oblong = self.form.is_whole() && self.form.is_transposed;
            let last = if is_oblong { last_of(product.columns) } else { bottom };
            let strip = |top, vectors, is_last| {
                Strip { product: &product, top, vectors, is_last, bottom }.write();
            };
            let others = || {
                repeat((0, last), tall, |passed| {
                    strip(
                        if product.is_backward() { last - tall - passed } else { passed },
                        vectors,
                        false,
                    )
                })
            };
            when(Int::from(0).less(last) & i32::from(!product.is_backward()), others);
            strip(last, self.last_vectors.into(), true);
            when(Int::from(0).less(last) & i32::from(product.is_backward()), others);
        })
    }
}

struct Strip<'a> {
    product: &'a Product,
    /// Its first element of the result.
    top: Int,
    vectors: usize,
    is_last: bool,
    /// Where the last strip of the stored rows starts.
    bottom: Int,
}

impl Strip<'_> {
    fn write(&self) {
        let [takes_rows, takes_columns] = self.product.a.form.directions();
        let of_rows = takes_rows.then(|| self.of_rows());
        let of_columns = takes_columns.then(|| self.of_columns());
        for vector in 0..self.vectors {
            let products = [of_rows.as_ref().map(|totals| totals[vector]), of_columns];
            self.product.finish(self.top_of(vector), products, self.mask(vector));
        }
    }

    fn top_of(&self, vector: usize) -> Int {
        self.top + vector * self.product.height
    }

    fn is_ragged(&self, vector: usize) -> bool {
        self.is_last && vector + 1 == self.vectors
    }

    /// How many elements of the result a vector has.
    fn count(&self, vector: usize) -> Int {
        let product = self.product;
        if self.is_ragged(vector) {
            product.length() - self.top_of(vector)
        } else {
            product.height.into()
        }
    }

    fn mask(&self, vector: usize) -> Option<Lanes> {
        self.is_ragged(vector).then(|| self.product.leading(self.count(vector)))
    }

    /// The mask of what is stored in column `first + column` of a vector's square on the diagonal.
    fn in_triangle(
        &self,
        vector: usize,
        (first, column): (Int, usize),
        skips_diagonal: bool,
    ) -> Lanes {
        let rows = self.product.a.lane_rows(skips_diagonal);
        let column = Lanes::splat(rows.dtype, first) + column as i64;
        let is_stored = if self.product.a.form.is_lower {
            column.less(rows + 1)
        } else {
            column.greater(rows - 1)
        };
        self.mask(vector).map_or(is_stored, |mask| mask & is_stored)
    }

    /// The products of `x` with the stored rows.
    fn of_rows(&self) -> Vec<Lanes> {
        let (product, form) = (self.product, self.product.a.form);
        let copies = (SUMS / (self.vectors * product.parts)).min(4);
        // Some columns, which may be those of one vector's square on the diagonal.
        let add = |(start, count): (Int, Int), square: Option<usize>, sums: &[Lanes]| {
            let reached = match square {
                Some(vector) if form.is_lower => vector..self.vectors,
                Some(vector) => 0..vector + 1,
                None => 0..self.vectors,
            };
            fold_groups((start, start + count), 4, sums, |first, width, sums| {
                for (column, place) in
                    product.a.across(self.top, first, width).into_iter().enumerate()
                {
                    let factor = product.splat_parts(first + column);
                    for vector in reached.clone() {
                        let is_stored = (square == Some(vector)).then(|| {
                            self.in_triangle(
                                vector,
                                (first - start, column),
                                product.skips_diagonal()[0],
                            )
                        });
                        let place = place + vector * product.height * product.parts;
                        let elements = place.load(is_stored.or(self.mask(vector)));
                        product.absorb(
                            (sums, vector * copies + column % copies),
                            elements,
                            &factor,
                            is_stored,
                        );
                    }
                }
            })
        };
        let (start, end) = match form.is_lower {
            _ if form.is_whole() => (0.into(), product.columns),
            true => (0.into(), self.top),
            false if self.is_last => (self.top, self.top),
            false => (self.top_of(self.vectors), product.columns),
        };
        let mut sums = add((start, end - start), None, &product.zeros(self.vectors * copies));
        for vector in (0..self.vectors).filter(|_| !form.is_whole()) {
            sums = add((self.top_of(vector), self.count(vector)), Some(vector), &sums);
        }
        sums.chunks(copies * product.parts).map(|sums| product.join_rows(sums)).collect()
    }

    /// The products of `x` with the stored columns. In the last strip, the last column may come several times.
    fn of_columns(&self) -> Lanes {
        let product = self.product;
        let width = product.height.min(SUMS / product.parts);
        let count = if width == product.height { width.into() } else { self.count(0) };
        fold((0, count), width, &product.zeros(1)[..1], |first, totals| {
            let clamped =
                |column| product.a.column((self.top + first + column).min(product.columns - 1));
            let columns = match self.is_last {
                true => (0..width).map(clamped).collect(),
                false => product.a.columns(self.top + first, width),
            };
            let sums = product.join_columns(&self.down(first, &columns));
            vec![product.leading(first).select(totals[0], sums)]
        })[0]
    }

    /// The sums for the strip's `columns` from number `first` on.
    fn down(&self, first: Int, columns: &[Place]) -> Vec<Lanes> {
        let (product, form) = (self.product, self.product.a.form);
        let add = |top: Int, mask: Option<Lanes>, is_square: bool, mut sums: Vec<Lanes>| {
            let factor = product.load_parts(top, mask);
            for (column, place) in columns.iter().enumerate() {
                let is_stored = is_square
                    .then(|| self.in_triangle(0, (first, column), product.skips_diagonal()[1]));
                let elements = place.at(top * product.parts).load(is_stored.or(mask));
                product.absorb((&mut sums, column), elements, &factor, is_stored);
            }
            sums
        };
        let whole = |range: (Int, Int), sums: Vec<Lanes>| {
            fold(range, product.height, &sums, |top, sums| add(top, None, false, sums))
        };
        let to_the_end = |start: Int, sums| {
            let mask = Some(product.leading(product.a.rows - self.bottom));
            add(self.bottom, mask, false, whole((start, self.bottom), sums))
        };
        let zeros = product.zeros(columns.len());
        if form.is_whole() {
            return to_the_end(0.into(), zeros);
        }
        let sums = add(self.top, self.mask(0), true, zeros);
        match form.is_lower {
            true if self.is_last => sums,
            true => to_the_end(self.top_of(1), sums),
            false => whole((0.into(), self.top), sums),
        }
    }
}
