//! The scalar routines of level 1, which construct plane rotations.

use crate::Number;

/// `x.hypot(y)`, which is slow, and so is left to where the squares are out of range.
#[inline]
fn hypot(x: f64, y: f64) -> f64 {
    let squares = x * x + y * y;
    if (1e-280..1e280).contains(&squares) { squares.sqrt() } else { x.hypot(y) }
}

/// The rotation that takes `(a, b)` to `(r, 0)`, as `(r, c, s)`: `c a + s b = r` and `c b - conj(s) a = 0`.
/// `r` has the phase of `a`, or is real if `a` is zero.
#[inline]
pub fn complex_givens(a: Number, b: Number) -> (Number, f64, Number) {
    if b == Number::ZERO {
        return (a, 1.0, Number::ZERO);
    }
    let own = hypot(a.re, a.im);
    let length = hypot(own, hypot(b.re, b.im));
    let phase = if a == Number::ZERO { Number::ONE } else { a.unscale(own) };
    (phase.scale(length), own / length, phase * b.conj().unscale(length))
}

/// The same for real numbers, as `[r, z, c, s]`. `r` has the sign of the larger, and `z` is the one number from
/// which the BLAS can recover `c` and `s`.
#[inline]
pub fn real_givens(a: f64, b: f64) -> [f64; 4] {
    if b == 0.0 {
        return [a, 0.0, 1.0, 0.0];
    }
    let a_is_larger = a.abs() > b.abs();
    let r = hypot(a, b).copysign(if a_is_larger { a } else { b });
    let (c, s) = (a / r, b / r);
    [
        r,
        if a_is_larger {
            s
        } else if c == 0.0 {
            1.0
        } else {
            1.0 / c
        },
        c,
        s,
    ]
}

/// The modified rotation that zeroes the second element of `(√d1 x1, √d2 y1)`. Returns the new `[d1, d2, x1]`, and
/// the BLAS's five parameters: a flag, then `h11, h21, h12, h22` where the flag does not imply them.
#[inline(always)]
pub fn modified_givens([d1, d2, x1]: [f64; 3], y1: f64) -> ([f64; 3], [f64; 5]) {
    const NO_ROTATION: ([f64; 3], [f64; 5]) = ([0.0; 3], [-1.0, 0.0, 0.0, 0.0, 0.0]);
    let (p1, p2) = (d1 * x1, d2 * y1);
    if d1 < 0.0 {
        return NO_ROTATION;
    } else if p2 == 0.0 {
        return ([d1, d2, x1], [-2.0, 0.0, 0.0, 0.0, 0.0]);
    }
    let keeps_order = (p1 * x1).abs() > (p2 * y1).abs();
    let mut rows = if keeps_order {
        [[1.0, p2 / p1], [-y1 / x1, 1.0]]
    } else {
        [[p1 / p2, 1.0], [-1.0, x1 / y1]]
    };
    let determinant = rows[0][0] * rows[1][1] - rows[0][1] * rows[1][0];
    if determinant <= 0.0 || !keeps_order && p2 * y1 < 0.0 {
        return NO_ROTATION;
    }
    let (weights, x) = if keeps_order { ([d1, d2], x1) } else { ([d2, d1], y1) };
    let (mut weights, mut x) = (weights.map(|weight| weight / determinant), x * determinant);
    let is_rescaled = is_extreme(weights[0]) || is_extreme(weights[1]);
    if is_rescaled {
        (weights, x, rows) = rescaled(weights, x, rows);
    }
    let [[h11, h12], [h21, h22]] = rows;
    let parameters = match (is_rescaled, keeps_order) {
        (true, _) => [-1.0, h11, h21, h12, h22],
        (false, true) => [0.0, 0.0, h21, h12, 0.0],
        (false, false) => [1.0, h11, 0.0, 0.0, h22],
    };
    ([weights[0], weights[1], x], parameters)
}

/// The factor by which the BLAS keeps the square roots of a modified rotation's weights in range.
const STEP: f64 = 4096.0;

#[inline]
fn is_extreme(weight: f64) -> bool {
    (weight.abs() <= STEP.powi(-2) || weight.abs() >= STEP.powi(2))
        && weight.is_finite()
        && weight != 0.0
}

#[cold]
fn rescaled(
    mut weights: [f64; 2],
    mut x: f64,
    mut rows: [[f64; 2]; 2],
) -> ([f64; 2], f64, [[f64; 2]; 2]) {
    for (row, weight) in weights.iter_mut().enumerate() {
        while is_extreme(*weight) {
            let factor = if weight.abs() < 1.0 { STEP.recip() } else { STEP };
            *weight /= factor * factor;
            rows[row] = rows[row].map(|entry| entry * factor);
            x *= if row == 0 { factor } else { 1.0 };
        }
    }
    (weights, x, rows)
}

/// The matrix, by rows, that five parameters stand for; `None` for the identity.
#[inline]
pub fn modified_matrix([flag, h11, h21, h12, h22]: [f64; 5]) -> Option<[Number; 4]> {
    let matrix = match flag {
        -2.0 => return None,
        ..0.0 => [h11, h12, h21, h22],
        0.0 => [1.0, h12, h21, 1.0],
        _ => [h11, 1.0, -1.0, h22],
    };
    Some(matrix.map(Number::from))
}

/// The matrix, by rows, of the rotation with cosine `c` and sine `s`.
#[inline]
pub fn givens_matrix(c: f64, s: Number) -> [Number; 4] {
    [c.into(), s, -s.conj(), c.into()]
}
