//! Elementwise arithmetic written with Rust's operators.

use std::ops;

use crate::{Binary, Comparison, DType, Graph, Literal, Result, Size, Unary, Value};

/// An elementwise expression over values, numbers and sizes, which [`Graph::build`] turns into
/// nodes. A number or a size takes the type of what it is combined with.
///
/// ```
/// use seamweld_graph::{DType, Elementwise, Graph};
///
/// let mut graph = Graph::new();
/// let x = graph.input("x", DType::F32, &[8.into()])?;
/// let y = graph.build(x.less(0).select(x.exp() - 1, 0.5 * x))?;
/// # Ok::<(), seamweld_graph::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Formula(Part);

#[derive(Clone, Debug)]
enum Part {
    Value(Value),
    Number(f64),
    Size(Size),
    Unary(Unary, Box<Part>),
    Binary(Binary, Box<[Part; 2]>),
    Compare(Comparison, Box<[Part; 2]>),
    Select(Box<[Part; 3]>),
    Cast(DType, Box<Part>),
}

impl Graph {
    /// The nodes of a formula. One made only of numbers and sizes is `f32`.
    pub fn build(&mut self, formula: impl Into<Formula>) -> Result<Value> {
        self.build_part(&formula.into().0, DType::F32)
    }

    fn build_part(&mut self, part: &Part, context: DType) -> Result<Value> {
        match part {
            Part::Value(value) => Ok(*value),
            Part::Number(number) => self.literal(Literal::from_f64(context, *number)),
            Part::Size(size) => match size.as_constant() {
                Some(constant) => self.literal(Literal::from_i64(context, constant)),
                None => self.size(size).and_then(|size| self.cast(size, context)),
            },
            Part::Unary(unary, x) => {
                self.build_part(x, context).and_then(|x| self.unary(*unary, x))
            }
            Part::Binary(binary, pair) => {
                let (left, right) = self.build_pair(&pair[..], context)?;
                self.binary(*binary, left, right)
            }
            Part::Compare(comparison, pair) => {
                let (left, right) = self.build_pair(&pair[..], DType::F64)?;
                self.compare(*comparison, left, right)
            }
            Part::Select(parts) => {
                let condition = self.build_part(&parts[0], DType::Bool)?;
                let (then, otherwise) = self.build_pair(&parts[1..], context)?;
                self.select(condition, then, otherwise)
            }
            Part::Cast(dtype, x) => self.build_part(x, *dtype).and_then(|x| self.cast(x, *dtype)),
        }
    }

    fn build_pair(&mut self, pair: &[Part], context: DType) -> Result<(Value, Value)> {
        let dtype = self.first_dtype(pair).unwrap_or(context);
        Ok((self.build_part(&pair[0], dtype)?, self.build_part(&pair[1], dtype)?))
    }

    fn first_dtype(&self, parts: &[Part]) -> Option<DType> {
        parts.iter().find_map(|part| match part {
            Part::Value(value) => Some(self.dtype(*value)),
            Part::Number(_) | Part::Size(_) => None,
            Part::Unary(_, x) => self.first_dtype(std::slice::from_ref(x)),
            Part::Binary(_, pair) => self.first_dtype(&pair[..]),
            Part::Compare(..) => Some(DType::Bool),
            Part::Select(parts) => self.first_dtype(&parts[1..]),
            Part::Cast(dtype, _) => Some(*dtype),
        })
    }
}

macro_rules! methods {
    (unary: $($method:ident $variant:ident),*) => {$(
        #[doc = concat!("[`Unary::", stringify!($variant), "`] of each element.")]
        fn $method(self) -> Formula {
            Formula(Part::Unary(Unary::$variant, Box::new(self.into().0)))
        }
    )*};
    ($part:ident $enum:ident: $($method:ident $variant:ident),*) => {$(
        #[doc = concat!("[`", stringify!($enum), "::", stringify!($variant), "`] of each pair.")]
        fn $method(self, other: impl Into<Formula>) -> Formula {
            Formula(Part::$part($enum::$variant, Box::new([self.into().0, other.into().0])))
        }
    )*};
}

/// The elementwise primitives that have no operator, as methods of values and formulas.
pub trait Elementwise: Into<Formula> {
    methods!(unary: abs Abs, floor Floor, ceil Ceil, round Round, trunc Trunc, sqrt Sqrt, exp Exp,
        exp_m1 ExpM1, log Log, log_1p Log1p, sin Sin, cos Cos, atan Atan, tanh Tanh, erf Erf,
        sigmoid Sigmoid);
    methods!(Binary Binary: pow Pow, minimum Min, maximum Max);
    methods!(Compare Comparison: equals Equal, differs NotEqual, less Less, at_most LessOrEqual);

    /// `then` where this is true, and `otherwise` elsewhere.
    fn select(self, then: impl Into<Formula>, otherwise: impl Into<Formula>) -> Formula {
        Formula(Part::Select(Box::new([self.into().0, then.into().0, otherwise.into().0])))
    }

    /// Each element converted to `dtype`.
    fn cast(self, dtype: DType) -> Formula {
        Formula(Part::Cast(dtype, Box::new(self.into().0)))
    }
}

impl Elementwise for Value {}
impl Elementwise for Formula {}

macro_rules! conversions {
    ($($type:ty => $part:ident),*) => {$(
        impl From<$type> for Formula {
            fn from(x: $type) -> Self {
                Self(Part::$part(x.into()))
            }
        }
    )*};
}

conversions!(Value => Value, f64 => Number, i32 => Size, i64 => Size, Size => Size, &Size => Size);

macro_rules! operators {
    (unary $type:ty: $($trait:ident $method:ident),*) => {$(
        impl ops::$trait for $type {
            type Output = Formula;
            fn $method(self) -> Formula {
                Formula(Part::Unary(Unary::$trait, Box::new(Formula::from(self).0)))
            }
        }
    )*};
    ($($trait:ident $method:ident $variant:ident),*) => {$(
        operators!(impl [T: Into<Formula>] Value, T, $trait $method $variant);
        operators!(impl [T: Into<Formula>] Formula, T, $trait $method $variant);
        operators!(impl [] f64, Value, $trait $method $variant);
        operators!(impl [] f64, Formula, $trait $method $variant);
    )*};
    (impl [$($generics:tt)*] $left:ty, $right:ty, $trait:ident $method:ident $variant:ident) => {
        impl<$($generics)*> ops::$trait<$right> for $left {
            type Output = Formula;
            fn $method(self, other: $right) -> Formula {
                let pair: [Formula; 2] = [self.into(), other.into()];
                Formula(Part::Binary(Binary::$variant, Box::new(pair.map(|formula| formula.0))))
            }
        }
    };
}

operators!(unary Value: Neg neg, Not not);
operators!(unary Formula: Neg neg, Not not);
operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem, BitAnd bitand And,
    BitOr bitor Or, BitXor bitxor Xor);
