//! The QR iterations on tridiagonal and bidiagonal matrices, in `f64`.
//!
//! Each step waits for the one before, so its time is that of its longest chain of operations. Rotations are therefore
//! applied before they are normalised, while their square roots and reciprocals are under way.

use super::follower::Follower;

/// An iteration that takes more sweeps for each value has failed. Two or three are usual.
const MOST_SWEEPS: usize = 40;

/// Columns that follow an iteration.
pub(super) trait Follow {
    /// `x, y = c x + s y, c y - s x` for two columns.
    fn rotate(&mut self, columns: [usize; 2], turn: (f64, f64));

    /// Stores the columns in the ascending order of their `values`.
    fn finish_ascending(self, values: &[f64]);
}

impl Follow for Follower {
    #[inline(always)]
    fn rotate(&mut self, columns: [usize; 2], turn: (f64, f64)) {
        self.record(columns, turn);
    }

    fn finish_ascending(self, values: &[f64]) {
        self.finish(ascending(values).into_iter().map(|from| (from, 1.0)));
    }
}

/// The positions of `values` in ascending order.
pub(super) fn ascending(values: &[f64]) -> Vec<usize> {
    let mut order: Vec<_> = (0..values.len()).collect();
    order.sort_by(|&a, &b| values[a].total_cmp(&values[b]));
    order
}

/// The rotation that takes a vector to its length.
#[derive(Clone, Copy)]
struct Turn {
    /// A multiple of the cosine and the sine.
    x: f64,
    y: f64,
    /// The reciprocals of the length of `(x, y)`, and of its square.
    inverse: f64,
    inverse_square: f64,
    /// That of the vector itself.
    length: f64,
}

impl Turn {
    #[inline(always)]
    fn of(x: f64, y: f64) -> Self {
        let squares = x * x + y * y;
        if squares < 1e-200 {
            return Self::of_tiny(x, y);
        }
        let (length, inverse_square) = (squares.sqrt(), squares.recip());
        Self { x, y, inverse: length * inverse_square, inverse_square, length }
    }

    #[cold]
    fn of_tiny(x: f64, y: f64) -> Self {
        let factor = 2_f64.powi(800);
        let scaled = if x == 0.0 && y == 0.0 { (1.0, 0.0) } else { (x * factor, y * factor) };
        let length = scaled.0.hypot(scaled.1);
        let (inverse, inverse_square) = (1.0, 1.0);
        Self {
            x: scaled.0 / length,
            y: scaled.1 / length,
            inverse,
            inverse_square,
            length: x.hypot(y),
        }
    }

    /// The cosine and the sine, times `factor`.
    #[inline(always)]
    fn times(self, factor: f64) -> (f64, f64) {
        (self.x * factor * self.inverse, self.y * factor * self.inverse)
    }

    #[inline(always)]
    fn follow(self, vectors: &mut Option<impl Follow>, columns: [usize; 2]) {
        if let Some(vectors) = vectors {
            vectors.rotate(columns, self.times(1.0));
        }
    }
}

/// The power of two at or below `size`, or the least normal one.
pub(super) fn power_of_two_near(size: f64) -> f64 {
    f64::from_bits(size.max(f64::MIN_POSITIVE).to_bits() & f64::INFINITY.to_bits())
}

/// Divides a matrix by a power of two near its largest element, which it returns.
pub(super) fn normalise(diagonal: &mut [f64], beside: &mut [f64]) -> f64 {
    let largest = diagonal.iter().chain(&*beside).fold(0_f64, |largest, x| largest.max(x.abs()));
    let scale = power_of_two_near(largest);
    diagonal.iter_mut().chain(beside).for_each(|x| *x /= scale);
    scale
}

/// Calls `sweep` on the last block that has no negligible element beside its diagonal, until there is none. Returns
/// whether that happened in time. The matrix's largest element is near one, and `epsilon` is that of the results.
fn deflate(
    d: &mut [f64],
    e: &mut [f64],
    epsilon: f64,
    mut sweep: impl FnMut(usize, &mut [f64], &mut [f64]),
) -> bool {
    let (mut last, mut sweeps) = (d.len().saturating_sub(1), 0);
    while last > 0 {
        let is_negligible = |at: usize| {
            e[at].abs()
                <= (0.5 * epsilon * (d[at].abs() + d[at + 1].abs())).max(f64::EPSILON.powi(3))
        };
        let first = (0..last).rev().find(|&at| is_negligible(at)).map_or(0, |at| at + 1);
        if first > 0 {
            e[first - 1] = 0.0;
        }
        if first == last {
            last -= 1;
        } else if sweeps == MOST_SWEEPS * d.len() {
            return false;
        } else {
            sweeps += 1;
            sweep(first, &mut d[first..=last], &mut e[first..last]);
        }
    }
    true
}

/// The eigenvalue of `[[a, b], [b, c]]` that is nearer to `c`.
fn wilkinson_shift(a: f64, b: f64, c: f64) -> f64 {
    let half = 0.5 * (a - c);
    if b == 0.0 { c } else { c - b * (b / (half + (half * half + b * b).sqrt().copysign(half))) }
}

