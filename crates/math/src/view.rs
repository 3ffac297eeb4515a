//! Strided views of matrices, whatever their type. A vector is a matrix of one column.
//!
//! A layout, a transposition and a conjugation are all properties of a view, so no routine has cases for them.

use std::ops::Range;

use num_complex::{Complex32, Complex64};

use crate::{Element, Field, Number};

/// A matrix in someone's memory, or the first of a batch. Like a slice of cells, it is shared and mutable.
#[derive(Clone, Copy, Debug)]
pub struct View {
    pub(crate) start: *mut u8,
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    /// Elements from one row to the next.
    pub(crate) row_step: isize,
    /// Elements from one column to the next.
    pub(crate) column_step: isize,
    /// Elements from one matrix of a batch to the next.
    pub(crate) batch_step: isize,
    pub(crate) element: Element,
    pub(crate) is_conjugated: bool,
}

// SAFETY: whoever made the view lent its memory to a routine, whose threads write disjoint parts.
unsafe impl Send for View {}
// SAFETY: as for `Send`.
unsafe impl Sync for View {}

impl View {
    /// The matrix whose element `(i, j)` is `i * steps[0] + j * steps[1]` elements from `start`.
    ///
    /// # Safety
    /// Whenever the view or a part of it is used, its elements must be valid for that use, and in the memory
    /// of the device that uses them. What a routine writes must not overlap itself or its other operands.
    #[inline]
    pub const unsafe fn new(
        start: *mut u8,
        element: Element,
        [rows, columns]: [usize; 2],
        [row_step, column_step]: [isize; 2],
    ) -> Self {
        let (batch_step, is_conjugated) = (0, false);
        Self { start, rows, columns, row_step, column_step, batch_step, element, is_conjugated }
    }

    /// A vector for use while `elements` is borrowed.
    #[cfg(feature = "lapack")]
    pub(crate) fn of<T: crate::Stored>(elements: &mut [T]) -> Self {
        // SAFETY: the elements are contiguous, and the caller keeps them for as long as it uses the view.
        unsafe { Self::new(elements.as_mut_ptr().cast(), T::ELEMENT, [elements.len(), 1], [1, 0]) }
    }

    /// The first of a batch of such matrices, `step` elements apart.
    ///
    /// # Safety
    /// As for [`Self::new`], for as many matrices as a call names.
    #[inline]
    pub const unsafe fn batched(self, step: isize) -> Self {
        Self { batch_step: step, ..self }
    }

    /// The numbers of rows and of columns.
    #[inline]
    pub const fn shape(&self) -> [usize; 2] {
        [self.rows, self.columns]
    }

    /// The address of its first element.
    #[inline]
    pub fn first_address(&self) -> usize {
        self.start.addr()
    }

    /// The type of its elements.
    #[inline]
    pub const fn element(&self) -> Element {
        self.element
    }

    /// How many elements it has.
    #[inline]
    pub const fn len(&self) -> usize {
        self.rows * self.columns
    }

    /// Whether it has no elements.
    #[inline]
    pub const fn is_empty(&self) -> bool {
        self.rows == 0 || self.columns == 0
    }

    /// The transpose.
    #[inline]
    pub const fn t(self) -> Self {
        let (rows, columns) = (self.columns, self.rows);
        Self { rows, columns, row_step: self.column_step, column_step: self.row_step, ..self }
    }

    /// The complex conjugate.
    #[inline]
    pub const fn conj(self) -> Self {
        self.conj_if(true)
    }

    /// The complex conjugate if `condition` holds.
    #[inline]
    pub const fn conj_if(self, condition: bool) -> Self {
        Self { is_conjugated: self.is_conjugated ^ (condition & self.element.is_complex()), ..self }
    }

    /// The conjugate transpose.
    #[inline]
    pub const fn adjoint(self) -> Self {
        self.t().conj()
    }

    /// The transpose if `condition` holds.
    #[inline]
    pub const fn t_if(self, condition: bool) -> Self {
        if condition { self.t() } else { self }
    }

    /// Some of the rows.
    #[inline]
    pub fn rows(self, rows: Range<usize>) -> Self {
        assert!(rows.start <= rows.end && rows.end <= self.rows, "the rows are out of range");
        Self { rows: rows.end - rows.start, ..self.moved(rows.start as isize * self.row_step) }
    }

    /// Some of the columns.
    #[inline]
    pub fn columns(self, columns: Range<usize>) -> Self {
        self.t().rows(columns).t()
    }

    /// Some rows of some columns.
    #[inline]
    pub fn block(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        self.rows(rows).columns(columns)
    }

    /// Everything from a row and a column on.
    #[inline]
    pub fn from(self, row: usize, column: usize) -> Self {
        self.block(row..self.rows, column..self.columns)
    }

    /// One column.
    #[inline]
    pub fn column(self, column: usize) -> Self {
        self.columns(column..column + 1)
    }

    /// One row, as a vector.
    #[inline]
    pub fn row(self, row: usize) -> Self {
        self.t().column(row)
    }

    /// The main diagonal, as a vector.
    #[inline]
    pub fn diagonal(self) -> Self {
        let (rows, row_step) = (self.rows.min(self.columns), self.row_step + self.column_step);
        Self { rows, columns: 1, row_step, ..self }
    }

