//! The routines, and the operands that each takes.

use std::str::FromStr;
use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use crate::{Element, Error};

/// Routines that differ only in how their operands are stored, or in what their factors are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    Combine,
    Scale,
    Exchange,
    Dot,
    Measure,
    MatrixVector,
    TriangleVector,
    Outer,
    SymmetricOuter,
    Product,
    TriangleOfProduct,
    Update,
    Triangular,
    Extension,
    Lapack,
    Random,
}

macro_rules! routines {
    ($($family:ident: $($routine:ident $names:literal),* => $parameters:literal;)*) => {
        /// A routine. Where its real and complex forms have different names, this is the real one.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[allow(missing_docs)]
        pub enum Routine {
            $($($routine,)*)*
        }

        impl Routine {
            /// Every routine.
            pub const ALL: &[Self] = &[$($(Self::$routine,)*)*];

            /// Its name, and the complex one after a space if that differs.
            const fn names(self) -> &'static str {
                match self {
                    $($(Self::$routine => $names,)*)*
                }
            }

            #[inline]
            pub(crate) const fn family(self) -> Family {
                match self {
                    $($(Self::$routine)|* => Family::$family,)*
                }
            }

            #[inline]
            pub(crate) const fn parameters(self) -> &'static [Parameter] {
                match self {
                    $($(Self::$routine)|* => {
                        const PARSED: ([Parameter; MOST_OPERANDS], usize) = parse($parameters);
                        const { PARSED.0.split_at(PARSED.1).0 }
                    })*
                }
            }
        }
    };
}

// A parameter is its name, a colon, its rows and its columns, and then marks.
//
// Sizes: `m`, `n`, `k`, `u` and `v` are set by the first operand that has them. `r` is the lesser of m and n, or n if
// there is no m; `e` is one less than that; `l` is the greater; `*` is anything.
// Marks: `!` written, `/` transposed on the right side, `~` banded or packed storage too; `T` triangular, `S`
// symmetric or Hermitian, `H` Hermitian, `A` any structure; `R` real, `P` pivots, `?` a type that the routine checks.
routines! {
    Combine: Axpy "axpy", Axpby "axpby", Copy "copy" => "x:mn y:mn!";
    Combine: Omatcopy "omatcopy" => "a:mn b:mn!";
    Scale: Scal "scal" => "x:mn!";
    Exchange: Swap "swap", Rot "rot", Rotm "rotm" => "x:mn! y:mn!";
    Dot: Dot "dot dotu", Dotc "dotc", Sdsdot "sdsdot" => "x:n1 y:n1";
    Measure: Asum "asum", Nrm2 "nrm2", Iamax "iamax", Iamin "iamin" => "x:n1";
    MatrixVector: Gemv "gemv", Gbmv "gbmv", Symv "symv", Sbmv "sbmv", Spmv "spmv", Hemv "hemv", Hbmv "hbmv", Hpmv "hpmv"
        => "a:mnA~ x:n1 y:m1!";
    TriangleVector: Trmv "trmv", Tbmv "tbmv", Tpmv "tpmv", Trsv "trsv", Tbsv "tbsv", Tpsv "tpsv" => "a:nnT~ x:n1!";
    Outer: Ger "ger geru", Gerc "gerc" => "x:m1 y:n1 a:mn!";
    SymmetricOuter: Syr "syr", Spr "spr", Her "her", Hpr "hpr" => "x:n1 a:nn!S~";
    SymmetricOuter: Syr2 "syr2", Spr2 "spr2", Her2 "her2", Hpr2 "hpr2" => "x:n1 y:n1 a:nn!S~";
    Product: Gemm "gemm", Symm "symm", Hemm "hemm" => "a:mkA? b:knA? c:mn!?";
    TriangleOfProduct: Gemmt "gemmt" => "a:nk b:kn c:nn!S";
    Update: Syrk "syrk", Herk "herk" => "a:nk c:nn!S";
    Update: Syr2k "syr2k", Her2k "her2k" => "a:nk b:nk c:nn!S";
    Triangular: Trmm "trmm", Trsm "trsm" => "a:mmT b:mn!/";
    Extension: Dgmm "dgmm" => "x:m1 a:mn/ c:mn!/";
    Extension: Omatadd "omatadd" => "a:mn b:mn c:mn!";
    Extension: Imatcopy "imatcopy" => "a:mn! result:mn!";
    Extension: GemmBias "gemm_bias" => "a:mk? b:kn? c:mn!? bias:**?";
    Lapack: Getrf "getrf" => "a:mn! pivots:r1!P";
    Lapack: Getrs "getrs" => "a:nn pivots:n1P b:nk!";
    Lapack: Getri "getri" => "a:nn! pivots:n1P";
    Lapack: Gesv "gesv" => "a:nn! pivots:n1!P b:nk!";
    Lapack: Potrf "potrf", Potri "potri" => "a:nn!H";
    Lapack: Potrs "potrs" => "a:nnH b:nk!";
    Lapack: Sytrf "sytrf", Hetrf "hetrf" => "a:nn!S pivots:n1!P";
    Lapack: Trtrs "trtrs" => "a:nnT b:nk!";
    Lapack: Gels "gels" => "a:mn! b:lk!";
    Lapack: Geqrf "geqrf", Gerqf "gerqf" => "a:mn! taus:r1!";
    Lapack: Orgqr "orgqr ungqr", Orgbr "orgbr ungbr" => "a:mn! taus:k1";
    Lapack: Ormqr "ormqr unmqr" => "a:mk taus:k1 c:mn!/";
    Lapack: Ormrq "ormrq unmrq" => "a:km taus:k1 c:mn!/";
    Lapack: Sytrd "sytrd hetrd" => "a:nn!H d:n1!R e:e1!R taus:e1!";
    Lapack: Orgtr "orgtr ungtr" => "a:nn!H taus:e1";
    Lapack: Ormtr "ormtr unmtr" => "a:nnH taus:e1 c:nk!/";
    Lapack: Gebrd "gebrd" => "a:mn! d:r1!R e:e1!R q_taus:r1! p_taus:r1!";
    Lapack: Syevd "syevd heevd" => "a:nn!H values:n1!R";
    Lapack: Sygvd "sygvd hegvd" => "a:nn!H b:nn!H values:n1!R";
    Lapack: Gesvd "gesvd" => "a:mn! values:r1!R u:mu! vt:vn!";
    Random: Generate "generate" => "out:n1!?";
}

