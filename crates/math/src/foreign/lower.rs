//! From a call to the arguments of a column-major routine, which Fortran's libraries and NVIDIA's take in one order.
//!
//! A signature lists arguments. An operand's name stands for its address, and `name.property` for something of it;
//! `alpha` and the like stand for the call's options. An operand that the signature cannot describe as it lies is
//! copied by the native engine.

use crate::call::Call;
use crate::engine::Engine;
use crate::operand::Storage;
use crate::routine::Family;
use crate::{Element, Number, Operand, Routine, Side, Structure, Transpose, Triangle, View};

/// An argument, before it is encoded for a library.
#[derive(Clone, Copy)]
pub enum Word {
    Int(usize),
    /// Fortran's letter, and NVIDIA's number.
    Choice(u8, usize),
    Scalar(Number, Element),
    Address(*mut u8),
    /// A name that only the library knows, such as that of its workspace.
    Own(&'static str),
}

/// The signatures of the BLAS. A prefix of `r` takes a real factor. `gemmt` is left to the native back end, since
/// OpenBLAS 0.3.26 refuses valid calls of it.
pub fn blas_signature(routine: Routine) -> Option<&'static str> {
    use Routine::*;
    Some(match routine {
        Axpy => "x.rows alpha x x.inc y y.inc",
        Copy | Swap | Dot | Dotc => "x.rows x x.inc y y.inc",
        Scal => "x.rows alpha x x.inc",
        Rot => "x.rows x x.inc y y.inc ralpha beta",
        Asum | Nrm2 | Iamax | Iamin => "x.rows x x.inc",
        Gemv => "a.trans a.height a.width alpha a a.ld x x.inc beta y y.inc",
        Gbmv => "a.trans a.height a.width a.below a.above alpha a a.ld x x.inc beta y y.inc",
        Symv | Hemv => "a.uplo a.rows alpha a a.ld x x.inc beta y y.inc",
        Sbmv | Hbmv => "a.uplo a.rows a.band alpha a a.ld x x.inc beta y y.inc",
        Spmv | Hpmv => "a.uplo a.rows alpha a x x.inc beta y y.inc",
        Trmv | Trsv => "a.uplo a.trans a.diag a.rows a a.ld x x.inc",
        Tbmv | Tbsv => "a.uplo a.trans a.diag a.rows a.band a a.ld x x.inc",
        Tpmv | Tpsv => "a.uplo a.trans a.diag a.rows a x x.inc",
        Ger | Gerc => "a.rows a.columns alpha x x.inc y y.inc a a.ld",
        Syr => "a.uplo a.rows alpha x x.inc a a.ld",
        Her => "a.uplo a.rows ralpha x x.inc a a.ld",
        Spr => "a.uplo a.rows alpha x x.inc a",
        Hpr => "a.uplo a.rows ralpha x x.inc a",
        Syr2 | Her2 => "a.uplo a.rows alpha x x.inc y y.inc a a.ld",
        Spr2 | Hpr2 => "a.uplo a.rows alpha x x.inc y y.inc a",
        Gemm => "a.trans b.trans c.rows c.columns a.columns alpha a a.ld b b.ld beta c c.ld",
        Symm | Hemm => "side a.uplo c.rows c.columns alpha a a.ld b b.ld beta c c.ld",
        Syrk => "c.uplo a.trans c.rows a.columns alpha a a.ld beta c c.ld",
        Herk => "c.uplo a.trans c.rows a.columns ralpha a a.ld rbeta c c.ld",
        Syr2k => "c.uplo N c.rows a.columns alpha a a.ld b b.ld beta c c.ld",
        Her2k => "c.uplo N c.rows a.columns alpha a a.ld b b.ld rbeta c c.ld",
        Trmm | Trsm => "side a.uplo a.trans a.diag b.rows b.columns alpha a a.ld b b.ld",
        _ => return None,
    })
}

