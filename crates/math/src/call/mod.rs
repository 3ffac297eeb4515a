//! A call of any routine on operands of any type.

mod argument;
mod check;

pub use argument::Argument;
pub(crate) use argument::Flaw;

use crate::element::{ONE, ZERO};
use crate::operand::Band;
use crate::routine::{Family, MOST_OPERANDS};
use crate::{Element, Error, Number, Operand, Result, Routine, Structure, View};

/// On which side of the other operand a matrix stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Side {
    Left,
    Right,
}

/// What is meant of a matrix that is given by its factors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transpose {
    /// The matrix itself.
    No,
    /// Its transpose.
    Yes,
    /// Its conjugate transpose.
    Adjoint,
}

/// Which generalised eigenproblem is meant, where `b` is positive definite.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pencil {
    /// `a x = λ b x`
    AxLambdaBx = 1,
    /// `a b x = λ x`
    AbxLambdaX = 2,
    /// `b a x = λ x`
    BaxLambdaX = 3,
}

/// A routine, its operands in the order of [`Routine::operands`], and its options.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub(crate) routine: Routine,
    /// Those that the routine does not take are blank.
    pub(crate) arguments: [Argument; MOST_OPERANDS],
    /// Alpha and beta; then `gemm_bias`'s offsets. For a rotation, its matrix by rows.
    pub factors: [Number; 4],
    #[allow(missing_docs)]
    pub side: Side,
    #[allow(missing_docs)]
    pub transpose: Transpose,
    /// For `sygvd`.
    pub pencil: Pencil,
    /// Whether `syevd` and `sygvd` give eigenvectors.
    pub wants_vectors: bool,
    /// For `orgbr`: the columns of the matrix that `gebrd` reduced, or on the right side, which gives pᴴ, its rows.
    pub reduced_length: usize,
    /// Where each matrix's `info` goes. Without it, the first that is not zero is an error.
    pub infos: Option<Argument>,
    /// How many problems there are. The check works it out.
    pub(crate) count: usize,
}

/// What a reduction returns.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outcome {
    /// A sum or a norm.
    pub value: Number,
    /// The position that a search found.
    pub position: usize,
}

impl Call {
    const BLANK: Self = Self {
        routine: Routine::Copy,
        arguments: [Argument::BLANK; MOST_OPERANDS],
        factors: [ONE, ZERO, ZERO, ZERO],
        side: Side::Left,
        transpose: Transpose::No,
        pencil: Pencil::AxLambdaBx,
        wants_vectors: false,
        reduced_length: 0,
        infos: None,
        count: 1,
    };

    /// A call with alpha one, beta zero and the plainest options. Any routine of a family will do, such as
    /// [`Routine::Gemv`] for `symv`: the operands decide.
    ///
    /// # Panics
    /// If the number of operands is not the routine's.
    #[inline(always)]
    pub fn new(routine: Routine, operands: &[Argument]) -> Self {
        assert!(operands.len() == routine.operands().len(), "the routine takes other operands");
        let mut call = Self::blank(routine);
        call.arguments_mut().copy_from_slice(operands);
        call
    }

    /// The same, with operands that have no elements until they are replaced.
    #[inline(always)]
    pub const fn blank(routine: Routine) -> Self {
        // Anything but a whole constant is put together apart, and then copied again.
        let mut call = Self::BLANK;
        call.routine = routine;
        call
    }

    /// Its operands.
    #[inline(always)]
    pub fn arguments_mut(&mut self) -> &mut [Argument] {
        &mut self.arguments[..self.routine.operands().len()]
    }

    /// The same with these factors.
    #[inline]
    pub fn scaled(self, alpha: Number, beta: Number) -> Self {
        Self { factors: [alpha, beta, ZERO, ZERO], ..self }
    }

    #[inline]
    pub(crate) fn operands(&self) -> [&Operand; MOST_OPERANDS] {
        self.arguments.each_ref().map(|argument| &argument.operand)
    }

    #[inline]
    pub(crate) fn views(&self) -> [View; MOST_OPERANDS] {
        self.operands().map(|operand| operand.view)
    }

