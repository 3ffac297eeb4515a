//! Matrices of which only a part is stored: triangles, bands and packed triangles.

use crate::View;

/// The elements `(i, j)` with `-above <= i - j <= below`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Band {
    pub(crate) below: isize,
    pub(crate) above: isize,
}

/// More diagonals than any matrix has, with room for sums of them.
const UNBOUNDED: isize = 1 << 56;

impl Band {
    /// Every element.
    pub const ALL: Self = Self { below: UNBOUNDED, above: UNBOUNDED };
    pub(crate) const LOWER: Self = Self { above: 0, ..Self::ALL };
    pub(crate) const UPPER: Self = Self::LOWER.t();

    #[inline]
    pub(crate) const fn t(self) -> Self {
        Self { below: self.above, above: self.below }
    }

    /// A triangle without its diagonal.
    pub(crate) const fn strict(self) -> Self {
        if self.above == 0 { Self { above: -1, ..self } } else { Self { below: -1, ..self } }
    }

    /// The same elements, seen from a block that starts at a row and a column.
    #[inline]
    pub(crate) const fn from(self, row: usize, column: usize) -> Self {
        let shift = row as isize - column as isize;
        Self { below: self.below - shift, above: self.above + shift }
    }

    /// The same elements, once the rows and the columns of a matrix of this shape are reversed.
    #[inline]
    pub(crate) const fn flip(self, [rows, columns]: [usize; 2]) -> Self {
        self.from(rows, columns).t()
    }

    /// Whether it holds all of a matrix of this shape.
    #[inline]
    pub(crate) const fn covers(self, [rows, columns]: [usize; 2]) -> bool {
        self.below >= rows as isize - 1 && self.above >= columns as isize - 1
    }

    /// Whether it holds nothing of a matrix of this shape.
    #[inline]
    pub(crate) const fn misses(self, [rows, columns]: [usize; 2]) -> bool {
        self.below <= -(columns as isize) || self.above <= -(rows as isize)
    }
}

/// Which triangle of a matrix is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Triangle {
    Lower,
    Upper,
}

impl Triangle {
    /// The other triangle if `condition` holds.
    #[inline]
    pub const fn flip_if(self, condition: bool) -> Self {
        if matches!(self, Self::Lower) == condition { Self::Upper } else { Self::Lower }
    }

    /// Its elements, with the diagonal.
    #[inline]
    pub const fn band(self) -> Band {
        if matches!(self, Self::Lower) { Band::LOWER } else { Band::UPPER }
    }
}

/// What the elements that are not stored are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Structure {
    /// Zeros, outside a band.
    General,
    /// The mirror image of the triangle.
    Symmetric,
    /// Its conjugate; and the diagonal is real.
    Hermitian,
    /// Zeros.
    Triangular,
    /// Zeros, and ones on the diagonal.
    UnitTriangular,
}

impl Structure {
    #[inline]
    pub(crate) const fn is_mirrored(self) -> bool {
        matches!(self, Self::Symmetric | Self::Hermitian)
    }

    #[inline]
    pub(crate) const fn is_triangular(self) -> bool {
        matches!(self, Self::Triangular | Self::UnitTriangular)
    }
}

/// A view, the part of it that is stored, and what the rest stands for.
#[derive(Clone, Copy, Debug)]
pub struct Operand {
    pub(crate) view: View,
    pub(crate) band: Band,
    pub(crate) structure: Structure,
    pub(crate) storage: Storage,
}

/// How the stored elements lie in memory. Only a full view may be read outside its band.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub(crate) enum Storage {
    Full,
    /// The view's step between lines is one less than the leading dimension.
    Banded,
    /// Line `j` starts `j (j + 1) / 2` elements after (upper) or before (lower) where the view says.
    Packed,
}

impl From<View> for Operand {
    #[inline]
    fn from(view: View) -> Self {
        Self::general(view)
    }
}

impl Operand {
    #[inline]
    pub(crate) const fn general(view: View) -> Self {
        Self { view, band: Band::ALL, structure: Structure::General, storage: Storage::Full }
    }

    /// A square matrix, of which one triangle is stored.
    #[inline]
    pub fn triangle(view: View, triangle: Triangle, structure: Structure) -> Self {
        Self { band: triangle.band(), structure, ..view.into() }
    }