    /// The rows in reverse order.
    #[inline]
    pub fn flip_rows(self) -> Self {
        let last = self.moved(self.rows.saturating_sub(1) as isize * self.row_step);
        Self { row_step: -self.row_step, ..last }
    }

    /// The columns in reverse order.
    #[inline]
    pub fn flip_columns(self) -> Self {
        self.t().flip_rows().t()
    }

    /// Rows and columns in reverse order.
    #[inline]
    pub fn flip(self) -> Self {
        self.flip_rows().flip_columns()
    }

    /// The real parts (0) or the imaginary parts (1), as they are stored.
    #[inline]
    pub(crate) fn part(self, part: usize) -> Self {
        let parts = self.element.parts() as isize;
        assert!((part as isize) < parts, "a real number has one part");
        let real = Self {
            row_step: self.row_step * parts,
            column_step: self.column_step * parts,
            batch_step: self.batch_step * parts,
            element: self.element.real(),
            is_conjugated: false,
            ..self
        };
        real.moved(part as isize)
    }

    /// A matrix with contiguous columns as a real one, with a row for each part.
    #[cfg(feature = "cuda")]
    pub(crate) fn parts(self) -> Self {
        assert!(self.has_dense_columns(), "the parts must be evenly spaced");
        Self { rows: self.rows * self.element.parts(), row_step: 1, ..self.part(0) }
    }

    /// A row, a column or an element, repeated to fill `shape`. Only for reading.
    pub(crate) fn spread(self, [rows, columns]: [usize; 2]) -> Self {
        assert!(
            [1, rows].contains(&self.rows) && [1, columns].contains(&self.columns),
            "it does not fit"
        );
        let [row_step, column_step] =
            [(self.rows, self.row_step), (self.columns, self.column_step)]
                .map(|(length, step)| if length == 1 { 0 } else { step });
        Self { rows, columns, row_step, column_step, ..self }
    }

    /// The bytes that `count` matrices span, counted from the start.
    #[inline(always)]
    pub(crate) fn reach(&self, count: usize) -> Range<isize> {
        let end = |length: usize, step: isize| length.saturating_sub(1) as isize * step;
        let (down, across) = (end(self.rows, self.row_step), end(self.columns, self.column_step));
        let (batch, bytes) = (end(count, self.batch_step), self.element.bytes() as isize);
        (down.min(0) + across.min(0) + batch.min(0)) * bytes
            ..(down.max(0) + across.max(0) + batch.max(0) + 1) * bytes
    }

    /// Matrix number `index` of the batch.
    #[inline]
    pub(crate) fn nth(self, index: usize) -> Self {
        self.moved(index as isize * self.batch_step)
    }

    #[inline]
    fn moved(self, elements: isize) -> Self {
        let start = self.start.wrapping_offset(elements * self.element.bytes() as isize);
        Self { start, ..self }
    }

    #[inline]
    pub(crate) fn has_dense_columns(&self) -> bool {
        self.row_step == 1 || self.rows <= 1
    }

    /// Whether a kernel can take it as it lies: its columns are contiguous, and it is not conjugated.
    #[inline]
    pub(crate) fn is_plain(&self) -> bool {
        self.has_dense_columns() && !self.is_conjugated
    }

    /// Whether a loop is better off with the transpose, whose columns are contiguous or closer to that.
    #[inline]
    pub(crate) fn prefers_rows(&self) -> bool {
        self.columns > 1
            && (self.rows == 1 || self.column_step.unsigned_abs() < self.row_step.unsigned_abs())
    }

    /// The steps between rows and between columns, counted in parts as kernels do.
    #[inline]
    pub(crate) fn steps(&self) -> [i64; 2] {
        let parts = self.element.parts() as i64;
        [self.row_step as i64 * parts, self.column_step as i64 * parts]
    }

    #[inline(always)]
    fn address(&self, row: usize, column: usize) -> *mut u8 {
        assert!(row < self.rows && column < self.columns, "the element is out of range");
        self.moved(row as isize * self.row_step + column as isize * self.column_step).start
    }

    /// One element of a field, in the host's memory.
    #[inline(always)]
    pub fn get(&self, row: usize, column: usize) -> Number {
        let address = self.address(row, column);
        // SAFETY: the element belongs to the view, and has this type.
        let number = unsafe {
            match self.element {
                Element::F32 => address.cast::<f32>().read_unaligned().number(),
                Element::F64 => address.cast::<f64>().read_unaligned().number(),
                Element::C32 => address.cast::<Complex32>().read_unaligned().number(),
                Element::C64 => address.cast::<Complex64>().read_unaligned(),
                other => unreachable!("{other} is no field"),
            }
        };
        if self.is_conjugated { number.conj() } else { number }
    }

    /// Changes one element of a field, in the host's memory.
    #[inline(always)]
    pub fn set(&self, row: usize, column: usize, number: impl Into<Number>) {
        let (address, number) = (self.address(row, column), number.into());
        let number = if self.is_conjugated { number.conj() } else { number };
        // SAFETY: as for reading.
        unsafe {
            match self.element {
                Element::F32 => address.cast::<f32>().write_unaligned(number.re as f32),
                Element::F64 => address.cast::<f64>().write_unaligned(number.re),
                Element::C32 => {
                    address.cast::<Complex32>().write_unaligned(Field::from_number(number))
                }
                Element::C64 => address.cast::<Complex64>().write_unaligned(number),
                other => unreachable!("{other} is no field"),
            }
        }
    }
}
