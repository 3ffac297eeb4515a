//! Sine and cosine from `|x| = n pi / 2 + r`, with `|r| <= pi / 4`, and the arctangent.

use std::f64::consts::{FRAC_2_PI, FRAC_PI_2, TAU};

use super::{Table, exact_product, fraction_bits, polynomial, rounder};
use crate::builder::Term;
use crate::ir::Rounding;
use crate::semantics::power_of_two;
use crate::{Literal, Scalar};

/// `(sin(r) - r) / r^3` in `r^2`.
const SIN: Table = Table(
    &[-0.16666654, 0.008332096, -0.00019505629],
    &[
        -0.1666666666666662,
        0.008333333333319775,
        -0.00019841269827688374,
        2.7557312951994486e-6,
        -2.5050641476775826e-8,
        1.5889992300572906e-10,
    ],
);

/// `(cos(r) - 1) / r^2` in `r^2`.
const COS: Table = Table(
    &[-0.5, 0.04166664, -0.0013887136, 2.4413206e-5],
    &[
        -0.5,
        0.041666666666666574,
        -0.0013888888888869723,
        2.4801587286733173e-5,
        -2.7557313559313155e-7,
        2.0875615752083083e-9,
        -1.1354099166985186e-11,
    ],
);

/// `(atan(t) - t) / t^3` in `t^2`, for `|t| <= 1`.
const ATAN: Table = Table(
    &[
        -0.33333153,
        0.19993767,
        -0.14211005,
        0.106657974,
        -0.07551761,
        0.043206424,
        -0.016364552,
        0.002919844,
    ],
    &[
        -0.33333333333333065,
        0.19999999999951004,
        -0.14285714282550227,
        0.11111111006323245,
        -0.09090906990941933,
        0.07692279702143288,
        -0.06666402959926891,
        0.058805213943601616,
        -0.05253490366047647,
        0.04722227619481704,
        -0.04218933390330807,
        0.036636949084323425,
        -0.02989604604742045,
        0.021975309869429766,
        -0.013891613473194802,
        0.007190193060858788,
        -0.0028816804899501223,
        0.0008301813326984517,
        -0.00015191436527253074,
        1.3200434687475363e-5,
    ],
);

/// `pi / 2`, and what each rounding to the type leaves over.
const QUARTER_TURN: Table = Table(
    &[FRAC_PI_2, -4.371139e-8, -1.7151245e-15],
    &[FRAC_PI_2, 6.123233995736766e-17, -1.4973849048591698e-33],
);

/// `1 / (2 pi)` in digits of 24 bits, and of 53.
const INVERSE_TURN: (&[u64], &[u64]) = (
    &[0x28be60, 0xdb9391, 0x54a7f, 0x9d5f4, 0x7d4d37, 0x7036d8, 0xa5664f, 0x10e410],
    &[
        0x517cc1b727220,
        0x1529fc2757d1f5,
        0x69bb81b6c52b3,
        0x4f10e4107f945,
        0x11d5ef5de2b0db,
        0x1246e3a424dd2e,
        0xc925dd413a3,
        0x4873f877ac72c,
        0x94d39f74411af,
        0x152ebb4484e99c,
        0xe04d68befc827,
        0x64758e60d4ce7,
        0x1a4e422fc5defc,
        0x1283b1ff897ffd,
        0x1c0b301fde5e23,
        0x2d6829b47db4d,
        0x13f6793e584dba,
        0xf463f669e5fea,
        0x5aea4f758fd7c,
        0x17c5ecf41ce7de,
        0x529497535fdaf,
        0x1b11f8d5d08560,
    ],
);

