//! Strips of a narrow band, one vector each. Away from the corners, every strip has the same masks.

use seamweld_kernel::{Kernel, Target};

use super::Product;
use crate::Structure;
use crate::kernels::stored::{Form, Stored};
use crate::kernels::{
    Int, Lanes, Recipe, Scale, fold, fold_groups, lanes, repeat, when, write_within,
};

/// A [`Product`] with a band, whose diagonals are few enough for 32 bits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct BandStrips {
    pub form: Form,
    pub scales: [Scale; 2],
    /// The most lanes that are of use.
    pub lanes: u8,
}

impl Recipe for BandStrips {
    fn write(self, target: Target) -> Kernel {
        write_within(target, self.form.element, self.lanes, || {
            let product = Product::new(self.form, self.scales);
            let (Stored { rows, below, above, .. }, height) = (product.a, product.height);
            let (length, [takes_rows, takes_columns]) = (product.length(), self.form.directions());
            // How far a strip reads before its first element and after its last.
            let reach = |rows: Int, columns: Int| {
                (rows * i32::from(takes_rows)).max(columns * i32::from(takes_columns))
            };
            let inner =
                (reach(below, above), rows.min(product.columns) - reach(above, below) - height);
            repeat((0, length), height, |passed| {
                let top = match product.is_backward() {
                    true => (length - 1) / height * height - passed,
                    false => passed,
                };
                let slack = (top - inner.0).min(inner.1 - top);
                when(Int::from(-1).less(slack), || {
                    Strip { product: &product, top, is_outer: false }.write()
                });
                when(slack.less(0), || Strip { product: &product, top, is_outer: true }.write());
            });
        })
    }
}

struct Strip<'a> {
    product: &'a Product,
    /// Its first element of the result.
    top: Int,
    /// Whether an edge of the matrix may cut its part of the band.
    is_outer: bool,
}

impl Strip<'_> {
    fn write(&self) {
        let [takes_rows, takes_columns] = self.product.a.form.directions();
        let mask = self.is_outer.then(|| self.product.leading(self.product.length() - self.top));
        let products =
            [takes_rows.then(|| self.of_rows(mask)), takes_columns.then(|| self.of_columns())];
        self.product.finish(self.top, products, mask);
    }

    /// The mask of the band in a vector that starts `depth - column` below the diagonal. Counted from the least
    /// integer, what is above the band wraps around, so one comparison finds both edges.
    fn in_band(&self, depth: Int, column: usize, skips_diagonal: bool) -> Lanes {
        let a = self.product.a;
        let (rows, moved) = (self.lane_rows(), a.lane_rows(skips_diagonal));
        let (integers, least) = (rows.dtype, -1_i64 << (8 * rows.dtype.bytes() - 1));
        // Only the edge at the diagonal moves.
        let (first, skipped) =
            if a.form.is_lower { (moved, rows - moved) } else { (rows, moved - rows) };
        let first = first + Lanes::splat(integers, a.above) + least;
        let end = Lanes::splat(integers, a.below + a.above + 1) - skipped + least;
        (first - column as i64 + Lanes::splat(integers, depth)).less(end)
    }

    fn lane_rows(&self) -> Lanes {
        let integers = Lanes::zero(self.product.x.element).signed().dtype;
        Lanes::indices(integers) >> i64::from(self.product.parts.ilog2())
    }

    /// The products of `x` with the stored rows, which are those of `mask`.
    fn of_rows(&self, mask: Option<Lanes>) -> Lanes {
        let (product, Stored { below, above, .. }) = (self.product, self.product.a);
        let (start, end) = (below * -1, above + product.height);
        let touched = match self.is_outer {
            true => (start.max(self.top * -1), end.min(product.columns - self.top)),
            false => (start, end),
        };
        let sums = fold_groups(touched, 4, &product.zeros(2), |first, width, sums| {
            let columns = product.a.across(self.top, self.top + first, width);
            for (column, place) in columns.into_iter().enumerate() {
                let is_stored = self.in_band(first * -1, column, product.skips_diagonal()[0]);
                let is_stored = Some(mask.map_or(is_stored, |mask| mask & is_stored));
                let factor = product.splat_parts(self.top + first + column);
                product.absorb((sums, column % 2), place.load(is_stored), &factor, is_stored);
            }
        });
        product.join_rows(&sums)
    }

    /// The products of `x` with the stored columns, each read from its own first row or to its own last. Then the
    /// idle lanes of a load lie away from what a product in place has just stored, and do not wait for that.
    fn of_columns(&self) -> Lanes {
        let (product, Stored { below, above, .. }) = (self.product, self.product.a);
        let (height, skips_diagonal) = (product.height, product.skips_diagonal()[1]);
        let (first, count) = match (skips_diagonal, product.a.form.is_lower) {
            (true, true) => (1.into(), below),
            _ => (above * -1, below + above + i32::from(!skips_diagonal)),
        };
        let idle = if product.is_backward() { (count * -1) & (height - 1) } else { 0.into() };
        let sums = fold(
            (first - idle, first + count),
            height,
            &product.zeros(height),
            |depth, mut sums| {
                let (top, is_stored) = (self.top + depth, self.in_band(depth, 0, skips_diagonal));
                for (column, place) in
                    product.a.across(top, self.top, height).into_iter().enumerate()
                {
                    let mask = Some(if self.is_outer {
                        self.cut_to_matrix(is_stored, top, column)
                    } else {
                        is_stored
                    });
                    let elements = (place + column * product.parts).load(mask);
                    product.absorb(
                        (&mut sums, column),
                        elements,
                        &product.load_parts(top + column, mask),
                        None,
                    );
                }
                sums
            },
        );
        product.join_columns(&sums)
    }

    /// What the matrix has of `is_stored` in the strip's `column`, in a vector that starts at row `top + column`.
    fn cut_to_matrix(&self, is_stored: Lanes, top: Int, column: usize) -> Lanes {
        let (product, form, rows) = (self.product, self.product.a.form, self.lane_rows());
        // Clamped, so that the edges of any matrix fit the lanes.
        let far = 2 * lanes() as i64;
        let edge = |at: Int| Lanes::splat(rows.dtype, at.min(2 * lanes()).max(-1));
        let is_above_end =
            || (is_stored.select(rows, far) + column as i64).less(edge(product.a.rows - top));
        let is_below_start =
            || (is_stored.select(rows, -far) + column as i64).greater(edge(top * -1 - 1));
        let is_there = || edge(product.columns - self.top).greater(column as i64);
        match form.structure {
            Structure::General => is_above_end() & is_below_start() & is_there(),
            _ if form.is_lower => is_above_end(),
            _ => is_below_start() & is_there(),
        }
    }
}
