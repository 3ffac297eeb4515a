//! Scalars. Each is held in as few bits as it needs, with a count of the low bits known to be zero.

use std::fmt::{self, Display, Formatter};

use seamweld_kernel::DType;
use seamweld_kernel::ir::{ScalarOp, Value};

use crate::code::{Class, FALSE, Register, TRUE, define, type_name};
use crate::{Emitter, Parameters};

#[derive(Clone, Copy)]
pub(crate) struct Scalar {
    pub source: Source,
    pub zeros: u32,
}

#[derive(Clone, Copy)]
pub(crate) enum Source {
    Constant(i64),
    Register(Register),
}

impl Scalar {
    pub fn constant(value: i64) -> Self {
        Self { source: Source::Constant(value), zeros: value.trailing_zeros() }
    }

    pub fn new(register: Register, zeros: u32) -> Self {
        Self { source: Source::Register(register), zeros: zeros.min(64) }
    }

    fn class(self) -> Class {
        match self.source {
            Source::Constant(0 | 1) => Class::Truth,
            Source::Constant(value) if i32::try_from(value).is_ok() => Class::Word,
            Source::Constant(_) => Class::Double,
            Source::Register(register) => register.class,
        }
    }
}

impl Display for Source {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        match self {
            Self::Constant(i64::MIN) => out.write_str("0x8000000000000000"),
            Self::Constant(value) => value.fmt(out),
            Self::Register(register) => register.fmt(out),
        }
    }
}

