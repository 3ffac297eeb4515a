//! Bounds on a kernel's scalars, for analyses that follow them through its instructions.

use crate::ir::ScalarOp;

/// The integers from `low` to `high`. It is empty if they are out of order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval {
    /// The least.
    pub low: i64,
    /// The greatest.
    pub high: i64,
}

impl Interval {
    /// No integer.
    pub const NONE: Self = Self { low: i64::MAX, high: i64::MIN };
    /// Any integer.
    pub const ALL: Self = Self { low: i64::MIN, high: i64::MAX };
    /// The value of a condition.
    pub const TRUTH: Self = Self { low: 0, high: 1 };

    /// Everything, if an end would wrap.
    pub fn new(low: impl Into<i128>, high: impl Into<i128>) -> Self {
        let ends = i64::try_from(low.into()).ok().zip(i64::try_from(high.into()).ok());
        ends.map_or(Self::ALL, |(low, high)| Self { low, high })
    }

    /// One integer.
    pub fn point(value: i64) -> Self {
        Self { low: value, high: value }
    }

    /// Both ends, wide enough to compute with.
    pub fn ends(self) -> [i128; 2] {
        [self.low.into(), self.high.into()]
    }

    /// The least interval that holds both.
    pub fn hull(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }

    /// Whether some integer lies in both.
    pub fn meets(self, other: Self) -> bool {
        self.low.max(other.low) <= self.high.min(other.high)
    }

    /// The sums.
    pub fn plus(self, other: Self) -> Self {
        self.apply(ScalarOp::Add, other)
    }

    /// What a choice by this condition may give.
    pub fn choose(self, then: Self, otherwise: Self) -> Self {
        match self {
            Self { low: 0, high: 0 } => otherwise,
            _ if self.meets(Self::point(0)) => then.hull(otherwise),
            _ => then,
        }
    }

    /// Holds every result of `op`, and perhaps more.
    pub fn apply(self, op: ScalarOp, other: Self) -> Self {
        let ([a, b], [c, d]) = (self.ends(), other.ends());
        let (are_points, are_natural) = (a == b && c == d, a >= 0 && c >= 0);
        match op {
            ScalarOp::Add => Self::new(a + c, b + d),
            ScalarOp::Sub => Self::new(a - d, b - c),
            ScalarOp::Mul => {
                let corners = [a * d, b * c, b * d].into_iter();
                Self::new(corners.clone().fold(a * c, i128::min), corners.fold(a * c, i128::max))
            }
            ScalarOp::MulHigh if a >= 0 && c == d => {
                let factor = i128::from(other.low as u64);
                Self::new((a * factor) >> 64, (b * factor) >> 64)
            }
            ScalarOp::Div if are_natural && c > 0 => Self::new(a / d, b / c),
            ScalarOp::Div if are_natural => Self::new(0, b),
            ScalarOp::ShiftRight if are_natural => Self::new(a >> d.min(63), b >> c.min(63)),
            ScalarOp::Min => Self::new(a.min(c), b.min(d)),
            ScalarOp::Max => Self::new(a.max(c), b.max(d)),
            ScalarOp::And if are_points => Self::new(a & c, a & c),
            ScalarOp::And if are_natural => Self::new(0, b.min(d)),
            ScalarOp::And if c >= 0 || a >= 0 => Self::new(0, if c >= 0 { d } else { b }),
            ScalarOp::Or if are_points => Self::new(a | c, a | c),
            ScalarOp::Or if are_natural => {
                let all_ones = (b.max(d) as u128 + 1).next_power_of_two() as i128 - 1;
                Self::new(a.max(c), all_ones.min(b + d))
            }
            ScalarOp::Less => Self::new(b < c, a < d),
            ScalarOp::Equal => Self::new(are_points && a == c, self.meets(other)),
            _ => Self::ALL,
        }
    }
}
