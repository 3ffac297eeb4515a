//! Operands. Describing one never fails: the call that uses it reports what is wrong, under the operand's name.

use std::marker::PhantomData;

use super::buffer::{Extent, Source};
use crate::call::{Argument, Flaw};
use crate::operand::Storage;
use crate::{Operand, Stored, Structure, Triangle, View};

/// The access of a [`Matrix`].
#[derive(Clone, Copy, Debug)]
pub struct Reading;

/// The access of a [`MatrixMut`].
#[derive(Debug)]
pub struct Writing;

/// A matrix or a vector in borrowed memory, or a batch of them. A slice converts to a vector.
#[derive(Clone, Copy, Debug)]
pub struct Region<'a, T, Access> {
    pub(crate) argument: Argument,
    /// The elements from its lowest address to its highest, and to the end of its memory.
    span: usize,
    length: usize,
    /// The address of its memory.
    lowest: usize,
    _borrow: PhantomData<(&'a T, Access)>,
}

/// An operand that is read.
pub type Matrix<'a, T> = Region<'a, T, Reading>;

/// An operand that is written. Pass `&mut matrix` to use it again afterwards.
pub type MatrixMut<'a, T> = Region<'a, T, Writing>;

/// What converts to a [`Matrix`].
pub trait Input<'a, T: 'a>: Into<Matrix<'a, T>> {}

impl<'a, T: 'a, Type: Into<Matrix<'a, T>>> Input<'a, T> for Type {}

/// What converts to a [`MatrixMut`].
pub trait Output<'a, T: 'a>: Into<MatrixMut<'a, T>> {}

impl<'a, T: 'a, Type: Into<MatrixMut<'a, T>>> Output<'a, T> for Type {}

/// Which elements of a matrix are next to each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Order {
    RowMajor,
    ColumnMajor,
}

impl<'a, T: Stored, Access> Region<'a, T, Access> {
    /// The matrix whose rows and columns are `steps` elements apart. An axis with a negative step runs backwards
    /// from its far end, as a vector of the BLAS does.
    pub fn strided(
        memory: impl Source<'a, T, Access>,
        shape: [usize; 2],
        steps: [isize; 2],
    ) -> Self {
        Self::within(memory.extent(), shape, steps)
    }

    fn within(
        Extent { start, length, card }: Extent,
        mut shape: [usize; 2],
        mut steps: [isize; 2],
    ) -> Self {
        let reach = |axis: usize| (shape[axis] - 1).saturating_mul(steps[axis].unsigned_abs());
        let span = if shape.contains(&0) {
            0
        } else {
            reach(0).saturating_add(reach(1)).saturating_add(1)
        };
        let is_vast =
            shape.iter().any(|&size| size > 1 << 48) || shape[0].saturating_mul(shape[1]) > 1 << 48;
        let flaw = match () {
            () if span > length => Some(Flaw::Short { needed: span, length }),
            () => is_vast.then_some(Flaw::Described("is larger than any memory")),
        };
        if flaw.is_some() {
            shape = [0; 2];
        }
        // The step of an axis that goes nowhere may be anything, and must not overflow an address.
        (0..2)
            .filter(|&axis| shape[axis] <= 1 || shape.contains(&0))
            .for_each(|axis| steps[axis] = steps[axis].clamp(0, 1));
        // SAFETY: every element is within the memory, which is borrowed for as long as this value lives. A call
        // refuses to write elements that overlap, and the borrows keep operands apart.
        let view = unsafe { View::new(start, T::ELEMENT, shape, steps.map(isize::abs)) };
        let view = if steps[0] < 0 { view.flip_rows() } else { view };
        let view = if steps[1] < 0 { view.flip_columns() } else { view };
        let argument = Argument { flaw, ..Argument::new(view.into(), None, card) };
        Self { argument, span, length, lowest: start.expose_provenance(), _borrow: PhantomData }
    }

    /// A matrix whose rows or columns start `leading` elements apart.
    pub fn new(
        memory: impl Source<'a, T, Access>,
        order: Order,
        shape: [usize; 2],
        leading: usize,
    ) -> Self {
        Self::ordered(memory.extent(), order, shape, leading)
    }

    fn ordered(extent: Extent, order: Order, shape: [usize; 2], leading: usize) -> Self {
        let (step, is_row_major) =
            (leading.min(isize::MAX as usize) as isize, order == Order::RowMajor);
        let matrix = Self::within(extent, shape, if is_row_major { [step, 1] } else { [1, step] });
        matrix.requiring(
            leading >= shape[usize::from(is_row_major)],
            "has a leading dimension that is shorter than its lines",
        )
    }

