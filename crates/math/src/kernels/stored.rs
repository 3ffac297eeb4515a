//! A full, banded or packed matrix in a kernel.

use super::{Beside, Int, Lanes, Place, arguments, buffer};
use crate::operand::Storage;
use crate::{Element, Structure};

/// How a matrix with contiguous columns is stored, and what is meant of it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Form {
    pub element: Element,
    pub structure: Structure,
    pub storage: Storage,
    pub is_lower: bool,
    /// Whether the transpose of what is stored is meant.
    pub is_transposed: bool,
    pub is_conjugated: bool,
    /// The order of a tiny packed matrix, whose addresses would take longer than its arithmetic; and else zero.
    pub order: u8,
}

impl Form {
    /// The greatest order that a kernel knows.
    pub const MOST_KNOWN: usize = 8;

    /// Whether every element is stored.
    #[inline]
    pub fn is_whole(self) -> bool {
        (self.structure, self.storage) == (Structure::General, Storage::Full)
    }

    /// Whether a product with a vector takes the stored rows, and whether it takes the stored columns.
    #[inline]
    pub fn directions(self) -> [bool; 2] {
        [!self.is_transposed, self.is_transposed].map(|takes| takes || self.structure.is_mirrored())
    }
}

/// Such a matrix in a kernel.
#[derive(Clone, Copy)]
pub struct Stored {
    pub form: Form,
    start: Place,
    pub rows: Int,
    column_step: Int,
    pub below: Int,
    pub above: Int,
}

impl Stored {
    /// Takes a buffer, and as arguments the rows, the step between columns, and the diagonals below and above.
    pub fn new(form: Form) -> Self {
        let (start, [rows, column_step, below, above]) = (buffer(form.element), arguments());
        let (rows, column_step) = match usize::from(form.order) {
            0 => (rows, column_step),
            order => {
                (order.into(), (order * form.element.parts() * usize::from(form.is_lower)).into())
            }
        };
        Self { form, start, rows, column_step, below, above }
    }

    /// Where row 0 of a column is, or would be.
    pub fn column(&self, column: Int) -> Place {
        self.start + self.offset(column)
    }

    /// How many parts that is from the start.
    pub fn offset(&self, column: Int) -> Int {
        let start = column * self.column_step;
        let packed = column * (column + 1) / 2 * self.form.element.parts();
        match self.form.storage {
            Storage::Packed if self.form.is_lower => start - packed,
            Storage::Packed => start + packed,
            _ => start,
        }
    }

    /// The same for `width` columns from `first` on.
    pub fn columns(&self, first: Int, width: usize) -> Vec<Place> {
        let parts = self.form.element.parts() as i32;
        let growth = match self.form.storage {
            Storage::Packed if self.form.is_lower => -parts,
            Storage::Packed => parts,
            _ => 0,
        };
        let (mut place, step) = (self.column(first), self.column_step + first * growth);
        let next = |column: usize| {
            place = if column == 0 { place } else { place + (step + growth * column as i32) };
            place
        };
        (0..width).map(next).collect()
    }

    /// The places of a row in `width` columns from `first` on.
    pub fn across(&self, row: Int, first: Int, width: usize) -> Vec<Place> {
        let row = row * self.form.element.parts();
        if self.form.storage == Storage::Packed {
            return self.columns(first, width).into_iter().map(|column| column.at(row)).collect();
        }
        // Groups of four share three index registers.
        let start = self.start + row + first * self.column_step;
        let place = |column: usize| {
            (start + self.column_step * (column / 4 * 4)).at(self.column_step * (column % 4))
        };
        (0..width).map(place).collect()
    }

    /// The row of each lane in a vector, moved across the diagonal by one if the lane is not to be read where it is
    /// on the diagonal: any lane if `skips_diagonal`, and else the imaginary ones of a Hermitian matrix.
    pub fn lane_rows(&self, skips_diagonal: bool) -> Lanes {
        let parts = self.form.element.parts() as i64;
        let indices = Lanes::indices(Lanes::zero(self.form.element).signed().dtype);
        let skipped = match self.form.structure {
            _ if skips_diagonal => 1_i64.beside(indices),
            Structure::Hermitian => indices & (parts - 1),
            _ => 0_i64.beside(indices),
        };
        let rows = indices >> i64::from(parts.ilog2());
        if self.form.is_lower { rows - skipped } else { rows + skipped }
    }
}