impl Emitter<'_> {
    /// The class for arithmetic on `scalars`.
    pub(crate) fn class_for(&self, scalars: &[Scalar]) -> Class {
        let is_wide = scalars.iter().any(|scalar| scalar.class() == Class::Double);
        if is_wide || !self.block.is_narrow { Class::Double } else { Class::Word }
    }

    /// `scalar` as an integer of `class`: extended by its sign, or cut.
    pub(crate) fn integer(&mut self, scalar: Scalar, class: Class) -> Source {
        Source::Register(match (scalar.source, scalar.class(), class) {
            (Source::Constant(value), _, Class::Word) => {
                return Source::Constant((value as i32).into());
            }
            (Source::Constant(_), ..) => return scalar.source,
            (Source::Register(register), ..) if register.class == class => register,
            (source, Class::Truth, _) => define!(self, class, "selp.{class}", 1, 0, source),
            (source, Class::Word, _) => define!(self, class, "cvt.s64.s32", source),
            (source, Class::Double, _) => define!(self, class, "cvt.u32.u64", source),
        })
    }

    /// Whether `scalar` is not zero.
    pub(crate) fn truth(&mut self, scalar: Scalar) -> Register {
        match scalar.source {
            Source::Constant(value) => [FALSE, TRUE][usize::from(value != 0)],
            Source::Register(register) if register.class == Class::Truth => register,
            Source::Register(register @ Register { class, .. }) => {
                define!(self, Class::Truth, "setp.ne.{class}", register, 0)
            }
        }
    }

    pub(crate) fn argument(&mut self, slot: usize) -> Scalar {
        let word = Parameters::HEADER + self.parameters.buffers + slot;
        let zeros = self.block.multiples.get(slot).map_or(0, |multiple| multiple.trailing_zeros());
        Scalar::new(self.parameter(self.class_for(&[]), word), zeros)
    }

    pub(crate) fn special(&mut self, name: &str) -> Scalar {
        Scalar::new(define!(self, Class::Word, "mov.u32", name), 0)
    }

    /// An integer from memory or from a vector, of which nothing is known.
    pub(crate) fn widen_element(&mut self, dtype: DType, mut register: Register) -> Scalar {
        if register.class == Class::Word {
            let from = type_name(if dtype.is_signed() { DType::I32 } else { DType::U32 });
            register = define!(self, Class::Double, "cvt.s64.{from}", register);
        }
        Scalar::new(register, 0)
    }

    pub(crate) fn any(&mut self, mask: Value) -> Scalar {
        let mut lanes = self.lanes(mask);
        lanes.dedup();
        let any = lanes.into_iter().reduce(|a, b| define!(self, Class::Truth, "or.pred", a, b));
        Scalar::new(any.expect("a mask has a lane"), 0)
    }

    pub(crate) fn choose(&mut self, condition: Value, a: Value, b: Value) -> Scalar {
        let (condition, a, b) =
            (self.truth(self.scalar(condition)), self.scalar(a), self.scalar(b));
        let class = self.class_for(&[a, b]);
        let [x, y] = [a, b].map(|scalar| self.integer(scalar, class));
        Scalar::new(define!(self, class, "selp.{class}", x, y, condition), a.zeros.min(b.zeros))
    }

    pub(crate) fn arithmetic(&mut self, op: ScalarOp, a: Value, b: Value) -> Scalar {
        self.compute(op, self.scalar(a), self.scalar(b))
    }

    pub(crate) fn compute(&mut self, op: ScalarOp, a: Scalar, b: Scalar) -> Scalar {
        let zeros = match op {
            ScalarOp::Add | ScalarOp::Sub | ScalarOp::Min | ScalarOp::Max | ScalarOp::Or => {
                a.zeros.min(b.zeros)
            }
            ScalarOp::Mul => a.zeros + b.zeros,
            ScalarOp::And => a.zeros.max(b.zeros),
            _ => 0,
        };
        let register = match (op, a.class(), b.class(), b.source) {
            (ScalarOp::And | ScalarOp::Or, Class::Truth, Class::Truth, _) => {
                let (x, y, name) =
                    (self.truth(a), self.truth(b), if op == ScalarOp::And { "and" } else { "or" });
                define!(self, Class::Truth, "{name}.pred", x, y)
            }
            (ScalarOp::MulHigh, Class::Word, _, Source::Constant(factor)) => {
                self.narrow_high_product(a.source, factor as u64)
            }
            _ => self.integer_arithmetic(op, a, b),
        };
        Scalar::new(register, zeros)
    }

    /// Bits 64 to 95 of a product with a 32-bit number that is not negative.
    fn narrow_high_product(&mut self, a: Source, factor: u64) -> Register {
        let low = define!(self, Class::Word, "mul.hi.u32", a, factor as u32);
        let low = define!(self, Class::Double, "cvt.u64.u32", low);
        let sum = define!(self, Class::Double, "mad.wide.u32", a, factor >> 32, low);
        let high = define!(self, Class::Double, "shr.u64", sum, 32);
        define!(self, Class::Word, "cvt.u32.u64", high)
    }

    fn integer_arithmetic(&mut self, op: ScalarOp, a: Scalar, b: Scalar) -> Register {
        let class = if op == ScalarOp::MulHigh { Class::Double } else { self.class_for(&[a, b]) };
        let ([x, y], bits) = ([a, b].map(|scalar| self.integer(scalar, class)), class.bits());
        let (name, result) = match op {
            ScalarOp::Add => ("add.s", class),
            ScalarOp::Sub => ("sub.s", class),
            ScalarOp::Mul => ("mul.lo.s", class),
            ScalarOp::MulHigh => ("mul.hi.u", class),
            ScalarOp::Div => return self.quotient(class, x, y),
            ScalarOp::ShiftRight => ("shr.u", class),
            ScalarOp::Min => ("min.s", class),
            ScalarOp::Max => ("max.s", class),
            ScalarOp::And => ("and.b", class),
            ScalarOp::Or => ("or.b", class),
            ScalarOp::Less => ("setp.lt.s", Class::Truth),
            ScalarOp::Equal => ("setp.eq.s", Class::Truth),
        };
        define!(self, result, "{name}{bits}", x, y)
    }

    /// The unsigned quotient, or zero if the divisor is.
    pub(crate) fn quotient(&mut self, class: Class, a: Source, b: Source) -> Register {
        let bits = class.bits();
        let quotient = define!(self, class, "div.u{bits}", a, b);
        let is_defined = define!(self, Class::Truth, "setp.ne.{class}", b, 0);
        define!(self, class, "selp.{class}", quotient, 0, is_defined)
    }
}
