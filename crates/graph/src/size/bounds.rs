//! Proofs that a size is not negative. They are sound but not complete.
//!
//! A polynomial whose parts are all non-negative is. Otherwise one quotient, minimum or maximum is
//! replaced by a bound on it that can only make the polynomial smaller, and the proof goes on.

use super::{Atom, Function, Size, Term};

/// How many replacements one proof may try. A convolution's window needs one for each axis.
const ATTEMPTS: usize = 24;

impl Size {
    /// Whether this is provably at least 0, for all symbols.
    pub fn is_nonnegative(&self) -> bool {
        self.prove_nonnegative(&mut { ATTEMPTS })
    }

    /// Whether this is provably at most `other`, for all symbols.
    pub fn is_at_most(&self, other: &Size) -> bool {
        match (self.as_constant(), other.as_constant()) {
            (Some(left), Some(right)) => left <= right,
            (_, Some(i64::MAX)) | (Some(i64::MIN), _) => true,
            _ if self == other => true,
            _ => {
                let difference = other - self;
                !difference.is(i64::MAX) && difference.is_nonnegative()
            }
        }
    }

    fn is_plainly_nonnegative(&self) -> bool {
        self.constant() >= 0
            && self.terms().iter().all(|term| term.coefficient > 0 && term.has_plain_factors())
    }

    fn prove_nonnegative(&self, attempts: &mut usize) -> bool {
        if self.is_plainly_nonnegative() {
            return true;
        }
        for term in self.terms() {
            for (position, factor) in term.factors.iter().enumerate() {
                let Atom::Call(function, sizes) = factor else { continue };
                if *attempts == 0 {
                    return false;
                }
                *attempts -= 1;
                let mut weight = term.clone();
                weight.factors.remove(position);
                let rest = self - term.to_size();
                if weight.has_plain_factors()
                    && prove_with_bound(&rest, &weight, *function, sizes, attempts)
                {
                    return true;
                }
            }
        }
        false
    }
}

/// Tries to prove `rest + weight * function(sizes) >= 0`, where only the weight's coefficient may
/// be negative.
fn prove_with_bound(
    rest: &Size,
    weight: &Term,
    function: Function,
    sizes: &[Size; 2],
    attempts: &mut usize,
) -> bool {
    let rising = weight.coefficient > 0;
    let weight = weight.to_size();
    let mut prove = |bound: Size| !bound.is(i64::MAX) && bound.prove_nonnegative(attempts);
    match (function, rising) {
        (Function::Minimum, true) | (Function::Maximum, false) => {
            sizes.iter().all(|size| prove(rest + &weight * size))
        }
        (Function::Minimum, false) | (Function::Maximum, true) => {
            sizes.iter().any(|size| prove(rest + &weight * size))
        }
        // x - d + 1 <= d * (x / d) <= x, and d * n > -d means that the integer n is at least 0.
        (Function::Quotient, _) => sizes[1].as_constant().is_some_and(|divisor| {
            let multiple = if rising { &sizes[0] - (divisor - 1) } else { sizes[0].clone() };
            prove(rest * divisor + weight * multiple + (divisor - 1))
        }),
    }
}

impl Term {
    fn has_plain_factors(&self) -> bool {
        self.factors.iter().all(|factor| match factor {
            Atom::Symbol(_) => true,
            Atom::Call(Function::Maximum, sizes) => sizes.iter().any(Size::is_plainly_nonnegative),
            Atom::Call(_, sizes) => sizes.iter().all(Size::is_plainly_nonnegative),
        })
    }
}