    /// A matrix of `rows` rows in the column-major band storage of the BLAS: each column of `bands` holds `above`
    /// elements, the diagonal, and the rest. Unless it is general, one side has no diagonals.
    #[inline]
    pub fn banded(bands: View, rows: usize, above: usize, structure: Structure) -> Self {
        assert!(bands.row_step == 1 && above < bands.rows, "the bands hold the diagonal");
        assert!(structure == Structure::General || rows == bands.columns, "it must be square");
        let view = View { rows, column_step: bands.column_step - 1, ..bands.from(above, 0) };
        let band = Band { below: (bands.rows - 1 - above) as isize, above: above as isize };
        Self { view, band, structure, storage: Storage::Banded }
    }

    /// A triangle of a matrix of `order` rows, whose columns follow each other in the vector `packed`.
    #[inline]
    pub fn packed(packed: View, order: usize, triangle: Triangle, structure: Structure) -> Self {
        assert!(packed.row_step == 1 && packed.rows >= order * (order + 1) / 2, "it is too short");
        let column_step = if triangle == Triangle::Lower { order as isize } else { 0 };
        let view = View { rows: order, columns: order, column_step, ..packed };
        Self { storage: Storage::Packed, ..Self::triangle(view, triangle, structure) }
    }

    /// A full, banded or packed matrix, or what is wrong with that description of `view`. A band is given by its rows
    /// and its diagonals above, as for [`Self::banded`].
    pub fn described(
        view: View,
        (triangle, structure): (Triangle, Structure),
        band: Option<(usize, usize)>,
        is_packed: bool,
    ) -> Result<Self, &'static str> {
        let require = |holds: bool, problem| if holds { Ok(()) } else { Err(problem) };
        let (is_general, dense) = (structure == Structure::General, View { row_step: 1, ..view });
        require(
            view.has_dense_columns() || band.is_none() && !is_packed,
            "is banded or packed, so its columns must be contiguous",
        )?;
        if is_packed {
            let order = (2 * view.rows).isqrt();
            require(
                order * (order + 1) / 2 == view.rows,
                "has a length that no packed triangle has",
            )?;
            return require(!is_general, "is packed, and so cannot be general")
                .map(|()| Self::packed(dense, order, triangle, structure));
        }
        require(
            is_general || band.map_or(view.rows, |band| band.0) == view.columns,
            "has a structure, but is not square",
        )?;
        let Some((rows, above)) = band else {
            return Ok(if is_general {
                view.into()
            } else {
                Self::triangle(view, triangle, structure)
            });
        };
        require(above < view.rows && rows < 1 << 48, "has more diagonals above than it stores")?;
        require(
            view.columns <= 1 || view.column_step >= view.rows as isize,
            "has bands whose columns overlap or run backwards",
        )?;
        let other_side = if triangle == Triangle::Lower { above } else { view.rows - 1 - above };
        require(is_general || other_side == 0, "stores elements outside its triangle")?;
        Ok(Self::banded(
            View { column_step: view.column_step.max(1), ..dense },
            rows,
            above,
            structure,
        ))
    }

    /// The numbers of rows and of columns.
    #[inline]
    pub const fn shape(&self) -> [usize; 2] {
        self.view.shape()
    }

    /// The transpose.
    #[inline]
    pub const fn t(self) -> Self {
        Self { view: self.view.t(), band: self.band.t(), ..self }
    }

    /// The transpose if `condition` holds.
    #[inline]
    pub const fn t_if(self, condition: bool) -> Self {
        if condition { self.t() } else { self }
    }

    /// The complex conjugate if `condition` holds.
    #[inline]
    pub const fn conj_if(self, condition: bool) -> Self {
        Self { view: self.view.conj_if(condition), ..self }
    }

    /// The conjugate transpose.
    #[inline]
    pub const fn adjoint(self) -> Self {
        self.t().conj_if(true)
    }

    /// The triangle that is stored, unless the matrix is general.
    #[inline]
    pub(crate) const fn stored(&self) -> Triangle {
        if self.band.above == 0 { Triangle::Lower } else { Triangle::Upper }
    }

    #[inline]
    pub(crate) fn is_general(&self) -> bool {
        self.structure == Structure::General
    }

    /// A full view of the memory that it is stored in.
    #[inline]
    pub(crate) fn memory(&self) -> View {
        let Self { view, band, .. } =
            self.t_if(self.storage != Storage::Full && self.view.row_step != 1);
        match self.storage {
            Storage::Full => view,
            Storage::Packed => View { rows: view.rows * (view.rows + 1) / 2, columns: 1, ..view },
            Storage::Banded => View {
                start: view.start.wrapping_sub(band.above as usize * view.element.bytes()),
                rows: (band.below + band.above + 1) as usize,
                column_step: view.column_step + 1,
                ..view
            },
        }
    }

    pub(crate) fn nth(self, index: usize) -> Self {
        Self { view: self.view.nth(index), ..self }
    }
}