/// The name of a routine with the letters of its type, such as `dznrm2`.
pub fn typed_name(routine: Routine, element: Element) -> Option<String> {
    let letter = |element| ["s", "d", "c", "z"].get(element as usize);
    let (own, real, name) = (letter(element)?, letter(element.real())?, routine.name(element));
    Some(match routine {
        Routine::Iamax | Routine::Iamin => format!("i{own}{}", &name[1..]),
        Routine::Asum | Routine::Nrm2 if element.is_complex() => format!("{real}{own}{name}"),
        _ => format!("{own}{name}"),
    })
}

/// Whether a library's routine can do this call. Its sizes have 32 bits, and it knows fewer structures than we do.
pub fn fits(call: &Call) -> bool {
    let (operands, family) =
        (&call.operands()[..call.routine.operands().len()], call.routine.family());
    let general = operands.iter().filter(|operand| operand.is_general()).count();
    let is_level_1 = matches!(family, Family::Combine | Family::Scale | Family::Exchange);
    let is_described = match call.routine {
        Routine::Gemv | Routine::Gbmv | Routine::Gemm => general == 3,
        Routine::Symm | Routine::Hemm => general == 2,
        _ => !is_level_1 || operands[0].view.columns == 1,
    };
    // Empty problems are where libraries differ, and need none.
    let is_sized = |view: View| {
        view.rows
            .max(view.columns)
            .max(view.column_step.unsigned_abs())
            .max(view.row_step.unsigned_abs())
            < 1 << 31
    };
    let is_whole = !operands[0].view.is_empty()
        && (family == Family::Lapack || operands.iter().all(|operand| !operand.view.is_empty()));
    let is_uniform =
        family != Family::Product || operands[2].view.element == operands[0].view.element;
    is_described && is_whole && is_uniform && operands.iter().all(|operand| is_sized(operand.view))
}

/// The same problem, turned so that what is written is column-major where that saves a copy, and so that what
/// cannot be copied needs no conjugation.
pub fn normalise(mut call: Call) -> Call {
    use Routine::*;
    let flip = |call: &mut Call, slots: &[usize]| {
        slots.iter().for_each(|&slot| {
            call.arguments[slot].operand = call.arguments[slot].operand.conj_if(true)
        });
        call.factors = call.factors.map(|factor| factor.conj());
    };
    let turn = |call: &mut Call| {
        call.arguments.iter_mut().for_each(|argument| argument.operand = argument.operand.t())
    };
    let ([first, second, third, ..], last) = (call.views(), call.routine.operands().len() - 1);
    match (call.routine, call.routine.family()) {
        (_, Family::Product) => {
            if third.prefers_rows() {
                turn(&mut call);
                call.arguments.swap(0, 1);
            }
            if call.operands()[0].is_general() && !call.operands()[1].is_general() {
                call.arguments.swap(0, 1);
                call.side = Side::Right;
            }
        }
        (_, Family::Triangular) if second.prefers_rows() => {
            turn(&mut call);
            call.side = if call.side == Side::Left { Side::Right } else { Side::Left };
        }
        (_, Family::MatrixVector | Family::TriangleVector)
            if needs_conjugate(call.operands()[0]) =>
        {
            flip(&mut call, &[0, 1, 2])
        }
        (_, Family::SymmetricOuter) if needs_conjugate(call.operands()[last]) => {
            flip(&mut call, &[0, 1, 2])
        }
        (Dotc, _) => call.arguments[0].operand = first.conj().into(),
        (Gerc, _) => call.arguments[1].operand = second.conj().into(),
        (Gesvd | Gebrd, _) if first.rows < first.columns => {
            let slots: &[usize] = if call.routine == Gesvd { &[0, 2, 3] } else { &[0] };
            slots.iter().for_each(|&slot| {
                call.arguments[slot].operand = call.arguments[slot].operand.adjoint()
            });
            call.arguments.swap(3, if call.routine == Gesvd { 2 } else { 4 });
        }
        _ => {}
    }
    call
}

fn is_transposed(a: &Operand) -> bool {
    if a.storage == Storage::Full { a.view.prefers_rows() } else { a.view.row_step != 1 }
}

