//! Symbolic sizes, kept in a canonical form so that equal sizes compare equal.

mod bounds;
mod operators;

use std::fmt;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

/// The most factors in all the terms of one polynomial, which bounds the time of a product.
const MAX_FACTORS: usize = 1024;
/// The most parts that a size may have when written out, which bounds the time of an evaluation.
/// The tiling of a product with several symbolic axes takes a few thousand.
const MAX_COMPLEXITY: usize = 1 << 15;
/// The deepest nesting of quotients, minima and maxima, which bounds the stack.
const MAX_DEPTH: usize = 128;

/// An integer that may depend on symbols: a polynomial over them and over quotients, minima and
/// maxima of other sizes. Symbols are never negative.
///
/// Arithmetic neither panics nor wraps. A result that overflows, or that has many thousands
/// of parts, is [`Size::SATURATED`], and so is whatever is computed from it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Size(Form);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Form {
    Constant(i64),
    Polynomial(Arc<Polynomial>),
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Polynomial {
    complexity: usize,
    depth: usize,
    /// Sorted by their factors, which are distinct. There is at least one.
    terms: Vec<Term>,
    constant: i64,
}

/// A coefficient other than zero times sorted factors.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Term {
    factors: SmallVec<[Atom; 2]>,
    coefficient: i64,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Atom {
    Symbol(usize),
    Call(Function, Arc<[Size; 2]>),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Function {
    Quotient,
    Minimum,
    Maximum,
}

impl Size {
    /// The constant 0.
    pub const ZERO: Self = Self(Form::Constant(0));
    /// The constant 1.
    pub const ONE: Self = Self(Form::Constant(1));
    /// A size too large to represent. No tensor with such an axis can be allocated.
    pub const SATURATED: Self = Self(Form::Constant(i64::MAX));

    /// The symbol with this index.
    pub fn symbol(index: usize) -> Self {
        Self::from_atom(Atom::Symbol(index))
    }

    /// The value, if it depends on no symbol.
    #[inline]
    pub fn as_constant(&self) -> Option<i64> {
        match self.0 {
            Form::Constant(constant) => Some(constant),
            Form::Polynomial(_) => None,
        }
    }

    /// The symbol's index, if this is a bare symbol.
    pub fn as_symbol(&self) -> Option<usize> {
        match (self.terms(), self.constant()) {
            ([Term { factors, coefficient: 1 }], 0) => match factors[..] {
                [Atom::Symbol(index)] => Some(index),
                _ => None,
            },
            _ => None,
        }
    }

    /// Whether this is `constant`, whatever the symbols are.
    #[inline]
    pub fn is(&self, constant: i64) -> bool {
        self.as_constant() == Some(constant)
    }

    /// The value for these symbols; `i64::MAX` if it overflows or a symbol is missing.
    #[inline]
    pub fn evaluate(&self, symbols: &[i64]) -> i64 {
        self.checked_evaluate(symbols).unwrap_or(i64::MAX)
    }

    /// The value for these symbols, unless it overflows or a symbol is missing.
    #[inline]
    pub fn checked_evaluate(&self, symbols: &[i64]) -> Option<i64> {
        match &self.0 {
            Form::Constant(constant) => Some(*constant),
            Form::Polynomial(polynomial) => polynomial.evaluate(symbols),
        }
    }

    /// The quotient rounded down. `x / 0` is 0.
    pub fn floor_div(&self, by: impl Into<Size>) -> Self {
        let by = by.into();
        match (self.as_constant(), by.as_constant()) {
            (_, Some(0)) => Self::ZERO,
            (Some(i64::MAX), _) => Self::SATURATED,
            (Some(left), Some(right)) => floor_div(left, right).map_or(Self::SATURATED, Self::from),
            (_, Some(i64::MIN)) => Self::SATURATED,
            (_, Some(divisor @ ..0)) => (-self).floor_div(-divisor),
            (_, Some(divisor)) => self.floor_div_by_positive(divisor),
            (Some(0), None) => Self::ZERO,
            // Cancelling a divisor that may be zero would change the result there.
            (_, None) => match self.exact_div(&by) {
                Some(quotient) if (&by - 1).is_nonnegative() => quotient,
                _ => Self::call(Function::Quotient, self.clone(), by),
            },
        }
    }

    /// The quotient rounded up. `x / 0` is 0.
    pub fn ceil_div(&self, by: impl Into<Size>) -> Self {
        let by = by.into();
        let is_simple =
            by.products().flat_map(|(_, factors)| factors).all(|atom| atom.depth() == 0);
        if is_simple && by.is_nonnegative() {
            return (self + &by - 1).floor_div(by);
        }
        // Naming the divisor once keeps a chain of divisions from doubling at each link.
        let quotient = -(-self).floor_div(&by);
        if self.is_nonnegative() && by.is_nonnegative() { quotient.maximum(0) } else { quotient }
    }

    /// The smaller of two sizes.
    pub fn minimum(&self, other: impl Into<Size>) -> Self {
        match self.ordered_with(other.into()) {
            Ok([low, _]) => low,
            Err([first, second]) => Self::call(Function::Minimum, first, second),
        }
    }

    /// The larger of two sizes.
    pub fn maximum(&self, other: impl Into<Size>) -> Self {
        match self.ordered_with(other.into()) {
            Ok([_, high]) => high,
            Err([first, second]) => Self::call(Function::Maximum, first, second),
        }
    }

    /// The size that gives `self` when multiplied by `by`, if `by` divides it as a polynomial.
    pub fn exact_div(&self, by: &Size) -> Option<Self> {
        if self.is(i64::MAX) {
            return None;
        }
        if let (Some(left), Some(right)) = (self.as_constant(), by.as_constant()) {
            return (left.checked_rem(right)? == 0).then(|| Self::from(left / right));
        }
        // Long division. Each step removes the leading term, so only smaller ones remain.
        let divisor = by.leading_term()?;
        let (mut quotient, mut rest) = (Self::ZERO, self.clone());
        while let Some(term) = rest.leading_term() {
            let part = Self::from_terms(vec![term.divided_by(&divisor)?], 0);
            rest = rest - &part * by;
            quotient = quotient + part;
            if rest.is(i64::MAX) || quotient.is(i64::MAX) {
                return None;
            }
        }
        Some(quotient)
    }

    /// How many parts this size has when written out: 0 for a constant.
    pub fn complexity(&self) -> usize {
        match &self.0 {
            Form::Constant(_) => 0,
            Form::Polynomial(polynomial) => polynomial.complexity,
        }
    }

    /// Prints this size with these names for its symbols.
    pub fn named<'a>(&'a self, names: &'a [String]) -> impl fmt::Display + 'a {
        fmt::from_fn(move |formatter| self.write(names, formatter))
    }

    /// The constant part of the polynomial.
    pub(crate) fn constant(&self) -> i64 {
        match &self.0 {
            Form::Constant(constant) => *constant,
            Form::Polynomial(polynomial) => polynomial.constant,
        }
    }

    /// The other parts of the polynomial, each a coefficient and its factors.
    pub(crate) fn products(&self) -> impl Iterator<Item = (i64, &[Atom])> {
        self.terms().iter().map(|term| (term.coefficient, &term.factors[..]))
    }

    /// One more than the highest index of a symbol in this size.
    pub(crate) fn symbols_needed(&self) -> usize {
        let needed = |atom: &Atom| match atom {
            Atom::Symbol(index) => index + 1,
            Atom::Call(_, sizes) => sizes[0].symbols_needed().max(sizes[1].symbols_needed()),
        };
        self.terms().iter().flat_map(|term| &term.factors).map(needed).max().unwrap_or(0)
    }

    fn terms(&self) -> &[Term] {
        match &self.0 {
            Form::Constant(_) => &[],
            Form::Polynomial(polynomial) => &polynomial.terms,
        }
    }

    /// The greatest term by degree and then by factors, an order that multiplication preserves.
    fn leading_term(&self) -> Option<Term> {
        let greatest = self.terms().iter().max_by_key(|term| (term.factors.len(), &term.factors));
        let constant = Term { factors: SmallVec::new(), coefficient: self.constant() };
        greatest.cloned().or((constant.coefficient != 0).then_some(constant))
    }

    fn call(function: Function, left: Size, right: Size) -> Self {
        Self::from_atom(Atom::Call(function, Arc::new([left, right])))
    }

    fn from_atom(atom: Atom) -> Self {
        Self::from_terms(vec![Term { factors: smallvec![atom], coefficient: 1 }], 0)
    }

    /// Puts terms in any order, with repeats and zeros, into canonical form.
    fn from_terms(mut terms: Vec<Term>, mut constant: i64) -> Self {
        let mut overflowed = false;
        let mut accumulate = |sum: &mut i64, addend: i64| {
            overflowed |= sum.checked_add(addend).is_none();
            *sum = sum.wrapping_add(addend);
        };
        terms.sort_unstable_by(|left, right| left.factors.cmp(&right.factors));
        terms.dedup_by(|next, kept| {
            let alike = next.factors == kept.factors;
            if alike {
                accumulate(&mut kept.coefficient, next.coefficient);
            }
            alike
        });
        terms.retain(|term| {
            if term.factors.is_empty() {
                accumulate(&mut constant, term.coefficient);
            }
            term.coefficient != 0 && !term.factors.is_empty()
        });
        let factors = || terms.iter().flat_map(|term| &term.factors);
        let complexity = factors().map(Atom::complexity).sum();
        let depth = factors().map(Atom::depth).max().unwrap_or(0);
        if overflowed
            || factors().count() > MAX_FACTORS
            || complexity > MAX_COMPLEXITY
            || depth > MAX_DEPTH
        {
            Self::SATURATED
        } else if terms.is_empty() {
            Self::from(constant)
        } else {
            Self(Form::Polynomial(Arc::new(Polynomial { complexity, depth, terms, constant })))
        }
    }

    /// Both sizes in rising order if that is provable, or else in canonical order.
    fn ordered_with(&self, other: Size) -> Result<[Size; 2], [Size; 2]> {
        if self.is_at_most(&other) {
            Ok([self.clone(), other])
        } else if other.is_at_most(self) {
            Ok([other, self.clone()])
        } else if *self < other {
            Err([self.clone(), other])
        } else {
            Err([other, self.clone()])
        }
    }

    /// Moves whole multiples of `divisor` out of the quotient, so that equal quotients look alike.
    fn floor_div_by_positive(&self, divisor: i64) -> Self {
        let whole = self.map_coefficients(|coefficient| coefficient.div_euclid(divisor));
        let rest = self.map_coefficients(|coefficient| coefficient.rem_euclid(divisor));
        if rest.terms().is_empty() {
            return whole;
        }
        let common =
            rest.terms().iter().fold(divisor, |common, term| gcd(common, term.coefficient));
        let rest = rest.map_coefficients(|coefficient| coefficient / common);
        let divisor = divisor / common;
        // (x / a + c) / b is (x + a * c) / (a * b), so a chain of strided layers does not nest.
        if let [Term { factors, coefficient: 1 }] = rest.terms()
            && let [Atom::Call(Function::Quotient, inner)] = &factors[..]
            && let Some(first) = inner[1].as_constant()
            && let Some(both) = first.checked_mul(divisor)
        {
            return whole + (&inner[0] + first * rest.constant()).floor_div(both);
        }
        whole + Self::call(Function::Quotient, rest, divisor.into())
    }

    fn map_coefficients(&self, map: impl Fn(i64) -> i64) -> Self {
        let mut terms = self.terms().to_vec();
        terms.iter_mut().for_each(|term| term.coefficient = map(term.coefficient));
        Self::from_terms(terms, map(self.constant()))
    }

    fn write(&self, names: &[String], formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let constant = self.constant();
        let last = (constant != 0 || self.terms().is_empty()).then_some((constant, &[][..]));
        for (position, (coefficient, factors)) in self.products().chain(last).enumerate() {
            let signs = if position == 0 { ["", "-"] } else { [" + ", " - "] };
            formatter.write_str(signs[usize::from(coefficient < 0)])?;
            let mut separator = "";
            if coefficient.unsigned_abs() != 1 || factors.is_empty() {
                write!(formatter, "{}", coefficient.unsigned_abs())?;
                separator = "*";
            }
            for factor in factors {
                formatter.write_str(separator)?;
                factor.write(names, formatter)?;
                separator = "*";
            }
        }
        Ok(())
    }
}

impl Polynomial {
    fn evaluate(&self, symbols: &[i64]) -> Option<i64> {
        self.terms.iter().try_fold(self.constant, |sum, term| {
            let multiply = |product: i64, atom: &Atom| product.checked_mul(atom.evaluate(symbols)?);
            sum.checked_add(term.factors.iter().try_fold(term.coefficient, multiply)?)
        })
    }
}

impl Term {
    fn divided_by(mut self, divisor: &Term) -> Option<Term> {
        for factor in &divisor.factors {
            self.factors.remove(self.factors.iter().position(|own| own == factor)?);
        }
        (self.coefficient.checked_rem(divisor.coefficient)? == 0)
            .then(|| Term { coefficient: self.coefficient / divisor.coefficient, ..self })
    }

    fn to_size(&self) -> Size {
        Size::from_terms(vec![self.clone()], 0)
    }
}

impl Atom {
    fn depth(&self) -> usize {
        let depth = |size: &Size| match &size.0 {
            Form::Constant(_) => 0,
            Form::Polynomial(polynomial) => polynomial.depth,
        };
        match self {
            Self::Symbol(_) => 0,
            Self::Call(_, sizes) => 1 + depth(&sizes[0]).max(depth(&sizes[1])),
        }
    }

    fn evaluate(&self, symbols: &[i64]) -> Option<i64> {
        match self {
            Self::Symbol(index) => symbols.get(*index).copied(),
            Self::Call(function, sizes) => {
                let left = sizes[0].checked_evaluate(symbols)?;
                let right = sizes[1].checked_evaluate(symbols)?;
                match function {
                    Function::Quotient => floor_div(left, right),
                    Function::Minimum => Some(left.min(right)),
                    Function::Maximum => Some(left.max(right)),
                }
            }
        }
    }

    fn complexity(&self) -> usize {
        match self {
            Self::Symbol(_) => 1,
            // A call takes several times as long to evaluate as a symbol.
            Self::Call(_, sizes) => 8 + sizes[0].complexity() + sizes[1].complexity(),
        }
    }

    fn write(&self, names: &[String], formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Symbol(index) => match names.get(*index) {
                Some(name) => formatter.write_str(name),
                None => write!(formatter, "s{index}"),
            },
            Self::Call(function, sizes) => {
                let name = match function {
                    Function::Quotient => "div",
                    Function::Minimum => "min",
                    Function::Maximum => "max",
                };
                write!(formatter, "{name}({}, {})", sizes[0].named(names), sizes[1].named(names))
            }
        }
    }
}

fn floor_div(left: i64, right: i64) -> Option<i64> {
    if right == 0 {
        return Some(0);
    }
    let quotient = left.checked_div(right)?;
    Some(quotient - i64::from(left % right != 0 && (left < 0) != (right < 0)))
}

fn gcd(left: i64, right: i64) -> i64 {
    if right == 0 { left } else { gcd(right, left % right) }
}

impl fmt::Display for Size {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(&[], formatter)
    }
}

impl fmt::Debug for Size {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(&[], formatter)
    }
}