    /// A matrix whose rows follow each other.
    pub fn row_major(memory: impl Source<'a, T, Access>, rows: usize, columns: usize) -> Self {
        Self::new(memory, Order::RowMajor, [rows, columns], columns)
    }

    /// A matrix whose columns follow each other.
    pub fn column_major(memory: impl Source<'a, T, Access>, rows: usize, columns: usize) -> Self {
        Self::new(memory, Order::ColumnMajor, [rows, columns], rows)
    }

    /// A vector whose elements are `step` apart.
    pub fn vector(memory: impl Source<'a, T, Access>, length: usize, step: isize) -> Self {
        Self::strided(memory, [length, 1], [step, 0])
    }

    /// A band with `[below, above]` diagonals in the storage of the BLAS: each of its rows or columns takes
    /// `leading` elements. If one side has no diagonals, it can be given a structure.
    pub fn banded(
        memory: impl Source<'a, T, Access>,
        order: Order,
        mut shape: [usize; 2],
        mut diagonals: [usize; 2],
        leading: usize,
    ) -> Self {
        if order == Order::RowMajor {
            shape.reverse();
            diagonals.reverse();
        }
        let height = diagonals[0].saturating_add(diagonals[1]).saturating_add(1);
        let bands = Self::new(memory, Order::ColumnMajor, [height, shape[1]], leading);
        bands.requiring(shape[0] <= 1 << 48, "is larger than any memory").map(|bands| {
            let bands =
                View { row_step: 1, column_step: bands.view.column_step.max(1), ..bands.view };
            Operand::banded(bands, shape[0], diagonals[1], Structure::General)
                .t_if(order == Order::RowMajor)
        })
    }

    /// A triangle of a matrix with `rows` rows, whose rows or columns follow each other with no gaps.
    pub fn packed(
        memory: impl Source<'a, T, Access>,
        order: Order,
        rows: usize,
        triangle: Triangle,
        structure: Structure,
    ) -> Self {
        let (elements, is_row_major) = (
            Self::vector(memory, rows.saturating_mul(rows.saturating_add(1)) / 2, 1),
            order == Order::RowMajor,
        );
        elements
            .requiring(structure != Structure::General, "is packed, and so cannot be general")
            .map(|elements| {
                Operand::packed(elements.view, rows, triangle.flip_if(is_row_major), structure)
                    .t_if(is_row_major)
            })
    }

    /// A strided batch: this and the `count - 1` like it that follow, `step` elements apart. Every routine that
    /// returns no number takes batches. An operand that is no batch is shared by all the problems.
    pub fn batch(self, count: usize, step: usize) -> Self {
        let needed = if self.span == 0 || count == 0 {
            0
        } else {
            (count - 1).saturating_mul(step).saturating_add(self.span)
        };
        let is_possible = self.argument.count.is_none() && count <= 1 << 48;
        let mut batch = self.requiring(is_possible, "is a batch of batches, or too large a one");
        let short = (needed > batch.length).then_some(Flaw::Short { needed, length: batch.length });
        (batch.argument.flaw, batch.argument.count) = (batch.argument.flaw.or(short), Some(count));
        let step = if count > 1 && needed > 0 { step as isize } else { 0 };
        // SAFETY: every matrix of the batch is within the memory.
        let view = unsafe { batch.argument.operand.view.batched(step) };
        batch.map(|first| Operand { view, ..first })
    }

    /// The transpose.
    pub fn t(self) -> Self {
        self.map(Operand::t)
    }

    /// The complex conjugate.
    pub fn conj(self) -> Self {
        self.map(|operand| operand.conj_if(true))
    }

    /// The conjugate transpose.
    pub fn adjoint(self) -> Self {
        self.map(Operand::adjoint)
    }

    /// Some rows of some columns of a general, full matrix.
    pub fn block(self, rows: std::ops::Range<usize>, columns: std::ops::Range<usize>) -> Self {
        let Operand { view, structure, storage, .. } = self.argument.operand;
        let is_inside = |range: &std::ops::Range<usize>, length| {
            range.start <= range.end && range.end <= length
        };
        let whole = self.requiring(
            is_inside(&rows, view.rows) && is_inside(&columns, view.columns),
            "is a block that lies outside its matrix",
        );
        let whole = whole.requiring(
            (structure, storage) == (Structure::General, Storage::Full),
            "is a block of a matrix that is not general and full",
        );
        whole.map(|whole| whole.view.block(rows, columns).into())
    }