    /// The type of the first operand.
    #[inline]
    pub(crate) fn element(&self) -> Element {
        self.arguments[0].operand.view.element
    }

    pub(crate) fn name(&self) -> &'static str {
        self.routine.name(self.element())
    }

    /// One problem of the batch.
    pub(crate) fn nth(&self, index: usize) -> Self {
        let mut call = Self { count: 1, ..*self };
        call.arguments
            .iter_mut()
            .for_each(|argument| argument.operand = argument.operand.nth(index));
        if let Some(infos) = &mut call.infos {
            infos.operand.view = infos.operand.view.rows(index..index + 1);
        }
        call
    }

    #[cold]
    pub(crate) fn refuse<T>(
        &self,
        argument: &'static str,
        problem: impl Into<String>,
    ) -> Result<T> {
        Err(Error::Argument { routine: self.name(), argument, problem: problem.into() })
    }

    /// The routine of this one's family that takes these operands.
    fn specialised(&self) -> Routine {
        use Routine::*;
        let [first, second, third, ..] = self.operands();
        let by_storage = |a: &Operand, routines: [Routine; 3]| routines[a.storage as usize];
        let is_hermitian =
            |a: &Operand| a.structure == Structure::Hermitian && a.view.element.is_complex();
        let is_mirrored = |a: &Operand| a.structure.is_mirrored();
        let pick =
            |a: &Operand, symmetric, hermitian| if is_hermitian(a) { hermitian } else { symmetric };
        match self.routine {
            Dot | Dotc if first.view.is_conjugated != second.view.is_conjugated => Dotc,
            Dot | Dotc => Dot,
            Ger | Gerc => {
                if second.view.is_conjugated {
                    Gerc
                } else {
                    Ger
                }
            }
            _ if self.routine.family() == Family::MatrixVector => match is_mirrored(first) {
                true => pick(
                    first,
                    by_storage(first, [Symv, Sbmv, Spmv]),
                    by_storage(first, [Hemv, Hbmv, Hpmv]),
                ),
                false => by_storage(first, [Gemv, Gbmv, Gemv]),
            },
            Trmv | Tbmv | Tpmv => by_storage(first, [Trmv, Tbmv, Tpmv]),
            Trsv | Tbsv | Tpsv => by_storage(first, [Trsv, Tbsv, Tpsv]),
            Syr | Spr | Her | Hpr => pick(
                second,
                by_storage(second, [Syr, Syr, Spr]),
                by_storage(second, [Her, Her, Hpr]),
            ),
            Syr2 | Spr2 | Her2 | Hpr2 => pick(
                third,
                by_storage(third, [Syr2, Syr2, Spr2]),
                by_storage(third, [Her2, Her2, Hpr2]),
            ),
            Gemm | Symm | Hemm => [first, second]
                .into_iter()
                .find(|a| is_mirrored(a))
                .map_or(Gemm, |a| pick(a, Symm, Hemm)),
            Syrk | Herk => pick(second, Syrk, Herk),
            Syr2k | Her2k => pick(third, Syr2k, Her2k),
            Sytrf | Hetrf => pick(first, Sytrf, Hetrf),
            other => other,
        }
    }

    /// The band of the product's result.
    pub(crate) fn band_of_result(&self) -> Band {
        self.arguments[2].operand.band
    }

    /// The error that a matrix's `info` stands for.
    pub(crate) fn failure(&self, matrix: usize, info: usize) -> Error {
        let (routine, order) = (self.name(), self.views()[0].rows);
        let matrix =
            self.arguments.iter().any(|argument| argument.count.is_some()).then_some(matrix);
        match self.routine {
            Routine::Potrf => Error::Indefinite { routine, matrix, index: info - 1 },
            Routine::Sygvd if info > order => {
                Error::Indefinite { routine, matrix, index: info - order - 1 }
            }
            Routine::Syevd | Routine::Sygvd | Routine::Gesvd => Error::Diverged { routine, matrix },
            _ => Error::Singular { routine, matrix, index: info - 1 },
        }
    }
}
