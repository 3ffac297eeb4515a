//! Decisions about symbolic sizes, and the record of what they assumed.

use std::fmt;

use crate::Size;

/// The symbols' values that decisions are taken for, and what those decisions assumed.
///
/// A question that is provable either way records nothing. Any other is answered from the hints,
/// and the answer is recorded once.
#[derive(Clone, Debug, Default)]
pub struct Guards {
    hints: Vec<i64>,
    recorded: Vec<Guard>,
    /// Guards that fail only where a size overflows. They follow from the graph, and are not shown.
    limits: Vec<Guard>,
}

/// One assumption about the symbols.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Guard {
    /// The two sizes are equal.
    Equal(Size, Size),
    /// The two sizes differ.
    NotEqual(Size, Size),
    /// The first size is at most the second.
    AtMost(Size, Size),
}

impl Guards {
    /// No assumptions yet, about symbols that have these values.
    pub fn new(hints: Vec<i64>) -> Self {
        Self { hints, ..Self::default() }
    }

    /// The symbols' values that decisions are taken for.
    pub fn hints(&self) -> &[i64] {
        &self.hints
    }

    /// The value of `size` for the hints. This records nothing, so no result may depend on it.
    pub fn hint(&self, size: &Size) -> i64 {
        size.evaluate(&self.hints)
    }

    /// What has been assumed so far.
    pub fn recorded(&self) -> &[Guard] {
        &self.recorded
    }

    /// Whether `left == right`.
    pub fn equal(&mut self, left: &Size, right: &Size) -> bool {
        if left == right {
            return true;
        }
        if left.as_constant().is_some() && right.as_constant().is_some() {
            return false;
        }
        let equal = self.hint(left) == self.hint(right);
        let (first, second) = (left.max(right).clone(), left.min(right).clone());
        if equal {
            self.record(Guard::Equal(first, second));
        } else {
            let (low, high) =
                if self.hint(left) < self.hint(right) { (left, right) } else { (right, left) };
            if !self.implies_at_most(&(low + 1), high) {
                self.record(Guard::NotEqual(first, second));
            }
        }
        equal
    }

    /// Whether `left < right`.
    pub fn less(&mut self, left: &Size, right: &Size) -> bool {
        !self.at_most(right, left)
    }

    /// Whether `left <= right`.
    pub fn at_most(&mut self, left: &Size, right: &Size) -> bool {
        if let (Some(left), Some(right)) = (left.as_constant(), right.as_constant()) {
            return left <= right;
        }
        if left == right {
            return true;
        }
        let at_most = self.hint(left) <= self.hint(right);
        let (low, high) = if at_most { (left.clone(), right) } else { (right + 1, left) };
        // One spelling of each bound lets it be found again: `4 <= n`, and never `0 <= n - 4`.
        let shift = if low.as_constant().is_some() { high.constant() } else { low.constant() };
        let (low, high) = match (&low - shift, high - shift) {
            (below, above) if !below.is(i64::MAX) && !above.is(i64::MAX) => (below, above),
            _ => (low, high.clone()),
        };
        if !self.implies_at_most(&low, &high) {
            self.record(Guard::AtMost(low, high));
        }
        at_most
    }

    /// The value of `size`, which from now on is assumed to have no other.
    pub fn fix(&mut self, size: &Size) -> i64 {
        let value = self.hint(size);
        self.equal(size, &value.into());
        value
    }

    /// Whether every assumption holds for these symbols.
    pub fn hold(&self, symbols: &[i64]) -> bool {
        self.first_failing(symbols).is_none()
    }

    /// The first assumption that does not hold for these symbols.
    pub fn first_failing(&self, symbols: &[i64]) -> Option<&Guard> {
        self.recorded.iter().chain(&self.limits).find(|guard| !guard.holds(symbols))
    }

    /// The first assumption about only the first `known` symbols that does not hold.
    pub fn first_failing_among(&self, symbols: &[i64], known: usize) -> Option<&Guard> {
        let is_decided = |guard: &Guard| {
            let (Guard::Equal(left, right)
            | Guard::NotEqual(left, right)
            | Guard::AtMost(left, right)) = guard;
            left.symbols_needed().max(right.symbols_needed()) <= known
        };
        self.recorded
            .iter()
            .chain(&self.limits)
            .find(|guard| !guard.holds(symbols) && is_decided(guard))
    }

    /// Adds an assumption, which should hold for the hints.
    pub fn record(&mut self, guard: Guard) {
        if !self.recorded.contains(&guard) {
            self.recorded.push(guard);
        }
    }

    pub(crate) fn set_limits(&mut self, sizes: impl Iterator<Item = Size>) {
        self.limits = sizes.map(|size| Guard::AtMost(size, Size::SATURATED)).collect();
    }

    pub(crate) fn add_symbol(&mut self, hint: i64) {
        self.hints.push(hint);
    }

    /// Whether `low <= high` is provable, alone or from one recorded bound.
    fn implies_at_most(&self, low: &Size, high: &Size) -> bool {
        let mut bounds = self.recorded.iter().filter_map(|guard| match guard {
            Guard::AtMost(below, above) => Some((below, above)),
            _ => None,
        });
        bounds.clone().any(|bound| bound == (low, high))
            || low.is_at_most(high)
            || bounds.any(|(below, above)| {
                (low == below && above.is_at_most(high)) || (high == above && low.is_at_most(below))
            })
    }
}

impl Guard {
    /// Whether this holds for these symbols. One whose sizes overflow does not.
    pub fn holds(&self, symbols: &[i64]) -> bool {
        let (Self::Equal(left, right) | Self::NotEqual(left, right) | Self::AtMost(left, right)) =
            self;
        let sides = left.checked_evaluate(symbols).zip(right.checked_evaluate(symbols));
        sides.is_some_and(|(left, right)| match self {
            Self::Equal(..) => left == right,
            Self::NotEqual(..) => left != right,
            Self::AtMost(..) => left <= right,
        })
    }

    /// Prints this assumption with these names for its symbols.
    pub fn named<'a>(&'a self, names: &'a [String]) -> impl fmt::Display + 'a {
        let (left, relation, right) = match self {
            Self::Equal(left, right) => (left, "==", right),
            Self::NotEqual(left, right) => (left, "!=", right),
            Self::AtMost(left, right) => (left, "<=", right),
        };
        fmt::from_fn(move |formatter| {
            write!(formatter, "{} {relation} {}", left.named(names), right.named(names))
        })
    }
}

impl fmt::Display for Guard {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.named(&[]).fmt(formatter)
    }
}