/// Whether it is the conjugate of a matrix that a routine can be given.
fn needs_conjugate(a: &Operand) -> bool {
    let is_conjugated = a.view.is_conjugated;
    a.view.element.is_complex()
        && match a.structure {
            Structure::Hermitian => is_conjugated != is_transposed(a),
            Structure::Symmetric => is_conjugated,
            _ => is_conjugated && !is_transposed(a),
        }
}

/// One problem's operands as a library needs them.
pub struct Lowered<E: Engine> {
    engine: E,
    call: Call,
    operands: Vec<Staged<E>>,
}

struct Staged<E: Engine> {
    name: &'static str,
    /// What the library is given, with contiguous columns unless it is a vector.
    stored: Operand,
    is_transposed: bool,
    is_written: bool,
    copy: Option<E::Temporary>,
}

impl<E: Engine> Lowered<E> {
    pub fn new(engine: E, call: &Call, signature: &str) -> Self {
        let stage = |((name, is_written), a): ((&'static str, bool), &Operand)| {
            let has = |property: &str| {
                signature.split(' ').any(|word| word.split_once('.') == Some((name, property)))
            };
            let is_mirrored = a.structure.is_mirrored() && call.routine.family() != Family::Lapack;
            let allows_turn = match call.routine {
                Routine::Syrk => !a.view.is_conjugated,
                Routine::Herk => a.view.is_conjugated,
                _ => true,
            };
            let turns = is_transposed(a)
                && (has("trans") && allows_turn
                    || is_mirrored && (!is_written || a.storage != Storage::Full));
            let stored = a.t_if(turns);
            let View { rows, columns, row_step, column_step, is_conjugated, .. } = stored.view;
            let is_laid_out = match has("inc") {
                true => row_step >= 1 || rows == 1,
                false => {
                    stored.view.has_dense_columns()
                        && (columns == 1 || column_step >= rows as isize)
                }
            };
            // LAPACK overwrites reflectors for a while as it applies them, and cuSOLVER's tridiagonal routines write
            // between a matrix's columns.
            let is_exposed = match call.routine {
                Routine::Ormqr | Routine::Ormrq => name == "a",
                Routine::Sytrd | Routine::Orgtr | Routine::Ormtr => matches!(name, "a" | "c"),
                _ => false,
            };
            let is_usable = a.storage != Storage::Full
                || !is_exposed
                    && is_laid_out
                    && !if turns { needs_conjugate(a) } else { is_conjugated };
            let copy = (!is_usable).then(|| engine.copied(a.view));
            let stored = copy.as_deref().map_or(stored, |&view| Operand { view, ..*a });
            Staged { name, stored, is_transposed: turns && is_usable, is_written, copy }
        };
        Self {
            engine,
            call: *call,
            operands: call.routine.operands().zip(call.operands()).map(stage).collect(),
        }
    }

    pub fn words(&self, signature: &'static str) -> Vec<Word> {
        signature.split(' ').map(|word| self.word(word)).collect()
    }

    fn word(&self, word: &'static str) -> Word {
        let (Call { factors, side, transpose, wants_vectors, .. }, element) =
            (self.call, self.call.element());
        let turn = |transposes: bool, conjugates: bool| match (
            transposes,
            conjugates && element.is_complex(),
        ) {
            (false, _) => Word::Choice(b'N', 0),
            (true, false) => Word::Choice(b'T', 1),
            (true, true) => Word::Choice(b'C', 2),
        };
        let pick = |is_second: bool, letters: &[u8; 2]| {
            Word::Choice(letters[usize::from(is_second)], is_second.into())
        };
        let (name, property) = word.split_once('.').unwrap_or((word, ""));
        let Some(Staged { stored, is_transposed, .. }) =
            self.operands.iter().find(|operand| operand.name == name)
        else {
            return match word {
                "alpha" | "beta" => Word::Scalar(factors[usize::from(word == "beta")], element),
                "ralpha" | "rbeta" => {
                    Word::Scalar(factors[usize::from(word == "rbeta")], element.real())
                }
                "N" => turn(false, false),
                "trans" => turn(transpose != Transpose::No, transpose == Transpose::Adjoint),
                "side" => pick(side == Side::Right, b"LR"),
                "vect" => pick(side == Side::Right, b"QP"),
                "jobz" => pick(wants_vectors, b"NV"),
                "itype" => Word::Int(self.call.pencil as usize),
                "reduced" => Word::Int(self.call.reduced_length),
                own => Word::Own(own),
            };
        };
        let (Operand { view, band, structure, storage }, meant) =
            (*stored, stored.t_if(*is_transposed).shape());
        let is_banded = storage == Storage::Banded;
        match property {
            "" => Word::Address(stored.memory().start),
            "rows" => Word::Int(meant[0]),
            "columns" => Word::Int(meant[1]),
            "height" => Word::Int(view.rows),
            "width" => Word::Int(view.columns),
            "inc" => Word::Int(view.row_step.max(1) as usize),
            "ld" if is_banded => {
                Word::Int((view.column_step + 1).max(band.below + band.above + 1) as usize)
            }
            "ld" => Word::Int(
                if view.columns <= 1 { view.rows } else { view.column_step as usize }.max(1),
            ),
            "below" => Word::Int(band.below as usize),
            "above" => Word::Int(band.above as usize),
            "band" => Word::Int(band.below.max(band.above) as usize),
            "trans" => turn(*is_transposed, view.is_conjugated),
            "uplo" => pick(stored.stored() == Triangle::Upper, b"LU"),
            "diag" => pick(structure == Structure::UnitTriangular, b"NU"),
            "job" => {
                let letter = if view.is_empty() {
                    b'N'
                } else if view.rows == view.columns {
                    b'A'
                } else {
                    b'S'
                };
                Word::Choice(letter, letter.into())
            }
            _ => unreachable!("no signature has {word}"),
        }
    }

    /// Copies back what was written to a copy.
    pub fn finish(self) {
        for (staged, original) in
            self.operands.iter().zip(self.call.views()).filter(|(staged, _)| staged.is_written)
        {
            staged.copy.as_deref().inspect(|&&copy| self.engine.copy(copy, original));
        }
    }
}

/// Arguments as machine words, and the values that some of them point at.
pub struct Encoded {
    values: Box<[[u64; 2]; super::MOST_WORDS]>,
    pub words: Vec<usize>,
}

impl Encoded {
    /// Fortran takes everything by reference, and NVIDIA only the scalars. `own` says what the library's own names
    /// stand for.
    pub fn new(words: &[Word], is_fortran: bool, own: impl Fn(&str) -> Word) -> Self {
        let mut encoded = Self { values: <_>::default(), words: Vec::new() };
        for (&word, slot) in words.iter().zip(encoded.values.iter_mut()) {
            let word = if let Word::Own(name) = word { own(name) } else { word };
            let direct = match word {
                Word::Address(address) => Some(address.expose_provenance()),
                Word::Int(value) | Word::Choice(_, value) if !is_fortran => Some(value),
                _ => None,
            };
            *slot = match word {
                Word::Int(value) => [value as u64, 0],
                Word::Choice(letter, _) => [letter.into(), 0],
                Word::Scalar(number, element) => match element.bits(number).map(|bits| bits as u64)
                {
                    [re, im] if element.real() == Element::F32 => [re | im << 32, 0],
                    parts => parts,
                },
                _ => [0; 2],
            };
            encoded.words.push(direct.unwrap_or_else(|| slot.as_mut_ptr().expose_provenance()));
        }
        // Fortran also takes the length of each letter.
        encoded.words.extend(
            words.iter().filter(|word| is_fortran && matches!(word, Word::Choice(..))).map(|_| 1),
        );
        encoded
    }
}

/// The number that a library left in `words`: one of `element`, or a position that counts from 1.
pub fn outcome(call: &Call, mut words: [u64; 2]) -> crate::call::Outcome {
    let (position, element) = ((words[0] as u32 as usize).saturating_sub(1), call.element());
    let element = if call.routine.family() == Family::Dot { element } else { element.real() };
    // SAFETY: two words hold any element.
    let value = unsafe { View::new(words.as_mut_ptr().cast(), element, [1, 1], [1, 1]) }.get(0, 0);
    crate::call::Outcome { value, position }
}
