//! Checks a call's arguments and turns them into views.

use std::ffi::c_int;

use seamweld_math::raw::{Cpu, Operand, View};
use seamweld_math::{Element, Structure, Triangle};

use crate::export::{Array, Choice, Int};
use crate::{errors, threads};

pub const ROW_MAJOR: c_int = 101;
pub const COLUMN_MAJOR: c_int = 102;

/// A value, or the name of the argument that is wrong.
pub type Checked<T = ()> = Result<T, &'static str>;

/// One exported function.
pub struct Symbol {
    /// What comes before the standard name, its prefix, its stem, and what comes after.
    pub name: [&'static str; 4],
    /// Without the layout.
    pub arguments: &'static [&'static str],
    pub element: Element,
    /// Whether its integers have 64 bits.
    pub is_wide: bool,
}

/// A call in progress. Its caller vouches for the arrays, as the standard describes them.
pub struct Call {
    pub symbol: &'static Symbol,
    pub layout: c_int,
}

/// Whether an operand is transposed, and whether it is conjugated.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Turn {
    pub transposes: bool,
    pub conjugates: bool,
}

impl Turn {
    pub const NONE: Self = Self { transposes: false, conjugates: false };

    #[inline(always)]
    pub fn apply(self, a: Operand) -> Operand {
        a.t_if(self.transposes).conj_if(self.conjugates)
    }
}

/// Fails with the name of an argument unless a condition holds.
#[inline]
pub fn require(holds: bool, name: &'static str) -> Checked {
    if holds { Ok(()) } else { Err(name) }
}

#[inline]
pub fn size(value: Int, name: &'static str) -> Checked<usize> {
    usize::try_from(value).map_err(|_| name)
}

impl Choice {
    /// Which of `options` it is. Each is a letter and the code that CBLAS has for it.
    #[inline]
    pub fn among(self, options: &[(u8, c_int)], name: &'static str) -> Checked<usize> {
        options
            .iter()
            .position(|&(letter, code)| self.0 == letter.into() || self.0 == code)
            .ok_or(name)
    }

    #[inline]
    pub fn turn(self, name: &'static str) -> Checked<Turn> {
        let option = self.among(&[(b'N', 111), (b'T', 112), (b'C', 113)], name)?;
        Ok(Turn { transposes: option > 0, conjugates: option > 1 })
    }

    #[inline]
    pub fn triangle(self) -> Checked<Triangle> {
        Ok([Triangle::Upper, Triangle::Lower][self.among(&[(b'U', 121), (b'L', 122)], "uplo")?])
    }

    #[inline]
    pub fn diagonal(self) -> Checked<Structure> {
        let option = self.among(&[(b'N', 131), (b'U', 132)], "diag")?;
        Ok([Structure::Triangular, Structure::UnitTriangular][option])
    }

    #[inline]
    pub fn is_right(self) -> Checked<bool> {
        Ok(self.among(&[(b'L', 141), (b'R', 142)], "side")? == 1)
    }
}

impl Call {
    #[inline]
    pub fn new(symbol: &'static Symbol, layout: c_int) -> Self {
        Self { symbol, layout }
    }

    /// Runs a routine's body. A wrong argument goes to `xerbla`.
    #[inline(always)]
    pub fn guard<T: Default>(&self, body: impl FnOnce() -> Checked<T>) -> T {
        match if matches!(self.layout, ROW_MAJOR | COLUMN_MAJOR) { body() } else { Err("layout") } {
            Ok(value) => value,
            Err(argument) => {
                errors::report(Self { ..*self }, argument);
                T::default()
            }
        }
    }

    #[inline]
    pub fn cpu(&self) -> Cpu {
        Cpu::new(threads::count())
    }