/// Leaves the eigenvalues of a normalised tridiagonal matrix in `d`, ascending. Returns whether it converged.
pub(super) fn diagonalise(
    d: &mut [f64],
    e: &mut [f64],
    epsilon: f64,
    mut vectors: Option<impl Follow>,
) -> bool {
    let converged = deflate(d, e, epsilon, |first, d, e| {
        let last = e.len();
        let (mut x, mut bulge) = (d[0] - wilkinson_shift(d[last - 1], e[last - 1], d[last]), e[0]);
        let (mut own, mut beside) = (d[0], e[0]);
        for at in 0..last {
            let (turn, next) = (Turn::of(x, bulge), d[at + 1]);
            if at > 0 {
                e[at - 1] = turn.length;
            }
            let mixed = turn.y * (next - own) + 2.0 * turn.x * beside;
            let moved = turn.y * mixed * turn.inverse_square;
            (d[at], own, x) =
                (own + moved, next - moved, turn.x * mixed * turn.inverse_square - beside);
            (beside, bulge) = turn.times(e.get(at + 1).copied().unwrap_or(0.0));
            turn.follow(&mut vectors, [first + at, first + at + 1]);
        }
        (d[last], e[last - 1]) = (own, x);
    });
    if let Some(vectors) = vectors {
        vectors.finish_ascending(d);
    }
    d.sort_unstable_by(f64::total_cmp);
    converged
}

/// Leaves the singular values of a normalised upper bidiagonal matrix in `d`, descending. Returns whether it
/// converged. The matrix may have one more column than `rows`, whose element of `d` is zero and whose vector stays last.
pub(super) fn singular_values(
    d: &mut [f64],
    e: &mut [f64],
    rows: usize,
    epsilon: f64,
    [mut left, mut right]: [Option<Follower>; 2],
) -> bool {
    let columns = d.len();
    if columns > rows {
        split_at_zero(d, e, rows, (0..rows).rev(), |at, turn| turn.follow(&mut right, [at, rows]));
    }
    let d = &mut d[..rows];
    let converged = deflate(d, e, epsilon, |first, d, e| {
        match d.iter().position(|x| x.abs() <= f64::EPSILON.powi(2)) {
            Some(zero) if zero < e.len() => {
                split_at_zero(d, e, zero, zero + 1..d.len(), |at, turn| {
                    turn.follow(&mut left, [first + at, first + zero]);
                })
            }
            Some(zero) => split_at_zero(d, e, zero, (0..zero).rev(), |at, turn| {
                turn.follow(&mut right, [first + at, first + zero]);
            }),
            None => chase(d, e, |at, turns| {
                turns[0].follow(&mut right, [first + at, first + at + 1]);
                turns[1].follow(&mut left, [first + at, first + at + 1]);
            }),
        }
    });
    for (vectors, is_right) in [(left, false), (right, true)] {
        if let Some(vectors) = vectors {
            let order = ascending(&d.iter().map(|value| -value.abs()).collect::<Vec<_>>());
            let sign = |from: usize| if is_right { d[from].signum() } else { 1.0 };
            let extra = (rows..columns).filter(|_| is_right).map(|from| (from, 1.0));
            vectors.finish(order.into_iter().map(|from| (from, sign(from))).chain(extra));
        }
    }
    d.iter_mut().for_each(|value| *value = value.abs());
    d.sort_unstable_by(|a, b| b.total_cmp(a));
    converged
}

/// Rotates the element beside a zero of the diagonal into the diagonal's elements at `others`, which lead away
/// from the zero.
fn split_at_zero(
    d: &mut [f64],
    e: &mut [f64],
    zero: usize,
    others: impl Iterator<Item = usize>,
    mut rotate: impl FnMut(usize, Turn),
) {
    let mut stray = std::mem::take(&mut e[zero.min(e.len() - 1)]);
    d[zero] = 0.0;
    for at in others {
        let turn = Turn::of(d[at], stray);
        d[at] = turn.length;
        if let Some(next) = e.get_mut(if at > zero { at } else { at.wrapping_sub(1) }) {
            let (kept, moved) = turn.times(*next);
            (*next, stray) = (kept, -moved);
        }
        rotate(at, turn);
    }
}

/// One sweep of Golub and Kahan's iteration. It reports each pair of rotations: from the right, and from the left.
fn chase(d: &mut [f64], e: &mut [f64], mut rotate: impl FnMut(usize, [Turn; 2])) {
    let last = e.len();
    let above = if last > 1 { e[last - 2] } else { 0.0 };
    let (before, beside) = (d[last - 1], e[last - 1]);
    let shift = wilkinson_shift(
        before * before + above * above,
        before * beside,
        d[last] * d[last] + beside * beside,
    );
    let (mut own, mut beside) = (d[0], e[0]);
    let (mut x, mut bulge) = (own * own - shift, own * beside);
    for at in 0..last {
        let right = Turn::of(x, bulge);
        if at > 0 {
            e[at - 1] = right.length;
        }
        let left = Turn::of(right.x * own + right.y * beside, right.y * d[at + 1]);
        let (upper, lower) = (right.x * beside - right.y * own, right.x * d[at + 1]);
        let normalised = |entry: f64| entry * right.inverse * left.inverse;
        d[at] = left.length * right.inverse;
        x = normalised(left.x * upper + left.y * lower);
        own = normalised(left.x * lower - left.y * upper);
        (beside, bulge) = left.times(e.get(at + 1).copied().unwrap_or(0.0));
        rotate(at, [right, left]);
    }
    (d[last], e[last - 1]) = (own, x);
}