pub(crate) const MOST_OPERANDS: usize = 5;

/// What a routine asks of one operand.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Parameter {
    pub name: &'static str,
    pub shape: [u8; 2],
    pub is_written: bool,
    pub is_sided: bool,
    pub may_be_compact: bool,
    /// The mark of its structure and that of its type, or zero.
    pub structure: u8,
    pub element: u8,
}

/// The parameters, and how many there are.
const fn parse(mut text: &'static str) -> ([Parameter; MOST_OPERANDS], usize) {
    const PLAIN: Parameter = Parameter {
        name: "",
        shape: [0; 2],
        is_written: false,
        is_sided: false,
        may_be_compact: false,
        structure: 0,
        element: 0,
    };
    let (mut parameters, mut count) = ([PLAIN; MOST_OPERANDS], 0);
    while !text.is_empty() {
        let (bytes, mut at) = (text.as_bytes(), 0);
        while bytes[at] != b':' {
            at += 1;
        }
        let (name, shape) = (text.split_at(at).0, [bytes[at + 1], bytes[at + 2]]);
        let mut parameter = Parameter { name, shape, ..PLAIN };
        at += 3;
        while at < bytes.len() {
            at += 1;
            match bytes[at - 1] {
                b' ' => break,
                b'!' => parameter.is_written = true,
                b'/' => parameter.is_sided = true,
                b'~' => parameter.may_be_compact = true,
                mark @ (b'R' | b'P' | b'?') => parameter.element = mark,
                mark => parameter.structure = mark,
            }
        }
        (parameters[count], text) = (parameter, text.split_at(at).1);
        count += 1;
    }
    (parameters, count)
}

impl Routine {
    /// Its standard name for elements of a type, without the type's letter.
    pub fn name(self, element: Element) -> &'static str {
        let (real, complex) = self.names().split_once(' ').unwrap_or((self.names(), self.names()));
        if element.is_complex() { complex } else { real }
    }

    /// The name of each of its operands, in order, and whether it is written.
    #[inline]
    pub fn operands(self) -> impl ExactSizeIterator<Item = (&'static str, bool)> {
        self.parameters().iter().map(|parameter| (parameter.name, parameter.is_written))
    }

    /// Whether operand number `slot` is always a vector.
    #[inline]
    pub fn takes_vector(self, slot: usize) -> bool {
        self.parameters().get(slot).is_some_and(|parameter| parameter.shape[1] == b'1')
    }

    /// Whether operand number `slot` is always symmetric or Hermitian.
    #[inline]
    pub fn takes_mirrored(self, slot: usize) -> bool {
        self.parameters()
            .get(slot)
            .is_some_and(|parameter| matches!(parameter.structure, b'S' | b'H'))
    }

    /// Whether it has an `info` for each matrix.
    #[inline]
    pub(crate) fn can_fail(self) -> bool {
        use Routine::*;
        matches!(
            self,
            Getrf
                | Getri
                | Gesv
                | Potrf
                | Potri
                | Sytrf
                | Hetrf
                | Trtrs
                | Gels
                | Syevd
                | Sygvd
                | Gesvd
        )
    }
}

impl FromStr for Routine {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        static BY_NAME: LazyLock<FxHashMap<&str, Routine>> = LazyLock::new(|| {
            let named =
                |&routine: &Routine| routine.names().split(' ').map(move |name| (name, routine));
            Routine::ALL.iter().flat_map(named).collect()
        });
        BY_NAME.get(name).copied().ok_or_else(|| {
            Error::Unknown(format!(
                "there is no routine `{name}`; names have no letter for the type"
            ))
        })
    }
}
