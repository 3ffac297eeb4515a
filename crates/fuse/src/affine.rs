//! Affine functions of loop variables: the only kind of address that a fused group has.

use std::ops::{BitAnd, BitOr, Sub};

use seamweld_graph::Size;
use smallvec::SmallVec;

/// A loop variable of one group. It counts from zero up to its extent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Variable(pub usize);

/// A set of variables.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Variables(u128);

impl Variables {
    /// One more than the highest variable that a set can hold.
    pub const CAPACITY: usize = u128::BITS as usize;

    /// Whether `variable` is in the set.
    pub fn contains(self, variable: Variable) -> bool {
        self.0 >> variable.0 & 1 == 1
    }

    /// Whether the set is empty.
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Whether the two sets have a variable in common.
    pub fn meets(self, other: Self) -> bool {
        !(self & other).is_empty()
    }

    /// The variables, in increasing order.
    pub fn iter(self) -> impl Iterator<Item = Variable> {
        let end = Self::CAPACITY - self.0.leading_zeros() as usize;
        (0..end).map(Variable).filter(move |&variable| self.contains(variable))
    }
}

impl From<Variable> for Variables {
    fn from(variable: Variable) -> Self {
        Self(1 << variable.0)
    }
}

impl<T: Into<Variables>> FromIterator<T> for Variables {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        items.into_iter().fold(Self::default(), |set, item| set | item.into())
    }
}

impl From<&Variable> for Variables {
    fn from(variable: &Variable) -> Self {
        (*variable).into()
    }
}

impl BitOr for Variables {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for Variables {
    type Output = Self;
    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for Variables {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

/// `offset + Σ variable × step`, in a canonical form: equal functions compare equal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Affine {
    /// The value when every variable is zero.
    pub offset: Size,
    /// Sorted by variable, with no zero steps.
    steps: SmallVec<[(Variable, Size); 2]>,
}

impl Affine {
    /// The function that is `offset` everywhere.
    pub fn constant(offset: Size) -> Self {
        Self { offset, steps: SmallVec::new() }
    }

    /// The row-major position within a box of these variables and extents, outermost first.
    pub fn flat<'a>(axes: impl DoubleEndedIterator<Item = (Variable, &'a Size)>) -> Self {
        let mut position = Self::default();
        let mut step = Size::ONE;
        for (variable, extent) in axes.rev() {
            position.add_step(variable, step.clone());
            step = step * extent;
        }
        position
    }

    /// `Σ coordinate × stride`.
    pub fn dot(coordinates: &[Affine], strides: &[Size]) -> Self {
        let mut sum = Self::default();
        for (coordinate, stride) in coordinates.iter().zip(strides) {
            sum.add_scaled(coordinate, stride);
        }
        sum
    }

    /// The variables with their steps.
    pub fn steps(&self) -> &[(Variable, Size)] {
        &self.steps
    }

    /// How much the function grows with `variable`.
    pub fn step(&self, variable: Variable) -> Size {
        self.steps
            .iter()
            .find(|(own, _)| *own == variable)
            .map_or(Size::ZERO, |(_, step)| step.clone())
    }

    /// The variables that the function depends on.
    pub fn variables(&self) -> Variables {
        self.steps.iter().map(|(variable, _)| variable).collect()
    }

    /// Adds `variable × step`.
    pub fn add_step(&mut self, variable: Variable, step: Size) {
        match self.steps.binary_search_by_key(&variable, |(own, _)| *own) {
            Ok(index) => {
                self.steps[index].1 = &self.steps[index].1 + step;
                if self.steps[index].1.is(0) {
                    self.steps.remove(index);
                }
            }
            Err(index) if !step.is(0) => self.steps.insert(index, (variable, step)),
            Err(_) => {}
        }
    }

    /// Adds `other × factor`.
    pub fn add_scaled(&mut self, other: &Affine, factor: &Size) {
        self.offset = &self.offset + &other.offset * factor;
        for (variable, step) in &other.steps {
            self.add_step(*variable, step * factor);
        }
    }

    /// This function plus `amount`.
    pub fn shifted(&self, amount: &Size) -> Self {
        Self { offset: &self.offset + amount, steps: self.steps.clone() }
    }

    /// `limit - self`.
    pub fn distance_to(&self, limit: Size) -> Self {
        let mut distance = Self::constant(limit);
        distance.add_scaled(self, &Size::from(-1));
        distance
    }

    /// The condition that holds where this one does not.
    pub fn opposite(&self) -> Self {
        self.distance_to(Size::from(-1))
    }
}

impl From<Variable> for Affine {
    fn from(variable: Variable) -> Self {
        Self { offset: Size::ZERO, steps: smallvec::smallvec![(variable, Size::ONE)] }
    }
}

/// The magnitude of `size` when every symbol is moderately large.
///
/// This orders strides and extents without looking at the hints, so the order of the loops, and with
/// it the order of a sum, does not depend on which shape happened to come first.
pub fn typical(size: &Size, symbol_count: usize) -> i64 {
    size.as_constant().unwrap_or_else(|| size.evaluate(&vec![257; symbol_count])).saturating_abs()
}
