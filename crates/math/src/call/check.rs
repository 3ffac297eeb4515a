//! The checks that a call passes before anything is written.

use super::{Argument, Call, Flaw, Side, Transpose};
use crate::operand::Storage;
use crate::routine::{Family, Parameter};
use crate::{Element, Number, Operand, Result, Routine, Structure, View};

impl Call {
    /// The type and the shape of a routine's next operand, and the length of its batch, given those before it.
    ///
    /// # Panics
    /// If none is given, or all are.
    pub fn next_operand(
        routine: Routine,
        given: &[Argument],
    ) -> (Element, [usize; 2], Option<usize>) {
        let (mut sizes, mut parameters) = (Sizes::default(), routine.parameters().iter());
        for (argument, parameter) in given.iter().zip(&mut parameters) {
            (0..2).for_each(|axis| {
                _ = sizes.of(parameter.shape[axis], argument.operand.shape()[axis])
            });
        }
        let (next, own) =
            (parameters.next().expect("one is missing"), given[0].operand.view.element);
        let element = match next.element {
            b'R' => own.real(),
            b'P' => Element::I32,
            b'?' if matches!(own, Element::I8 | Element::U8) => Element::I32,
            _ => own,
        };
        let shape = [sizes.of(next.shape[0], 0), sizes.of(next.shape[1], 0)];
        (element, shape, given.iter().find_map(|argument| argument.count))
    }

    /// Checks everything but the operands' contents, and settles the routine and the size of the batch.
    pub(crate) fn check(&mut self, card: Option<usize>) -> Result<()> {
        self.routine = self.specialised();
        let parameters = self.routine.parameters().iter();
        self.count = self.arguments.iter().find_map(|argument| argument.count).unwrap_or(1);
        let mut sizes = Sizes::default();
        for (parameter, argument) in parameters.zip(&self.arguments) {
            self.check_place(parameter.name, argument, card, parameter.is_written)?;
            self.check_form(parameter, argument)?;
            let (mut letters, shape) = (parameter.shape, argument.operand.shape());
            if parameter.is_sided && self.side == Side::Right {
                letters.reverse();
            }
            let wanted = [sizes.of(letters[0], shape[0]), sizes.of(letters[1], shape[1])];
            if wanted != shape {
                let ([rows, columns], [own_rows, own_columns]) = (wanted, shape);
                return self.refuse(
                    parameter.name,
                    format!("is {own_rows} by {own_columns}, but must be {rows} by {columns}"),
                );
            }
        }
        if let Some(infos) = &self.infos {
            self.check_place("infos", infos, card, true)?;
            let view = infos.operand.view;
            if view.element != Element::I32
                || view.shape() != [self.count, 1]
                || !view.has_dense_columns()
            {
                return self
                    .refuse("infos", format!("must be a contiguous vector of {} i32", self.count));
            }
        }
        self.check_particulars()
    }

    #[inline(always)]
    fn check_place(
        &self,
        name: &'static str,
        argument: &Argument,
        card: Option<usize>,
        is_written: bool,
    ) -> Result<()> {
        let place =
            |card: Option<usize>| card.map_or("the host".into(), |number| format!("cuda:{number}"));
        let overlaps = (is_written && argument.flaw.is_none() && argument.overlaps())
            .then_some(Flaw::Overlaps);
        match argument.flaw.or(overlaps) {
            Some(Flaw::Short { needed, length }) => {
                self.refuse(name, format!("needs {needed} elements, but its memory has {length}"))
            }
            Some(Flaw::Overlaps) => self.refuse(
                name,
                "has elements that overlap: a stride or leading dimension is too small",
            ),
            Some(Flaw::Described(problem)) => self.refuse(name, problem),
            None if argument.card != card && !argument.operand.view.is_empty() => self.refuse(
                name,
                format!("is on {}, but the queue is on {}", place(argument.card), place(card)),
            ),
            None => Ok(()),
        }
    }

    #[inline(always)]
    fn check_form(&self, parameter: &Parameter, argument: &Argument) -> Result<()> {
        let (Operand { view, structure, storage, .. }, name, own) =
            (argument.operand, parameter.name, self.element());
        let wanted = match parameter.element {
            b'?' => view.element,
            b'R' => own.real(),
            b'P' => Element::I32,
            _ if !own.is_field() => {
                return self.refuse(
                    name,
                    format!("holds {own}, but must hold real or complex f32 or f64"),
                );
            }
            _ => own,
        };
        let is_hermitian = structure == Structure::Hermitian
            || structure == Structure::Symmetric && !own.is_complex();
        let (fits, kind) = match parameter.structure {
            b'A' => (true, ""),
            b'T' => (structure.is_triangular(), "triangular"),
            b'S' => (structure.is_mirrored(), "symmetric or Hermitian"),
            b'H' => (is_hermitian, "Hermitian, or real and symmetric"),
            _ => (structure == Structure::General, "a general matrix"),
        };
        let is_storable = storage == Storage::Full
            || parameter.may_be_compact && !(parameter.is_written && storage == Storage::Banded);
        let is_shared = argument.count.is_none()
            && (!parameter.is_written || self.count == 1 || view.is_empty());
        match () {
            () if view.element != wanted => {
                self.refuse(name, format!("holds {}, but must hold {wanted}", view.element))
            }
            () if !fits => self.refuse(name, format!("must be {kind}")),
            () if !is_storable => self.refuse(name, "cannot be stored that way for this routine"),
            () if !is_shared && argument.count != Some(self.count) => {
                self.refuse(name, format!("must be a batch of {}", self.count))
            }
            () => Ok(()),
        }
    }