    #[inline]
    pub fn stem(&self) -> &'static str {
        self.symbol.name[2]
    }

    #[inline]
    pub fn is_row_major(&self) -> bool {
        self.layout == ROW_MAJOR
    }

    /// What a routine such as `symv` or `hemv` takes its matrix for.
    #[inline]
    pub fn mirror(&self) -> Structure {
        if self.stem().starts_with('h') { Structure::Hermitian } else { Structure::Symmetric }
    }

    /// A vector of `element`s. With a negative step, its first element lies last.
    #[inline]
    pub fn vector_of(&self, element: Element, array: Array, length: usize, step: Int) -> View {
        // SAFETY: the caller vouches for the array.
        let forward = unsafe { View::new(array.0, element, [length, 1], [step.abs(), 0]) };
        if step < 0 { forward.flip_rows() } else { forward }
    }

    /// A vector for level 1, where a negative length means none and any step will do.
    #[inline]
    pub fn vector(&self, array: Array, length: Int, step: Int) -> View {
        self.vector_of(self.symbol.element, array, length.max(0) as usize, step)
    }

    /// A vector whose step is the argument `name`, which must not be zero.
    #[inline]
    pub fn stepped(
        &self,
        array: Array,
        length: usize,
        step: Int,
        name: &'static str,
    ) -> Checked<View> {
        require(step != 0, name).map(|()| self.vector_of(self.symbol.element, array, length, step))
    }

    /// Column-major lines of `length` elements, whose leading dimension is the argument `name`.
    #[inline(always)]
    fn lines(
        &self,
        array: Array,
        [length, count]: [usize; 2],
        leading: Int,
        name: &'static str,
    ) -> Checked<View> {
        require(leading >= length.max(1) as Int, name)?;
        // SAFETY: the caller vouches for the array.
        Ok(unsafe { View::new(array.0, self.symbol.element, [length, count], [1, leading]) })
    }

    /// A matrix in the call's layout.
    #[inline(always)]
    pub fn matrix(
        &self,
        array: Array,
        shape: [usize; 2],
        leading: Int,
        name: &'static str,
    ) -> Checked<View> {
        self.turned(array, shape, Turn::NONE, leading, name)
    }

    /// A matrix that has `shape` once it is turned.
    #[inline(always)]
    pub fn turned(
        &self,
        array: Array,
        shape: [usize; 2],
        turn: Turn,
        leading: Int,
        name: &'static str,
    ) -> Checked<View> {
        let transposes = turn.transposes != self.is_row_major();
        let lines = self.lines(
            array,
            if transposes { [shape[1], shape[0]] } else { shape },
            leading,
            name,
        )?;
        Ok(lines.t_if(transposes).conj_if(turn.conjugates))
    }

    /// One triangle of a square matrix, whose leading dimension is `lda`.
    #[inline(always)]
    pub fn triangle(
        &self,
        array: Array,
        order: usize,
        lda: Int,
        kind: (Triangle, Structure),
    ) -> Checked<Operand> {
        Ok(Operand::triangle(self.matrix(array, [order; 2], lda, "lda")?, kind.0, kind.1))
    }

    /// A band with some diagonals below and above, whose leading dimension is `lda`.
    #[inline(always)]
    pub fn band(
        &self,
        array: Array,
        mut shape: [usize; 2],
        mut diagonals: [usize; 2],
        lda: Int,
        structure: Structure,
    ) -> Checked<Operand> {
        if self.is_row_major() {
            shape.reverse();
            diagonals.reverse();
        }
        let bands = self.lines(array, [diagonals[0] + diagonals[1] + 1, shape[1]], lda, "lda")?;
        Ok(Operand::banded(bands, shape[0], diagonals[1], structure).t_if(self.is_row_major()))
    }

    /// One triangle of a square band with `k` diagonals on that side.
    #[inline(always)]
    pub fn half_band(
        &self,
        array: Array,
        order: usize,
        k: Int,
        lda: Int,
        kind: (Triangle, Structure),
    ) -> Checked<Operand> {
        let k = size(k, "k")?;
        self.band(
            array,
            [order; 2],
            if kind.0 == Triangle::Lower { [k, 0] } else { [0, k] },
            lda,
            kind.1,
        )
    }

    #[inline(always)]
    pub fn packed(
        &self,
        array: Array,
        order: usize,
        (triangle, structure): (Triangle, Structure),
    ) -> Operand {
        let elements = self.vector_of(self.symbol.element, array, order * (order + 1) / 2, 1);
        Operand::packed(elements, order, triangle.flip_if(self.is_row_major()), structure)
            .t_if(self.is_row_major())
    }
}
