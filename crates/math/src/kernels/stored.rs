//! A full, banded or packed matrix in a kernel.

use super::{Int, Place, arguments, buffer};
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
}

impl Form {
    /// Whether every element is stored.
    #[inline]
    pub fn is_whole(self) -> bool {
        (self.structure, self.storage) == (Structure::General, Storage::Full)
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
        Self { form, start, rows, column_step, below, above }
    }

    /// Where row 0 of a column is, or would be.
    pub fn column(&self, column: Int) -> Place {
        let start = column * self.column_step;
        let packed = column * (column + 1) / 2 * self.form.element.parts();
        self.start
            + match self.form.storage {
                Storage::Packed if self.form.is_lower => start - packed,
                Storage::Packed => start + packed,
                _ => start,
            }
    }

    /// The places of a row in `width` columns from `first` on.
    pub fn across(&self, row: Int, first: Int, width: usize) -> Vec<Place> {
        let row = row * self.form.element.parts();
        let place = |column: usize| match self.form.storage {
            Storage::Packed => self.column(first + column).at(row),
            _ => (self.start + row + first * self.column_step).at(self.column_step * column),
        };
        (0..width).map(place).collect()
    }
}