/// Within 3 ULP, however large the argument.
pub(crate) fn sin(x: Term<'_>) -> Term<'_> {
    advanced_sine(x.abs(), 0) ^ x.sign()
}

/// Within 3 ULP, however large the argument.
pub(crate) fn cos(x: Term<'_>) -> Term<'_> {
    advanced_sine(x.abs(), 1)
}

/// Within 2.5 ULP.
pub(crate) fn atan(x: Term<'_>) -> Term<'_> {
    let size = x.abs();
    let is_steep = size.greater(1.0);
    let t = size.except(is_steep, x.like(1.0) / size);
    let square = t * t;
    let angle = (square * t).mul_add(polynomial(square, ATAN.of(x)), t);
    angle.except(is_steep, x.like(FRAC_PI_2) - (angle - QUARTER_TURN.of(x)[1])) | x.sign()
}

/// `sin(x + quarters * pi / 2)` for `x >= 0`.
fn advanced_sine(x: Term<'_>, quarters: i64) -> Term<'_> {
    let (quadrant, r) = reduce(x);
    let quadrant = quadrant.unsigned() + quarters;
    let square = r * r;
    let sine = (square * r).mul_add(polynomial(square, SIN.of(x)), r);
    let cosine = square.mul_add(polynomial(square, COS.of(x)), 1.0);
    (quadrant & 1).equal(0).select(sine, cosine) ^ (quadrant << x.by_width(30, 62)).sign()
}

/// A float whose two lowest bits are those of `n`, and `r`.
fn reduce(x: Term<'_>) -> (Term<'_>, Term<'_>) {
    let quadrant = x.mul_add(FRAC_2_PI, rounder(x));
    let n = quadrant - rounder(x);
    let r = QUARTER_TURN.of(x).iter().fold(x, |r, &part| n.mul_add(-part, r));

    let is_huge = x.greater(x.by_width(1e5, 1e9));
    x.build(|builder| {
        let any_huge = builder.any(is_huge.vector);
        builder.begin_if(any_huge, &[quadrant.vector, r.vector]);
    });
    let (huge_quadrant, huge_r) = reduce_huge(x);
    let both = [quadrant.except(is_huge, huge_quadrant).vector, r.except(is_huge, huge_r).vector];
    let both = x.build(|builder| builder.end_if(&both));
    (x.like(both[0]), x.like(both[1]))
}

/// Multiplies exactly by each digit of `1 / (2 pi)` and drops whole turns. What remains is summed in
/// three parts, of which the first two lie on grids so coarse that their sums are exact.
fn reduce_huge<'a>(x: Term<'a>) -> (Term<'a>, Term<'a>) {
    let digits = x.by_width(INVERSE_TURN.0, INVERSE_TURN.1);
    let digit_bits = fraction_bits(x) + 1;
    let on_grid = |value: Term<'a>, level: i64| {
        let rounder = rounder(x) * power_of_two(-level * (digit_bits - 6));
        (value + rounder) - rounder
    };
    let zero = x.like(0);
    let trips = x.build(|builder| builder.int(digits.len() as i64));
    let sums = Term::repeat(
        [x, zero, zero, zero],
        trips,
        |index, [scaled, mut high, mut middle, mut low]| {
            let unit = power_of_two(-digit_bits);
            let digit = look_up(x, digits.iter().map(|&digit| digit as f64 * unit), index);
            let (product, error) = exact_product(scaled, digit);
            for turns in [product, error] {
                let fraction = turns - turns.round(Rounding::NearestEven);
                let coarse = on_grid(fraction, 1);
                let fine = on_grid(fraction - coarse, 2);
                (high, middle, low) =
                    (high + coarse, middle + fine, low + (fraction - coarse - fine));
            }
            [scaled * unit, high, middle, low]
        },
    );
    let [_, high, middle, low] = sums;
    let quadrant = high.mul_add(4.0, rounder(x));
    let turns = high.sub_product(quadrant - rounder(x), 0.25) + middle + low;
    (quadrant, turns.mul_add(TAU, turns * (4.0 * QUARTER_TURN.of(x)[1])))
}

/// The number at `index` in every lane, with the type of `x`.
fn look_up(x: Term<'_>, numbers: impl Iterator<Item = f64>, index: Scalar) -> Term<'_> {
    x.like(x.build(|builder| {
        let mut found = builder.int(0);
        for (position, number) in (0..).zip(numbers) {
            let position = builder.int(position);
            let bits = builder.int(Literal::from_f64(x.dtype, number).bits as i64);
            let is_wanted = builder.equal(index, position);
            found = builder.choose(is_wanted, bits, found);
        }
        builder.splat(x.signed().dtype, found)
    }))
}
