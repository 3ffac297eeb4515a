//! Products of a matrix and a vector that finish a few vectors of the result at a time, in registers.
//!
//! A [sweep](super::sweep) adds each few columns to the result in memory, and waits for its own stores where they are
//! short. This has no such wait, and can work in place, but it goes across the columns and reads a symmetric matrix
//! twice.

mod banded;
mod dense;

pub use banded::BandStrips;
pub use dense::Strips;

use super::stored::{Form, Stored};
use super::{Factor, Int, Lanes, Place, Scale, arguments, buffer, in_pairs, lanes};
use crate::Structure;

/// `y = alpha a x + beta y`. If `a` is triangular, `y` may be `x`.
///
/// Buffers: a, x and y. Arguments: those of a [`Stored`] matrix, its columns, alpha and beta.
struct Product {
    a: Stored,
    columns: Int,
    x: Place,
    y: Place,
    scales: [Factor; 2],
    /// The elements in a vector.
    height: usize,
    parts: usize,
}

impl Product {
    fn new(form: Form, scales: [Scale; 2]) -> Self {
        let (element, parts) = (form.element, form.element.parts());
        let (a, [x, y], [columns]) = (Stored::new(form), [element; 2].map(buffer), arguments());
        let columns = if form.order > 0 { a.rows } else { columns };
        let scales = scales.map(|scale| scale.argument(element));
        Self { a, columns, x, y, scales, height: lanes() / parts, parts }
    }

    /// That of the result.
    fn length(&self) -> Int {
        if self.a.form.is_transposed { self.columns } else { self.a.rows }
    }

    /// Whether the strips must go upward, so that each reads only what no other has written.
    fn is_backward(&self) -> bool {
        let Form { structure, is_lower, is_transposed, .. } = self.a.form;
        structure.is_triangular() && is_lower != is_transposed
    }

    /// Whether the products with the stored rows leave out the diagonal, and whether those with the columns do.
    fn skips_diagonal(&self) -> [bool; 2] {
        let structure = self.a.form.structure;
        let is_unit = structure == Structure::UnitTriangular;
        [is_unit, is_unit || structure.is_mirrored()]
    }

    /// The mask of the first `count` elements.
    fn leading(&self, count: Int) -> Lanes {
        Lanes::between(0, count * self.parts)
    }

    /// For each of `count` vectors, a sum for each part of its factors. Lanes then never mix, so a mask can leave out
    /// half an element.
    fn zeros(&self, count: usize) -> Vec<Lanes> {
        vec![Lanes::zero(self.a.form.element); count * self.parts]
    }

    /// Each part of an element of `x`, in every lane.
    fn splat_parts(&self, index: Int) -> Vec<Lanes> {
        let x = Place { element: self.x.element.real(), ..self.x };
        (0..self.parts).map(|part| x.at(index * self.parts + part).splat()).collect()
    }

    /// Each part of the elements of `x` from `top` on, in all the lanes of its element.
    fn load_parts(&self, top: Int, mask: Option<Lanes>) -> Vec<Lanes> {
        let x = self.x.at(top * self.parts).load(mask);
        (0..self.parts).map(|part| if part == 0 { x.re() } else { x.im() }).collect()
    }

    /// Adds `elements` times the parts of a factor to the sums of vector number `index`. Outside `is_stored`, a
    /// factor's NaN is not passed on.
    fn absorb(
        &self,
        (sums, index): (&mut [Lanes], usize),
        elements: Lanes,
        factor: &[Lanes],
        is_stored: Option<Lanes>,
    ) {
        for (sum, part) in sums[index * self.parts..].iter_mut().zip(factor) {
            *sum = elements.mul_add(part.within(is_stored, 0.0), *sum);
        }
    }

    /// The total of several sums of products with the same rows.
    fn join_rows(&self, sums: &[Lanes]) -> Lanes {
        let part = |part| {
            in_pairs(sums[part..].iter().step_by(self.parts).copied().collect(), |a, b| a + b)
        };
        Lanes::join_parts(&(0..self.parts).map(part).collect::<Vec<_>>(), self.a.form.is_conjugated)
    }

    /// The totals of the sums of products with some columns, side by side and repeated.
    fn join_columns(&self, sums: &[Lanes]) -> Lanes {
        let Form { is_conjugated, structure, .. } = self.a.form;
        let is_conjugated = is_conjugated ^ (structure == Structure::Hermitian);
        let joined = sums.chunks(self.parts).map(|sums| Lanes::join_parts(sums, is_conjugated));
        Lanes::sum_each(&joined.collect::<Vec<_>>())
    }

    /// Stores a vector of the result, given the products with the rows and with the columns, as far as there are any.
    fn finish(&self, top: Int, products: [Option<Lanes>; 2], mask: Option<Lanes>) {
        let ([x, y], [alpha, beta]) =
            ([self.x, self.y].map(|vector| vector.at(top * self.parts)), self.scales);
        let own = (self.a.form.structure == Structure::UnitTriangular).then(|| x.load(mask));
        let terms = products.into_iter().chain([own]).flatten();
        let total = terms.reduce(|a, b| a + b).expect("a product takes rows or columns");
        let sum = beta.add_to(alpha.add_to(None, || total), || y.load(mask));
        y.store(sum.expect("alpha is not zero"), mask);
    }
}