    /// The symmetric matrix of which this holds one triangle.
    pub fn symmetric(self, triangle: Triangle) -> Self {
        self.structured(triangle, Structure::Symmetric)
    }

    /// The Hermitian matrix of which this holds one triangle.
    pub fn hermitian(self, triangle: Triangle) -> Self {
        self.structured(triangle, Structure::Hermitian)
    }

    /// One triangle of this matrix.
    pub fn triangular(self, triangle: Triangle) -> Self {
        self.structured(triangle, Structure::Triangular)
    }

    /// One triangle of this matrix, with ones for its diagonal.
    pub fn unit_triangular(self, triangle: Triangle) -> Self {
        self.structured(triangle, Structure::UnitTriangular)
    }

    fn structured(self, triangle: Triangle, structure: Structure) -> Self {
        let Operand { view, band, storage, .. } = self.argument.operand;
        let other_side = if triangle == Triangle::Lower { band.above } else { band.below };
        let square =
            self.requiring(view.rows == view.columns, "has a structure, but is not square");
        let square = square.requiring(
            storage == Storage::Full || other_side == 0,
            "stores elements outside its triangle",
        );
        square.map(|square| Operand {
            band: if storage == Storage::Full { triangle.band() } else { band },
            structure,
            ..square
        })
    }

    /// The numbers of rows and of columns.
    pub fn shape(&self) -> [usize; 2] {
        self.argument.operand.shape()
    }

    fn requiring(mut self, holds: bool, problem: &'static str) -> Self {
        self.argument.flaw = self.argument.flaw.or((!holds).then_some(Flaw::Described(problem)));
        self
    }

    /// A flawed operand stays as it is.
    fn map(mut self, change: impl FnOnce(Operand) -> Operand) -> Self {
        if self.argument.flaw.is_none() {
            self.argument.operand = change(self.argument.operand);
        }
        self
    }

    fn borrowed<'b, Other>(&self) -> Region<'b, T, Other> {
        Region {
            argument: self.argument,
            span: self.span,
            length: self.length,
            lowest: self.lowest,
            _borrow: PhantomData,
        }
    }
}

impl<T: Stored> MatrixMut<'_, T> {
    /// The same elements, for reading.
    pub fn as_ref(&self) -> Matrix<'_, T> {
        self.borrowed()
    }

    /// The same elements for a while, so that this can be used again.
    pub fn as_mut(&mut self) -> MatrixMut<'_, T> {
        self.borrowed()
    }

    /// A matrix or a batch of this shape that starts where this one's memory does, with another layout.
    pub(super) fn relaid(&self, order: Order, leading: usize) -> Argument {
        let extent = Extent {
            start: std::ptr::with_exposed_provenance_mut(self.lowest),
            length: self.length,
            card: self.argument.card,
        };
        let matrix = Self::ordered(extent, order, self.shape(), leading);
        let step = self.argument.operand.view.batch_step as usize;
        match self.argument.count {
            Some(count) => matrix.batch(count, step).argument,
            None => matrix.argument,
        }
    }
}

impl<'a, T: Stored> From<&'a MatrixMut<'_, T>> for Matrix<'a, T> {
    fn from(matrix: &'a MatrixMut<'_, T>) -> Self {
        matrix.as_ref()
    }
}

impl<'a, T: Stored> From<&'a mut MatrixMut<'_, T>> for MatrixMut<'a, T> {
    fn from(matrix: &'a mut MatrixMut<'_, T>) -> Self {
        matrix.as_mut()
    }
}

macro_rules! vectors {
    ($([$($generics:tt)*] $type:ty;)*) => {$(
        impl<'a, T: Stored, $($generics)*> From<&'a $type> for Matrix<'a, T> {
            fn from(memory: &'a $type) -> Self {
                Self::vector(memory, memory.len(), 1)
            }
        }

        impl<'a, T: Stored, $($generics)*> From<&'a mut $type> for MatrixMut<'a, T> {
            fn from(memory: &'a mut $type) -> Self {
                let length = memory.len();
                Self::vector(memory, length, 1)
            }
        }
    )*};
}
vectors!([] [T]; [] Vec<T>; [] super::Buffer<T>; [const N: usize] [T; N];);