    /// The rules that the table of routines cannot state.
    fn check_particulars(&self) -> Result<()> {
        use Element::*;
        use Routine::*;
        let ([a, b, c, d, _], [alpha, beta, ..]) =
            (self.operands().map(|own| &own.view), &self.factors);
        let require = |holds: bool, name, problem: &str| {
            if holds { Ok(()) } else { self.refuse(name, problem) }
        };
        let is_byte = |view: &View| matches!(view.element, I8 | U8);
        let is_plain = self.transpose != Transpose::Yes || !a.element.is_complex();
        require(
            a.element.is_complex() || self.factors.iter().all(|factor| factor.im == 0.0),
            "alpha",
            "and the other factors must be real",
        )?;
        match self.routine {
            _ if matches!(self.routine.family(), Family::Dot | Family::Measure) => {
                if self.count != 1 {
                    let name = if self.arguments[0].count.is_some() { "x" } else { "y" };
                    return self.refuse(name, "must be a vector, with one axis, and not a batch");
                }
                require(self.routine != Sdsdot || a.element == F32, "x", "must hold f32")
            }
            Rot | Rotm => {
                require(!a.is_conjugated && !b.is_conjugated, "x", "and `y` cannot be conjugated")
            }
            Her | Hpr => require(alpha.im == 0.0, "alpha", "must be real"),
            Herk | Her2k => {
                require(alpha.im == 0.0 || self.routine == Her2k, "alpha", "must be real")?;
                require(beta.im == 0.0, "beta", "must be real")
            }
            Gemm | Symm | Hemm if is_byte(a) => {
                require(
                    is_byte(b) && self.operands()[..2].iter().all(|factor| factor.is_general()),
                    "b",
                    "must hold bytes like `a`, and both be general",
                )?;
                require(matches!(c.element, I32 | F32), "c", "must hold i32 or f32")
            }
            Gemm | Symm | Hemm => {
                let is_half = matches!(a.element, F16 | BF16);
                require(
                    a.element.is_field() || is_half,
                    "a",
                    "must hold floats, complex numbers or bytes",
                )?;
                if b.element != a.element {
                    return self
                        .refuse("b", format!("holds {}, but must hold {}", b.element, a.element));
                }
                require(
                    c.element == a.element || is_half && c.element == F32,
                    "c",
                    "must have the type of `a`, or f32 for 16-bit floats",
                )
            }
            GemmBias => {
                require(is_byte(a), "a", "must hold i8 or u8").and(require(
                    is_byte(b),
                    "b",
                    "must hold i8 or u8",
                ))?;
                require(c.element == I32, "c", "must hold i32").and(require(
                    d.element == I32,
                    "bias",
                    "must hold i32",
                ))?;
                let holds = |view: &View, offset: Number| {
                    offset.re.fract() == 0.0
                        && if view.element == I8 { -128.0..=127.0 } else { 0.0..=255.0 }
                            .contains(&offset.re)
                };
                require(
                    holds(a, self.factors[2]) && holds(b, self.factors[3]),
                    "offsets",
                    "must be values of their operands' types",
                )?;
                require(
                    [1, c.rows].contains(&d.rows) && [1, c.columns].contains(&d.columns),
                    "bias",
                    "must be one element, a column or a row of `c`",
                )
            }
            Orgqr => {
                require(a.columns <= a.rows, "a", "cannot have more columns than rows")?;
                require(b.rows <= a.columns, "taus", "cannot be more than the columns of `a`")
            }
            Orgbr => {
                let [long, short] = a.t_if(self.side == Side::Right).shape();
                let count = long.min(self.reduced_length);
                require(
                    (count..=long).contains(&short),
                    "a",
                    "must be tall for q or wide for pᴴ, and hold all the reflectors",
                )?;
                require(b.rows == count, "taus", "must be those that `gebrd` gave")
            }
            Ormqr | Ormrq | Ormtr | Gels => {
                require(is_plain, "transpose", "must be none or the adjoint, for complex numbers")?;
                let order = c.shape()[usize::from(self.side == Side::Right)];
                require(
                    self.routine == Gels || b.rows <= order,
                    "taus",
                    "cannot be more than the order of q",
                )
            }
            Gesvd => {
                require(
                    [0, b.rows, a.rows].contains(&c.columns),
                    "u",
                    "must have no columns, one for each value, or be square",
                )?;
                require(
                    [0, b.rows, a.columns].contains(&d.rows),
                    "vt",
                    "must have no rows, one for each value, or be square",
                )
            }
            _ => Ok(()),
        }
    }
}

/// The sizes that the letters of a routine's parameters stand for.
#[derive(Default)]
struct Sizes([Option<usize>; 5]);

impl Sizes {
    /// What an axis must be. If its letter is new, it becomes what the axis is.
    #[inline(always)]
    fn of(&mut self, letter: u8, actual: usize) -> usize {
        let slot = match letter {
            b'1' => return 1,
            b'm' => 0,
            b'n' => 1,
            b'k' => 2,
            b'u' => 3,
            b'v' => 4,
            _ => return self.derived(letter).unwrap_or(actual),
        };
        *self.0[slot].get_or_insert(actual)
    }

    fn derived(&self, letter: u8) -> Option<usize> {
        let n = self.0[1].unwrap_or(0);
        let m = self.0[0].unwrap_or(n);
        match letter {
            b'r' => Some(m.min(n)),
            b'e' => Some(m.min(n).saturating_sub(1)),
            b'l' => Some(m.max(n)),
            _ => None,
        }
    }
}
