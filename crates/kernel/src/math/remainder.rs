//! The exact remainder, by long division with a whole significand as each digit.

use super::{fraction_bits, normalise, smallest_normal};
use crate::Combiner;
use crate::builder::Term;
use crate::ir::Rounding;
use crate::semantics::power_of_two;

/// C's `fmod`, with no error.
pub(crate) fn remainder<'a>(x: Term<'a>, y: Term<'a>) -> Term<'a> {
    let bits = fraction_bits(x);
    let (dividend, divisor) = (x.abs(), y.abs());
    let is_defined = dividend.less(f64::INFINITY) & divisor.greater(0.0);
    let is_needed = is_defined & !dividend.less(divisor);

    // Each trip lowers the exponent by `bits` or more. Two more cover rounding and a denormal divisor.
    let gap = is_needed.select((dividend.unsigned() - divisor) >> bits, 0).signed();
    let trips = gap.build(|builder| {
        let widest = builder.reduce_lanes(Combiner::Max, gap.dtype, gap.vector);
        let widest = builder.first_lane(gap.dtype, widest);
        let (digit, spare) = (builder.int(bits), builder.int(2));
        let digits = builder.div(widest, digit);
        builder.add(digits, spare)
    });
    let fraction_mask = (1 << bits) - 1;
    let fraction = normalise(divisor).0 & fraction_mask;
    let [rest] = Term::repeat([dividend], trips, |_, [rest]| {
        // The divisor times a power of two, large enough for the quotient to be a whole float.
        let aligned = (rest.max(smallest_normal(x)) & !fraction_mask) | fraction;
        let step = (aligned * power_of_two(-bits)).max(divisor);
        let rest = rest.sub_product((rest / step).round(Rounding::TowardZero), step);
        [rest.except(rest.less(0.0), rest + step)]
    });
    is_defined.select(is_needed.select(rest, dividend) | x.sign(), f64::NAN)
}
